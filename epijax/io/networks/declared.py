"""What a file says of its own network, beyond its ties: direction, modes, signs and counts."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from epijax.base import limits
from epijax.errors import InputError, warn
from epijax.io.formats.cells import for_each
from epijax.io.networks.listed import Listed, people_table
from epijax.io.tables import Table
from epijax.model.graphs import is_hostile

_DIRECTIONS = {
    "type": (("directed",), ("undirected", "mutual")),
    "directed": (("true", "yes", "1"), ("false", "no", "0")),
}


def as_commented(listed: Listed, start: str) -> Listed:
    """A list of ties under the comments with which KONECT and SNAP begin a file."""
    name, ties = listed.ties.name, listed.ties
    konect = re.match(r"%\s*(sym|asym|bip)\s+(\w*)\s*(?:%\s*(\d{1,18}) +(\d{1,18}) +\d+\s)?", start)
    comments = "".join(re.findall(r"(?m)^#.*\n", start))
    snap = re.search(r"Nodes: *(\d{1,18})\s+Edges: *(\d{1,18})", comments)
    if konect and konect[1] == "bip":
        raise _two_modes(name)
    if (konect and konect[1] == "sym") or re.match(r"#\s*Undirected graph", comments):
        listed = replace(listed, mutual=np.ones_like(listed.mutual))
    is_signed = (konect and konect[2].endswith("signed")) or re.search(r"ToNodeId\s+Sign", comments)
    if is_signed and ties.has("3"):
        cells = np.column_stack([ties.cells, ties.column("3", "a tie")])
        listed = replace(listed, ties=replace(ties, header=[*ties.header, "sign"], cells=cells))
    count, people = konect.group(3, 4) if konect else snap.group(2, 1) if snap else (None, None)
    if count is None or people is None or listed.people is not None:
        return listed
    if len(ties) < int(count) != 2 * len(ties):  # some count each tie both ways
        raise InputError(
            f"{name} declares {int(count):,} ties, but holds {len(ties):,}. Copy all of it, or "
            "delete the line of counts."
        )
    seen = pd.unique(listed.ends.ravel())
    if len(seen) >= int(people):
        return listed
    limits.PEOPLE.check(int(people), name)
    ids = pd.unique(
        np.r_[seen, (np.arange(int(people)) + ("0" not in seen)).astype(str).astype(object)]
    )
    if len(ids) == int(people):
        return replace(listed, people=people_table(name, ids))
    warn(f"{name} declares {int(people):,} people, but names {len(seen):,}. Give network.nodes.")
    return listed


def declared_mutual(ties: Table) -> np.ndarray:
    """Which ties run both ways, by Gephi's column Type or by a column Directed."""
    for column, (one_way, both_ways) in _DIRECTIONS.items():
        if ties.has(column):
            words = for_each(ties.column(column, "a tie"), str.lower, object)
            if set(words) <= {*one_way, *both_ways, ""}:
                return np.isin(words, both_ways)
    return np.zeros(len(ties), bool)


def check_one_mode(people: Table, ends: np.ndarray, is_graph_file: bool) -> None:
    """NetworkX marks the two modes with the attribute `bipartite`, and igraph with `type`.

    `ends` are (ties, 2) rows of `people`. Elsewhere such a column may mean something else.
    """
    for column in filter(people.has, ("bipartite", "type") if len(ends) else ()):
        mode, values = pd.factorize(for_each(people.column(column, "a node"), str.lower, object))
        if len(values) == 2 and (mode[ends[:, 0]] != mode[ends[:, 1]]).all():
            if is_graph_file and set(values) in ({"0", "1"}, {"true", "false"}):
                raise _two_modes(f"{people.name}, in its attribute {column!r},")
            warn(
                f"Every tie joins the two values of {column!r} in {people.name}. If those are two "
                "modes, such as people and clubs, give ties between people instead."
            )


def _two_modes(name: str) -> InputError:
    return InputError(
        f"{name} declares two modes. Give ties between people, such as those who share a member "
        "of the other mode."
    )


def is_friendly(listed: Listed) -> np.ndarray:
    """Whether each tie lacks a negative sign. The model has no persuasion in reverse."""
    if not listed.ties.has("sign"):
        return np.ones(len(listed.ends), bool)
    hostile = for_each(listed.ties.column("sign", "a tie"), is_hostile, bool)
    if hostile.any():
        warn(
            f"Left out {hostile.sum():,} tie(s) with a negative sign, as they persuade nobody; the "
            f"first is in {listed.ties.place(int(hostile.argmax()), 'sign')}."
        )
    return ~hostile
