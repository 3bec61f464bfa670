"""The mechanisms in which more adopters never hinder anyone, in the one form that the kernels run.

Person x adopts at t + 1 if

    the sum of weight(y -> x) over the adopters y  >=  threshold(x, t) + scale(x) * z

    Dynamics    weight                   threshold                    z
    Threshold   w, or its share          resistivity + shift          of the rule's law, drawn once
    Hazard      slope times either       -level - response * relief   logistic, new at each step
    Cascade     -log(1 - a try's chance) 0                            exponential, drawn once

The last holds because independent tries all fail with the chance exp(-the sum of their weights).
These are also the draws that `Sampled` makes, so a kernel's runs are the same as that rule's.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from epijax.dynamics import Cascade, Hazard, Threshold
from epijax.dynamics.tries import for_each_tie, inward_hazard_of
from epijax.model import laws
from epijax.model.credibility import sum_by_listener, tie_attention, tie_shares
from epijax.model.deciders import Decider
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup


class Form(NamedTuple):
    """Each person's numbers are in a unit of their own, in which they hear at most 1 in all."""

    weight: jax.Array  # (ties,)
    threshold: jax.Array  # (rows, people). The last row holds for all later steps.
    scale: jax.Array  # (people,)
    is_certain: jax.Array  # (rows, people) whether they adopt whatever they hear and draw


class Noise(NamedTuple):
    """How z is drawn."""

    distribution: int  # its index in `laws.OF_KERNELS`
    is_redrawn: bool  # at each step. Only then does someone adopt who hears no adopter.


def has_form(setup: Setup) -> bool:
    """Whether the rule is one of ours on one of those dynamics, over ties that stay."""
    rule = setup.rule
    is_known = isinstance(rule, Decider) and type(rule.dynamics) in (Threshold, Hazard, Cascade)
    return is_known and not setup.scenario.ties_change


def noise_of(rule: Any) -> Noise:
    """That of a `Sampled` rule whose setup `has_form`."""
    law = {Hazard: laws.LOGISTIC, Cascade: laws.EXPONENTIAL}.get(type(rule.dynamics), rule.law)
    return Noise(laws.OF_KERNELS.index(law), is_redrawn=type(rule.dynamics) is Hazard)


def form_of(setup: Setup, resistivity: jax.Array, steps: int) -> Form:
    """The form of a `Sampled` rule whose setup `has_form`.

    Args:
        setup: The model.
        resistivity: (steps or 1, people) each person's, for as long as they do not adopt.
        steps: The length of a run.
    """
    scenario = setup.scenario
    rule: Any = setup.rule
    dynamics = rule.dynamics
    rule.check(scenario)
    dynamics.init(scenario)  # which checks its shapes
    ones = jnp.ones(scenario.people)
    nobody = jnp.zeros((1, scenario.people), bool)

    if isinstance(dynamics, Cascade):
        weight = inward_hazard_of(dynamics.tie_chances(scenario))
        form = Form(weight=weight, threshold=0 * ones[None], scale=ones, is_certain=nobody)
        return _in_own_units(form, scenario)

    is_by_share = dynamics.exposure == "share"
    weight = tie_shares(scenario) if is_by_share else tie_attention(scenario)
    if isinstance(dynamics, Threshold):
        form = Form(
            weight=weight,
            threshold=resistivity + (rule.shift * ones)[None],
            scale=rule.temperature * ones,
            is_certain=resistivity <= 0,
        )
        return form if is_by_share else _in_own_units(form, scenario)

    rows = max(len(resistivity), min(len(jnp.atleast_2d(dynamics.level)), steps))
    relief = jnp.broadcast_to(scenario.resistivity[None] - resistivity, (rows, scenario.people))
    form = Form(
        weight=for_each_tie(dynamics.slope, scenario.listeners) * weight,
        threshold=-jax.vmap(dynamics.unexposed_log_odds)(jnp.arange(rows), relief),
        scale=ones,
        is_certain=nobody,
    )
    return _in_own_units(form, scenario)


def _in_own_units(form: Form, scenario: Scenario) -> Form:
    """The kernels count in whole numbers, which must hold what is heard and how thresholds move."""
    total = sum_by_listener(scenario, form.weight)
    unit = jnp.maximum(jnp.maximum(total, jnp.ptp(form.threshold, axis=0)), form.scale)
    unit = jax.lax.stop_gradient(unit)  # no run depends on it
    return form._replace(
        weight=form.weight / unit[scenario.listeners],
        threshold=form.threshold / unit[None],
        scale=form.scale / unit,
    )
