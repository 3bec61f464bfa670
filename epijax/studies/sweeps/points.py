"""The scenarios of a sweep on one graph, numbered from 0."""

import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from epijax.errors import InputError, warn
from epijax.model.domains import checked, unlabelled
from epijax.model.paths import RULE_SEED, Path, parse, shape_in_full, write
from epijax.model.sampled import Sampled
from epijax.model.setup import Setup
from epijax.studies.bounds import check_corners
from epijax.studies.sweeps.designs import Paired
from epijax.studies.sweeps.replicates import RESISTIVITY, Replicates

SAMPLE, REPLICATE = "sample", "replicate"


class Points:
    """Checked values for each path, on the first axis, and the dimensions along which they vary."""

    def __init__(self, setup: Setup, design: Any, replicates: Replicates | None) -> None:
        given = design.values if isinstance(design, Paired) else design
        if not isinstance(given, Mapping) or not (given or replicates):
            raise InputError(
                "grid must map parameter paths to their values, as in {'bias.factor': [0.5, 1]}."
            )
        paths = [parse(setup, text) for text in given]
        self.axes = {
            path: _axis(setup, path, values)
            for path, values in zip(paths, given.values(), strict=True)
        }
        self.replicates = replicates
        self._along = {path: SAMPLE if design is not given else str(path) for path in paths}
        self.sizes = {self._along[path]: len(axis) for path, axis in self.axes.items()}
        extremes = {}
        if replicates is not None:
            self.sizes[REPLICATE], extremes = replicates.count, replicates.extremes(setup.scenario)
        self._draws_rule = isinstance(setup.rule, Sampled)
        if replicates is not None and not (extremes or self._draws_rule):
            raise InputError(
                "Replicates would all be alike. Give resistivity, noise, seeds or a Sampled rule."
            )
        if replicates is None and self._draws_rule:
            warn("Each result is one draw of the Sampled rule. For means, add Replicates(200).")
        if RESISTIVITY in self.axes | extremes and np.any(getattr(setup.rule, "shift", 0)):
            warn("The rule's shift is added to each resistivity. Set rule.shift to 0, or sweep it.")
        if clashes := [path for path in extremes if path in self.axes]:
            raise InputError(f"{clashes[0]} is both swept and drawn by the replicates. Choose one.")
        if any(path.is_multiplier for path in paths):
            check_corners(setup, self.axes | extremes)
        self.size = math.prod(self.sizes.values())

    def swept(self, scenarios: np.ndarray) -> dict[Path, Any]:
        """Each swept path's values for these scenarios, which are on the last axis."""
        places = np.unravel_index(scenarios, tuple(self.sizes.values()))
        place = dict(zip(self.sizes, places, strict=True))
        return {
            path: np.moveaxis(axis[place[self._along[path]]], 0, -1).astype(jnp.result_type(float))
            for path, axis in self.axes.items()
        }

    def values(self, setup: Setup, scenarios: np.ndarray) -> dict[Path, Any]:
        """Those, and the drawn ones."""
        if (replicates := self.replicates) is None:
            return self.swept(scenarios)
        indices = scenarios % replicates.count
        luck = {RULE_SEED: replicates.keys(indices)[:2]} if self._draws_rule else {}
        return self.swept(scenarios) | replicates.draw(setup.scenario, indices) | luck

    def shapes(self, setup: Setup) -> dict[Path, tuple[int, ...]]:
        """The shape of one scenario's value, for each path that varies."""
        drawn = {} if self.replicates is None else self.replicates.extremes(setup.scenario)
        swept = {path: axis.shape[1:] for path, axis in self.axes.items()}
        return swept | dict.fromkeys(drawn, (setup.scenario.people,))

    def coordinates(self) -> dict[str, Any]:
        """For xarray. Rows of per-person values go by their number."""
        numbered = {name: np.arange(size) for name, size in self.sizes.items()}
        rows = {path: axis for path, axis in self.axes.items() if axis.ndim == 1}
        return numbered | {str(path): (self._along[path], axis) for path, axis in rows.items()}


def _axis(setup: Setup, path: Path, given: Any) -> np.ndarray:
    if hasattr(given, "columns") and list(given.columns) != list(setup.scenario.labels or ()):
        unlabelled(f"grid[{str(path)!r}]", given)
    axis, full = checked(str(path), given, path.domain), shape_in_full(setup, path)
    if axis.ndim == 0 or axis.size == 0 or axis.shape[1:] not in ((), full):
        table = f", or an array of shape (scenarios, {', '.join(map(str, full))})" if full else ""
        raise InputError(
            f"grid[{str(path)!r}] has shape {axis.shape}. Give a row of numbers{table}."
        )
    if not path.is_multiplier:
        write(setup, {path: axis.min(axis=0)})  # for the warning about a margin of 0
    return axis
