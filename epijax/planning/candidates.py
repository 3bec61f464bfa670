"""Ties that could be made, and the scenario that has some of them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from epijax.errors import InputError
from epijax.model.credibility import tie_weights
from epijax.model.scenario import PER_PERSON, Scenario, names_of, with_all_ties, with_spells_of
from epijax.planning.records import as_table, people_in, refuse

_MOST_PATHS = 20_000_000  # of two ties, among which friends of friends are found


class NewTies(NamedTuple):
    """What a tie is like once it is made. It is in no relation, and holds at every step.

    A *pair* is the positions of its speaker and listener.
    """

    weight: float
    mutual: bool

    @classmethod
    def like_those_of(cls, scenario: Scenario, mutual: bool | None) -> "NewTies":
        """With the median weight; and unless that is given, mutual if all present ties are."""
        if mutual is None:
            mutual = bool(scenario.ties and (np.asarray(scenario.network.reverse) >= 0).all())
        weights = np.asarray(tie_weights(with_all_ties(scenario)))
        weight = float(np.median(weights[weights > 0])) if weights.any() else 1.0
        return cls(weight=weight, mutual=mutual)

    def added_to(self, scenario: Scenario, pairs: np.ndarray) -> Scenario:
        """With new ties after its own; if mutual, all of them one way and then all the other."""
        if not len(pairs):
            return scenario
        new = np.vstack([pairs, pairs[:, ::-1]]) if self.mutual else pairs
        extended = Scenario.from_edges(
            np.r_[scenario.speakers, new[:, 0]].astype(int),
            np.r_[scenario.listeners, new[:, 1]].astype(int),
            people=scenario.people,
            labels=names_of(scenario),
            weight=np.r_[scenario.weight, np.full(len(new), self.weight)],
            groups=dict(zip(scenario.groups, np.asarray(scenario.membership), strict=True)),
            unknown=np.asarray(scenario.unknown),
            bias=scenario.bias,
            **{name: getattr(scenario, name) for name in ("seeds", *PER_PERSON)},
        )
        return with_spells_of(scenario, extended).replace(
            repaired=scenario.repaired, rule=scenario.rule
        )


def find_candidates(scenario: Scenario, given: Any, mutual: bool) -> np.ndarray:
    """(candidates, 2) speakers and listeners who are not yet tied; if mutual, each pair once."""
    ends = np.asarray(scenario.speakers), np.asarray(scenario.listeners)
    heard = csr_array((np.ones(scenario.ties, np.int32), ends), (scenario.people, scenario.people))
    friends = heard + heard.T
    tied = friends if mutual else heard
    if given is None:
        return _friends_of_friends(friends, tied, mutual)
    pairs = _read_pairs(scenario, given, tied)
    return np.unique(np.sort(pairs, axis=1) if mutual else pairs, axis=0)


def _friends_of_friends(friends: csr_array, tied: csr_array, mutual: bool) -> np.ndarray:
    degrees = np.diff(friends.indptr).astype(float)
    if (degrees**2).sum() > _MOST_PATHS:
        raise InputError("There are too many friends of friends to try. Give candidates.")
    near = (friends @ friends).astype(bool).astype(np.int32)
    pairs = np.transpose((near - near * tied.astype(bool)).nonzero())
    speakers, listeners = pairs.T
    return pairs[speakers < listeners if mutual else speakers != listeners]


def _read_pairs(scenario: Scenario, given: Any, tied: csr_array) -> np.ndarray:
    """From pairs of labels, a table or a file."""
    if isinstance(given, list | tuple | np.ndarray):
        if any(isinstance(pair, str) or np.shape(pair)[:1] != (2,) for pair in given):
            raise InputError("candidates must be pairs of labels: (speaker, listener).")
        given = pd.DataFrame([*map(tuple, given)], columns=["speaker", "listener"], dtype=object)
    table = as_table("candidates", given, "speaker", "listener")
    speakers = people_in(table, scenario, "speaker")
    listeners = people_in(table, scenario, "listener")
    refuse(table, speakers == listeners, "listener", "is the speaker too. Leave that row out")
    if len(table):
        is_tied = tied[speakers, listeners] > 0
        refuse(table, is_tied, "listener", "is already tied to that speaker. Leave that row out")
    return np.transpose([speakers, listeners])
