from itertools import islice

import networkx as nx
import numpy as np
import pytest

import epijax as ej
from epijax.studies.effect.twins import factor_slope, shuffled_groups
from tests.reference import members, worked_example


def test_the_range_spans_the_effects_of_all_relabellings():
    def star(doubted):
        return ej.Scenario.from_networkx(
            nx.star_graph(3),
            seeds=[1],
            resistivity=0.9,
            reliability=[1, 1, 0.2, 0.8],
            groups={"g": [doubted]},
        )

    def cost(scenario):
        return float(ej.metrics.cost(scenario, ej.simulate(scenario, policy=ej.LQR())))

    effects = [cost(star(person)) - cost(star(person).fair()) for person in (2, 0, 3)]
    row = ej.effect_of_bias(star(2), "cost", policy=ej.LQR(), shuffles=60).loc["cost"]
    expected = [effects[0], min(effects), max(effects)]
    assert min(effects) < effects[0] < max(effects)
    np.testing.assert_allclose(
        row[["effect", "shuffled_low", "shuffled_high"]], expected, atol=1e-6
    )


def test_labels_move_together_within_component_and_seed_status():
    scenario = ej.Scenario.from_networkx(
        nx.disjoint_union(nx.path_graph(5), nx.path_graph(3)),
        seeds=[0, 1],
        resistivity=0.5,
        groups={"a": [0, 2], "b": [2]},
        unknown=[7],
    )
    seen = set()
    for one in islice(shuffled_groups(scenario, np.random.default_rng(0)), 200):
        seed, other = sorted(members(one.members("a")))
        assert members(one.members("b")) == {other}
        seen.add((seed, other, *members(one.unknown)))
    assert seen == {(a, b, c) for a in (0, 1) for b in (2, 3, 4) for c in (5, 6, 7)}


def test_no_range_where_labels_do_not_act():
    table = ej.effect_of_bias(worked_example().replace(credibility=1.0), "cost", policy=ej.LQR())
    assert table.loc["cost"].isna().tolist() == [False, False, False, True, True]


def test_the_slope_moves_only_prejudiced_groups_and_stays_positive():
    def cost(gender):
        scenario = worked_example().replace(bias=ej.Bias({"gender": gender, "income": 1, "age": 1}))
        run = ej.simulate(scenario, policy=ej.LQR(), steps=10)
        return scenario, float(ej.metrics.cost(scenario, run))

    slope = factor_slope(cost(0.1)[0], "cost", ej.LQR(), 10)
    assert slope.half_width == pytest.approx(0.05)
    assert slope.exact == pytest.approx((cost(0.15)[1] - cost(0.05)[1]) / 0.1, rel=1e-4)
    slope = factor_slope(worked_example(), "cost", ej.LQR(), 10)
    options = {"policy": ej.LQR(), "steps": 10, "rule": ej.Sampled(0.02), "runs": 2**14}
    means = ej.sweep(worked_example(), {"bias.factor": [0.49, 0.51]}, **options)["cost"]
    assert abs(slope.smooth - np.diff(means) / 0.02) < 4 * slope.standard_error < 0.1
    assert not slope._replace(smooth=-slope.exact).agrees
