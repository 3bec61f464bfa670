"""Ties that could be made, and a quick guess at which of them are worth an exact run."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import expit

from epijax.errors import InputError
from epijax.model.credibility import tie_shares
from epijax.model.scenario import PER_PERSON, Scenario, names_of
from epijax.planning.goal import Goal
from epijax.planning.records import as_table, people_in, refuse

_MOST_PATHS = 20_000_000  # of two ties, among which friends of friends are found
_PER_LISTENER = 3


def find_candidates(scenario: Scenario, given: Any, mutual: bool) -> np.ndarray:
    """(candidates, 2) speakers and listeners who are not yet tied; if mutual, each pair once."""
    shape, ends = (
        (scenario.people,) * 2,
        (np.asarray(scenario.speakers), np.asarray(scenario.listeners)),
    )
    tied = csr_array((np.ones(scenario.ties, np.int32), ends), shape)
    friends = tied + tied.T
    tied = friends if mutual else tied
    if given is None:
        if (np.diff(friends.indptr).astype(float) ** 2).sum() > _MOST_PATHS:
            raise InputError("There are too many friends of friends to try. Give candidates.")
        near = (friends @ friends).astype(bool).astype(np.int32)
        pairs = np.transpose((near - near * tied.astype(bool)).nonzero())
        return pairs[pairs[:, 0] < pairs[:, 1] if mutual else pairs[:, 0] != pairs[:, 1]]
    if isinstance(given, list | tuple | np.ndarray):
        if any(isinstance(pair, str) or np.shape(pair)[:1] != (2,) for pair in given):
            raise InputError("candidates must be pairs of labels: (speaker, listener).")
        given = pd.DataFrame([*map(tuple, given)], columns=["speaker", "listener"], dtype=object)
    table = as_table("candidates", given, "speaker", "listener")
    pairs = np.transpose([people_in(table, scenario, end) for end in ("speaker", "listener")])
    refuse(table, pairs[:, 0] == pairs[:, 1], "listener", "is the speaker too. Leave that row out")
    if len(pairs):
        known = tied[pairs[:, 0], pairs[:, 1]] > 0
        refuse(table, known, "listener", "is already tied to that speaker. Leave that row out")
    return np.unique(np.sort(pairs, axis=1) if mutual else pairs, axis=0)


def with_ties(scenario: Scenario, pairs: np.ndarray, weight: Any, mutual: bool) -> Scenario:
    """With new ties after its own; if mutual, all of them one way and then all the other."""
    new = np.vstack([pairs, pairs[:, ::-1]]) if mutual else pairs
    masks = dict(zip(scenario.groups, np.asarray(scenario.membership), strict=True))
    extended = Scenario.from_edges(
        np.r_[scenario.speakers, new[:, 0]].astype(int),
        np.r_[scenario.listeners, new[:, 1]].astype(int),
        people=scenario.people,
        labels=names_of(scenario),
        weight=np.r_[scenario.weight, np.full(len(new), weight)],
        groups=masks,
        unknown=np.asarray(scenario.unknown),
        bias=scenario.bias,
        **{name: getattr(scenario, name) for name in ("seeds", *PER_PERSON)},
    )
    return extended if scenario.repaired is None else extended.replace(repaired=scenario.repaired)


def screened(
    scenario: Scenario,
    pairs: np.ndarray,
    *,
    weight: float,
    mutual: bool,
    goal: Goal,
    histories: np.ndarray,
    thresholds: np.ndarray,
    noise: float,
    count: int,
) -> np.ndarray:
    """The places of up to `count` pairs that most raise a listener's chance of adopting.

    `histories` is (steps, people, worlds) without them. A chance counts by whom that listener could
    reach in turn. Each group's listeners get a part of the places, and no one listener gets many.
    """
    extended, own = with_ties(scenario, pairs, weight, mutual), scenario.ties
    attention = np.asarray(extended.tie_credibility() * extended.weight, float)
    speakers, listeners = np.asarray(extended.speakers)[own:], np.asarray(extended.listeners)[own:]
    ends = np.asarray(scenario.listeners), np.asarray(scenario.speakers)
    hears = csr_array((np.asarray(tie_shares(scenario)), ends), (scenario.people,) * 2)
    total = np.bincount(ends[0], attention[:own], scenario.people)[listeners] + attention[own:]
    part = (attention[own:] / np.where(total > 0, total, 1))[:, None]
    waiting = 1 - histories[-1]
    reach, best = 2 * hears.T @ waiting, np.zeros((len(part), histories.shape[2]))

    def chance(share: np.ndarray) -> np.ndarray:
        return np.where(share > 0, expit((share - thresholds[listeners, None]) / noise), 0)

    for step, adoption in enumerate(histories[:-1]):
        share, time_left = (hears @ adoption)[listeners], 1 - (step + 1) / len(histories)
        more = chance(share + part * (adoption[speakers] - share)) - chance(share)
        worth = (waiting + time_left * reach) * (1 - histories[step + 1])
        best = np.maximum(best, more * worth[listeners])
    scores = pd.DataFrame({"score": best.mean(axis=1), "listener": listeners})
    scores = scores.sort_values("score", ascending=False, kind="stable")
    scores = scores.groupby("listener").head(max(_PER_LISTENER, -(-count // scenario.people)))
    ranks = [
        np.where(members[scores["listener"]], members[scores["listener"]].cumsum(), np.inf)
        for members in goal.members
    ]
    order = scores.index[np.argsort(np.min(ranks, axis=0), kind="stable")]
    return pd.unique(order.to_numpy() % len(pairs))[:count]
