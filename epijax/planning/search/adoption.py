"""One person's decision at one step, and what their offer pays for it.

Someone adopts when the share of their attention that goes to adopters, plus their cut, reaches
their threshold. They must hear at least one adopter, unless the cut leaves them no resistivity or
their spontaneous step has come. An offer stands from its `start`, and is of one of three kinds:

- A *shortfall* offer knows the threshold. It pays just what the person lacks, as soon as that is
  no more than its `cut`.
- A *fixed* payment is its whole `cut`, whatever the threshold turns out to be.
- A *rising* offer learns about the threshold from refusals. It works with the person's *lead*,
  which is share + cut - mean threshold. It waits until it can afford a lead of `first_lead`, and
  buys that. At each step at which they hold out it buys `rise` more, until it has paid its `cut`.

Both `cascade` and `rollouts` are built on the functions here.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner
from epijax.planning.search.inputs import OfferKind

# An entry of a structured array, whose fields Numba reads and writes in place as attributes.
Record = Any

PERSON = np.dtype(
    [
        ("mean_threshold", "f8"),
        ("full_cut", "f8"),  # which leaves no resistivity
        ("margin", "f8"),  # the part of a cut that is not counted on, to be safe from rounding
        ("deepest_cut", "f8"),  # the most that they may be offered
        ("rate", "f8"),  # money per unit of cut
        ("highest_lead", "f8"),  # at which they have held out before step 0
    ]
)
# One person in one draw. The first two fields are drawn, and `cascade` keeps the rest up to date.
OUTCOME = np.dtype(
    [
        ("threshold", "f8"),
        ("spontaneous_step", "i2"),  # 0 if they start as an adopter; the horizon + 1 for never
        ("step", "i2"),  # of adoption, likewise
        ("total_weight", "i4"),  # of all whom they listen to
        ("paid_cut", "f8"),  # but for a fixed payment, which does not depend on the draw
        ("paid_at", "i2"),  # the step of the last instalment
        ("is_queued", "?"),
        ("is_logged", "?"),
    ],
    align=True,
)


class Terms(NamedTuple):
    """What holds for all the offers of a search."""

    kind: int  # an `OfferKind`. Numba would take a millisecond to type an enum, at every call.
    horizon: int  # the step at which adoption is counted
    first_step: int  # at which anything can be paid
    last_step: int  # at which a payment still acts in time
    has_lag: bool  # a payment acts on the next step's decision, and not on this one's
    marks_are_repairs: bool  # or else they are seeds


@inner
def adopts(person: Record, outcome: Record, step: int, share: float, cut: float) -> bool:
    """Whether a non-adopter decides at this step to adopt."""
    if step + 1 >= outcome.spontaneous_step or cut >= person.full_cut:
        return True
    return share > 0 and share + max(cut - person.margin, 0.0) >= outcome.threshold


@inner
def lead_at(person: Record, share: float, cut: float) -> float:
    """How far past their mean threshold someone is. If they hear nobody, a refusal says nothing."""
    return share + cut - person.mean_threshold if share > 0 else -math.inf


@inner
def cut_after_payment(
    terms: Terms,
    person: Record,
    outcome: Record,
    offer: Record,
    step: int,
    share: float,
    cut: float,
    highest_lead: float,
) -> float:
    """A non-adopter's whole cut once their offer has paid for this step.

    Args:
        terms: Of all offers.
        person: Their `PERSON`.
        outcome: Their `OUTCOME` in this draw, whose threshold only a shortfall offer looks at.
        offer: Their `OFFER`.
        step: The present step.
        share: The part of their attention that goes to adopters at this step.
        cut: What the offer has paid for at earlier steps.
        highest_lead: At which they have held out at earlier steps.
    """
    if cut >= offer.cut or step < max(offer.start, terms.first_step) or step > terms.last_step:
        return cut
    if terms.kind == OfferKind.FIXED:
        return offer.cut
    if terms.kind == OfferKind.SHORTFALL:
        # These offers are made only without noise, where the threshold is the resistivity. So the
        # full cut and the threshold coincide, but for their margins against rounding.
        shortfall = person.full_cut - share
        return shortfall if share < outcome.threshold and shortfall <= offer.cut else cut

    # The cut that gives a lead of 0. No cut but the full one moves someone who hears nobody.
    level_cut = person.mean_threshold - share if share > 0 else math.inf
    if min(level_cut + offer.first_lead, person.full_cut) > offer.cut:
        return cut
    if terms.has_lag:
        # This payment matters only if they refuse what they already have.
        highest_lead = max(highest_lead, lead_at(person, share, cut))
    wanted_lead = max(offer.first_lead, highest_lead + offer.rise)
    return max(cut, min(level_cut + wanted_lead, offer.cut))
