"""Without a policy, other simulators and a published recursion must find the same adopters."""

import array

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from cynetdiff.utils import networkx_to_ic_model, networkx_to_lt_model
from ndlib.models import ModelConfig, epidemics
from scipy import stats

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


def test_the_mean_of_a_cascade_is_that_of_cynetdiff():
    graph, seeds, doubted = nx.karate_club_graph().to_directed(), [0, 5], set(range(0, 34, 3))
    for speaker, listener, tie in graph.edges(data=True):
        credibility = 0.5 if speaker in doubted and listener not in doubted else 1
        tie["activation_prob"] = min(1, 0.17 * tie["weight"] * credibility)
    model, _ = networkx_to_ic_model(graph, rng=0)
    model.set_seeds(seeds)
    theirs = []
    for _ in range(20_000):
        model.reset_model()
        model.advance_until_completion()
        theirs.append(model.get_num_activated_nodes() / 34)

    scenario = ej.Scenario.from_networkx(
        graph, seeds=seeds, resistivity=0.5, groups={"g": doubted}, weight="weight"
    )
    rule = ej.Sampled(dynamics=ej.dynamics.Cascade(0.17))
    ours = ej.sweep(scenario, {}, rule=rule, runs=20_000, steps=15, metrics="adoption")
    error = np.hypot(ours["standard_error_adoption"], np.std(theirs) / len(theirs) ** 0.5)
    assert abs(ours["adoption"] - np.mean(theirs)) < 3 * error < 0.006


@pytest.mark.slow
@pytest.mark.parametrize(("degree", "published"), [(2, 0.8000), (4, 0.9804), (5, 0.9931)])
def test_poisson_graphs_follow_the_recursion_of_gleeson_and_cahalane(degree, published):
    threshold, seeded, people = 0.18, 0.01, 100_000
    friends, adopters = np.mgrid[:60, :60]

    def adoption(chance, others):
        """Of someone who has `others` friends besides those who each adopted with this chance."""
        is_enough = (adopters > 0) & (adopters >= threshold * (friends + others))
        chances = stats.poisson.pmf(friends, degree) * stats.binom.pmf(adopters, friends, chance)
        return seeded + (1 - seeded) * chances[is_enough].sum()

    along_a_tie = seeded
    for _ in range(200):
        along_a_tie = adoption(along_a_tie, others=1)
    assert adoption(along_a_tie, others=0) == pytest.approx(published, abs=1e-4)

    graph = nx.fast_gnp_random_graph(people, degree / people, seed=0)
    scenario = ej.Scenario.from_networkx(graph, seeds=range(1000), resistivity=threshold)
    assert ej.theory.final_adopters(scenario).mean() == pytest.approx(published, abs=0.004)
    assert ej.simulate(scenario, steps=60).final_adoption.mean() == pytest.approx(
        published, abs=0.004
    )
