"""Matrix Market. SciPy reads the entry 1,5 as 1, and 0.5 in a matrix of integers as 0."""

import re
from dataclasses import replace

import numpy as np

from epijax import limits
from epijax.errors import InputError
from epijax.io.grid import collect
from epijax.io.networks.listed import ENDS, Listed, counted, people_table, positions_in
from epijax.io.tables import Table

# Network Repository writes one % where the format has two.
_BANNER = re.compile(
    r"\s*%+\s*MatrixMarket\s+matrix\s+(coordinate|array)\s+(pattern|integer|real|double)\s+"
    r"(general|symmetric)\b",
    re.IGNORECASE,
)
_SIZES = re.compile(r"^[ \t]*([^%\s].*)", re.MULTILINE)


def read_matrix_market(text: str, name: str) -> Listed:
    """A square matrix, whose rows are the sources. People are numbered from 1."""
    if not (banner := _BANNER.match(text)):
        raise InputError(
            f"{name} does not begin as a real, general or symmetric matrix does. Give it a first "
            "line such as %%MatrixMarket matrix coordinate pattern symmetric."
        )
    is_dense, is_symmetric = banner[1].lower() == "array", banner[3].lower() == "symmetric"
    people, entries = _sizes(text, name, is_dense)
    if is_dense:
        entries = people * (people + 1) // 2 if is_symmetric else people**2
    width = 1 if is_dense else 2 if banner[2].lower() == "pattern" else 3
    limits.CELLS.check(max(entries, text.count("\n")) * width, name)
    lines = (match[1].partition("%")[0].split() for match in re.finditer(r"(.*)\n?", text))
    body = collect(name, lines).subset(slice(1, None))
    if len(body.rows) != entries:
        raise InputError(
            f"{name} declares {entries:,} entries, but holds {len(body.rows):,}. Copy all of it."
        )
    filled = (body.cells != "").sum(axis=1)
    if width == 2 and (filled == 3).all():  # called a pattern, but with weights
        width = 3
    if (faults := np.flatnonzero(filled != width)).size:
        raise InputError(
            f"{name}, line {body.rows[faults[0]]}, has {filled[faults[0]]} number(s). Give {width}."
        )
    ids, cells = counted(people), np.full((entries, 3), "1", object)
    if is_dense:  # column by column, and if symmetric from the diagonal down
        columns, rows = np.triu_indices(people, 0 if is_symmetric else -people)
        cells = np.column_stack([ids[rows], ids[columns], body.cells[:, 0]])
    else:
        cells[:, :width] = body.cells[:, :width]
    ties = Table(name, [*ENDS, "weight"], cells, body.rows, "line")
    listed = Listed.of(ties.subset(ties.numbers("weight", "a matrix") != 0))
    if (strangers := np.argwhere(positions_in(ids, listed.ends) < 0)).size:
        tie, side = strangers[0]
        raise InputError(
            f"{listed.place(tie, side)} holds {listed.ends[tie, side]!r}. Number the people from "
            f"1 to {people}."
        )
    return replace(
        listed,
        mutual=np.full(len(listed.ends), is_symmetric),
        people=people_table(name, ids),
        numbered=True,
        is_matrix=True,
    )


def _sizes(text: str, name: str, is_dense: bool) -> tuple[int, int]:
    """The numbers of people and of entries that the file declares."""
    line = _SIZES.search(text)
    sizes = line[1].split() if line else []
    if len(sizes) != 3 - is_dense or not all(re.fullmatch("[0-9]{1,18}", one) for one in sizes):
        raise InputError(f"{name} does not state its size. Give its rows, columns and entries.")
    rows, columns, entries = map(int, [*sizes, 0][:3])
    if rows != columns:
        raise InputError(
            f"{name} has {rows:,} rows and {columns:,} columns. Give one of each for each person."
        )
    limits.PEOPLE.check(rows, name)
    limits.TIES.check(entries, name)
    return rows, entries
