"""Loops and primitives under `jax.shard_map`, or over a mesh of devices.

There an array's type says along which of the mesh's axes it varies, and a loop's state must have
the same type before and after a step. Without a mesh, nothing here changes a program.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")
Result = TypeVar("Result")


def varying_like(tree: T, *others: Any) -> T:
    """With each array on the current mesh, and varying wherever any of them or of `others` does."""
    if jax.sharding.get_abstract_mesh().empty:
        return tree
    axes = set().union(*map(_varying_axes, jax.tree.leaves((tree, others))))

    def cast(leaf: Any) -> jax.Array:
        # An array that was made before the mesh belongs to none, until an operation is applied.
        on_mesh = jnp.where(True, leaf, leaf)
        missing = tuple(sorted(axes - _varying_axes(on_mesh)))
        return jax.lax.pcast(on_mesh, missing, to="varying") if missing else on_mesh

    return jax.tree.map(cast, tree)


def on_any_mesh(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call it with arguments that all vary alike, and let the compiler place its arrays."""
    arguments = varying_like(arguments)
    if not jax.sharding.get_abstract_mesh().explicit_axes:
        return function(*arguments)
    return jax.sharding.auto_axes(function, out_sharding=jax.sharding.PartitionSpec())(*arguments)


def _varying_axes(leaf: Any) -> frozenset[Any]:
    return jax.typeof(leaf).manual_axis_type.varying
