"""From the ties that a file lists to those of a scenario, with a count of all that is left out."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from epijax.base.checks import DOMAINS, checked
from epijax.errors import InputError, listing, suggest, warn
from epijax.io.columns import rows_matching
from epijax.io.formats.cells import clean, for_each, is_missing, whole
from epijax.io.networks.declared import is_friendly
from epijax.io.networks.listed import Listed, positions_in, waves_in
from epijax.io.networks.questions import Answer, Question
from epijax.io.settings import NetworkSection, Selector
from epijax.io.tables import Table
from epijax.model.graphs import oriented, unmirrored
from epijax.model.relations import Describe, check_names, names_in
from epijax.model.scenario import PER_TIE


def find_ends(listed: Listed, ids: np.ndarray) -> np.ndarray:
    """(ties, 2) the position of each end among the ids, or -1."""
    if listed.people is None or listed.positions is None:
        ends = positions_in(ids, listed.ends)
    else:  # a look-up for each person, and not for each tie
        ends = positions_in(ids, listed.people.ids("id", "a node"))[listed.positions]
    if (unknown := ends < 0).any():
        # pandas writes 7 as 7.0 in any column that has a blank, as nominations do.
        plain = pd.Series(np.arange(len(ids)), pd.Index(for_each(ids, whole, object), object))
        plain = plain[~plain.index.duplicated(keep=False)]
        found = positions_in(plain.index, for_each(listed.ends[unknown], whole, object))
        ends[unknown] = np.append(plain, -1)[found]
    return ends


class TieRows(NamedTuple):
    """The rows of a file of ties, between positions among the people studied."""

    speakers: np.ndarray
    listeners: np.ndarray
    columns: dict[str, np.ndarray]  # by the names of the arguments of `Scenario.from_edges`
    directed: bool
    describe: Describe

    def in_both_directions(self) -> "TieRows":
        """As directed rows."""
        if self.directed:
            return self
        return TieRows(
            speakers=np.r_[self.speakers, self.listeners],
            listeners=np.r_[self.listeners, self.speakers],
            columns={name: np.tile(column, 2) for name, column in self.columns.items()},
            directed=True,
            describe=lambda row: self.describe(row % len(self.speakers)),
        )


def ties_among(
    network: NetworkSection, listed: Listed, ends: np.ndarray, ids: np.ndarray, kept: np.ndarray
) -> TieRows:
    """The rows whose two people are known, and that are of a relation chosen.

    Args:
        network: The keys by which they were read.
        listed: Ties that name nobody who is left out of the study.
        ends: (ties, 2) positions among the ids, or -1.
        ids: Everyone.
        kept: Who of them is studied.
    """
    _report_strangers(network, listed, ends, ids)
    among = (ends >= 0).all(axis=1) & is_friendly(listed)
    kinds = _kinds(network, listed.ties)
    if kinds is not None and network.relations and network.relation:
        kinds = _chosen_kinds(kinds, network.relation, listed.ties.name)
        among &= kinds != ""
    listed, ends = listed.subset(among), (np.cumsum(kept) - 1)[ends[among]]
    values = {
        name: _values(listed.ties, name, str(column))
        for name in PER_TIE
        if (column := getattr(network, name)) is not None
    }
    values |= _times(network, listed.ties) | ({} if kinds is None else {"relations": kinds[among]})
    directed = network.direction != "undirected"
    if directed and listed.mutual.size and listed.mutual.all():
        directed = False
        warn(
            f"{listed.ties.name} says that its ties are undirected, so they run both ways, "
            f'although network.direction is "{network.direction}".'
        )
    origin = np.arange(len(ends))
    if directed:
        back = origin[listed.mutual & (ends[:, 0] != ends[:, 1])]
        origin, ends = np.r_[origin, back], np.r_[ends, ends[back, ::-1]]
    elif listed.is_matrix:
        origin = origin[unmirrored(ends[:, 0], ends[:, 1], *values.values())]
        ends = ends[origin]
    speakers, listeners = oriented(ends[:, 0], ends[:, 1], network.direction)
    values = {name: column[origin] for name, column in values.items()}

    def describe(tie: int) -> str:
        table, at = listed.ties, origin[tie]
        return f"{tuple(listed.ends[at])!r} in {table.name}, {table.unit} {table.rows[at]}"

    return TieRows(
        speakers=speakers, listeners=listeners, columns=values, directed=directed, describe=describe
    )


def _kinds(network: NetworkSection, ties: Table) -> np.ndarray | None:
    """Each row's relations, parted by ";"."""
    key = "network.relations"
    if isinstance(network.relations, str):
        cells = ties.column(network.relations, key)
        return np.where(is_missing(cells), "", cells)
    if network.relations is None:
        return None if network.name is None else np.full(len(ties), network.name, object)
    kinds = np.full(len(ties), "", object)
    for column in network.relations:
        kinds[rows_matching(ties, key, Selector(column=column, missing="outside"))] += f"{column};"
    return kinds


def _chosen_kinds(kinds: np.ndarray, chosen: str | list[str], file: str) -> np.ndarray:
    """Without the relations that `network.relation` leaves out."""
    wanted = [clean(name) for name in ([chosen] if isinstance(chosen, str) else chosen)]
    present = dict.fromkeys(name for cell in pd.unique(kinds) for name in names_in(cell))
    check_names(list(present))
    for name in (name for name in wanted if name not in present):
        raise InputError(
            f"{file} has no ties of {name!r}, which network.relation names. "
            f"{suggest(name, present)}"
        )
    return for_each(
        kinds, lambda cell: ";".join(filter(wanted.__contains__, names_in(cell))), object
    )


def _times(network: NetworkSection, ties: Table) -> dict[str, np.ndarray]:
    """Each row's first and last step, or its wave, as far as the study gives them."""
    times = {}
    for name in "first_step", "last_step":
        if isinstance(given := getattr(network, name), str):
            times[name] = ties.numbers(given, f"network.{name}")
        elif given is not None:
            times[name] = np.full(len(ties), float(given))
    if network.wave is not None:
        times["wave"] = waves_in(ties, network.wave)
    return times


def _report_strangers(
    network: NetworkSection, listed: Listed, ends: np.ndarray, ids: np.ndarray
) -> None:
    if not (unknown := ends < 0).any():
        return
    tie, side = np.argwhere(unknown)[0]
    strangers, lost = pd.unique(listed.ends[unknown]), unknown.any(axis=1)
    table = network.nodes or "its own list of people"
    count = f"{lost.sum():,} of {len(ends):,} tie(s) with {len(strangers):,} unknown id(s)"
    hint = _lookalike(strangers, ids)
    if network.unknown_ids == "drop" and not lost.all():
        warn(
            f"Dropped {count}, such as {listing(strangers[:3])}; the first is in "
            f"{listed.place(tie, side)}.{hint}"
        )
        return
    fault = (
        f"{listed.place(tie, side)} names {listed.ends[tie, side]!r}, who is not in {table} "
        f"({count}).{hint}"
    )
    if lost.all():
        raise InputError(
            f"{fault} Its ids begin {listing(ids[:3])}. Check network.id, network.source and "
            "network.target."
        )
    raise Question(
        fault,
        [Answer("they were not surveyed", {"network.unknown_ids": "drop"})],
        otherwise="Otherwise add those people.",
        is_plain=not hint,
    )


def _lookalike(strangers: np.ndarray, ids: np.ndarray) -> str:
    """Spreadsheets drop leading zeros and group digits, and people type names in another case."""

    def loosely(one: str) -> str:
        return re.sub(r"[\s,.']", "", whole(one)).casefold().lstrip("0")

    known = {loosely(one): one for one in ids}
    for one in strangers:
        if loosely(one) in known:
            return f" Ids are text, so {one!r} is not {known[loosely(one)]!r}."
    return ""


def _values(ties: Table, name: str, column: str) -> np.ndarray:
    key = f"network.{name}"
    values = ties.numbers(column, key)
    if (blank := np.flatnonzero(np.isnan(values))).size:
        raise InputError(
            f"{ties.place(blank[0], column)} is blank or missing, but {key} needs a number there. "
            "Write one, or delete the tie."
        )
    return checked(key, values, DOMAINS[name], lambda tie: f"in {ties.place(tie, column)}")
