"""Who could ever be persuaded by an adopter."""

import jax
import jax.numpy as jnp

from epijax.model import sparse
from epijax.model.credibility import tie_values
from epijax.model.scenario import Scenario


@jax.jit
def reachable(scenario: Scenario) -> jax.Array:
    """(people,) whether ties of positive weight lead to each person from a first adopter.

    First adopters are the seeds and those who start at resistivity 0.

    >>> chain = Scenario.from_edges([0, 2], [1, 1], people=3, seeds=[0], resistivity=0.9)
    >>> reachable(chain).tolist()
    [True, True, False]
    """
    component, people = scenario.network.component, scenario.people
    # A positive factor silences nobody, so a sweep over the bias computes this only once.
    audible = tie_values(scenario) > 0
    speaks = (
        jnp.ones(people, bool) if scenario.credibility is not None else scenario.reliability > 0
    )
    ties = sparse.matrix(scenario.channels.pattern, audible.astype(float))

    # A strong component without a silent tie is reached as a whole. That saves one pass over
    # the ties for every step of its diameter.
    home = component[scenario.listeners]
    silent = ~audible & (home == component[scenario.speakers])
    broken = jnp.zeros(people, bool).at[home].max(silent).at[component].max(~speaks)

    def widen(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        before = state[0]
        entered = jnp.zeros(people, bool).at[component].max(before)
        reached = before | (entered & ~broken)[component]
        heard = sparse.product(ties, (reached & speaks)[scenario.channels.speaker]) > 0
        return reached | heard, jnp.any(heard & ~reached)

    first = (scenario.seeds > 0) | (scenario.resistivity <= 0)
    return jax.lax.while_loop(lambda state: state[1], widen, (first, jnp.array(True)))[0]
