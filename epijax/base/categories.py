"""A label for each person, such as their group or community, from one column or several."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from epijax.base.alignment import Alignment
from epijax.errors import InputError


def categories_of(
    people: Alignment, name: str, given: Any, *, sort: bool = False
) -> tuple[np.ndarray, list[Hashable]]:
    """Each person's (people,) place among the distinct labels, and those. None may be missing."""
    places, labels = pd.factorize(
        pd.Index(people.cells(name, given), object, tupleize_cols=False), sort=sort
    )
    if (missing := np.flatnonzero(places < 0)).size:
        raise InputError(
            f"{name} has no label {people.locate(missing[0])} ({missing.size:,} missing in all). "
            "Give one, such as 'unknown', or leave the person out."
        )
    return places, [label.item() if isinstance(label, np.generic) else label for label in labels]


def joined(labels: Any) -> Any:
    """A tuple of labels as the name of their intersection. Anything else stays."""
    return " & ".join(map(str, labels)) if isinstance(labels, tuple) else labels


def intersections(groups: Any) -> Any:
    """A DataFrame as one label per row, missing where any part is. Anything else stays.

    >>> intersections(pd.DataFrame({"sex": ["f", "m"], "age": [30, 40]})).tolist()
    ['f & 30', 'm & 40']
    """
    if not isinstance(groups, pd.DataFrame) or not groups.shape[1]:
        return groups
    if groups.shape[1] == 1:
        return groups.iloc[:, 0]
    names = map(joined, groups.itertuples(index=False, name=None))
    is_known = (groups.notna() & (groups.astype(str) != "")).all(axis=1).to_numpy()
    return pd.Series(names, groups.index, object, joined(tuple(groups.columns))).where(is_known)


def binary(people: Alignment, name: str, given: Any) -> np.ndarray:
    """(people,) floats, from a column of 0 and 1 or of booleans."""
    cells = people.column(name, given)
    values = pd.to_numeric(cells, errors="coerce").astype(float)
    fault = f"is not binary. Give 0 or 1, as in {name} == 'yes' or {name} >= threshold"
    people.refuse(~np.isin(values, (0, 1)), cells, name, fault)
    return values
