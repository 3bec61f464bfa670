"""Each way to reach a choice, by name.

The compiled search, the descent and the integer solver know only the threshold model. Under any
other model they merely propose, and `LocalSearch` improves their plans under the real one.
The ascent follows the real model where that has counterfactual gradients, and under a hazard it
is the whole search. Seeds are first chosen greedily under the real model, in `seeding`.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from epijax.model.policies import Schedule
from epijax.planning.ascent import ascend, can_ascend, needs_only_ascent, steepest_first
from epijax.planning.baselines import Baseline, budgeted_lqr, equal_split, least_sufficient
from epijax.planning.choices import Choice, SearchPlan, at_once, choice_of, within_limits
from epijax.planning.descent import descend
from epijax.planning.evaluation import Judge, outcome
from epijax.planning.local_search import LocalSearch
from epijax.planning.milp import optimal_plan
from epijax.planning.models import Model
from epijax.planning.problem import Problem
from epijax.planning.search.greedy import degree_plan, greedy_plan
from epijax.planning.searching import search, search_state
from epijax.planning.seeding import SeedSearch, needs_only_greedy

_SOLVER_SECONDS = 120
# Parts of the effort, if gradient ascent follows the searches.
_PLAIN_EFFORT_BEFORE_POLISH = 0.04
_ROBUST_EFFORT_BEFORE_POLISH = 0.5

_EFFORT_FROM_STEEPEST = 0.5  # as that ascent has one plan, which starts well
_BISECTIONS = 20
_BISECTIONS_ON_DRAWS = 10
_MOST_THAT_BASELINES_SPEND = 1.001  # of what paying everyone in full costs
# In scaling a plan to its target: from the first scale on everyone gets more, and at the second all
# that they may get.
_SCALE_FOR_EVERYONE = 1.5
_LARGEST_SCALE = 2.0


class Methods:
    """The choices of all methods for one problem. Every choice keeps the limits.

    Args:
        problem: The goal, the money and the lever.
        model: The user's model, under which `judge` ranks the choices.
        generator: The source of the searches' random moves.
        effort: Scales their work.
        progress: Whether they show a bar.
        hint: The search does at least as well as converting the people whom this pays.
        will_polish: Whether "polished" will be asked for, which then gets part of the effort.
    """

    def __init__(
        self,
        problem: Problem,
        model: Model,
        generator: np.random.Generator,
        *,
        effort: float,
        progress: bool,
        hint: Schedule | None = None,
        will_polish: bool = False,
    ) -> None:
        self._problem = problem
        self._model = model
        self._generator = generator
        self._effort = effort
        self._progress = progress
        self._hint = hint
        self._will_polish = will_polish
        self._is_approximate = not model.setup.is_threshold_model

        self._only_ascends = needs_only_ascent(problem, model)
        # With known thresholds, the compiled search has exact gains of its own.
        self._measures_seeds = problem.lever == "seeds" and (
            model.is_robust or self._is_approximate
        )
        # One run can only reach whole people, which the searches for known thresholds must know.
        self._whole_problem = problem.in_whole_people()
        self._state = search_state(self._whole_problem)
        self.judge = Judge(problem if model.is_robust else self._whole_problem, model)
        self._judge_as_given = self.judge
        if model.is_robust and not model.setup.is_random:
            self._judge_as_given = Judge(self._whole_problem, model.as_given())
        self.is_proven = False

    def choose(self, method: str) -> Choice:
        """The choice of a method, without any part that does nothing."""
        methods: dict[str, Callable[[], Choice]] = {
            "none": self._nothing,
            "equal": partial(self._baseline, equal_split),
            "lqr": partial(self._baseline, budgeted_lqr),
            "degree": self._degree,
            "greedy": self._greedy,
            "optimum": self._optimum,
            "plain": self._plain,
            "search": self._search,
            "descent": self._descent,
            "polished": self._polished,
        }
        return self._trimmed(methods[method]())

    # The baselines

    def _nothing(self) -> Choice:
        return self._choice(self._state.empty_plan())

    def _baseline(self, baseline: Baseline) -> Choice:
        """Its inputs at the budget, or at the least budget that meets the target."""
        problem, judge = self._problem, self._judge_as_given

        def spending(budget: float) -> Choice:
            return Choice.paying(baseline(problem, self._model, budget))

        budget = problem.neutral_money.budget
        if problem.has_target:
            budget = least_sufficient(
                lambda amount: judge.meets_target(spending(amount)),
                most=problem.deepest_cut @ problem.rate * _MOST_THAT_BASELINES_SPEND,
                bisections=_BISECTIONS_ON_DRAWS if judge.model.is_robust else _BISECTIONS,
            )
        choice = within_limits(problem, spending(budget))
        if judge.model.is_robust:
            return choice
        # With round numbers, a baseline can pay someone their lack to the last digit.
        leans_on_a_tie = (outcome(problem, self._model, choice).rates != judge.rates(choice)).any()
        if leans_on_a_tie:
            inputs = problem.less_half_the_overpayment(choice.inputs)
            return within_limits(problem, Choice.paying(inputs))
        return choice

    def _degree(self) -> Choice:
        return self._choice(self._degree_plan)

    @cached_property
    def _degree_plan(self) -> SearchPlan:
        return self._state.as_fixed_payments(degree_plan(self._state))

    def _greedy(self) -> Choice:
        return self._choice(self._greedy_plan)

    @cached_property
    def _greedy_plan(self) -> SearchPlan:
        if self._only_ascends:
            empty = self._state.empty_plan()
            return steepest_first(self._problem, self._model, empty, self._generator)
        if self._measures_seeds:
            return self._marking(self._seed_search.greedy())
        if self._is_approximate:
            return self._local_search(self._judge_as_given).greedy(self._state.empty_plan())
        return self._state.as_fixed_payments(greedy_plan(self._state))

    # The searches

    def _optimum(self) -> Choice:
        plan, self.is_proven = optimal_plan(self._state, self._effort * _SOLVER_SECONDS)
        return self._choice(self._state.as_fixed_payments(plan))

    def _plain(self) -> Choice:
        return self._choice(self._plain_plan)

    def _search(self) -> Choice:
        if self._only_ascends:
            effort = self._effort * _EFFORT_FROM_STEEPEST
            (plan,) = ascend(
                self._problem, self._model, [self._greedy_plan], self._generator, effort
            )
            return self._choice(plan)
        if needs_only_greedy(self._problem, self._model):
            return self._choice(self._exchanged_plan)
        if not self._model.is_robust:
            return self._plain()
        return self._choice(self._best_from(self._robust_plans, self.judge))

    def _descent(self) -> Choice:
        offers = descend(self._whole_problem, self._state, self._generator, self._effort)
        plan = self._best_as_given([self._state.as_fixed_payments(plan) for plan in offers])
        if self._model.is_robust:
            plan = self._best_from(self._ascended([at_once(self._problem, plan)]), self.judge)
        return self._choice(plan)

    def _polished(self) -> Choice:
        """A robust search, and then ascent from each chain's plan, which can change their order."""
        plans = self._robust_plans
        # An ascent needs the same marks in all its plans, and among many people has time for one.
        if self._problem.lever is not None or self._problem.has_many_people:
            plans = [self._best_from(plans, self.judge)]
        return self._choice(self._best_from(self._ascended(plans), self.judge))

    @cached_property
    def _plain_plan(self) -> SearchPlan:
        """The best plan that a search finds for known thresholds."""
        state = self._state
        starts = [] if self._hint is None else [self._converting_those_in(self._hint)]
        if self._problem.lever is not None:
            starts += [greedy_plan(state), degree_plan(state)]
        effort = self._effort * (_PLAIN_EFFORT_BEFORE_POLISH if self._will_polish else 1)
        plans = self._annealed(self._known_thresholds, starts or [state.empty_plan()], effort)
        if self._will_polish:  # a short search can fall behind this baseline
            plans.append(self._greedy_plan)
        return self._best_as_given(plans)

    @cached_property
    def _robust_plans(self) -> list[SearchPlan]:
        """Each chain's best plan on draws of the thresholds."""
        starts = [at_once(self._problem, self._plain_plan)]
        if self._problem.lever is None:
            starts.append(self._state.empty_plan())
        if self._measures_seeds:
            starts.append(self._exchanged_plan)
        effort = self._effort * (_ROBUST_EFFORT_BEFORE_POLISH if self._will_polish else 1)
        return self._annealed(self._model.approximation, starts, effort)

    @cached_property
    def _seed_search(self) -> SeedSearch:
        return SeedSearch(
            self._problem,
            self._model,
            self._generator,
            effort=self._effort,
            progress=self._progress,
        )

    @cached_property
    def _exchanged_plan(self) -> SearchPlan:
        return self._marking(self._seed_search.exchanged(self._greedy_plan["marked"]))

    def _marking(self, marks: np.ndarray) -> SearchPlan:
        plan = self._state.empty_plan()
        plan["marked"] = marks
        return plan

    @cached_property
    def _known_thresholds(self) -> Model:
        return self._model.at_known_thresholds()

    def _converting_those_in(self, hint: Schedule) -> SearchPlan:
        """Shortfall offers to the people whom a schedule pays."""
        is_paid = np.asarray(hint.inputs) > 0
        plan = self._state.empty_plan()
        plan["cut"] = np.where(is_paid.any(axis=0), self._problem.deepest_cut, 0)
        plan["start"] = 1 + is_paid.argmax(axis=0)
        return plan

    def _paying_as(self, hint: Schedule) -> SearchPlan:
        """The fixed payments of a schedule."""
        inputs = np.asarray(hint.inputs, float)
        last_payment = np.where(inputs > 0, np.arange(len(inputs))[:, None], 0).max(axis=0)
        plan = self._state.empty_plan()
        plan["cut"] = inputs.sum(axis=0) * self._problem.neutral_money.price / self._problem.rate
        plan["start"] = 1 + last_payment
        return plan

    def _annealed(
        self, model: Model, starts: Sequence[SearchPlan], effort: float
    ) -> list[SearchPlan]:
        """The compiled search's plans, under a threshold model."""
        problem = self._problem if model.is_robust else self._whole_problem
        judge = self.judge if model.is_robust else self._judge_as_given
        if problem.has_target and judge.meets_target(self._nothing()):
            return [self._state.empty_plan()]
        return search(
            problem, model, starts, self._generator, effort=effort, progress=self._progress
        )

    def _ascended(self, plans: Sequence[SearchPlan]) -> list[SearchPlan]:
        model = self._model if can_ascend(self._model) else self._model.approximation
        return ascend(self._problem, model, plans, self._generator, self._effort)

    def _local_search(self, judge: Judge) -> LocalSearch:
        return LocalSearch(
            judge.problem,
            judge.model,
            self._generator,
            effort=self._effort,
            progress=self._progress,
        )

    # From proposals to a choice

    def _best_as_given(self, plans: Sequence[SearchPlan]) -> SearchPlan:
        """The best of some plans that were made for known thresholds."""
        if not self._model.setup.is_random:
            return self._best_from(plans, self._judge_as_given)
        # A random rule has no such thresholds. The plan is only a start for a search on draws.
        judge = Judge(self._whole_problem, self._known_thresholds)
        return max(plans, key=lambda plan: judge.rank(self._choice(plan)))

    def _best_from(self, proposals: Sequence[SearchPlan], judge: Judge) -> SearchPlan:
        """The best plan that some proposals lead to, under the judge's model."""
        plans = list(proposals)
        if self._measures_seeds:
            plans.append(self._exchanged_plan)
        if self._is_approximate:
            plans += [self._greedy_plan, self._degree_plan]
            plans += [] if self._hint is None else [self._paying_as(self._hint)]
            plans = self._scaled_to_target(plans, judge)
            plans += self._scaled_to_target(self._local_search(judge).improve(plans), judge)
        elif judge.model.is_robust:
            plans = self._scaled_to_target(plans, judge)
        return max(plans, key=lambda plan: judge.rank(self._choice(plan)))

    def _scaled_to_target(self, plans: Sequence[SearchPlan], judge: Judge) -> list[SearchPlan]:
        if not self._problem.has_target:
            return list(plans)
        return [self._just_enough(plan, judge) for plan in plans]

    def _just_enough(self, plan: SearchPlan, judge: Judge) -> SearchPlan:
        """Scale a plan's amounts to its target, by bisection."""
        problem = self._problem
        # Paying a resistivity off buys certainty, which the smallest saving would lose.
        kept = np.where(plan["cut"] >= problem.resistivity, plan["cut"], 0)

        def scaled(scale: float) -> SearchPlan:
            beyond = max(scale - _SCALE_FOR_EVERYONE, 0) / (_LARGEST_SCALE - _SCALE_FOR_EVERYONE)
            cuts = np.maximum(plan["cut"] * scale, kept) + beyond * problem.deepest_cut
            changed = plan.copy()
            changed["cut"] = np.minimum(cuts, problem.deepest_cut)
            return changed

        def suffices(scale: float) -> bool:
            return judge.meets_target(self._choice(scaled(scale)))

        return scaled(least_sufficient(suffices, _LARGEST_SCALE, _BISECTIONS_ON_DRAWS))

    def _choice(self, plan: SearchPlan) -> Choice:
        return choice_of(self._problem, plan)

    def _trimmed(self, choice: Choice) -> Choice:
        """Without idle repairs; and if all is known, without payments that come too late."""
        if self._problem.lever == "repairs":
            for person in np.flatnonzero(choice.marks):
                fewer = choice.marks.copy()
                fewer[person] = False
                choice = max(choice._replace(marks=fewer), choice, key=self.judge.rank)
        return self.judge.without_late_payments(choice)
