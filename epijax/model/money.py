"""Prices and limits on spending, for the policies and the planners alike."""

import copy
import math
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base import limits
from epijax.base.checks import (
    NON_NEGATIVE,
    POSITIVE,
    Domain,
    check_per_person,
    checked,
    numbers,
    one_number,
    unlabelled,
)
from epijax.base.pytree import assign
from epijax.errors import InputError
from epijax.model.scenario import Scenario, named_people

# The part of every limit that is left unspent, so that rounding in float32 cannot overspend.
RESERVE = 1e-5

# A JAX array in a policy, and float64 on the host for a planner. See `Money`.
Amounts = Any


@dataclass(frozen=True, eq=False)
class Money:
    """What inputs cost, and how much may be spent on them. Money is input times price.

    `Money.for_policy` keeps the amounts as they were given, in JAX arrays that may be traced, with
    None for a limit that is not set. A policy with a budget extends this class, so the amounts are
    its own leaves, with paths such as "policy.price".

    `Money.for_planning` writes them out in full, in float64 on the host. There a limit that is not
    set is infinite. `unit`, `neutral` and `allows` need that form.

    Attributes:
        budget: () the most to spend in a run.
        price: (people,) the money for one unit of input.
        person_cap: (people,) the most that each person may get in all.
        step_cap: (steps,) the most that may be spent in each step.
        spend_gap: () the most by which the groups' spend per member who is no seed may differ.
        repricing: (people,) in a resumed run, how much more the earlier inputs cost than they
            would at `price`. Otherwise None.
    """

    budget: Amounts
    price: Amounts
    person_cap: Amounts
    step_cap: Amounts
    spend_gap: Amounts
    repricing: Amounts = field(default=None, init=False, repr=False)

    @staticmethod
    def for_policy(
        *, budget: Any, price: Any, person_cap: Any, step_cap: Any, spend_gap: Any
    ) -> "Money":
        """Read a policy's arguments. It has no scenario yet, so `check_amounts` comes later."""

        def limit(name: str, given: Any, most_axes: int) -> jax.Array | None:
            return None if given is None else _traceable(name, given, NON_NEGATIVE, most_axes)

        return Money(
            budget=_traceable("budget", budget, NON_NEGATIVE, most_axes=0),
            price=_traceable("price", price, POSITIVE, most_axes=1),
            person_cap=limit("person_cap", person_cap, most_axes=1),
            step_cap=limit("step_cap", step_cap, most_axes=1),
            spend_gap=limit("spend_gap", spend_gap, most_axes=0),
        )

    @staticmethod
    def for_planning(
        scenario: Scenario,
        steps: int,
        *,
        budget: Any,
        price: Any = 1.0,
        person_cap: Any = None,
        step_cap: Any = None,
        spend_gap: Any = None,
    ) -> "Money":
        """Read a planner's arguments. Prices and the people's caps may be given by label."""
        limits.PLANNED.check(scenario.people * steps, "The problem")
        people = named_people(scenario)
        person_caps = np.full(scenario.people, math.inf)
        if person_cap is not None:
            person_caps[:] = people.exact_values("person_cap", person_cap, NON_NEGATIVE)
        step_caps = np.full(steps, math.inf)
        if step_cap is not None:
            given = checked("step_cap", unlabelled("step_cap", step_cap), NON_NEGATIVE)
            _check_per_step("step_cap", given, steps)
            step_caps[:] = given

        def limit(name: str, given: Any) -> float:
            return math.inf if given is None else one_number(name, given, NON_NEGATIVE)

        return Money(
            budget=limit("budget", budget),
            price=people.exact_values("price", price, POSITIVE),
            person_cap=person_caps,
            step_cap=step_caps,
            spend_gap=limit("spend_gap", spend_gap),
        )

    # In a run, where the amounts may be traced.

    def check_amounts(self, people: int) -> None:
        """Refuse a policy's prices and caps if they are not for so many people."""
        check_per_person("policy.price", self.price, people)
        if self.person_cap is not None:
            check_per_person("policy.person_cap", self.person_cap, people)

    def step_caps(self, steps: int) -> jax.Array:
        """(steps,) a policy's cap at each step, which is infinite if none is set."""
        caps = jnp.asarray(jnp.inf if self.step_cap is None else self.step_cap)
        _check_per_step("policy.step_cap", caps, steps)
        # A run of no steps still traces one.
        return jnp.broadcast_to(caps, steps) if steps else jnp.zeros(1)

    def paid(self, spend: jax.Array) -> jax.Array:
        """(people,) the money behind a run's inputs so far, each at the price that it had."""
        at_price = spend * self.price
        return at_price if self.repricing is None else at_price + self.repricing

    def left(self, spend: jax.Array) -> jax.Array:
        """() what may still be spent of the budget, after these (people,) inputs."""
        return room_below(self.budget, self.paid(spend).sum())

    def repriced(self, repricing: jax.Array) -> Self:
        """A copy for a run whose earlier parts had other prices."""
        return assign(copy.copy(self), repricing=repricing)

    # On the host, for the planners.

    @property
    def unit(self) -> float:
        """The amount that is 1 in `neutral` money: the median price."""
        return float(np.median(self.price))

    def neutral(self) -> "Money":
        """The same in multiples of `unit`, with the reserve taken off each limit.

        Rounding to float32 hides the last digits of the division, so that a search sees the same
        numbers in every currency.
        """

        def converted(amounts: Amounts) -> Amounts:
            with np.errstate(over="ignore"):
                return np.float64(np.float32(amounts / self.unit))

        usable = 1 - RESERVE
        return Money(
            budget=converted(self.budget) * usable,
            price=converted(self.price),
            person_cap=converted(self.person_cap) * usable,
            step_cap=converted(self.step_cap) * usable,
            spend_gap=converted(self.spend_gap) * usable,
        )

    def allows(self, inputs: np.ndarray) -> bool:
        """Whether (steps, people) inputs keep the budget and both caps."""
        amounts = inputs * self.price[None]
        return bool(
            amounts.sum() <= self.budget
            and (amounts.sum(axis=0) <= self.person_cap).all()
            and (amounts.sum(axis=1) <= self.step_cap).all()
        )


def room_below(limit: jax.Array, used: jax.Array) -> jax.Array:
    """What may still be spent under a limit. The crumbs that rounding leaves count as nothing."""
    room = limit * (1 - RESERVE) - used
    return jnp.where(room > RESERVE * limit, room, 0)


def _traceable(name: str, given: Any, domain: Domain, most_axes: int) -> jax.Array:
    path = f"policy.{name}"
    amounts = numbers(path, unlabelled(path, given), domain)
    if amounts.ndim > most_axes:
        raise InputError(f"{path} has shape {amounts.shape}. Give one amount.")
    return amounts


def _check_per_step(name: str, caps: jax.Array | np.ndarray, steps: int) -> None:
    if caps.shape not in ((), (steps,)):
        raise InputError(
            f"{name} has shape {caps.shape}. Give one amount, or one for each of the {steps} steps."
        )
