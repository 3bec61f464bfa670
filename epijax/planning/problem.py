"""A checked planning problem, in money of its own."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from epijax.base.checks import NON_NEGATIVE, POSITIVE, checked, one_number, unlabelled
from epijax.errors import InputError
from epijax.model.people import People
from epijax.model.policies import OVERPAYMENT
from epijax.model.scenario import Scenario, names_of
from epijax.planning.goal import Goal

# The part of every limit that is left unspent, so that rounding in float32 cannot overspend.
_RESERVE = 2e-6


class Money(NamedTuple):
    """Prices and limits. A limit that is not set is infinite."""

    price: np.ndarray  # (people,) per unit of input
    person_cap: np.ndarray  # (people,)
    step_cap: np.ndarray  # (steps,)
    budget: float

    @property
    def unit(self) -> float:
        return float(np.median(self.price))

    def neutral(self) -> "Money":
        """The same in units of the median price, and rounded, so that no currency shows."""

        def converted(amount: Any, kept: float = 1 - _RESERVE) -> Any:
            with np.errstate(over="ignore"):
                return np.float64(np.float32(amount / self.unit)) * kept

        return Money(converted(self.price, 1), *map(converted, self[1:]))

    def allows(self, inputs: np.ndarray) -> bool:
        """Whether (steps, people) inputs keep every limit."""
        amounts = inputs * self.price[None]
        return bool(
            amounts.sum() <= self.budget
            and (amounts.sum(axis=0) <= self.person_cap).all()
            and (amounts.sum(axis=1) <= self.step_cap).all()
        )


def check_money(
    scenario: Scenario,
    steps: int,
    *,
    budget: Any,
    price: Any = 1.0,
    person_cap: Any = None,
    step_cap: Any = None,
) -> Money:
    """Read the arguments of `plan` that are in money."""
    people = People(scenario.people, names_of(scenario))
    per_step = np.full(steps, math.inf)
    if step_cap is not None:
        given = checked("step_cap", unlabelled("step_cap", step_cap), NON_NEGATIVE)
        if given.shape not in ((), (steps,)):
            raise InputError(
                f"step_cap has shape {given.shape}. Give one amount, or one for each of the "
                f"{steps} steps."
            )
        per_step[:] = given
    per_person = np.full(scenario.people, math.inf)
    if person_cap is not None:
        per_person = people.exact_values("person_cap", person_cap, NON_NEGATIVE)
    return Money(
        price=people.exact_values("price", price, POSITIVE),
        person_cap=per_person,
        step_cap=per_step,
        budget=math.inf if budget is None else one_number("budget", budget, NON_NEGATIVE),
    )


def check_whole_seeds(scenario: Scenario) -> None:
    """Planners count adopters, and a part of a seed is none."""
    seeds = np.asarray(scenario.seeds)
    if (partial := np.flatnonzero((seeds != 0) & (seeds != 1))).size:
        raise InputError(
            f"seeds is {seeds[partial[0]]:g} for person {names_of(scenario)[partial[0]]!r}. Plans "
            "need whole seeds: give 0 or 1."
        )


@dataclass(frozen=True, eq=False)
class Problem:
    """Payments within `money`, and up to `marks` people chosen for a `lever`."""

    scenario: Scenario
    steps: int
    goal: Goal
    money: Money
    lever: Literal["seeds", "repairs"] | None = None
    marks: int = 0

    def __post_init__(self) -> None:
        check_whole_seeds(self.scenario)

    @cached_property
    def neutral_money(self) -> Money:
        return self.money.neutral()

    @property
    def has_step_cap(self) -> bool:
        return bool(np.isfinite(self.money.step_cap).any())

    @property
    def resistivity(self) -> np.ndarray:
        return np.asarray(self.scenario.resistivity, float)

    @property
    def is_seed(self) -> np.ndarray:
        return np.asarray(self.scenario.seeds) == 1

    @cached_property
    def rate(self) -> np.ndarray:
        """(people,) the neutral money that takes one unit off the resistivity."""
        return self.neutral_money.price / -np.asarray(self.scenario.responsiveness, float)

    @cached_property
    def deepest_cut(self) -> np.ndarray:
        """(people,) the most that can usefully be taken off each resistivity."""
        money = self.neutral_money
        if self.steps < 2 or money.budget == 0:
            return np.zeros(self.scenario.people)
        useful = np.where(self.is_seed, 0, self.resistivity * (1 + OVERPAYMENT))
        return np.minimum(useful, money.person_cap / self.rate)

    @cached_property
    def markable(self) -> np.ndarray:
        """(people,) on whom the lever has anything to act."""
        scenario = self.scenario
        if self.lever != "repairs":
            return ~self.is_seed & (self.lever == "seeds")
        differs = np.asarray(scenario.tie_credibility() != scenario.fair().tie_credibility())
        heard = differs & (np.asarray(scenario.weight) > 0)
        return np.bincount(np.asarray(scenario.speakers)[heard], minlength=scenario.people) > 0

    def in_whole_people(self) -> "Problem":
        """With each target rounded up to a rate that its group can have."""
        goal = self.goal
        if goal.target is None:
            return self
        target = np.ceil(goal.target * goal.sizes - 1e-9) / goal.sizes
        return replace(self, goal=goal._replace(target=target))

    def less_half_the_overpayment(self, inputs: np.ndarray) -> np.ndarray:
        """(steps, people) inputs that persuade those whom these do without the tie tolerance."""
        totals = inputs.sum(axis=0)
        half = OVERPAYMENT / 2 * self.resistivity * self.rate / self.neutral_money.price
        return inputs * np.maximum(1 - half / np.where(totals > 0, totals, 1), 0)[None]

    def marked(self, marks: np.ndarray) -> Scenario:
        """The scenario with these people seeded or repaired."""
        scenario = self.scenario
        if self.lever == "seeds":
            return scenario.replace(seeds=self.is_seed | marks)
        if self.lever == "repairs":
            before = False if scenario.repaired is None else np.asarray(scenario.repaired)
            return scenario.replace(repaired=before | marks)
        return scenario


class Choice(NamedTuple):
    """What a method decided."""

    inputs: np.ndarray  # (steps, people)
    marks: np.ndarray  # (people,) of bool


def on_time(problem: Problem, plan: np.ndarray) -> Choice:
    """Pay for each cut of a search's plan before it starts, as late as the caps allow.

    What the caps have no room for is left unpaid.
    """
    money, cuts = problem.neutral_money, plan["cut"]
    owed, amounts = cuts * problem.rate, np.zeros((problem.steps, len(cuts)))
    for step in reversed(range(problem.steps)):
        due = np.where(plan["start"] > step, owed, 0)
        ahead = np.cumsum(due) - due
        amounts[step] = np.clip(money.step_cap[step] - ahead, 0, due)
        amounts[step, amounts[step] < 1e-9 * cuts * problem.rate] = 0
        owed = owed - amounts[step]
    return Choice(amounts / money.price[None], plan["marked"].copy())
