"""The periods of a panel, as numbers, dates, months or quarters."""

import datetime
import re
from collections.abc import Sequence

import numpy as np

from epijax.audits.effort_aware.inputs import is_evenly_rising
from epijax.errors import InputError, listing, warn
from epijax.io.tables import Table, as_numbers

_DATE = re.compile(r"(\d{4})-(\d\d)(?:-(\d\d)(?:[ T]00:00(?::00)?)?)?", re.ASCII)
_QUARTER = re.compile(r"(\d{4})[- ]?[qQ]([1-4])", re.ASCII)


def read_periods(table: Table, column: str, key: str) -> tuple[np.ndarray, list[str]]:
    """Each row's period as a position, and the periods' names, oldest first."""
    texts, first_rows, which = np.unique(
        table.column(column, key), return_index=True, return_inverse=True
    )
    clocks = _clocks(texts)
    if (faults := first_rows[np.isnan(clocks[0])]).size:
        raise InputError(
            f"{table.place(faults.min(), column)} holds {texts[which[faults.min()]]!r}. Write all "
            "periods as numbers, or all as in 2020-12-31, 2020-12 or 2020Q4."
        )
    _, kept, position = np.unique(clocks[0], return_index=True, return_inverse=True)
    names = texts[kept].tolist()
    if len(names) < 3 or not any(is_evenly_rising(clock[kept]) for clock in clocks):
        raise InputError(
            f"{table.name}, column {column!r}, has the periods {listing(names)}. Acceleration "
            "needs at least three that are equally spaced: add or delete some."
        )
    return position[which], names


def check_order(columns: Sequence[str]) -> None:
    """Warn if names such as pay2019 and pay2021 suggest a gap or the wrong order."""
    parts = [re.fullmatch(r"(\D*)(\d{1,9})(\D*)", name, re.ASCII) for name in columns]
    if all(parts) and len({part.group(1, 3) for part in parts if part}) == 1:
        numbers = np.array([int(part[2]) for part in parts if part])
        if not is_evenly_rising(numbers):
            warn(
                f"The columns {listing(columns)} are read as equally spaced periods, oldest "
                "first, though their names suggest otherwise. Check --history."
            )


def _clocks(texts: np.ndarray) -> np.ndarray:
    """(clocks, periods) times. Dates may be equally spaced in days or in months."""
    numbers = as_numbers(texts)
    dates = np.array([_date(text) for text in texts]).reshape(-1, 2).T
    is_numeric = np.isfinite(numbers).sum() >= np.isfinite(dates[0]).sum()
    return np.where(np.isfinite(numbers), numbers, np.nan)[None] if is_numeric else dates


def _date(text: str) -> tuple[float, float]:
    if quarter := _QUARTER.fullmatch(text):
        year, month, day = int(quarter[1]), 3 * int(quarter[2]) - 2, 1
    elif date := _DATE.fullmatch(text):
        year, month, day = map(int, date.groups("1"))
    else:
        return np.nan, np.nan
    try:
        return datetime.date(year, month, day).toordinal(), 12 * year + month
    except ValueError:
        return np.nan, np.nan
