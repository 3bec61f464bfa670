"""The policies of a comparison: their names, their price, and what they assume."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.errors import InputError, suggest
from epijax.model.budget import Budgeted
from epijax.model.money import Money
from epijax.model.noise import Sampled
from epijax.model.policies import LQR, Policy, PolicyView, paid_down
from epijax.model.rationing import rationed
from epijax.model.run import budgets_in
from epijax.model.scenario import Scenario, names_of
from epijax.model.setup import Setup, hidden_in
from epijax.planning.belief import nearest_assumable
from epijax.planning.comparison import KNOWING, NONE
from epijax.planning.mpc import MPC
from epijax.planning.plan import plan
from epijax.planning.result import Plan

BUILT_IN = NONE, "lqr", "plan", "mpc"
_PRICE_ROUNDING = 1e-6  # a policy holds its price in float32

# The name of a built-in policy, a `Plan`, a policy, or None.
Contender = Any


def by_name(policies: Any) -> dict[str, Contender]:
    """The argument `policies` as a mapping, which begins with no policy."""
    if not isinstance(policies, Mapping):
        # A policy may itself be a NamedTuple.
        listed = policies if type(policies) in (list, tuple) else [policies]
        names = [given if isinstance(given, str) else type(given).__name__ for given in listed]
        if len(set(names)) < len(names):
            raise InputError("Two policies have one name. Give a mapping from names to policies.")
        policies = dict(zip(names, listed, strict=True))
    if KNOWING in policies or policies.get(NONE) not in (None, NONE):
        raise InputError(f"The names {NONE!r} and {KNOWING!r} are taken. Rename that policy.")
    for given in policies.values():
        if isinstance(given, str) and given not in BUILT_IN:
            raise InputError(f"There is no policy {given!r}. {suggest(given, BUILT_IN)}")
    return {NONE: None} | {str(name): given for name, given in policies.items() if name != NONE}


@dataclass(frozen=True)
class BuiltIns:
    """Makes the policies that `compare` knows by name.

    Attributes:
        believed: The people and the rule, as the policies take them to be.
        money: In the planners' form.
    """

    believed: Setup
    money: Money
    steps: int
    objective: str | float
    effort: float
    random_seed: int
    progress: bool

    def policy(self, name: str) -> Policy | None:
        """The policy of one of the names in `BUILT_IN`."""
        if name == NONE:
            return None
        if np.isinf(self.money.budget):
            raise InputError(f"The policy {name!r} needs a budget. Give the most to spend.")
        if name == "mpc":
            return self.controller(nearest_assumable(self.believed.rule))
        if name == "lqr":
            return Budgeted(LQR(), **self._limits)
        schedule = self._plan().policy
        return Budgeted(schedule, **self._limits) if "spend_gap" in self._limits else schedule

    def controller(self, rule: Sampled) -> MPC:
        """An `MPC` within the limits, which assumes this rule."""
        return MPC(
            **self._limits,
            rule=rule,
            objective=self.objective,
            effort=self.effort,
            random_seed=self.random_seed,
        )

    def _plan(self) -> Plan:
        limits = {name: limit for name, limit in self._limits.items() if name != "spend_gap"}
        return plan(
            self.believed.scenario,
            **limits,
            rule=self.believed.rule,
            objective=self.objective,
            steps=self.steps,
            effort=self.effort,
            random_seed=self.random_seed,
            progress=self.progress,
        )

    @property
    def _limits(self) -> dict[str, Any]:
        """The price and the limits that are set, as keyword arguments."""
        names = "budget", "price", "person_cap", "step_cap", "spend_gap"
        amounts = {name: getattr(self.money, name) for name in names}
        return {name: amount for name, amount in amounts.items() if np.isfinite(amount).all()}


class Assuming(NamedTuple):
    """A policy that sees who adopts and what it paid, and takes all else from another scenario."""

    policy: Any
    scenario: Scenario

    def init(self, _: Scenario) -> Any:
        return self.policy.init(self.scenario.at_step(0))

    def step(self, state: Any, view: PolicyView) -> tuple[jax.Array, Any]:
        assumed = self.scenario.at_step(view.step)
        change = assumed.responsiveness * view.spend
        seen = view._replace(
            resistivity=paid_down(assumed.resistivity, change, jnp.maximum(assumed.resistivity, 1)),
            share=assumed.share(view.adoption),
            next_share=self.scenario.at_step(view.step + 1).share(view.next_adoption),
            scenario=assumed,
        )
        offer, state = self.policy.step(state, seen)
        # The other limits rest on real inputs and prices, but a gap also on the groups and seeds.
        if isinstance(self.policy, Money) and self.policy.spend_gap is not None:
            offer = rationed(self.policy, offer, view)
        return offer, state


def own_prices(contenders: Mapping[str, Contender], people: int) -> list[tuple[str, np.ndarray]]:
    """The name and the (people,) price of each budget that the user's policies are or hold."""
    prices = []
    for name, given in contenders.items():
        if isinstance(given, str | Plan):
            continue
        for money in _budgets_anywhere(given, visited=set()):
            money.check_amounts(people)
            prices.append((name, np.broadcast_to(np.asarray(money.price, float), people)))
    return prices


def check_prices(prices: list[tuple[str, np.ndarray]], scenario: Scenario, money: Money) -> None:
    """Refuse a budget that counts its money at another price than the comparison does."""
    for name, price in prices:
        differs = ~np.isclose(price, money.price, rtol=_PRICE_ROUNDING, atol=0)
        if differs.any():
            person = int(differs.argmax())
            raise InputError(
                f"The policy {name!r} has a budget that pays {names_of(scenario)[person]!r} at a "
                f"price of {price[person]:g}, but the comparison counts {money.price[person]:g}. "
                "Give every Budgeted, MPC and NeuralPolicy the same price as compare."
            )


def _budgets_anywhere(part: Any, visited: set[int]) -> Iterator[Money]:
    """Like `budgets_in`, but also inside plain objects, which JAX cannot look into."""
    yield from budgets_in(part)
    plain = [leaf for leaf in jax.tree.leaves(part) if hasattr(leaf, "step")]
    for attributes in *hidden_in(part), *(getattr(leaf, "__dict__", {}) for leaf in plain):
        if id(attributes) not in visited:
            visited.add(id(attributes))
            yield from _budgets_anywhere(attributes, visited)


def check_plan(name: str, given: Plan, scenario: Scenario, steps: int, money: Money) -> None:
    """Refuse a `Plan` for other people, for more steps, or at another price."""
    labels = list(names_of(scenario))
    inputs = np.asarray(given.policy.inputs)
    if list(names_of(given.scenario)) != labels:
        raise InputError(
            f"The plan {name!r} is for other people than the scenario. Give the same, in one order."
        )
    if inputs[steps:].any():
        raise InputError(f"The plan {name!r} pays after the end. Give steps={given.steps}.")
    is_repriced = inputs.any(axis=0) & ~np.isclose(given.price, money.price, atol=0)
    if is_repriced.any():
        person = int(is_repriced.argmax())
        raise InputError(
            f"The plan {name!r} pays {labels[person]!r} at a price of {given.price[person]:g}, but "
            f"price is {money.price[person]:g}. Give the one that it was made for, as price or "
            "--price."
        )


def with_seeds_and_repairs(scenario: Scenario, given: Plan) -> Scenario:
    """The scenario with those whom a plan seeds or repairs."""
    for field, chosen in ("seeds", set(given.seeds)), ("repaired", set(given.repaired)):
        if not chosen:
            continue
        mask = np.array([label in chosen for label in names_of(scenario)])
        if (before := getattr(scenario, field)) is not None:
            mask |= np.asarray(before) > 0
        scenario = scenario.replace(**{field: mask})
    return scenario
