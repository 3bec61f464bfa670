"""A sweep's cases on one graph, when each gives derivatives beside its metrics."""

from collections.abc import Callable

import jax

from epijax.engine.cases import Keys, Values
from epijax.engine.gradient import batch_gradients, goes_forward
from epijax.engine.named_metrics import Metric, Summary
from epijax.engine.workload import Device, Workload
from epijax.model.parameters import ParameterPath
from epijax.model.setup import Setup
from epijax.studies.sweeps.designs import Points
from epijax.studies.sweeps.gradients import own_shape

_KEPT_ARRAYS = 3  # a backward pass keeps at least so many arrays of people by cases for each step


def differentiated(setup: Setup) -> Setup:
    """The model whose derivatives a sweep gives: the smooth form of one that moves in jumps."""
    return setup.relaxed() if setup.is_exact else setup


class WithGradients(Workload):
    """Each chunk gives a list of tables, all with the metrics first and the cases last.

    They are the exact values if the rule is exact, the values of the `differentiated` model, and
    its derivatives in each path.

    Attributes:
        shapes: For each path in `wrt`, the shape of one metric's derivative in one case.
    """

    def __init__(
        self,
        points: Points,
        functions: tuple[Metric, ...],
        steps: int,
        wrt: tuple[ParameterPath, ...],
        chunk_size: int | None,
    ) -> None:
        summary = Summary(functions)
        super().__init__(points.setup, summary, steps, points, points.size, chunk_size=chunk_size)
        self._functions = functions
        self._wrt = wrt
        model = differentiated(points.setup)
        self.shapes = {path: own_shape(model, path, points.shapes) for path in wrt}

    def _batch(self, device: Device, setup: Setup, values: Values, keys: Keys) -> list[jax.Array]:
        exact = [super()._batch(device, setup, values, keys)] if setup.is_exact else []
        table, derivatives = batch_gradients(
            differentiated(setup), self._functions, self.steps, self._wrt, values, keys
        )
        return [*exact, table, *derivatives]

    def _lowered(
        self, device: Device, placed: Callable[[Setup], Setup], values: Values, keys: Keys
    ) -> list[jax.stages.Lowered]:
        exact = super()._lowered(device, placed, values, keys) if self.setup.is_exact else []
        model = placed(differentiated(self.setup))
        program = batch_gradients.lower(model, self._functions, self.steps, self._wrt, values, keys)
        return [*exact, program]

    def _event_driven(self) -> None:
        return None

    def _kept_arrays(self) -> int:
        is_forward = goes_forward(list(self.shapes.values()), len(self._functions))
        return 0 if is_forward else _KEPT_ARRAYS * self.steps

    def _is_plain(self) -> bool:
        return False
