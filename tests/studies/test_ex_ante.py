"""Fairness ex ante and ex post, in every study, on two people whose chances are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import epijax as ej
from epijax.engine.ex_ante import Pooling, Source, pooled

NOISE, RUNS = 0.1, 4096
RULE = ej.Sampled(NOISE)
OPTIONS = {"rule": RULE, "steps": 1, "progress": False}
METRICS = ["adoption_gap", "worst_adoption", "ex_ante_adoption_gap", "ex_ante_worst_adoption"]
# Person 2 hears the seed and person 1, whom they doubt. Person 1 hears only the seed.
TRIO = ej.Scenario.from_edges(
    [0, 0, 1],
    [1, 2, 2],
    people=3,
    seeds=[0],
    resistivity=[1, 1, 0.6],
    groups={"a": [1]},
    unknown=[0],
)


def true_metrics(factor):
    first, second = 0.5, expit((1 / (1 + factor) - 0.6) / NOISE)
    ex_post = [first + second - 2 * first * second, first * second]
    return np.array([*ex_post, abs(first - second), min(first, second)])


@pytest.mark.parametrize("rule", [RULE, ej.Expected(NOISE, runs=RUNS)])
def test_a_sweep(rule):
    options = OPTIONS | {"rule": rule, "runs": RUNS if rule is RULE else None}
    swept = ej.sweep(TRIO, {"bias.factor": [0.3, 1]}, metrics=METRICS, **options)
    wanted = np.transpose([true_metrics(0.3), true_metrics(1)])
    for name, truth in zip(METRICS, wanted, strict=True):
        assert (abs(swept[name] - truth) < 4 * swept[f"standard_error_{name}"]).all()
        assert swept[f"standard_error_{name}"].max() < 0.012


def test_the_effect_of_bias():
    table = ej.effect_of_bias(TRIO, METRICS, shuffles=0, runs=RUNS, **OPTIONS)
    miss = table["effect"] - (true_metrics(0.5) - true_metrics(1))
    assert (miss.abs() < 4 * table["standard_error"]).all()


@pytest.mark.slow
def test_derivatives_and_attribution():
    wanted = (true_metrics(0.3001) - true_metrics(0.2999)) / 0.0002
    people, name = TRIO.replace(bias=ej.Bias(0.3)), "ex_ante_adoption_gap"
    found = ej.sensitivity(people, name, "bias.factor", **OPTIONS)
    swept = ej.sweep(people, {}, metrics=name, gradients="bias.factor", runs=RUNS, **OPTIONS)
    derivatives = [found.gradient["bias.factor"], swept[f"d_{name}_d_bias.factor"].item()]
    np.testing.assert_allclose(derivatives, wanted[2], rtol=0.02)
    # The groups change places on the way to the fair network.
    split = ej.attribute(TRIO.replace(bias=ej.Bias(0.1)), name, by="speaker", runs=512, **OPTIONS)
    effect = (true_metrics(0.1) - true_metrics(1))[2]
    assert split.effect == pytest.approx(effect, abs=4 * split.standard_error)
    assert split.table["part"].sum() == pytest.approx(split.effect, abs=0.06)
    with pytest.warns(ej.InputWarning, match="too close to tell apart"):
        ej.sensitivity(TRIO.replace(bias=ej.Bias(2 / 3)), name, "bias.factor", **OPTIONS)


@pytest.mark.slow
def test_a_constraint_ex_ante_is_met_where_none_ex_post_could_be():
    limit = {"ex_ante_adoption_gap": (None, 0.1)}
    options = {"objective": "max adoption", "runs": 1024, "iterations": 20, **OPTIONS}
    tuned = ej.tune(TRIO, "bias.factor", constraints=limit, **options)
    gaps = true_metrics(tuned.parameters["bias.factor"])
    assert 0.03 < gaps[2] < 0.13 < 0.45 < gaps[0]
    low, high = tuned.held_out.loc["ex_ante_adoption_gap", ["after_low", "after_high"]]
    assert abs(gaps[2] - (low + high) / 2) < high - low < 0.05


def test_one_draw_never_passes_for_an_expectation():
    with pytest.raises(ej.InputError, match="Give runs=256"):
        ej.sweep(TRIO, {"bias.factor": [1]}, metrics="ex_ante_adoption_gap", **OPTIONS)


@pytest.mark.parametrize("means", [[0, 0, 0, 0, 0], [0, 0, 0.1, 0.5, 0.5]])
def test_the_interval_of_a_gap_holds_even_where_its_estimate_is_biased(means):
    generator = np.random.default_rng(0)
    pooling = Pooling(figures=(), sources=[Source(rows=[0, 1, 2, 3, 4], is_gap=True)])
    tables = np.array(means)[:, None] + generator.normal(size=(400, 5, 200))
    estimates = [pooling.samples(table).mean() for table in tables]
    low, high = np.hstack([pooling.intervals(table) for table in tables])
    assert np.mean(estimates) > np.ptp(means) + 0.05
    assert np.mean((low <= np.ptp(means)) & (np.ptp(means) <= high)) > 0.94


@given(st.integers(0, 10**6))
def test_the_samples_average_to_the_gap_of_the_means_without_absent_groups(random_seed):
    groups = np.random.default_rng(random_seed).random((4, 3, 5))
    groups[1] = np.nan
    means = groups[[0, 2, 3]].mean(axis=-1)
    np.testing.assert_allclose(pooled(groups, is_gap=True).mean(axis=-1), np.ptp(means, axis=0))
    np.testing.assert_allclose(pooled(groups, is_gap=False).mean(axis=-1), means.min(axis=0))
    groups[2, 0, 0] = np.nan
    assert np.isnan(pooled(groups, is_gap=True).mean(axis=-1)).tolist() == [True, False, False]
