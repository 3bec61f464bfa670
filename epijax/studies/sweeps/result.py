"""From a job's parts to one labelled dataset, and its summary."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr

from epijax._version import __version__
from epijax.engine.cases import REPLICATE
from epijax.engine.estimate import Estimate
from epijax.engine.ex_ante import pooled
from epijax.errors import warn
from epijax.studies.sweeps.job import Columns, Job, Part

FORMAT_VERSION = 1


class Frame(NamedTuple):
    """A result without its variables.

    netCDF attributes take no None or mapping, so they are JSON. `layout` is what `assemble` needs.
    """

    coords: Mapping[Any, Any]
    attrs: dict[str, Any]


def frame(job: Job) -> Frame:
    """That of a job's result."""
    first = job.workloads[0]
    precision = "float64" if job.is_float64 else "float32"
    settings = {
        "steps": first.steps,
        "policy": None if first.setup.policy is None else _on_one_line(first.setup.policy),
        "rule": _on_one_line(first.setup.rule),
        "replicates": job.points.replicates and asdict(job.points.replicates),
        "precision": precision,
        "event_driven": [workload.is_event_driven for workload in job.workloads],
        "versions": {"epijax": __version__, "jax": jax.__version__},
    }
    layout = {
        "sizes": job.sizes,
        "per_graph": job.points.size,
        "variables": job.variables,
        "precision": precision,
        "pooled": job.pooled,
    }
    attributes: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "settings": json.dumps(settings),
        "layout": json.dumps(layout),
    }
    if job.averaging is not None:
        attributes["runs"] = job.averaging.runs
        if first.setup.is_exact:
            attributes["noise"] = job.averaging.noise
    return Frame(coords=job.points.coordinates() | job.labels, attrs=attributes)


def _on_one_line(part: object) -> str:
    return " ".join(repr(jax.device_get(part)).split())


def assemble(empty: Frame, parts: Iterable[tuple[Part, Columns]]) -> xr.Dataset:
    """Fill a `frame` with parts, in any order, and count what is not finite."""
    layout = json.loads(empty.attrs["layout"])
    sizes = layout["sizes"]
    variables = layout["variables"]
    total = math.prod(sizes.values())
    flat = {
        name: np.full((total, *own.values()), np.nan, layout["precision"])
        for name, own in variables.items()
    }
    is_filled = np.zeros(total, bool)
    for part, columns in parts:
        first = part.graph * layout["per_graph"] + part.first
        is_filled[first : first + part.size] = True
        for name, column in columns.items():
            flat[name][first : first + part.size] = column
    for name, (groups, is_gap) in layout.get("pooled", {}).items():
        by_group = np.stack([flat.pop(group) for group in groups])
        flat[name] = pooled(by_group.reshape(len(groups), -1, sizes[REPLICATE]), is_gap).ravel()
        variables = {key: own for key, own in variables.items() if key not in groups} | {name: {}}

    faults = {}
    for name, column in flat.items():
        is_finite = np.isfinite(column).reshape(total, -1).all(axis=1)
        if count := np.count_nonzero(is_filled & ~is_finite):
            faults[name] = int(count)
    if faults:
        listed = ", ".join(f"{name} in {count:,}" for name, count in faults.items())
        warn(
            f"Of {total:,} scenarios, some results are not finite: {listed}. A mean over nobody is "
            "NaN, and a completion time that is not reached is infinite."
        )
    filled = {
        name: ([*sizes, *own], flat[name].reshape([*sizes.values(), *own.values()]))
        for name, own in variables.items()
    }
    attributes = {key: value for key, value in empty.attrs.items() if key != "layout"}
    return xr.Dataset(filled, empty.coords, attributes | {"non_finite": json.dumps(faults)})


def means_over_runs(each_run: xr.Dataset) -> xr.Dataset:
    """Each variable's mean over the replicates, and then each `standard_error_<name>`."""
    means = {}
    errors = {}
    for name, variable in each_run.items():
        dimensions = [dimension for dimension in variable.dims if dimension != REPLICATE]
        estimate = Estimate.of(variable.transpose(*dimensions, REPLICATE).to_numpy())
        means[name] = dimensions, estimate.mean
        errors[f"standard_error_{name}"] = dimensions, estimate.standard_error
    return xr.Dataset(means | errors, each_run.drop_vars(REPLICATE).coords, each_run.attrs)
