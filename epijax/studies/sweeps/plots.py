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


def _dataset(ax: "Axes", found: xr.Dataset) -> tuple[str, str]:
    if len(found) != 1:
        raise InputError(f"The sweep holds {listing(found)}. Plot one, as in result['adoption'].")
    return _variable(ax, found[next(iter(found))])


def _variable(ax: "Axes", found: xr.DataArray) -> tuple[str, str]:
    name, title, spread = printable(str(found.name)), "", None
    found = found.squeeze(drop=True)
    found = found.where(np.isfinite(found))
    if lost := int(found.isnull().sum()):
        title = f"{lost:,} of {found.size:,} results are not finite, and not drawn. "
    if found.dims == (REPLICATE,):
        ax.hist(found.dropna(REPLICATE), bins="auto", color=BLUE)
        ax.set_ylabel("replicates")
        return title or f"{found.size:,} replicates", name
    if REPLICATE in found.dims:
        title += f"The mean of {found.sizes[REPLICATE]:,} replicates"
        spread, found = found, found.mean(REPLICATE, skipna=False)
    sampled = [one for one in found.coords if one != SAMPLE and found[one].dims == (SAMPLE,)]
    axes = sampled if SAMPLE in found.dims else found.dims
    if not 1 <= len(axes) <= 2 or (SAMPLE in found.dims and found.ndim > 1):
        raise InputError(
            f"{name} varies along {listing(axes)}. Keep one or two, with .sel, .mean or .drop_vars."
        )
    across, *up = (
        _axis(axis, found[one]) for axis, one in zip((ax.xaxis, ax.yaxis), axes, strict=False)
    )
    if not up:
        order = np.argsort(across)
        is_line = SAMPLE not in found.dims and found[axes[0]].dtype.kind == "f"
        ax.plot(across[order], found[order], "o-" if is_line else "o", color=BLUE, markersize=3)
        if spread is not None:
            low, high = spread.quantile([0.025, 0.975], REPLICATE, skipna=False)
            ax.vlines(across, low, high, color=BLUE, alpha=0.3)
            title += ", and the middle 95%"
        ax.set_ylabel(name, parse_math=False)
        return title, str(axes[0])
    if SAMPLE in found.dims:
        shades: Any = ax.scatter(across, up[0], c=found, cmap="viridis")
    else:
        columns, rows = np.argsort(across), np.argsort(up[0])
        edges = _edges(across[columns], ax.get_xscale()), _edges(up[0][rows], ax.get_yscale())
        shades = ax.pcolormesh(*edges, found[columns, rows].T, cmap="viridis")
    ax.figure.colorbar(shades, ax=ax).set_label(name, parse_math=False)
    ax.set_ylabel(printable(str(axes[1])), parse_math=False)
    return title, str(axes[0])


def _axis(axis: Any, values: xr.DataArray) -> np.ndarray:
    """Where the values stand: names side by side, and a geometric row on a log scale."""
    if values.dtype.kind not in "fiu":
        names = [printable(str(one)) for one in values.to_numpy()]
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
