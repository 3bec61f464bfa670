"""Cutting a step's offers down to what the limits on money allow."""

import jax
import jax.numpy as jnp

from epijax.model.money import RESERVE, Money, room_below
from epijax.model.policies import PolicyView
from epijax.model.scenario import Scenario, group_table

# Relative to the spend per head. Without it, rounding could stop all pay once the gap is reached.
_GAP_TOLERANCE = 1e-6


def rationed(money: Money, offer: jax.Array, view: PolicyView) -> jax.Array:
    """(people,) the offered inputs, cut so that no limit is passed in this run.

    Three cuts follow each other. None raises a payment, so each keeps what the earlier ones kept.

    1. Each person's payment is cut to what is left of their own cap.
    2. All payments shrink in proportion, to fit the step's cap and what is left of the budget.
    3. Payments to groups that would get too far ahead shrink, to keep the spend gap.

    An offer to an adopter costs nothing, and is dropped. A NaN is passed on, so that it shows.
    The cuts are products and ratios, so the result has a gradient.

    Args:
        money: The limits of a policy.
        offer: (people,) the inputs that the policy wants to pay.
        view: What the policy sees at this step.
    """
    cost_per_input = view.payable * money.price
    paid = money.paid(view.spend)
    offer = jnp.where((offer <= 0) | (cost_per_input <= 0), 0, offer)

    if money.person_cap is not None:
        offer *= _part_that_fits(offer * cost_per_input, room_below(money.person_cap, paid))

    step_cap = money.step_caps(view.steps)[view.step] * (1 - RESERVE)
    available = jnp.minimum(money.left(view.spend), step_cap)
    offer *= _part_that_fits((offer * cost_per_input).sum(), available)

    if money.spend_gap is not None:
        gap = money.spend_gap * (1 - RESERVE)
        offer *= _part_within_gap(view.scenario, paid, offer * cost_per_input, gap)
    return offer


def per_head_weights(scenario: Scenario) -> jax.Array:
    """(groups + 1, people) weights that take the mean over a group's members who are no seeds."""
    members = group_table(scenario) * (1 - scenario.seeds)[None]
    return members / jnp.maximum(members.sum(axis=1, keepdims=True), 1e-9)


def _part_that_fits(wanted: jax.Array, room: jax.Array) -> jax.Array:
    """The part of what is wanted for which there is room; NaN if that is NaN."""
    fits = wanted <= room
    divisor = jnp.where(fits | (wanted <= 0), 1, wanted)  # never 0, or the gradient would be NaN
    return jnp.where(fits, 1, jnp.maximum(room, 0) / divisor)


def _part_within_gap(
    scenario: Scenario, paid: jax.Array, wanted: jax.Array, gap: jax.Array
) -> jax.Array:
    """(people,) the part of each wanted payment that keeps the groups' spend per head in a gap.

    The controller's rollouts make the same two passes in Numba, in `planning.search.rollouts`.
    """
    weights = per_head_weights(scenario)
    has_members = weights.any(axis=1)

    def per_head(amounts: jax.Array) -> jax.Array:
        return (weights * amounts[None]).sum(axis=1)

    # First, no group may end more than the gap above the group that would end lowest.
    before = per_head(paid)
    increase = per_head(wanted)
    lowest = jnp.where(has_members, before + increase, jnp.inf).min()
    group_parts = _part_that_fits(increase, lowest + gap - before)
    person_parts = jnp.where(weights > 0, group_parts[:, None], 1).min(axis=0)

    # Where groups overlap, that cuts the lowest one's pay too. So all shrink to fit every pair.
    increase = per_head(wanted * person_parts)
    widening = increase[:, None] - increase[None]
    room = jnp.maximum(gap - (before[:, None] - before[None]), 0)
    room = room + _GAP_TOLERANCE * before.max() + _GAP_TOLERANCE * increase.max()
    is_pair = has_members[:, None] & has_members[None]
    common_part = jnp.where(is_pair, _part_that_fits(widening, room), 1).min()
    return person_parts * common_part
