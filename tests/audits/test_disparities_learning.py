"""Fits that learn their own models, on synthetic people whose true models are known."""

import pickle
import re

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax

import epijax as ej
from epijax.audits.representational import lfr
from experiments import disparities as experiment
from tests.test_docs import blocks, execute


@pytest.mark.slow
@pytest.mark.optimised
def test_the_sampled_test():
    """Cases I to V on one sample. Many fresh people measure the gap with little noise."""
    generator = np.random.default_rng(0)
    train, fresh = experiment.sampled(generator), experiment.sampled(generator, 100_000)
    observed = baseline = None
    for case in experiment.CASES:
        truth = experiment.true_outcome(train, case)
        outcome = generator.random(4000) < truth(*train)
        options = {"observed_model": observed, "starts": 4, "progress": False}
        fit = ej.audits.disparities(*train, outcome, **options)
        observed, baseline = observed or fit.observed, baseline or fit.lfr()
        gaps = fit.evaluate(*fresh, outcome_model=truth, rules={"lfr": baseline})["gap"]
        assert abs(gaps["desired"]) < 2.5 * fit.standard_error < 0.05
        assert gaps["lfr"] == pytest.approx(truth(None, 1, 0) - truth(None, 0, 0), abs=0.03)
        assert len(fit.nodes) <= 1


@pytest.mark.slow
@pytest.mark.optimised
def test_the_page(root):
    names = execute(blocks(root / "docs/disparities.md", "python"))
    fit, scores = names["fit"], names["scores"]
    assert fit.trusted
    shown, found = (
        re.split(r"(\d+\.\d+)", text.strip())
        for text in (blocks(root / "docs/disparities.md", "text")[0], fit.description)
    )
    assert shown[::2] == found[::2]
    np.testing.assert_allclose(*np.array([shown[1::2], found[1::2]], float), rtol=0.03)
    assert scores["checked_gap"]["desired"] < scores["checked_gap"]["lfr"]
    assert names["known"].groups["mean_shift"]["sex = female"] > 0
    people = names["people"][["income", "housing"]], names["people"]["sex"]
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(fit)).desired(*people), fit.desired(*people)
    )


@pytest.mark.slow
def test_noise_features_are_not_memorised():
    generator = np.random.default_rng(0)
    x, s = generator.normal(size=(5600, 40)), np.arange(5600) % 2
    chance = expit(abs(x[:, 0]) * 2 - 2 + s)
    h = generator.random(600) < chance[:600]
    options = {"outcome_model": lambda x, s, h: h, "starts": 2, "iterations": 10}
    fit = ej.audits.disparities(x[:600], s[:600], h, progress=False, **options)
    error = fit.observed(x[600:], s[600:]) - chance[600:]
    assert error.std() < 0.5 * chance.std()


@pytest.mark.slow
def test_a_decision_without_effect_is_not_trusted():
    generator = np.random.default_rng(0)
    people = experiment.sampled(generator)
    outcome = generator.random(4000) < 0.4 + 0.1 * people.group
    fit = ej.audits.disparities(*people, outcome, sparsity=1e-4, starts=4, progress=False)
    assert fit.infeasible
    assert any("The change in the gap" in caution for caution in fit.cautions)


def test_the_loss_of_lfr_is_the_written_one():
    generator = np.random.default_rng(0)
    s, h = np.arange(30) % 3 == 0, generator.integers(2, size=30)
    x = np.c_[s, generator.normal(size=(30, 2))]
    start = generator.normal(size=(1, 5, 3)), generator.normal(size=(1, 5))
    with jax.enable_x64(True):
        end, loss = lfr._train(start, x, h, np.where(s, 1 / 10, -1 / 20), 2.0, 3)
    places, labels = (np.asarray(part)[0] for part in end)
    shares = softmax(-cdist(x, places), axis=1)
    errors, chance = (shares @ places - x) ** 2, shares @ expit(labels)
    expected = (
        0.01 * (errors[s].mean() + errors[~s].mean())
        - np.mean(h * np.log(chance) + (1 - h) * np.log(1 - chance))
        + 2 * np.abs(shares[s].mean(axis=0) - shares[~s].mean(axis=0)).mean()
    )
    assert loss.item() == pytest.approx(expected, rel=1e-9)


def test_the_experiments_intervals_are_paired():
    values = {"observed": [0.0, 0, 0], "desired": [1.0, 2, 3], "lfr": [2.0, 3, 4]}
    scores = pd.DataFrame(values).rename_axis("split").reset_index().melt("split", var_name="rule")
    found = experiment.summary(scores.assign(case="I"), "value").loc["I"]
    assert (found["desired"], found["desired - lfr"]) == ("2.000 ± 2.484", "-1.000 ± 0.000")


@pytest.mark.parametrize(("name", "men"), [("german_credit", 690), ("adult", 48_842 - 16_192)])
def test_the_real_tables(data, name, men):
    assert experiment.real(name).group.sum() == men
