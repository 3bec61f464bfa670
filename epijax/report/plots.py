"""Figures. They are drawn without pyplot, so they need no display and touch no global state."""

import io
import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from epijax.report.sensitivity_plots import plot
from epijax.report.text import printable
from epijax.studies.overview import NO_POLICY, WITH_POLICY, Overview

# Colours of Okabe and Ito, which colour-blind readers can tell apart.
_ARMS = {NO_POLICY: ("no policy", "#D55E00"), WITH_POLICY: ("with policy", "#0072B2")}


def adoption_by_group(found: Overview, title: str) -> Figure:
    """A panel per group: adoption over time, biased beside fair, in each arm."""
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


def figure_of(result: Any) -> Figure:
    """A result of a sensitivity study, on a figure of its own."""
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    plot(result, ax=figure.subplots())
    return figure


def png(figure: Figure) -> bytes:
    """The figure as a PNG file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150)
    return buffer.getvalue()
