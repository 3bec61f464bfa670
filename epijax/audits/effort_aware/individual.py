"""Individual fairness: by how much pairs' scores differ more than the people do.

Pairs are cut into square tiles, so that no people-by-people array exists.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.checks import NON_NEGATIVE, UNIT, numbers, one_number
from epijax.base.pytree import is_traced
from epijax.base.threads import in_threads
from epijax.errors import InputError

WIDTH, SAMPLED_WIDTH = 1024, 512
# Widths are multiples of this, so that samples of a similar size share a compilation.
_GRAIN = 32
_TILES_PER_CALL = 16
# Padding lies too far from everyone to violate, and has one score among itself: it needs no mask.
_PADDING = 10.0, 10.0, 0.0
# Where the difference in scores equals the distance, rounding must not count as a violation.
_ROUNDING = 2


@dataclass(frozen=True, eq=False)
class Tiling:
    """People in blocks. A tile holds the pairs between two blocks, or within one."""

    blocks: np.ndarray  # (blocks, width) people, padded with -1
    tiles: np.ndarray  # (tiles, 2) blocks, the first no later than the second

    @property
    def weights(self) -> np.ndarray:
        """A tile within one block holds each pair twice."""
        return np.where(self.tiles[:, 0] == self.tiles[:, 1], 0.5, 1)

    def arrange(self, values: np.ndarray, padding: Any) -> np.ndarray:
        """(people, columns) as (blocks, width, columns)."""
        arranged = values[self.blocks]
        arranged[self.blocks < 0] = padding
        return arranged

    def pairs(self, counts: np.ndarray | None = None) -> np.ndarray:
        """The sum of c_i c_j over the pairs, for each column of (people, columns) counts."""
        arranged = (self.blocks >= 0)[..., None] if counts is None else self.arrange(counts, 0)
        sizes = arranged.sum(axis=1, dtype=float)
        own_copies = np.einsum("bwc,bwc->c", arranged, arranged, dtype=float)
        return self.weights @ sizes[self.tiles].prod(axis=1) - own_copies / 2

    def map(self, function: Callable[..., jax.Array], *arrays: np.ndarray) -> np.ndarray:
        """Join `function(some tiles, *arrays)` over all the tiles, in float64."""
        placed = [jnp.asarray(array) for array in arrays]
        batches = np.split(self.tiles, range(_TILES_PER_CALL, len(self.tiles), _TILES_PER_CALL))
        (device,) = placed[0].devices()

        def compute(batch: np.ndarray) -> np.ndarray:
            with jax.default_device(device):
                return np.asarray(function(batch, *placed), float).sum(axis=1)

        if len(batches) == 1:
            return compute(batches[0])
        # XLA keeps a tile on one core, so each core takes tiles of its own.
        return np.concatenate(list(in_threads(compute, batches)))


def all_pairs(people: int) -> Tiling:
    """Every pair once, with the people in their own order."""
    blocks = _blocks(np.arange(people), WIDTH)
    return Tiling(blocks, np.column_stack(np.triu_indices(len(blocks))))


def sampled_pairs(people: int, generator: np.random.Generator) -> Tiling:
    """The pairs within random blocks.

    Everyone has nearly the same number of partners, so people's own tendencies to violate average
    out as they do over all pairs. Independent draws of pairs would add noise there.
    """
    blocks = _blocks(generator.permutation(people), SAMPLED_WIDTH)
    return Tiling(blocks, np.repeat(np.arange(len(blocks)), 2).reshape(-1, 2))


def _blocks(people: np.ndarray, widest: int) -> np.ndarray:
    parts = np.array_split(people, math.ceil(len(people) / widest))
    blocks = np.full((len(parts), _GRAIN * math.ceil(len(parts[0]) / _GRAIN)), -1)
    for block, part in zip(blocks, parts, strict=True):
        block[: len(part)] = part
    return blocks


class WorstPair(NamedTuple):
    """Positions of the two people, or None if no pair violates."""

    people: tuple[int, int] | None
    violation: float


def fairness(tiling: Tiling, plane: np.ndarray, scores: np.ndarray) -> float:
    """1 - mean of max(0, |p_i - p_j| - d_ij), for (2, people) coordinates and (people,) scores."""
    sums = tiling.map(_violations, _points(tiling, plane, scores))
    return float(1 - tiling.weights @ sums / tiling.pairs()[0])


def resampled_fairness(
    tiling: Tiling, plane: np.ndarray, scores: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """(resamples,) with each pair weighted by c_i c_j, for (people, resamples) counts.

    NaN for a resample that drew only one person.
    """
    sums = tiling.map(_weighted, _points(tiling, plane, scores), tiling.arrange(counts, 0))
    weight = tiling.pairs(counts)
    return 1 - tiling.weights @ sums / np.where(weight > 0, weight, np.nan)


def violating_share(tiling: Tiling, plane: np.ndarray, scores: np.ndarray) -> float:
    """The share of pairs whose scores differ by more than their distance."""
    counts = tiling.map(_violators, _points(tiling, plane, scores))
    return float(tiling.weights @ counts / tiling.pairs()[0])


def worst_pair(tiling: Tiling, plane: np.ndarray, scores: np.ndarray) -> WorstPair:
    """The pair with the largest violation."""
    largest = tiling.map(_largest, _points(tiling, plane, scores))
    if largest.max() <= _tolerance():
        return WorstPair(None, 0.0)
    left, right = (block[block >= 0] for block in tiling.blocks[tiling.tiles[largest.argmax()]])
    distance = np.hypot(*(plane[:, left, None] - plane[:, None, right]))
    excess = np.abs(scores[left, None] - scores[None, right]) - distance
    row, column = np.unravel_index(excess.argmax(), excess.shape)
    return WorstPair((int(left[row]), int(right[column])), float(excess.max()))


def _tolerance() -> float:
    return _ROUNDING * float(jnp.finfo(jnp.result_type(float)).eps)


def _points(tiling: Tiling, plane: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(blocks, 3, width)."""
    points = np.vstack([plane, scores]).astype(jnp.result_type(float))
    return np.ascontiguousarray(tiling.arrange(points.T, _PADDING).transpose(0, 2, 1))


def _excess(left: jax.Array, right: jax.Array) -> jax.Array:
    """(left people, right people) violations, from (3, people) points."""
    effort, aggregate, score = (left[axis][:, None] - right[axis][None, :] for axis in range(3))
    return jnp.maximum(jnp.abs(score) - jnp.sqrt(effort**2 + aggregate**2), 0)


def _product(matrix: jax.Array, other: jax.Array) -> jax.Array:
    return jnp.matmul(matrix, other.astype(matrix.dtype), precision="highest")


def _row_sums(tile: jax.Array) -> jax.Array:
    # On the CPU a product fuses with the tile's arithmetic, and is ten times as fast as `sum`.
    return _product(tile, jnp.ones(len(tile)))


# `Tiling.map` adds each kernel's second axis in float64. One kernel for all would not fuse.
@jax.jit
def _violations(tiles: jax.Array, points: jax.Array) -> jax.Array:
    return jax.lax.map(lambda at: _row_sums(_excess(points[at[0]], points[at[1]])), tiles)


@jax.jit
def _violators(tiles: jax.Array, points: jax.Array) -> jax.Array:
    def count(at: jax.Array) -> jax.Array:
        violates = _excess(points[at[0]], points[at[1]]) > _tolerance()
        return _row_sums(violates.astype(points.dtype))

    return jax.lax.map(count, tiles)


@jax.jit
def _largest(tiles: jax.Array, points: jax.Array) -> jax.Array:
    def largest(at: jax.Array) -> jax.Array:
        right = points[at[1]]

        def meet(so_far: jax.Array, person: jax.Array) -> tuple[jax.Array, None]:
            return jnp.maximum(so_far, _excess(person[:, None], right)[0]), None

        return jax.lax.scan(meet, jnp.zeros_like(right[0]), points[at[0]].T)[0].max(keepdims=True)

    return jax.lax.map(largest, tiles)


@jax.jit
def _weighted(tiles: jax.Array, points: jax.Array, counts: jax.Array) -> jax.Array:
    def weigh(at: jax.Array) -> jax.Array:
        rows = _product(_excess(points[at[0]], points[at[1]]), counts[at[1]])
        return rows * counts[at[0]].astype(rows.dtype)

    return jax.lax.map(weigh, tiles)


def smooth_violation(plane: np.ndarray, scores: Any, people: Any, temperature: Any) -> jax.Array:
    """See `EffortAudit.loss`. `plane` holds the (2, people) coordinates."""
    temperature = one_number("temperature", temperature, NON_NEGATIVE)
    if hasattr(scores, "items"):
        raise InputError(
            "scores has labels, which loss cannot match. Give a plain array in the audit's order."
        )
    scores = numbers("scores", scores, UNIT)
    places = jnp.asarray(plane, scores.dtype)
    if people is not None:
        chosen = _positions(people, plane.shape[1])
        # A traced position cannot be checked, so one out of range gives NaN and not a neighbour.
        places = places.at[:, chosen].get(mode="fill", wrap_negative_indices=False)
    if scores.shape != places.shape[1:] or scores.size < 2:
        raise InputError(
            f"scores has shape {scores.shape}, for {places.shape[1]:,} people. Give one score for "
            "each, and at least two; for a batch, give its positions as people."
        )
    return _mean(places, scores, temperature)


def _positions(people: Any, count: int) -> jax.Array:
    remedy = f"Give a list of positions from 0 to {count - 1:,}."
    chosen = jnp.asarray(people) if is_traced(people) else np.asarray(people)
    if chosen.ndim != 1 or not jnp.issubdtype(chosen.dtype, jnp.integer):
        raise InputError(f"people holds {chosen.dtype} in the shape {chosen.shape}. {remedy}")
    if not is_traced(people) and (outside := chosen[(chosen < 0) | (chosen >= count)]).size:
        raise InputError(f"people holds {outside[0]}. {remedy}")
    return jnp.asarray(chosen)


@partial(jax.jit, static_argnames="temperature")
def _mean(places: jax.Array, scores: jax.Array, temperature: float) -> jax.Array:
    tiling = all_pairs(len(scores))
    blocks = jnp.asarray(tiling.blocks)
    points = places[0][blocks], places[1][blocks], scores[blocks]

    def hinge(excess: jax.Array) -> jax.Array:
        if temperature == 0:
            return jax.nn.relu(excess)
        return temperature * jax.nn.softplus(excess / temperature)

    @jax.checkpoint  # or the gradient would keep every tile
    def total(at: jax.Array) -> jax.Array:
        effort, aggregate, score = (one[at[0]][:, None] - one[at[1]][None, :] for one in points)
        # No gradient passes through the distance, whose root has none at 0.
        distance = jax.lax.stop_gradient(jnp.sqrt(effort**2 + aggregate**2))
        left, right = blocks[at[0]][:, None], blocks[at[1]][None, :]
        # A hinge on each side has no kink where two scores are equal, as one on |score| would.
        excess = hinge(score - distance) + hinge(-score - distance)
        return jnp.where((left >= 0) & (left < right), excess, 0).sum()

    return jax.lax.map(total, tiling.tiles).sum() / float(tiling.pairs()[0])
