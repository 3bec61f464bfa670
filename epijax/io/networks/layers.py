"""A study's network, which may come in layers: a file or some columns for each relation or wave."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from epijax.base import limits
from epijax.errors import InputError, warn
from epijax.io.columns import Population
from epijax.io.networks.listed import Listed, without_floats
from epijax.io.networks.reading import find_people, read_listed, read_nodes
from epijax.io.networks.ties import TieRows, ties_among
from epijax.io.settings import NetworkSection
from epijax.model.graphs import Ties, clean_ties
from epijax.model.relations import a_step_each, read_steps

# What a layer's ties have if another layer gives a value, and it does not.
_IF_NOT_GIVEN = {"weight": 1.0, "first_step": np.nan, "last_step": np.nan}


class Layer(NamedTuple):
    """Some of the ties, and the keys by which they were read."""

    network: NetworkSection
    listed: Listed


def read_layers(network: NetworkSection, folder: Path) -> tuple[Population, list[Layer]]:
    """Everyone, and the ties by their ids."""
    sections = network.each_layer()
    listings = [read_listed(section, folder) for section in sections]
    nodes = read_nodes(network, folder)
    populations, layers = [], []
    for section, listed in zip(sections, listings, strict=True):
        population, matched = find_people(section, listed, nodes)
        populations.append(population)
        layers.append(Layer(section, matched))
    return _everyone(populations), layers


def _everyone(populations: Sequence[Population]) -> Population:
    """The first population that holds all the others, with its columns; or else all the ids."""
    if len(populations) == 1:
        return populations[0]
    ids = without_floats(pd.unique(np.concatenate([people.ids for people in populations])))
    limits.PEOPLE.check(len(ids), "The network")
    complete = (people for people in populations if len(people.ids) == len(ids))
    return next(complete, Population(ids, None, None))


def study_ties(
    network: NetworkSection, layers: Sequence[Layer], ids: np.ndarray, kept: np.ndarray
) -> Ties:
    """The ties of all the layers, among the people who are kept of those with these ids."""
    parts = [ties_among(layer.network, layer.listed, ids, kept) for layer in layers]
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
        labels=ids[kept],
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
