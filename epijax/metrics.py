"""Numbers that sum up a run. Each is a function `metric(scenario, run)` that JAX can trace.

Wherever a metric is asked for, give its name (`"cost"`, `"voice[women]"`) or such a function.
`group` is a named group or `"rest"`. A mean over nobody is NaN, with a gradient of 0.

Under chance, a metric stands for its mean over the draws. So `adoption_gap`, `waiting_gap` and
`worst_adoption` are *ex post*: they compare the groups within each draw. Their *ex ante* twins
compare the groups' expected outcomes. Without chance the two are the same.

>>> import epijax as ej
>>> path = ej.Scenario.from_edges([0, 1], [1, 2], people=4, seeds=[0], resistivity=0.5)
>>> run = ej.simulate(path, steps=5)
>>> float(adoption(path, run)), float(waiting_time(path, run)), float(completion_time(path, run))
(0.75, 1.5, 2.0)
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from epijax.base.pytree import map_parts, parts_of
from epijax.dynamics.awareness import AwarenessState
from epijax.dynamics.giving_up import GivingUpState
from epijax.dynamics.rival import RivalState, rival_in
from epijax.errors import InputError
from epijax.model.credibility import attention
from epijax.model.policies import LQR
from epijax.model.reach import reachable_under
from epijax.model.run import MeanState, Run
from epijax.model.scenario import Scenario, group_table

__all__ = [
    "adoption",
    "adoption_gap",
    "completion_time",
    "cost",
    "ever_adopted",
    "ex_ante_adoption_gap",
    "ex_ante_waiting_gap",
    "ex_ante_worst_adoption",
    "informed",
    "lqr_objective",
    "mean_cost",
    "rival_adoption",
    "voice",
    "waiting_gap",
    "waiting_time",
    "wasted_cost",
    "worst_adoption",
]


def adoption(scenario: Scenario, run: Run, *, group: str | None = None) -> jax.Array:
    """The part of the people who are adopters at the last step, seeds included.

    Args:
        scenario: The `Scenario` that was simulated.
        run: What `simulate` returned for that scenario.
        group: The name of a group, or "rest" for those in no group. By default everyone counts.
    """
    return _mean(run.final_adoption, 1.0, _members(scenario, group))


def ever_adopted(scenario: Scenario, run: Run, *, group: str | None = None) -> jax.Array:
    """The part of the people who adopted at some step, even if they gave up later.

    Args:
        scenario: The `Scenario` that was simulated.
        run: What `simulate` returned for that scenario.
        group: The name of a group, or "rest" for those in no group. By default everyone counts.
    """
    if run.is_permanent:
        return adoption(scenario, run, group=group)
    state = _state_of_ours(run, GivingUpState, "ever_adopted", "GivingUp")
    return _mean(state.ever_adopted(run.final_adoption), 1.0, _members(scenario, group))


def informed(scenario: Scenario, run: Run, *, group: str | None = None) -> jax.Array:
    """The part of the people who have heard of the innovation by the last step.

    Args:
        scenario: The `Scenario` that was simulated.
        run: What `simulate` returned for that scenario. Its dynamics must be `Awareness`, or hold
            one.
        group: The name of a group, or "rest" for those in no group. By default everyone counts.
    """
    state = _state_of_ours(run, AwarenessState, "informed", "Awareness")
    return _mean(state.informed, 1.0, _members(scenario, group))


def rival_adoption(scenario: Scenario, run: Run, *, group: str | None = None) -> jax.Array:
    """The part of the people who have the rival product at the last step.

    Args:
        scenario: The `Scenario` that was simulated.
        run: What `simulate` returned for that scenario. Its dynamics must be `Rival`, or hold one.
        group: The name of a group, or "rest" for those in no group. By default everyone counts.
    """
    rival = rival_in(run.rule_state)
    if rival is None:
        raise InputError("rival_adoption needs a second product. Give the dynamics Rival.")
    return _mean(rival, 1.0, _members(scenario, group))


def cost(scenario: Scenario, run: Run, *, group: str | None = None) -> jax.Array:
    """The sum of all inputs paid from step 0 on, in units of input and not in money.

    Args:
        scenario: The `Scenario` that was simulated.
        run: What `simulate` returned for that scenario.
        group: The name of a group, or "rest" for those in no group. By default everyone counts.
    """
    return _among(run.spend, _members(scenario, group)).sum()


def mean_cost(scenario: Scenario, run: Run, *, group: str | None = None) -> jax.Array:
    """The inputs paid, divided by the number of people who are not seeds.

    Args:
        scenario: The `Scenario` that was simulated.
        run: What `simulate` returned for that scenario.
        group: The name of a group, or "rest" for those in no group. By default everyone counts.
    """
    return _mean(run.spend, 1 - scenario.seeds, _members(scenario, group))


def wasted_cost(scenario: Scenario, run: Run) -> jax.Array:
    """The sum of the inputs paid to people whom no chain of ties links to a first adopter.

    `theory.reachable` says who those people are.

    Args:
        scenario: The `Scenario` that was simulated.
        run: What `simulate` returned for that scenario.
    """
    return _among(run.spend, ~_reachable(scenario, run)).sum()


def completion_time(scenario: Scenario, run: Run) -> jax.Array:
    """The first step at which all reachable people have adopted, or infinity if there is none.

    Under a smooth rule it is the longest waiting time among those people, provided that each ends
    with a chance of adoption of at least one half. Where people give up, it is the first step at
    which all of them are adopters at once.

    Args:
        scenario: The `Scenario` that was simulated.
        run: What `simulate` returned for that scenario.
    """
    if isinstance(run.rule_state, MeanState):
        return run.rule_state.mean_of("completion_time")
    counted = _reachable(scenario, run)
    complete = ~_among(run.final_adoption < 0.5, counted).any()
    longest_wait = jnp.where(complete, _among(run.waiting, counted).max(), jnp.inf)
    if run.is_permanent:
        return longest_wait
    is_complete = ((run.adoption >= 0.5) | ~counted[None]).all(axis=1)
    first_step = jnp.where(is_complete.any(), is_complete.argmax(), jnp.inf)
    has_fallen = (jnp.diff(run.adoption, axis=0) < 0).any()
    return jnp.where(has_fallen, first_step, longest_wait)


def waiting_time(scenario: Scenario, run: Run, *, group: str | None = None) -> jax.Array:
    """The mean number of steps that people spend without the innovation.

    It is the sum of 1 - adoption over all steps but the last, averaged over the reachable people
    who are not seeds. Steps after giving up count too, as do steps with a rival product.

    Args:
        scenario: The `Scenario` that was simulated.
        run: What `simulate` returned for that scenario.
        group: The name of a group, or "rest" for those in no group. By default everyone counts.
    """
    return _mean(run.waiting, 1 - scenario.seeds, _waits(scenario, run) & _members(scenario, group))


def voice(scenario: Scenario, run: Run, *, group: str) -> jax.Array:
    """The share of attention that goes to a group, averaged over the people who hear someone.

    If ties change, it is also averaged over all steps but the last.

    Args:
        scenario: The `Scenario` that was simulated.
        run: What `simulate` returned for that scenario. Only its number of steps is used.
        group: The name of the group that speaks, or "rest" for those in no group.
    """

    def sums_at(step: Any) -> jax.Array:
        network = attention(scenario.at_step(step))
        share = network.share(scenario.members(group).astype(float))
        return jnp.stack([share.sum(), (network.total > 0).sum(dtype=share.dtype)])

    steps = jnp.arange(max(len(run.inputs), 1))
    shares, listeners = jax.lax.map(sums_at, steps).sum(0) if scenario.ties_change else sums_at(0)
    return jnp.where(listeners > 0, shares / jnp.where(listeners > 0, listeners, 1), jnp.nan)


def lqr_objective(scenario: Scenario, run: Run) -> jax.Array:
    """The loss that the `LQR` controller tries to keep low, summed over the people.

    It is the sum of q (1 - adoption) (resistivity - target)^2 over all steps, plus that of w u^2
    over all steps but the last. Here q is the tracking weight, w the input weight and u the input.

    Args:
        scenario: The `Scenario` that was simulated.
        run: What `simulate` returned for that scenario. Its policy must be an `LQR`.
    """
    policy = run.policy
    if not isinstance(policy, LQR):
        raise InputError("lqr_objective needs the controller's weights. Give policy=LQR().")
    if isinstance(run.rule_state, MeanState):
        return run.rule_state.mean_of("lqr_objective")
    error = run.resistivity - policy.init(scenario.at_step(0)).target[None]
    tracking = ((1 - run.adoption) * error**2).sum(axis=0)
    effort = (run.inputs**2).sum(axis=0)
    loss = policy.tracking_weight * tracking + policy.input_weight * effort
    return _among(loss, _members(scenario, None)).sum()


def adoption_gap(scenario: Scenario, run: Run) -> jax.Array:
    """The largest minus the smallest final adoption among the groups that have members.

    The groups include "rest". Under a random rule they are compared within each draw (ex post).

    Args:
        scenario: The `Scenario` that was simulated.
        run: What `simulate` returned for that scenario.
    """
    if isinstance(run.rule_state, MeanState):
        return run.rule_state.mean_of("adoption_gap")
    return ex_ante_adoption_gap(scenario, run)


def waiting_gap(scenario: Scenario, run: Run) -> jax.Array:
    """The largest minus the smallest `waiting_time` among the groups that have one, in steps.

    The groups include "rest". Under a random rule they are compared within each draw (ex post).

    Args:
        scenario: The `Scenario` that was simulated.
        run: What `simulate` returned for that scenario.
    """
    if isinstance(run.rule_state, MeanState):
        return run.rule_state.mean_of("waiting_gap")
    return ex_ante_waiting_gap(scenario, run)


def worst_adoption(scenario: Scenario, run: Run) -> jax.Array:
    """The smallest final adoption among the groups that have members.

    The groups include "rest". Under a random rule they are compared within each draw (ex post).

    Args:
        scenario: The `Scenario` that was simulated.
        run: What `simulate` returned for that scenario.
    """
    if isinstance(run.rule_state, MeanState):
        return run.rule_state.mean_of("worst_adoption")
    return ex_ante_worst_adoption(scenario, run)


def ex_ante_adoption_gap(scenario: Scenario, run: Run) -> jax.Array:
    """The largest minus the smallest of the groups' expected adoption.

    Each group's figure is averaged over the draws before the groups are compared (ex ante). A study
    does that averaging for you.

    Args:
        scenario: The `Scenario` that was simulated.
        run: What `simulate` returned for that scenario. Under a random rule, give a run of
            `Expected`.
    """
    return _spread(_adoption_by_group(scenario, run))


def ex_ante_waiting_gap(scenario: Scenario, run: Run) -> jax.Array:
    """The largest minus the smallest of the groups' expected waiting times, in steps.

    Each group's figure is averaged over the draws before the groups are compared (ex ante). A study
    does that averaging for you.

    Args:
        scenario: The `Scenario` that was simulated.
        run: What `simulate` returned for that scenario. Under a random rule, give a run of
            `Expected`.
    """
    return _spread(waiting_by_group(scenario, run))


def ex_ante_worst_adoption(scenario: Scenario, run: Run) -> jax.Array:
    """The smallest of the groups' expected adoption.

    Each group's figure is averaged over the draws before the groups are compared (ex ante). A study
    does that averaging for you.

    Args:
        scenario: The `Scenario` that was simulated.
        run: What `simulate` returned for that scenario. Under a random rule, give a run of
            `Expected`.
    """
    return jnp.nanmin(_adoption_by_group(scenario, run))


def waiting_by_group(
    scenario: Scenario, run: Run, groups: Sequence[str] | None = None
) -> jax.Array:
    """(groups,) the `waiting_time` of each of these; by default, of all and then of the rest."""
    counted = _waits(scenario, run)[None] & group_table(scenario, groups)
    return jax.vmap(partial(_mean, run.waiting, 1 - scenario.seeds))(counted)


def _reachable(scenario: Scenario, run: Run) -> jax.Array:
    return reachable_under(scenario, run.dynamics, run.spontaneous)


def _waits(scenario: Scenario, run: Run) -> jax.Array:
    """Whose waiting counts. A seed has none, unless they give up."""
    counted = _reachable(scenario, run)
    return counted if run.is_permanent else counted & (scenario.seeds < 1)


def _state_of_ours(run: Run, kind: type, metric: str, needs: str) -> Any:
    """The state of one of the dynamics by which our product spreads, and not a rival."""
    ours = map_parts(lambda state: state.inner, run.rule_state, RivalState)
    states: list[Any] = parts_of(ours, kind)
    if not states:
        raise InputError(f"{metric} needs the dynamics {needs}. Choose another metric.")
    return states[0]


def _adoption_by_group(scenario: Scenario, run: Run) -> jax.Array:
    return jax.vmap(partial(_mean, run.final_adoption, 1.0))(group_table(scenario))


def _members(scenario: Scenario, group: str | None) -> jax.Array:
    return jnp.ones(scenario.people, bool) if group is None else scenario.members(group)


def _mean(values: jax.Array, heads: jax.Array | float, among: jax.Array) -> jax.Array:
    """The sum of `values` per head, where each person counts as `heads`."""
    count = jnp.where(among, heads, jnp.zeros_like(values, shape=())).sum()
    mean = _among(values, among).sum() / jnp.where(count > 0, count, 1)
    return jnp.where(count > 0, mean, jnp.nan)


def _among(values: jax.Array, members: jax.Array) -> jax.Array:
    """The members' values, and 0 for others."""
    if values.shape != members.shape:
        raise InputError(
            f"The run's totals have shape {values.shape}, but the scenario has {members.size:,} "
            "people. Give one run of this scenario, or vmap the metric over a batch of runs."
        )
    return jnp.where(members, values, 0)


def _spread(values: jax.Array) -> jax.Array:
    return jnp.nanmax(values) - jnp.nanmin(values)
