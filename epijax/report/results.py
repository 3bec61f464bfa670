"""A fit as the results section of a paper: one page, with its tables and figures as files."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from epijax.base.plotting import Painter, caption
from epijax.base.result import Section, as_html, as_latex
from epijax.base.text import figure, headcount, stated_p
from epijax.dynamics import Hazard
from epijax.errors import listing
from epijax.io.output import as_csv, with_index
from epijax.model.fitted import NO_EFFECT
from epijax.model.parameters import split_group
from epijax.model.people import REST
from epijax.model.scenario import occupied_groups
from epijax.planning.result import Plan
from epijax.report import fit_tables, plans
from epijax.report.methods import methods
from epijax.report.page import address_of, drawn, template
from epijax.report.wording import name_in_words, plain, points
from epijax.studies.calibration.cautions import ASKED_AFTERWARDS
from epijax.studies.calibration.choice import CLEAR_LEAD
from epijax.studies.calibration.inference import IDENTIFIED, NOT_IDENTIFIED
from epijax.studies.calibration.mechanisms.hazard import NO_INFLUENCE
from epijax.studies.calibration.plots import painters_of
from epijax.studies.calibration.result import Calibration
from epijax.studies.calibration.sections import fairness_in_words, sections_by_name
from epijax.studies.calibration.take_up import EVERYONE, final_rows

_TABLES = (
    *("data", "models", "nested", "checks", "take_up", "parameters", "effect", "policy_effect"),
    *("mechanisms", "payments", "plan", "response", "noise"),
)
_CAPTIONS = {
    "time": "Adoption over time. A good fit keeps the marks inside the band.",
    "group": "Adoption over time, by group. A good fit keeps the marks inside their bands.",
    "community": "Final adoption in each community. A good fit has bars that cross the diagonal.",
    "exposure": "Adoption by exposure to adopters. A good fit keeps the dots inside their bars.",
    "placebo": (
        "How much better a model with influence fits than one without. If influence is real, the "
        "survey's line lies to the right of nearly all the surveys that have none."
    ),
    "bias": "The fitted bias. A factor below 1 means that the group is believed less.",
    "plan": plans.CAPTION,
}


@dataclass
class _Part:
    heading: str
    paragraphs: Sequence[str] = ()
    points: Sequence[str] = ()
    tables: Mapping[str, Section] = field(default_factory=dict)
    figures: Mapping[str, tuple[Callable[..., Any], str]] = field(default_factory=dict)


def possible_files(stem: str) -> list[str]:
    """All that may be saved beside the page."""
    tables = [f"{stem}_{name}.{form}" for name in _TABLES for form in ("csv", "tex")]
    return tables + [f"{stem}_{name}.pdf" for name in _CAPTIONS]


def render_results(
    fit: Calibration,
    effects: Mapping[str, pd.DataFrame],
    plan: Plan | None,
    *,
    title: str,
    stem: str,
    left_out: int,
    warnings: Sequence[str],
    repeat: Mapping[str, str],
) -> tuple[str, dict[str, bytes]]:
    """The page, and the files. `effects` may hold an "effect" and a "policy_effect".

    `left_out` counts the people whom the study excludes. CSV files keep the full numbers and the
    names that Python shows.
    """
    # The page says itself what the effect rests on.
    warnings = [note for note in warnings if not note.startswith(("The effect rests", NO_EFFECT))]
    parts = list(_parts(fit, effects, plan, left_out, has_warnings=bool(warnings)))
    numbers = {name: section.table for name, section in sections_by_name(fit).items()}
    numbers |= {name: with_index(effect) for name, effect in effects.items()}
    if plan is not None:
        numbers |= {"plan": with_index(plan.comparison), "noise": with_index(plan.under_error)}
        numbers |= {} if plan.by_response is None else {"response": with_index(plan.by_response)}
    figures = {
        name: drawn(paint, "svg", "pdf")
        for part in parts
        for name, (paint, _) in part.figures.items()
    }
    files = {f"{stem}_{name}.pdf": pdf for name, (_, pdf) in figures.items()}
    for name, section in (pair for part in parts for pair in part.tables.items()):
        files[f"{stem}_{name}.csv"] = as_csv(numbers.get(name, section.table)).encode()
        files[f"{stem}_{name}.tex"] = as_latex(section.table).encode()
    scenario = fit.scenario
    page = template("results.html").render(
        title=title,
        population=f"{headcount(scenario.people)}, {scenario.ties:,} directed ties.",
        parts=parts,
        numbers={name: number for number, name in enumerate(figures, 1)},
        as_html=as_html,
        pictures={name: address_of(svg) for name, (svg, _) in figures.items()},
        repeat=repeat,
        notes=warnings,
    )
    return page, files


def _parts(
    fit: Calibration,
    effects: Mapping[str, pd.DataFrame],
    plan: Plan | None,
    left_out: int,
    *,
    has_warnings: bool,
) -> Iterator[_Part]:
    sections, painters = fit_tables.in_words(fit), painters_of(fit)

    def tables(*names: str) -> dict[str, Section]:
        return {name: sections[name] for name in names if name in sections}

    def figures(*names: str) -> dict[str, tuple[Callable[..., Any], str]]:
        return {
            name: (partial(_paint, painters[name], fit), _CAPTIONS[name])
            for name in names
            if name in painters
        }

    yield _Part("Findings", points=list(_findings(fit, effects.get("effect"), plan)))
    yield _data(fit, left_out, has_warnings=has_warnings)
    yield _Part("Models", tables=tables("mechanisms", "models", "nested"))
    checks = figures("time", "group", "exposure", "community", "placebo")
    yield _Part("Checks", tables=tables("checks", "take_up"), figures=checks)
    yield _Part("The bias", tables=tables("parameters"), figures=figures(*["bias"] * bool(effects)))
    if effects and fit.allowed_biases() is None:
        yield _Part("Its effect", [NO_EFFECT])
    elif effects:
        shown = {
            name: fit_tables.effect_in_words(fit, effect, has_policy=name != "effect")
            for name, effect in effects.items()
        }
        yield _Part("Its effect", tables=shown)
    if plan is not None:
        aim = f"The plan seeks the most adoption in the worst group. {_response(fit, plan)}"
        shown = plans.plan_sections(plan)
        picture = {"plan": (partial(plans.plot_leads, plan), _CAPTIONS["plan"])}
        yield _Part("A plan within the budget", [aim], tables=shown, figures=picture)
    always = (
        "Similar people befriend each other. A shared trait that was not measured can pass for "
        "influence, and for bias. No check here rules that out."
    )
    doubts = [*_cautions(fit), *(plan.cautions if plan else ()), always]
    yield _Part("Cautions", points=list(dict.fromkeys(doubts)))
    yield _Part("Methods", [methods(fit, effects.get("effect"))])


def _cautions(fit: Calibration) -> Iterator[str]:
    """The fit's own, but with its numbers named in words."""
    for caution in fit.cautions:
        name = caution.partition(f" is {NOT_IDENTIFIED}:")[0]
        yield _not_identified(fit, name) if name in fit.table.index else caution


def _response(fit: Calibration, plan: Plan) -> str:
    """What a payment does under the fit, and whether that is known."""
    scenario, dynamics = fit.scenario, fit.rule.dynamics
    cut = float(np.mean(-np.asarray(scenario.responsiveness) / plan.price))  # per unit of money
    full = float(np.mean(scenario.resistivity)) / cut
    if isinstance(dynamics, Hazard):
        ratio = math.exp(float(np.mean(dynamics.response)) * cut * full)
        effect = f"multiplies a person's odds of adopting by {plain(ratio)} at every later step"
    else:
        effect = f"lowers a person's threshold by {plain(cut * full)}"
    source = "The survey holds no payments, so the response to one is an assumption"
    if fit.has_fitted_response:
        source = "The response to a payment was fitted to the survey's offers"
    return (
        f"{source}: on average, paying {figure(full)} {effect}. A smaller payment does "
        "correspondingly less, and a larger one no more."
    )


def _not_identified(fit: Calibration, name: str) -> str:
    allowed = fit_tables.allowed_values(fit, name, fit.table.loc[name])
    return f"The {name_in_words(name)} is not identified: the data allow {allowed}."


def _paint(painter: Painter, fit: Calibration, ax: Any) -> None:
    caption(ax, *painter(ax, fit))


def _data(fit: Calibration, left_out: int, *, has_warnings: bool) -> _Part:
    survey, scenario = fit._unknowns.survey, fit.scenario
    sets = {"everyone": np.ones(scenario.people, bool)} | (
        occupied_groups(scenario) if scenario.groups else {}
    )
    rows = [
        (name, who.sum(), survey.is_seed[who].sum(), survey.adopted[who].sum())
        for name, who in sets.items()
    ]
    table = pd.DataFrame(rows, columns=["group", "people", "seeds", "adopters"])
    unheard = scenario.people - len(np.unique(scenario.listeners))
    dates = f", from {_when(fit, 0)} to {_when(fit, survey.steps)}" if survey.start else ""
    text = (
        f"The survey follows {headcount(scenario.people)} in {len(survey.communities):,} "
        f"communities for {survey.steps} steps{dates}. Of those people, {unheard:,} hear "
        "nobody."
    )
    remarks = [f"The study leaves out {headcount(left_out)}, and their ties."] if left_out else []
    if unknown := int(np.count_nonzero(scenario.unknown)):
        remarks.append(
            f"The group of {headcount(unknown)} is unknown. They are fitted as the rest, and shown "
            "in no group."
        )
    if held := [
        name for name, is_held in zip(survey.communities, survey.held_out, strict=True) if is_held
    ]:
        remarks.append(
            f"The communities {listing(held)} were held out of the fit, and only simulated."
        )
    rows_lost = "The appendix lists any rows that were dropped or merged."
    more = rows_lost if has_warnings else "No row was left out in reading the files."
    return _Part(
        "Data",
        [f"{text} {more}"],
        remarks,
        {
            "data": Section(
                "People", table, ["Seeds had adopted at the start. They count as adopters."]
            )
        },
    )


def _when(fit: Calibration, step: int) -> str:
    unit, time = fit._unknowns.survey.time_unit, f"{fit.start + step:.10g}"
    return time if unit == "year" else f"{unit} {time}"


def _findings(fit: Calibration, effect: pd.DataFrame | None, plan: Plan | None) -> Iterator[str]:
    last = final_rows(
        fit.take_up[(fit.take_up["kind"] == EVERYONE) & ~fit.take_up["held_out"]]
    ).iloc[0]
    yield (
        f"{last['observed']:.1%} of the people had adopted by {_when(fit, fit.steps)}. The "
        f"fitted model gives {last['simulated']:.1%}, and 95% of its runs {last['low']:.1%} to "
        f"{last['high']:.1%}."
    )
    if (p_value := fit.models["p_value"][NO_INFLUENCE]) >= 0:
        verdict = "evidence" if p_value < 0.05 else "no clear sign"
        yield f"The survey gives {verdict} that people influence each other ({stated_p(p_value)})."
    if not p_value >= 0.05:
        yield from _mechanism_findings(fit)
    for name, row in fit.table[fit.table.index.str.startswith("bias.")].iterrows():
        if row["status"] == IDENTIFIED:
            yield (
                f"The {name_in_words(name)} is {plain(row['estimate'])}, with a 95% interval of "
                f"{fit_tables.allowed_values(fit, name, row)}."
            )
        else:
            yield _not_identified(fit, name)
    if verdict := fairness_in_words(fit.p_value):
        yield verdict
    if effect is not None:
        yield _effect_finding(fit, effect.loc["adoption"])
    if plan is not None:
        yield _plan_finding(fit, plan)
    if fit.cautions:
        yield "The fit is not trusted. Report the cautions below with it."


def _mechanism_findings(fit: Calibration) -> Iterator[str]:
    """Which mechanism fits best, how strong it is, and through which relations it runs."""
    if fit.mechanisms is not None and len(fit.mechanisms) > 1:
        lags = fit.mechanisms["aic"].drop(fit.mechanism) - fit.mechanisms["aic"][fit.mechanism]
        alike = " and the ".join(lags.index[lags < CLEAR_LEAD])
        rivals = f"but the data cannot tell it from the {alike}" if alike else "by a clear margin"
        yield f"Of {len(fit.mechanisms)} mechanisms, the {fit.mechanism} fits best, {rivals}."
    table = fit.table[fit.table["status"] == IDENTIFIED]
    if len(slopes := table[table.index.str.startswith("slope")]):
        is_share = fit.mechanism.endswith("share")
        cause = "Hearing only adopters, in place of none," if is_share else "Each adopter heard"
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
        f"{basis}, a plan that offers {figure(plan.spend)} changes the worst group's adoption by "
        f"{points(gains[1.0])} percentage points, from {plan.comparison['welfare']['none']:.1%}. "
        f"With {gains.index[0]:g} to {gains.index[-1]:g} times that response, the change is "
        f"{points(gains.iloc[0])} to {points(gains.iloc[-1])}."
    )
