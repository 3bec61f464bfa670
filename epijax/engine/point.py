"""The place at which a model is differentiated."""

from typing import Any, NamedTuple

import jax

from epijax.base.pytree import in_current_precision
from epijax.model.parameters import ParameterPath, in_writing_order, read, write
from epijax.model.setup import Setup

ByPath = dict[ParameterPath, Any]  # one number or array for each path, which may be traced


class Point(NamedTuple):
    """A model, and values that are yet to be set in it.

    They are kept apart since a multiplier, once it is applied, can no longer be moved.
    """

    setup: Setup
    values: ByPath

    @classmethod
    def of_case(cls, setup: Setup, values: ByPath) -> "Point":
        """From values that hold one case on their last axis."""
        return cls(setup, {path: value[..., 0] for path, value in values.items()})

    def value(self, path: ParameterPath) -> jax.Array:
        """The number or the array at a path."""
        if path in self.values:
            return self.values[path]
        if path.is_multiplier or path.whole not in self.values:
            return read(self.setup, path)
        return read(write(self.setup, {path.whole: self.values[path.whole]}), path)

    def without(self, path: ParameterPath) -> "Point":
        """With the model's own value at this path."""
        others = {other: value for other, value in self.values.items() if other != path}
        return self._replace(values=others)


@jax.jit
def model_at(point: Point, changes: ByPath | None = None) -> Setup:
    """The model with its values set, after any changes are added to them.

    Nothing is checked, as a step may end a rounding error past the end of its range.
    """
    point = in_current_precision(point)
    # In turn, or a group's factor would hide that of all groups.
    for path in in_writing_order(changes or {}):
        moved = point.value(path) + (changes or {})[path]
        point = point._replace(values=point.values | {path: moved})
    return write(point.setup, point.values)
