"""Derivatives at many points in one program: of a smooth model, or of one draw at each point."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from epijax.engine.estimators import Counterfactual
from epijax.engine.named_metrics import Metric
from epijax.engine.point import ByPath
from epijax.model.parameters import ParameterPath, in_writing_order, names_in, read, write
from epijax.model.setup import Setup

# From a setup, metrics, steps, values and keys to (metrics, points) that JAX can differentiate.
Differentiable = Callable[[Setup, tuple[Metric, ...], int, ByPath, Any], jax.Array]


def counterfactuals_in_each(
    setup: Setup, functions: tuple[Metric, ...], steps: int, values: ByPath, keys: jax.Array
) -> jax.Array:
    """A `Differentiable` of one run for each of the keys."""

    def in_one_run(own: ByPath, key: jax.Array) -> jax.Array:
        return Counterfactual().metrics(write(setup, own), functions, steps, key[:, None])

    return jax.vmap(in_one_run, in_axes=-1, out_axes=-1)(values, keys)


@jax.jit(static_argnums=(0, 2, 3, 4))
def batch_gradients(
    differentiable: Differentiable,
    setup: Setup,
    functions: tuple[Metric, ...],
    steps: int,
    wrt: tuple[ParameterPath, ...],
    values: ByPath,
    keys: jax.Array | None,
) -> tuple[jax.Array, list[jax.Array]]:
    """The (metrics, points) values, and for each path its (metrics, ..., points) derivatives."""
    points = jax.tree.leaves([values, keys])[0].shape[-1]

    def measured(changes: list[jax.Array]) -> jax.Array:
        varied = dict(values)
        change = dict(zip(wrt, changes, strict=True))
        for path in in_writing_order(wrt):
            varied[path] = at_each_point(setup, path, varied, points) + change[path]
        return differentiable(setup, functions, steps, varied, keys)

    zeros = [jnp.zeros_like(at_each_point(setup, path, values, points)) for path in wrt]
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


def at_each_point(setup: Setup, path: ParameterPath, varied: ByPath, points: int) -> jax.Array:
    """The value at a path, with the points last."""
    if path in varied:
        return varied[path]
    if path.is_multiplier or path.whole not in varied:
        value = read(setup, path)
        return jnp.broadcast_to(value[..., None], (*value.shape, points))
    # One group's bias follows that of all groups, in its value and its derivative.
    whole = varied[path.whole]
    names = names_in(setup.scenario, path.field)
    return whole if whole.ndim == 1 else whole[names.index(str(path.group))]
