"""Trends, unlike communities and shocks, with and without influence."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import epijax as ej

pytestmark = pytest.mark.filterwarnings("ignore::epijax.errors.InputWarning")
STEPS, VILLAGE = 9, np.arange(1600) // 40
RISING = np.linspace(-1.5, 1.5, STEPS)[:, None]
UNLIKE = np.random.default_rng(0).normal(0, 0.9, 40)


@pytest.fixture(scope="module")
def people():
    return ej.datasets.village_survey()[0].replace(resistivity=0.55)


def fit(people, odds, *, shift=0, seed=0, **options):
    rule = ej.Sampled(0.1, spontaneous=expit(logit(0.04) + odds), shift=shift, random_seed=seed)
    run = ej.simulate(people, rule=rule, steps=STEPS)
    times = np.where(run.final_adoption, run.waiting, np.nan)
    return ej.calibrate(people, times, steps=STEPS, communities=VILLAGE, **options)


@pytest.mark.slow
def test_a_trend_and_unlike_villages_are_no_influence(people):
    found = fit(people, RISING + UNLIKE[VILLAGE], shift=100)
    assert found.nested["p_influence"]["constant"] < 1e-6
    assert found.models["p_value"]["no influence"] > 0.05
    assert found.interval["bias.factor"] == (0, np.inf)
    levels = found.parameters
    assert np.abs(levels["levels.steps"] - RISING[:, 0]).max() < 0.45
    assert np.corrcoef(levels["levels.communities"], UNLIKE)[0, 1] > 0.9
    assert found.checks.index[~found.checks["passed"]].tolist() == ["placebo"]
    assert found.rule.dynamics.level.shape == (STEPS, 1600)


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize(
    ("odds", "check"),
    [(RISING, "time"), (UNLIKE[VILLAGE], "community")],
    ids=["trend", "villages"],
)
def test_the_constant_model_fails_its_checks_and_its_placebo(people, odds, check):
    found = fit(people, odds, shift=100, levels=())
    assert not found.checks["passed"][[check, "placebo"]].any()
    assert "Placebos show as much" in str(found.cautions)
    assert found.p_value > 0.05


@pytest.mark.slow
@pytest.mark.optimised
def test_a_shock_to_each_village_is_caught_by_the_placebo(people):
    bursts = np.arange(STEPS)[:, None] - np.random.default_rng(1).integers(STEPS, size=40)[VILLAGE]
    found = fit(people, 3.0 * np.isin(bursts, (0, 1)) - 1, shift=100)
    assert found.nested["p_influence"].iloc[-1] < 0.001
    assert found.models["p_value"]["no influence"] > 0.05
    assert not found.checks["passed"][["community", "placebo"]].any()


@pytest.mark.slow
@pytest.mark.optimised
def test_opposite_trends_in_two_groups_fail_the_check_by_group(people):
    found = fit(people, RISING * np.where(people.members("landless"), 1, -1), shift=100, placebos=0)
    assert found.checks["passed"][["time", "group"]].tolist() == [True, False]


@pytest.mark.slow
@pytest.mark.optimised
def test_influence_that_never_fades_is_a_hazard(people):
    generator, times = np.random.default_rng(0), np.where(people.seeds, 0, np.nan)
    for step in range(STEPS):
        chance = expit(-4 + 4 * np.asarray(people.share(1.0 * (times <= step))))
        times[np.isnan(times) & (generator.random(1600) < chance)] = step + 1
    found = ej.calibrate(people, times, steps=STEPS, communities=VILLAGE, placebos=0)
    assert found.mechanisms["fails"].str.contains("exposure").tolist()[:3] == [True, True, False]
    assert found.mechanism == "hazard by share"
    assert found.interval["slope[rest]"][0] < 4 < found.interval["slope[rest]"][1]
    assert found.exposure["at_risk"].sum() == np.nan_to_num(times, nan=STEPS).sum()


@pytest.mark.slow
@pytest.mark.optimised
def test_categories_and_covariates_that_change_are_recovered(people, tmp_path):
    generator = np.random.default_rng(2)
    job, visits = generator.choice([3, 3, 7, 9], 1600), generator.poisson(1, (STEPS, 1600))
    covariates = {"job": pd.Series(job, dtype="category"), "visits": pd.DataFrame(visits.T)}
    found = fit(people, RISING + 0.5 * (visits - 1) + (job == 7), covariates=covariates, placebos=0)
    planted = {"bias.factor": 0.5, "spontaneous.visits": 0.5, "spontaneous.job=7": 1}
    for name, value in (planted | {"spontaneous.job=9": 0, "threshold.job=7": 0}).items():
        assert abs(found.estimate[name] - value) < 0.75 * np.ptp(found.interval[name]) < 0.6
    ej.save_calibration(found, tmp_path / "fit.json")
    again = ej.load_calibration(tmp_path / "fit.json", people)
    np.testing.assert_allclose(again.rule.spontaneous, found.rule.spontaneous, rtol=1e-6)
