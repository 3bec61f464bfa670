"""Random numbers and random members of a set, for kernels that allocate nothing.

The numbers come from SplitMix64 (Steele, Lea and Flood, 2014), whose state is a single counter.
Each chain has a stream of its own, so threads share nothing.
"""

from typing import NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MIXER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MIXER = np.uint64(0x94D049BB133111EB)


def new_stream(generator: np.random.Generator) -> np.ndarray:
    """(1,) the state of a stream of random numbers."""
    return generator.integers(2**64, size=1, dtype=np.uint64)


@inner
def uniform(stream: np.ndarray) -> float:
    """The stream's next number, in [0, 1)."""
    stream[0] += _INCREMENT
    bits = stream[0]
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MIXER
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MIXER
    bits ^= bits >> np.uint64(31)
    return np.int64(bits >> np.uint64(11)) * 2.0**-53  # the 53 bits that a float holds


@inner
def between(stream: np.ndarray, low: float, high: float) -> float:
    """A uniform number in [low, high)."""
    return low + (high - low) * uniform(stream)


@inner
def below(stream: np.ndarray, count: int) -> int:
    """A uniform whole number from 0 to count - 1."""
    return int(uniform(stream) * count)


class PersonSet(NamedTuple):
    """A set of people in which adding, removing and drawing one take constant time."""

    order: np.ndarray  # (people,) everyone, with the members first
    place: np.ndarray  # (people,) where each person is in `order`
    size: np.ndarray  # (1,)


def person_set(is_member: np.ndarray) -> PersonSet:
    """The set of the people in a (people,) mask."""
    order = np.argsort(~is_member, kind="stable")
    return PersonSet(order=order, place=np.argsort(order), size=np.array([is_member.sum()]))


@inner
def set_membership(people: PersonSet, person: int, is_member: bool) -> None:
    """Add or remove someone, by a swap with whoever is next to the end of the members."""
    place = people.place[person]
    size = people.size[0]
    if is_member == (place < size):
        return
    edge = size if is_member else size - 1
    other = people.order[edge]
    people.order[edge], people.order[place] = person, other
    people.place[person], people.place[other] = edge, place
    people.size[0] = size + 1 if is_member else size - 1
