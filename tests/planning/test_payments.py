import jax
import numpy as np
import pytest
from scipy.special import expit

import epijax as ej
from epijax.errors import InputWarning
from experiments import planning_cases as cases

QUICK = {"steps": 4, "effort": 0.02}


def apart(resistivity, **options):
    """People who hear nobody, so that each costs their whole resistivity."""
    return ej.Scenario.from_edges(
        [], [], people=len(resistivity), **{"seeds": [], "resistivity": resistivity} | options
    )


@pytest.fixture
def unequal():
    return apart([0.1, 0.1, 0.1, 0.1, 0.25, 0.25], groups={"poor": [4, 5]})


@pytest.mark.parametrize(
    ("objective", "rates", "welfare"),
    [
        ("utilitarian", {"poor": 0, "rest": 1}, 4 / 6),
        ("maximin", {"poor": 0.5, "rest": 0.5}, 0.5),
        ("isoelastic", {"poor": 0.5, "rest": 0.75}, 0.5 ** (1 / 3) * 0.75 ** (2 / 3)),
        (2, {"poor": 0.5, "rest": 0.75}, 1 / (1 / 3 / 0.5 + 2 / 3 / 0.75)),
    ],
)
def test_each_welfare_has_its_own_best_plan(unequal, objective, rates, welfare):
    budget = 0.5 if objective == "maximin" else 0.56
    found = ej.plan(unequal, budget=budget, objective=objective, **QUICK)
    assert found.group_adoption == rates
    assert found.welfare == pytest.approx(welfare)


def test_the_baselines_follow_their_definitions(unequal):
    def paid(method):
        found = ej.plan(unequal, budget=0.7, method=method, **QUICK)
        return np.asarray(found.policy.inputs).sum(axis=0)

    np.testing.assert_allclose(paid("equal"), [0.1] * 4 + [0.15] * 2, rtol=1e-3)
    np.testing.assert_allclose(paid("degree"), [0.1] * 4 + [0.25, 0], rtol=1e-3)
    # The controller pays in proportion to the resistivity, of which there is 0.9 in all.
    np.testing.assert_allclose(paid("lqr"), unequal.resistivity * 0.7 / 0.9, rtol=1e-3)


def test_waiting_for_a_neighbour_is_cheaper_than_paying_at_once():
    # Person 1 follows the seed at step 1, and only then does person 2 lack 0.4 and not 0.9.
    chain = ej.Scenario.from_edges(
        [0, 1, 4, 2], [1, 2, 2, 3], people=5, seeds=[0], resistivity=[0, 1, 0.9, 1, 1]
    )
    for method in "auto", "greedy", "descent":
        found = ej.plan(chain, target=0.8, method=method, price=10, steps=4, effort=0.2)
        assert found.table["person"].tolist() == [2]
        assert found.spend == pytest.approx(4, rel=1e-3)


def test_a_payment_is_split_over_steps_to_keep_a_cap():
    found = ej.plan(apart([0.5]), target=1, step_cap=0.2, **QUICK)
    assert found.table["step"].tolist() == [0, 1, 2]
    assert found.adoption == 1


def test_targets_may_name_some_groups(unequal):
    found = ej.plan(unequal, target={"poor": 0.3}, **QUICK)
    assert found.group_adoption == {"poor": 0.5, "rest": 0}
    assert not found.comparison["meets_target"]["none"]


@pytest.mark.parametrize("options", [{"budget": 0}, {"target": 0}, {"budget": 0, "robust": True}])
def test_no_money_or_no_need_gives_the_empty_plan(unequal, options):
    found = ej.plan(unequal, **options, **QUICK)
    assert found.table.empty
    assert found.spend == found.comparison["spend"].max() == 0
    assert not found.policy.inputs.any()


def test_a_lavish_budget_buys_no_more_than_it_needs():
    chain = ej.Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[], resistivity=0.5)
    assert ej.plan(chain, budget=1e9, **QUICK).spend == pytest.approx(0.5, rel=1e-3)


@pytest.fixture
def hesitant():
    """Two people hear a seed and someone who never adopts, and lack 0.2 and 0.3."""
    return ej.Scenario.from_edges(
        [0, 1, 0, 1], [2, 2, 3, 3], people=4, seeds=[0], resistivity=[0, 1, 0.7, 0.8]
    )


def test_the_figures_under_error_match_the_logistic_law(hesitant):
    found = ej.plan(hesitant, budget=0.21, **QUICK)
    assert found.adoption == 0.5
    for noise, row in found.under_error.iterrows():
        # Paying just enough leaves an even chance.
        expected = (1 + 0.5 + expit(-0.3 / noise)) / 4
        assert row["welfare"] == pytest.approx(expected, abs=4 * row["welfare_error"])
        assert row["worst_tenth"] == pytest.approx(0.25)


@pytest.mark.parametrize("method", ["auto", "descent"])
def test_a_robust_plan_gives_both_the_same_margin(hesitant, method):
    found = ej.plan(hesitant, budget=0.7, robust=True, method=method, steps=4, effort=0.5)
    np.testing.assert_allclose(found.table["amount"], [0.3, 0.4], atol=0.02)
    assert found.noisy_welfare == pytest.approx((1 + 2 * expit(2)) / 4, abs=0.01)


def test_a_robust_target_holds_on_fresh_draws(hesitant):
    found = ej.plan(hesitant, target=0.7, robust=True, steps=4, effort=0.2)
    assert 0.7 <= found.noisy_welfare < 0.72
    assert found.spend == pytest.approx(0.5 + 2 * 0.05 * np.log(9), abs=0.04)


@pytest.mark.slow
def test_the_result_depends_on_the_seed_alone(cars, monkeypatch):
    monkeypatch.setattr("epijax.planning.search.chains._LEAST_WORK_PER_THREAD", 0)

    def inputs(random_seed, cores):
        monkeypatch.setenv("NPROC", str(cores))
        options = {"steps": 4, "effort": 0.005, "method": "search", "random_seed": random_seed}
        return np.asarray(ej.plan(cars, budget=2, **options).policy.inputs)

    np.testing.assert_array_equal(inputs(5, 1), inputs(jax.random.key(5), 4))
    assert (inputs(5, 1) != inputs(6, 1)).any()


@pytest.mark.slow
def test_an_unproven_optimum_says_so():
    scenario = dict(cases.small("tight"))["small world, 30"]
    with pytest.warns(InputWarning, match="proved no optimum"):
        found = ej.plan(scenario, budget=2, steps=4, method="optimum", effort=1e-4)
    assert not found.proven


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either budget"),
        ({"budget": 1, "target": 0.5}, "either budget"),
        ({"budget": -1}, "budget is -1"),
        ({"target": 80}, r"target is 80.*\[0, 1\]"),
        ({"target": {"por": 0.5}}, "Did you mean 'poor'"),
        ({"target": 0.5, "objective": "utilitarian"}, "whatever the objective"),
        ({"target": 1, "person_cap": 0.2}, r"out of reach.*'poor' is 0.0%"),
        ({"target": 1, "step_cap": 0.1}, "Found no plan"),
        ({"target": 1, "steps": 1}, "allow 2 steps"),
        ({"budget": 1, "price": [1, 2]}, "price has shape"),
        ({"budget": 1, "price": 0}, "price is 0"),
        ({"budget": 1, "step_cap": [1, 2]}, "each of the 4 steps"),
        ({"budget": 1, "objective": "maxmin"}, "Did you mean 'maximin'"),
        ({"budget": 1, "method": "gredy"}, "Did you mean 'greedy'"),
        ({"budget": 1, "method": "optimum", "robust": True}, "known thresholds"),
        ({"budget": 1, "method": "optimum", "objective": 2}, "linear objective"),
        ({"budget": 1, "robust": 0.05}, "epijax.Uncertainty"),
    ],
)
def test_bad_arguments_are_named(unequal, options, message):
    with pytest.raises(ValueError, match=message):
        ej.plan(unequal, **QUICK | options)


def test_partial_seeds_and_idle_factors_are_refused():
    with pytest.raises(ValueError, match="whole seeds"):
        ej.plan(apart([0.5, 0.5], seeds=[0.5, 0.0]), budget=1)
    with pytest.raises(ValueError, match="none acts here"):
        ej.plan(apart([0.5]), budget=1, robust=ej.Uncertainty(factor=(0.3, 0.8)))


def test_round_numbers_win_nothing_by_the_tie_tolerance():
    pair = apart([0.5, 0.5])
    assert (ej.plan(pair, target=1, price=100, **QUICK).table["amount"] > 50).all()
    exact = ej.plan(pair, budget=100, price=100, **QUICK)
    assert exact.comparison["adoption"].max() == exact.adoption == 0.5
    with pytest.raises(ValueError, match="not just equal it"):
        ej.plan(pair, target=1, price=100, person_cap=50, **QUICK)


def test_a_robust_plan_without_noise_is_as_good_as_a_plain_one(hesitant):
    found = ej.plan(hesitant, budget=0.6, robust=ej.Uncertainty(0), **QUICK)
    assert found.adoption == found.noisy_welfare == 0.75


def test_the_solver_is_thrifty_and_takes_wide_prices():
    people, options = apart([0.5, 0.4, 0.6, 1]), {"method": "optimum", "steps": 2}
    found = ej.plan(people, target=0.5, price=[1, 1, 1, 1e7], **options)
    assert found.proven
    assert found.spend == pytest.approx(0.9, rel=1e-3)
    with pytest.warns(InputWarning, match="costs exactly a limit"):
        found = ej.plan(people, budget=0.90005, price=[1, 1, 1, 1e4], **options)
    assert (found.adoption, found.proven) == (0.25, False)
    assert found.spend == pytest.approx(0.4, rel=1e-3)


def test_a_baseline_that_misses_the_target_says_so(unequal):
    with pytest.warns(InputWarning, match="does NOT meet the target"):
        ej.plan(unequal, target=1, step_cap=0.01, method="greedy", **QUICK)
