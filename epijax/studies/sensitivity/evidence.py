"""A derivative by one method, with how well exact runs support it."""

from typing import NamedTuple

import numpy as np

from epijax.model.paths import Path
from epijax.studies.sensitivity.sampled import Estimate, Sampler

SAMPLED = "sampled"
LEAST_AGREEMENT = 0.9
SCORE_TARGET = 0.14  # a relative error that leaves a cosine of 0.99
_DIFFERENCE_TARGET = 0.02
_MORE_RUNS = "Raise `runs` or `noise`, or ask for a group's multiplier instead of each person."


class Finding(NamedTuple):
    """`remedy` is empty if the derivative can be trusted."""

    method: str
    derivative: np.ndarray
    sampled: Estimate
    agreement: float
    remedy: str


def is_shared(path: Path, value: np.ndarray) -> bool:
    """Whether a path holds few enough numbers to take a difference in each."""
    return value.ndim == 0 or path.field.startswith("bias.")


def step_size(path: Path, value: np.ndarray, noise: float) -> np.ndarray:
    """A change that moves share - resistivity by a small part of the noise."""
    if path.field in ("resistivity", "policy.margin", "policy.inputs") and not path.is_multiplier:
        return np.full(value.shape, noise / 4)
    if path.field == "resistivity":
        return np.full(value.shape, min(noise / 2, 0.1))
    scale = np.abs(value) if path.field != "bias.solidarity" else np.ones(value.shape)
    return min(2 * noise, 0.1) * np.where(scale > 0, scale, 1)


def around(path: Path, value: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """value ± step, within the path's range. A resistivity of 0 adopts for certain, so avoid it."""
    domain = path.domain
    low = np.minimum(value, 1e-6) if path.field == "resistivity" else domain.low
    high = np.where(value == 0, 0, domain.high) if path.field == "resistivity" else domain.high
    return np.clip(value - step, low, high), np.clip(value + step, low, high)


def by_differences(sampler: Sampler, path: Path, value: np.ndarray) -> Finding:
    """Central differences on common draws. A second, twice as wide, measures their bias."""
    step = step_size(path, value, sampler.noise)
    mean, error, bias = (np.zeros(value.shape) for _ in range(3))
    for index in np.ndindex(value.shape):
        along = np.zeros(value.shape)
        along[index] = step[index]
        pairs = [around(path, value, width * along) for width in (1, 2)]
        narrow, wide = sampler.differences(path, pairs, _DIFFERENCE_TARGET)
        spans = [(high - low)[index] for low, high in pairs]
        mean[index], error[index] = narrow.mean / spans[0], narrow.error / spans[0]
        bias[index] = (wide.mean / spans[1] - mean[index]) / 3
    agreement = max(1 - Estimate(mean, np.hypot(error, bias)).relative_error, 0)
    remedy = ""
    if agreement < LEAST_AGREEMENT and np.linalg.norm(bias) > np.linalg.norm(error):
        remedy = "The metric bends sharply here. Sweep this parameter, or raise `noise`."
    elif agreement < LEAST_AGREEMENT:
        remedy = (
            "The standard error is over a tenth of the derivative. Raise `runs`, or report both."
        )
    return Finding(SAMPLED, mean, Estimate(mean, error), agreement, remedy)


def by_scores(sampler: Sampler, path: Path, value: np.ndarray, sampled: Estimate) -> Finding:
    """Judge a score-function gradient by its noise, and by a step along it on fresh draws."""
    agreement = float(np.sqrt(max(1 - sampled.relative_error**2, 0)))
    remedy = ""
    if path.field != "resistivity" and np.any(value == 0):
        remedy = "Exact runs miss the one-sided effect of values that are 0. Start them above 0."
    elif agreement < LEAST_AGREEMENT:
        remedy = f"The gradient is mostly sampling noise. {_MORE_RUNS}"
    elif sampled.mean.any() and not _predicts_a_step(sampler, path, value, sampled, agreement):
        remedy = "The gradient fails to predict a small step. Sweep this parameter instead."
    return Finding(SAMPLED, sampled.mean, sampled, agreement, remedy)


def _predicts_a_step(
    sampler: Sampler, path: Path, value: np.ndarray, sampled: Estimate, agreement: float
) -> bool:
    step = step_size(path, value, sampler.noise)
    gains = sampled.mean * step
    low, high = around(path, value, step * gains / np.abs(gains).max())
    (found,) = sampler.differences(path, [(low, high)], 0.1)
    # The direction shares the estimate's noise, which inflates the plain prediction.
    predicted = agreement**2 * float(np.vdot(sampled.mean, high - low))
    return bool(abs(found.mean - predicted) <= 3 * found.error + 0.25 * abs(predicted))


def smooth_finding(method: str, derivative: np.ndarray, referee: Finding, shared: bool) -> Finding:
    """Judge a smooth rule's derivative by the sampled one, allowing for the latter's noise."""
    mean, error = referee.sampled
    length = float(np.linalg.norm(derivative))
    if shared:
        miss = Estimate(mean, np.abs(derivative - mean) + error).relative_error
        agreement, is_to_scale = max(1 - miss, 0), True
    elif length == 0 or not mean.any():
        agreement, is_to_scale = float(length == 0 and not mean.any()), True
    else:
        # The true gradient's length, and its part along this one, each taken cautiously.
        noise = error**2
        doubt = np.sqrt(np.sum(2 * noise**2 + 4 * noise * np.maximum(mean**2 - noise, 0)))
        truth = np.sqrt(max(np.sum(mean**2 - noise), 0) + 2 * doubt)
        along = (np.vdot(derivative, mean) - np.linalg.norm(derivative * error)) / length
        agreement = float(np.clip(along / max(truth, 1e-300), 0, 1))
        is_to_scale = 0.8 <= along / length <= 1.25
    remedy = ""
    if not (agreement >= LEAST_AGREEMENT and is_to_scale):
        remedy = (
            f"Too few exact runs to confirm it. {_MORE_RUNS}"
            if referee.remedy
            else 'Exact runs contradict it. Use method="sampled".'
        )
    return Finding(method, derivative, referee.sampled, float(np.nan_to_num(agreement)), remedy)
