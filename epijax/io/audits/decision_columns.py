"""The variables of a wide or a long table, each with a cell per decision."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from epijax.errors import InputError, suggest, warn
from epijax.io.tables import Table, is_missing


@dataclass(frozen=True, eq=False)
class Column:
    """A variable, which knows where in the file each of its cells is."""

    name: str
    table: Table
    heading: str  # the table's column that holds it
    positions: np.ndarray  # in the table, for each decision; -1 if a long table lacks the row
    ids: np.ndarray | None = None

    @cached_property
    def cells(self) -> np.ndarray:
        return np.append(self.table.column(self.heading, self.name), "")[self.positions]

    @cached_property
    def missing(self) -> np.ndarray:
        return is_missing(self.cells)

    @cached_property
    def numbers(self) -> np.ndarray:
        """NaN where a cell is not a number."""
        return np.append(self.table.numbers_among(self.heading, self.name), np.nan)[self.positions]

    @cached_property
    def normalised(self) -> np.ndarray:
        codes, distinct = pd.factorize(self.cells)
        return np.array([self.normalise(text) for text in distinct], object)[codes]

    @staticmethod
    def normalise(text: str) -> str:
        """One spelling for "Yes" and "yes", and for 1 and 1.0."""
        whole, point, fraction = text.partition(".")
        return whole if point and whole.isdigit() and not fraction.strip("0") else text.casefold()

    @property
    def is_labelled(self) -> bool:
        """Whether the file itself names its numbers, as Stata does for categories."""
        return self.heading in self.table.codes

    def take(self, kept: np.ndarray) -> "Column":
        ids = None if self.ids is None else self.ids[kept]
        return replace(self, positions=self.positions[kept], ids=ids)

    def place(self, at: int | np.integer) -> str:
        if self.ids is not None and self.positions[at] < 0:
            return f"{self.table.name}, id {self.ids[at]!r}, variable {self.name!r}"
        return self.table.place(self.positions[at], self.heading)


@dataclass(frozen=True, eq=False)
class Columns:
    """The variables of a file, other than its ids. Each is read only if it is asked for."""

    file: str
    names: list[str]
    read: Callable[[str], Column]
    rows: np.ndarray
    ids: np.ndarray | None

    def find(self, name: str, flag: str) -> Column:
        if (found := _among(name, self.names)) is None:
            raise InputError(
                f"{self.file} has no column {name!r} for {flag}. {suggest(name, self.names)}"
            )
        return self.read(found)

    def choose(self, text: str, flag: str) -> tuple[Column, str | None]:
        """COLUMN, or COLUMN=VALUE. Either may hold an equals sign of its own."""
        for at in (len(text), *(at for at, char in enumerate(text) if char == "=")):
            if _among(text[:at], self.names) is not None:
                return self.find(text[:at], flag), text[at + 1 :].strip() or None
        return self.find(text.partition("=")[0], flag), None


def _among(name: str, names: list[str]) -> str | None:
    alike = [known for known in names if known.casefold() == name.strip().casefold()]
    return name if name in names else alike[0] if len(alike) == 1 else None


def wide_columns(table: Table, id_column: str | None) -> Columns:
    """A row per decision, and a column per variable."""
    ids = None if id_column is None else table.ids(id_column, "--id")
    if ids is not None and (repeats := pd.Series(ids).duplicated().sum()):
        warn(
            f"{repeats:,} row(s) repeat an id. Each counts as a separate decision, so the standard "
            "error may be too small. If each row holds one variable, add --long."
        )
    heading = None if id_column is None else _among(id_column, table.header)
    names = [name for name in table.header if name != heading]
    positions = np.arange(len(table))
    return Columns(table.name, names, lambda n: Column(n, table, n, positions), table.rows, ids)


def long_columns(table: Table, id_column: str | None, pair: str) -> Columns:
    """A row per id and variable. Any other column must be the same in all of an id's rows."""
    variable, _, value = pair.partition("=")
    if id_column is None or not (variable and value):
        raise InputError(
            "--long needs --id, and the columns of the variables' names and values. Write it as "
            "--id person --long variable=value."
        )
    person, ids = pd.factorize(table.ids(id_column, "--id"))
    variables = table.ids(variable, "--long")
    table.column(value, "--long")
    first = np.unique(person, return_index=True)[1]
    if (repeated := pd.DataFrame({0: person, 1: variables}).duplicated().to_numpy()).any():
        at = int(repeated.argmax())
        raise InputError(
            f"{table.place(at, variable)} repeats {variables[at]!r} for id {ids[person[at]]!r}. "
            "Keep one row, or give each decision its own id."
        )
    used = {_among(name, table.header) for name in (id_column, variable, value)}
    beside = [name for name in table.header if name not in used]
    names = [*beside, *pd.unique(variables)]

    def read(name: str) -> Column:
        if names.count(name) > 1:
            raise InputError(f"{table.name} has {name!r} as a column and a variable. Rename one.")
        if name not in beside:
            kept, positions = variables == name, np.full(len(ids), -1)
            positions[person[kept]] = np.arange(kept.sum())
            return Column(name, table.subset(kept), value, positions, ids)
        cells = table.column(name, name)
        if (differs := cells != cells[first][person]).any():
            at = int(differs.argmax())
            raise InputError(
                f"{table.place(at, name)} differs from an earlier row of id {ids[person[at]]!r}. "
                "Make them agree, or leave the column out."
            )
        return Column(name, table, name, first)

    return Columns(table.name, names, read, table.rows[first], ids)
