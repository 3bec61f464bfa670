"""Baselines that know nothing of the network's cascades: an equal split, and LQR on a budget."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from epijax.model.budget import Budgeted
from epijax.model.policies import LQR, PolicyView
from epijax.model.scenario import Scenario
from epijax.model.simulate import simulate
from epijax.planning.problem import Problem


class _Constant(NamedTuple):
    """The same offers at every step. Capped at one step's worth, they are paid once, early."""

    inputs: np.ndarray

    def init(self, scenario: Scenario) -> None:
        return None

    def step(self, state: None, view: PolicyView) -> tuple[np.ndarray, None]:
        return self.inputs, state


def equal_split(problem: Problem, budget: float) -> np.ndarray:
    """(steps, people) the same amount for every non-seed, or as much of it as they can use."""
    useful = problem.deepest_cut * problem.rate
    level = least_sufficient(lambda each: np.minimum(useful, each).sum() > budget, useful.max())
    amounts = np.minimum(useful, level)
    return _run(problem, _Constant(amounts / problem.neutral_money.price), amounts, budget)


def budgeted_lqr(problem: Problem, budget: float) -> np.ndarray:
    """(steps, people) what `LQR()` pays until the money runs out."""
    return _run(problem, LQR(), problem.neutral_money.person_cap, budget)


def least_sufficient(suffices: Callable[[float], bool], most: float, bisections: int = 20) -> float:
    """The least amount that suffices, by bisection; or `most` if none does."""
    if suffices(0.0):
        return 0.0
    low, high = 0.0, float(most)
    for _ in range(bisections):
        middle = (low + high) / 2
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return high


def _run(problem: Problem, policy: Any, person_cap: np.ndarray, budget: float) -> np.ndarray:
    money = problem.neutral_money
    caps = {"person_cap": person_cap, "step_cap": money.step_cap}
    caps = {name: np.minimum(cap, budget) for name, cap in caps.items()}
    rationed = Budgeted(policy, budget, price=money.price, **caps)
    return np.asarray(
        simulate(problem.scenario, policy=rationed, steps=problem.steps).inputs, float
    )
