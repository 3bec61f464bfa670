"""The group, decision and outcome columns, and what a caller's own models return."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from epijax.audits.representational.encoding import as_table
from epijax.base.alignment import Alignment, is_pandas
from epijax.base.categories import categories_of, intersections, joined
from epijax.errors import InputError, listing, suggest


@dataclass(frozen=True)
class Groups:
    """The labels of the groups s = 0 and s = 1."""

    column: str
    labels: tuple[Any, Any]
    has_rest: bool = False  # whether group 0 is everyone else

    @property
    def names(self) -> list[str]:
        return [f"{self.column} = {label}" for label in self.labels]

    def code(self, group: Any, people: Alignment) -> np.ndarray:
        """Whether each row is in group 1."""
        places, labels = categories_of(people, "group", intersections(group))
        values = pd.Series(labels, dtype=object).iloc[places]
        in_zero, in_one = ((values == label).to_numpy(bool) for label in self.labels)
        if not self.has_rest:
            fault = f"is no group of the fit. Give one of {listing(self.labels)}"
            people.refuse(~(in_zero | in_one), values.to_numpy(), "group", fault)
        return in_one

    def label(self, in_one: np.ndarray) -> np.ndarray:
        """The inverse of `code`."""
        return pd.Series(self.labels).to_numpy()[in_one.astype(int)]


def name_of(column: Any, default: str) -> str:
    """What a pandas Series is called."""
    return default if getattr(column, "name", None) is None else str(column.name)


def find_groups(group: Any, people: Alignment, group_one: Any) -> Groups:
    """Group 1 is `group_one`, or else the label that sorts last."""
    group_one = joined(group_one) if isinstance(group, pd.DataFrame) else group_one
    group = intersections(group)
    _, labels = categories_of(people, "group", group)
    if len(labels) == 1:
        raise InputError(f"group is {labels[0]!r} in every row. Give rows of two groups.")
    if group_one is not None and group_one not in labels:
        raise InputError(f"group_one is {group_one!r}, as no row is. {suggest(group_one, labels)}")
    if len(labels) > 2 and group_one is not None:
        return Groups(name_of(group, "group"), (f"not {group_one}", group_one), has_rest=True)
    if len(labels) > 2:
        raise InputError(
            f"group has {len(labels):,} values: {listing(labels, 6)}. Keep the rows of two, or "
            f"compare one with the rest, as in group_one={labels[0]!r}."
        )
    low, high = sorted(labels, key=lambda label: (isinstance(label, str), label))
    return Groups(name_of(group, "group"), (high, low) if group_one == low else (low, high))


def shares(people: Alignment, name: str, given: Any) -> np.ndarray:
    """A column of numbers in [0, 1]."""
    cells = people.column(name, given)
    numbers = pd.to_numeric(cells, errors="coerce").astype(float)
    # A float32 model can overshoot by a rounding error.
    is_share = np.abs(numbers - 0.5) <= 0.5 + 1e-6
    people.refuse(~is_share, cells, name, "is out of range. Give 0, 1 or a probability")
    return numbers.clip(0, 1)


def alignment_of(features: Any, **columns: Any) -> Alignment:
    """The order of the features' rows, for the other arguments that have a value for each."""
    table = as_table(features)
    parts = features.values() if isinstance(features, dict) else [features]
    has_index = any(map(is_pandas, parts))
    return Alignment.among(len(table), {"features": table if has_index else None, **columns})
