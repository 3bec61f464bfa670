"""A fit is one value: a scenario, the rule that belongs to it, and draws of their numbers."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeGuard

import jax.numpy as jnp
import numpy as np

from epijax.base.pytree import assign, parts_of
from epijax.errors import InputError, listing
from epijax.model.bias import Bias
from epijax.model.deciders import FitId, NoisyDecider
from epijax.model.noise import Sampled
from epijax.model.scenario import Scenario

NO_EFFECT = (
    "No effect of bias is stated, as the data do not bound it. They show no influence between "
    "people, or leave too much of the bias unidentified."
)
DRAWS_PER_BIAS = 20
_TRACE = 1e-9


class Fitted(Protocol):
    """A model, and others that its data allow. Every study takes one in place of the scenario."""

    @property
    def scenario(self) -> Scenario:
        """The people with the fitted numbers. It remembers `rule` as its default."""

    @property
    def rule(self) -> Sampled:
        """The fitted rule."""

    @property
    def resamples(self) -> int:
        """The number of `drawn_models`, which may be 0."""

    def drawn_models(self) -> Iterator[tuple[Scenario, Sampled]]:
        """The scenario and the rule of each draw of the numbers."""

    def allowed_biases(self) -> list[Bias] | None:
        """Those that the data allow beyond its draws; or None if they bound no effect of bias."""


def effect_range(samples: Sequence[Any], metrics: int) -> np.ndarray:
    """(2, metrics) the ends of a range that holds the middle 95% of each sample of effects.

    Args:
        samples: Each is (draws, metrics): under the draws' own biases, or under one of a fit's
            `allowed_biases`. Any that is empty is passed over.
        metrics: Their number.
    """
    samples = [effects for effects in samples if len(effects)]
    if not samples:
        return np.full((2, metrics), np.nan)
    with np.errstate(invalid="ignore"):
        ends = np.array([np.quantile(effects, [0.025, 0.975], axis=0) for effects in samples])
    return np.array([ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)])


def is_fitted(given: Any) -> TypeGuard[Fitted]:
    """Whether this is a fit, such as a `Calibration`."""
    return hasattr(type(given), "drawn_models")


def tied_together(scenario: Scenario, rule: Sampled, fit_id: FitId) -> tuple[Scenario, Sampled]:
    """Copies that cannot be parted by accident: one remembers its rule, and the other its fit."""
    rule = assign(copy.copy(rule), fit_id=fit_id)
    return assign(copy.copy(scenario), rule=rule), rule


def steps_or_default(steps: int | None, *scenarios: Scenario, usual: int = 20) -> int:
    """A study's argument `steps`. Left out, it is the period of a fit's data, or else `usual`.

    Past that period nearly everyone may adopt, so that an effect shrinks or changes its sign.
    """
    if steps is not None:
        return steps
    rules = parts_of([scenario.rule for scenario in scenarios], NoisyDecider)
    periods = sorted({rule.fit_id.steps for rule in rules if rule.fit_id})
    if len(periods) > 1:
        raise InputError(f"The fits cover {listing(periods)} steps. Choose one length with steps.")
    return periods[0] if periods else usual


def least_resistivity(scenario: Scenario, rule: Any) -> float:
    """What is left of a resistivity that is paid off: 0, but under a fit a trace.

    At 0 a person adopts for certain. A fitted threshold may lie far above the resistivity, so the
    last cent of a payment would then buy a certainty for which the data give no ground.
    """
    has_noise = bool(parts_of(rule, NoisyDecider))
    is_fit = any(part.fit_id for part in parts_of((rule, scenario.rule), NoisyDecider))
    return _TRACE if has_noise and is_fit else 0.0


def check_rule_suits_fit(scenario: Scenario, rule: Any) -> None:
    """Refuse a rule that would leave a fit's scenario with only a part of its thresholds.

    The other part is a shift for each person, which any rule made from the fitted one has.
    """
    if not any(own.fit_id for own in parts_of(scenario.rule, NoisyDecider)):
        return
    for given in parts_of(rule, NoisyDecider):
        if given.fit_id or jnp.shape(given.shift) == (scenario.people,):
            return
    raise InputError(
        "This scenario comes from a fit, and rule lacks the fitted noise and shift. Leave out "
        "rule, or give fitted.rule.smooth() or Expected(fitted). To drop the fitted rule on "
        "purpose, give fitted.scenario.replace(rule=None)."
    )


def check_not_parted(scenario: Scenario, part: Any, name: str) -> None:
    """Refuse a rule or policy that holds a fit's rule, unless the scenario comes from that fit.

    A fitted threshold is split between the scenario's resistivity and the rule's shift, so either
    means nothing without the other.
    """
    own_fits = {rule.fit_id for rule in parts_of(scenario.rule, NoisyDecider)}
    for rule in parts_of(part, NoisyDecider):
        if rule.fit_id is not None and rule.fit_id not in own_fits:
            raise InputError(
                f"{name} holds a fitted model, whose thresholds and bias this scenario lacks. Give "
                "the fit, or fitted.scenario, in place of the scenario."
            )
