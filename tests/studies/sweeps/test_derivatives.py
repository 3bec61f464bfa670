"""A sweep's derivatives of the mean, on people whose chances can be written down."""

import numpy as np
import pytest
from scipy.special import expit

import epijax as ej

NOISE = 0.1
# Person 1 hears only the seed, and so adopts with the chance expit((1 - resistivity) / NOISE).
PAIR = ej.Scenario.from_edges([0], [1], people=2, seeds=[0], resistivity=0.9, groups={"g": [1]})
MULTIPLIERS = np.array([0.8, 1.0])


def own_adoption(scenario, run):
    return run.final_adoption.mean()


def density(resistivity):
    chance = expit((1 - resistivity) / NOISE)
    return chance * (1 - chance) / NOISE


def assert_within_errors(swept, name, wanted):
    allowed = 4 * swept[f"standard_error_{name}"].to_numpy() + 0.01 * np.abs(wanted) + 1e-6
    assert (np.abs(swept[name].to_numpy() - wanted) <= allowed).all()
    assert np.max(allowed) < 0.3 * np.abs(wanted).max()


@pytest.mark.parametrize("metric", ["adoption", own_adoption], ids=["kernel", "any metric"])
def test_a_swept_multiplier_and_the_array_under_it(metric):
    options = {"metrics": {"y": metric}, "noise": NOISE, "runs": 2**14, "steps": 1}
    wrt = ["resistivity[g]", "resistivity"]
    swept = ej.sweep(PAIR, {"resistivity[g]": MULTIPLIERS}, gradients=wrt, **options)
    slope = -density(0.9 * MULTIPLIERS) / 2
    assert_within_errors(swept, "smooth_y", (1 + expit((1 - 0.9 * MULTIPLIERS) / NOISE)) / 2)
    assert_within_errors(swept, "d_y_d_resistivity[g]", 0.9 * slope)
    assert_within_errors(swept, "d_y_d_resistivity", np.outer(MULTIPLIERS * slope, [0, 1]))


@pytest.mark.slow
def test_the_default_derivative_has_the_sign_that_a_sigmoid_lacks(cars):
    grid, options = {"bias.factor": [1.0]}, {"metrics": "adoption", "gradients": True}
    ends = {"bias.factor": [0.99, 1.01]}
    means = ej.sweep(cars, ends, metrics="adoption", rule=ej.Sampled(0.02), runs=2**14)["adoption"]
    swept = ej.sweep(cars, grid, **options)
    assert_within_errors(swept, "d_adoption_d_bias.factor", np.diff(means) / 0.02)
    with pytest.warns(ej.InputWarning, match="disagrees with Sigmoid.*derivative of adoption in"):
        smooth = ej.sweep(cars, grid, rule=ej.Sigmoid(0.02), **options)
    assert smooth["d_adoption_d_bias.factor"].item() < 0


@pytest.mark.slow
def test_each_replicate_has_draws_of_its_own_and_the_points_share_them():
    replicates = ej.Replicates(2, resistivity=(0.9, 0.90001))
    options = {"replicates": replicates, "metrics": "adoption", "noise": NOISE, "steps": 1}
    swept = ej.sweep(PAIR, {"bias.factor": [0.5, 1]}, gradients="resistivity[g]", **options)
    (first, second), at_other_factor = swept["smooth_adoption"].to_numpy()
    assert first != second
    assert at_other_factor.tolist() == [first, second]


@pytest.mark.slow
def test_a_metric_without_a_mean_spoils_no_other():
    options = {"metrics": ["completion_time", "adoption"], "noise": NOISE, "steps": 1}
    with pytest.warns(ej.InputWarning, match="not finite: smooth_completion_time in 1"):
        swept = ej.sweep(PAIR, {}, gradients="resistivity[g]", **options)
    assert np.isnan(swept["d_completion_time_d_resistivity[g]"])
    assert_within_errors(swept, "d_adoption_d_resistivity[g]", -0.9 * density(0.9) / 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": 0.1}, "noise concerns the gradients of an exact rule"),
        ({"noise": 0.1, "gradients": True, "rule": ej.Sampled()}, "noise concerns"),
        ({"noise": 0, "gradients": True}, "noise is 0"),
        ({"runs": 8}, "runs needs a random rule"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ej.InputError, match=message):
        ej.sweep(PAIR, {"bias.factor": [0.5]}, **options)
