"""A network as the checks see it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from epijax.io.formats.cells import folded
from epijax.io.networks.listed import Listed
from epijax.io.networks.ties import find_ends
from epijax.io.settings import NetworkSection


@dataclass(frozen=True, eq=False)
class Evidence:
    """One file's ties among the people studied, with those that name someone unknown.

    Attributes:
        network: The keys by which they were read.
        listed: The ties.
        ids: Everyone, followed by the unknown ids.
        ends: (ties, 2) positions among the ids.
        is_studied: (ids,) false for those whom `people.where` leaves out.
        is_declared: (ids,) whether a table of people, or the file itself, says that this is one.
        is_unknown: (ids,) whether there is such a list, and it lacks this id.
        are_ids_distinct: Whether there is such a list, and it has each id once as it stands.
    """

    network: NetworkSection
    listed: Listed
    ids: np.ndarray
    ends: np.ndarray
    is_studied: np.ndarray
    is_declared: np.ndarray
    is_unknown: np.ndarray
    are_ids_distinct: bool

    @classmethod
    def of(
        cls,
        network: NetworkSection,
        listed: Listed,
        ids: np.ndarray,
        kept: np.ndarray,
        *,
        do_ids_repeat: bool,
    ) -> "Evidence":
        """From everyone's `ids`, of whom `kept` marks those who are studied.

        `do_ids_repeat` says whether `people.where` has picked them from rows with the same ids.
        """
        ends = find_ends(listed, ids)
        is_among = np.append(kept, True)[ends].all(axis=1)
        listed, ends = listed.subset(is_among), ends[is_among]
        places, unknown = pd.factorize(listed.ends[ends < 0])
        ends[ends < 0] = len(ids) + places
        is_unknown = np.arange(len(ids) + len(unknown)) >= len(ids)
        has_list = network.nodes is not None or listed.declares_people
        return cls(
            network=network,
            listed=listed,
            ids=np.concatenate([ids, unknown]),
            ends=ends,
            is_studied=np.concatenate([kept, np.ones(len(unknown), bool)]),
            is_declared=~is_unknown & has_list,
            is_unknown=is_unknown,
            are_ids_distinct=has_list and not do_ids_repeat,
        )

    @property
    def file(self) -> str:
        """The name of the file of ties."""
        return self.listed.ties.name

    @property
    def known_ends(self) -> np.ndarray:
        """`ends`, with -1 for any unknown id."""
        return np.where(self.is_unknown[self.ends], -1, self.ends)

    @cached_property
    def written(self) -> np.ndarray:
        """The ids as the files have them, without their communities."""
        depth = len(self.network.communities)
        if not depth:
            return self.ids
        return np.array([label.split("/", depth)[-1] for label in self.ids], object)

    @cached_property
    def is_confirmed(self) -> np.ndarray:
        """(ids,) whether the study says that this is a person."""
        people = [str(person) for person in self.network.confirmations.people]
        return pd.Index(self.ids).isin(people) | pd.Index(self.written).isin(people)

    @cached_property
    def is_in_file(self) -> np.ndarray:
        """(ids,) false for those whom only another layer has."""
        people = self.listed.people
        is_tied = np.bincount(self.ends.ravel(), minlength=len(self.ids)) > 0
        if people is None or not self.listed.is_gathered:
            return is_tied
        return is_tied | pd.Index(self.ids).isin(people.ids("id", "a node"))

    @cached_property
    def is_source(self) -> np.ndarray:
        """(ids,) who stands first in some tie."""
        return np.bincount(self.ends[:, 0], minlength=len(self.ids)) > 0

    @cached_property
    def pairs(self) -> np.ndarray:
        """(ties,) a number for each ordered pair of people."""
        return self.ends[:, 0].astype(np.int64) * len(self.ids) + self.ends[:, 1]

    @cached_property
    def named_by(self) -> np.ndarray:
        """(ids,) how many people name each."""
        return np.bincount(pd.unique(self.pairs) % len(self.ids), minlength=len(self.ids))

    @cached_property
    def graph(self) -> csr_array:
        """(ids, ids) with an entry from each source to each other person whom they name."""
        ends = self.ends[self.ends[:, 0] != self.ends[:, 1]]
        return coo_array((np.ones(len(ends)), ends.T), (len(self.ids),) * 2).tocsr()

    @cached_property
    def has_cycle(self) -> bool:
        """A survey has. A program that lists each pair once has none, and ends with non-sources."""
        return connected_components(self.graph, connection="strong")[0] < len(self.ids)

    def other_columns(self) -> Iterator[tuple[str, np.ndarray]]:
        """The ties' columns that hold no ids, by name."""
        ties = self.listed.ties
        ends = "", "id", "source", "target", *self.listed.columns[:1].ravel()
        skipped = {folded(name) for name in (*ends, *self.network.communities)}
        for name, cells in zip(ties.header, ties.cells.T, strict=True):
            if folded(name) not in skipped and ties.header.count(name) == 1:
                yield name, cells
