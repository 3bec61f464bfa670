"""A study's network, which may come in layers: a file or some columns for each relation or wave."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from epijax.base import limits
from epijax.errors import InputError, warn
from epijax.io.checks import ids as id_checks
from epijax.io.checks import rows as row_checks
from epijax.io.checks.evidence import Evidence
from epijax.io.checks.tables import check_header_of_ties
from epijax.io.columns import Population
from epijax.io.networks.listed import Listed, without_floats
from epijax.io.networks.questions import about_layer
from epijax.io.networks.reading import find_people, people_studied, read_listed, read_nodes
from epijax.io.networks.ties import TieRows, ties_among
from epijax.io.settings import NetworkSection
from epijax.model.graphs import Ties, clean_ties
from epijax.model.relations import a_step_each, read_steps

# What a layer's ties have if another layer gives a value, and it does not.
_IF_NOT_GIVEN = {"weight": 1.0, "first_step": np.nan, "last_step": np.nan}
_CHECKS = (
    id_checks.check_lists,
    id_checks.check_spellings,
    id_checks.check_numbering,
    row_checks.check_merging,
    id_checks.check_codes,
    id_checks.check_local_numbers,
    row_checks.check_strengths,
    row_checks.check_all_pairs,
)


class Layer(NamedTuple):
    """Some of the ties, and the keys by which they were read."""

    network: NetworkSection
    listed: Listed


class Network(NamedTuple):
    """What a study's files hold, once every check has passed."""

    everyone: Population
    kept: np.ndarray  # who of them is studied
    layers: list[Layer]
    ties: Ties  # among those


def read_network(network: NetworkSection, where: Any, folder: Path) -> Network:
    """Read the files, and check the result. `where` is the study's `people.where`."""
    everyone, layers, do_ids_repeat = _read_layers(network, where, folder)
    kept = np.ones(len(everyone.ids), bool)
    if where is not None and kept.size:
        kept = everyone.select("people.where", where).members
    if not kept.any():
        raise InputError("There is nobody to study. Check the files, and people.where.")
    parts = []
    for number, layer in enumerate(layers):
        with about_layer(network, number):
            check_header_of_ties(layer.network, layer.listed, everyone.ids)
            evidence = Evidence.of(
                layer.network, layer.listed, everyone.ids, kept, do_ids_repeat=do_ids_repeat
            )
            for check in _CHECKS:
                check(evidence)
            parts.append(
                ties_among(layer.network, evidence.listed, evidence.known_ends, everyone.ids, kept)
            )
    ties = _joined_ties(network, layers, parts, everyone.ids[kept])
    return Network(everyone=everyone, kept=kept, layers=layers, ties=ties)


def _read_layers(
    network: NetworkSection, where: Any, folder: Path
) -> tuple[Population, list[Layer], bool]:
    """Everyone, the ties by their ids, and whether `where` had to pick among a table's rows."""
    sections, listings = network.each_layer(), []
    for number, section in enumerate(sections):
        with about_layer(network, number):
            listings.append(read_listed(section, folder, where))
    nodes = read_nodes(network, folder)
    do_ids_repeat = False
    if nodes is not None:
        rows = len(nodes)
        nodes = people_studied(network, nodes, where, listings[0])
        do_ids_repeat = len(nodes) < rows
    populations, layers = [], []
    for section, listed in zip(sections, listings, strict=True):
        population, matched = find_people(section, listed, nodes)
        populations.append(population)
        layers.append(Layer(section, matched))
    return _everyone(populations), layers, do_ids_repeat


def _everyone(populations: Sequence[Population]) -> Population:
    """The first population that holds all the others, with its columns; or else all the ids."""
    if len(populations) == 1:
        return populations[0]
    ids = without_floats(pd.unique(np.concatenate([people.ids for people in populations])))
    limits.PEOPLE.check(len(ids), "The network")
    complete = (people for people in populations if len(people.ids) == len(ids))
    return next(complete, Population(ids, None, None))


def _joined_ties(
    network: NetworkSection, layers: Sequence[Layer], parts: list[TieRows], labels: Any
) -> Ties:
    """The ties of all the layers, each of which has a part."""
    # All the waves of the files count, so that leaving rows out does not move the others' steps.
    if waves := list(dict.fromkeys(wave for layer in layers for wave in layer.listed.waves)):
        parts = [_in_steps(part, network.wave_starts or a_step_each(waves)) for part in parts]
    elif network.wave_starts is not None:
        raise InputError("network.wave_starts needs each tie's wave. Name its column in wave.")
    directed = any(part.directed for part in parts)
    if directed:
        parts = [part.in_both_directions() for part in parts]
    starts = np.cumsum([0, *(len(part.speakers) for part in parts)])

    def describe(row: int) -> str:
        layer = int(np.searchsorted(starts, row, "right")) - 1
        return parts[layer].describe(row - starts[layer])

    names = dict.fromkeys(name for part in parts for name in part.columns)
    ties = clean_ties(
        np.concatenate([part.speakers for part in parts]).astype(np.int32),
        np.concatenate([part.listeners for part in parts]).astype(np.int32),
        {name: _joined(parts, name) for name in names},
        labels=labels,
        directed=directed,
        describe=describe,
    )
    if not len(ties.speakers):
        warn(f"{layers[0].listed.ties.name} has no tie between the people studied.")
    for name in dict.fromkeys(layer.network.name for layer in layers if layer.network.name):
        if name.strip() not in ties.relations:
            warn(f"The relation {name!r} has no tie between the people studied, and is left out.")
    return ties


def _in_steps(part: TieRows, wave_starts: dict[str, int]) -> TieRows:
    """With first and last steps in place of any waves."""
    if "wave" not in part.columns:
        return part
    given = part.columns | {"wave_starts": wave_starts}
    steps = read_steps(given, len(part.speakers), part.describe)
    others = {name: column for name, column in part.columns.items() if name != "wave"}
    return part._replace(columns=others | {"first_step": steps.first, "last_step": steps.last})


def _joined(parts: Sequence[TieRows], name: str) -> np.ndarray:
    columns: list[Any] = []
    for number, part in enumerate(parts, start=1):
        if name not in part.columns and name not in _IF_NOT_GIVEN:
            key = "name or relations" if name == "relations" else name
            raise InputError(
                f"Layer {number} of network.layers has no {key}, as others do. Add it."
            )
        default = np.full(len(part.speakers), _IF_NOT_GIVEN.get(name))
        columns.append(part.columns.get(name, default))
    return np.concatenate(columns)
