"""The one simulation loop."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.checks import check_steps, whole_number
from epijax.base.cores import check_fits, devices
from epijax.base.meshes import on_any_mesh, varying_like
from epijax.base.pytree import in_current_precision, is_traced, parts_of
from epijax.dynamics.rival import rival_in
from epijax.errors import GradientWarning, InputError, warn
from epijax.model.credibility import Attention, attention, lasting_attention
from epijax.model.deciders import Decider, NoisyDecider, dynamics_in, name_of
from epijax.model.fitted import Fitted, steps_or_default
from epijax.model.policies import Policy, PolicyView, paid_down
from epijax.model.random_rules import is_mean, with_draws_made
from epijax.model.resume import continuation, joined
from epijax.model.rules import Rule, RuleView
from epijax.model.run import Run, handover_of
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup, kind_of, make_setup, scenario_of


class State(NamedTuple):
    """What one step hands to the next."""

    adoption: jax.Array
    resistivity: jax.Array
    share: jax.Array
    spend: jax.Array
    waiting: jax.Array
    rule: Any
    policy: Any


class Record(NamedTuple):
    """One row of the histories."""

    adoption: jax.Array
    resistivity: jax.Array
    inputs: jax.Array
    rival: jax.Array | None = None


def simulate(
    scenario: Scenario | Fitted,
    *,
    policy: Policy | None = None,
    rule: Rule | None = None,
    steps: int | None = None,
    resume: Run | None = None,
    until: int | None = None,
) -> Run:
    """Run the model. It works under `jit`, `vmap`, `grad`, `jacfwd` and `hessian`.

    At each step the rule decides who adopts next, and then the policy offers inputs u:

        resistivity(x, t+1) = clip(resistivity(x, t) + responsiveness(x) * u(x, t), 0, 1)

    Under a threshold by count, resistivity has no upper limit. Adopters get no input, nor does
    anyone who has a rival. Under a smooth rule, the spend counted is (1 - adoption) * u.

    Args:
        scenario: The people, as a `Scenario`, or a fit from `calibrate`.
        policy: What pays people to adopt: `LQR`, `Schedule`, another policy or your own. By default
            nobody is paid.
        rule: What decides who adopts: `Exact`, `Sampled`, its mean `Expected`, a smooth rule or
            your own. By default it is the rule that the scenario or the fit remembers, or else
            `Exact()`.
        steps: The number of steps after step 0, or after the end of `resume`. By default it is 20,
            or for a fit as many as its data cover.
        resume: An earlier run to go on from. Its people must have the same labels, in any order.
            Their adoption, their payments and the money that those cost are kept. Every other value
            is the one given now, and new seeds adopt at once. The result covers all steps from 0.
        until: The step at which the policy should expect the run to end, if you mean to resume it
            later. By default it is the last step of this call.

    Returns:
        The `Run`, with its histories and totals.

    >>> import networkx as nx
    >>> path = Scenario.from_networkx(nx.path_graph(4), seeds=[0], resistivity=0.5)
    >>> simulate(path, steps=3).adoption.sum(axis=1).tolist()
    [1.0, 2.0, 3.0, 4.0]
    """
    setup = make_setup(scenario, policy, rule)
    if not setup.is_smooth and is_traced(setup):
        setup = jax.tree.map(lambda leaf: _watched(leaf) if _may_vary(leaf) else leaf, setup)
    steps = check_steps(steps_or_default(steps, setup.scenario), 0)
    done = 0 if resume is None else len(check_run(scenario, resume, "resume").inputs)
    if not is_traced(setup):  # inside jit, a history that nothing reads is never made
        _check_history(setup.scenario, done + steps)
    until = done + steps if until is None else whole_number("until", until, done + steps)
    if policy is None:
        until = 0  # nothing reads it, and later parts then compile no more
    if resume is None:
        run = _simulate(setup, steps, until)
    else:
        run = _resumed(setup, steps, until, resume, names_rule=rule is not None)
    _check_adoption(setup, run)
    if not getattr(setup.policy, "plans_ahead", False):
        return run
    if resume is not None and resume.until not in (None, until):
        warn(
            f"The policy planned for a run that ends at step {resume.until}, and now for step "
            f"{until}, so the parts differ from one run. Give the same until in every part."
        )
    return replace(run, until=until)


def steps_that_fit(scenario: Scenario, steps: Any, least: int) -> int:
    """The argument `steps` of a study that holds whole runs, or its default."""
    steps = check_steps(steps_or_default(steps, scenario), least)
    _check_history(scenario, steps)
    return steps


def _check_history(scenario: Scenario, steps: int) -> None:
    """Refuse a run whose adoption, resistivity and inputs at every step cannot be held."""
    size = 3 * scenario.people * (steps + 1) * jnp.result_type(float).itemsize
    subject = f"A run of {scenario.people:,} people for {steps:,} steps"
    remedy = "Give fewer steps, or use sweep, which keeps only the metrics."
    check_fits(subject, size, remedy, device=devices()[0])


def _check_adoption(setup: Setup, run: Run) -> None:
    """Say what a NaN from a user's dynamics means, where the run is concrete."""
    if not isinstance(setup.rule, Decider) or setup.is_threshold_model or is_traced(run):
        return
    steps, people = np.nonzero(np.isnan(run.adoption))
    if len(steps):
        raise InputError(
            f"Under {name_of(setup.rule.dynamics)}, the person at position {people[0]} has "
            f"no valid adoption at step {steps[0]}. Keep each chance, `faces`, `done` and adoption "
            "within [0, 1], give `done` so that nobody takes a decision twice, and return "
            "(adoption, state) from update."
        )


def _may_vary(leaf: Any) -> bool:
    return is_traced(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)


@jax.custom_jvp
def _watched(value: jax.Array) -> jax.Array:
    return value


@_watched.defjvp
def _warn_of_jumps(primals: Any, tangents: Any) -> Any:
    warn(
        "A derivative through a rule that is not smooth sees no change in who adopts. Use "
        "rule=Expected() for the mean's unbiased gradient, or a smooth rule such as rule.smooth(). "
        "If your own rule is smooth, let it declare `is_smooth = True`.",
        GradientWarning,
    )
    return primals[0], tangents[0]


def check_run(scenario: Scenario | Fitted, run: Any, name: str = "run") -> Run:
    """Refuse what is not one run of these people."""
    people = scenario_of(scenario).people
    if not isinstance(run, Run) or run.final_adoption.shape != (people,):
        raise InputError(f"{name} must be one result of simulate, for these {people:,} people.")
    return run


@partial(jax.jit, static_argnums=(1, 2))
def _simulate(setup: Setup, steps: int, until: int) -> Run:
    return on_any_mesh(partial(_from_the_start, steps, until), in_current_precision(setup))


def _from_the_start(steps: int, until: int, setup: Setup) -> Run:
    if setup.makes_whole_runs:
        return whole_run(setup, steps, until)
    setup = setup._replace(rule=with_draws_made(setup.rule, setup.scenario))
    network = lasting_attention(setup.scenario)
    last, records = loop(partial(advance, until, setup, network), start(setup, network), steps)
    return replace(finish(setup, last, records), handover=handover_of(setup))


def run_of(setup: Setup, steps: int) -> Run:
    """`simulate` for a setup that was checked already, or that a study derived from such a one."""
    return _simulate(setup, steps, steps if setup.policy is not None else 0)


def whole_run(setup: Setup, steps: int, until: int) -> Run:
    """The run of a rule that declares `run`, and so has a loop of its own."""
    rule: Any = setup.rule
    if is_mean(rule):
        return rule.run(setup, steps, until)
    if until > steps:
        raise InputError(
            f"{kind_of(rule).__name__} makes whole runs, and would ignore until. Leave it out."
        )
    return rule.run(setup, steps)


def _resumed(setup: Setup, steps: int, until: int, earlier: Run, *, names_rule: bool) -> Run:
    begun = continuation(setup, earlier, names_rule=names_rule)
    past = begun.past
    first = State(
        adoption=past.final_adoption,
        resistivity=past.resistivity[-1],
        share=past.final_adoption,  # a placeholder, until the new ties have been read
        spend=past.spend,
        waiting=past.waiting,
        rule=past.rule_state,
        policy=past.policy_state,
    )
    later = _go_on(begun.setup, steps, until, len(past.inputs), first)
    return joined(begun, later, setup.policy)


@partial(jax.jit, static_argnums=(1, 2))
def _go_on(setup: Setup, steps: int, until: int, done: int, first: State) -> Run:
    return on_any_mesh(
        partial(_from_state, steps, until, done), *in_current_precision((setup, first))
    )


def _from_state(steps: int, until: int, done: int, setup: Setup, first: State) -> Run:
    setup = setup._replace(rule=with_draws_made(setup.rule, setup.scenario))
    network = lasting_attention(setup.scenario)
    first = first._replace(share=_share(setup, network, done, first.rule, first.adoption))

    def step(now: State, index: jax.Array) -> tuple[State, Record]:
        return advance(until, setup, network, now, done + index)

    last, records = loop(step, first, steps)
    return replace(finish(setup, last, records), handover=handover_of(setup))


def start(setup: Setup, network: Attention | None) -> State:
    """The state at step 0."""
    scenario = setup.scenario.at_step(0)
    state = setup.rule.init(scenario)
    return State(
        adoption=scenario.seeds,
        resistivity=scenario.resistivity,
        share=_share(setup, network, 0, state, scenario.seeds),
        spend=jnp.zeros_like(scenario.seeds),
        waiting=jnp.zeros_like(scenario.seeds),
        rule=state,
        policy=None if setup.policy is None else setup.policy.init(scenario),
    )


def _share(
    setup: Setup, network: Attention | None, step: Any, state: Any, adoption: jax.Array
) -> jax.Array:
    """A rule that changes who is believed says what is heard, to itself and to the policy."""
    scenario = setup.scenario.at_step(step)
    if callable(own := getattr(setup.rule, "heard_share", None)):
        return own(state, adoption, scenario).astype(adoption.dtype)
    return (network or attention(scenario)).share(adoption)


def advance(
    until: int, setup: Setup, network: Attention | None, now: State, step: jax.Array
) -> tuple[State, Record]:
    """One step of one scenario: the rule decides who adopts next, and then the policy pays."""
    scenario = setup.scenario.at_step(step)
    listening = network or attention(scenario)
    rule_view = RuleView(
        step=step,
        adoption=now.adoption,
        resistivity=now.resistivity,
        share=now.share,
        weighted_count=listening.heard(now.adoption),
        exposure=listening.exposure(now.adoption),
        scenario=scenario,
    )
    adoption, rule_state = _ask("rule", setup.rule, now.rule, rule_view)
    share = _share(setup, network, step + 1, rule_state, adoption)

    rival = rival_in(now.rule)
    resistivity = now.resistivity
    paid = jnp.zeros_like(share)
    policy_state = None
    if setup.policy is not None:
        policy_view = PolicyView(
            step=step,
            adoption=now.adoption,
            resistivity=now.resistivity,
            share=now.share,
            next_adoption=adoption,
            next_share=share,
            spend=now.spend,
            steps=until,
            scenario=scenario,
            rival=rival,
        )
        offer, policy_state = _ask("policy", setup.policy, now.policy, policy_view)
        paid = policy_view.payable * offer
        change = scenario.responsiveness * jnp.where(policy_view.payable > 0, offer, 0)
        resistivity = paid_down(
            resistivity, change, setup.resistivity_range.high, setup.least_resistivity
        )

    later = State(
        adoption=adoption,
        resistivity=resistivity,
        share=share,
        spend=now.spend + paid,
        waiting=now.waiting + (1 - now.adoption),
        rule=rule_state,
        policy=policy_state,
    )
    chex.assert_trees_all_equal_shapes_and_dtypes(now[:5], later[:5])
    record = Record(adoption=now.adoption, resistivity=now.resistivity, inputs=paid, rival=rival)
    return later, record


def _ask(name: str, part: Any, state: Any, view: RuleView | PolicyView) -> tuple[jax.Array, Any]:
    answer = part.step(state, view)
    if not isinstance(answer, tuple) or len(answer) != 2:
        raise InputError(f"The {name}'s step must return a pair: (value, state).")
    value = jnp.asarray(answer[0]).astype(view.share.dtype)
    if value.shape not in ((), view.share.shape):
        raise InputError(
            f"The {name}'s step returned shape {value.shape}. Return a value for each of the "
            f"{view.share.size:,} people."
        )
    return jnp.broadcast_to(value, view.share.shape), answer[1]


def loop(
    step: Callable[[State, jax.Array], tuple[State, Record]], first: State, steps: int
) -> tuple[State, Record]:
    """Repeat a step, of one scenario or of a batch. A gradient stores only the states."""
    first = varying_like(first)
    return jax.lax.scan(jax.checkpoint(step, prevent_cse=False), first, jnp.arange(steps))


def finish(setup: Setup, last: State, records: Record) -> Run:
    """Join the last state to the histories."""
    rival = rival_in(last.rule)
    if rival is not None and records.rival is not None:
        rival = jnp.concatenate([records.rival, rival[None]])
    return Run(
        adoption=jnp.concatenate([records.adoption, last.adoption[None]]),
        resistivity=jnp.concatenate([records.resistivity, last.resistivity[None]]),
        inputs=records.inputs,
        final_adoption=last.adoption,
        spend=last.spend,
        waiting=last.waiting,
        policy=setup.policy,
        spontaneous=_spontaneous(setup.rule),
        dynamics=dynamics_in(setup.rule),
        is_permanent=setup.is_permanent,
        rival=rival,
        rule_state=last.rule,
        policy_state=last.policy,
    )


def _spontaneous(rule: Any) -> Any:
    """The chance of the first rule of ours that a rule is or holds, or else its own, or None."""
    return getattr(next(iter(parts_of(rule, NoisyDecider)), rule), "spontaneous", None)
