"""Former names for `evaluate`, `runner`, `draws` and `estimate`, until their callers have moved."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from epijax.base.cores import devices
from epijax.engine import runner
from epijax.engine.cases import Cases
from epijax.engine.draws import run_keys as common_draws
from epijax.engine.estimate import Estimate
from epijax.engine.evaluate import batch_metrics, evaluate, run_cases
from epijax.engine.named_metrics import Metric, Summary
from epijax.model.noise import takes_uniforms
from epijax.model.parameters import ParameterPath
from epijax.model.setup import Setup

__all__ = ["Summary", "batch_metrics", "common_draws"]


@dataclass(frozen=True)
class Runner(runner.Runner):
    """`runner.Runner`, with `run_cases` as a method."""

    def over(self, setup: Setup, cases: Cases, total: int, progress: bool = False) -> Any:
        planned = 2**40 if self.on_lanes else None
        return run_cases(
            setup, self.summary, self.steps, cases, total, planned=planned, progress=progress
        )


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
) -> Any:
    """The samples of `evaluate`."""
    return evaluate(setup, functions, steps, vary=values, keys=keys, progress=progress).samples


def mean_and_error(values: np.ndarray) -> tuple[Any, Any]:
    """The two numbers of an `Estimate`."""
    estimate = Estimate.of(values)
    return estimate.mean, estimate.standard_error
