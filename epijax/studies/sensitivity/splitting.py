"""Ways to split a function's change over its players: Shapley values, and integrated gradients."""

import heapq
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from epijax.base.progress import progress_bar
from epijax.engine.estimate import Estimate

_STRATA = 8
_MOST_ENUMERATED = 10
_MOST_INTERVALS = 2000
_TOLERANCE = 0.002
_CLIFF = 1e-10  # the narrowest interval


def sampled_integral(
    noisy_gradient: Callable[[np.ndarray], np.ndarray],
    players: int,
    runs: int,
    generator: np.random.Generator,
    progress: bool,
) -> Estimate:
    """The (players,) integral of a noisy gradient along the diagonal, by stratified sampling.

    Each sample takes one random place in each of `_STRATA` equal intervals.
    """
    samples = np.zeros((max(runs // _STRATA, 8), players))
    for sample in progress_bar(samples, "rounds", progress):
        for place in (np.arange(_STRATA) + generator.random(_STRATA)) / _STRATA:
            sample += noisy_gradient(np.full(players, place)) / _STRATA
    return Estimate.of(samples.T)


def shapley(
    function: Callable[[np.ndarray], np.ndarray],
    players: int,
    permutations: int,
    generator: np.random.Generator,
    progress: bool,
) -> Estimate:
    """The (players,) Shapley values of a function from a coalition's mask to (runs,) values.

    They are enumerated for few players, and otherwise sampled. The contributions along any order
    add up to the whole, so the sampled values do too.
    """
    if players <= _MOST_ENUMERATED:
        return Estimate.of(_enumerated(function, players, progress))
    by_order = np.empty((players, permutations))
    by_run = np.zeros(())
    for order in progress_bar(range(permutations), "orders", progress):
        rank = generator.permutation(players)
        gains = np.diff([function(rank < size) for size in range(players + 1)], axis=0)[rank]
        by_order[:, order] = gains.mean(axis=1)
        by_run = by_run + gains / permutations
    over_orders, over_runs = Estimate.of(by_order), Estimate.of(by_run)
    error = np.hypot(over_orders.standard_error, over_runs.standard_error)
    return Estimate(mean=over_orders.mean, standard_error=error)


def _enumerated(
    function: Callable[[np.ndarray], np.ndarray], players: int, progress: bool
) -> np.ndarray:
    coalitions = np.arange(2**players)
    inside = coalitions[:, None] >> np.arange(players) & 1 == 1
    values = np.array([function(mask) for mask in progress_bar(inside, "coalitions", progress)])
    weights = np.array([1 / (players * math.comb(players - 1, size)) for size in range(players)])
    parts = np.empty((players, values.shape[1]))
    for player in range(players):
        others = coalitions[~inside[:, player]]
        gains = values[others | 1 << player] - values[others]
        parts[player] = weights[inside[others].sum(axis=1)] @ gains
    return parts


class _Point(NamedTuple):
    place: float
    value: float
    gradient: np.ndarray


def integrated_gradients(
    value_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]],
    players: int,
    progress: bool,
) -> np.ndarray:
    """The gradient's integral along the diagonal, by Simpson's rule.

    Each interval's parts must add up to the change in value over it. The interval that misses most
    is halved until the misses are negligible, which finds the narrow peaks of tipping points.
    """

    def at(place: float) -> _Point:
        return _Point(place, *value_and_gradient(np.full(players, place)))

    def interval(left: _Point, right: _Point) -> tuple[float, _Point, _Point, _Point]:
        middle = at((left.place + right.place) / 2)
        miss = abs(_integral(left, middle, right).sum() - (right.value - left.value))
        return -miss * (right.place - left.place > _CLIFF), left, middle, right

    ends = [at(place) for place in np.linspace(0, 1, 9)]
    allowed = _TOLERANCE * abs(ends[-1].value - ends[0].value) + 1e-12 * abs(ends[0].value)
    worst_first = sorted(map(interval, ends, ends[1:]))
    with progress_bar(None, "halvings", progress) as bar:
        while (
            -sum(miss for miss, *_ in worst_first) > allowed and len(worst_first) < _MOST_INTERVALS
        ):
            _, left, middle, right = heapq.heappop(worst_first)
            heapq.heappush(worst_first, interval(left, middle))
            heapq.heappush(worst_first, interval(middle, right))
            bar.update()
    return np.sum([_integral(*points) for _, *points in worst_first], axis=0)


def _integral(left: _Point, middle: _Point, right: _Point) -> np.ndarray:
    gradient, width = left.gradient + 4 * middle.gradient + right.gradient, right.place - left.place
    if width <= _CLIFF and gradient.sum():
        # Too steep to resolve, but the gradient at its foot says who sets it off.
        return gradient / gradient.sum() * (right.value - left.value)
    return gradient * width / 6
