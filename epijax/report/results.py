"""A fit as the results section of a paper: one page, with its tables and figures as files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from epijax.base.plotting import Painter, caption
from epijax.base.result import Section, as_html, as_latex, sections_of
from epijax.base.text import figure, headcount
from epijax.errors import listing
from epijax.io.output import as_csv
from epijax.model.scenario import occupied_groups
from epijax.planning.result import Plan
from epijax.report.methods import methods
from epijax.report.page import drawn, picture, template
from epijax.report.plot import plot
from epijax.studies.calibration.inference import IDENTIFIED
from epijax.studies.calibration.parameters import NO_INFLUENCE
from epijax.studies.calibration.plots import painters_of
from epijax.studies.calibration.result import (
    Calibration,
    effect_section,
    fairness_in_words,
    sections_by_name,
)
from epijax.studies.calibration.take_up import EVERYONE, final_rows

_TABLES = "data models nested checks take_up parameters effect policy_effect payments plan noise"
_CAPTIONS = {
    "time": "Adoption over time.",
    "group": "Adoption over time, by group.",
    "community": "Final adoption in each community, against the fitted model's.",
    "exposure": "Adoption by exposure to adopters.",
    "placebo": "The gain from influence, beside that in surveys that have none.",
    "bias": "The fitted bias. A factor below 1 means that the group is believed less.",
    "plan": "The worst group's adoption under the plan, and under the baselines.",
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
    tables = [f"{stem}_{name}.{form}" for name in _TABLES.split() for form in ("csv", "tex")]
    return tables + [f"{stem}_{name}.pdf" for name in _CAPTIONS]


def render_results(
    fit: Calibration,
    effects: Mapping[str, pd.DataFrame],
    plan: Plan | None,
    *,
    title: str,
    stem: str,
    left_out: Sequence[str],
    warnings: Sequence[str],
    repeat: Mapping[str, str],
) -> tuple[str, dict[str, bytes]]:
    """The page, and the files. `effects` may hold an "effect" and a "policy_effect"."""
    parts = list(_parts(fit, effects, plan, left_out, warnings))
    figures = {name: paint for part in parts for name, (paint, _) in part.figures.items()}
    files = {f"{stem}_{name}.pdf": drawn(paint, "pdf") for name, paint in figures.items()}
    for name, section in (pair for part in parts for pair in part.tables.items()):
        whole = plan.table if plan and name == "payments" else section.table
        files[f"{stem}_{name}.csv"] = as_csv(whole).encode()
        files[f"{stem}_{name}.tex"] = as_latex(section.table).encode()
    scenario = fit.scenario
    page = template("results.html").render(
        title=title,
        population=f"{headcount(scenario.people)}, {scenario.ties:,} directed ties.",
        parts=parts,
        numbers={name: number for number, name in enumerate(figures, 1)},
        as_html=as_html,
        picture=picture,
        repeat=repeat,
    )
    return page, files


def _parts(
    fit: Calibration,
    effects: Mapping[str, pd.DataFrame],
    plan: Plan | None,
    left_out: Sequence[str],
    warnings: Sequence[str],
) -> Iterator[_Part]:
    sections, painters = sections_by_name(fit), painters_of(fit)

    def tables(*names: str) -> dict[str, Section]:
        return {name: sections[name] for name in names if name in sections}

    def figures(*names: str) -> dict[str, tuple[Callable[..., Any], str]]:
        return {
            name: (partial(_paint, painters[name], fit), _CAPTIONS[name])
            for name in names
            if name in painters
        }

    yield _Part("Findings", points=list(_findings(fit, effects.get("effect"), plan)))
    yield _data(fit, left_out)
    yield _Part("Models", tables=tables("models", "nested"))
    checks = figures("time", "group", "exposure", "community", "placebo")
    yield _Part("Checks", tables=tables("checks", "take_up"), figures=checks)
    yield _Part("The bias", tables=tables("parameters"), figures=figures(*["bias"] * bool(effects)))
    if effects:
        shown = {
            name: effect_section(one, has_policy=name != "effect") for name, one in effects.items()
        }
        yield _Part("Its effect", tables=shown)
    if plan is not None:
        aim = (
            "It seeks the most adoption in the worst group. The data hold no payments, so the "
            "response to one is assumed."
        )
        shown = dict(zip(("payments", "plan", "noise"), sections_of(plan), strict=False))
        picture = {"plan": (partial(plot, plan), _CAPTIONS["plan"])}
        yield _Part("A plan within the budget", [aim], tables=shown, figures=picture)
    always = (
        "Similar people befriend each other. A shared trait that was not measured can pass for "
        "influence, and for bias. No check here rules that out."
    )
    doubts = [*fit.cautions, *(plan.cautions if plan else ()), *warnings, always]
    yield _Part("Cautions", points=list(dict.fromkeys(doubts)))
    yield _Part("Methods", [methods(fit, effects.get("effect"))])


def _paint(painter: Painter, fit: Calibration, ax: Any) -> None:
    caption(ax, *painter(ax, fit))


def _data(fit: Calibration, left_out: Sequence[str]) -> _Part:
    survey, scenario = fit._unknowns.survey, fit.scenario
    sets = {"everyone": np.ones(scenario.people, bool)} | (
        occupied_groups(scenario) if scenario.groups else {}
    )
    rows = [
        (name, who.sum(), survey.is_seed[who].sum(), survey.adopted[who].sum())
        for name, who in sets.items()
    ]
    table = pd.DataFrame(rows, columns=["name", "people", "seeds", "adopters"])
    unheard = scenario.people - len(np.unique(scenario.listeners))
    text = (
        f"The survey follows {headcount(scenario.people)} in {len(survey.communities):,} "
        f"communities over {survey.steps} steps. {unheard:,} of them hear nobody."
    )
    points = list(left_out)
    if unknown := int(np.count_nonzero(scenario.unknown)):
        points.append(
            f"The group of {headcount(unknown)} is unknown. They are fitted as the rest, and shown "
            "in no group."
        )
    if held := [
        name for name, is_held in zip(survey.communities, survey.held_out, strict=True) if is_held
    ]:
        points.append(
            f"The communities {listing(held)} were held out of the fit, and only simulated."
        )
    more = (
        "What was left out or assumed:"
        if points
        else "Nobody and no tie was left out in reading the files."
    )
    return _Part(
        "Data",
        [f"{text} {more}"],
        points,
        {"data": Section("People", table, ["Adopters include the seeds."])},
    )


def _findings(fit: Calibration, effect: pd.DataFrame | None, plan: Plan | None) -> Iterator[str]:
    last = final_rows(
        fit.take_up[(fit.take_up["kind"] == EVERYONE) & ~fit.take_up["held_out"]]
    ).iloc[0]
    yield (
        f"{last['observed']:.1%} of the people had adopted by step {fit.steps}. The fitted model "
        f"gives {last['simulated']:.1%}, and 95% of its runs {last['low']:.1%} to "
        f"{last['high']:.1%}."
    )
    if (p_value := fit.models["p_value"][NO_INFLUENCE]) >= 0:
        verdict = "is rejected" if p_value < 0.05 else "is not rejected"
        yield (
            f"Spontaneous adoption alone, with no influence between people, {verdict} (p = "
            f"{p_value:.2g})."
        )
    for name, row in fit.table[fit.table.index.str.startswith("bias.")].iterrows():
        span = (
            f"{figure(row['low'])} to {figure(row['high'])}"
            if np.isfinite(row["high"])
            else f"{figure(row['low'])} or more"
        )
        if row["status"] == IDENTIFIED:
            yield f"{name} is {row['estimate']:.3g}, with a 95% interval of {span}."
        else:
            yield (
                f"{name} is not identified: the data allow "
                f"{'any value' if span == '0 or more' else span}."
            )
    if verdict := fairness_in_words(fit.p_value):
        yield verdict
    if effect is not None:
        change, low, high = (
            100 * effect.loc["adoption", ["effect", "low", "high"]].astype(float)
        ).round(2) + 0
        interval = f" (95% interval {low:+.2f} to {high:+.2f})" if np.isfinite(low) else ""
        yield (
            f"Against a fair network, the fitted bias changes final adoption by {change:+.2f} "
            f"points{interval}."
        )
    if plan is not None:
        unaided = plan.comparison["welfare"]["none"]
        yield (
            f"A plan that offers {figure(plan.spend)} takes the worst group's adoption from "
            f"{unaided:.1%} to {plan.welfare:.1%}."
        )
    if fit.cautions:
        yield "The fit is not trusted. Report the cautions below with it."
