"""The method of simulated moments, on the one loop."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import chdtrc

from epijax.base.cores import keep_scratch_memory
from epijax.engine.runner import Runner
from epijax.studies.calibration.fitter import Fit
from epijax.studies.calibration.information import Information
from epijax.studies.calibration.moments import (
    frame_of,
    moments_of_runs,
    observed_moments,
    recounted,
)
from epijax.studies.calibration.parameters import Unknowns
from epijax.studies.calibration.process import Hypothesis, Process
from epijax.studies.calibration.survey import Survey
from epijax.studies.calibration.take_up import adoption_times, keys_from

_RUNS_FOR_WEIGHTS, _RUNS_PER_MOMENT = 512, 8
_PURSUED_STARTS, _MOST_ROUNDS = 3, 4
_MOST_STEPS, _MOST_FRESH_SLOPES = 40, 6
# Added to each moment's variance, so that no event that the runs never show weighs without bound.
_LEAST_VARIANCE = 0.25
_MOST_POOLS, _RUNS_FOR_POOLS = 32, 128  # of communities, whose take-up is compared with the model's
_USUAL_BATCHES = 1000


class Matching:
    """A `Fitter` whose deviance is the squared distance from the observed moments.

    The distance is weighted by the moments' covariance under the fitted model. All runs share their
    draws, and still move in small jumps. So slopes are differences over about a standard error.
    """

    tolerance = 1.0

    def __init__(
        self,
        unknowns: Unknowns,
        generator: np.random.Generator,
        advance: Callable[[], Any] = lambda: None,
    ) -> None:
        survey = unknowns.survey
        self.unknowns, self._advance = unknowns, advance
        self._frame = frame_of(unknowns)
        self._observed = observed_moments(self._frame, survey)
        runs = int(np.clip(2 ** (2**19 // survey.scenario.people).bit_length() // 2, 32, 256))
        batches = max(_RUNS_FOR_WEIGHTS, _RUNS_PER_MOMENT * len(self._observed)) // runs
        self._keys = keys_from(generator, runs)
        self._other_keys = [keys_from(generator, runs) for _ in range(batches)]
        self._errors = unknowns.spreads / 4
        self._take_up = len(self._frame.points) + np.arange(len(unknowns.traits.groups))
        setup = unknowns.as_surveyed(unknowns.guess())
        self._runner = Runner.of(setup, adoption_times, survey.steps, _USUAL_BATCHES * runs)
        keep_scratch_memory()

    def search(self, starts: np.ndarray) -> list[Fit]:
        fitted = self.unknowns.fitted
        self._weigh(starts[0])
        nearest = sorted(starts, key=lambda start: np.sum(self._gap(fitted.design, start) ** 2))
        fits = [self.refit(fitted, start, is_near=False) for start in nearest[:_PURSUED_STARTS]]
        best = min(fits, key=lambda fit: fit.deviance)
        for _ in range(_MOST_ROUNDS):  # as the weights are those of where the last round ended
            self.settle(best.vector)
            before = np.sum(self._gap(fitted.design, best.vector) ** 2)
            best = self.refit(fitted, best.vector, is_near=False)
            if before - best.deviance < self.tolerance * self._dispersion:
                break
        return [best, *(self.refit(fitted, fit.vector, is_near=False) for fit in fits)]

    def settle(self, vector: np.ndarray) -> None:
        self._weigh(vector)
        self._slopes = self._differences(self.unknowns.fitted, vector)
        errors = np.sqrt(np.diag(self.covariance(vector)) * self._dispersion)
        self._errors = np.where(self.unknowns.fitted.free, errors, self.unknowns.spreads)

    def refit(self, hypothesis: Hypothesis, start: np.ndarray, *, is_near: bool = True) -> Fit:
        """Damped Gauss-Newton steps. Each corrects the slopes along its own way, after Broyden."""
        spreads, enough = self.unknowns.spreads, self.tolerance * self._dispersion / 4
        vector, gap = start, self._gap(hypothesis.design, start)
        slopes = self._slopes if is_near else self._differences(hypothesis, vector, gap)
        fresh_left, damping = (1 if is_near else _MOST_FRESH_SLOPES), self._dispersion
        when_fresh = gap @ gap
        for _ in range(_MOST_STEPS):
            move = self._step(hypothesis, vector, gap, slopes, damping)
            promise = gap @ gap - np.sum((gap + slopes @ move) ** 2)
            if promise < enough / 4:
                if when_fresh - gap @ gap < enough * (1 + 15 * is_near) or not fresh_left:
                    return Fit(vector, float(gap @ gap), converged=True)
                slopes, when_fresh = self._differences(hypothesis, vector, gap), gap @ gap
                fresh_left, damping = fresh_left - 1, self._dispersion
                continue
            tried = self._gap(hypothesis.design, vector + move)
            along = move / spreads**2
            slopes = slopes + np.outer(tried - gap - slopes @ move, along / (along @ move))
            if tried @ tried < gap @ gap:
                vector, gap, damping = vector + move, tried, damping / 3
            else:
                damping = 5 * max(damping, promise / (along @ move))
        return Fit(vector, float(gap @ gap), converged=False)

    def _step(
        self,
        hypothesis: Hypothesis,
        vector: np.ndarray,
        gap: np.ndarray,
        slopes: np.ndarray,
        damping: float,
    ) -> np.ndarray:
        damped = slopes.T @ slopes + np.diag(damping / self.unknowns.spreads**2)
        information = Information(damped, across=np.zeros((0, len(damped))), diagonal=np.zeros(0))
        room = self.unknowns.room(vector)
        return information.solve(-(gap @ slopes)[:, None], hypothesis.free, room)[:, 0]

    def covariance(self, vector: np.ndarray) -> np.ndarray:
        # The spreads keep a number that nothing tells apart from making this singular.
        return np.linalg.inv(self._slopes.T @ self._slopes + np.diag(self.unknowns.spreads**-2))

    def effective_levels(self, vector: np.ndarray) -> dict[str, float]:
        return {}

    def penalty(self, vector: np.ndarray) -> float:
        return 0.0

    def of(self, unknowns: Unknowns) -> "Matching":
        other = copy.copy(self)
        other.unknowns, other._errors = unknowns, unknowns.spreads / 4
        return other

    def on(self, survey: Survey, counts: np.ndarray) -> "Matching":
        other = copy.copy(self)
        other._frame = recounted(self._frame, survey, counts)
        other._observed = observed_moments(other._frame, survey)
        return other

    def _times(self, design: Process, vector: np.ndarray, keys: np.ndarray) -> Any:
        """(people, runs) steps of adoption."""
        self._advance()
        return self._runner(self.unknowns.as_surveyed(vector, design), {}, keys)

    def _gap(self, design: Process, vector: np.ndarray) -> np.ndarray:
        """The weighted distances of the moments, and then that of the relations' mean from 1."""
        runs = moments_of_runs(self._frame, self._times(design, vector, self._keys))
        gap = self._whitening @ (np.asarray(runs, float).mean(axis=1) - self._observed)
        return np.append(gap, 10 * np.sum(vector[self.unknowns.averaging_one] - 1))

    def _differences(
        self, hypothesis: Hypothesis, vector: np.ndarray, here: np.ndarray | None = None
    ) -> np.ndarray:
        """(gaps, places) slopes: forward from the gap `here`, or without that, central."""
        design, spreads = hypothesis.design, self.unknowns.spreads
        lengths = np.clip(self._errors, spreads / 20, spreads / 2)
        slopes = np.zeros((len(self._whitening) + 1, len(vector)))
        for place in np.flatnonzero(hypothesis.free):
            move = lengths * (np.arange(len(vector)) == place)
            behind = self._gap(design, vector - move) if here is None else here
            rise = self._gap(design, vector + move) - behind
            slopes[:, place] = rise / lengths[place] / (1 + (here is None))
        return slopes

    def _weigh(self, vector: np.ndarray) -> None:
        design = self.unknowns.fitted.design
        batches = [self._times(design, vector, keys) for keys in self._other_keys]
        runs = np.hstack([moments_of_runs(self._frame, times) for times in batches], dtype=float)
        unlikeness, between = self._between_communities(batches)
        covariance = np.cov(runs) + between
        variances, axes = np.linalg.eigh(covariance)
        floored = np.maximum(variances, 0) + _LEAST_VARIANCE
        self.informative_moments = float(np.sum(variances / floored))
        self.baseline = float(np.log(floored).sum())  # as in Wood's (2010) synthetic likelihood
        # For the noise in the simulated mean, and in an inverted sample covariance.
        excess = (1 + 1 / self._keys.shape[1]) / (1 - len(runs) / runs.shape[1])
        whitening = axes.T / np.sqrt(excess * floored)[:, None]

        gap = whitening @ (runs.mean(axis=1) - self._observed)
        self._dispersion = max(gap @ gap / max(self.informative_moments, 1), 1)
        # A model that misses the moments would give up the take-up itself for the finer ones.
        variances = np.diag(covariance)[self._take_up] + _LEAST_VARIANCE
        weights = np.sqrt((unlikeness * self._dispersion - 1) / variances)
        self._whitening = np.vstack(
            [whitening, weights[:, None] * np.eye(len(runs))[self._take_up]]
        )

    def _between_communities(self, batches: list[Any]) -> tuple[float, Any]:
        """How much further apart the communities lie than in the model, and what that adds.

        Each is taken to have a random level of its own, which moves its moments as a chance rise in
        its take-up would. Unlike villages then weigh less, and contrasts within them as before.
        """
        survey = self.unknowns.survey
        pool = np.cumsum(~survey.held_out) % _MOST_POOLS
        batches = batches[: max(_RUNS_FOR_POOLS // self._keys.shape[1], 1)]
        misses, spreads, directions = [], [], []
        for own in np.unique(pool[~survey.held_out]):
            frame = recounted(self._frame, survey, pool == own)
            runs = np.hstack([moments_of_runs(frame, times) for times in batches], dtype=float)
            take_up = runs[self._take_up].sum(axis=0)
            spreads.append(np.sqrt(take_up.var() + _LEAST_VARIANCE))
            misses.append(observed_moments(frame, survey)[self._take_up].sum() - take_up.mean())
            directions.append(runs @ (take_up - take_up.mean()) / len(take_up) / spreads[-1])
        scores = np.divide(misses, spreads)
        spare, distance = len(scores) - 1, np.sum((scores - scores.mean()) ** 2)
        if not spare or chdtrc(spare, distance) > 0.01:
            return 1.0, 0.0
        unlikeness = distance / spare
        return unlikeness, (unlikeness - 1) * np.transpose(directions) @ directions
