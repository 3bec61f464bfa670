"""Thresholds and seeds that are drawn afresh for each replicate of a sweep."""

import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base import randomness
from epijax.base.checks import NON_NEGATIVE, one_number, span, whole_number
from epijax.base.cores import devices
from epijax.base.pytree import assign
from epijax.engine.draws import RandomSeed, entropy_of, holds_seed, is_given, key_words
from epijax.errors import InputError, warn
from epijax.model.laws import offsets
from epijax.model.parameters import ParameterPath
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario

RESISTIVITY = ParameterPath("resistivity", None)
SEEDS = ParameterPath("seeds", None)


@dataclass(frozen=True, init=False)
class Replicates:
    """Repeats each scenario of a sweep with drawn thresholds or seeds, along `replicate`.

    Replicate i has the same draws at every point of the design, so differences between points are
    paired. They depend on `random_seed` and i alone, and are made one chunk at a time. A random
    rule is drawn afresh for each replicate too. If that is all you want, give only the count.

    Args:
        count: The number of replicates.
        resistivity: A (low, high), from which each person's threshold is drawn uniformly. By
            default the scenario's thresholds are kept.
        noise: In place of `resistivity`, the scale of a logistic error that is added to the
            scenario's own thresholds. The policy sees the result. That is kept above 0, and at most
            1 if it is a share. A resistivity of 0 stays 0.
        seeds: The number of people who are drawn as seeds, in place of the scenario's. By default
            the scenario's seeds are kept.
        random_seed: Seeds the draws: an integer or a JAX key. If it is left at 0, the `random_seed`
            of the sweep and that of the rule are used.

    >>> import epijax as ej
    >>> result = ej.sweep(ej.datasets.electric_cars(), {}, replicates=ej.Replicates(8, seeds=17))
    >>> dict(result.sizes)
    {'replicate': 8}
    """

    count: int
    resistivity: tuple[float, float] | None
    noise: float | None
    seeds: int | None
    entropy: tuple[int, ...]

    def __init__(
        self,
        count: int,
        *,
        resistivity: tuple[float, float] | None = None,
        noise: float | None = None,
        seeds: int | None = None,
        random_seed: RandomSeed = 0,
    ) -> None:
        if resistivity is not None:
            resistivity = span("resistivity", resistivity, NON_NEGATIVE)
            if noise is not None:
                raise InputError("resistivity and noise both draw the thresholds. Give one.")
        assign(
            self,
            count=whole_number("count", count, 1),
            resistivity=resistivity,
            noise=None if noise is None else one_number("noise", noise),
            seeds=None if seeds is None else whole_number("seeds", seeds, 1),
            entropy=entropy_of(random_seed),
        )

    def with_seeds_of(self, random_seed: RandomSeed, rule: Rule | None) -> "Replicates":
        """These replicates in a sweep of this seed and rule. A seed of their own comes first."""
        if self.entropy == entropy_of(0):
            return assign(copy.copy(self), entropy=entropy_of(random_seed, rule))
        for owner, has_seed in ("sweep", is_given(random_seed)), ("rule", holds_seed(rule)):
            if has_seed:
                warn(
                    f"The {owner}'s random_seed changes no replicate, as Replicates has a seed of "
                    "its own. Give the seed to Replicates alone."
                )
        return self

    def extremes(self, scenario: Scenario) -> dict[ParameterPath, np.ndarray]:
        """The least and the greatest value that each drawn path can take."""
        if self.count > 2**32:
            raise InputError(f"count is {self.count:,}. Give at most {2**32:,} replicates.")
        if self.seeds is not None and self.seeds > scenario.people:
            raise InputError(
                f"seeds is {self.seeds:,}. Give at most {scenario.people:,}, everyone."
            )
        extremes = {}
        if self.seeds:
            extremes[SEEDS] = np.array([0.0, 1.0])
        if self.resistivity or self.noise:
            extremes[RESISTIVITY] = np.array(self.resistivity or (0, 1), float)
        return extremes

    def keys(self, indices: np.ndarray) -> np.ndarray:
        """(4, len(indices)) a pair of keys for the thresholds, and one for the seeds."""
        return key_words(self.entropy, indices)

    def draw(
        self, scenario: Scenario, indices: np.ndarray, highest: float = 1
    ) -> dict[ParameterPath, Any]:
        """(people, len(indices)) values for each drawn path. Noise lifts none past `highest`."""
        drawn: dict[ParameterPath, Any] = {}
        if self.resistivity or self.noise:
            drawn[RESISTIVITY] = _resistivity(
                self.keys(indices), scenario.resistivity, self.resistivity, self.noise, highest
            )
        if self.seeds is not None and devices()[0].platform != "cpu":
            drawn[SEEDS] = lowest_draws(self.keys(indices), scenario.people, self.seeds)
        elif self.seeds is not None:
            drawn[SEEDS] = np.zeros((scenario.people, len(indices)), jnp.result_type(float))
            drawn[SEEDS][self.drawn_seeds(scenario.people, indices).T, np.arange(len(indices))] = 1
        return drawn

    def drawn_seeds(self, people: int, indices: np.ndarray) -> np.ndarray:
        """(len(indices), seeds) the people whose draws are the lowest."""
        everyone = np.arange(people, dtype=np.uint32)
        keys = self.keys(indices)[2:]
        count = self.seeds or 0
        rows = [
            randomness.scramble(everyone, *pair).argpartition(count - 1)[:count].astype(np.uint32)
            for pair in keys.T
        ]
        return np.array(rows)


@partial(jax.jit, static_argnums=1)
def lowest_draws(keys: jax.Array, people: int, count: int) -> jax.Array:
    """(people, scenarios) `drawn_seeds` as 0 and 1, by bisection, which stores nothing."""
    everyone = jnp.arange(people, dtype=jnp.uint32)[:, None]

    def up_to(limit: jax.Array) -> jax.Array:
        return randomness.scramble(everyone, keys[2:3], keys[3:]) <= limit[None]

    def lowered(bit: jax.Array, limit: jax.Array) -> jax.Array:
        lower = limit ^ (jnp.uint32(2**31) >> bit.astype(jnp.uint32))
        return jnp.where(up_to(lower).sum(axis=0) >= count, lower, limit)

    return up_to(jax.lax.fori_loop(0, 32, lowered, ~jnp.zeros_like(keys[0]))).astype(float)


@jax.jit
def _resistivity(
    keys: jax.Array,
    present: jax.Array,
    ends: tuple[float, float] | None,
    noise: float,
    highest: float,
) -> jax.Array:
    """(people, scenarios) uniform between the `ends`, or else the `present` ones with noise."""
    everyone = jnp.arange(len(present), dtype=jnp.uint32)[:, None]
    words = randomness.scramble(everyone, keys[:1], keys[1:2])
    uniform = randomness.uniform(words).astype(jnp.result_type(float))
    if ends is not None:
        return ends[0] + (ends[1] - ends[0]) * uniform
    moved = present[:, None] + offsets(uniform, noise)
    kept = jnp.clip(moved, randomness.LEAST_RESISTIVITY, highest)
    return jnp.where(present[:, None] > 0, kept, 0)
