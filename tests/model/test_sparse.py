import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import epijax as ej
from epijax.engine.backends.vmap_last import Batched, vmap_last
from epijax.model import sparse

pytestmark = pytest.mark.optimised


def random_matrix():
    generator = np.random.default_rng(0)
    rows, columns = np.divmod(generator.choice(9 * 13, 40, replace=False), 13)
    return rows, columns, jnp.asarray(generator.random(40))


@pytest.mark.parametrize("batch", [(), (1,), (32,), (3, 5)])
def test_native_and_portable_products_equal_the_dense_one(precision, batch):
    rows, columns, values = random_matrix()
    matrix = sparse.matrix(sparse.pattern(rows, columns, (9, 13)), values)
    dense = np.zeros((9, 13))
    dense[rows, columns] = values
    right = jnp.asarray(np.random.default_rng(1).random((13, *batch)))
    expected = np.tensordot(dense, right, 1)
    np.testing.assert_allclose(jax.jit(sparse.product)(matrix, right), expected, rtol=1e-6)
    np.testing.assert_allclose(sparse.portable_product(matrix.forward, right), expected, rtol=1e-6)


def test_derivatives_in_entries_and_vector_to_second_order(float64):
    rows, columns, values = random_matrix()
    pattern = sparse.pattern(rows, columns, (9, 13))

    @jax.jit
    def squared(values, vectors):
        return jax.vmap(sparse.product, (None, 0))(sparse.matrix(pattern, values), vectors) ** 2

    check_grads(squared, (values, jnp.linspace(0, 1, 8 * 13).reshape(8, 13)), order=2)


def test_vmap_last_equals_vmap_and_leaves_constants_alone():
    table = jnp.arange(12.0).reshape(3, 4)

    def function(row, scale, fixed):
        looped = jax.lax.fori_loop(0, 3, lambda _, total: total * scale + row, fixed)
        picked = jax.nn.relu(jnp.where(row > 4, 1, row - fixed))[jnp.array([2, 0])]
        return {"a": looped, "b": picked.sum() * jnp.outer(row, fixed), "c": 2 * fixed}

    scales, fixed = jnp.array([1.0, 2, 3, 4]), jnp.array([0.5, 1, 2])
    found = vmap_last(function, Batched(table), Batched(scales), fixed)
    expected = jax.vmap(function, (-1, -1, None), -1)(table, scales, fixed)
    for name in "ab":
        np.testing.assert_allclose(found[name].array, expected[name])
    np.testing.assert_array_equal(found["c"], 2 * fixed)


def test_channels_serve_more_groups_than_a_word_has_bits(float64):
    generator = np.random.default_rng(0)
    member = generator.random((70, 12)) < 0.3
    speakers, listeners = np.nonzero(~np.eye(12, dtype=bool))
    scenario = ej.Scenario.from_edges(
        speakers,
        listeners,
        people=12,
        seeds=[0],
        resistivity=0.5,
        groups={f"g{index}": row for index, row in enumerate(member)},
    )
    unshared = (member[:, speakers] & ~member[:, listeners]).sum(axis=0)
    np.testing.assert_allclose(scenario.tie_credibility(), 0.5**unshared)


@pytest.mark.parametrize("block", [7, 8])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_a_product_in_blocks_has_the_same_sums(monkeypatch, block, batch):
    monkeypatch.setattr(sparse, "_BLOCK", block)
    rows, columns, values = random_matrix()
    matrix = sparse.matrix(sparse.pattern(rows, columns, (9, 13)), values)
    right = jnp.asarray(np.random.default_rng(1).random((13, *batch)))
    expected = sparse.portable_product(matrix.forward, right)
    np.testing.assert_allclose(sparse._in_blocks(matrix.forward, right), expected, rtol=1e-6)
