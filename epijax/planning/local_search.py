"""A search that needs nothing of a model but its runs, for those that the compiled one lacks.

It is hill climbing. Each round makes a batch of plans near the best so far, and the engine runs
them all on common draws. There are three kinds of round:

- *Additions* are greedy: the marks with the best gain, and then the payments with the best gain
  per cost. Someone is paid in full, or a part of that.
- *Savings* lower each payment as far as nothing is lost.
- *Exchanges* are random: they swap marks, move money between people, or scale all the amounts.
"""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from epijax.base.progress import progress_bar
from epijax.engine.cases import Values
from epijax.model.parameters import ParameterPath
from epijax.model.policies import Schedule
from epijax.planning.choices import SearchPlan, at_once, on_time
from epijax.planning.evaluation import Judge, Rank
from epijax.planning.goal import ADOPTION_WEIGHT, ROUNDING
from epijax.planning.models import Model
from epijax.planning.problem import Problem
from epijax.planning.samples import search_sample

_SEEDS = ParameterPath("seeds", None)
_INPUTS = ParameterPath("policy.inputs", None)
_CREDIBILITY = ParameterPath("credibility", None)

# Work is counted in visits to a tie or a person.
_WORK = 2e9  # of one search, at an effort of 1
_WORK_PER_PLAN = 1e5  # making and ranking a plan takes about as long as so many visits
_ROUNDS = 48  # about so many share the work
_LEAST_BATCH = 16
_MOST_BATCH = 512
_MOST_CELLS = 2**25  # of the inputs of one batch
_LEAST_ROUNDS = 12  # however low the effort

_DRAWS = 64
_DRAWS_AMONG_MANY = 16
_LEAST_DRAWS_IN_TAIL = 8

_STARTS = 3  # the best proposals, which each get a climb
_PATIENCE = 6  # rounds that gain nothing, after which a search gives up
_LEVELS = np.array([0.125, 0.25, 0.5, 0.75, 1.0])  # parts of a full payment
_SAVINGS = np.array([0.0, 0.5, 0.8, 0.95, 0.99])  # parts of a payment that are kept
_SCALES = np.array([0.5, 0.75, 0.9, 1.1, 1.25, 1.5, 2.0, 3.0])
_CHANCE_OF_SCALING = 0.2
_CHANCE_OF_PAIR = 0.3  # that an exchange brings in two people, who may only work together


class _Tried(NamedTuple):
    """A plan with its figures on the search's draws."""

    plan: SearchPlan
    rank: Rank
    merit: float  # the goal's value, with a little of the overall adoption
    spend: float
    meets_target: bool


def _best(tried: Sequence[_Tried]) -> _Tried:
    """The first among equals."""
    return max(tried, key=lambda entry: entry.rank)


class LocalSearch:
    """Builds and improves plans of fixed payments under any model.

    Args:
        problem: The goal, the money and the lever.
        model: The user's model.
        generator: The source of the random moves and of the draws.
        effort: Scales the work of each call.
        progress: Whether long work shows a bar.
    """

    def __init__(
        self,
        problem: Problem,
        model: Model,
        generator: np.random.Generator,
        *,
        effort: float,
        progress: bool,
    ) -> None:
        scenario = problem.scenario
        draws = _DRAWS_AMONG_MANY if problem.has_many_people else _DRAWS
        draws = max(draws, math.ceil(_LEAST_DRAWS_IN_TAIL / model.uncertainty.tail))
        self._problem = problem
        self._generator = generator
        self._judge = Judge(problem, model, search_sample(model, draws, generator))

        visits_per_run = problem.steps * (scenario.ties + scenario.people)
        plans = effort * _WORK / (_WORK_PER_PLAN + self._judge.sample.size * visits_per_run)
        most_batch = min(_MOST_BATCH, _MOST_CELLS // (problem.steps * scenario.people))
        self._batch = max(int(min(plans / _ROUNDS, most_batch)), _LEAST_BATCH)
        self._plans_per_call = max(plans, _LEAST_ROUNDS * self._batch)
        self._plans_left = 0.0
        self._progress = progress
        self._bar = progress_bar(None, "plans", shown=False)

    def greedy(self, empty: SearchPlan) -> SearchPlan:
        """The plan that additions alone make from the empty one."""
        self._plans_left = self._plans_per_call
        with self._new_bar():
            return self._with_additions(self._try([empty])[0]).plan

    def improve(self, proposals: Sequence[SearchPlan]) -> list[SearchPlan]:
        """Where climbs from the best few proposals end."""
        plans = [*proposals, *(at_once(self._problem, plan) for plan in proposals)]
        by_rank = sorted(self._try(plans), key=lambda tried: tried.rank, reverse=True)
        starts = list({tried.plan.tobytes(): tried for tried in by_rank}.values())[:_STARTS]
        self._plans_left = 0
        ends = []
        with self._new_bar():
            for start in starts:
                self._plans_left += self._plans_per_call / len(starts)
                ends.append(self._climb(start).plan)
        return ends

    def _new_bar(self) -> AbstractContextManager[object]:
        self._bar = progress_bar(round(self._plans_per_call), "plans", self._progress)
        return self._bar

    def _climb(self, best: _Tried) -> _Tried:
        idle_rounds = 0
        while self._plans_left > 0 and idle_rounds < _PATIENCE:
            before = best
            if idle_rounds == 0:
                best = self._with_additions(self._with_savings(best))
            best = _best([best, *self._try(self._exchanges(best.plan))])
            idle_rounds = idle_rounds + 1 if best is before else 0
        return self._with_savings(best)

    # Additions

    def _with_additions(self, best: _Tried) -> _Tried:
        best = self._with_marks(best)
        # A round may try only some of the people, so one that gains nothing gives up no target.
        tries_left = _PATIENCE if self._problem.has_target else 1
        while self._plans_left > 0 and tries_left > 0 and not best.meets_target:
            paying_more = self._with_payments(best)
            if paying_more is best:
                tries_left -= 1
            best = paying_more
        return best

    def _with_marks(self, best: _Tried) -> _Tried:
        """Use every mark. If the work would run out first, a round takes several."""
        problem = self._problem
        while (marks_left := problem.marks - best.plan["marked"].sum()) > 0:
            has_room = problem.quotas.has_room(best.plan["marked"])
            people = self._at_most_a_batch(np.flatnonzero(problem.markable & has_room))
            tried = self._try([_edited(best.plan, [person], marked=True) for person in people])
            by_merit = np.argsort([-entry.merit for entry in tried], kind="stable")
            rounds_left = max(self._plans_left / self._batch, 1)
            fitting = problem.quotas.those_who_fit(people[by_merit], best.plan["marked"])
            chosen = fitting[: math.ceil(marks_left / rounds_left)]
            best = self._try([_edited(best.plan, chosen, marked=True)])[0]
        return best

    def _with_payments(self, best: _Tried) -> _Tried:
        """One round: add the payments with about the best gain per cost, or return `best`."""
        problem = self._problem
        present = best.plan["cut"][:, None]
        affordable = present + self._money_left(best.plan) / problem.rate[:, None]
        cuts = np.minimum(problem.deepest_cut[:, None] * _LEVELS, affordable)
        is_new = np.diff(cuts, prepend=0) > 0
        options = self._at_most_a_batch(np.argwhere(is_new & (cuts > present + ROUNDING)))
        people = options[:, 0]
        plans = [self._paying(best.plan, person, cuts[person, level]) for person, level in options]
        tried = self._try(plans)
        gains = np.array([entry.merit - best.merit for entry in tried])
        costs = np.array([entry.spend - best.spend for entry in tried])
        ratios = gains / np.maximum(costs, ROUNDING)
        if not (gains > ROUNDING).any():
            return best

        # Take the runners-up too, as long as each still brings half the best ratio.
        least_ratio = ratios.max() / 2
        order = [index for index in np.argsort(-ratios) if ratios[index] >= least_ratio]
        runners_up = [plans[index] for index in order]
        latest = best
        for entry in self._try(self._one_after_another(best.plan, people[order], runners_up)):
            gain = entry.merit - latest.merit
            if latest.meets_target or gain < least_ratio * (entry.spend - latest.spend):
                break
            latest = entry
        return latest if problem.has_target else _best([best, latest])

    # Savings

    def _with_savings(self, best: _Tried) -> _Tried:
        """One round: the lowest payment that does as well for each person, and then for many."""
        paid = np.flatnonzero(best.plan["cut"])
        options = self._at_most_a_batch(np.arange(len(paid) * len(_SAVINGS)))
        places, savings = np.divmod(options, len(_SAVINGS))
        people = paid[places]
        cuts = best.plan["cut"][people] * _SAVINGS[savings]
        tried = self._try(
            [
                _edited(best.plan, [person], cut=cut)
                for person, cut in zip(people, cuts, strict=True)
            ]
        )
        better = [index for index, entry in enumerate(tried) if entry.rank > best.rank]
        better.sort(key=lambda index: tried[index].rank, reverse=True)
        plans = self._one_after_another(best.plan, people[better], [tried[i].plan for i in better])
        return _best([best, *self._try(plans)])

    def _one_after_another(
        self, plan: SearchPlan, people: np.ndarray, edited: Sequence[SearchPlan]
    ) -> list[SearchPlan]:
        """The plans that take over ever more of these edits: one for each person, if it fits."""
        plans = []
        taken = set()
        for person, source in zip(people, edited, strict=True):
            combined = plan.copy()
            combined[person] = source[person]
            if person not in taken and self._money_left(combined) >= -ROUNDING:
                taken.add(person)
                plan = combined
                plans.append(plan)
        return plans

    # Exchanges

    def _exchanges(self, plan: SearchPlan) -> list[SearchPlan]:
        problem = self._problem
        moves = []
        if plan["marked"].any() and (problem.markable & ~plan["marked"]).any():
            moves.append(self._with_marks_swapped)
        if problem.can_pay:
            moves.append(self._with_money_moved)
        return [moves[index % len(moves)](plan) for index in range(self._batch) if moves]

    def _with_marks_swapped(self, plan: SearchPlan) -> SearchPlan:
        """One or two people pass their marks on, within their own communities."""
        community = self._problem.quotas.community
        is_free = self._problem.markable & ~plan["marked"]
        for holder in self._pick(np.flatnonzero(plan["marked"]), self._one_or_two()):
            for heir in self._pick(np.flatnonzero(is_free & (community == community[holder])), 1):
                is_free[heir] = False
                plan = _edited(_edited(plan, [holder], marked=False), [heir], marked=True)
        return plan

    def _with_money_moved(self, plan: SearchPlan) -> SearchPlan:
        """Scale all the amounts, or set new ones for a person or two. Then others make room."""
        problem, generator = self._problem, self._generator
        earlier = generator.permutation(np.flatnonzero(plan["cut"]))
        if len(earlier) and generator.random() < _CHANCE_OF_SCALING:
            plan = plan.copy()
            plan["cut"] = np.minimum(plan["cut"] * generator.choice(_SCALES), problem.deepest_cut)
        else:
            if problem.has_target:  # only a cheaper plan can be better
                plan = _edited(plan, earlier[: self._one_or_two()], cut=0)
            for person in self._pick(np.flatnonzero(problem.deepest_cut), self._one_or_two()):
                level = generator.choice([generator.random(), 1.0])
                plan = self._paying(plan, person, level * problem.deepest_cut[person])

        # Under noise any amount does some good, so there all may also give up a part.
        drops_people = not self._judge.model.is_robust or generator.random() < 0.5
        for person in earlier if drops_people else ():
            if self._money_left(plan) >= 0:
                break
            plan["cut"][person] = 0
        if self._money_left(plan) < 0:
            plan["cut"] *= problem.neutral_money.budget / (plan["cut"] @ problem.rate)
        return plan

    # Shared by all rounds

    def _one_or_two(self) -> int:
        return 2 if self._generator.random() < _CHANCE_OF_PAIR else 1

    def _pick(self, options: np.ndarray, count: int) -> np.ndarray:
        return self._generator.choice(options, min(count, len(options)), replace=False)

    def _at_most_a_batch(self, options: np.ndarray) -> np.ndarray:
        return options if len(options) <= self._batch else self._pick(options, self._batch)

    def _money_left(self, plan: SearchPlan) -> float:
        return float(self._problem.neutral_money.budget - plan["cut"] @ self._problem.rate)

    def _paying(self, plan: SearchPlan, person: int, cut: float) -> SearchPlan:
        """With this cut for one person, at the first step by which the caps cover the plan."""
        problem = self._problem
        plan = _edited(plan, [person], cut=cut)
        room_so_far = np.cumsum(problem.neutral_money.step_cap)
        last_payment = np.searchsorted(room_so_far, plan["cut"] @ problem.rate)
        plan["start"][person] = min(last_payment + 1, problem.steps - 1)
        return plan

    def _try(self, plans: Sequence[SearchPlan]) -> list[_Tried]:
        """Run plans as one batch."""
        if not len(plans):
            return []
        self._plans_left -= len(plans)
        self._bar.update(len(plans))
        problem, judge = self._problem, self._judge
        inputs = [on_time(problem, plan).inputs for plan in plans] if problem.can_pay else None
        tried = []
        for index, rates in enumerate(self._rates(plans, inputs)):
            spend = 0.0 if inputs is None else inputs[index].sum(0) @ problem.neutral_money.price
            rank = judge.rank_of(rates, float(spend))
            tried.append(
                _Tried(
                    plan=plans[index],
                    rank=rank,
                    merit=rank[0] + ADOPTION_WEIGHT * rates[:, -1].mean(),
                    spend=spend,
                    meets_target=problem.has_target and rank[0] == 0,
                )
            )
        return tried

    def _rates(self, plans: Sequence[SearchPlan], inputs: list[np.ndarray] | None) -> np.ndarray:
        """(plans, draws, rows) under each plan's marks and (steps, people) inputs."""
        problem, sample = self._problem, self._judge.sample
        scenario = problem.scenario
        marks = np.stack([plan["marked"] for plan in plans], axis=-1)
        policy = None
        if inputs is not None:
            policy = Schedule(inputs[0])
            stacked = np.stack([*map(problem.less_half_the_overpayment, inputs)], axis=-1)
        if problem.lever == "repairs":
            # A batch cannot vary who is repaired, so it varies the credibility of their ties.
            believed = sample.tie_credibility(scenario).T
            deserved = np.asarray(scenario.fair().tie_credibility())[:, None]
            is_repaired = marks[np.asarray(scenario.speakers)]
            scenario = scenario.replace(credibility=believed[:, 0])

        def vary(variants: np.ndarray, draws: np.ndarray) -> Values:
            values = {} if inputs is None else {_INPUTS: stacked[..., variants]}
            if problem.lever == "repairs":
                drawn = believed[:, draws % believed.shape[1]]
                values[_CREDIBILITY] = np.where(is_repaired[:, variants], deserved, drawn)
            elif problem.lever == "seeds" or inputs is None:
                values[_SEEDS] = 1.0 * (problem.is_seed[:, None] | marks[:, variants])
            return values

        return sample.rates_of_variants(
            scenario, policy, problem.goal, problem.steps, count=len(plans), vary=vary
        )


def _edited(plan: SearchPlan, people: Sequence[int] | np.ndarray, **fields: float) -> SearchPlan:
    """A copy in which these people have other values."""
    edited = plan.copy()
    for name, value in fields.items():
        edited[name][people] = value
    return edited
