"""People's histories and attributes, from a long or a wide table."""

import datetime
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from epijax.audits.effort_aware.inputs import is_evenly_rising
from epijax.base.checks import UNIT
from epijax.errors import InputError, listing, suggest, warn
from epijax.io.columns import flags_in
from epijax.io.formats.cells import for_each, whole
from epijax.io.tables import Table, as_numbers, is_missing, read_table

_DATE = re.compile(r"(\d{4})-(\d\d)(?:-(\d\d)(?:[ T]00:00(?::00)?)?)?", re.ASCII)
_QUARTER = re.compile(r"(\d{4})[- ]?[qQ]([1-4])", re.ASCII)


@dataclass(frozen=True)
class PanelColumns:
    """Which columns hold what. A long table has `period` and `feature`; a wide one, `history`."""

    id: str | None
    period: str | None
    feature: str | None
    history: Sequence[str]
    fractions: Mapping[str, str]  # columns of numbers in [0, 1], and the flags that name them
    groups: Sequence[str]
    people: Path | None
    use_last: bool
    drop_incomplete: bool
    waves: Sequence[str] = ()  # the periods to keep, or none for all


@dataclass(frozen=True, eq=False)
class Panel:
    """Complete people, in the order in which they first appear."""

    history: pd.DataFrame  # (people, periods), by id
    fractions: pd.DataFrame
    groups: pd.Series | None
    left_out: dict[str, str]  # each id, and why


def read_panel(path: Path, layout: PanelColumns) -> Panel:
    """Refuse anyone who is incomplete, or, if asked to, leave them out and say so."""
    table = read_table(path, "Check the path.", ids=[layout.id] if layout.id else ())
    if not len(table):
        raise InputError(f"{table.name} has no rows below its header. Add the people.")
    if layout.waves and layout.period:
        table = _in_waves(table, layout.period, layout.waves)
    if layout.id is None:
        person, ids = np.arange(len(table)), pd.Index([f"row {row}" for row in table.rows])
    else:
        person, labels = pd.factorize(table.ids(layout.id, "--id"))
        ids = pd.Index(labels)
    gaps = _Gaps(ids, layout.drop_incomplete)
    if layout.period and layout.feature:
        history, last = _long(table, person, layout.period, layout.feature, gaps)
    else:
        _refuse_repeats(table, person, ids, "For a long table, give --period and --feature.")
        history, last = _wide(table, layout.history, gaps), np.ones(len(table), bool)

    sources = [
        _Source(table.subset(last), person[last]) if layout.use_last else _Source(table, person)
    ]
    if layout.people is not None and layout.id is not None:
        sources.insert(0, _people_file(layout.people, layout.id, gaps))

    def attribute(column: str, key: str) -> np.ndarray:
        holder = next((one for one in sources if one.table.has(column)), sources[0])
        return holder.by_person(column, key, gaps)

    fractions = {column: attribute(column, key) for column, key in layout.fractions.items()}
    labels = [attribute(column, "--group") for column in layout.groups]
    kept = gaps.complete(table.name)
    index = ids[kept].rename("id")
    return Panel(
        history=history.reindex(np.flatnonzero(kept)).set_axis(index),
        fractions=pd.DataFrame(
            {name: one[kept] for name, one in fractions.items()}, index, dtype=float
        ),
        groups=_groups([one[kept] for one in labels], layout.groups, index) if labels else None,
        left_out=gaps.left_out,
    )


def _in_waves(table: Table, column: str, waves: Sequence[str]) -> Table:
    cells = for_each(table.column(column, "--period"), whole, object)
    for wave in waves:
        if whole(wave) not in cells:
            raise InputError(
                f"{table.name} has no period {wave!r}, which --waves names. "
                f"{suggest(wave, np.unique(cells))}"
            )
    return table.subset(np.isin(cells, [whole(wave) for wave in waves]))


class _Gaps:
    """Who lacks something."""

    def __init__(self, ids: pd.Index, drop: bool) -> None:
        self.ids, self._drop = ids, drop
        self.left_out: dict[str, str] = {}

    def note(self, ids: Sequence[str] | pd.Index, reason: Callable[[int], str]) -> None:
        """`reason` words what the n-th of these lacks."""
        if len(ids) and not self._drop:
            count = len(set(ids))
            who = "this person" if count == 1 else f"the {count:,} people with such a gap"
            raise InputError(
                f"{reason(0)}. Fill it in, or add --drop-incomplete to leave out {who}."
            )
        for index, name in enumerate(ids):
            if name not in self.left_out:
                self.left_out[name] = reason(index)

    def complete(self, name: str) -> np.ndarray:
        kept = ~self.ids.isin(list(self.left_out))
        first = f" The first: {next(iter(self.left_out.values()))}." if self.left_out else ""
        if kept.sum() < 2:
            raise InputError(
                f"{name} has {kept.sum()} complete person(s). An audit needs at least two.{first}"
            )
        if self.left_out:
            warn(
                f"Left out {len(self.left_out):,} of {len(self.left_out) + kept.sum():,} people, "
                f"who may differ from those who remain: {listing(self.left_out, 5)}.{first}"
            )
        return kept


@dataclass(frozen=True, eq=False)
class _Source:
    """A table of attributes, and the position of the person in each of its rows."""

    table: Table
    person: np.ndarray

    def by_person(self, column: str, key: str, gaps: _Gaps) -> np.ndarray:
        """(people,) the one value that each has in their rows, of which some may be blank."""
        table, cells = self.table, self.table.column(column, key)
        values = cells if key == "--group" else _fractions(table, column, key)
        filled = np.flatnonzero(~is_missing(cells))
        row_of = np.full(len(gaps.ids), -1)
        owners, first = np.unique(self.person[filled], return_index=True)
        row_of[owners] = filled[first]
        if (clashes := filled[values[filled] != values[row_of[self.person[filled]]]]).size:
            row = clashes[0]
            earlier = row_of[self.person[row]]
            raise InputError(
                f"{table.place(row, column)} holds {cells[row]!r}, but row {table.rows[earlier]} "
                f"gives the same person {cells[earlier]!r}. Give each person one value, or add "
                "--use-last for that of the last period."
            )
        blank = np.flatnonzero(row_of[self.person] < 0)
        gaps.note(
            gaps.ids[self.person[blank]], lambda n: f"{table.place(blank[n], column)} is missing"
        )
        return values[row_of]


def _fractions(table: Table, column: str, key: str) -> np.ndarray:
    if key == "--y-true":
        return flags_in(table, column, key).astype(float)
    values = table.numbers(column, key)
    if (faults := np.flatnonzero(~UNIT.contains(values) & ~np.isnan(values))).size:
        raise InputError(
            f"{table.place(faults[0], column)} is {values[faults[0]]:.7g}, which {key} cannot "
            f"use. {UNIT.remedy}"
        )
    return values


def _feature(table: Table, column: str, key: str, person: np.ndarray, gaps: _Gaps) -> np.ndarray:
    values = table.numbers(column, key)
    blank = np.flatnonzero(np.isnan(values))
    gaps.note(gaps.ids[person[blank]], lambda n: f"{table.place(blank[n], column)} is missing")
    return values


def _wide(table: Table, columns: Sequence[str], gaps: _Gaps) -> pd.DataFrame:
    person = np.arange(len(table))
    history = {column: _feature(table, column, "--history", person, gaps) for column in columns}
    check_order(columns)
    return pd.DataFrame(history)


def _long(
    table: Table, person: np.ndarray, period_column: str, feature: str, gaps: _Gaps
) -> tuple[pd.DataFrame, np.ndarray]:
    """The histories of those who have every period, and which rows are of the last one."""
    period, names = read_periods(table, period_column, "--period")
    _refuse_repeats(
        table, person * len(names) + period, gaps.ids[person], "Keep one for each period."
    )
    values = _feature(table, feature, "--feature", person, gaps)
    is_whole = np.bincount(person) == len(names)
    short, by_person = np.flatnonzero(~is_whole), np.lexsort([period, person])
    starts = np.searchsorted(person[by_person], np.arange(len(is_whole) + 1))

    def reason(n: int) -> str:
        present = period[by_person[starts[short[n]] : starts[short[n] + 1]]]
        lacking = names[int(np.sum(present == np.arange(len(present))))]
        return f"{table.name} has no row for id {gaps.ids[short[n]]!r} in period {lacking}"

    gaps.note(gaps.ids[short], reason)
    history = values[by_person[is_whole[person[by_person]]]].reshape(-1, len(names))
    return pd.DataFrame(history, np.flatnonzero(is_whole), names), period == len(names) - 1


def _refuse_repeats(table: Table, keys: np.ndarray, ids: pd.Index, remedy: str) -> None:
    """`ids` need only be right up to the first repeat."""
    if (repeats := np.flatnonzero(pd.Index(keys).duplicated())).size:
        first = np.argmax(keys == keys[repeats[0]])
        raise InputError(
            f"{table.name}, row {table.rows[repeats[0]]}, repeats row {table.rows[first]} for id "
            f"{ids[first]!r}. {remedy}"
        )


def _people_file(path: Path, id_column: str, gaps: _Gaps) -> _Source:
    table = read_table(path, "Check --people.", ids=[id_column])
    ids = pd.Index(table.ids(id_column, "--id"))
    _refuse_repeats(table, ids.to_numpy(), ids, "Keep one for each person.")
    person = gaps.ids.get_indexer(ids)
    if (person < 0).all():
        raise InputError(
            f"{table.name} has the ids {listing(ids, 3)}, but the histories have "
            f"{listing(gaps.ids, 3)}. Write them alike."
        )
    absent, extra = gaps.ids[~gaps.ids.isin(ids)], np.flatnonzero(person < 0)
    gaps.note(absent, lambda n: f"{table.name} has no row for id {absent[n]!r}")
    gaps.note(ids[extra], lambda n: f"{table.place(extra[n], id_column)} has no history")
    return _Source(table.subset(person >= 0), person[person >= 0])


def _groups(labels: list[np.ndarray], columns: Sequence[str], index: pd.Index) -> pd.Series:
    """The intersections of the columns' categories."""
    for cells, column in zip(labels, columns, strict=True):
        names = np.unique(cells)
        numbers = as_numbers(names)
        meanings = pd.Index(np.where(np.isnan(numbers), [one.casefold() for one in names], numbers))
        if (alike := names[meanings.duplicated(keep=False)]).size:
            warn(
                f"Column {column!r} has {listing(alike)}, which count as different groups. If "
                "they are one, spell them alike."
            )
    groups = pd.Series([" & ".join(parts) for parts in zip(*labels, strict=True)], index)
    if groups.nunique() == 1:
        raise InputError(
            f"Everyone is in the group {groups.iloc[0]!r}, so there is nothing to compare. Give "
            "--group another column, or leave it out for individual fairness alone."
        )
    return groups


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
            "needs at least three that are equally spaced: choose them with --waves."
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
