"""The one way in which studies differentiate a model: at one point, or at each of many."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.engine.differences import Differences
from epijax.engine.estimate import Estimate
from epijax.engine.estimators import Counterfactual, Estimator, Relaxed
from epijax.engine.evaluate import batch_metrics
from epijax.engine.named_metrics import Metric, Summary
from epijax.engine.runner import Runner
from epijax.engine.sampling import LEAST_BATCHES, Sampling
from epijax.model.parameters import ParameterPath, in_writing_order, names_in, read, write
from epijax.model.setup import Setup

Values = dict[ParameterPath, jax.Array]

COUNTERFACTUAL_BATCH = 32
RUNS_FOR_ZERO = 2048  # with fewer, a derivative of 0 may only be a rare event
# After an eighth of their runs, counterfactuals settle for this relative error.
_GOOD_ENOUGH = 0.08


class Gradient(NamedTuple):
    """A metric's mean, and its derivative in each path in the shape of that parameter."""

    value: Estimate
    derivatives: dict[ParameterPath, Estimate]
    bias: Mapping[ParameterPath, np.ndarray] = {}  # what the checks of `Differences` reveal


def gradient(
    setup: Setup,
    metric: Metric,
    steps: int,
    precisions: Mapping[ParameterPath, float],
    *,
    method: Estimator | Differences,
    sampling: Sampling,
) -> Gradient:
    """The gradient of a metric's mean, with standard errors.

    Args:
        setup: A concrete model that the method suits.
        metric: A function of a scenario and a run.
        steps: The length of each run.
        precisions: The paths, each with the relative error at which sampling may stop.
        method: `Relaxed`, `Counterfactual`, `Score` or `Differences`.
        sampling: The runs to use. `Relaxed` takes none, and its errors are 0.
    """
    if isinstance(method, Differences):
        return _by_differences(setup, metric, steps, precisions, method, sampling)
    unchanged = {path: jnp.zeros_like(read(setup, path)) for path in precisions}

    def batch_means(keys: np.ndarray | None) -> list[np.ndarray]:
        value, derivatives = value_and_gradient(unchanged, setup, metric, steps, method, keys)
        return [np.asarray(value, float), *(np.asarray(derivatives[p], float) for p in precisions)]

    used_before = sampling.used

    def is_enough(estimates: list[Estimate]) -> bool:
        used = sampling.used - used_before
        settles = isinstance(method, Counterfactual) and used >= sampling.most_runs // 8
        return all(
            derivative.relative_error <= max(precision, _GOOD_ENOUGH if settles else 0)
            and (derivative.mean.any() or used >= RUNS_FOR_ZERO)
            for derivative, precision in zip(estimates[1:], precisions.values(), strict=True)
        )

    if isinstance(method, Relaxed):
        estimates = [Estimate.of(exact[..., None]) for exact in batch_means(None)]
    elif isinstance(method, Counterfactual):
        estimates = sampling.estimate(
            batch_means, COUNTERFACTUAL_BATCH, is_enough, least_batches=LEAST_BATCHES // 2
        )
    else:
        estimates = sampling.estimate(batch_means, sampling.batch_size(setup.scenario), is_enough)
    return Gradient(estimates[0], dict(zip(precisions, estimates[1:], strict=True)))


def _by_differences(
    setup: Setup,
    metric: Metric,
    steps: int,
    precisions: Mapping[ParameterPath, float],
    method: Differences,
    sampling: Sampling,
) -> Gradient:
    runner = Runner.of(setup, Summary((metric,)), steps, sampling.likely_runs)

    def batch_means(keys: np.ndarray) -> list[np.ndarray]:
        return [np.mean(np.asarray(runner(setup, {}, keys)), dtype=float)]

    (value,) = sampling.estimate(batch_means, sampling.batch_size(setup.scenario), lambda _: True)
    derivatives, bias = {}, {}
    for path, precision in precisions.items():
        derivatives[path], bias[path] = method.derivative(
            setup, metric, steps, path, sampling, precision
        )
    return Gradient(value, derivatives, bias)


@jax.jit(static_argnums=(2, 3))
@jax.value_and_grad
def value_and_gradient(
    changes: Values, setup: Setup, metric: Metric, steps: int, method: Estimator, keys: jax.Array
) -> jax.Array:
    """On one batch of runs, after adding these changes to the present values."""
    # In turn, or a group's factor would hide that of all groups.
    for path in in_writing_order(changes):
        setup = write(setup, {path: read(setup, path) + changes[path]})
    return method.metrics(setup, (metric,), steps, keys)[0]  # type: ignore[arg-type]


def differentiable_batch(
    setup: Setup, functions: tuple[Metric, ...], steps: int, values: Values, keys: jax.Array | None
) -> jax.Array:
    """(metrics, points) by `Relaxed`; or by `Counterfactual`, in one run for each of the keys."""
    if keys is None:
        return batch_metrics(setup, functions, steps, values)

    def in_one_run(own: Values, key: jax.Array) -> jax.Array:
        return Counterfactual().metrics(write(setup, own), functions, steps, key[:, None])

    return jax.vmap(in_one_run, in_axes=-1, out_axes=-1)(values, keys)


@jax.jit(static_argnums=(1, 2, 3))
def batch_gradients(
    setup: Setup,
    functions: tuple[Metric, ...],
    steps: int,
    wrt: tuple[ParameterPath, ...],
    values: Values,
    keys: jax.Array | None,
) -> tuple[jax.Array, list[jax.Array]]:
    """`differentiable_batch`, and for each path its (metrics, ..., points) derivatives."""
    points = jax.tree.leaves([values, keys])[0].shape[-1]

    def measured(changes: list[jax.Array]) -> jax.Array:
        varied, change = dict(values), dict(zip(wrt, changes, strict=True))
        for path in in_writing_order(wrt):
            varied[path] = _at_each_point(setup, path, varied, points) + change[path]
        return differentiable_batch(setup, functions, steps, varied, keys)

    zeros = [jnp.zeros_like(_at_each_point(setup, path, values, points)) for path in wrt]
    if goes_forward([zero.shape[:-1] for zero in zeros], len(functions)):

        def along(direction: jax.Array) -> tuple[jax.Array, jax.Array]:
            tangents = [zero + part for zero, part in zip(zeros, direction, strict=True)]
            return jax.jvp(measured, (zeros,), (tangents,))

        tables, derivatives = jax.lax.map(along, jnp.eye(len(wrt)))
        return tables[0], list(derivatives)

    # Points do not interact, so one backward pass for each metric gives each its own gradient.
    table, pull_back = jax.vjp(measured, zeros)
    selectors = jnp.broadcast_to(jnp.eye(len(table))[:, :, None], (len(table), *table.shape))
    return table, jax.lax.map(lambda selector: pull_back(selector)[0], selectors)


def goes_forward(shapes: list[tuple[int, ...]], metrics: int) -> bool:
    """For a few single numbers, forward passes are faster, and store no steps."""
    return len(shapes) <= 2 * metrics and not any(shapes)


def _at_each_point(setup: Setup, path: ParameterPath, varied: Values, points: int) -> jax.Array:
    """The value at a path, with the points last."""
    if path in varied:
        return varied[path]
    of_all_groups = ParameterPath(path.field, None)
    if path.is_multiplier or of_all_groups not in varied:
        value = read(setup, path)
        return jnp.broadcast_to(value[..., None], (*value.shape, points))
    # One group's bias follows that of all groups, in its value and its derivative.
    whole = varied[of_all_groups]
    names = names_in(setup.scenario, path.field)
    return whole if whole.ndim == 1 else whole[names.index(str(path.group))]
