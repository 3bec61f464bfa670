"""What a choice brings about under the user's model, and which of several is best."""

import copy
import hashlib
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from epijax.engine.estimate import Estimate
from epijax.model.policies import Schedule
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.planning.choices import Choice
from epijax.planning.goal import ROUNDING, Goal
from epijax.planning.models import Model
from epijax.planning.problem import Problem
from epijax.planning.samples import Sample, fresh_sample, one_run, rates_of

Rank = tuple[float, float, float]

# The rates of a large population vary less, so it gets fewer draws.
_DRAWS_UP_TO_PEOPLE = {250: 2048, 500: 1024, 1000: 512, math.inf: 256}
_ERRORS_ABOVE_TARGET = 3  # standard errors, so that a target also holds on other draws


def enough_draws(scenario: Scenario) -> int:
    """The number of draws behind a verdict or a reported figure."""
    return next(draws for most, draws in _DRAWS_UP_TO_PEOPLE.items() if scenario.people <= most)


class Outcome(NamedTuple):
    """The one run of an exact rule."""

    rates: np.ndarray  # (rows,)
    paid: np.ndarray  # (steps, people): the inputs that reached a non-adopter


def outcome(problem: Problem, model: Model, choice: Choice) -> Outcome:
    """Run a choice under an exact rule, with the thresholds as given."""
    setup = Setup(problem.marked(choice.marks), Schedule(choice.inputs), model.setup.rule)
    history = one_run(setup, problem.steps)
    adopters = problem.goal.members @ history.adoption[-1]
    return Outcome(rates=rates_of(adopters[:, None], problem.goal)[0], paid=history.inputs)


def rates_in(sample: Sample, problem: Problem, choice: Choice) -> np.ndarray:
    """(draws, rows) the adoption rates in each draw."""
    scenario = problem.marked(choice.marks)
    policy = Schedule(choice.inputs) if problem.can_pay else None  # which lets faster kernels run
    return sample.rates(scenario, policy, problem.goal, problem.steps)


class Judge:
    """Ranks choices under a model: on its one run, or if it is robust on a sample of its draws.

    Args:
        problem: The goal and the money.
        model: The model.
        sample: By default, fresh draws that no search has seen.
    """

    def __init__(self, problem: Problem, model: Model, sample: Sample | None = None) -> None:
        self.problem = problem
        self.model = model
        self.sample = sample or fresh_sample(model, enough_draws(problem.scenario))
        self._seen: dict[bytes, np.ndarray] = {}

    def for_goal(self, goal: Goal) -> "Judge":
        """A judge of another goal for the same groups. It shares the draws and the runs made."""
        other = copy.copy(self)
        other.problem = replace(self.problem, goal=goal)
        return other

    def rates(self, choice: Choice) -> np.ndarray:
        """(draws, rows), with one draw if all is known. Leaning on a tie earns nothing."""
        choice = choice._replace(inputs=self.problem.less_half_the_overpayment(choice.inputs))
        digest = hashlib.blake2b(choice.inputs.tobytes() + choice.marks.tobytes()).digest()
        if digest not in self._seen:
            if self.model.is_robust:
                self._seen[digest] = rates_in(self.sample, self.problem, choice)
            else:
                self._seen[digest] = outcome(self.problem, self.model, choice).rates[None]
        return self._seen[digest]

    def value(self, rates: np.ndarray) -> float:
        """The welfare of (draws, rows) rates, or a safe estimate of their lead over the target."""
        values = self.problem.goal.value(rates)
        if len(values) == 1:
            return float(values[0])
        estimate = Estimate.of(self.model.uncertainty.in_tail(values))
        if not self.problem.has_target:
            return float(estimate.mean)
        return float(estimate.mean - _ERRORS_ABOVE_TARGET * estimate.standard_error)

    def meets_target(self, choice: Choice) -> bool:
        return self.value(self.rates(choice)) >= -ROUNDING

    def without_late_payments(self, choice: Choice) -> Choice:
        """Without the inputs that reach only adopters. Under uncertainty, any may be in time."""
        if self.model.is_robust:
            return choice
        is_paid = outcome(self.problem, self.model, choice).paid > 0
        return choice._replace(inputs=np.where(is_paid, choice.inputs, 0))

    def rank(self, choice: Choice) -> Rank:
        """Higher is better."""
        spend = choice.inputs.sum(axis=0) @ self.problem.neutral_money.price
        return self.rank_of(self.rates(choice), float(spend))

    def rank_of(self, rates: np.ndarray, spend: float) -> Rank:
        """By welfare, adoption and thrift; or by the miss of a target, thrift and adoption."""
        value = round(self.value(rates), 12)
        adoption = float(rates[:, -1].mean())
        if self.problem.has_target:
            return min(value, 0), -spend, adoption
        return value, adoption, -spend
