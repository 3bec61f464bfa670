"""A derivative by one method, with how well exact runs support it."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from epijax.engine.differences import Differences, around, step_size, weighted_sums
from epijax.engine.estimate import Estimate
from epijax.engine.estimators import Counterfactual, Estimator, Relaxed, Score
from epijax.engine.gradient import (
    COUNTERFACTUAL_BATCH,
    RUNS_FOR_ZERO,
    Gradient,
    gradient,
    value_and_gradient,
)
from epijax.engine.named_metrics import Metric
from epijax.engine.sampling import Sampling
from epijax.model.parameters import ParameterPath, read
from epijax.model.random_rules import UncertainThresholds
from epijax.model.setup import Setup

EXPECTED, SAMPLED = "expected", "sampled"
LEAST_AGREEMENT = 0.9
# The relative errors at which sampling stops. That of an array leaves a cosine of 0.99.
_ARRAY_PRECISION, _NUMBER_PRECISION = 0.14, 0.02

_IMPRECISE = "The standard error is over a tenth of the derivative. Raise `runs`, or report both."
_KINK = "The metric has a kink or a jump here. Sweep this parameter instead."
_NOISY = "The gradient is noisy. Raise `runs` or `noise`, or ask for a group's multiplier."
_ONE_SIDED_EFFECT = "Exact runs miss the one-sided effect of values that are 0. Start them above 0."
_WHOLE_SEEDS = "Exact runs have whole seeds, and no derivative in them. Compare sets of seeds."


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

    def value_at(self, path: ParameterPath) -> np.ndarray:
        return np.asarray(read(self.setup, path), float)

    def is_shared(self, path: ParameterPath) -> bool:
        """Whether a path holds few enough numbers to take a difference in each."""
        return self.value_at(path).ndim == 0 or path.is_by_name

    def gradient(
        self,
        method: Estimator | Differences,
        paths: list[ParameterPath],
        setup: Setup | None = None,
    ) -> Gradient:
        """In the model itself, or in a `setup` that relaxes it."""
        precisions = {
            path: _NUMBER_PRECISION
            if self.is_shared(path) or isinstance(method, Differences)
            else _ARRAY_PRECISION
            for path in paths
        }
        model = setup or self.setup
        return gradient(
            model, self.metric, self.steps, precisions, method=method, sampling=self.sampling
        )


def by_autodiff(inquiry: Inquiry, paths: list[ParameterPath]) -> tuple[Estimate, Findings]:
    """The value and the derivatives of a model that is itself smooth."""
    value, derivatives, _ = inquiry.gradient(Relaxed(), paths)
    findings = {}
    for path, exact in derivatives.items():
        remedy = "" if np.isfinite(exact.mean).all() else "It is not finite. Choose another metric."
        findings[path] = Finding("autodiff", exact.mean, exact, agreement=1.0, remedy=remedy)
    return value, findings


def by_counterfactuals(inquiry: Inquiry, paths: list[ParameterPath]) -> tuple[Estimate, Findings]:
    """The mean, and each path's gradient. It is unbiased, so its noise alone judges it."""
    value, derivatives, _ = inquiry.gradient(Counterfactual(), paths)
    kinked = _paths_at_a_kink(inquiry, derivatives)
    findings = {}
    for path, sampled in derivatives.items():
        is_shared = inquiry.is_shared(path)
        agreement = max(1 - sampled.relative_error, 0) if is_shared else _implied_cosine(sampled)
        if _has_zeros(inquiry, path) and path.kind not in ("seeds", "rule.spontaneous"):
            remedy = _ONE_SIDED_EFFECT
        elif agreement < LEAST_AGREEMENT:
            remedy = _IMPRECISE if is_shared else _NOISY
        elif path in kinked:
            remedy = _KINK
        else:
            remedy = _if_unanswered(inquiry, sampled)
        findings[path] = Finding(EXPECTED, sampled.mean, sampled, agreement, remedy)
    return value, findings


def _paths_at_a_kink(
    inquiry: Inquiry, derivatives: dict[ParameterPath, Estimate]
) -> list[ParameterPath]:
    """The shared numbers whose derivative jumps under a nudge too small for most runs to notice."""
    shared = [path for path in derivatives if inquiry.is_shared(path)]
    if not shared:
        return []
    nudges = {}
    for path in derivatives:  # all of them, so that nothing is compiled again
        value = inquiry.value_at(path)
        size = 1e-3 * step_size(path, value, inquiry.noise) if path in shared else 0 * value
        nudges[path] = np.array(around(inquiry.setup, path, value, size)) - value
    keys = inquiry.sampling.draws.take(COUNTERFACTUAL_BATCH)

    def derivatives_on(side: int) -> dict[ParameterPath, np.ndarray]:
        changes = {path: jnp.asarray(nudge[side]) for path, nudge in nudges.items()}
        problem = inquiry.setup, inquiry.metric, inquiry.steps
        return value_and_gradient(changes, *problem, Counterfactual(), keys)[1]

    below, above = derivatives_on(0), derivatives_on(1)
    batches = inquiry.sampling.used / COUNTERFACTUAL_BATCH

    def jumps(path: ParameterPath) -> bool:
        error_of_a_batch = derivatives[path].standard_error * batches**0.5
        allowed = 0.2 * abs(derivatives[path].mean) + 3 * error_of_a_batch
        return bool((abs(above[path] - below[path]) > allowed).any())

    return [path for path in shared if jumps(path)]


def by_differences(inquiry: Inquiry, paths: list[ParameterPath]) -> tuple[Estimate, Findings]:
    """The mean, and a difference on common draws in each number of each path."""
    value, derivatives, biases = inquiry.gradient(Differences(inquiry.noise), paths)
    findings = {}
    for path, sampled in derivatives.items():
        error, bias = sampled.standard_error, biases[path]
        with_bias = Estimate(mean=sampled.mean, standard_error=np.hypot(error, bias))
        agreement = max(1 - with_bias.relative_error, 0)
        if agreement >= LEAST_AGREEMENT:
            remedy = _if_unanswered(inquiry, sampled)
        else:
            remedy = _KINK if np.linalg.norm(bias) > np.linalg.norm(error) else _IMPRECISE
        findings[path] = Finding(SAMPLED, sampled.mean, sampled, agreement, remedy)
    return value, findings


def by_scores(inquiry: Inquiry, paths: list[ParameterPath]) -> Findings:
    """Gradients by the score function, judged by their noise and by a step on fresh draws."""
    method = Score.of(inquiry.setup, (inquiry.metric,), inquiry.steps)
    findings = {}
    for path, sampled in inquiry.gradient(method, paths).derivatives.items():
        agreement = _implied_cosine(sampled)
        if _has_zeros(inquiry, path):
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
        low, high = around(inquiry.setup, path, value, scale * step * gains / np.abs(gains).max())
        (change,) = weighted_sums(
            inquiry.setup,
            inquiry.metric,
            inquiry.steps,
            path,
            points=[low, high],
            weights=np.array([[-1.0, 1.0]]),
            sampling=inquiry.sampling,
            precision=0.1,
        )
        # The direction shares the estimate's noise, which inflates the plain prediction.
        predicted = _implied_cosine(sampled) ** 2 * float(np.vdot(sampled.mean, high - low))
        if abs(change.mean - predicted) <= 3 * change.standard_error + 0.25 * abs(predicted):
            return True
    return False


def no_derivative_in_seeds(inquiry: Inquiry, path: ParameterPath) -> Finding:
    """What sampling can say of the seeds."""
    unknown = np.full(inquiry.value_at(path).shape, np.nan)
    sampled = Estimate(mean=unknown, standard_error=unknown)
    return Finding(SAMPLED, unknown, sampled, agreement=0.0, remedy=_WHOLE_SEEDS)


def _implied_cosine(sampled: Estimate) -> float:
    """That between an unbiased estimate and the truth, by its standard errors."""
    return float(np.sqrt(1 - min(sampled.relative_error, 1) ** 2))


def _has_zeros(inquiry: Inquiry, path: ParameterPath) -> bool:
    """Whether some values are 0, at what may be the end of their range."""
    may_end_at_zero = path.domain.low == 0 or path.field.startswith("dynamics.")
    has_zeros = bool(np.any(inquiry.value_at(path) == 0))
    return path.field != "resistivity" and may_end_at_zero and has_zeros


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
        remedy = 'Exact runs contradict it. Use method="sampled".'
    return Finding(method, derivative, referee.sampled, float(np.nan_to_num(agreement)), remedy)
