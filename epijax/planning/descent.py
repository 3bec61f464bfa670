"""Gradients that improve a plan: on conversions for known thresholds, and else on amounts."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from epijax.engine.backends.dense import measure_batch
from epijax.engine.expected import Expected, mean_metrics
from epijax.metrics import worst_adoption
from epijax.model.parameters import ParameterPath, write
from epijax.model.policies import Schedule
from epijax.model.rules import RuleView, Sigmoid
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.model.simulate import Run
from epijax.planning.baselines import least_sufficient
from epijax.planning.goal import RelaxedGoal, relax
from epijax.planning.problem import Problem
from epijax.planning.search.greedy import plan_in_order
from epijax.planning.search.state import SearchState
from epijax.planning.uncertainty import (
    Uncertainty,
    Worlds,
    draw_parameters,
    draw_worlds,
    threshold_noise,
)

_CHANCE = ParameterPath("rule.chance", None)
_STARTS, _ITERATIONS = 8, 300
_TEMPERATURES = 0.05, 0.004
_OPTIMIZER = optax.adam(0.15)
_ASCENTS, _MOMENTUM = 150, 0.75
_RUNS, _DRAWS = 20, 256  # for one gradient: by counterfactuals, and by the score function


class _Converting(NamedTuple):
    """`Sigmoid`, and then a chance of converting those who are left. Its state is the spend."""

    chance: jax.Array  # (steps, people)
    rate: jax.Array
    deepest: jax.Array
    temperature: jax.Array

    def init(self, scenario: Scenario) -> jax.Array:
        return jnp.zeros_like(scenario.seeds)

    def step(self, spend: jax.Array, view: RuleView) -> tuple[jax.Array, jax.Array]:
        natural, _ = Sigmoid(self.temperature).step(None, view)
        shortfall = view.resistivity - view.share
        is_open = (view.step > 0) & (shortfall < self.deepest) & (self.deepest > 0)
        converted = jnp.where(is_open, self.chance[view.step] * (1 - natural), 0)
        cost = self.rate * self.temperature * jax.nn.softplus(shortfall / self.temperature)
        return natural + converted, spend + converted * cost


class _Iterate(NamedTuple):
    logits: jax.Array  # (steps, people, starts)
    log_worth: jax.Array  # (starts,): of money, in the goal's value
    optimizer: optax.OptState


def descend(
    problem: Problem, state: SearchState, generator: np.random.Generator, effort: float
) -> list[np.ndarray]:
    """A plan from each start: the conversions in the order of their chance, while they fit.

    A payment too small to convert has no gradient. So the variable is the chance, for each person
    and step, of paying their shortfall at that step.
    """
    if not problem.deepest_cut.any():
        return [state.empty_plan()]
    shape = problem.steps, problem.scenario.people
    logits = jnp.asarray(generator.normal(-4, 0.5, (*shape, _STARTS)))
    now = _Iterate(logits, jnp.full(_STARTS, np.log(10 / shape[1])), _OPTIMIZER.init(logits))
    rule = _Converting(jnp.zeros(shape), *map(jnp.asarray, (problem.rate, problem.deepest_cut, 0)))
    goal = relax(problem.goal)
    budget = min(state.limits.budget, state.limits.step_cap.sum())
    for temperature in np.geomspace(*_TEMPERATURES, max(round(effort * _ITERATIONS), 1)):
        setup = Setup(problem.scenario, None, rule._replace(temperature=jnp.asarray(temperature)))
        now = _improve(setup, goal, problem.steps, problem.goal.target is not None, budget, now)

    plans = []
    for chances in np.asarray(_chances(now.logits)).transpose(2, 0, 1):
        # The chance of being converted at a step, and not before.
        first = chances * np.cumprod(np.vstack([np.ones(shape[1]), 1 - chances[:-1]]), axis=0)
        edits = state.empty_plan()
        edits["cut"], edits["start"] = problem.deepest_cut, np.maximum(first.argmax(axis=0), 1)
        # Later conversions cost more until the earlier ones are made, so the likely go by step.
        likely = first.sum(axis=0) > 0.5
        order = np.lexsort((np.where(likely, edits["start"], -first.sum(axis=0)), ~likely))
        plans.append(plan_in_order(state, state.empty_plan(), edits[order]))
    return plans


def _chances(logits: jax.Array) -> jax.Array:
    return jax.nn.sigmoid(logits).at[0].set(0)


@partial(jax.jit, static_argnums=(2, 3))
def _improve(
    setup: Setup, goal: RelaxedGoal, steps: int, has_target: bool, budget: float, now: _Iterate
) -> _Iterate:
    def loss(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
        values, spend = measure_batch(
            setup, {_CHANCE: _chances(logits)}, steps, lambda _, run: goal.of(run.final_adoption)
        )
        spend = spend.sum(axis=0)
        excess = 10 * values if has_target else spend / budget - 1
        return (jnp.exp(now.log_worth) * spend - values).sum(), excess

    slope, excess = jax.grad(loss, has_aux=True)(now.logits)
    size = jnp.sqrt((slope**2).mean(axis=(0, 1), keepdims=True))
    updates, optimizer = _OPTIMIZER.update(slope / (size + 1e-20), now.optimizer)
    logits = jnp.clip(now.logits + updates, -6, 6)
    return _Iterate(logits, now.log_worth + 0.1 * jnp.clip(excess, -1, 1), optimizer)


class _Climb:
    """One plan's cuts. They spend the budget; or, by each step, what they did at first."""

    def __init__(self, problem: Problem, plan: np.ndarray) -> None:
        self._problem, self.plan, self._drift = problem, plan.copy(), np.zeros(len(plan))
        cuts, deadlines, money = plan["cut"], plan["start"] - 1, problem.neutral_money
        self._cohorts = [deadlines == step for step in np.unique(deadlines)]
        self._totals = [float(cuts[some] @ problem.rate[some]) for some in self._cohorts]
        if len(self._cohorts) == 1 and problem.goal.target is None:
            self._totals = [min(money.budget, money.step_cap[: deadlines[0] + 1].sum())]
        # Resistivity 0 adopts whatever the noise. No gradient sees that jump, so such cuts stay.
        self._is_pinned = (cuts > 0) & (cuts >= problem.resistivity)
        timing = np.arange(problem.steps)[:, None] == deadlines[None]
        self.per_cut = timing / -np.asarray(problem.scenario.responsiveness, float)

    def inputs(self) -> np.ndarray:
        # With nothing off, a lead that stays level would hide the gain of a first payment.
        return self.per_cut * np.maximum(self.plan["cut"], 1e-5 * self._problem.deepest_cut)

    def move(self, slope: np.ndarray, pace: float) -> None:
        cuts, rate, deepest = self.plan["cut"], self._problem.rate, self._problem.deepest_cut
        self._drift = drift = _MOMENTUM * self._drift + (1 - _MOMENTUM) * slope / rate
        is_free = ~self._is_pinned & (cuts > 0)
        usual = np.abs(drift[is_free]).mean() if is_free.any() else np.abs(drift).max()
        wanted = np.where(self._is_pinned, 4.0, cuts + pace * np.clip(drift / (usual or 1), -5, 5))
        for some, total in zip(self._cohorts, self._totals, strict=True):
            cuts[some] = _within(wanted[some], deepest[some], rate[some], total)


def ascend(
    problem: Problem,
    uncertainty: Uncertainty,
    plans: Sequence[np.ndarray],
    generator: np.random.Generator,
    effort: float,
) -> list[np.ndarray]:
    """Plans with better cuts, from some that mark the same people.

    Noise makes the mean smooth in the amounts. Each iteration takes fresh draws.
    """
    scenario, goal = problem.marked(plans[0]["marked"]), problem.goal
    climbs, relaxed, law = (
        [_Climb(problem, plan) for plan in plans],
        relax(goal),
        threshold_noise(scenario, uncertainty),
    )
    is_worst = goal.target is None and np.isinf(goal.aversion) and bool(goal.groups)
    iterations = max(round(effort * _ASCENTS / len(plans)), 1)
    for pace in np.linspace(0.25 * uncertainty.noise, 0, iterations, endpoint=False):
        inputs = np.array([climb.inputs() for climb in climbs])
        if uncertainty.tail < 1:
            worlds = draw_worlds(scenario, uncertainty, _DRAWS, generator, for_search=True)
            slopes = [_scored(worlds, scenario, one, relaxed, uncertainty.tail) for one in inputs]
        else:
            key = generator.integers(2**32, size=2, dtype=np.uint32)
            worlds = Worlds(law, key, *draw_parameters(scenario, uncertainty, 1, generator))
            by_input = np.asarray(_unbiased(inputs, worlds, scenario, relaxed, is_worst))
            slopes = (by_input * [climb.per_cut for climb in climbs]).sum(axis=1)
        for climb, slope in zip(climbs, slopes, strict=True):
            climb.move(np.asarray(slope), pace)
    return [climb.plan for climb in climbs]


def _within(wanted: np.ndarray, deepest: np.ndarray, rate: np.ndarray, total: float) -> np.ndarray:
    """Lower all cuts alike, within their bounds, until they cost no more than the total."""

    def lowered(by: float) -> np.ndarray:
        return np.clip(wanted - by, 0, deepest)

    return lowered(least_sufficient(lambda by: lowered(by) @ rate <= total, wanted.max()))


@jax.jit
def _scored(
    worlds: Worlds, scenario: Scenario, inputs: jax.Array, goal: RelaxedGoal, tail: float
) -> jax.Array:
    """A cut moves the bracket of offsets that give the same run, and so that run's probability."""

    def score(world: Any, bracket: Any, run: Run) -> jax.Array:
        moved = jax.tree.map(jnp.ones_like, bracket)
        return jax.jvp(lambda ends: world.log_prob(ends, run), (bracket,), (moved,))[1]

    found, scores = worlds.measure(
        scenario, inputs, lambda _, run: goal.of(run.final_adoption), of_rule=score
    )
    counted = jnp.minimum(found, jnp.quantile(found, tail))
    return scores @ (counted - counted.mean())


@partial(jax.jit, static_argnums=4)
@partial(jax.vmap, in_axes=(0, None, None, None, None))
@jax.grad
def _unbiased(
    inputs: jax.Array,
    worlds: Worlds,
    scenario: Scenario,
    goal: RelaxedGoal,
    is_worst: bool,
) -> jax.Array:
    """The gradient in the (steps, people) inputs, from one key and one draw of the parameters."""
    values = {path: value[..., 0] for path, value in worlds.values.items()}
    setup = write(Setup(scenario, Schedule(inputs), worlds.rule), values)
    if is_worst:
        return mean_metrics(setup, (worst_adoption,), len(inputs), _RUNS, worlds.draws)[0]
    rule = Expected(setup.rule, runs=_RUNS, random_seed=worlds.draws)
    return goal.of(rule.run(setup._replace(rule=rule), len(inputs)).final_adoption)
