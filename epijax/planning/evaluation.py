"""What a choice brings about on the exact model, and which of several is best."""

import copy
import hashlib
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from epijax.engine.measure import mean_and_error
from epijax.model.policies import Schedule
from epijax.model.simulate import simulate
from epijax.planning.goal import Goal
from epijax.planning.problem import Choice, Problem
from epijax.planning.uncertainty import Uncertainty, Worlds, adoption_in, draw_worlds


class Outcome(NamedTuple):
    """One run, with the thresholds as given."""

    rates: np.ndarray  # (rows,)
    paid: np.ndarray  # (steps, people): the inputs that reached a non-adopter


def outcome(problem: Problem, choice: Choice) -> Outcome:
    """Simulate a choice."""
    policy = Schedule(choice.inputs)
    run = simulate(problem.marked(choice.marks), policy=policy, steps=problem.steps)
    return Outcome(problem.goal.rates(run.final_adoption), np.asarray(run.inputs, float))


def rates_in(worlds: Worlds, problem: Problem, choice: Choice) -> np.ndarray:
    """(draws, rows) the adoption rates in each draw."""
    return problem.goal.rates(adoption_in(worlds, problem.marked(choice.marks), choice.inputs))


def enough_draws(problem: Problem) -> int:
    """Fewer for a large population, whose rates vary less."""
    return 2048 if problem.scenario.people <= 1000 else 256


def within_limits(problem: Problem, choice: Choice) -> Choice:
    """The choice as JAX will hold it, scaled down if it is beyond a limit."""
    money = problem.neutral_money
    if (total := choice.inputs.sum(axis=0) @ money.price) > money.budget * (1 + 1e-6):
        choice = choice._replace(inputs=choice.inputs * money.budget / total)
    for trim in 0, *np.geomspace(1e-6, 1, 13):
        inputs = np.asarray(choice.inputs * (1 - trim), jnp.result_type(float)).astype(float)
        if problem.money.allows(inputs):
            break
    return choice._replace(inputs=inputs)


class Judge:
    """Ranks choices: on one run, or under uncertainty on draws that no search has seen."""

    def __init__(
        self, problem: Problem, uncertainty: Uncertainty | None, generator: np.random.Generator
    ) -> None:
        self.problem, self.uncertainty = problem, uncertainty
        if uncertainty is not None:
            self._seen: dict[bytes, np.ndarray] = {}  # rates do not depend on the objective
            count = enough_draws(problem)
            self._worlds = draw_worlds(problem.scenario, uncertainty, count, generator)

    def for_goal(self, goal: Goal) -> "Judge":
        """A judge of another goal, on the same draws."""
        other = copy.copy(self)
        other.problem = replace(self.problem, goal=goal)
        return other

    def rates(self, choice: Choice) -> np.ndarray:
        """(draws, rows), with one draw if all is known. Leaning on a tie earns nothing."""
        choice = choice._replace(inputs=self.problem.less_half_the_overpayment(choice.inputs))
        if self.uncertainty is None:
            return outcome(self.problem, choice).rates[None]
        key = hashlib.blake2b(choice.inputs.tobytes() + choice.marks.tobytes()).digest()
        if key not in self._seen:
            self._seen[key] = rates_in(self._worlds, self.problem, choice)
        return self._seen[key]

    def value(self, rates: np.ndarray) -> float:
        """The goal's value. A target must be met by enough to hold on other draws too."""
        values = self.problem.goal.value(rates)
        if self.uncertainty is None:
            return float(values[0])
        mean, error = mean_and_error(self.uncertainty.in_tail(values))
        return mean if self.problem.goal.target is None else mean - 3 * error

    def meets_target(self, choice: Choice) -> bool:
        return self.value(self.rates(choice)) >= -1e-12

    def rank(self, choice: Choice, rates: np.ndarray | None = None) -> tuple[float, ...]:
        """Higher is better: welfare, adoption, thrift; or the target, thrift, adoption."""
        rates = self.rates(choice) if rates is None else rates
        price = self.problem.neutral_money.price
        value, adoption = round(self.value(rates), 12), float(rates[:, -1].mean())
        thrift = -float(choice.inputs.sum(axis=0) @ price)
        if self.problem.goal.target is None:
            return value, adoption, thrift
        return min(value, 0), thrift, adoption
