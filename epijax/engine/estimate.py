"""A Monte Carlo mean with its standard error, from all the samples or from a few at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Estimate:
    """The mean of independent samples, and how far it may lie from the true mean.

    Attributes:
        mean: A number or an array.
        standard_error: Of the same shape. It is 0 for one sample, as that of a model without noise.
        samples: The same shape with the runs on a last axis, or None if they were not kept.

    >>> estimate = Estimate.of([1.0, 3.0])
    >>> float(estimate.mean), float(estimate.standard_error), estimate.relative_error
    (2.0, 1.0, 0.5)
    """

    mean: np.ndarray
    standard_error: np.ndarray
    samples: np.ndarray | None = None

    @classmethod
    def of(cls, samples: ArrayLike) -> "Estimate":
        """The estimate from samples that have the runs on their last axis."""
        samples = np.asarray(samples)
        runs = samples.shape[-1]
        with np.errstate(invalid="ignore"):  # an infinite sample has no spread
            mean = samples.mean(axis=-1)
            if runs == 1:
                return cls(mean=mean, standard_error=np.zeros_like(mean)[()], samples=samples)
            standard_error = samples.std(axis=-1, ddof=1) / runs**0.5
        return cls(mean=mean, standard_error=standard_error, samples=samples)

    def __getitem__(self, index: Any) -> "Estimate":
        """The estimate of a part of the array, without its samples."""
        return Estimate(mean=self.mean[index], standard_error=self.standard_error[index])

    @property
    def relative_error(self) -> float:
        """The length of the errors over the length of the mean; 0 if nothing varied."""
        error = float(np.linalg.norm(self.standard_error))
        length = float(np.linalg.norm(self.mean))
        if error == 0:
            return 0.0
        return error / length if length else np.inf


class RunningMean:
    """Takes samples a few at a time and keeps none of them, by the algorithm of Chan et al.

    >>> running = RunningMean()
    >>> for samples in [1.0], [2.0, 6.0]:
    ...     running.add(samples)
    >>> float(running.estimate.mean), round(float(running.estimate.standard_error), 3)
    (3.0, 1.528)
    """

    def __init__(self) -> None:
        self.count = 0
        self._mean = np.zeros(())
        self._squared_deviations = np.zeros(())

    def add(self, samples: ArrayLike) -> None:
        """Take more samples, which are on the last axis. Each may be the mean of a batch."""
        samples = np.asarray(samples, float)
        earlier = self.count
        added = samples.shape[-1]
        self.count += added
        shift = samples.mean(axis=-1) - self._mean
        self._mean = self._mean + shift * added / self.count
        between = shift**2 * earlier * added / self.count
        self._squared_deviations = self._squared_deviations + added * samples.var(axis=-1) + between

    @property
    def estimate(self) -> Estimate:
        """The estimate from the samples so far."""
        variance = self._squared_deviations / max(self.count - 1, 1)
        return Estimate(mean=self._mean, standard_error=np.sqrt(variance / self.count))
