"""Time a fit to the Korean survey, and its bootstrap, each with its compilation.

Run it from the project's folder as `python -m experiments.benchmark_calibration`, with
EPIJAX_DATA set.
"""

import os
import sys
import time
import warnings

import epijax as ej
from experiments.calibration import survey
from experiments.timing import in_fresh_processes, peak_gigabytes, print_spread


def korean_fit() -> dict[str, float]:
    warnings.simplefilter("ignore")
    scenario, people = survey("korea")
    start = time.perf_counter()
    fitted = ej.calibrate(
        scenario, people["adoption_time"], start=1, communities=people["community"], progress=False
    )
    middle = time.perf_counter()
    fitted.effect_of_bias(resamples=200, progress=False)
    return {
        "fit with intervals (s)": middle - start,
        "200 refits, simulated (s)": time.perf_counter() - middle,
        "peak memory (GB)": peak_gigabytes(),
    }


if __name__ == "__main__":
    if not os.environ.get("EPIJAX_DATA"):
        sys.exit("Set EPIJAX_DATA to the folder of real networks.")
    print_spread(in_fresh_processes(korean_fit, 5))
