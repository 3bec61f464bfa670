import pickle

import jax
import networkx as nx
import numpy as np
import pandas as pd
import pytest

import epijax as ej


def build(**changes):
    graph = nx.path_graph("cab")
    nx.set_node_attributes(graph, {"c": 0.1, "a": 0.2, "b": 0.3}, "level")
    nx.set_node_attributes(graph, {"c": 0, "a": 1, "b": 0}, "flag")
    return ej.Scenario.from_networkx(graph, **{"seeds": ["c"], "resistivity": 0.5} | changes)


BY_LABEL = {"a": 0.2, "b": 0.3, "c": 0.1}


@pytest.mark.parametrize("given", ["level", BY_LABEL, pd.Series(BY_LABEL), [0.1, 0.2, 0.3]])
def test_values_land_in_node_order(given):
    np.testing.assert_allclose(build(resistivity=given).resistivity, [0.1, 0.2, 0.3])


@pytest.mark.parametrize(
    "given",
    [
        "flag",
        ["a"],
        {"a"},
        np.array(["a"]),
        pd.Series(["a"]),
        [False, True, False],
        np.array([0.0, 1, 0]),
        pd.Series({"a": True, "b": False, "c": False}),
    ],
)
def test_ways_to_name_people(given):
    scenario = build(seeds=given, groups={"g": given})
    assert scenario.seeds.tolist() == scenario.members("g").tolist() == [0, 1, 0]


def test_rest_leaves_out_the_unknown():
    assert build(groups=["flag"], unknown=["b"]).members("rest").tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seeds": ["z"]}, "seeds names 'z', who is not in the network"),
        ({"seeds": 3}, "Give a list"),
        ({"seeds": [True, False]}, "each of the 3 people"),
        ({"resistivity": float("nan")}, "resistivity is nan"),
        ({"resistivity": -1}, "resistivity is -1"),
        ({"reliability": [0.5, 7, 0.5]}, "reliability is 7 for person 'a'"),
        ({"resistivity": None}, "resistivity is nan"),
        ({"resistivity": ["low"] * 3}, "resistivity must hold numbers"),
        ({"resistivity": [0.5]}, "each of the 3 people"),
        ({"resistivity": {"a": 0.5}}, "leaves out 'c', 'b'"),
        ({"resistivity": "levels"}, "Did you mean 'level'"),
        ({"responsiveness": 1}, "must lower resistivity"),
        ({"responsiveness": 0}, "responsiveness is 0"),
        ({"groups": ["level"]}, "is 0.1 for person 'c'. Give 0 or 1"),
        ({"groups": {"rest": ["a"]}}, "Rename"),
        ({"groups": ["flag"], "bias": ej.Bias({"flog": 0.5})}, "Did you mean 'flag'"),
        ({"groups": {"x": [], "y": []}, "bias": ej.Bias({"x": 0.5})}, "leaves out 'y'"),
        ({"bias": 0.5}, "Give an epijax.Bias"),
        ({"weight": "strength"}, r"which edge \('c', 'a'\) lacks"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        build(**changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"listeners": [1, 3]}, "listeners is 3 at position 1"),
        ({"speakers": [-1, 1]}, "speakers is -1"),
        ({"speakers": [0.5, 1]}, "integers"),
        ({"speakers": [0]}, "one of each per tie"),
        ({"seeds": [3]}, "seeds names 3"),
        ({"seeds": [-1]}, "seeds names -1"),
        ({"seeds": np.array([1, 0, 0])}, "give it as booleans"),
        ({"seeds": [1, 0, 0, 0]}, "give it as booleans"),
        ({"weight": [1, -2]}, "weight is -2 for 1 -> 2"),
        ({"labels": "aab"}, "exactly once"),
        ({"credibility": 0.5, "bias": ej.Bias()}, "given per tie"),
        ({"listeners": [1, 0], "directed": False, "weight": [1, 2]}, "with another weight"),
    ],
)
def test_bad_arrays_are_named(changes, message):
    good = {"speakers": [0, 1], "listeners": [1, 2], "people": 3, "seeds": [0], "resistivity": 0.5}
    with pytest.raises(ValueError, match=message):
        ej.Scenario.from_edges(**good | changes)


def test_self_loops_and_repeats_are_reported():
    graph = nx.MultiGraph([(0, 1), (1, 0), (1, 1), (1, 2)])
    with pytest.warns(UserWarning, match="self-loop|repeated") as caught:
        scenario = ej.Scenario.from_networkx(graph, seeds=[0], resistivity=0.5)
    assert len(caught) == 2
    assert (scenario.ties, scenario.share(scenario.seeds)[1]) == (4, 0.5)


def test_edge_weights_are_unused_unless_named():
    scenario = ej.Scenario.from_networkx(nx.karate_club_graph(), seeds=[0], resistivity=0.5)
    assert set(scenario.weight.tolist()) == {1}


def test_replace_checks_and_copies():
    scenario = build()
    assert scenario.replace(seeds=["b"]).seeds.tolist() == [0, 0, 1]
    assert scenario.seeds.tolist() == [1, 0, 0]
    with pytest.raises(ValueError, match="resistivity is -7"):
        scenario.replace(resistivity=-7)
    with pytest.raises(ValueError, match="Did you mean 'resistivity'"):
        scenario.replace(resistivty=0.5)
    with pytest.raises(AttributeError):
        scenario.seeds = None


def test_labels_survive_pickling_but_never_come_back_stale_from_jax():
    assert pickle.loads(pickle.dumps(build())).labels == ("c", "a", "b")
    with pytest.raises(ValueError, match="loses its labels"):
        jax.jit(ej.Scenario.fair)(build()).replace(seeds=["a"])
