"""The one way in which data are lined up with people, for scenarios, fits and audits alike.

- An array or a list is in the people's order.
- A mapping is matched by its keys.
- A pandas Series is matched by its index. That may hold people's labels, or only the numbers of a
  table's rows. Where both readings fit and give someone different values, the Series is refused.

The model computes without pandas, so its objects are known here by their attributes.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from epijax.base.checks import with_nan
from epijax.errors import InputError, listing

NETWORK = "the network"


class TableIndex(NamedTuple):
    """The index of a table of people whose ids are in a column."""

    name: Hashable
    labels: Sequence[Hashable]

    @classmethod
    def of(cls, table: Any) -> "TableIndex":
        """That of a DataFrame, without any object of pandas."""
        index = table.index
        labels = range(len(index)) if counts_rows(index) else tuple(index.tolist())
        return cls(name=index.name, labels=labels)


@dataclass(frozen=True, eq=False)
class Alignment:
    """People in an order, to which each argument with a value per person is brought.

    Attributes:
        count: The number of people.
        labels: Their labels, or None if those are lost, as inside `jit`.
        owner: What the labels belong to, for messages.
        table_index: The index of the table that the people came from, if there was one.
        table: That table, if it is an argument of this very call. Its own columns need no labels,
            but any other table may number its rows alike.
        is_fixed: Whether the labels are only those of one Series beside plain arrays. Nothing
            then says which order the arrays have, so no Series can be rearranged.
    """

    count: int
    labels: Sequence[Hashable] | None
    owner: str = NETWORK
    table_index: TableIndex | None = None
    table: Any = None
    is_fixed: bool = False

    @staticmethod
    def among(count: int, arguments: Mapping[str, Any]) -> "Alignment":
        """The order of the first of some arguments, which all have a row for each person."""
        first = next(iter(arguments))
        for name, given in arguments.items():
            if is_pandas(given) and len(given) == count:
                return Alignment(count, given.index, owner=name, is_fixed=name != first)
        return Alignment(count, range(count), owner=first, is_fixed=True)

    def column(self, name: str, given: Any) -> np.ndarray:
        """Like `cells`, for an argument that holds numbers or codes, and so no dates."""
        cells = self.cells(name, given)
        if getattr(getattr(given, "dtype", None), "kind", "") in ("M", "m"):
            raise InputError(f"{name} holds dates. Give whole numbers, such as years or months.")
        return cells

    def cells(self, name: str, given: Any) -> np.ndarray:
        """(people,) an argument's cells in order, with NaN for any that is masked or missing.

        >>> people = Alignment(3, ["ann", "bo", "cy"])
        >>> people.cells("age", {"cy": 30, "ann": 10, "bo": 20}).tolist()
        [10, 20, 30]
        """
        if isinstance(given, str):
            raise InputError(f"{name} is {given!r}. Give the values, as in table[{given!r}].")
        ordered = self.in_order(name, given)
        if isinstance(ordered, Sequence):  # NumPy would turn numbers beside text into text
            unmasked = (np.nan if cell is np.ma.masked else cell for cell in ordered)
            cells = np.fromiter(unmasked, object, len(ordered))
        else:
            cells = np.asarray(with_nan(ordered))
        if cells.shape != (self.count,):
            rows = "people" if self.owner == NETWORK else f"rows of {self.owner}"
            raise InputError(
                f"{name} has shape {cells.shape}. Give one value for each of the {self.count:,} "
                f"{rows}, in order or by label."
            )
        return cells

    def in_order(self, name: str, given: Any) -> Any:
        """The values of a mapping or Series in the people's order. Anything else stays as it is."""
        if getattr(given, "indexes", None) and given.ndim == 1:  # xarray, with a coordinate
            given = given.to_series()
        if is_pandas(given):
            return np.asarray(with_nan(given.iloc[self._rows_of(name, given)]))
        if not hasattr(given, "items"):
            return given
        values = list(given.values())
        return [values[row] for row in self._rows_by_label(name, list(given))]

    def rows_in_order(self, name: str, given: Any) -> Any:
        """A list with each Series in it as an array in order. Anything else stays as it is."""
        if not (isinstance(given, list | tuple) and any(map(is_pandas, given))):
            return given
        return [self.column(name, row) if is_pandas(row) else row for row in given]

    def position(self, name: str, label: Any) -> int:
        """Where the person with a label stands."""
        if self.labels is None:
            raise InputError(
                f"{name} names people by label, but a scenario loses its labels when it passes "
                "through jit, vmap or grad. Give a float or boolean array in node order."
            )
        if not isinstance(label, Hashable) or label not in self._positions:
            raise InputError(
                f"{name} names {label!r}, who is not in {self.owner}. Use its labels, which "
                f"begin {listing(self._labels[:3])}."
            )
        return self._positions[label]

    def locate(self, position: int) -> str:
        """Whose value this is, for a message."""
        if self.labels is None or position >= self.count:
            return f"at position {position}"
        return f"for person {self._labels[position]!r}"

    def refuse(self, faulty: np.ndarray, values: np.ndarray, name: str, fault: str) -> None:
        """Name the first person whose value is faulty, if there is one."""
        if not faulty.any():
            return
        first = int(faulty.argmax())
        value = values[first : first + 1].tolist()[0]
        shown = f"{value:g}" if isinstance(value, float | np.number | bool) else repr(value)
        others = int(faulty.sum()) - 1
        more = f" ({others:,} more like it)" if others else ""
        raise InputError(f"{name} is {shown} {self.locate(first)}{more}, which {fault}.")

    @cached_property
    def _labels(self) -> list[Hashable]:
        return [] if self.labels is None else _as_list(self.labels)

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {label: position for position, label in enumerate(self._labels)}

    def _rows_by_label(self, name: str, keys: list[Hashable]) -> list[int]:
        """Each person's place among keys that must name everyone once."""
        rows = {self.position(name, key): row for row, key in enumerate(keys)}
        if len(rows) < len(keys) or len(self._positions) < len(self._labels):
            raise InputError(
                f"{name} cannot be matched to {self.owner}, as a label is repeated. Give each "
                "person one label, and one value."
            )
        if len(rows) < self.count:
            absent = (label for label, at in self._positions.items() if at not in rows)
            raise InputError(f"{name} leaves out {listing(absent, 5)}. Give everyone a value.")
        return [rows[position] for position in range(self.count)]

    def _rows_of(self, name: str, series: Any) -> Sequence[int] | np.ndarray:
        """Each person's row in a Series, if every reading of its index agrees."""
        index, in_place = series.index, np.arange(len(series))
        keys = _as_list(index)
        is_in_order = index.equals(self.labels) or keys == self._labels
        if is_in_order and self.table_index is None:
            return in_place
        if self.is_fixed:
            if len(series) != self.count:
                return in_place  # whose shape is then refused
            raise _other_index(name, self.owner)
        by_label = _rearranged(keys, self._labels)
        by_table = None
        if self.table_index is not None and index.name == self.table_index.name:
            by_table = _rearranged(keys, self.table_index.labels)
        if by_label is None and (self.table is None or not index.is_(self.table.index)):
            return self._rows_by_label(name, keys)  # which says what is amiss
        # An index that merely counts may have been made afresh, for rows that were in order.
        is_renumbered = counts_rows(index) or (index.name is None and counts_rows(self.labels))
        possible = {
            "as people's labels": by_label,
            "as the index of nodes": by_table,
            "as mere row numbers, with the rows in order": in_place if is_renumbered else None,
        }
        readings = {words: rows for words, rows in possible.items() if rows is not None}
        self._refuse_rival_readings(name, series, readings)
        return next(iter(readings.values()))

    def _refuse_rival_readings(self, name: str, series: Any, readings: dict[str, Any]) -> None:
        cells = np.asarray(with_nan(series), object)
        (first, first_rows), *rivals = readings.items()
        for rival, rival_rows in rivals:
            ours, theirs = cells[first_rows], cells[rival_rows]
            are_missing = (ours != ours) & (theirs != theirs)
            if (differing := np.argwhere((ours != theirs) & ~are_missing)).size:
                at = tuple(differing[0])
                raise InputError(
                    f"The index of {name} can be read in two ways: {first}, which gives "
                    f"{ours[at]!r} {self.locate(at[0])}, or {rival}, which gives {theirs[at]!r}. "
                    "To match by label, name the index, as set_index('id') or rename_axis('id') "
                    "does. To match by order, give to_numpy()."
                )


def is_pandas(given: Any) -> bool:
    """Whether this is a Series or a DataFrame."""
    return hasattr(given, "iloc")


def counts_rows(index: Any) -> bool:
    """Whether this is an index of pandas that has no name, and only counts from 0."""
    is_unnamed = getattr(index, "name", "") is None
    return is_unnamed and index.dtype.kind in "iu" and _is_count(index)


def check_one_index(arguments: Mapping[str, Any]) -> None:
    """Refuse pandas objects that stand side by side, unless they all have the same index."""
    indexes = {name: given.index for name, given in arguments.items() if is_pandas(given)}
    for (name, index), (next_name, next_index) in pairwise(indexes.items()):
        if not next_index.equals(index):
            raise _other_index(next_name, name)


def _other_index(name: str, other: str) -> InputError:
    return InputError(
        f"{name} has another index than {other}, so their rows could be paired by label or by "
        "order. Give them the same index, or give plain arrays in one order."
    )


def in_row_order(name: str, given: Any) -> Any:
    """An argument that goes by position, unless it is a Series of shuffled rows."""
    if not is_pandas(given):
        return given
    if given.index.dtype.kind in "iu" and not given.index.is_monotonic_increasing:
        raise InputError(
            f"{name} has the index {listing(given.index, 3)}, which may be its positions, or may "
            "be left from sorting. Give sort_index() for the first, or to_numpy() for the second."
        )
    return given


def _is_count(labels: Any) -> bool:
    return _as_list(labels) == list(range(len(labels)))


def _as_list(labels: Any) -> list[Hashable]:
    return labels.tolist() if hasattr(labels, "tolist") else list(labels)


def _rearranged(keys: list[Hashable], wanted: Sequence[Hashable]) -> list[int] | None:
    """Where each wanted label stands among the keys, or None if they are not the same labels."""
    if keys == list(wanted):
        return list(range(len(keys)))
    rows = {key: row for row, key in enumerate(keys)}
    if len(rows) == len(keys) == len(wanted) and rows.keys() == set(wanted):
        return [rows[label] for label in wanted]
    return None
