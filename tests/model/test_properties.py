import networkx as nx
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import epijax as ej
from tests.reference import PEOPLE, members, societies


@pytest.mark.parametrize("controlled", [False, True])
@given(society=societies())
def test_equals_rational_arithmetic(precision, controlled, society):
    history, inputs, too_close = society.run(8, controlled)
    assume(not too_close)
    run = ej.simulate(society.scenario(), policy=ej.LQR() if controlled else None, steps=8)
    assert [members(row) for row in run.adoption] == history
    tolerance = 1e-6 if precision == "float32" else 1e-14
    np.testing.assert_allclose(run.inputs, np.array(inputs, float), atol=tolerance)
    np.testing.assert_allclose(run.spend, run.inputs.sum(axis=0), atol=tolerance)
    np.testing.assert_array_equal(run.waiting, (1 - run.adoption[:-1]).sum(axis=0))


@given(societies(), st.permutations(range(PEOPLE)))
def test_relabelling_changes_nothing(society, order):
    plain, moved = (
        ej.simulate(scenario, policy=ej.LQR(), steps=8)
        for scenario in (society.scenario(), society.scenario(order))
    )
    np.testing.assert_array_equal(moved.adoption, np.asarray(plain.adoption)[:, order])
    np.testing.assert_allclose(moved.inputs, np.asarray(plain.inputs)[:, order], atol=1e-6)


@pytest.mark.parametrize("rule", [ej.Exact(), ej.Sigmoid()])
@given(society=societies(), extra=st.integers(0, PEOPLE - 1))
def test_more_seeds_never_lower_adoption(rule, society, extra):
    scenario = society.scenario()
    fewer = ej.simulate(scenario, rule=rule, steps=8).adoption
    more = ej.simulate(scenario.replace(seeds=society.seeds | {extra}), rule=rule, steps=8).adoption
    assert np.all(more >= fewer - 1e-6)


@pytest.mark.parametrize("policy", [None, ej.LQR()])
@given(society=societies())
def test_sigmoid_tends_to_exact_away_from_ties(float64, policy, society):
    scenario = society.scenario()
    scenario = scenario.replace(resistivity=scenario.resistivity * np.sqrt(0.9))
    exact = ej.simulate(scenario, policy=policy, steps=8)
    cold = ej.simulate(scenario, policy=policy, rule=ej.Sigmoid(1e-10), steps=8)
    np.testing.assert_allclose(cold.adoption, exact.adoption, atol=1e-9)
    np.testing.assert_allclose(cold.inputs, exact.inputs, atol=1e-9)


def test_sigmoid_error_falls_with_the_temperature(cars):
    exact = ej.simulate(cars, policy=ej.LQR()).adoption
    errors = [
        np.abs(ej.simulate(cars, policy=ej.LQR(), rule=ej.Sigmoid(tau)).adoption - exact).mean()
        for tau in (0.1, 0.01, 0.001, 0.0001)
    ]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 1e-3


@given(societies())
def test_the_unreachable_never_adopt_under_any_rule(society):
    for rule in ej.Exact(), ej.Sigmoid(0.05):
        run = ej.simulate(society.scenario(), policy=ej.LQR(), rule=rule, steps=300)
        assert members(run.final_adoption > 0) == society.reachable()


@given(st.integers(1, 200), st.data(), st.sampled_from([0.1, 0.3, 0.7, 1.0]))
def test_ties_adopt_up_to_200_neighbours(leaves, data, reliability):
    adopters = data.draw(st.integers(1, leaves))
    star = ej.Scenario.from_networkx(
        nx.star_graph(200), seeds=range(1, adopters + 1), resistivity=1
    )
    speaking = np.where(np.arange(201) <= leaves, reliability, 0)
    for threshold, adopts in (adopters / leaves, 1), (adopters / leaves * 1.000101, 0):
        if threshold <= 1:
            scenario = star.replace(reliability=speaking, resistivity=threshold)
            assert ej.simulate(scenario, steps=1).final_adoption[0] == adopts
