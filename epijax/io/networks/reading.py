"""The people and the ties that a study's [network] table names."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from epijax.base import limits
from epijax.errors import InputError, listing, suggest, warn
from epijax.io.checks.tables import check_header_of_people, check_repeats
from epijax.io.columns import Population, rows_selected, with_distinct_ids
from epijax.io.formats.cells import clean, for_each, whole
from epijax.io.formats.files import decode, start_of, suffix, unix_lines
from epijax.io.formats.layout import split_header
from epijax.io.networks import tabular
from epijax.io.networks.adjacency_list import read_adjacency_list
from epijax.io.networks.declared import as_commented, check_one_mode
from epijax.io.networks.gml import read_gml
from epijax.io.networks.listed import (
    ENDS,
    Listed,
    every_wave,
    known_by,
    positions_in,
    without_floats,
)
from epijax.io.networks.matlab import read_matlab
from epijax.io.networks.matrix_market import read_matrix_market
from epijax.io.networks.pajek import read_pajek
from epijax.io.networks.questions import Answer, Question
from epijax.io.networks.ucinet import read_dl
from epijax.io.networks.xml_graphs import read_xml
from epijax.io.settings import NetworkSection
from epijax.io.tables import Table, grid_of, read_content, table_of

_REMEDY = "Correct network.{}, or name the data's folder with --data."
_MOST_RELATIONS = 20  # that a question offers one by one
_XML = re.compile(r"\s*<(\?xml|!--|!DOCTYPE|graphml|gexf)")
_UNREAD = re.compile(  # GDF, LEDA, VNA and DOT
    r'(?i)\s*(nodedef>|LEDA\.GRAPH|\*node data|(/\*.*\*/\s*)?(strict )?(di)?graph\b[\w "]*\{)'
)
# Each format's reader, extensions, and the line by which it is known under another extension.
_TEXT_FORMATS = (
    (read_matrix_market, (".mtx",), r"\A\s*%+\s*MatrixMarket"),
    (read_pajek, (".net", ".paj"), r"(?im)^\*vertices\s+\d"),
    (read_gml, (".gml",), r"(?m)^graph\s*\["),
    (read_dl, (), r"(?is)\A\s*dl[\s,]+(n[mrc]?|format)\b.*?\b(data|labels)\s*:"),
    (read_adjacency_list, (".adjlist",), r"\A#.*\n# GMT \w{3} \w{3} "),
)


def read_listed(network: NetworkSection, folder: Path, where: Any = None) -> Listed:
    """The ties in the file `network.edges`, of the relations chosen. `where` is `people.where`."""
    path = folder / network.edges
    content = read_content(path, _REMEDY.format("edges"))
    start = start_of(content)
    read_graph = _graph_reader(start, path, network.encoding)
    if read_graph is None:
        grid = grid_of(content, path, tabular.id_columns(network), network.encoding)
        listed = as_commented(tabular.read_ties(grid, network, where), start)
        has_relations = False
    else:
        listed = _by_ids(read_graph(content), network)
        has_relations = listed.ties.has("relation")
    listed = replace(listed, waves=listed.waves or every_wave(listed.ties, network.wave))
    if network.where and not isinstance(network.target, list):
        kept = tabular.rows_where(listed.ties, network.selectors)
        listed = listed.subset(kept).among(listed.ends.ravel())
    if network.relations:  # they are then told apart, and `ties_among` makes the choice
        return listed
    return _related(listed, network.relation) if has_relations or network.relation else listed


def table_of_ties(network: NetworkSection, folder: Path) -> Table | None:
    """The file `network.edges` as a table, or None if its form says which columns hold the ids."""
    path = folder / network.edges
    content = read_content(path, _REMEDY.format("edges"))
    if _graph_reader(start_of(content), path, network.encoding):
        return None
    return tabular.table_to_choose_from(grid_of(content, path, ENDS, network.encoding), network)


def _by_ids(listed: Listed, network: NetworkSection) -> Listed:
    """The ties of a graph file, between the ids that the study means."""
    for key in filter(partial(getattr, network), ("within", "missing", "split")):
        raise InputError(f"{listed.ties.name} declares its own ids. Delete network.{key}.")
    if (people := listed.people) is None:
        return listed
    if people.has("bipartite") or people.has("type"):
        check_one_mode(people, positions_in(people.column("id", "a node"), listed.ends), True)
    if isinstance(network.id, str) and network.id != "id" and people.has(network.id):
        listed = known_by(listed, people, network.id)
    return replace(listed, is_graph=True)


def _graph_reader(start: str, path: Path, encoding: str | None) -> Callable[[bytes], Listed] | None:
    """That of the graph file which begins so, or None for a table."""
    if start.startswith("MATLAB "):
        return partial(read_matlab, path=path)
    if _XML.match(start) or suffix(path) in (".graphml", ".gexf"):
        return partial(read_xml, name=str(path))
    if _UNREAD.match(start) or suffix(path) in (".gdf", ".gw", ".lgl", ".tgf", ".vna"):
        raise InputError(f"{path} is in a graph format that is not read. Save it as GraphML.")
    for read, extensions, sign in _TEXT_FORMATS:
        if suffix(path) in extensions or re.search(sign, start):
            return partial(_read_text, read, str(path), encoding)
    return None


def _read_text(
    read: Callable[[str, str], Listed], name: str, encoding: str | None, content: bytes
) -> Listed:
    return read(unix_lines(decode(content, name, encoding)), name)


def _related(listed: Listed, chosen: str | list[str] | None) -> Listed:
    name = listed.ties.name
    if not listed.ties.has("relation"):
        raise InputError(f"{name} has no relations, or column of them. Delete network.relation.")
    cells = listed.ties.column("relation", "network.relation")
    relations = pd.unique(cells).tolist()
    if chosen is None:
        if len(relations) < 2:
            return listed
        people = 0 if listed.people is None else len(listed.people)
        answers = [
            Answer(f"only {kind!r} counts", {"network.relation": kind}) for kind in relations
        ]
        weighed = Answer("each has a weight of its own", {"network.relations": "relation"})
        raise Question(
            f"{name} holds {people:,} people and {len(cells):,} ties in {len(relations):,} "
            f"relations: {listing(relations, 20)}.",
            [*answers[:_MOST_RELATIONS], weighed],
            otherwise="A list in network.relation merges several.",
        )
    wanted = [clean(one) for one in ([chosen] if isinstance(chosen, str) else chosen)]
    for one in wanted:
        if one not in relations:
            raise InputError(
                f"{name} has no ties of {one!r}, which network.relation names. "
                f"{suggest(one, relations)}"
            )
    return listed.subset(for_each(cells, wanted.__contains__, bool))


def read_nodes(network: NetworkSection, folder: Path, *, has_id: bool = True) -> Table | None:
    """The table `network.nodes`, if there is one. Its header is known by the id, if it `has_id`."""
    if network.nodes is None:
        return None
    path = folder / network.nodes
    ids = [network.id] if has_id and isinstance(network.id, str) else []
    grid = grid_of(read_content(path, _REMEDY.format("nodes")), path, ids, network.encoding)
    if isinstance(network.id, int):
        return tabular.headerless(grid, network, is_ragged=False)
    return table_of(*split_header(grid, ids), network.decimal)


def people_studied(network: NetworkSection, nodes: Table, where: Any, listed: Listed) -> Table:
    """A table of people with a row for each, of which `people.where` may still leave some out."""
    check_header_of_people(network, nodes, listed.ends.ravel())
    column = str(network.id)
    nodes = with_distinct_ids(nodes, [*network.communities, column], where)
    if listed.numbered and listed.people is not None and len(listed.people) != len(nodes):
        selected = rows_selected(nodes, where)  # the one village that a matrix is of
        nodes = selected if len(selected) == len(listed.people) else nodes
    nodes = nodes.within(network.within, [column], "network.id")
    if nodes.has(column):
        check_repeats(network, nodes, column, listed.ties, where)
    return nodes


def find_people(
    network: NetworkSection, listed: Listed, nodes: Table | None
) -> tuple[Population, Listed]:
    """Everyone, in the order of their table or of their first tie, and the ties by those ids."""
    if nodes is not None:
        # The key may name an attribute of a graph file, for which the table has the column id.
        column = str(network.id)
        is_attribute = listed.is_graph and listed.people and listed.people.has(column)
        column = "id" if is_attribute and not nodes.has(column) else column
        ids = nodes.distinct_ids(_id_column(nodes, column), "network.id")
        if nodes.has("bipartite") or nodes.has("type"):
            ends = positions_in(ids, listed.ends)
            check_one_mode(nodes, ends[(ends >= 0).all(axis=1)], False)
        if listed.people is not None and not isinstance(network.target, list):
            listed = _beside_table(listed, listed.people, ids, nodes.name)
        return Population(ids, nodes, nodes), listed
    if listed.people is not None:
        is_survey = isinstance(network.target, list)
        column = tabular.respondent(network) if is_survey else "id"
        if not is_survey and network.id != "id":
            listed.people.column(
                str(network.id), "network.id"
            )  # refuses a name that would be ignored
        ids = listed.people.distinct_ids(column, "network.id")
        if listed.is_gathered:
            _warn_of_comments(ids, listed.ties.name)
        return Population(ids, listed.people, listed.people), listed
    written = pd.unique(listed.ends.ravel())
    limits.PEOPLE.check(len(written), listed.ties.name)
    if len(ids := without_floats(written)) < len(written):
        twin = min(set(written) - set(ids))
        warn(f"Read {twin!r} in {listed.ties.name} as {whole(twin)!r}, and so any like it.")
    _warn_of_comments(ids, listed.ties.name)
    return Population(ids, None, None), listed


def _warn_of_comments(ids: np.ndarray, name: str) -> None:
    """With no list of people to go by, whatever stands in a tie is one."""
    if notes := [one for one in ids if one.startswith("# ")]:
        warn(f"Read {notes[0]!r} in {name} as an id. Put comments above the header.")


def _id_column(nodes: Table, column: str) -> str:
    """The column named, or else R's and pandas' row names, unless those only count the rows."""
    if column != "id" or nodes.has(column) or nodes.header[0] or not len(nodes):
        return column
    names = nodes.cells[:, 0].tolist()
    if any(names == list(map(str, range(start, start + len(names)))) for start in (0, 1)):
        raise InputError(
            f"{nodes.name} has no column 'id', and its row names only count the rows. Name the "
            'column of ids in network.id, or give network.id = "" if those are the ids.'
        )
    warn(
        f"{nodes.name} has no column 'id', so its row names are the ids. To confirm, give "
        'network.id = "".'
    )
    return ""


def _beside_table(listed: Listed, declared: Table, ids: np.ndarray, name: str) -> Listed:
    """A network that declares its people, beside a table that does so too."""
    own = declared.distinct_ids("id", "a node")
    absent = own[positions_in(ids, own) < 0]
    if listed.numbered and len(own) == len(ids) and (own != ids).any():
        how = "rows, in order" if absent.size else f"ids 1 to {len(ids):,}, and not its rows"
        warn(
            f"{declared.name} only numbers its people, so they were matched to {name} by its {how}."
        )
        if absent.size:
            return replace(listed, ends=ids[positions_in(own, listed.ends)], positions=None)
    elif listed.numbered and len(own) != len(ids) and absent.size:
        raise InputError(
            f"{declared.name} numbers {len(own):,} people, but {name} has {len(ids):,}. Give it a "
            "row for each, in the same order."
        )
    elif (lone := absent[positions_in(pd.unique(listed.ends.ravel()), absent) < 0]).size:
        warn(
            f"Left out {lone.size:,} people without ties whom {declared.name} has and {name} "
            f"lacks: {listing(lone, 3)}."
        )
    return listed
