"""What a fit prints."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from epijax.base.result import Section
from epijax.base.text import stated_p
from epijax.errors import listing
from epijax.model.fitted import NO_EFFECT
from epijax.studies.calibration.checks import PLACEBO, check_table
from epijax.studies.calibration.parameters import FAIR
from epijax.studies.calibration.sample import GIVEN_SAMPLE
from epijax.studies.calibration.take_up import COMMUNITY, final_rows

if TYPE_CHECKING:
    from epijax.studies.calibration.result import Calibration

_SOURCES = {
    "communities": "refits to resampled communities",
    "simulated surveys": "refits to simulated surveys",
    GIVEN_SAMPLE: "draws in a sample that was given with the fit",
}
_METHODS = {"likelihood": "the likelihood of adoption times", "moments": "simulated moments"}


def sections_by_name(found: Calibration) -> dict[str, Section]:
    """The mechanisms, the parameters, the rival and nested models, the checks and the take-up."""

    def above_the_best(table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(aic=(table["aic"] - table["aic"].min()).round(1)).reset_index()

    mechanism = found.mechanism[0].upper() + found.mechanism[1:]
    heading = f"{mechanism}, fitted by {_METHODS[found.method]} over {found.steps} steps"
    models = above_the_best(found.models.drop(columns="deviance"))
    # Without influence the bias means nothing, and its own test alone could pass for a finding.
    models["p_value"] = models["p_value"].mask(found.models.index == FAIR, found.p_value)
    key = (
        "AIC is given above the best model's. The fair network's p is at least that of no "
        "influence."
    )
    notes = [key, fairness_in_words(found.p_value)]
    sections = {}
    if found.mechanisms is not None and len(found.mechanisms) > 1:
        table = found.mechanisms.drop(columns=["deviance", "parameters"])
        table["held_out"] = (table["held_out"] - table["held_out"].min()).round(1)
        table = above_the_best(table).dropna(axis="columns", how="all")
        note = "AIC and the deviance of held-out communities are given above the best."
        if "estimate" in table:
            note += f" The estimate and its 95% interval are those of {found.table.index[0]}."
        sections["mechanisms"] = Section("The mechanisms side by side", table, [note])
    sections |= {
        "parameters": Section(heading, found.table.reset_index(), _parameter_notes(found)),
        "models": Section("Beside other explanations", models, notes),
    }
    if found.nested is not None and len(found.nested) > 1:
        note = "The last row is the fit. Here the p-value against no influence is by chi-squared."
        sections["nested"] = Section(
            "Under simpler spontaneous chances", above_the_best(found.nested), [note]
        )
    if found.checks is not None:
        note = "The model misses the survey where a p-value is under 0.01."
        if PLACEBO in found.checks.index:
            note += (
                " Placebos are copies of the survey with its times shuffled. That check passes "
                "if its p-value is under 0.05."
            )
        checks = check_table(found.checks["p_value"])  # a fit may be from an earlier release
        shown = checks.assign(passed=np.where(checks["passed"], "yes", "NO"))
        sections["checks"] = Section("Checks of the fit", shown.reset_index(), [note])
    last = final_rows(found.take_up)
    shown = last[last["kind"] != COMMUNITY].drop(columns=["kind", "step"])
    shown = shown if shown["held_out"].any() else shown.drop(columns="held_out")
    note = "95% of the simulated runs lie between low and high."
    return sections | {"take_up": Section("Final take-up", shown, [note])}


def _parameter_notes(fit: Calibration) -> list[str]:
    notes = ["Low and high bound a 95% interval."]
    if fit.drawn_from == GIVEN_SAMPLE:
        notes.append(
            "These intervals are the fit's own. Effects, sweeps and plans take their uncertainty "
            f"from the given sample of {fit.resamples:,} draws."
        )
        draws = fit.draws
        if constant := [name for name in fit.interval if draws[name].nunique() == 1]:
            notes.append(f"That sample leaves out the uncertainty of {listing(constant)}.")
    return notes


def interval_source(effect: pd.DataFrame) -> str:
    """In words, the draws behind the interval of `Calibration.effect_of_bias`, if it has one."""
    return _SOURCES.get(effect["resampled"].iloc[0], "")


def effect_notes(fit: Calibration, effect: pd.DataFrame, *, has_policy: bool) -> list[str]:
    """What the range in a table of `Calibration.effect_of_bias` means."""
    biases = fit.allowed_biases()
    if biases is None:
        return [NO_EFFECT]
    notes = []
    if source := interval_source(effect):
        notes.append(f"The range is a 95% interval, from {source}.")
    if biases:
        notes.append(
            "The bias is not identified, so the range covers every one that the data allow."
        )
    if np.ptp(fit._unknowns.survey.horizons):
        notes.append(
            "Here every community runs to the last step, though some were surveyed sooner."
        )
    if has_policy and not fit.has_fitted_response:
        notes.append("The response to payments is assumed.")
    return notes


def effect_section(fit: Calibration, effect: pd.DataFrame, *, has_policy: bool) -> Section:
    """The table of `Calibration.effect_of_bias`."""
    heading = f"The effect of the fitted bias, {'under the' if has_policy else 'without a'} policy"
    table = effect.drop(columns="resampled").reset_index()
    return Section(heading, table, effect_notes(fit, effect, has_policy=has_policy))


def fairness_in_words(p_value: float) -> str:
    """The verdict of the test against a fair network."""
    if pd.isna(p_value):
        return ""
    if p_value >= 0.05:
        return (
            f"A fair network is not rejected ({stated_p(p_value)}). That does not show it is fair."
        )
    return (
        f"A fair network is rejected ({stated_p(p_value)}). Similar people also befriend each "
        "other, which can pass for influence."
    )
