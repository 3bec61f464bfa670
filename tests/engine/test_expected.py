"""`Expected` against a sum over all histories, and against runs of `Sampled`."""

import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import epijax as ej
from epijax.engine.backends import counterfactual
from epijax.engine.cascade_means import mean_metrics
from epijax.engine.named_metrics import find_metrics
from epijax.model.setup import Setup
from tests import histories
from tests.histories import DOUBTED, STEPS

pytestmark = pytest.mark.optimised
MIX = np.float32(np.random.default_rng(0).uniform(0.5, 1.5, (4, 5)) * [[1], [-0.5], [-0.2], [0.3]])


class Reactive(NamedTuple):
    rate: float

    def init(self, scenario):
        return None

    def step(self, state, view):
        return self.rate * view.adoption.mean() * view.resistivity, state


POLICIES = {
    "none": (None, {}),
    "lqr": (ej.LQR(), {"policy.input_weight": np.linspace(2, 4, 5), "policy.margin": 0.05}),
    "schedule": (ej.Schedule(np.zeros((3, 5))), {"policy.inputs": np.full((3, 5), 0.06)}),
    "reactive": (Reactive(0.0), {"policy.rate": 0.7}),
}
CHANCY = {
    "rule.spontaneous": np.outer([1, 2], np.linspace(0.03, 0.1, 5)),
    "seeds": [0.8, 0.1, 0.6, 0.05, 0.2],
}


def tiny():
    ends = histories.SPEAKERS, histories.LISTENERS
    return ej.Scenario.from_edges(*ends, people=5, seeds=[0], resistivity=1, groups={"d": DOUBTED})


def mixed(values, key, policy, runs):
    rule = ej.Expected(spontaneous=values["rule.spontaneous"], runs=runs, random_seed=key)
    people, policy, rule = ej.set_parameters(tiny(), values, policy=policy, rule=rule)
    run = ej.simulate(people, policy=policy, rule=rule, steps=STEPS)
    return (
        MIX * jnp.stack([run.final_adoption, run.spend, run.waiting, run.resistivity[-1]])
    ).sum()


def assert_unbiased(estimates, truth, precision):
    """Each is within 4.5 standard errors, and those are small beside its whole array."""
    for name, wanted in truth.items():
        mean, error = estimates[name].mean(axis=0), estimates[name].std(axis=0, ddof=1) / 32**0.5
        assert (abs(mean - wanted) <= 4.5 * error + 1e-5).all(), name
        assert np.linalg.norm(error) <= precision * np.linalg.norm(wanted) + 1e-3, name


def over_keys(function):
    return jax.jit(lambda keys: jax.lax.map(function, keys))


@pytest.mark.parametrize("chancy", [{}, CHANCY], ids=["whole seeds", "chances"])
@pytest.mark.parametrize("name", POLICIES)
def test_every_derivative_is_that_of_the_sum_over_histories(name, chancy, monkeypatch):
    policy, own = POLICIES[name]
    values = {path: np.array(one, float) for path, one in (histories.VALUES | own | chancy).items()}
    with jax.enable_x64(True):
        true = jax.value_and_grad(lambda at: histories.mean(at, lambda one: (MIX * one).sum()))
        value, truth = jax.device_get(jax.jit(true)(values))
    estimate = over_keys(lambda key: jax.value_and_grad(mixed)(values, key, policy, 4096))
    for few_people in (5,) if name == "reactive" else (5, 0):  # both sides of a record, and one
        monkeypatch.setattr(counterfactual, "_FEW_PEOPLE", few_people)
        found, slopes = jax.device_get(estimate(jnp.arange(32)))
        if name == "reactive" and not chancy:
            for path in CHANCY:
                assert np.isnan(slopes[path]).all()
                del truth[path]
        precision = 0.1 if name == "reactive" else 0.03
        assert_unbiased(slopes | {"value": found}, truth | {"value": value}, precision)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "few_people"),
    [("lqr", 5), ("lqr", 0), ("reactive", 5)],
)
def test_forward_mode_equals_reverse_mode(name, few_people, precision, monkeypatch):
    monkeypatch.setattr(counterfactual, "_FEW_PEOPLE", few_people)
    policy, own = POLICIES[name]
    values = {
        path: jnp.asarray(one, float) for path, one in (histories.VALUES | own | CHANCY).items()
    }
    forward, backward = (
        jax.jit(mode(lambda at: mixed(at, 3, policy, 64)))(values)
        for mode in (jax.jacfwd, jax.jacrev)
    )
    assert forward["weight"].dtype == precision
    for path in values:
        allowed = 1e-5 if precision == "float32" else 1e-12
        np.testing.assert_allclose(forward[path], backward[path], atol=allowed, err_msg=path)


@pytest.mark.parametrize("metric", ["adoption_gap", "worst_adoption", "waiting_gap"])
def test_the_mean_of_a_gap_is_not_the_gap_of_the_means(metric):
    def true(outcome):
        row = outcome[2] / 2 if metric == "waiting_gap" else outcome[0] / np.where(DOUBTED, 3, 2)
        means = jnp.stack([row @ DOUBTED, row @ ~DOUBTED])
        return means.min() if metric == "worst_adoption" else jnp.ptp(means)

    def estimated(values, key):
        setup = Setup(*ej.set_parameters(tiny(), values, rule=ej.Sampled()))
        functions = tuple(find_metrics(setup.scenario, metric).values())
        return mean_metrics(
            setup, functions, STEPS, ej.Expected(runs=4096, random_seed=key)._keys()
        )[0]

    values = {path: one for path, one in histories.VALUES.items() if path != "seeds"}
    with jax.enable_x64(True):
        function = jax.value_and_grad(lambda at: histories.mean(histories.VALUES | at, true))
        value, truth = jax.device_get(jax.jit(function)(values))
    found, slopes = over_keys(lambda key: jax.value_and_grad(estimated)(values, key))(
        jnp.arange(32)
    )
    assert_unbiased(jax.device_get(slopes | {"value": found}), truth | {"value": value}, 0.05)


def crowd(random_seed, people=40):
    generator = np.random.default_rng(random_seed)
    return ej.Scenario.from_networkx(
        nx.gnm_random_graph(people, 5 * people, seed=random_seed, directed=True),
        seeds=generator.random(people) < 0.15,
        resistivity=generator.uniform(0.1, 0.6, people) * (generator.random(people) < 0.98),
        reliability=generator.uniform(0.2, 1, people),
    )


@jax.jit
def _waiting(people, seeds, rule):
    return ej.simulate(people.replace(seeds=seeds), rule=rule, steps=8).waiting.sum()


@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_one_draw_gives_the_gain_of_rerunning_sampled_with_each_seed(random_seed):
    people, options = crowd(random_seed), {"spontaneous": 0.01, "random_seed": random_seed}
    each = jax.vmap(_waiting, (None, 0, None))
    with_them, without = (
        each(people, jnp.where(np.eye(40), value, people.seeds), ej.Sampled(**options))
        for value in (1, 0)
    )
    value, gains = jax.value_and_grad(_waiting, 1)(
        people, people.seeds, ej.Expected(runs=1, **options)
    )
    assert value == _waiting(people, people.seeds, ej.Sampled(**options))
    np.testing.assert_array_equal(gains, with_them - without)


def test_the_number_of_threads_changes_no_bit(monkeypatch, float64):
    people, found = crowd(0, 300), []
    monkeypatch.setattr(counterfactual, "_LEAST_BLOCK_WORK", 1)

    def cost(resistivity):
        varied = people.replace(resistivity=resistivity)
        return ej.simulate(varied, policy=ej.LQR(), rule=ej.Expected(runs=70), steps=6).spend.sum()

    for count in 1, 2, 5:
        monkeypatch.setattr(counterfactual, "usable_cores", lambda count=count: count)
        found.append(np.asarray(jax.grad(cost)(people.resistivity)))
    assert found[0].any()
    assert (found[0] == found[1]).all()
    assert (found[0] == found[2]).all()


def cost_at(cars, rule, policy=None):
    def cost(factor):
        varied = cars.replace(bias=ej.Bias(factor))
        return ej.metrics.cost(
            varied, ej.simulate(varied, policy=policy or ej.LQR(), rule=rule, steps=10)
        )

    return cost


@pytest.mark.slow
def test_jit_vmap_and_grad_compose(cars):
    cost, factors = cost_at(cars, ej.Expected(ej.Sampled(0.05), runs=16)), jnp.array([0.3, 0.7])
    each = [jax.grad(cost)(factor) for factor in factors]
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(cost)))(factors), each, rtol=1e-4)
    np.testing.assert_allclose(
        jax.grad(lambda f: jax.vmap(cost)(f).sum())(factors), each, rtol=1e-4
    )


@pytest.mark.parametrize("policy", [ej.LQR(), Reactive(0.5)])
@pytest.mark.parametrize("outer", [jax.grad, jax.jacfwd])
def test_a_second_derivative_is_refused(cars, policy, outer):
    with pytest.raises(ej.InputError, match="use Sigmoid or MessagePassing"):
        outer(jax.grad(cost_at(cars, ej.Expected(runs=4), policy)))(0.5)


def test_a_traced_number_out_of_range_gives_nan(cars):
    def adoption(noise):
        return ej.simulate(cars, rule=ej.Expected(noise, runs=2), steps=2).final_adoption.sum()

    assert np.isnan(jax.jit(adoption)(-1.0))


@pytest.mark.parametrize("steps", [0, 2])
def test_people_without_ties(steps):
    apart = ej.Scenario.from_edges([], [], people=2, seeds=[0], resistivity=[0.5, 0])

    def adoption(factor):
        varied = apart.replace(reliability=factor)
        return ej.simulate(varied, rule=ej.Expected(runs=2), steps=steps).final_adoption.sum()

    assert jax.value_and_grad(adoption)(0.5) == (2 if steps else 1, 0)


@pytest.mark.parametrize("rule", [ej.Exact(), ej.Sampled()])
def test_differentiating_a_hard_rule_warns_once(cars, rule):
    cost = cost_at(cars, rule)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        jax.jit(jax.vmap(cost))(jnp.array([0.5]))
        assert not caught
        for factor in 0.4, 0.5:
            jax.grad(cost)(factor)
    (warning,) = caught
    assert warning.category is ej.GradientWarning
    assert "who adopts" in str(warning.message)
    assert "Expected" in str(warning.message)
    assert warning.filename == __file__


@pytest.mark.parametrize("kind", [ej.Sigmoid, ej.MessagePassing])
def test_smooth_rules_have_the_spontaneous_adoption_and_shift_of_sampled(kind):
    pair = ej.Scenario.from_edges([0], [1], people=3, seeds=[0], resistivity=0.9)
    found = ej.simulate(pair, rule=kind(0.1, spontaneous=0.2, shift=0.2), steps=3).adoption
    held_out = 0.8 ** np.arange(1, 4)
    np.testing.assert_allclose(found[1:, 1], 1 - held_out / (1 + np.exp(-1)), rtol=1e-5)
    np.testing.assert_allclose(found[1:, 2], 1 - held_out, rtol=1e-5)
