"""Word spreads first, and those who hear it decide once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from epijax.base.pytree import assign, pytree
from epijax.dynamics.arguments import CHANCE, check_shapes, mask_of, some_people, take_numbers
from epijax.dynamics.protocol import ADOPT, Chance, Decisions, DynamicsView
from epijax.dynamics.tries import chance_of_any, for_each_tie

if TYPE_CHECKING:
    from epijax.model.scenario import Scenario

_DECLINE = "decline"
_INFORMED = "informed of Awareness"


class AwarenessState(NamedTuple):
    """The state of `Awareness`."""

    informed: jax.Array  # (people,) who has heard of it, whether or not they adopted


@pytree
@dataclass(frozen=True, eq=False)
class Awareness:
    """At every step, everyone who is informed may pass the word on. Who hears it decides once.

        P(y informs x at t+1) = min(1, q * w(y -> x)),  q = by_adopters if y adopted, else by_others
        P(x adopts as they are informed) = join

    w is the tie's weight times its credibility. Those who do not adopt at once never do.
    Resistivity plays no part, so a policy is refused. The source is Banerjee, Chandrasekhar, Duflo
    and Jackson (2013). The metric `informed` gives the part of the people who have heard.

    Args:
        by_adopters: The chance per step that an adopter informs a listener, along a tie with w = 1.
            Give one number, or one for each listener.
        by_others: The same chance for a speaker who is informed and has not adopted.
        join: The chance of adopting on being informed: one number, or one per person.
        informed: Those who start informed besides the seeds, as a list of labels or a (people,)
            mask. By default only the seeds are informed.

    >>> import epijax as ej
    >>> chain = ej.Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[], resistivity=0.5)
    >>> gossip = Awareness(by_adopters=1.0, by_others=1.0, join=0.0, informed=[0])
    >>> run = ej.simulate(chain, rule=ej.Sampled(dynamics=gossip), steps=1)
    >>> run.dynamics_state.informed.tolist()
    [1.0, 1.0, 0.0]
    """

    by_adopters: Any
    by_others: Any
    join: Any
    informed: Any = None

    ranges: ClassVar = {"by_adopters": CHANCE, "by_others": CHANCE, "join": CHANCE}
    by_group = ("join",)
    is_local = True
    is_permanent = True
    takes_payments = False

    def __post_init__(self) -> None:
        take_numbers(self)
        if self.informed is not None:
            assign(self, informed=some_people(_INFORMED, self.informed))

    def init(self, scenario: "Scenario") -> AwarenessState:
        check_shapes(self, tuple(self.ranges), scenario.people)
        return AwarenessState(informed=jnp.where(self.sources(scenario), 1, scenario.seeds))

    def sources(self, scenario: "Scenario") -> jax.Array:
        if self.informed is None:
            return jnp.zeros(scenario.people, bool)
        return mask_of(self.informed, scenario.people, _INFORMED) > 0

    def decisions(self, state: AwarenessState, view: DynamicsView) -> Decisions:
        informed = _with_adopters(state, view)
        attention, listeners = view.scenario.tie_attention(), view.scenario.listeners
        hears = chance_of_any(
            view,
            (for_each_tie(self.by_adopters, listeners) * attention, view.adoption),
            (for_each_tie(self.by_others, listeners) * attention, informed - view.adoption),
        )
        # The two decisions are drawn apart, and declining counts only for those who do not adopt.
        adopts = hears * self.join
        declines = _part(hears - adopts, of=1 - adopts)
        return {ADOPT: Chance(adopts, done=informed), _DECLINE: Chance(declines, done=informed)}

    def update(
        self, state: AwarenessState, taken: Mapping[str, jax.Array], view: DynamicsView
    ) -> tuple[jax.Array, AwarenessState]:
        informed = _with_adopters(state, view)
        declines = taken[_DECLINE] * (1 - _part(taken[ADOPT], of=1 - informed))
        return view.adoption + taken[ADOPT], AwarenessState(informed + taken[ADOPT] + declines)


def _with_adopters(state: AwarenessState, view: DynamicsView) -> jax.Array:
    """The informed, with anyone who was made a seed as the run was resumed."""
    return jnp.where(state.informed >= view.adoption, state.informed, view.adoption)


def _part(amount: jax.Array, *, of: jax.Array) -> jax.Array:
    """A ratio whose amount is 0 wherever the whole is."""
    return amount / jnp.where(of > 0, of, 1)
