"""Whether a smooth rule of ours says the same as the mean of the exact runs that it stands for."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from epijax.engine.cases import Cases
from epijax.engine.differences import around, step_size
from epijax.engine.draws import Draws
from epijax.engine.estimate import Estimate
from epijax.engine.evaluate import evaluate
from epijax.engine.named_metrics import Metric
from epijax.engine.point import ByPath, Point, model_at
from epijax.errors import warn
from epijax.model.parameters import ParameterPath
from epijax.model.setup import Setup, kind_of

_MOST_POINTS = 9
_MOST_RUNS = 128
_LEAST_RUNS = 16
_EFFORT = 3e8  # runs times steps times (people + ties / 8), which is a few seconds at the most
# A miss counts if it is beyond three standard errors, and beyond this part of the larger figure.
TOLERANCE_OF_VALUES = 0.1
_TOLERANCE_OF_CHANGES = 0.25
# Of a metric's value, or of 1 if that is more: rounding, and what runs that all agree may hide.
_NEGLIGIBLE = 1e-5
_UNSEEN = 0.01


def disagrees(
    smooth: np.ndarray, exact: Estimate, tolerance: float, level: np.ndarray
) -> np.ndarray:
    """Whether smooth figures miss the exact ones, for metrics whose values are at this level."""
    larger = np.maximum(np.abs(smooth), np.abs(exact.mean))
    negligible = np.where(exact.standard_error > 0, _NEGLIGIBLE, _UNSEEN) * np.maximum(
        np.abs(level), 1
    )
    with np.errstate(invalid="ignore"):
        allowed = np.maximum(tolerance * larger, negligible) + 3 * exact.standard_error
        return np.abs(smooth - exact.mean) > allowed


def warn_of_disagreement(
    setup: Setup,
    metrics: Mapping[str, Metric],
    steps: int,
    cases: Cases = lambda _: ({}, None),
    total: int = 1,
    wrt: Sequence[ParameterPath] = (),
) -> None:
    """Compare the values, and the changes along each path, at a few of so many cases.

    It warns of the first disagreement in each figure. Only a smooth rule of ours is checked, as any
    other is a model in its own right.
    """
    random = setup.relaxed_from()
    if random is None:
        return
    scenario = setup.scenario
    models_per_point = 1 + 2 * len(wrt)
    work_per_run = max(steps, 1) * (scenario.people + scenario.ties / 8)
    affordable = int(_EFFORT / work_per_run / models_per_point)
    count = min(total, _MOST_POINTS, max(affordable // _MOST_RUNS, 1))
    keys = Draws(0).take(int(np.clip(affordable // count, _LEAST_RUNS, _MOST_RUNS)))
    noise = float(np.mean(random.rule.temperature))  # type: ignore[attr-defined]
    check = _Check(metrics=metrics, steps=steps, keys=keys, wrt=wrt, noise=noise)

    misses: dict[str, str] = {}
    for index in np.linspace(0, total - 1, count).round().astype(int):
        values, _ = cases(np.array([index]))
        point = Point.of_case(setup, values)
        for name, smooth, exact in check.misses(point):
            facts = f"{name} is {smooth:.3g}{_place(point.values)}, but {on_exact_model(exact)}"
            misses.setdefault(name, facts)
    if misses:
        warn(disagreement(setup, "; ".join(misses.values())))


class _Check(NamedTuple):
    """What is compared at each point, and on which draws."""

    metrics: Mapping[str, Metric]
    steps: int
    keys: np.ndarray
    wrt: Sequence[ParameterPath]
    noise: float

    def misses(self, point: Point) -> Iterator[tuple[str, float, Estimate]]:
        """Each figure that is off: its name, and what the smooth and the exact model make it."""
        names = list(self.metrics)
        level, runs = self._both(point, {})
        exact = Estimate.of(runs)
        for row in np.flatnonzero(disagrees(level, exact, TOLERANCE_OF_VALUES, level)):
            yield names[row], level[row], exact[row]

        for path in self.wrt:
            value = np.asarray(point.value(path), float)
            ends = around(point, path, step_size(path, value, self.noise))
            width = float(np.mean(ends[1] - ends[0]))
            if path.field == "seeds" or width == 0:  # exact runs have nothing in between
                continue
            smooth_low, low = self._both(point, {path: ends[0] - value})
            smooth_high, high = self._both(point, {path: ends[1] - value})
            with np.errstate(invalid="ignore"):
                rise = smooth_high - smooth_low
                exact_rise = high - low
            is_off = disagrees(rise, Estimate.of(exact_rise), _TOLERANCE_OF_CHANGES, level)
            slope = Estimate.of(exact_rise / width)
            for row in np.flatnonzero(is_off):
                yield f"the derivative of {names[row]} in {path}", rise[row] / width, slope[row]

    def _both(self, point: Point, changes: ByPath) -> tuple[np.ndarray, np.ndarray]:
        """(metrics,) under the smooth rule, and (metrics, runs) on the exact model."""
        functions = tuple(self.metrics.values())
        smooth = model_at(point, changes)
        exact = evaluate(smooth.relaxed_from() or smooth, functions, self.steps, keys=self.keys)
        return evaluate(smooth, functions, self.steps).mean[:, 0], np.asarray(exact.samples)[:, 0]


def on_exact_model(exact: Estimate) -> str:
    """One figure with its error, for the facts of a `disagreement`."""
    return f"{exact.mean:.3g} ± {exact.standard_error:.2g} on the exact model"


def disagreement(setup: Setup, facts: str) -> str:
    """The words in which every study says it."""
    return (
        f"The exact model disagrees with {kind_of(setup.rule).__name__}, under which {facts}. "
        "Leave out the smooth rule, or give Sampled."
    )


def _place(values: ByPath) -> str:
    numbers = [f"{path} = {value:.4g}" for path, value in values.items() if np.ndim(value) == 0]
    return f" at {', '.join(numbers)}" if numbers else ""
