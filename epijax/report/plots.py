"""Figures. They are drawn without pyplot, so they need no display and touch no global state."""

import io
import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from epijax.display import printable
from epijax.report import calibration_plots, planning_plots
from epijax.report.painting import plot
from epijax.report.style import BLUE, ORANGE, caption
from epijax.studies.overview import NO_POLICY, WITH_POLICY, Overview

_ARMS = {NO_POLICY: ("no policy", ORANGE), WITH_POLICY: ("with policy", BLUE)}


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
    """A result on a figure of its own. Some get more panels than `plot` draws."""
    details = (planning_plots.DETAILS | calibration_plots.DETAILS).get(type(result), ())
    figure = Figure(figsize=(7.5 + 2.5 * len(details), 4.5), layout="constrained")
    first, *others = figure.subplots(1, 1 + len(details), squeeze=False)[0]
    plot(result, ax=first)
    for axes, paint in zip(others, details, strict=True):
        caption(axes, *paint(axes, result))
    return figure


def png(figure: Figure) -> bytes:
    """The figure as a PNG file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150)
    return buffer.getvalue()
