"""A derivative by one method, with how well exact runs support it."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from epijax.engine.differences import Differences, around, is_at_an_end, step_size, weighted_sums
from epijax.engine.estimate import Estimate
from epijax.engine.estimators import Counterfactual, Relaxed, Score
from epijax.engine.gradient import (
    RUNS_FOR_ZERO,
    Derivative,
    Method,
    counterfactual_batch,
    gradient,
    is_shared,
    jacobian,
)
from epijax.engine.named_metrics import Metric
from epijax.engine.point import Point
from epijax.engine.sampling import Sampling
from epijax.model.parameters import RELATION_WEIGHTS, ParameterPath, read
from epijax.model.random_rules import UncertainThresholds
from epijax.model.setup import Setup

EXPECTED, SAMPLED = "expected", "sampled"
LEAST_AGREEMENT = 0.9
# The relative errors at which sampling stops. That of an array leaves a cosine of 0.99.
_ARRAY_PRECISION, _NUMBER_PRECISION = 0.14, 0.02

_IMPRECISE = "The standard error is over a tenth of the derivative. Raise `runs`, or report both."
_KINK = "The metric has a kink or a jump here. Sweep this parameter instead."
_NOISY = "The gradient is noisy. Raise `runs` or `noise`, or ask for a group's multiplier."
_ONE_SIDED_EFFECT = "Values that are 0 can have an effect that jumps. Start them above 0."
_OF_TIES = ("weight", RELATION_WEIGHTS, "credibility", "reliability")


class Finding(NamedTuple):
    """`remedy` is empty if the derivative can be trusted."""

    method: str
    derivative: np.ndarray
    sampled: Estimate
    agreement: float
    remedy: str


Findings = dict[ParameterPath, Finding]


@dataclass(frozen=True)
class Inquiry:
    """One metric of one model, and the runs with which its derivatives are estimated."""

    setup: Setup
    metric: Metric
    steps: int
    noise: float  # the scale of the threshold noise, which sets the size of a small step
    sampling: Sampling

    @property
    def point(self) -> Point:
        return Point(self.setup, {})

    def value_at(self, path: ParameterPath) -> np.ndarray:
        return np.asarray(read(self.setup, path), float)

    def is_shared(self, path: ParameterPath) -> bool:
        """Whether a path holds few enough numbers to take a difference in each."""
        return is_shared(self.point, path)

    def gradient(
        self, method: Method, paths: list[ParameterPath], setup: Setup | None = None
    ) -> dict[ParameterPath, Derivative]:
        """In the model itself, or in a `setup` that relaxes it, each in its parameter's shape."""
        precisions = {
            path: _NUMBER_PRECISION
            if self.is_shared(path) or isinstance(method, Differences)
            else _ARRAY_PRECISION
            for path in paths
        }
        point = Point(setup or self.setup, {})
        derivatives = gradient(
            point, (self.metric,), self.steps, precisions, method=method, sampling=self.sampling
        )
        return {path: Derivative(own[0], bias[0]) for path, (own, bias) in derivatives.items()}


def by_method(inquiry: Inquiry, method: Method, paths: list[ParameterPath]) -> Findings:
    """The derivatives in these paths, with the checks that suit the method."""
    if isinstance(method, Relaxed):
        return _by_autodiff(inquiry, paths)
    if isinstance(method, Counterfactual):
        return _by_counterfactuals(inquiry, paths)
    if isinstance(method, Score):
        return _by_scores(inquiry, method, paths)
    return _by_differences(inquiry, method, paths)


def _by_autodiff(inquiry: Inquiry, paths: list[ParameterPath]) -> Findings:
    """The derivatives of a model that is itself smooth."""
    findings = {}
    for path, (exact, _) in inquiry.gradient(Relaxed(), paths).items():
        remedy = "" if np.isfinite(exact.mean).all() else "It is not finite. Choose another metric."
        findings[path] = Finding("autodiff", exact.mean, exact, agreement=1.0, remedy=remedy)
    return findings


def _by_counterfactuals(inquiry: Inquiry, paths: list[ParameterPath]) -> Findings:
    """Each path's gradient is unbiased, so its noise alone judges it."""
    used_before = inquiry.sampling.used
    derivatives = inquiry.gradient(Counterfactual(), paths)
    estimates = {path: derivative.estimate for path, derivative in derivatives.items()}
    kinked = _paths_at_a_kink(inquiry, estimates, runs=inquiry.sampling.used - used_before)
    findings = {}
    for path, sampled in estimates.items():
        is_shared = inquiry.is_shared(path)
        agreement = max(1 - sampled.relative_error, 0) if is_shared else _implied_cosine(sampled)
        if _has_silent_ties(inquiry, path):
            remedy = _ONE_SIDED_EFFECT
        elif agreement < LEAST_AGREEMENT:
            remedy = _IMPRECISE if is_shared else _NOISY
        elif path in kinked:
            remedy = _KINK
        else:
            remedy = _if_unanswered(inquiry, sampled)
        findings[path] = Finding(EXPECTED, sampled.mean, sampled, agreement, remedy)
    return findings


def _paths_at_a_kink(
    inquiry: Inquiry, derivatives: dict[ParameterPath, Estimate], runs: int
) -> list[ParameterPath]:
    """The shared numbers whose derivative jumps under a nudge too small for most runs to notice."""
    shared = [path for path in derivatives if inquiry.is_shared(path)]
    if not shared:
        return []
    nudges = {}
    for path in derivatives:  # all of them, so that nothing is compiled again
        value = inquiry.value_at(path)
        size = 1e-3 * step_size(path, value, inquiry.noise) if path in shared else 0 * value
        nudges[path] = np.array(around(inquiry.point, path, size)) - value
    batch = counterfactual_batch(inquiry.sampling)
    keys = inquiry.sampling.draws.take(batch)

    def derivatives_on(side: int) -> dict[ParameterPath, np.ndarray]:
        changes = {path: jnp.asarray(nudge[side]) for path, nudge in nudges.items()}
        functions = (inquiry.metric,)
        return jacobian(changes, inquiry.point, functions, inquiry.steps, Counterfactual(), keys)

    below, above = derivatives_on(0), derivatives_on(1)
    batches = runs / batch

    def jumps(path: ParameterPath) -> bool:
        error_of_a_batch = derivatives[path].standard_error * batches**0.5
        allowed = 0.2 * abs(derivatives[path].mean) + 3 * error_of_a_batch
        return bool((abs(above[path] - below[path]) > allowed).any())

    return [path for path in shared if jumps(path)]


def _by_differences(inquiry: Inquiry, method: Differences, paths: list[ParameterPath]) -> Findings:
    """A difference on common draws in each number of each path."""
    findings = {}
    for path, (sampled, bias) in inquiry.gradient(method, paths).items():
        error = sampled.standard_error
        with_bias = Estimate(mean=sampled.mean, standard_error=np.hypot(error, bias))
        agreement = max(1 - with_bias.relative_error, 0)
        if path.field == "seeds":
            agreement = _implied_cosine(sampled)
        if agreement >= LEAST_AGREEMENT:
            remedy = _if_unanswered(inquiry, sampled)
        else:
            remedy = _KINK if np.linalg.norm(bias) > np.linalg.norm(error) else _IMPRECISE
        findings[path] = Finding(SAMPLED, sampled.mean, sampled, agreement, remedy)
    return findings


def _by_scores(inquiry: Inquiry, method: Score, paths: list[ParameterPath]) -> Findings:
    """Gradients by the score function, judged by their noise and by a step on fresh draws."""
    findings = {}
    for path, (sampled, _) in inquiry.gradient(method, paths).items():
        agreement = _implied_cosine(sampled)
        misses_an_end = is_at_an_end(inquiry.point, path) and not method.forces
        if misses_an_end or _has_silent_ties(inquiry, path):
            remedy = _ONE_SIDED_EFFECT
        elif agreement < LEAST_AGREEMENT:
            remedy = _NOISY
        elif sampled.mean.any() and not _predicts_a_step(inquiry, path, sampled):
            remedy = "The gradient fails to predict a small step. Sweep this parameter instead."
        else:
            remedy = _if_unanswered(inquiry, sampled)
        findings[path] = Finding(SAMPLED, sampled.mean, sampled, agreement, remedy)
    return findings


def _predicts_a_step(inquiry: Inquiry, path: ParameterPath, sampled: Estimate) -> bool:
    value = inquiry.value_at(path)
    step = step_size(path, value, inquiry.noise)
    gains = sampled.mean * step
    for scale in 1, 1 / 8:  # the longer step may cross a kink
        low, high = around(inquiry.point, path, scale * step * gains / np.abs(gains).max())
        (change,) = weighted_sums(
            inquiry.point,
            (inquiry.metric,),
            inquiry.steps,
            path,
            changes=[low - value, high - value],
            weights=np.array([[-1.0, 1.0]]),
            sampling=inquiry.sampling,
            precision=0.1,
        )
        # The direction shares the estimate's noise, which inflates the plain prediction.
        predicted = _implied_cosine(sampled) ** 2 * float(np.vdot(sampled.mean, high - low))
        if abs(change.mean - predicted) <= 3 * change.standard_error + 0.25 * abs(predicted):
            return True
    return False


def _implied_cosine(sampled: Estimate) -> float:
    """That between an unbiased estimate and the truth, by its standard errors."""
    return float(np.sqrt(1 - min(sampled.relative_error, 1) ** 2))


def _has_silent_ties(inquiry: Inquiry, path: ParameterPath) -> bool:
    """Under thresholds, the faintest voice can persuade someone who heard no adopter."""
    has_zeros = path.field in _OF_TIES and bool(np.any(inquiry.value_at(path) == 0))
    return has_zeros and inquiry.setup.has_thresholds


def _if_unanswered(inquiry: Inquiry, sampled: Estimate) -> str:
    """The remedy for a derivative of exactly 0 that cannot be taken at its word."""
    if sampled.mean.any():
        return ""
    if isinstance(inquiry.setup.rule, UncertainThresholds):
        return "No run responded, but your rule may move in jumps. Sweep this parameter instead."
    if inquiry.sampling.most_runs < RUNS_FOR_ZERO:
        return "No run responded, but there were few. Raise `runs`."
    return ""


def judged_by_samples(
    method: str, derivative: np.ndarray, referee: Finding, is_shared: bool
) -> Finding:
    """Judge a smooth rule's derivative by the sampled one, allowing for the latter's noise."""
    mean, error = referee.sampled.mean, referee.sampled.standard_error
    length = float(np.linalg.norm(derivative))
    is_to_scale = True
    if is_shared:
        miss = Estimate(mean=mean, standard_error=np.abs(derivative - mean) + error)
        agreement = max(1 - miss.relative_error, 0)
    elif length == 0 or not mean.any():
        agreement = float(length == 0 and not mean.any())
    else:
        # The true gradient's length, and its part along this one, each taken cautiously.
        variance = error**2
        signal = mean**2 - variance
        error_of_signal = np.sqrt(np.sum(2 * variance**2 + 4 * variance * np.maximum(signal, 0)))
        true_length = np.sqrt(max(np.sum(signal), 0) + 2 * error_of_signal)
        along = (np.vdot(derivative, mean) - np.linalg.norm(derivative * error)) / length
        agreement = float(np.clip(along / max(true_length, 1e-300), 0, 1))
        is_to_scale = 0.8 <= along / length <= 1.25
    if agreement >= LEAST_AGREEMENT and is_to_scale:
        remedy = ""
    elif referee.remedy:
        remedy = f"Exact runs cannot confirm it. {referee.remedy}"
    else:
        remedy = "Exact runs contradict it. Leave out the smooth rule or method."
    return Finding(method, derivative, referee.sampled, float(np.nan_to_num(agreement)), remedy)
