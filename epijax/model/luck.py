"""Uniform draws that are a hash of the replicate and the person.

Any one can be made without the others, in JAX, NumPy or Numba alike, so a small cascade draws only
for the people whom it meets. The hash is two rounds of xorshift and multiply, twice over.
"""

from typing import Any

import numpy as np

FIRST_FACTOR, SECOND_FACTOR = np.uint32(0x21F0AAAD), np.uint32(0x735A2D97)
# At 0, someone would adopt with no adopter in sight.
LEAST_RESISTIVITY = 1e-6


def mix(word: Any) -> Any:
    """A one-to-one scrambling of uint32 arrays."""
    word = (word ^ (word >> 16)) * FIRST_FACTOR
    word = (word ^ (word >> 15)) * SECOND_FACTOR
    return word ^ (word >> 15)


def scramble(counter: Any, first: Any, second: Any) -> Any:
    """One-to-one in the counter, for each pair of keys."""
    return mix(mix(counter ^ first) ^ second)


def uniform(words: Any) -> Any:
    """The middles of 2**23 equal intervals of (0, 1), which float32 holds exactly."""
    return ((words >> 9).astype(np.float32) + np.float32(0.5)) * np.float32(2.0**-23)
