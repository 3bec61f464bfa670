"""The scenarios of a sweep: every combination of the values given for some parameter paths."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from epijax.errors import InputError
from epijax.model.domains import checked, unlabelled
from epijax.model.paths import Path, parse, shape_in_full, write
from epijax.model.setup import Setup


class Grid:
    """Checked values for each path, with the position along that path on the first axis."""

    def __init__(self, setup: Setup, given: Mapping[str, Any]) -> None:
        if not isinstance(given, Mapping) or not given:
            raise InputError(
                "grid must map parameter paths to their values, as in {'bias.factor': [0.5, 1]}."
            )
        paths = [parse(setup, text) for text in given]
        self.axes = {
            path: _axis(setup, path, values)
            for path, values in zip(paths, given.values(), strict=True)
        }
        self.shape = tuple(len(axis) for axis in self.axes.values())
        self.size = math.prod(self.shape)
        if any(path.is_multiplier for path in paths):
            check_corners(setup, self.axes)

    def values(self, scenarios: np.ndarray) -> dict[Path, np.ndarray]:
        """Each path's values for these flat indices, with the scenarios last."""
        positions = np.unravel_index(scenarios, self.shape)
        return {
            path: np.moveaxis(axis[position], 0, -1).astype(jnp.result_type(float))
            for (path, axis), position in zip(self.axes.items(), positions, strict=True)
        }


def check_corners(setup: Setup, axes: Mapping[Path, np.ndarray]) -> None:
    """Multipliers can take a valid value out of range, which no traced run would notice."""
    for for_values, for_multipliers in itertools.product((np.min, np.max), repeat=2):
        corner = {
            path: (for_multipliers if path.is_multiplier else for_values)(axis, axis=0)
            for path, axis in axes.items()
        }
        try:
            write(setup, corner)
        except InputError as error:
            raise InputError(f"With these multipliers, {error}") from None


def checked_ranges(setup: Setup, given: Mapping[str, Any]) -> dict[Path, np.ndarray]:
    """A valid (low, high) for each of some paths."""
    ranges = {}
    for text, ends in given.items():
        path = parse(setup, text)
        ranges[path] = checked(f"The range of {path}", ends, path.domain, lambda _: "at one end")
        if ranges[path].shape != (2,) or ranges[path][0] >= ranges[path][1]:
            raise InputError(f"The range of {path} is {ends!r}. Give (low, high), with low < high.")
    check_corners(setup, ranges)
    return ranges


def _axis(setup: Setup, path: Path, given: Any) -> np.ndarray:
    if hasattr(given, "columns") and list(given.columns) != list(setup.scenario.labels or ()):
        unlabelled(f"grid[{str(path)!r}]", given)
    axis, full = checked(str(path), given, path.domain), shape_in_full(setup, path)
    if axis.ndim == 0 or axis.size == 0 or axis.shape[1:] not in ((), full):
        table = f", or an array of shape (scenarios, {', '.join(map(str, full))})" if full else ""
        raise InputError(
            f"grid[{str(path)!r}] has shape {axis.shape}. Give a row of numbers{table}."
        )
    write(setup, {path: axis.min(axis=0)})  # for the warning about a margin of 0
    return axis
