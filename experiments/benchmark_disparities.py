"""Time a default disparities fit on all of Adult, compilation included, in fresh processes.

Run it from the project's folder as `python -m experiments.benchmark_disparities`, with
EPIJAX_DATA set. The outcome is that of Case I, and synthetic.
"""

import os
import sys
import time

import numpy as np

import epijax as ej
from experiments.disparities import real, true_outcome
from experiments.timing import in_fresh_processes, peak_gigabytes, print_spread


def measure() -> dict[str, float]:
    people = real("adult")
    outcome = np.random.default_rng(0).random(len(people.group)) < true_outcome(people, "I")(
        *people
    )
    wall, cpu = time.perf_counter(), time.process_time()
    ej.audits.disparities(*people, outcome, missing="indicate", progress=False)
    return {
        "fit (s)": time.perf_counter() - wall,
        "processor time (s)": time.process_time() - cpu,
        "peak memory (GB)": peak_gigabytes(),
    }


if __name__ == "__main__":
    if not os.environ.get("EPIJAX_DATA"):
        sys.exit("Set EPIJAX_DATA to the folder that holds adult.")
    print_spread(in_fresh_processes(measure, 5))
