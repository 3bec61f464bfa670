"""Each way to reach a choice, by name."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from epijax.model.laws import BETA
from epijax.model.policies import Schedule
from epijax.planning import baselines
from epijax.planning.descent import ascend, descend
from epijax.planning.evaluation import Judge, outcome, within_limits
from epijax.planning.milp import optimal_plan
from epijax.planning.problem import Choice, Problem, on_time
from epijax.planning.search.greedy import degree_plan, greedy_plan
from epijax.planning.searching import search, search_state
from epijax.planning.uncertainty import Uncertainty, threshold_noise

_SOLVER_SECONDS = 120
# Of the effort, for the plain search that gives a start and for the robust one.
_SHARES_BEFORE_POLISH = 0.08, 0.5


class Methods:
    """Every choice keeps the limits. The baselines take the thresholds as known."""

    def __init__(
        self,
        problem: Problem,
        uncertainty: Uncertainty | None,
        generator: np.random.Generator,
        effort: float,
        progress: bool,
        hint: Schedule | None = None,
        *,
        will_polish: bool = False,
    ) -> None:
        """The search does at least as well as converting the people whom `hint` pays."""
        self._shares = _SHARES_BEFORE_POLISH if will_polish else (1.0, 1.0)
        self._problem, self._uncertainty = problem, uncertainty
        self._generator, self._effort, self._progress = generator, effort, progress
        self._known = problem.in_whole_people()
        self._state = search_state(self._known)
        self._known_judge = Judge(self._known, None, generator)
        self.judge = Judge(problem, uncertainty, generator) if uncertainty else self._known_judge
        self._hint, self.is_proven = hint, False

    def choose(self, method: str) -> Choice:
        """The choice of one of the methods below."""
        return self._trimmed(getattr(self, f"_{method}")())

    @cached_property
    def _plain_plan(self) -> np.ndarray:
        """The best plan that a search finds for known thresholds."""
        state, starts = self._state, []
        if self._hint is not None:
            is_paid, plan = np.asarray(self._hint.inputs) > 0, state.empty_plan()
            plan["cut"] = np.where(is_paid.any(axis=0), self._problem.deepest_cut, 0)
            plan["start"] = 1 + is_paid.argmax(axis=0)
            starts.append(plan)
        if self._problem.lever:
            starts += [greedy_plan(state), degree_plan(state)]
        plans = self._searched(None, starts or [state.empty_plan()])
        if self._shares == _SHARES_BEFORE_POLISH:  # a short search can fall behind this baseline
            plans.append(self._greedy_plan)
        return self._best(plans, self._known_judge)

    def _none(self) -> Choice:
        return self._choice(self._state.empty_plan())

    def _equal(self) -> Choice:
        return self._with_budget(baselines.equal_split)

    def _lqr(self) -> Choice:
        return self._with_budget(baselines.budgeted_lqr)

    def _degree(self) -> Choice:
        return self._choice(self._state.as_fixed_payments(degree_plan(self._state)))

    def _greedy(self) -> Choice:
        return self._choice(self._greedy_plan)

    @cached_property
    def _greedy_plan(self) -> np.ndarray:
        return self._state.as_fixed_payments(greedy_plan(self._state))

    def _optimum(self) -> Choice:
        plan, self.is_proven = optimal_plan(self._state, self._effort * _SOLVER_SECONDS)
        return self._choice(self._state.as_fixed_payments(plan))

    def _plain(self) -> Choice:
        return self._choice(self._plain_plan)

    def _search(self) -> Choice:
        if self._uncertainty is None:
            return self._plain()
        return self._choice(self._best(self._robust_plans, self.judge))

    def _descent(self) -> Choice:
        plans = descend(self._known, self._state, self._generator, self._effort)
        plans = [self._state.as_fixed_payments(plan) for plan in plans]
        plan = self._best(plans, self._known_judge)
        if self._uncertainty is not None:
            plan = self._best(self._ascended([self._at_once(plan)]), self.judge)
        return self._choice(plan)

    def _polished(self) -> Choice:
        """A robust search, and then ascent from each chain's plan, which can change their order."""
        plans = self._robust_plans
        plans = plans if self._problem.lever is None else [self._best(plans, self.judge)]
        return self._choice(self._best(self._ascended(plans), self.judge))

    @cached_property
    def _robust_plans(self) -> list[np.ndarray]:
        starts = [self._at_once(self._plain_plan)]
        if self._problem.lever is None:
            starts.append(self._state.empty_plan())
        return self._searched(self._uncertainty, starts)

    def _searched(
        self, uncertainty: Uncertainty | None, starts: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        problem, judge = self._problem, self.judge
        if uncertainty is None:
            problem, judge = self._known, self._known_judge
        if problem.goal.target is not None and judge.meets_target(self._none()):
            return [self._state.empty_plan()]
        effort = self._effort * self._shares[uncertainty is not None]
        return search(problem, uncertainty, starts, self._generator, effort, self._progress)

    def _ascended(self, plans: list[np.ndarray]) -> list[np.ndarray]:
        if self._uncertainty is None or self._uncertainty.noise == 0:
            return plans
        if threshold_noise(self._problem.scenario, self._uncertainty).law == BETA:  # no gradient
            return plans
        return ascend(self._problem, self._uncertainty, plans, self._generator, self._effort)

    def _best(self, plans: Sequence[np.ndarray], judge: Judge) -> np.ndarray:
        if judge.uncertainty is not None and self._problem.goal.target is not None:
            plans = [self._just_enough(plan) for plan in plans]
        return max(plans, key=lambda plan: judge.rank(self._choice(plan)))

    def _just_enough(self, plan: np.ndarray) -> np.ndarray:
        """Scale a robust plan to its target. Past one and a half times, everyone gets more."""
        deepest = self._problem.deepest_cut
        # Paying a resistivity off buys certainty, which the smallest saving would lose.
        kept = np.where(plan["cut"] >= self._problem.resistivity, plan["cut"], 0)

        def scaled(scale: float) -> np.ndarray:
            cuts = np.maximum(plan["cut"] * scale, kept) + max(2 * scale - 3, 0) * deepest
            changed = plan.copy()
            changed["cut"] = np.minimum(cuts, deepest)
            return changed

        def suffices(scale: float) -> bool:
            return self.judge.meets_target(self._choice(scaled(scale)))

        return scaled(baselines.least_sufficient(suffices, 2, bisections=10))

    def _at_once(self, plan: np.ndarray) -> np.ndarray:
        """A fixed amount is never worse for being paid sooner."""
        plan = plan.copy()
        plan["start"] = plan["start"] if self._problem.has_step_cap else 1
        return plan

    def _choice(self, plan: np.ndarray) -> Choice:
        return within_limits(self._problem, on_time(self._problem, plan))

    def _with_budget(self, spend: Callable[[Problem, float], np.ndarray]) -> Choice:
        """A rule's inputs at the budget, or at the least budget that meets the target."""
        problem, nobody = self._problem, self._state.empty_plan()["marked"]
        budget = problem.neutral_money.budget
        if problem.goal.target is not None:
            budget = baselines.least_sufficient(
                lambda some: self._known_judge.meets_target(Choice(spend(problem, some), nobody)),
                problem.deepest_cut @ problem.rate * 1.001,
            )
        choice = within_limits(problem, Choice(spend(problem, budget), nobody))
        # With round numbers, a rule can pay someone their lack to the last digit.
        if (outcome(problem, choice).rates != self._known_judge.rates(choice)).any():
            return within_limits(
                problem, Choice(problem.less_half_the_overpayment(choice.inputs), nobody)
            )
        return choice

    def _trimmed(self, choice: Choice) -> Choice:
        """Without idle repairs; and if all is known, without payments that come too late."""
        for person in np.flatnonzero(choice.marks) if self._problem.lever == "repairs" else ():
            fewer = choice._replace(marks=choice.marks & (np.arange(len(choice.marks)) != person))
            choice = max(fewer, choice, key=self.judge.rank)
        if self._uncertainty is None:
            return choice._replace(inputs=outcome(self._problem, choice).paid)
        return choice
