"""Independent tries along ties, of which one success is enough."""

import math

import jax
import jax.numpy as jnp

from epijax.dynamics.protocol import DynamicsView

# The hazard of a try that cannot fail. It is finite, and past any draw: those are at most 17. Even
# float64 rounds the chance that follows from it to 1.
_SURE = 40.0


def hazard_of(chance: jax.Array) -> jax.Array:
    """-log(1 - min(1, chance)). The hazards of independent tries add up."""
    is_sure = chance >= 1
    return jnp.where(is_sure, _SURE, -jnp.log1p(-jnp.where(is_sure, 0, chance)))


def inward_hazard_of(chance: jax.Array) -> jax.Array:
    """`hazard_of`, with a derivative at a chance of 1 under which exp(-hazard) has the true one."""
    return hazard_of(chance) + jnp.where(chance == 1, math.exp(_SURE) * (chance - 1), 0)


def chance_of_any(view: DynamicsView, *tries: tuple[jax.Array, jax.Array]) -> jax.Array:
    """(people,) the chance that at least one of a person's speakers gets through to them.

    Args:
        view: The step.
        tries: Pairs of a (ties,) chance that a try succeeds, which is capped at 1, and (people,)
            who makes such tries. No speaker may be among those of two pairs.
    """
    scenario = view.scenario
    if view.is_relaxed:  # each speaker tries with a chance, which no sum over speakers can express
        along_tie = jnp.zeros(scenario.ties)
        for chance, who in tries:
            along_tie += jnp.where(chance < 1, chance, 1) * who[scenario.speakers]
        return -jnp.expm1(
            -scenario.sum_over_speakers(hazard_of(along_tie), jnp.ones(scenario.people))
        )
    hazard = sum(scenario.sum_over_speakers(inward_hazard_of(chance), who) for chance, who in tries)
    # The derivative of `expm1` is rounded to 0 long before that of `exp` is.
    return jnp.where(hazard < _SURE / 2, -jnp.expm1(-hazard), 1 - jnp.exp(-hazard))


def for_each_tie(number: jax.Array | float, listeners: jax.Array) -> jax.Array:
    """A number that is shared, or else the (ties,) number of each tie's listener."""
    return jnp.asarray(number)[listeners] if jnp.ndim(number) else jnp.asarray(number)
