"""Threshold noise in Numba, a draw at a time: the twin of `randomness.uniform` and `laws.offsets`.

A draw is a hash of a person and two words of a key. A kernel can therefore draw for any person in
any order, and gets the number that JAX would. A distribution is given by its index in
`laws.OF_KERNELS`.
"""

import math

import numpy as np

from epijax.base.randomness import FIRST_FACTOR, SECOND_FACTOR
from epijax.dynamics.protocol import ADOPT
from epijax.engine.kernels.compile import inner
from epijax.model import laws
from epijax.model.noise import chance_purpose
from epijax.model.streams import word_of

LOGISTIC = laws.OF_KERNELS.index(laws.LOGISTIC)
EXPONENTIAL = laws.OF_KERNELS.index(laws.EXPONENTIAL)
UNIFORM = laws.OF_KERNELS.index(laws.UNIFORM)
_CHANCE_TO_ADOPT = word_of(chance_purpose(ADOPT))
_ROOT_OF_HALF = np.float32(0.5**0.5).view(np.int32)
_MANTISSA_BITS = np.int32(23)
_NEWTON_STEPS = 5


@inner
def uniform(who: np.uint32, first_word: np.uint32, second_word: np.uint32) -> np.float32:
    """A person's uniform draw: the middle of one of 2**23 equal intervals of (0, 1)."""
    interval = np.int32(_scramble(who, first_word, second_word) >> np.uint32(9))
    return (np.float32(interval) + np.float32(0.5)) * np.float32(2.0**-23)


@inner
def words_of_step(key: np.ndarray, step: int) -> tuple[np.uint32, np.uint32]:
    """From a (4,) key, the words of the chance to adopt at a step, as in `named_uniforms`."""
    first = _scramble(np.uint32(step), key[0], np.uint32(key[1] ^ _CHANCE_TO_ADOPT))
    second = _scramble(np.uint32(step), np.uint32(key[2] ^ _CHANCE_TO_ADOPT), key[3])
    return first, second


@inner
def logistic_quantile(chance: np.float32) -> np.float32:
    """The log odds."""
    return _log(chance / (np.float32(1) - chance))


@inner
def exponential_quantile(chance: np.float32) -> np.float32:
    return -_log(np.float32(1) - chance)


@inner
def quantile(distribution: int, chance: np.float32) -> float:
    """The offset at scale 1 below which this part of the distribution lies."""
    if distribution == LOGISTIC:
        return float(logistic_quantile(chance))
    if distribution == EXPONENTIAL:
        return float(exponential_quantile(chance))
    if distribution == UNIFORM:
        return float(2.0 * chance - 1)

    # Newton's method on the log of the normal's tail, from a start that lies beyond the root.
    log_tail = math.log(min(1.0 * chance, 1.0 - chance))  # in float64
    distance = math.sqrt(-2 * log_tail)
    for _ in range(_NEWTON_STEPS):
        above = 0.5 * math.erfc(distance / math.sqrt(2))
        distance += (math.log(above) - log_tail) * above / _normal_density(distance)
    return distance if chance > 0.5 else -distance


@inner
def cdf_and_hazard(distribution: int, offset: float) -> tuple[float, float]:
    """For a symmetric one at scale 1: the chance F of lying below, and the density over 1 - F."""
    if distribution == LOGISTIC:
        below = 1 / (1 + math.exp(-offset))
        return below, below
    if distribution == UNIFORM:
        below = min(max((offset + 1) / 2, 0.0), 1.0)
        hazard = 1 / (1 - offset) if abs(offset) < 1 else 0.0
        return below, hazard
    above = 0.5 * math.erfc(offset / math.sqrt(2))
    hazard = _normal_density(offset) / above if above > 0 else 0.0
    return 1 - above, hazard


@inner
def _normal_density(value: float) -> float:
    return math.exp(-value * value / 2) / math.sqrt(2 * math.pi)


@inner
def _log(value: np.float32) -> np.float32:
    """The logarithm of a positive number, to float32's precision.

    Unlike `math.log`, a loop that calls it becomes vector instructions. It writes the value as
    2**e * m with m near 1, and sums the series of log(m) = 2 artanh((m - 1) / (m + 1)).
    """
    bits = np.float32(value).view(np.int32)
    exponent = np.int32(np.int32(bits - _ROOT_OF_HALF) >> _MANTISSA_BITS)
    mantissa = np.int32(bits - np.int32(exponent << _MANTISSA_BITS)).view(np.float32)
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    square = ratio * ratio
    series = np.float32(2 / 7) + square * np.float32(2 / 9)
    series = np.float32(2 / 5) + square * series
    series = np.float32(2 / 3) + square * series
    series = np.float32(2) + square * series
    return np.float32(exponent) * np.float32(math.log(2)) + ratio * series


@inner
def _scramble(counter: np.uint32, first_word: np.uint32, second_word: np.uint32) -> np.uint32:
    return _mix(np.uint32(_mix(np.uint32(counter ^ first_word)) ^ second_word))


@inner
def _mix(word: np.uint32) -> np.uint32:
    """`randomness.mix`. Without the casts Numba widens each product, which halves the speed."""
    word = np.uint32(np.uint32(word ^ (word >> np.uint32(16))) * FIRST_FACTOR)
    word = np.uint32(np.uint32(word ^ (word >> np.uint32(15))) * SECOND_FACTOR)
    return np.uint32(word ^ (word >> np.uint32(15)))
