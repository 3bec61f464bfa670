"""The one layout of ties that the Numba kernels read: by speaker, with whole-number weights.

In a cascade only new adopters speak, so a kernel walks the ties of one speaker at a time:

    for tie in range(ties.first_tie[speaker], ties.first_tie[speaker + 1]):
        heard[ties.listener[tie]] += ties.weight[tie]

Whole numbers add and subtract exactly. A sum therefore does not depend on its order, and a change
that is undone leaves nothing behind. This module needs no Numba.
"""

from typing import Any, NamedTuple

import numpy as np

# The weight of all that one listener hears, which is a share of 1. Twice that still fits an int32.
WEIGHT_SCALE = 2.0**29
# `events` copies so many ties at once, and so needs as many spare ones after the last.
SPARE_TIES = 16


class TiesBySpeaker(NamedTuple):
    """Indices are uint32, which Numba need not check for wrapping."""

    first_tie: np.ndarray  # (people + 1,) where each speaker's ties begin
    listener: np.ndarray  # (ties,)
    weight: np.ndarray  # (ties,) of int32: about WEIGHT_SCALE for each listener in all


def speaker_order(speakers: Any) -> np.ndarray:
    """(ties,) the position in the scenario of each tie of the layout."""
    return np.argsort(np.asarray(speakers), kind="stable")


def first_ties(speakers: Any, people: int) -> np.ndarray:
    """(people + 1,) where each speaker's ties begin, once they are sorted by speaker."""
    audiences = np.bincount(np.asarray(speakers), minlength=people)
    return np.r_[0, np.cumsum(audiences)].astype(np.uint32)


def lay_out_ties(speakers: Any, listeners: Any, attention: Any, people: int) -> TiesBySpeaker:
    """Sort (ties,) arrays by speaker, and turn the attention on each tie into a whole weight.

    >>> ties = lay_out_ties(speakers=[1, 0], listeners=[2, 2], attention=[3.0, 1.0], people=3)
    >>> ties.first_tie.tolist(), (ties.weight / WEIGHT_SCALE).tolist()
    ([0, 1, 2, 2], [0.25, 0.75])
    """
    order = speaker_order(speakers)
    listener = np.asarray(listeners)[order].astype(np.uint32)
    return TiesBySpeaker(
        first_tie=first_ties(speakers, people),
        listener=listener,
        weight=whole_weights(np.asarray(attention)[order], listener),
    )


def whole_weights(attention: np.ndarray, listener: np.ndarray) -> np.ndarray:
    """Each tie's part of WEIGHT_SCALE, rounded up so that a faint voice is still heard."""
    totals = np.bincount(listener, attention)  # in float64, as float32 drifts at a hub
    scale = WEIGHT_SCALE / np.where(totals > 0, totals, 1)
    return np.ceil(attention * scale[listener]).astype(np.int32)


def rounded_up(share: Any) -> np.ndarray:
    """The whole weights of shares that need not add up to 1."""
    return np.ceil(np.asarray(share, np.float64) * WEIGHT_SCALE).astype(np.int32)
