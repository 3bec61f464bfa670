"""One batch of cases at a time, in dense JAX or on the kernel with 32 lanes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import jax
import numpy as np

from epijax.base.cores import devices
from epijax.engine.backends import lanes
from epijax.engine.backends.dense import measure_batch
from epijax.engine.cases import Keys, Values
from epijax.model.parameters import ParameterPath
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.model.simulate import Run

# A hashable function that gives a pytree of arrays. It is taken to read only a run's totals
# (`final_adoption`, `spend` and `waiting`), unless its attribute `reads_history` is true.
RunSummary = Callable[[Scenario, Run], Any]


def reads_history(summary: RunSummary) -> bool:
    """Whether a summary needs every step of a run, which only the dense back end keeps."""
    return getattr(summary, "reads_history", False)


@partial(jax.jit, static_argnums=(1, 2, 5))
def dense_batch(
    setup: Setup,
    summary: RunSummary,
    steps: int,
    values: dict[ParameterPath, jax.Array],
    keys: jax.Array | None,
    in_bits: bool = False,
) -> Any:
    """The summary of each case, on the back end that runs every model on every device."""
    can_stop = setup.settles and not reads_history(summary)
    summaries, _ = measure_batch(
        setup, values, steps, summary, draws=keys, until_still=can_stop, in_bits=in_bits
    )
    return summaries


@dataclass(frozen=True)
class Runner:
    """The back end for batches of one model, chosen once for all of them by `Runner.of`.

    `run_cases` makes its own. Hold one only to run many small batches with the least overhead.

    Attributes:
        on_lanes: Whether batches run on the kernel with 32 lanes, and not in dense JAX.
        in_bits: Whether dense JAX packs adoption into bits, which is faster on an accelerator.
    """

    summary: RunSummary
    steps: int
    on_lanes: bool = False
    in_bits: bool = False

    @classmethod
    def of(
        cls,
        setup: Setup,
        summary: RunSummary,
        steps: int,
        total: int,
        vary: Mapping[ParameterPath, np.ndarray | None] = {},
        *,
        platform: str | None = None,
    ) -> Self:
        """Choose the back end.

        Args:
            setup: A concrete model. Those of the batches may differ from it in any numbers but
                their seeds.
            summary: What is kept of each run.
            steps: The length of each run.
            total: The number of cases in all the batches together.
            vary: The values that the batches will give to paths, or None for values that are not
                known yet. Only seeds matter, as a kernel needs them to be 0 or 1.
            platform: That of the device; by default, of the first.
        """
        if (platform or devices()[0].platform) != "cpu":
            return cls(summary=summary, steps=steps, in_bits=_stays_whole(setup, vary))
        on_lanes = (
            lanes.is_worthwhile(setup, steps, total)
            and lanes.can_run(setup)
            and not reads_history(summary)
            and _stays_whole(setup, vary)
        )
        return cls(summary=summary, steps=steps, on_lanes=on_lanes)

    def __call__(self, setup: Setup, values: Values, keys: Keys) -> Any:
        """The summaries of one batch, with its cases on the last axis."""
        if self.on_lanes:
            return lanes.measure_lanes(setup, values, self.steps, self.summary, keys)
        return dense_batch(setup, self.summary, self.steps, values, keys, self.in_bits)

    def traced(self, setup: Setup, values: Values, keys: Keys) -> jax.stages.Traced:
        """The dense program, for arguments that may be abstract."""
        return dense_batch.trace(setup, self.summary, self.steps, values, keys, self.in_bits)


def _stays_whole(setup: Setup, vary: Mapping[ParameterPath, np.ndarray | None]) -> bool:
    """Whether everyone's adoption is sure to be 0 or 1, at every step of every case."""
    seeds = [values for path, values in vary.items() if path.field == "seeds"]
    seeds.append(np.asarray(setup.scenario.seeds))
    return lanes.has_whole_adoption(setup) and all(
        values is not None and (values == (values > 0)).all() for values in seeds
    )
