"""The exact likelihood of adoption times.

With F(t) = sigmoid((share(t) - threshold) / noise) on the observed adopters, or 0 while none is
heard, e(t) the chance of spontaneous adoption at step t, and S(t) the product of 1 - e up to t,
someone who is no seed

    adopts at step t    with chance S(t-1) * (F(t-1) - F(t-2) + e(t) * (1 - F(t-1))),
    and not by step T   with chance S(T) * (1 - F(T-1)).
"""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from epijax.model.credibility import tie_weights
from epijax.model.laws import log_between
from epijax.model.noise import FAR
from epijax.model.scenario import Scenario
from epijax.studies.calibration.process import Process
from epijax.studies.calibration.survey import Survey


class Histories(NamedTuple):
    """What each person heard. Speakers in the same groups are of one kind, and are summed."""

    doubted: Any  # (groups, kinds, people): whether a group's factor acts on the kind
    shared: Any  # (groups, kinds, people): and whether the listener is in that group too
    heard: Any  # (3, kinds, people): fair attention to adopters by t-2, to those at t-1, and to all
    adopted: Any  # (people,)
    last: Any  # (people,) t, or T


class Listening:
    """Three sums per person and kind hold all that the likelihood needs of the network."""

    def __init__(self, scenario: Scenario, steps: int) -> None:
        self._steps, self._ends = (
            steps,
            (np.asarray(scenario.speakers), np.asarray(scenario.listeners)),
        )
        speakers, listeners = self._ends
        membership, acting = np.asarray(scenario.membership), _acting(scenario)
        kind = np.unique(acting, axis=1, return_inverse=True)[1].ravel()
        pairs = listeners.astype(np.int64) * scenario.people + kind[speakers]
        _, example, pair = np.unique(pairs, return_index=True, return_inverse=True)
        # Each listener numbers only the kinds that they hear, which are few even among many groups.
        hearer = listeners[example]
        place = np.arange(len(example)) - np.searchsorted(hearer, hearer)
        self._shape = place.max(initial=0) + 1, scenario.people
        self._cell = np.ravel_multi_index((place, hearer), self._shape)[pair]
        doubted = np.zeros((len(acting), *self._shape))
        doubted[:, place, hearer] = acting[:, speakers[example]]
        self._groups = doubted, doubted * membership[:, None]
        unbiased = scenario if scenario.credibility is not None else scenario.fair()
        self._attention = np.asarray(unbiased.tie_credibility(), float) * np.asarray(
            tie_weights(scenario), float
        )

    def to(self, times: np.ndarray) -> Histories:
        """The histories under these (people,) steps of adoption, which are infinite for never."""
        (speakers, listeners), last = self._ends, np.minimum(times, self._steps)
        lag, size = last[listeners] - times[speakers], np.prod(self._shape)
        sums = [
            np.bincount(self._cell, self._attention * among, size)
            for among in (lag >= 2, lag == 1, True)
        ]
        heard = np.reshape(sums, (3, *self._shape)).astype(float)
        return Histories(*self._groups, heard, np.isfinite(times), last.astype(np.int32))


def histories(survey: Survey) -> Histories:
    """Those that were observed."""
    return Listening(survey.scenario, survey.steps).to(cast(np.ndarray, survey.times))


def _acting(scenario: Scenario) -> np.ndarray:
    """(groups, people) on whom each factor acts."""
    is_spared = False if scenario.repaired is None else np.asarray(scenario.repaired)
    return np.asarray(scenario.membership) & ~np.array(
        is_spared | (scenario.credibility is not None)
    )


def log_likelihoods(process: Process, seen: Histories) -> jax.Array:
    """(people,) the log chance of each person's fate, given the others'. A seed's means nothing."""
    if process.trend is None:
        earlier = (seen.last - 1) * jax.nn.log_sigmoid(-process.log_odds)
    else:
        waits = jax.nn.log_sigmoid(-process.log_odds[None] - process.trend)
        earlier = jnp.where(jnp.arange(1, len(waits) + 1)[:, None] < seen.last[None], waits, 0).sum(
            axis=0
        )
    return earlier + last_terms(process, seen)


def last_terms(process: Process, seen: Histories) -> jax.Array:
    """The same without log S(t-1), which people with the same chances can share."""
    powers = seen.doubted - process.solidarity[:, None, None] * seen.shared
    belief = jnp.exp((process.log_factor[:, None, None] * powers).sum(axis=0))
    earlier, latest, total = (seen.heard * belief[None]).sum(axis=1)
    total = jnp.where(total > 0, total, 1)
    noise = jnp.exp(process.log_noise)
    low = jnp.where(earlier > 0, earlier / total - process.threshold, -FAR)
    high = (earlier + latest) / total - process.threshold

    odds, trend = process.log_odds, process.trend
    if trend is not None:
        odds += jnp.asarray(trend)[seen.last - 1, np.arange(trend.shape[1])]
    waits = jax.nn.log_sigmoid(-odds)
    unmoved = jnp.where(earlier + latest > 0, jax.nn.log_sigmoid(-high / noise), 0)
    rose, alone = (latest > 0) & (high > low), waits + odds + unmoved
    persuaded = log_between(jnp.where(rose, low, high - 1), high, noise)
    joins = jnp.where(rose, jnp.logaddexp(persuaded, alone), alone)
    return jnp.where(seen.adopted, joins, waits + unmoved)
