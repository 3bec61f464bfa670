"""Many thresholds, seeds or draws on one network, without a policy, on the event-driven kernels."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax import metrics
from epijax.engine.cases import Cases, Grid, Values
from epijax.engine.kernels.lane_layout import LANES
from epijax.engine.kernels.ties import (
    WEIGHT_SCALE,
    TiesBySpeaker,
    first_ties,
    rounded_up,
    whole_weights,
)
from epijax.engine.monotone import Form, form_of, has_form, noise_of
from epijax.engine.named_metrics import Metric, Summary, split_metric
from epijax.engine.replicates import RESISTIVITY, SEEDS
from epijax.engine.runner import RunSummary
from epijax.model.credibility import attention, tie_shares
from epijax.model.noise import Sampled
from epijax.model.parameters import write
from epijax.model.people import REST
from epijax.model.rules import Exact
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.model.streams import hash_keys

if TYPE_CHECKING:
    from epijax.engine.kernels.events import Population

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
        and _has_model(setup)
        and jnp.result_type(float) == jnp.float32
        and all(split_metric(function)[0] in _COUNTED for function in summary.functions)
    )


def _has_model(setup: Setup) -> bool:
    rule = setup.rule
    if type(rule) is Exact:
        return setup.has_monotone_thresholds
    if type(rule) is not Sampled or np.any(rule.spontaneous):
        return False
    # The lanes have the threshold by share, and stored sweeps of it are cut to suit them.
    return has_form(setup) and setup.has_log_prob and not setup.is_threshold_model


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
        # The kernels share their list of those who adopt unprompted.
        and (RESISTIVITY not in in_row or grid.least(RESISTIVITY) > 0)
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

    people: "Population"
    seeds: np.ndarray  # (1, seeds) who they are, unless each case has its own


class EventDriven:
    """Runs the cases of a grid, a row at a time. Several threads may share it.

    People who are in the same groups are of one kind. The kernels count the adopters of each kind,
    from which every metric here follows.
    """

    def __init__(self, setup: Setup, grid: Grid, functions: tuple[Metric, ...], steps: int) -> None:
        self._setup = setup
        self._grid = grid
        self._functions = functions
        self._steps = steps
        self._by_speaker = np.asarray(setup.scenario.channels.pattern.backward.order)
        self._kind, self._kinds_in_group = _kinds(setup.scenario)
        self._latest_row: dict[int, _Row] = {}

    def run(self, span: range) -> np.ndarray:
        """(metrics, cases) for a span of the grid."""
        length = self._grid.row_length
        counts = []
        for row_start in range(span.start - span.start % length, span.stop, length):
            indices = np.arange(max(span.start, row_start), min(span.stop, row_start + length))
            counts.append(self._adopters(self._row(row_start), indices - row_start))
        adopters = np.concatenate(counts)
        return np.stack([self._metric(function, adopters) for function in self._functions])

    def _adopters(self, row: _Row, places: np.ndarray) -> np.ndarray:
        """(places, kinds) for consecutive places in a row."""
        from epijax.engine.kernels import events  # Numba is slow to import

        whole_blocks = len(places) + -len(places) % LANES
        padded = np.minimum(places[0] + np.arange(whole_blocks), places[-1])
        if self._setup.is_random:
            keys = hash_keys(self._grid.keys(padded))
        elif self._grid.replicates is None:
            keys = np.array([padded, padded], np.uint32)  # which pick from the given thresholds
        else:
            keys = self._grid.replicates.keys(padded)[:2]
        kinds = self._kinds_in_group.shape[1]
        adopters = events.count_adopters(row.people, keys, self._seeds(row, padded), kinds)
        return adopters[:, : len(places)].T

    def _seeds(self, row: _Row, places: np.ndarray) -> np.ndarray:
        """(places or 1, seeds) who they are. A short list is filled with repeats."""
        replicates = self._grid.replicates
        if replicates is not None and replicates.seeds is not None:
            return replicates.drawn_seeds(len(self._kind), places)
        table = self._grid.innermost.get(SEEDS)
        if table is None:
            return row.seeds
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

    def _lay_out(self, start: int) -> _Row:
        first_case = self._grid.swept(np.array([start]))
        values = {path: value[..., 0] for path, value in first_case.items()}
        return self._random_row(values) if self._setup.is_random else self._exact_row(values)

    def _exact_row(self, values: Values) -> _Row:
        from epijax.engine.kernels import events

        share, resistivity, multiplier, seeds = jax.device_get(_at_point(self._setup, values))
        replicates = self._grid.replicates
        table = self._grid.innermost.get(RESISTIVITY)
        low, high = 0.0, 0.0
        if table is not None:
            source = events.GIVEN
        elif replicates is not None and replicates.resistivity:
            source = events.UNIFORM
            low, high = replicates.resistivity
        elif replicates is not None and replicates.noise:
            source = events.NOISY
            high = replicates.noise
        else:
            source = events.FIXED
        is_unprompted = (multiplier == 0) | ((resistivity == 0) & (source != events.UNIFORM))

        first_tie, listener = self._ties
        weight = whole_weights(share[self._by_speaker], listener)
        people = events.Population(
            ties=TiesBySpeaker(first_tie=first_tie, listener=listener, weight=weight),
            kind=self._kind,
            unprompted=_positions(is_unprompted),
            steps=self._steps,
            source=source,
            resistivity=np.array(resistivity, np.float32),
            multiplier=np.array(multiplier, np.float32),
            low=np.float32(low),
            spread=np.float32(high - low),
            highest=np.float32(self._setup.resistivity_range.high),
            table=np.zeros((0, 0)) if table is None else np.require(table, float, ["C", "W"]),
        )
        return _Row(people=people, seeds=_positions(seeds)[None])

    def _random_row(self, values: Values) -> _Row:
        from epijax.engine.kernels import events

        form, seeds = jax.device_get(_form_at_point(self._setup, values, self._steps))
        noise = noise_of(self._setup.rule)
        threshold = np.where(form.is_certain, -np.inf, form.threshold)

        first_tie, listener = self._ties
        weight = rounded_up(form.weight[self._by_speaker])
        people = events.Population(
            ties=TiesBySpeaker(first_tie=first_tie, listener=listener, weight=weight),
            kind=self._kind,
            unprompted=_positions(form.is_certain[0]),
            steps=self._steps,
            source=events.REDRAWN if noise.is_redrawn else events.SAMPLED,
            threshold=np.array(threshold * WEIGHT_SCALE, np.float32, order="C"),
            scale=np.array(form.scale * WEIGHT_SCALE, np.float32),
            distribution=noise.distribution,
        )
        return _Row(people=people, seeds=_positions(seeds)[None])

    @cached_property
    def _ties(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each speaker's ties begin, and each tie's listener. No row changes them."""
        scenario = self._setup.scenario
        listener = np.asarray(scenario.listeners)[self._by_speaker]
        return first_ties(scenario.speakers, scenario.people), listener.astype(np.uint32)

    def _metric(self, metric: Metric, adopters: np.ndarray) -> np.ndarray:
        """(cases,) from the (cases, kinds) adopters."""
        function, group = split_metric(metric)
        if function is metrics.cost:
            return np.zeros(len(adopters), np.float32)
        if function is metrics.adoption and group is None:
            return (adopters.sum(axis=1) / len(self._kind)).astype(np.float32)
        group_sizes = self._kinds_in_group @ np.bincount(self._kind)
        with np.errstate(invalid="ignore"):  # the rest may be nobody
            rates = (adopters @ self._kinds_in_group.T / group_sizes).astype(np.float32)
        if function is metrics.adoption:
            return rates[:, (*self._setup.scenario.groups, REST).index(group)]
        worst = np.fmin.reduce(rates, axis=1)
        return worst if function is metrics.worst_adoption else np.fmax.reduce(rates, 1) - worst


def _positions(mask: np.ndarray) -> np.ndarray:
    return np.flatnonzero(mask).astype(np.uint32)


def _kinds(scenario: Scenario) -> tuple[np.ndarray, np.ndarray]:
    """Each person's kind, and (groups + 1, kinds) which kinds each group and the rest hold."""
    membership = np.asarray(scenario.membership)
    kind = np.zeros(scenario.people, int)
    for members in membership:
        split = 2 * kind + members
        renumbered = np.cumsum(np.bincount(split) > 0) - 1  # without the kinds that nobody has
        kind = renumbered[split]
    kinds_in_group = np.zeros((len(membership) + 1, kind.max() + 1), bool)
    kinds_in_group[:, kind] = np.vstack([membership, ~membership.any(axis=0)])
    return kind.astype(np.uint32), kinds_in_group


@jax.jit
def _at_point(setup: Setup, values: Values) -> tuple[jax.Array, ...]:
    """Each tie's share; and each person's resistivity, its multiplier, and whether a seed."""
    scaling = {
        path: value for path, value in values.items() if path.field == "resistivity" and path.group
    }
    others = {path: value for path, value in values.items() if path not in scaling}
    scenario: Scenario = write(setup, others).scenario
    ones = {RESISTIVITY: jnp.ones(scenario.people)}
    multiplier = write(setup, ones | scaling).scenario.resistivity
    if not setup.is_threshold_model:  # a count, as a share of all that the person hears
        total = attention(scenario).total
        multiplier /= jnp.where(total > 0, total, 1)
    return tie_shares(scenario), scenario.resistivity, multiplier, scenario.seeds


@jax.jit(static_argnums=2)
def _form_at_point(setup: Setup, values: Values, steps: int) -> tuple[Form, jax.Array]:
    """A random rule's form, and who is a seed."""
    setup = write(setup, dict(values))
    return form_of(setup, setup.scenario.resistivity[None], steps), setup.scenario.seeds
