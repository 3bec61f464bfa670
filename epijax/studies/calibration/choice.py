"""Fit several mechanisms to one survey, and choose among them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from scipy.special import chdtrc

from epijax.studies.calibration.fitter import Fit, Fitter
from epijax.studies.calibration.maximum import CLOSE, Likelihood
from epijax.studies.calibration.parameters import Unknowns
from epijax.studies.calibration.simulated_moments import Matching

# A model whose AIC is within this of another's still has real support.
CLEAR_LEAD = 4
_SCREENED = 6  # times as many starts for moments, where most get only a glance


@dataclass(eq=False)
class Candidate:
    """One mechanism with its best fit so far, which later searches may improve."""

    fitter: Fitter
    fit: Fit
    agreeing: int = 1  # how many starts ended there
    ends: dict[int, tuple[float, float]] = field(default_factory=dict)  # of intervals, by place

    @property
    def unknowns(self) -> Unknowns:
        return self.fitter.unknowns

    @property
    def name(self) -> str:
        return self.unknowns.mechanism.name

    def improve(self, vector: np.ndarray) -> None:
        """Search on from a vector that beat the fit. Any intervals were those of the old one."""
        self.fit = self.fitter.refit(self.unknowns.fitted, vector, is_near=False)
        self.ends = {}


class Contest:
    """The candidates on one scale.

    Attributes:
        dispersion: How many times further the moments lie than the best model expects, or 1.
        misfit: The p-value of that, or NaN.
    """

    def __init__(self, candidates: list[Candidate]) -> None:
        self.candidates = candidates
        self.dispersion = 1.0
        self.misfit = math.nan
        self._levels, self._baseline = 0, 0.0  # which all share, so that no choice depends on them
        first = self.best
        self._levels = round(sum(first.fitter.effective_levels(first.fit.vector).values()))
        self._baseline = first.fitter.baseline
        if isinstance(first.fitter, Matching):
            spare = first.fitter.informative_moments - first.unknowns.fitted.free.sum()
            if spare >= 1:
                self.dispersion = max(first.fit.deviance / spare, 1)
                self.misfit = float(chdtrc(spare, first.fit.deviance))

    @property
    def best(self) -> Candidate:
        """By AIC. Of those that cannot be told apart, the first."""
        least = min(map(self.aic, self.candidates))
        return next(one for one in self.candidates if self.aic(one) < least + Likelihood.tolerance)

    @property
    def plausible(self) -> list[Candidate]:
        """The best, and then any others that fit about as well."""
        best = self.best
        others = (one for one in self.candidates if one is not best)
        return [best, *(one for one in others if self.aic(one) < self.aic(best) + CLEAR_LEAD)]

    def aic(self, candidate: Candidate) -> float:
        return self.row(candidate, candidate.fit, candidate.unknowns.fitted.free)["aic"]

    def row(self, candidate: Candidate, fit: Fit, free: np.ndarray) -> dict[str, float]:
        """The figures of any fit by a candidate's fitter, in which these places were free."""
        parameters = candidate.unknowns.count(free) + self._levels
        deviance = (fit.deviance + candidate.fitter.baseline - self._baseline) / self.dispersion
        return {"parameters": parameters, "deviance": deviance, "aic": deviance + 2 * parameters}


def fit_without_influence(unknowns: Unknowns) -> Candidate:
    """By the likelihood, with the levels as far apart as they then need to be."""
    null = unknowns.without_influence()
    return Candidate(*Likelihood(null).with_fitted_spreads(null.guess()))


def fit_by_likelihood(
    each: Sequence[Unknowns],
    null: Candidate,
    starts: int,
    generator: np.random.Generator,
    advance: Callable[[], Any],
) -> Contest:
    """All share the spreads of the levels, which are those that suit the best."""
    levels = null.fit.vector[len(null.unknowns.all) :]
    candidates = []
    for unknowns in each:
        vectors = unknowns.starts(starts, generator)
        vectors[:, len(unknowns.all) :] = levels
        candidates.append(_searched(null.fitter.of(unknowns), vectors))
        advance()
    leader = Contest(candidates).best
    spreads = _likelihood(leader).with_fitted_spreads(leader.fit.vector)[0].spreads
    for candidate in candidates:
        candidate.fitter = fitter = _likelihood(candidate).shrunk_by(spreads)
        candidate.fit = fitter.within(CLOSE).refit(candidate.unknowns.fitted, candidate.fit.vector)
    return Contest(candidates)


def fit_by_moments(
    each: Sequence[Unknowns],
    starts: int,
    generator: np.random.Generator,
    advance: Callable[[], Any],
) -> Contest:
    """All match the same moments, each weighted by their covariance under its own model."""
    candidates = []
    for unknowns in each:
        fitter = Matching(unknowns, generator, advance)
        candidates.append(_searched(fitter, unknowns.starts(_SCREENED * starts, generator)))
    return Contest(candidates)


def _searched(fitter: Fitter, starts: np.ndarray) -> Candidate:
    fits = fitter.search(starts)
    best = min(fits, key=lambda fit: fit.deviance)
    agreeing = sum(fit.deviance < best.deviance + 10 * fitter.tolerance for fit in fits)
    return Candidate(fitter, best, agreeing)


def _likelihood(candidate: Candidate) -> Likelihood:
    return cast(Likelihood, candidate.fitter)
