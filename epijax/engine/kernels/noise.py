"""Threshold noise in Numba, a draw at a time: the twin of `randomness.uniform` and `laws.offsets`.

A draw is a hash of a person and two words of a key. A kernel can therefore draw for any person in
any order, and gets the number that JAX would. A distribution is given by its index in `LAWS`; the
Beta distribution has no kernel.
"""

import math

import numpy as np

from epijax.base.randomness import FIRST_FACTOR, SECOND_FACTOR
from epijax.engine.kernels.compile import inner
from epijax.model.laws import LAWS, LOGISTIC, UNIFORM

_LOGISTIC = LAWS.index(LOGISTIC)
_UNIFORM = LAWS.index(UNIFORM)
_NEWTON_STEPS = 5


@inner
def uniform(who: np.uint32, first_word: np.uint32, second_word: np.uint32) -> np.float32:
    """A person's uniform draw: the middle of one of 2**23 equal intervals of (0, 1)."""
    word = _mix(np.uint32(who ^ first_word))
    word = _mix(np.uint32(word ^ second_word))
    interval = np.int32(word >> np.uint32(9))
    return (np.float32(interval) + np.float32(0.5)) * np.float32(2.0**-23)


@inner
def logistic_quantile(chance: np.float32) -> float:
    """The log odds, in float32."""
    return math.log(chance / (np.float32(1) - chance))


@inner
def quantile(distribution: int, chance: np.float32) -> float:
    """The offset at scale 1 below which this part of the distribution lies."""
    if distribution == _LOGISTIC:
        return logistic_quantile(chance)
    if distribution == _UNIFORM:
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
    """At scale 1: the chance F of lying below this offset, and the density divided by 1 - F."""
    if distribution == _LOGISTIC:
        below = 1 / (1 + math.exp(-offset))
        return below, below
    if distribution == _UNIFORM:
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
def _mix(word: np.uint32) -> np.uint32:
    """`randomness.mix`. Without the casts Numba widens each product, which halves the speed."""
    word = np.uint32(np.uint32(word ^ (word >> np.uint32(16))) * FIRST_FACTOR)
    word = np.uint32(np.uint32(word ^ (word >> np.uint32(15))) * SECOND_FACTOR)
    return np.uint32(word ^ (word >> np.uint32(15)))
