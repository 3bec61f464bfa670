"""From the fits of the mechanisms to what the survey shows: influence, bias, and intervals."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from epijax.studies.calibration import choice
from epijax.studies.calibration.choice import Candidate, Contest
from epijax.studies.calibration.fitter import CUTOFF, Fit, Fitter, Profiler
from epijax.studies.calibration.influence import Influence, weigh_influence
from epijax.studies.calibration.kinds import FACTOR
from epijax.studies.calibration.maximum import CLOSE, Likelihood
from epijax.studies.calibration.mechanisms.hazard import NO_INFLUENCE
from epijax.studies.calibration.mechanisms.protocol import RESPONSE
from epijax.studies.calibration.parameters import FAIR, FITTED, IN_GROUP, Unknowns
from epijax.studies.calibration.process import Hypothesis

IDENTIFIED, NOT_IDENTIFIED, FIXED = "identified", "not identified", "fixed"
OPEN = -math.inf, math.inf
_MOST_RESTARTS = 3


@dataclass(eq=False)
class Evidence:
    """The fits to one survey, and the test for influence. All else is worked out on demand."""

    contest: Contest
    null: Candidate  # without influence, on the best mechanism's scale
    influence: Influence | None  # None where the test is by chi-squared
    starts: int
    generator: np.random.Generator
    advance: Callable[[], Any]

    @classmethod
    def gather(
        cls,
        each: Sequence[Unknowns],
        *,
        starts: int,
        placebos: int,
        generator: np.random.Generator,
        advance: Callable[[], Any] = lambda: None,
    ) -> "Evidence":
        """Fit each mechanism, and test the best against no influence."""
        (for_placebos,) = generator.spawn(1)
        influence = None
        if each[0].survey.times is None:
            contest = choice.fit_by_moments(each, starts, generator, advance)
        else:
            null = choice.fit_without_influence(each[0])
            contest = choice.fit_by_likelihood(each, null, starts, generator, advance)
            if placebos and not null.unknowns.barred.any() and _extra(contest.best, null) > 0:
                influence = weigh_influence(null, each, placebos, for_placebos, advance)
        null = _without_influence(contest.best)
        return cls(
            contest=contest,
            null=null,
            influence=influence,
            starts=starts,
            generator=generator,
            advance=advance,
        )

    @property
    def p_influence(self) -> float:
        """Against no influence. Without placebos it is by chi-squared, after Bonferroni."""
        if self.influence is not None:
            return self.influence.p_value
        contest, best = self.contest, self.contest.best
        if (extra := _extra(best, self.null)) < 1 or self.null.unknowns.barred.any():
            return math.nan
        gain = max(self.null.fit.deviance - best.fit.deviance, 0) / contest.dispersion
        return min(len(contest.candidates) * float(chdtrc(extra, gain)), 1.0)

    @property
    def shows_influence(self) -> bool:
        """Or whether fixed numbers take it for granted, so that there is no test."""
        return not self.p_influence >= 0.05

    def intervals(self, candidate: Candidate, places: Sequence[int]) -> list[tuple[float, float]]:
        """Those of one mechanism. If a profile meets a better fit, the candidate takes it.

        Without influence the search fits a few coincidences, and its intervals would look narrow.
        They are opened to include a world in which nobody listens.
        """
        unknowns = candidate.unknowns
        for restarts in range(_MOST_RESTARTS + 1):
            profiler = Profiler(candidate.fitter, candidate.fit, CUTOFF * self.contest.dispersion)
            for place in (place for place in places if place not in candidate.ends):
                is_of_influence = place < unknowns.of_influence.stop
                is_known = self.shows_influence or not is_of_influence
                is_known |= unknowns.all[place].name == RESPONSE
                candidate.ends[place] = profiler.interval(place) if is_known else OPEN
                self.advance()
                if profiler.found_better and restarts < _MOST_RESTARTS:
                    break
            if not profiler.found_better:
                break
            if restarts < _MOST_RESTARTS:
                candidate.improve(profiler.lowest.vector)
            else:
                candidate.fit = candidate.fit._replace(converged=False)
        return [candidate.ends[place] for place in places]

    def bias_interval(self, place: int) -> tuple[float, float]:
        """One that holds those of all the mechanisms that fit about as well as the best."""
        ends = [self.intervals(candidate, [place])[0] for candidate in self.contest.plausible]
        return min(low for low, _ in ends), max(high for _, high in ends)

    def fair_fits(self) -> dict[Candidate, Fit]:
        """The fair network under each of those mechanisms, if their fits include it.

        A rival that is fitted badly would make the bias look real, so it gets the same care.
        """
        fits = {}
        for candidate in self.contest.plausible:
            if (fair := candidate.unknowns.rivals().get(FAIR)) is None:
                continue
            fits[candidate] = fit = self._fit_rival(candidate, fair)
            if fit.deviance < candidate.fit.deviance - candidate.fitter.tolerance:
                candidate.improve(np.where(candidate.unknowns.among(FACTOR), 0, fit.vector))
        return fits

    def p_fair(self, fair_fits: dict[Candidate, Fit]) -> float:
        """The largest, so that no bias is found by choosing the mechanism that shows one."""
        gain = min(fit.deviance - candidate.fit.deviance for candidate, fit in fair_fits.items())
        count = len(self.contest.best.unknowns.paths)
        return float(chdtrc(count, max(gain, 0) / self.contest.dispersion))

    def model_table(self) -> pd.DataFrame:
        """That of `Calibration.models`."""
        contest, fair_fits = self.contest, self.fair_fits()
        best = contest.best
        rows = {FITTED: contest.row(best, best.fit, best.unknowns.fitted.free)}
        if fair_fits:
            fair, in_group = best.unknowns.rivals().values()
            rows[FAIR] = contest.row(best, fair_fits[best], fair.free)
            rows[FAIR]["p_value"] = self.p_fair(fair_fits)
            rows[IN_GROUP] = contest.row(best, self._fit_rival(best, in_group), in_group.free)
        null_row = contest.row(self.null, self.null.fit, self.null.unknowns.fitted.free)
        rows[NO_INFLUENCE] = null_row | {"p_value": self.p_influence}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")

    def _fit_rival(self, candidate: Candidate, rival: Hypothesis) -> Fit:
        unknowns, vector = candidate.unknowns, candidate.fit.vector
        starts = [vector]
        if isinstance(candidate.fitter, Likelihood):
            others = unknowns.starts(self.starts, self.generator)
            others[:, len(unknowns.all) :] = vector[len(unknowns.all) :]
            starts += [np.where(rival.free, other, vector) for other in others]
        self.advance()
        return best_of(candidate.fitter, rival, starts)


def best_of(fitter: Fitter, hypothesis: Hypothesis, starts: Sequence[np.ndarray]) -> Fit:
    """The best fit from some starts, none of which need be near it."""
    fits = (fitter.refit(hypothesis, start, is_near=False) for start in starts)
    return min(fits, key=lambda fit: fit.deviance)


def _without_influence(best: Candidate) -> Candidate:
    null = best.unknowns.without_influence()
    fitter = best.fitter.of(null)
    if isinstance(fitter, Likelihood):
        fitter = fitter.within(CLOSE)
    return Candidate(fitter, fitter.refit(null.fitted, null.guess(), is_near=False))


def _extra(candidate: Candidate, null: Candidate) -> int:
    """How many more numbers a mechanism has than the model without influence."""
    with_influence, without = (
        one.unknowns.count(one.unknowns.fitted.free) for one in (candidate, null)
    )
    return with_influence - without
