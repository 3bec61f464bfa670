"""A fit's likelihood and draws, in other studies."""

import jax
import numpy as np
import pandas as pd
import pytest

import epijax as ej
from epijax.model.setup import make_setup
from epijax.studies.calibration.copies import replicated

pytestmark = pytest.mark.filterwarnings("ignore::epijax.errors.InputWarning")


@pytest.fixture(scope="module")
def fitted():
    people, survey = ej.datasets.village_survey()
    options = {"communities": survey["village"], "placebos": 0, "resamples": 40}
    options["dynamics"] = "threshold by share"
    return ej.calibrate(people, survey["adoption_step"], steps=9, **options)


def test_the_public_likelihood_is_the_one_that_was_maximised(fitted):
    with jax.enable_x64(True):
        value, slopes = jax.jit(jax.value_and_grad(fitted.log_likelihood))(fitted.parameters)
        terms = fitted.log_likelihood({}, pointwise=True)
    assert -2 * float(value) == pytest.approx(fitted.nested["deviance"].iloc[-1])
    assert float(np.sum(np.asarray(terms))) == pytest.approx(float(value))
    for name, (low, high) in fitted.interval.items():
        assert abs(float(slopes[name])) * (high - low) < 0.01
    steps = fitted.levels.query("kind == 'steps'")
    np.testing.assert_allclose(
        slopes["levels.steps"], steps["level"] / steps["spread"] ** 2, atol=0.01
    )
    with pytest.raises(ValueError, match="Did you mean 'noise'"):
        fitted.log_likelihood({"noize": 1})


def test_draws_spread_as_the_intervals_say_and_are_saved(fitted, tmp_path):
    assert fitted.draws.shape == (40, 6 + 9 + 40)
    for name, (low, high) in fitted.interval.items():
        assert 0.6 < 3.92 * fitted.draws[name].std() / (high - low) < 1.6
    ej.save_calibration(fitted, tmp_path / "fit.json")
    again = ej.load_calibration(tmp_path / "fit.json", fitted.scenario)
    assert list(again._refitted) == [40]
    pd.testing.assert_frame_equal(again.draws, fitted.draws)


@pytest.mark.slow
@pytest.mark.optimised
def test_a_sweep_of_a_fit_is_a_loop_over_its_draws(fitted):
    options = {"steps": 9, "metrics": "adoption", "runs": 8}
    found = ej.sweep(fitted, {"bias.factor": [0.3, 1]}, **options)
    loop = [
        ej.effect_of_bias(people, rule=rule, shuffles=0, **options)["fair"].iloc[0]
        for people, rule in fitted.drawn_models()
    ]
    fair = found.sel({"bias.factor": 1})
    np.testing.assert_allclose(fair["draws_adoption"], loop, atol=1e-6)
    assert fair["low_adoption"] + 0.005 < fair["adoption"] < fair["high_adoption"] - 0.005


@pytest.mark.slow
@pytest.mark.optimised
def test_a_plan_is_judged_over_the_draws(fitted):
    options = {"budget": 5, "steps": 9, "effort": 0.01, "objective": "utilitarian"}
    doubt = ej.Uncertainty(fitted)
    found = ej.plan(fitted.scenario, robust=doubt, **options)
    runs = []
    for seed, (people, rule) in enumerate([*fitted.drawn_models()] * 6):
        shift = people.resistivity + rule.shift - fitted.scenario.resistivity
        law = ej.Sampled(
            rule.temperature, spontaneous=rule.spontaneous, shift=shift, random_seed=seed
        )
        people = people.replace(resistivity=fitted.scenario.resistivity)
        runs.append(
            ej.simulate(people, policy=found.policy, rule=law, steps=9).final_adoption.mean()
        )
    assert found.adoption == pytest.approx(np.mean(runs), abs=0.008)
    assert found.under_error["worst_tenth"].iloc[1] == pytest.approx(
        np.sort(runs)[:24].mean(), abs=0.012
    )
    assert found.adoption > found.comparison["adoption"]["none"] + 0.01
    assert len(ej.plot(found).patches) == len(found.comparison)
    with pytest.raises(ValueError, match=r"Give fitted\.scenario"):
        ej.plan(fitted.scenario.replace(resistivity=0.2), robust=doubt, **options)


def test_a_design_copies_whole_communities():
    ends = [0, 2, 3, 1], [1, 3, 4, 2]
    people = ej.Scenario.from_edges(*ends, people=5, seeds=[0], resistivity=0.5, groups={"g": [4]})
    setup = make_setup(people, rule=ej.Sampled(shift=np.arange(5)))
    world, labels, _ = replicated(setup, np.array([0, 0, 1, 1, 1]), np.array([1, 0, 1]))
    assert labels.tolist() == [0, 0, 1, 1, 1, 2, 2, 2]
    assert world.rule.shift.tolist() == [0, 1, 2, 3, 4, 2, 3, 4]
    assert world.scenario.speakers.tolist() == [0, 2, 3, 1, 5, 6]
    assert np.flatnonzero(world.scenario.members("g")).tolist() == [4, 7]


@pytest.mark.slow
@pytest.mark.optimised
def test_power_agrees_with_a_loop_of_simulations_and_fits():
    people, survey = ej.datasets.village_survey()
    people, options = (
        people.replace(bias=ej.Bias(0.8)),
        {"steps": 9, "communities": survey["village"]},
    )
    found = ej.power(people, 0.8, sizes=40, trials=40, **options)
    fits = []
    for seed in range(20):
        run = ej.simulate(people, rule=ej.Sampled(0.1, spontaneous=0.02, random_seed=seed), steps=9)
        times = np.where(run.final_adoption, run.waiting, np.nan)
        fits.append(ej.calibrate(people, times, placebos=0, starts=1, **options))
    row = found.table.iloc[0]
    assert 0.2 < row["low"] < row["high"] < 0.95
    assert np.mean([one.p_value < 0.05 for one in fits]) == pytest.approx(row["power"], abs=0.25)
    ends = np.median([one.interval["bias.factor"] for one in fits], axis=0)
    np.testing.assert_allclose(ends, row[["factor_low", "factor_high"]], rtol=0.08)
