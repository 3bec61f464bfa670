"""A second product that competes for the same people."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp

from epijax.base.pytree import STATIC, assign, parts_of, pytree
from epijax.dynamics.arguments import check_inner, mask_of, some_people
from epijax.dynamics.protocol import ADOPT, Decisions, Dynamics, DynamicsView, Margin
from epijax.dynamics.wrapper import Wrapper

if TYPE_CHECKING:
    from epijax.model.scenario import Scenario

_PREFIX = "rival "  # of the names of the rival's decisions
_SEEDS = "seeds of Rival"


class RivalState(NamedTuple):
    """The state of `Rival`."""

    inner: Any
    rival_state: Any  # that of the rival's own dynamics
    rival: jax.Array  # (people,) who has the rival


def rival_in(state: Any) -> jax.Array | None:
    """(people,) who has the rival, from the state of any rule; or None if there is no rival."""
    return next((part.rival for part in parts_of(state, RivalState)), None)


@pytree
@dataclass(frozen=True, eq=False)
class Rival(Wrapper):
    """Two products spread along the same ties, and whoever has one does not take the other.

        a(x, t+1) = x adopts under `inner`, and does not have the rival at t
        b(x, t+1) = x adopts the rival under its own dynamics, and a(x, t) = a(x, t+1) = 0

    Each product's exposure comes from its own adopters, and each has its own draws. Payments and
    the rule's `spontaneous` and `shift` act on ours alone, and policies pay nobody who has the
    rival. Under `Awareness`, they still hear of our product and pass the word on. See Bharathi,
    Kempe and Salek (2007) and Borodin, Filmus and Oren (2010). The metric `rival_adoption` gives
    its part of the people, and `run.rival` its history.

    Args:
        inner: The dynamics by which our product spreads, such as `Threshold()`. It also says what
            payments do.
        seeds: Who has the rival at step 0, as a list of labels or a (people,) mask. A seed of both
            products has ours.
        rival: The dynamics by which the rival spreads. By default it is `inner`, with the same
            numbers.
        wins_ties: Whether someone who decides for both in one step takes the rival, and not ours.

    >>> import epijax as ej, networkx as nx
    >>> path = ej.Scenario.from_networkx(nx.path_graph(5), seeds=[0], resistivity=0.5)
    >>> run = ej.simulate(path, rule=ej.Exact(Rival(ej.dynamics.Threshold(), seeds=[4])))
    >>> run.final_adoption.tolist(), run.rival[-1].tolist()
    ([1.0, 1.0, 1.0, 0.0, 0.0], [0.0, 0.0, 0.0, 1.0, 1.0])
    """

    inner: Dynamics
    seeds: Any
    rival: Dynamics | None = None
    wins_ties: bool = field(default=False, metadata=STATIC)

    def __post_init__(self) -> None:
        check_inner(self, "inner")
        if self.rival is not None:
            check_inner(self, "rival")
        assign(self, seeds=some_people(_SEEDS, self.seeds), wins_ties=bool(self.wins_ties))

    @property
    def is_local(self) -> bool:
        return super().is_local and getattr(self._theirs, "is_local", False)

    @property
    def is_permanent(self) -> bool:
        return getattr(self.inner, "is_permanent", False)

    @property
    def _theirs(self) -> Dynamics:
        return self.inner if self.rival is None else self.rival

    def init(self, scenario: "Scenario") -> RivalState:
        seeds = mask_of(self.seeds, scenario.people, _SEEDS) * (1 - scenario.seeds)
        return RivalState(
            inner=self.inner.init(scenario),
            rival_state=self._theirs.init(scenario.replace(seeds=seeds)),
            rival=seeds,
        )

    def decisions(self, state: RivalState, view: DynamicsView) -> Decisions:
        their_view = _rivals_view(state, view)
        ours = _unless(self.inner.decisions(state.inner, view), their_view.adoption)
        theirs = _unless(self._theirs.decisions(state.rival_state, their_view), view.adoption)
        return ours | {_PREFIX + name: decision for name, decision in theirs.items()}

    def update(
        self, state: RivalState, taken: Mapping[str, jax.Array], view: DynamicsView
    ) -> tuple[jax.Array, RivalState]:
        their_view = _rivals_view(state, view)
        their_taken = {
            name.removeprefix(_PREFIX): who
            for name, who in taken.items()
            if name.startswith(_PREFIX)
        }
        ours, inner_state = self.inner.update(state.inner, taken, view)
        theirs, rival_state = self._theirs.update(state.rival_state, their_taken, their_view)

        ours = _if_free(ours, view.adoption, has_other=their_view.adoption)
        theirs = _if_free(theirs, their_view.adoption, has_other=view.adoption)
        if self.wins_ties:
            ours = _at_most(ours, 1 - theirs)
        else:
            theirs = _at_most(theirs, 1 - ours)
        return ours, RivalState(inner=inner_state, rival_state=rival_state, rival=theirs)


def _rivals_view(state: RivalState, view: DynamicsView) -> DynamicsView:
    """Nobody is paid to take the rival. A new seed of a resumed run no longer has it."""
    unpaid = view._replace(resistivity=view.scenario.resistivity)
    return unpaid.of(_at_most(state.rival, 1 - view.adoption))


def _unless(decisions: Decisions, has_other: jax.Array) -> dict[str, Any]:
    """Nobody faces a threshold for one product who has the other. Only `Sigmoid` needs this."""
    adopt = decisions[ADOPT]
    if isinstance(adopt, Margin):
        adopt = adopt._replace(faces=adopt.faces * (1 - has_other))
    return {**decisions, ADOPT: adopt}


def _if_free(later: jax.Array, before: jax.Array, *, has_other: jax.Array) -> jax.Array:
    """The next adoption, if of the non-adopters only those without the other product can join."""
    is_free = 1 - has_other / jnp.where(before < 1, 1 - before, 1)
    return before + (later - before) * is_free


def _at_most(value: jax.Array, limit: jax.Array) -> jax.Array:
    return jnp.where(value <= limit, value, limit)  # `minimum` halves the gradient at a tie
