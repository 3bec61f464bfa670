"""The progress of a tuning, and a front."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from epijax.base.plotting import BLUE, GREY, ORANGE, Painter, Panels, legend_below, name_rows
from epijax.base.text import printable
from epijax.studies.tuning.front_result import ParetoFront
from epijax.studies.tuning.result import Tuned

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _progress(ax: "Axes", found: Tuned) -> tuple[str, str]:
    history = np.where(np.isfinite(found.history), found.history, np.nan)
    better = np.fmax if found.maximises else np.fmin
    ax.plot(history, ".", color=GREY, markersize=3)[0].set_label("each start, within the limits")
    ax.plot(better.accumulate(better.reduce(history, axis=1)), color=BLUE, label="best so far")
    ax.axhline(next(iter(found.before.values())), color=ORANGE, linestyle="--", label="untuned")
    ax.set_xlim(0, len(history) - 1)
    ax.set_ylabel(_in_words(found.aim), parse_math=False)
    legend_below(ax)
    return "Tuning, on the exact model", "iteration"


def _nearest_miss(ax: "Axes", found: Tuned) -> tuple[str, str]:
    """Each limited metric, relative to the limit that it comes nearest to or breaks."""
    limits = found.limits or {}
    names = [name for name in limits if np.isfinite(found.after[name])]
    for row, name in enumerate(names):
        before, after = found.before[name], found.after[name]
        low, high = limits[name]
        ends = [end for end in (low, high) if np.isfinite(end)]
        scale = np.abs([before, after, *ends]).max() or 1
        allowed = np.clip([low / scale, high / scale], -1.15, 1.15)
        allowed[0] = max(allowed[0], min(0, before / scale, after / scale, allowed[1]) - 0.05)
        is_first = row == 0
        ax.plot(
            allowed,
            [row, row],
            color=GREY,
            linewidth=14,
            alpha=0.4,
            solid_capstyle="butt",
            label="allowed" if is_first else None,
        )
        ax.plot(before / scale, row, "s", color=ORANGE, label="untuned" if is_first else None)
        ax.plot(after / scale, row, "o", color=BLUE, label="nearest miss" if is_first else None)
        ax.annotate(
            f"{after:.4g}",
            (after / scale, row),
            xytext=(0, 11),
            textcoords="offset points",
            ha="center",
        )
    name_rows(ax, [f"{_in_words(name)}, {_limit_in_words(*limits[name])}" for name in names])
    legend_below(ax)
    return "No values met the constraints", "each metric, as a part of its largest figure or limit"


def _limit_in_words(low: float, high: float) -> str:
    if np.isfinite(low) and np.isfinite(high):
        return f"{low:.4g} to {high:.4g}"
    return f"at least {low:.4g}" if np.isfinite(low) else f"at most {high:.4g}"


def _front(ax: "Axes", front: ParetoFront, up: int = 0, across: int = 1) -> tuple[str, str]:
    """Two objectives. A third is shown as a colour."""
    vertical = front.objectives[up]
    horizontal = front.objectives[across]
    third = [name for name in front.objectives if name not in (vertical, horizontal)]
    named = {"biased": front, "fair": front.fair} if front.fair else {"front": front}
    for (label, own), colour, marker in zip(named.items(), (BLUE, ORANGE), "os", strict=False):
        table = own.table
        label = label if own.feasible else f"{label}: the nearest miss"
        x, y = table[horizontal], table[vertical]
        if f"{vertical}_low" in table:
            ax.hlines(y, table[f"{horizontal}_low"], table[f"{horizontal}_high"], colour, alpha=0.3)
            ax.vlines(x, table[f"{vertical}_low"], table[f"{vertical}_high"], colour, alpha=0.3)
        if third and own is front:
            dots = ax.scatter(x, y, s=16, c=table[third[0]], marker=marker, label=label, zorder=3)
            ax.figure.colorbar(dots, ax=ax).set_label(_in_words(third[0]), parse_math=False)
        elif third:
            ax.plot(x, y, marker, color=colour, markersize=3, fillstyle="none", label=label)
        elif own.is_held_out:
            ax.plot(x, y, marker, color=colour, markersize=3, label=label)
        else:
            ax.step(
                x,
                y,
                "-",
                where="pre",
                marker=marker,
                color=colour,
                markersize=3,
                linewidth=0.8,
                label=label,
            )
    untuned = front.untuned[horizontal], front.untuned[vertical]
    ax.plot(*untuned, "X", color="black", markersize=8, label="untuned", zorder=4)
    ax.set_ylabel(_in_words(vertical), parse_math=False)
    legend_below(ax)
    title = (
        "The trade-off, on the exact model" if front.feasible else "No values met the constraints"
    )
    return title, _in_words(horizontal)


def _in_words(metric: str) -> str:
    name, bracket, group = metric.partition("[")
    return printable(name.replace("_", " ") + bracket + group)


def _panels_of_front(front: ParetoFront) -> list[Painter]:
    return [_front] if len(front.objectives) == 2 else [_front, partial(_front, across=2)]


PANELS: Panels = {
    Tuned: lambda found: [_nearest_miss if found.limits and not found.feasible else _progress],
    ParetoFront: _panels_of_front,
}
