"""Adjacency matrices in a table, with or without labels."""

from dataclasses import replace

import numpy as np

from epijax.errors import InputError, listing, warn
from epijax.io.cells import as_numbers, is_missing, is_number
from epijax.io.grid import HEAD, Grid
from epijax.io.layout import check_widths, first_wide_row
from epijax.io.networks.listed import ENDS, Listed, counted, people_table
from epijax.io.tables import Table


def find_matrix(grid: Grid, decimal: str | None) -> Listed | None:
    """The ties of a square table, whose rows are the sources. None if it is something else."""
    start = first_wide_row(grid)
    first, body = grid.cells[start], grid.subset(slice(start + 1, None))
    labels = first[: np.flatnonzero(first != "")[-1] + 1]
    people = len(body.rows)
    if people > 1 and len(labels) - people in (0, 1) and grid.cells.shape[1] > people:
        order = _column_order(body.cells[:, 0], labels[-people:])
        # Three ties with weights can match by chance, but then the corner holds an id.
        if order is not None and (people > 3 or len(labels) == people or not is_number(first[0])):
            check_widths(body, ["label"] * (people + 1), "a full row")
            in_order = order == sorted(order) and _are_default(labels[-people:])
            named = None if in_order else body.cells[:, 0]
            return _ties(body, body.cells[:, 1:][:, order], named, decimal)
    if len(labels) == people and _is_square(body.cells[:, :people]) and all(labels):
        check_widths(body, list(labels), "its header")
        return _ties(
            body, body.cells[:, :people], None if _are_default(labels) else labels, decimal
        )
    whole = grid.subset(slice(start, None))
    if not (whole.cells[:, people + 1 :] != "").any() and _is_square(whole.cells[:, : people + 1]):
        check_widths(whole, ["entry"] * (people + 1), "a full row")
        return _ties(whole, whole.cells[:, : people + 1], None, decimal)
    if people > 2 and len(labels) == people + 1 and _is_square(body.cells[:, 1 : people + 1]):
        odd = sorted(set(labels[1:]) ^ set(body.cells[:, 0]))
        raise InputError(
            f"{grid.name} looks like a matrix, but its rows and columns differ in the labels "
            f"{listing(odd, 4)}. Give both the same."
        )
    return None


def _are_default(labels: np.ndarray) -> bool:
    """Whether these are the names that R gives to unnamed columns."""
    return list(labels) == [f"V{number}" for number in counted(len(labels))]


def _column_order(rows: np.ndarray, columns: np.ndarray) -> list[int] | None:
    """The column of each row's person. R puts an X or a V before a numeric label."""
    position = {label: at for at, label in enumerate(columns)}
    for prefix in "", "X", "V":
        if len(position) == len(rows) and set(position) == {prefix + label for label in rows}:
            return [position[prefix + label] for label in rows]
    return None


def _is_square(cells: np.ndarray) -> bool:
    """Whether unlabelled cells are a matrix, and not a list with as many ties as columns."""
    if len(cells) < 3 or cells.shape[0] != cells.shape[1]:
        return False
    corner = cells[:HEAD, :HEAD].ravel()
    values = np.where(is_missing(corner), 0, as_numbers(corner))
    if np.isnan(values).any():
        return False
    diagonal = values[:: min(len(cells), HEAD) + 1]
    return len(cells) > 10 or not diagonal.any() or set(values) <= {0, 1}


def _ties(body: Grid, cells: np.ndarray, labels: np.ndarray | None, decimal: str | None) -> Listed:
    ids = counted(len(cells)) if labels is None else labels
    rows, columns = np.nonzero((cells != "0") & (cells != ""))
    entries = np.column_stack([ids[rows], ids[columns], cells[rows, columns]])
    ties = Table(
        body.name, [*ENDS, "weight"], entries, body.rows[rows], "row", body.separator, decimal
    )
    values = ties.numbers_among("weight", "a matrix")
    off_diagonal, missing = rows != columns, is_missing(entries[:, 2])

    def place(faulty: np.ndarray) -> str:
        at = faulty.argmax()
        return f"row {ties.rows[at]}, column {entries[at, 1]!r}, holds {entries[at, 2]!r}"

    if (faulty := np.isnan(values) & ~missing & off_diagonal).any():
        raise InputError(f"{body.name}, {place(faulty)}. In a matrix, write a number, or 0.")
    if (unknown := missing & off_diagonal).any():
        warn(f"Read {unknown.sum():,} missing entries in {body.name} as no tie; {place(unknown)}.")
    return replace(
        Listed.of(ties.subset(np.nan_to_num(values) != 0)),
        people=people_table(body.name, ids, body.rows),
        numbered=labels is None,
        is_matrix=True,
    )
