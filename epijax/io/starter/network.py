"""Find the keys of [network]: take what is plain, and ask about the rest until the study loads."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from epijax.io.formats.cells import folded
from epijax.io.networks.layers import Network, read_network
from epijax.io.networks.listed import ENDS
from epijax.io.networks.questions import Answer, Question
from epijax.io.networks.reading import read_listed, read_nodes, table_of_ties
from epijax.io.settings import NetworkSection, PeopleSection, override, validate
from epijax.io.starter.ends import Ends
from epijax.io.starter.people import id_key
from epijax.io.tables import Table

# The answer that the user chose. With nobody to ask, it raises the question.
Ask = Callable[[Question], Answer]

_OF_THE_FILES = "edges", "nodes", "encoding", "decimal", "within"


class Found(NamedTuple):
    """What the files hold, under the keys that were found for them."""

    network: Network
    assumed: dict[str, str]  # what each key takes for true, if nobody was asked
    unread: list[str]  # the columns that hold ids too


def examine(study: dict[str, Any], ask: Ask) -> Found:
    """Add to a study's keys those that its files need."""
    assumed: dict[str, str] = {}
    unread: list[str] = []
    while True:
        try:
            earlier = set(study["network"])
            unread = _find_ends(study) or unread
            assumed |= _read_off(study, earlier)
            _find_id(study)
            assumed |= _read_off(study, earlier)
            network = read_network(_section(study["network"]), _where(study), Path())
            return Found(network=network, assumed=assumed, unread=unread)
        except Question as question:
            answer = question.answers[0] if question.is_plain else ask(question)
            before = copy.deepcopy(study)
            _apply(study, answer.keys)
            if study == before:
                raise
            if question.is_plain:
                assumed |= dict.fromkeys(answer.keys, answer.condition)


def _read_off(study: dict[str, Any], earlier: set[str]) -> dict[str, str]:
    added = [f"network.{key}" for key in study["network"] if key not in earlier]
    return dict.fromkeys(added, "read off the header")


def _apply(study: dict[str, Any], keys: dict[str, Any]) -> None:
    for key, value in keys.items():
        override(study, key, value)


def _section(keys: dict[str, Any]) -> NetworkSection:
    """Until the direction is known, ties keep theirs, so that a pair may have two weights."""
    return validate(NetworkSection, {"direction": "speaker-listener"} | keys, "[network]")


def _where(study: dict[str, Any]) -> Any:
    people = study.get("people", {})
    people = {"seeds": [], "resistivity": 1} | people if isinstance(people, dict) else people
    return validate(PeopleSection, people, "people").where


def _find_ends(study: dict[str, Any]) -> list[str]:
    """Complete `source` and `target`, and return any other columns that hold ids."""
    keys = study["network"]
    if "layers" in keys or set(ENDS) <= keys.keys():
        return []
    if (table := table_of_ties(_files(keys), Path())) is None:
        return []
    nodes = _table_of_people(keys)
    others = set(nodes.coded("id", "init")) if nodes is not None and nodes.has("id") else set()
    ends = Ends(table=table, given=keys, others=others)
    found = ends.keys()
    is_default = [folded(str(name)) for name in found.values()] == list(ENDS)
    _apply(study, {} if is_default else found)
    source, target = found["network.source"], found.get("network.target", keys.get("target"))
    targets = target if isinstance(target, list) else [target]
    return ends.unread(str(source), list(map(str, targets)))


def _files(keys: dict[str, Any]) -> NetworkSection:
    """Without the keys for columns, which may be incomplete."""
    return _section({key: keys[key] for key in _OF_THE_FILES if key in keys})


def _table_of_people(keys: dict[str, Any]) -> Table | None:
    nodes = read_nodes(_files(keys), Path())
    if nodes is None or nodes.has("id"):
        return nodes
    return read_nodes(_files(keys), Path(), has_id=False)


def _find_id(study: dict[str, Any]) -> None:
    keys = study["network"]
    if "id" in keys or (nodes := _table_of_people(keys)) is None:
        return
    section = _section(keys).each_layer()[0]
    _apply(study, id_key(nodes, read_listed(section, Path()), bool(section.communities)))
