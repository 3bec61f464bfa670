"""Read the ties and attributes of a NetworkX graph, or of index arrays."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.errors import InputError, suggest
from epijax.model.domains import numbers
from epijax.model.network import distinct_ties
from epijax.model.pytree import is_traced


class Ties(NamedTuple):
    """Distinct directed ties, with their "weight" and, if it was given, "credibility"."""

    speakers: np.ndarray
    listeners: np.ndarray
    values: dict[str, jax.Array]


def node_attribute(graph: Any, argument: str, attribute: str) -> list[Any]:
    """An attribute of every node."""
    records = [(f"node {label!r}", data) for label, data in graph.nodes(data=True)]
    return _attribute(records, argument, attribute)


def edge_attribute(graph: Any, argument: str, attribute: Any) -> list[Any] | None:
    """An attribute of every edge, or None if none is named."""
    if attribute is None:
        return None
    if not isinstance(attribute, str):
        raise InputError(f"{argument} is {attribute!r}. Give the name of an edge attribute.")
    records = [(f"edge {(y, x)!r}", data) for y, x, data in graph.edges(data=True)]
    return _attribute(records, argument, attribute)


def _attribute(records: list[tuple[str, dict]], argument: str, attribute: str) -> list[Any]:
    for place, data in records:
        if attribute not in data:
            raise InputError(
                f"{argument} names the attribute {attribute!r}, which {place} lacks. Set it "
                f"everywhere, or name another. {suggest(attribute, data) if data else ''}".strip()
            )
    return [data[attribute] for _, data in records]


def indices(name: str, given: Any, people: int) -> np.ndarray:
    """Positions of people, checked, because JAX would drop or wrap a bad one."""
    if isinstance(given, jax.Array) and is_traced(given):
        raise InputError(f"{name} is traced. Build the scenario outside jit, vmap and grad.")
    values = np.asarray(given)
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
        raise InputError(
            f"{name} has shape {values.shape} and type {values.dtype}. Give a row of integers."
        )
    outside = np.flatnonzero((values < 0) | (values >= people))
    if outside.size:
        raise InputError(
            f"{name} is {values[outside[0]]} at position {outside[0]}, but there are "
            f"{people:,} people. Give indices from 0 to {people - 1}."
        )
    return values.astype(np.int32)


def per_tie(name: str, given: Any, ties: int, describe: Callable[[int], str]) -> jax.Array:
    """One number, or one for each tie, as (ties,) floats."""
    values = numbers(
        name, given, locate=lambda at: f"for {describe(at)}" if at < ties else f"at position {at}"
    )
    if values.shape not in ((), (ties,)):
        raise InputError(
            f"{name} has shape {values.shape}. Give one number, or one for each of the "
            f"{ties:,} ties."
        )
    return jnp.broadcast_to(values, (ties,))


def clean_ties(
    speakers: np.ndarray,
    listeners: np.ndarray,
    given: dict[str, Any],
    *,
    labels: Sequence[Hashable],
    directed: bool,
) -> Ties:
    """Check the ties and their values. Undirected ties are followed by their reverses."""
    if len(speakers) != len(listeners):
        raise InputError(
            f"There are {len(speakers):,} speakers and {len(listeners):,} listeners. "
            "Give one of each per tie."
        )

    def describe(tie: int) -> str:
        return f"{labels[speakers[tie]]!r} {'->' if directed else '-'} {labels[listeners[tie]]!r}"

    with jax.ensure_compile_time_eval():
        values = {
            name: per_tie(name, value, len(speakers), describe)
            for name, value in given.items()
            if value is not None
        }
    kept = distinct_ties(speakers, listeners, values, directed=directed, describe=describe)
    starts, ends = speakers[kept], listeners[kept]
    if not directed:
        starts, ends, kept = np.r_[starts, ends], np.r_[ends, starts], np.r_[kept, kept]
    values = {name: _take(value, kept) for name, value in values.items()}
    return Ties(starts, ends, {"weight": numbers("weight", np.ones(len(kept))), **values})


def _take(values: jax.Array, positions: np.ndarray) -> jax.Array:
    # On the host where possible: JAX would compile a gather for every size of network.
    return values[positions] if is_traced(values) else jnp.asarray(np.asarray(values)[positions])
