"""The one sparse product behind every simulation.

It is a JAX primitive, so that it keeps its speed under every transformation: `vmap` folds the
scenarios into the last axis of one product, and the backward pass is a product with the stored
transpose. Whatever varies per entry (its derivative, or a batch of matrices) takes the portable
form. Every device but the CPU takes a product that only gathers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCSR
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from epijax.base.meshes import varying_like
from epijax.model import gathering

# With fewer scenarios than this, a segment sum beats the native kernel.
_NATIVE_WIDTH = 8
# The terms of this many entries stay in the cache between being made and being summed.
_BLOCK = 2**18


class Layout(NamedTuple):
    """The entries of a matrix in row order; `order` gives each one's original position."""

    order: jax.Array
    rows: jax.Array
    columns: jax.Array
    row_starts: jax.Array


class Pattern(NamedTuple):
    """Where a matrix and its transpose have entries."""

    forward: Layout
    backward: Layout


class Rows(NamedTuple):
    """A matrix in compressed sparse row form."""

    values: jax.Array
    rows: jax.Array
    columns: jax.Array
    row_starts: jax.Array


class Matrix(NamedTuple):
    """A sparse matrix with its transpose."""

    forward: Rows
    backward: Rows


def pattern(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Pattern:
    """Index the entries (rows[i], columns[i]) of a matrix."""
    return Pattern(_layout(rows, columns, shape[0]), _layout(columns, rows, shape[1]))


def _layout(rows: np.ndarray, columns: np.ndarray, height: int) -> Layout:
    order = np.argsort(rows, kind="stable").astype(np.int32)
    starts = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=height))])
    parts = order, rows[order], columns[order], starts
    return Layout(*(jnp.asarray(part, np.int32) for part in parts))


def matrix(entries: Pattern, values: jax.Array) -> Matrix:
    """Fill a pattern with values, given in the entries' original order."""
    return Matrix(*(Rows(values[side.order], *side[1:]) for side in entries))


def positive(given: Matrix) -> Matrix:
    """1 for each positive entry, and 0 for the others."""
    return Matrix(
        *(side._replace(values=(side.values > 0).astype(side.values.dtype)) for side in given)
    )


def product(left: Matrix, right: jax.Array) -> jax.Array:
    """`left @ right`, for `right` of shape (columns, ...). A device packs booleans into words."""
    right = right if right.dtype == bool else right.astype(left.forward.values.dtype)
    return _product_p.bind(*varying_like([right, *left.forward, *left.backward]))


def through(factors: Sequence[Matrix], right: jax.Array) -> jax.Array:
    """The product with each matrix in turn."""
    for factor in factors:
        right = product(factor, right)
    return right


def dense_product(left: jax.Array, right: jax.Array) -> jax.Array:
    """`left @ right` for dense arrays, which a GPU would otherwise round to about three digits."""
    return jnp.matmul(left, right, precision="highest")


def portable_product(left: Rows, right: jax.Array) -> jax.Array:
    """The same product in plain JAX operations."""
    terms = _terms(left.values, left.columns, right)
    height = left.row_starts.shape[0] - 1
    # Told that the rows are sorted, a GPU would ask for more local memory than it has.
    return jax.ops.segment_sum(terms, left.rows, height)


def gathered_product(left: Rows, right: jax.Array) -> jax.Array:
    """The same with a fixed order of summation on any device."""
    if left.values.size == 0:
        return portable_product(left, right)
    read = gathering.packed(right) if right.dtype == bool else lambda rows: right[rows]

    def terms(at: jax.Array, is_real: jax.Array) -> jax.Array:
        values = jnp.expand_dims(left.values[at], range(at.ndim, at.ndim + right.ndim - 1))
        return gathering.masked(is_real, values * read(left.columns[at]).astype(values.dtype))

    starts, entries = left.row_starts, left.values.size
    return gathering.row_sums(
        starts[:-1], jnp.diff(starts), terms, entries, min(entries, len(right))
    )


def _terms(values: jax.Array, columns: jax.Array, right: jax.Array) -> jax.Array:
    return values.reshape(-1, *[1] * (right.ndim - 1)) * right[columns].astype(values.dtype)


def _unpack(parts: Sequence[Any]) -> Matrix:
    return Matrix(Rows(*parts[:4]), Rows(*parts[4:]))


def _portable(right: jax.Array, *parts: jax.Array) -> jax.Array:
    left = _unpack(parts).forward
    return jax.lax.platform_dependent(left, right, cpu=portable_product, default=gathered_product)


def _on_device(right: jax.Array, *parts: jax.Array) -> jax.Array:
    return gathered_product(_unpack(parts).forward, right)


def _on_cpu(right: jax.Array, *parts: jax.Array) -> jax.Array:
    left = _unpack(parts).forward
    right = right.astype(left.values.dtype)
    height, width = left.row_starts.shape[0] - 1, right.shape[0]
    if left.values.size == 0 or right.size < _NATIVE_WIDTH * width:
        return (
            _in_blocks(left, right) if left.values.size > _BLOCK else portable_product(left, right)
        )
    native = BCSR((left.values, left.columns, left.row_starts), shape=(height, width))
    return (native @ right.reshape(width, -1)).reshape(height, *right.shape[1:])


def _in_blocks(left: Rows, right: jax.Array) -> jax.Array:
    """The portable product, with the same sums in the same order."""

    def add(total: jax.Array, first: Any, size: int) -> jax.Array:
        values, rows, columns = (
            jax.lax.dynamic_slice_in_dim(part, first, size) for part in left[:3]
        )
        return total.at[rows].add(_terms(values, columns, right), indices_are_sorted=True)

    blocks, rest = divmod(left.values.size, _BLOCK)
    total = jnp.zeros((left.row_starts.shape[0] - 1, *right.shape[1:]), right.dtype)
    total = varying_like(total, right)
    total = jax.lax.fori_loop(0, blocks, lambda at, sums: add(sums, at * _BLOCK, _BLOCK), total)
    return add(total, blocks * _BLOCK, rest)


def _abstract(right: Any, *parts: Any) -> Any:
    """Its batch is spread over the devices as that of `right` is."""
    height = _unpack(parts).forward.row_starts.shape[0] - 1
    return right.update(shape=(height, *right.shape[1:]), dtype=parts[0].dtype, weak_type=False)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[jax.Array, Any]:
    right, left = primals[0], _unpack(primals[1:])
    right_change, value_change = tangents[:2]
    result = product(left, right)
    change = jnp.zeros_like(result)
    if not isinstance(right_change, ad.Zero):
        change = product(left, right_change)
    if not isinstance(value_change, ad.Zero):
        entries = portable_product(left.forward._replace(values=value_change), right)
        change = entries if isinstance(right_change, ad.Zero) else change + entries
    return result, change


def _transpose(cotangent: Any, right: Any, *parts: jax.Array) -> list[Any]:
    left = _unpack(parts)
    if isinstance(cotangent, ad.Zero):
        return [None] * (1 + len(parts))
    return [product(Matrix(left.backward, left.forward), cotangent), *[None] * len(parts)]


def _batch(
    _axis_data: Any, arguments: Sequence[jax.Array], axes: Sequence[Any]
) -> tuple[jax.Array, int | None]:
    if all(axis is None for axis in axes):
        return _product_p.bind(*arguments), None
    if any(axis is not None for axis in axes[1:]):
        return jax.vmap(_portable, in_axes=tuple(axes))(*arguments), 0
    right = jnp.moveaxis(arguments[0], axes[0], -1)
    return _product_p.bind(right, *arguments[1:]), right.ndim - 1


_product_p = Primitive("epijax_sparse_product")
_product_p.def_impl(jax.jit(_portable))
_product_p.def_abstract_eval(_abstract)
mlir.register_lowering(_product_p, mlir.lower_fun(_on_device, multiple_results=False))
mlir.register_lowering(_product_p, mlir.lower_fun(_on_cpu, multiple_results=False), platform="cpu")
ad.primitive_jvps[_product_p] = _jvp
ad.primitive_transposes[_product_p] = _transpose
batching.fancy_primitive_batchers[_product_p] = _batch
