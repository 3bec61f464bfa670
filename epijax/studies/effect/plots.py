"""The figure that `epijax run` saves, and the plots of an effect, a run and who persuaded."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from epijax.base.plotting import BLUE, GREY, ORANGE, Panels, legend_below, name_rows, short
from epijax.base.text import figure as in_digits
from epijax.base.text import printable
from epijax.errors import InputError
from epijax.model.run import Run
from epijax.studies.effect.overview import NO_POLICY, WITH_POLICY, Overview
from epijax.studies.effect.persuasion import Persuasion

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ARMS = {NO_POLICY: ("no policy", ORANGE), WITH_POLICY: ("with policy", BLUE)}


def adoption_by_group(found: Overview, title: str) -> "Figure":
    """A panel per group: adoption over time, biased beside fair, in each arm."""
    from matplotlib.figure import Figure  # slow to import
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    groups = found.groups or {"everyone": np.ones(found.scenario.people, bool)}
    columns = min(len(groups), 4)
    rows = math.ceil(len(groups) / columns)
    figure = Figure(figsize=(max(2.7 * columns, 8), 2.6 * rows + 1.1), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False)
    for axes, (name, members) in zip(panels.flat, groups.items(), strict=False):
        for arm, runs in found.runs.items():
            label, colour = _ARMS[arm]
            for run, network, style in zip(runs, ("biased", "fair"), ("-", "--"), strict=True):
                curve = np.asarray(run.adoption)[:, members].mean(axis=1)
                axes.plot(curve, style, color=colour, label=f"{label}, {network}")
        axes.set_title(f"{printable(name)} ({members.sum():,})", parse_math=False, fontsize=10)
        axes.set(xlabel="step", xlim=(0, found.steps), ylim=(0, 1.03))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    for axes in panels.flat[len(groups) :]:
        axes.set_visible(False)
    for axes in panels[:, 0]:
        axes.set_ylabel("adoption")
    figure.suptitle(printable(title), parse_math=False, fontsize=11, wrap=True)
    figure.legend(handles=panels[0, 0].lines[:], loc="outside lower center", ncols=4, frameon=False)
    return figure


def _parts(ax: "Axes", found: Persuasion) -> tuple[str, str]:
    bars = (
        ("part", "of those heard", ORANGE),
        ("fair_part", "the same without bias", BLUE),
        ("people", "of the people", GREY),
    )
    for at, (column, label, colour) in enumerate(bars):
        places = np.arange(len(found.groups)) + 0.27 * (at - 1)
        ax.barh(places, found.groups[column], 0.27, color=colour, label=label)
    name_rows(ax, [short(name) for name in found.groups.index])
    legend_below(ax)
    return "Whom the adopters heard", "the group's part"


def _effects(ax: "Axes", table: pd.DataFrame) -> tuple[str, str]:
    """The table of `effect_of_bias`. Each metric is drawn relative to its own size."""
    if not {"biased", "fair", "effect"} <= set(table):
        raise InputError("Of tables, plot draws only that of effect_of_bias. Use table.plot().")
    size = table[["biased", "fair"]].abs().max(axis=1).replace(0, 1)
    rows = np.arange(len(table))
    percent = table.select_dtypes("number").div(size / 100, axis=0)
    percent = percent.where(np.isfinite(percent))
    if "shuffled_low" in percent and percent["shuffled_low"].notna().any():
        ends = percent["shuffled_low"], percent["shuffled_high"]
        ax.hlines(rows, *ends, GREY, linewidth=12, alpha=0.4, label="groups shuffled")
    if "low" in percent:
        ax.hlines(rows, percent["low"], percent["high"], BLUE, label="95% interval")
    elif "standard_error" in percent:
        reach = 1.96 * percent["standard_error"]
        ax.hlines(
            rows, percent["effect"] - reach, percent["effect"] + reach, BLUE, label="95% interval"
        )
    ax.plot(percent["effect"], rows, "o", color=BLUE, label="effect")
    name_rows(
        ax,
        [f"{short(name, 22)}: {in_digits(effect)}" for name, effect in table["effect"].items()],
    )
    legend_below(ax)
    return (
        "The effect of bias",
        "biased less fair, in % of the larger",
    )


def _adoption(ax: "Axes", run: Run) -> tuple[str, str]:
    if np.ndim(run.adoption) != 2:
        raise InputError("This is a batch of runs. Plot one of them.")
    ax.plot(np.mean(run.adoption, axis=1), "o-", color=BLUE, markersize=3)
    ax.set(ylabel="adoption", ylim=(0, 1.03))
    ax.locator_params(axis="x", integer=True)
    return "Adoption among all people", "step"


PANELS: Panels = {
    Persuasion: lambda _: [_parts],
    pd.DataFrame: lambda _: [_effects],
    Run: lambda _: [_adoption],
}
