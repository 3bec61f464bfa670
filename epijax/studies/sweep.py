"""Metrics, and their gradients, over a grid of parameter values."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from epijax._version import __version__
from epijax.errors import InputError
from epijax.model.domains import DOMAINS, whole_number
from epijax.model.paths import Path, in_writing_order, parse_all, read
from epijax.model.policies import Policy
from epijax.model.rules import Exact, Rule, Sigmoid
from epijax.model.scenario import PER_TIE, Scenario
from epijax.model.setup import Setup, make_setup
from epijax.studies.chunks import batch_metrics, fitting_chunk, in_chunks
from epijax.studies.grid import Grid
from epijax.studies.measures import Metric, Metrics, find_metrics


def sweep(
    scenario: Scenario,
    grid: Mapping[str, Any],
    *,
    policy: Policy | None = None,
    rule: Rule | None = None,
    steps: int = 20,
    metrics: Metrics = ("adoption", "cost"),
    gradients: bool | str | Sequence[str] = False,
    chunk_size: int | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Run every combination of the values in `grid`.

    Args:
        grid: Parameter paths (see `set_parameters`), each with a row of numbers. A per-person path
            also takes a (scenarios, people) array.
        metrics: Names, functions of (scenario, run), or a mapping from names to either.
        gradients: True for derivatives in the swept paths, or the paths to take them in.
        chunk_size: Scenarios per compiled call. Lower it if memory runs short.
        progress: Whether a long sweep shows a bar.

    `policy`, `rule` and `steps` are those of `simulate`.

    Returns:
        One dimension per path and one variable per metric. Derivatives are named
        `d_<metric>_d_<path>`. Under the exact rule they come from `Sigmoid()`, whose values stand
        beside the exact ones as `smooth_<metric>`: where the two differ, distrust the derivative.

    >>> import epijax as ej
    >>> grid = ej.sweep(ej.datasets.electric_cars(), {"bias.factor": [0.5, 1]}, policy=ej.LQR())
    >>> bool(grid["cost"].sel({"bias.factor": 0.5}) > grid["cost"].sel({"bias.factor": 1}))
    True
    """
    setup, steps = make_setup(scenario, policy, rule), whole_number("steps", steps, 0)
    points, named = Grid(setup, grid), find_metrics(scenario, metrics)
    if clashes := [name for name in named if name in grid]:
        raise InputError(f"{clashes[0]!r} names both a metric and a path. Rename the metric.")
    size = (
        fitting_chunk(scenario) if chunk_size is None else whole_number("chunk_size", chunk_size, 1)
    )
    functions, dimensions = tuple(named.values()), [str(path) for path in points.axes]

    def over_grid(chunk: Callable[[dict[Path, np.ndarray]], Any]) -> Any:
        found = in_chunks(lambda some: chunk(points.values(some)), points.size, size, progress)
        return jax.tree.map(lambda flat: flat.reshape(*flat.shape[:-1], *points.shape), found)

    def variables(prefix: str, table: np.ndarray) -> dict[str, Any]:
        return {prefix + name: (dimensions, row) for name, row in zip(named, table, strict=True)}

    is_exact = isinstance(setup.rule, Exact)
    smooth = setup._replace(rule=Sigmoid()) if is_exact else setup
    wrt = parse_all(smooth, dimensions if gradients is True else gradients or ())
    found: dict[str, Any] = {}
    if is_exact or not wrt:
        found |= variables("", over_grid(partial(batch_metrics, setup, functions, steps)))
    if wrt:
        values, slopes = over_grid(partial(_gradients, smooth, functions, steps, wrt))
        found |= variables("smooth_" if is_exact else "", values)
        for path, slope in zip(wrt, slopes, strict=True):
            own = _own_dimensions(path, slope.ndim - 1 - len(dimensions))
            for name, row in zip(named, slope, strict=True):
                found[f"d_{name}_d_{path}"] = xr.Variable([*own, *dimensions], row).transpose(
                    *dimensions, ...
                )

    dataset = xr.Dataset(found, _coordinates(points), _attributes(setup, steps))
    return _label(dataset, scenario)


@partial(jax.jit, static_argnums=(1, 2, 3))
def _gradients(
    setup: Setup,
    functions: tuple[Metric, ...],
    steps: int,
    wrt: tuple[Path, ...],
    values: dict[Path, jax.Array],
) -> tuple[jax.Array, list[jax.Array]]:
    """The values, and for each path the (metrics, ..., scenarios) derivatives."""
    size = next(iter(values.values())).shape[-1]

    def present(path: Path, varied: dict[Path, jax.Array]) -> jax.Array:
        if path in varied:
            return varied[path]
        if path.is_multiplier or (shared := Path(path.field, None)) not in varied:
            value = read(setup, path)
            return jnp.broadcast_to(value[..., None], (*value.shape, size))
        # One group's bias follows that of all groups, in its value and its derivative.
        whole = varied[shared]
        return whole if whole.ndim == 1 else whole[setup.scenario.groups.index(str(path.group))]

    def measured(changes: list[jax.Array]) -> jax.Array:
        varied, change = dict(values), dict(zip(wrt, changes, strict=True))
        for path in in_writing_order(wrt):
            varied[path] = present(path, varied) + change[path]
        return batch_metrics(setup, functions, steps, varied)

    # Scenarios do not interact, so one backward pass gives each its own gradient.
    table, pull_back = jax.vjp(measured, [jnp.zeros_like(present(path, values)) for path in wrt])
    selectors = jnp.broadcast_to(jnp.eye(len(table))[:, :, None], (len(table), *table.shape))
    return table, jax.lax.map(lambda selector: pull_back(selector)[0], selectors)


def _own_dimensions(path: Path, count: int) -> list[str]:
    """Names for the axes of a parameter that is itself an array."""
    if count and path.field in PER_TIE:
        return ["tie"]
    if count and path.field.startswith("bias."):
        return ["group"]
    if count and path.field.split(".")[0] in ("policy", "rule") and path.field not in DOMAINS:
        return [f"{path}_{axis}" for axis in range(count)]
    return ["step", "person"][2 - count :]


def _coordinates(points: Grid) -> dict[str, np.ndarray]:
    return {
        str(path): axis if axis.ndim == 1 else np.arange(len(axis))
        for path, axis in points.axes.items()
    }


def _label(dataset: xr.Dataset, scenario: Scenario) -> xr.Dataset:
    if "group" in dataset.dims:
        dataset = dataset.assign_coords(group=list(scenario.groups))
    if "person" in dataset.dims and (labels := scenario.labels) is not None:
        # netCDF stores numbers or text, but not tuples or a mixture.
        numbered = all(isinstance(label, int | np.integer) for label in labels)
        dataset = dataset.assign_coords(person=list(labels if numbered else map(str, labels)))
    return dataset


def _attributes(setup: Setup, steps: int) -> dict[str, Any]:
    """netCDF attributes take no None or mapping, so the settings are JSON."""
    settings = {
        "steps": steps,
        "policy": None if setup.policy is None else " ".join(repr(setup.policy).split()),
        "rule": " ".join(repr(setup.rule).split()),
        "precision": str(jnp.result_type(float)),
        "versions": {"epijax": __version__, "jax": jax.__version__},
    }
    return {"format_version": 1, "settings": json.dumps(settings)}
