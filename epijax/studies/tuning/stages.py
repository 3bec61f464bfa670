"""Which searches `tune` runs, and in what order.

A few numbers are searched by evolution alone. Many need gradients: a number for each person starts
from the optimum per group, descends, and is polished on exact runs.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from epijax.base.progress import progress_bar
from epijax.engine.cases import Values
from epijax.model.parameters import ParameterPath, read, write
from epijax.model.scenario import PER_TIE, occupied_groups
from epijax.model.setup import kind_of
from epijax.studies.tuning.arguments import Task
from epijax.studies.tuning.descent import descend, followed
from epijax.studies.tuning.evolution import evolve, island_size, polish
from epijax.studies.tuning.search import Candidates, Search, joined
from epijax.studies.tuning.space import Space

MOST_EVOLVED = 32  # numbers, beyond which a search without gradients is too slow
_SCATTER = 0.7  # of the other starts of a descent around the first, in the search's coordinates
_BLIND_STARTS = 8  # of a descent that no other search has prepared
_ITERATIONS_PER_POLISH = 3


class Effort(NamedTuple):
    """The arguments of `tune` that have these names."""

    starts: int | None
    iterations: int
    optimizer: Any


class Found(NamedTuple):
    """The best candidates with their space, and in words each stage that led to them."""

    candidates: Candidates
    space: Space
    stages: list[str]
    has_descended: bool


def run_stages(task: Task, search: Search, effort: Effort, progress: bool) -> Found:
    """Search as suits the number of parameters."""
    has_personal = any(_is_personal(task, path) for path in task.paths)
    is_large = has_personal or search.space.size > MOST_EVOLVED
    descends = is_large or effort.optimizer is not None or task.given[0].drawing().is_smooth
    evolves = has_personal or not is_large
    polishes = effort.iterations // _ITERATIONS_PER_POLISH if has_personal else 0
    total = effort.iterations * (evolves + descends) + polishes

    found = []
    stages = []
    with progress_bar(total, "iterations", progress) as bar:
        if has_personal:
            by_group = replace(search, space=_by_group(task))
            best = _evolved(by_group, effort, bar.update).best()
            values = _for_each_person(task, by_group.space, best)
            search = replace(search, space=Space(task.judged, task.paths, task.ranges, values))
            found.append(best._replace(positions=search.space.position(values)[None]))
            stages.append("an evolutionary search by group")
        elif evolves:
            found.append(_evolved(search, effort, bar.update))
            stages.append("an evolutionary search")
        if descends:
            models = [followed(setup) for setup in task.given]
            # The optimum so far may lie where no gradient is left, so the present values start too.
            starts = np.array([*(own.best().positions[0] for own in found), search.space.present])
            count = effort.starts or (len(starts) if found else _BLIND_STARTS)
            starts = np.array([*starts, *_scattered(search, starts[0], count - len(starts))])
            options = effort.optimizer, effort.iterations, bar.update
            found.append(descend(search, models, starts, *options))
            stages.append(f"descent on {kind_of(models[0].rule).__name__}")
        if polishes:
            found.append(polish(search, joined(*found).best(), polishes, bar.update))
            stages.append("a local search")
    return Found(joined(*found), space=search.space, stages=stages, has_descended=descends)


def _evolved(search: Search, effort: Effort, advance: Callable[[], object]) -> Candidates:
    islands = effort.starts or max(search.judge.affordable_members // island_size(search), 1)
    return evolve(search, islands, effort.iterations, advance)


def _is_personal(task: Task, path: ParameterPath) -> bool:
    """Whether a path holds a number for each person, which a group's multiplier could move."""
    setup = task.judged[0]
    value = np.asarray(read(setup, path))
    is_other = path.is_by_name or path.field in (*PER_TIE, "seeds")
    return not is_other and value.shape[-1:] == (setup.scenario.people,) and bool(value.any())


def _by_group(task: Task) -> Space:
    """With multipliers in place of the personal paths, and without any other arrays."""
    setup = task.judged[0]
    paths = []
    for path in task.paths:
        if _is_personal(task, path):
            paths += [ParameterPath(path.field, name) for name in occupied_groups(setup.scenario)]
        elif np.ndim(read(setup, path)) == 0 or path.is_by_name:
            paths.append(path)
    return Space(task.judged, list(dict.fromkeys(paths)), task.ranges)


def _for_each_person(task: Task, by_group: Space, best: Candidates) -> Values:
    """The values of the task's own paths that amount to one candidate of the space by group."""
    values = {path: value[..., 0] for path, value in by_group.values(best.positions).items()}
    model = write(task.judged[0], values)
    personal = {path.field for path in task.paths if _is_personal(task, path)}
    return {
        path: np.asarray(
            read(model, path) if path.field in personal or path not in values else values[path],
            float,
        )
        for path in task.paths
    }


def _scattered(search: Search, centre: np.ndarray, count: int) -> list[np.ndarray]:
    """Positions at random around one. An array shifts as a whole, or its shifts would cancel."""
    sizes = [value.size for value in search.space.present_values.values()]
    shifts = _SCATTER * search.generator.normal(size=(max(count, 0), len(sizes)))
    return list(centre + np.repeat(shifts, sizes, axis=1))
