"""The exact rule under one draw of threshold noise, which the policy does not see."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from epijax.model.rules import RuleView
from epijax.model.scenario import Scenario

# Stands for an open end. An infinite one would make the gradients NaN.
_FAR = 1e4


class Bracket(NamedTuple):
    """The (people,) offsets, above `low` and up to `high`, that would have given the same run."""

    low: jax.Array
    high: jax.Array


class Noisy(NamedTuple):
    """Adopt once some adopter is heard and share - resistivity >= offset, or at resistivity 0."""

    offsets: jax.Array

    def init(self, scenario: Scenario) -> Bracket:
        return Bracket(jnp.full_like(scenario.seeds, -_FAR), jnp.full_like(scenario.seeds, _FAR))

    def step(self, state: Bracket, view: RuleView) -> tuple[jax.Array, Bracket]:
        lead, certain = view.share - view.resistivity, view.resistivity <= 0
        deciding = (view.adoption < 1) & (view.share > 0) & ~certain
        adopts = deciding & (lead >= self.offsets)
        low = jnp.where(deciding & ~adopts & (lead >= state.low), lead, state.low)
        bracket = Bracket(low, jnp.where(adopts, lead, state.high))
        return jnp.where(adopts | certain, 1, view.adoption), bracket


def log_probability(bracket: Bracket, noise: float) -> jax.Array:
    """log(sigmoid(high / noise) - sigmoid(low / noise)), without the cancellation."""
    low, high = bracket
    width = jnp.log(-jnp.expm1((low - high) / noise))
    return jax.nn.log_sigmoid(high / noise) + jax.nn.log_sigmoid(-low / noise) + width
