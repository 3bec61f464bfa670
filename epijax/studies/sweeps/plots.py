"""One variable of a sweep, as a line or a map."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from epijax.base.plotting import BLUE, Panels
from epijax.base.text import printable
from epijax.engine.cases import REPLICATE
from epijax.errors import InputError, listing
from epijax.studies.sweeps.designs import SAMPLE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import Collection


def _dataset(ax: "Axes", result: xr.Dataset) -> tuple[str, str]:
    """Its first variable, with the standard errors if it has them."""
    if not len(result):
        raise InputError("The sweep holds no variable. Select one, as in result['adoption'].")
    name = next(iter(result))
    return _variable(ax, result[name], result.get(f"standard_error_{name}"))


def _variable(
    ax: "Axes", variable: xr.DataArray, errors: xr.DataArray | None = None
) -> tuple[str, str]:
    """Draw a histogram, a line or a map, and give its title and the label of its x axis."""
    name = printable(str(variable.name))
    variable = variable.squeeze(drop=True)
    variable = variable.where(np.isfinite(variable))
    title = ""
    if lost := int(variable.isnull().sum()):
        title = f"{lost:,} of {variable.size:,} results are not finite, and not drawn. "
    if variable.dims == (REPLICATE,):
        ax.hist(variable.dropna(REPLICATE), bins="auto", color=BLUE)
        ax.set_ylabel("replicates")
        return title or f"{variable.size:,} replicates", name

    if variable.ndim == 0:
        reach = None if errors is None else 1.96 * errors.item()
        ax.barh(0, variable.item(), xerr=reach, color=BLUE)
        ax.set(yticks=[], ylim=(-2, 2))
        return title or "The sweep's one scenario", name

    has_replicates = REPLICATE in variable.dims
    if has_replicates:
        title += f"The mean of {variable.sizes[REPLICATE]:,} replicates"
    mean = variable.mean(REPLICATE, skipna=False) if has_replicates else variable
    paths = _varying_paths(mean, name)
    across = _axis(ax.xaxis, mean[paths[0]])
    if len(paths) == 2:
        shades = _map(ax, mean, across, up=_axis(ax.yaxis, mean[paths[1]]))
        ax.figure.colorbar(shades, ax=ax).set_label(name, parse_math=False)
        ax.set_ylabel(printable(paths[1]), parse_math=False)
        return title, paths[0]

    order = np.argsort(across)
    is_line = SAMPLE not in mean.dims and mean[paths[0]].dtype.kind == "f"
    ax.plot(across[order], mean[order], "o-" if is_line else "o", color=BLUE, markersize=3)
    if has_replicates:
        low, high = variable.quantile([0.025, 0.975], REPLICATE, skipna=False)
        ax.vlines(across, low, high, color=BLUE, alpha=0.3)
        title += ", and the middle 95%"
    elif errors is not None:
        reach = 1.96 * errors.squeeze(drop=True)
        ax.vlines(across, mean - reach, mean + reach, color=BLUE, alpha=0.5)
        title += "Means, with 95% intervals"
    ax.set_ylabel(name, parse_math=False)
    return title, paths[0]


def _varying_paths(variable: xr.DataArray, name: str) -> list[str]:
    """The one or two coordinates to plot against."""
    is_paired = SAMPLE in variable.dims
    if is_paired:
        others = [path for path in variable.coords if path != SAMPLE]
        paths = [str(path) for path in others if variable[path].dims == (SAMPLE,)]
    else:
        paths = [str(dimension) for dimension in variable.dims]
    if not 1 <= len(paths) <= 2 or (is_paired and variable.ndim > 1):
        raise InputError(
            f"{name} varies along {listing(paths)}. Keep one or two, with .sel, .mean or "
            ".drop_vars."
        )
    return paths


def _map(ax: "Axes", variable: xr.DataArray, across: np.ndarray, up: np.ndarray) -> "Collection":
    """Dots for a paired design, and cells for a grid."""
    if SAMPLE in variable.dims:
        return ax.scatter(across, up, c=variable, cmap="viridis")
    columns = np.argsort(across)
    rows = np.argsort(up)
    edges = _edges(across[columns], ax.get_xscale()), _edges(up[rows], ax.get_yscale())
    return ax.pcolormesh(*edges, variable[columns, rows].T, cmap="viridis")


def _axis(axis: Any, values: xr.DataArray) -> np.ndarray:
    """Where the values stand: names side by side, and a geometric row on a log scale."""
    if values.dtype.kind not in "fiu":
        names = [printable(str(value)) for value in values.to_numpy()]
        axis.set_ticks(range(len(names)), names, parse_math=False)
        return np.arange(len(names))
    row = np.sort(values.to_numpy())
    if len(row) > 2 and row[0] > 0 and np.allclose(row[1:] / row[:-1], row[1] / row[0], rtol=1e-3):
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    return values.to_numpy()


def _edges(centres: np.ndarray, scale: str) -> np.ndarray:
    even = np.log(centres) if scale == "log" else centres.astype(float)
    padded = np.pad(even, 1, "reflect", reflect_type="odd")
    edges = (padded[1:] + padded[:-1]) / 2
    return np.exp(edges) if scale == "log" else edges


PANELS: Panels = {xr.Dataset: lambda _: [_dataset], xr.DataArray: lambda _: [_variable]}
