"""A file of decisions, as the features, group, decision and outcome of a disparities audit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from shlex import quote

import numpy as np
import pandas as pd

from epijax.errors import InputError, listing, suggest, warn
from epijax.io.tables import Table, columns_named, is_missing, read_table

_TRUTH = {"0": 0.0, "1": 1.0, "no": 0.0, "yes": 1.0, "false": 0.0, "true": 1.0}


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
    matches = {names[at] for at in columns_named(name, names)}
    return matches.pop() if len(matches) == 1 else None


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


@dataclass(frozen=True)
class Layout:
    """What each column is for. The first three are COLUMN or COLUMN=VALUE."""

    group: str
    decision: str
    outcome: str
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    id: str | None = None
    long: str | None = None
    indicate_missing: bool = False
    drop_incomplete: bool = False


@dataclass(frozen=True, eq=False)
class Decisions:
    """A row per decision. The index is the row in the file; in a long one, the person's first."""

    features: pd.DataFrame
    group: pd.Series
    decision: pd.Series
    outcome: pd.Series
    ids: pd.Series | None
    group_one: str
    dropped: list[int]

    @property
    def columns(self) -> tuple[pd.DataFrame, pd.Series, pd.Series, pd.Series]:
        return self.features, self.group, self.decision, self.outcome

    def take(self, kept: np.ndarray) -> "Decisions":
        parts = {name: getattr(self, name) for name in ("features", "group", "decision", "outcome")}
        ids = None if self.ids is None else self.ids[kept]
        return replace(self, ids=ids, **{name: part[kept] for name, part in parts.items()})


def read_decisions(path: Path, layout: Layout) -> Decisions:
    """Every row of the file is used, refused, or listed in `dropped`."""
    table = read_table(path, "Check the path.")
    if not len(table):
        raise InputError(f"{table.name} has only a header. Give it a row for each decision.")
    columns = (
        long_columns(table, layout.id, layout.long)
        if layout.long
        else wide_columns(table, layout.id)
    )
    roles = [
        columns.choose(getattr(layout, role), f"--{role}")
        for role in ("group", "decision", "outcome")
    ]
    (group, one), (decision, yes), (outcome, good) = roles
    features = _features(columns, layout, [column.name for column, _ in roles])
    categorical = {columns.find(name, "--categorical").name for name in layout.categorical}
    _check_outcomes_of_both_decisions(decision, outcome)
    needed = [group, decision, outcome, *(() if layout.indicate_missing else features)]
    kept = _complete(needed, layout.drop_incomplete)

    index = pd.Index(columns.rows[kept], name="row")
    labels, group_one = _labels(group.take(kept), one)
    values = {c.name: _feature(c.take(kept), c.name in categorical) for c in features}
    return Decisions(
        features=pd.DataFrame(values, index),
        group=pd.Series(labels, index, name=group.name),
        decision=_binary(decision.take(kept), yes, "--decision", index),
        outcome=_binary(outcome.take(kept), good, "--outcome", index),
        ids=None if columns.ids is None else pd.Series(columns.ids[kept], index),
        group_one=group_one,
        dropped=columns.rows[~kept].tolist(),
    )


def _features(columns: Columns, layout: Layout, roles: list[str]) -> list[Column]:
    if len(set(roles)) < len(roles):
        raise InputError("--group, --decision and --outcome share a column. Give each its own.")
    if layout.features and layout.ignore:
        raise InputError("--feature and --ignore both choose the features. Give only one.")
    ignored = {columns.find(name, "--ignore").name for name in layout.ignore}
    others = [
        name for name in columns.names if name not in {*roles, *ignored, ""}
    ]  # "" heads row names
    found = {c.name: c for c in (columns.find(n, "--feature") for n in layout.features or others)}
    if repeated := [name for name in found if name in roles]:
        raise InputError(
            f"--feature {repeated[0]} is the group, decision or outcome. Leave it out."
        )
    return list(found.values())


def _check_outcomes_of_both_decisions(decision: Column, outcome: Column) -> None:
    """Dropping such rows would leave nothing to say what that decision leads to."""
    unknown = pd.Series(outcome.missing).groupby(decision.cells).all()
    for value in unknown.index[unknown & ~unknown.all()]:
        if not decision.missing[decision.cells == value].any():
            raise InputError(
                f"{outcome.table.name}: {outcome.name!r} is missing wherever {decision.name!r} is "
                f"{value!r}, so that decision's effect cannot be learned. Fill in what happens "
                "then, such as 0 for a loan that was never made."
            )


def _complete(needed: list[Column], drop: bool) -> np.ndarray:
    """Which rows have a value in each column. The first three cannot do without one."""
    counts = {column.name: int(column.missing.sum()) for column in needed if column.missing.any()}
    tally = ", ".join(f"{name} {count:,}" for name, count in counts.items())
    for place, column in enumerate(needed):
        if column.missing.any() and not drop:
            other = ", or --indicate-missing to make absence a category" if place > 2 else ""
            raise InputError(
                f"{column.place(column.missing.argmax())} has no value (missing in all: {tally}). "
                f"Fill them in, or add --drop-incomplete to leave those rows out{other}."
            )
    kept = ~np.any([column.missing for column in needed], axis=0)
    if not kept.any():
        raise InputError(f"No row is complete (missing: {tally}). Use --ignore on empty columns.")
    if not kept.all():
        warn(f"Left out {(~kept).sum():,} of {len(kept):,} rows as incomplete (missing: {tally}).")
    return kept


def _matching(column: Column, value: str, flag: str) -> np.ndarray:
    """Which rows hold the value, in any letter case."""
    texts, wanted = column.normalised, Column.normalise(value)
    if wanted not in texts:
        raise InputError(
            f"{flag}: no row of {column.table.name} has {value!r} in {column.name!r}. "
            f"{suggest(value, dict.fromkeys(column.cells))}"
        )
    if len(others := pd.unique(texts[texts != wanted])) > 1:
        warn(f"{flag} compares {value!r} with all of these as one: {listing(others)}.")
    return texts == wanted


def _labels(column: Column, value: str | None) -> tuple[np.ndarray, str]:
    """The two groups' labels for each row, and that of group 1."""
    distinct = pd.unique(column.normalised)
    place = f"{column.table.name}, column {column.name!r},"
    if len(distinct) == 1:
        raise InputError(f"{place} is {column.cells[0]!r} in every row. Give rows of two groups.")
    if value is None and len(distinct) > 2:
        raise InputError(
            f"{place} has {len(distinct):,} values: {listing(pd.unique(column.cells), 6)}. "
            "Compare one with the rest, as in "
            f"--group {quote(column.name + '=' + column.cells[0])}."
        )
    if value is None:
        numbers = pd.to_numeric(distinct, errors="coerce")
        value = max(distinct) if np.isnan(numbers).any() else distinct[numbers.argmax()]
    in_one = _matching(column, value, "--group")
    one = column.cells[in_one][0]
    zero = column.cells[~in_one][0] if len(distinct) == 2 else f"not {one}"
    return np.where(in_one, one, zero).astype(object), one


def _binary(column: Column, value: str | None, flag: str, index: pd.Index) -> pd.Series:
    if value is not None:
        values = _matching(column, value, flag).astype(float)
        return pd.Series(values, index, name=f"{column.name} = {value}")
    values = np.array([_TRUTH.get(text, np.nan) for text in column.normalised])
    if flag == "--outcome":  # it may be a probability
        values = np.where(np.isnan(values), column.numbers, values)
    if (faulty := ~((values >= 0) & (values <= 1))).any():
        at = int(faulty.argmax())
        raise InputError(
            f"{column.place(at)} holds {column.cells[at]!r}, but {flag} must be binary: 0 or 1, "
            f"no or yes, false or true. Or name the value that counts as 1, as in {flag} "
            f"{quote(column.name + '=' + column.cells[at])}."
        )
    return pd.Series(values, index, name=column.name)


def _feature(column: Column, categorical: bool) -> np.ndarray | pd.Categorical:
    """Numbers if most cells are, and otherwise categories."""
    present = ~column.missing
    if not (categorical or column.is_labelled):
        numbers = column.numbers
        if np.isfinite(numbers).sum() > present.sum() / 2:
            if (faulty := present & ~np.isfinite(numbers)).any():
                at = int(faulty.argmax())
                raise InputError(
                    f"{column.place(at)} holds {column.cells[at]!r}, but most of the column is "
                    f"numbers. Correct it, blank it, or add --categorical {quote(column.name)}."
                )
            if len(numbers) > 50 and (np.diff(np.sort(numbers)) == 1).all():
                warn(f"Feature {column.name!r} looks like an id. Add --id {quote(column.name)}.")
            return numbers
    levels = pd.Series(pd.unique(column.cells[present]), dtype=object)
    if len(alike := levels[levels.str.casefold().duplicated(keep=False)]):
        warn(f"Feature {column.name!r} has separate categories {listing(alike)}. Are they one?")
    return pd.Categorical(pd.Series(column.cells).where(present))
