"""The networks on which planning is measured. Thresholds and seeds are always synthetic."""

import os
from collections.abc import Iterator
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

import epijax as ej

STEPS = 10
# The range of the thresholds, and the budget for 200 people.
SETTINGS = {"tight": ((0.4, 0.9), 4.0), "loose": ((0.15, 0.75), 1.0)}


def populate(
    graph: nx.Graph, thresholds: tuple[float, float], random_seed: int, groups: dict | None = None
) -> ej.Scenario:
    """8% seeds. Unless groups are given, the last 30% of the nodes are doubted."""
    generator, people = np.random.default_rng(random_seed), len(graph)
    return ej.Scenario.from_networkx(
        graph,
        resistivity=generator.uniform(*thresholds, people),
        seeds=generator.permutation(people) < 0.08 * people,
        groups=groups or {"doubted": np.arange(people) >= 0.7 * people},
    )


def generated(people: int, random_seed: int, degree: int = 6) -> dict[str, nx.Graph]:
    sizes = [round(0.7 * people), people - round(0.7 * people)]
    inside, across = 0.85 * degree / np.array(sizes), 0.3 * degree / people
    chances = [[min(inside[0], 1), across], [across, min(inside[1], 1)]]
    return {
        "block": nx.stochastic_block_model(sizes, chances, seed=random_seed),
        "preferential": nx.barabasi_albert_graph(people, degree // 2, seed=random_seed),
        "small world": nx.watts_strogatz_graph(people, degree, 0.1, seed=random_seed),
    }


def of_200(setting: str) -> Iterator[tuple[str, ej.Scenario, float]]:
    """Six graphs, each with its budget."""
    thresholds, budget = SETTINGS[setting]
    for index in range(2):
        for place, (name, graph) in enumerate(generated(200, index).items()):
            yield f"{name} {index + 1}", populate(graph, thresholds, 3 * index + place), budget


def real(setting: str) -> Iterator[tuple[str, ej.Scenario, float]]:
    """Published networks with their own groups, if EPIJAX_DATA is set. Budgets grow with size."""
    thresholds, budget = SETTINGS[setting]
    sources = [
        ("antelope_valley/network_0", nx.DiGraph, "ethnicity", ["latino", "black", "asian"]),
        ("antelope_valley/network_1", nx.DiGraph, "ethnicity", ["latino", "black", "asian"]),
        ("rice_facebook", nx.Graph, "group", [0]),
    ]
    for name, kind, column, values in sources if os.environ.get("EPIJAX_DATA") else ():
        folder = Path(os.environ["EPIJAX_DATA"], name)
        nodes, edges = (pd.read_csv(folder / f"{table}.csv") for table in ("nodes", "edges"))
        graph = nx.empty_graph(nodes["id"], kind)
        graph.add_edges_from(zip(edges["source"], edges["target"], strict=True))
        groups = {f"{column} {value}": (nodes[column] == value).to_numpy() for value in values}
        yield name, populate(graph, thresholds, 0, groups), budget * len(graph) / 200


def villages() -> Iterator[tuple[str, ej.Scenario, float]]:
    """All 9,598 households, with the study file's assumed thresholds, at the loose budget."""
    if data := os.environ.get("EPIJAX_DATA"):
        study = ej.load_study(
            Path(__file__).with_name("villages.toml"),
            data=Path(data, "microfinance_villages"),
            overrides={"people.where.min": 0},
        )
        yield "villages", study.scenario, SETTINGS["loose"][1] * study.scenario.people / 200


def small(setting: str) -> Iterator[tuple[str, ej.Scenario]]:
    """Sixteen graphs of 15 to 34 people, small enough for a proof."""
    thresholds, _ = SETTINGS[setting]
    for index, people in enumerate((15, 20, 25, 30, 18)):
        for place, (name, graph) in enumerate(generated(people, index, degree=4).items()):
            yield f"{name}, {people}", populate(graph, thresholds, 3 * index + place)
    yield "karate club, 34", populate(nx.karate_club_graph(), thresholds, 12)
