"""From a problem to the plan of the method that was asked for, beside its baselines."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from epijax.base import limits
from epijax.base.checks import one_number
from epijax.base.progress import progress_bar
from epijax.base.randomness import numpy_generator
from epijax.engine.draws import RandomSeed
from epijax.errors import InputError, suggest, warn
from epijax.model.policies import Schedule
from epijax.planning.ascent import can_ascend, needs_only_ascent
from epijax.planning.choices import Choice
from epijax.planning.evaluation import Judge
from epijax.planning.figures import describe
from epijax.planning.models import Model
from epijax.planning.problem import STEPS_TO_ACT, Problem
from epijax.planning.result import Plan
from epijax.planning.seeding import needs_only_greedy

if TYPE_CHECKING:
    from epijax.planning.methods import Methods

PAYING_BASELINES = ("equal", "degree", "lqr", "greedy")
_MARKING_BASELINES = ("degree", "greedy")


class MissedTargetError(InputError):
    """No plan was found that meets the target."""


def check_effort(effort: Any) -> float:
    """A planner's `effort`, as a positive number within its limit."""
    effort = one_number("effort", effort)
    limits.EFFORT.check(effort, "effort")
    return effort


@dataclass(frozen=True)
class Solver:
    """A model, with the arguments that say how to search under it."""

    model: Model
    effort: float
    generator: np.random.Generator
    progress: bool

    @classmethod
    def checked(
        cls, model: Model, *, effort: Any, random_seed: RandomSeed, progress: bool
    ) -> "Solver":
        return cls(
            model=model,
            effort=check_effort(effort),
            generator=numpy_generator(random_seed),
            progress=progress,
        )

    def methods(
        self, problem: Problem, hint: Schedule | None = None, method: str = "auto"
    ) -> "Methods":
        from epijax.planning.methods import Methods  # Numba is slow to import

        if problem.can_pay:
            self.model.setup.check_payments_act()
        will_polish = method == "auto" and "polished" in self.searches(problem)
        return Methods(
            problem,
            self.model,
            self.generator,
            effort=self.effort,
            progress=self.progress,
            hint=hint,
            will_polish=will_polish and problem.lever is None,
        )

    def searches(self, problem: Problem) -> list[str]:
        """What "auto" tries besides the baselines."""
        if not self.model.is_robust or self._needs_no_annealer(problem):
            return ["search"]
        if problem.can_pay and (self.model.setup.is_threshold_model or can_ascend(self.model)):
            return ["search", "polished", "plain"]
        return ["search", "plain"]

    def _needs_no_annealer(self, problem: Problem) -> bool:
        return needs_only_ascent(problem, self.model) or needs_only_greedy(problem, self.model)

    def solve(self, problem: Problem, method: str, hint: Schedule | None = None) -> Plan:
        """The plan of a method; under "auto", the best of the searches and the baselines."""
        self.check_method(problem, method)
        methods = self.methods(problem, hint, method)
        _check_reachable(methods.judge)
        baselines = _baselines(problem)
        asked = self.searches(problem) if method == "auto" else [method]
        names = dict.fromkeys(["none", *baselines, *asked])
        choices = {
            name: methods.choose(name) for name in progress_bar(names, "methods", self.progress)
        }

        winner = method
        if method == "auto":
            # A tie goes to the empty plan, unless seeds were asked for, and then to the search.
            order = [*asked, *baselines]
            if problem.lever != "seeds":
                order.insert(0, "none")
            winner = max(order, key=lambda name: methods.judge.rank(choices[name]))
        _check_met(methods.judge, choices[winner], is_baseline=method in baselines)

        stages = ("search", "plain") if "plain" in choices else ()
        rivals = {name: choices[name] for name in (*stages, *baselines, "none")}
        has_searched = method not in baselines and (problem.can_pay or problem.marks > 0)
        has_searched &= method == "descent" or not self._needs_no_annealer(problem)
        return replace(
            describe(problem, self.model, choices[winner], winner, rivals),
            proven=methods.is_proven,
            approximate=has_searched and not self.model.setup.is_threshold_model,
        )

    def check_method(self, problem: Problem, method: str) -> None:
        """Refuse a method that does not suit the problem or the model."""
        paying_only = ("descent", "optimum") if problem.lever is None else ()
        known = ("auto", "search", *paying_only, *_baselines(problem))
        if method not in known:
            raise InputError(f"There is no method {method!r} here. {suggest(method, known)}")
        if method == "optimum" and not self.model.setup.is_threshold_model:
            raise InputError(
                f"method 'optimum' solves the threshold model, and not {self.model.name}. Leave "
                "out method."
            )
        if method == "optimum" and self.model.is_robust:
            raise InputError(
                "method 'optimum' needs known thresholds. Leave out method, or give neither robust "
                "nor a random rule."
            )


def _baselines(problem: Problem) -> tuple[str, ...]:
    return PAYING_BASELINES if problem.lever is None else _MARKING_BASELINES


def _check_reachable(judge: Judge) -> None:
    """Paying everyone all that they may get, at once, is the most that money can do."""
    problem = judge.problem
    if not problem.has_target or problem.lever is not None:
        return
    inputs = np.zeros((problem.steps, problem.scenario.people))
    inputs[0] = problem.deepest_cut * problem.rate / problem.neutral_money.price
    rates = judge.rates(Choice.paying(inputs)).mean(axis=0)
    if problem.goal.is_met(rates):
        return
    remedy = "allow more steps"
    if problem.steps < STEPS_TO_ACT:
        remedy = "allow 2 steps, as payments take 2"
    elif np.isfinite(problem.money.person_cap).any():
        remedy = "raise person_cap, which must exceed what someone lacks, and not just equal it"
    raise MissedTargetError(
        "The target is out of reach: even if everyone is paid all that they may get, "
        f"{_shortfall(problem, rates)}. Lower the target, or {remedy}."
    )


def _check_met(judge: Judge, choice: Choice, *, is_baseline: bool) -> None:
    problem = judge.problem
    if not problem.has_target or judge.meets_target(choice):
        return
    target = "the target under this uncertainty" if judge.model.is_robust else "the target"
    shortfall = _shortfall(problem, judge.rates(choice).mean(axis=0))
    if not is_baseline:
        raise MissedTargetError(
            f"Found no plan that meets {target}: in the best, {shortfall}. Lower the target, or "
            "raise the caps, the steps or the effort."
        )
    warn(f"This baseline does NOT meet {target}: {shortfall}. Leave out method.")


def _shortfall(problem: Problem, rates: np.ndarray) -> str:
    """In words, for the group that is furthest below its target."""
    goal = problem.goal
    leads = np.where(goal.weights > 0, rates - np.asarray(goal.target), np.inf)
    row = int(leads.argmin())
    who = repr(goal.groups[row]) if goal.groups else "everyone"
    return f"adoption among {who} is {rates[row]:.1%} after {problem.steps} step(s)"
