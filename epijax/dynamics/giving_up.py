"""Adopters who give up."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from epijax.base.pytree import pytree
from epijax.dynamics.arguments import CHANCE, check_inner, check_shapes, take_numbers
from epijax.dynamics.protocol import Chance, Decisions, Dynamics, DynamicsView
from epijax.dynamics.wrapper import Wrapper

if TYPE_CHECKING:
    from epijax.model.scenario import Scenario

_GIVE_UP = "give up"


class GivingUpState(NamedTuple):
    """The state of `GivingUp`. The arrays have shape (people,), and are about the step before."""

    inner: Any
    had_adopted: jax.Array  # at that step or at any earlier one
    adoption: jax.Array
    gave_up: jax.Array

    def ever_adopted(self, adoption: jax.Array) -> jax.Array:
        """Who has adopted at some step, given the `adoption` now.

        That is the run's own, as a dynamics around this one may have overruled a decision. Under
        `Sigmoid`, those who have just adopted are newcomers and returners in proportion.
        """
        joined = adoption - (self.adoption - self.gave_up)
        part = joined / jnp.where(self.adoption < 1, 1 - self.adoption, 1)
        return self.had_adopted + (1 - self.had_adopted) * part


@pytree
@dataclass(frozen=True, eq=False)
class GivingUp(Wrapper):
    """People adopt as under another dynamics, and each adopter gives up with a chance per step.

        P(x, an adopter at t, is none at t+1) = chance

    Seeds give up too. From the step after, a person decides like any non-adopter: they keep their
    threshold and what they were paid, and a policy may pay them again. Under `Awareness`, where
    people decide once, they never come back. Rogers (2003) calls it discontinuance, and in
    epidemiology it is the SIS model. The metric `ever_adopted` also counts those who gave up.

    Args:
        inner: The dynamics by which people adopt, such as `Threshold()`. It also says what payments
            do.
        chance: The chance that an adopter gives up at each step: one number, or one per person.

    >>> import epijax as ej
    >>> alone = ej.Scenario.from_edges([], [], people=1, seeds=[0], resistivity=0.5)
    >>> mean = ej.Sigmoid(dynamics=GivingUp(ej.dynamics.Threshold(), chance=0.5))
    >>> ej.simulate(alone, rule=mean, steps=2).adoption[:, 0].tolist()
    [1.0, 0.5, 0.25]
    """

    inner: Dynamics
    chance: Any

    ranges: ClassVar = {"chance": CHANCE}

    def __post_init__(self) -> None:
        check_inner(self, "inner")
        take_numbers(self)

    def init(self, scenario: "Scenario") -> GivingUpState:
        check_shapes(self, ("chance",), scenario.people)
        nobody = jnp.zeros_like(scenario.seeds)
        return GivingUpState(
            inner=self.inner.init(scenario), had_adopted=nobody, adoption=nobody, gave_up=nobody
        )

    def decisions(self, state: GivingUpState, view: DynamicsView) -> Decisions:
        give_up = Chance(self.chance, faces=view.adoption)
        return {**self.inner.decisions(state.inner, view), _GIVE_UP: give_up}

    def update(
        self, state: GivingUpState, taken: Mapping[str, jax.Array], view: DynamicsView
    ) -> tuple[jax.Array, GivingUpState]:
        adoption, inner_state = self.inner.update(state.inner, taken, view)
        later = GivingUpState(
            inner=inner_state,
            had_adopted=state.ever_adopted(view.adoption),
            adoption=view.adoption,
            gave_up=taken[_GIVE_UP],
        )
        return adoption - taken[_GIVE_UP], later
