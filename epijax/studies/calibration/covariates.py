"""Covariates: numbers or categories per person, or numbers that change over time."""

import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from epijax.base.checks import Domain, checked
from epijax.errors import InputError
from epijax.io.formats.cells import as_cell, folded
from epijax.model.people import People

_MOST_CATEGORIES = 30
_PLACE = re.compile(r"(village|community|city|town|school|class|site|cluster|district)\w*|\w*code")


class Term(NamedTuple):
    """A column of the design, with mean 0, in units of `scale`."""

    name: str
    values: np.ndarray  # (people,), or (steps, people or 1)
    scale: float


def check_covariates(people: People, given: Any, steps: int) -> dict[str, np.ndarray]:
    """By name: (people,) floats or text, or (steps, people or 1) floats."""
    if given is not None and not isinstance(given, Mapping | pd.DataFrame):
        raise InputError("covariates must map names to a value per person, as in {'age': ages}.")
    found = {}
    for name, column in () if given is None else given.items():
        if str(name) in found:
            raise InputError(f"covariates has {name!r} twice. Rename one.")
        key = f"covariates[{name!r}]"
        is_table = isinstance(column, pd.DataFrame) or np.asarray(column, object).ndim == 2
        found[str(name)] = (
            _by_step(people, key, column, steps) if is_table else _fixed(people, key, column)
        )
    return found


def _fixed(people: People, key: str, column: Any) -> np.ndarray:
    cells = people.column(key, column)
    people.refuse(pd.isna(cells), cells, key, "is missing. Fill it in, or leave them out")
    is_text = np.array([isinstance(cell, str) for cell in cells])
    if is_text.all() or isinstance(getattr(column, "dtype", None), pd.CategoricalDtype):
        return np.array([as_cell(cell) for cell in cells], object)
    people.refuse(is_text, cells, key, "is text among numbers. Give all as numbers, or as text")
    return np.array(people.exact_values(key, cells, Domain()))


def _by_step(people: People, key: str, table: Any, steps: int) -> np.ndarray:
    if isinstance(table, pd.DataFrame):
        table = [people.column(key, column) for _, column in table.items()]
    values = checked(key, people.rows_in_order(key, table), Domain())
    if values.shape not in ((steps, 1), (steps, people.count)):
        raise InputError(
            f"{key} has shape {values.shape}. If it changes over time, give ({steps}, "
            f"{people.count}) or ({steps}, 1): a row for adoption at each step from 1 on."
        )
    return np.array(values, float)


def refuse_codes(
    covariates: Mapping[str, np.ndarray], community: np.ndarray, names: list[Hashable]
) -> None:
    """A slope in a community's number means nothing, however narrow its interval."""
    for name, values in covariates.items():
        if values.ndim > 1 or (pd.Series(values).groupby(community).nunique() > 1).any():
            continue
        codes = np.unique(values)
        if len(codes) < 3:
            continue
        if values.dtype == object:
            is_code = len(codes) == len(names)
        else:
            is_label = {as_cell(one) for one in codes} == {as_cell(one) for one in names}
            is_run = len(codes) == len(names) and (np.diff(codes) == 1).all()
            is_code = (
                is_label
                or is_run
                or (
                    bool(_PLACE.fullmatch(folded(name)))
                    and not (codes % 1).any()
                    and not folded(name).endswith("size")
                )
            )
        if is_code:
            raise InputError(
                f"covariates[{name!r}] only names the communities, so a slope in it means nothing. "
                "Give it as communities, each of which gets a level."
            )


def terms(covariates: Mapping[str, np.ndarray], counted: np.ndarray) -> Iterator[Term]:
    """Numbers per standard deviation, and each category against the commonest."""
    for name, values in covariates.items():
        seen = values[..., counted] if values.shape[-1] == len(counted) else values
        counts = pd.Series(seen.ravel()).value_counts().sort_index()
        if len(counts) == 1:
            raise InputError(f"covariates[{name!r}] is the same for everyone. Leave it out.")
        if values.dtype != object:
            yield Term(name, (values - seen.mean()) / seen.std(), seen.std())
            continue
        if len(counts) > _MOST_CATEGORIES:
            raise InputError(
                f"covariates[{name!r}] has {len(counts):,} categories. Merge them into at most "
                f"{_MOST_CATEGORIES}, or give numbers."
            )
        for category, count in counts.drop(counts.idxmax()).items():
            yield Term(f"{name}={category}", (values == category) - count / len(seen), 1.0)
