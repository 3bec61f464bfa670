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
from scipy.special import expit

import epijax as ej
from epijax.dynamics import Cascade, GivingUp, Hazard
from epijax.engine.backends import counterfactual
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


@pytest.mark.slow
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
            assert np.isnan(slopes["seeds"]).all()
            del truth["seeds"]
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


def by_group(outcome):
    """(2, 2) the adoption and the waiting time of the doubted and the rest."""
    adoption, waiting = outcome[0] / np.where(DOUBTED, 3, 2), outcome[2] / 2
    return jnp.stack([adoption, waiting]) @ np.c_[DOUBTED, ~DOUBTED]


def comparisons(figures):
    return jnp.stack([jnp.ptp(figures[0]), figures[0].min(), jnp.ptp(figures[1])])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "mode"), [("lqr", jax.jacrev), ("none", jax.jacfwd), ("reactive", jax.jacrev)]
)
def test_gaps_ex_post_and_ex_ante_are_those_of_the_sum_over_histories(name, mode):
    policy, own = POLICIES[name]
    names = ["adoption_gap", "worst_adoption", "waiting_gap"]
    names += [f"ex_ante_{metric}" for metric in names]
    fixed = {path: np.array(value, float) for path, value in (histories.VALUES | own).items()}
    values = {path: fixed[path] for path in ("bias.factor", "resistivity")}

    def true(at):
        ex_post = histories.mean(fixed | at, lambda outcome: comparisons(by_group(outcome)))
        means = histories.mean(fixed | at, lambda outcome: by_group(outcome).ravel())
        return jnp.r_[ex_post, comparisons(means.reshape(2, 2))]

    def estimated(at, key):
        rule = ej.Expected(runs=4096, random_seed=key)
        chosen = {path: value for path, value in (fixed | at).items() if path != "seeds"}
        people, paying, rule = ej.set_parameters(tiny(), chosen, policy=policy, rule=rule)
        run = ej.simulate(people, policy=paying, rule=rule, steps=STEPS)
        figures = jnp.stack([getattr(ej.metrics, metric)(people, run) for metric in names])
        return figures, figures

    with jax.enable_x64(True):
        value, truth = jax.device_get(jax.jit(lambda at: (true(at), jax.jacfwd(true)(at)))(values))
    slopes, found = over_keys(lambda key: mode(estimated, has_aux=True)(values, key))(
        jnp.arange(32)
    )
    assert abs(value[:3] - value[3:]).min() > 0.005
    assert_unbiased(jax.device_get(slopes | {"value": found}), truth | {"value": value}, 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("policy", [ej.LQR(input_weight=3), ej.Budgeted(ej.LQR(), 0.5)])
def test_a_metric_of_the_mean_run_is_its_mean_over_the_runs_or_is_refused(policy):
    people, rule = tiny().replace(resistivity=0.5), ej.Expected(0.1, runs=64)
    mean = ej.simulate(people, policy=policy, rule=rule, steps=STEPS)
    names = ["adoption_gap", "waiting_gap", "worst_adoption", "mean_cost", "waiting_time"]
    names += ["lqr_objective"] * isinstance(policy, ej.LQR)

    def measured(run):
        return [getattr(ej.metrics, name)(people, run) for name in names]

    def drawn(key):
        sampled = ej.Sampled(0.1, random_seed=key)
        return measured(ej.simulate(people, policy=policy, rule=sampled, steps=STEPS))

    each = jax.jit(jax.vmap(drawn))(rule._keys().T)
    np.testing.assert_allclose(measured(mean), np.mean(each, axis=1), rtol=1e-4)
    with pytest.raises(ej.InputError, match="Give completion_time to a study"):
        ej.metrics.completion_time(people, mean)


class Unforeseen(NamedTuple):
    """A schedule that does not declare itself local, and so takes the score function."""

    inputs: jax.Array

    def init(self, scenario):
        return None

    def step(self, state, view):
        return self.inputs[view.step], state


@pytest.mark.parametrize("kind", [ej.Schedule, pytest.param(Unforeseen, marks=pytest.mark.slow)])
def test_at_payments_and_weights_of_0_the_derivative_points_inwards(kind, monkeypatch):
    is_silent = np.isin(np.arange(11), [2, 3, 5])  # their listeners hear the seed too
    zeros = {"policy.inputs": np.zeros((3, 5)), "weight": histories.VALUES["weight"] * ~is_silent}
    values, policy = histories.VALUES | zeros, kind(np.zeros((3, 5)))
    with jax.enable_x64(True):
        true = jax.jit(jax.grad(lambda at: histories.mean(at, lambda one: (MIX * one).sum())))
        just_inside = {path: value + 1e-9 for path, value in zeros.items()}
        # Copies, since JAX may remember the float32 form of an array that another test has used.
        truth = jax.device_get(true(jax.tree.map(np.array, values | just_inside)))
    del truth["seeds"]
    estimate = over_keys(lambda key: jax.grad(mixed)(values, key, policy, 4096))
    for few_people in (5, 0) if kind is ej.Schedule else (5,):
        monkeypatch.setattr(counterfactual, "_FEW_PEOPLE", few_people)
        slopes = jax.device_get(estimate(jnp.arange(32)))
        assert_unbiased(slopes, truth, precision=0.03 if kind is ej.Schedule else 0.2)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["two-sided", "large network", "score function"])
def test_at_a_chance_of_1_the_derivative_points_inwards(route, monkeypatch):
    """Person 1 adopts with the chance c, and person 2 with c ** 2."""
    monkeypatch.setattr(counterfactual, "_FEW_PEOPLE", 0 if route == "large network" else 5)
    chain = ej.Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[0], resistivity=0.5)

    def adopters(chance):
        dynamics = GivingUp(Cascade(chance), 0.0) if route == "score function" else Cascade(chance)
        rule = ej.Expected(dynamics=dynamics, runs=2**14)
        return ej.simulate(chain, rule=rule, steps=2).final_adoption.sum()

    assert jax.grad(adopters)(1.0) == pytest.approx(3, rel=0.15 if "score" in route else 1e-3)


@pytest.mark.parametrize("lead", [-10, 10])
@pytest.mark.parametrize("is_hazard", [False, True])
@pytest.mark.parametrize("others", [0, 500])
def test_a_rare_event_has_its_small_gradient(lead, is_hazard, others):
    """Person 1 hears the seed, as do the others, who are all on the brink of adopting."""
    people = 2 + others
    star = ej.Scenario.from_edges(
        [0] * (people - 1), np.arange(1, people), people=people, seeds=[0], resistivity=1
    )

    def adopts(own_lead, key):
        leads = jnp.zeros(people).at[1].set(own_lead)
        numbers = {"dynamics": Hazard(leads - 1, 1.0)} if is_hazard else {"shift": -0.05 * leads}
        rule = ej.Expected(0.05, **numbers, random_seed=key)
        return ej.simulate(star, rule=rule, steps=1).final_adoption[1]

    slopes = over_keys(lambda key: jax.grad(adopts)(1.0 * lead, key))(jnp.arange(32))
    assert (slopes > 0).all()
    assert slopes.mean() == pytest.approx(expit(lead) * expit(-lead), rel=0.2)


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


@pytest.mark.slow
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
