"""Tables read as text, with the row of every cell kept for error messages."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from epijax.errors import InputError, suggest

# How spreadsheets, R, pandas and Stata write a missing value. Ids are never read this way.
_MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "."})
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of text. `rows` numbers them as a spreadsheet does, with the header as row 1."""

    name: str
    header: list[str]
    cells: np.ndarray  # (rows, columns) of str
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, column: str, key: str) -> np.ndarray:
        """The cells of the column that the study's `key` names."""
        if self.header.count(column) > 1:
            raise InputError(f"{self.name} has two columns {column!r}. Rename one.")
        if column not in self.header:
            unsplit = len(self.header) == 1 and re.search(r"[;\t| ]", self.header[0])
            remedy = "Save it with commas between the columns." if unsplit else ""
            raise InputError(
                f"{self.name} has no column {column!r}, which {key} names. "
                f"{remedy or suggest(column, self.header)}"
            )
        return self.cells[:, self.header.index(column)]

    def ids(self, column: str, key: str) -> np.ndarray:
        """A column in which no cell is empty."""
        cells = self.column(column, key)
        if (blank := np.flatnonzero(cells == "")).size:
            raise InputError(
                f"{self.place(blank[0], column)} is blank. Give an id, or delete the row."
            )
        return cells

    def numbers(self, column: str, key: str) -> np.ndarray:
        """A column of numbers, with NaN where one is missing."""
        cells = self.column(column, key)
        values = as_numbers(cells)
        if (faults := np.flatnonzero(~np.isfinite(values) & ~is_missing(cells))).size:
            raise InputError(
                f"{self.place(faults[0], column)} holds {cells[faults[0]]!r}, but {key} needs a "
                "number there. Write one, such as 0.5."
            )
        return values

    def place(self, position: int, column: str) -> str:
        """Where a cell is, in words."""
        return f"{self.name}, row {self.rows[position]}, column {column!r}"

    def subset(self, kept: np.ndarray) -> "Table":
        """Some of the rows, under their original numbers."""
        return Table(self.name, self.header, self.cells[kept], self.rows[kept])


def is_missing(cells: np.ndarray) -> np.ndarray:
    """Which cells are blank, or hold a usual sign for a missing value."""
    return np.array([cell.lower() in _MISSING for cell in cells], bool)


def as_numbers(cells: np.ndarray) -> np.ndarray:
    """The cells as floats, with NaN for any that is not a decimal number."""
    return np.array([float(cell) if _NUMBER.fullmatch(cell) else np.nan for cell in cells], float)


def read_text(path: Path, remedy: str) -> str:
    """A UTF-8 file. `remedy` says what to do if it cannot be opened."""
    try:
        return path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {remedy}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}, is not UTF-8 text. Save it as UTF-8.") from None


def read_table(path: Path, remedy: str) -> Table:
    """A comma-separated file with a header. Empty rows, and spaces around cells, are ignored."""
    text = read_text(path, remedy)
    reader = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True, strict=True)
    records, rows, row = [], [], 0
    try:
        for row, record in enumerate(reader, start=1):
            cells = [cell.strip() for cell in record]
            if any(cells):
                records.append(cells)
                rows.append(row)
    except csv.Error as error:
        raise InputError(f"{path}, row {row + 1}: {error}. Check its quotation marks.") from None
    if not records:
        raise InputError(f"{path} is empty. Give it a header row that names the columns.")
    header = records[0]
    for row, record in zip(rows, records, strict=True):
        if len(record) != len(header):
            raise InputError(
                f"{path}, row {row}, has {len(record)} cell(s), but its header has {len(header)}. "
                "Separate the columns with commas, and quote any cell that holds one."
            )
    body = np.array(records[1:], object).reshape(-1, len(header))
    return Table(str(path), header, body, np.array(rows[1:], int))
