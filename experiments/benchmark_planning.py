"""Time a default plan, from the call to the result, each in a fresh process.

Run it from the project's folder as `python -m experiments.benchmark_planning`. The villages are
left out unless EPIJAX_DATA is set.
"""

import os
import tempfile
import time
from functools import partial

import epijax as ej
from experiments import planning_cases as cases
from experiments.timing import in_fresh_processes, peak_gigabytes, print_spread


def measure(people: str, cache: str) -> dict[str, float]:
    os.environ["NUMBA_CACHE_DIR"] = cache
    _, scenario, budget = next(cases.of_200("tight") if people == "200" else cases.villages())
    figures = {}
    for call in ["first", "second"] if people == "200" else ["first"]:
        start = time.perf_counter()
        ej.plan(scenario, budget=budget, steps=cases.STEPS, progress=False)
        figures[f"{call} call (s)"] = time.perf_counter() - start
    return figures | {"peak memory (GB)": peak_gigabytes()}


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        for title, people, processes in [
            ("200 people, with Numba's cache empty, as after installation", "200", 1),
            ("200 people", "200", 5),
            *[("9,598 households", "villages", 1)] * bool(os.environ.get("EPIJAX_DATA")),
        ]:
            print(f"\n{title}")
            print_spread(in_fresh_processes(partial(measure, people, cache), processes))


if __name__ == "__main__":
    main()
