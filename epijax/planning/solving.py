"""From a problem to the plan of the method that was asked for, beside its baselines."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from epijax.base import limits
from epijax.base.checks import one_number
from epijax.base.randomness import numpy_generator
from epijax.errors import InputError, suggest, warn
from epijax.model.policies import Schedule
from epijax.planning.evaluation import Judge
from epijax.planning.problem import Choice, Problem
from epijax.planning.result import Plan, describe
from epijax.planning.uncertainty import Uncertainty

if TYPE_CHECKING:
    from epijax.planning.methods import Methods

PAYING_BASELINES = ("equal", "degree", "lqr", "greedy")


@dataclass(frozen=True)
class Solver:
    """The arguments that say how to search."""

    uncertainty: Uncertainty | None
    effort: float
    generator: np.random.Generator
    progress: bool

    @classmethod
    def checked(
        cls, uncertainty: Uncertainty | None, effort: Any, random_seed: Any, progress: bool
    ) -> "Solver":
        effort = one_number("effort", effort)
        limits.EFFORT.check(effort, "effort")
        return cls(uncertainty, effort, numpy_generator(random_seed), progress)

    def methods(
        self, problem: Problem, hint: Schedule | None = None, method: str = "auto"
    ) -> "Methods":
        from epijax.planning.methods import Methods  # Numba is slow to import

        will_polish = method == "auto" and "polished" in self.own_methods(problem)
        options = self.uncertainty, self.generator, self.effort, self.progress, hint
        return Methods(problem, *options, will_polish=will_polish and problem.lever is None)

    def own_methods(self, problem: Problem) -> list[str]:
        """What "auto" tries besides the baselines."""
        if self.uncertainty is None:
            return ["search"]
        return ["search", "polished", "plain"] if problem.deepest_cut.any() else ["search", "plain"]

    def solve(self, problem: Problem, method: str, hint: Schedule | None = None) -> Plan:
        """Under "auto", the best of the searches and the baselines."""
        self.check_method(problem, method)
        _check_reachable(problem, self.generator)
        methods, baselines = self.methods(problem, hint, method), _baselines(problem)
        own = self.own_methods(problem) if method == "auto" else [method]
        choices = {name: methods.choose(name) for name in dict.fromkeys(["none", *baselines, *own])}
        is_baseline = method in baselines
        if method == "auto":
            # A tie goes to the empty plan, unless seeds were asked for, and then to the search.
            order = [*own, *baselines] if problem.lever == "seeds" else ["none", *own, *baselines]
            method = max(order, key=lambda name: methods.judge.rank(choices[name]))
        _check_met(methods.judge, choices[method], is_baseline)
        stages = ("search", "plain") if "plain" in choices else ()
        rivals = {name: choices[name] for name in (*stages, *baselines, "none")}
        found = describe(problem, choices[method], method, rivals, self.uncertainty, self.generator)
        return replace(found, proven=methods.is_proven)

    def check_method(self, problem: Problem, method: str) -> None:
        """Refuse a method that does not suit the problem."""
        others = ("descent", "optimum") if problem.lever is None else ()
        if method not in (known := ("auto", "search", *others, *_baselines(problem))):
            raise InputError(f"There is no method {method!r} here. {suggest(method, known)}")
        if method == "optimum" and self.uncertainty is not None:
            raise InputError("method 'optimum' needs known thresholds. Leave out method or robust.")


def _baselines(problem: Problem) -> tuple[str, ...]:
    return PAYING_BASELINES if problem.lever is None else ("degree", "greedy")


def _check_reachable(problem: Problem, generator: np.random.Generator) -> None:
    """Paying everyone all that they may get, at once, is the most that money can do."""
    if problem.goal.target is None or problem.lever is not None:
        return
    inputs = np.zeros((problem.steps, problem.scenario.people))
    inputs[0] = problem.deepest_cut * problem.rate / problem.neutral_money.price
    lavish = Choice(inputs, np.zeros(problem.scenario.people, bool))
    rates = Judge(problem, None, generator).rates(lavish)[0]
    if not problem.goal.is_met(rates):
        remedy = "allow 2 steps, as payments take 2"
        if problem.steps > 1:
            remedy = "raise person_cap, which must exceed what someone lacks, and not just equal it"
        raise InputError(
            "The target is out of reach: even if everyone is paid all that they may get, "
            f"{_shortfall(problem, rates)}. Lower the target, or {remedy}."
        )


def _check_met(judge: Judge, choice: Choice, is_baseline: bool) -> None:
    problem = judge.problem
    if problem.goal.target is None or judge.meets_target(choice):
        return
    target = "the target" if judge.uncertainty is None else "the target under this uncertainty"
    shortfall = _shortfall(problem, judge.rates(choice).mean(axis=0))
    if not is_baseline:
        raise InputError(
            f"Found no plan that meets {target}: in the best, {shortfall}. Lower the target, or "
            "raise the caps, the steps or the effort."
        )
    warn(f"This baseline does NOT meet {target}: {shortfall}. Leave out method.")


def _shortfall(problem: Problem, rates: np.ndarray) -> str:
    goal = problem.goal
    row = int(np.where(goal.weights > 0, rates - np.asarray(goal.target), np.inf).argmin())
    who = repr(goal.groups[row]) if goal.groups else "everyone"
    return f"adoption among {who} is {rates[row]:.1%} after {problem.steps} step(s)"
