"""People's labels as numbers, so that two scenarios can be matched by label under jit too."""

import zlib
from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Roster(NamedTuple):
    """Scenarios whose digests agree have the same people, and equal ranks are then one person."""

    rank: jax.Array  # (people,) the place of each label among the sorted ones
    digest: jax.Array  # () of the sorted labels, below 2**24 so that float32 holds it
    # (people,) each person's position when the run began, in a scenario in which one is resumed.
    first_position: jax.Array | None = None

    def draw_numbers(self) -> jax.Array:
        """(people,) of uint32: the number from which each person's random draws are hashed."""
        if self.first_position is None:
            return jnp.arange(len(self.rank), dtype=jnp.uint32)
        return self.first_position.astype(jnp.uint32)


def roster_of(labels: Sequence[Hashable]) -> Roster:
    """The roster of these labels, in node order."""
    if isinstance(labels, range):
        numbers = np.arange(labels.start, labels.stop, labels.step, dtype=np.int64)
    elif all(isinstance(label, int | Integral) and abs(label) < 2**63 for label in labels):
        numbers = np.array(labels, np.int64)
    else:
        return _roster_of_texts([str(label) for label in labels])
    order = np.argsort(numbers, kind="stable")
    return _roster(order, numbers[order].tobytes())


def _roster_of_texts(texts: list[str]) -> Roster:
    order = sorted(range(len(texts)), key=texts.__getitem__)
    in_order = "\0".join(texts[position] for position in order)
    return _roster(np.array(order), in_order.encode(errors="backslashreplace"))


def _roster(order: np.ndarray, sorted_labels: bytes) -> Roster:
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order), dtype=np.int32)
    digest = np.int32(zlib.crc32(sorted_labels) >> 8)
    with jax.ensure_compile_time_eval():
        return Roster(rank=jnp.asarray(rank), digest=jnp.asarray(digest))
