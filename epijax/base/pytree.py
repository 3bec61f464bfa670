"""Frozen dataclasses as pytrees whose unflattening skips `__init__`.

Validation lives in `__init__`, and JAX unflattens gradients and placeholders that would fail it.
A field is a child unless its metadata is `STATIC` (part of the compiled program) or `HOST_ONLY`
(invisible to JAX, and None after a transformation).
"""

import dataclasses
import weakref
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")
Derived = TypeVar("Derived")

STATIC = {"role": "static"}
HOST_ONLY = {"role": "host"}


def assign(instance: T, **fields: Any) -> T:
    """Set fields of a frozen instance that is still being built."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def pytree(cls: type[T]) -> type[T]:
    """Register a frozen dataclass with JAX."""
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    children, static, host_only = (
        [field.name for field in fields if field.metadata.get("role") == role]
        for role in (None, "static", "host")
    )

    def flatten(instance: T) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        keyed = [(jax.tree_util.GetAttrKey(name), getattr(instance, name)) for name in children]
        return keyed, tuple(getattr(instance, name) for name in static)

    def unflatten(constants: tuple[Any, ...], values: Iterable[Any]) -> T:
        named = zip([*children, *static], [*values, *constants], strict=True)
        return assign(object.__new__(cls), **dict(named), **dict.fromkeys(host_only))

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    return cls


def remembered(function: Callable[[T], Derived]) -> Callable[[T], Derived]:
    """Keep the result for the latest frozen instance, as long as that lives.

    The result must not refer to the instance, which would then live until the next call.
    """
    latest = weakref.WeakKeyDictionary[T, Derived]()

    @wraps(function)
    def call(instance: T) -> Derived:
        result = latest.get(instance)
        if result is None:
            latest.clear()
            result = latest[instance] = function(instance)
        return result

    return call


def is_traced(tree: Any) -> bool:
    """Whether any leaf is a tracer, whose value cannot be inspected."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def in_current_precision(tree: T) -> T:
    """Cast float leaves to JAX's current default, whichever one they were built under."""

    def cast(leaf: Any) -> Any:
        is_float = jnp.issubdtype(getattr(leaf, "dtype", type(leaf)), jnp.floating)
        return jnp.asarray(leaf, jnp.result_type(float)) if is_float else leaf

    return jax.tree.map(cast, tree)


def parts_of(tree: Any, kind: type[T]) -> list[T]:
    """The outermost subtrees of this class, which may be the tree itself."""
    leaves = jax.tree.leaves(tree, is_leaf=lambda part: isinstance(part, kind))
    return [part for part in leaves if isinstance(part, kind)]


def map_parts(function: Callable[[T], Any], tree: Any, kind: type[T]) -> Any:
    """The tree with each of its `parts_of` this class replaced, or the same tree if it has none."""
    if not parts_of(tree, kind):
        return tree
    return jax.tree.map(
        lambda part: function(part) if isinstance(part, kind) else part,
        tree,
        is_leaf=lambda part: isinstance(part, kind),
    )
