"""Greedy seeds, and the gains on which they rest."""

import networkx as nx
import numpy as np
import pytest

import epijax as ej
from epijax.dynamics import Awareness, Cascade, Hazard
from epijax.model.money import Money
from epijax.planning import seed_gains
from epijax.planning.goal import find_goal
from epijax.planning.models import read_model
from epijax.planning.problem import Problem
from epijax.planning.samples import fresh_sample
from epijax.planning.seeding import SeedSearch, needs_only_greedy

CLASSIC = ej.Sampled(0.5, law="uniform")


def seeding(scenario, rule, marks=2, objective="maximin", steps=4):
    problem = Problem(
        scenario=scenario,
        steps=steps,
        goal=find_goal(scenario, objective),
        money=Money.for_planning(scenario, steps, budget=0),
        lever="seeds",
        marks=marks,
    )
    return problem, read_model(scenario, rule, False, 0)


def search(*arguments, **options):
    problem, model = seeding(*arguments, **options)
    return SeedSearch(problem, model, np.random.default_rng(0), effort=0.1, progress=False)


def audiences(*listeners, people, **options):
    """Person i is heard by the i-th of these."""
    speakers = np.repeat(np.arange(len(listeners)), list(map(len, listeners)))
    ends = speakers, np.concatenate(listeners)
    return ej.Scenario.from_edges(*ends, people=people, seeds=[], resistivity=0.5, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    [
        ej.Sampled(0.1, spontaneous=0.02),
        ej.Sampled(dynamics=Cascade(0.4)),
        ej.Sampled(dynamics=Hazard(-4.0, 5.0)),
    ],
    ids=["threshold", "cascade", "hazard"],
)
def test_a_counterfactuals_gain_is_that_of_two_whole_runs(cars, rule):
    problem, model = seeding(cars, rule)
    arguments = problem.is_seed, np.arange(0, cars.people, 3), fresh_sample(model, 8)
    assert problem.is_seed[::3].any()
    followed = seed_gains.seed_gains(problem, model)(*arguments)
    rerun = seed_gains._ByRuns(problem, draws=8)(*arguments)
    assert followed.work < rerun.work
    assert followed.gains.max() > 2
    np.testing.assert_allclose(followed.adopters, rerun.adopters, atol=1e-9)
    np.testing.assert_allclose(followed.gains, rerun.gains, atol=1e-9)


@pytest.mark.parametrize(
    "dynamics",
    [Cascade(1.0), pytest.param(Awareness(1.0, 1.0, 1.0), marks=pytest.mark.slow)],
    ids=["counterfactuals", "whole runs"],
)
def test_greedy_sees_overlap_and_an_exchange_mends_its_first_choice(dynamics):
    # Person 0 has the most listeners, but 1 and 2 reach all of them. Person 3 has one of their own.
    left, right = range(5, 11), range(11, 17)
    people = audiences([*left[:4], *right[:4]], left, right, [17], left[:4], people=18)
    found = search(people, ej.Sampled(dynamics=dynamics), marks=3)
    greedy = found.greedy()
    assert np.flatnonzero(greedy).tolist() == [0, 1, 2]
    assert np.flatnonzero(found.exchanged(greedy)).tolist() == [1, 2, 3]


def test_a_fair_objective_seeds_the_group_that_is_behind():
    groups = {"small": [2, *range(21, 24)]}
    people = audiences(range(3, 12), range(12, 21), range(21, 24), people=24, groups=groups)
    rule = ej.Sampled(dynamics=Cascade(0.9))
    assert search(people, rule, objective="utilitarian").greedy()[:3].tolist() == [1, 1, 0]
    assert search(people, rule).greedy()[2]


def test_one_slow_cascade_is_followed_to_its_end_among_many_fast_ones():
    path = nx.path_graph(12, nx.DiGraph)
    graph = nx.disjoint_union_all([path, *[nx.complete_graph(6, nx.DiGraph)] * 150])
    people = ej.Scenario.from_networkx(graph, seeds=[], resistivity=0.5)
    assert search(people, ej.Sampled(dynamics=Cascade(1.0)), marks=1, steps=12).greedy()[0]


@pytest.fixture(scope="module")
def cliques_and_stars():
    """Those with the most listeners all reach the same 30 people. Each star has its own 24."""
    graph = nx.disjoint_union_all([nx.complete_graph(30), *[nx.star_graph(24)] * 40])
    return ej.Scenario.from_networkx(graph, seeds=[], resistivity=0.5)


def test_only_seeds_that_cannot_help_each_other_go_without_the_annealer(cliques_and_stars):
    def only_greedy(rule, scenario=cliques_and_stars):
        return needs_only_greedy(*seeding(scenario, rule))

    assert only_greedy(CLASSIC)
    assert only_greedy(ej.Sampled(dynamics=Cascade(0.1)))
    assert not only_greedy(CLASSIC, cliques_and_stars.replace(resistivity=0.7))
    assert not only_greedy(ej.Sampled(0.5))
    assert not only_greedy(ej.Sampled(dynamics=Hazard(-4.0, 5.0)))


@pytest.mark.slow
def test_many_people_get_the_hubs_of_the_stars(cliques_and_stars):
    plan = ej.choose_seeds(cliques_and_stars, 12, rule=CLASSIC, steps=6, effort=0.3)
    assert all(seed >= 30 and (seed - 30) % 25 == 0 for seed in plan.seeds)
    assert plan.adoption == pytest.approx(12 * 25 / 1030)
    assert not plan.cautions
