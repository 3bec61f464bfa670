"""The one way in which studies run a model many times."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from epijax.base.cores import devices
from epijax.base.progress import progress_bar
from epijax.engine.cases import Cases, Grid, Keys
from epijax.engine.chunks import joined
from epijax.engine.estimate import Estimate
from epijax.engine.ex_ante import Pooling
from epijax.engine.named_metrics import Metric, Summary, measure
from epijax.engine.runner import RunSummary, dense_batch
from epijax.engine.workload import Device, Workload, on_devices
from epijax.model.parameters import ParameterPath
from epijax.model.setup import Setup

_POINT = "point"


def evaluate(
    setup: Setup,
    metrics: Sequence[Metric],
    steps: int,
    *,
    vary: Mapping[ParameterPath, ArrayLike] = {},
    keys: Keys = None,
    planned: int | None = None,
    progress: bool = False,
) -> Estimate:
    """Metrics at some points, each on the same runs, so that differences between points are paired.

    Args:
        setup: A concrete model.
        metrics: Functions of a scenario and a run, as `find_metrics` gives them.
        steps: The length of each run.
        vary: Each path's values, with the points on the last axis. Without any, there is one point.
        keys: (2, runs), from `run_keys` or `Draws`. Without them there is one run, which a random
            rule draws from its own seed.
        planned: As for `run_cases`.
        progress: Whether long work shows a bar.

    Returns:
        An estimate of shape (metrics, points), whose samples are (metrics, points, runs).

    >>> import epijax as ej
    >>> from epijax.engine.draws import run_keys
    >>> from epijax.model.setup import make_setup
    >>> setup = make_setup(ej.datasets.electric_cars(), rule=ej.Sampled())
    >>> vary = {ParameterPath("bias.factor", None): np.array([0.2, 0.6, 1.0])}
    >>> evaluate(setup, [ej.metrics.adoption], 5, vary=vary, keys=run_keys(setup, 8, 0)).mean.shape
    (1, 3)
    """
    options: dict[str, Any] = {"vary": vary, "keys": keys, "planned": planned, "progress": progress}
    if keys is None:
        return Estimate.of(measure_runs(setup, tuple(metrics), steps, **options))
    pooling = Pooling.of(setup.scenario, metrics)
    return Estimate.of(pooling.samples(measure_runs(setup, pooling.figures, steps, **options)))


def measure_runs(
    setup: Setup,
    functions: tuple[Metric, ...],
    steps: int,
    *,
    vary: Mapping[ParameterPath, ArrayLike] = {},
    keys: Keys = None,
    planned: int | None = None,
    progress: bool = False,
) -> np.ndarray:
    """(functions, points, runs) each run by itself, for the arguments of `evaluate`."""
    if keys is None and not vary:
        return np.asarray(measure(setup, functions, steps), float)[:, None, None]
    axes = {path: np.moveaxis(np.asarray(values), -1, 0) for path, values in vary.items()}
    if len({len(axis) for axis in axes.values()}) > 1:
        raise ValueError("The values of every path in vary must have the same number of points.")
    keys = None if keys is None else np.asarray(keys)
    grid = Grid(setup, axes, along=dict.fromkeys(axes, _POINT), runs=keys)
    table = run_cases(
        setup, Summary(functions), steps, grid, grid.size, planned=planned, progress=progress
    )
    points = grid.sizes.get(_POINT, 1)
    return table.astype(float).reshape(len(functions), points, -1)


def run_cases(
    setup: Setup,
    summary: RunSummary,
    steps: int,
    cases: Cases,
    total: int,
    *,
    planned: int | None = None,
    chunk_size: int | None = None,
    progress: bool = False,
) -> Any:
    """Any summary of any cases, on the back end that suits them and on every core or device.

    Args:
        setup: A concrete model.
        summary: A hashable function from a scenario and a run to a pytree of arrays. If it reads
            more than `final_adoption`, `spend` and `waiting`, it must set `reads_history = True`.
        steps: The length of each run.
        cases: A pure function from a row of indices to their values by path and their (2, cases)
            keys or None, all with the cases last.
        total: The number of cases.
        planned: The number of cases in all the caller's calls with this model. The back end is
            chosen for that many, so that small calls reach a kernel too, and all the same one.
        chunk_size: The cases in one compiled call, in place of a number that suits the device.
        progress: Whether long work shows a bar.

    Returns:
        The summary's pytree in NumPy arrays, each with the cases on a new last axis.
    """
    workload = Workload(setup, summary, steps, cases, total, planned=planned, chunk_size=chunk_size)
    first_device = devices()[0]
    with progress_bar(total, "scenarios", progress) as bar:

        def run_span(span: range, device: Device) -> Any:
            return workload.run(span, device, bar.update)

        spans = workload.spans(first_device)
        if len(spans) == 1:  # studies make hundreds of small calls
            return run_span(spans[0], first_device)
        return joined(list(on_devices(run_span, spans, workload.least_bytes(first_device))))


def batch_metrics(
    setup: Setup,
    metrics: Sequence[Metric],
    steps: int,
    values: Mapping[ParameterPath, jax.Array],
    keys: jax.Array | None = None,
) -> jax.Array:
    """(metrics, cases) as one dense batch in JAX, which may be traced and differentiated."""
    return dense_batch(setup, Summary(tuple(metrics)), steps, dict(values), keys)
