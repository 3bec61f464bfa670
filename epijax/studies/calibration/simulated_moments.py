"""The method of simulated moments, on the one loop."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import least_squares

from epijax.base.cores import keep_scratch_memory
from epijax.base.pytree import in_current_precision
from epijax.engine.backends.vmap_last import Batched, vmap_last
from epijax.engine.runner import Runner
from epijax.model.credibility import Attention, attention
from epijax.model.noise import Sampled
from epijax.model.scenario import has_prejudice_model
from epijax.model.setup import Setup
from epijax.studies.calibration.fitter import Fit
from epijax.studies.calibration.parameters import Unknowns
from epijax.studies.calibration.process import Hypothesis, Process, process_at, setup_of
from epijax.studies.calibration.survey import Survey
from epijax.studies.calibration.take_up import adoption_times, keys_from

_RUNS_FOR_WEIGHTS, _RUNS_PER_MOMENT = 512, 8
_PURSUED_STARTS = 3
# Added to each moment's variance, so that no event that the runs never show weighs without bound.
_LEAST_VARIANCE = 0.25
# Shares are counted in overlapping bands that peak here.
_PEAKS = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0)
_MOST_CURVE_POINTS = 8
_USUAL_BATCHES = 1000
_setup_of = jax.jit(setup_of)
_weighted_sums = partial(jnp.matmul, precision="highest")  # a GPU would round its inputs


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
        batches = max(_RUNS_FOR_WEIGHTS, _RUNS_PER_MOMENT * len(self._observed)) // runs
        self._keys = keys_from(generator, runs)
        self._other_keys = [keys_from(generator, runs) for _ in range(batches)]
        self._errors = unknowns.spreads / 4
        setup = Setup(self._survey.scenario, None, Sampled())
        self._runner = Runner.of(setup, adoption_times, self._survey.steps, _USUAL_BATCHES * runs)
        keep_scratch_memory()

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
        setup = _setup_of(self._survey.scenario, process_at(design, vector))
        return np.asarray(_moments(self._frame, self._runner(setup, {}, keys)), float)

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


class Frame(NamedTuple):
    """What the moments need beside an outcome."""

    network: Attention  # without bias, so that no moment depends on what is fitted
    members: Any  # (groups, people), of the groups that a factor acts on
    voices: Any  # (groups, people): the share of attention that each group gets
    traits: Any  # (traits, people): groups, covariates and exposure to the seeds
    horizon: Any  # (people,)
    on_curve: Any  # (points, people): whether their community's curve has this point
    points: Any  # (points,) steps
    counts: Any  # (people,) how often their community counts
    explained: Any  # (people,) the same, but 0 for seeds


def frame_of(unknowns: Unknowns) -> Frame:
    """With each community that is fitted counted once."""
    survey, scenario = unknowns.survey, unknowns.survey.scenario
    has_bias = has_prejudice_model(scenario)
    unbiased = scenario.fair() if has_bias else scenario
    members = np.asarray(scenario.membership, float)[: None if has_bias else 0]
    voices = np.array([unbiased.share(row) for row in members]).reshape(members.shape)
    # A curve's last point repeats the final status, and its first the seeds.
    on_curve = np.isfinite(cast(np.ndarray, survey.curves))
    on_curve[:, 0] = on_curve[np.arange(len(on_curve)), survey.horizons] = False
    points = np.flatnonzero(on_curve.any(axis=0))
    points = points[:: max(-(-len(points) // _MOST_CURVE_POINTS), 1)]
    levels = unknowns.fitted.design.threshold.matrix
    frame = Frame(
        network=jax.jit(attention)(unbiased),
        members=members,
        voices=voices,
        traits=levels[:, levels.any(axis=0)].T,
        horizon=survey.horizons[survey.community],
        on_curve=on_curve[survey.community][:, points].T,
        points=points,
        counts=None,
        explained=None,
    )
    exposure = [sets * value for sets, value in jax.jit(_surroundings)(frame, scenario.seeds)]
    frame = frame._replace(traits=np.vstack([frame.traits, *exposure]))
    return recounted(frame, survey, np.ones(len(survey.communities)))


def recounted(frame: Frame, survey: Survey, counts: np.ndarray) -> Frame:
    """With each community that is fitted counted so many times."""
    each = (1.0 * counts * ~survey.held_out)[survey.community]
    return frame._replace(counts=each, explained=each * ~survey.is_seed)


def observed_moments(frame: Frame, survey: Survey) -> np.ndarray:
    """(moments,)."""
    rates = cast(np.ndarray, survey.curves)[survey.community][:, frame.points].T
    curve = np.where(frame.on_curve, rates, 0) @ frame.counts
    return np.concatenate([curve, jax.jit(_of_final_status)(frame, 1.0 * survey.adopted)])


def simulated_moments(frame: Frame, step: jax.Array) -> jax.Array:
    """(moments,)."""
    curve = [
        _weighted_sums((seen * frame.counts)[None], jnp.where(step <= point, 1.0, 0.0))
        for point, seen in zip(frame.points, frame.on_curve, strict=True)
    ]
    adopted = jnp.where(step <= frame.horizon, 1.0, 0.0)
    return jnp.concatenate([*curve, _of_final_status(frame, adopted)])


def _of_final_status(frame: Frame, adopted: jax.Array) -> jax.Array:
    """The adopters with each trait; and the adopters, and the others, in each surrounding."""
    sums = [
        _weighted_sums(sets * frame.explained, some * value)
        for sets, value in _surroundings(frame, adopted)
        for some in (adopted, 1 - adopted)
    ]
    return jnp.concatenate([_weighted_sums(frame.traits * frame.explained, adopted), *sums])


def _surroundings(frame: Frame, adopted: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
    """The band of each person's share, and how far each factor moves that share.

    Each (people,) value comes with the (sets, people) who are counted apart.
    """
    share, found = frame.network.share(adopted), []
    edges = [-1.0, *_PEAKS, 2.0]
    by_group = jnp.vstack([jnp.ones_like(frame.horizon, float), frame.members])
    for low, peak, high in zip(edges, edges[1:], edges[2:], strict=False):
        band = jnp.minimum((share - low) / (peak - low), (high - share) / (high - peak))
        sets = by_group if 0 < peak < 1 else by_group[:1]
        found.append((sets, jnp.where((share > 0) & (band > 0), band, 0)))
    for members, voice in zip(frame.members, frame.voices, strict=True):
        # The share's slope in the log factor is at most a quarter.
        slope = 4 * (frame.network.share(adopted * members) - share * voice)
        found.append((jnp.stack([members, 1 - members]), slope))
    return found


@jax.jit
def _moments(frame: Frame, times: jax.Array) -> jax.Array:
    """(moments, runs), from (people, runs) steps of adoption."""
    return vmap_last(partial(simulated_moments, in_current_precision(frame)), Batched(times)).array
