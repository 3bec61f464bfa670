"""Plots of the planners' results. Each returns its title and its x label."""

from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from epijax.base.plotting import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    SKY,
    Panels,
    legend,
    legend_below,
    looks,
    name_rows,
    short,
)
from epijax.base.text import figure, headcount
from epijax.planning.compare import KNOWING, NONE, Comparison
from epijax.planning.offers import Offers
from epijax.planning.result import Plan
from epijax.planning.rounds import Round
from epijax.planning.ties import Introductions
from epijax.planning.trade_off import TradeOff

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _welfares(ax: "Axes", table: pd.DataFrame, bars: dict[str, str]) -> None:
    """For each row, one or two bars, given as label -> column."""
    for at, (label, column) in enumerate(bars.items()):
        places = np.arange(len(table)) + 0.4 * at - 0.2 * (len(bars) - 1)
        ax.barh(places, table[column], 0.8 / len(bars), color=(BLUE, ORANGE)[at], label=label)


def _plan(ax: "Axes", found: Plan) -> tuple[str, str]:
    table, doubt = found.comparison, found.uncertainty
    if doubt.rule is None:
        bars = {"thresholds as given": "welfare", f"under noise {doubt.noise:.3g}": "noisy_welfare"}
    else:  # which has no thresholds as given
        bars = {"mean under the rule": "welfare"}
        bars |= {f"worst {doubt.tail:.0%}": "noisy_welfare"} if doubt.tail < 1 else {}
    _welfares(ax, table, bars)
    spends = table["spend"].items()
    name_rows(ax, [f"{name} ({figure(spend)})" if spend else name for name, spend in spends])
    legend_below(ax)
    return "The plan beside the baselines (spend in brackets)", "welfare"


def _payments(ax: "Axes", found: Plan) -> tuple[str, str]:
    totals = np.bincount(found.table["step"], found.table["amount"], found.steps)
    ax.bar(range(found.steps), totals, color=BLUE)
    ax.locator_params(axis="x", integer=True)
    ax.set(ylabel="amount", ylim=(0, None))
    return f"Payments to {headcount(found.table['person'].nunique())}", "step"


def _under_error(ax: "Axes", found: Plan) -> tuple[str, str]:
    table = found.under_error
    for column, colour, label in ("welfare", ORANGE, "mean"), ("worst_tenth", GREY, "worst tenth"):
        ax.plot(table.index, table[column], "o-", color=colour, label=label)
    if found.uncertainty.rule is None:
        ax.plot([0], [found.welfare], "s", color=BLUE, label="as given")
    ax.set(ylabel="welfare", ylim=(0, None))
    legend_below(ax)
    return "If the thresholds are off", "scale of the noise"


def _offers(ax: "Axes", found: Offers) -> tuple[str, str]:
    ax.barh(range(len(found.amounts)), list(found.amounts.values()), color=BLUE)
    ax.axvline(found.single, color=ORANGE, linestyle="--", label="best single offer")
    name_rows(ax, [str(name) for name in found.amounts])
    legend_below(ax)
    welfare = found.comparison["welfare"]
    title = f"Welfare {welfare['offers']:.3f}, and {welfare['single']:.3f} with a single offer"
    return title, "offer to each adopter"


def _trade_off(ax: "Axes", found: TradeOff) -> tuple[str, str]:
    objectives = found.table.groupby("objective", sort=False)
    styles = zip(cycle([BLUE, GREEN, ORANGE, PINK, SKY]), cycle("osD^v"))
    # Objectives often spend the same, so their ranges stand side by side.
    shift = 0.012 * found.table["spend"].max()
    for index, ((name, rows), (colour, marker)) in enumerate(zip(objectives, styles, strict=False)):
        spend, worst = rows["spend"], rows["worst_adoption"]
        beside = spend + shift * (index - (len(objectives) - 1) / 2)
        ax.vlines(beside, worst, worst + rows["adoption_gap"], colour, linewidth=4, alpha=0.45)
        ax.plot(spend, rows["adoption"], color=colour, marker=marker, label=name, linewidth=1)
        beaten = ~rows["on_front"]
        ax.plot(spend[beaten], rows["adoption"][beaten], marker, color=colour, mfc="white")
    ax.set_ylabel("adoption")
    legend_below(ax)
    return "Bars run from the worst group to the best; hollow points are off the front", "spend"


def _gains(ax: "Axes", found: Comparison) -> tuple[str, str]:
    table = found.table.drop(NONE)
    colours = [GREY if name == KNOWING else BLUE for name in table.index]
    ax.barh(range(len(table)), table["gain"], xerr=1.96 * table["gain_error"], color=colours)
    name_rows(ax, [f"{short(name)} ({figure(spend)})" for name, spend in table["spend"].items()])
    return "Gain over no policy (mean spend in brackets)", "welfare"


def _by_group(column: str, title: str, ax: "Axes", found: Comparison) -> tuple[str, str]:
    groups, entries = found.groups.groupby("group", sort=False), []
    for at, ((name, rows), (colour, marker)) in enumerate(zip(groups, looks(), strict=False)):
        places = np.arange(len(rows)) + 0.6 * ((at + 0.5) / len(groups) - 0.5)
        error = 1.96 * rows[f"{column}_error"]
        entries.append((name, ax.errorbar(rows[column], places, xerr=error, fmt=marker, c=colour)))
    name_rows(ax, [short(name) for name in found.table.index])
    legend(ax, entries)
    return title, column.replace("_", " ")


def _outlook(ax: "Axes", found: Round) -> tuple[str, str]:
    table, places = found.outlook, np.arange(len(found.outlook))
    ax.hlines(places, table["low"], table["high"], SKY, linewidth=6, label="90% of the draws")
    for name, look, colour in ("now", "s", GREY), ("unaided", "D", ORANGE), ("expected", "o", BLUE):
        ax.plot(table[name], places, look, color=colour, label=name)
    name_rows(ax, [short(name) for name in table.index])
    legend_below(ax)
    return f"The outlook for step {found.steps}, from step {found.step}", "adoption"


def _introductions(ax: "Axes", found: Introductions) -> tuple[str, str]:
    table = found.comparison
    bars = {"thresholds as given": "welfare", "under noise": "noisy_welfare"}
    if np.allclose(table["welfare"], table["noisy_welfare"]):
        del bars["thresholds as given"]
    _welfares(ax, table, bars)
    name_rows(ax, ["chosen", "to the seeds", "to the best connected", "none"])
    legend_below(ax)
    return f"{len(found.table):,} introductions beside the baselines", "welfare"


PANELS: Panels = {
    Comparison: lambda _: [
        _gains,
        partial(_by_group, "adoption", "Who adopts"),
        partial(_by_group, "waiting", "How long they wait"),
        partial(_by_group, "spend_each", "What they are paid"),
    ],
    Round: lambda _: [_outlook],
    Introductions: lambda _: [_introductions],
    Plan: lambda _: [_plan, _payments, _under_error],
    Offers: lambda _: [_offers],
    TradeOff: lambda _: [_trade_off],
}
