"""Whom a path of ties leads to from those with whom adoption can start."""

from typing import Any

import jax
import jax.numpy as jnp

from epijax.base.meshes import varying_like
from epijax.dynamics.wrapper import sources_of
from epijax.model import sparse
from epijax.model.credibility import tie_values
from epijax.model.scenario import Scenario, with_all_ties


@jax.jit
def reachable_under(scenario: Scenario, dynamics: Any, spontaneous: Any) -> jax.Array:
    """(people,) `theory.reachable`, for a dynamics and a spontaneous chance that may be None."""
    scenario = with_all_ties(scenario)
    component, people = scenario.network.component, scenario.people
    # A positive factor silences nobody, so a sweep over the bias computes this only once.
    audible = tie_values(scenario) > 0
    speaks = (
        jnp.ones(people, bool) if scenario.credibility is not None else scenario.reliability > 0
    )
    ties = scenario.channels.matrices(audible.astype(float))

    # A strong component without a silent tie is reached as a whole. That saves one pass over
    # the ties for every step of its diameter.
    home = component[scenario.listeners]
    silent = ~audible & (home == component[scenario.speakers])
    broken = jnp.zeros(people, bool).at[home].max(silent).at[component].max(~speaks)

    def widen(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        before = state[0]
        entered = jnp.zeros(people, bool).at[component].max(before)
        reached = before | (entered & ~broken)[component]
        heard = sparse.through(ties, (reached & speaks)[scenario.channels.speaker]) > 0
        return reached | heard, jnp.any(heard & ~reached)

    first = (scenario.seeds > 0) | sources_of(dynamics, scenario)
    first |= False if spontaneous is None else jnp.atleast_2d(spontaneous > 0).any(axis=0)
    start = varying_like((first, jnp.array(True)), scenario)
    return jax.lax.while_loop(lambda state: state[1], widen, start)[0]
