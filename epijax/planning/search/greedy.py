"""Plans of shortfall offers that are built one decision at a time, without annealing.

They are baselines, and starts for the chains. Each function leaves its plan loaded in the state.
"""

import math

import numpy as np

from epijax.planning.goal import ADOPTION_WEIGHT
from epijax.planning.search.score import PlanScore
from epijax.planning.search.state import SearchState

# A round tries every candidate. On a large network it then takes several, to save rounds.
_PEOPLE_PER_PICK = 500
_LEAST_MARKING_ROUNDS = 20
_LEAST_COST = 1e-9  # which stands in for a cost of 0 or less


def greedy_plan(state: SearchState) -> np.ndarray:
    """Take the marks with the best gain, and then the offers with the best gain per cost."""
    score = state.load(state.empty_plan())
    picks = math.ceil(len(state.population.resistivity) / _PEOPLE_PER_PICK)
    score = _add_best_marks(state, score, picks)
    _add_best_offers(state, score, picks)
    return state.current_plan()


def degree_plan(state: SearchState) -> np.ndarray:
    """Mark, and then convert as early as the caps allow, those with the most listeners."""
    audiences = np.diff(state.ties.first_tie).astype(int)
    by_audience = np.argsort(-audiences, kind="stable")
    markable = by_audience[state.marks.is_eligible[by_audience]]
    plan = state.empty_plan()
    plan["marked"][state.marks.quotas.those_who_fit(markable, plan["marked"])] = True
    state.load(plan)
    offers = _useful_offers(state)
    order = np.argsort(-audiences[offers["person"]], kind="stable")
    return plan_in_order(state, plan, offers[order])


def plan_in_order(state: SearchState, start: np.ndarray, offers: np.ndarray) -> np.ndarray:
    """Add to a plan each of these offers that comes in time and fits, until a target is met."""
    score = state.load(start)
    cascade = state.cascade
    look_ahead = 1  # offers that are tried in one call. Once money is short, most do not fit.
    while len(offers) and not _meets_target(state, score):
        edits = offers[:look_ahead].copy()
        people = edits["person"]
        edits["marked"] = cascade.offers["marked"][people]
        comes_in_time = edits["start"] + 1 < cascade.outcomes["step"][people, 0]
        useful = np.flatnonzero(comes_in_time & (cascade.offers["cut"][people] == 0))
        fitting = useful[state.is_affordable(state.try_each(edits[useful]))]
        if len(fitting):
            score = state.apply(edits[fitting[:1]])
        offers = offers[fitting[0] + 1 if len(fitting) else look_ahead :]
        look_ahead = 1 if len(fitting) else 2 * look_ahead
    return state.current_plan()


def _add_best_marks(state: SearchState, score: PlanScore, picks: int) -> PlanScore:
    quotas = state.marks.quotas
    while True:
        plan = state.current_plan()
        marks_left = state.marks.limit - plan["marked"].sum()
        edits = plan[state.marks.is_eligible & quotas.has_room(plan["marked"])]
        if len(edits) == 0:
            return score
        edits["marked"] = True
        by_gain = np.argsort(-_gains(score, state.try_each(edits)), kind="stable")
        taken = min(picks, math.ceil(marks_left / _LEAST_MARKING_ROUNDS))
        chosen = quotas.those_who_fit(edits["person"][by_gain], plan["marked"])[:taken]
        score = state.apply(edits[np.searchsorted(edits["person"], chosen)])


def _add_best_offers(state: SearchState, score: PlanScore, picks: int) -> None:
    while not _meets_target(state, score):
        offers = _useful_offers(state)
        ratios = _gains_per_cost(state, score, offers)
        best = np.argsort(-ratios, kind="stable")[:picks]
        best = best[ratios[best] > 0]
        if len(best) == 0:
            return
        for index in best:
            edit = offers[index : index + 1]
            # Earlier picks of this round may have taken its gain.
            if _gains_per_cost(state, score, edit)[0] >= ratios[index] / 2:
                score = state.apply(edit)
            if _meets_target(state, score):
                return


def _useful_offers(state: SearchState) -> np.ndarray:
    """Every offer that could make someone adopt sooner, by person and then by step."""
    deepest_cut = state.population.deepest_cut
    steps = np.arange(state.terms.first_step, state.terms.last_step + 1)
    is_useful = (steps[None] + 1 < state.adoption_steps) & (deepest_cut > 0)[:, None]
    if not state.has_step_cap:
        # At the same share, an earlier step costs the same and leaves more time.
        share_rises = state.cascade.arrivals[:, 0, steps] > 0
        is_useful &= share_rises | (steps == state.terms.first_step)[None]
    people, places = np.nonzero(is_useful)
    offers = state.current_plan()[people]
    offers["cut"] = deepest_cut[people]
    offers["start"] = steps[places]
    return offers


def _gains(old: PlanScore, new: PlanScore) -> np.ndarray:
    return np.asarray(new.value - old.value + ADOPTION_WEIGHT * (new.adoption - old.adoption))


def _gains_per_cost(state: SearchState, old: PlanScore, offers: np.ndarray) -> np.ndarray:
    """(offers,) which is 0 for those that break a limit."""
    new = state.try_each(offers)
    ratios = _gains(old, new) / np.maximum(new.spend - old.spend, _LEAST_COST)
    return np.where(state.is_affordable(new), ratios, 0)


def _meets_target(state: SearchState, score: PlanScore) -> bool:
    return state.goal.target is not None and score.value >= 0
