"""The reasons to doubt a fit, in words."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from epijax.base.text import stated_p
from epijax.studies.calibration.checks import LEVEL
from epijax.studies.calibration.inference import NOT_IDENTIFIED
from epijax.studies.calibration.influence import Influence
from epijax.studies.calibration.parameters import COMMUNITIES, FITTED, IN_GROUP, STEPS, Unknowns
from epijax.studies.calibration.take_up import COMMUNITY, final_rows

# A model whose AIC is within this of another's still has real support.
_CLEAR_LEAD = 4
_MOST_UNKNOWN = 0.05  # of the people, before it is worth a caution


def of_search(converged: bool, agreeing: int, starts: int) -> Iterator[str]:
    """`agreeing` of the starts ended at the best fit."""
    if not converged:
        yield "The fit did not converge. Raise starts, or fix or leave out some numbers."
    elif agreeing == 1 < starts:
        yield f"Only one of {starts} starts reached this fit, so there may be better. Raise starts."


def of_assumptions(unknowns: Unknowns) -> Iterator[str]:
    """What the fit took for granted."""
    unknown = np.asarray(unknowns.survey.scenario.unknown)
    if unknowns.paths and unknown.mean() > _MOST_UNKNOWN:
        yield (
            f"The group of {unknown.sum():,} people ({unknown.mean():.0%}) is unknown. They are "
            "fitted as meeting no bias, which pulls the factor towards 1."
        )
    if unknowns.paths and unknowns.assumed:
        listed = ", ".join(f"{name!r} {factor:.3g}" for name, factor in unknowns.assumed.items())
        yield (
            f"Some factors are assumed and not fitted ({listed}), so there is no test against a "
            "fair network. Fit them too, or set them to 1 in the scenario."
        )


def of_numbers(table: pd.DataFrame, shows_influence: bool) -> Iterator[str]:
    """Those that the data cannot tell."""
    if not shows_influence:
        yield (
            "Spontaneous adoption alone explains the data about as well. Without a sign that "
            "people follow each other, the bias, the thresholds and their noise are not identified."
        )
        return
    for name, row in table[table["status"] == NOT_IDENTIFIED].iterrows():
        yield (
            f"{name} is not identified: the data allow {row.low:.3g} to {row.high:.3g}. Report "
            "that range, and not the estimate."
        )


def of_finding(models: pd.DataFrame, p_value: float, by_group: bool) -> Iterator[str]:
    """Other explanations of a bias that seems real."""
    if not p_value < 0.05:
        return
    lead = models["aic"][IN_GROUP] - models["aic"][FITTED]
    if lead < _CLEAR_LEAD:
        yield (
            f"The network is not fair, but plain in-group preference explains the data "
            f"{'better' if lead < -2 else 'about as well'} (AIC {lead:+.1f}). This is no evidence "
            "that one group is believed less than the others."
        )
    if not by_group:
        yield "All groups share a threshold, so one group's reluctance can pass for prejudice."


def of_placebos(influence: Influence | None) -> Iterator[str]:
    """Influence that shows as well when it cannot be there."""
    if influence is not None and influence.p_simulated < 0.05 <= influence.p_placebo:
        yield (
            f"Placebos show as much influence as the survey (p = {influence.p_placebo:.2g}), "
            "although their times are permuted within communities. What looks like influence may "
            "be a trend, or a shock to a whole community."
        )


def of_model(
    unknowns: Unknowns,
    checks: Mapping[str, float],
    take_up: pd.DataFrame,
    dispersion: float,
    misfit: float,
) -> Iterator[str]:
    """Signs that the model does not describe these people. `misfit` is a p-value."""
    if misfit < LEVEL:
        yield (
            f"The model misses the observed moments by more than chance. The intervals are "
            f"{dispersion**0.5:.1f} times as wide for that, and may still be too narrow."
        )
    can_add = unknowns.survey.times is not None and not unknowns.barred.all()
    lacks = {
        one: f" Add the levels of the {one}." if can_add and one not in unknowns.levels else ""
        for one in (STEPS, COMMUNITIES)
    }
    misses = {
        "time": f"over time. A trend that it lacks can pass for influence.{lacks[STEPS]}",
        "exposure": (
            "by exposure, so people do not follow each other as it assumes. Its thresholds and "
            "bias are then only a summary."
        ),
        "group": "by group. A group that differs in ways that it lacks can pass for prejudice.",
        "community": f"by community. A shock to one can pass for influence.{lacks[COMMUNITIES]}",
    }
    for name, words in misses.items():
        if checks[name] < LEVEL:
            p_value = stated_p(checks[name])
            yield f"The model fails its check ({p_value}): it misses adoption {words}"
    # A community that is held out has no level, and so is expected to miss.
    is_judged = ~take_up["held_out"] | (COMMUNITIES not in unknowns.levels)
    last = final_rows(take_up[(take_up["kind"] == COMMUNITY) & is_judged])
    missed = int(
        ((last["observed"] < last["low"] - 1e-9) | (last["observed"] > last["high"] + 1e-9)).sum()
    )
    if missed and bdtrc(missed - 1, len(last), 0.05) < 0.005:
        yield (
            f"In {missed} of {len(last)} communities, take-up lies outside 95% of the simulated "
            "runs. They differ in ways that the model lacks: prefer the bootstrap's interval."
        )
