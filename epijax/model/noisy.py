"""The exact rule under one draw of threshold noise, which the policy does not see."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from epijax.model.rules import RuleView
from epijax.model.scenario import Scenario

# Stands for an open end. An infinite one would make the gradients NaN.
FAR = 1e4


class Bracket(NamedTuple):
    """The (people,) offsets, above `low` and up to `high`, that would have given the same run."""

    low: jax.Array
    high: jax.Array


class Noisy(NamedTuple):
    """Adopt once some adopter is heard and share - resistivity - shift >= offset.

    Resistivity 0 adopts for certain, and everyone has adopted by their step `alone`.
    """

    offsets: Any = 0.0
    alone: Any = math.inf
    shift: Any = 0.0

    def init(self, scenario: Scenario) -> Bracket:
        return Bracket(jnp.full_like(scenario.seeds, -FAR), jnp.full_like(scenario.seeds, FAR))

    def step(self, state: Bracket, view: RuleView) -> tuple[jax.Array, Bracket]:
        lead, certain = view.share - view.resistivity - self.shift, view.resistivity <= 0
        deciding = (view.adoption < 1) & (view.share > 0) & ~certain
        adopts = deciding & (lead >= self.offsets)
        low = jnp.where(deciding & ~adopts & (lead >= state.low), lead, state.low)
        bracket = Bracket(low, jnp.where(adopts, lead, state.high))
        joins = adopts | certain | (self.alone <= view.step + 1)
        return jnp.where(joins, 1, view.adoption), bracket


def log_probability(bracket: Bracket, noise: Any) -> jax.Array:
    """log(sigmoid(high / noise) - sigmoid(low / noise)), without the cancellation."""
    low, high = bracket
    width = jnp.log(-jnp.expm1((low - high) / noise))
    return jax.nn.log_sigmoid(high / noise) + jax.nn.log_sigmoid(-low / noise) + width


def first_success(uniform: jax.Array, chance: jax.Array) -> jax.Array:
    """The step, from 1 on, at which a chance per step first comes up; infinite if it is 0."""
    steps = jnp.ceil(jnp.log(uniform) / jnp.log1p(-jnp.where(chance > 0, chance, 0.5)))
    return jnp.where(chance > 0, steps, jnp.inf)
