"""Check a GPU's sweeps against the CPU's, and time them beside a plain `vmap` and the bandwidth.

Run it from a bare checkout as `python -m experiments.gpu`. It needs JAX, chex, Numba and xarray.
Without a GPU it stops, unless you add `--anyway`.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

import epijax as ej
from experiments import plain_vmap
from experiments.gpu_cases import STEPS, random_people, sweeps

sweep = partial(ej.sweep, progress=False)

CHECKED = 64  # scenarios of each sweep, which the CPU runs too


def seconds_of(run: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(run())
    return time.perf_counter() - start


def warm(run: Callable[[], Any]) -> float:
    """The seconds of a second call."""
    seconds_of(run)
    return seconds_of(run)


def on_the_cpu(scenario: ej.Scenario, names: list[str]) -> dict[str, xr.Dataset]:
    """The first few scenarios of these sweeps."""
    cases = sweeps(CHECKED, gradient_points=1)
    with jax.default_device(jax.devices("cpu")[0]):
        return {name: sweep(scenario, **cases[name]) for name in names}


def check(name: str, found: xr.Dataset, expected: xr.Dataset, *, is_smooth: bool) -> None:
    """Both devices make the same draws. Derivatives of a mean come from other estimators."""
    found = found.head(dict(expected.sizes))
    for variable in map(str, expected):
        if variable.startswith("standard_error_"):
            continue
        if variable.startswith("d_") and not is_smooth:
            agrees = derivatives_agree(found, expected, variable)
        else:
            # Rounding may decide a near tie otherwise, and that can change a whole cascade.
            difference = abs(found[variable] - expected[variable])
            agrees = (difference <= 1e-3 * abs(expected[variable]).max()).mean() >= 0.95
        if not agrees:
            raise SystemExit(f"{name}: {variable} differs from the CPU's.")


def derivatives_agree(found: xr.Dataset, expected: xr.Dataset, variable: str) -> bool:
    """Within five standard errors and a twentieth, for nine in ten of the numbers."""

    def mean_and_variance(result: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
        if "replicate" not in result.dims:
            return result[variable], result[f"standard_error_{variable}"] ** 2
        samples = result[variable]
        return samples.mean("replicate"), samples.var("replicate") / result.sizes["replicate"]

    mean, variance = mean_and_variance(found)
    expected_mean, expected_variance = mean_and_variance(expected)
    allowed = 5 * np.sqrt(variance + expected_variance) + abs(expected_mean).max() / 20
    return bool((abs(mean - expected_mean) <= allowed).mean() >= 0.9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SWEEP", help="beside LQR; by default all")
    parser.add_argument("--people", type=int, default=10_000)
    parser.add_argument("--scenarios", type=int, default=2**12)
    parser.add_argument("--anyway", action="store_true")
    options = parser.parse_args()
    if jax.default_backend() == "cpu" and not options.anyway:
        raise SystemExit("JAX sees no GPU. Install epijax[cuda12] or epijax[cuda13].")
    print(f"{jax.devices()[0].device_kind} x {jax.device_count()}; jax {jax.__version__}")
    scenario = random_people(options.people)
    cases = sweeps(max(options.scenarios, CHECKED), gradient_points=2)
    if options.names:
        cases = {name: cases[name] for name in ("LQR", *options.names)}

    # The first calls compile, which the two devices can do side by side.
    with ThreadPoolExecutor(1) as helper:
        references = helper.submit(on_the_cpu, scenario, list(cases))
        results = {name: sweep(scenario, **case) for name, case in cases.items()}
    for name, expected in references.result().items():
        is_smooth = isinstance(cases[name].get("rule"), ej.Sigmoid)
        check(name, results[name], expected, is_smooth=is_smooth)
    print(f"All {len(cases)} sweeps agree with the CPU's.")

    block = jnp.ones(2**20 if jax.default_backend() == "cpu" else 2**28)
    bandwidth = 2 * block.nbytes / warm(partial(jax.jit(jnp.negative), block))
    # At each step, the closed loop reads and writes at least adoption, resistivity and spend.
    least = STEPS * 24 * options.people / bandwidth
    print(f"Bandwidth {bandwidth / 1e9:,.0f} GB/s, which allows {1e6 * least:.3g} us per scenario")
    each = {}
    for name, case in cases.items():
        each[name] = seconds_of(partial(sweep, scenario, **case)) / results[name]["cost"].size
        print(f"{name}: {1e6 * each[name]:,.1f} us per scenario", flush=True)
    factors = np.linspace(0.1, 1, min(options.scenarios, 1024))
    plain = warm(partial(plain_vmap.exact_sweep, scenario, factors)) / len(factors)
    print(f"A plain vmap under LQR takes {plain / each['LQR']:.3g} times as long.")


if __name__ == "__main__":
    main()
