"""JAX and Numba draw the same noise, and the engine traces a study once."""

import chex
import jax.numpy as jnp
import numpy as np
from scipy import stats

import epijax as ej
from epijax.engine.kernels import noise as kernels
from epijax.model import noise


def test_numba_draws_the_offsets_of_sampled():
    import numba

    @numba.njit
    def drawn(people, first, second):
        chances = [kernels.uniform(np.uint32(who), first, second) for who in range(people)]
        return np.array([0.07 * kernels.logistic_quantile(chance) for chance in chances])

    apart = ej.Scenario.from_edges([], [], people=5000, seeds=[], resistivity=0.5)
    rule = ej.Sampled(0.07, random_seed=11)
    found = drawn(5000, *noise.hash_keys(np.asarray(rule.random_seed))[:2])
    np.testing.assert_allclose(found, rule.init(apart)[0], rtol=1e-5, atol=1e-7)
    assert stats.kstest(found, stats.logistic(scale=0.07).cdf).pvalue > 0.01


def test_chunks_of_draws_and_shuffles_share_one_trace(cars, monkeypatch):
    monkeypatch.setattr("epijax.engine.chunks._CHUNK_CELLS", 1)
    chex.clear_trace_counter()

    @chex.assert_max_traces(1)
    def counted(spend):
        return jnp.sum(spend)

    found = ej.effect_of_bias(
        cars,
        lambda _, run: counted(run.spend),
        policy=ej.LQR(),
        rule=ej.Sampled(),
        runs=20,
        shuffles=3,
        steps=2,
    )
    assert found["standard_error"].item() > 0
