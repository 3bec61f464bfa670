"""A NumPy function as a JAX primitive, which works under `jit` and `vmap`.

A plain callback would do as much. A primitive can also be given a rule for its transpose, which
JAX needs to derive reverse mode from forward mode.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from epijax.base.interrupts import interruptible
from epijax.base.meshes import varying_like

Shape = tuple[int, ...]


def host_primitive(
    name: str,
    compute: Callable[..., Sequence[np.ndarray] | None],
    result_shapes: Callable[..., Sequence[Shape]],
) -> Primitive:
    """A primitive with a list of results, which have the dtype of its first operand.

    Args:
        name: What it is called in a jaxpr.
        compute: Takes the operands as NumPy arrays, and the primitive's options by keyword. If it
            returns None, every result is NaN: under `jit`, an invalid value cannot be refused.
        result_shapes: Takes the same arguments, but may read only the operands' shapes.
    """
    primitive = Primitive(name)
    primitive.multiple_results = True

    def result_types(*operands: Any, **options: Any) -> list[jax.core.ShapedArray]:
        shapes = result_shapes(*operands, **options)
        return [_like(operands[0], shape) for shape in shapes]

    def call(*operands: jax.Array, **options: Any) -> list[jax.Array]:
        types = result_types(*map(jax.typeof, operands), **options)
        results = _call_back(partial(compute, **options), operands, types)
        return varying_like(results, operands)

    primitive.def_impl(call)
    primitive.def_abstract_eval(result_types)
    mlir.register_lowering(primitive, mlir.lower_fun(call, multiple_results=True), cacheable=False)
    batching.fancy_primitive_batchers[primitive] = partial(_map_in_turn, primitive)
    return primitive


def _like(operand: Any, shape: Shape) -> jax.core.ShapedArray:
    """Its type in another shape, which under `shard_map` varies as the operand does."""
    whole = operand.sharding.update(spec=jax.sharding.PartitionSpec())
    return operand.update(shape=shape, sharding=whole, weak_type=False)


def _call_back(
    compute: Callable[..., Sequence[np.ndarray] | None],
    operands: Sequence[jax.Array],
    result_types: Sequence[jax.core.ShapedArray],
) -> list[jax.Array]:
    """`jax.pure_callback`, with each float64 sent as two uint32.

    JAX keeps its precision per thread, and the callback's thread might round float64 to float32.
    """
    operand_types = [(operand.dtype, operand.shape) for operand in operands]
    result_dtype = result_types[0].dtype
    is_float64 = result_dtype == np.float64

    def on_host(*sent: Any) -> list[np.ndarray]:
        arrays = [
            np.asarray(words).view(dtype).reshape(shape)
            for words, (dtype, shape) in zip(sent, operand_types, strict=True)
        ]
        results = compute(*arrays)
        if results is None:
            results = [np.full(result.shape, np.nan) for result in result_types]
        results = [np.array(result, result_dtype, order="C") for result in results]
        return [result[..., None].view(np.uint32) for result in results] if is_float64 else results

    expected = [jax.ShapeDtypeStruct(result.shape, result_dtype) for result in result_types]
    expected = [jax.eval_shape(_as_words, result) for result in expected]
    received = jax.pure_callback(interruptible(on_host), expected, *map(_as_words, operands))
    if is_float64:
        return [jax.lax.bitcast_convert_type(words, jnp.float64) for words in received]
    return received


def _as_words(array: jax.Array) -> jax.Array:
    return jax.lax.bitcast_convert_type(array, jnp.uint32) if array.dtype == np.float64 else array


def _map_in_turn(
    primitive: Primitive,
    _axis_data: Any,
    operands: Sequence[jax.Array],
    axes: Sequence[int | None],
    **options: Any,
) -> tuple[list[jax.Array], list[int | None]]:
    """The rule for `vmap`: one call after the other, as each may take all the cores."""
    mapped = {
        position: jnp.moveaxis(operands[position], axis, 0)
        for position, axis in enumerate(axes)
        if axis is not None
    }

    def call(slices: dict[int, jax.Array]) -> list[jax.Array]:
        chosen = [slices.get(position, shared) for position, shared in enumerate(operands)]
        return primitive.bind(*chosen, **options)

    if not mapped:
        results = call({})
        return results, [None] * len(results)
    results = jax.lax.map(call, mapped)
    return results, [0] * len(results)
