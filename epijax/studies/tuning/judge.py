"""Runs the real model at many values, on the same draws each time."""

from collections.abc import Mapping, Sequence

import jax.numpy as jnp
import numpy as np

from epijax.base.cores import devices
from epijax.engine.backends import lanes
from epijax.engine.cases import Keys, Values
from epijax.engine.chunks import fitting_chunk
from epijax.engine.evaluate import measure_runs, run_cases
from epijax.engine.ex_ante import Pooling
from epijax.engine.named_metrics import Metric, Summary
from epijax.model.parameters import ParameterPath, write
from epijax.model.setup import Setup

_WIDEST_ON_CPU = 128
_WIDEST_ON_GPU = 4096
_MOST_MEMBERS = 512
_LEAST_MEMBERS = 16
_DENSE_RUN = 8  # how many runs of the kernel one in plain JAX costs, roughly


class Judge:
    """Some metrics over some scenarios and draws. Each pair of the two is one *sample*.

    Attributes:
        setups: The real model of each scenario.
        keys: (2, runs) the common draws, or None if the models draw nothing.
        pooling: How the metrics follow from what is measured in each run.
        compared: The number of points that it has run so far.
    """

    def __init__(
        self, setups: Sequence[Setup], functions: Sequence[Metric], steps: int, keys: Keys
    ) -> None:
        self.setups = list(setups)
        self.steps = steps
        self.keys = keys
        self.pooling = Pooling.of(setups[0].scenario, functions)
        self.compared = 0
        self._functions = tuple(functions)
        self._runs = 1 if keys is None else keys.shape[1]
        self.expect(least_points=1, planned_points=1)

    @property
    def affordable_members(self) -> int:
        """The points in a generation: a power of two, and fewer where each takes more work.

        It depends on the model alone, so that a search is the same on every machine.
        """
        is_fast = lanes.can_run(self.setups[0]) and not Summary(self._functions).reads_history
        work = len(self.setups) * self._runs * (1 if is_fast else _DENSE_RUN)
        return 2 ** round(np.log2(max(_MOST_MEMBERS / work ** (2 / 3), _LEAST_MEMBERS)))

    def expect(self, least_points: int, planned_points: int) -> None:
        """Prepare for the calls of `table` that follow.

        Args:
            least_points: The fewest that any call has. Each chunk is then equally wide, and so all
                calls share one compiled program.
            planned_points: About how many all the calls have together, which sets the back end.
        """
        self._least_cases = least_points * self._runs
        self._planned_cases = planned_points * self._runs

    def table(self, values: Values) -> np.ndarray:
        """(figures, points, samples) at values that have the points on their last axis."""
        points = next(iter(values.values())).shape[-1]
        self.compared += points
        values = {path: value.astype(jnp.result_type(float)) for path, value in values.items()}
        total = points * self._runs

        def cases(indices: np.ndarray) -> tuple[Values, Keys]:
            point, run = np.divmod(np.minimum(indices, total - 1), self._runs)
            keys = None if self.keys is None else self.keys[:, run]
            return {path: value[..., point] for path, value in values.items()}, keys

        tables = []
        for setup in self.setups:
            width = min(_widest_chunk(setup), self._least_cases)
            table = run_cases(
                setup,
                Summary(self.pooling.figures),
                self.steps,
                cases,
                total + -total % width,
                planned=self._planned_cases,
                chunk_size=width,
            )
            tables.append(table[:, :total].reshape(-1, points, self._runs))
        return np.concatenate(tables, axis=-1, dtype=float)

    def table_at(self, values: Mapping[ParameterPath, np.ndarray]) -> np.ndarray:
        """(figures, samples) at one point, from the same program as `simulate` would run."""
        models = [write(setup, values) if values else setup for setup in self.setups]
        figures = self.pooling.figures
        tables = [measure_runs(model, figures, self.steps, keys=self.keys) for model in models]
        return np.concatenate(tables, axis=-1)[:, 0]


def _widest_chunk(setup: Setup) -> int:
    """On a CPU, several chunks keep all the cores busy."""
    if devices()[0].platform != "cpu":
        return min(fitting_chunk(setup.scenario), _WIDEST_ON_GPU)
    return min(max(fitting_chunk(setup.scenario) // 2, lanes.LANES), _WIDEST_ON_CPU)
