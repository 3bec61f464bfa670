"""Find the keys of [network] for files that do not use the default names."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from epijax.errors import InputError, listing
from epijax.io.formats.cells import folded, is_missing, whole
from epijax.io.networks.listed import Listed
from epijax.io.networks.reading import SeveralRelations, find_people, read_listed, read_nodes
from epijax.io.networks.tabular import UnnamedEnds
from epijax.io.networks.ties import find_ends
from epijax.io.settings import NetworkSection, validate
from epijax.io.tables import Table

# Given a question and its answers, the one chosen, or None if there is nobody to ask.
Ask = Callable[[str, list[str]], str | None]

_PAIRS = (
    ("from", "to"),
    ("ego", "alter"),
    ("sender", "receiver"),
    ("speaker", "listener"),
    ("source", "target"),
    ("nominator", "nominee"),
)


class Found(NamedTuple):
    """What the files hold, under the keys found for them."""

    listed: Listed
    ids: np.ndarray
    ends: np.ndarray  # (ties, 2) positions among the ids, or -1
    people: Table | None


def examine(keys: dict[str, Any], ask: Ask) -> Found:
    """Read the files, and add to `keys` those that they need. Keys already there stay."""

    def section() -> NetworkSection:
        return validate(NetworkSection, {"direction": "undirected"} | keys, "[network]")

    try:
        listed = read_listed(section(), Path())
    except UnnamedEnds as error:
        if not (columns := _nominations(error.table, ask) or _pair(error.table)):
            raise
        keys |= columns
        listed = read_listed(section(), Path())
    except SeveralRelations as error:
        question = f"{keys['edges']} holds several relations. Which one carries influence?"
        if (relation := ask(question, error.relations)) is None:
            raise
        keys["relation"] = relation
        listed = read_listed(section(), Path())
    nodes = read_nodes(section(), Path())
    if nodes is not None and "id" not in keys and not nodes.has("id"):
        keys |= _id_column(nodes, listed)
    everyone, listed = find_people(section(), listed, nodes)
    ends = find_ends(listed, everyone.ids)
    if (ends < 0).any():
        keys.setdefault("unknown_ids", "drop")
    return Found(listed, everyone.ids, ends, listed.people if nodes is None else nodes)


def columns_of(table: Table) -> dict[str, np.ndarray]:
    """The columns that a name singles out."""
    unique = [name for name in table.header if table.header.count(name) == 1]
    return {name: table.coded(name, "init") for name in unique}


def _are_ids(cells: np.ndarray) -> bool:
    return len(set(cells) - {""}) == len(cells) > 0


def _pair(table: Table) -> dict[str, Any]:
    """Two columns with the usual names, or else the first two if they name the same people."""
    columns = {name: cells for name, cells in columns_of(table).items() if name}
    names = {folded(name).removesuffix("id"): name for name in columns}
    for source, target in _PAIRS:
        if source in names and target in names:
            return {"source": names[source], "target": names[target]}
    if len(columns) < 2:
        return {}
    source, target = list(columns)[:2]
    sources, targets = set(columns[source]), set(columns[target])
    # In a table of people, the second column has few values beside the first.
    if 5 * len(sources & targets) < max(len(sources), len(targets)):
        return {}
    return {"source": source, "target": target}


def _nominations(table: Table, ask: Ask) -> dict[str, Any]:
    """Numbered columns, such as friend1 to friend5, that name the table's own respondents."""
    columns = columns_of(table)
    candidates = [name for name, cells in columns.items() if _are_ids(cells)]
    families = defaultdict(list)
    for name in columns:
        if match := re.fullmatch(r"(.*?)[\s_.]*\d+", name):
            families[match[1]].append(name)
    # R's row names, which have no heading, are the last resort.
    for respondent in sorted(candidates, key=lambda name: (folded(name) != "id", not name)):
        found = {
            stem: names
            for stem, names in families.items()
            if len(names) > 1
            and respondent not in names
            and _names_people(
                np.concatenate([columns[name] for name in names]), columns[respondent]
            )
        }
        if not found:
            continue
        question = f"{table.name} has several sets of nominations. Which one carries influence?"
        stem = next(iter(found)) if len(found) == 1 else ask(question, list(found))
        if stem is None:
            raise InputError(
                f"{table.name} has several sets of nominations: {listing(found)}. Name the "
                f"respondents in network.source, here {respondent!r}, and list one set's columns "
                f"in network.target, as in {next(iter(found.values()))}."
            )
        return {"source": respondent, "target": found[stem]}
    return {}


def _names_people(cells: np.ndarray, ids: np.ndarray) -> bool:
    """Answers on a scale from 1 to 5 are ids too, but those of only a few people."""
    named = {whole(cell) for cell in cells[~is_missing(cells)]}
    return 4 * len(named & set(ids)) > len(ids)


def _id_column(nodes: Table, listed: Listed) -> dict[str, Any]:
    """The column of distinct values that holds the most of those named in the ties."""
    named = set(listed.ends.ravel())
    shared = {
        name: (len(named & set(cells)), bool(name))
        for name, cells in columns_of(nodes).items()
        if _are_ids(cells)
    }
    best = max(shared, key=shared.__getitem__, default=None)
    return {} if best is None or not shared[best][0] else {"id": best}
