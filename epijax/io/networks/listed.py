"""Ties as a file lists them, before they are matched to people."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np
import pandas as pd

from epijax.base import limits
from epijax.errors import InputError, warn
from epijax.io.formats.cells import as_cell, for_each, is_missing, whole
from epijax.io.formats.grid import Cleaned
from epijax.io.tables import Table

ENDS = ("source", "target")


@dataclass(frozen=True, eq=False)
class Listed:
    """What a network file holds.

    Attributes:
        ties: A row per tie, with its values.
        ends: (ties, 2) the ids of each source and target.
        columns: (ties, 2) the columns that those came from.
        mutual: (ties,) whether the file says that a tie runs both ways.
        people: Those whom the file declares, with their attributes.
        positions: (ties, 2) the rows of `people` that the ends are, if already known.
        numbered: Whether the file knows people only as 1, 2, 3 and so on.
        is_matrix: Whether a pair is expected once each way.
        is_graph: Whether it is a graph file, and no table.
        is_gathered: Whether `people` are only those named in rows that were left out.
        waves: All those in the file, before any rows were left out.
    """

    ties: Table
    ends: np.ndarray
    columns: np.ndarray
    mutual: np.ndarray
    people: Table | None = None
    positions: np.ndarray | None = None
    numbered: bool = False
    is_matrix: bool = False
    is_graph: bool = False
    is_gathered: bool = False
    waves: tuple[str, ...] = ()

    @property
    def declares_people(self) -> bool:
        """Whether the file says who everyone is."""
        return self.people is not None and not self.is_gathered

    @property
    def is_table(self) -> bool:
        """Whether it is a list of ties or a survey, in whose cells anything may stand for an id."""
        return not (self.is_graph or self.is_matrix)

    @classmethod
    def of(cls, ties: Table, source: str = "source", target: str = "target") -> "Listed":
        """The ties between two columns of ids."""
        ends = np.column_stack(
            [ties.ids(source, "network.source"), ties.ids(target, "network.target")]
        )
        columns = np.broadcast_to(np.array([source, target], object), ends.shape)
        return cls(ties, ends, columns, np.zeros(len(ties), bool))

    def subset(self, kept: np.ndarray) -> "Listed":
        """The ties that a mask keeps."""
        if kept.all():  # copying text is the slow part of a large network
            return self
        parts = {name: getattr(self, name)[kept] for name in ("ends", "columns", "mutual")}
        positions = None if self.positions is None else self.positions[kept]
        return replace(self, ties=self.ties.subset(kept), positions=positions, **parts)

    def among(self, others: np.ndarray) -> "Listed":
        """With these as people too, where the file declares none and some of them have no tie."""
        if self.people is not None or not set(others) - set(self.ends.ravel()):
            return self
        ids = without_floats(pd.unique(np.r_[others, self.ends.ravel()]))
        limits.PEOPLE.check(len(ids), self.ties.name)
        return replace(self, people=people_table(self.ties.name, ids), is_gathered=True)

    def place(self, tie: int, side: int) -> str:
        """Where one end of a tie is named."""
        return self.ties.place(tie, self.columns[tie, side])


def people_table(name: str, ids: np.ndarray, rows: np.ndarray | None = None) -> Table:
    """People of whom only the ids are known."""
    rows = np.arange(1, len(ids) + 1) if rows is None else rows
    return Table(name, ["id"], ids.reshape(-1, 1), rows)


def without_floats(ids: np.ndarray) -> np.ndarray:
    """Distinct ids, less any 7.0 beside 7. pandas writes it so in a column that has a blank."""
    known = set(ids)
    return ids[np.array([whole(one) == one or whole(one) not in known for one in ids], bool)]


def counted(people: int) -> np.ndarray:
    """The ids 1, 2, 3 and so on."""
    return np.array(list(map(str, range(1, people + 1))), object)


def numbered_matrix(
    name: str, people: int, ends: np.ndarray, weights: np.ndarray, is_symmetric: bool = False
) -> Listed:
    """The entries of a matrix, whose (entries, 2) rows and columns count from 0."""
    if (infinite := np.flatnonzero(~np.isfinite(weights))).size:
        raise InputError(f"{name}, entry {infinite[0] + 1}, is not finite. Write a number, or 0.")
    ids, kept = counted(people), np.flatnonzero(weights)
    named, cells = ids[ends[kept]], for_each(weights[kept], as_cell, object)
    return Listed(
        Table(name, ["weight"], cells.reshape(-1, 1), kept + 1, "entry"),
        named,
        np.broadcast_to(np.array(ENDS, object), named.shape),
        np.full(len(kept), is_symmetric),
        people_table(name, ids),
        ends[kept],
        numbered=True,
        is_matrix=True,
    )


class Records:
    """Gathers the nodes or the edges of a graph file, each with any attributes."""

    def __init__(self, name: str, limit: limits.Limit, *columns: str) -> None:
        self._name, self._limit, self._cleaned = name, limit, Cleaned()
        self._columns: dict[str, list[str]] = {column: [] for column in columns}
        self._lines: list[int] = []

    def add(self, line: int, record: Mapping[str, str]) -> None:
        """One more, from this line of the file."""
        count = len(self._lines)
        self._limit.check(count + 1, self._name)
        for column, text in record.items():
            if column not in self._columns:
                limits.CELLS.check(count * (len(self._columns) + 1), self._name)
            cells = self._columns.setdefault(column, [])
            if len(cells) < count:
                cells.extend([""] * (count - len(cells)))
            cells.append(self._cleaned[text])
        self._lines.append(line)
        limits.CELLS.check(count * len(self._columns), self._name)

    def table(self) -> Table:
        """A row for each, blank where it lacks an attribute."""
        cells = np.full((len(self._lines), len(self._columns)), "", object)
        for at, column in enumerate(self._columns.values()):
            cells[: len(column), at] = column
        header = [self._cleaned[column] for column in self._columns]
        return Table(self._name, header, cells, np.array(self._lines, int), "line")


def known_by(listed: Listed, people: Table, column: str) -> Listed:
    """The same network with `people`, whose ids in the ties give way to another column."""
    new = people.distinct_ids(column, "network.id")
    found = positions_in(people.distinct_ids("id", "a node"), listed.ends)
    if (strangers := np.argwhere(found < 0)).size:
        tie, side = strangers[0]
        raise InputError(
            f"{listed.place(tie, side)} names the node {listed.ends[tie, side]!r}, which the file "
            f"does not declare ({len(strangers):,} such id(s)). Add it, or delete the tie."
        )
    cells = people.cells.copy()
    cells[:, people.header.index("id")] = new
    people = replace(people, cells=cells)
    return replace(listed, ends=new[found], people=people, positions=found, numbered=False)


def by_label(listed: Listed, people: Table) -> Listed:
    """GML and Pajek number their nodes, and hold the names that people go by in `label`."""
    labels = people.column("label", "a node")
    if (labels != "").all() and len(set(labels)) == len(labels):
        return known_by(listed, people, "label")
    if (labels != "").any():
        warn(f"Labels are missing or repeated in {people.name}, so its people go by their numbers.")
    return replace(listed, people=people)


def positions_in(ids: np.ndarray, named: np.ndarray) -> np.ndarray:
    """Where each name stands among distinct ids, or -1."""
    position = dict(zip(ids, range(len(ids)), strict=True))
    found = np.fromiter(map(position.get, named.flat, repeat(-1)), int, named.size)
    return found.reshape(named.shape)


def every_wave(table: Table, column: str | None) -> tuple[str, ...]:
    """The distinct waves in a column, if the study names one."""
    return () if column is None else tuple(filter(None, pd.unique(waves_in(table, column))))


def waves_in(ties: Table, column: str) -> np.ndarray:
    """Each row's wave as text, which is empty if the cell is missing."""
    cells = ties.column(column, "network.wave")
    return np.where(is_missing(cells), "", for_each(cells, whole, object))
