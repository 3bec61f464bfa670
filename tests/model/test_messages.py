import math

import jax
import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from jax.test_util import check_grads

import epijax as ej
from tests.reference import PEOPLE, members, societies, worked_example


def by_the_formula(society, tau, steps):
    """Each message from its own sums, with no subtraction."""
    shares = {}
    for x in range(PEOPLE):
        attention = society.attention(x)
        shares[x] = {y: float(w / sum(attention.values())) for y, w in attention.items() if w}
    adoption = [float(x in society.seeds) for x in range(PEOPLE)]
    message = {(y, x): adoption[y] for x in shares for y in shares[x]}

    def chance(x, without=None):
        heard = [(w, message[y, x]) for y, w in shares[x].items() if y != without]
        mean, variance = sum(w * m for w, m in heard), sum(w * w * m * (1 - m) for w, m in heard)
        score = (mean - society.resistivity[x]) / math.sqrt(tau**2 + 3 * variance / math.pi**2)
        anyone = 1 - math.prod(1 - m for _, m in heard)
        return 1 if society.resistivity[x] == 0 else min(1 / (1 + math.exp(-score)), anyone)

    for _ in range(steps):
        adoption = [max(adoption[x], chance(x)) for x in range(PEOPLE)]
        message = {(y, x): max(m, chance(y, without=x)) for (y, x), m in message.items()}
    return adoption


@given(societies())
def test_equals_the_formula(float64, society):
    run = ej.simulate(society.scenario(), rule=ej.MessagePassing(0.1), steps=5)
    np.testing.assert_allclose(run.final_adoption, by_the_formula(society, 0.1, 5), atol=1e-9)


@given(societies())
def test_the_unreachable_never_adopt(society):
    run = ej.simulate(society.scenario(), policy=ej.LQR(), rule=ej.MessagePassing(), steps=200)
    assert members(run.final_adoption > 0) == society.reachable()


def test_nobody_hears_their_own_echo(path_of_3):
    scenario = path_of_3.replace(resistivity=[1, 0.55, 0.1])
    chance = 1 / (1 + math.e)
    final = ej.simulate(scenario, rule=ej.MessagePassing(0.05), steps=30).final_adoption
    assert final[2] == pytest.approx(chance)
    assert ej.simulate(scenario, rule=ej.Sigmoid(0.05), steps=30).final_adoption[2] > 0.99


def test_it_tends_to_the_exact_rule():
    generator = np.random.default_rng(0)
    scenario = ej.Scenario.from_networkx(
        nx.karate_club_graph(), seeds=[0], resistivity=generator.uniform(0.1, 0.6, 34)
    )
    cold = ej.simulate(scenario, rule=ej.MessagePassing(1e-5)).adoption
    np.testing.assert_allclose(cold, ej.simulate(scenario).adoption, atol=1e-6)


@pytest.mark.slow
def test_gradients_and_sweeps(float64):
    scenario, parts = worked_example(), {"policy": ej.LQR(), "rule": ej.MessagePassing(0.1)}

    @jax.jit
    def cost(factor, resistivity):
        varied = scenario.replace(bias=ej.Bias(factor), resistivity=resistivity)
        return ej.metrics.cost(varied, ej.simulate(varied, steps=4, **parts))

    check_grads(cost, (0.5, scenario.resistivity), order=1, eps=1e-6)
    grid = ej.sweep(
        scenario, {"bias.factor": [0.5, 1]}, steps=4, metrics="cost", gradients=True, **parts
    )
    found = grid["cost"][0], grid["d_cost_d_bias.factor"][0]
    np.testing.assert_allclose(found, jax.value_and_grad(cost)(0.5, scenario.resistivity))
