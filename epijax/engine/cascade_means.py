"""Means over runs of a monotone model, whose gradient comes from counterfactual cascades.

JAX computes the model's `monotone` form, with each threshold for as long as its holder holds out.
The kernel behind `backends.counterfactual` turns those into chances of adoption. Spend and waiting
are linear in the chances, so both modes of derivative reach every parameter.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from epijax import metrics
from epijax.base import limits
from epijax.base.cores import has_host_device
from epijax.base.pytree import in_current_precision
from epijax.engine.backends.counterfactual import Cascades, cascade_means
from epijax.engine.ex_ante import EX_ANTE_OF
from epijax.engine.monotone import form_of, has_form, noise_of
from epijax.engine.named_metrics import Metric, metric_values, per_run_terms
from epijax.engine.score import unknown_gradient
from epijax.model.credibility import attention
from epijax.model.noise import Sampled
from epijax.model.policies import LQR
from epijax.model.reach import reachable_under
from epijax.model.rules import RuleView
from epijax.model.run import MeanState, Run
from epijax.model.scenario import Scenario, group_table
from epijax.model.setup import Setup
from epijax.model.simulate import advance, finish, loop, start
from epijax.model.streams import hash_keys

_COMPARISONS = tuple(EX_ANTE_OF)
_LINEAR = (
    metrics.adoption,
    metrics.cost,
    metrics.ever_adopted,
    metrics.lqr_objective,
    metrics.mean_cost,
    metrics.wasted_cost,
    metrics.waiting_time,
    metrics.voice,
)


def has_cascades(setup: Setup) -> bool:
    """Whether counterfactual cascades give the gradient of this random model's mean."""
    is_monotone = isinstance(setup.rule, Sampled) and has_form(setup)
    return is_monotone and setup.has_log_prob and setup.is_local


def can_call_cascades(setup: Setup) -> bool:
    """Whether it `has_cascades`, and a JAX program can call their kernel on the host."""
    return has_cascades(setup) and has_host_device()


def is_estimable(function: Metric) -> bool:
    """Whether `mean_metrics` has the mean of this metric, which `find_metric` gave."""
    return all(term in _LINEAR + _COMPARISONS for term in per_run_terms(function))


def mean_run(
    setup: Setup,
    steps: int,
    keys: jax.Array,
    until: int | None = None,
    *,
    compares_groups: bool = True,
) -> Run:
    """The mean over the runs of (2, runs) keys, for a setup that `has_cascades`.

    Unless it `compares_groups` in each run, which takes time, it has no gaps ex post.
    """
    scenario = setup.scenario
    holding_out = _holding_out(setup, steps, until)
    cascades = _cascades(setup, holding_out, keys, _groups(setup, compares_groups))
    adoption, extremes = cascade_means(cascades, steps)
    not_adopted = 1 - adoption[:-1]
    inputs = not_adopted * holding_out.inputs
    changes = not_adopted * jnp.diff(holding_out.resistivity, axis=0)

    nonlinear = _comparisons(scenario, cascades, extremes) if compares_groups else {}
    if isinstance(setup.policy, LQR):
        nonlinear["lqr_objective"] = _mean_lqr_objective(scenario, holding_out, adoption)
    rule: Any = setup.rule
    return Run(
        adoption=adoption,
        resistivity=jnp.concatenate([holding_out.resistivity[:1], changes]).cumsum(axis=0),
        inputs=inputs,
        final_adoption=adoption[-1],
        spend=inputs.sum(axis=0),
        waiting=not_adopted.sum(axis=0),
        policy=setup.policy,
        spontaneous=rule.spontaneous,
        dynamics=rule.dynamics,
        rule_state=MeanState(metrics=nonlinear),
    )


def mean_metrics(
    setup: Setup, functions: tuple[Metric, ...], steps: int, keys: jax.Array
) -> jax.Array:
    """(metrics,) means over the same runs, of metrics that are `is_estimable`."""
    setup = in_current_precision(setup)
    compares_groups = any(function in _COMPARISONS for function in functions)
    run = mean_run(setup, steps, keys, compares_groups=compares_groups)
    return metric_values(functions, setup.scenario, run)


def cascades_of(setup: Setup, steps: int) -> Cascades:
    """Those of a setup that `has_cascades`, without any runs or groups."""
    no_keys = jnp.zeros((2, 0), jnp.uint32)
    groups = _groups(setup, compares_groups=False)
    return _cascades(setup, _holding_out(setup, steps), no_keys, groups)


class _Groups(NamedTuple):
    """The fields of `Cascades` that have these names."""

    members: jax.Array
    waits: jax.Array
    heads: jax.Array


def _groups(setup: Setup, compares_groups: bool) -> _Groups:
    scenario = setup.scenario
    if not compares_groups:
        nobody = jnp.zeros((1, scenario.people), bool)
        return _Groups(members=nobody[:0], waits=nobody[0], heads=jnp.zeros((2, 0)))
    rule: Any = setup.rule
    members = group_table(scenario)
    waits = reachable_under(scenario, rule.dynamics, rule.spontaneous) & (scenario.seeds < 1)
    counted = jnp.stack([jnp.ones(scenario.people), waits * (1 - scenario.seeds)])
    heads = jnp.where(members[None], counted[:, None], 0).sum(axis=-1)
    return _Groups(members=members, waits=waits, heads=jax.lax.stop_gradient(heads))


def _comparisons(
    scenario: Scenario, cascades: Cascades, extremes: jax.Array
) -> dict[str, jax.Array]:
    has_groups = (cascades.heads > 0).any(axis=1, keepdims=True)
    (most_adoption, least_adoption), (longest_wait, shortest_wait) = jnp.where(
        has_groups, extremes, jnp.nan
    )
    # A seed also changes over whom a wait is averaged, which no counterfactual follows.
    of_seeds = unknown_gradient(scenario.seeds, True)
    return {
        "adoption_gap": most_adoption - least_adoption,
        "worst_adoption": least_adoption,
        "waiting_gap": longest_wait - shortest_wait + of_seeds,
    }


def _mean_lqr_objective(scenario: Scenario, holding_out: Run, adoption: jax.Array) -> jax.Array:
    """Each step's loss is that of holding out, times the chance of still doing so."""
    policy: Any = holding_out.policy
    tracking_only = replace(holding_out, adoption=adoption, inputs=0 * holding_out.inputs)
    effort = ((1 - adoption[:-1]) * holding_out.inputs**2).sum(axis=0)
    return metrics.lqr_objective(scenario, tracking_only) + (policy.input_weight * effort).sum()


def _cascades(setup: Setup, holding_out: Run, keys: jax.Array, groups: _Groups) -> Cascades:
    scenario, steps = setup.scenario, len(holding_out.inputs)
    rule: Any = setup.rule
    limits.NODES.check(scenario.people * (steps + 1), "Expected")
    # Without a policy resistivity stays as it is, and one row says so.
    resistivity = holding_out.resistivity[: 1 if setup.policy is None else max(steps, 1)]
    form = form_of(setup, resistivity, steps)
    certain_at = jnp.where(form.is_certain.any(axis=0), form.is_certain.argmax(axis=0), steps)
    chances = jnp.atleast_2d(rule.spontaneous)[: max(steps, 1)]
    by_speaker = scenario.channels.pattern.backward.order
    audiences = jnp.bincount(scenario.speakers, length=scenario.people)
    return Cascades(
        share=form.weight[by_speaker],
        threshold=form.threshold,
        temperature=form.scale,
        spontaneous=jnp.broadcast_to(chances, (len(chances), scenario.people)),
        seeds=scenario.seeds,
        certain=certain_at.astype(jnp.int32) + 1,
        first_tie=jnp.pad(audiences.cumsum(), (1, 0)).astype(jnp.int32),
        listener=scenario.listeners[by_speaker],
        keys=hash_keys(keys).T,
        noise=jnp.array(noise_of(rule), jnp.int32),
        **groups._asdict(),
    )


class _NobodyAdopts(NamedTuple):
    rule: Any  # whose dynamics says how high a resistivity may be

    def init(self, scenario: Scenario) -> None:
        return None

    def step(self, state: None, view: RuleView) -> tuple[jax.Array, None]:
        return view.adoption, state


def _holding_out(setup: Setup, steps: int, until: int | None = None) -> Run:
    """The resistivity and the offers of each person for as long as they have not adopted."""
    setup = setup._replace(rule=_NobodyAdopts(setup.rule))
    network = attention(setup.scenario)
    first = start(setup, network)._replace(adoption=jnp.zeros(setup.scenario.people))
    step = partial(advance, until or steps, setup, network)
    return finish(setup, *loop(step, first, steps))
