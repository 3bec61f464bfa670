from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import assume, given, settings

import epijax as ej
from tests.reference import PEOPLE, members, societies

QUICK = {"steps": 4, "effort": 0.02}


def adoption(society):
    return len(society.run(4)[0][-1]) / PEOPLE


@settings(max_examples=8)
@given(societies())
def test_the_seeds_are_the_best_of_every_pair(society):
    found = ej.choose_seeds(society.scenario(), 2, objective="utilitarian", **QUICK)
    pairs = combinations(set(range(PEOPLE)) - society.seeds, 2)
    each = {pair: adoption(replace(society, seeds=society.seeds | set(pair))) for pair in pairs}
    assert found.adoption == each[tuple(found.seeds)] == max(each.values())
    assert members(found.scenario.seeds) == society.seeds | set(found.seeds)


@pytest.mark.slow
@settings(max_examples=15)
@given(societies())
def test_the_repairs_are_the_best_of_every_set_and_none_is_idle(society):
    doubted = {
        y
        for (y, x), w in society.strength.items()
        if w and society.credibility(y, x) != society.reliability[y]
    }
    assume(doubted)
    found = ej.choose_repairs(society.scenario(), 2, objective="utilitarian", **QUICK)
    sets = [frozenset(some) for size in range(3) for some in combinations(doubted, size)]
    each = {some: adoption(replace(society, repaired=some)) for some in sets}
    chosen = frozenset(found.repaired)
    assert found.adoption == each[chosen] == max(each.values())
    assert all(each[chosen - {one}] < each[chosen] for one in chosen)


def test_seeds_that_only_work_together_beat_greedy_and_degree():
    # 0 and 1 persuade four people together. 6 has five listeners, but persuades only one of them.
    ties = [(y, x) for y in (0, 1) for x in range(2, 6)] + [(6, x) for x in range(7, 12)]
    ties += [(x + 4, x) for x in range(8, 12)]
    scenario = ej.Scenario.from_edges(*zip(*ties, strict=True), people=16, seeds=[], resistivity=1)
    adopters = 16 * ej.choose_seeds(scenario, 2, steps=4, effort=0.1).comparison["adoption"]
    assert adopters.to_dict() == {"plan": 6, "degree": 3, "greedy": 4, "none": 0}


@pytest.mark.parametrize("per_tie", [False, True])
def test_a_repair_saves_what_it_adds_to_the_share(per_tie):
    # Person 2 gives the seed a third of their attention, and half of it after the repair.
    options = {"credibility": [0.5, 1]} if per_tie else {"groups": {"doubted": [0]}}
    trio = ej.Scenario.from_edges(
        [0, 1], [2, 2], people=3, seeds=[0], resistivity=[0, 1, 0.6], **options
    )
    target = 0.5 if not per_tie else 0.6
    found = ej.choose_repairs(trio, 1, target=target, price=300, **QUICK)
    assert found.repaired == [0]
    assert (found.spend, found.saving) == pytest.approx((30, 50), abs=0.05)
    assert found.scenario.tie_credibility().tolist() == [1, 1]


def test_a_lever_needs_people_to_act_on(path_of_3):
    with pytest.raises(ValueError, match="only 2 of the 3 people are not seeds"):
        ej.choose_seeds(path_of_3, 3)
    with pytest.raises(ValueError, match="nothing to repair"):
        ej.choose_repairs(path_of_3, 1)


@pytest.mark.slow
def test_a_lucky_search_does_not_pass_for_a_saving(cars):
    nearly_fair = cars.replace(bias=ej.Bias(factor=0.9999))
    found = ej.choose_repairs(nearly_fair, 2, target=0.6, steps=4, effort=0.005)
    assert 0 <= found.saving < 1e-3 * found.spend
