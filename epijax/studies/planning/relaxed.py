"""A goal's value as a smooth function, for gradients."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from epijax.studies.planning.goal import Goal

# Maximin is the limit of isoelastic welfare, which at this aversion is within a few percent of it.
_MOST_AVERSION = 50.0


class RelaxedGoal(NamedTuple):
    """Only the rows that count."""

    portions: jax.Array  # (rows, people): 1 / size for the members
    log_weights: jax.Array
    target: jax.Array
    power: jax.Array

    def of(self, adoption: jax.Array) -> jax.Array:
        """The value of (people,) chances of adoption."""
        # Shifted, so that a group on its target stands at 1.
        shift = jnp.where(self.target.any(), 1, 0)
        rates = (self.portions * adoption[None]).sum(axis=1) - self.target + shift
        logs = self.power * jnp.log(rates + 1e-3)
        return jnp.exp(jax.nn.logsumexp(logs + self.log_weights) / self.power) - shift - 1e-3


def relax(goal: Goal) -> RelaxedGoal:
    """The smooth form of a goal."""
    counted = goal.weights > 0
    target = 0 * goal.weights if goal.target is None else goal.target
    return RelaxedGoal(
        portions=jnp.asarray(goal.members[counted] / goal.sizes[counted, None]),
        log_weights=jnp.log(goal.weights[counted]),
        target=jnp.asarray(target[counted]),
        power=jnp.asarray(1 - min(goal.aversion, _MOST_AVERSION) or 0.01),
    )
