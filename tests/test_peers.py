"""Without a policy, other simulators must find the same adopters at every step."""

import array

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from cynetdiff.utils import networkx_to_lt_model
from ndlib.models import ModelConfig, epidemics

import epijax as ej
from tests.reference import members

STEPS = 12


def korean_graph(data):
    """Built from the files without epijax: a woman hears those whom she named."""
    nodes = pd.read_csv(data / "korean_family_planning/nodes.csv")
    edges = pd.read_csv(data / "korean_family_planning/edges.csv")
    index = pd.Series(nodes.index, nodes["id"])
    graph = nx.empty_graph(len(nodes), nx.DiGraph)
    graph.add_edges_from(zip(index[edges["target"]], index[edges["source"]], strict=True))
    return graph, members(nodes["adoption_time"] == 1), members(nodes["education"] <= 2)


@pytest.fixture(params=["karate", "korea"])
def case(request):
    """A graph with normalised weights, its thresholds and seeds, and our adopters."""
    if request.param == "karate":
        graph, seeds, doubted = nx.karate_club_graph().to_directed(), {0, 1}, set(range(0, 34, 3))
    else:
        graph, seeds, doubted = korean_graph(request.getfixturevalue("data"))
    generator = np.random.default_rng(0)
    thresholds, reliability = generator.uniform([[0.05], [0.3]], [[0.6], [1]], (2, len(graph)))
    for x in graph:
        belief = {
            y: reliability[y] / (1 + (y in doubted and x not in doubted)) for y in graph.pred[x]
        }
        for y in belief:
            graph[y][x]["influence"] = belief[y] / sum(belief.values())
    scenario = ej.Scenario.from_networkx(
        graph, seeds=seeds, resistivity=thresholds, reliability=reliability, groups={"g": doubted}
    )
    ours = [members(row) for row in ej.simulate(scenario, steps=STEPS).adoption]
    assert len(ours[0]) < len(ours[1]) < len(ours[2]) < len(ours[3])
    return graph, thresholds, seeds, ours


def test_ndlib(case):
    graph, thresholds, seeds, ours = case
    model, settings = epidemics.GeneralThresholdModel(graph), ModelConfig.Configuration()
    settings.add_model_initial_configuration("Infected", list(seeds))
    for person in graph:
        settings.add_node_configuration("threshold", person, thresholds[person])
    for speaker, listener, influence in graph.edges(data="influence"):
        settings.add_edge_configuration("weight", (listener, speaker), influence)
    model.set_initial_status(settings)
    adopters = set()
    for expected, step in zip(ours, model.iteration_bunch(STEPS + 1), strict=True):
        adopters |= {person for person, status in step["status"].items() if status == 1}
        assert adopters == expected


def test_cynetdiff(case):
    graph, thresholds, seeds, ours = case
    model, index = networkx_to_lt_model(graph)
    assert all(index[person] == person for person in graph)
    model.set_seeds(seeds)
    model._assign_thresholds(array.array("f", thresholds))
    for expected in ours:
        assert set(model.get_activated_nodes()) == expected
        model.advance_model()
