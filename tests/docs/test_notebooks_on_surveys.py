"""What the notebooks on mechanisms, surveys, experiments, plans and audits say is so."""

import numpy as np
import pytest
from PIL import Image

from tests.docs.notebooks import run_notebook

pytestmark = pytest.mark.slow


def test_the_effect_of_prejudice_depends_on_the_mechanism():
    names = run_notebook("mechanisms")
    minority_seeded = names["effects"].loc["Minority seeds", "effect"]
    majority_seeded = names["effects"].loc["Majority seeds", "effect"]
    by_share = majority_seeded.index.str.endswith("by share")

    assert (minority_seeded < -3).all()
    assert minority_seeded.idxmax() == "Hazard by share"
    assert minority_seeded.idxmin() == "Threshold by count"
    assert minority_seeded.min() / minority_seeded.max() > 3
    assert (majority_seeded[by_share] > 1).all()
    assert (majority_seeded[~by_share] < -1).all()

    for case, change in names["changes"].items():
        size = change * np.sign(names["effects"].loc[case, "effect"])
        assert (size[:-1] > 0).all(), case
        assert (np.diff(size) < 0.5).all(), case

    assert names["median_loss"] > 0.05
    with Image.open("spreading.gif") as animation:
        assert animation.n_frames == 11


def test_the_survey_gives_back_its_mechanism_and_bias():
    names = run_notebook("survey")
    fitted = names["fitted"]
    effects = names["effects"]

    assert np.ptp(names["described"].groups["adoption"]) < 0.03
    assert fitted.mechanism == "threshold by share"
    assert fitted.mechanisms.loc["threshold by count", "low"] > 0.5
    assert fitted.estimate["bias.factor"] == pytest.approx(0.42, abs=0.02)
    low, high = fitted.interval["bias.factor"]
    assert low < 0.5 < high < 0.6
    assert fitted.p_value < 1e-6
    assert (fitted.models["aic"].drop("fitted") > fitted.models.loc["fitted", "aic"] + 20).all()
    assert fitted.checks["passed"].all()
    assert fitted.trusted

    assert effects.loc["voice[landless]", "effect"] == pytest.approx(-9.2, abs=0.5)
    assert effects.loc["adoption", "effect"] == pytest.approx(1.7, abs=0.7)
    assert effects.loc["adoption", "low"] > 0
    end_nearer_zero = effects["low"].where(effects["effect"] > 0, effects["high"])
    np.testing.assert_allclose(names["true_effects"], end_nearer_zero, atol=0.7)


def test_an_experiment_needs_enough_villages_and_steps():
    names = run_notebook("experiment")
    sizes = names["sizes"]

    assert sizes.loc[2, "power"] <= 0.5
    assert sizes.loc[2, "factor_high"] > 1
    assert (sizes.loc[[8, 24], "power"] >= 0.8).all()
    assert (sizes["factor_high"] - sizes["factor_low"]).is_monotonic_decreasing
    assert sizes.loc[24, "factor_low"] == pytest.approx(0.4, abs=0.05)
    assert sizes.loc[24, "factor_high"] == pytest.approx(0.67, abs=0.07)
    assert (names["designs"].loc[3, "power"] <= 0.5).all()


def test_a_plain_plan_is_fragile_and_a_robust_one_is_not():
    names = run_notebook("plans")
    plain = names["welfare_by_noise"]["plain plan"]
    robust = names["welfare_by_noise"]["robust plan"]
    is_uncertain = names["noises"] > 5e-4
    lead = names["improvements"]["lead over the policy before"]

    np.testing.assert_array_equal(names["scenario"].responsiveness, -1)  # so 0.1 costs 500
    assert names["plain"].welfare > 0.7
    assert any("FRAGILE" in caution for caution in names["plain"].cautions)
    assert plain[0] > robust[0] + 0.1
    assert (plain[is_uncertain] < robust[is_uncertain]).all()
    assert np.ptp(robust) < 0.15

    assert lead["robust plan"] > 5
    assert -1 < lead["feedback"] < lead["robust plan"]
    assert lead["perfect knowledge"] > 15
    assert (names["comparison"].table["spend"] <= 10_000).all()


def test_the_audits_weigh_fairness_against_accuracy_and_confounding():
    names = run_notebook("audits")
    audit = names["audit"]
    parity = names["parity"]
    correction = names["correction"]

    by_accuracy = audit.table.sort_values("accuracy")
    assert list(by_accuracy.index) == ["constant", "trend", "level"]
    assert by_accuracy["individual_fairness"].is_monotonic_decreasing
    assert by_accuracy["parity"].is_monotonic_decreasing
    false_positives = audit.accuracy.loc["level", "false_positive_rate"]
    assert false_positives["A"] > 2.5 * false_positives["B"]
    assert parity.loc["given", "trend"] < 0.75
    assert parity.loc["uniform", "trend"] > 0.95
    assert (parity["level"] < 0.55).all()

    assert correction.trusted
    np.testing.assert_allclose(correction.shift(names["incomes"], names["women"]), 1.17, atol=0.15)
    assert abs(correction.checked_gap) < correction.standard_error
    assert correction.e_value == pytest.approx(3.7, abs=0.3)
    assert correction.e_value_low == pytest.approx(3.1, abs=0.3)
