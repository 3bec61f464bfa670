from dataclasses import replace
from fractions import Fraction
from itertools import combinations

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

import epijax as ej
from tests.reference import PEOPLE, members, societies

EVERYONE = set(range(PEOPLE))
some_people = st.sets(st.integers(0, PEOPLE - 1))


@given(societies())
def test_final_adopters_are_those_outside_the_largest_cohesive_set(society):
    assume(not society.run(PEOPLE)[2])
    scenario, others = society.scenario(), EVERYONE - society.seeds
    subsets = (set(some) for size in range(PEOPLE) for some in combinations(others, size))
    cohesive = [
        inside
        for inside in subsets
        if all(society.share(x, EVERYONE - inside) < society.resistivity[x] for x in inside)
    ]
    largest = max(cohesive, key=len)
    assert members(ej.theory.largest_cohesive_set(scenario)) == largest
    assert ej.theory.is_cohesive(scenario, largest)
    simulated = ej.simulate(scenario, steps=8).final_adoption
    assert members(ej.theory.final_adopters(scenario)) == members(simulated) == EVERYONE - largest
    assert members(ej.theory.reachable(scenario)) == society.reachable()
    assert members(ej.theory.blocked(scenario)) == society.reachable() & largest


@given(societies(), some_people)
def test_a_fixed_point_is_where_the_simulation_stays(society, adopters):
    scenario = society.scenario().replace(seeds=adopters)
    stays = members(ej.simulate(scenario, steps=8).final_adoption) == adopters
    assert bool(ej.theory.is_fixed_point(scenario, adopters)) == stays


@given(societies(), some_people)
def test_the_balance_says_whether_bias_helps_the_next_step(society, adopters):
    scenario = society.scenario().replace(seeds=adopters)
    balance = np.asarray(ej.theory.bias_balance(society.scenario(), adopters=adopters))
    fair = replace(society, factor=dict.fromkeys(society.groups, Fraction(1)))
    shift = [society.share(x, adopters) - fair.share(x, adopters) for x in range(PEOPLE)]
    assert np.sign(balance).tolist() == [(one > 0) - (one < 0) for one in shift]

    biased, unbiased = (ej.simulate(s, steps=8).adoption[1] for s in (scenario, scenario.fair()))
    assert np.all((biased >= unbiased)[balance >= 0])
    assert np.all((biased <= unbiased)[balance <= 0])


@given(societies())
def test_a_positive_balance_over_the_seeds_never_raises_the_input(society):
    scenario = society.scenario()
    biased, fair = (
        ej.simulate(one, policy=ej.LQR(), steps=8).inputs[0] for one in (scenario, scenario.fair())
    )
    assert np.all(np.sign(ej.theory.bias_balance(scenario)) * (biased - fair) <= 0)


def test_the_remembered_rules_spontaneous_chance_reaches_everyone():
    apart = ej.Scenario.from_edges([0], [1], people=3, seeds=[0], resistivity=0.9)
    assert ej.theory.reachable(apart).tolist() == [True, True, False]
    assert ej.theory.reachable(apart.replace(rule=ej.Sampled(spontaneous=0.1))).all()
