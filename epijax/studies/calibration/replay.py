"""The likelihood of adoption times under any dynamics whose one decision is to adopt.

The dynamics is shown the observed adopters at each step, and says what chance it gave to the rest.
Chances are held as hazards, -log(1 - chance), since those of independent causes add up.
"""

from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp

from epijax.base.pytree import in_current_precision
from epijax.dynamics import Margin
from epijax.dynamics.protocol import ADOPT
from epijax.dynamics.tries import hazard_of
from epijax.model.credibility import attention, lasting_attention
from epijax.model.deciders import dynamics_view
from epijax.model.noise import Sampled
from epijax.model.rules import RuleView
from epijax.model.setup import Setup


class Replay(NamedTuple):
    """Both fields are (steps, people), where row t is about adopting at step t + 1."""

    hazard: jax.Array  # of being prompted by the dynamics, for someone who has yet to adopt
    is_explained: jax.Array  # whether the decision to adopt is all that there is to see


@partial(jax.jit, static_argnums=2)
def replay(setup: Setup, times: Any, steps: int) -> Replay:
    """For a `Sampled` rule, and (people,) steps of adoption that are infinite for never."""
    scenario, rule = in_current_precision((setup.scenario, cast(Sampled, setup.rule)))
    dynamics = rule.dynamics
    lasting = lasting_attention(scenario)

    def at_step(carry: tuple[Any, jax.Array], step: jax.Array) -> tuple[Any, Replay]:
        state, held_out_against = carry
        adoption = jnp.where(times <= step, 1.0, 0.0)
        adopts = jnp.where(times == step + 1, 1.0, 0.0)
        network = lasting or attention(scenario.at_step(step))
        heard = RuleView(
            step=step,
            adoption=adoption,
            resistivity=scenario.resistivity,
            share=network.share(adoption),
            weighted_count=network.heard(adoption),
            exposure=network.exposure(adoption),
            scenario=scenario.at_step(step),
        )
        view = dynamics_view(heard, is_relaxed=False)
        decisions = dynamics.decisions(state, view)
        decision = decisions[ADOPT]
        decides = (adoption < 1) & (decision.faces > 0)
        if isinstance(decision, Margin):
            # A threshold is drawn once, so only a lead above all earlier ones can persuade.
            lead = (decision.value - decision.threshold - rule.shift) / rule.temperature
            so_far = jax.nn.softplus(jnp.where(decides, lead, 0))
            hazard = jnp.where(decides & (so_far > held_out_against), so_far - held_out_against, 0)
            held_out_against = jnp.where(hazard > 0, so_far, held_out_against)
        else:
            hazard = hazard_of(jnp.where(decides, decision.chance, 0))
        taken = dict.fromkeys(decisions, 0 * adopts) | {ADOPT: adopts}
        next_adoption, state = dynamics.update(state, taken, view)
        is_open = (adoption == 1) | (decision.done == 0)
        is_explained = (len(decisions) == 1) & is_open & (next_adoption == adoption + adopts)
        return (state, held_out_against), Replay(hazard=hazard, is_explained=is_explained)

    first = dynamics.init(scenario.at_step(0)), jnp.zeros(scenario.people)
    return jax.lax.scan(at_step, first, jnp.arange(steps))[1]


@partial(jax.jit, static_argnums=3)
def log_likelihoods(setup: Setup, times: Any, counted: Any, steps: int) -> jax.Array:
    """(people,) the log chance of each `counted` person's fate, given the others'; or else 0."""
    rule: Any = in_current_precision(setup.rule)
    hazard = replay(setup, times, steps).hazard - jnp.log1p(-jnp.atleast_2d(rule.spontaneous))
    next_step = jnp.arange(1, steps + 1)[:, None]
    own_times = jnp.where(counted, times, 0)[None]
    adopts, waits = own_times == next_step, own_times > next_step
    log_chance = jnp.log(-jnp.expm1(-jnp.where(adopts, hazard, 1)))
    return (jnp.where(adopts, log_chance, 0) - jnp.where(waits, hazard, 0)).sum(axis=0)
