"""Individual fairness: by how much pairs' scores differ more than the people do."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.audits.effort_aware.tiles import Tiling

# Padding lies too far from everyone to violate, and has one score among itself: it needs no mask.
_PADDING = 10.0, 10.0, 0.0
# Where the difference in scores equals the distance, rounding must not count as a violation.
_ROUNDING = 2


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
