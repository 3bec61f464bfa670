"""From a search's plan, which holds a cut for each person, to inputs that keep every limit."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from epijax.planning.problem import Problem

# An array of `search.inputs.OFFER` with an entry for each person: a `cut`, the step at which it
# must act (`start`), and whether they are `marked`.
SearchPlan = np.ndarray

_CRUMB = 1e-9  # of a payment: a part this small is left over from rounding
_BUDGET_TOLERANCE = 1e-6
_TRIMS = (0, *np.geomspace(1e-6, 1, 13))  # parts to take off, until rounding keeps the limits


class Choice(NamedTuple):
    """What a method decided."""

    inputs: np.ndarray  # (steps, people)
    marks: np.ndarray  # (people,) of bool

    @classmethod
    def paying(cls, inputs: np.ndarray) -> "Choice":
        """These inputs, and no marks."""
        return cls(inputs=inputs, marks=np.zeros(inputs.shape[1], bool))


def choice_of(problem: Problem, plan: SearchPlan) -> Choice:
    """The payments for a plan's cuts, on time and within the limits."""
    return within_limits(problem, on_time(problem, plan))


def on_time(problem: Problem, plan: SearchPlan) -> Choice:
    """Pay for each cut before it starts, as late as the caps allow.

    What the caps have no room for is left unpaid.
    """
    money = problem.neutral_money
    costs = plan["cut"] * problem.rate
    owed = costs.copy()
    amounts = np.zeros((problem.steps, len(plan)))
    for step in reversed(range(plan["start"].max())):
        due = np.where(plan["start"] > step, owed, 0)
        due_to_those_ahead = np.cumsum(due) - due
        paid = np.clip(money.step_cap[step] - due_to_those_ahead, 0, due)
        amounts[step] = np.where(paid < _CRUMB * costs, 0, paid)
        owed -= amounts[step]
    return Choice(inputs=amounts / money.price[None], marks=plan["marked"].copy())


def within_limits(problem: Problem, choice: Choice) -> Choice:
    """The choice as JAX will hold it, scaled down if it is beyond a limit."""
    money = problem.neutral_money
    wanted = choice.inputs
    total = wanted.sum(axis=0) @ money.price
    if total > money.budget * (1 + _BUDGET_TOLERANCE):
        wanted = wanted * money.budget / total
    for trim in _TRIMS:
        inputs = np.asarray(wanted * (1 - trim), jnp.result_type(float)).astype(float)
        if problem.money.allows(inputs):
            break
    return choice._replace(inputs=inputs)


def at_once(problem: Problem, plan: SearchPlan) -> SearchPlan:
    """With everyone paid at step 0, unless a step cap stands in the way."""
    sooner = plan.copy()
    if not problem.has_step_cap:
        sooner["start"] = 1
    return sooner
