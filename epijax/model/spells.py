"""Relations, and ties that change, as one table of spells.

A tie is a speaker and a listener. A *spell* says that it holds in one relation from a first step to
a last, and a tie may have many. At step t, the tie's weight is multiplied by

    the sum over its spells that hold at t of: the spell's strength * its relation's weight
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.errors import InputError, warn
from epijax.model import sparse

NEVER = np.iinfo(np.int32).max - 1  # the last step of a spell that does not end


class SpellRows(NamedTuple):
    """Spells on the host. Each field has shape (spells,)."""

    tie: np.ndarray
    relation: np.ndarray  # its index; or the number of relations, for none and so a weight of 1
    strength: np.ndarray  # 1, unless the tie was listed with several weights
    first_step: np.ndarray
    last_step: np.ndarray

    @classmethod
    def lasting(cls, ties: np.ndarray, relations: int) -> "SpellRows":
        """Of ties that always hold, and are in none of so many relations."""
        ones = np.ones(len(ties), int)
        return cls(
            tie=ties,
            relation=relations * ones,
            strength=1.0 * ones,
            first_step=0 * ones,
            last_step=NEVER * ones,
        )

    def subset(self, kept: np.ndarray) -> "SpellRows":
        return SpellRows(*(field[kept] for field in self))

    def followed_by(self, others: "SpellRows") -> "SpellRows":
        return SpellRows(*map(np.concatenate, zip(self, others, strict=True)))


class Spells(NamedTuple):
    """The same in JAX, as a matrix of ties by relations that has an entry for each spell."""

    pattern: sparse.Pattern  # its last column is for spells in no relation
    strength: jax.Array
    first_step: jax.Array | None  # both are None if every spell always holds
    last_step: jax.Array | None

    @classmethod
    def of(cls, rows: SpellRows, ties: int, relations: int) -> "Spells":
        rows = rows.subset(np.argsort(rows.tie, kind="stable"))
        changes = (rows.first_step > 0).any() or (rows.last_step < NEVER).any()
        return cls(
            pattern=sparse.pattern(rows.tie, rows.relation, (ties, relations + 1)),
            strength=jnp.asarray(rows.strength.astype(jnp.result_type(float))),
            first_step=jnp.asarray(rows.first_step, np.int32) if changes else None,
            last_step=jnp.asarray(rows.last_step, np.int32) if changes else None,
        )

    def rows(self) -> SpellRows:
        """The inverse of `of`."""
        count = len(self.strength)
        return SpellRows(
            tie=np.asarray(self.pattern.forward.rows),
            relation=np.asarray(self.pattern.forward.columns),
            strength=np.asarray(self.strength),
            first_step=np.full(count, 0 if self.first_step is None else self.first_step),
            last_step=np.full(count, NEVER if self.last_step is None else self.last_step),
        )

    def during(self, first: Any, last: Any) -> "Spells":
        """Spells that always hold, each weakened to the part of these steps in which it did."""
        if self.first_step is None or self.last_step is None:
            return self
        overlap = jnp.minimum(self.last_step, last) - jnp.maximum(self.first_step, first) + 1
        part = jnp.maximum(overlap, 0) / (last - first + 1)
        return self._replace(strength=self.strength * part, first_step=None, last_step=None)

    def ever(self) -> "Spells":
        """As if every spell always held."""
        return self._replace(first_step=None, last_step=None)

    def tie_factors(self, relation_weights: jax.Array | None) -> jax.Array:
        """(ties,) what multiplies each tie's weight, as if every spell held."""
        in_none = jnp.ones(1, self.strength.dtype)
        weights = in_none if relation_weights is None else jnp.append(relation_weights, in_none)
        return sparse.product(sparse.matrix(self.pattern, self.strength), weights)


def without_overlaps(
    spells: SpellRows, row: np.ndarray, describe: Callable[[int], str]
) -> SpellRows:
    """Spells of which none overlaps another of its tie and relation, so that a repeat counts once.

    Args:
        spells: In any order.
        row: (spells,) where each one was listed.
        describe: Words such a row, for a message.
    """
    order = np.lexsort((spells.first_step, spells.relation, spells.tie))
    spells, row = spells.subset(order), row[order]
    is_new_kind = np.diff(spells.tie, prepend=-1) != 0
    is_new_kind |= np.diff(spells.relation, prepend=-1) != 0
    # Steps are counted on from one tie and relation to the next, so that one maximum serves all.
    origin = np.cumsum(is_new_kind) << 32
    last = origin + spells.last_step
    held_until = np.maximum.accumulate(last)
    holder = np.maximum.accumulate(np.where(last == held_until, np.arange(len(last)), 0))

    repeats = 1 + np.flatnonzero((origin + spells.first_step)[1:] <= held_until[:-1])
    if not repeats.size:
        return spells
    originals = holder[repeats - 1]
    clashes = np.flatnonzero(spells.strength[repeats] != spells.strength[originals])
    if clashes.size:
        raise InputError(
            f"The tie {describe(row[repeats[clashes[0]]])} repeats "
            f"{describe(row[originals[clashes[0]]])} with another weight, in the same relation and "
            "at the same step. List it once there."
        )
    warn(
        f"Counted {repeats.size:,} repeated tie(s) once; the first is {describe(row[repeats[0]])}."
    )
    first_step = spells.first_step.copy()
    first_step[repeats] = spells.last_step[originals] + 1
    return spells._replace(first_step=first_step).subset(first_step <= spells.last_step)
