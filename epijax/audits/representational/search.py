"""The search for the correction with the lowest loss."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from epijax.audits.representational.models import CONSTANT, GROUP
from epijax.audits.representational.networks import Adam, magnitude
from epijax.audits.representational.objective import Correction, Objective, product

SEARCH_ROWS = 3000
_FINALISTS = 4
_RATE, _RAMP = 0.03, 0.2
_ITERATIONS = 40
_NODE_STEPS_PER_CALL = 25_000  # Ctrl-C waits for the end of a call


class Found(NamedTuple):
    correction: Correction
    start_losses: np.ndarray  # on the rows searched
    agreeing_starts: int


def search(
    objective: Objective, nodes: int, starts: int, iterations: int, generator: np.random.Generator
) -> Found:
    """Descend from random starts on a sample of the rows, and finish the best on all of them.

    No change, and a plain shift of either group, compete too.
    """
    sample = objective.sample(SEARCH_ROWS, generator)
    width = sample.design.shape[1]
    inner = generator.normal(0, 0.5, (starts, nodes, width))
    inner[..., CONSTANT] = 0.1
    start = generator.normal(0, 0.5, (starts, nodes)), inner
    arrays = sample.design, sample.logits, sample.leverage, sample.offset, sample.sparsity
    adam = Adam(iterations, _RATE)
    carried = adam.begin(jax.tree.map(jnp.asarray, start))
    stride = max(_NODE_STEPS_PER_CALL // (starts * nodes), 1)
    for first in range(0, iterations, stride):
        stop = min(first + stride, iterations)
        carried = jax.block_until_ready(_descend(carried, first, stop, *arrays, adam))
    outer, inner = (np.asarray(part, float) for part in carried[0])
    ends = [
        refine(sample, Correction(np.sign(w), np.abs(w)[:, None] * v))
        for w, v in zip(outer, inner, strict=True)
    ]
    losses = np.array([sample.loss(end) for end in ends])

    simple = [Correction(np.zeros(0), np.zeros((0, width))), *_plain_shifts(sample)]
    lowest = min(losses.min(), *map(sample.loss, simple))
    _, distinct = np.unique(losses.round(5), return_index=True)
    finalists = [refine(objective, c) for c in (*simple, *(ends[i] for i in distinct[:_FINALISTS]))]
    # Of equal losses the first wins, and the simple corrections come first.
    best = min(finalists, key=lambda correction: round(objective.loss(correction), 9))
    return Found(best, losses, int((losses <= 1.02 * lowest + 1e-9).sum()))


def _plain_shifts(objective: Objective) -> list[Correction]:
    """For each group, the best constant shift of that group alone."""
    group_zero, group_one = np.zeros((2, 1, objective.design.shape[1]))
    group_one[0, GROUP] = 1
    group_zero[0, [CONSTANT, GROUP]] = 1, -1
    sizes = np.geomspace(0.01, 30, 40)
    grids = (
        [Correction(np.array([sign]), size * slopes) for sign in (-1.0, 1.0) for size in sizes]
        for slopes in (group_one, group_zero)
    )
    return [refine(objective, min(grid, key=objective.loss)) for grid in grids]


@partial(jax.jit, static_argnames="adam")
def _descend(
    carried: tuple[Any, Any],
    first: int,
    stop: int,
    design: jax.Array,
    logits: jax.Array,
    leverage: jax.Array,
    offset: jax.Array,
    sparsity: jax.Array,
    adam: Adam,
) -> tuple[Any, Any]:
    def loss(weights: tuple[jax.Array, jax.Array], step: jax.Array) -> jax.Array:
        outer, inner = weights
        shift = outer @ jax.nn.relu(inner @ design.T)
        gap = offset + leverage @ jax.nn.sigmoid(logits + shift)
        # No change is always a local minimum, so the penalty waits until the gap has closed.
        ramp = jnp.minimum(step / (_RAMP * adam.steps), 1)
        size = magnitude(outer).sum() + magnitude(inner).sum()
        return (1 - sparsity) * magnitude(gap) + ramp * sparsity * size

    return adam.advance(jax.vmap(loss, in_axes=(0, None)), carried, first, stop)


def refine(objective: Objective, rough: Correction) -> Correction:
    """Prune, and then minimise the loss over the weights that are left.

    Adam only circles the kink where the gap is zero.
    """
    best = rough.pruned(objective.design)
    while len(best.signs):
        start = best
        best = min(start, _solve(objective, start).pruned(objective.design), key=objective.loss)
        # A vanishing node has a steep penalty, which stalls the solver, so go again without it.
        if np.count_nonzero(best.slopes) == np.count_nonzero(start.slopes):
            break
    return best


def _solve(objective: Objective, start: Correction) -> Correction:
    """SLSQP on the weights' sizes and on a bound t >= |gap|, which leaves no absolute values."""
    used = start.slopes.any(axis=0)
    design, slopes = np.ascontiguousarray(objective.design[:, used].T), start.slopes[:, used]
    places = np.nonzero(slopes)
    nodes, directions = places[0], np.sign(slopes[places])
    exchange = (1 - objective.sparsity) / objective.sparsity

    def slopes_at(sizes: np.ndarray) -> np.ndarray:
        moved = np.zeros_like(slopes)
        moved[places] = directions * sizes
        return moved

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        roots = np.sqrt(np.bincount(nodes, np.abs(point[:-1])) + 1e-10)
        return 2 * roots.sum() + point[-1], np.append(1 / roots[nodes], 1)

    @lru_cache(1)  # SLSQP asks for the value and the gradient in separate calls
    def gap(sizes: bytes) -> tuple[float, np.ndarray]:
        sums = product(slopes_at(np.frombuffer(sizes)), design)
        desired = expit(objective.logits + product(start.signs, np.maximum(sums, 0)))
        pull = objective.leverage * desired * (1 - desired)
        gradient = product((sums > 0) * pull, design.T)[places] * start.signs[nodes] * directions
        value = objective.offset + (objective.leverage * desired).sum()
        return exchange * value, exchange * gradient

    sides = np.array([1, -1])
    bound = {
        "type": "ineq",
        "fun": lambda point: point[-1] + sides * gap(point[:-1].tobytes())[0],
        "jac": lambda point: np.c_[np.outer(sides, gap(point[:-1].tobytes())[1]), np.ones(2)],
    }
    sizes = np.abs(slopes[places])
    found = minimize(
        loss,
        np.append(sizes, abs(gap(sizes.tobytes())[0])),
        jac=True,
        method="SLSQP",
        bounds=[(0, None)] * (len(sizes) + 1),
        constraints=bound,
        options={"maxiter": _ITERATIONS, "ftol": 1e-7},
    )
    refined = np.zeros_like(start.slopes)
    refined[:, used] = slopes_at(found.x[:-1])
    return Correction(start.signs, refined)
