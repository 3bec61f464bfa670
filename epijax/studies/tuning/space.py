"""The numbers that a search may move, as one vector within bounds.

Weights, factors and multipliers move in logarithms, and other numbers in a plain unit. A *position*
is a (numbers,) vector in those coordinates, and several make a (points, numbers) array.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from epijax.engine.cases import Values
from epijax.model.parameters import ParameterPath, read
from epijax.model.setup import Setup
from epijax.studies.tuning.ranges import (
    Product,
    Range,
    is_scale,
    rounded,
    usual_range,
    valid_part,
)

_LINEAR_UNIT = 0.2  # so that one learning rate suits logarithms and numbers in [0, 1]


class _Block(NamedTuple):
    """The numbers of one path."""

    path: ParameterPath
    shape: tuple[int, ...]
    columns: slice
    is_logarithmic: bool

    def to_position(self, value: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(value) if self.is_logarithmic else np.divide(value, _LINEAR_UNIT)


class Space:
    """The positions at which some paths are valid in each of some models.

    Args:
        setups: Concrete models, which have the same values at these paths.
        paths: What may move.
        ranges: For any of them, the least and the greatest value in place of the usual ones. That
            of a field which is not among the paths holds for what its multipliers make of it.
        including: Values that the usual ranges must hold, besides the present ones.

    Attributes:
        present: The position of the models as they are, or the nearest within the ranges.
        holds_present: Whether the ranges hold the models' own values.
        low: The least position; `high` is the greatest. Both may be infinite.
    """

    def __init__(
        self,
        setups: Sequence[Setup],
        paths: Sequence[ParameterPath],
        ranges: Mapping[ParameterPath, Range] = {},
        including: Mapping[ParameterPath, Any] = {},
    ) -> None:
        self.paths = tuple(paths)
        # A field that moves by itself has a range of its own, which its multipliers may leave.
        field_ranges = {path: ends for path, ends in ranges.items() if path not in paths}
        self.present_values = {path: np.asarray(read(setups[0], path), float) for path in paths}
        self._blocks = []
        self._ranges = {}
        self.size = 0
        for path, value in self.present_values.items():
            low, high = usual_range(setups, path, field_ranges)
            held = np.append(value, including.get(path, []))
            usual = min(low, held.min()), max(high, held.max())
            self._ranges[path] = valid_part(setups, path, ranges[path]) if path in ranges else usual
            columns = slice(self.size, self.size + value.size)
            is_logarithmic = is_scale(path) and self._ranges[path][0] > 0
            self._blocks.append(_Block(path, value.shape, columns, is_logarithmic))
            self.size += value.size
        self.low, self.high = (
            self.position({path: ends[side] for path, ends in self._ranges.items()})
            for side in (0, 1)
        )
        self.present = self.clipped(self.position(self.present_values))
        self.holds_present = bool((self.present == self.position(self.present_values)).all())
        fields = dict.fromkeys(path.whole for path in paths if path.is_multiplier)
        self._products = [
            Product(setup, whole, self._ranges, field_ranges)
            for setup in setups
            for whole in fields
        ]

    def range_of(self, path: ParameterPath) -> Range:
        """The least and the greatest value that is tried."""
        low, high = self._ranges[path]
        return float(low), float(high)

    def position(self, values: Mapping[ParameterPath, Any]) -> np.ndarray:
        """(numbers,) for one value at each path."""
        parts = (
            np.broadcast_to(own.to_position(values[own.path]), own.shape) for own in self._blocks
        )
        return np.concatenate([part.ravel() for part in parts])

    def clipped(self, positions: np.ndarray) -> np.ndarray:
        """The nearest positions within `low` and `high`."""
        return np.clip(positions, self.low, self.high)

    def reach(self) -> tuple[np.ndarray, np.ndarray]:
        """Finite bounds for a first look around. They are the real ones wherever those exist."""
        distance = 2 * np.maximum(np.abs(self.present), 0.5 / _LINEAR_UNIT)
        low = np.where(np.isfinite(self.low), self.low, self.present - distance)
        high = np.where(np.isfinite(self.high), self.high, self.present + distance)
        return low, high

    def smooth_values(self, positions: Any, xp: Any = np) -> Values:
        """At (..., numbers) positions, without rounding or checks. `xp` may be `jax.numpy`."""
        values = {}
        for block in self._blocks:
            own = positions[..., block.columns]
            own = xp.exp(own) if block.is_logarithmic else own * _LINEAR_UNIT
            values[block.path] = own.T.reshape(block.shape + positions.shape[:-1])
        return values

    def values(self, positions: np.ndarray) -> Values:
        """The values that are judged at (points, numbers) positions: rounded, and valid."""
        smooth = self.smooth_values(positions)
        return self.valid({path: rounded(value) for path, value in smooth.items()})

    def valid(self, values: Values) -> Values:
        """The nearest values that every model takes."""
        values = {path: np.clip(value, *self._ranges[path]) for path, value in values.items()}
        for product in self._products:
            values |= product.limited(values)
        return values
