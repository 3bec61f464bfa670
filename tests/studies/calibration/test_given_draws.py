"""A user's sample in place of a fit's refits."""

import json
import pickle
import shutil

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import epijax as ej
from epijax.studies.calibration.files import has_draws
from epijax.studies.calibration.sections import effect_section
from tests import released
from tests.released import SAMPLES, SURVEY
from tests.studies_on_disk import invoke

pytestmark = pytest.mark.filterwarnings("ignore::epijax.errors.InputWarning")
# `samples/v3/calibration.json` is `released.fitted_with_levels()` with this sample.
SAMPLE = {
    "bias.factor": np.array([0.2, 0.5, 2.0]),
    "noise": np.array([0.05, 0.1, 0.2]),
    "levels.steps": np.outer([-0.2, 0.0, 0.3], np.arange(6) - 2.5),
}
FACTORS = np.array([0.2, 0.5, 2.0])


@pytest.fixture(scope="module")
def fit():
    """With levels, and with refits that its file holds."""
    return released.fitted_with_levels()


@pytest.fixture(scope="module")
def plain_fit():
    """Without levels, and with no refits made."""
    return released.fitted()


def test_the_draws_are_the_sample_and_otherwise_the_estimates(fit):
    refits = fit.draws
    sampled = fit.with_draws({name: jnp.asarray(values) for name, values in SAMPLE.items()})
    draws = sampled.draws
    assert (sampled.resamples, sampled.drawn_from, list(draws)) == (3, "given sample", list(refits))
    for name in "bias.factor", "noise":
        np.testing.assert_allclose(draws[name], SAMPLE[name], rtol=1e-6)
    np.testing.assert_allclose(draws.filter(like="levels.steps"), SAMPLE["levels.steps"], rtol=1e-6)
    np.testing.assert_allclose(draws["spontaneous[rest]"], fit.estimate["spontaneous[rest]"])
    communities = draws.filter(like="levels.communities")
    np.testing.assert_allclose(communities, np.tile(fit.parameters["levels.communities"], (3, 1)))
    pd.testing.assert_frame_equal(sampled.table, fit.table)
    assert fit.drawn_from == "refits"
    pd.testing.assert_frame_equal(fit.draws, refits)


def test_a_table_like_the_draws_comes_back_in_any_order_of_columns(fit):
    pd.testing.assert_frame_equal(fit.with_draws(fit.draws.iloc[:, ::-1]).draws, fit.draws)


def test_a_second_sample_replaces_the_first(fit):
    again = fit.with_draws(SAMPLE).with_draws({"noise": [0.1, 0.2]})
    np.testing.assert_allclose(again.draws["bias.factor"], [fit.estimate["bias.factor"]] * 2)


def test_each_drawn_model_has_its_draws_numbers(plain_fit):
    sample = {
        "bias.factor": FACTORS,
        "threshold[rest]": [0.3, 0.9, 1.4],
        "spontaneous[rest]": [0.0, 0.1, 0.4],
        "noise": [0.05, 0.1, 0.2],
    }
    is_rest = np.asarray(plain_fit.scenario.members("rest"))
    models = list(plain_fit.with_draws(sample).drawn_models())
    for (scenario, rule), row in zip(models, pd.DataFrame(sample).to_dict("records"), strict=True):
        assert float(scenario.bias.factor) == pytest.approx(row["bias.factor"])
        assert float(rule.temperature) == pytest.approx(row["noise"])
        thresholds = np.asarray(scenario.resistivity + rule.shift)
        np.testing.assert_allclose(thresholds[is_rest], row["threshold[rest]"], rtol=1e-5)
        red = plain_fit.estimate["threshold[[red]]"]
        np.testing.assert_allclose(thresholds[~is_rest], red, rtol=1e-5)
        chances = np.asarray(rule.spontaneous)[..., is_rest]
        np.testing.assert_allclose(chances, row["spontaneous[rest]"], atol=1e-6)


@pytest.mark.slow
def test_a_sweep_is_a_loop_over_the_sample(plain_fit):
    options = {"metrics": "adoption[rest]", "runs": 64, "steps": 6, "progress": False}
    swept = ej.sweep(plain_fit.with_draws({"bias.factor": FACTORS}), {}, **options)
    grid = ej.sweep(plain_fit.scenario, {"bias.factor": FACTORS}, rule=plain_fit.rule, **options)
    assert np.ptp(grid["adoption[rest]"].values) > 0.005
    np.testing.assert_allclose(swept["draws_adoption[rest]"], grid["adoption[rest]"], atol=1e-6)


@pytest.mark.slow
def test_the_interval_of_an_effect_spans_the_samples_effects(plain_fit):
    metric = "voice[[red]]"
    sampled = plain_fit.with_draws({"bias.factor": np.repeat([0.2, 5.0], 20)})
    table = sampled.effect_of_bias(metric)
    options = {"rule": plain_fit.rule, "metrics": metric, "runs": 4096, "steps": 6}
    low, fair, high = ej.sweep(plain_fit.scenario, {"bias.factor": [0.2, 1, 5]}, **options)[metric]
    assert high - low > 0.1
    np.testing.assert_allclose(table[["low", "high"]].iloc[0], [low - fair, high - fair], atol=0.01)
    assert table["resampled"].item() == "given sample"
    assert "sample that was given" in effect_section(sampled, table, has_policy=False).notes[0]

    thinned = sampled.effect_of_bias(metric, resamples=4)
    assert thinned["low"].item() < 0 < thinned["high"].item()
    assert sampled.effect_of_bias(metric, resamples=0)["resampled"].item() == ""
    with pytest.raises(ej.InputError, match="resamples is 41, but the fit's sample has 40 draws"):
        sampled.effect_of_bias(resamples=41)


@pytest.mark.slow
def test_a_plan_is_judged_over_the_sample(plain_fit):
    chances = {"spontaneous[rest]": [0.3, 0.5], "spontaneous[[red]]": [0.3, 0.5]}
    sampled = plain_fit.with_draws(chances)
    options = {"budget": 0.1, "steps": 3, "objective": "utilitarian", "method": "equal"}
    plan = ej.plan(sampled.scenario, robust=sampled, **options)
    means = [
        ej.sweep(scenario, {}, policy=plan.policy, rule=rule, runs=2048, steps=3)["adoption"]
        for scenario, rule in sampled.drawn_models()
    ]
    assert plan.noisy_welfare == pytest.approx(np.mean(means), abs=0.015)
    assert plan.noisy_welfare > plain_fit.take_up["simulated"].max()


def test_the_printed_fit_says_what_comes_from_the_sample(fit):
    text = " ".join(str(fit.with_draws(SAMPLE)).split())
    assert "uncertainty from the given sample of 3 draws" in text
    assert "leaves out the uncertainty of 'threshold[[red]]', 'threshold[rest]', 'spont" in text
    assert "sample" not in str(fit)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (np.ones((3, 6)), "sample is a ndarray. Give a mapping"),
        ({}, "sample is empty"),
        (pd.DataFrame({"noise": []}), r"0 draw\(s\) of noise"),
        ({"noise": [0.1]}, r"1 draw\(s\) of noise"),
        ({"noize": [0.1, 0.2]}, "holds 'noize'.*Did you mean 'noise'"),
        (pd.DataFrame(np.ones((3, 2))), "holds 0, which is no parameter"),
        ({"noise": [0.1, 0.2], "bias.factor": FACTORS}, "2 draws of noise, but 3 of bias.factor"),
        ({"noise": 0.1}, r"noise has shape \(\). Give \(draws,\).$"),
        ({"noise": np.full((2, 50), 0.1)}, r"noise has shape \(2, 50\).*Join the chains"),
        ({"noise": np.full((1, 50), 0.1)}, "noise has shape.*Join the chains"),
        ({"noise": [[0.1, 0.2], [0.1]]}, "noise has rows of unequal length"),
        ({"levels.steps": np.zeros((2, 50, 6))}, r"Give \(draws, 6\). Join the chains"),
        ({"levels.steps": np.zeros((50, 5))}, r"levels.steps has shape \(50, 5\)"),
        ({"levels.steps": np.zeros(6)}, r"levels.steps has shape \(6,\)"),
        ({"levels.steps": [[0] * 6, [0] * 5 + [np.inf]]}, "levels.steps is inf in draw 1"),
        ({"threshold[rest]": [0.5, np.nan]}, r"threshold\[rest\] is nan in draw 1"),
        ({"bias.factor": [0.5, 1, -0.2]}, "bias.factor is -0.2 in draw 2.*above 0"),
        ({"noise": [0.0, 0.1]}, "noise is 0 in draw 0"),
        ({"noise": [1e-60, 0.1]}, "noise is 1e-60 in draw 0, which is too extreme for float32"),
        ({"spontaneous[rest]": [0.1, 1]}, r"spontaneous\[rest\] is 1 in draw 1.*\[0, 1\)"),
        ({"noise": ["a", "b"]}, "noise must hold numbers only"),
        (pd.DataFrame([[0.1, 0.2]] * 2, columns=["noise"] * 2), "twice, as 'noise' and as 'noise'"),
        (
            {"levels.steps": np.zeros((2, 6)), "levels.steps[2]": [0, 1]},
            r"twice, as 'levels.steps' and as 'levels.steps\[2\]'",
        ),
    ],
)
def test_a_bad_sample_is_refused_by_name(fit, sample, message):
    with pytest.raises(ej.InputError, match=message):
        fit.with_draws(sample)


def test_a_sample_is_saved_pickled_and_opened(fit, plain_fit, tmp_path):
    assert not has_draws(plain_fit)
    path = tmp_path / "fit.json"
    for sampled in fit.with_draws(SAMPLE), plain_fit.with_draws({"bias.factor": FACTORS}):
        ej.save_calibration(sampled, path, overwrite=True)
        assert json.loads(path.read_text())["format_version"] == 3
        for again in ej.load_calibration(path, fit.scenario), pickle.loads(pickle.dumps(sampled)):
            assert has_draws(again)
            assert again.drawn_from == "given sample"
            pd.testing.assert_frame_equal(again.draws, sampled.draws)


def test_the_stored_file_of_version_3_opens(fit):
    stored = ej.load_calibration(SAMPLES / "v3/calibration.json", fit.scenario)
    assert stored.drawn_from == "given sample"
    np.testing.assert_allclose(stored.draws["bias.factor"], SAMPLE["bias.factor"])
    pd.testing.assert_frame_equal(stored.draws, fit.with_draws(SAMPLE).draws)
    pd.testing.assert_frame_equal(stored.table, fit.table)


def test_a_file_with_a_damaged_sample_is_refused(fit, tmp_path):
    saved = json.loads((SAMPLES / "v3/calibration.private.json").read_text())
    draws, path = (
        saved["draws"],
        shutil.copy(SAMPLES / "v3/calibration.json", tmp_path / "fit.json"),
    )
    for damaged, message in (
        (None, "sample is a NoneType"),
        ({name: draws[name] for name in draws if name != "noise"}, "draws are missing"),
        ({name: values[:2] for name, values in draws.items()}, "draws are missing"),
        (draws | {"noise": [0.1, None, 0.1]}, "noise is nan in draw 1"),
    ):
        (tmp_path / "fit.private.json").write_text(json.dumps(saved | {"draws": damaged}))
        with pytest.raises(ej.InputError, match=f"fit.json.*{message}"):
            ej.load_calibration(path, fit.scenario)


@pytest.mark.slow
def test_a_report_names_the_sample_as_the_source_of_its_interval(tmp_path):
    page = tmp_path / "report.html"
    flags = "--fitted", SAMPLES / "v3/calibration.json", "--set", "shuffles=0", "--out", page
    invoke("report", SURVEY / "study.toml", *flags)
    assert "from draws in a sample that was given" in page.read_text(encoding="utf-8")
