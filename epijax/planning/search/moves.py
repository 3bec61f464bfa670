"""The random edits that the annealer proposes.

A move passes a mark to someone else, or else adds, changes, drops or passes on an offer. The moves
are the same for all kinds of offer. The kinds differ in how often each is tried, and in how the
amounts of a new offer are drawn. Those lean on what the person lacks in one of the draws, since an
amount drawn blindly would mostly be too little or too much.
"""

import math
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner, int64
from epijax.planning.search.adoption import Record
from epijax.planning.search.cascade import MOST_EDITS_PER_MOVE, Cascade, share_at
from epijax.planning.search.inputs import OFFER, OfferKind
from epijax.planning.search.sampling import (
    PersonSet,
    below,
    between,
    person_set,
    uniform,
)

if TYPE_CHECKING:
    from epijax.planning.search.state import SearchState


class Move(IntEnum):
    """What happens to the offer of a random holder."""

    ADD = 0  # anyone gets an offer too
    ADD_FOR_LISTENER = 1
    CHANGE = 2
    DROP = 3
    PASS_TO_ANYONE = 4
    PASS_TO_LISTENER = 5
    PASS_TO_LISTENERS_LISTENER = 6


# The chance of each `Move`, in its order.
_MOVE_CHANCES = {
    OfferKind.SHORTFALL: (0.35, 0.00, 0.15, 0.15, 0.15, 0.13, 0.07),
    OfferKind.FIXED: (0.20, 0.00, 0.30, 0.15, 0.15, 0.13, 0.07),
    OfferKind.RISING: (0.25, 0.07, 0.40, 0.10, 0.10, 0.08, 0.00),
}
_NOBODY = -1
_MARK_MOVE_CHANCE = 0.25
_REPAIR_LAPSE_CHANCE = 0.05  # a repair can do harm, whereas a seed cannot
_EARLIEST_START_CHANCE = 0.7  # that a shortfall offer starts as early as it can at its price
_DEEPEST_CUT_CHANCE = 0.15  # that a new amount is all that the person may be offered
_NUDGE_CHANCE = 0.8  # that an offer is changed a little, and not drawn anew
_FIXED_NUDGE = 0.1  # the most by which a fixed cut then changes
_LEAST_RISING_NUDGE = 0.04  # of the cut on offer, however little noise there is
_WAITING_CHANCE = 0.4  # that a new rising offer waits for the step that it was drawn for
_SAFE_LEAD = 1e-4  # which persuades in float32 too, where the threshold is known

# The draw that decides to nudge a rising offer also picks the number to nudge, by the first of
# these edges that it is below. From the last edge up to `_NUDGE_CHANCE`, it picks the start.
_CUT_NUDGE_EDGE = 0.25
_FIRST_LEAD_NUDGE_EDGE = 0.5
_RISE_NUDGE_EDGE = 0.62


class Mover(NamedTuple):
    """What one chain's moves of offers choose from."""

    stream: np.ndarray  # of random numbers
    move_edges: np.ndarray  # (moves,) the running sum of their chances
    payable: np.ndarray  # the people who may be offered anything
    holders: PersonSet  # of an offer
    has_step_cap: bool  # without one, paying a fixed amount later cannot help
    noise_scales: np.ndarray | None  # (people,) for rising offers; None for the other kinds
    edits: np.ndarray  # (MOST_EDITS_PER_MOVE,) of OFFER: the latest proposal


class Marker(NamedTuple):
    """What one chain's moves of marks choose from."""

    markable: np.ndarray  # the people who may be marked
    holders: PersonSet  # of a mark
    community: np.ndarray  # (people,)
    quota: np.ndarray  # (communities,) of marks
    chance: float  # that a move is one of a mark


def new_mover(state: "SearchState", stream: np.ndarray) -> Mover:
    """A mover that starts from the state's present plan."""
    cascade = state.cascade
    running_sum = np.cumsum(_MOVE_CHANCES[state.kind])
    noise_scales = np.full(len(cascade.people), state.population.noise_scale, float)
    return Mover(
        stream=stream,
        move_edges=running_sum / running_sum[-1],
        payable=np.flatnonzero(cascade.people["deepest_cut"] > 0),
        holders=person_set(cascade.offers["cut"] > 0),
        has_step_cap=state.has_step_cap,
        noise_scales=noise_scales if state.kind == OfferKind.RISING else None,
        edits=np.zeros(MOST_EDITS_PER_MOVE, OFFER),
    )


def new_marker(state: "SearchState") -> Marker | None:
    """A marker that starts from the state's present plan, or None if nobody can be marked."""
    cascade = state.cascade
    marks = state.marks
    if marks.limit == 0 or not marks.is_eligible.any():
        return None
    community, quota = marks.quotas
    return Marker(
        markable=np.flatnonzero(marks.is_eligible & (quota > 0)[community]),
        holders=person_set(cascade.offers["marked"]),
        community=community,
        quota=quota,
        chance=_MARK_MOVE_CHANCE if cascade.people["deepest_cut"].any() else 1.0,
    )


@inner
def propose_mark(cascade: Cascade, mover: Mover, marker: Marker) -> int:
    """Give someone a mark of their community. It may be unused, or be taken from its holder.

    Like `propose_offer`, it writes into `mover.edits`, and returns how many: 0, 1 or 2.
    """
    heir = marker.markable[below(mover.stream, len(marker.markable))]
    if cascade.offers[heir].marked:
        return 0
    edit_count = 0
    community = marker.community[heir]
    holder = _holder_of(marker, community, below(mover.stream, marker.quota[community]))
    if holder != _NOBODY:
        mover.edits[0] = cascade.offers[holder]
        mover.edits[0].marked = False
        edit_count = 1
    if cascade.terms.marks_are_repairs and uniform(mover.stream) < _REPAIR_LAPSE_CHANCE:
        return edit_count
    mover.edits[edit_count] = cascade.offers[heir]
    mover.edits[edit_count].marked = True
    return edit_count + 1


@inner
def _holder_of(marker: Marker, community: int, mark: int) -> int:
    """Who holds the mark of this number among a community's own."""
    for place in range(marker.holders.size[0]):
        holder = int64(marker.holders.order[place])
        if marker.community[holder] == community:
            if mark == 0:
                return holder
            mark -= 1
    return _NOBODY


@inner
def propose_offer(cascade: Cascade, mover: Mover, noise_scales: np.ndarray | None) -> int:
    """Draw a holder and a `Move`. With no holders, the only move is to add an offer.

    It writes into `mover.edits`, and returns how many: 0, 1 or 2. The mover's `noise_scales` come
    as an argument, since only then does Numba leave out the rising offers' code if they are None.
    """
    stream = mover.stream
    recipient = mover.payable[below(stream, len(mover.payable))]
    edit_count = 0
    if mover.holders.size[0] > 0:
        holder = mover.holders.order[below(stream, mover.holders.size[0])]
        chance = uniform(stream)
        move = 0
        while chance >= mover.move_edges[move]:
            move += 1
        keeps_offer = move == Move.ADD or move == Move.ADD_FOR_LISTENER or move == Move.CHANGE
        if not keeps_offer:
            mover.edits[0] = cascade.offers[holder]
            mover.edits[0].cut = 0.0
            edit_count = 1
        if move == Move.DROP:
            return edit_count
        if move != Move.ADD and move != Move.PASS_TO_ANYONE:
            nearby = holder
            if move != Move.CHANGE:
                nearby = _draw_listener(cascade, nearby, stream)
            if move == Move.PASS_TO_LISTENERS_LISTENER:
                nearby = _draw_listener(cascade, nearby, stream)
            if cascade.people[nearby].deepest_cut > 0:
                recipient = nearby

    mover.edits[edit_count] = cascade.offers[recipient]
    offer = mover.edits[edit_count]
    draw = below(stream, len(cascade.adopters))
    if noise_scales is not None:
        _vary_rising_offer(cascade, offer, draw, noise_scales[recipient], stream)
    elif not _vary_payment(cascade, offer, draw, mover):
        return edit_count
    return edit_count + 1


@inner
def _draw_listener(cascade: Cascade, speaker: int, stream: np.ndarray) -> int:
    """One of someone's listeners, or they themselves if they have none."""
    first_tie = int64(cascade.first_tie[speaker])
    audience = cascade.first_tie[speaker + 1] - first_tie
    return cascade.listener[first_tie + below(stream, audience)] if audience else speaker


@inner
def _vary_payment(cascade: Cascade, offer: Record, draw: int, mover: Mover) -> bool:
    """Give a shortfall or fixed offer a new start and cut, unless it would come too late."""
    terms = cascade.terms
    stream = mover.stream
    traits = cascade.people[offer.person]
    outcome = cascade.outcomes[offer.person, draw]

    # A new offer has to bring their adoption forward: a decision at step s shows at s + 1.
    latest_start = terms.last_step if offer.cut > 0 else min(terms.last_step, outcome.step - 2)
    if latest_start < terms.first_step:
        return False
    start = terms.first_step + below(stream, latest_start - terms.first_step + 1)

    if terms.kind == OfferKind.SHORTFALL:
        if uniform(stream) < _EARLIEST_START_CHANCE:
            # At the same share, an earlier step costs the same and leaves more time.
            while start > terms.first_step and cascade.arrivals[offer.person, draw, start] == 0:
                start -= 1
        offer.start = start
        offer.cut = traits.deepest_cut
        return True

    chance = uniform(stream)
    if chance < _DEEPEST_CUT_CHANCE:
        cut = traits.deepest_cut
    elif offer.cut > 0 and chance < _NUDGE_CHANCE:
        cut = offer.cut + between(stream, -_FIXED_NUDGE, _FIXED_NUDGE)
    else:
        shortfall = outcome.threshold - share_at(cascade, offer.person, draw, start)
        cut = shortfall + 1.001 * traits.margin  # a little over, so that rounding cannot undo it
    offer.start = start if mover.has_step_cap else terms.first_step
    offer.cut = min(max(cut, 0.0), traits.deepest_cut)
    return True


@inner
def _vary_rising_offer(
    cascade: Cascade, offer: Record, draw: int, scale: float, stream: np.ndarray
) -> None:
    """Nudge one of a rising offer's four numbers, or draw all anew, on the `scale` of the noise."""
    traits = cascade.people[offer.person]
    last_step = cascade.terms.last_step
    chance = uniform(stream)

    if offer.cut > 0 and chance < _NUDGE_CHANCE:
        nudge = between(stream, -1.0, 1.0)
        if chance < _CUT_NUDGE_EDGE:
            offer.cut += max(2 * scale, _LEAST_RISING_NUDGE) * nudge
        elif chance < _FIRST_LEAD_NUDGE_EDGE:
            offer.first_lead = max(offer.first_lead, traits.highest_lead) + 1.5 * scale * nudge
        elif chance < _RISE_NUDGE_EDGE:
            offer.rise *= math.exp(nudge)
        else:
            offer.start = min(max(offer.start + math.floor(3 * nudge + 0.5), 0), last_step)
    else:
        # Aim at a step before they adopt in this draw, and more often at an early one.
        open_steps = min(cascade.outcomes[offer.person, draw].step, last_step + 1)
        step = int(uniform(stream) ** 1.5 * open_steps)
        share = share_at(cascade, offer.person, draw, step)

        least_useful_lead = traits.highest_lead + 0.5 * scale
        offer.first_lead = max(scale * between(stream, -2.0, 2.0), least_useful_lead) + _SAFE_LEAD
        offer.rise = scale * between(stream, 0.5, 2.5)
        offer.start = step if uniform(stream) < _WAITING_CHANCE else 0
        if share == 0 or uniform(stream) < _DEEPEST_CUT_CHANCE:
            offer.cut = traits.deepest_cut
        else:
            first_instalment = traits.mean_threshold - share + offer.first_lead
            offer.cut = first_instalment + 1e-6 + scale * between(stream, 0.0, 5.0)
    offer.cut = min(max(offer.cut, 0.0), traits.deepest_cut)
