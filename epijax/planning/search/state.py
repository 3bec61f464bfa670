"""Python's side of the search: it lays the inputs out for the kernels, and holds one plan."""

import copy
from typing import NamedTuple

import numpy as np

from epijax.base.cores import usable_cores
from epijax.base.threads import in_threads
from epijax.model.policies import OVERPAYMENT
from epijax.planning.goal import Goal
from epijax.planning.quotas import Quotas
from epijax.planning.search.adoption import OUTCOME, PERSON, Terms
from epijax.planning.search.annealing import CAP_TOLERANCE, try_edits, try_rollouts
from epijax.planning.search.cascade import COUNTS, MOST_EDITS_PER_MOVE, OLD_OUTCOME, Cascade
from epijax.planning.search.inputs import (
    OFFER,
    DrawnThresholds,
    Marks,
    OfferKind,
    Population,
    SpendGap,
    SpendLimits,
    WeightedTies,
    full_cut,
)
from epijax.planning.search.rollouts import GROUP_SPEND, TRACK, Rollouts
from epijax.planning.search.score import PlanScore, search_goal

_LEAST_EDITS_PER_THREAD = 4000  # fewer take less time than a copy of the state


class RolledOut(NamedTuple):
    """What rising offers bring about when every limit holds in every draw."""

    score: PlanScore  # whose `progress` is the plan's merit
    adopters: np.ndarray  # (draws, groups) at the horizon
    instalments: np.ndarray  # (horizon, people) the cuts that are paid for in the last draw
    adoption_steps: np.ndarray  # (people,) in the last draw; the horizon + 1 for never


class SearchState:
    """One plan in several draws, which can be edited and scored. Call `load` first.

    A plan is an array of `OFFER` with an entry for each person. Edits are any entries of one.

    Args:
        kind: Of all offers.
        goal: Whose adoption counts, and how.
        ties: Who listens to whom.
        population: What is known of each person.
        draws: Each person's threshold and spontaneous step in each draw.
        limits: On money. They also set the horizon.
        marks: Who may be seeded or repaired. By default nobody.
        counted_draws: The worst draws, whose mean counts. By default all.
        has_lag: Whether an instalment of a rising offer acts only on the next step's decision.
    """

    def __init__(
        self,
        *,
        kind: OfferKind,
        goal: Goal,
        ties: WeightedTies,
        population: Population,
        draws: DrawnThresholds,
        limits: SpendLimits,
        marks: Marks | None = None,
        counted_draws: int | None = None,
        has_lag: bool = False,
    ) -> None:
        people, draw_count = draws.thresholds.shape
        self.kind = kind
        self.goal = goal
        self.ties = ties
        self.population = population
        self.marks = marks or Marks(
            Quotas.among_all(people, 0), is_eligible=np.zeros(people, bool), are_repairs=False
        )
        self.limits = _as_floats(limits)
        self._gap_groups = 0 if limits.gap is None else len(limits.gap.heads)
        self.search_goal = search_goal(goal, draw_count, counted_draws or draw_count)
        self._total_weight = ties.heard(np.ones(people, bool))

        horizon = len(limits.step_cap)
        self.terms = Terms(
            kind=int(kind),
            horizon=horizon,
            first_step=int((np.cumsum(limits.step_cap) == 0).sum()),
            last_step=horizon - 1 - int(has_lag),
            has_lag=bool(has_lag),
            marks_are_repairs=bool(self.marks.are_repairs),
        )
        traits = _traits(population, kind)
        self.cascade = Cascade(
            terms=self.terms,
            first_tie=ties.first_tie,
            listener=ties.listener,
            weight=ties.weight,
            repaired_weight=ties.repaired_weight,
            members=np.ascontiguousarray(goal.members.T, np.int8),
            people=traits,
            offers=self.empty_plan(),
            outcomes=_outcomes(draws, population.has_adopted, traits["full_cut"], horizon),
            arrivals=np.zeros((people, draw_count, horizon + 2), np.int32),
            adopters=np.zeros((draw_count, len(goal.sizes)), np.int64),
            spend=np.zeros((self._gap_groups + 1, horizon)),
            queue=np.zeros(people + 1, np.int64),
            old_offers=np.zeros(MOST_EDITS_PER_MOVE, OFFER),
            old_outcomes=np.zeros(people * draw_count, OLD_OUTCOME),
            counts=np.zeros(1, COUNTS)[0],
        )

    @property
    def has_step_cap(self) -> bool:
        """Whether any step after the first limits payments."""
        return bool(np.isfinite(self.limits.step_cap[1:]).any())

    @property
    def adoption_steps(self) -> np.ndarray:
        """(people, draws) under the present plan; the horizon + 1 for never."""
        return self.cascade.outcomes["step"].astype(int)

    def empty_plan(self) -> np.ndarray:
        """The plan that does nothing."""
        plan = np.zeros(len(self.population.resistivity), OFFER)
        plan["person"] = np.arange(len(plan))
        plan["start"] = 1
        return plan

    def current_plan(self) -> np.ndarray:
        """A copy of the plan that the state holds."""
        return self.cascade.offers.copy()

    def load(self, plan: np.ndarray) -> PlanScore:
        """Start afresh from a plan, and return its score."""
        cascade = self.cascade
        cascade.offers[:] = self.empty_plan()
        cascade.outcomes["step"] = self.terms.horizon + 1
        cascade.outcomes["total_weight"] = self._total_weight
        cascade.outcomes["paid_cut"] = 0
        cascade.outcomes["paid_at"] = 0
        cascade.arrivals[:] = 0
        cascade.adopters[:] = 0
        cascade.spend[:] = 0

        # Everyone else adopts only once they hear someone, and is visited then.
        may_start = (cascade.outcomes["spontaneous_step"] <= self.terms.horizon).any(axis=1)
        needs_visit = may_start | (plan["cut"] > 0) | plan["marked"]
        needs_visit[0] = True  # so that there is a score
        return self.apply(plan[needs_visit])

    def apply(self, edits: np.ndarray) -> PlanScore:
        """Make one edit or more for good, and return the score after the last."""
        return PlanScore(*self._scores(edits, keeps=True)[-1].tolist())

    def try_each(self, edits: np.ndarray) -> PlanScore:
        """The score that each edit alone would give, as (edits,) arrays. The plan stays."""
        threads = min(usable_cores(), len(edits) // _LEAST_EDITS_PER_THREAD)
        if threads <= 1:
            return PlanScore(*self._scores(edits, keeps=False).T)

        def on_a_copy(some_edits: np.ndarray) -> np.ndarray:
            return copy.deepcopy(self)._scores(some_edits, keeps=False)

        parts = in_threads(on_a_copy, np.array_split(edits, threads), threads)
        return PlanScore(*np.concatenate(list(parts)).T)

    def is_affordable(self, score: PlanScore) -> np.ndarray:
        """Whether a score, or each of several, keeps every limit."""
        return np.logical_and(score.excess <= CAP_TOLERANCE, score.spend <= self.limits.budget)

    def most_adoption(self) -> float:
        """The most adoption that any plan can have. It may load another plan."""
        people = self.cascade.people
        can_be_paid_off = (
            people["deepest_cut"] >= people["full_cut"]
        ) | self.population.has_adopted
        is_in_time = max(self.terms.first_step, 1) <= self.terms.last_step
        if self.marks.limit > 0 or (is_in_time and can_be_paid_off.all()):
            return 1.0
        lavish = self.empty_plan()
        lavish["cut"] = self.population.deepest_cut
        return self.load(lavish).adoption

    def as_fixed_payments(self, plan: np.ndarray) -> np.ndarray:
        """A plan whose cuts and starts are what it turns out to pay, and when. It loads `plan`."""
        self.load(plan)
        payments = plan.copy()
        if self.kind == OfferKind.SHORTFALL:
            payments["cut"] = self.cascade.outcomes["paid_cut"][:, 0]
            payments["start"] = self.cascade.outcomes["paid_at"][:, 0]
        payments["start"][payments["cut"] == 0] = 1
        return payments

    def roll_out(self, plan: np.ndarray) -> RolledOut:
        """Run rising offers in each draw with every limit enforced. This needs no `load`."""
        rollouts = self.new_rollouts(plan)
        return RolledOut(
            score=PlanScore(
                *try_rollouts(self.cascade, plan, self.search_goal, self.limits, rollouts)
            ),
            adopters=rollouts.adopters,
            instalments=rollouts.instalments,
            adoption_steps=rollouts.tracks["step"],
        )

    def new_rollouts(self, plan: np.ndarray) -> Rollouts:
        """The arrays for rolling out a plan, or plans like it."""
        has_adopted = self.population.has_adopted
        horizon = self.terms.horizon
        total_weight = np.maximum(self._total_weight[:, 0], 1)
        tracks = np.zeros(len(plan), TRACK)
        tracks["heard"] = self.ties.heard(has_adopted)[:, 0] / total_weight
        tracks["highest_lead"] = self.population.highest_lead
        tracks["step"] = np.where(has_adopted, 0, horizon + 1)
        # If the money ends, it has gone to the cheapest offers.
        by_cost = np.argsort(plan["cut"] * self.population.rate, kind="stable")
        return Rollouts(
            payment_order=by_cost[~has_adopted[by_cost]],
            tie_share=self.ties.weight[0] / total_weight[self.ties.listener],
            first_tracks=tracks,
            first_adopters=self.goal.members[:, has_adopted].sum(axis=1),
            group_spend=np.zeros(self._gap_groups, GROUP_SPEND),
            adopters=np.zeros_like(self.cascade.adopters),
            spend=np.zeros((1, horizon)),
            tracks=tracks.copy(),
            instalments=np.zeros((horizon, len(plan))),
        )

    def _scores(self, edits: np.ndarray, *, keeps: bool) -> np.ndarray:
        scores = np.zeros((len(edits), len(PlanScore._fields)))
        edits = np.ascontiguousarray(edits)
        try_edits(self.cascade, self.search_goal, self.limits, edits, keeps, scores)
        return scores


def _as_floats(limits: SpendLimits) -> SpendLimits:
    """Numba would compile the kernels again for each other type of number or array."""
    gap = limits.gap
    if gap is not None:
        gap = SpendGap(
            width=float(gap.width),
            heads=np.array(gap.heads, float),
            spent=np.array(gap.spent, float),
        )
    return SpendLimits(
        budget=float(limits.budget), step_cap=np.array(limits.step_cap, float), gap=gap
    )


def _traits(population: Population, kind: OfferKind) -> np.ndarray:
    """(people,) of `PERSON`."""
    resistivity = np.asarray(population.resistivity, float)
    traits = np.zeros(len(resistivity), PERSON)
    traits["mean_threshold"] = resistivity + population.shift
    traits["full_cut"] = np.where(population.is_immovable, np.inf, full_cut(resistivity))
    # A rising offer that just falls short rises again. Other payments get no second chance.
    traits["margin"] = 0 if kind == OfferKind.RISING else resistivity * OVERPAYMENT
    traits["deepest_cut"] = population.deepest_cut
    traits["rate"] = population.rate
    traits["highest_lead"] = population.highest_lead
    return traits


def _outcomes(
    draws: DrawnThresholds, has_adopted: np.ndarray, full_cuts: np.ndarray, horizon: int
) -> np.ndarray:
    """(people, draws) of `OUTCOME`, with the drawn fields filled in."""
    outcomes = np.zeros(draws.thresholds.shape, OUTCOME)
    outcomes["threshold"] = draws.thresholds
    outcomes["spontaneous_step"] = np.minimum(draws.spontaneous_steps, horizon + 1)
    outcomes["spontaneous_step"][full_cuts <= 0] = 1  # without resistivity, they adopt at once
    outcomes["spontaneous_step"][has_adopted] = 0
    return outcomes
