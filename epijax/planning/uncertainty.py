"""What a user declares that nobody knows exactly: thresholds, bias factors, or a fit's numbers."""

import copy
import itertools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.checks import NON_NEGATIVE, POSITIVE, Domain, one_number, span
from epijax.base.pytree import assign
from epijax.errors import InputError
from epijax.model.fitted import Fitted, is_fitted
from epijax.model.noise import DEFAULT_NOISE, Sampled
from epijax.model.parameters import ParameterPath, dynamics_paths, parse_all, read, shape_in_full
from epijax.model.random_rules import inner_noise, is_mean, is_random
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario, has_prejudice_model
from epijax.model.setup import Setup

TEMPERATURE = ParameterPath("rule.temperature", None)
SHIFT = ParameterPath("rule.shift", None)

_TAILS = Domain(0.01, 1)
# A fit's draws are cut short once their rules would hold so many numbers.
_MOST_CELLS = 2**25
_LEAST_REFITS = 32


class Refits(NamedTuple):
    """The draws of a fit's numbers.

    Payments act on the fit's own resistivity, so a draw's thresholds differ by its shift alone.
    """

    resistivity: np.ndarray  # (people,) that of the fit
    values: dict[ParameterPath, Any]  # with the draws last; the noise is relative to the fit's

    @property
    def size(self) -> int:
        return self.values[TEMPERATURE].shape[-1]

    def without(self, owner: str) -> "Refits":
        """With no draws of the numbers of "bias", or of "dynamics"."""
        kept = {
            path: values
            for path, values in self.values.items()
            if not path.field.startswith(f"{owner}.")
        }
        return self._replace(values=kept)


@dataclass(frozen=True, init=False)
class Uncertainty:
    """How far the scenario may be from the truth, and which outcomes to guard against.

    Args:
        noise: The scale of the logistic error on each threshold, drawn once per person; by default
            0.05. Its standard deviation is 1.8 times that. Leave it out if the planner's rule is
            random, as that has noise of its own. It may also be the random rule itself, or a fit.
        factor: A (low, high) from which each group's bias factor is drawn uniformly; by default the
            factors are known. A group with factor 1 keeps it, unless all have it.
        tail: The part of the draws, from 0.01 to 1, whose mean welfare counts, taken from the worst
            up. 0.1 guards against the worst tenth, and 1 is the plain mean.

    >>> Uncertainty(0.02, factor=(0.3, 0.8), tail=0.1)
    Uncertainty(noise=0.02, factor=(0.3, 0.8), tail=0.1)
    """

    noise: float
    factor: tuple[float, float] | None
    tail: float
    rule: Any = field(repr=False)  # the random rule whose draws count, or None
    refits: Refits | None = field(default=None, repr=False, compare=False)
    _is_noise_given: bool = field(default=True, repr=False, compare=False)

    def __init__(
        self, noise: float | Rule | Fitted | None = None, *, factor: Any = None, tail: float = 1.0
    ) -> None:
        rule: Any = None
        refits = None
        scale: Any = DEFAULT_NOISE if noise is None else noise
        if is_fitted(noise):
            rule = noise.rule
            refits = _refits_of(noise) if noise.resamples else None
        elif hasattr(noise, "step"):
            rule = noise.sampled if is_mean(noise) else noise  # type: ignore[union-attr]
        if rule is not None:
            scale = _noise_of(rule)
        assign(
            self,
            noise=one_number("noise", scale, NON_NEGATIVE),
            factor=None if factor is None else span("factor", factor, POSITIVE, may_be_point=True),
            tail=one_number("tail", tail, _TAILS),
            rule=rule,
            refits=refits,
            _is_noise_given=noise is not None,
        )

    def counted(self, draws: int) -> int:
        """How many of so many `draws` lie in the tail."""
        return math.ceil(self.tail * draws - 1e-9)

    def in_tail(self, values: np.ndarray) -> np.ndarray:
        """(draws,) terms whose mean is that of the lowest `values`, and has their standard error.

        This is the form of Rockafellar and Uryasev for the conditional value at risk.
        """
        counted = self.counted(len(values))
        quantile = np.sort(values)[counted - 1]
        return quantile + np.minimum(values - quantile, 0) * len(values) / counted


Robust = bool | Uncertainty | Rule | Fitted


def changed(uncertainty: Uncertainty, **fields: Any) -> Uncertainty:
    """A copy with other values."""
    return assign(copy.copy(uncertainty), **fields)


def under_rule(uncertainty: Uncertainty, rule: Rule | Fitted) -> Uncertainty:
    """The factors and the tail of an uncertainty, with the draws of a random rule or a fit."""
    combined = Uncertainty(rule, factor=uncertainty.factor, tail=uncertainty.tail)
    if uncertainty.rule is not None:
        return changed(combined, refits=combined.refits or uncertainty.refits)
    own_noise = inner_noise(combined.rule)
    is_same = own_noise is not None and np.allclose(own_noise.temperature, uncertainty.noise)
    if uncertainty._is_noise_given and not is_same:
        raise InputError(
            f"robust has a noise of {uncertainty.noise:g}, but the rule is random and has noise of "
            "its own. Leave it out, as in Uncertainty(tail=0.2), or set it in the rule."
        )
    return combined


def _noise_of(rule: Rule) -> Any:
    """The mean scale of a random rule's threshold noise, or the default if it shows none."""
    if not is_random(rule):
        raise InputError(
            "Uncertainty takes a noise, a random rule or a fit, and this rule draws nothing. Give "
            "it to the planner as rule=."
        )
    own_noise = inner_noise(rule)
    return DEFAULT_NOISE if own_noise is None else np.mean(own_noise.temperature)


def _refits_of(fit: Fitted) -> Refits:
    most = max(_MOST_CELLS // sum(map(np.size, jax.tree.leaves(fit.rule))), _LEAST_REFITS)
    models = itertools.islice(fit.drawn_models(), most)
    draws = [_drawn_values(fit, scenario, rule) for scenario, rule in models]
    stacked = jax.tree.map(lambda *values: jnp.asarray(np.stack(values, axis=-1)), *draws)
    return Refits(resistivity=np.asarray(fit.scenario.resistivity), values=stacked)


def _drawn_values(fit: Fitted, scenario: Scenario, rule: Sampled) -> dict[ParameterPath, Any]:
    """What turns the fitted model into one of its draws."""
    setup = Setup(scenario, None, rule)
    names = ["rule.spontaneous"]
    if has_prejudice_model(fit.scenario):
        names += ["bias.factor", "bias.solidarity"]
    if fit.scenario.relations:
        names.append("relation_weights")
    if getattr(fit, "has_fitted_response", False):
        names.append("responsiveness")
    values: dict[ParameterPath, Any] = {
        path: np.broadcast_to(read(setup, path), shape_in_full(setup, path))
        for path in parse_all(setup, names)
    }
    values |= {path: read(setup, path) for path in dynamics_paths(setup)}
    threshold = np.asarray(scenario.resistivity) + np.asarray(rule.shift)
    values[SHIFT] = threshold - np.asarray(fit.scenario.resistivity)
    values[TEMPERATURE] = np.asarray(rule.temperature) / np.asarray(fit.rule.temperature)
    return values
