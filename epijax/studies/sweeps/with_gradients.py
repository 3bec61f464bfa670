"""A sweep's cases on one graph, when each gives derivatives beside its metrics.

Each chunk gives a list of tables, all with the metrics first and the cases last. `variables` names
their rows in order.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple

import jax
import numpy as np

from epijax.engine.batch_gradients import (
    Differentiable,
    batch_gradients,
    counterfactuals_in_each,
    goes_forward,
)
from epijax.engine.cases import Keys, Values
from epijax.engine.chunks import fitting_chunk, in_turn
from epijax.engine.differences import Differences
from epijax.engine.draws import Draws, RandomSeed
from epijax.engine.estimate import Estimate
from epijax.engine.evaluate import batch_metrics
from epijax.engine.ex_ante import Pooling
from epijax.engine.gradient import Method, gradient, jacobian, unbiased_methods
from epijax.engine.named_metrics import Metric, Summary
from epijax.engine.point import Point, model_at
from epijax.engine.run_gradients import differences_in_each, scored_in_each
from epijax.engine.runner import Runner
from epijax.engine.sampling import NotFiniteError, Sampling
from epijax.engine.workload import Device, Placed, Program, Workload
from epijax.errors import InputError
from epijax.model.parameters import ParameterPath
from epijax.model.setup import Setup
from epijax.studies.sweeps.designs import Points
from epijax.studies.sweeps.gradients import own_dimensions, own_shape

Variables = dict[str, dict[str, int]]  # each with the sizes of its dimensions in one scenario

_KEPT_ARRAYS = 3  # a backward pass keeps at least so many arrays of people by cases for each step
_DRAWS_PER_REPLICATE = 2**16  # so that each has draws of its own


def derivative_names(metrics: Sequence[str], path: ParameterPath) -> list[str]:
    return [f"d_{name}_d_{path}" for name in metrics]


def error_names(names: Sequence[str]) -> list[str]:
    return [f"standard_error_{name}" for name in names]


def _own_sizes(path: ParameterPath, shape: tuple[int, ...]) -> dict[str, int]:
    return dict(zip(own_dimensions(path, len(shape)), shape, strict=True))


class WithGradients(Workload):
    """The derivatives of each case's one run: of a smooth rule, or of a replicate of `Sampled`."""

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
        self.wrt = wrt
        self._functions = functions
        self._shapes = {path: own_shape(points.setup, path, points.shapes) for path in wrt}

    def variables(self, metrics: Sequence[str]) -> Variables:
        variables: Variables = {name: {} for name in metrics}
        for path, shape in self._shapes.items():
            variables |= dict.fromkeys(derivative_names(metrics, path), _own_sizes(path, shape))
        return variables

    def _chunk(self, device: Device, setup: Setup, indices: np.ndarray) -> list[Any]:
        values, keys = self.cases(indices)
        differentiable, in_jax = self._method_on(device)
        arguments = differentiable, setup, self._functions, self.steps, in_jax, values, keys
        by_path: dict[ParameterPath, Any] = {}

        def run(moved: Values) -> jax.Array:
            return self.runner(device)(setup, moved, keys)

        if in_jax:
            table, derivatives = batch_gradients(*arguments)
            by_path = dict(zip(in_jax, derivatives, strict=True))
        else:
            table = run(values)
        for path in (path for path in self.wrt if path not in in_jax):
            by_path[path] = differences_in_each(run, setup, path, values, np.asarray(table))
        return [table, *(by_path[path] for path in self.wrt)]

    def _traced(self, device: Device, placed: Placed, values: Values, keys: Keys) -> list[Program]:
        model = placed(self.setup)
        differentiable, in_jax = self._method_on(device)
        programs = [] if in_jax == self.wrt else super()._traced(device, placed, values, keys)
        if in_jax:
            arguments = differentiable, model, self._functions, self.steps, in_jax, values, keys
            programs.append(batch_gradients.trace(*arguments))
        return programs

    def _method_on(self, device: Device) -> tuple[Differentiable, tuple[ParameterPath, ...]]:
        """What JAX differentiates there, and in which paths. The others take differences."""
        if self.setup.is_smooth:
            return batch_metrics, self.wrt
        if device.platform == "cpu":
            return counterfactuals_in_each, self.wrt
        if any(path.field == "seeds" for path in self.wrt):
            raise InputError(
                "On a GPU, a single replicate has no gradient in the seeds. Give runs in place of "
                "replicates."
            )
        arrays = (path for path, shape in self._shapes.items() if shape and not path.is_by_name)
        return scored_in_each, tuple(arrays)

    def _event_driven(self) -> None:
        return None

    def _kept_arrays(self) -> int:
        is_forward = goes_forward(list(self._shapes.values()), len(self._functions))
        return 0 if is_forward else _KEPT_ARRAYS * self.steps

    def _is_plain(self) -> bool:
        return False


class Averaging(NamedTuple):
    """The mean whose derivatives are wanted."""

    noise: float  # which an exact model is given, or else that of the random one
    runs: int  # for each case
    random_seed: RandomSeed

    def noisy(self, setup: Setup) -> Setup:
        """The model whose mean it is."""
        return setup.with_noise(self.noise) if setup.is_exact else setup


class WithGradientsOfMeans(Workload):
    """At each case, the mean over some runs and its unbiased derivatives, all with their errors.

    An exact model is given threshold noise for that, and its own figures come first. The cases run
    one at a time, and `chunk_size` limits how many of their runs make a batch.
    """

    def __init__(
        self,
        points: Points,
        functions: tuple[Metric, ...],
        steps: int,
        wrt: tuple[ParameterPath, ...],
        averaging: Averaging,
        chunk_size: int | None,
    ) -> None:
        super().__init__(points.setup, Summary(functions), steps, points, points.size, chunk_size=1)
        self.wrt = wrt
        self.averaging = averaging
        self._points = points
        self._widest = chunk_size or fitting_chunk(points.setup.scenario)
        self._pooling = Pooling.of(points.setup.scenario, functions)
        model = averaging.noisy(points.setup)
        self._shapes = {path: own_shape(model, path, points.shapes) for path in wrt}

    def variables(self, metrics: Sequence[str]) -> Variables:
        exact = metrics if self.setup.is_exact else []
        means = [f"smooth_{name}" for name in exact] or list(metrics)
        variables: Variables = {name: {} for name in (*exact, *means, *error_names(means))}
        for path, shape in self._shapes.items():
            names = derivative_names(metrics, path)
            variables |= dict.fromkeys([*names, *error_names(names)], _own_sizes(path, shape))
        return variables

    def _chunk(self, device: Device, setup: Setup, indices: np.ndarray) -> list[np.ndarray]:
        values, _ = self._points(indices)
        exact = [np.asarray(self.runner(device)(setup, values, None))] if setup.is_exact else []
        point = Point.of_case(self.averaging.noisy(setup), values)
        # All points of the design have the same draws, so their differences are paired.
        draws = Draws(self.averaging.random_seed, setup.rule)
        if self._points.replicates is not None:
            draws.taken = int(indices[0]) % self._points.row_length * _DRAWS_PER_REPLICATE

        table = self._figures(device, model_at(point), draws)
        mean = Estimate.of(self._pooling.samples(table))
        derivatives = self._derivatives(
            device, point, self._pooling.linearised(table), np.isfinite(mean.mean), draws
        )
        tables = [
            part[..., None]
            for estimate in (mean, *derivatives)
            for part in (estimate.mean, estimate.standard_error)
        ]
        return [*exact, *tables]

    def _figures(self, device: Device, model: Setup, draws: Draws) -> np.ndarray:
        """(figures, runs) on the next draws."""
        runs = self.averaging.runs
        runner = self._runner_of_means(device, model)
        keys = draws.take(runs)

        def chunk(indices: np.ndarray) -> jax.Array:
            return runner(model, {}, keys[:, indices])

        width = min(runs, self._widest)
        return in_turn(chunk, range(runs), width, advance=lambda _: None).astype(float)

    def _derivatives(
        self,
        device: Device,
        point: Point,
        functions: tuple[Metric, ...],
        is_finite: np.ndarray,
        draws: Draws,
    ) -> list[Estimate]:
        """For each path. They are NaN for a metric that has no mean here."""
        results = {
            path: np.full((2, len(functions), *shape), np.nan)
            for path, shape in self._shapes.items()
        }
        functions = tuple(compress(functions, is_finite))
        for method, paths in self._methods(device, point, functions):
            runs_per_key = method.RUNS_PER_KEY if isinstance(method, Differences) else 1
            sampling = Sampling(
                draws, self.averaging.runs * runs_per_key, progress=False, widest=self._widest
            )
            all_runs = dict.fromkeys(paths, 0.0)
            with suppress(NotFiniteError):
                derivatives = gradient(
                    point, functions, self.steps, all_runs, method=method, sampling=sampling
                )
                for path, (estimate, bias) in derivatives.items():
                    error = np.hypot(estimate.standard_error, bias)
                    results[path][:, is_finite] = estimate.mean, error
        return [Estimate(mean=mean, standard_error=error) for mean, error in results.values()]

    def _methods(
        self, device: Device, point: Point, functions: tuple[Metric, ...]
    ) -> list[tuple[Method, list[ParameterPath]]]:
        return unbiased_methods(
            point,
            functions,
            self.steps,
            self.wrt if functions else (),
            self.averaging.noise,
            follows_counterfactuals=device.platform == "cpu",
        )

    def _traced(self, device: Device, placed: Placed, values: Values, keys: Keys) -> list[Program]:
        """Here the width is that of a batch of runs. Differences only run the plain program."""
        width = jax.tree.leaves((values, keys))[0].shape[-1]
        batch = placed(np.zeros((2, width), np.uint32))
        point = Point.of_case(self.averaging.noisy(self.setup), self._points(np.arange(1))[0])
        model = model_at(point)
        functions = self._pooling.figures
        programs = super()._traced(device, placed, values, None) if self.setup.is_exact else []
        programs.append(self._runner_of_means(device, model).traced(placed(model), {}, batch))
        for method, paths in self._methods(device, point, functions):
            if not isinstance(method, Differences):
                changes = {path: np.zeros(self._shapes[path], np.float32) for path in paths}
                operands = *placed((changes, point)), functions, self.steps, placed(method), batch
                programs.append(jacobian.trace(*operands))
        return programs

    def _runner_of_means(self, device: Device, model: Setup) -> Runner:
        summary = Summary(self._pooling.figures)
        total = self.total * self.averaging.runs
        return Runner.of(model, summary, self.steps, total, platform=device.platform)

    def _event_driven(self) -> None:
        return None

    def _kept_arrays(self) -> int:
        return _KEPT_ARRAYS * self.steps
