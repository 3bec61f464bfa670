"""Where along a parameter the exact outcome jumps, and who tips there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from epijax.base.checks import whole_number
from epijax.base.progress import progress_bar
from epijax.base.result import Result, Section
from epijax.engine.chunks import fitting_chunk, in_turn
from epijax.engine.named_metrics import Metric, Summary, find_one_metric
from epijax.engine.runner import Runner
from epijax.errors import InputError
from epijax.metrics import adoption
from epijax.model.fitted import Fitted
from epijax.model.parameters import ParameterPath, checked_ranges, split_group
from epijax.model.policies import Policy
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario, names_of
from epijax.model.setup import Setup, kind_of, make_setup
from epijax.model.simulate import Run, steps_that_fit

_PRECISION = 1e-6  # as a part of the range
# Jumps this close are one: a tie that rounding has split.
_SAME_PLACE = 4 * _PRECISION
_WIDTH = 16  # of every chunk, so that all rounds of a search share one compilation


class _Probe(NamedTuple):
    """An exact run at a place between 0 and 1 along the line."""

    place: float
    metric: float
    outcome: np.ndarray  # (people,): higher is earlier adoption


@dataclass(frozen=True, eq=False, repr=False)
class Tipping(Result):
    """The result of `tipping_points`.

    Attributes:
        metric: The metric's name.
        path: The parameter path that was varied.
        table: A row per jump, in rising order: `at`, the metric `before` and `after`, the number of
            `people` who tip, and the labels of those `gained` and `lost` as the value rises.
        curve: The metric at every value that was run.
    """

    metric: str
    path: str
    table: pd.DataFrame
    curve: pd.Series

    cautions = ()

    def largest(self, count: int) -> pd.DataFrame:
        """The `count` jumps that move the most people, in rising order.

        Args:
            count: The most jumps to keep.
        """
        return self.table.sort_values("people", ascending=False).head(count).sort_index()

    def _sections(self) -> list[Section]:
        notes = ["The largest are shown."] if len(self.table) > 12 else []
        if len(self.table):
            notes.append(
                f"Before, after: {self.metric}. Gained, lost: who tips as the value rises."
            )
        heading = f"{len(self.table):,} tipping point(s) along {self.path}"
        return [Section(heading, self.largest(12), notes)]


def tipping_points(
    scenario: Scenario | Fitted,
    path: str,
    between: tuple[float, float],
    *,
    metric: str | Metric = "adoption",
    policy: Policy | None = None,
    rule: Rule | None = None,
    steps: int | None = None,
    timing: bool | None = None,
    least_people: int = 1,
    resolution: int = 256,
    progress: bool = True,
) -> Tipping:
    """The values of a parameter at which it changes who adopts, or when.

    It runs a grid of values, and then narrows each jump down by bisection.

    Args:
        scenario: The people, as a `Scenario`. A fit is random, and so has no tipping points.
        path: The parameter path to vary. A path with a value per person gives everyone the same
            value. To scale people's own values, use a group's multiplier, such as
            "resistivity[women]".
        between: The range (low, high) to search. Jumps are located to a millionth of it.
        metric: What to report on both sides of each jump: the name of a metric, or a function of
            (scenario, run).
        policy: The policy that pays people to adopt, such as `LQR()`. By default nobody is paid.
        rule: `Exact` with any dynamics, or your own rule that neither draws nor is smooth. By
            default it is the rule that the scenario remembers, or else `Exact()`.
        steps: The number of steps in each run, after step 0. By default it is 20, or for a fit as
            many as its data cover.
        timing: Whether adopting earlier (`gained`) or later (`lost`) also counts as a jump. By
            default it does, unless the metric measures final adoption.
        least_people: The fewest people whom a jump must move to be reported. A higher number is
            also faster.
        resolution: The number of intervals in the grid. A change that is undone within one interval
            goes unseen.
        progress: Whether to show a progress bar during long work.

    Returns:
        A `Tipping`, whose `table` has a row per jump.

    >>> import epijax as ej, networkx as nx
    >>> path = ej.Scenario.from_networkx(nx.path_graph(3), seeds=[0], resistivity=0.3)
    >>> jumps = ej.tipping_points(path, "resistivity", (0.1, 0.9)).table
    >>> jumps["at"].round(3).tolist(), jumps["lost"].tolist()
    ([0.5], [[1, 2]])
    """
    setup = make_setup(scenario, policy, rule)
    steps = steps_that_fit(setup.scenario, steps, 1)
    if not setup.is_exact:
        raise InputError(
            f"{setup.name} under {kind_of(setup.rule).__name__} is random or smooth, and so has no "
            "tipping points: sweep the path."
        )
    name, function = find_one_metric(setup.scenario, metric)
    ((parsed, (low, high)),) = checked_ranges(setup, {path: between}).items()
    if timing is None:
        plain_name = split_group(name)[0].removeprefix("ex_ante_")
        timing = plain_name not in ("adoption", "adoption_gap", "worst_adoption")
    probe = partial(_probe, setup, parsed, low, high, function, steps, bool(timing))
    grid = np.linspace(0, 1, whole_number("resolution", resolution, 1) + 1)
    jumps, curve = _search(probe, grid, whole_number("least_people", least_people, 1), progress)

    labels = names_of(setup.scenario)
    rows = []
    for left, right in jumps:
        gained, lost = (
            [labels[person] for person in np.flatnonzero(changed).tolist()]
            for changed in (right.outcome > left.outcome, right.outcome < left.outcome)
        )
        at = low + (high - low) * (left.place + right.place) / 2
        rows.append([at, left.metric, right.metric, len(gained) + len(lost), gained, lost])
    table = pd.DataFrame(rows, columns=["at", "before", "after", "people", "gained", "lost"])
    values = pd.Index([low + (high - low) * place for place in curve], name=path)
    return Tipping(name, path, table, pd.Series(curve.values(), values, name=name).sort_index())


def largest_tip(
    setup: Setup, path: ParameterPath, low: np.ndarray, high: np.ndarray, steps: int
) -> tuple[np.ndarray, int] | None:
    """The value and size of the largest jump on a line, if it moves a tenth of the people."""
    probe = partial(_probe, setup, path, low, high, adoption, steps, False)
    least = max(setup.scenario.people // 10, 2)
    jumps, _ = _search(probe, np.linspace(0, 1, 16), least, progress=False)
    if not jumps:
        return None
    left, right = max(jumps, key=_size)
    return low + (high - low) * left.place, _size((left, right))


def _size(jump: tuple[_Probe, _Probe]) -> int:
    return int(np.count_nonzero(jump[0].outcome != jump[1].outcome))


def _search(
    probe: Callable[[np.ndarray], list[_Probe]], grid: np.ndarray, least: int, progress: bool
) -> tuple[list[tuple[_Probe, _Probe]], dict[float, float]]:
    """The jumps of `least` people or more, and the metric at each place tried."""
    probes = probe(grid)
    curve = {tried.place: tried.metric for tried in probes}
    intervals = [pair for pair in pairwise(probes) if _size(pair) >= least]
    halvings = max(int(np.ceil(np.log2(grid[1] / _PRECISION))), 0)
    with progress_bar(halvings, "halvings", progress) as bar:
        for _ in range(halvings):
            if not intervals:
                break
            middles = probe(np.array([(left.place + right.place) / 2 for left, right in intervals]))
            curve |= {tried.place: tried.metric for tried in middles}
            intervals = [
                half
                for (left, right), middle in zip(intervals, middles, strict=True)
                for half in ((left, middle), (middle, right))
                if _size(half) >= least
            ]
            bar.update()
    jumps: list[tuple[_Probe, _Probe]] = []
    for left, right in intervals:
        is_same = jumps and left.place - jumps[-1][1].place <= _SAME_PLACE
        jumps.append((jumps.pop()[0] if is_same else left, right))
    return [jump for jump in jumps if _size(jump) >= least], curve


def _probe(
    setup: Setup,
    path: ParameterPath,
    low: np.ndarray,
    high: np.ndarray,
    metric: Metric,
    steps: int,
    timing: bool,
    places: np.ndarray,
) -> list[_Probe]:
    runner = Runner.of(setup, _Outcome(Summary((metric,)), timing), steps, _WIDTH, {path: None})

    def chunk(indices: np.ndarray) -> tuple[jax.Array, jax.Array]:
        values = low[..., None] + (high - low)[..., None] * places[indices]
        return runner(setup, {path: values}, None)

    width = min(fitting_chunk(setup.scenario), _WIDTH)
    metrics, outcomes = in_turn(chunk, range(len(places)), width, lambda _: None)
    return [
        _Probe(place=float(place), metric=float(value), outcome=outcome.copy())
        for place, value, outcome in zip(places, metrics[0], outcomes.T, strict=False)
    ]


@dataclass(frozen=True)
class _Outcome:
    """The metric of a run, and who adopted in it; with `timing`, also how early."""

    metric: Summary
    timing: bool

    @property
    def reads_history(self) -> bool:
        return self.metric.reads_history

    def __call__(self, scenario: Scenario, run: Run) -> tuple[jax.Array, jax.Array]:
        adopted = run.final_adoption >= 1
        outcome = (adopted - run.waiting).astype(jnp.int32) if self.timing else adopted
        return self.metric(scenario, run), outcome
