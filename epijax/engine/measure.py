"""Measure many runs, on the back end that suits them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax import metrics
from epijax.base.checks import whole_number
from epijax.base.cores import device_memory, devices, keep_scratch_memory, usable_cores
from epijax.engine.backends import lanes
from epijax.engine.backends.dense import measure_batch
from epijax.engine.chunks import fitting_chunk, in_chunks, planned_chunk
from epijax.engine.named_metrics import Metric, evaluate, is_built_in, measure
from epijax.engine.replicates import Replicates
from epijax.model.noise import is_random, takes_uniforms
from epijax.model.parameters import ParameterPath
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.model.simulate import Run

# Less work than this takes less time than loading Numba.
_LEAST_TIE_VISITS = 2e8


@dataclass(frozen=True)
class Summary:
    """Metrics as one function of a run, which equals its twin and so compiles once."""

    functions: tuple[Metric, ...]

    def __call__(self, scenario: Scenario, run: Run) -> jax.Array:
        return evaluate(self.functions, scenario, run)

    @property
    def reads_history(self) -> bool:
        return metrics.lqr_objective in self.functions or not all(map(is_built_in, self.functions))


@partial(jax.jit, static_argnums=(1, 2, 5))
def dense_batch(
    setup: Setup, summary: Any, steps: int, values: Any, draws: Any, in_bits: bool = False
) -> Any:
    """A summary of each run, for values and draws that have the scenarios last."""
    can_stop = setup.settles and not getattr(summary, "reads_history", False)
    return measure_batch(
        setup, values, steps, summary, draws=draws, until_still=can_stop, in_bits=in_bits
    )[0]


def batch_metrics(
    setup: Setup,
    functions: tuple[Metric, ...],
    steps: int,
    values: dict[ParameterPath, jax.Array],
    draws: jax.Array | None = None,
) -> jax.Array:
    """(metrics, scenarios) in JAX, which may be traced."""
    return dense_batch(setup, Summary(functions), steps, values, draws)


class Runner(NamedTuple):
    """Runs batches of one concrete model, on the back end that suits all the work."""

    summary: Any
    steps: int
    on_lanes: bool
    in_bits: bool

    @classmethod
    def of(
        cls,
        setup: Setup,
        summary: Callable[[Scenario, Run], Any],
        steps: int,
        total: int,
        values: Mapping[ParameterPath, Any] = {},
        *,
        platform: str | None = None,
        has_numba: bool = False,
    ) -> "Runner":
        """For `total` runs, with any of these `values`. `summary` is hashable, and is taken to read
        only a run's totals, unless it says that it `reads_history`."""
        scenario, is_cpu = setup.scenario, (platform or devices()[0].platform) == "cpu"
        seeds = [np.asarray(one) for path, one in values.items() if path.field == "seeds"]
        is_whole = lanes.has_whole_adoption(setup) and not any(
            (one != (one > 0)).any() for one in (np.asarray(scenario.seeds), *seeds)
        )
        is_worth_it = (
            has_numba or total * steps * (scenario.ties + scenario.people) >= _LEAST_TIE_VISITS
        )
        can_run = lanes.can_run(setup) and not getattr(summary, "reads_history", False)
        on_lanes = is_cpu and is_whole and is_worth_it and can_run and 2 * total >= lanes.LANES
        return cls(summary, steps, on_lanes, is_whole and not is_cpu)

    def __call__(self, setup: Setup, values: Any, draws: Any) -> Any:
        if not self.on_lanes:
            return dense_batch(setup, self.summary, self.steps, values, draws, self.in_bits)
        size = jax.tree.leaves((values, draws))[0].shape[-1]
        if size % lanes.LANES == 0:
            return lanes.measure_lanes(setup, values, self.steps, self.summary, draws)
        padded = np.minimum(np.arange(size + -size % lanes.LANES), size - 1)
        found = self(
            setup, *jax.tree.map(lambda one: np.asarray(one)[..., padded], (values, draws))
        )
        return jax.tree.map(lambda one: np.asarray(one)[..., :size], found)

    def lowered(self, setup: Setup, values: Any, draws: Any) -> Any:
        """Its program in JAX, for arguments that may be abstract."""
        return dense_batch.lower(setup, self.summary, self.steps, values, draws, self.in_bits)

    def over(
        self,
        setup: Setup,
        arguments: Callable[[np.ndarray], tuple[Any, Any]],
        total: int,
        progress: bool = False,
    ) -> Any:
        """The summaries of all runs, whose values and draws `arguments` gives by their indices."""
        size = max(fitting_chunk(setup.scenario), lanes.LANES * self.on_lanes)
        if (memory := device_memory(devices()[0])) and total > size:
            size = planned_chunk(
                lambda width: [self.lowered(setup, *widened(arguments(np.arange(1)), width))],
                memory,
            )
        keep_scratch_memory()
        threads = usable_cores() if self.on_lanes else 1
        return in_chunks(lambda some: self(setup, *arguments(some)), total, size, progress, threads)


def widened(arguments: Any, width: int) -> Any:
    """Abstract arrays like these, with so many scenarios."""
    return jax.tree.map(
        lambda one: jax.ShapeDtypeStruct((*one.shape[:-1], width), jnp.result_type(one)), arguments
    )


def common_draws(setup: Setup, runs: Any, random_seed: Any) -> np.ndarray | None:
    """(2, runs) the keys that `Replicates` gives a random rule; None for any other rule."""
    runs = whole_number("runs", runs, 2)
    if not is_random(setup.rule):
        return None
    return Replicates(runs, random_seed=random_seed).keys(np.arange(runs))[:2]


def fresh_draws(setup: Setup, rows: int, runs: int, generator: np.random.Generator) -> np.ndarray:
    """(2, runs) keys; or on a CPU (rows, people, runs) uniforms, if the rule draws no more."""
    if takes_uniforms(setup.rule) and devices()[0].platform == "cpu":
        return generator.random((rows, setup.scenario.people, runs), np.float32)
    return generator.integers(2**32, size=(2, runs), dtype=np.uint32)


def measure_all(
    setup: Setup,
    functions: tuple[Metric, ...],
    steps: int,
    keys: np.ndarray | None,
    values: Mapping[ParameterPath, Any] = {},
    progress: bool = False,
) -> np.ndarray:
    """(metrics, scenarios, runs), with every scenario in every world.

    Without `values` there is one scenario, and without `keys` one run.
    """
    if keys is None and not values:
        return np.asarray(measure(setup, functions, steps), float)[:, None, None]
    values = jax.device_get(values)
    count = next((value.shape[-1] for value in values.values()), 1)
    runs = 1 if keys is None else keys.shape[1]

    def arguments(some: np.ndarray) -> tuple[Any, Any]:
        varied = {path: value[..., some // runs] for path, value in values.items()}
        return varied, None if keys is None else keys[:, some % runs]

    runner = Runner.of(setup, Summary(functions), steps, count * runs, values)
    return (
        runner.over(setup, arguments, count * runs, progress).astype(float).reshape(-1, count, runs)
    )


def mean_and_error(values: np.ndarray) -> tuple[Any, Any]:
    """The mean over the runs on the last axis, and its standard error, which is 0 for one run."""
    with np.errstate(invalid="ignore"):
        return values.mean(axis=-1), values.std(axis=-1) / max(values.shape[-1] - 1, 1) ** 0.5
