"""The reasons to doubt a fit, in words."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from epijax.base.text import stated_p
from epijax.studies.calibration.checks import LEVEL
from epijax.studies.calibration.choice import CLEAR_LEAD, Contest
from epijax.studies.calibration.inference import NOT_IDENTIFIED, Evidence
from epijax.studies.calibration.influence import Influence
from epijax.studies.calibration.mechanisms.general import FittedDynamics
from epijax.studies.calibration.parameters import COMMUNITIES, FITTED, IN_GROUP, STEPS, Unknowns
from epijax.studies.calibration.take_up import COMMUNITY, final_rows

ASKED_AFTERWARDS = (
    "If the ties were asked about after people adopted, they may be its effect, as adopters talk "
    "about what they did. A relation's weight is then no proof that influence runs through it."
)
_MOST_UNKNOWN = 0.05  # of the people, before it is worth a caution


def of_search(evidence: Evidence) -> Iterator[str]:
    """Signs that there may be a better fit."""
    best, starts = evidence.contest.best, evidence.starts
    has_times = best.unknowns.survey.times is not None
    if not best.fit.converged:
        yield "The fit did not converge. Raise starts, or fix or leave out some numbers."
    elif best.agreeing == 1 < starts and has_times and evidence.shows_influence:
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
    if unknowns.fitted.design.weight.matrix[:, unknowns.fitted.free[: len(unknowns.all)]].any():
        yield ASKED_AFTERWARDS


def of_numbers(table: pd.DataFrame, shows_influence: bool) -> Iterator[str]:
    """Those that the data cannot tell."""
    if not shows_influence:
        yield (
            "Spontaneous adoption alone explains the data about as well. Without a sign that "
            "people follow each other, neither the bias nor the mechanism is identified."
        )
        return
    for name, row in table[table["status"] == NOT_IDENTIFIED].iterrows():
        yield (
            f"{name} is not identified: the data allow {row.low:.3g} to {row.high:.3g}. Report "
            "that range, and not the estimate."
        )


def of_finding(models: pd.DataFrame, p_value: float, unknowns: Unknowns) -> Iterator[str]:
    """Other explanations of a bias that seems real."""
    if not p_value < 0.05:
        return
    lead = models["aic"][IN_GROUP] - models["aic"][FITTED]
    if lead < CLEAR_LEAD:
        yield (
            f"The network is not fair, but plain in-group preference explains the data "
            f"{'better' if lead < -2 else 'about as well'} (AIC {lead:+.1f}). This is no evidence "
            "that one group is believed less than the others."
        )
    mechanism = unknowns.mechanism
    if not unknowns.by_group or (isinstance(mechanism, FittedDynamics) and not mechanism.by_group):
        yield (
            "All groups are taken to follow others alike, so one group's reluctance can pass for "
            "prejudice."
        )


def of_choice(evidence: Evidence, mechanisms: pd.DataFrame) -> Iterator[str]:
    """Mechanisms that fit about as well as the best, and say something else of the bias."""
    if "estimate" not in mechanisms or not evidence.shows_influence:
        return
    best, *rivals = evidence.contest.plausible
    chosen, name = mechanisms.loc[best.name], best.unknowns.all[0].name
    for rival in rivals:
        other = mechanisms.loc[rival.name]
        excludes = [
            not row["low"] <= value <= row["high"]
            for row, value in ((chosen, other["estimate"]), (other, chosen["estimate"]))
        ]
        allows_one = {bool(row["low"] <= 1 <= row["high"]) for row in (chosen, other)}
        if all(excludes) or (len(allows_one) > 1 and name.startswith("bias.factor")):
            yield (
                f"Two mechanisms fit about as well, and disagree about the bias: the {best.name} "
                f"gives {chosen['low']:.2g} to {chosen['high']:.2g}, and the {rival.name} "
                f"{other['low']:.2g} to {other['high']:.2g}. The interval allows for both, but the "
                "effect of bias is that under the first."
            )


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
    contest: Contest,
) -> Iterator[str]:
    """Signs that the model does not describe these people."""
    if contest.misfit < LEVEL:
        yield (
            f"The model misses the observed moments by more than chance. The intervals are "
            f"{contest.dispersion**0.5:.1f} times as wide for that, and may still be too narrow."
        )
    can_add = unknowns.survey.times is not None and not unknowns.barred.all()
    lacks = {
        one: f" Add the levels of the {one}." if can_add and one not in unknowns.levels else ""
        for one in (STEPS, COMMUNITIES)
    }
    misses = {
        "time": f"over time. A trend that it lacks can pass for influence.{lacks[STEPS]}",
        "exposure": (
            "by exposure, so people do not follow each other as it assumes. Its numbers and "
            "its bias are then only a summary."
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
            "runs. They differ in ways that the model lacks, so intervals may be too narrow."
        )
