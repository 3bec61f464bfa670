"""Chains of simulated annealing: independent walks through one cooling schedule, on threads.

Work is counted and not timed, and each chain has its own generator. So no result depends on the
machine's speed or on its number of cores.
"""

import math
from collections.abc import Callable, Sequence
from operator import methodcaller

import numpy as np

from epijax.base.cores import usable_cores
from epijax.base.progress import progress_bar
from epijax.base.threads import in_threads
from epijax.planning.search.annealing import BestPlan, Position, Stage, anneal
from epijax.planning.search.cooling import CoolingSchedule, Wave
from epijax.planning.search.inputs import OfferKind
from epijax.planning.search.moves import new_marker, new_mover
from epijax.planning.search.rollouts import Rollouts
from epijax.planning.search.sampling import new_stream
from epijax.planning.search.score import PlanScore
from epijax.planning.search.state import SearchState

# Makes a search state with so many draws, which it takes from the generator.
StateMaker = Callable[[int, np.random.Generator], SearchState]

_FIRST_MULTIPLIER = 5.0  # people per unit of money
_MOST_WORK_PER_CALL = 2e7  # Ctrl-C waits for the end of a call
_LEAST_WORK_PER_THREAD = 2e5  # in a stage; below it, handing over takes longer than the work


class Chain:
    """One walk.

    Args:
        start: The plan from which it starts.
        generator: Its own source of draws and moves.
        boldness: Scales the overspend of every wave.
    """

    def __init__(
        self, start: np.ndarray, generator: np.random.Generator, boldness: float = 1.0
    ) -> None:
        self.plans = [start]  # and then the plan at the end of each wave
        self._generator = generator
        self._boldness = boldness
        self._stream = new_stream(generator)
        self._state: SearchState | None = None
        self._best: BestPlan | None = None
        self._rollouts: Rollouts | None = None
        self._position: Position

    def begin_wave(self, wave: Wave, make_state: StateMaker) -> None:
        """Go on from the latest plan. Fresh draws keep it from fitting one sample."""
        is_first = self._state is None
        if not is_first and self.state.kind == OfferKind.SHORTFALL:
            return  # the thresholds are known, so the state and its best plan still hold
        state = self._state = make_state(wave.draws, self._generator)
        plan = self.plans[-1]
        if state.kind == OfferKind.RISING:
            # The caller chooses among the waves' plans by rollouts, so there is no best to keep.
            self._rollouts = state.new_rollouts(plan)
            self._most_adoption = math.inf
        else:
            self._best = BestPlan(offers=plan.copy(), rank=np.full(3, -np.inf))
            self._most_adoption = state.most_adoption()
        score = state.load(plan)
        self._position = Position(
            score=state.roll_out(plan).score if wave.by_rollouts else score,
            multiplier=_FIRST_MULTIPLIER if is_first else self._position.multiplier,
        )
        self._mover = new_mover(state, self._stream)
        self._marker = new_marker(state)

    def walk(
        self, schedule: CoolingSchedule, wave: Wave, temperature: float, overspend: float
    ) -> None:
        """Walk one stage."""
        state = self.state
        own_overspend = self._boldness * overspend
        work = schedule.work / schedule.stage_count
        calls = max(math.ceil(work / _MOST_WORK_PER_CALL), 1)
        stage = Stage(
            temperature=temperature,
            cost_limit=state.limits.budget * (1 + own_overspend),
            wanted_surplus=self._wanted_surplus(own_overspend),
            most_adoption=float(self._most_adoption),
            adaptation=float(schedule.adaptation),
            work=int(work / calls) + 1,
            by_rollouts=wave.by_rollouts,
        )
        for _ in range(calls):
            score, multiplier = anneal(
                state.cascade,
                state.search_goal,
                state.limits,
                stage,
                self._position,
                self._mover,
                self._marker,
                self._best,
                self._rollouts,
            )
            self._position = Position(score=PlanScore(*score), multiplier=multiplier)

    @property
    def state(self) -> SearchState:
        """That of the latest wave."""
        if self._state is None:
            raise RuntimeError("The chain has not begun a wave.")
        return self._state

    @property
    def best_plan(self) -> np.ndarray:
        """The best payments within the limits on the latest draws; or the latest rising offers."""
        return self.plans[-1] if self._best is None else self._best.offers

    def _wanted_surplus(self, overspend: float) -> float:
        """A target is raised by that part of half of the room above it."""
        target = self.state.goal.target
        if target is None:
            return 0.0
        return overspend * float(1 - target.max()) / 2


def run_chains(
    chains: Sequence[Chain],
    schedule: CoolingSchedule,
    make_state: StateMaker,
    *,
    progress: bool = False,
) -> None:
    """Take all chains through a schedule side by side."""
    is_worth_threads = schedule.work / schedule.stage_count >= _LEAST_WORK_PER_THREAD
    threads = min(usable_cores(), len(chains)) if is_worth_threads else 1

    def on_every_chain(method: str, *arguments: object) -> None:
        list(in_threads(methodcaller(method, *arguments), chains, threads))

    with progress_bar(schedule.stage_count, "stages", progress) as bar:
        for wave in schedule.waves:
            on_every_chain("begin_wave", wave, make_state)
            for temperature, overspend in schedule.stages(wave):
                on_every_chain("walk", schedule, wave, temperature, overspend)
                bar.update()
            for chain in chains:
                chain.plans.append(chain.state.current_plan())
