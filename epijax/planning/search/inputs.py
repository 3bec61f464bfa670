"""The plain arrays that describe a search. They say nothing of rules, or of where draws come from.

Step s is the decision that is taken on the adoption at s, and that shows at s + 1. A *cut* is an
amount that is taken off someone's resistivity. A *mark* seeds someone, or repairs their
credibility. Money should be in units of about one cut, for which the annealer is tuned.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from epijax.engine.kernels.ties import WEIGHT_SCALE, lay_out_ties, speaker_order
from epijax.model.policies import OVERPAYMENT
from epijax.planning.quotas import Quotas


class OfferKind(IntEnum):
    """How the offers of a plan turn into payments. `adoption` explains each kind."""

    SHORTFALL = 0
    FIXED = 1
    RISING = 2


# A plan is an array of these, with an entry for each person in order. An edit is a single one.
OFFER = np.dtype(
    [
        ("person", "i8"),
        ("cut", "f8"),  # the most that is on offer; 0 for no offer
        ("start", "i8"),  # the first step at which the offer stands
        ("first_lead", "f8"),  # of a rising offer: the lead that its first instalment buys
        ("rise", "f8"),  # of a rising offer: the lead that it adds after each refusal
        ("marked", "?"),
    ],
    align=True,
)


class WeightedTies(NamedTuple):
    """The layout of `TiesBySpeaker`, with a row of weights for each draw of the bias."""

    first_tie: np.ndarray  # (people + 1,)
    listener: np.ndarray  # (ties,)
    weight: np.ndarray  # (1 or draws, ties)
    repaired_weight: np.ndarray  # (ties,) the weight once the speaker is repaired

    def heard(self, speaking: np.ndarray) -> np.ndarray:
        """(people, 1 or draws) the weight that each person hears from a (people,) mask."""
        is_spoken = np.repeat(speaking, np.diff(self.first_tie))
        sums = [np.bincount(self.listener, row * is_spoken, len(speaking)) for row in self.weight]
        return np.stack(sums, axis=1)


def weigh_ties(
    speakers: np.ndarray,
    listeners: np.ndarray,
    attention: np.ndarray,
    people: int,
    repaired_attention: np.ndarray | None = None,
) -> WeightedTies:
    """Lay out the ties for a search.

    Args:
        speakers: (ties,) positions.
        listeners: (ties,) positions.
        attention: (ties,) or (draws, ties): each tie's weight times its speaker's credibility.
        people: How many there are.
        repaired_attention: (ties,) the attention once the speaker is repaired, if anyone can be.
    """
    order = speaker_order(speakers)
    attention = np.atleast_2d(np.asarray(attention, float))
    ties = lay_out_ties(speakers, listeners, attention[0], people)
    believed = attention[:, order]
    repaired = believed[0] if repaired_attention is None else np.asarray(repaired_attention)[order]

    # A repair mixes the rows, so they share a scale: WEIGHT_SCALE is the most that one can hear.
    most = np.bincount(ties.listener, np.maximum(believed.max(axis=0), repaired), people)
    scale = WEIGHT_SCALE / np.where(most > 0, most, 1)[ties.listener]
    return WeightedTies(
        first_tie=ties.first_tie,
        listener=ties.listener,
        weight=np.ascontiguousarray(np.ceil(believed * scale), np.int32),
        repaired_weight=np.ceil(repaired * scale).astype(np.int32),
    )


class Population(NamedTuple):
    """(people,) arrays. `shift`, `noise_scale` and `highest_lead` matter to rising offers alone."""

    resistivity: np.ndarray
    has_adopted: np.ndarray  # at step 0
    rate: np.ndarray  # money per unit of cut
    deepest_cut: np.ndarray  # the most that they may be offered
    shift: np.ndarray | float = 0.0  # their mean threshold less their resistivity
    noise_scale: np.ndarray | float = 0.0  # about how far their threshold is from its mean
    highest_lead: np.ndarray | float = 0.0  # at which they have held out before step 0
    is_immovable: np.ndarray | bool = False  # they hold out even with no resistivity left


def full_cut(resistivity: np.ndarray) -> np.ndarray:
    """The cut that leaves no resistivity, with a margin for rounding."""
    return np.asarray(resistivity, float) * (1 + OVERPAYMENT)


class DrawnThresholds(NamedTuple):
    """What differs between the draws. The second array may be anything that broadcasts."""

    thresholds: np.ndarray  # (people, draws) the share at which they adopt without a cut
    spontaneous_steps: np.ndarray | float = math.inf  # at which they would adopt by themselves


class SpendGap(NamedTuple):
    """A limit on how far the groups' spend per head may differ, at any step.

    Its arrays have an entry for each group of the goal, and none for everyone.
    """

    width: float
    heads: np.ndarray  # the members among whom a group's spend is divided; 0 if it does not count
    spent: np.ndarray  # on those members, before step 0


class SpendLimits(NamedTuple):
    """Limits on money. The first two are infinite where none is set."""

    budget: float
    step_cap: np.ndarray  # (horizon,) the most to pay at each step; 0 before payments can start
    gap: SpendGap | None = None  # Numba compiles no code for it if it is None


class Marks(NamedTuple):
    """People are seeded or repaired at no cost, up to their communities' quotas."""

    quotas: Quotas
    is_eligible: np.ndarray  # (people,)
    are_repairs: bool

    @property
    def limit(self) -> int:
        """The number of marks in all."""
        return int(self.quotas.marks.sum())
