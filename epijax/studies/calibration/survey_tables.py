"""Adoption times, covariates, offers and curves, from a study's tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from epijax.base.checks import NON_NEGATIVE, UNIT, checked
from epijax.errors import InputError
from epijax.io.tables import Table, as_numbers, is_missing, read_table

_KEY = "--curves"


def read_times(people: Table, column: str, never: str | None) -> np.ndarray:
    """A column of times, with NaN for a blank or for the code that means never."""
    is_coded = np.zeros(len(people), bool)
    if never is not None:
        for cells in people.column(column, "--time"), people.coded(column, "--time"):
            is_coded |= (cells == never) | (
                as_numbers(cells) == as_numbers(np.array([never], object))
            )
        if not is_coded.any():
            raise InputError(
                f"{people.name}, column {column!r}, never holds {never!r}. Correct --never."
            )
    times = np.full(len(people), np.nan)
    times[~is_coded] = people.subset(~is_coded).numbers(column, "--time")
    return times


def read_covariates(
    people: Table, columns: Sequence[str], categories: Sequence[str]
) -> dict[str, np.ndarray]:
    """Numbers, categories, and lists of columns with one for each step. None may be missing."""

    def whole(column: str, key: str) -> np.ndarray:
        cells, codes = people.column(column, key), people.coded(column, key)
        if (missing := np.flatnonzero(is_missing(cells))).size:
            raise InputError(
                f"{people.place(missing[0], column)} is blank or missing ({missing.size:,} such "
                "row(s)). Fill it in, or leave those people out with people.where."
            )
        is_text = (cells != codes).all() or np.isnan(people.numbers_among(column, key)).all()
        return cells if is_text or key == "--category" else people.numbers(column, key)

    found = {column: whole(column, "--category") for column in categories}
    for column in columns:
        if column in found:
            raise InputError(f"{column!r} is given as a covariate twice. Give it once.")
        if people.has(column) or "," not in column:
            found[column] = whole(column, "--covariate")
        else:
            names = [name.strip() for name in column.split(",")]
            found[f"{names[0]}..{names[-1]}"] = np.array(
                [whole(name, "--covariate") for name in names]
            )
    return found


def read_offers(people: Table, column: str, arms: Mapping[str, float]) -> np.ndarray:
    """A column of amounts; or if there are `arms`, of their labels."""
    cells = people.column(column, "--offers")
    if (missing := np.flatnonzero(is_missing(cells))).size:
        raise InputError(f"{people.place(missing[0], column)} is blank. Give 0 for no offer.")
    if not arms:
        if (text := np.flatnonzero(np.isnan(people.numbers_among(column, "--offers")))).size:
            raise InputError(
                f"{people.place(text[0], column)} holds {cells[text[0]]!r}. If that is an arm, "
                f"give its amount, as in --arm {cells[text[0]]}=5."
            )
        amounts = people.numbers(column, "--offers")
        return checked(column, amounts, NON_NEGATIVE, lambda at: f"in {people.place(at, column)}")
    for at, cell in enumerate(cells):
        if cell not in arms:
            raise InputError(f"{people.place(at, column)} holds {cell!r}. Add --arm {cell}=AMOUNT.")
    return checked("--arm", [arms[cell] for cell in cells], NON_NEGATIVE)


def read_curves(path: Path, columns: Sequence[str]) -> dict[str, dict[int, float]]:
    """A row per community and step, under the columns (community, step, rate)."""
    table = read_table(path, f"Correct {_KEY}.")
    community, step, rate = columns
    names, rates = table.ids(community, "--curve-columns"), table.numbers(rate, "--curve-columns")
    steps = table.numbers(step, "--curve-columns")
    checked(step, steps, NON_NEGATIVE, lambda at: f"in {table.place(at, step)}")
    checked(rate, np.nan_to_num(rates), UNIT, lambda at: f"in {table.place(at, rate)}")
    curves: dict[str, dict[int, float]] = {}
    for at, name in enumerate(names):
        curve = curves.setdefault(name, {})
        if steps[at] % 1 or steps[at] in curve:
            fault = "is not a whole number" if steps[at] % 1 else "repeats an earlier row's"
            raise InputError(f"{table.place(at, step)} {fault}. Give each step once, from 0 on.")
        curve[int(steps[at])] = rates[at]
    return curves
