"""A table of features as a matrix whose columns have no units."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from epijax.base.alignment import check_one_index
from epijax.errors import InputError, listing, suggest, warn

MISSING_OPTIONS = ("refuse", "indicate")
_MOST_LEVELS = 300


@dataclass(frozen=True)
class Term:
    """One column of the matrix: (value - centre) / scale. A constant has an infinite scale."""

    name: str
    is_indicator: bool
    centre: float = 0.0
    scale: float = 1.0


@dataclass(frozen=True, eq=False)
class Encoding:
    """Numbers are standardised. Each category is a 0/1 indicator, as the group is."""

    levels: dict[str, list[Any] | None]  # None for a feature that holds numbers
    fillers: dict[str, float]  # what stands in for a missing number; empty if none may be missing
    terms: tuple[Term, ...]

    def __call__(self, features: Any) -> np.ndarray:
        """The matrix, of shape (rows, terms)."""
        values = _values(self._select(features), self.levels, self.fillers)
        values -= np.array([term.centre for term in self.terms])
        values /= np.array([term.scale for term in self.terms])
        return values

    def _select(self, features: Any) -> pd.DataFrame:
        table, names = as_table(features), list(self.levels)
        if not _has_names(features):
            if table.shape[1] != len(names):
                raise InputError(
                    f"features has {table.shape[1]} column(s), but the fit had {len(names)}. "
                    f"Give these, in order: {listing(names)}."
                )
            return table.set_axis(names, axis=1)
        if absent := [name for name in names if name not in table]:
            raise InputError(f"features lacks {listing(absent)}. Give every column of the fit.")
        return table[names]


def _has_names(features: Any) -> bool:
    return hasattr(features, "items") or hasattr(features, "columns")


def as_table(features: Any) -> pd.DataFrame:
    """A DataFrame with text for column names. An array's columns are x1, x2 and so on."""
    remedy = "Give a DataFrame, or an array with a row per decision and a column per feature."
    if isinstance(features, dict):  # or pandas would sort Series whose indexes differ
        series = {f"features[{k!r}]": v for k, v in features.items() if isinstance(v, pd.Series)}
        check_one_index(series)
    try:
        if isinstance(features, pd.DataFrame | pd.Series | dict):
            table = pd.DataFrame(features)
        elif hasattr(features, "columns"):  # another library's table
            table = pd.DataFrame({name: np.asarray(features[name]) for name in features.columns})
        else:
            table = pd.DataFrame(
                features if isinstance(features, list) else np.asanyarray(features)
            )
            table = table.rename(columns=lambda place: f"x{place + 1}")
    except (TypeError, ValueError) as error:
        raise InputError(f"features is not a table: {error}. {remedy}") from None
    if not len(table):
        raise InputError(f"features has no rows. {remedy}")
    table = table.rename(columns=str).infer_objects()
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()][0]
        raise InputError(f"features has two columns {repeated!r}. Rename one.")
    return table


def learn_encoding(table: pd.DataFrame, missing: str) -> Encoding:
    """The categories, means and standard deviations of these rows."""
    if missing not in MISSING_OPTIONS:
        raise InputError(f"missing is {missing!r}. {suggest(missing, MISSING_OPTIONS)}")
    levels = {name: _levels(name, column) for name, column in table.items()}
    fillers: dict[str, float] = {}
    labels: list[tuple[str, bool]] = []
    for name, column in table.items():
        known = levels[name]
        labels += [(name, False)] if known is None else [(f"{name} = {x}", True) for x in known]
        if column.isna().all():
            raise InputError(f"Feature {name!r} is missing in every row. Leave it out.")
        if column.hasnans and missing == "refuse":
            raise InputError(
                f"Feature {name!r} is missing in {column.isna().sum():,} row(s), first at "
                f"{_row(column, column.isna())}. Fill or drop them, or give missing='indicate' "
                "to make absence a category."
            )
        if missing == "indicate":  # for every feature, since new rows may lack any
            fillers[name] = float(column.median()) if known is None else np.nan
            labels.append((f"{name} is missing", True))
    terms = []
    for (name, is_indicator), values in zip(labels, _values(table, levels, fillers).T, strict=True):
        centre, scale = (0.0, 1.0) if is_indicator else (values.mean(), values.std())
        terms.append(Term(name, is_indicator, centre, scale if np.ptp(values) else np.inf))
    return Encoding(levels, fillers, tuple(terms))


def _levels(name: str, column: pd.Series) -> list[Any] | None:
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.categories.tolist()
    elif column.dtype.kind in "iuf":
        return None
    else:
        present = column.dropna()
        if present.map(_is_number).all():
            return None
        if (odd := ~present.map(lambda x: isinstance(x, str | bool | np.bool_))).any():
            kinds = sorted({type(value).__name__ for value in present})
            raise InputError(
                f"Feature {name!r} holds {' and '.join(kinds)} values, as at {_row(present, odd)}. "
                "Convert it to numbers, or to categories with astype('category')."
            )
        levels = sorted(present.drop_duplicates().tolist(), key=str)
        if len(levels) > 10 and pd.to_numeric(present, errors="coerce").notna().mean() > 0.5:
            raise InputError(
                f"Feature {name!r} holds numbers written as text. Convert it with "
                "pandas.to_numeric, or to categories with astype('category')."
            )
    if len(levels) > min(_MOST_LEVELS, max(20, len(column) / 2)):
        raise InputError(
            f"Feature {name!r} has {len(levels):,} categories in {len(column):,} rows, which is "
            "too many to learn from. Leave it out if it is an id, or merge its categories."
        )
    return levels


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _row(column: pd.Series, faulty: Any) -> str:
    return f"index {column.index[np.asarray(faulty)].tolist()[0]!r}"


def _values(
    table: pd.DataFrame, levels: dict[str, list[Any] | None], fillers: dict[str, float]
) -> np.ndarray:
    """The terms in their own units."""
    blocks = [np.empty((len(table), 0))]
    for name, column in table.items():
        absent, known = column.isna().to_numpy(), levels[name]
        if absent.any() and name not in fillers:
            raise InputError(
                f"Feature {name!r} is missing at {_row(column, absent)}. Fill it in, or fit with "
                "missing='indicate'."
            )
        if known is None:
            blocks.append(np.where(absent, fillers.get(name, 0), _numbers(name, column))[:, None])
        else:
            blocks.append(_indicators(name, column, known))
        if name in fillers:
            blocks.append(absent[:, None])
    return np.hstack(blocks)


def _numbers(name: str, column: pd.Series) -> np.ndarray:
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    # Beyond 1e150, the square in a standard deviation overflows.
    if (faulty := ~(np.abs(values) < 1e150) & column.notna().to_numpy()).any():
        raise InputError(
            f"Feature {name!r} holds {column[faulty].tolist()[0]!r} at {_row(column, faulty)}. "
            "Give a finite number."
        )
    return values


def _indicators(name: str, column: pd.Series, levels: list[Any]) -> np.ndarray:
    codes = pd.Index(levels, dtype=object).get_indexer(column.astype(object))
    if (new := (codes < 0) & column.notna().to_numpy()).any():
        warn(
            f"Feature {name!r} has categories that the fit never saw, in {new.sum():,} row(s): "
            f"{listing(column[new].drop_duplicates().tolist())}. They count as none of the others."
        )
    return codes[:, None] == np.arange(len(levels))
