"""The kinds of number that a fit has, and the scale on which each is searched for."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit, logit

from epijax.base.checks import DOMAINS, NON_NEGATIVE, POSITIVE, UNIT, Domain

# The log odds of a chance of 0. Infinite ones would give NaN when weighted by 0.
IMPOSSIBLE = -700.0
_LEAST_WEIGHT = 0.01  # of a relation. At 0, the share of those who have no other would jump.
_FURTHEST_NUMBER = 1e4  # of a dynamics, as a multiple of the one that was given


class Kind(NamedTuple):
    """How a number is fitted. All but `domain` are on the scale that `link` gives."""

    domain: Domain
    link: Callable[..., Any]
    inverse: Callable[..., Any]
    limits: tuple[float, float]  # of the search
    spread: float  # of the starts, and the size of a large step
    widest: float  # an interval that is wider does not identify it; for a chance, as a chance

    def is_identified(self, low: float, high: float) -> bool:
        """Whether an interval is narrow. A number that may be 0 is known, if it must be small."""
        if self.link is not np.log:
            low, high = np.clip(self.inverse([low, high]), self.domain.low, self.domain.high)
        return high - low < self.widest


def _same(value: Any) -> Any:
    return value


def _log_odds(chance: float) -> float:
    return float(np.clip(logit(chance), IMPOSSIBLE, -IMPOSSIBLE))


def _linear(domain: Domain, *, limits: tuple[float, float], spread: float, widest: float) -> Kind:
    return Kind(domain, _same, _same, limits, spread, widest)


def _ratio(*, limits: tuple[float, float], spread: float) -> Kind:
    low, high = np.log(limits)
    return Kind(POSITIVE, np.log, np.exp, (low, high), spread, widest=math.log(25))


FACTOR = _ratio(limits=(0.01, 100), spread=0.7)
NOISE = _ratio(limits=(0.002, 10), spread=0.5)
SOLIDARITY = _linear(Domain(), limits=(-10, 10), spread=0.7, widest=4)
THRESHOLD = _linear(Domain(), limits=(-10, 10), spread=0.25, widest=1)
THRESHOLD_SLOPE = _linear(Domain(), limits=(-5, 5), spread=0.05, widest=1)
THRESHOLD_RESPONSE = _linear(NON_NEGATIVE, limits=(0, 10), spread=0.1, widest=1)
HAZARD_SLOPE = _linear(NON_NEGATIVE, limits=(0, 50), spread=0.7, widest=4)
ODDS = _linear(Domain(), limits=(-8, 8), spread=0.3, widest=3)
ODDS_RESPONSE = _linear(NON_NEGATIVE, limits=(0, 20), spread=0.3, widest=3)
SPONTANEOUS = Kind(DOMAINS["rule.spontaneous"], _log_odds, expit, (-12, 5), spread=0.7, widest=0.5)
CHANCE = Kind(UNIT, _log_odds, expit, (-8, 8), spread=1.0, widest=0.5)


def relation_weight(count: int) -> Kind:
    """That of one among so many weights, whose mean is 1."""
    most = count - (count - 1) * _LEAST_WEIGHT
    return _linear(NON_NEGATIVE, limits=(_LEAST_WEIGHT, most), spread=0.3, widest=0.6 * count)


class Unknown(NamedTuple):
    """One place in the vector, which holds link(value * scale)."""

    name: str
    kind: Kind
    scale: float = 1.0  # such as a covariate's standard deviation
    guess: float = 0.0  # on the vector's scale

    @classmethod
    def near(cls, name: str, given: float, domain: Domain) -> "Unknown":
        """A number of a dynamics, of which we know only its range and one likely value."""
        if (domain.low, domain.high) == (0, 1):
            return cls(name, CHANCE, guess=float(np.clip(_log_odds(given), -4, 4)))
        size = abs(given) or 1.0
        low, high = np.clip([domain.low, domain.high], *_FURTHEST_NUMBER * size * np.r_[-1, 1])
        kind = _linear(domain, limits=(low / size, high / size), spread=0.4, widest=10)
        return cls(name, kind, scale=1 / size, guess=given / size)

    def value(self, linked: float) -> float:
        """As users see it. The open end of an interval becomes the end of the number's range."""
        if linked == IMPOSSIBLE:
            return 0.0
        domain = self.kind.domain
        return float(np.clip(self.kind.inverse(linked) / self.scale, domain.low, domain.high))

    def linked(self, value: float) -> float:
        return float(self.kind.link(value * self.scale))

    def traced(self, value: Any) -> jax.Array:
        """`linked` in JAX."""
        value = jnp.asarray(value) * self.scale
        if self.kind.link is _log_odds:
            is_inside = (value > 0) & (value < 1)
            log_odds = jax.scipy.special.logit(jnp.where(is_inside, value, 0.5))
            return jnp.where(is_inside, log_odds, jnp.where(value > 0, -IMPOSSIBLE, IMPOSSIBLE))
        return jnp.log(value) if self.kind.link is np.log else value
