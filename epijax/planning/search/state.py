"""A problem laid out for the compiled search, with one plan on it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from epijax.model.noise import in_world
from epijax.model.parameters import ParameterPath, write
from epijax.model.policies import OVERPAYMENT
from epijax.model.rules import TIE_TOLERANCE
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup, make_setup
from epijax.planning.problem import Problem
from epijax.planning.search.annealing import try_edits
from epijax.planning.search.incremental import (
    CHANGE,
    EDIT,
    OUTCOME,
    PERSON,
    WEIGHT_SCALE,
    Cascade,
)
from epijax.planning.search.score import Standing, aim_at
from epijax.planning.uncertainty import Worlds


class Board:
    """Without `worlds`, an offer pays what the person lacks. With them, it is a fixed amount.

    A plan is an array of `EDIT` with an entry per person.
    """

    def __init__(self, problem: Problem, worlds: Worlds | None = None, counted: int = 1) -> None:
        self.problem = problem
        scenario, goal, money = problem.scenario, problem.goal, problem.neutral_money
        people, count = scenario.people, 1 if worlds is None else worlds.size
        order = np.argsort(np.asarray(scenario.speakers), kind="stable")
        listener = np.asarray(scenario.listeners)[order]
        weight = _whole_weights(problem, worlds)[:, order]

        persons = np.zeros(people, PERSON)
        persons["resistivity"], persons["is_seed"] = problem.resistivity, problem.is_seed
        persons["in_full"] = problem.resistivity * (1 + OVERPAYMENT)
        persons["deepest"], persons["rate"] = problem.deepest_cut, problem.rate
        outcomes = np.zeros((people, count), OUTCOME)
        # Half the tolerance, so that whoever adopts here also does so in float32.
        offsets, alone = -TIE_TOLERANCE / 2 * problem.resistivity[:, None], np.inf
        if worlds is not None:
            offsets, alone = jax.device_get(_drawn(worlds, scenario))
        outcomes["threshold"] = problem.resistivity[:, None] + offsets
        outcomes["latest"] = np.minimum(alone, problem.steps + 1)
        self._totals = np.transpose([np.bincount(listener, row, people) for row in weight[1:]])
        self.state = Cascade(
            horizon=problem.steps,
            pays_shortfall=worlds is None,
            repairs=problem.lever == "repairs",
            first_tie=np.searchsorted(np.asarray(scenario.speakers)[order], np.arange(people + 1)),
            listener=listener,
            weight=np.ascontiguousarray(weight),
            members=np.ascontiguousarray(goal.members.T, np.int8),
            people=persons,
            outcomes=outcomes,
            arrivals=np.zeros((people, count, problem.steps + 2)),
            adopters=np.zeros((count, len(goal.sizes)), np.int64),
            due=np.zeros(problem.steps),
            queue=np.zeros(people + 1, np.int64),
            edits=np.zeros(2, EDIT),
            changes=np.zeros(people * count, CHANGE),
            tally=np.zeros(3, np.int64),
        )
        self.aim = aim_at(goal, money.budget, money.step_cap, count, counted)
        lavish = self.empty()
        lavish["cut"] = problem.deepest_cut
        self.aim = self.aim._replace(ceiling=self.load(lavish).adoption)

    def empty(self) -> np.ndarray:
        """The plan that does nothing."""
        plan = np.zeros(len(self.state.people), EDIT)
        plan["person"], plan["start"] = np.arange(len(plan)), 1
        return plan

    def present(self) -> np.ndarray:
        """The plan on the board."""
        plan = self.empty()
        for name in "cut", "start", "marked":
            plan[name] = self.state.people[name]
        return plan

    def load(self, plan: np.ndarray) -> Standing:
        """Start afresh from a plan."""
        state = self.state
        for name in "cut", "start", "marked", "cost", "due", "pooled":
            state.people[name] = 0
        state.outcomes["step"], state.outcomes["step_before"] = state.horizon + 1, -1
        state.outcomes["total"] = self._totals
        state.arrivals[:], state.adopters[:], state.due[:] = 0, 0, 0
        state.arrivals[..., -1] = self._totals
        # Everyone else adopts only once they hear someone, which revisits them.
        first = state.people["is_seed"] | (state.people["resistivity"] <= 0)
        first |= (state.outcomes["latest"] <= state.horizon).any(axis=1)
        acting = first | (plan["cut"] > 0) | plan["marked"] | (plan["person"] == 0)
        return self.apply(plan[acting])

    def apply(self, edits: np.ndarray) -> Standing:
        """Make at least one edit for good."""
        return Standing(*np.array(self.attempt(edits, keep=True))[:, -1])

    def attempt(self, edits: np.ndarray, *, keep: bool = False) -> Standing:
        """The standing, as arrays, after each edit alone; or after each in turn, if they stay."""
        found = np.zeros((len(edits), len(Standing._fields)))
        try_edits(self.state, self.aim, edits, keep, found)
        return Standing(*found.T)

    def fixed(self, plan: np.ndarray) -> np.ndarray:
        """A plan with the cuts that it turns out to pay for, from the step after they are due."""
        self.load(plan)
        people, plan = self.state.people, plan.copy()
        plan["cut"], plan["start"] = people["cost"] / people["rate"], people["due"] + 1
        return plan


@jax.jit
@partial(jax.vmap, in_axes=(Worlds(None, -1, -1, -1), None), out_axes=-1)  # type: ignore[arg-type]
def _drawn(worlds: Worlds, scenario: Scenario) -> tuple[jax.Array, jax.Array | float]:
    """What is added to each threshold, and the step of spontaneous adoption."""
    rule = write(Setup(scenario, None, worlds.rule), worlds.values).rule
    law, offsets, alone = in_world(rule, scenario, worlds.draws)
    return offsets + law.shift, jnp.inf if alone is None else alone


def _whole_weights(problem: Problem, worlds: Worlds | None) -> np.ndarray:
    """(1 + 1 or worlds, ties) each tie's attention: if its speaker is repaired, and as it is."""
    scenario = problem.scenario
    believed = np.asarray(scenario.tie_credibility())[None]
    bias = (
        {}
        if worlds is None
        else {path: one for path, one in worlds.values.items() if not path.is_own}
    )
    if bias:
        believed = np.asarray(_credibility_at(make_setup(scenario), bias))
    repaired = scenario.fair().tie_credibility() if problem.lever == "repairs" else believed[0]
    credibility = np.vstack([repaired, believed]).astype(float)
    weight = credibility * np.asarray(scenario.weight, float)[None]
    listeners = np.asarray(scenario.listeners)
    most = np.bincount(listeners, weight.max(axis=0), scenario.people)
    return np.ceil(weight / np.where(most > 0, most, 1)[listeners] * WEIGHT_SCALE)


@jax.jit
@partial(jax.vmap, in_axes=(None, 1))
def _credibility_at(setup: Setup, bias: dict[ParameterPath, jax.Array]) -> jax.Array:
    return write(setup, bias).scenario.tie_credibility()
