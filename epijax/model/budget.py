"""Any policy, held within limits on money in every run."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from epijax.base.pytree import assign, pytree
from epijax.model.money import Money
from epijax.model.policies import Policy, PolicyView
from epijax.model.rationing import rationed
from epijax.model.scenario import Scenario
from epijax.model.setup import pluggable


@pytree
@dataclass(frozen=True, eq=False, init=False)
class Budgeted(Money):
    """Another policy, cut off where a limit is reached. The last payments shrink in proportion.

    Args:
        policy: The policy whose offers are rationed, such as `LQR()`.
        budget: The most money to spend in a run. Money is input times `price`.
        price: The money that one unit of input costs: one number, or a (people,) array.
        person_cap: The most money that one person may get over all steps, given like `price`. By
            default there is no limit.
        step_cap: The most money that may be spent in one step: one number, or a (steps,) array. By
            default there is no limit.
        spend_gap: The largest difference allowed at any step between two groups' spend per head, in
            money. Seeds do not count as heads. By default there is no limit.

    >>> import epijax as ej
    >>> cars = ej.datasets.electric_cars()
    >>> round(float(ej.simulate(cars, policy=ej.Budgeted(ej.LQR(), 2.0)).spend.sum()), 3)
    2.0
    """

    policy: Policy

    _role = "policy"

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
        money = Money.for_policy(
            budget=budget,
            price=price,
            person_cap=person_cap,
            step_cap=step_cap,
            spend_gap=spend_gap,
        )
        assign(self, **vars(money), policy=pluggable("policy", policy, "LQR()"))

    @property
    def needs_whole_adoption(self) -> bool:
        return getattr(self.policy, "needs_whole_adoption", False)

    @property
    def plans_ahead(self) -> bool:
        return getattr(self.policy, "plans_ahead", False)

    def init(self, scenario: Scenario) -> Any:
        self.check_amounts(scenario.people)
        return self.policy.init(scenario)

    def resume(self, state: Any, scenario: Scenario) -> Any:
        return self.policy.resume(state, scenario) if hasattr(self.policy, "resume") else state

    def step(self, state: Any, view: PolicyView) -> tuple[jax.Array, Any]:
        offer, state = self.policy.step(state, view)
        offer = jnp.broadcast_to(offer, view.share.shape)
        return rationed(self, offer, view), state
