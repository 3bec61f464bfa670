"""JAX and Numba draw the same noise, and the engine traces a study once."""

import chex
import jax.numpy as jnp
import numba
import numpy as np
import pytest
from scipy import stats

import epijax as ej
from epijax.dynamics.protocol import ADOPT
from epijax.engine.kernels import noise as kernels
from epijax.model import laws, streams


def test_numba_draws_the_offsets_of_sampled():
    @numba.njit
    def drawn(people, first, second):
        chances = [kernels.uniform(np.uint32(who), first, second) for who in range(people)]
        return np.array([0.07 * kernels.logistic_quantile(chance) for chance in chances])

    apart = ej.Scenario.from_edges([], [], people=5000, seeds=[], resistivity=0.5)
    rule = ej.Sampled(0.07, random_seed=11)
    offsets = drawn(5000, *streams.hash_keys(np.asarray(rule.random_seed))[:2])
    in_jax = rule.draws_for(apart).offsets[ADOPT]
    np.testing.assert_allclose(offsets, in_jax, rtol=1e-5, atol=1e-7)
    assert stats.kstest(offsets, stats.logistic(scale=0.07).cdf).pvalue > 0.01


@numba.njit
def offset_cdf_and_hazard(distribution, chance):
    offset = kernels.quantile(distribution, chance)
    return (offset, *kernels.cdf_and_hazard(distribution, offset))


@pytest.mark.parametrize(
    ("name", "reference"),
    [("logistic", stats.logistic()), ("normal", stats.norm()), ("uniform", stats.uniform(-1, 2))],
)
def test_each_distribution_is_scipys_out_to_the_most_extreme_draws(name, reference):
    chances = np.float32([2.0**-24, 1e-3, 0.3, 0.51, 0.9, 1 - 2.0**-24])
    rows = [offset_cdf_and_hazard(laws.LAWS.index(name), chance) for chance in chances]
    offsets, below, hazard = np.transpose(rows)
    np.testing.assert_allclose(offsets, reference.ppf(np.float64(chances)), rtol=1e-5)
    np.testing.assert_allclose(below, chances, rtol=1e-5)
    np.testing.assert_allclose(hazard, reference.pdf(offsets) / reference.sf(offsets), rtol=1e-6)


def test_chunks_of_draws_and_shuffles_share_one_trace(cars, monkeypatch):
    monkeypatch.setattr("epijax.engine.chunks._CHUNK_CELLS", 1)
    chex.clear_trace_counter()

    @chex.assert_max_traces(1)
    def counted(spend):
        return jnp.sum(spend)

    effect = ej.effect_of_bias(
        cars,
        lambda _, run: counted(run.spend),
        policy=ej.LQR(),
        rule=ej.Sampled(),
        runs=20,
        shuffles=3,
        steps=2,
    )
    assert effect["standard_error"].item() > 0
