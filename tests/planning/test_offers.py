import numpy as np
import pytest
from scipy.special import expit

import epijax as ej


@pytest.fixture
def village():
    """Everyone hears a seed and a holdout. The keen would adopt anyway; the others lack 0.2."""
    listeners = np.arange(2, 42)
    return ej.Scenario.from_edges(
        np.repeat([0, 1], 40),
        np.tile(listeners, 2),
        people=42,
        seeds=[0],
        resistivity=[0, 1] + [0.1] * 20 + [0.7] * 20,
    )


KINDS = {"keen": range(2, 22), "wary": range(22, 42)}


def test_money_goes_where_it_changes_minds(village):
    found = ej.flat_offers(village, budget=500, price=100, categories=KINDS, steps=3)
    assert found.amounts["keen"] < 1 < found.single < found.amounts["wary"]
    offers, single = (found.comparison.loc[row] for row in ("offers", "single"))
    assert single["lead"] > 3 * single["lead_error"] > 0

    joining = expit((found.amounts["wary"] / 100 - 0.2) / 0.05)
    assert offers["adoption"] == pytest.approx((21 + 20 * joining) / 42, abs=0.005)
    spend = 20 * (found.amounts["keen"] + joining * found.amounts["wary"])
    assert offers["spend"] == pytest.approx(spend, rel=0.01)
    assert single["deadweight"] == pytest.approx(20 * found.single * (1 + expit(-4)), rel=0.01)
    assert 0 <= offers["overspend_chance"] <= 0.05


@pytest.mark.slow
def test_a_higher_risk_buys_more_and_is_reported(village):
    options = {"budget": 4, "categories": {"wary": KINDS["wary"]}, "steps": 3}
    safe, bold = (ej.flat_offers(village, risk=risk, **options) for risk in (0.01, 0.4))
    assert bold.single > safe.single
    chances = [found.comparison["overspend_chance"]["offers"] for found in (safe, bold)]
    assert chances[0] <= 0.01 < 0.15 < chances[1] <= 0.4


def test_with_known_thresholds_the_policy_repeats_the_result(village):
    found = ej.flat_offers(village, budget=4.5, categories=KINDS, steps=3, robust=False)
    assert found.amounts == pytest.approx({"keen": 0, "wary": 0.2}, abs=1e-3)
    assert ej.simulate(village, policy=found.policy, steps=3).final_adoption.sum() == 41


@pytest.mark.slow
def test_no_budget_offers_nothing_and_currency_changes_nothing(village):
    assert ej.flat_offers(village, budget=0, steps=3).amounts == {"rest": 0}
    first, second = (ej.flat_offers(village, budget=3 * k, price=k, steps=3) for k in (1, 83.17))
    np.testing.assert_array_equal(first.policy.inputs, second.policy.inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": -1}, "budget is -1"),
        ({"budget": 1, "risk": 5}, "risk is 5"),
        ({"budget": 1, "categories": ["a"]}, "must map names"),
        ({"budget": 1, "categories": {"a": [99]}}, "names 99"),
    ],
)
def test_bad_arguments_are_named(village, options, message):
    with pytest.raises(ValueError, match=message):
        ej.flat_offers(village, **options)
