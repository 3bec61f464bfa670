"""Time default plans and comparisons, from the call to the result, each in a fresh process.

Run it from the project's folder as `python -m experiments.benchmark_planning [PART ...]`. The
villages are left out unless EPIJAX_DATA is set.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import epijax as ej
from experiments import planning_cases as cases
from experiments.timing import in_fresh_processes, peak_gigabytes, population, print_spread

Figures = dict[str, float]


def plans(people: str, calls: int, *, robust: bool = False, cache: str | None = None) -> Figures:
    """Each call has another random seed."""
    if cache is not None:
        os.environ["NUMBA_CACHE_DIR"] = cache
    _, scenario, budget = next(cases.of_200("tight") if people == "200" else cases.villages())
    options = {"budget": budget, "steps": cases.STEPS, "robust": robust, "progress": False}
    seconds = []
    welfare = []
    for random_seed in range(calls):
        start = time.perf_counter()
        found = ej.plan(scenario, random_seed=random_seed, **options)
        seconds.append(time.perf_counter() - start)
        welfare.append(found.noisy_welfare if robust else found.welfare)
    figures = {"first call (s)": seconds[0]}
    if calls > 1:
        figures["later calls (s)"] = float(np.median(seconds[1:]))
    return figures | {"welfare": float(np.mean(welfare)), "peak memory (GB)": peak_gigabytes()}


def comparison(people: int, groups: int) -> Figures:
    """The four default policies on four draws, among synthetic people in equal groups."""
    label = np.random.default_rng(0).permutation(people) % groups
    scenario = population(people).replace(groups={f"g{one}": label == one for one in range(groups)})
    start = time.perf_counter()
    ej.compare(scenario, budget=people / 200, steps=cases.STEPS, runs=4, progress=False)
    return {"first call (s)": time.perf_counter() - start, "peak memory (GB)": peak_gigabytes()}


def tasks(parts: list[str], cache: str) -> Iterator[tuple[str, Callable[[], Figures], int]]:
    has_villages = bool(os.environ.get("EPIJAX_DATA"))
    if "small" in parts:
        task = partial(plans, "200", 2, cache=cache)
        yield "200 people, with Numba's cache empty, as after installation", task, 1
        yield "200 people", task, 3
    if "plain" in parts and has_villages:
        yield "9,598 households", partial(plans, "villages", 1), 1
    if "robust" in parts and has_villages:
        yield "9,598 households, robust", partial(plans, "villages", 4, robust=True), 1
    for groups in (10, 100) if "groups" in parts else ():
        yield f"compare, 10,000 people in {groups} groups", partial(comparison, 10_000, groups), 1


def main() -> None:
    known = ["small", "plain", "robust", "groups"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(known))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(known):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(known)}")
    with tempfile.TemporaryDirectory() as cache:
        for title, task, processes in tasks(options.parts or known, cache):
            print(f"\n{title}")
            print_spread(in_fresh_processes(task, processes))


if __name__ == "__main__":
    main()
