"""Seeds with a quota for each community, beside the best of all the ways to fill it."""

import json
from collections import Counter
from itertools import combinations, product

import networkx as nx
import numpy as np
import pytest

import epijax as ej
from tests.studies_on_disk import invoke, write_study

VILLAGES = np.repeat(["north", "south", "east"], 5)
COUNTS = {"north": 2, "east": 1}


def people_of(seed):
    graph = nx.gnp_random_graph(15, 0.2, seed=seed, directed=True)
    resistivity = np.random.default_rng(seed).uniform(0.3, 0.9, 15)
    return ej.Scenario.from_networkx(graph, seeds=[], resistivity=resistivity)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_the_search_finds_the_best_seeds_within_the_quotas(seed):
    scenario = people_of(seed)
    ways = list(product(combinations(range(5), 2), range(10, 15)))
    masks = np.array([np.isin(range(15), [*north, east]) for north, east in ways], float)
    best = ej.sweep(scenario, {"seeds": masks}, steps=5, metrics="adoption")["adoption"].max()
    chosen = ej.choose_seeds(scenario, COUNTS, communities=VILLAGES, steps=5, effort=0.05)
    assert Counter(VILLAGES[chosen.seeds]) == COUNTS
    assert chosen.adoption == pytest.approx(best.item())


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "search", "greedy", "degree"])
@pytest.mark.parametrize("rule", [ej.Sampled(0.1), ej.Sampled(dynamics=ej.dynamics.Cascade(0.5))])
def test_every_method_fills_every_quota(method, rule):
    options = {"rule": rule, "method": method, "steps": 4, "effort": 0.02}
    chosen = ej.choose_seeds(people_of(0), 2, communities=VILLAGES, **options)
    assert Counter(VILLAGES[chosen.seeds]) == dict.fromkeys(VILLAGES, 2)


@pytest.mark.parametrize(
    ("count", "communities", "words"),
    [
        (COUNTS, None, "Give communities"),
        ({"nort": 1}, VILLAGES, "Did you mean 'north'"),
        ({"south": 6}, VILLAGES, "only 5 of the 5 people in the community 'south'"),
        ({"south": -1}, VILLAGES, r"count\['south'\]"),
        (1, VILLAGES[1:], "one value for each of the 15 people"),
    ],
)
def test_a_mistake_is_named(count, communities, words):
    with pytest.raises(ej.InputError, match=words):
        ej.choose_seeds(people_of(0), count, communities=communities)


@pytest.mark.slow
def test_the_command_seeds_each_community(tmp_path):
    path = write_study(tmp_path)
    flags = "--community", "kind", "--effort", 0.01, "--json"
    seeds = json.loads(invoke("plan", path, "--seeds", 1, *flags).stdout)["seeds"]
    assert seeds in (["b", "c"], ["b", "d"])
    assert "Add --seeds" in invoke("plan", path, "--budget", 1, *flags, exit_code=1).stderr
