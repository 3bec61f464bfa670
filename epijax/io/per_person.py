"""Arguments with a cell for each person, which may be text or may be missing."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from epijax.errors import InputError
from epijax.model.people import People


def cells_of(people: People, name: str, given: Any) -> np.ndarray:
    """(people,) objects, from a mapping by label or a sequence in node order."""
    ordered: Sequence[Any] = people.in_node_order(name, given) if hasattr(given, "items") else given
    is_row = np.iterable(ordered) and getattr(ordered, "ndim", 1) == 1
    if isinstance(ordered, str) or not is_row or len(ordered) != people.count:
        raise InputError(
            f"{name} must have one value for each of the {people.count:,} people: a mapping by "
            "label, or an array in node order."
        )
    if getattr(getattr(given, "dtype", None), "kind", "") in ("M", "m"):
        raise InputError(f"{name} holds dates. Give whole numbers, such as years or months passed.")
    # A masked cell becomes None.
    cells = np.asanyarray(ordered).tolist() if hasattr(ordered, "shape") else ordered
    return np.fromiter(cells, object, people.count)


def refuse(people: People, faulty: np.ndarray, values: np.ndarray, name: str, fault: str) -> None:
    """Name the first person whose value is faulty, if there is one."""
    if faulty.any():
        first, others = int(faulty.argmax()), int(faulty.sum()) - 1
        value, label = values[first], (people.labels or ())[first]
        shown = f"{value:g}" if isinstance(value, float | np.number | np.bool_) else repr(value)
        more = f" ({others:,} more like it)" if others else ""
        raise InputError(f"{name} is {shown} for person {label!r}{more}, which {fault}.")


def categories_of(people: People, name: str, given: Any) -> tuple[np.ndarray, list[Hashable]]:
    """From a label for each person: their (people,) places among the distinct labels, and those."""
    cells = cells_of(people, name, given)
    refuse(people, pd.isna(cells), cells, name, "is missing. Give everyone a label")
    places, labels = pd.factorize(cells)
    return places, [label.item() if isinstance(label, np.generic) else label for label in labels]
