"""Where a history places a person: their effort and their aggregate."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from epijax.audits.effort_aware.inputs import Sample


@dataclass(frozen=True)
class Settings:
    """The checked options of `effort`."""

    unit: float
    aggregate_unit: float
    undesirable: bool
    include_first: bool
    alpha: float
    bins: int
    min_count: int
    checks: bool
    permutations: int
    bootstrap: int
    sample_above: int


@dataclass(frozen=True, eq=False)
class Positions:
    """(people,) arrays. Effort is `drive` times inertia."""

    acceleration: np.ndarray
    drive: np.ndarray
    total: np.ndarray
    aggregate: np.ndarray


def positions(sample: Sample, settings: Settings) -> Positions:
    """A = mean second difference of the running total; Z = 2 sigmoid(total / unit) - 1."""
    # The second differences telescope, so no running total is formed and rounded.
    used = sample.history[:, 0 if settings.include_first else 1 :]
    acceleration = (used[:, -1] - used[:, 0]) / (used.shape[1] - 1)
    sign = -1 if settings.undesirable else 1
    total = sample.history.sum(axis=1)
    return Positions(
        acceleration=acceleration,
        drive=expit(sign * acceleration / settings.unit),
        total=total,
        aggregate=np.tanh(total / settings.aggregate_unit / 2),
    )


def plane(effort: np.ndarray, aggregate: np.ndarray, alpha: float) -> np.ndarray:
    """(2, people) coordinates whose plain Euclidean distance is the method's d."""
    return np.array([np.sqrt(alpha) * effort, np.sqrt(1 - alpha) * aggregate])
