import jax
import networkx as nx
import numpy as np
import pytest

import epijax as ej


def test_a_seed_fixes_the_population_and_leaves_numpy_alone():
    def contents(random_seed):
        scenario = ej.datasets.electric_cars(random_seed=random_seed)
        return [leaf.tolist() for leaf in jax.tree.leaves(scenario)]

    before = repr(np.random.get_state())  # noqa: NPY002
    assert contents(5) == contents(5) == contents(jax.random.key(5)) != contents(6)
    assert repr(np.random.get_state()) == before  # noqa: NPY002


def test_the_seeds_are_doubted_twice_and_everyone_is_reachable(cars):
    assert (cars.people, cars.seeds.sum()) == (168, 17)
    assert cars.membership.sum(axis=0)[cars.seeds == 1].min() == 2
    assert ej.theory.reachable(cars).all()


@pytest.mark.parametrize(
    "asked",
    [
        {"homophily": 0.0, "clustering": 0.55},
        {"homophily": 0.8, "clustering": 0.05, "minority": 0.1},
        {"homophily": 0.5, "clustering": 0.3, "communities": 20},
    ],
    ids=str,
)
def test_a_population_measures_as_asked(asked):
    scenario = ej.datasets.population(1000, **asked)
    graph = nx.Graph(zip(scenario.speakers.tolist(), scenario.listeners.tolist(), strict=True))
    is_minority = scenario.members("minority").tolist()
    nx.set_node_attributes(graph, dict(enumerate(is_minority)), "minority")
    homophily = nx.attribute_assortativity_coefficient(graph, "minority")
    assert homophily == pytest.approx(asked["homophily"], abs=0.01)
    assert nx.transitivity(graph) == pytest.approx(asked["clustering"], abs=0.01)
    assert nx.number_connected_components(graph) == asked.get("communities", 1)
    assert sum(is_minority) == 1000 * asked.get("minority", 0.3)
    assert scenario.seeds.sum() == 50


def test_the_people_are_the_same_whatever_their_ties():
    first, second = (ej.datasets.population(200, homophily=level) for level in (0.1, 0.7))
    for name in "seeds", "resistivity", "membership":
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"clustering": 0.9}, "clustering is 0.9, but the nearest .* is 0.64"),
        ({"degree": 7}, "degree is 7. Give an even number"),
        ({"communities": 100}, "below the 2 people of a community"),
        ({"homophily": -0.2}, "homophily is -0.2"),
    ],
)
def test_a_network_that_cannot_be_is_refused(asked, words):
    with pytest.raises(ej.InputError, match=words):
        ej.datasets.population(200, **asked)
