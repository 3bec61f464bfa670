"""Who hears whom, indexed so that no parameter of a person or group enters the matrix.

Credibility depends only on the speaker and on the groups that speaker and listener share. Each
such pair that occurs is a *channel*: one column of the matrix, whose rows are the listeners.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import coo_array, csgraph

from epijax.errors import InputError, warn
from epijax.model import sparse

# Float32 sums of this many terms stay within the tolerance for ties, and longer ones may not.
_LONGEST_SUM, _PIECE = 1000, 200


class Network(NamedTuple):
    """The ties in the order given, and their index."""

    speakers: jax.Array  # (ties,)
    listeners: jax.Array  # (ties,)
    reverse: jax.Array  # (ties,): the tie that runs the other way, or -1
    component: jax.Array  # (people,): the strongly connected component


class Channels(NamedTuple):
    """The columns of the matrix for one assignment of people to groups."""

    speaker: jax.Array  # (channels,)
    shared: jax.Array  # (groups, channels): whether the listeners are in the speaker's group too
    pattern: sparse.Pattern  # people by channels, with an entry per tie
    # With a hub, the rows of `pattern` are pieces of listeners, and this is people by pieces.
    pieces: sparse.Pattern | None = None

    def matrices(self, values: jax.Array) -> tuple[sparse.Matrix, ...]:
        """The factors of the matrix with these values per tie, the first to apply first."""
        ties = sparse.matrix(self.pattern, values)
        if self.pieces is None:
            return (ties,)
        return ties, sparse.matrix(
            self.pieces, jnp.ones_like(self.pieces.forward.rows, values.dtype)
        )


def build_network(speakers: np.ndarray, listeners: np.ndarray, people: int) -> Network:
    """Store ties that `distinct_ties` has cleaned."""
    strong = components(speakers, listeners, people, "strong")
    parts = speakers, listeners, _reverse(speakers, listeners), strong
    return Network(*(jnp.asarray(part, np.int32) for part in parts))


def _reverse(speakers: np.ndarray, listeners: np.ndarray) -> np.ndarray:
    pair = np.minimum(speakers, listeners).astype(np.int64) << 32 | np.maximum(speakers, listeners)
    order = np.argsort(pair)
    pair = pair[order]
    mutual = np.flatnonzero(pair[1:] == pair[:-1])
    reverse = np.full(len(pair), -1, np.int32)
    reverse[order[mutual]], reverse[order[mutual + 1]] = order[mutual + 1], order[mutual]
    return reverse


def components(
    speakers: np.ndarray, listeners: np.ndarray, people: int, connection: str
) -> np.ndarray:
    """Number each person's "weak" or "strong" connected component."""
    ties = coo_array((np.ones(len(speakers), bool), (speakers, listeners)), shape=(people, people))
    return csgraph.connected_components(ties, connection=connection)[1]


def build_channels(speakers: np.ndarray, listeners: np.ndarray, membership: np.ndarray) -> Channels:
    """Find the channels for a (groups, people) membership table."""
    people = membership.shape[1]
    channel = _renumbered(speakers)
    for members in membership:
        channel = _renumbered(2 * channel + (members[speakers] & members[listeners]))
    example = np.empty(channel.max(initial=-1) + 1, np.int32)
    example[channel] = np.arange(len(channel), dtype=np.int32)

    capacity = _capacity(np.bincount(speakers, minlength=people), membership.sum(axis=0))
    padding = (0, capacity - len(example))
    shared = membership[:, speakers[example]] & membership[:, listeners[example]]
    row, owner = _pieces(listeners, people)
    pieces = np.arange(len(owner))
    return Channels(
        speaker=jnp.asarray(np.pad(speakers[example], padding).astype(np.int32)),
        shared=jnp.asarray(np.pad(shared, ((0, 0), padding))),
        pattern=sparse.pattern(row, channel, (len(owner), capacity)),
        pieces=sparse.pattern(owner, pieces, (people, len(owner))) if len(owner) > people else None,
    )


def _renumbered(keys: np.ndarray) -> np.ndarray:
    """Each key's rank among the distinct ones, without a sort."""
    occurs = np.zeros(keys.max(initial=-1) + 1, bool)
    occurs[keys] = True
    return (np.cumsum(occurs, dtype=np.int32) - 1)[keys]


def _pieces(listeners: np.ndarray, people: int) -> tuple[np.ndarray, np.ndarray]:
    """Each tie's row, and each row's listener. A hub has several rows, so that sums stay short."""
    heard = np.bincount(listeners, minlength=people)
    if heard.max(initial=0) <= _LONGEST_SUM:
        return listeners, np.arange(people)
    counts = np.where(heard > _LONGEST_SUM, np.minimum(heard // _PIECE, np.sqrt(heard)), 1).astype(
        int
    )
    order, rank = np.argsort(listeners, kind="stable"), np.empty(len(listeners), int)
    rank[order] = np.arange(len(listeners)) - (np.cumsum(heard) - heard)[listeners[order]]
    row = (np.cumsum(counts) - counts)[listeners] + rank * counts[listeners] // heard[listeners]
    return row, np.repeat(np.arange(people), counts)


def _capacity(audience: np.ndarray, group_count: np.ndarray) -> int:
    """The most channels under any shuffle of the group labels, so that none changes a shape.

    A speaker in k groups has at most 2**k channels, and at most one per listener.
    """
    subsets = 2 ** np.minimum(np.sort(group_count), 40).astype(np.int64)
    return max(int(np.minimum(np.sort(audience), subsets).sum()), 1)


def distinct_ties(
    speakers: np.ndarray,
    listeners: np.ndarray,
    values: Mapping[str, jax.Array | np.ndarray],
    *,
    directed: bool,
    describe: Callable[[int], str],
) -> np.ndarray:
    """The positions of the ties to keep: no self-loops, and the first of any repeats.

    Warns about what it leaves out, and refuses repeats that disagree in one of `values`.
    """
    kept = without_loops(speakers, listeners, describe)
    if len(kept) == len(speakers) and not _has_repeats(speakers, listeners, directed):
        return kept
    original = first_listings(speakers, listeners, kept, directed)
    repeats, originals = kept[original != kept], original[original != kept]
    if repeats.size == 0:
        return kept
    for name, value in values.items():
        check_repeats_agree(name, value, repeats, originals, directed, describe)
    warn(f"Counted {repeats.size:,} repeated tie(s) once; the first is {describe(repeats[0])}.")
    return kept[original == kept]


def without_loops(
    speakers: np.ndarray, listeners: np.ndarray, describe: Callable[[int], str]
) -> np.ndarray:
    """The positions of the ties between two people. It warns of any others."""
    loops = np.flatnonzero(speakers == listeners)
    if loops.size:
        warn(
            f"Dropped {loops.size:,} self-loop(s), as nobody persuades themselves; "
            f"the first is {describe(loops[0])}."
        )
    return np.flatnonzero(speakers != listeners)


def first_listings(
    speakers: np.ndarray, listeners: np.ndarray, kept: np.ndarray, directed: bool
) -> np.ndarray:
    """For each of the positions `kept`, the first of them that has the same two people."""
    ends = speakers[kept].astype(np.int64), listeners[kept].astype(np.int64)
    first, second = ends if directed else (np.minimum(*ends), np.maximum(*ends))
    _, earliest, inverse = np.unique(first << 32 | second, return_index=True, return_inverse=True)
    return kept[earliest][inverse]


def check_repeats_agree(
    name: str,
    value: jax.Array | np.ndarray,
    repeats: np.ndarray,
    originals: np.ndarray,
    directed: bool,
    describe: Callable[[int], str],
) -> None:
    """Refuse a value per tie that differs between a repeat and its original, or that might."""
    if isinstance(value, jax.core.Tracer):
        raise InputError(
            f"{name} is traced, and {describe(repeats[0])} repeats an earlier tie. "
            "List each tie once."
        )
    clashes = np.flatnonzero(np.asarray(value)[repeats] != np.asarray(value)[originals])
    if clashes.size:
        raise InputError(
            f"The tie {describe(repeats[clashes[0]])} repeats "
            f"{describe(originals[clashes[0]])} with another {name}. List each tie once"
            + ("." if directed else ", or make the network directed.")
        )


def _has_repeats(speakers: np.ndarray, listeners: np.ndarray, directed: bool) -> bool:
    """In a fraction of the memory that it takes to find them."""
    keys = (speakers if directed else np.minimum(speakers, listeners)).astype(np.int64)
    keys <<= 32
    keys |= listeners if directed else np.maximum(speakers, listeners)
    keys.sort()
    return bool((keys[1:] == keys[:-1]).any())
