"""The maximum of the likelihood, with levels that are shrunk as far as the data say."""

import copy
from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np

from epijax.errors import InputError
from epijax.model.scenario import names_of
from epijax.studies.calibration.fitter import Fit
from epijax.studies.calibration.information import Information, Layout
from epijax.studies.calibration.mechanisms.general import FittedDynamics
from epijax.studies.calibration.mechanisms.protocol import Case, Chances
from epijax.studies.calibration.panel import Listening, Panel
from epijax.studies.calibration.parameters import COMMUNITIES, STEPS, Unknowns
from epijax.studies.calibration.process import Hypothesis, Process, influence_at
from epijax.studies.calibration.survey import Survey

# A search stops once its next step promises to take less than this off the deviance.
_USUAL, CLOSE, ROUGH = 1e-3, 1e-9, 0.05
_FLAT_ENOUGH = 0.05
_MOST_STEPS = 200
# At a damping of 1, a move by a number's spread counts like a deviance of 1.
_LEAST_DAMPING, _SLIGHT_DAMPING = 1e-4, 0.01
_STIFFNESS = 1e5  # of the penalties that hold a mean in place
_LEAST_HAZARD = 1e-100
# Standard deviations of the levels, in log odds. Less would leave small differences to influence.
_LEAST_SPREAD, _FIRST_SPREAD, _MOST_SPREAD, _ROUNDS = 0.3, 1.5, 3.0, 4
_FOLDS = 5


class Point(NamedTuple):
    """The likelihood at one vector."""

    case: Case
    chances: Chances
    chance: np.ndarray  # (rows,) of adopting
    deviance: float  # with the penalties


class Curvature(NamedTuple):
    """A move changes the deviance by about move @ information @ move - 2 * score @ move."""

    score: np.ndarray
    information: Information
    influence: np.ndarray  # (numbers of influence, situations) as in `Chances`
    residuals: np.ndarray  # (rows,) the log likelihood's slope in each hazard
    weights: np.ndarray  # (rows,) the information in each


class Likelihood:
    """A `Fitter` of -2 log likelihood + the sum of (level / spread)^2, by Fisher scoring."""

    tolerance = 0.01
    baseline = 0.0

    def __init__(self, unknowns: Unknowns, spreads: Mapping[str, float] = {}) -> None:
        survey = unknowns.survey
        self.spreads = dict.fromkeys(unknowns.blocks, _FIRST_SPREAD) | dict(spreads)
        self._listening, self._enough = Listening(survey.scenario, survey.steps), _USUAL
        self._observe(unknowns, survey, np.ones(len(survey.communities)))

    def _observe(self, unknowns: Unknowns, survey: Survey, counts: np.ndarray) -> None:
        trend = unknowns.fitted.design.trend
        has_varying = trend is not None and len(trend.slopes) > 0
        self.unknowns = unknowns
        self._survey = survey
        self._counts = counts
        self._offers = unknowns.offers
        each = counts[survey.community]
        self.panel: Panel = self._listening.panel(
            cast(np.ndarray, survey.times),
            survey.counted & (each > 0),
            every_step=has_varying or isinstance(unknowns.mechanism, FittedDynamics),
        )
        self.layout = Layout(unknowns, self.panel)
        self._row_counts = each[self.panel.person]
        self._adopters = np.flatnonzero(self.panel.adopts)
        self._set_penalties()

    def _set_penalties(self) -> None:
        unknowns = self.unknowns
        self._precision = np.zeros(len(unknowns.fitted.free))
        for name, block in unknowns.blocks.items():
            counts = self._counts if name == COMMUNITIES else 1
            self._precision[block] = counts / self.spreads[name] ** 2
        # The weights of the relations have a mean of 1, and the levels of the steps one of 0.
        self._sums = np.array([unknowns.averaging_one, 0 * self._precision])
        self._sums[1, unknowns.blocks.get(STEPS, slice(0))] = 1
        self._wanted_sums = np.array([unknowns.averaging_one.sum(), 0])
        self._damping_scale = 1 / np.where(unknowns.spreads > 0, unknowns.spreads, 1) ** 2

    def of(self, unknowns: Unknowns) -> "Likelihood":
        other = copy.copy(self)
        other._observe(unknowns, self._survey, self._counts)
        return other

    def on(self, survey: Survey, counts: np.ndarray) -> "Likelihood":
        other = copy.copy(self)
        other._observe(self.unknowns, survey, counts)
        return other

    def within(self, enough: float) -> "Likelihood":
        """The same, with searches that stop about this near to the least deviance."""
        other = copy.copy(self)
        other._enough = enough
        return other

    def shrunk_by(self, spreads: Mapping[str, float]) -> "Likelihood":
        """The same, with other standard deviations of the levels."""
        other = copy.copy(self)
        other.spreads = dict(spreads)
        other._set_penalties()
        return other

    def with_fitted_spreads(self, vector: np.ndarray) -> tuple["Likelihood", Fit]:
        """By Schall's update, towards the greatest approximate marginal likelihood."""
        fitter, fit = self, self.refit(self.unknowns.fitted, vector)
        for _ in range(_ROUNDS if self.spreads else 0):
            spreads = {}
            for name, count in fitter.effective_levels(fit.vector).items():
                variance = np.sum(fit.vector[self.unknowns.blocks[name]] ** 2) / max(count, 0.5)
                spreads[name] = float(np.clip(variance**0.5, _LEAST_SPREAD, _MOST_SPREAD))
            fitter = fitter.shrunk_by(spreads)
            fit = fitter.refit(self.unknowns.fitted, fit.vector)
        return fitter, fit

    def search(self, starts: np.ndarray) -> list[Fit]:
        self._refuse_the_impossible()
        fitter = self.within(self.tolerance)
        return [fitter.refit(self.unknowns.fitted, start, is_near=False) for start in starts]

    def settle(self, vector: np.ndarray) -> None:
        """Refits need no preparation."""

    def refit(self, hypothesis: Hypothesis, start: np.ndarray, *, is_near: bool = True) -> Fit:
        point, converged = self.descend(hypothesis, start, is_near=is_near)
        return Fit(point.case.vector, point.deviance, converged)

    def descend(
        self, hypothesis: Hypothesis, start: np.ndarray, *, is_near: bool = True
    ) -> tuple[Point, bool]:
        """Levenberg and Marquardt's damped steps, within the limits; and whether they converged."""
        free = self.movable(hypothesis.free)
        point = self.at(hypothesis.design, start)
        curvature = self.curvature(point)
        damping, growth = (_SLIGHT_DAMPING if is_near else 1.0), 2.0
        for _ in range(_MOST_STEPS):
            move, promise = self._step(point, curvature, free, damping)
            if promise < self._enough:
                break
            tried = self.at(hypothesis.design, point.case.vector + move)
            part_kept = (point.deviance - tried.deviance) / promise
            if not part_kept > 0:
                damping, growth = max(damping * growth, _SLIGHT_DAMPING), 2 * growth
                continue
            # A step that kept its promise leaves only a small part of that to gain.
            left = promise * (abs(1 - part_kept) + 0.02)
            if left < self._enough and damping <= _SLIGHT_DAMPING:
                return tried, True
            point, curvature = tried, self.curvature(tried)
            damping *= max(1 - (2 * min(part_kept, 1) - 1) ** 3, 0.1)
            damping, growth = max(damping, _LEAST_DAMPING), 2.0
        if damping > 1:  # which makes any promise small
            promise = self._step(point, curvature, free, 1.0)[1]
        return point, bool(promise < self._enough + _FLAT_ENOUGH)

    def _step(
        self, point: Point, curvature: Curvature, free: np.ndarray, damping: float
    ) -> tuple[np.ndarray, float]:
        """A move, and how much it promises to take off the deviance."""
        room = self.unknowns.room(point.case.vector)
        damped = curvature.information.plus(damping * self._damping_scale)
        move = damped.solve(curvature.score[:, None], free, room)[:, 0]
        return move, float(move @ (2 * curvature.score - curvature.information.times(move)))

    def movable(self, free: np.ndarray) -> np.ndarray:
        """Those of some places that the rows bear on. A community that has none keeps its level."""
        return free & ((self.unknowns.spreads > 0) | (self._precision > 0))

    def at(self, design: Process, vector: np.ndarray) -> Point:
        case = Case(
            panel=self.panel,
            scenario=self._survey.scenario,
            offers=self._offers,
            design=design,
            vector=vector,
            process=influence_at(design, vector),
            log_odds=self.layout.log_odds(vector),
        )
        chances = self.unknowns.mechanism.chances(case)
        chance = -np.expm1(-np.maximum(chances.hazard, _LEAST_HAZARD))
        log_chances = -chances.hazard
        log_chances[self._adopters] = np.log(chance[self._adopters])
        strain = _STIFFNESS * np.sum((self._sums @ vector - self._wanted_sums) ** 2)
        deviance = -2 * self._row_counts @ log_chances + self.penalty(vector) + strain
        return Point(case=case, chances=chances, chance=chance, deviance=float(deviance))

    def curvature(self, point: Point) -> Curvature:
        vector, chance = point.case.vector, point.chance
        influence = point.chances.influence()[self.unknowns.of_influence]
        residuals = self._row_counts * (self.panel.adopts / chance - 1)
        weights = self._row_counts * (1 / chance - 1)
        score = self.layout.gradient(point.chances, influence, residuals) - self._precision * vector
        score -= _STIFFNESS * (self._sums @ vector - self._wanted_sums) @ self._sums
        information = self.layout.information(point.chances, influence, weights)
        sums = self._sums[:, : len(information.dense)]
        information = information._replace(dense=information.dense + _STIFFNESS * sums.T @ sums)
        return Curvature(
            score=score,
            information=information.plus(self._precision),
            influence=influence,
            residuals=residuals,
            weights=weights,
        )

    def score_tests(self, point: Point, moves: np.ndarray) -> np.ndarray:
        """(moves,) about how far some positive multiple of each would lower the least deviance.

        `moves` is (moves, rows), and holds changes in the hazards at a point near the minimum.
        """
        curvature = self.curvature(point)
        weighted = curvature.weights * moves
        shared = np.array(
            [self.layout.gradient(point.chances, curvature.influence, row) for row in weighted]
        )
        # What the other numbers can do in place of each move is no gain of its own.
        stand_ins = curvature.information.plus(_LEAST_DAMPING * self._damping_scale).solve(
            shared.T, self.movable(self.unknowns.fitted.free)
        )
        score = moves @ curvature.residuals - curvature.score @ stand_ins
        by_row = weighted * moves
        information = by_row.sum(axis=1) - (shared.T * stand_ins).sum(axis=0)
        z = np.maximum(score, 0) / np.sqrt(np.maximum(information, 1e-9))
        # Where a move rests on a few likely adopters, z squared overstates the gain. It is then the
        # deviance of a Poisson count that is as skewed as the score, and as far above its mean.
        third_cumulant = (by_row * moves) @ (1 / point.chance - 2)
        skewness = np.maximum(third_cumulant / np.maximum(by_row.sum(axis=1), 1e-9) ** 1.5, 1e-3)
        excess = z * skewness
        return 2 * ((1 + excess) * np.log1p(excess) - excess) / skewness**2

    def covariance(self, vector: np.ndarray) -> np.ndarray:
        design, free = self.unknowns.fitted
        information = self.curvature(self.at(design, vector)).information
        named = np.eye(len(vector), len(self.unknowns.all))
        return information.plus(0.1 * self._damping_scale).solve(named, self.movable(free))

    def penalty(self, vector: np.ndarray) -> float:
        return float(self._precision @ vector**2)

    def effective_levels(self, vector: np.ndarray) -> dict[str, float]:
        if not self.spreads:
            return {}
        point = self.at(self.unknowns.fitted.design, vector)
        by_row = self._row_counts * (1 / point.chance - 1) * point.chances.by_log_odds**2
        level = {STEPS: self.panel.step, COMMUNITIES: self._survey.community[self.panel.person]}
        counts = {}
        for name, block in self.unknowns.blocks.items():
            information = np.bincount(level[name], by_row, block.stop - block.start)
            from_data = information / (information + self.spreads[name] ** -2)
            counts[name] = float(from_data.sum() - from_data.mean())
        return counts

    def held_out_deviance(self, vector: np.ndarray) -> float:
        """That of each fifth of the communities, under a fit to the others.

        They get levels of their own, as the best that a mechanism can do without those is to let
        influence stand in for them.
        """
        survey, (design, free) = self._survey, self.unknowns.fitted
        sizes = np.bincount(survey.community, survey.counted)
        by_size = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        if len(by_size) < 2:
            return np.nan
        total = 0.0
        for first in range(min(_FOLDS, len(by_size))):
            is_held = np.isin(np.arange(len(sizes)), by_size[first::_FOLDS])
            trained = (
                self.within(ROUGH)
                .on(survey, 1.0 * ~is_held)
                .refit(Hypothesis(design, free), vector)
            )
            total += self.on(survey, 1.0 * is_held)._with_own_levels(trained.vector)
        return total

    def _with_own_levels(self, vector: np.ndarray) -> float:
        """The least deviance that the communities' levels alone can give, with their penalty."""
        design, blocks = self.unknowns.fitted.design, self.unknowns.blocks
        point = self.at(design, vector)
        for _ in range(_ROUNDS if COMMUNITIES in blocks else 0):
            curvature, moved = self.curvature(point), point.case.vector.copy()
            diagonal = np.maximum(curvature.information.diagonal, _LEAST_HAZARD)
            moved[blocks[COMMUNITIES]] += curvature.score[blocks[COMMUNITIES]] / diagonal
            point = min(point, self.at(design, moved), key=lambda one: one.deviance)
        steps = blocks.get(STEPS, slice(0))
        return point.deviance - float(self._precision[steps] @ vector[steps] ** 2)

    def _refuse_the_impossible(self) -> None:
        unknowns = self.unknowns
        if not unknowns.barred.any():
            return
        point = self.at(unknowns.fitted.design, unknowns.guess())
        has_no_chance = point.chances.hazard <= _LEAST_HAZARD
        if (faulty := self.panel.person[self.panel.adopts & has_no_chance]).size:
            first = names_of(self._survey.scenario)[faulty[0]]
            raise InputError(
                f"spontaneous is fixed at 0, but {faulty.size:,} people adopt at a step at which "
                f"nothing else gives them a chance under {unknowns.mechanism.name}, such as "
                f"{first!r}. Leave it free."
            )
