"""Read the people and the ties in pandas DataFrames."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from epijax.base import limits
from epijax.base.alignment import is_pandas
from epijax.errors import InputError, listing, suggest, warn
from epijax.model.graphs import OPEN_IF_MISSING


def frame_column(frame: Any, argument: str, column: str | None) -> list[Any]:
    """A column of a pandas DataFrame. None names the index. Only a step may be missing."""
    if not is_pandas(frame) or frame.ndim != 2:
        raise InputError(f"{argument} reads a {type(frame).__name__}. Give a pandas DataFrame.")
    if not isinstance(column, Hashable):
        raise InputError(f"{argument} is a {type(column).__name__}. Give the name of a column.")
    if (count := list(frame.columns).count(column)) == 1:
        values = frame[column]
    elif not count and column in (None, frame.index.name):
        values = frame.index.to_series()
    else:
        remedy = "Rename one." if count else suggest(column, frame.columns)
        raise InputError(
            f"{argument} names {column!r}, but {count} columns have that name. {remedy}"
        )
    if argument not in OPEN_IF_MISSING and (missing := values.index[values.isna()]).size:
        raise InputError(
            f"{argument} names the column {column!r}, which has no value in row(s) "
            f"{listing(missing.tolist(), 3)}. Fill them in, or drop them."
        )
    return values.tolist()


def frame_ids(frame: Any, name: str, column: str | None, within: str | None) -> list[Any]:
    """A column of ids, each as COMMUNITY/ID if there is a column of communities."""
    ids = frame_column(frame, name, column)
    if within is None:
        return ids

    def text(label: Any) -> str:
        return str(int(label) if isinstance(label, float) and label.is_integer() else label)

    homes = frame_column(frame, "within", within)
    return [f"{text(home)}/{text(one)}" for home, one in zip(homes, ids, strict=True)]


def frame_ends(
    sources: list[Any], targets: list[Any], ids: list[Any] | None
) -> tuple[tuple[Any, ...], np.ndarray]:
    """The people, by default in the order of their first tie, and the (ties, 2) positions."""
    named = [label for tie in zip(sources, targets, strict=True) for label in tie]
    labels = tuple(dict.fromkeys(named) if ids is None else ids)
    limits.PEOPLE.check(len(labels), "The network")
    position = {label: index for index, label in enumerate(labels)}
    if not labels:
        raise InputError("There is nobody in the tables. Give at least one person.")
    if twice := [label for index, label in enumerate(labels) if position[label] != index]:
        raise InputError(f"nodes repeats the id {twice[0]!r}. Give each person one row.")
    texts = {label for label in labels if isinstance(label, str)}
    if twins := [one for one in labels if not isinstance(one, str) and str(one) in texts]:
        warn(f"{twins[0]!r} and {str(twins[0])!r} are two people. Give all ids the same type.")
    if strangers := dict.fromkeys(label for label in named if label not in position):
        raise InputError(
            f"edges names {len(strangers):,} id(s) that nodes lacks: {listing(strangers, 3)}. Its "
            f"own begin {listing(labels[:3])}. Add those people, or drop their ties."
        )
    return labels, np.array([position[label] for label in named], np.int32).reshape(-1, 2)


def optional_column(frame: Any, name: str) -> list[Any] | None:
    """The column with this name in any letter case, if there is just one."""
    columns = [column for column in frame.columns if str(column).strip().lower() == name]
    return frame[columns[0]].tolist() if len(columns) == 1 else None
