"""Searches that need nothing but exact runs: one for a few numbers, and one to polish many."""

from collections.abc import Callable

import numpy as np

from epijax.studies.tuning.search import Candidates, Search, joined

_SAMPLED_PER_MEMBER = 4
_HALVINGS = (0.3, 0.55)  # after these parts of the iterations, the worse half of the islands stop
_ELITE = 0.2  # the part of an island towards which its members move
_STEP_SIZES = (0.4, 1.0)
_CROSSOVER_CHANCES = (0.8, 1.0)
_POLISHING_STEP = 0.3


def island_size(search: Search) -> int:
    """The members of each island."""
    return 32 if search.judge.affordable_members >= 256 else 16


def evolve(
    search: Search, islands: int, iterations: int, advance: Callable[[], object]
) -> Candidates:
    """Differential evolution on islands (Storn and Price 1997; Zhang and Sanderson 2009).

    Good values lie on narrow ridges, which are far apart. So each island starts from the best of a
    first sample at one common level, and climbs its own ridge. It returns all the last members.
    """
    size = island_size(search)
    search.judge.expect(max(islands // 4, 1) * size, islands * size * iterations // 2)
    first = search.first_sample(islands * size * _SAMPLED_PER_MEMBER)
    sample = search.scored(first.reshape(islands, -1, search.space.size))
    members = sample.at((np.arange(islands)[:, None], sample.scores.order()[:, :size]))

    active = np.arange(islands)
    best_so_far = members.scores.shown().min(axis=1)
    halvings = [round(part * iterations) for part in _HALVINGS]
    for iteration in range(iterations):
        if iteration in halvings:
            leaders = members.scores.at((np.arange(len(active)), members.scores.order()[:, 0]))
            kept = leaders.order()[: max(len(active) // 2, 1)]
            active = active[kept]
            members = members.at(kept)
        members = members.improved_by(search.scored(_offspring(members, search.generator)))
        best_so_far[active] = members.scores.shown().min(axis=1)
        search.history.append(best_so_far.copy())
        advance()
    return joined(*(members.at(island) for island in range(len(active))))


def _offspring(members: Candidates, generator: np.random.Generator) -> np.ndarray:
    """Each member moves towards one of its island's best, and along the line between two others."""
    parents = members.positions
    islands, size, _ = parents.shape
    island = np.arange(islands)[:, None]
    rank = generator.integers(max(int(_ELITE * size), 2), size=(islands, size))
    elite = parents[island, members.scores.order()[island, rank]]
    first = generator.integers(size, size=(islands, size))
    second = (first + generator.integers(1, size, size=(islands, size))) % size

    step = generator.uniform(*_STEP_SIZES, size=(islands, size, 1))
    moved = parents + step * (elite - parents + parents[island, first] - parents[island, second])
    chance = generator.uniform(*_CROSSOVER_CHANCES, size=(islands, size, 1))
    return np.where(generator.random(parents.shape) < chance, moved, parents)


def polish(
    search: Search, start: Candidates, iterations: int, advance: Callable[[], object]
) -> Candidates:
    """A local search from one candidate, for many numbers. It returns each that was best in turn.

    Each iteration tries small changes to a few numbers at a time, and then those that helped
    together, as changes to different people seldom interfere.
    """
    count = max(search.judge.affordable_members // 4, 4)
    search.judge.expect(count, 2 * count * iterations)
    generator = search.generator
    size = search.space.size
    leaders = [start]
    for _ in range(iterations):
        best = leaders[-1]
        is_changed = generator.random((count, size)) < 1 / size
        is_changed[np.arange(count), generator.integers(size, size=count)] = True
        changes = is_changed * generator.normal(0, _POLISHING_STEP, (count, size))
        tried = search.scored(best.positions + changes)

        helpful = changes[~best.scores.is_no_worse(tried.scores)]
        is_taken = generator.random((count, len(helpful))) < generator.random((count, 1))
        combined = search.scored(best.positions + is_taken @ helpful)
        leaders.append(joined(combined, tried, best).best())
        search.history.append(leaders[-1].scores.shown())
        advance()
    return joined(*leaders)
