from typing import NamedTuple

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest

import epijax as ej
from tests.reference import adoption_steps

pytestmark = pytest.mark.optimised


@pytest.mark.parametrize(("seeds", "step"), [([1], 1), ([2, 3], None)])
def test_reliability_decides_for_a_hub(seeds, step):
    scenario = ej.Scenario.from_networkx(
        nx.star_graph(3), seeds=seeds, resistivity=0.7, reliability=[1, 0.9, 0.2, 0.1]
    )
    assert adoption_steps(ej.simulate(scenario))[0] == step


@pytest.mark.parametrize(("seed", "steps"), [("a", [0, 1, 2]), ("c", [None, None, 0])])
def test_credibility_per_tie_keeps_its_direction(seed, steps):
    graph = nx.DiGraph()
    ties = [("a", "b", 0.8), ("c", "b", 0.4), ("b", "a", 0.2), ("b", "c", 0.2)]
    graph.add_weighted_edges_from(ties, weight="belief")
    scenario = ej.Scenario.from_networkx(graph, seeds=[seed], resistivity=0.6, credibility="belief")
    assert adoption_steps(ej.simulate(scenario)) == steps


def test_the_fair_network_keeps_tie_strength_and_drops_given_credibility():
    scenario = ej.Scenario.from_edges(
        [0, 1],
        [2, 2],
        people=3,
        seeds=[0],
        resistivity=1,
        reliability=[0.5, 1, 1],
        weight=[3, 1],
        credibility=[2, 1],
    )
    assert scenario.share(scenario.seeds)[2] == pytest.approx(6 / 7)
    assert scenario.fair().share(scenario.seeds)[2] == pytest.approx(1.5 / 2.5)


def test_round_ties_adopt(precision):
    cases = [(n, n, 1.0) for n in range(1, 31)] + [(10, 8, 0.8), (10, 3, 0.3)]
    graph = nx.Graph()
    for hub, (leaves, seeded, threshold) in enumerate(cases):
        graph.add_node(hub, seed=0, threshold=threshold)
        for leaf in range(leaves):
            graph.add_node((hub, leaf), seed=leaf < seeded, threshold=1)
            graph.add_edge(hub, (hub, leaf))
    for reliability in 1.0, 0.1, 0.3:
        scenario = ej.Scenario.from_networkx(
            graph, seeds="seed", resistivity="threshold", reliability=reliability
        )
        steps = dict(zip(graph, adoption_steps(ej.simulate(scenario, steps=1)), strict=True))
        assert [steps[hub] for hub in range(len(cases))] == [1] * len(cases)


@pytest.mark.parametrize("path", ["resistivity", "bias.factor"])
def test_all_of_a_huge_hub_is_a_share_of_one(path):
    leaves, generator = 200_000, np.random.default_rng(0)
    scenario = ej.Scenario.from_edges(
        np.arange(1, leaves + 1),
        np.zeros(leaves, int),
        people=leaves + 1,
        seeds=np.arange(leaves + 1) > 0,
        resistivity=1,
        reliability=0.1,
        weight=generator.choice([0.3, 0.7], leaves),
        groups={"some": generator.random(leaves + 1) < 0.5},
    )
    assert ej.simulate(scenario, steps=1).final_adoption[0] == 1
    hub = {"hub": lambda _, run: run.final_adoption[0]}
    assert ej.sweep(scenario, {path: np.ones(8)}, steps=1, metrics=hub)["hub"].min() == 1


def test_a_large_ring_needs_no_dense_matrix():
    people = np.arange(50_000)
    ring = ej.Scenario.from_edges(
        people, np.roll(people, 1), people=50_000, directed=False, seeds=[0], resistivity=0.5
    )
    program = jax.jit(lambda scenario: ej.simulate(scenario, steps=3)).lower(ring).compile()
    assert program(ring).adoption.sum(axis=1).tolist() == [1, 3, 5, 7]
    assert program.memory_analysis().temp_size_in_bytes < 100 * ring.ties
    assert ej.theory.reachable(ring).all()


def test_resistivity_zero_adopts_without_hearing_anyone():
    alone = ej.Scenario.from_edges([], [], people=2, seeds=[], resistivity=[0, 1e-6])
    for rule in ej.Exact(), ej.Sigmoid():
        assert ej.simulate(alone, rule=rule, steps=1).final_adoption.tolist() == [1, 0]


def test_sigmoid_does_not_redraw_the_threshold(path_of_3):
    run = ej.simulate(path_of_3.replace(resistivity=[1, 0.6, 1]), rule=ej.Sigmoid(0.02), steps=500)
    assert run.final_adoption[1] == pytest.approx(1 / (1 + np.exp(5)), rel=1e-3)


def test_zero_steps(path_of_3):
    run = ej.simulate(path_of_3, policy=ej.LQR(), steps=0)
    assert (run.adoption.tolist(), run.inputs.shape) == ([[1, 0, 0]], (0, 3))


class PayTheLack(NamedTuple):
    """Pays once, at step `when`, what each listener of an adopter will lack."""

    extra: float
    when: float = 0.0

    def init(self, scenario):
        return {"calls": 0, "response": scenario.responsiveness}

    def step(self, state, view):
        lack = (view.resistivity - view.next_share + self.extra) / -state["response"]
        offer = jnp.where((state["calls"] == self.when) & (view.next_share > 0), lack, 0)
        return offer, state | {"calls": state["calls"] + 1}


class Contagion:
    """A plain object, and no pytree."""

    def __init__(self, needed):
        self.needed = needed

    def init(self, scenario):
        return None

    def step(self, state, view):
        return (view.adoption == 1) | (view.exposure >= self.needed), state


def test_a_users_policy_runs_and_sweeps(path_of_3):
    stubborn = path_of_3.replace(resistivity=0.9)
    run = ej.simulate(stubborn, policy=PayTheLack(0.01), steps=3)
    assert adoption_steps(run) == [0, 2, 3]
    grid = ej.sweep(stubborn, {"policy.extra": [-0.1, 0.1]}, policy=PayTheLack(0.0), steps=3)
    np.testing.assert_allclose(grid["cost"], [0.3, 0.5], rtol=1e-6)
    np.testing.assert_allclose(grid["adoption"], [1 / 3, 1], rtol=1e-6)


def test_a_plain_object_is_a_rule_and_may_change_between_calls(path_of_3):
    rule = Contagion(1)
    assert adoption_steps(ej.simulate(path_of_3, rule=rule, steps=3)) == [0, 1, 2]
    assert ej.sweep(path_of_3, {"resistivity": [1]}, rule=rule, steps=3)["adoption"] == 1
    rule.needed = 2
    assert adoption_steps(ej.simulate(path_of_3, rule=rule, steps=3)) == [0, None, None]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"steps": -1}, "steps is -1"),
        ({"steps": 2.5}, "steps is 2.5"),
        ({"policy": ej.LQR}, r"such as epijax.LQR\(\)"),
        ({"rule": "exact"}, "rule is 'exact'"),
        ({"policy": ej.LQR(input_weight=[1, 2])}, "each of the 3 people"),
        ({"policy": ej.Schedule([[1, 2]])}, "each of the 3 people"),
        ({"policy": ej.Sigmoid()}, "policy is a rule"),
        ({"policy": PayTheLack("all")}, "policy.extra is 'all'.*static"),
        ({"rule": ej.LQR()}, "rule is a policy"),
    ],
)
def test_bad_arguments_are_named(path_of_3, arguments, message):
    with pytest.raises(ValueError, match=message):
        ej.simulate(path_of_3, **arguments)
