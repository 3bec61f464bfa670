"""Baselines that know nothing of the network's cascades: an equal split, and LQR on a budget."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.model.budget import Budgeted
from epijax.model.policies import LQR, Policy, PolicyView
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.planning.models import Model
from epijax.planning.problem import Problem
from epijax.planning.samples import one_run

# From a problem, its model and a budget in neutral money to (steps, people) inputs.
Baseline = Callable[[Problem, Model, float], np.ndarray]


class _Constant(NamedTuple):
    """The same offers at every step. Capped at one step's amount, they are paid once, early."""

    inputs: jax.Array

    def init(self, scenario: Scenario) -> None:
        return None

    def step(self, state: None, view: PolicyView) -> tuple[jax.Array, None]:
        return self.inputs, state


def equal_split(problem: Problem, model: Model, budget: float) -> np.ndarray:
    """The same amount for every non-seed, or as much of it as they can use."""
    useful = problem.deepest_cut * problem.rate
    level = least_sufficient(lambda each: np.minimum(useful, each).sum() > budget, useful.max())
    amounts = np.minimum(useful, level)
    policy = _Constant(jnp.asarray(amounts / problem.neutral_money.price))
    return _rationed_inputs(problem, model, policy, budget, person_cap=amounts)


def budgeted_lqr(problem: Problem, model: Model, budget: float) -> np.ndarray:
    """What `LQR()` pays until the money runs out."""
    person_cap = problem.neutral_money.person_cap
    return _rationed_inputs(problem, model, LQR(), budget, person_cap=person_cap)


def least_sufficient(suffices: Callable[[float], bool], most: float, bisections: int = 20) -> float:
    """The least amount that suffices, by bisection; or `most` if none does."""
    if suffices(0.0):
        return 0.0
    low, high = 0.0, float(most)
    for _ in range(bisections):
        middle = (low + high) / 2
        if suffices(middle):
            high = middle
        else:
            low = middle
    return high


def _rationed_inputs(
    problem: Problem, model: Model, policy: Policy, budget: float, *, person_cap: np.ndarray
) -> np.ndarray:
    """What a policy pays in one run of the model. A plan is fixed in advance, so it needs one."""
    money = problem.neutral_money
    rationed = Budgeted(
        policy,
        budget,
        price=money.price,
        person_cap=np.minimum(person_cap, budget),
        step_cap=np.minimum(money.step_cap, budget),
    )
    return one_run(Setup(problem.scenario, rationed, model.setup.rule), problem.steps).inputs
