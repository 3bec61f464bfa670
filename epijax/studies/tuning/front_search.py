"""A search for the points that nothing beats in all of several objectives at once.

It selects as NSGA-II does (Deb et al. 2002), and varies by differential evolution.
"""

from collections.abc import Callable

import numpy as np

from epijax.studies.tuning.goal import Scores
from epijax.studies.tuning.judge import Judge
from epijax.studies.tuning.search import Candidates, Search, joined

_MOST_MEMBERS = 256
_LEAST_MEMBERS = 64
_SAMPLED_PER_MEMBER = 4
_WAITING_PER_ITERATION = 5  # the further generations in which to find the limits' region at all
_NEIGHBOURS = 12
_CHANCE_OF_NEIGHBOURS = 0.6  # that a member moves along two neighbours, and not any two others
_STEP_SIZES = (0.2, 1.0)
_CROSSOVER_CHANCES = (0.7, 1.0)
_LOG_JITTERS = (np.log(1e-4), np.log(3e-2))  # as a part of each number's range


def prepare(judge: Judge, iterations: int) -> None:
    """Tell the judge of the search to come."""
    judge.expect(_members(judge), _members(judge) * (iterations + _SAMPLED_PER_MEMBER))


def _members(judge: Judge) -> int:
    return min(max(judge.affordable_members, _LEAST_MEMBERS), _MOST_MEMBERS)


def search_front(search: Search, iterations: int, advance: Callable[[], object]) -> Candidates:
    """The `front_of` all the points that it tries.

    Args:
        search: A goal with several objectives.
        iterations: The generations. Those before a quarter of the members keep the limits count
            for less.
        advance: Called after each generation that counts.
    """
    size = _members(search.judge)
    members = search.scored(search.first_sample(size * _SAMPLED_PER_MEMBER))
    seen = [members]
    waiting = _WAITING_PER_ITERATION * iterations
    done = 0
    while done < iterations:
        members = members.at(_order(members.scores)[:size])
        offspring = search.scored(_offspring(search, members.positions))
        if waiting and np.mean(members.scores.breach == 0) < 0.25:
            waiting -= 1
        else:
            done += 1
            advance()
        seen.append(offspring)
        members = joined(members, offspring)
    return front_of(joined(*seen))


def front_of(everyone: Candidates) -> Candidates:
    """The unbeaten points that keep the limits; or else the one that comes nearest to them."""
    allowed = everyone.at(everyone.scores.breach == 0)
    if not len(allowed.positions):
        return everyone.best()
    return allowed.at(unbeaten(allowed.scores.objectives))


def unbeaten(objectives: np.ndarray) -> np.ndarray:
    """The rows of (points, objectives) that no other is at least as good as in all of them.

    Of equal rows, one is kept. They come in order of the first objective.

    >>> unbeaten(np.array([[3, 1], [1, 2], [2, 2], [1, 2]])).tolist()
    [1, 0]
    """
    order = np.lexsort(objectives.T[::-1])
    if objectives.shape[1] == 2:
        second = objectives[order, 1]
        return order[np.r_[True, second[1:] < np.minimum.accumulate(second)[:-1]]]
    # Only an earlier row can beat a later one. Blocks keep the table of all pairs small.
    kept = order[:0]
    for block in np.array_split(order, len(order) // 512 + 1):
        block = block[~_is_no_worse(objectives[kept, 1:], objectives[block, 1:]).any(axis=0)]
        among_them = _is_no_worse(objectives[block, 1:], objectives[block, 1:])
        kept = np.r_[kept, block[~np.triu(among_them, 1).any(axis=0)]]
    return kept


def _is_no_worse(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(first, second) for each pair of rows, in every column."""
    pairs = (left[:, None] <= right[None] for left, right in zip(first.T, second.T, strict=True))
    return np.logical_and.reduce([*pairs])


def thinned(objectives: np.ndarray, count: int) -> np.ndarray:
    """At most so many rows of a front, in their order, without those in its most crowded parts."""
    kept = np.arange(len(objectives))
    while len(kept) > count:
        dropped = max((len(kept) - count) // 8, 1)
        # Taking out a point leaves its neighbours more room, so only a few go at a time.
        kept = np.delete(kept, np.argsort(_room(objectives[kept]), kind="stable")[:dropped])
    return kept


def _room(objectives: np.ndarray) -> np.ndarray:
    """The crowding distance: how far apart each point's neighbours are, or infinity at an end."""
    room = np.zeros(len(objectives))
    for column in np.nan_to_num(objectives).T:
        order = np.argsort(column, kind="stable")
        ranked = column[order]
        room[order[1:-1]] += (ranked[2:] - ranked[:-2]) / (ranked[-1] - ranked[0] or 1)
        room[order[[0, -1]]] = np.inf
    return room


def _order(scores: Scores) -> np.ndarray:
    """From the best to the worst: by breach, then front by front, and within each by room."""
    left = np.flatnonzero(scores.breach == 0)
    order: list[np.ndarray] = []
    while len(left) and sum(map(len, order)) < _MOST_MEMBERS:
        places = unbeaten(scores.objectives[left])
        front = left[places]
        order.append(front[np.argsort(-_room(scores.objectives[front]), kind="stable")])
        left = np.delete(left, places)
    breaching = np.argsort(scores.breach, kind="stable")[np.count_nonzero(scores.breach == 0) :]
    return np.concatenate([*order, breaching])


def _offspring(search: Search, parents: np.ndarray) -> np.ndarray:
    """From (members, numbers) parents in order of merit, as many new positions."""
    generator = search.generator
    size = len(parents)
    low, high = search.space.reach()
    scaled = parents / np.where(high > low, high - low, 1)
    distances = (scaled**2).sum(axis=1) - 2 * scaled @ scaled.T  # squared, but for a constant
    neighbours = np.argpartition(distances, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]

    chosen = generator.integers(size, size=(2, size)).min(axis=0)  # the better of two
    nearby = neighbours[chosen, generator.integers(_NEIGHBOURS, size=(2, size))]
    anywhere = generator.integers(size, size=(2, size))
    first, second = np.where(generator.random(size) < _CHANCE_OF_NEIGHBOURS, nearby, anywhere)

    move = generator.uniform(*_STEP_SIZES, (size, 1)) * (parents[first] - parents[second])
    move *= generator.random(parents.shape) < generator.uniform(*_CROSSOVER_CHANCES, (size, 1))
    jitter = np.exp(generator.uniform(*_LOG_JITTERS, (size, 1))) * (high - low)
    return parents[chosen] + move + jitter * generator.normal(size=parents.shape)
