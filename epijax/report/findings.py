"""What a fit found, in the sentences that open its page."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from epijax.base.text import figure, stated_p
from epijax.dynamics import Hazard
from epijax.model.parameters import split_group
from epijax.model.people import REST
from epijax.planning.result import Plan
from epijax.report import fit_tables
from epijax.report.wording import name_in_words, plain, points
from epijax.studies.calibration.cautions import ASKED_AFTERWARDS
from epijax.studies.calibration.checks import PLACEBO, check_table
from epijax.studies.calibration.choice import CLEAR_LEAD
from epijax.studies.calibration.inference import IDENTIFIED
from epijax.studies.calibration.mechanisms.hazard import NO_INFLUENCE
from epijax.studies.calibration.result import Calibration
from epijax.studies.calibration.sections import fairness_in_words
from epijax.studies.calibration.take_up import EVERYONE, final_rows


def findings(
    fit: Calibration, effect: pd.DataFrame | None, plan: Plan | None, steps: int
) -> Iterator[str]:
    """A verdict first. A model that fails its checks gets no finding that rests on it."""
    passed = pd.Series() if fit.checks is None else check_table(fit.checks["p_value"])["passed"]
    passed = passed.drop(PLACEBO, errors="ignore")
    misfits = not passed.all()
    yield _verdict(fit, passed)
    yield _take_up(fit)
    if (p_value := fit.models["p_value"][NO_INFLUENCE]) >= 0:
        yield _influence(p_value, misfits=misfits)
    if not (p_value >= 0.05 or misfits):
        yield from _mechanism_findings(fit)
    yield from _bias_findings(fit)
    if steps != fit.steps:
        yield (
            f"Every effect and plan on this page covers {steps} steps, and not the {fit.steps} of "
            "the survey."
        )
    if effect is not None and not misfits:
        yield _effect_finding(fit, effect.loc["adoption"])
    if plan is not None:
        yield _plan_finding(fit, plan)


def _verdict(fit: Calibration, passed: pd.Series) -> str:
    if failures := int((~passed.astype(bool)).sum()):
        return (
            f"The model does not describe this survey: it fails {failures} of its {len(passed)} "
            "checks. Its estimates and effects below are a summary, and no finding."
        )
    if not fit.converged:
        return "The fit did not converge, so its estimates may be far from the best."
    opening = "The model passes its checks" if len(passed) else "The model was not checked"
    bias = fit.table[fit.table.index.str.startswith("bias.")]
    if (bias["status"] != IDENTIFIED).any():
        return f"{opening}, but the data are too few to estimate the bias."
    return f"{opening}{', but the cautions below apply' * bool(fit.cautions)}."


def _take_up(fit: Calibration) -> str:
    everyone = fit.take_up[(fit.take_up["kind"] == EVERYONE) & ~fit.take_up["held_out"]]
    last = final_rows(everyone).iloc[0]
    return (
        f"{last['observed']:.1%} of the people had adopted by {when(fit, fit.steps)}. The fitted "
        f"model gives {last['simulated']:.1%}, and 95% of its runs {last['low']:.1%} to "
        f"{last['high']:.1%}. Its seeds and its unprompted adoption alone would give "
        f"{_unprompted(fit):.1%}."
    )


def _unprompted(fit: Calibration) -> float:
    """The mean final adoption of those who were fitted, if nobody heard anyone."""
    survey = fit._unknowns.survey
    rule: Any = fit._unknowns.as_surveyed(fit._vector).rule
    chances = expit(rule.dynamics.level) if isinstance(rule.dynamics, Hazard) else rule.spontaneous
    is_seen = np.arange(survey.steps)[:, None] < survey.horizons[survey.community]
    waits = np.prod(1 - is_seen * np.atleast_2d(chances), axis=0) * ~survey.is_seed
    return float(1 - waits[~survey.held_out[survey.community]].mean())


def _influence(p_value: float, *, misfits: bool) -> str:
    if p_value >= 0.05:
        return (
            f"The survey gives no clear sign that people follow each other ({stated_p(p_value)})."
        )
    if misfits:
        return (
            f"Influence is not established. The model fits better with it than without "
            f"({stated_p(p_value)}), but it does not fit well either way."
        )
    return (
        "People adopted sooner when those whom they hear had done so, beyond what the model "
        f"explains without influence ({stated_p(p_value)}). Traits that friends share, or ties "
        "that were formed afterwards, could also cause that."
    )


def _bias_findings(fit: Calibration) -> Iterator[str]:
    rows = fit.table[fit.table.index.str.startswith("bias.")]
    if rows.index.str.startswith("bias.factor").any():
        yield (
            "The bias factor is how much outsiders are swayed by a member of "
            f"{' or '.join(f'“{group}”' for group in fit.scenario.groups)}, relative to anyone "
            "else. In a fair network it is 1."
        )
    for name, row in rows.iterrows():
        if row["status"] == IDENTIFIED:
            yield (
                f"The {name_in_words(name)} is {plain(row['estimate'])}, with a 95% interval of "
                f"{fit_tables.allowed_values(fit, name, row)}."
            )
        else:
            yield not_identified(fit, name)
    if verdict := fairness_in_words(fit.p_value):
        yield verdict


def response_in_words(fit: Calibration, plan: Plan) -> str:
    """What a payment does under the fit, and whether that is known."""
    scenario, dynamics = fit.scenario, fit.rule.dynamics
    cut = float(np.mean(-np.asarray(scenario.responsiveness) / plan.price))  # per unit of money
    full = float(np.mean(scenario.resistivity)) / cut
    if isinstance(dynamics, Hazard):
        ratio = math.exp(float(np.mean(dynamics.response)) * cut * full)
        effect = f"multiplies a person's odds of adopting by {plain(ratio)} at every later step"
        effect += ", as if all whom a usual person hears had adopted" * (
            not fit.has_fitted_response
        )
    else:
        effect = f"lowers a person's threshold by {plain(cut * full)}"
    source = "The survey holds no payments, so the response to one is an assumption"
    if fit.has_fitted_response:
        source = "The response to a payment was fitted to the survey's offers"
    return (
        f"{source}. On average, a full payment costs {figure(full)}, and {effect}. A smaller one "
        "does correspondingly less, and a larger one no more."
    )


def not_identified(fit: Calibration, name: str) -> str:
    allowed = fit_tables.allowed_values(fit, name, fit.table.loc[name])
    return f"The {name_in_words(name)} is not identified: the data allow {allowed}."


def when(fit: Calibration, step: int) -> str:
    unit, time = fit._unknowns.survey.time_unit, f"{fit.start + step:.10g}"
    return time if unit == "year" else f"{unit} {time}"


def _mechanism_findings(fit: Calibration) -> Iterator[str]:
    """Which mechanism fits best, how strong it is, and through which relations it runs."""
    if fit.mechanisms is not None and len(fit.mechanisms) > 1:
        lags = fit.mechanisms["aic"].drop(fit.mechanism) - fit.mechanisms["aic"][fit.mechanism]
        alike = " and the ".join(lags.index[lags < CLEAR_LEAD])
        rivals = f"but the {alike} is close by AIC" if alike else "by a clear margin in AIC"
        yield f"Of {len(fit.mechanisms)} mechanisms, the {fit.mechanism} fits best, {rivals}."
    table = fit.table[fit.table["status"] == IDENTIFIED]
    if len(slopes := table[table.index.str.startswith("slope")]):
        is_share = fit.mechanism.endswith("share")
        cause = "An exposure of 100%, against none," if is_share else "Each adopter heard"
        cause += " in one relation of average weight" * bool(
            fit.scenario.relations and not is_share
        )
        ratios = [
            f"by {plain(math.exp(row['estimate']))} ({plain(math.exp(row['low']))} to "
            f"{plain(math.exp(row['high']))}){_in_group(str(name))}"
            for name, row in slopes.iterrows()
        ]
        yield f"{cause} multiplies the odds of adopting at the next step {', and '.join(ratios)}."
    weights = fit.table[fit.table.index.str.startswith("weight[") & fit.table["low"].notna()]
    if len(weights):
        acting = [split_group(name)[1] for name in weights.index[weights["low"] > 0]]
        named = ", ".join(f"“{name}”" for name in acting) or "none"
        yield (
            f"Of {len(weights)} relations, the data show a weight above 0 for {named}. "
            f"{ASKED_AFTERWARDS}"
        )


def _in_group(name: str) -> str:
    group = split_group(name)[1]
    return (
        "" if group is None else " among the rest" if group == REST else f" in the group “{group}”"
    )


def _effect_finding(fit: Calibration, effect: pd.Series) -> str:
    biases = fit.allowed_biases()
    if biases is None:
        return "The data do not bound the effect of bias on adoption, so none is stated."
    span = f"{points(effect['low'])} to {points(effect['high'])}"
    if biases:
        return (
            "Over every bias that the data allow, final adoption differs from that of a fair "
            f"network by {span} percentage points."
        )
    interval = f" (95% interval {span})" if np.isfinite(effect["low"]) else ""
    return (
        "Against a fair network, the fitted bias changes final adoption by "
        f"{points(effect['effect'])} percentage points{interval}."
    )


def _plan_finding(fit: Calibration, plan: Plan) -> str:
    if plan.by_response is None:
        return "No payments were found that raise the worst group's adoption."
    gains = plan.by_response["gain"]
    basis = "The survey does not say how people respond to payments. With the assumed response"
    basis = "With the fitted response to offers" if fit.has_fitted_response else basis
    return (
        f"{basis}, a plan that spends {figure(plan.spend)} changes the worst group's adoption by "
        f"{points(gains[1.0])} percentage points, from {plan.comparison['welfare']['none']:.1%}. "
        f"With {gains.index[0]:g} to {gains.index[-1]:g} times that response, the change is "
        f"{points(gains.iloc[0])} to {points(gains.iloc[-1])}."
    )
