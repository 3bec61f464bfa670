"""Means over runs of a monotone model, whose gradient comes from counterfactual cascades.

JAX computes the model's `monotone` form, with each threshold for as long as its holder holds out.
The kernel behind `backends.counterfactual` turns those into chances of adoption. Spend and waiting
are linear in the chances, so both modes of derivative reach every parameter.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from epijax import metrics
from epijax.base import limits
from epijax.base.pytree import in_current_precision
from epijax.dynamics import Cascade
from epijax.engine.backends.counterfactual import Cascades, adoption_chances, mean_spread
from epijax.engine.monotone import form_of, has_form, noise_of
from epijax.engine.named_metrics import Metric, metric_values, split_metric
from epijax.model.credibility import attention
from epijax.model.noise import Sampled
from epijax.model.people import REST
from epijax.model.reach import reachable_under
from epijax.model.rules import RuleView
from epijax.model.run import MeanState, Run
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.model.simulate import advance, finish, loop, start
from epijax.model.streams import hash_keys

# A try that cannot succeed keeps this much weight, so that the gradient sees what more would do.
_LEAST_TRY = 2e-8

_SPREADS = (metrics.adoption_gap, metrics.worst_adoption, metrics.waiting_gap)
_LINEAR = (
    metrics.adoption,
    metrics.cost,
    metrics.ever_adopted,
    metrics.mean_cost,
    metrics.wasted_cost,
    metrics.waiting_time,
    metrics.voice,
)


def has_cascades(setup: Setup) -> bool:
    """Whether counterfactual cascades give the gradient of this random model's mean."""
    is_monotone = isinstance(setup.rule, Sampled) and has_form(setup)
    return is_monotone and setup.has_log_prob and setup.is_local


def is_estimable(function: Metric) -> bool:
    """Whether `mean_metrics` has the mean of this metric, which `find_metric` gave."""
    return split_metric(function)[0] in _LINEAR + _SPREADS


def is_spread(function: Metric) -> bool:
    """Whether a metric compares groups, so that its mean is not that of the mean run."""
    return function in _SPREADS


def mean_run(setup: Setup, steps: int, keys: jax.Array, until: int | None = None) -> Run:
    """The mean over the runs of (2, runs) keys, for a setup that `has_cascades`."""
    holding_out = _holding_out(setup, steps, until)
    adoption = adoption_chances(_cascades(setup, holding_out, keys), steps)
    rule: Any = setup.rule
    not_adopted = 1 - adoption[:-1]
    inputs = not_adopted * holding_out.inputs
    changes = not_adopted * jnp.diff(holding_out.resistivity, axis=0)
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
        rule_state=MeanState(),
    )


def mean_metrics(
    setup: Setup, functions: tuple[Metric, ...], steps: int, keys: jax.Array
) -> jax.Array:
    """(metrics,) means over the same runs, of metrics that are `is_estimable`."""
    setup = in_current_precision(setup)
    run = mean_run(setup, steps, keys)
    means = [
        _mean_spread(setup, function, steps, keys)
        if is_spread(function)
        else metric_values((function,), setup.scenario, run)[0]
        for function in functions
    ]
    return jnp.stack(means)


def _mean_spread(setup: Setup, function: Metric, steps: int, keys: jax.Array) -> jax.Array:
    """A gap between groups is taken in each run, from the value of each step of adoption."""
    scenario = setup.scenario
    groups = (*scenario.groups, REST)
    members = jnp.stack([scenario.members(name) for name in groups], axis=1).astype(float)
    adoption_step = jnp.arange(steps + 2.0)  # the last stands for never
    if function is metrics.waiting_gap:
        rule: Any = setup.rule
        members *= reachable_under(scenario, rule.dynamics, rule.spontaneous)[:, None]
        heads = (1 - scenario.seeds) @ members
        value_by_step = jnp.minimum(adoption_step, steps)
    else:
        heads = members.sum(axis=0)
        value_by_step = (adoption_step <= steps).astype(float)
    portions = members / jnp.where(heads > 0, heads, jnp.nan)[None]
    cascades = _cascades(setup, _holding_out(setup, steps), keys)
    return mean_spread(cascades, value_by_step, portions, function is metrics.worst_adoption)


def _cascades(setup: Setup, holding_out: Run, keys: jax.Array) -> Cascades:
    scenario, steps = setup.scenario, len(holding_out.inputs)
    rule: Any = setup.rule
    limits.NODES.check(scenario.people * (steps + 1), "Expected")
    # Without a policy resistivity stays as it is, and one row says so.
    resistivity = holding_out.resistivity[: 1 if setup.policy is None else max(steps, 1)]
    form = form_of(setup, resistivity, steps)
    weight = form.weight + _LEAST_TRY if isinstance(rule.dynamics, Cascade) else form.weight
    certain_at = jnp.where(form.is_certain.any(axis=0), form.is_certain.argmax(axis=0), steps)
    chances = jnp.atleast_2d(rule.spontaneous)[: max(steps, 1)]
    by_speaker = scenario.channels.pattern.backward.order
    audiences = jnp.bincount(scenario.speakers, length=scenario.people)
    return Cascades(
        share=weight[by_speaker],
        threshold=form.threshold,
        temperature=form.scale,
        spontaneous=jnp.broadcast_to(chances, (len(chances), scenario.people)),
        seeds=scenario.seeds,
        certain=certain_at.astype(jnp.int32) + 1,
        first_tie=jnp.pad(audiences.cumsum(), (1, 0)).astype(jnp.int32),
        listener=scenario.listeners[by_speaker],
        keys=hash_keys(keys).T,
        noise=jnp.array(noise_of(rule), jnp.int32),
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
