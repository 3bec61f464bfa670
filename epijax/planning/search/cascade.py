"""Who adopts when under a plan, in each draw, kept up to date through edits that can be undone.

Simulating a whole run for each edit would be far too slow. So the cascade keeps each person's
adoption step in each draw, and their *arrivals*: the weight of their ties that adopts at each step.
The arrivals and their own offer are all that their step depends on. An edit then goes like this:

1. Put the edited person in a queue, and after a repair their listeners too.
2. Take someone from the queue, and work out their step from their arrivals.
3. If it has changed, move their weight in each listener's arrivals from the old step to the new
   one, and queue the listeners who could notice. Go on from 2 until the queue is empty.

A step depends only on earlier steps, so there is one consistent outcome, and any order of visits
ends at it. It is the outcome that `simulate` would give. An edit costs time in proportion to the
people whom it reaches, and not to the size of the network.

The first change of each outcome is written to a log. `finish` then forgets the log, or plays it
back. Weights are whole numbers, so undoing leaves no rounding error behind.
"""

from typing import NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner, int64
from epijax.planning.search.adoption import Record, Terms, adopts, cut_after_payment, lead_at
from epijax.planning.search.inputs import OfferKind

MOST_EDITS_PER_MOVE = 2
# Work is counted and not timed, so that no result depends on the machine. A unit is about one tie.
_WORK_PER_VISIT = 4

OLD_OUTCOME = np.dtype(
    [("paid_cut", "f8"), ("person", "i4"), ("draw", "i4"), ("step", "i4"), ("paid_at", "i4")]
)
COUNTS = np.dtype([("old_offers", "i8"), ("old_outcomes", "i8"), ("work", "i8")])


class Cascade(NamedTuple):
    """One plan in several draws. The groups are the rows of the goal, and the last is everyone."""

    # These never change.
    terms: Terms
    first_tie: np.ndarray  # as in `WeightedTies`, like the next three
    listener: np.ndarray
    weight: np.ndarray
    repaired_weight: np.ndarray
    members: np.ndarray  # (people, groups) of 0 or 1
    people: np.ndarray  # (people,) of PERSON

    # The plan, and what follows from it.
    offers: np.ndarray  # (people,) of OFFER
    outcomes: np.ndarray  # (people, draws) of OUTCOME
    arrivals: np.ndarray  # (people, draws, horizon + 2); the last place, for never, is not read
    adopters: np.ndarray  # (draws, groups) at the horizon
    spend: np.ndarray  # (groups, horizon) the mean over the draws; without a gap, only the last row

    # Room to work in, since kernels allocate nothing.
    queue: np.ndarray  # (people + 1,) a ring buffer
    old_offers: np.ndarray  # (MOST_EDITS_PER_MOVE,) of OFFER: the log
    old_outcomes: np.ndarray  # (people * draws,) of OLD_OUTCOME: the log
    counts: Record  # of COUNTS: the lengths of the logs, and the work done


@inner
def edit(cascade: Cascade, offer: Record) -> None:
    """Give someone a new `OFFER`. Nobody responds until `follow_edits`."""
    cascade.old_offers[cascade.counts.old_offers] = cascade.offers[offer.person]
    cascade.counts.old_offers += 1
    _set_offer(cascade, offer)


@inner
def follow_edits(cascade: Cascade, draw: int) -> None:
    """Bring one draw up to date with all edits since `finish`."""
    tail = int64(0)
    for old_offer in cascade.old_offers[: cascade.counts.old_offers]:
        person = old_offer.person
        tail = _enqueue(cascade, person, draw, tail)
        if _changes_weights(cascade, old_offer):
            for tie in range(cascade.first_tie[person], cascade.first_tie[person + 1]):
                tail = _enqueue(cascade, int64(cascade.listener[tie]), draw, tail)
    _propagate(cascade, draw, tail)


@inner
def finish(cascade: Cascade, keeps: bool) -> None:
    """Keep or undo all edits since the last call."""
    if not keeps:
        for index in range(cascade.counts.old_offers - 1, -1, -1):
            _set_offer(cascade, cascade.old_offers[index])
    for index in range(cascade.counts.old_outcomes):
        old = cascade.old_outcomes[index]
        person, draw = int64(old.person), int64(old.draw)
        if not keeps:
            _set_payment(cascade, person, draw, old.paid_cut, int64(old.paid_at))
            _set_step(cascade, person, draw, int64(old.step))
        cascade.outcomes[person, draw].is_logged = False
    cascade.counts.old_offers = 0
    cascade.counts.old_outcomes = 0


@inner
def share_at(cascade: Cascade, person: int, draw: int, step: int) -> float:
    """The part of someone's attention that goes to those who have adopted by a step."""
    heard = 0
    for earlier in range(step + 1):
        heard += cascade.arrivals[person, draw, earlier]
    return heard / max(cascade.outcomes[person, draw].total_weight, 1)


@inner
def _propagate(cascade: Cascade, draw: int, tail: int) -> None:
    """Visit the people in the queue up to `tail`, and everyone whom their changes reach."""
    head = 0
    while head != tail:
        person = cascade.queue[head]
        head = head + 1 if head + 1 < len(cascade.queue) else 0
        outcome = cascade.outcomes[person, draw]
        outcome.is_queued = False

        old_step = outcome.step
        step, paid_cut, paid_at = _respond(cascade, person, draw)
        cascade.counts.work += _WORK_PER_VISIT + step // 2
        if step == old_step and paid_cut == outcome.paid_cut and paid_at == outcome.paid_at:
            continue
        _log(cascade, person, draw)
        _set_payment(cascade, person, draw, paid_cut, paid_at)
        if step == old_step:
            continue
        _set_step(cascade, person, draw, step)

        # A listener does not notice what changes once they have adopted, or at the horizon.
        first_change = min(step, old_step)
        for tie in range(cascade.first_tie[person], cascade.first_tie[person + 1]):
            listener = int64(cascade.listener[tie])
            if first_change < min(cascade.outcomes[listener, draw].step, cascade.terms.horizon):
                tail = _enqueue(cascade, listener, draw, tail)


@inner
def _respond(cascade: Cascade, person: int, draw: int) -> tuple[int, float, int]:
    """Someone's `step`, `paid_cut` and `paid_at`, from their arrivals and their offer."""
    terms = cascade.terms
    traits = cascade.people[person]
    offer = cascade.offers[person]
    outcome = cascade.outcomes[person, draw]
    if outcome.spontaneous_step == 0 or (offer.marked and not terms.marks_are_repairs):
        return 0, 0.0, 0

    heard = 0
    if offer.cut == 0:
        # Most people have no offer. For them `adopts` comes down to one comparison of weights.
        needed = max(outcome.threshold * outcome.total_weight, 1.0)
        for step in range(outcome.spontaneous_step - 1):
            heard += cascade.arrivals[person, draw, step]
            if heard >= needed:
                return step + 1, 0.0, 0
        return outcome.spontaneous_step, 0.0, 0

    share_per_weight = 1 / max(outcome.total_weight, 1)
    adoption_step = terms.horizon + 1
    highest_lead = traits.highest_lead
    cut = 0.0
    paid_at = 0
    for step in range(terms.horizon):
        heard += cascade.arrivals[person, draw, step]
        share = heard * share_per_weight
        new_cut = cut_after_payment(terms, traits, outcome, offer, step, share, cut, highest_lead)
        acting_cut = cut if terms.has_lag else new_cut
        if new_cut > cut:
            cut = new_cut
            paid_at = step
        if adopts(traits, outcome, step, share, acting_cut):
            adoption_step = step + 1
            break
        highest_lead = max(highest_lead, lead_at(traits, share, acting_cut))
    if terms.kind == OfferKind.FIXED:  # `_set_offer` has charged for it
        return adoption_step, 0.0, 0
    return adoption_step, cut, paid_at


@inner
def _enqueue(cascade: Cascade, person: int, draw: int, tail: int) -> int:
    """Add someone to the queue unless they are in it, and return its new tail."""
    outcome = cascade.outcomes[person, draw]
    if outcome.is_queued:
        return tail
    outcome.is_queued = True
    cascade.queue[tail] = person
    return tail + 1 if tail + 1 < len(cascade.queue) else 0


@inner
def _log(cascade: Cascade, person: int, draw: int) -> None:
    """Note an outcome before its first change."""
    outcome = cascade.outcomes[person, draw]
    if outcome.is_logged:
        return
    outcome.is_logged = True
    old = cascade.old_outcomes[cascade.counts.old_outcomes]
    cascade.counts.old_outcomes += 1
    old.person = person
    old.draw = draw
    old.step = outcome.step
    old.paid_cut = outcome.paid_cut
    old.paid_at = outcome.paid_at


@inner
def _set_step(cascade: Cascade, person: int, draw: int, step: int) -> None:
    """Change an adoption step, and with it the listeners' arrivals and the count of adopters."""
    outcome = cascade.outcomes[person, draw]
    old_step = outcome.step
    if step == old_step:
        return
    outcome.step = step

    is_repaired = cascade.terms.marks_are_repairs and cascade.offers[person].marked
    weight = cascade.repaired_weight if is_repaired else cascade.weight[_weight_row(cascade, draw)]
    first_tie, end_tie = cascade.first_tie[person], cascade.first_tie[person + 1]
    for tie in range(first_tie, end_tie):
        cascade.arrivals[cascade.listener[tie], draw, old_step] -= weight[tie]
        cascade.arrivals[cascade.listener[tie], draw, step] += weight[tie]
    cascade.counts.work += end_tie - first_tie

    gained = int(step <= cascade.terms.horizon) - int(old_step <= cascade.terms.horizon)
    if gained:
        for group in range(cascade.members.shape[1]):
            cascade.adopters[draw, group] += gained * cascade.members[person, group]


@inner
def _set_payment(cascade: Cascade, person: int, draw: int, paid_cut: float, paid_at: int) -> None:
    """Change what someone is paid in one draw, and with it the mean spend."""
    outcome = cascade.outcomes[person, draw]
    if paid_cut == outcome.paid_cut and paid_at == outcome.paid_at:
        return
    draws = len(cascade.adopters)
    _charge(cascade, person, int64(outcome.paid_at), -outcome.paid_cut / draws)
    _charge(cascade, person, paid_at, paid_cut / draws)
    outcome.paid_cut = paid_cut
    outcome.paid_at = paid_at


@inner
def _set_offer(cascade: Cascade, offer: Record) -> None:
    """Replace an offer, with all that changes before anyone responds."""
    person = offer.person
    old = cascade.offers[person]
    if cascade.terms.kind == OfferKind.FIXED:
        _charge(cascade, person, min(old.start, cascade.terms.last_step), -old.cut)
        _charge(cascade, person, min(offer.start, cascade.terms.last_step), offer.cut)
    if _changes_weights(cascade, offer):
        sign = 1 if offer.marked else -1
        for draw in range(len(cascade.adopters)):
            believed_weight = cascade.weight[_weight_row(cascade, draw)]
            step = cascade.outcomes[person, draw].step
            for tie in range(cascade.first_tie[person], cascade.first_tie[person + 1]):
                gain = sign * (cascade.repaired_weight[tie] - believed_weight[tie])
                cascade.arrivals[cascade.listener[tie], draw, step] += gain
                cascade.outcomes[cascade.listener[tie], draw].total_weight += gain
    cascade.offers[person] = offer


@inner
def _charge(cascade: Cascade, person: int, step: int, cut: float) -> None:
    """Add the price of a cut to the spend at a step."""
    amount = cut * cascade.people[person].rate
    everyone = len(cascade.spend) - 1
    cascade.spend[everyone, step] += amount
    for group in range(everyone):
        cascade.spend[group, step] += amount * cascade.members[person, group]


@inner
def _changes_weights(cascade: Cascade, offer: Record) -> bool:
    """Whether this offer and the one that the person holds differ by a repair."""
    return cascade.terms.marks_are_repairs and offer.marked != cascade.offers[offer.person].marked


@inner
def _weight_row(cascade: Cascade, draw: int) -> int:
    """If the bias is not drawn, all draws share one row of weights."""
    return min(draw, len(cascade.weight) - 1)
