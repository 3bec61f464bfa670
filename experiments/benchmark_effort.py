"""Time and memory of the effort audit on synthetic people, compilation included."""

import argparse
import functools
import time

import numpy as np
from scipy.special import expit

import epijax as ej
from experiments.timing import in_fresh_processes, peak_gigabytes, print_spread

CASES = {
    "checks=False": {"checks": False},
    "bootstrap=0": {"bootstrap": 0},
    "default": {},
}


def synthetic(people: int, models: int = 1) -> dict:
    generator = np.random.default_rng(0)
    groups = generator.choice(["a", "b", "c"], people, p=[0.6, 0.25, 0.15])
    history = 40 + generator.normal(0, 8, (people, 6)).cumsum(axis=1)
    risk = (40 - history[:, -1]) / 20
    return {
        "history": history,
        "scores": {
            f"model {k}": expit(risk + generator.normal(size=people)) for k in range(models)
        },
        "groups": groups,
        "rates": {"a": 10, "b": 27, "c": 34},
        "unit": 4,
        "aggregate_unit": 240,
    }


def measure(people: int, models: int, options: dict) -> dict[str, float]:
    arguments = synthetic(people, models)
    start, cpu = time.perf_counter(), time.process_time()
    ej.audits.effort(**arguments, **options, progress=False)
    return {
        "seconds": time.perf_counter() - start,
        "CPU seconds": time.process_time() - cpu,
        "peak GB": peak_gigabytes(),
    }


def sampling_error(people: int) -> None:
    """How far sampled pairs move the figures that use them, on the same draws of people."""
    audits = [
        ej.audits.effort(**synthetic(people), sample_above=limit, progress=False)
        for limit in (people, 0)
    ]
    ends = ["individual_fairness_low", "individual_fairness_high"]
    for name, audit in zip(("all pairs", "sampled"), audits, strict=True):
        low, high = audit.table[ends].iloc[0]
        permuted = audit.variants["individual_fairness"]["permuted"].iloc[0]
        print(f"{name:10} interval {low:.6f} to {high:.6f}, permuted {permuted:.6f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=100_000)
    parser.add_argument("--models", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=5, help="fresh processes for each case")
    options = parser.parse_args()

    for name, case in CASES.items():
        print(f"\n{options.people:,} people, {options.models} model(s), {name}")
        task = functools.partial(measure, options.people, options.models, case)
        print_spread(in_fresh_processes(task, options.repeats))
    print("\nSampled pairs beside all pairs, for 10,000 people")
    sampling_error(10_000)


if __name__ == "__main__":
    main()
