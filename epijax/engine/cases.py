"""The cases of a study: for each index, values to set in the model and the key of a run."""

import math
from collections.abc import Callable, Mapping

import jax.numpy as jnp
import numpy as np

from epijax.engine.replicates import SEEDS, Replicates
from epijax.model.parameters import ParameterPath
from epijax.model.setup import Setup

# The cases are on the last axis of each value, and of the (2, cases) keys.
Values = dict[ParameterPath, np.ndarray]
Keys = np.ndarray | None
# From a row of indices. It must be a pure function, as several threads call it in any order.
Cases = Callable[[np.ndarray], tuple[Values, Keys]]

RUN, REPLICATE = "run", "replicate"


class Grid:
    """`Cases` that are every combination of some dimensions, of which the last varies fastest.

    Unlike a plain function, it shows what neighbouring cases share, which the event-driven back
    end needs to know.

    Args:
        setup: The model whose cases these are.
        axes: Each path's values, with the points on the first axis.
        along: The dimension of each path. Paths on the same one vary together.
        runs: What makes a last dimension, if anything: (2, runs) keys, or `Replicates`.
    """

    def __init__(
        self,
        setup: Setup,
        axes: Mapping[ParameterPath, np.ndarray],
        along: Mapping[ParameterPath, str],
        runs: np.ndarray | Replicates | None,
    ) -> None:
        self.setup = setup
        self.axes = dict(axes)
        self.along = dict(along)
        self.replicates = runs if isinstance(runs, Replicates) else None
        self._keys = None if isinstance(runs, Replicates) else runs
        self._needs_keys = setup.is_random
        self.sizes = {along[path]: len(axis) for path, axis in axes.items()}
        if self.replicates is not None:
            self.sizes[REPLICATE] = self.replicates.count
        if self._keys is not None:
            self.sizes[RUN] = self._keys.shape[1]
        self.size = math.prod(self.sizes.values())

    def __call__(self, indices: np.ndarray) -> tuple[Values, Keys]:
        values = self.swept(indices)
        runs = indices % self.row_length
        if self.replicates is not None:
            highest = self.setup.resistivity_range.high
            values |= self.replicates.draw(self.setup.scenario, runs, highest)
        keys = self.keys(runs)
        if not values and keys is None:  # the cases are all alike, but a batch needs its size
            values = {SEEDS: np.tile(np.asarray(self.setup.scenario.seeds)[:, None], len(indices))}
        return values, keys

    def keys(self, runs: np.ndarray) -> Keys:
        """The keys that the rule gets at these places in a row, if it gets any."""
        if self.replicates is None:
            return None if self._keys is None else self._keys[:, runs]
        return self.replicates.keys(runs)[:2] if self._needs_keys else None

    @property
    def row_length(self) -> int:
        """The size of the last dimension."""
        return [1, *self.sizes.values()][-1]

    @property
    def innermost(self) -> dict[ParameterPath, np.ndarray]:
        """The axes that vary along the last dimension."""
        last = [*self.sizes][-1]
        return {path: axis for path, axis in self.axes.items() if self.along[path] == last}

    def swept(self, indices: np.ndarray) -> Values:
        """The axes' values in these cases, without what the replicates draw."""
        return self._values(self.axes, indices)

    def shared_by_row(self, index: int) -> Values:
        """The values in one case of the axes that are not `innermost`."""
        innermost = self.innermost
        outer = {path: axis for path, axis in self.axes.items() if path not in innermost}
        return self._values(outer, index)

    def _values(self, axes: Values, indices: np.ndarray | int) -> Values:
        if not axes:
            return {}
        places = np.unravel_index(indices, tuple(self.sizes.values()))
        place_on = dict(zip(self.sizes, places, strict=True))
        precision = jnp.result_type(float)
        return {
            path: np.moveaxis(axis, 0, -1)[..., place_on[self.along[path]]].astype(precision)
            for path, axis in axes.items()
        }
