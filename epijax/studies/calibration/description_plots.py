"""The four panels of a survey's description."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from epijax.base.plotting import BLUE, GREY, Panels, legend, looks
from epijax.studies.calibration.description import (
    ADOPTER_CLASSES,
    THRESHOLD_CLASSES,
    UNKNOWN,
    Description,
)
from epijax.studies.calibration.take_up import EVERYONE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED = 6  # groups. More are drawn alike, as their colours would repeat
_LARGEST_MARK = 300  # in square points


def _over_time(
    ax: "Axes", described: Description, *, column: str, title: str, label: str
) -> tuple[str, str]:
    by_group = dict(iter(described.table.groupby("group", sort=False)))
    everyone = by_group.pop(EVERYONE)
    handles = {}
    (handles[EVERYONE],) = ax.plot(everyone["time"], everyone[column], color="black", zorder=3)
    for (name, rows), (colour, marker) in zip(by_group.items(), looks(), strict=False):
        style: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 3}
        if len(by_group) > _MOST_NAMED:
            name, style = f"each of {len(by_group):,} groups", {"color": GREY, "alpha": 0.6}
        (handles[name],) = ax.plot(rows["time"], rows[column], linewidth=1, **style)
    ax.set(ylabel=label, ylim=(0, None))
    _whole_times(ax)
    legend(ax, handles.items())
    return title, "time"


def _thresholds(ax: "Axes", described: Description) -> tuple[str, str]:
    adopters = described.people.dropna(subset="threshold")
    counts = adopters.groupby(["time", adopters["threshold"].round(2)]).size().reset_index(name="n")
    areas = _LARGEST_MARK * counts["n"] / max(counts["n"].max(), 10)
    marks = ax.scatter(counts["time"], counts["threshold"], areas, BLUE, alpha=0.4, linewidths=0)
    (mean,) = ax.plot(adopters.groupby("time")["threshold"].mean(), color="black")
    ax.set(ylabel="exposure at adoption", ylim=(-0.06, 1.25), yticks=np.linspace(0, 1, 6))
    _whole_times(ax)
    legend(ax, [("adopters (area: how many)", marks), ("mean", mean)])
    return "Observed thresholds", "time of adoption"


def _classes(ax: "Axes", described: Description) -> tuple[str, str]:
    everyone = described.classes[described.classes["group"] == EVERYONE]
    below = np.zeros(len(ADOPTER_CLASSES))
    handles = {}
    for name, depth in zip(THRESHOLD_CLASSES, (0.2, 0.45, 0.7, 1), strict=True):
        parts = everyone[name].to_numpy()
        bars = ax.bar(ADOPTER_CLASSES, parts, bottom=below, color=BLUE, alpha=depth)
        handles[f"{name} threshold"] = bars
        below = below + parts
    if UNKNOWN in everyone:
        parts = everyone[UNKNOWN].to_numpy()
        handles[f"{UNKNOWN} threshold"] = ax.bar(ADOPTER_CLASSES, parts, bottom=below, color=GREY)
        below = below + parts
    ax.set(ylabel="part of all the people", ylim=(0, 1.4 * below.max() or 1))  # room for the legend
    legend(ax, reversed(handles.items()))
    return "Classes of adopters", ""


def _whole_times(ax: "Axes") -> None:
    ax.locator_params(axis="x", integer=True)
    ax.ticklabel_format(axis="x", useOffset=False)


PANELS: Panels = {
    Description: lambda _: [
        partial(_over_time, column="adoption", title="Adoption", label="part who have adopted"),
        partial(
            _over_time, column="hazard", title="Hazard", label="part of those at risk who adopt"
        ),
        _thresholds,
        _classes,
    ]
}
