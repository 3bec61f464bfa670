"""What the two methods of fitting have in common, and intervals from either's deviance."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from epijax.studies.calibration.kinds import NOISE, THRESHOLD
from epijax.studies.calibration.parameters import Unknowns
from epijax.studies.calibration.process import Hypothesis
from epijax.studies.calibration.survey import Survey

CUTOFF = 3.841459  # 95% of a chi-squared distribution with one degree of freedom
_MOST_REFITS = 14


class Fit(NamedTuple):
    """A minimum. Differences in `deviance` between nested hypotheses are chi-squared."""

    vector: np.ndarray
    deviance: float
    converged: bool


class Fitter(Protocol):
    """Minimises a deviance on one survey."""

    unknowns: Unknowns
    tolerance: float  # deviances that differ by less are the same
    baseline: float  # with this added, a deviance can be compared with another mechanism's

    def search(self, starts: np.ndarray) -> list[Fit]:
        """The fitted hypothesis from several starts. It ends by settling at the best."""

    def settle(self, vector: np.ndarray) -> None:
        """Prepare for refits near this vector."""

    def refit(self, hypothesis: Hypothesis, start: np.ndarray, *, is_near: bool = True) -> Fit:
        """From one start, whose values stay wherever the hypothesis is not free."""

    def covariance(self, vector: np.ndarray) -> np.ndarray:
        """(places, named numbers) a guess at that of the estimates, at the fit."""

    def effective_levels(self, vector: np.ndarray) -> dict[str, float]:
        """For each set of levels, about how many free numbers it amounts to."""

    def penalty(self, vector: np.ndarray) -> float:
        """The part of the deviance that holds the levels back."""

    def of(self, unknowns: Unknowns) -> "Fitter":
        """The same deviance for another mechanism."""

    def on(self, survey: Survey, counts: np.ndarray) -> "Fitter":
        """The same for other outcomes, with each community counted so many times."""


class _Point(NamedTuple):
    distance: float
    height: float  # the root of the rise in deviance over its allowance, which is nearly linear
    vector: np.ndarray
    converged: bool = True


class Profiler:
    """Finds the ends of intervals, and keeps the `lowest` fit that it meets on the way."""

    def __init__(self, fitter: Fitter, best: Fit, allowance: float) -> None:
        """An interval holds the values at which the deviance rises by less than the `allowance`."""
        self._fitter = fitter
        self._unknowns = fitter.unknowns
        self._best = best
        self.lowest = best
        self._allowance = allowance
        self._covariance = fitter.covariance(best.vector)

    @property
    def found_better(self) -> bool:
        least_gain = self._fitter.tolerance * self._allowance / CUTOFF
        return self._best.deviance - self.lowest.deviance > least_gain

    def interval(self, place: int) -> tuple[float, float]:
        return self.end(place, -1), self.end(place, 1)

    def end(self, place: int, side: int) -> float:
        """Below (-1) or above (1) the estimate; infinite if the limit of the search is inside."""
        centre = self._best.vector[place]
        furthest = side * (self._unknowns.limits[(side + 1) // 2, place] - centre)
        if furthest <= 1e-6:
            return side * math.inf
        inside, outside = _Point(0, 0, self._best.vector), None
        distance = min(math.sqrt(self._allowance * self._covariance[place, place]), furthest)
        nearest = inside
        for _ in range(_MOST_REFITS):
            nearest = self._at(place, side, distance, nearest)
            if nearest.height < 1 and distance == furthest:
                return side * math.inf
            if abs(nearest.height - 1) < max(self._fitter.tolerance / 10, 2e-3):
                distance, outside = distance / nearest.height, nearest
                break
            inside, outside = (nearest, outside) if nearest.height < 1 else (inside, nearest)
            if outside is None:
                distance = min(distance * np.clip(1 / (nearest.height + 1e-9), 1.3, 4), furthest)
                continue
            part = np.clip((1 - inside.height) / (outside.height - inside.height), 0.1, 0.9)
            distance = inside.distance + part * (outside.distance - inside.distance)
            if outside.distance - inside.distance < self._fitter.tolerance / 5 * distance:
                break
        # A refit that stopped short shows nothing about the values beyond.
        if outside is None or not outside.converged:
            return side * math.inf
        is_open = side > 0 and self._is_held_back(place, outside.vector)
        return side * math.inf if is_open else centre + side * distance

    def _is_held_back(self, place: int, vector: np.ndarray) -> bool:
        """Thresholds and noise can grow together, until a limit of the search stops one."""
        grows = self._unknowns.among(THRESHOLD, NOISE)
        at_limit = self._unknowns.fitted.free & (vector > self._unknowns.limits[1] - 0.01)
        return bool(grows[place] and (grows & at_limit).any())

    def _at(self, place: int, side: int, distance: float, known: _Point) -> _Point:
        free = self._unknowns.fitted.free
        pinned, best = free & (np.arange(len(free)) != place), self._best
        # The other numbers tend to move along a ridge, which the last point shows.
        if known.distance:
            along = (known.vector - best.vector) * distance / known.distance
        else:
            along = side * distance * self._covariance[:, place] / self._covariance[place, place]

        def refit(guess: np.ndarray, *, is_near: bool) -> Fit:
            start = np.where(free, np.clip(guess, *self._unknowns.limits), best.vector)
            start[place] = best.vector[place] + side * distance
            hypothesis = self._unknowns.fitted._replace(free=pinned)
            return self._fitter.refit(hypothesis, start, is_near=is_near)

        fit = refit(best.vector + along, is_near=True)
        # Stopping short would make the interval too narrow, so try again where that shows.
        is_doubtful = not fit.converged or fit.deviance - best.deviance >= 2 * self._allowance
        if is_doubtful:
            fit = min(fit, refit(known.vector, is_near=False), key=lambda one: one.deviance)
        self.lowest = min(self.lowest, fit, key=lambda one: one.deviance)
        rise = max(fit.deviance - best.deviance, 0)
        return _Point(distance, math.sqrt(rise / self._allowance), fit.vector, fit.converged)
