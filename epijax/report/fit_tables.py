"""The tables of a fit, in the words of a paper."""

import math
from collections.abc import Callable
from functools import partial

import pandas as pd

from epijax.base.result import Section
from epijax.model.parameters import split_group
from epijax.report.wording import name_in_words, p_in_words, percent, plain, points, span_in_words
from epijax.studies.calibration.inference import FIXED, IDENTIFIED, NOT_IDENTIFIED
from epijax.studies.calibration.result import Calibration
from epijax.studies.calibration.sections import effect_notes, sections_by_name

_RATES = "adoption", "voice"
_MODELS = {
    "fitted": "the fitted model",
    "fair": "a fair network",
    "in-group preference": "everyone favours their own group",
    "no influence": "nobody influences anyone",
}
_CHECKS = {
    "time": "it reproduces adoption over time",
    "exposure": "it reproduces adoption by exposure",
    "group": "it reproduces adoption in each group",
    "community": "it reproduces adoption in each community",
    "placebo": "the survey shows more influence than placebos",
}
_AIC = "AIC above the best"
_MEANINGS = {
    "bias.factor": (
        "The bias factor multiplies how much a group's members are believed by others. 1 is fair."
    ),
    "spontaneous": (
        "The chance of adopting unprompted is that of an average step and community, by its log "
        "odds. It may be far higher at some steps."
    ),
    "weight": "The weights of the relations have a mean of 1, and none is fitted below 0.01.",
}
_MEANINGS_BY_EXPOSURE = {
    "share": {
        "threshold": (
            "A threshold is the share of attention on adopters that persuades someone, and one "
            "above 1 is seldom reached."
        ),
        "slope": "A unit of exposure is the step from hearing no adopter to hearing only them.",
    },
    "count": {
        "threshold": "A threshold is the number of fully believed adopters who persuade someone.",
        "slope": "A unit of exposure is one more adopter who is fully believed.",
    },
}


def allowed_values(fit: Calibration, name: str, row: pd.Series) -> str:
    """The interval of one of a fit's numbers, from a row with its `low` and `high`."""
    domain = next(one.kind.domain for one in fit._unknowns.all if one.name == name)
    if (row["low"], row["high"]) == (domain.low, domain.high):
        return "any value"
    return span_in_words(row["low"], row["high"], domain.low)


def in_words(fit: Calibration) -> dict[str, Section]:
    """The sections of `sections_by_name`, with the same rows."""
    worders: dict[str, Callable[[Section], Section]] = {
        "mechanisms": partial(_mechanisms, fit),
        "parameters": partial(_parameters, fit),
        "models": _models,
        "nested": _nested,
        "checks": _checks,
        "take_up": _take_up,
    }
    return {name: worders[name](section) for name, section in sections_by_name(fit).items()}


def _mechanisms(fit: Calibration, section: Section) -> Section:
    rows, first = section.table, fit.table.index[0]
    columns = {"mechanism": rows["mechanism"], _AIC: rows["aic"].map("{:.1f}".format)}
    notes = [
        "Exposure is the share of a person's attention that goes to adopters, or their count, each "
        "weighted by how much they are believed. Under a threshold, people adopt once exposure "
        "passes a level of their own. Under a hazard, it raises their chance at every step. A "
        "lower AIC is better, and a gap under 4 is small."
    ]
    if "held_out" in rows:
        columns["held-out deviance above the best"] = rows["held_out"].map("{:.1f}".format)
        notes.append(
            "The held-out deviance judges each community under a fit to other communities. Lower "
            "is better there too."
        )
    columns["checks failed"] = rows["fails"].replace("", "none")
    if "estimate" in rows:
        intervals = [allowed_values(fit, first, row) for _, row in rows.iterrows()]
        columns[f"{name_in_words(first)}, 95% interval"] = pd.Series(intervals)
    return Section(section.heading, pd.DataFrame(columns), notes)


def _parameters(fit: Calibration, section: Section) -> Section:
    rows = section.table.set_index("parameter")
    columns = {
        "number": rows.index.map(name_in_words),
        "estimate": rows["estimate"].map(plain),
        "95% interval": [allowed_values(fit, str(name), row) for name, row in rows.iterrows()],
        "status": [_status(fit, str(name), row) for name, row in rows.iterrows()],
    }
    fields = dict.fromkeys(split_group(name)[0] for name in rows.index)
    exposure = getattr(fit.rule.dynamics, "exposure", "share")
    meanings = _MEANINGS | _MEANINGS_BY_EXPOSURE[exposure]
    note = " ".join(meanings[field] for field in fields if field in meanings)
    note += (
        " A number is imprecise if its interval is very wide, such as 25-fold for a factor, and "
        "not identified if that is open at an end. Its estimate then means little."
    )
    return Section(section.heading, pd.DataFrame(columns), [note, *section.notes[1:]])


def _status(fit: Calibration, name: str, row: pd.Series) -> str:
    domain = next(one.kind.domain for one in fit._unknowns.all if one.name == name)
    if row["status"] == FIXED:
        return "fixed in advance"
    if row["status"] == IDENTIFIED:
        return "upper bound only" if row["low"] == domain.low else IDENTIFIED
    is_open = row["low"] == domain.low or row["high"] == domain.high
    return NOT_IDENTIFIED if is_open else "imprecise"


def _models(section: Section) -> Section:
    rows = section.table
    columns = {
        "explanation": rows["model"].replace(_MODELS),
        "numbers fitted": rows["parameters"],
        _AIC: rows["aic"].map("{:.1f}".format),
        "p-value": rows["p_value"].map(p_in_words),
    }
    note = (
        "A lower AIC is better, and a gap under 4 is small. A p-value under 0.05 rejects that "
        "explanation in favour of the fitted model. A fair network is rejected only if influence "
        "is found too. Where everyone favours their own group, each side is believed less by the "
        "other. If that explains the data as well, a bias need not be prejudice against one group."
    )
    return Section(section.heading, pd.DataFrame(columns), [note])


def _nested(section: Section) -> Section:
    rows = section.table
    columns = {
        "chance of adopting unprompted": rows["spontaneous chance"]
        .str.replace("by", "varies with")
        .str.replace("degree", "number of ties"),
        "numbers fitted": rows["parameters"],
        _AIC: rows["aic"].map("{:.1f}".format),
        "p-value against no influence": rows["p_influence"].map(p_in_words),
    }
    columns |= {name_in_words(name): rows[name].map(plain) for name in rows if "bias." in name}
    note = (
        "The last row is the fitted model, and the others show what a simpler one would have "
        "claimed. These p-values are chi-squared approximations, which tend to be too small."
    )
    return Section("Under simpler models", pd.DataFrame(columns), [note])


def _checks(section: Section) -> Section:
    rows = section.table
    columns = {
        "check of the fitted model": rows["check"].replace(_CHECKS),
        "p-value": rows["p_value"].map(p_in_words),
        "passed": rows["passed"],
    }
    note = (
        "The checks use the data that the model was fitted to, so passing is weak evidence, most "
        "of all over time and by community where those have levels. They look at the worst miss in "
        "the adoption so far, and in its rise from step to step."
    )
    return section._replace(table=pd.DataFrame(columns), notes=[*section.notes, note])


def _take_up(section: Section) -> Section:
    rows = section.table
    held_out = rows["held_out"].map({True: " (held out)", False: ""}) if "held_out" in rows else ""
    columns = {
        "group": rows["name"].astype(str) + held_out,
        "people": rows["people"],
        "observed": rows["observed"].map(percent),
        "simulated": rows["simulated"].map(percent),
        "95% of the runs": rows["low"].map(percent) + " to " + rows["high"].map(percent),
    }
    return Section("Adoption in the end", pd.DataFrame(columns))


def effect_in_words(fit: Calibration, effect: pd.DataFrame, *, has_policy: bool) -> Section:
    """The table of `Calibration.effect_of_bias`."""
    rows = []
    for name, row in effect.iterrows():
        is_rate = split_group(str(name))[0] in _RATES
        level, change = (percent, points) if is_rate else (plain, plain)
        span = f"{change(row['low'])} to {change(row['high'])}"
        rows.append(
            {
                "outcome": name_in_words(str(name)),
                "as fitted": level(row["biased"]),
                "if fair": level(row["fair"]),
                "effect": change(row["effect"]),
                "range": "-" if math.isnan(row["low"]) else span,
            }
        )
    notes = effect_notes(fit, effect, has_policy=has_policy)
    if not has_policy:
        notes.insert(0, "Effects are in percentage points.")
    if effect.index.str.startswith("voice").any():
        notes.append(
            "A group's share of attention is its part of all the listening that people do."
        )
    return Section(
        "Under the policy" if has_policy else "Without a policy", pd.DataFrame(rows), notes
    )
