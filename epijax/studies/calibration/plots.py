"""Each check of a fit, the fitted bias, and the power of a survey."""

from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from epijax.base.plotting import BLUE, GREY, ORANGE, Painter, Panels, legend, looks, name_rows
from epijax.model.parameters import split_group
from epijax.studies.calibration.inference import NOT_IDENTIFIED
from epijax.studies.calibration.power import Power, series_in_words
from epijax.studies.calibration.result import Calibration
from epijax.studies.calibration.take_up import (
    COMMUNITY,
    EVERYONE,
    GROUP,
    final_rows,
    publishable,
    publishable_exposure,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _curves(ax: "Axes", found: Calibration, kind: str = GROUP) -> tuple[str, str]:
    table = publishable(found.take_up).query("not held_out")
    kind = kind if (table["kind"] == kind).any() else EVERYONE
    table, handles = table[table["kind"] == kind], {}
    for (name, rows), (colour, marker) in zip(
        table.groupby("name", sort=False), looks(), strict=False
    ):
        times = found.start + rows["step"]
        ax.fill_between(times, rows["low"], rows["high"], color=colour, alpha=0.15, lw=0)
        (simulated,) = ax.plot(times, rows["simulated"], color=colour)
        (observed,) = ax.plot(times, rows["observed"], marker, color=colour, markersize=4)
        handles[name] = simulated, observed
    ax.set(ylabel="adoption", ylim=(0, None))
    ax.locator_params(axis="x", integer=True)
    ax.ticklabel_format(axis="x", useOffset=False)
    legend(ax, handles.items())
    title = "Observed (marks) and simulated (band: 95% of runs)"
    return title, found._unknowns.survey.time_unit


def _communities(ax: "Axes", found: Calibration) -> tuple[str, str]:
    table, handles = final_rows(found.take_up[found.take_up["kind"] == COMMUNITY]), {}
    for is_held, rows in table.groupby("held_out"):
        name, colour = ("held out", ORANGE) if is_held else ("fitted", BLUE)
        ax.vlines(rows["observed"], rows["low"], rows["high"], color=colour, alpha=0.3)
        (handles[name],) = ax.plot(rows["observed"], rows["simulated"], "o", color=colour, ms=4)
    ends = table[["observed", "low", "high"]].to_numpy()
    ax.plot(*[[ends.min(), ends.max()]] * 2, color=GREY, linewidth=0.8)
    ax.set_ylabel("simulated (95% of runs)")
    if len(handles) > 1:
        legend(ax, handles.items(), beside=True)
    return "Final take-up in each community", "observed"


def _factors(ax: "Axes", found: Calibration) -> tuple[str, str]:
    table = found.table[found.table.index.str.startswith("bias.factor")]
    ends = np.clip(table[["low", "high"]].to_numpy(), 0.005, 200)
    for row, (estimate, status) in enumerate(zip(table["estimate"], table["status"], strict=True)):
        colour, style = (GREY, "--") if status == NOT_IDENTIFIED else (BLUE, "-")
        ax.plot(ends[row], [row, row], style, [estimate], [row], "o", color=colour)
        ax.text(0.011, row - 0.05, status, fontsize=8, color=colour, va="bottom")
    shared = found.scenario.groups[0] if len(found.scenario.groups) == 1 else "all named groups"
    groups = [split_group(name)[1] or shared for name in table.index]
    name_rows(ax, groups or ["not fitted"], rule=1)
    ax.set(xscale="log", xlim=(0.01, 100))
    ax.set_xticks([0.01, 0.1, 1, 10, 100], ["0.01", "0.1", "1", "10", "100"])
    return "The bias, with its 95% interval", "factor (1 is fair)"


def _exposure(ax: "Axes", found: Any) -> tuple[str, str]:
    table, handles = cast(pd.DataFrame, publishable_exposure(found.exposure)), {}
    bands = sorted(set(table["share"]), key=lambda band: float(band.removeprefix("to ")))
    has_times = found.method == "likelihood"
    for rose, rows in table.groupby(table["rose"] | (not has_times)):
        name, colour = ("exposure just rose", BLUE) if rose else ("exposure did not rise", ORANGE)
        places = np.array([*map(bands.index, rows["share"])]) + has_times * (0.1 if rose else -0.1)
        ax.vlines(places, rows["low"], rows["high"], color=colour, alpha=0.3, linewidth=6)
        ax.plot(places, rows["expected"], "_", color=colour)
        (handles[name],) = ax.plot(places, rows["observed"], "o", color=colour, ms=4)
    ax.set_xticks(range(len(bands)), [band.replace("to", "up to") for band in bands], fontsize=8)
    ax.set(ylabel="adoption at the next step" if has_times else "final adoption")
    ax.set_ylim(0, 1.25 * table[["observed", "high"]].max(axis=None) or 1)  # room for the legend
    legend(ax, handles.items() if has_times else ())
    return (
        "Observed (dots) and expected (bars: 95%)",
        f"share of {'adopters' if has_times else 'seeds'} heard",
    )


def _placebos(ax: "Axes", found: Any) -> tuple[str, str]:
    gains, handles = found.placebos.groupby("survey")["gain"], {}
    looks = {"placebo": "placebos, with times shuffled", "simulated": "simulated without influence"}
    for (kind, name), colour in zip(looks.items(), (ORANGE, GREY), strict=True):
        some = np.sort(gains.get_group(kind))
        (handles[name],) = ax.plot(
            some, np.linspace(1, 0, len(some), endpoint=False), "o-", color=colour, ms=3
        )
    handles["the real survey"] = ax.axvline(gains.get_group("observed").iloc[0], color=BLUE)
    ax.set(ylabel="part with at least this score", ylim=(0, 1.03))
    legend(ax, handles.items())
    return "Influence beside its placebos", "score for influence"


def painters_of(found: Calibration) -> dict[str, Painter]:
    """Those that this fit has, by name."""
    has_groups = GROUP in set(publishable(found.take_up)["kind"])
    exposure = publishable_exposure(found.exposure)
    possible: dict[str, Any] = {
        "group": _curves,
        "time": has_groups and partial(_curves, kind=EVERYONE),
        "community": _communities,
        "exposure": exposure is not None and len(exposure) and _exposure,
        "placebo": found.placebos is not None and _placebos,
        "bias": _factors,
    }
    return {name: painter for name, painter in possible.items() if painter}


def _power(ax: "Axes", found: Power) -> tuple[str, str]:
    handles = {}
    for (key, rows), (colour, marker) in zip(found.series().items(), looks(), strict=False):
        ax.vlines(rows["communities"], rows["low"], rows["high"], color=colour, alpha=0.4)
        (handles[series_in_words(key)],) = ax.plot(
            rows["communities"], rows["power"], marker=marker, color=colour
        )
    ax.axhline(found.target, color=GREY, linestyle="--", linewidth=0.8)
    sizes = found.table["communities"].unique()
    ax.set(xscale="log", ylabel="power", ylim=(0, 1.03))
    ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
    ax.minorticks_off()
    legend(ax, handles.items())
    return f"The chance of detecting a factor of {found.factor:g}", "communities"


PANELS: Panels = {
    Calibration: lambda found: [*painters_of(found).values()],
    Power: lambda _: [_power],
}
