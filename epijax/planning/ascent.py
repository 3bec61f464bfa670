"""Better amounts for a robust plan, by stochastic gradient ascent under a monotone model.

Noise makes the mean smooth in the amounts. The gradient of the mean comes from counterfactual
cascades, and that of a tail's mean from the score function. Each iteration takes fresh draws.
"""

import math
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.engine.cascade_means import can_call_cascades, mean_metrics, mean_run
from epijax.engine.optimise import Descent, minimise
from epijax.engine.score import scored_runs, scored_sum
from epijax.metrics import worst_adoption
from epijax.model.parameters import ParameterPath, read, write
from epijax.model.policies import Schedule
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.planning.baselines import least_sufficient
from epijax.planning.choices import SearchPlan
from epijax.planning.goal import RelaxedGoal, relax
from epijax.planning.models import Model
from epijax.planning.problem import Problem
from epijax.planning.samples import search_sample
from epijax.planning.uncertainty import SHIFT


class _Pace(NamedTuple):
    iterations: int  # of all the plans together, at an effort of 1
    runs: int  # of counterfactuals, for one gradient
    first_step: float  # as a part of the cut over which the mean is smooth


_USUAL_PACE = _Pace(iterations=150, runs=20, first_step=0.25)
# A large plan has many payments that are far from their best, and each run takes long.
_PACE_AMONG_MANY = _Pace(iterations=60, runs=8, first_step=0.6)
_SCORED_RUNS = 256
_GREEDY_ROUNDS, _GRADIENTS_PER_ROUND = 6, 3
_MOMENTUM = 0.75
_LONGEST_STEP = 5  # as a multiple of the usual one
_LEAST_CUT = 1e-5  # of the deepest. With none, a lead that stays level would hide a first gain.
_PINNED_CUT = 4.0  # times any resistivity, so far above that lowering all cuts leaves it whole


def can_ascend(model: Model) -> bool:
    """Whether the model has the gradient. That of a tail moves a threshold's shift."""
    has_tail_gradient = model.uncertainty.tail == 1 or model.setup.has_monotone_thresholds
    return can_call_cascades(model.drawn_setup) and has_tail_gradient


def needs_only_ascent(problem: Problem, model: Model) -> bool:
    """Whether payments act on chances, and not on thresholds, within a plain budget.

    The mean is then smooth over the whole range of a payment, and no search for cascades helps.
    """
    is_plain = problem.lever is None and not (problem.has_target or problem.has_step_cap)
    has_chances = model.setup.is_random and not model.setup.has_thresholds
    return is_plain and problem.can_pay and has_chances and can_ascend(model)


def ascend(
    problem: Problem,
    model: Model,
    plans: Sequence[SearchPlan],
    generator: np.random.Generator,
    effort: float,
) -> list[SearchPlan]:
    """Plans with better cuts, from some that mark the same people; or the same, without a gradient.

    The plans climb side by side, on common draws.
    """
    if not can_ascend(model):
        return list(plans)
    has_thresholds = model.setup.has_monotone_thresholds
    can_pay_off = has_thresholds and model.setup.least_resistivity == 0
    bounds = [_Bounds(problem, plan, can_pay_off) for plan in plans]
    scenario = problem.marked(plans[0]["marked"])

    def loss_gradient(cuts: np.ndarray, _: int) -> np.ndarray:
        return -_gains_per_money(problem, model, scenario, bounds, cuts, generator)

    def project(cuts: np.ndarray) -> np.ndarray:
        return np.array([bound.nearest(own) for bound, own in zip(bounds, cuts, strict=True)])

    pace = _pace_for(problem, model)
    iterations = max(round(effort * pace.iterations / len(plans)), 1)
    # A chance changes little over a whole resistivity, and a threshold's over its noise.
    smooth_over = model.uncertainty.noise if has_thresholds else problem.deepest_cut.mean()
    first_step = pace.first_step * smooth_over
    optimizer = _NormalisedMomentum(
        step_sizes=np.linspace(first_step, 0, iterations, endpoint=False),
        is_pinned=np.array([bound.is_pinned for bound in bounds]),
    )
    climbed = np.array(plans)
    descent = Descent(gradient=loss_gradient, optimizer=optimizer, project=project)
    (climbed["cut"],) = deque(minimise(descent, climbed["cut"], iterations), maxlen=1)
    return list(climbed)


def steepest_first(
    problem: Problem, model: Model, empty: SearchPlan, generator: np.random.Generator
) -> SearchPlan:
    """Pay in full those with the best gain per cost, in rounds that each take a new gradient."""
    plan = empty.copy()
    plan["start"] = 1
    bounds = [_Bounds(problem, plan, can_pay_off=False)]
    costs = problem.deepest_cut * problem.rate
    for _ in range(_GREEDY_ROUNDS):
        gains = sum(
            _gains_per_money(problem, model, problem.scenario, bounds, plan["cut"][None], generator)
            for _ in range(_GRADIENTS_PER_ROUND)
        )
        order = np.argsort(-np.ravel(gains), kind="stable")
        unpaid = (costs - plan["cut"] * problem.rate)[order]
        left = min(problem.neutral_money.budget, costs.sum()) / _GREEDY_ROUNDS
        paid = np.clip(left - (np.cumsum(unpaid) - unpaid), 0, unpaid)
        plan["cut"][order] += paid / problem.rate[order]
    return plan


def _pace_for(problem: Problem, model: Model) -> _Pace:
    is_of_thresholds = model.setup.has_monotone_thresholds and model.uncertainty.tail == 1
    return _PACE_AMONG_MANY if problem.has_many_people and is_of_thresholds else _USUAL_PACE


def _gains_per_money(
    problem: Problem,
    model: Model,
    scenario: Scenario,
    bounds: Sequence["_Bounds"],
    cuts: np.ndarray,
    generator: np.random.Generator,
) -> np.ndarray:
    """(plans, people) the gradient of the goal at these (plans, people) cuts, on fresh draws."""
    goal, tail = relax(problem.goal), model.uncertainty.tail
    inputs = np.array([bound.inputs(own) for bound, own in zip(bounds, cuts, strict=True)])
    runs = _SCORED_RUNS if tail < 1 else _pace_for(problem, model).runs
    sample = search_sample(model, runs, generator)
    setup = Setup(scenario, None, sample.rule)
    if tail < 1:
        values = sample.values
        by_cut = [_tail_gradient(own, setup, values, sample.keys, goal, tail) for own in inputs]
        return np.array(by_cut) / problem.rate
    is_maximin = math.isinf(problem.goal.aversion) and not problem.has_target
    counts_worst_group = is_maximin and bool(problem.goal.groups)
    values = sample.cases(np.arange(1))[0]  # one draw of the parameters serves all the runs
    by_input = _mean_gradients(inputs, setup, values, sample.keys, goal, counts_worst_group)
    by_cut = (np.asarray(by_input) * [bound.input_per_cut for bound in bounds]).sum(axis=1)
    return np.array(by_cut) / problem.rate


class _Bounds:
    """The cuts that one plan may have. They spend the budget; or by each step, what they did."""

    def __init__(self, problem: Problem, plan: SearchPlan, can_pay_off: bool) -> None:
        self._problem = problem
        money = problem.neutral_money
        cuts = plan["cut"]
        deadlines = plan["start"] - 1
        self._cohorts = [deadlines == step for step in np.unique(deadlines)]
        self._totals = [float(cuts[cohort] @ problem.rate[cohort]) for cohort in self._cohorts]
        if len(self._cohorts) == 1 and not problem.has_target:
            self._totals = [min(money.budget, money.step_cap[: deadlines[0] + 1].sum())]
        # Resistivity 0 adopts whatever the noise. No gradient sees that jump, so such cuts stay.
        self.is_pinned = (cuts > 0) & (cuts >= problem.resistivity) & can_pay_off
        is_deadline = np.arange(problem.steps)[:, None] == deadlines[None]
        self.input_per_cut = is_deadline / -np.asarray(problem.scenario.responsiveness, float)

    def inputs(self, cuts: np.ndarray) -> np.ndarray:
        """(steps, people) the inputs for (people,) cuts."""
        return self.input_per_cut * np.maximum(cuts, _LEAST_CUT * self._problem.deepest_cut)

    def nearest(self, wanted: np.ndarray) -> np.ndarray:
        """(people,) cuts within the bounds."""
        problem = self._problem
        cuts = np.where(self.is_pinned, _PINNED_CUT * max(problem.resistivity.max(), 1), wanted)
        for cohort, total in zip(self._cohorts, self._totals, strict=True):
            cuts[cohort] = _onto_budget(
                cuts[cohort], problem.deepest_cut[cohort], problem.rate[cohort], total
            )
        return cuts


def _onto_budget(
    wanted: np.ndarray, deepest: np.ndarray, rate: np.ndarray, total: float
) -> np.ndarray:
    """Lower all cuts alike, within their bounds, until they cost no more than the total."""

    def lowered(by: float) -> np.ndarray:
        return np.clip(wanted - by, 0, deepest)

    return lowered(least_sufficient(lambda by: lowered(by) @ rate <= total, wanted.max()))


class _MomentumState(NamedTuple):
    velocity: np.ndarray  # (plans, people)
    iteration: int


class _NormalisedMomentum(NamedTuple):
    """An optimiser in which the cuts that are free to move go one step size, on average."""

    step_sizes: np.ndarray  # (iterations,)
    is_pinned: np.ndarray  # (plans, people)

    def init(self, cuts: np.ndarray) -> _MomentumState:
        return _MomentumState(velocity=np.zeros(cuts.shape), iteration=0)

    def update(
        self, gradient: np.ndarray, state: _MomentumState, cuts: np.ndarray
    ) -> tuple[np.ndarray, _MomentumState]:
        velocity = _MOMENTUM * state.velocity - (1 - _MOMENTUM) * gradient
        is_free = ~self.is_pinned & (cuts > 0)
        usual_speeds = [
            (speed[free].mean() if free.any() else speed.max()) or 1
            for speed, free in zip(np.abs(velocity), is_free, strict=True)
        ]
        steps = np.clip(velocity / np.array(usual_speeds)[:, None], -_LONGEST_STEP, _LONGEST_STEP)
        move = self.step_sizes[state.iteration] * steps
        return move, _MomentumState(velocity=velocity, iteration=state.iteration + 1)


@jax.jit
def _tail_gradient(
    inputs: jax.Array,
    setup: Setup,
    values: dict[ParameterPath, jax.Array],
    keys: jax.Array,
    goal: RelaxedGoal,
    tail: float,
) -> jax.Array:
    """(people,) in the cuts, up to a positive factor, by the score function."""
    setup = setup._replace(policy=Schedule(inputs))
    people = setup.scenario.people
    shift = values.get(SHIFT, jnp.reshape(read(setup, SHIFT), (-1, 1)))
    shift = jnp.broadcast_to(shift, (people, keys.shape[1]))

    def runs_after(cut: jax.Array) -> tuple[jax.Array, jax.Array]:
        return scored_runs(
            setup,
            lambda _, run: goal.of(run.final_adoption),
            len(inputs),
            keys,
            values=values | {SHIFT: shift - cut},
        )

    # A person's term of the log probability depends on their own cut alone. So one forward pass, in
    # a cut for everyone, gives each person's score.
    (welfare, _), (_, scores) = jax.jvp(runs_after, (jnp.zeros(()),), (jnp.ones(()),))
    in_tail = jnp.minimum(welfare, jnp.quantile(welfare, tail))
    return jax.grad(lambda cuts: scored_sum(in_tail, cuts[:, None] * scores))(jnp.zeros(people))


@partial(jax.jit, static_argnums=5)
def _mean_gradients(
    inputs: jax.Array,
    setup: Setup,
    values: dict[ParameterPath, jax.Array],
    keys: jax.Array,
    goal: RelaxedGoal,
    counts_worst_group: bool,
) -> jax.Array:
    """In each of (plans, steps, people) inputs, for one draw of the parameters' `values`."""
    drawn = write(setup, {path: value[..., 0] for path, value in values.items()})

    def mean_value(own_inputs: jax.Array) -> jax.Array:
        paying = drawn._replace(policy=Schedule(own_inputs))
        steps = len(own_inputs)
        if counts_worst_group:
            return mean_metrics(paying, (worst_adoption,), steps, keys)[0]
        return goal.of(mean_run(paying, steps, keys, compares_groups=False).final_adoption)

    return jax.vmap(jax.grad(mean_value))(inputs)
