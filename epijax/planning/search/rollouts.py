"""Whole runs of rising offers, step by step, in each of which every limit holds.

The cascade pays every offer in full, so the annealer keeps the limits only on average over the
draws. A controller has to keep them in the one run that it meets. A rollout therefore does what the
controller will do: at each step it pays the instalments in turn until the money ends, and then
shrinks them to keep the gap between groups. That couples everyone to everyone, so a rollout cannot
be updated incrementally. It serves to choose between plans, and to search among few people.
"""

import math
from typing import NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner
from epijax.planning.search.adoption import adopts, cut_after_payment, lead_at
from epijax.planning.search.cascade import Cascade
from epijax.planning.search.inputs import SpendGap, SpendLimits
from epijax.planning.search.score import PlanScore, SearchGoal, score_plan

_PROGRESS_WEIGHT = 0.2  # in a plan's merit; the rest is its exact value
_THRIFT = 0.01  # people per unit of money, so that the cheaper of two equal plans wins
_ROUNDING = 1e-7  # the part of a payment by which it may pass the gap

# One person in the present run.
TRACK = np.dtype(
    [
        ("heard", "f8"),  # the share of their attention that goes to adopters
        ("cut", "f8"),  # before this step's instalment
        ("new_cut", "f8"),  # with it
        ("highest_lead", "f8"),  # at which they have held out
        ("step", "i8"),  # of adoption; the horizon + 1 for not yet
    ]
)
# One group's spend per head in the present run.
GROUP_SPEND = np.dtype(
    [
        ("before", "f8"),  # this step
        ("now", "f8"),  # at this step
        ("allowed_part", "f8"),  # of its members' instalments
    ]
)


class Rollouts(NamedTuple):
    """The arrays for one run in each draw of a cascade."""

    payment_order: np.ndarray  # those who have not adopted at step 0, in the order of their turns
    tie_share: np.ndarray  # (ties,) each tie's part of its listener's attention
    first_tracks: np.ndarray  # (people,) of TRACK, at step 0
    first_adopters: np.ndarray  # (groups,) at step 0
    group_spend: np.ndarray  # of GROUP_SPEND, for the groups of the `SpendGap`, if there is one

    # The results.
    adopters: np.ndarray  # (draws, groups) at the horizon
    spend: np.ndarray  # (1, horizon) the mean over the draws
    tracks: np.ndarray  # (people,) of TRACK, at the end of the last draw's run
    instalments: np.ndarray  # (horizon, people) the cuts that were paid for in that run


@inner
def roll_out(
    cascade: Cascade, offers: np.ndarray, goal: SearchGoal, limits: SpendLimits, rollouts: Rollouts
) -> PlanScore:
    """Fill in the results for these offers. It reads the cascade's draws, and not its plan.

    The `progress` of the score is the plan's *merit*, in people: mostly its exact value, with a
    little for progress and for thrift to break ties.
    """
    horizon = cascade.terms.horizon
    draws = len(rollouts.adopters)
    rollouts.spend[:] = 0
    for draw in range(draws):
        for person in rollouts.payment_order:
            rollouts.tracks[person] = rollouts.first_tracks[person]
        for group in range(len(rollouts.first_adopters)):
            rollouts.adopters[draw, group] = rollouts.first_adopters[group]

        money_left = limits.budget
        for step in range(horizon):
            allowance = min(money_left, limits.step_cap[step])
            _offer_instalments(cascade, offers, rollouts, draw, step, allowance)
            _keep_gap(cascade, limits.gap, rollouts, step)
            paid = _pay_and_decide(cascade, rollouts, draw, step)
            money_left -= paid
            rollouts.spend[0, step] += paid / draws
            _hear_new_adopters(cascade, rollouts, draw, step)
    cascade.counts.work += draws * len(offers) * (horizon + 2)

    score = score_plan(rollouts.adopters, rollouts.spend, goal, limits)
    exact = score.value * goal.people_per_value
    # Money paid at once counts twice, since waiting leaves room to learn and plan again.
    money = score.spend + rollouts.spend[0, 0]
    merit = (1 - _PROGRESS_WEIGHT) * exact + _PROGRESS_WEIGHT * score.progress - _THRIFT * money
    return PlanScore(
        value=score.value,
        progress=merit,
        adoption=score.adoption,
        spend=score.spend,
        excess=score.excess,
    )


@inner
def _offer_instalments(
    cascade: Cascade, offers: np.ndarray, rollouts: Rollouts, draw: int, step: int, allowance: float
) -> None:
    """Set each non-adopter's `new_cut` in turn, while the step's allowance lasts."""
    for person in rollouts.payment_order:
        if allowance <= 0:
            return
        track = rollouts.tracks[person]
        if track.step <= step or offers[person].cut <= track.cut:
            continue
        traits = cascade.people[person]
        wanted_cut = cut_after_payment(
            cascade.terms,
            traits,
            cascade.outcomes[person, draw],
            offers[person],
            step,
            track.heard,
            track.cut,
            track.highest_lead,
        )
        track.new_cut = min(wanted_cut, track.cut + allowance / traits.rate)
        allowance -= (track.new_cut - track.cut) * traits.rate


@inner
def _pay_and_decide(cascade: Cascade, rollouts: Rollouts, draw: int, step: int) -> float:
    """Pay the instalments, let each non-adopter decide, and return the money paid."""
    paid = 0.0
    for person in rollouts.payment_order:
        track = rollouts.tracks[person]
        instalment = track.new_cut - track.cut
        rollouts.instalments[step, person] = instalment
        if track.step <= step:
            continue
        traits = cascade.people[person]
        paid += instalment * traits.rate
        acting_cut = track.cut if cascade.terms.has_lag else track.new_cut
        track.cut = track.new_cut
        if adopts(traits, cascade.outcomes[person, draw], step, track.heard, acting_cut):
            track.step = step + 1
        track.highest_lead = max(track.highest_lead, lead_at(traits, track.heard, acting_cut))
    return paid


@inner
def _hear_new_adopters(cascade: Cascade, rollouts: Rollouts, draw: int, step: int) -> None:
    """Count those who decided at this step to adopt, and let their listeners hear them."""
    for person in rollouts.payment_order:
        if rollouts.tracks[person].step != step + 1:
            continue
        for tie in range(cascade.first_tie[person], cascade.first_tie[person + 1]):
            rollouts.tracks[cascade.listener[tie]].heard += rollouts.tie_share[tie]
        for group in range(cascade.members.shape[1]):
            rollouts.adopters[draw, group] += cascade.members[person, group]


@inner
def _keep_gap(cascade: Cascade, gap: SpendGap | None, rollouts: Rollouts, step: int) -> None:
    """Shrink this step's instalments until no group's spend per head is a gap ahead of another's.

    JAX rations the controller's real payments by the same two passes, in `model.rationing`.
    """
    if gap is None:
        return
    groups = rollouts.group_spend
    if step == 0:
        for group in range(len(groups)):
            groups[group].before = gap.spent[group] / max(gap.heads[group], 1)
    _add_up_groups(cascade, gap, rollouts)

    # First hold each group to the gap above the one that gets least.
    least = math.inf
    for group in range(len(groups)):
        if gap.heads[group] > 0:
            least = min(least, groups[group].before + groups[group].now)
    for spend in groups:
        room = max(least + gap.width - spend.before, 0.0)
        spend.allowed_part = room / spend.now if spend.now > room else 1.0
    _shrink_instalments(cascade, rollouts)
    _add_up_groups(cascade, gap, rollouts)

    # Where groups overlap, that also took from the last one. So shrink all alike to fit every pair.
    common_part = 1.0
    for ahead in groups:
        for group in range(len(groups)):
            behind = groups[group]
            room = max(gap.width - ahead.before + behind.before, 0.0) + _ROUNDING * ahead.now
            if gap.heads[group] > 0 and ahead.now - behind.now > room:
                common_part = min(common_part, room / (ahead.now - behind.now))
    for spend in groups:
        spend.allowed_part = common_part
        spend.before += common_part * spend.now
    _shrink_instalments(cascade, rollouts)


@inner
def _add_up_groups(cascade: Cascade, gap: SpendGap, rollouts: Rollouts) -> None:
    """Set each group's spend per head at this step, from the instalments."""
    groups = rollouts.group_spend
    for spend in groups:
        spend.now = 0.0
    for person in rollouts.payment_order:
        track = rollouts.tracks[person]
        if track.new_cut > track.cut:
            amount = (track.new_cut - track.cut) * cascade.people[person].rate
            for group in range(len(groups)):
                if cascade.members[person, group] and gap.heads[group] > 0:
                    groups[group].now += amount / gap.heads[group]


@inner
def _shrink_instalments(cascade: Cascade, rollouts: Rollouts) -> None:
    """Leave of each instalment the least part that any of the person's groups is allowed."""
    for person in rollouts.payment_order:
        track = rollouts.tracks[person]
        if track.new_cut > track.cut:
            part = 1.0
            for group in range(len(rollouts.group_spend)):
                if cascade.members[person, group]:
                    part = min(part, rollouts.group_spend[group].allowed_part)
            if part < 1 - _ROUNDING:
                track.new_cut = track.cut + part * (track.new_cut - track.cut)
