"""A checked planning problem: the people, the goal, the money and the lever."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from epijax.errors import InputError
from epijax.model.credibility import tie_weights
from epijax.model.money import Money
from epijax.model.policies import OVERPAYMENT
from epijax.model.scenario import Scenario, names_of, with_all_ties
from epijax.planning.goal import Goal
from epijax.planning.quotas import Quotas

Lever = Literal["seeds", "repairs"]

STEPS_TO_ACT = 2  # a payment at step t shows in adoption at step t + 2
_MANY_PEOPLE = 1000


def check_whole_seeds(scenario: Scenario) -> None:
    """Planners count adopters, and a part of a seed is none."""
    seeds = np.asarray(scenario.seeds)
    partial = np.flatnonzero((seeds != 0) & (seeds != 1))
    if partial.size:
        raise InputError(
            f"seeds is {seeds[partial[0]]:g} for person {names_of(scenario)[partial[0]]!r}. Plans "
            "need whole seeds: give 0 or 1."
        )


@dataclass(frozen=True, eq=False)
class Problem:
    """Payments within `money`, and up to `marks` people who are chosen for a `lever`.

    A *cut* is an amount that is taken off someone's resistivity, and a *mark* seeds someone or
    repairs their credibility. Searches count in *neutral* money, whose unit is the median price.
    """

    scenario: Scenario
    steps: int
    goal: Goal
    money: Money
    lever: Lever | None = None
    marks: int = 0
    by_community: Quotas | None = None  # how the marks are shared out, if they are

    def __post_init__(self) -> None:
        check_whole_seeds(self.scenario)

    @cached_property
    def neutral_money(self) -> Money:
        return self.money.neutral()

    @cached_property
    def quotas(self) -> Quotas:
        return self.by_community or Quotas.among_all(self.scenario.people, self.marks)

    @property
    def has_target(self) -> bool:
        return self.goal.target is not None

    @property
    def has_many_people(self) -> bool:
        """Whether a run takes so long that a search can afford only a few draws."""
        return self.scenario.people > _MANY_PEOPLE

    @property
    def has_step_cap(self) -> bool:
        return bool(np.isfinite(self.money.step_cap).any())

    @cached_property
    def resistivity(self) -> np.ndarray:
        return np.asarray(self.scenario.resistivity, float)

    @cached_property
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
        if self.steps < STEPS_TO_ACT or money.budget == 0:
            return np.zeros(self.scenario.people)
        useful = np.where(self.is_seed, 0, self.resistivity * (1 + OVERPAYMENT))
        return np.minimum(useful, money.person_cap / self.rate)

    @property
    def can_pay(self) -> bool:
        return bool(self.deepest_cut.any())

    @cached_property
    def markable(self) -> np.ndarray:
        """(people,) on whom the lever has anything to act."""
        scenario = self.scenario
        if self.lever is None:
            return np.zeros(scenario.people, bool)
        if self.lever == "seeds":
            return ~self.is_seed
        is_misjudged = np.asarray(scenario.tie_credibility() != scenario.fair().tie_credibility())
        is_heard = np.asarray(tie_weights(with_all_ties(scenario))) > 0
        speakers = np.asarray(scenario.speakers)[is_misjudged & is_heard]
        return np.bincount(speakers, minlength=scenario.people) > 0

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
        kept_part = np.maximum(1 - half / np.where(totals > 0, totals, 1), 0)
        return inputs * kept_part[None]

    def marked(self, marks: np.ndarray) -> Scenario:
        """The scenario with these people seeded or repaired. It remembers the same rule."""
        scenario = self.scenario
        if self.lever == "seeds":
            return scenario.replace(seeds=self.is_seed | marks)
        if self.lever == "repairs":
            before = False if scenario.repaired is None else np.asarray(scenario.repaired)
            return scenario.replace(repaired=before | marks)
        return scenario
