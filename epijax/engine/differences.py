"""Finite differences on common draws, which work for any rule, policy and metric."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from epijax.engine.estimate import Estimate
from epijax.engine.named_metrics import Metric, Summary
from epijax.engine.runner import Runner
from epijax.engine.sampling import NotFiniteError, Sampling
from epijax.model.parameters import ParameterPath, domain_of, read, write
from epijax.model.setup import Setup

_ATTEMPTS, _SHRINKING = 4, 3
_NEGLIGIBLE_BIAS = 0.05  # relative to the derivative
# Parameters in the units of a threshold, whose step is therefore absolute.
_LIKE_THRESHOLDS = ("resistivity", "rule.shift", "policy.margin", "policy.inputs")
_write = jax.jit(write)  # unchecked, as a point may lie a rounding error past its range


class Stencil(NamedTuple):
    """The first row of weights gives the derivative. The others vanish for a smooth metric."""

    places: np.ndarray  # (points,) in steps from the present value
    weights: np.ndarray  # (rows, points), each row adding up to 0


# The checks are the change in the derivative under a doubled step, and half the size of a kink.
_CENTRAL = Stencil(
    places=np.array([-2, -1, 0, 1, 2]),
    weights=np.array([[0, -2, 0, 2, 0], [-1, 2, 0, -2, 1], [-1, 4, -6, 4, -1]]) / 4,
)
_FORWARD = Stencil(
    places=np.array([0, 1, 2, 4]),
    weights=np.array([[-6, 8, -2, 0], [3, -8, 6, -1]]) / 4,
)
_BACKWARD = Stencil(places=-_FORWARD.places, weights=-_FORWARD.weights)


@dataclass(frozen=True)
class Differences:
    """A difference in each number of a path, with a step that shrinks while it holds a kink.

    Attributes:
        noise: The scale of the model's threshold noise, which sets the first step.
    """

    noise: float

    def derivative(
        self,
        setup: Setup,
        metric: Metric,
        steps: int,
        path: ParameterPath,
        sampling: Sampling,
        precision: float,
    ) -> tuple[Estimate, np.ndarray]:
        """The derivative in the shape of the parameter, and the bias that its checks reveal."""
        value = np.asarray(read(setup, path), float)
        low, high = (np.broadcast_to(end, value.shape) for end in valid_range(setup, path, value))
        sums = partial(
            weighted_sums, setup, metric, steps, path, sampling=sampling, precision=precision
        )
        mean, error, bias = (np.zeros(value.shape) for _ in range(3))
        for index in np.ndindex(value.shape):
            direction = np.zeros(value.shape)
            direction[index] = 1
            step = float(step_size(path, value, self.noise)[index])
            for _ in range(_ATTEMPTS):
                room = value[index] - low[index], high[index] - value[index]
                derivative, *checks = _first_finite(
                    sums,
                    value,
                    step * direction,
                    _stencils(step, *room),
                )
                mean[index], error[index] = derivative.mean, derivative.standard_error
                bias[index] = max(map(_beyond_noise, checks))
                if bias[index] <= _NEGLIGIBLE_BIAS * abs(derivative.mean):
                    break
                step /= _SHRINKING
        return Estimate(mean=mean, standard_error=error), bias


def _stencils(step: float, room_below: float, room_above: float) -> list[Stencil]:
    """Those that fit the parameter's range, the best first."""
    if min(room_below, room_above) >= 2 * step:
        return [_CENTRAL, _FORWARD, _BACKWARD]
    return [_FORWARD if room_below < room_above else _BACKWARD]


def _first_finite(
    sums: Callable[..., list[Estimate]],
    value: np.ndarray,
    move: np.ndarray,
    stencils: list[Stencil],
) -> list[Estimate]:
    """The sums of the first stencil whose runs all give numbers.

    A dynamics need not declare its ranges, and then only its runs show where a chance leaves
    [0, 1].
    """

    def of(stencil: Stencil) -> list[Estimate]:
        points = [value + place * move for place in stencil.places]
        return sums(points=points, weights=stencil.weights / move.sum())

    for stencil in stencils[:-1]:
        with suppress(NotFiniteError):
            return of(stencil)
    return of(stencils[-1])


def _beyond_noise(check: Estimate) -> float:
    return max(float(abs(check.mean) - 3 * check.standard_error), 0.0)


def weighted_sums(
    setup: Setup,
    metric: Metric,
    steps: int,
    path: ParameterPath,
    points: Sequence[np.ndarray],
    weights: np.ndarray,
    sampling: Sampling,
    precision: float,
) -> list[Estimate]:
    """For each of the (rows, points) weights, a sum of the metric's means on common draws.

    Each row adds up to 0. Sampling stops once the first sum has a relative error of `precision`.
    """
    models = [_write(setup, {path: point}) for point in points]
    runner = Runner.of(setup, Summary((metric,)), steps, sampling.likely_runs)

    def batch_means(keys: np.ndarray) -> list[np.ndarray]:
        samples = [runner(model, {}, keys) for model in models]
        means = np.mean(np.asarray(samples), axis=(1, 2), dtype=float)
        with np.errstate(invalid="ignore"):  # an infinite mean is refused by the caller
            return list(weights @ (means - means[0]))

    return sampling.estimate(
        batch_means,
        sampling.batch_size(setup.scenario),
        is_enough=lambda sums: sums[0].relative_error <= precision,
        runs_per_key=len(points),
    )


def step_size(path: ParameterPath, value: np.ndarray, noise: float) -> np.ndarray:
    """A change that moves share - resistivity by a small part of the noise."""
    if path.kind in _LIKE_THRESHOLDS and not path.is_multiplier:
        return np.full(value.shape, min(noise / 4, 0.05))
    if path.kind == "rule.spontaneous" and not path.is_multiplier:
        return np.maximum(np.minimum(value, 1 - value) / 10, 1e-3)
    if path.field == "resistivity":
        return np.full(value.shape, min(noise / 2, 0.1))
    scale = np.ones(value.shape) if path.field == "bias.solidarity" else np.abs(value)
    return min(2 * noise, 0.1) * np.where(scale > 0, scale, 1)


def valid_range(setup: Setup, path: ParameterPath, value: np.ndarray) -> tuple[Any, Any]:
    """How far a value may move. Resistivity 0 adopts for certain, so none joins or leaves 0."""
    if path.is_multiplier:
        whole = ParameterPath(path.field, None)
        of_members = np.where(setup.scenario.members(str(path.group)), read(setup, whole), 0)
        domain = domain_of(setup, whole)
        reach = max(abs(domain.low), abs(domain.high))
        return 0, reach / max(float(np.abs(of_members).max()), 1e-30)
    domain = domain_of(setup, path)
    if path.field == "resistivity":
        return np.minimum(value, 1e-6), np.where(value == 0, 0, domain.high)
    return domain.low, domain.high


def around(
    setup: Setup, path: ParameterPath, value: np.ndarray, step: np.ndarray
) -> list[np.ndarray]:
    """value - step and value + step, within their valid range."""
    low, high = valid_range(setup, path, value)
    return [np.clip(value + side * step, low, high) for side in (-1, 1)]
