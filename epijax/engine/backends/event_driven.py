"""Many thresholds, seeds or draws on one network, without a policy, on the event-driven kernels."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np

from epijax import metrics
from epijax.engine.backends.event_layout import Layout, layout_of
from epijax.engine.cases import Cases, Grid
from epijax.engine.kernels.lane_layout import LANES
from epijax.engine.monotone import has_form
from epijax.engine.named_metrics import Adopters, Metric, Summary, split_metric
from epijax.engine.replicates import RESISTIVITY, SEEDS
from epijax.engine.runner import RunSummary
from epijax.model.noise import Sampled
from epijax.model.people import REST
from epijax.model.rules import Exact
from epijax.model.setup import Setup
from epijax.model.streams import hash_keys

if TYPE_CHECKING:
    from epijax.engine.kernels.events.counting import Counter

# Less work than this takes less time than loading Numba.
_LEAST_TIE_VISITS = 2e8
_COUNTED = metrics.adoption, metrics.adoption_gap, metrics.worst_adoption, metrics.cost


def if_suited(setup: Setup, summary: RunSummary, steps: int, cases: Cases) -> "EventDriven | None":
    """The back end for these cases, if its kernels can run them and would be worth loading."""
    if not (isinstance(cases, Grid) and isinstance(summary, Summary | Adopters)):
        return None
    if _is_worthwhile(setup, steps, cases) and can_run(setup, summary) and _can_vary(setup, cases):
        return EventDriven(setup, cases, summary, steps)
    return None


def can_run(setup: Setup, summary: Summary | Adopters) -> bool:
    """Whether the kernels have this model, and counts of adopters give this summary."""
    functions = summary.functions if isinstance(summary, Summary) else ()
    return (
        setup.policy is None
        and _has_model(setup)
        and jnp.result_type(float) == jnp.float32
        and all(split_metric(function)[0] in _COUNTED for function in functions)
    )


def _has_model(setup: Setup) -> bool:
    rule = setup.rule
    if type(rule) is Exact:
        return setup.has_monotone_thresholds
    if type(rule) is not Sampled or np.any(rule.spontaneous):
        return False
    return has_form(setup) and setup.has_log_prob


def _is_worthwhile(setup: Setup, steps: int, grid: Grid) -> bool:
    tie_visits = grid.size * steps * (setup.scenario.ties + setup.scenario.people)
    # A shorter row would not repay laying out its network.
    return grid.row_length >= LANES and tie_visits >= _LEAST_TIE_VISITS


def _can_vary(setup: Setup, grid: Grid) -> bool:
    """Whether seeds are 0 or 1, and a row's cases differ only in thresholds, seeds and draws."""
    if setup.is_random and not _only_the_rule_draws_thresholds(grid):
        return False
    seeds = np.asarray(grid.axes.get(SEEDS, setup.scenario.seeds))
    in_row = grid.innermost
    return bool(
        all(path in (RESISTIVITY, SEEDS) and axis.ndim == 2 for path, axis in in_row.items())
        and (seeds == (seeds > 0)).all()
        and not any(path.field == "seeds" and path.group for path in grid.axes)
        and (SEEDS not in in_row or in_row[SEEDS].any(axis=1).all())
    )


def _only_the_rule_draws_thresholds(grid: Grid) -> bool:
    replicates = grid.replicates
    return (
        grid.keys(np.arange(1)) is not None
        and not (replicates and (replicates.resistivity or replicates.noise))
        and not any(path.field == "rule.spontaneous" for path in grid.axes)
    )


class _Row(NamedTuple):
    """What the cases along a grid's last dimension share."""

    count_adopters: "Counter"
    seeds: np.ndarray  # a list of people, unless each case has its own


class EventDriven:
    """Runs the cases of a grid, a row at a time. Several threads may share it."""

    def __init__(self, setup: Setup, grid: Grid, summary: Summary | Adopters, steps: int) -> None:
        self._setup = setup
        self._grid = grid
        self._summary = summary
        self._steps = steps
        self._is_random = setup.is_random
        self._latest_row: dict[int, _Row] = {}

    def run(self, span: range) -> np.ndarray | None:
        """The summary, with the cases last, for a span of the grid.

        It is None if a resistivity in those rows of a table is 0, or is out of range.
        """
        length = self._grid.row_length
        counts = []
        for row_start in range(span.start - span.start % length, span.stop, length):
            indices = np.arange(max(span.start, row_start), min(span.stop, row_start + length))
            in_row = self._adopters(self._row(row_start), indices - row_start)
            if in_row is None:
                return None
            counts.append(in_row)
        adopters = np.concatenate(counts)
        if isinstance(self._summary, Adopters):
            rows = [self._index_of(group) for group in self._summary.groups]
            in_groups = self._layout.kinds_in_group[rows] @ adopters.T
            return np.vstack([in_groups, adopters.sum(axis=1)]).astype(np.float32)
        return np.stack([self._metric(function, adopters) for function in self._summary.functions])

    @cached_property
    def _layout(self) -> Layout:
        return layout_of(self._setup.scenario)

    def _adopters(self, row: _Row, places: np.ndarray) -> np.ndarray | None:
        """(places, kinds) for consecutive places in a row."""
        whole_blocks = len(places) + -len(places) % LANES
        padded = np.minimum(places[0] + np.arange(whole_blocks), places[-1])
        if self._is_random:
            keys = hash_keys(self._grid.keys(padded))
        elif self._grid.replicates is None:
            keys = np.array([padded, padded], np.uint32)  # which pick from the given thresholds
        else:
            keys = self._grid.replicates.keys(padded)[:2]
        adopters = row.count_adopters(keys, self._seeds(row, padded))
        return None if adopters is None else adopters[:, : len(places)].T

    def _seeds(self, row: _Row, places: np.ndarray) -> np.ndarray:
        """(places or 1, seeds) who they are. A short list is filled with repeats."""
        replicates = self._grid.replicates
        if replicates is not None and replicates.seeds is not None:
            return replicates.drawn_seeds(self._setup.scenario.people, places)
        table = self._grid.innermost.get(SEEDS)
        if table is None:
            return row.seeds[None]
        lists = [np.flatnonzero(table[place]) for place in places]
        longest = max(map(len, lists))
        return np.array([np.resize(seeds, longest) for seeds in lists], np.uint32)

    def _row(self, start: int) -> _Row:
        """The row that starts at this index. It is kept, as consecutive spans mostly share it."""
        row = self._latest_row.get(start)
        if row is None:
            row = self._lay_out(start)
            self._latest_row = {start: row}
        return row

    def _lay_out(self, first_case: int) -> _Row:
        from epijax.engine.kernels.events.counting import Counter  # Numba is slow to import

        grid, layout = self._grid, self._layout
        values = grid.shared_by_row(first_case)
        if self._is_random:
            start = layout.random_start(self._setup, values, self._steps)
        else:
            table = grid.innermost.get(RESISTIVITY)
            start = layout.exact_start(self._setup, values, self._steps, grid.replicates, table)
        kinds = layout.kinds_in_group.shape[1]
        return _Row(count_adopters=Counter(start.population, kinds), seeds=start.seeds)

    def _index_of(self, group: str | None) -> int:
        return (*self._setup.scenario.groups, REST).index(group)

    def _metric(self, metric: Metric, adopters: np.ndarray) -> np.ndarray:
        """(cases,) from the (cases, kinds) adopters."""
        function, group = split_metric(metric)
        scenario, layout = self._setup.scenario, self._layout
        if function is metrics.cost:
            return np.zeros(len(adopters), np.float32)
        if function is metrics.adoption and group is None:
            return (adopters.sum(axis=1) / scenario.people).astype(np.float32)
        with np.errstate(invalid="ignore"):  # the rest may be nobody
            rates = (adopters @ layout.kinds_in_group.T / layout.group_sizes).astype(np.float32)
        if function is metrics.adoption:
            return rates[:, self._index_of(group)]
        worst = np.fmin.reduce(rates, axis=1)
        return worst if function is metrics.worst_adoption else np.fmax.reduce(rates, 1) - worst
