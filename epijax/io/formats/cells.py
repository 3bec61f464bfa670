"""What the text in a cell means: a name, a number or a missing value."""

import datetime
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

# How spreadsheets, R, pandas and Stata write a missing value. Ids are never read this way.
_MISSING = frozenset(
    {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "."}
    | {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}
)
_INVISIBLE = {0: None, 0x200B: None, 0xFEFF: None, 0xA0: " ", 0x202F: " "}
_FLOAT = re.compile(r"(0|[1-9]\d{0,20})(\.\d{1,20}|(\.\d{1,20})?[eE]\+\d\d)", re.ASCII)
_GROUPING = " '\u2019"


def _number(point: str, groups: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{groups}]\d{{3}})+)"
    return re.compile(rf"[+-]?({whole}([{point}]\d*)?|[{point}]\d+)([eE][+-]?\d+)?", re.ASCII)


_NUMBERS = {".": _number(".", "," + _GROUPING), ",": _number(",", "." + _GROUPING)}
_PLAIN = {
    ".": str.maketrans("", "", "," + _GROUPING),
    ",": str.maketrans(",", ".", "." + _GROUPING),
}


def clean(text: str) -> str:
    """Text without the differences that nobody can see."""
    if text.isascii():
        return text.replace("\0", "").strip()
    return unicodedata.normalize("NFC", text.translate(_INVISIBLE)).strip()


def respelled(text: str) -> str:
    """Text without what differs when one word is typed twice: case, width, spaces, a full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().rstrip(".").split())


def spelling(cell: str) -> str:
    """An id without what may differ when it is typed twice: that, and spaces and leading zeros."""
    with suppress(UnicodeError):  # UTF-8 that was once read as Windows-1252, as in "JosÃ©"
        cell = cell.encode("cp1252").decode()
    text = respelled(whole(cell)).replace(" ", "")
    return text.lstrip("0") or "0" if text.isdecimal() else text


def folded(name: str) -> str:
    """A column's name without its letter case, a comment sign, or what parts its words."""
    return re.sub(r"^#\s*(?=\w)|(?<=\w)[\s_.-]+(?=\w)", "", clean(name).casefold())


def whole(cell: str) -> str:
    """An id that was saved as a float, such as 7.0 or R's 1e+05, in plain digits."""
    if _FLOAT.fullmatch(cell) and (number := Decimal(cell)) == int(number):
        return str(int(number))
    return cell


def plain(cell: str) -> str:
    """`whole`, for a code that may be negative."""
    return "-" + whole(cell[1:]) if cell.startswith("-") else whole(cell)


def as_cell(value: Any) -> str:
    """A typed value as a CSV file would hold it, so that the id 7.0 is 7."""
    if value is None or value is pd.NaT:
        return ""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        if np.isnan(value):
            return ""
        return str(int(value)) if value.is_integer() and abs(float(value)) < 1e21 else str(value)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def for_each(cells: np.ndarray, function: Callable[[str], Any], dtype: type) -> np.ndarray:
    """`function` of every cell, called once for each distinct text."""
    positions, distinct = pd.factorize(np.asarray(cells, object))
    return np.array([function(cell) for cell in distinct], dtype)[positions]


def is_missing(cells: np.ndarray) -> np.ndarray:
    """Which cells are blank, or hold a usual sign for a missing value."""
    return for_each(cells, lambda cell: cell.lower() in _MISSING, bool)


def read_number(cell: str, decimal: str) -> float:
    """A number written with this decimal mark, or NaN."""
    cell = cell.replace("\u2212", "-")
    return float(cell.translate(_PLAIN[decimal])) if _NUMBERS[decimal].fullmatch(cell) else np.nan


def is_number(cell: str) -> bool:
    """Whether this is a number with either decimal mark."""
    return any(not np.isnan(read_number(cell, decimal)) for decimal in ".,")


class Readings(NamedTuple):
    """Cells as numbers under each decimal mark, with NaN where they are none."""

    point: np.ndarray
    comma: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray) -> "Readings":
        """Read the cells both ways."""
        both = for_each(cells, lambda cell: [read_number(cell, mark) for mark in ".,"], float)
        return cls(*both.reshape(-1, 2).T)

    @property
    def ambiguous(self) -> np.ndarray:
        """Cells such as 1,234, whose value depends on the mark."""
        return (self.point < self.comma) | (self.point > self.comma)

    @property
    def decimal(self) -> str | None:
        """The mark that the other cells show, if they show one alone."""
        points = (np.isnan(self.comma) & ~np.isnan(self.point)).any()
        commas = (np.isnan(self.point) & ~np.isnan(self.comma)).any()
        return None if points == commas else "." if points else ","

    def values(self, decimal: str | None) -> np.ndarray:
        """The numbers. Without a mark to go by, 1.234 has a decimal point and 1,234 is NaN."""
        first, second = (self.comma, self.point) if decimal == "," else (self.point, self.comma)
        values = np.where(np.isnan(first), second, first)
        return values if decimal else np.where(abs(self.point) > abs(self.comma), np.nan, values)


def as_numbers(cells: np.ndarray) -> np.ndarray:
    """The cells of one column as floats, with NaN for any that is not plainly a number."""
    readings = Readings.of(cells)
    return readings.values(readings.decimal)
