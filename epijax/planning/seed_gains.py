"""What some candidates would each add to a set of seeds, under any model.

Work is counted and not timed, so that no result depends on the machine. A unit is about a
nanosecond of one core.
"""

from typing import TYPE_CHECKING, NamedTuple, Protocol

import jax
import numpy as np

from epijax.base import limits
from epijax.engine.backends.counterfactual import Cascades, kernel_model, sum_over_runs
from epijax.engine.cascade_means import cascades_of, has_cascades
from epijax.engine.cases import Values
from epijax.engine.replicates import SEEDS
from epijax.model.parameters import write
from epijax.model.setup import Setup
from epijax.model.streams import hash_keys
from epijax.planning.models import Model
from epijax.planning.problem import Problem
from epijax.planning.samples import Sample

if TYPE_CHECKING:
    from epijax.engine.kernels.gradient.model import Model as KernelModel

_WHOLE_RUNS_PER_CALL = 8


class Gains(NamedTuple):
    """In adopters. The rows are those of the goal."""

    adopters: np.ndarray  # (draws, rows) with the seeds alone
    gains: np.ndarray  # (candidates, rows) the mean with each as a seed, less that without
    work: float


class SeedGains(Protocol):
    """A way to measure them."""

    batch: int  # the draws that suit one call
    least_work_per_candidate: float  # in one call

    def __call__(self, is_seed: np.ndarray, candidates: np.ndarray, sample: Sample) -> Gains:
        """For a (people,) mask and a list of people, who may be seeds themselves."""


def seed_gains(problem: Problem, model: Model) -> SeedGains:
    """The fastest way that the model allows."""
    nodes = problem.scenario.people * (problem.steps + 1)
    if model.is_robust and has_cascades(model.drawn_setup) and nodes <= limits.NODES.most:
        return _ByCounterfactuals(problem)
    return _ByRuns(problem, draws=_WHOLE_RUNS_PER_CALL if model.is_robust else 1)


class _ByRuns:
    """A whole run for each candidate and draw."""

    def __init__(self, problem: Problem, draws: int) -> None:
        self._problem = problem
        self.batch = draws
        scenario = problem.scenario
        self.least_work_per_candidate = (
            1.0 * draws * problem.steps * (scenario.ties + scenario.people)
        )

    def __call__(self, is_seed: np.ndarray, candidates: np.ndarray, sample: Sample) -> Gains:
        problem = self._problem
        switched = np.r_[-1, candidates]  # the first variant switches nobody
        everyone = np.arange(len(is_seed))

        def vary(variants: np.ndarray, _: np.ndarray) -> Values:
            return {SEEDS: 1.0 * (is_seed[:, None] ^ (everyone[:, None] == switched[variants]))}

        rates = sample.rates_of_variants(
            problem.scenario, None, problem.goal, problem.steps, count=len(switched), vary=vary
        )
        adopters = rates * problem.goal.sizes
        changes = (adopters[1:] - adopters[0]).mean(axis=1)
        return Gains(
            adopters=adopters[0],
            gains=np.where(is_seed[candidates, None], -changes, changes),
            work=self.least_work_per_candidate * len(switched),
        )


class _ByCounterfactuals:
    """One run for each draw, from which each candidate's run departs only where it differs."""

    batch = 16

    _WORK_PER_CALL = 3e5
    _WORK_PER_CHANGE = 55
    _WORK_PER_VISIT = 3
    _WORK_PER_NODE = 1.5
    _STEPS_TO_START = 3  # drawing takes as long as so many steps
    _SPARE_STEPS = 3  # after the last at which anything has happened so far

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.least_work_per_candidate = 1.0 * self.batch * self._WORK_PER_CHANGE
        self._plain_model: KernelModel | None = None
        self._last_step = 0
        self._horizon = problem.steps  # a run takes time for each step, even if little happens

    def __call__(self, is_seed: np.ndarray, candidates: np.ndarray, sample: Sample) -> Gains:
        from epijax.engine.kernels.gradient import base_run, follow  # Numba is slow to import
        from epijax.engine.kernels.gradient.seed_gains import add_seed_gains

        model = self._kernel_model(sample)._replace(seeds=1.0 * is_seed, steps=self._horizon)
        keys = np.ascontiguousarray(hash_keys(sample.keys).T)
        adopters = np.zeros((sample.size, len(self._problem.goal.members)), int)

        Scratch = tuple[base_run.BaseRun, follow.Counterfactual]

        def allocate(model: "KernelModel") -> Scratch:
            room = follow.allocate_counterfactual(len(is_seed), len(model.ties.listener))
            return base_run.allocate_base_run(model), room

        def run_block(block: slice, scratch: Scratch) -> list[np.ndarray]:
            gains = np.zeros((len(candidates), adopters.shape[1]), int)
            by_step = np.zeros((2, model.steps + 1), int)
            runs = keys[block]
            add_seed_gains(model, runs, candidates, *scratch, adopters[block], gains, by_step)
            return [gains, by_step]

        gains, by_step = sum_over_runs(model, sample.size, run_block, allocate)
        work = self._work(sample.size, changes=by_step[1].sum())
        self._last_step = max([self._last_step, *np.flatnonzero(by_step.any(axis=0)).tolist()])
        self._horizon = min(self._problem.steps, self._last_step + self._SPARE_STEPS)
        return Gains(adopters=adopters, gains=gains / sample.size, work=work)

    def _work(self, runs: int, changes: int) -> float:
        scenario = self._problem.scenario
        nodes = scenario.people * (self._horizon + self._STEPS_TO_START)
        per_change = self._WORK_PER_CHANGE + self._WORK_PER_VISIT * scenario.ties / scenario.people
        return self._WORK_PER_CALL + runs * nodes * self._WORK_PER_NODE + changes * per_change

    def _kernel_model(self, sample: Sample) -> "KernelModel":
        """One draw of any uncertain numbers serves all the runs of a call."""
        problem = self._problem
        values = sample.cases(np.arange(1))[0]
        if not values and self._plain_model is not None:
            return self._plain_model
        setup = Setup(problem.scenario, None, sample.rule)
        cascades = jax.device_get(_cascades_at(setup, values, problem.steps))
        members = problem.goal.members
        model = kernel_model(
            cascades._replace(members=members, heads=np.ones((2, len(members)))), problem.steps
        )
        self._plain_model = None if values else model
        return model


@jax.jit(static_argnums=2)
def _cascades_at(setup: Setup, values: Values, steps: int) -> Cascades:
    return cascades_of(write(setup, {path: value[..., 0] for path, value in values.items()}), steps)
