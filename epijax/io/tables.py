"""Tables read as text, with the row of every cell kept for error messages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from epijax.errors import InputError, suggest
from epijax.io.formats import delimited, excel, r_data, typed
from epijax.io.formats.cells import Readings, as_numbers, clean, folded, for_each, is_missing, whole
from epijax.io.formats.files import decode, read_bytes, split_part, start_of, suffix
from epijax.io.formats.grid import Grid
from epijax.io.formats.layout import split_header

__all__ = ["Table", "as_numbers", "grid_of", "is_missing", "read_content", "read_table", "table_of"]

_BINARY = re.compile("[\x01-\x08\x0e-\x19]|\0[^\0]\0")  # or UTF-16 without its mark
_STATISTICAL = {
    rb"\$FL[23]": "sav",
    rb"(?s).{456,470}SPSSPORT": "por",
    rb"HEADER RECORD\*{7}LIB": "xport",
    rb"\x00{12}\xc2\xea\x81\x60": "sas7bdat",
}
_OTHER_FORMATS = {
    (b"\x28\xb5\x2f\xfd",): "packed by Zstandard. Unpack it",
    (b"MATLAB ",): "a MATLAB file, which serves only as the ties. Save the table as CSV",
    (
        b"<?xml",
        b"<!DOCTYPE",
        b"<html",
        b'{"',
        b"{\n",
    ): "XML, HTML or JSON, and not a table. Save it as CSV",
}


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of text. `rows` numbers them as a spreadsheet does, or by their line in the file."""

    name: str
    header: list[str]
    cells: np.ndarray  # (rows, columns) of str
    rows: np.ndarray
    unit: str = "row"
    separator: str = ""  # none in a format whose numbers always have a decimal point
    decimal: str | None = None  # if the user has said
    codes: dict[str, dict[str, str]] = field(default_factory=dict)  # behind Stata's labels

    def __len__(self) -> int:
        return len(self.rows)

    def has(self, column: str) -> bool:
        """Whether there is such a column, in any letter case."""
        return bool(self._matches(column))

    def column(self, column: str, key: str) -> np.ndarray:
        """The cells of the column that the study's `key` names."""
        matches = self._matches(column)
        if (self.cells[:, matches] != self.cells[:, matches[:1]]).any():
            raise InputError(f"{self.name} has two columns {column!r} that differ. Rename one.")
        if not matches:
            raise InputError(
                f"{self.name} has no column {column!r}, which {key} names. "
                f"{suggest(column, self.header)}"
            )
        return self.cells[:, matches[0]]

    def coded(self, column: str, key: str) -> np.ndarray:
        """A column with the numbers behind any value labels."""
        cells, codes = self.column(column, key), self.value_labels(column)
        return for_each(cells, codes.__getitem__, object) if codes else cells

    def value_labels(self, column: str) -> dict[str, str]:
        """The number behind each text that a labelled column shows."""
        return next((self.codes.get(self.header[at], {}) for at in self._matches(column)), {})

    def ids(self, column: str, key: str) -> np.ndarray:
        """A column in which no cell is empty."""
        cells = self.coded(column, key)
        if (blank := np.flatnonzero(cells == "")).size:
            raise InputError(
                f"{self.place(blank[0], column)} is blank. Give an id, or delete the {self.unit}."
            )
        return cells

    def distinct_ids(self, column: str, key: str) -> np.ndarray:
        """A column in which no cell is empty, or the same as another."""
        ids = self.ids(column, key)
        if (repeats := np.flatnonzero(pd.Index(ids, dtype=object).duplicated())).size:
            first = self.rows[(ids == ids[repeats[0]]).argmax()]
            raise InputError(
                f"{self.place(repeats[0], column)} repeats the id {ids[repeats[0]]!r} of "
                f"{self.unit} {first}. Give each person one {self.unit}, choose some with "
                "people.where, or if ids start anew in each community, name its column in "
                "network.within."
            )
        return ids

    def numbers(self, column: str, key: str) -> np.ndarray:
        """A column of numbers, with NaN where one is missing."""
        cells, values = self.coded(column, key), self.numbers_among(column, key)
        if (faults := np.flatnonzero(~np.isfinite(values) & ~is_missing(cells))).size:
            raise InputError(
                f"{self.place(faults[0], column)} holds {cells[faults[0]]!r}, but {key} needs a "
                "number there. Write one, such as 0.5."
            )
        return values

    def numbers_among(self, column: str, key: str) -> np.ndarray:
        """Like `numbers`, with NaN for any other text too."""
        cells = self.coded(column, key)
        readings = Readings.of(cells)
        if not self.separator:  # 1.234 is a stored number there, whatever the text beside it
            stored = abs(readings.point) < abs(readings.comma)
            readings = Readings(readings.point, np.where(stored, readings.point, readings.comma))
        decimal = self.decimal or readings.decimal
        if decimal is None and (ambiguous := np.flatnonzero(readings.ambiguous)).size:
            decimal = self._decimal_elsewhere(cells[ambiguous])
            if decimal is None:
                at = ambiguous[0]
                raise InputError(
                    f"{self.place(at, column)} holds {cells[at]!r}, which could be "
                    f"{readings.point[at]:g} or {readings.comma[at]:g}. Write it with another "
                    'number of decimals, or in a study give network.decimal = "." or ",".'
                )
        return readings.values(decimal)

    def place(self, position: int, column: str) -> str:
        """Where a cell is, in words."""
        return f"{self.name}, {self.unit} {self.rows[position]}, column {column!r}"

    def subset(self, kept: np.ndarray) -> "Table":
        """Some of the rows, under their original numbers."""
        return replace(self, cells=self.cells[kept], rows=self.rows[kept])

    def with_column(self, column: str, new: np.ndarray) -> "Table":
        """With other cells, free of value labels, in a column that it has."""
        cells, places = self.cells.copy(), self._matches(column)
        cells[:, places] = new[:, None]
        codes = {name: one for name, one in self.codes.items() if name != self.header[places[0]]}
        return replace(self, cells=cells, codes=codes)

    def homes(self, within: str | list[str] | None) -> np.ndarray | None:
        """Each row's community, from one column or several; None if none is named."""
        names = [within] if isinstance(within, str) else within or []
        parts = (self.ids(name, "network.within") for name in names if name)
        return reduce(labels_of, parts, cast(np.ndarray | None, None))

    def within(
        self, community: str | list[str] | None, columns: Sequence[str], key: str
    ) -> "Table":
        """With each id in these columns as COMMUNITY/ID, if there is a column of communities."""
        table, homes = self, self.homes(community)
        for column in () if homes is None else columns:
            ids = self.coded(column, key)
            table = table.with_column(column, np.where(is_missing(ids), ids, labels_of(homes, ids)))
        return table

    def _matches(self, column: str) -> list[int]:
        return columns_named(column, self.header)

    def _decimal_elsewhere(self, ambiguous: np.ndarray) -> str | None:
        """The decimal mark for a column that does not show its own. Thousands are never assumed."""
        marks = {"," if "," in cell else "." for cell in ambiguous}
        if marks == {"."} and self.separator == ",":
            return "."
        shown = Readings.of(self.cells[:1000].ravel()).decimal
        if shown is None and self.separator != ";" and marks == {"."}:
            return "."
        return shown if marks == {shown} else None


def columns_named(column: str, header: Sequence[str]) -> list[int]:
    """Where a header has this very name, or else names that differ only in case and spacing."""
    written, wanted = clean(column), folded(column)
    exact = [at for at, name in enumerate(header) if name == written]
    return exact or [at for at, name in enumerate(header) if folded(name) == wanted]


def labels_of(homes: np.ndarray | None, ids: np.ndarray) -> np.ndarray:
    """The ids in plain digits, as COMMUNITY/ID if there are communities."""
    ids = for_each(ids, whole, object)
    return ids if homes is None else homes + "/" + ids


def read_content(path: Path, remedy: str) -> bytes:
    """The bytes of a file, or of the workbook in `book.xlsx#Sheet`."""
    return read_bytes(split_part(path)[0], remedy)


def grid_of(content: bytes, path: Path, ids: Sequence[str], encoding: str | None) -> Grid:
    """The cells of a table in any format, which its content tells."""
    file, sheet = split_part(path)
    for starts, what in _OTHER_FORMATS.items():
        if content.startswith(starts):
            raise InputError(f"{file} is {what}.")
    if not content:
        raise InputError(f"{file} is empty. Give it a header row that names the columns.")
    form = next((form for sign, form in _STATISTICAL.items() if re.match(sign, content)), None)
    if form is not None:
        grid = typed.read_statistical(content, file, ids, form)
    elif content.startswith((b"RDX2\n", b"RDX3\n", b"X\n\0\0\0")):
        grid = r_data.read_r(content, file, sheet, ids)
    elif content.startswith((b"PK\x03\x04", excel.XLS)) or sheet is not None:
        grid = excel.read_sheet(content, file, sheet, ids)
    elif content.startswith(b"PAR1\x15") or suffix(file) == ".parquet":
        grid = typed.read_parquet(content, file, ids)
    elif content.startswith(b"<stata_dta>") or suffix(file) == ".dta":
        grid = typed.read_stata(content, file, ids)
    elif _BINARY.search(start_of(content)):
        raise InputError(
            f"{file} is not text, nor in a format that epijax reads. Save it as CSV in UTF-8."
        )
    else:
        grid = delimited.split(decode(content, file, encoding), str(file), ids)
    if not len(grid.rows):
        raise InputError(f"{grid.name} is empty. Give it a header row that names the columns.")
    # Qualtrics puts the questions' wording, and then their own ids, below the header.
    if len(grid.rows) > 2 and grid.cells[2, 0].startswith('{"ImportId"'):
        return replace(grid.subset(np.r_[0, 3 : len(grid.rows)]), named=True)
    return grid


def table_of(header: list[str], body: Grid, decimal: str | None = None) -> Table:
    """The rows of a grid under these names."""
    cells = body.spread().cells[:, : len(header)]
    return Table(body.name, header, cells, body.rows, "row", body.separator, decimal, body.codes)


def read_table(
    path: Path,
    remedy: str,
    *,
    ids: Sequence[str] = (),
    encoding: str | None = None,
    decimal: str | None = None,
) -> Table:
    """A table with a header, in any of the forms that docs/files.md lists.

    Args:
        path: The file, or `book.xlsx#Sheet`.
        remedy: What to do if it cannot be opened.
        ids: The columns of people's ids, if known. They single out the header and the sheet.
        encoding: That of text which is not Unicode.
        decimal: The decimal mark of numbers such as 1,234.
    """
    grid = grid_of(read_content(path, remedy), path, ids, encoding)
    return table_of(*split_header(grid, ids), decimal)
