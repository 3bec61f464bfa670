"""Chains of simulated annealing on the exact model.

The work is counted, not timed, and each chain has its own generator. So the result does not depend
on the machine's speed or its number of cores.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller
from typing import Any

import numpy as np

from epijax.base.cores import usable_cores
from epijax.base.progress import progress_bar
from epijax.planning.problem import Problem
from epijax.planning.search.annealing import (
    CHAIN,
    DRAWS_PER_MOVE,
    WORK_PER_MOVE,
    Options,
    anneal,
)
from epijax.planning.search.incremental import WORK
from epijax.planning.search.state import Board
from epijax.planning.uncertainty import Uncertainty, draw_worlds

_MOVES_PER_CALL = 8192
_WAVES, _MOST_STAGES_PER_WAVE, _LEAST_WORK_PER_STAGE = 4, 20, 2e4
_LEAST_WORK_PER_THREAD = 2e5  # below which handing over takes longer than the work
_WORK_PER_PERSON, _LEAST_WORK, _MOST_WORK = 2.5e6, 4e7, 8e9
# Small problems gain from more chains, and large ones from longer chains.
_PEOPLE_TIMES_CHAINS, _MOST_CHAINS = 1200, 24


class _Chain:
    """A walk, with the best plan within the limits that it has met on its present board."""

    def __init__(self, start: np.ndarray, generator: np.random.Generator, slack: float) -> None:
        self.generator, self.slack, self._plan = generator, slack, start
        self._scalars = np.zeros(1, CHAIN)[0]
        self._scalars["worth"], self._scalars["agility"] = 5.0, 0.3 / len(start)

    def place(self, board: Board) -> None:
        """Go on from the present plan on this board."""
        self._board, problem, plan = board, board.problem, self._plan
        board.load(plan)
        offered, marked = np.flatnonzero(plan["cut"] > 0), np.flatnonzero(plan["marked"])
        board.state.people["pooled"][offered] = True
        self._options = Options(
            payees=np.flatnonzero(problem.deepest_cut > 0),
            markable=np.flatnonzero(problem.markable),
            slots=np.pad(marked, (0, problem.marks - len(marked)), constant_values=-1),
            pool=np.pad(offered, (0, len(plan) - len(offered))),
            is_capped=problem.has_step_cap,
        )
        self._scalars["pooled"], self._scalars["rank"] = len(offered), -np.inf
        self._best = np.concatenate([plan, board.state.edits])

    def walk(self, temperature: float, looseness: float, work: float) -> None:
        """Move at one temperature, with the limit loosened. A unit of work is about one tie."""
        board, aim, left = self._board, self._board.aim, int(work) + 1
        slack = self.slack * looseness
        self._scalars["temperature"] = temperature
        self._scalars["limit"] = (
            slack * (1 - aim.target.max()) / 2 if aim.has_target else aim.budget * (1 + slack)
        )
        while left > 0:
            moves = min(left // (4 * (WORK_PER_MOVE + len(board.state.adopters))), _MOVES_PER_CALL)
            draws = self.generator.random((moves + 16, DRAWS_PER_MOVE))
            anneal(board.state, aim, self._options, self._scalars, self._best, draws, left)
            left -= board.state.tally[WORK]
        self._plan = board.present()

    def best(self) -> np.ndarray:
        """With fixed cuts."""
        return self._board.fixed(self._best[: len(self._plan)])


def search(
    problem: Problem,
    uncertainty: Uncertainty | None,
    starts: Sequence[np.ndarray],
    generator: np.random.Generator,
    effort: float,
    progress: bool,
) -> list[np.ndarray]:
    """Each chain's best plan. The chains take the starts in turn."""
    people = problem.scenario.people
    if not (problem.deepest_cut.any() or problem.marks):
        return list(starts)
    count = int(np.clip(2 * round(_PEOPLE_TIMES_CHAINS / people / 2), 2, _MOST_CHAINS))
    work = effort * np.clip(_WORK_PER_PERSON * people, _LEAST_WORK, _MOST_WORK)
    # A mean over worlds moves by fractions of a person, so it wants a cooler walk.
    hottest, coolest = (0.7, 0.07) if uncertainty is None else (0.15, 0.02)
    count = count if uncertainty is None else min(count, 4)
    # Stages that are too short would spend their time in Python.
    stages = int(np.clip(work / count / _WAVES / _LEAST_WORK_PER_STAGE, 2, _MOST_STAGES_PER_WAVE))
    chains = [
        _Chain(starts[index % len(starts)], child, (1.0, 0.5, 0.0)[index % 3])
        for index, child in enumerate(generator.spawn(count))
    ]
    temperatures = np.geomspace(hottest, coolest, _WAVES * stages).reshape(_WAVES, -1)
    # Each wave buys too much and then sells the worst. That finds cascades that need several
    # payments at once, which a walk held at the limit cannot afford to try.
    ebb = np.maximum(1 - np.arange(stages) / (0.7 * (stages - 1)), 0)

    share = work / count / temperatures.size

    def place(chain: _Chain) -> None:
        chain.place(_board(problem, uncertainty, chain.generator))

    with (
        ThreadPoolExecutor(usable_cores()) as threads,
        progress_bar(temperatures.size, "stages", progress) as bar,
    ):
        each: Any = threads.map if share >= _LEAST_WORK_PER_THREAD else map
        for wave, row in enumerate(temperatures):
            # Fresh draws keep a robust plan from fitting one sample.
            if wave == 0 or uncertainty is not None:
                list(each(place, chains))
            for temperature, height in zip(row, ebb * (1 - wave / _WAVES), strict=True):
                walk = methodcaller("walk", temperature, height, share)
                list(each(walk, chains))
                bar.update()
    return [chain.best() for chain in chains]


def _board(
    problem: Problem, uncertainty: Uncertainty | None, generator: np.random.Generator
) -> Board:
    if uncertainty is None:
        return Board(problem)
    # Enough for several in the tail, but a large population leaves little work for each.
    usual = 48 if problem.scenario.people <= 1000 else 16
    count = max(usual, round(usual / 6 / uncertainty.tail))
    worlds = draw_worlds(problem.scenario, uncertainty, count, generator, for_search=True)
    return Board(problem, worlds, uncertainty.counted(count))
