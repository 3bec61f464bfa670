"""The tables of a `Calibration`, from the evidence of its survey."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from epijax.studies.calibration.choice import Candidate
from epijax.studies.calibration.inference import (
    FIXED,
    IDENTIFIED,
    NOT_IDENTIFIED,
    Evidence,
    best_of,
)
from epijax.studies.calibration.influence import Influence
from epijax.studies.calibration.kinds import ODDS
from epijax.studies.calibration.maximum import Likelihood
from epijax.studies.calibration.parameters import COVARIATES, DEGREE, LEVELS, STEPS, Unknowns
from epijax.studies.calibration.process import Hypothesis


def parameter_table(evidence: Evidence) -> pd.DataFrame:
    """That of `Calibration.table`."""
    best = evidence.contest.best
    unknowns = best.unknowns
    places = np.flatnonzero(unknowns.fitted.free[: len(unknowns.all)]).tolist()
    ends = dict(zip(places, evidence.intervals(best, places), strict=True))
    ends |= {place: evidence.bias_interval(place) for place in range(len(unknowns.paths))}
    rows = {}
    for place, unknown in enumerate(unknowns.all):
        if place not in ends:
            rows[unknown.name] = [unknowns.fixed[unknown.name], np.nan, np.nan, FIXED]
            continue
        status = IDENTIFIED if unknown.kind.is_identified(*ends[place]) else NOT_IDENTIFIED
        rows[unknown.name] = [*map(unknown.value, (best.fit.vector[place], *ends[place])), status]
    columns = ["estimate", "low", "high", "status"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("parameter")


def mechanism_table(evidence: Evidence) -> pd.DataFrame:
    """That of `Calibration.mechanisms`, but for the checks."""
    contest, rows = evidence.contest, {}
    for candidate in contest.candidates:
        fitter, unknowns = candidate.fitter, candidate.unknowns
        row: dict[str, Any] = contest.row(candidate, candidate.fit, unknowns.fitted.free)
        row["held_out"] = np.nan
        if isinstance(fitter, Likelihood) and len(contest.candidates) > 1:
            row["held_out"] = fitter.held_out_deviance(candidate.fit.vector)
        if unknowns.paths:
            (ends,) = evidence.intervals(candidate, [0])
            values = map(unknowns.all[0].value, (candidate.fit.vector[0], *ends))
            row |= zip(("estimate", "low", "high"), values, strict=True)
        rows[candidate.name] = row
        evidence.advance()
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("mechanism")


def nested_table(evidence: Evidence) -> pd.DataFrame:
    """That of `Calibration.nested`: from the constant chance, one set of levels at a time."""
    best, null, dispersion = evidence.contest.best, evidence.null, evidence.contest.dispersion
    fitter, unknowns, rows = best.fitter, best.unknowns, {}
    for count in range(len(unknowns.levels) + 1):
        kept, dropped = unknowns.levels[:count], unknowns.levels[count:]
        (fit, free), (without, null_free) = (_without(one, dropped) for one in (best, null))
        effective = fitter.effective_levels(fit.vector)
        parameters = unknowns.count(free) + round(sum(effective.get(name, 0) for name in kept))
        deviance = (fit.deviance - fitter.penalty(fit.vector)) / dispersion
        gain = max(without.deviance - fit.deviance, 0) / dispersion
        bias = zip(unknowns.all[: len(unknowns.paths)], fit.vector, strict=False)
        rows[f"by {', '.join(kept)}" if kept else "constant"] = {
            "parameters": parameters,
            "deviance": deviance,
            "aic": deviance + 2 * parameters,
            "p_influence": chdtrc(unknowns.count(free) - null.unknowns.count(null_free), gain),
        } | {unknown.name: unknown.value(linked) for unknown, linked in bias}
        evidence.advance()
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("spontaneous chance")


def _without(candidate: Candidate, levels: tuple[str, ...]) -> tuple[Any, np.ndarray]:
    """The fit without some sets of levels, and the places that were free in it."""
    unknowns = candidate.unknowns
    is_dropped = _places(unknowns, levels)
    free = unknowns.fitted.free & ~is_dropped
    if not is_dropped.any():
        return candidate.fit, free
    guesses = [candidate.fit.vector, unknowns.guess()]
    guesses = guesses if isinstance(candidate.fitter, Likelihood) else guesses[:1]
    starts = [np.where(is_dropped, 0, guess) for guess in guesses]
    return best_of(candidate.fitter, Hypothesis(unknowns.fitted.design, free), starts), free


def _places(unknowns: Unknowns, levels: tuple[str, ...]) -> np.ndarray:
    """Which places of the vector these sets of levels add."""
    is_fixed_in_time = unknowns.padded(unknowns.fitted.design.log_odds.matrix.any(axis=0))
    places = unknowns.among(ODDS) & is_fixed_in_time & (COVARIATES in levels)
    kind_of = {"spontaneous.log_degree": DEGREE, "spontaneous.log_step": STEPS}
    for place, unknown in enumerate(unknowns.all):
        if kind_of.get(unknown.name) in unknowns.levels:
            places[place] = kind_of[unknown.name] in levels
    for name, block in unknowns.blocks.items():
        places[block] = name in levels
    return places & unknowns.fitted.free


def level_table(best: Candidate) -> pd.DataFrame | None:
    """That of `Calibration.levels`."""
    unknowns, survey, rows = best.unknowns, best.unknowns.survey, []
    if not isinstance(best.fitter, Likelihood) or not unknowns.blocks:
        return None
    centred = dict(zip(LEVELS, unknowns.fitted.design.trend.of(best.fit.vector), strict=False))
    for kind in unknowns.blocks:
        names = range(1, survey.steps + 1) if kind == STEPS else survey.communities
        spread = best.fitter.spreads[kind]
        rows += [(kind, *pair, spread) for pair in zip(names, centred[kind], strict=True)]
    table = pd.DataFrame(rows, columns=["kind", "name", "level", "spread"], dtype=object)
    return table.astype({"level": float, "spread": float})


def placebo_table(influence: Influence | None) -> pd.DataFrame | None:
    """That of `Calibration.placebos`."""
    if influence is None:
        return None
    gains: dict[str, Any] = {
        "observed": [influence.gain],
        "placebo": influence.placebos,
        "simulated": influence.simulated,
    }
    rows = [(kind, float(gain)) for kind, some in gains.items() for gain in some]
    return pd.DataFrame(rows, columns=["survey", "gain"])
