"""Apply a study file's selections and per-person values to the table of people."""

import zlib
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from epijax.base.checks import Domain, checked
from epijax.errors import InputError, suggest, warn
from epijax.io.formats.cells import clean, for_each, is_missing, respelled
from epijax.io.settings import Columns, Draw, Selector, selectors_in
from epijax.io.tables import Table

_TRUTH = {"true": 1, "yes": 1, "false": 0, "no": 0}
_MOST_WARNINGS = 5


class Selected(NamedTuple):
    """Who is selected, and for whom a missing value leaves that unknown."""

    members: np.ndarray
    unknown: np.ndarray


class Population:
    """The people studied. `everyone` also holds those whom `where` leaves out."""

    def __init__(self, ids: np.ndarray, table: Table | None, everyone: Table | None) -> None:
        self.ids = ids
        self.table = table
        self._everyone = everyone

    def subset(self, kept: np.ndarray) -> "Population":
        """Some of the people."""
        table = None if self.table is None else self.table.subset(kept)
        return Population(self.ids[kept], table, self._everyone)

    def select(self, key: str, given: Any) -> Selected:
        """A 0/1 column, a list of ids, or selectors that must all hold."""
        if not (selectors := selectors_in(given)):
            return Selected(self._listed(key, given), np.zeros(len(self.ids), bool))
        parts = [self._apply(key, selector) for selector in selectors]
        members = np.all([part.members for part in parts], axis=0)
        possible = np.all([part.members | part.unknown for part in parts], axis=0)
        return Selected(members, possible & ~members)

    def values(self, key: str, given: Any, domain: Domain) -> np.ndarray:
        """A number, a column, a rescaled weighted sum of columns, or a seeded distribution."""
        if isinstance(given, str):
            given = Columns(column=given)
        if isinstance(given, Columns | Draw) and given.range is not None:
            checked(f"{key}.range", _inner(given), domain, lambda _: "at one end")
        if isinstance(given, Draw):
            given = _draw(key, given, len(self.ids))
        if not isinstance(given, Columns):
            return checked(key, given, domain)
        table = self.nodes(key)
        weights = given.columns or {str(given.column): 1.0}
        total = np.zeros(len(table))
        for column, weight in weights.items():
            total += weight * _filled(table, column, key, given.missing)
        if given.range is not None:
            if np.ptp(total) == 0:
                raise InputError(
                    f"{key} is the same for everyone, so it has no range. Give a number."
                )
            total = np.interp(total, [total.min(), total.max()], given.range)
        return checked(key, total, domain, lambda at: f"in {table.place(at, ' + '.join(weights))}")

    def categories(self, key: str, column: str) -> dict[str, np.ndarray]:
        """The members of each value in a column. Those whose cell is missing are in none."""
        table = self.nodes(key)
        cells = table.column(column, key)
        missing = is_missing(cells)
        if missing.any():
            warn(
                f"{table.place(int(missing.argmax()), column)} is blank or missing "
                f"({missing.sum():,} such row(s)), so {key} puts those people in no category."
            )
        return {name: cells == name for name in np.unique(cells[~missing])}

    def tells_apart(self, column: str) -> bool:
        """Whether most people have a value of their own in a column, as they do in one of names."""
        table = self._everyone or self.table
        if table is None or not table.has(column):
            return False
        return 2 * len(set(table.column(column, column))) > len(table)

    def nodes(self, key: str) -> Table:
        """Their table, which `key` needs."""
        if self.table is None:
            raise InputError(f"{key} reads a column of people. Name their file in network.nodes.")
        return self.table

    def _listed(self, key: str, given: list[Any]) -> np.ndarray:
        known, named = set(self.ids), [clean(str(one)) for one in given]
        for one in named:
            if one not in known:
                raise InputError(
                    f"{key} names {one!r}, who is not among the people studied. Use ids as the "
                    f"files write them, such as {self.ids[0]!r}."
                )
        chosen = set(named)
        return np.array([one in chosen for one in self.ids], bool)

    def _apply(self, key: str, selector: Selector) -> Selected:
        table = self.nodes(key)
        cells = table.column(selector.column, key)
        if selector.values is not None:
            self._check_values(key, selector.column, selector.values)
            members = np.any(_matches(table, selector.column, key, selector.values), axis=0)
        elif (selector.min, selector.max) == (None, None):
            members = flags_in(table, selector.column, key)
        else:
            values = table.numbers(selector.column, key)
            low = -np.inf if selector.min is None else selector.min
            high = np.inf if selector.max is None else selector.max
            members = (values >= low) & (values <= high)
        missing = is_missing(cells) & ~members
        if selector.missing is None and missing.any():
            raise InputError(
                f"{table.place(int(missing.argmax()), selector.column)} is blank or missing "
                f"({missing.sum():,} such row(s)). Fill it in, or give {key} the option "
                'missing = "outside" (not selected) or missing = "unknown" (not selected, and '
                f'left out of the group figures), as in {{ column = "{selector.column}", '
                'missing = "outside", ... }.'
            )
        return Selected(members, missing & (selector.missing == "unknown"))

    def _check_values(self, key: str, column: str, values: list[Any]) -> None:
        """A misspelling, in the study or in the table, would silently shrink a group."""
        table = self._everyone or self.nodes(key)
        cells, matches = table.column(column, key), _matches(table, column, key, values)
        absent = [value for value, found in zip(values, matches, strict=True) if not found.any()]
        for value in absent:
            message = (
                f"{key} lists {value!r}, which {table.name} never has in column {column!r}. "
                f"{suggest(value, sorted(set(cells) - {''}))}"
            )
            if len(absent) == len(values):
                raise InputError(message)
            warn(message)
        others = ~np.any(matches, axis=0) & ~is_missing(cells)
        spellings = {respelled(value) for value in values if isinstance(value, str)}
        doubtful = for_each(cells, lambda cell: respelled(cell) in spellings, bool)
        if all(type(value) in (int, float) for value in values):
            doubtful = np.isnan(table.numbers_among(column, key))
        for cell in sorted(set(cells[others & doubtful]))[:_MOST_WARNINGS]:
            warn(f"{key} leaves out {cell!r} in column {column!r}. List it too, if it belongs.")


def rows_matching(table: Table, key: str, selection: Any) -> np.ndarray:
    """Which rows of any table the selection of the study's `key` holds."""
    return Population(table.rows, table, table).select(key, selection).members


def rows_selected(table: Table, where: Any) -> Table:
    """The rows of a table of people that `people.where` keeps, unless it lists their ids."""
    if not selectors_in(where):
        return table
    kept = rows_matching(table, "people.where", where)
    if not kept.any():
        raise InputError(f"people.where selects no {table.unit} of {table.name}. Correct it.")
    return table.subset(kept)


def with_distinct_ids(table: Table, columns: list[str], where: Any) -> Table:
    """Only the rows of `people.where`, if these columns do not tell all the rows apart.

    Otherwise the other rows stay for now, so that a tie to someone who is left out can be told from
    a tie to an unknown id.
    """
    if where is None or not all(map(table.has, columns)):
        return table
    ids = pd.DataFrame({name: table.coded(name, "network.id") for name in columns})
    are_distinct = not (ids.duplicated().any() or (ids == "").any(axis=None))
    return table if are_distinct else rows_selected(table, where)


def _matches(table: Table, column: str, key: str, values: list[Any]) -> list[np.ndarray]:
    """For each value, who has it. Text matches exactly, and numbers by value."""
    cells = table.column(column, key)
    has_numbers = not all(isinstance(value, str) for value in values)
    numbers = table.numbers_among(column, key) if has_numbers else np.full(len(cells), np.nan)
    truth = for_each(cells, lambda cell: _TRUTH.get(cell.lower(), np.nan), float)

    def having(value: Any) -> np.ndarray:
        if isinstance(value, str):
            return cells == clean(value)
        if isinstance(value, bool):  # Stata's label "no" holds, whatever its number is
            return np.where(np.isnan(truth), numbers, truth) == value
        return numbers == value

    return [having(value) for value in values]


def flags_in(table: Table, column: str, key: str) -> np.ndarray:
    """Who has 1, true or yes in a column of such flags."""
    cells = table.column(column, key)
    flags, unflagged = _matches(table, column, key, [True, False])
    if (faults := np.flatnonzero(~(flags | unflagged | is_missing(cells)))).size:
        by_value = f'To select by value, write {{ column = "{column}", values = [...] }}.'
        remedy = "Write those, or no and yes." if key.startswith("--") else by_value
        raise InputError(
            f"{table.place(faults[0], column)} holds {cells[faults[0]]!r}, but {key} needs 0 or 1. "
            + remedy
        )
    return flags


def _filled(table: Table, column: str, key: str, filler: float | None) -> np.ndarray:
    values = table.numbers(column, key)
    if filler is None and np.isnan(values).any():
        raise InputError(
            f"{table.place(int(np.isnan(values).argmax()), column)} is blank or missing. Fill it "
            f'in, or give {key} a value to use, as in {{ column = "{column}", missing = 0.5 }}.'
        )
    return np.where(np.isnan(values), filler or 0.0, values)


def _inner(given: Columns | Draw) -> np.ndarray:
    """The extremes that can occur: a draw never lands on the end of its range."""
    ends = np.array(given.range)
    return ends if isinstance(given, Columns) else np.where(ends == 0, ends.mean() / 1e6, ends)


def _draw(key: str, draw: Draw, count: int) -> np.ndarray:
    # The key enters the seed, or two quantities with one seed would be perfectly correlated.
    quantiles = np.random.default_rng([draw.random_seed, zlib.crc32(key.encode())]).random(count)
    low, high = draw.range
    if draw.mean is not None and draw.sd is not None:
        from scipy.stats import truncnorm  # a second to import

        ends = (low - draw.mean) / draw.sd, (high - draw.mean) / draw.sd
        return truncnorm.ppf(quantiles, *ends, draw.mean, draw.sd)
    if draw.distribution == "beta":
        quantiles = betaincinv(draw.a, draw.b, quantiles)
    return low + (high - low) * quantiles
