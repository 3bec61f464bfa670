"""Finite differences on common draws, which work for any rule, policy and metric."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from epijax.engine.estimate import Estimate
from epijax.engine.evaluate import run_cases
from epijax.engine.named_metrics import Metric, Summary
from epijax.engine.point import Point, model_at
from epijax.engine.runner import Runner
from epijax.engine.sampling import NotFiniteError, Sampling
from epijax.model.parameters import ParameterPath, domain_of, read
from epijax.model.setup import Setup

_ATTEMPTS, _SHRINKING = 4, 3
_NEGLIGIBLE_BIAS = 0.05  # relative to the derivative
# Parameters in the units of a threshold, whose step is therefore absolute.
_LIKE_THRESHOLDS = ("resistivity", "rule.shift", "policy.margin", "policy.inputs")
_LEAST_RUNS_PER_SEED = 16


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

    RUNS_PER_KEY = len(_CENTRAL.places)

    def derivative(
        self,
        point: Point,
        functions: tuple[Metric, ...],
        steps: int,
        path: ParameterPath,
        sampling: Sampling,
        precision: float,
    ) -> tuple[Estimate, np.ndarray]:
        """The (metrics, ...) derivatives, and the bias in each that its checks reveal."""
        if path.field == "seeds" and path.group is None:
            gains = _gains_of_seeds(point, functions, steps, path, sampling)
            return gains, np.zeros_like(gains.mean)
        value = np.asarray(point.value(path), float)
        low, high = (np.broadcast_to(end, value.shape) for end in valid_range(point, path))
        sums = partial(
            weighted_sums, point, functions, steps, path, sampling=sampling, precision=precision
        )
        mean, error, bias = (np.zeros((len(functions), *value.shape)) for _ in range(3))
        for index in np.ndindex(value.shape):
            direction = np.zeros(value.shape)
            direction[index] = 1
            step = float(step_size(path, value, self.noise)[index])
            room = value[index] - low[index], high[index] - value[index]
            for _ in range(_ATTEMPTS):
                derivative, *checks = _first_finite(sums, step * direction, _stencils(step, *room))
                revealed = np.max([*map(_beyond_noise, checks)], axis=0)
                if (revealed <= _NEGLIGIBLE_BIAS * abs(derivative.mean)).all():
                    break
                step /= _SHRINKING
            mean[:, *index] = derivative.mean
            error[:, *index] = derivative.standard_error
            bias[:, *index] = revealed
        return Estimate(mean=mean, standard_error=error), bias


def _gains_of_seeds(
    point: Point, functions: tuple[Metric, ...], steps: int, path: ParameterPath, sampling: Sampling
) -> Estimate:
    """(metrics, people) the mean with each person as a seed, less that without them."""
    model = model_at(point)
    people = model.scenario.people
    keys = sampling.draws.take(max(sampling.most_runs // (2 * people), _LEAST_RUNS_PER_SEED))
    shape = people, 2, keys.shape[1]

    def cases(indices: np.ndarray) -> tuple[dict[ParameterPath, np.ndarray], np.ndarray]:
        person, is_seed, run = np.unravel_index(indices, shape)
        seeds = np.tile(np.asarray(model.scenario.seeds)[:, None], len(indices))
        seeds[person, np.arange(len(indices))] = is_seed
        return {path: seeds}, keys[:, run]

    total = math.prod(shape)
    table = run_cases(model, Summary(functions), steps, cases, total).reshape(-1, *shape)
    sampling.used += total
    return Estimate.of(table[:, :, 1].astype(float) - table[:, :, 0])


def _stencils(step: float, room_below: float, room_above: float) -> list[Stencil]:
    """Those that fit the parameter's range, the best first."""
    if min(room_below, room_above) >= 2 * step:
        return [_CENTRAL, _FORWARD, _BACKWARD]
    return [_FORWARD if room_below < room_above else _BACKWARD]


def _first_finite(
    sums: Callable[..., list[Estimate]], move: np.ndarray, stencils: list[Stencil]
) -> list[Estimate]:
    """The sums of the first stencil whose runs all give numbers.

    A dynamics need not declare its ranges, and then only its runs show where a chance leaves
    [0, 1].
    """

    def of(stencil: Stencil) -> list[Estimate]:
        changes = [place * move for place in stencil.places]
        return sums(changes=changes, weights=stencil.weights / move.sum())

    for stencil in stencils[:-1]:
        with suppress(NotFiniteError):
            return of(stencil)
    return of(stencils[-1])


def _beyond_noise(check: Estimate) -> np.ndarray:
    return np.maximum(abs(check.mean) - 3 * check.standard_error, 0)


def weighted_sums(
    point: Point,
    functions: tuple[Metric, ...],
    steps: int,
    path: ParameterPath,
    changes: Sequence[np.ndarray],
    weights: np.ndarray,
    sampling: Sampling,
    precision: float,
) -> list[Estimate]:
    """For each of the (rows, changes) weights, a (metrics,) sum of means on common draws.

    Each row adds up to 0. Sampling stops once the first sum has a relative error under `precision`.
    """
    models = [model_at(point, {path: change}) for change in changes]
    runner = Runner.of(models[0], Summary(functions), steps, sampling.likely_runs)

    def batch_samples(keys: np.ndarray) -> list[np.ndarray]:
        samples = np.array([runner(model, {}, keys) for model in models], float)
        with np.errstate(invalid="ignore"):  # an infinite sample is refused by the caller
            return list(np.tensordot(weights, samples - samples[0], axes=1))

    return sampling.estimate(
        batch_samples,
        sampling.batch_size(point.setup.scenario, parts=Differences.RUNS_PER_KEY),
        is_enough=lambda sums: sums[0].relative_error < precision,
        runs_per_key=len(changes),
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


def valid_range(point: Point, path: ParameterPath) -> tuple[Any, Any]:
    """How far a value may move."""
    value = np.asarray(point.value(path), float)
    setup = model_at(point.without(path)) if path.is_multiplier else point.setup
    whole = np.asarray(read(setup, path.whole)) if path.is_multiplier else value
    low, high = range_in_each(setup, path, value[..., None], whole[..., None])
    return low[..., 0], high[..., 0]


def range_in_each(
    setup: Setup, path: ParameterPath, value: np.ndarray, whole: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same for values with cases on a last axis. `whole` is what a multiplier acts on.

    Resistivity 0 adopts for certain, so none joins or leaves 0.
    """
    domain = domain_of(setup, path.whole if path.is_multiplier else path)
    if path.is_multiplier:
        members = np.asarray(setup.scenario.members(str(path.group)))
        of_members = np.abs(np.where(members[:, None], whole, 0), dtype=float)
        largest = of_members.reshape(-1, value.shape[-1]).max(axis=0)
        return 0 * value, max(abs(domain.low), abs(domain.high)) / np.maximum(largest, 1e-30)
    if path.field == "resistivity":
        return np.minimum(value, 1e-6), np.where(value == 0, 0, domain.high)
    return np.full(value.shape, domain.low), np.full(value.shape, domain.high)


def is_at_an_end(point: Point, path: ParameterPath) -> bool:
    """Whether some value is 0, or is 1 in the rule, where that may make a chance sure."""
    ends = (0, 1) if path.is_of_rule else (0,)
    return bool(np.isin(np.asarray(point.value(path)), ends).any())


def around(point: Point, path: ParameterPath, step: np.ndarray) -> list[np.ndarray]:
    """value - step and value + step, within their valid range."""
    value = np.asarray(point.value(path), float)
    low, high = valid_range(point, path)
    return [np.clip(value + side * step, low, high) for side in (-1, 1)]
