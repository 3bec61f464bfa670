"""Many thresholds or seeds on one network, without a policy, on the event-driven kernels."""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epijax import metrics
from epijax.engine.backends.lanes import LANES
from epijax.engine.cases import Cases, Grid
from epijax.engine.named_metrics import Metric, Summary, split_metric
from epijax.engine.replicates import RESISTIVITY, SEEDS, Replicates
from epijax.engine.runner import RunSummary
from epijax.model.credibility import tie_shares
from epijax.model.parameters import ParameterPath, write
from epijax.model.people import REST
from epijax.model.rules import Exact
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup

# Less work than this takes less time than loading Numba.
_LEAST_TIE_VISITS = 1e9
_COUNTED = metrics.adoption, metrics.adoption_gap, metrics.worst_adoption, metrics.cost


def if_suited(setup: Setup, summary: RunSummary, steps: int, cases: Cases) -> "EventDriven | None":
    """The back end for these cases, if its kernels can run them and would be worth loading."""
    if not (isinstance(cases, Grid) and isinstance(summary, Summary)):
        return None
    if _is_worthwhile(setup, steps, cases) and can_run(setup, summary) and _can_vary(setup, cases):
        return EventDriven(setup, cases, summary.functions, steps)
    return None


def can_run(setup: Setup, summary: Summary) -> bool:
    """Whether the kernels have this model, and counts of adopters give these metrics."""
    return (
        setup.policy is None
        and type(setup.rule) is Exact
        and jnp.result_type(float) == jnp.float32
        and all(split_metric(function)[0] in _COUNTED for function in summary.functions)
    )


def _is_worthwhile(setup: Setup, steps: int, grid: Grid) -> bool:
    tie_visits = grid.size * steps * (setup.scenario.ties + setup.scenario.people)
    # A shorter row would not repay laying out its network.
    return grid.row_length >= LANES and tie_visits >= _LEAST_TIE_VISITS


def _can_vary(setup: Setup, grid: Grid) -> bool:
    """Whether seeds are 0 or 1, and a row's cases differ only in people's thresholds and seeds."""
    seeds = np.asarray(grid.axes.get(SEEDS, setup.scenario.seeds))
    in_row = grid.innermost
    return bool(
        all(path in (RESISTIVITY, SEEDS) and axis.ndim == 2 for path, axis in in_row.items())
        and (seeds == (seeds > 0)).all()
        and not any(path.field == "seeds" and path.group for path in grid.axes)
        # The kernels share their list of those who adopt unprompted.
        and (RESISTIVITY not in in_row or grid.least(RESISTIVITY) > 0)
        and (SEEDS not in in_row or in_row[SEEDS].any(axis=1).all())
    )


class EventDriven:
    """Runs the cases of a grid, a row at a time. Several threads may share it."""

    def __init__(self, setup: Setup, grid: Grid, functions: tuple[Metric, ...], steps: int) -> None:
        self._setup = setup
        self._points = grid
        self._functions = functions
        self._steps = steps
        self._count = grid.row_length
        scenario = setup.scenario
        self._order = np.asarray(scenario.channels.pattern.backward.order)  # by speaker
        masks = np.vstack([scenario.membership, ~np.any(scenario.membership, axis=0)])
        # People in the same groups are of one kind, and are counted together.
        kind = np.zeros(scenario.people, int)
        for members in masks[:-1]:
            kind = (np.cumsum(np.bincount(kind := 2 * kind + members) > 0) - 1)[kind]
        self._kind, self._kinds = (
            kind.astype(np.uint32),
            np.zeros((len(masks), kind.max() + 1), bool),
        )
        self._kinds[:, kind] = masks
        self._latest: dict[int, tuple[Any, np.ndarray]] = {}

    def run(self, span: range) -> np.ndarray:
        """(metrics, cases) for a span of the grid."""
        first, stop = span.start, span.stop
        count = self._count
        adopters = [
            self._adopters(
                start // count, np.arange(max(first, start), min(stop, start + count)) - start
            )
            for start in range(first - first % count, stop, count)
        ]
        counts = np.concatenate(adopters)
        return np.stack([self._metric(function, counts) for function in self._functions])

    def _adopters(self, point: int, rows: np.ndarray) -> np.ndarray:
        """(rows, kinds), for these places on the last dimension."""
        from epijax.engine.kernels import events  # Numba is slow to import

        (people, seeds), drawn = self._laid_out(point), self._points.replicates
        padded = np.minimum(rows[0] + np.arange(len(rows) + -len(rows) % LANES), rows[-1])
        keys = np.array([padded, padded], np.uint32) if drawn is None else drawn.keys(padded)[:2]
        if drawn is not None and drawn.seeds is not None:
            seeds = drawn.drawn_seeds(len(people.kind), padded)
        elif (given := self._points.innermost.get(SEEDS)) is not None:
            lists = [np.flatnonzero(given[row]) for row in padded]
            seeds = np.array([np.resize(one, max(map(len, lists))) for one in lists], np.uint32)
        return events.count_adopters(people, keys, seeds, self._kinds.shape[1])[:, : len(rows)].T

    def _laid_out(self, point: int) -> tuple[Any, np.ndarray]:
        """The `Population` and the seeds. Consecutive parts mostly share them."""
        if (found := self._latest.get(point)) is None:
            found = self._lay_out(point)
            self._latest = {point: found}
        return found

    def _lay_out(self, point: int) -> tuple[Any, np.ndarray]:
        from epijax.engine.kernels import events

        drawn, given = (
            self._points.replicates or Replicates(1),
            self._points.innermost.get(RESISTIVITY),
        )
        values = {
            path: value[..., 0]
            for path, value in self._points.swept(np.array([point * self._count])).items()
        }
        share, resistivity, multiplier, seeds = jax.device_get(_at_point(self._setup, values))
        low, high = drawn.resistivity or (0.0, drawn.noise or 0.0)
        draw = (
            events.UNIFORM if drawn.resistivity else events.NOISY if drawn.noise else events.FIXED
        )
        is_zero = (multiplier == 0) | ((resistivity == 0) & (draw != events.UNIFORM))
        people = events.Population(
            *self._ties,
            events.whole_weights(share[self._order], self._ties[1]),
            np.array(resistivity, np.float32),
            np.array(multiplier, np.float32),
            self._kind,
            np.flatnonzero(is_zero).astype(np.uint32),
            np.zeros((0, 0)) if given is None else np.require(given, float, ["C", "W"]),
            draw if given is None else events.GIVEN,
            np.float32(low),
            np.float32(high - low),
            self._steps,
        )
        return people, np.flatnonzero(seeds).astype(np.uint32)[None]

    @cached_property
    def _ties(self) -> tuple[np.ndarray, np.ndarray]:
        scenario = self._setup.scenario
        audiences = np.bincount(scenario.speakers, minlength=scenario.people)
        listener = np.asarray(scenario.listeners)[self._order]
        return np.r_[0, np.cumsum(audiences)].astype(np.uint32), listener.astype(np.uint32)

    def _metric(self, function: Metric, adopters: np.ndarray) -> np.ndarray:
        (function, group), scenario = split_metric(function), self._setup.scenario
        if function is metrics.cost:
            return np.zeros(len(adopters), np.float32)
        sizes = np.bincount(self._kind)
        if function is metrics.adoption and group is None:
            return (adopters.sum(axis=1) / sizes.sum()).astype(np.float32)
        with np.errstate(invalid="ignore"):
            rates = (adopters @ self._kinds.T / (self._kinds @ sizes)).astype(np.float32)
        if function is metrics.adoption:
            return rates[:, (*scenario.groups, REST).index(group)]
        worst, best = np.fmin.reduce(rates, axis=1), np.fmax.reduce(rates, axis=1)
        return worst if function is metrics.worst_adoption else best - worst


@jax.jit
def _at_point(setup: Setup, values: dict[ParameterPath, jax.Array]) -> tuple[jax.Array, ...]:
    """Each tie's share; and each person's resistivity, its multiplier, and whether a seed."""
    scaling = {
        path: value for path, value in values.items() if path.field == "resistivity" and path.group
    }
    others = {path: value for path, value in values.items() if path not in scaling}
    scenario: Scenario = write(setup, others).scenario
    ones = {RESISTIVITY: jnp.ones(scenario.people)}
    multiplier = write(setup, ones | scaling).scenario.resistivity
    return tie_shares(scenario), scenario.resistivity, multiplier, scenario.seeds
