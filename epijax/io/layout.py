"""Tell a table's header and body from the titles, totals and notes around them."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from epijax.errors import InputError, warn
from epijax.io.cells import as_numbers, is_number
from epijax.io.grid import HEAD, Grid, positions

_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|totaal|mean|average):?", re.I)


def named_row(grid: Grid, names: Sequence[str]) -> int | None:
    """The first row that holds these names. A lone name counts only if no fuller row has it."""
    head = grid.cells[: 1 if grid.named else HEAD]
    found = [at for at, row in enumerate(head) if positions(row, names)]
    if len(found) > 1 and (start := _first_full_row(grid)) in found:
        return start
    return found[0] if found else None


def _first_full_row(grid: Grid) -> int:
    head = grid.cells[: 1 if grid.named else HEAD]
    filled = (head != "").sum(axis=1)
    fullest = int(filled.argmax())
    # A row of words with no more gaps than any other is the header, unless the one above it
    # only lacks a name for the row names.
    if not any(map(is_number, head[fullest])):
        above = fullest - 1
        lacks_one = fullest > 0 and filled[above] == filled[fullest] - 1 > 1
        adjacent = grid.rows[above] == grid.rows[fullest] - 1
        is_short = grid.lengths is not None and grid.lengths[above] < grid.lengths[fullest]
        return above if lacks_one and adjacent and (is_short or not head[above, 0]) else fullest
    words = [sum(bool(cell) and not is_number(cell) for cell in row) for row in head[: fullest + 1]]
    wide = [at for at in range(fullest + 1) if 2 * filled[at] > filled[fullest]]
    return max(wide, key=words.__getitem__)


def split_header(grid: Grid, names: Sequence[str] = ()) -> tuple[list[str], Grid]:
    """The header, which holds `names` if any row does, and the rows of data below it."""
    start = named_row(grid, names)
    start = _first_full_row(grid) if start is None else start
    header = grid.cells[start].tolist()
    filled = (grid.cells[: start + 1] != "").sum(axis=1)
    if (alike := np.flatnonzero(filled[:-1] >= filled[-1])).size:
        warn(
            f"Skipped {start:,} row(s) above the header in {grid.name}, row {grid.rows[start]}. "
            f"If row {grid.rows[alike[0]]} is data, move the header to the top."
        )
    body = _without_footer(grid.subset(slice(start + 1, None)), len(header))
    repeats = np.flatnonzero(body.cells[:, 0] == header[0])
    repeats = repeats[(body.cells[repeats] == grid.cells[start]).all(axis=1)]
    if repeats.size:
        warn(
            f"Skipped {repeats.size:,} repeat(s) of the header in {grid.name}; the first is row "
            f"{body.rows[repeats[0]]}."
        )
        body = body.subset(np.delete(np.arange(len(body.rows)), repeats))
    if grid.lengths is None:
        return header, body
    header = header[: grid.lengths[start]]
    if _has_row_names(header, body):
        header = ["", *header]
    check_widths(body, header, "its header")
    return header, body


def check_widths(body: Grid, first: list[str], reference: str) -> None:
    """Refuse a row with cells too few or too many, as its columns may have shifted."""
    if body.lengths is None:
        return
    needed = max(at for at, cell in enumerate(first) if cell) + 1
    faults = (body.lengths < needed) | (body.cells[:, len(first) :] != "").any(axis=1)
    if faults.any():
        at = int(faults.argmax())
        raise InputError(
            f"{body.name}, row {body.rows[at]}, has {body.lengths[at]} cell(s) from "
            f"{body.cells[at, 0][:40]!r} on, but {reference} has {len(first)}. Give each row a "
            f"cell for each column, and quote any cell that holds {body.separator!r}."
        )


def _has_row_names(header: list[str], body: Grid) -> bool:
    """R's `write.table` gives them no place in the header."""
    width, cells = len(header), body.cells
    if not len(cells) or np.any(body.lengths != width + 1) or (cells[:, width] == "").all():
        return False
    if len(pd.unique(cells[:, 0])) < len(cells):
        return False
    if body.quoted:
        return True
    if body.separator == "," and all(cell.isdigit() for cell in cells[:HEAD, width]):
        raise InputError(
            f"{body.name} has one more cell in each row than in its header. If the first holds "
            "row names, begin the header with a comma. If numbers have decimal commas, quote them."
        )
    warn(
        f"{body.name} has one more cell in each row than in its header, so the first was read as "
        "row names. If that is wrong, name every column."
    )
    return True


def _without_footer(body: Grid, width: int) -> Grid:
    """Notes and totals would otherwise pass for people."""
    if body.named or width < 2:
        return body
    end = _start_of_notes(body)
    if end > 1:
        label, *others = (cell for cell in body.cells[end - 1] if cell)
        if _TOTAL.fullmatch(label) and all(map(is_number, others)):
            if others and not _adds_up(body.cells[:end]):
                warn(f"Read {label!r} in {body.name}, row {body.rows[end - 1]}, as data. Is it?")
            else:
                end -= 1
    if end < len(body.rows):
        warn(f"Skipped totals or notes in {body.name}, from row {body.rows[end]} on.")
    return body.subset(slice(end))


def _start_of_notes(body: Grid) -> int:
    """Notes stand below a gap, each a phrase in the first column, where no id is one."""
    gaps = np.flatnonzero(np.diff(body.rows) > 1) + 1
    if not gaps.size or any(" " in cell for cell in body.cells[: gaps[-1], 0][:HEAD]):
        return len(body.rows)
    are_notes = all(" " in row[0] and not any(row[1:]) for row in body.cells[gaps[-1] :])
    return int(gaps[-1]) if are_notes else len(body.rows)


def _adds_up(cells: np.ndarray) -> bool:
    """Whether the last row holds the sum of the others in some column, and more than a copy."""
    for column in map(as_numbers, cells.T):
        parts = np.nan_to_num(column[:-1])
        if np.count_nonzero(parts) > 1 and np.isclose(column[-1], parts.sum(), rtol=1e-3):
            return True
    return False
