"""Going on from the end of a run, under the model that is given now.

A resumed run keeps the past: who has adopted, what was paid and at which price, and the states of
the rule and the policy. All else comes from the new scenario, rule and policy, so changed values
act. Nothing here needs concrete values. What would be refused gives NaN under a transformation.
"""

import copy
from collections import defaultdict
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.pytree import assign, is_traced, map_parts, parts_of
from epijax.errors import InputError
from epijax.model.budget import Budgeted
from epijax.model.deciders import Decider, NoisyDecider
from epijax.model.messages import MessagePassing
from epijax.model.money import Money
from epijax.model.noise import Sampled, SampledState
from epijax.model.policies import paid_down
from epijax.model.rules import Exact
from epijax.model.run import Account, MeanState, Run, as_positions, handover_of
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup, hidden_in, kind_of

# What `_people_axis` gives in place of an axis.
_SHARED, _UNKNOWN = -1, -2
Averaged = MeanState  # its name in the second release's pickles


class Continuation(NamedTuple):
    """Where a resumed part starts. People are in the order of the new scenario."""

    setup: Setup  # with the past's draws, spontaneous chances and prices worked in
    past: Run  # whose last adoption, resistivity and states are those to start from
    is_valid: jax.Array  # False if a traced value should have been refused


def continuation(setup: Setup, run: Run, *, names_rule: bool) -> Continuation:
    """Fit the end of a run to the scenario, rule and policy that go on from it.

    `names_rule` is whether the user gave the rule, which then may differ from the run's.
    """
    if setup.makes_whole_runs:
        raise InputError("This rule makes whole runs, and cannot resume one. Resume Sampled runs.")
    if isinstance(run.rule_state, MeanState):
        raise InputError("resume is a mean over runs, which has no state. Resume Sampled runs.")
    run, has_same_people = _in_order_of(setup.scenario, _with_handover(run, setup))
    handover: Any = run.handover
    checks = [has_same_people, _keeps_seeds(setup.scenario, run), _suits_adoption(setup, run)]
    if setup.is_default and not names_rule:
        refusal = "resume ran under another rule than the default. Give the rule to go on with."
        checks.append(_holds(handover.has_default_rule > 0, refusal))

    roster = setup.scenario.roster._replace(first_position=as_positions(handover.first_position))
    setup = Setup(
        scenario=assign(copy.copy(setup.scenario), roster=roster),
        policy=_with_past_prices(setup.policy, handover.accounts, run.spend),
        rule=_with_past_chances(setup.rule, run),
    )
    now = setup._replace(scenario=setup.scenario.at_step(len(run.inputs)))
    past = _changed(
        run,
        final_adoption=_with_new_seeds(setup.scenario, run),
        resistivity=run.resistivity.at[-1].set(_with_new_resistivity(setup, run)),
        rule_state=_rule_state(now, run),
        policy_state=_policy_state(now, run),
    )
    return Continuation(setup, past, is_valid=jnp.stack(checks).all())


def joined(start: Continuation, later: Run, policy: Any) -> Run:
    """One run with both histories, under the policy as it was given.

    The totals of the later part already count from step 0.
    """
    past: Any = start.past
    handover: Any = later.handover
    if not handover.accounts:  # inputs without a price count at the last one that there was
        handover = handover._replace(accounts=past.handover.accounts)
    whole = {
        "adoption": jnp.concatenate([past.adoption[:-1], later.adoption]),
        "resistivity": jnp.concatenate([past.resistivity[:-1], later.resistivity]),
        "inputs": jnp.concatenate([past.inputs, later.inputs]),
        "final_adoption": later.final_adoption,
        "spend": later.spend,
        "waiting": later.waiting,
    }
    if later.rival is not None:
        rival_before = jnp.zeros_like(past.adoption) if past.rival is None else past.rival
        whole["rival"] = jnp.concatenate([rival_before[:-1], later.rival])
    if is_traced(start.is_valid):
        whole = {name: jnp.where(start.is_valid, array, jnp.nan) for name, array in whole.items()}
    spontaneous = later.spontaneous
    if spontaneous is None and past.spontaneous is not None:
        spontaneous = _spliced(past.spontaneous, jnp.zeros(()), len(past.inputs))
    return _changed(
        later,
        **whole,
        policy=policy,
        spontaneous=spontaneous,
        is_permanent=past.is_permanent and later.is_permanent,
        handover=handover,
    )


def _changed(run: Run, **fields: Any) -> Run:
    return assign(copy.copy(run), **fields)


def _holds(condition: jax.Array, refusal: str) -> jax.Array:
    """The condition, which is refused at once if it is known to be false."""
    if not is_traced(condition) and not condition:
        raise InputError(refusal)
    return condition


def _with_handover(run: Run, setup: Setup) -> Run:
    """A run that was pickled without one is taken to be in the scenario's order."""
    if run.handover is not None:
        return run
    first_scenario = setup.scenario.replace(seeds=run.adoption[0], resistivity=run.resistivity[0])
    handover = handover_of(Setup(first_scenario, run.policy, Exact()))
    if run.rule_state is not None or run.spontaneous is not None:
        handover = handover._replace(has_default_rule=jnp.zeros(()))
    return _changed(run, handover=handover)


def _in_order_of(scenario: Scenario, run: Run) -> tuple[Run, jax.Array]:
    """The run with its people matched to the scenario's by label, and whether that was possible."""
    handover: Any = run.handover
    has_same_people = _holds(
        handover.digest == scenario.roster.digest,
        "resume is a run of other people than this scenario's. Give both the same labels, in any "
        "order.",
    )
    everyone = jnp.arange(scenario.people, dtype=jnp.int32)
    position_by_rank = jnp.zeros_like(everyone).at[as_positions(handover.rank)].set(everyone)
    order = position_by_rank[scenario.roster.rank]
    keeps_order = (order == everyone).all()
    if not is_traced(keeps_order) and keeps_order:
        return run, has_same_people

    def reordered(array: Any) -> Any:
        is_per_person = jnp.shape(array)[-1:] == (scenario.people,)
        return array[..., order] if is_per_person else array

    states = {"rule_state": run.rule_state, "policy_state": run.policy_state}
    axes = [_people_axis(leaf, scenario) for leaf in jax.tree.leaves(states)]
    can_reorder = _holds(
        keeps_order | (_UNKNOWN not in axes),
        "The people are in another order than in resume, whose rule or policy has a state that "
        "cannot be matched to them. Build the scenario with its people in the first order.",
    )
    leaves = [
        leaf if axis in (_SHARED, _UNKNOWN) else jnp.take(leaf, order, axis)
        for leaf, axis in zip(jax.tree.leaves(states), axes, strict=True)
    ]
    states = jax.tree.unflatten(jax.tree.structure(states), leaves)
    others = _changed(run, policy=None, rule_state=None, policy_state=None)
    in_order = _changed(jax.tree.map(reordered, others), policy=run.policy, **states)
    return in_order, has_same_people & can_reorder


def _people_axis(leaf: Any, scenario: Scenario) -> int:
    """The axis of a state's array that runs over the people; or else `_SHARED` or `_UNKNOWN`.

    Integers per person may themselves be positions of people, which would have to change too.
    """
    shape, kind = jnp.shape(leaf), jnp.result_type(leaf)
    is_raw_key = kind == np.uint32 and shape == (2,)
    if not shape or is_raw_key or jnp.issubdtype(kind, jax.dtypes.prng_key):
        return _SHARED
    if shape.count(scenario.people) != 1 or jnp.issubdtype(kind, jnp.integer):
        return _UNKNOWN
    return shape.index(scenario.people)


def _keeps_seeds(scenario: Scenario, run: Run) -> jax.Array:
    handover: Any = run.handover
    return _holds(
        (scenario.seeds >= handover.seeds).all(),
        "This scenario lacks some of the seeds of resume, who cannot be taken back. Keep them; "
        "any new seeds adopt as this part begins.",
    )


def _suits_adoption(setup: Setup, run: Run) -> jax.Array:
    """Whole decisions cannot go on from chances of adoption, nor chances from drawn thresholds."""
    if _is_relaxed(setup.rule) and parts_of(run.rule_state, SampledState):
        raise InputError(
            "resume drew its thresholds, and a smooth rule cannot know what that revealed of those "
            "who held out. Go on under Sampled, or make the whole run smooth."
        )
    if setup.is_smooth or not isinstance(setup.rule, Decider):
        return jnp.array(True)
    handover: Any = run.handover
    is_chance = (handover.seeds < run.final_adoption) & (run.final_adoption < 1)
    return _holds(
        ~is_chance.any(),
        f"resume holds chances of adoption, which {type(setup.rule).__name__} would take for "
        "adopters. Give the rule that began it.",
    )


def _is_relaxed(rule: Any) -> bool:
    return any(getattr(ours, "is_smooth", False) for ours in parts_of(rule, NoisyDecider))


def _with_new_seeds(scenario: Scenario, run: Run) -> jax.Array:
    """(people,) the adoption to go on from. A seed between 0 and 1 is the chance of being one."""
    before = run.handover.seeds  # type: ignore[union-attr]
    added = (scenario.seeds - before) / jnp.where(before < 1, 1 - before, 1)
    return run.final_adoption + (1 - run.final_adoption) * added


def _with_new_resistivity(setup: Setup, run: Run) -> jax.Array:
    """(people,) the scenario's resistivity, less what the payments so far have taken off."""
    scenario = setup.scenario
    before, latest = run.handover.resistivity, run.resistivity[-1]  # type: ignore[union-attr]
    moved = paid_down(
        scenario.resistivity, latest - before, setup.resistivity_range.high, setup.least_resistivity
    )
    # Where nothing has changed, not even rounding may; but the derivative is still that of `moved`.
    rounding = jnp.where(scenario.resistivity == before, latest - moved, 0)
    return moved + jax.lax.stop_gradient(rounding)


def _with_past_chances(rule: Any, run: Run) -> Any:
    """With the spontaneous chances that held so far as the first rows of the rule's own.

    A person's spontaneous step comes from one draw and all the chances since step 0. So a new
    chance acts from now on, and does not reach back.
    """
    past = jnp.zeros(()) if run.spontaneous is None else jnp.asarray(run.spontaneous)
    if _is_relaxed(rule):  # after whole decisions, it is known that the others' chances failed
        past = jnp.where((run.final_adoption % 1).any(), past, 0)
    first = next(iter(parts_of(rule, NoisyDecider)), None)

    def continued(noisy: NoisyDecider) -> NoisyDecider:
        is_known = not is_traced((past, noisy.spontaneous))
        if noisy is not first or (is_known and np.array_equal(past, noisy.spontaneous)):
            return noisy
        noisy.check_chances(len(run.spend))
        rows = _spliced(past, noisy.spontaneous, len(run.inputs))
        return assign(copy.copy(noisy), spontaneous=rows)

    return map_parts(continued, rule, NoisyDecider)


def _spliced(past: jax.Array, coming: jax.Array, steps: int) -> jax.Array:
    """(rows, people or 1) chances: one for the first `steps`, and the other from then on."""
    past, coming = jnp.atleast_2d(past), jnp.atleast_2d(coming)
    past = past[np.minimum(np.arange(steps), len(past) - 1)]
    coming = coming[min(steps, len(coming) - 1) :]
    width = max(past.shape[1], coming.shape[1])
    return jnp.concatenate([jnp.broadcast_to(rows, (len(rows), width)) for rows in (past, coming)])


def _with_past_prices(policy: Any, accounts: tuple[Account, ...], spend: jax.Array) -> Any:
    """With each budget counting the earlier inputs at the price that they had."""
    if not accounts:
        return policy
    if parts_of(hidden_in(policy), Money):
        raise InputError(
            "policy is a plain object, in which a budget cannot be told what resume has paid. Make "
            "it a NamedTuple."
        )
    remaining = list(accounts)

    def repriced(money: Money) -> Money:
        account = remaining.pop(0) if remaining else accounts[0]
        money.check_amounts(len(spend))
        money = money.repriced(account.repricing + spend * (account.price - money.price))
        if isinstance(money, Budgeted):
            assign(money, policy=map_parts(repriced, money.policy, Money))
        return money

    return map_parts(repriced, policy, Money)


def _rule_state(setup: Setup, run: Run) -> Any:
    """Our rules keep no draws, so any of them can go on from the state of the same dynamics."""
    scenario, _, rule = setup
    if not isinstance(rule, Decider) or isinstance(rule, MessagePassing):
        return _carried("rule", rule, run.rule_state, scenario)
    state = _carried("dynamics", rule.dynamics, run.dynamics_state, scenario)
    if not isinstance(rule, Sampled):
        return state
    fresh = rule.init(scenario)._replace(dynamics=state)
    goes_on = isinstance(run.rule_state, SampledState) and _fits(fresh, run.rule_state)
    return run.rule_state._replace(dynamics=state) if goes_on else fresh


def _policy_state(setup: Setup, run: Run) -> Any:
    """A policy of another kind starts afresh."""
    if setup.policy is None:
        return None
    if _kinds(setup.policy) != _kinds(run.policy):
        return setup.policy.init(setup.scenario)
    return _carried("policy", setup.policy, run.policy_state, setup.scenario)


def _kinds(policy: Any) -> list[type]:
    """The type of a policy, and of those that it rations."""
    return [kind_of(policy), *(_kinds(policy.policy) if isinstance(policy, Budgeted) else [])]


def _carried(name: str, part: Any, state: Any, scenario: Scenario) -> Any:
    fresh = jax.eval_shape(part.init, scenario)
    if fresh is None:
        return None
    structure: Any = jax.tree.structure(fresh)
    if structure == jax.tree.structure(state) or (_is_record(fresh) and type(fresh) is type(state)):
        state = _brought_up_to_date(part, state, scenario)
        if _fits(fresh, state):
            return state
    raise InputError(
        f"The run ended with a state that does not fit this {name} and scenario. Give the {name} "
        "that began it; if its state is per tie and the ties changed, give it a `resume` method."
    )


def _brought_up_to_date(part: Any, state: Any, scenario: Scenario) -> Any:
    """By the part's own `resume`; or else by that of each part in it, such as a wrapped `LQR`."""
    if isinstance(part, Budgeted):  # whose state is that of the policy that it rations
        return _brought_up_to_date(part.policy, state, scenario)
    if hasattr(part, "resume"):
        return part.resume(state, scenario)
    by_kind_of_state = defaultdict(list)
    for inner in jax.tree.leaves(part, is_leaf=lambda inner: hasattr(inner, "resume")):
        if hasattr(inner, "resume") and _is_record(fresh := jax.eval_shape(inner.init, scenario)):
            by_kind_of_state[type(fresh)].append(inner)
    for kind, inners in by_kind_of_state.items():
        if len(parts_of(state, kind)) == len(inners):  # so each state is known by its place
            state = _each_resumed(inners, state, kind, scenario)
    return state


def _each_resumed(parts: list[Any], state: Any, kind: type, scenario: Scenario) -> Any:
    remaining = iter(parts)
    return map_parts(lambda own: _brought_up_to_date(next(remaining), own, scenario), state, kind)


def _is_record(state: Any) -> bool:
    """Whether a state has a class of its own, by which it can be found inside another."""
    return hasattr(state, "_fields")


def _fits(fresh: Any, state: Any) -> bool:
    return jax.tree.map(jnp.shape, fresh) == jax.tree.map(jnp.shape, state)
