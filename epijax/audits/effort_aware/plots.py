"""Plots of an effort audit. Each returns its title and its x label."""

import itertools
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from epijax.audits.effort_aware.accuracy import ERROR_RATES
from epijax.audits.effort_aware.result import EffortAudit
from epijax.base.plotting import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    SKY,
    Painter,
    Panels,
    legend,
    short,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_COLOURS = BLUE, ORANGE, GREEN, PINK, SKY, "#E69F00", "black"
_GROUP_COLOURS = "#332288", "#DDCC77", "#882255", "#44AA99", "#88CCEE", "#999933"  # Paul Tol's
_MARKERS = {"uniform": "s", "permuted": "^", "individual": "D"}


def ranking(ax: "Axes", found: EffortAudit) -> tuple[str, str]:
    """Both measures with their intervals, and where another inertia moves them."""
    has_parity = found.table["parity"].notna().all()
    others = [name for name in _MARKERS if name in found.variants.index]
    entries = []
    for row, (model, colour) in enumerate(_coloured(found.table.index)):
        given = found.table.loc[model]
        x, y = given["individual_fairness"], given["parity"] if has_parity else row
        for name in others:
            other = found.variants.loc[name, model]
            at = other["individual_fairness"], other["parity"] if has_parity else row
            ax.plot([x, at[0]], [y, at[1]], ":", color=colour, linewidth=0.8)
            ax.plot(*at, _MARKERS[name], color=colour, markerfacecolor="white", zorder=3)
        # Lines and not error bars, as a percentile interval need not contain the estimate.
        ax.plot(
            given[["individual_fairness_low", "individual_fairness_high"]], [y, y], color=colour
        )
        ax.plot([x, x], given[["parity_low", "parity_high"]], color=colour)
        entries.append((short(model), ax.plot(x, y, "o", color=colour, zorder=4)[0]))
    if has_parity:
        ax.set_ylabel(f"pooled parity (covers {found.coverage:.0%} as given)")
    else:
        ax.set_yticks(range(len(entries)), [name for name, _ in entries], parse_math=False)
        ax.set_ylim(len(entries) - 0.5, -0.5)
        entries = []
    for name in others:
        (key,) = ax.plot([], [], _MARKERS[name], color=GREY, markerfacecolor="white")
        entries.append((f"{name} inertia", key))
    legend(ax, entries, beside=True)
    ax.locator_params(axis="x", nbins=5)
    intervals = ", with 95% intervals" if found.settings["bootstrap"] else ""
    doubt = {True: "", False: "; flagged by the checks", None: "; not checked"}[found.stable]
    return f"Fairness by effort{intervals}{doubt}", "individual fairness (1 is best)"


def parity_by_bin(ax: "Axes", found: EffortAudit) -> tuple[str, str]:
    """Each model's parity along effort, as given and with uniform inertia."""
    entries, width = [], 1 / found.settings["bins"]
    for row, (model, colour) in enumerate(_coloured(found.table.index)):
        rows = found.bins.loc["given", model]
        at = rows["effort_from"] + width * (0.25 + 0.5 * (row + 0.5) / len(found.table))
        ax.vlines(at, rows["parity_low"], rows["parity_high"], color=colour, linewidth=1)
        entries.append((short(model), ax.plot(at, rows["parity"], "o-", color=colour)[0]))
        if found.settings["checks"]:
            uniform = found.bins.loc["uniform", model]["parity"]
            ax.plot(at, uniform, "s:", color=colour, markerfacecolor="white", markersize=4)
    if found.settings["checks"]:
        (key,) = ax.plot([], [], "s:", color=GREY, markerfacecolor="white", markersize=4)
        entries.append(("uniform inertia", key))
    ax.set(xlim=(0, 1), ylim=(0, 1.03), ylabel="smallest group mean / largest")
    legend(ax, entries, beside=True)
    return "Parity in each bin that can be compared", "effort"


def composition(ax: "Axes", found: EffortAudit) -> tuple[str, str]:
    """Each group's people along effort. Beyond six groups, the smallest share a colour."""
    counts = found.composition.loc[found.table.index[0], "count"].unstack("group")
    counts = counts[counts.sum().sort_values(ascending=False, kind="stable").index]
    coloured = zip(counts.columns, _GROUP_COLOURS, strict=False)
    layers = [(short(name), colour, counts[name]) for name, colour in coloured]
    if (rest := counts.iloc[:, len(layers) :]).size:
        layers.append((f"{rest.shape[1]:,} more", GREY, rest.sum(axis=1)))
    entries, bottom, width = [], np.zeros(len(counts)), 1 / len(counts)
    for name, colour, heights in layers:
        bars = ax.bar((counts.index + 0.5) * width, heights, 0.9 * width, bottom, color=colour)
        entries.append((name, bars))
        bottom = bottom + heights.to_numpy()
    ax.set(xlim=(0, 1), ylim=(0, 1.05 * bottom.max()), ylabel="people")
    legend(ax, entries, beside=True)
    return "Who is in each bin", "effort"


def alphas(ax: "Axes", found: EffortAudit) -> tuple[str, str]:
    """Individual fairness as effort gains weight."""
    entries = []
    for model, colour in _coloured(found.table.index):
        curve = found.alphas.xs(model, level="model")["individual_fairness"]
        entries.append((short(model), ax.plot(curve, "o-", color=colour)[0]))
    ax.axvline(found.settings["alpha"], color=GREY, linewidth=0.8)
    ax.set(xlim=(-0.03, 1.03), ylabel="individual fairness")
    legend(ax, entries, beside=True)
    return "Individual fairness by the weight on effort", "alpha (the line marks the one in use)"


def errors(ax: "Axes", found: EffortAudit) -> tuple[str, str]:
    """Both error rates with their intervals, for each model in the largest groups."""
    by_group = cast("pd.DataFrame", found.accuracy)
    groups = by_group.loc[found.table.index[0], "count"].nlargest(len(_GROUP_COLOURS)).index
    entries = []
    for row, (model, colour) in enumerate(_coloured(found.table.index)):
        rates = by_group.loc[model].loc[groups]
        for side, (name, marker) in enumerate(zip(ERROR_RATES, "ox", strict=True)):
            at = np.arange(len(groups)) + 0.7 * (
                (2 * row + side + 0.5) / (2 * len(found.table)) - 0.5
            )
            ax.hlines(at, rates[f"{name}_low"], rates[f"{name}_high"], color=colour, linewidth=1)
            ax.plot(rates[name], at, marker, color=colour)
        entries.append((short(model), ax.plot([], [], color=colour)[0]))
    for name, marker in ("false positives", "o"), ("false negatives", "x"):
        entries.append((name, ax.plot([], [], marker, color=GREY)[0]))
    ax.set_yticks(range(len(groups)), list(map(short, groups)), parse_math=False)
    ax.set(xlim=(-0.02, 1.02), ylim=(len(groups) - 0.5, -0.5))
    legend(ax, entries, beside=True)
    return "Error rates by group, with 95% intervals", "share of those with that true label"


def _coloured(names: Any) -> list[tuple[Any, str]]:
    return list(zip(names, itertools.cycle(_COLOURS)))


def _painters(found: EffortAudit) -> list[Painter]:
    checks = [alphas] if found.settings["checks"] else []
    bins = [parity_by_bin] if found.coverage > 0 else []
    return [ranking, *checks, *bins, composition, *([] if found.accuracy is None else [errors])]


PANELS: Panels = {EffortAudit: _painters}
