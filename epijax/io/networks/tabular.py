"""Ties in a table: a list with or without a header, columns of nominations, or a matrix."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from epijax.errors import InputError, listing, warn
from epijax.io.checks.tables import check_other_communities, check_repeats
from epijax.io.columns import rows_matching, with_distinct_ids
from epijax.io.formats.cells import (
    as_cell,
    clean,
    folded,
    for_each,
    is_missing,
    is_number,
    plain,
    whole,
)
from epijax.io.formats.grid import Grid
from epijax.io.formats.layout import check_widths, first_wide_row, named_row, split_header
from epijax.io.networks.adjacency import find_matrix
from epijax.io.networks.declared import declared_mutual
from epijax.io.networks.listed import ENDS, Listed, every_wave
from epijax.io.networks.questions import Answer, Question, as_nobody
from epijax.io.settings import NetworkSection, Selector
from epijax.io.tables import Table, labels_of, table_of

_ENDS_KEYS = "network.source or network.target"
_WIDEST_LIST = 6  # a wider table without a header is more likely a damaged matrix
_LONGEST_COINCIDENCE = 10  # rows of a list whose first tie may happen to equal its counts


def id_columns(network: NetworkSection) -> list[str]:
    """The names of the columns of ids, by which the header is known."""
    return [] if isinstance(network.source, int) else _columns(network)


def respondent(network: NetworkSection) -> str:
    """The column of those who nominate."""
    return str(network.source) if "source" in network.model_fields_set else str(network.id)


def _columns(network: NetworkSection) -> list[str]:
    if isinstance(network.target, list):
        return [respondent(network), *map(str, network.target)]
    return [str(network.source), str(network.target)]


def read_ties(grid: Grid, network: NetworkSection, where: Any = None) -> Listed:
    """The ties in a table, in the form that the study's keys name or else the table shows.

    `where` is the study's `people.where`, for a survey that is also its table of people.
    """
    names, is_survey = _columns(network), isinstance(network.target, list)
    if isinstance(network.source, int):
        if not grid.named and (start := named_row(grid, ENDS)) is not None:
            raise InputError(
                f"{grid.name}, row {grid.rows[start]}, is a header. Give network.source and "
                "network.target by name, as numbers are for a file without one."
            )
        table = headerless(grid, network, is_ragged=is_survey)
    elif tuple(names) == ENDS and not is_survey and named_row(grid, names) is None:
        return _without_names(grid, network)
    else:
        slots = {folded(name) for name in names[1:] if is_survey}
        header, body = split_header(grid, names, lambda name: folded(name) in slots)
        table = table_of(header, body, network.decimal)
    if is_survey:
        table = table.subset(rows_where(table, network.selectors))
        if network.nodes is None:
            table = with_distinct_ids(table, [*network.communities, names[0]], where)
        return _nominations(table, names, network)
    listed = _pairs(_in_chosen_communities(table, network), names, network)
    check_other_communities(network, listed)
    return replace(
        listed, mutual=declared_mutual(listed.ties), waves=every_wave(table, network.wave)
    )


def _in_chosen_communities(table: Table, network: NetworkSection) -> Table:
    """Any other row that `network.where` leaves out still names people of the study."""
    within = set(map(folded, network.communities))
    chosen = [selector for selector in network.selectors if folded(selector.column) in within]
    return table.subset(rows_where(table, chosen)) if chosen else table


def rows_where(table: Table, selectors: list[Selector]) -> np.ndarray:
    """Which rows some selectors of `network.where` keep."""
    if not selectors:
        return np.ones(len(table), bool)
    kept = rows_matching(table, "network.where", selectors)
    if not kept.any():
        raise InputError(f"network.where selects no {table.unit} of {table.name}. Correct it.")
    return kept


def _without_names(grid: Grid, network: NetworkSection) -> Listed:
    """A matrix, or a narrow list with no header."""
    if matrix := find_matrix(grid, network.decimal):
        if network.communities:
            raise InputError(
                f"{grid.name} is a matrix, which has no column of communities. Delete "
                "network.within, and choose that community's people with people.where."
            )
        for key in filter(partial(getattr, network), ("missing", "split")):
            raise InputError(
                f"{grid.name} is a matrix. Delete network.{key}, and choose its entries with "
                'network.where, as in { column = "weight", max = 5 }.'
            )
        return matrix
    table = _under_any_header(grid, network)
    if _is_plain_list(grid, table, network):
        return _first_two_columns(table, network)
    if _has_no_header(grid):
        fault = f"{table.name} has no header, and is no square matrix or plain list of ties."
        try:
            headerless(grid, network, is_ragged=False)
        except InputError as uneven:
            fault = str(uneven)
        raise InputError(
            f"{fault} If it lists ties or nominations, number their columns in network.source and "
            "network.target, as 1 and 2, or 1 and [2, 3, 4]."
        )
    absent = next(name for name in ENDS if not table.has(name))
    raise InputError(
        f"{table.name} has no column {absent!r} among {listing(table.header)}. If it is the "
        "file of ties, name its columns of ids in network.source and network.target, or give "
        "them as 1 and 2 if there is no header."
    )


def table_to_choose_from(grid: Grid, network: NetworkSection) -> Table | None:
    """A table of ties with all its columns, or None if its form says which hold the ids."""
    if named_row(grid, ENDS) is not None:
        return table_of(*split_header(grid, ENDS, _may_be_slot), network.decimal)
    if find_matrix(grid, network.decimal):
        return None
    table = _under_any_header(grid, network)
    return None if _is_plain_list(grid, table, network) else table


def _under_any_header(grid: Grid, network: NetworkSection) -> Table:
    if _has_no_header(grid):
        return headerless(grid, network, is_ragged=True)
    return table_of(*split_header(grid, (), _may_be_slot), network.decimal)


def _may_be_slot(name: str) -> bool:
    return name[-1:].isdigit()


def _is_plain_list(grid: Grid, table: Table, network: NetworkSection) -> bool:
    """Whether it has no header, and its first two columns can only be the ends of ties."""
    if network.communities or not _has_no_header(grid):
        return False
    lengths = () if grid.lengths is None else grid.lengths[np.isin(grid.rows, table.rows)]
    return len(set(lengths)) <= 1 and _begins_with_ends(table)


def _below_titles(grid: Grid, is_ragged: bool = False) -> Grid:
    start = first_wide_row(grid)
    # In a ragged list, someone who names nobody stands alone, as a title does.
    while is_ragged and start and _is_id(grid.cells[start - 1, 0], grid.cells[start:]):
        start -= 1
    return grid.subset(slice(start, None))


def _is_id(cell: str, later: np.ndarray) -> bool:
    return bool(cell) and (is_number(cell) or bool((later == cell).any()))


def _has_no_header(grid: Grid) -> bool:
    """Whether the first row is a tie: of numbers, or of someone who is named again."""
    cells = _below_titles(grid).cells
    if grid.named or cells.shape[1] < 2 or not all(cells[0, :2]):
        return False
    later = cells[1:, :2]
    later = later[(later != cells[0, :2]).any(axis=1)]  # a header may be repeated whole
    return all(map(is_number, cells[0, :2])) or any((later == end).any() for end in cells[0, :2])


def headerless(grid: Grid, network: NetworkSection, *, is_ragged: bool) -> Table:
    """A table whose columns go by their numbers, from 1. In a ragged one, rows may end early."""
    body = grid.subset(slice(1, None)) if grid.named else _below_titles(grid, is_ragged)
    if len(body.rows) > 1 and body.cells[0, 0].startswith("# "):  # a comment that names the columns
        body = body.subset(slice(1, None))
    width = body.cells.shape[1] if body.lengths is None or is_ragged else body.lengths[0]
    if body.lengths is not None and not is_ragged:
        check_widths(body, list(body.cells[0, :width]), "the first")
    header = [str(number + 1) for number in range(width)]
    return replace(table_of(header, body, network.decimal), codes={})


def shared_ids(table: Table, columns: Sequence[int]) -> dict[tuple[int, int], int]:
    """How many distinct values each pair of these columns has in common."""
    values = {at: set(map(whole, pd.unique(table.cells[:, at]))) - {""} for at in columns}
    return {
        (one, other): len(values[one] & values[other]) for one, other in combinations(values, 2)
    }


def _begins_with_ends(table: Table) -> bool:
    """Whether no later column could as well hold ids, as in a survey or in timed contacts."""
    if len(table.header) == 2:
        return True
    if len(table.header) > _WIDEST_LIST:
        return False
    shared = shared_ids(table, range(len(table.header)))
    has_row_per_person = len(set(table.cells[:, 0])) == len(table) > _LONGEST_COINCIDENCE / 2
    if has_row_per_person and any(count > 2 for (_, at), count in shared.items() if at > 1):
        return False
    return max(shared.values()) <= max(shared[0, 1], 2)


def _first_two_columns(table: Table, network: NetworkSection) -> Listed:
    counts = [str(len(set(table.cells[1:, :2].ravel()))), str(len(table) - 1)]
    if len(table) > _LONGEST_COINCIDENCE and list(table.cells[0, :2]) == counts:
        warn(f"Skipped row {table.rows[0]} of {table.name}, which counts its people and ties.")
        table = table.subset(np.arange(1, len(table)))
    is_counted = table.cells[0].tolist() == list(map(str, range(len(table.header))))
    if is_counted and "0" not in table.cells[1:, :2] and len(table) > _LONGEST_COINCIDENCE:
        as_header = {"network.source": "0", "network.target": "1"}
        raise Question(
            f"{table.name} begins with {listing(table.cells[0])}, as pandas heads unnamed columns, "
            "and has no other id 0.",
            [
                Answer("that is the header", as_header),
                Answer("that is a tie", {"network.source": 1, "network.target": 2}),
            ],
        )
    if is_counted or (table.cells[0] != "").sum() > 2:
        warn(
            f"{table.name} has no header, so row {table.rows[0]} was read as a tie from its first "
            "column to its second. To confirm, give network.source = 1 and network.target = 2."
        )
    return _pairs(table, ["1", "2"], network)


def _mentions(
    table: Table, columns: list[str], network: NetworkSection
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the slot and the text of all that these columns name, less `network.missing`."""
    cells = np.column_stack([table.coded(column, "network.target") for column in columns])
    named = pd.Series(cells.ravel(), dtype=object)
    if network.split:
        named = named.str.split(network.split, regex=False).explode().map(clean)
        named = named[(named != "") | ~named.index.duplicated()]
    codes = {as_cell(code) for code in network.missing or ()}
    for column in columns:
        labels = table.value_labels(column)
        codes |= {labels[one] for one in codes & labels.keys()}
    named = named[~for_each(named.to_numpy(), lambda one: plain(one) in codes, bool)]
    return *np.divmod(named.index.to_numpy(), len(columns)), named.to_numpy(object)


def _pairs(table: Table, names: list[str], network: NetworkSection) -> Listed:
    """A row per tie. Whoever names nobody is still a person."""
    targets = table.coded(names[1], "network.target")
    if (targets == "").any() and "" not in (network.missing or ()):
        raise Question(
            f"{table.place(int((targets == '').argmax()), names[1])} is blank.",
            [Answer("it names nobody", as_nobody(network, [""]))],
            otherwise=f"Otherwise give an id, or delete the {table.unit}.",
        )
    if not (network.split or network.missing):
        return Listed.of(table.within(network.within, names, _ENDS_KEYS), *names)
    rows, _, named = _mentions(table, names[1:], network)
    ties = table.subset(rows).with_column(names[1], named)
    listed = Listed.of(ties.within(network.within, names, _ENDS_KEYS), *names)
    sources = table.within(network.within, names[:1], "network.source")
    return listed.among(sources.ids(names[0], "network.source"))


def _nominations(table: Table, names: list[str], network: NetworkSection) -> Listed:
    """A row per respondent, and a column for each person whom they may name."""
    (respondent, *columns), homes = names, table.homes(network.within)
    rows, slots, named = _mentions(table, columns, network)
    table, given = table.within(network.within, [respondent], "network.source"), ~is_missing(named)
    ids = table.ids(respondent, "network.source")
    check_repeats(network, table, respondent, None, None)
    for sign in sorted((set(named[~given]) - {""}) & set(ids)):
        warn(f"{sign!r} is an id in {table.name}, so a nomination of {sign!r} names that person.")
        given |= named == sign
    rows, slots, named = rows[given], slots[given], named[given]
    ends = np.column_stack([ids[rows], named if homes is None else labels_of(homes[rows], named)])
    places = np.column_stack([np.full(len(rows), respondent), np.array(columns)[slots]])
    ties = Table(table.name, list(ENDS), ends, table.rows[rows])
    return Listed(ties, ends, places.astype(object), np.zeros(len(rows), bool), people=table)
