"""A study as one HTML file that needs no other."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import jinja2
import pandas as pd
import xarray as xr

from epijax.base.result import as_html
from epijax.base.text import figure, headcount, printable
from epijax.model.people import REST
from epijax.model.scenario import has_prejudice_model
from epijax.model.simulate import simulate
from epijax.planning.result import Plan
from epijax.report import plans
from epijax.report.network_plots import plot_network
from epijax.report.plot import plot
from epijax.report.scenario_plots import plot_adoption, plot_deficits
from epijax.studies.effect import overview
from epijax.studies.effect.overview import FEWEST_SHUFFLES, NO_POLICY, WITH_POLICY, Overview

_OF_DYNAMICS = {
    "informed": "have heard of it",
    "ever_adopted": "have adopted at some time",
    "rival_adoption": "have the rival product",
}


def render(
    found: Overview,
    by_factor: xr.Dataset | None,
    plan: Plan | None,
    *,
    title: str,
    notes: Sequence[str],
    repeat: Mapping[str, str],
) -> str:
    """`repeat` holds texts, by their headings, with which to run the study again."""
    arms = {overview.ARMS[arm]: overview.rows(found, arm) for arm in found.effects}
    return template("page.html").render(
        title=title,
        population=" ".join(overview.population(found)),
        findings=list(findings(found, by_factor)),
        figures=[(picture(paint), words) for paint, words in _figures(found, by_factor)],
        arms=arms,
        headings=["biased", "fair", "effect", *["shuffled"] * bool(found.shuffles)],
        key=overview.key(found),
        slope=found.slope and overview.slope_in_words(found.slope),
        plan=plan and as_html(plans.plan_sections(plan).values()),
        plan_picture=plan and picture(partial(plans.plot_leads, plan)),
        plan_caption=plans.CAPTION,
        caveats=[*caveats(found), *(plan.cautions if plan else ())],
        notes=notes,
        repeat=repeat,
    )


def _figures(
    found: Overview, by_factor: xr.Dataset | None
) -> Iterator[tuple[Callable[..., Any], str]]:
    scenario = found.scenario
    is_biased = has_prejudice_model(scenario) or scenario.credibility is not None
    for arm, (biased, fair) in found.runs.items():
        words = "Adoption without a policy." if arm == NO_POLICY else "Adoption under the policy."
        yield partial(plot_adoption, scenario, biased, fair=fair if is_biased else None), words
    one_run = simulate(scenario, steps=found.steps) if found.draws else found.runs[NO_POLICY][0]
    words = "The network in one random run" if found.draws else "The network"
    yield (
        partial(plot_network, scenario, one_run),
        f"{words}, without a policy. Seeds adopt at step 0.",
    )
    if is_biased:
        words = (
            "How much less each speaker is believed than they deserve. Boxes hold the middle half."
        )
        yield partial(plot_deficits, scenario), words
    if by_factor is not None:
        yield (
            partial(plot, by_factor),
            "The result under other bias factors, shared by the groups that meet bias.",
        )


def template(name: str) -> jinja2.Template:
    """One of the pages, which escapes all text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("epijax.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    return environment.get_template(name)


def drawn(paint: Callable[..., Any], *forms: str) -> list[bytes]:
    """SVG or PDF files. Without a date or random ids, the same study gives the same files."""
    import matplotlib  # slow to import
    from matplotlib.figure import Figure

    figure, files = Figure(figsize=(4.8, 3.6), layout="constrained"), []
    paint(ax=figure.subplots())
    options: Any = {"svg.hashsalt": "epijax", "svg.fonttype": "none", "pdf.fonttype": 42}
    for form in forms:
        buffer = io.BytesIO()
        with warnings.catch_warnings(), matplotlib.rc_context(options):
            if form == "svg":  # whose text stays text, so the browser finds a font for any script
                warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            undated = {"Date" if form == "svg" else "CreationDate": None}
            figure.savefig(buffer, format=form, metadata=undated)
        figure.set_layout_engine(None)  # as the first layout serves all
        files.append(buffer.getvalue())
    return files


def picture(paint: Callable[..., Any]) -> str:
    """An SVG image as an address."""
    return address_of(*drawn(paint, "svg"))


def address_of(svg: bytes) -> str:
    """As an image it can run no script, and stays sharp in print."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def findings(found: Overview, by_factor: xr.Dataset | None) -> Iterator[str]:
    """One sentence or two for each."""
    alone = found.effects[NO_POLICY]
    row = alone.loc["adoption"]
    yield (
        f"Without a policy, {row['biased']:.1%} of the people are adopters after {found.steps} "
        f"steps{_beside(row, '{:.1%}'.format, found.shuffles)}"
    )
    for name, what in _OF_DYNAMICS.items():
        if name in alone.index:
            row = alone.loc[name]
            beside = _beside(row, "{:.1%}".format, found.shuffles)
            yield f"By then, {row['biased']:.1%} of the people {what}{beside}"
    if WITH_POLICY in found.effects:
        paid = found.effects[WITH_POLICY]
        yield (
            f"The policy brings adoption to {paid['biased']['adoption']:.1%}, and spends "
            f"{figure(paid['biased']['cost'])}{_beside(paid.loc['cost'], figure, found.shuffles)}"
        )
    for name in (name for name in found.groups if name != REST):
        voice, adoption = (alone.loc[f"{metric}[{name}]"] for metric in ("voice", "adoption"))
        if math.isfinite(voice["biased"]):
            yield (
                f"The group “{name}” is {found.groups[name].mean():.1%} of the people, and gets "
                f"{voice['biased']:.1%} of the attention ({voice['fair']:.1%} without bias). With "
                f"no policy, {adoption['biased']:.1%} of it adopts ({adoption['fair']:.1%})."
            )
    if unreachable := int(found.unreachable.sum()):
        wasted = found.as_written["biased"]["wasted_cost"]
        yield (
            f"No chain of ties that carry any weight leads from a seed to {headcount(unreachable)}."
            + (f" The policy spends {figure(wasted)} on them." if wasted else "")
        )
    if by_factor is not None:
        ((metric, values),) = by_factor.items()
        show, factors = figure if metric == "cost" else "{:.1%}".format, values["bias.factor"]
        yield (
            f"As the bias factor goes from {float(factors[0]):g} to "
            f"{float(factors[-1]):g} (fair), {metric} lies between {show(float(values.min()))} and "
            f"{show(float(values.max()))}."
        )


def _beside(row: pd.Series, show: Callable[[float], str], shuffles: int) -> str:
    if show(row["biased"]) == show(row["fair"]):
        return ". Without bias, that figure is the same."
    low, high = row["shuffled_low"], row["shuffled_high"]
    if math.isnan(low) or shuffles < FEWEST_SHUFFLES:
        return f", against {show(row['fair'])} without bias."
    side = "within" if low <= row["effect"] <= high else "outside"
    verdict = f"That difference is {side} the range that shuffled group labels give."
    if low == high == row["effect"]:
        verdict = "Shuffling the group labels does not move that difference, so it is no yardstick."
    return f", against {show(row['fair'])} without bias. {verdict}"


def _policy_caveats(found: Overview) -> Iterator[str]:
    run = found.runs[WITH_POLICY][0]
    has_budget = getattr(run.policy, "budget", None) is not None
    limit = "keeps to its budget" if has_budget else "has no budget"
    yield f"The policy {limit}. Its cost is in units of input, and not in money."
    if math.isfinite(found.as_written["biased"]["completion_time"]):
        if run.is_permanent:
            yield "Under it everyone reachable adopts, so waiting and voice say more than adoption."
    elif not has_budget:
        yield f"Adoption is incomplete after {found.steps} steps, so the cost may still rise."


def caveats(found: Overview) -> Iterator[str]:
    """Those that hold for this study."""
    yield (
        "How people adopt, and the bias, are assumptions of the study file. The results say what "
        "follows from them, and are no evidence that anyone meets prejudice. With observed "
        "adoption, “epijax calibrate” estimates both."
    )
    if found.draws:
        error = found.effects[NO_POLICY].loc["adoption", "standard_error"]
        yield (
            f"The figures are means over {found.draws} random runs, on the same draws with and "
            "without bias. Without a policy, the effect of bias on adoption has a standard error "
            f"of {100 * error:.2g} percentage points."
        )
    else:
        yield (
            "All but the mean's derivative comes from the exact model, with each threshold as "
            "given. A small change in one threshold can start or stop a whole cascade; “epijax "
            "sensitivity” looks for that."
        )
    if found.shuffles:
        yield (
            "Group labels are shuffled among people of the same component and seed status, and the "
            "range holds the middle 95% of the effects. That also removes segregation, so it is a "
            "yardstick for the model's effect, and no statistical test."
        )
    if WITH_POLICY in found.effects:
        yield from _policy_caveats(found)
    if small := [f"“{name}”" for name, members in found.groups.items() if members.sum() < 20]:
        yield f"With under 20 people, the figures for {', '.join(small)} turn on single persons."
