from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest

import epijax as ej
from tests.mechanisms import Picky, Rumour

RULES = {
    "exact": None,
    "sampled": ej.Sampled(0.1, spontaneous=[[0.0], [0.1], [0.02]], random_seed=3),
    "messages": ej.MessagePassing(0.05, spontaneous=0.01),
}


@pytest.mark.parametrize(
    ("rule", "policy"),
    [("exact", ej.LQR()), ("sampled", ej.NeuralPolicy(3.0)), ("messages", ej.LQR())],
)
def test_ten_runs_of_one_step_are_one_run_of_ten(cars, rule, policy):
    options, run = {"policy": policy, "rule": RULES[rule]}, None
    for _ in range(10):
        run = ej.simulate(cars, steps=1, until=10, resume=run, **options)
    whole = ej.simulate(cars, steps=10, **options)
    assert whole.spend.sum() > 0
    for part, expected in zip(*map(jax.tree.leaves, (run, whole)), strict=True):
        np.testing.assert_allclose(part, expected, atol=2e-5)


def chain(ties, **options):
    return ej.Scenario.from_edges(*ties, people=3, seeds=[0], **{"resistivity": 0.6} | options)


def test_the_ties_and_the_prejudice_may_change_in_between():
    first = ej.simulate(chain([[0], [1]]), steps=3)
    doubted = chain([[1, 0], [2, 2]]), chain([[0, 1], [1, 2]])
    for later in doubted:
        assert ej.simulate(later, steps=2, resume=first).waiting.tolist() == [0, 1, 4]
    biased = chain([[0, 1], [2, 2]], resistivity=0.5, groups={"doubted": [0]})
    held = ej.simulate(biased, steps=2)
    assert ej.simulate(biased.fair(), steps=2, resume=held).waiting.tolist() == [0, 4, 3]


def test_a_policy_may_start_late_and_change_its_weights(path_of_3):
    hard = path_of_3.replace(resistivity=[0.5, 0.9, 0.9])
    paying = ej.simulate(hard, policy=ej.LQR(), steps=1, resume=ej.simulate(hard, steps=2))
    np.testing.assert_allclose(
        paying.inputs[2:], ej.simulate(hard, policy=ej.LQR(), steps=1).inputs
    )
    fast, slow = (
        ej.simulate(hard, policy=ej.LQR(input_weight=weight), steps=1, resume=paying).inputs[3, 2]
        for weight in (0.1, 10.0)
    )
    assert fast > 2 * slow > 0


def test_what_cannot_go_on_is_refused(path_of_3):
    run = ej.simulate(path_of_3, rule=ej.Sampled(), steps=1)
    strangers = ej.Scenario.from_networkx(nx.path_graph("abc"), seeds=["a"], resistivity=0.5)
    for scenario, rule, words in [
        (path_of_3.replace(seeds=[1]), None, "lacks some of the seeds"),
        (strangers, None, "other people"),
        (path_of_3, ej.Exact(Picky()), "does not fit this dynamics"),
        (path_of_3, ej.Expected(), "cannot resume"),
        (path_of_3, None, "another rule than the default"),
        (path_of_3, ej.Sigmoid(), "drew its thresholds"),
    ]:
        with pytest.raises(ej.InputError, match=words):
            ej.simulate(scenario, rule=rule, resume=run)
    smooth = ej.simulate(chain([[0], [1]]), rule=ej.MessagePassing(), steps=1)
    with pytest.raises(ej.InputError, match="other ties"):
        ej.simulate(chain([[0], [2]]), rule=ej.MessagePassing(), resume=smooth)
    go_on = jax.jit(
        lambda people, run: ej.simulate(people, rule=ej.Sampled(), steps=1, resume=run).waiting
    )
    for scenario in strangers, path_of_3.replace(seeds=[1]):
        assert np.isnan(go_on(scenario, run)).all()


def shuffled_twins():
    """The same people and ties in two node orders, and where each of the second is in the first."""
    graph, generator = nx.relabel_nodes(nx.karate_club_graph(), str), np.random.default_rng(0)
    order = generator.permutation(len(graph))
    shuffled = nx.empty_graph(np.array(graph)[order].tolist())
    shuffled.add_edges_from(graph.edges)
    resistivity = dict(zip(graph, generator.uniform(0.2, 0.8, 34), strict=True))
    options = {"seeds": ["0", "33"], "resistivity": resistivity, "groups": {"a": ["0", "9", "20"]}}
    return *(ej.Scenario.from_networkx(one, **options) for one in (graph, shuffled)), order


@pytest.mark.slow
@pytest.mark.parametrize("transform", [lambda function: function, jax.jit], ids=["plain", "jit"])
def test_people_keep_their_history_draws_and_money_in_another_order(transform):
    first, second, order = shuffled_twins()
    rule, price = ej.Sampled(0.1, spontaneous=0.03, dynamics=Rumour()), np.linspace(1, 2, 34)

    def part(people, price, steps, resume=None):
        policy = ej.Budgeted(ej.LQR(input_weight=30.0), 4.5, price=price)
        return ej.simulate(people, policy=policy, rule=rule, steps=steps, resume=resume)

    whole = part(first, price, 7)
    resumed = transform(lambda people, run: part(people, price[order], 5, run))(
        second, part(first, price, 2)
    )
    assert whole.adoption[2].sum() < whole.final_adoption.sum() < 34
    assert whole.spend @ price == pytest.approx(4.5, rel=1e-3)
    np.testing.assert_array_equal(resumed.adoption, whole.adoption[:, order])
    np.testing.assert_allclose(resumed.inputs, whole.inputs[:, order], atol=1e-5)


def test_a_state_that_cannot_be_reordered_is_refused():
    first, second, _ = shuffled_twins()
    before = ej.simulate(first, rule=ej.MessagePassing(), steps=1)
    with pytest.raises(ej.InputError, match="another order"):
        ej.simulate(second, rule=ej.MessagePassing(), resume=before)


class Wrapped(NamedTuple):
    inner: Any

    def init(self, scenario):
        return self.inner.init(scenario)

    def step(self, state, view):
        return self.inner.step(state, view)


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    [
        lambda chance: ej.Sampled(spontaneous=chance),
        lambda chance: Wrapped(ej.Sampled(spontaneous=chance)),
        lambda chance: ej.Sigmoid(spontaneous=chance),
        pytest.param(lambda chance: ej.MessagePassing(spontaneous=chance), marks=pytest.mark.slow),
    ],
)
def test_a_new_chance_acts_from_now_on(rule):
    apart = ej.Scenario.from_edges([], [], people=20_000, seeds=[], resistivity=0.5)
    before = ej.simulate(apart, rule=rule(0.1), steps=3)

    def rate(chance):
        return ej.simulate(apart, rule=rule(chance), steps=2, resume=before).final_adoption.mean()

    chances = np.array([0, 0.1, 0.5])
    wanted = 1 - 0.9**3 * (1 - chances) ** 2
    np.testing.assert_allclose(jax.vmap(rate)(chances), wanted, atol=0.012)


@pytest.mark.slow
def test_another_rule_seed_or_noise_acts():
    people = 20_000
    star = ej.Scenario.from_edges(
        np.zeros(people - 1, int), np.arange(1, people), people=people, seeds=[0], resistivity=1.0
    )
    narrow, wide = ej.Sampled(0.01, shift=0.2), ej.Sampled(0.2, shift=0.2)
    before = ej.simulate(star, rule=narrow, steps=1)
    np.testing.assert_array_equal(
        ej.simulate(star, rule=wide, steps=1, resume=before).final_adoption,
        ej.simulate(star, rule=wide, steps=1).final_adoption,
    )
    run = None
    rules = [ej.Sampled(spontaneous=0.3, shift=9, random_seed=seed) for seed in (0, 1, 0)]
    for rule in *rules[:2], ej.Sampled(shift=9), rules[2]:
        run = ej.simulate(star, rule=rule, steps=1, resume=run)
    assert run.adoption[2].mean() == pytest.approx(1 - 0.7**2, abs=0.012)
    assert run.adoption[3].mean() == run.adoption[2].mean()
    assert run.final_adoption.mean() == pytest.approx(1 - 0.7**3, abs=0.012)


def test_new_resistivities_and_seeds_act_and_payments_keep_their_effect():
    apart = ej.Scenario.from_edges([0], [1], people=3, seeds=[], resistivity=0.5)
    before = ej.simulate(apart, policy=ej.Schedule([[0, 0, 0.2]]), steps=2)

    def later(resistivity):
        changed = apart.replace(resistivity=resistivity, seeds=[0])
        return ej.simulate(changed, steps=1, resume=before)

    runs = jax.vmap(later)(np.array([0.1, 0.5, 0.9]))
    np.testing.assert_allclose(runs.resistivity[:, -1, 2], [0, 0.3, 0.7], atol=1e-6)
    assert runs.final_adoption.tolist() == [[1, 1, 1], [1, 1, 0], [1, 1, 0]]


@pytest.mark.parametrize("wrap", [lambda policy: policy, Wrapped], ids=["alone", "wrapped"])
def test_a_budget_holds_in_money_over_all_parts(wrap):
    apart = ej.Scenario.from_edges([], [], people=20, seeds=[], resistivity=0.9)

    def paying(price):
        return wrap(ej.Budgeted(ej.LQR(input_weight=100.0), 100, price=price))

    def money(price):
        first = ej.simulate(apart, policy=paying(20.0), steps=2)
        paused = ej.simulate(apart, steps=1, resume=first)
        second = ej.simulate(apart, policy=paying(1.0), steps=1, resume=paused)
        last = ej.simulate(apart, policy=paying(price), steps=30, resume=second)
        totals = jnp.stack([run.spend.sum() for run in (first, second, last)])
        return jnp.diff(totals, prepend=0.0) @ jnp.stack([20.0, 1.0, price])

    np.testing.assert_allclose(jax.jit(jax.vmap(money))(np.array([10.0, 500.0])), 100, rtol=1e-4)


@pytest.mark.parametrize("wrap", [lambda policy: policy, Wrapped], ids=["alone", "wrapped"])
def test_a_new_margin_and_new_weights_act(wrap):
    half = chain([[0, 1], [2, 2]], resistivity=0.9)
    first = ej.simulate(half, policy=wrap(ej.LQR(input_weight=1e4)), steps=1)
    later = ej.LQR(margin=0.2, input_weight=2.0)
    paid = ej.simulate(half, policy=wrap(later), steps=1, resume=first).inputs[1, 2]
    np.testing.assert_allclose(paid, later.gain(-1.0) * (first.resistivity[1, 2] - 0.3), rtol=1e-5)


def test_a_rationed_policy_resumes_as_it_would_alone():
    hard = chain([[0], [1]])

    def second(wrap):
        first = ej.simulate(hard, policy=wrap(ej.LQR()), steps=1)
        later = wrap(ej.LQR(input_weight=100.0))
        return ej.simulate(hard, policy=later, steps=1, resume=first).inputs[1]

    np.testing.assert_allclose(second(lambda one: ej.Budgeted(one, 9)), second(lambda one: one))


class Offering:
    amount = 0.1

    def init(self, scenario):
        return self.amount

    def step(self, state, view):
        return state, state


class Doubling(Offering):
    amount = 0.2


@pytest.mark.parametrize("wrap", [lambda one: one, lambda one: ej.Budgeted(one, 9)])
def test_a_policy_of_another_kind_starts_afresh(wrap):
    first = ej.simulate(chain([[0], [1]]), policy=wrap(Offering()), steps=1)
    run = ej.simulate(chain([[0], [1]]), policy=wrap(Doubling()), steps=1, resume=first)
    np.testing.assert_allclose(run.inputs[:, 2], [0.1, 0.2])


def test_another_end_is_not_passed_over():
    hard = chain([[0], [1]])
    options = {"policy": ej.Budgeted(ej.NeuralPolicy(1), 1), "steps": 0}
    first = ej.simulate(hard, until=1, **options)
    with pytest.warns(ej.InputWarning, match="ends at step 1, and now for step 2"):
        ej.simulate(hard, resume=first, until=2, **options)


@pytest.mark.parametrize(
    ("first", "later", "words"),
    [
        (ej.Sigmoid(0.3), ej.Exact(), "chances of adoption"),
        pytest.param(ej.Expected(0.3), ej.Sigmoid(), "mean over runs", marks=pytest.mark.slow),
    ],
)
def test_chances_of_adoption_are_not_resumed_under_another_rule(path_of_3, first, later, words):
    with pytest.raises(ej.InputError, match=words):
        ej.simulate(path_of_3, rule=later, resume=ej.simulate(path_of_3, rule=first, steps=1))
