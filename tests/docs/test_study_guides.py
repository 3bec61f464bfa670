"""The guides to fits, sensitivity, gradients and tuning: their examples run, and do what the text says."""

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
    assert names["tuned"].improved
    drawn, general = names["drawn"], names["general"]
    before, after = (
        np.array(
            [
                ej.metrics.waiting_gap(one, ej.simulate(one, policy=policy, steps=10))
                for one in drawn[8:]
            ]
        )
        for policy in (names["policy"], general.policy)
    )
    gap = general.held_out.loc["waiting_gap"]
    assert gap["change"] == pytest.approx((after - before).mean(), abs=1e-5)
    assert gap["change"] < -3 * gap["standard_error"] < 0


@pytest.mark.slow
def test_the_sensitivity_page(root):
    names = execute(blocks(root / "docs/sensitivity.md", "python"))
    assert names["found"].trusted
    assert names["tips"].table["people"].sum() > 0


@pytest.mark.slow
@pytest.mark.optimised
def test_the_calibration_page(root):
    names = execute(blocks(root / "docs/calibration.md", "python"))
    low, high = names["again"].interval["bias.factor"]
    assert 0.3 < low < high < 0.7
    assert names["effect"]["high"]["voice[landless]"] < 0
    assert low < np.median(names["posterior"]) < high
    assert 0.01 < np.std(names["posterior"]) < (high - low) / 3
