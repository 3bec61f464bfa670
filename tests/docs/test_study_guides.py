"""The examples in the guides to fits, sensitivity, gradients and tuning do what the text says."""

import numpy as np
import pytest

import epijax as ej
from tests.test_docs import blocks, execute


@pytest.mark.slow
def test_the_gradients_page(root):
    names = execute(blocks(root / "docs/gradients.md", "python"))
    assert names["slopes"][1] == pytest.approx(names["checked"].gradient["bias.factor"], rel=0.1)


@pytest.mark.slow
def test_the_tuning_page(root):
    names = execute(blocks(root / "docs/tuning.md", "python"))
    assert names["front"].table["effect_of_bias"].median() > 0.2
    chosen = names["front"].table.loc[names["point"]]
    assert chosen["cost"] < names["front"].untuned["cost"]
    assert chosen["waiting_gap"] < names["front"].untuned["waiting_gap"]
    assert names["tuned"].improved

    held_out = names["scenarios"][8:]
    per_person = names["per_person"]
    before, after = (
        np.array(
            [
                ej.metrics.waiting_gap(scenario, ej.simulate(scenario, policy=policy, steps=10))
                for scenario in held_out
            ]
        )
        for policy in (names["policy"], per_person.policy)
    )
    gap = per_person.held_out.loc["waiting_gap"]
    assert gap["change"] == pytest.approx((after - before).mean(), abs=1e-5)
    assert gap["change"] < -3 * gap["standard_error"] < 0


@pytest.mark.slow
def test_the_sensitivity_page(root):
    names = execute(blocks(root / "docs/sensitivity.md", "python"))
    assert names["derivatives"].trusted

    assert names["jacobian"].trusted
    jacobian = names["matrices"]["derivative"]
    assert jacobian.shape == names["matrices"]["standard_error"].shape == (169, 2)
    assert (jacobian.iloc[0] < 0).all()

    total_index = names["indices"].table["total"]
    assert total_index["policy.input_weight"] < 0.1 < 0.3 < total_index["bias.factor"]
    assert names["tipping"].table["people"].max() == 9


@pytest.mark.slow
@pytest.mark.optimised
def test_the_calibration_page(root):
    names = execute(blocks(root / "docs/calibration.md", "python"))
    assert names["fitted"].trusted
    assert names["fitted"].mechanism == "threshold by share"
    low, high = names["reloaded"].interval["bias.factor"]
    assert 0.3 < low < 0.5 < high < 0.7
    assert names["effect"]["high"]["voice[landless]"] < 0
    assert low < np.median(names["posterior"]) < high
    assert 0.01 < np.std(names["posterior"]) < (high - low) / 3
