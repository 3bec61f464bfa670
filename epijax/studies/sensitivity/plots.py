"""A plot for each kind of sensitivity result."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from epijax.base.plotting import BLUE, GREY, ORANGE, Panels, name_rows, short
from epijax.base.text import element_name, printable
from epijax.studies.sensitivity.attribution import Attribution
from epijax.studies.sensitivity.derivatives import Sensitivities, Sensitivity
from epijax.studies.sensitivity.global_indices import GlobalSensitivity
from epijax.studies.sensitivity.tipping import Tipping

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 12
_SAMPLING = ("expected", "sampled")


def _bars(ax: "Axes", names: list[str], values: Any, whiskers: Any, trusted: Any) -> None:
    bars = ax.barh(range(len(names)), values, xerr=whiskers, color=BLUE)
    for bar, is_trusted in zip(bars, np.broadcast_to(trusted, len(names)), strict=True):
        if not is_trusted:
            bar.set(facecolor=GREY, hatch="//", edgecolor="white")
    name_rows(ax, names)


def _derivatives(ax: "Axes", found: Sensitivity) -> tuple[str, str]:
    rows = found.largest(max(_MOST_BARS // len(found.checks), 1))
    checks = found.checks.loc[rows["parameter"]]
    # Elasticities share a unit, but say nothing where the metric or the parameter is 0.
    is_relative = found.value != 0 and (rows["value"] != 0).all()
    scale = rows["value"] / found.value if is_relative else 1
    whiskers = 1.96 * (rows["standard_error"] * scale).abs().fillna(0)
    names = _names(rows)
    is_sampled = checks["method"].isin(_SAMPLING).to_numpy()
    _bars(ax, names, rows["derivative"] * scale, whiskers * is_sampled, checks["trusted"])
    title = f"The largest sensitivities ({found.method}){_doubt(found.trusted)}"
    return title, f"{'elasticity' if is_relative else 'derivative'} of {found.metric}"


def _jacobian(ax: "Axes", found: Sensitivities) -> tuple[str, str]:
    """A cell for each metric and number. Its colour is relative to the metric's largest."""
    table = found.table
    table["name"] = _names(table)
    derivatives = table.pivot_table("derivative", "name", "metric", sort=False, dropna=False)
    derivatives = derivatives[list(found)]
    relative = derivatives / derivatives.abs().max().replace(0, 1)
    paths = table.groupby("name", sort=False)["parameter"].first()
    by_size = relative.abs().max(axis=1).sort_values(ascending=False, kind="stable")
    largest = by_size.groupby(paths).head(max(_MOST_BARS // paths.nunique(), 1)).index
    names = [name for name in paths.index if name in largest]

    ax.imshow(relative.loc[names], cmap="RdBu", vmin=-2, vmax=2, aspect="auto")
    errors = table.set_index(["name", "metric"])["standard_error"]
    for column, (metric, own) in enumerate(found.items()):
        for row, name in enumerate(names):
            checks = own.checks.loc[paths[name]]
            text = f"{derivatives.loc[name, metric]:.3g}"
            if checks["method"] in _SAMPLING:
                text += f" ± {1.96 * errors[name, metric]:.2g}"
            ax.text(column, row, text, ha="center", va="center", fontsize=8)
            if not checks["trusted"]:
                cell = [column - 0.5, column + 0.5], row - 0.5, row + 0.5
                ax.fill_between(
                    *cell, facecolor="none", edgecolor=GREY, hatch="//", linewidth=0, alpha=0.5
                )
    ax.set_yticks(range(len(names)), [short(name) for name in names], parse_math=False)
    ax.set_xticks(range(len(found)), [short(name) for name in found], parse_math=False)
    return f"Derivatives, with 95% intervals{_doubt(found.trusted)}", "metric"


def _names(rows: pd.DataFrame) -> list[str]:
    pairs = zip(rows["parameter"], rows["element"], strict=True)
    return [f"{path} {element_name(element)}".strip() for path, element in pairs]


def _attribution(ax: "Axes", found: Attribution) -> tuple[str, str]:
    rows = found.largest(_MOST_BARS)
    names = [element_name(name) for name in rows.index]
    _bars(ax, names, rows["part"], 1.96 * rows["standard_error"].fillna(0), found.trusted)
    title = f"By {found.by}: effect {found.effect:+.4g}{_doubt(found.trusted)}"
    return title, f"part of the effect of bias on {found.metric}"


def _doubt(trusted: bool) -> str:
    return "" if trusted else "; hatched: not trusted"


def _indices(ax: "Axes", found: GlobalSensitivity) -> tuple[str, str]:
    table, is_sobol = found.table, found.method == "sobol"
    name_rows(ax, list(table.index))
    if found.constant:
        return f"{found.metric} is constant over these ranges", ""
    columns = ["total", "first_order"] if is_sobol else ["mean_absolute"]
    height = 0.8 / len(columns)
    for index, (column, colour) in enumerate(zip(columns, (BLUE, ORANGE), strict=False)):
        places = np.arange(len(table)) + (index + 0.5) * height - 0.4
        whiskers = table[f"{column}_high"] - table[column]
        label = column.replace("_", " ")
        ax.barh(places, table[column], height, xerr=whiskers, color=colour, label=label)
    ax.legend(frameon=False)
    label = "share of the variance of" if is_sobol else "change per whole range in"
    return f"{found.method.title()}, from {found.runs:,} runs", f"{label} {found.metric}"


def _tipping(ax: "Axes", found: Tipping) -> tuple[str, str]:
    ax.plot(found.curve.index, found.curve, color=BLUE)
    largest: pd.DataFrame = found.largest(5)
    for at, before, after, people in largest[["at", "before", "after", "people"]].to_numpy():
        ax.plot([at, at], [before, after], color=ORANGE, linewidth=3, marker="o", markersize=4)
        middle = at, (before + after) / 2
        ax.annotate(f"{people:,.0f}", middle, xytext=(6, 0), textcoords="offset points")
    ax.set_ylabel(printable(found.metric), parse_math=False)
    return f"{len(found.table):,} tipping point(s); the largest, with their people", found.path


PANELS: Panels = {
    Sensitivity: lambda _: [_derivatives],
    Sensitivities: lambda _: [_jacobian],
    Attribution: lambda _: [_attribution],
    GlobalSensitivity: lambda _: [_indices],
    Tipping: lambda _: [_tipping],
}
