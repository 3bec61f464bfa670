"""A `vmap` that keeps the batch on the last axis throughout.

`jax.vmap` moves the batch to the front whenever a batched array meets an unbatched one, even in
`where(mask, 1, x)`, and XLA then transposes in memory at every step. Applying `jax.vmap` one
operation at a time, to operands that already agree, gives it no cause to.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Literal

# An operation missing here is still right, but may transpose.
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ELEMENTWISE = {
    "add",
    "sub",
    "mul",
    "div",
    "pow",
    "max",
    "min",
    "and",
    "or",
    "select_n",
    *_COMPARISONS,
}


class Batched(NamedTuple):
    """Marks an array whose last axis runs over the batch."""

    array: jax.Array


def is_batched(value: Any) -> bool:
    """Whether this is marked."""
    return isinstance(value, Batched)


def vmap_last(function: Callable[..., Any], *arguments: Any) -> Any:
    """Map over the `Batched` leaves of the arguments. Outputs that vary come back `Batched`."""
    leaves, structure = jax.tree.flatten(arguments, is_leaf=is_batched)
    batched = [leaf for leaf in leaves if is_batched(leaf)]

    def on_one(*slices: jax.Array) -> Any:
        remaining = iter(slices)
        filled = [next(remaining) if is_batched(leaf) else leaf for leaf in leaves]
        return function(*jax.tree.unflatten(structure, filled))

    shapes = [_type_of_one(array) for (array,) in batched]
    program, outputs = jax.make_jaxpr(on_one, return_shape=True)(*shapes)
    return jax.tree.unflatten(jax.tree.structure(outputs), _evaluate(program, batched))


def batch_all(tree: Any, size: int) -> Any:
    """Repeat every leaf that is not yet `Batched`."""
    return jax.tree.map(lambda leaf: _spread(leaf, None, size), tree, is_leaf=is_batched)


def arrays(tree: Any) -> Any:
    """Take the marks off a tree whose leaves are all `Batched`."""
    return jax.tree.map(lambda leaf: leaf.array, tree, is_leaf=is_batched)


def _type_of_one(array: jax.Array) -> jax.ShapeDtypeStruct:
    if jax.sharding.get_abstract_mesh().empty:
        return jax.ShapeDtypeStruct(array.shape[:-1], array.dtype)
    return jax.eval_shape(lambda whole: whole[..., 0], array)  # which keeps how it varies


def _spread(value: Any, shape: tuple[int, ...] | None, size: int) -> Batched:
    array = value.array if is_batched(value) else jnp.asarray(value)[..., None]
    return Batched(jnp.broadcast_to(array, (*(array.shape[:-1] if shape is None else shape), size)))


def _evaluate(closed: Any, arguments: Sequence[Any]) -> list[Any]:
    program = closed.jaxpr
    known = dict(
        zip([*program.constvars, *program.invars], [*closed.consts, *arguments], strict=True)
    )

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else known[atom]

    for equation in program.eqns:
        results = _apply(equation, [read(atom) for atom in equation.invars])
        known.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in program.outvars]


def _apply(equation: Any, operands: list[Any]) -> Sequence[Any]:
    primitive = equation.primitive

    def bind(*values: Any) -> Sequence[Any]:
        result = primitive.bind(*values, **primitive.get_bind_params(equation.params))
        return result if primitive.multiple_results else [result]

    sizes = [operand.array.shape[-1] for operand in operands if is_batched(operand)]
    if not sizes:
        return bind(*operands)
    if primitive.name == "jit":
        return _evaluate(equation.params["jaxpr"], operands)
    if primitive.name == "gather" and not is_batched(operands[1]):
        return [_gather_rows(operands[0].array, operands[1], equation)]

    if primitive.name in _ELEMENTWISE:
        shape = equation.outvars[0].aval.shape
        operands = [
            _spread(operand, shape, sizes[0]) if is_batched(operand) or atom.aval.shape else operand
            for operand, atom in zip(operands, equation.invars, strict=True)
        ]
    axes = tuple(-1 if is_batched(operand) else None for operand in operands)
    values = [operand.array if is_batched(operand) else operand for operand in operands]
    return [Batched(result) for result in jax.vmap(bind, axes, -1)(*values)]


def _gather_rows(array: jax.Array, indices: jax.Array, equation: Any) -> Batched:
    """Take the whole batch as part of each slice, where JAX's own rule moves it to the front."""
    options, axes = equation.params, equation.params["dimension_numbers"]
    last = equation.outvars[0].aval.ndim
    wider = {
        "dimension_numbers": axes._replace(offset_dims=(*axes.offset_dims, last)),
        "slice_sizes": (*options["slice_sizes"], array.shape[-1]),
    }
    return Batched(equation.primitive.bind(array, indices, **options | wider))
