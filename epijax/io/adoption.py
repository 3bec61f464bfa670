"""Observed adoption, from a study's table of people and a table of curves."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from epijax.errors import InputError
from epijax.io.tables import Table, read_table
from epijax.model.domains import NON_NEGATIVE, UNIT, checked

_KEY = "--curves"


def read_covariates(people: Table, columns: Sequence[str]) -> dict[str, np.ndarray]:
    """Columns of numbers, none of which may be missing."""
    found = {column: people.numbers(column, "--covariate") for column in columns}
    for column, values in found.items():
        if (missing := np.flatnonzero(np.isnan(values))).size:
            raise InputError(
                f"{people.place(missing[0], column)} is blank or missing ({missing.size:,} such "
                "row(s)). Fill it in, or leave those people out with people.where."
            )
    return found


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
