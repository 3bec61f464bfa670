"""A plan for known thresholds by gradient descent on a relaxation, which is then rounded.

A payment too small to convert has no gradient. So the variable is the chance, for each person and
step, of paying their shortfall at that step. The money enters by a Lagrange multiplier, which rises
while the budget is exceeded or the target is more than met (primal-dual descent).
"""

from collections import deque
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from epijax.engine.backends.dense import measure_batch
from epijax.engine.optimise import Descent, minimise
from epijax.model.parameters import ParameterPath
from epijax.model.rules import RuleView, Sigmoid
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.planning.choices import SearchPlan
from epijax.planning.goal import RelaxedGoal, relax
from epijax.planning.problem import Problem
from epijax.planning.search.greedy import plan_in_order
from epijax.planning.search.state import SearchState

_CHANCE = ParameterPath("rule.chance", None)

_STARTS = 8
_ITERATIONS = 300  # at an effort of 1
_FIRST_TEMPERATURE = 0.05
_LAST_TEMPERATURE = 0.004
_FIRST_LOGIT = -4.0
_FIRST_LOGIT_SPREAD = 0.5
_LARGEST_LOGIT = 6.0
_FIRST_MULTIPLIER_TIMES_PEOPLE = 10
_EXCESS_PER_LEAD = 10  # so a lead of 0.1 over a target counts like twice the budget


class _Position(NamedTuple):
    logits: jax.Array  # (steps, people, starts) of the chances of conversion
    log_multiplier: jax.Array  # (starts,) the value of a unit of money, in that of the goal


_ADAM_AND_DUAL_STEP = optax.multi_transform(
    {"adam": optax.adam(0.15), "plain": optax.sgd(0.1)},
    _Position(logits="adam", log_multiplier="plain"),  # type: ignore[arg-type]
)
_OPTIMIZER = optax.GradientTransformation(
    _ADAM_AND_DUAL_STEP.init, jax.jit(_ADAM_AND_DUAL_STEP.update)
)


class _Converting(NamedTuple):
    """`Sigmoid`, and then a chance of converting those who are left. Its state is the spend."""

    chance: jax.Array  # (steps, people)
    rate: jax.Array
    deepest_cut: jax.Array
    temperature: jax.Array

    def init(self, scenario: Scenario) -> jax.Array:
        return jnp.zeros_like(scenario.seeds)

    def step(self, spend: jax.Array, view: RuleView) -> tuple[jax.Array, jax.Array]:
        unaided, _ = Sigmoid(self.temperature).step(None, view)
        shortfall = view.resistivity - view.share
        can_convert = (view.step > 0) & (shortfall < self.deepest_cut) & (self.deepest_cut > 0)
        converted = jnp.where(can_convert, self.chance[view.step] * (1 - unaided), 0)
        cost = self.rate * self.temperature * jax.nn.softplus(shortfall / self.temperature)
        return unaided + converted, spend + converted * cost


def descend(
    problem: Problem, state: SearchState, generator: np.random.Generator, effort: float
) -> list[SearchPlan]:
    """A plan of shortfall offers from each of several random starts, under the threshold model."""
    if not problem.can_pay:
        return [state.empty_plan()]
    people = problem.scenario.people
    iterations = max(round(effort * _ITERATIONS), 1)
    temperatures = np.geomspace(_FIRST_TEMPERATURE, _LAST_TEMPERATURE, iterations)
    goal = relax(problem.goal)
    budget = min(state.limits.budget, state.limits.step_cap.sum())
    rule = _Converting(
        chance=jnp.zeros((problem.steps, people)),
        rate=jnp.asarray(problem.rate),
        deepest_cut=jnp.asarray(problem.deepest_cut),
        temperature=jnp.asarray(_FIRST_TEMPERATURE),
    )

    def gradient(position: _Position, iteration: int) -> _Position:
        cooled = rule._replace(temperature=jnp.asarray(temperatures[iteration]))
        setup = Setup(problem.scenario, None, cooled)
        return _gradient(position, setup, goal, budget, has_target=problem.has_target)

    logits = generator.normal(_FIRST_LOGIT, _FIRST_LOGIT_SPREAD, (problem.steps, people, _STARTS))
    first = _Position(
        logits=jnp.asarray(logits),
        log_multiplier=jnp.full(_STARTS, np.log(_FIRST_MULTIPLIER_TIMES_PEOPLE / people)),
    )
    descent = Descent(gradient=gradient, optimizer=_OPTIMIZER, project=_with_bounded_logits)
    (last,) = deque(minimise(descent, first, iterations), maxlen=1)
    chances = np.asarray(_chances(last.logits))
    return [_rounded(problem, state, chances[..., start]) for start in range(_STARTS)]


def _chances(logits: jax.Array) -> jax.Array:
    """No payment can act on the decision at step 0."""
    return jax.nn.sigmoid(logits).at[0].set(0)


def _with_bounded_logits(position: _Position) -> _Position:
    return position._replace(logits=jnp.clip(position.logits, -_LARGEST_LOGIT, _LARGEST_LOGIT))


@partial(jax.jit, static_argnames="has_target")
def _gradient(
    position: _Position, setup: Setup, goal: RelaxedGoal, budget: float, *, has_target: bool
) -> _Position:
    """That of the Lagrangian in the logits, scaled for each start, and the multiplier's step."""

    def lagrangian(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
        values, spend_by_person = measure_batch(
            setup,
            {_CHANCE: _chances(logits)},
            len(logits),
            lambda _, run: goal.of(run.final_adoption),
        )
        spend = spend_by_person.sum(axis=0)
        excess = _EXCESS_PER_LEAD * values if has_target else spend / budget - 1
        return (jnp.exp(position.log_multiplier) * spend - values).sum(), excess

    gradient, excess = jax.grad(lagrangian, has_aux=True)(position.logits)
    size = jnp.sqrt((gradient**2).mean(axis=(0, 1), keepdims=True))
    return _Position(logits=gradient / (size + 1e-20), log_multiplier=-jnp.clip(excess, -1, 1))


def _rounded(problem: Problem, state: SearchState, chances: np.ndarray) -> SearchPlan:
    """Make the conversions in the order of their (steps, people) chances, while they fit."""
    not_yet = np.cumprod(np.vstack([np.ones(chances.shape[1]), 1 - chances[:-1]]), axis=0)
    first_at = chances * not_yet
    ever = first_at.sum(axis=0)
    offers = state.empty_plan()
    offers["cut"] = problem.deepest_cut
    offers["start"] = np.maximum(first_at.argmax(axis=0), 1)
    # Later conversions cost more until the earlier ones are made, so the likely go by step.
    is_likely = ever > 0.5
    order = np.lexsort((np.where(is_likely, offers["start"], -ever), ~is_likely))
    return plan_in_order(state, state.empty_plan(), offers[order])
