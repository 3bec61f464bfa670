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
from epijax.planning.comparison import KNOWING, NONE, Comparison
from epijax.planning.offers import Offers
from epijax.planning.result import Plan
from epijax.planning.rounds import Round
from epijax.planning.ties import Introductions
from epijax.planning.trade_off import TradeOff

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ERRORS_IN_INTERVAL = 1.96  # to either side, for 95%
# Of all that one row shows, where the rows are 1 apart.
_BARS_HEIGHT = 0.8
_POINTS_HEIGHT = 0.6


def _welfares(ax: "Axes", table: pd.DataFrame, bars: dict[str, str]) -> None:
    """For each row, one or two bars, given as label -> column."""
    height = _BARS_HEIGHT / len(bars)
    for index, (label, column) in enumerate(bars.items()):
        places = np.arange(len(table)) + height * (index - (len(bars) - 1) / 2)
        ax.barh(places, table[column], height, color=(BLUE, ORANGE)[index], label=label)


def _plan(ax: "Axes", plan: Plan) -> tuple[str, str]:
    uncertainty = plan.uncertainty
    if uncertainty.rule is None:
        bars = {"thresholds as given": "welfare"}
        drawn = "" if uncertainty.factor is None else " and drawn bias"
        tail = "" if uncertainty.tail == 1 else f", worst {uncertainty.tail:.0%}"
        bars[f"under noise {uncertainty.noise:.3g}{drawn}{tail}"] = "noisy_welfare"
    else:  # a random rule has no thresholds as given
        bars = {"mean under the rule": "welfare"}
        if uncertainty.tail < 1:
            bars[f"worst {uncertainty.tail:.0%}"] = "noisy_welfare"
    _welfares(ax, plan.comparison, bars)
    spends = plan.comparison["spend"].items()
    name_rows(ax, [f"{name} ({figure(spend)})" if spend else name for name, spend in spends])
    legend_below(ax)
    return "The plan beside the baselines (spend in brackets)", "welfare"


def _payments(ax: "Axes", plan: Plan) -> tuple[str, str]:
    totals = np.bincount(plan.table["step"], plan.table["amount"], plan.steps)
    ax.bar(range(plan.steps), totals, color=BLUE)
    ax.locator_params(axis="x", integer=True)
    ax.set(ylabel="amount", ylim=(0, None))
    paid = plan.table["person"].nunique()
    return f"Payments to {headcount(paid)}" if paid else "No payments", "step"


def _under_error(ax: "Axes", plan: Plan) -> tuple[str, str]:
    table = plan.under_error
    for column, colour, label in ("welfare", ORANGE, "mean"), ("worst_tenth", GREY, "worst tenth"):
        ax.plot(table.index, table[column], "o-", color=colour, label=label)
    if plan.uncertainty.rule is None:
        ax.plot([0], [plan.welfare], "s", color=BLUE, label="as given")
    ax.set(ylabel="welfare", ylim=(0, None))
    legend_below(ax)
    return "If the thresholds are off", "scale of the noise"


def _offers(ax: "Axes", offers: Offers) -> tuple[str, str]:
    ax.barh(range(len(offers.amounts)), list(offers.amounts.values()), color=BLUE)
    ax.axvline(offers.single, color=ORANGE, linestyle="--", label="best single offer")
    name_rows(ax, [str(name) for name in offers.amounts])
    legend_below(ax)
    welfare = offers.comparison["welfare"]
    title = f"Welfare {welfare['offers']:.3f}, and {welfare['single']:.3f} with a single offer"
    return title, "offer to each adopter"


def _trade_off(ax: "Axes", trade_off: TradeOff) -> tuple[str, str]:
    objectives = trade_off.table.groupby("objective", sort=False)
    styles = zip(cycle([BLUE, GREEN, ORANGE, PINK, SKY]), cycle("osD^v"))
    # Objectives often spend the same, so their ranges stand side by side.
    shift = 0.012 * trade_off.table["spend"].max()
    for index, ((name, rows), (colour, marker)) in enumerate(zip(objectives, styles, strict=False)):
        spend = rows["spend"]
        worst = rows["worst_adoption"]
        beside = spend + shift * (index - (len(objectives) - 1) / 2)
        ax.vlines(beside, worst, worst + rows["adoption_gap"], colour, linewidth=4, alpha=0.45)
        ax.plot(spend, rows["adoption"], color=colour, marker=marker, label=name, linewidth=1)
        beaten = ~rows["on_front"]
        ax.plot(spend[beaten], rows["adoption"][beaten], marker, color=colour, mfc="white")
    ax.set_ylabel("adoption")
    legend_below(ax)
    return "Bars run from the worst group to the best; hollow points are off the front", "spend"


def _gains(ax: "Axes", comparison: Comparison) -> tuple[str, str]:
    table = comparison.table.drop(NONE)
    colours = [GREY if name == KNOWING else BLUE for name in table.index]
    errors = _ERRORS_IN_INTERVAL * table["gain_error"]
    ax.barh(range(len(table)), table["gain"], xerr=errors, color=colours)
    name_rows(ax, [f"{short(name)} ({figure(spend)})" for name, spend in table["spend"].items()])
    return "Gain over no policy (mean spend in brackets)", "gain in welfare"


def _by_group(column: str, title: str, ax: "Axes", comparison: Comparison) -> tuple[str, str]:
    groups = comparison.groups.groupby("group", sort=False)
    entries = []
    for index, ((name, rows), (colour, marker)) in enumerate(zip(groups, looks(), strict=False)):
        places = np.arange(len(rows)) + _POINTS_HEIGHT * ((index + 0.5) / len(groups) - 0.5)
        error = _ERRORS_IN_INTERVAL * rows[f"{column}_error"]
        entries.append((name, ax.errorbar(rows[column], places, xerr=error, fmt=marker, c=colour)))
    name_rows(ax, [short(name) for name in comparison.table.index])
    legend(ax, entries)
    return title, column.replace("_", " ")


def _outlook(ax: "Axes", this_round: Round) -> tuple[str, str]:
    table = this_round.outlook
    places = np.arange(len(table))
    ax.hlines(places, table["low"], table["high"], SKY, linewidth=6, label="90% of the draws")
    for name, look, colour in ("now", "s", GREY), ("unaided", "D", ORANGE), ("expected", "o", BLUE):
        ax.plot(table[name], places, look, color=colour, label=name)
    name_rows(ax, [short(name) for name in table.index])
    legend_below(ax)
    return f"The outlook for step {this_round.steps}, from step {this_round.step}", "adoption"


def _introductions(ax: "Axes", introductions: Introductions) -> tuple[str, str]:
    table = introductions.comparison
    bars = {"thresholds as given": "welfare", "under noise": "noisy_welfare"}
    if np.allclose(table["welfare"], table["noisy_welfare"]):
        del bars["thresholds as given"]
    _welfares(ax, table, bars)
    name_rows(ax, ["chosen", "to the seeds", "to the best connected", "none"])
    legend_below(ax)
    return f"{len(introductions.table):,} introductions beside the baselines", "welfare"


PANELS: Panels = {
    Comparison: lambda _: [
        _gains,
        partial(_by_group, "adoption", "Who adopts"),
        partial(_by_group, "waiting", "How long they wait"),
        partial(_by_group, "spend_each", "What they are paid"),
    ],
    Round: lambda _: [_outlook],
    Introductions: lambda _: [_introductions],
    Plan: lambda plan: [_plan, _payments, *([_under_error] if plan.varies_noise else [])],
    Offers: lambda _: [_offers],
    TradeOff: lambda _: [_trade_off],
}
