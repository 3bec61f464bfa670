"""The record of one simulation."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from epijax.base.pytree import STATIC, parts_of, pytree
from epijax.errors import InputError
from epijax.model.money import Money
from epijax.model.noise import SampledState
from epijax.model.policies import Policy
from epijax.model.setup import Setup


class Account(NamedTuple):
    """The money behind a run's inputs is `spend * price + repricing`. Both have shape (people,)."""

    price: jax.Array
    repricing: jax.Array


class Handover(NamedTuple):
    """What a resumed run must know of the scenario and the prices of the part before it.

    All are floats, so that JAX can take the Jacobian of a whole run. See `as_floats`.
    """

    rank: jax.Array  # as in the scenario's `Roster`, like the next two
    digest: jax.Array
    first_position: jax.Array
    seeds: jax.Array
    resistivity: jax.Array  # as the scenario gave it, before any payment
    has_default_rule: jax.Array  # () 1 or 0
    accounts: tuple[Account, ...]  # one for each policy with a budget, the outermost first


def handover_of(setup: Setup) -> Handover:
    """That of a part that ran under this setup."""
    scenario = setup.scenario
    roster, zeros = scenario.roster, jnp.zeros(scenario.people)
    return Handover(
        rank=as_floats(roster.rank),
        digest=roster.digest.astype(float),
        first_position=as_floats(roster.draw_numbers().astype(jnp.int32)),
        seeds=scenario.seeds,
        resistivity=scenario.resistivity,
        has_default_rule=jnp.asarray(setup.is_default, float),
        accounts=tuple(
            Account(price=zeros + money.price, repricing=money.paid(zeros))
            for money in budgets_in(setup.policy)
        ),
    )


def as_floats(positions: jax.Array) -> jax.Array:
    """(people,) positions, counted from the middle one so that float32 holds 33 million exactly."""
    return (positions - len(positions) // 2).astype(float)


def as_positions(floats: jax.Array) -> jax.Array:
    """The inverse of `as_floats`."""
    return jax.lax.stop_gradient(floats).astype(jnp.int32) + len(floats) // 2


def budgets_in(policy: Any) -> list[Money]:
    """The policies with a budget that a policy is or holds, each before those that it rations."""
    return [
        money
        for outer in parts_of(policy, Money)
        for money in (outer, *budgets_in(getattr(outer, "policy", None)))
    ]


class MeanState(NamedTuple):
    """Stands for the rule's state in a mean over runs, which cannot be resumed."""

    dynamics: Any = None  # the mean of its last state
    # By name, the means of the metrics that do not follow from the mean run, such as gaps.
    metrics: dict[str, jax.Array] | None = None

    def mean_of(self, metric: str) -> jax.Array:
        """The mean over the runs of such a metric."""
        if self.metrics is None or metric not in self.metrics:
            raise InputError(
                f"This run is a mean over draws, from which the mean of {metric} does not follow. "
                f"Give {metric} to a study, such as sweep, or measure runs of Sampled."
            )
        return self.metrics[metric]


@pytree
@dataclass(frozen=True, eq=False)
class Run:
    """What happened in a simulation, with people in node order.

    Attributes:
        adoption: (steps + 1, people) who has adopted at each step. It is 0 or 1 under `Exact` and
            `Sampled`, and a chance under a smooth rule or `Expected`.
        resistivity: (steps + 1, people) each person's threshold, after the payments so far.
        inputs: (steps, people) what was paid, in units of input.
        final_adoption: (people,) the last row of `adoption`.
        spend: (people,) the sum of `inputs` over the steps.
        waiting: (people,) the sum of 1 - adoption over all steps but the last. For an adopter who
            never gave up, that is the step at which they adopted.
        policy: The policy that ran, or None.
        spontaneous: The rule's chance per step of adopting unprompted, or None. Whoever has such a
            chance counts as reachable.
        rule_state: The rule's state after the last step.
        policy_state: The policy's state after the last step. It is None for a mean over runs.
        until: The step at which the policy expected the run to end, if it plans ahead. Otherwise it
            is None.
        handover: What `simulate` needs to resume the run.
        dynamics: The mechanism that ran, or None under a rule that has none.
        is_permanent: Whether the model declares that nobody gives up.
        rival: (steps + 1, people) who has the rival product, or None if there is none.

    Under `jit`, a metric that reads only the totals lets the compiler skip the histories.
    """

    adoption: jax.Array
    resistivity: jax.Array
    inputs: jax.Array
    final_adoption: jax.Array
    spend: jax.Array
    waiting: jax.Array
    policy: Policy | None
    spontaneous: Any = None
    rule_state: Any = None
    policy_state: Any = None
    until: int | None = field(default=None, metadata=STATIC)
    handover: Handover | None = field(default=None, repr=False)
    dynamics: Any = None
    is_permanent: bool = field(default=True, metadata=STATIC)
    rival: jax.Array | None = None

    @property
    def dynamics_state(self) -> Any:
        """The last state of the dynamics, whichever rule decided. Under `Expected`, its mean."""
        if isinstance(self.rule_state, SampledState | MeanState):
            return self.rule_state.dynamics
        return self.rule_state
