"""The method of simulated moments, on the one loop."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import least_squares

from epijax.model.batch import measure_batch
from epijax.model.paths import RULE_SEED
from epijax.model.pytree import in_current_precision
from epijax.model.scenario import Scenario
from epijax.studies.calibration.fitter import Fit
from epijax.studies.calibration.moments import (
    Frame,
    frame_of,
    observed_moments,
    recounted,
    simulated_moments,
)
from epijax.studies.calibration.survey import Survey
from epijax.studies.calibration.unknowns import (
    Hypothesis,
    Process,
    Unknowns,
    process_at,
    setup_of,
)

_RUNS_FOR_WEIGHTS, _RUNS_PER_MOMENT = 512, 8
_PURSUED_STARTS = 3
# Added to each moment's variance, so that no event that the runs never show weighs without bound.
_LEAST_VARIANCE = 0.25


class Matching:
    """A `Fitter` whose deviance is the squared distance from the observed moments.

    The distance is weighted by the moments' covariance under the fitted model. All runs share their
    draws, and still move in small jumps. So slopes are differences over about a standard error.
    """

    tolerance = 1.0

    def __init__(
        self, unknowns: Unknowns, generator: np.random.Generator, advance: Callable[[], Any]
    ) -> None:
        self._unknowns, self._advance, self._survey = unknowns, advance, unknowns.survey
        self._frame = frame_of(unknowns)
        self._observed = observed_moments(self._frame, self._survey)
        runs = int(np.clip(2 ** (2**19 // self._survey.scenario.people).bit_length() // 2, 32, 256))
        shape = 1 + max(_RUNS_FOR_WEIGHTS, _RUNS_PER_MOMENT * len(self._observed)) // runs, 2, runs
        self._keys, *self._other_keys = generator.integers(2**32, size=shape, dtype=np.uint32)
        self._errors = unknowns.spreads / 4

    def search(self, starts: np.ndarray) -> list[Fit]:
        fitted = self._unknowns.fitted
        self._weigh(starts[0])
        nearest = sorted(starts, key=lambda start: np.sum(self._gap(fitted.design, start) ** 2))
        fits = [self._descend(fitted, start, None, 8) for start in nearest[:_PURSUED_STARTS]]
        # The first weights are those of a guess.
        self.settle(min(fits, key=lambda fit: fit.deviance).vector)
        best = self.refit(fitted, min(fits, key=lambda fit: fit.deviance).vector, is_near=False)
        self.settle(best.vector)
        return [self.refit(fitted, fit.vector) for fit in (best, *fits)]

    def settle(self, vector: np.ndarray) -> None:
        self._weigh(vector)
        free = self._unknowns.fitted.free
        self._slopes = self._differences(self._unknowns.fitted, vector, is_central=True)
        # The identity keeps a number that nothing tells apart from making this singular.
        scaled = self._slopes[:, free] * self._unknowns.spreads[free]
        variances = np.diag(np.linalg.inv(scaled.T @ scaled + np.eye(free.sum())))
        self._errors = self._unknowns.spreads.copy()
        self._errors[free] *= np.sqrt(variances)

    def refit(self, hypothesis: Hypothesis, start: np.ndarray, *, is_near: bool = True) -> Fit:
        return self._descend(hypothesis, start, self._slopes if is_near else None, 6)

    def errors(self) -> np.ndarray:
        return self._errors

    def on(self, survey: Survey, counts: np.ndarray) -> "Matching":
        other = copy.copy(self)
        other._frame = recounted(self._frame, survey, counts)
        other._observed = observed_moments(other._frame, survey)
        return other

    def _runs(self, design: Process, vector: np.ndarray, keys: np.ndarray) -> np.ndarray:
        self._advance()
        survey, process = self._survey, process_at(design, vector)
        return np.asarray(
            _moments(survey.scenario, process, self._frame, survey.steps, keys), float
        )

    def _gap(self, design: Process, vector: np.ndarray) -> np.ndarray:
        mean = self._runs(design, vector, self._keys).mean(axis=1)
        return self._whitening @ (mean - self._observed)

    def _weigh(self, vector: np.ndarray) -> None:
        design = self._unknowns.fitted.design
        runs = np.hstack([self._runs(design, vector, keys) for keys in self._other_keys])
        variances, axes = np.linalg.eigh(np.cov(runs))
        floored = np.maximum(variances, 0) + _LEAST_VARIANCE
        self.informative_moments = float(np.sum(variances / floored))
        # For the noise in the simulated mean, and in an inverted sample covariance.
        excess = (1 + 1 / self._keys.shape[1]) / (1 - len(runs) / runs.shape[1])
        self._whitening = axes.T / np.sqrt(excess * floored)[:, None]

    def _differences(
        self, hypothesis: Hypothesis, vector: np.ndarray, *, is_central: bool
    ) -> np.ndarray:
        """(moments, unknowns) the slopes of the weighted gap."""
        gap, spreads = partial(self._gap, hypothesis.design), self._unknowns.spreads
        here, steps = gap(vector), np.clip(self._errors, spreads / 20, spreads / 2)
        slopes = np.zeros((len(here), len(vector)))
        for place in np.flatnonzero(hypothesis.free):
            move = steps * (np.arange(len(vector)) == place)
            behind = gap(vector - move) if is_central else here
            slopes[:, place] = (gap(vector + move) - behind) / steps[place] / (1 + is_central)
        return slopes

    def _descend(
        self, hypothesis: Hypothesis, start: np.ndarray, slopes: np.ndarray | None, trials: int
    ) -> Fit:
        """Gauss-Newton in a trust region, on the given slopes or on fresh ones at each step."""
        free, spreads = hypothesis.free, self._unknowns.spreads[hypothesis.free]
        if not free.any():
            return Fit(start, float(np.sum(self._gap(hypothesis.design, start) ** 2)), True)
        low, high = self._unknowns.limits[:, free]
        origin = np.clip(start[free], low + 1e-6, high - 1e-6)

        def placed(move: np.ndarray) -> np.ndarray:
            vector = start.copy()
            vector[free] = origin + move * spreads
            return vector

        def jacobian(move: np.ndarray) -> np.ndarray:
            if slopes is not None:
                return slopes[:, free] * spreads
            return self._differences(hypothesis, placed(move), is_central=False)[:, free] * spreads

        found = least_squares(
            lambda move: self._gap(hypothesis.design, placed(move)),
            np.zeros(free.sum()),
            jacobian,
            bounds=((low - origin) / spreads, (high - origin) / spreads),
            method="dogbox",
            ftol=3e-3,
            max_nfev=trials,
        )
        # What one more step, damped to about a spread, promises to take off the deviance.
        damped = found.jac.T @ found.jac + np.eye(free.sum())
        promise = found.grad @ np.linalg.solve(damped, found.grad)
        deviance = 2 * float(found.cost)
        converged = promise < 2 * self.tolerance * max(deviance / len(found.fun), 1)
        return Fit(placed(found.x), deviance, bool(converged))


@partial(jax.jit, static_argnums=3)
def _moments(
    scenario: Scenario, process: Process, frame: Frame, steps: int, keys: jax.Array
) -> jax.Array:
    """(moments, runs)."""
    setup = setup_of(scenario, jax.tree.map(jnp.asarray, process))
    measure = partial(simulated_moments, in_current_precision(frame))
    return measure_batch(setup, {RULE_SEED: keys}, steps, measure)[0]
