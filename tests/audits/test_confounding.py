"""The E-value, against populations whose hidden confounder is known; and the range of the data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import epijax as ej
from epijax.audits.representational import cautions
from epijax.audits.representational.confounding import e_value

IN_ONE = np.array([False, True])
chances = st.floats(0.05, 0.95)


def e_value_of(refused, accepted, desired=0.7, assured=1.0):
    outcomes = np.array([[refused] * 2, [accepted] * 2])
    return e_value(IN_ONE, outcomes, np.full(2, 0.5), np.array([0.5, desired]), assured)


@pytest.mark.parametrize("desired", [0.3, 0.7])
def test_the_published_example(desired):
    """A risk ratio of 3.9 has the E-value 7.26, and its lower limit of 1.8 has 3."""
    assert e_value_of(0.1, 0.39, desired) == pytest.approx(7.26, abs=0.005)
    assert e_value_of(0.39, 0.1, desired) == pytest.approx(7.26, abs=0.005)
    assert e_value_of(0.1, 0.18, desired) == pytest.approx(3)


@given(chances, chances, chances, chances)
def test_a_confounder_that_explains_everything_is_at_least_that_strong(a, b, low, high):
    """The trait alone sets outcomes. Its rate is a among the accepted, and b among the refused."""
    accepted, refused = (low + rate * (high - low) for rate in (a, b))
    with_decision = max(a / b, b / a, (1 - a) / (1 - b), (1 - b) / (1 - a))
    strength = max(with_decision, low / high, high / low)
    assert not e_value_of(refused, accepted) > strength + 1e-6


def test_a_change_within_its_error_needs_no_confounder():
    assert e_value_of(0.2, 0.4, assured=-0.1) == 1 < e_value_of(0.2, 0.4, assured=0.5)
    assert np.isnan(e_value_of(0.2, 0.4, desired=0.5))


@pytest.mark.parametrize(("after", "is_outside"), [(0.95, True), (0.4, False), (0.34, False)])
def test_a_rate_that_no_group_has_is_outside_the_data(after, is_outside):
    found = cautions.about_range(
        IN_ONE, np.array([0.38, 0.34]), np.array([0.38, after]), ["a", "b"]
    )
    assert ["b from 34% to 95%" in caution for caution in found] == [True] * is_outside


@pytest.mark.slow
def test_union_membership_is_no_trusted_cure_for_a_gap_in_wages(data):
    men = pd.read_csv(data / "wagepan/panel.csv")
    earns_well = men["log_wage"] > men["log_wage"].median()
    columns = men[["education", "experience", "south"]], men["race"] == "black", men["union"]
    fit = ej.audits.disparities(*columns, earns_well, starts=4, iterations=300)
    assert fit.groups["decision_after"].iloc[1] > 0.7
    assert any("outside the range of the data" in caution for caution in fit.cautions)
    assert 1 < fit.e_value_low < fit.e_value < 3
    assert f"The E-value is {fit.e_value:.2f}" in fit.description
