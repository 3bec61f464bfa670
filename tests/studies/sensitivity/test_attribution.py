from itertools import permutations

import numpy as np
import pytest

import epijax as ej
from epijax.studies.sensitivity.attribution import integrated_gradients, shapley
from tests.reference import worked_example

LQR = {"policy": ej.LQR(), "steps": 10}


def test_shapley_values_are_the_mean_over_all_orders():
    scenario = worked_example()

    def cost(doubted):
        factors = {name: 0.5 if name in doubted else 1 for name in scenario.groups}
        varied = scenario.replace(bias=ej.Bias(factors))
        return float(ej.metrics.cost(varied, ej.simulate(varied, **LQR)))

    expected = dict.fromkeys(scenario.groups, 0)
    for order in permutations(scenario.groups):
        for at, name in enumerate(order):
            expected[name] += (cost(order[: at + 1]) - cost(order[:at])) / 6
    found = ej.attribute(scenario, "cost", **LQR)
    assert found.table["part"].to_dict() == pytest.approx(expected, abs=1e-6)
    assert found.effect == pytest.approx(1.377563 - 1.134508, abs=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["shapley", "gradients"])
@pytest.mark.parametrize("by", ["group", "intersection", "speaker"])
def test_the_parts_add_up_to_the_effect(cars, by, method):
    found = ej.attribute(cars, "cost", by=by, method=method, permutations=2, **LQR)
    biased, fair = (
        float(ej.metrics.cost(one, ej.simulate(one, **LQR))) for one in (cars, cars.fair())
    )
    assert found.exact_effect == pytest.approx(biased - fair, rel=1e-4)
    wanted = biased - fair
    if method == "gradients":
        grid, options = {"bias.factor": [1, 0.5]}, {"rule": ej.Sampled(0.02), "runs": 2048}
        wanted = np.diff(ej.sweep(cars, grid, **options, **LQR)["cost"]).item()
        assert (found.noise, found.table["standard_error"].min() > 0) == (0.02, True)
    assert found.table["part"].sum() == pytest.approx(wanted, rel=0.03)
    assert found.largest(4)["part"].sum() == pytest.approx(found.table["part"].sum())
    assert found.trusted
    if by == "intersection":
        assert "women & low_income & older" in found.table.index


def test_only_a_doubted_speaker_gets_a_part_even_with_credibility_per_tie():
    scenario = ej.Scenario.from_edges(
        [0, 1], [2, 2], people=3, labels="abc", seeds=["a"], resistivity=0.3, credibility=[0, 1]
    )
    found = ej.attribute(scenario, "adoption", by="speaker")
    assert found.table["part"].to_dict() == pytest.approx({"a": -1 / 3}, rel=0.15)
    with pytest.raises(ValueError, match='attribute by "speaker"'):
        ej.attribute(scenario, "adoption")


def test_payments_in_full_still_convert_in_the_higher_precision():
    scenario = ej.Scenario.from_edges(
        [0, 1], [2, 2], people=3, seeds=[], resistivity=[0.3, 0.9, 0.4], groups={"g": [0]}
    )
    found = ej.attribute(scenario, "adoption", policy=ej.Schedule([[0.1, 0, 0]] * 3), steps=8)
    assert found.effect == pytest.approx(-1 / 3)


def test_a_smooth_effect_far_from_the_exact_one_is_flagged(cars):
    with pytest.warns(UserWarning, match="exact effect is"):
        assert not ej.attribute(cars, "adoption", by="speaker", temperature=0.1).trusted
    with pytest.warns(UserWarning, match="The exact model disagrees with Sigmoid"):
        assert not ej.attribute(cars, "adoption", rule=ej.Sigmoid(0.02)).trusted


def test_the_integral_finds_a_narrow_peak():
    weights = np.array([1.0, 3.0])

    def cliff(shares):
        value = np.tanh(1e4 * (weights @ shares - 1.234))
        return value, 1e4 * (1 - value**2) * weights

    np.testing.assert_allclose(integrated_gradients(cliff, 2, False), [0.5, 1.5], rtol=0.003)


def test_a_jump_goes_to_whoever_slopes_at_its_foot():
    weights = np.array([1.0, 3.0])

    def jump(shares):
        return 1e-6 * weights @ shares + 2 * (shares[0] > 0.3), 1e-6 * weights

    np.testing.assert_allclose(integrated_gradients(jump, 2, False), [0.5, 1.5], rtol=0.003)


def test_sampled_shapley_values_of_a_known_game():
    # In (w . x) ** 2, each player's value is their weight times the sum of all.
    weights = np.arange(1.0, 13)
    estimate = shapley(
        lambda x: (weights @ x[:, None]) ** 2, 12, 400, np.random.default_rng(0), False
    )
    assert np.all(np.abs(estimate.mean - weights * weights.sum()) < 4 * estimate.standard_error)
    assert np.all(estimate.standard_error < 0.05 * estimate.mean)
