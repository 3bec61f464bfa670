import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import epijax as ej
from epijax.model import laws

TRUTH = {
    "normal": lambda mean: stats.norm(mean, 0.2),
    "uniform": lambda mean: stats.uniform(mean - 0.2, 0.4),
    "beta": lambda mean: stats.beta(5.25 * mean, 5.25 * (1 - mean)),
}


@pytest.mark.parametrize("law", TRUTH)
def test_thresholds_follow_their_law(law):
    uniform = np.array([1e-6, 1e-3, 0.2, 0.5, 0.51, 0.9, 1 - 2.0**-20], np.float32)[:, None]
    mean = np.array([[0.001, 0.02, 0.3, 0.5, 0.97, 0.999]], np.float32)
    expected = TRUTH[law](mean.astype(float)).ppf(uniform.astype(float))
    np.testing.assert_allclose(mean + laws.offsets(uniform, 0.2, law, mean), expected, atol=2e-4)
    np.testing.assert_allclose(
        mean + laws.offset_law(law, 0.2, mean).ppf(uniform), expected, atol=2e-4
    )


def test_beta_thresholds_hold_where_a_shape_is_tiny():
    uniform = np.linspace(0.001, 0.999, 200, dtype=np.float32)[:, None]
    mean = np.array([[0.001, 0.005, 0.995, 0.999]], np.float32)
    expected = stats.beta(24 * mean, 24 * (1 - mean)).ppf(uniform)
    np.testing.assert_allclose(mean + laws.offsets(uniform, 0.1, "beta", mean), expected, atol=5e-4)


@pytest.mark.parametrize("law", ["normal", "uniform"])
@pytest.mark.slow
def test_expected_draws_the_same_and_has_the_true_gradient(cars, law):
    rule = ej.Sampled(0.2, law=law, random_seed=5)
    one = ej.simulate(cars, rule=ej.Expected(rule, runs=1, random_seed=5), steps=6)
    np.testing.assert_array_equal(one.adoption, ej.simulate(cars, rule=rule, steps=6).adoption)

    chain = ej.Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[0], resistivity=0.9)

    def last(resistivity, policy):
        mean = ej.Expected(rule, runs=20_000)
        run = ej.simulate(chain.replace(resistivity=resistivity), policy=policy, rule=mean, steps=2)
        return run.final_adoption[2]

    class Reacting:  # which takes the score function
        def init(self, scenario):
            return None

        def step(self, state, view):
            return 0.0, state

    means = np.array([0.9, 0.95])
    (first, second), density = TRUTH[law](means).cdf(1), TRUTH[law](means).pdf(1)
    for policy in None, Reacting():
        slope = jax.grad(last)(jnp.r_[0.5, means], policy)
        np.testing.assert_allclose(slope[1:], -density * [second, first], rtol=0.05)


def test_what_a_law_cannot_do_is_refused_by_name(cars):
    with pytest.raises(ej.InputError, match="Beta law"):
        ej.Expected(ej.Sampled(law="beta"))
    with pytest.raises(ej.InputError, match="not normal ones"):
        ej.power(cars, rule=ej.Sampled(law="normal"))
    with pytest.raises(ej.InputError, match="no law 'gauss'"):
        ej.Sampled(law="gauss")


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("law", TRUTH)
def test_plans_and_sensitivities_take_every_law(law):
    trio = ej.Scenario.from_edges([0, 1], [2, 2], people=3, seeds=[0], resistivity=[1, 1, 0.6])
    rule, threshold = ej.Sampled(0.2, law=law), TRUTH[law](0.6)
    found = ej.plan(trio, budget=0.2, steps=2, robust=rule, effort=0.02)
    assert found.adoption == pytest.approx((1 + threshold.cdf(0.7)) / 3, abs=0.012)
    slope = ej.sensitivity(trio, "adoption", "rule.shift", rule=rule, steps=1, runs=4096).gradient[
        "rule.shift"
    ]
    assert slope == pytest.approx(-threshold.pdf(0.5) / 3, rel=0.2)
