"""Model predictive control under a budget."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base import limits
from epijax.base.checks import POSITIVE, one_number, whole_number
from epijax.base.pytree import STATIC, assign, is_traced, pytree
from epijax.errors import InputError
from epijax.model.credibility import tie_shares
from epijax.model.deciders import Decider, is_threshold_model, name_of
from epijax.model.fitted import is_fitted, least_resistivity
from epijax.model.money import Money
from epijax.model.noise import Sampled
from epijax.model.policies import PolicyView
from epijax.model.rationing import rationed
from epijax.model.rules import Exact
from epijax.model.scenario import Scenario, group_table
from epijax.planning.belief import Belief, as_assumable, highest_lead_after
from epijax.planning.callback import Request, decide
from epijax.planning.goal import aversion_of
from epijax.planning.replanning import ControllerSettings, Situation


@pytree
@dataclass(frozen=True, eq=False, init=False)
class MPC(Money):
    """A controller that pays, looks and plans again at every step, within a budget.

    This is model predictive control. It sees who has adopted and what it has paid, but never the
    noise that was drawn for each threshold, which is called the offset. All that it knows of a
    non-adopter is that their offset was too high for them to adopt so far:

        offset(x) ~ the rule's law, given offset(x) > max over t of (share - resistivity - shift)

    It draws offsets from that belief. On those draws it searches for offers that rise until they
    are taken, and it pays their first instalments. No run breaks a limit. It runs on the CPU, and
    has no gradient.

    It can assume only the threshold model, but it runs under any rule that has whole adopters.

    Args:
        budget: The most money to spend in a run. Money is input times `price`.
        objective: The welfare to raise. "maximin" is the final adoption of the group that adopts
            least, and "utilitarian" is that of all people. "isoelastic" or a number lies between
            the two, as `plan` explains.
        rule: The `Sampled` rule that the controller assumes, or a fit. By default it is the rule
            that the scenario remembers, as a fit's scenario does. If there is none, or it is
            `Exact()`, it is `Sampled(0.05)`. The controller never sees the real rule, which is the
            one that you give to `simulate`.
        price: The money that one unit of input costs: one number, or a (people,) array.
        person_cap: The most money that one person may get over all steps, given like `price`. By
            default there is no limit.
        step_cap: The most money that may be spent in one step: one number, or a (steps,) array. By
            default there is no limit.
        spend_gap: The largest difference allowed at any step between two groups' spend per head, in
            money. Seeds do not count as heads. By default there is no limit.
        effort: Multiplies the work of the search at each step. More takes longer, and may find
            better offers.
        random_seed: An integer that seeds its search, and its draws from the belief. A seed in the
            assumed rule is mixed into it. Neither changes or reveals the real thresholds, which the
            seed of the run's own rule draws.
        model: Another name for `rule`. The attribute has this name, as do parameter paths such as
            "policy.model.temperature". The attribute is None if no rule was given.

    >>> import epijax as ej
    >>> chain = ej.Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[], resistivity=0.5)
    >>> run = ej.simulate(chain, policy=ej.MPC(0.6), rule=ej.Sampled(0.05), steps=4)
    >>> run.final_adoption.tolist()
    [1.0, 1.0, 1.0]
    """

    model: Sampled | None
    objective: str | float = field(metadata=STATIC)
    effort: float = field(metadata=STATIC)
    random_seed: int = field(metadata=STATIC)

    _role = "policy"
    needs_whole_adoption = True
    plans_ahead = True

    def __init__(
        self,
        budget: Any,
        *,
        objective: str | float = "maximin",
        rule: Any = None,
        price: Any = 1.0,
        person_cap: Any = None,
        step_cap: Any = None,
        spend_gap: Any = None,
        effort: float = 1.0,
        random_seed: int = 0,
        model: Any = None,
    ) -> None:
        money = Money.for_policy(
            budget=budget,
            price=price,
            person_cap=person_cap,
            step_cap=step_cap,
            spend_gap=spend_gap,
        )
        if rule is not None and model is not None:
            raise InputError("rule and model are two names for what MPC assumes. Give only rule.")
        given = model if rule is None else rule
        aversion_of(objective)  # which refuses an unknown one
        effort = one_number("effort", effort, POSITIVE)
        limits.EFFORT.check(effort, "effort")
        assign(
            self,
            **vars(money),
            model=None if given is None else _assumable(given),
            objective=objective,
            effort=effort,
            random_seed=whole_number("random_seed", random_seed, 0),
        )

    def assumed_rule(self, scenario: Scenario) -> Sampled:
        """The rule under which it plans for these people."""
        if self.model is not None:
            return self.model
        remembered = scenario.rule
        is_default = isinstance(remembered, Exact) and is_threshold_model(remembered)
        return Sampled() if remembered is None or is_default else _assumable(remembered)

    def init(self, scenario: Scenario) -> Belief:
        self.check_amounts(scenario.people)
        rule = self.assumed_rule(scenario)
        rule.check(scenario)
        if not is_traced(scenario.seeds) and (np.asarray(scenario.seeds) % 1).any():
            raise InputError("MPC needs whole seeds. Give 0 or 1.")
        return Belief.prior(rule, scenario)

    def resume(self, state: Belief, scenario: Scenario) -> Belief:
        return state.carried_to(self.assumed_rule(scenario), scenario)

    def step(self, state: Belief, view: PolicyView) -> tuple[jax.Array, Belief]:
        scenario = view.scenario
        limits.REPLANNED.check(scenario.people * view.steps, "The run")
        rule = self.assumed_rule(scenario)
        highest_lead = highest_lead_after(
            state.highest_lead,
            rule,
            share=view.share,
            resistivity=view.resistivity,
            next_adoption=view.next_adoption,
        )
        situation = first_situation(self, scenario, view.steps)._replace(
            step=view.step,
            adoption=view.next_adoption,
            resistivity=view.resistivity,
            highest_lead=highest_lead,
            paid=self.paid(view.spend),
            offers=jnp.stack(state.offers, axis=1),
        )
        request = Request(situation=situation, has_plan=state.has_plan, rule_seed=rule.random_seed)
        cuts, offers = decide(settings_of(self, scenario), request)

        inputs = rationed(self, cuts / -scenario.responsiveness, view)
        # A traced run cannot be refused, so one with chances in place of adopters gives NaN.
        inputs = jnp.where((view.next_adoption % 1).any(), jnp.nan, inputs)
        belief = state._replace(
            highest_lead=highest_lead,
            offers=jnp.unstack(offers.astype(highest_lead.dtype), axis=1),
            has_plan=jnp.ones_like(state.has_plan),
        )
        return inputs, belief


def settings_of(policy: MPC, scenario: Scenario) -> ControllerSettings:
    """All of a controller that is no array."""
    return ControllerSettings(
        aversion=aversion_of(policy.objective),
        distribution=policy.assumed_rule(scenario).law,
        can_pay_off=least_resistivity(scenario, policy.assumed_rule(scenario)) == 0,
        effort=policy.effort,
        random_seed=policy.random_seed,
    )


def first_situation(policy: MPC, scenario: Scenario, steps: int) -> Situation:
    """The situation at step -1, before any decision has been seen and any payment made."""
    rule = policy.assumed_rule(scenario)
    prior = Belief.prior(rule, scenario)
    zeros = jnp.zeros_like(scenario.seeds)
    return Situation(
        speakers=scenario.speakers,
        listeners=scenario.listeners,
        tie_share=tie_shares(scenario),
        members=group_table(scenario),
        seeds=scenario.seeds,
        initial_resistivity=scenario.resistivity,
        shift=zeros + rule.shift,
        noise=zeros + rule.temperature,
        spontaneous_chances=jnp.atleast_2d(rule.spontaneous),
        rate=policy.price / -scenario.responsiveness,
        budget=policy.budget,
        person_cap=zeros + (jnp.inf if policy.person_cap is None else policy.person_cap),
        step_cap=policy.step_caps(steps),
        spend_gap=jnp.asarray(jnp.inf if policy.spend_gap is None else policy.spend_gap),
        step=jnp.array(-1),
        adoption=scenario.seeds,
        resistivity=scenario.resistivity,
        highest_lead=prior.highest_lead,
        paid=zeros,
        offers=jnp.stack(prior.offers, axis=1),
    )


def _assumable(given: Any) -> Sampled:
    """The rule of a belief. Whatever holds more than the threshold model is refused."""
    rule = given.rule if is_fitted(given) else given
    if (sampled := as_assumable(rule)) is not None:
        return sampled
    has_other_dynamics = isinstance(rule, Decider) and not is_threshold_model(rule)
    name = name_of(rule.dynamics) if has_other_dynamics else type(rule).__name__
    remedy = (
        "give the nearest one, as in MPC(budget, rule=Sampled(0.05)), which runs under any rule"
    )
    if getattr(rule, "fit_id", None):
        remedy = "use plan or compare, or fit again with dynamics='threshold by share'"
    raise InputError(
        f"MPC can assume only the threshold model with noise, and not {name}: {remedy}."
    )
