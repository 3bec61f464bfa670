"""The audit's arguments, checked and put in one order of people."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from epijax.base.alignment import Alignment
from epijax.base.categories import binary, categories_of, intersections, joined
from epijax.base.checks import NON_NEGATIVE, UNIT, Domain, checked, with_nan
from epijax.base.pytree import is_traced
from epijax.errors import InputError, listing, warn

ONLY_MODEL, EVERYONE = "score", "everyone"
_MOST_GROUPS = 1000
_HISTORY = Domain(reason=": fill the gap, or leave the person out")
_SCORE = Domain(0, 1, reason=", such as a probability")
_INERTIA = Domain(0, 1, reason=", or a table of rates, which is scaled for you")


@dataclass(frozen=True, eq=False)
class Sample:
    """The people to audit. Every array is float64 or integer, in the order of `labels`."""

    labels: pd.Index
    history: np.ndarray  # (people, periods)
    models: list[Any]
    scores: np.ndarray  # (models, people)
    groups: list[Any]
    group: np.ndarray  # (people,) positions in `groups`
    inertia: np.ndarray
    individual_inertia: np.ndarray | None
    outcomes: np.ndarray | None  # (people,) the true labels, as booleans

    def __len__(self) -> int:
        return len(self.labels)


def read_sample(
    history: Any,
    scores: Any,
    groups: Any,
    *,
    inertia: Any,
    rates: Any,
    individual_inertia: Any,
    outcomes: Any,
) -> Sample:
    """Refuse whatever the method does not define."""
    by_model, groups = _named_scores(scores), intersections(groups)
    score_columns = {
        f"scores[{model!r}]" if len(by_model) > 1 else "scores": given
        for model, given in by_model.items()
    }
    arguments = {
        "history": history,
        **score_columns,
        "groups": groups,
        "inertia": inertia,
        "individual_inertia": individual_inertia,
        "y_true": outcomes,
    }
    if any(is_traced(given) for given in arguments.values() if not isinstance(given, Mapping)):
        raise InputError(
            "An audit cannot be traced. Audit once with concrete scores, and differentiate the "
            "result's loss(scores)."
        )
    values = _history(history)
    people = Alignment.among(len(values), arguments)
    periods = history.columns if isinstance(history, pd.DataFrame) else range(values.shape[1])

    def cell(position: int) -> str:
        person, period = divmod(position, len(periods))
        return f"{people.locate(person)} in period {periods[period]}"

    names, group = _groups(groups, people)
    if individual_inertia is not None:
        individual_inertia = _numbers(people, "individual_inertia", individual_inertia, UNIT)
    return Sample(
        labels=people.labels if isinstance(people.labels, pd.Index) else pd.RangeIndex(len(values)),
        history=checked("history", values, _HISTORY, cell),
        models=list(by_model),
        scores=np.array([_numbers(people, *column, _SCORE) for column in score_columns.items()]),
        groups=names,
        group=group,
        inertia=_inertia(inertia, rates, names, group, people),
        individual_inertia=individual_inertia,
        outcomes=None if outcomes is None else binary(people, "y_true", outcomes) == 1,
    )


def has_names(scores: Any) -> bool:
    """Whether the scores are given by model."""
    return isinstance(scores, Mapping | pd.DataFrame)


def _numbers(people: Alignment, name: str, given: Any, domain: Domain) -> np.ndarray:
    return checked(name, people.column(name, given), domain, people.locate).copy()


def _named_scores(scores: Any) -> dict[Any, Any]:
    if not has_names(scores):
        if getattr(scores, "ndim", 1) == 2:
            raise InputError(
                f"scores has shape {scores.shape}. Give one score for each person, such as "
                "predict_proba(...)[:, 1], or a mapping from each model's name to its scores."
            )
        return {ONLY_MODEL: scores}
    named = {str(name): values for name, values in scores.items()}
    if not named or len(named) < len(scores.keys()):
        raise InputError("scores must name at least one model, and each only once.")
    return named


def _history(history: Any) -> np.ndarray:
    remedy = "Give a row for each person and a column of numbers for each period, oldest first."
    try:
        values = np.asarray(with_nan(history), np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"history is not a table of numbers: {error}. {remedy}") from None
    if values.ndim != 2 or len(values) < 2 or values.shape[1] < 3:
        raise InputError(
            f"history has shape {values.shape}, but needs at least 2 people and 3 periods. {remedy}"
        )
    if isinstance(history, pd.DataFrame):
        _check_periods(history.columns)
    return values


def _check_periods(periods: pd.Index) -> None:
    """Columns that are numbers or dates say when they were measured."""
    if isinstance(periods, pd.DatetimeIndex):
        months = np.asarray(periods.year * 12 + periods.month)
        times = [periods.asi8, months]
    elif isinstance(periods, pd.PeriodIndex):
        times = [periods.asi8]
    elif pd.api.types.is_numeric_dtype(periods.infer_objects()):
        times = [periods.to_numpy(float)]
    else:
        return
    if not any(is_evenly_rising(one) for one in times):
        raise InputError(
            f"history's columns are {listing(map(str, periods))}. Give equally spaced periods, "
            "oldest first."
        )


def is_evenly_rising(times: np.ndarray) -> bool:
    """Whether all steps are positive and the same, but for rounding."""
    steps = np.diff(times)
    return bool(steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-6, atol=0))


def _groups(groups: Any, people: Alignment) -> tuple[list[Any], np.ndarray]:
    if groups is None:
        return [EVERYONE], np.zeros(people.count, int)
    cells = pd.Series(people.cells("groups", groups)).astype(object).to_numpy()
    is_blank = [isinstance(cell, str) and not cell.strip() for cell in cells]
    group, names = categories_of(people, "groups", np.where(is_blank, np.nan, cells), sort=True)
    if len(names) > _MOST_GROUPS:
        raise InputError(
            f"groups has {len(names):,} different labels, as an id or a measurement would. Give at "
            f"most {_MOST_GROUPS:,}."
        )
    if len(names) == 1:
        warn(
            f"Everyone is in the group {names[0]!r}, so parity is undefined. Give two or more "
            "groups, or groups=None for individual fairness alone."
        )
    return names, group


def _inertia(
    inertia: Any, rates: Any, names: list[Any], group: np.ndarray, people: Alignment
) -> np.ndarray:
    if (inertia is None) == (rates is None):
        raise InputError(
            "Give either inertia, in [0, 1], or rates, a table by group that is divided by its "
            "largest rate. There is no default; inertia=1 treats everyone alike."
        )
    if rates is not None:
        table = _by_group("rates", rates, names, NON_NEGATIVE)
        if not table.any():
            raise InputError("rates are all 0. Give at least one group a positive rate.")
        return table[group] / table.max()
    is_table = isinstance(inertia, pd.Series) and len(inertia) < len(group)
    if isinstance(inertia, Mapping) or (is_table and _names_groups(inertia.index, names, people)):
        return _by_group("inertia", inertia, names, _INERTIA)[group]
    if not isinstance(inertia, list | tuple) and np.ndim(inertia) == 0:
        return np.full(len(group), checked("inertia", inertia, _INERTIA))
    return _numbers(people, "inertia", inertia, _INERTIA)


def _names_groups(index: pd.Index, names: list[Any], people: Alignment) -> bool:
    """Whether a short Series is a table by group, and not one by person that lacks somebody."""
    return set(index) == set(names) or not index.isin(people.labels).any()


def _by_group(name: str, table: Any, names: list[Any], domain: Domain) -> np.ndarray:
    """The values of these groups, followed by those of any others in the table."""
    if not hasattr(table, "items") or len(by_name := _named(table, names)) < len(table):
        raise InputError(f"{name} must map each group, once, to a number, as in {{'a': 1}}.")
    if absent := [group for group in names if group not in by_name]:
        raise InputError(
            f"{name} has no value for {listing(absent)}; it names {listing(by_name)}. Give every "
            "group one."
        )
    keys = [*names, *(key for key in by_name if key not in names)]
    values = [by_name[key] for key in keys]
    if any(np.ndim(value) for value in values):
        raise InputError(f"{name} must map each group to one number, as in {{'a': 1}}.")
    return checked(name, values, domain, lambda position: f"for {keys[position]!r}")


def _named(table: Any, names: list[Any]) -> dict[Any, Any]:
    """A tuple stands for an intersection, unless it is a label itself."""
    return {key if key in names else joined(key): value for key, value in table.items()}
