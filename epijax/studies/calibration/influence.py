"""Do people follow each other? If not, some numbers vanish, and no chi-squared law holds.

Each mechanism names a few forms that its influence may take. The *gain* of a survey is the most
that adding any one of them takes off the deviance of the fit without influence, as the score test
estimates that, less the form's handicap. It needs no search, so that hundreds of placebos can be
treated like the survey.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import chdtrc

from epijax.studies.calibration.choice import Candidate
from epijax.studies.calibration.maximum import Likelihood
from epijax.studies.calibration.parameters import Unknowns
from epijax.studies.calibration.process import influence_at
from epijax.studies.calibration.survey import Survey

# Drawing stops after so many gains as large as the survey's (Besag and Clifford, 1991). If none has
# been, it stops half way, or after so many draws if they are all far behind.
_ENOUGH_AS_LARGE, _LEAST_WITHOUT = 10, 40
_NEAR_ENOUGH = 1.0  # to the least deviance without influence, as the score corrects for the rest
# Of the levels. Exposure would stand in for whatever part of a trend the shrinking left out.
_LOOSE_SPREAD = 3.0
_SURE = 10.0  # a hazard that leaves no doubt


class Influence(NamedTuple):
    """The gain of the survey, and those of others that have no influence."""

    gain: float
    simulated: np.ndarray
    placebos: np.ndarray
    p_simulated: float
    p_placebo: float

    @property
    def p_value(self) -> float:
        return max(self.p_simulated, self.p_placebo)


def weigh_influence(
    null: Candidate,
    each: Sequence[Unknowns],
    most: int,
    generator: np.random.Generator,
    advance: Callable[[], Any],
) -> Influence:
    """Rank the survey's gain among those of up to `most` placebos, and as many simulated surveys.

    Args:
        null: The fit without influence.
        each: The mechanisms that are looked for.
        most: Of each kind of survey.
        generator: The source of those.
        advance: Called after each.
    """
    survey, fitter = null.unknowns.survey, cast(Likelihood, null.fitter)
    fitter = fitter.shrunk_by(dict.fromkeys(fitter.spreads, _LOOSE_SPREAD))
    start = fitter.refit(null.unknowns.fitted, null.fit.vector).vector
    fitter = fitter.within(_NEAR_ENOUGH)
    probes = [
        (unknowns, probe)
        for unknowns in each
        for probe in unknowns.mechanism.probes(
            influence_at(unknowns.fitted.design, unknowns.guess())
        )
    ]

    handicaps = np.array([probe.handicap for _, probe in probes])
    handicaps -= handicaps.min()

    def gain(times: np.ndarray) -> float:
        other = fitter.on(survey.with_times(times), np.ones(len(survey.communities)))
        point, _ = other.descend(null.unknowns.fitted, start)
        log_odds = _log_odds(point.chances.hazard)
        directions = []
        for unknowns, probe in probes:
            case = point.case._replace(process=probe.process, log_odds=log_odds, offers=None)
            rise = _log_odds(unknowns.mechanism.chances(case).hazard) - log_odds
            directions.append(point.chance * rise)
        advance()
        return float(np.max(other.score_tests(point, np.array(directions)) - handicaps, initial=0))

    own = gain(cast(np.ndarray, survey.times))

    def rank(surveys: Iterator[np.ndarray]) -> tuple[np.ndarray, float]:
        gains, larger = list[float](), 0
        for count, times in enumerate(islice(surveys, most), 1):
            gains.append(gain(times))
            larger += gains[-1] >= own - 1e-6
            if larger == _ENOUGH_AS_LARGE:
                return np.array(gains), larger / count
            if larger or count < _LEAST_WITHOUT:
                continue
            # A bound for a gain far beyond all ranks, which takes the largest as the usual one.
            bound = len(probes) * float(chdtrc(1, own / max(*gains, 1)))
            if bound < 1 / most:
                return np.array(gains), bound
            if count >= most / 2:
                break
        return np.array(gains), (larger + 1) / (len(gains) + 1)

    simulated, p_simulated = rank(_unprompted(null, generator))
    placebos, p_placebo = rank(_permuted(survey, generator))
    return Influence(
        gain=own,
        simulated=simulated,
        placebos=placebos,
        p_simulated=p_simulated,
        p_placebo=p_placebo,
    )


def _log_odds(hazard: np.ndarray) -> np.ndarray:
    return np.log(np.expm1(np.clip(hazard, 1e-100, _SURE)))


def _unprompted(null: Candidate, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """Adoption times under the fitted chances alone."""
    survey = null.unknowns.survey
    nobody_adopts = survey.with_times(np.where(survey.counted, np.inf, cast(Any, survey.times)))
    everyone_waits = cast(Likelihood, null.fitter).on(nobody_adopts, np.ones(len(survey.sizes)))
    hazard = everyone_waits.at(null.unknowns.fitted.design, null.fit.vector).chances.hazard
    so_far = hazard.reshape(-1, survey.steps).cumsum(axis=1)
    while True:
        times = np.array(survey.times)
        endurance = generator.exponential(size=(len(so_far), 1))
        times[survey.counted] = 1 + (so_far < endurance).sum(axis=1)
        yield times


def _permuted(survey: Survey, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """Times swapped among those of one community and the same groups, which keeps every curve."""
    who = np.flatnonzero(survey.counted)
    traits = np.vstack([survey.community, np.asarray(survey.scenario.membership)])[:, who]
    stratum = np.unique(traits, axis=1, return_inverse=True)[1].ravel()
    places = who[np.argsort(stratum, kind="stable")]
    while True:
        times = np.array(survey.times)
        times[places] = times[who[np.lexsort((generator.random(len(who)), stratum))]]
        yield times
