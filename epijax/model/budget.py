"""Limits on what a policy spends, which hold in every run."""

import copy
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp

from epijax.base.checks import NON_NEGATIVE, POSITIVE, check_per_person, numbers, unlabelled
from epijax.base.pytree import assign, pytree
from epijax.errors import InputError
from epijax.model.people import REST
from epijax.model.policies import Policy, PolicyView
from epijax.model.scenario import Scenario
from epijax.model.setup import pluggable

# The part of every limit that is left unspent, so that rounding in float32 cannot overspend.
RESERVE = 1e-5


@dataclass(frozen=True, eq=False, init=False)
class Limited:
    """The numbers, in money, of a policy with a budget. A limit that is not set is None."""

    budget: jax.Array
    price: jax.Array
    person_cap: jax.Array | None
    step_cap: jax.Array | None
    spend_gap: jax.Array | None
    # (people,) in a resumed run: how much more the earlier inputs cost than they would at `price`.
    repricing: jax.Array | None = field(default=None, init=False, repr=False)

    _role = "policy"

    def paid(self, spend: jax.Array) -> jax.Array:
        """(people,) the money behind a run's inputs so far, each at the price that it had."""
        at_price = spend * self.price
        return at_price if self.repricing is None else at_price + self.repricing

    def repriced(self, repricing: jax.Array) -> "Limited":
        """A copy for a run whose earlier parts had other prices."""
        return assign(copy.copy(self), repricing=repricing)

    def _limit(self, budget: Any, price: Any, *caps: Any) -> None:
        given = dict(zip(("person_cap", "step_cap", "spend_gap"), caps, strict=True))
        assign(self, **dict.fromkeys(given))
        given = {name: value for name, value in given.items() if value is not None}
        for name, value in ({"budget": budget, "price": price} | given).items():
            path, domain = f"policy.{name}", POSITIVE if name == "price" else NON_NEGATIVE
            found = numbers(path, unlabelled(path, value), domain)
            if found.ndim > (name not in ("budget", "spend_gap")):
                raise InputError(f"{path} has shape {found.shape}. Give one amount.")
            assign(self, **{name: found})

    def _check(self, scenario: Scenario) -> None:
        self.check_amounts(scenario.people)

    def check_amounts(self, people: int) -> None:
        """Refuse prices and caps that are not for so many people."""
        for name in "price", "person_cap":
            if (value := getattr(self, name)) is not None:
                check_per_person(f"policy.{name}", value, people)

    def _left(self, view: PolicyView) -> jax.Array:
        """What rounding leaves of the budget is not worth a row of payments."""
        left = self.budget * (1 - RESERVE) - self.paid(view.spend).sum()
        return jnp.where(left > RESERVE * self.budget, left, 0)

    def _step_caps(self, steps: int) -> jax.Array:
        """(steps,)"""
        caps = jnp.asarray(jnp.inf if self.step_cap is None else self.step_cap)
        if caps.shape not in ((), (steps,)):
            raise InputError(
                f"policy.step_cap has shape {caps.shape}. Give one amount, or one for each of the "
                f"{steps} steps."
            )
        return jnp.broadcast_to(caps, steps) if steps else jnp.zeros(1)

    def _rationed(self, offer: jax.Array, view: PolicyView) -> jax.Array:
        """The offer, cut to each person's cap, and then in proportion to every other limit."""
        cost, paid = (1 - view.adoption) * self.price, self.paid(view.spend)
        offer = jnp.where((offer <= 0) | (cost <= 0), 0, offer)  # NaN passes
        if self.person_cap is not None:
            room = self.person_cap * (1 - RESERVE) - paid
            room = jnp.where(room > RESERVE * self.person_cap, room, 0)
            offer *= _fitting(offer * cost, room)
        most = self._step_caps(view.steps)[view.step] * (1 - RESERVE)
        offer *= _fitting((offer * cost).sum(), jnp.minimum(self._left(view), most))
        if self.spend_gap is None:
            return offer
        return offer * _evened(heads(view.scenario), paid, offer * cost, self.spend_gap)


def memberships(scenario: Scenario) -> jax.Array:
    """(groups + 1, people) the members of each named group, and the rest."""
    return jnp.stack([scenario.members(name) for name in (*scenario.groups, REST)])


def heads(scenario: Scenario) -> jax.Array:
    """(groups + 1, people) 1 / their number for a group's members who are no seeds, and else 0."""
    members = memberships(scenario) * (1 - scenario.seeds)[None]
    return members / jnp.maximum(members.sum(axis=1, keepdims=True), 1e-9)


def _fitting(wanted: jax.Array, room: jax.Array) -> jax.Array:
    """The part of what is wanted for which there is room; NaN if that is NaN."""
    fits = wanted <= room
    return jnp.where(fits, 1, jnp.maximum(room, 0) / jnp.where(fits | (wanted <= 0), 1, wanted))


def _evened(portions: jax.Array, paid: jax.Array, wanted: jax.Array, gap: jax.Array) -> jax.Array:
    """(people,) the part of each payment that keeps the groups' spend per head within a gap.

    `kernels.ladders` has the same in Numba.
    """
    counts, gap = portions.any(axis=1), gap * (1 - RESERVE)

    def per_head(amounts: jax.Array) -> jax.Array:
        return (portions * amounts[None]).sum(axis=1)

    before, more = per_head(paid), per_head(wanted)
    leaders = _fitting(more, jnp.where(counts, before + more, jnp.inf).min() + gap - before)
    parts = jnp.where(portions > 0, leaders[:, None], 1).min(axis=0)
    # Where groups overlap, that cuts the last one's pay too. All then shrink to fit every pair.
    more = per_head(wanted * parts)
    room = jnp.maximum(gap - (before[:, None] - before[None]), 0) + 1e-6 * before.max()
    pairs = _fitting(more[:, None] - more[None], room + 1e-6 * more.max())
    return parts * jnp.where(counts[:, None] & counts[None], pairs, 1).min()


@pytree
@dataclass(frozen=True, eq=False, init=False)
class Budgeted(Limited):
    """Another policy, cut off where a limit is reached. The last payments shrink in proportion.

    Args:
        policy: The policy whose offers are rationed, such as `LQR()`.
        budget: The most to spend in a run, in money: input times `price`.
        price: Money per unit of input: a number, or a (people,) array.
        person_cap: The most that one person may get in all, given likewise.
        step_cap: The most that may be spent in one step: a number, or a (steps,) array.
        spend_gap: The most by which the groups' spend per member who is no seed may differ, at
            any step.

    >>> import epijax as ej
    >>> cars = ej.datasets.electric_cars()
    >>> round(float(ej.simulate(cars, policy=ej.Budgeted(ej.LQR(), 2.0)).spend.sum()), 3)
    2.0
    """

    policy: Policy

    def __init__(
        self,
        policy: Policy,
        budget: Any,
        *,
        price: Any = 1.0,
        person_cap: Any = None,
        step_cap: Any = None,
        spend_gap: Any = None,
    ) -> None:
        assign(self, policy=pluggable("policy", policy, "LQR()"))
        self._limit(budget, price, person_cap, step_cap, spend_gap)

    @property
    def needs_whole_adoption(self) -> bool:
        return getattr(self.policy, "needs_whole_adoption", False)

    @property
    def plans_ahead(self) -> bool:
        return getattr(self.policy, "plans_ahead", False)

    def init(self, scenario: Scenario) -> Any:
        self._check(scenario)
        return self.policy.init(scenario)

    def resume(self, state: Any, scenario: Scenario) -> Any:
        return self.policy.resume(state, scenario) if hasattr(self.policy, "resume") else state

    def step(self, state: Any, view: PolicyView) -> tuple[jax.Array, Any]:
        offer, state = self.policy.step(state, view)
        return self._rationed(jnp.broadcast_to(offer, view.share.shape), view), state
