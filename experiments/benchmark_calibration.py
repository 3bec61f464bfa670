"""Time a fit with its intervals and checks, and then its refits, each with its compilation.

Run it from the project's folder as `python -m experiments.benchmark_calibration`. It is synthetic.
"""

import time
import warnings
from functools import partial

import numpy as np
from scipy.special import expit

import epijax as ej
from experiments.timing import in_fresh_processes, peak_gigabytes, print_spread

STEPS, SIZE, ADVISERS = 20, 40, 5


def fit(communities: int, groups: int) -> dict[str, float]:
    warnings.simplefilter("ignore")
    generator, people = np.random.default_rng(0), communities * SIZE
    home, place = np.divmod(np.arange(people), SIZE)
    ahead = 1 + generator.random((people, SIZE - 1)).argsort(axis=1)[:, :ADVISERS]
    group = np.floor(generator.random(people) * (groups + 1.5))  # the last are in none
    scenario = ej.Scenario.from_edges(
        (SIZE * home[:, None] + (place[:, None] + ahead) % SIZE).ravel(),
        np.repeat(np.arange(people), ADVISERS),
        people=people,
        seeds=place < 2,
        resistivity=0.7,
        groups={f"group {at}": group == at for at in range(groups)},
    )
    odds = np.linspace(-5, -3, STEPS)[:, None] + generator.normal(0, 0.5, communities)[home]
    run = ej.simulate(scenario, rule=ej.Sampled(0.15, spontaneous=expit(odds)), steps=STEPS)
    times, start = np.where(run.final_adoption, run.waiting, np.nan), time.perf_counter()
    fitted = ej.calibrate(scenario, times, steps=STEPS, communities=home, progress=False)
    middle = time.perf_counter()
    fitted.effect_of_bias(progress=False)
    return {
        "fit with intervals and checks (s)": middle - start,
        "200 refits, simulated (s)": time.perf_counter() - middle,
        "peak memory (GB)": peak_gigabytes(),
    }


if __name__ == "__main__":
    for count, groups in (25, 1), (250, 1), (50, 20):
        print(f"\n{count * SIZE:,} people in {count} communities and {groups} group(s)")
        print_spread(in_fresh_processes(partial(fit, count, groups), 1))
