"""The independent cascade."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp

from epijax.base.pytree import pytree
from epijax.dynamics.arguments import CHANCE, check_shapes, take_numbers
from epijax.dynamics.protocol import ADOPT, CumulativeChance, Decisions, DynamicsView
from epijax.dynamics.tries import chance_of_any, for_each_tie

if TYPE_CHECKING:
    from epijax.model.scenario import Scenario


@pytree
@dataclass(frozen=True, eq=False)
class Cascade:
    """Each new adopter has one try at each of their listeners, at the next step.

        P(y, who adopted at t, persuades x at t+1) = min(1, chance * w(y -> x))

    w is the tie's weight times its credibility. Resistivity plays no part, so payments cannot act,
    and a policy is refused. The source is Kempe, Kleinberg and Tardos (2003).

    Args:
        chance: The chance that a try succeeds along a tie with w = 1: one number, or one for each
            listener.

    >>> import epijax as ej
    >>> chain = ej.Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[0], resistivity=0.5)
    >>> mean = ej.simulate(chain, rule=ej.Sigmoid(dynamics=Cascade(0.5)))
    >>> [round(float(chance), 2) for chance in mean.final_adoption[:2]]
    [1.0, 0.5]
    """

    chance: Any

    ranges: ClassVar = {"chance": CHANCE}
    is_local = True
    is_permanent = True
    takes_payments = False

    def __post_init__(self) -> None:
        take_numbers(self)

    def init(self, scenario: "Scenario") -> jax.Array:
        """The state is who had adopted a step earlier."""
        check_shapes(self, ("chance",), scenario.people)
        return jnp.zeros(scenario.people)

    def sources(self, scenario: "Scenario") -> jax.Array:
        return jnp.zeros(scenario.people, bool)

    def tie_chances(self, scenario: "Scenario") -> jax.Array:
        """(ties,) chance * w, before the cap at 1."""
        return for_each_tie(self.chance, scenario.listeners) * scenario.tie_attention()

    def decisions(self, earlier: jax.Array, view: DynamicsView) -> Decisions:
        is_new = jnp.where(view.adoption >= earlier, view.adoption - earlier, 0)
        chance = chance_of_any(view, (self.tie_chances(view.scenario), is_new))
        return {ADOPT: CumulativeChance(chance, done=view.adoption)}

    def update(
        self, earlier: jax.Array, taken: Mapping[str, jax.Array], view: DynamicsView
    ) -> tuple[jax.Array, jax.Array]:
        return view.adoption + taken[ADOPT], view.adoption
