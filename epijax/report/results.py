"""A fit as the results section of a paper: one page, with its tables and figures as files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from epijax.base.plotting import Painter, caption
from epijax.base.result import Section, as_html, as_latex
from epijax.base.text import headcount
from epijax.errors import listing
from epijax.io.output import as_csv, with_index
from epijax.model.fitted import NO_EFFECT
from epijax.model.scenario import occupied_groups
from epijax.planning.result import Plan
from epijax.report import fit_tables, plans
from epijax.report.findings import findings, not_identified, response_in_words, when
from epijax.report.methods import methods, references
from epijax.report.page import address_of, drawn, template
from epijax.studies.calibration.inference import NOT_IDENTIFIED
from epijax.studies.calibration.plots import painters_of
from epijax.studies.calibration.result import Calibration
from epijax.studies.calibration.sections import sections_by_name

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
        "The test for influence. If influence is real, the survey's line lies to the right of "
        "nearly all the surveys that have none. The score comes from a few fixed forms of "
        "influence, so it is smaller than the gap in deviance between the fitted models."
    ),
    "bias": "The fitted bias. A factor below 1 means that the group is believed less.",
    "plan": plans.CAPTION,
}

_WORST_GROUP = (
    "The plan seeks the most adoption in the worst group. That is the lowest of the groups' rates "
    "in each run, averaged over the runs, so it can lie below every group's own average."
)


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
    steps: int,
    left_out: int,
    doubts: Sequence[str],
    warnings: Sequence[str],
    repeat: Mapping[str, str],
) -> tuple[str, dict[str, bytes]]:
    """The page, and the files. `effects` may hold an "effect" and a "policy_effect".

    The effects and the plan cover `steps`. `left_out` counts the people whom the study excludes.
    `doubts` about the effects stand among the cautions, and other `warnings` in an appendix. CSV
    files keep the full numbers and the names that Python shows.
    """
    # The page says itself what the effect rests on.
    doubts = [doubt for doubt in doubts if not doubt.startswith(("The effect rests", NO_EFFECT))]
    warnings = [note for note in warnings if note != NO_EFFECT]
    parts = list(_parts(fit, effects, plan, steps, left_out, doubts, has_warnings=bool(warnings)))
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
        population=(
            f"{headcount(scenario.people)}, {scenario.ties:,} ties. A mutual tie counts twice."
        ),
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
    steps: int,
    left_out: int,
    doubts: Sequence[str],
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

    yield _Part("Findings", points=list(findings(fit, effects.get("effect"), plan, steps)))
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
        aim = f"{_WORST_GROUP} {response_in_words(fit, plan)}"
        shown = plans.plan_sections(plan)
        picture = {"plan": (partial(plans.plot_leads, plan), _CAPTIONS["plan"])}
        yield _Part("A plan within the budget", [aim], tables=shown, figures=picture)
    always = (
        "Similar people befriend each other. A shared trait that was not measured can pass for "
        "influence, and for bias. So can ties that were named after people adopted, and dates that "
        "were recalled. No check here rules those out."
    )
    cautions = [*_cautions(fit), *doubts, *(plan.cautions if plan else ()), always]
    yield _Part("Cautions", points=list(dict.fromkeys(cautions)))
    paragraph = methods(fit, effects.get("effect"))
    yield _Part("Methods", [paragraph])
    yield _Part("References", points=references(paragraph))


def _cautions(fit: Calibration) -> Iterator[str]:
    """The fit's own, but with its numbers named in words."""
    for caution in fit.cautions:
        name = caution.partition(f" is {NOT_IDENTIFIED}:")[0]
        yield not_identified(fit, name) if name in fit.table.index else caution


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
    dates = f", from {when(fit, 0)} to {when(fit, survey.steps)}" if survey.start else ""
    text = (
        f"The data cover {headcount(scenario.people)} in {len(survey.communities):,} "
        f"communities for {survey.steps} steps{dates}. Of those people, {unheard:,} hear "
        "nobody."
    )
    remarks = []
    if left_out:
        remarks.append(f"The study file's filter leaves out {headcount(left_out)}, and their ties.")
    if survey.times is None and survey.is_seed.any():
        remarks.append(
            "The model has the seeds adopt at the start, whatever the curves show there."
        )
    for name, members in list(sets.items())[1 : 1 + len(scenario.groups)]:
        across = members[np.asarray(scenario.speakers)] & ~members[np.asarray(scenario.listeners)]
        remarks.append(
            f"In {across.sum():,} ties, an outsider hears a member of “{name}”. What the data say "
            "of a bias rests on those."
        )
    remarks.append(
        "The fit takes the place of any thresholds and bias that the study file assumes."
    )
    if unknown := int(np.count_nonzero(scenario.unknown)):
        remarks.append(
            f"For {headcount(unknown)}, the data do not say which group they are in. They are "
            "fitted as the rest, and shown in no group."
        )
    if held := [
        name for name, is_held in zip(survey.communities, survey.held_out, strict=True) if is_held
    ]:
        remarks.append(
            f"The communities {listing(held)} were held out of the fit, and only simulated."
        )
    rows_lost = "The appendix lists any rows that were dropped or merged."
    more = rows_lost if has_warnings else "No row was dropped as faulty."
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
