"""A sweep whose arguments are checked, cut into parts that any process can compute."""

import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.checks import check_steps, whole_number
from epijax.base.cores import devices
from epijax.engine.draws import RandomSeed, is_given
from epijax.engine.named_metrics import Metric, Metrics, find_metrics
from epijax.engine.replicates import RESISTIVITY, Replicates
from epijax.engine.workload import Device, Workload
from epijax.errors import InputError, listing, warn
from epijax.model.fitted import Fitted, steps_or_default
from epijax.model.policies import Policy
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario
from epijax.model.setup import make_setup
from epijax.studies.sweeps.designs import Design, Points
from epijax.studies.sweeps.measuring import (
    Pooled,
    averaging_of,
    measured_in_each,
    paths_to_differentiate,
    variables_of,
    workload_of,
)
from epijax.studies.sweeps.with_gradients import (
    Averaging,
    Variables,
    WithGradientsOfMeans,
)

GRAPH = "graph"

Scenarios = Scenario | Mapping[Any, Scenario] | Sequence[Scenario] | Fitted
Columns = dict[str, np.ndarray]


class Part(NamedTuple):
    """Consecutive scenarios of one graph."""

    graph: int
    first: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.first


@dataclass(frozen=True, eq=False)
class Job:
    """All that a worker needs.

    Attributes:
        workloads: One for each graph.
        points: The design, as checked against the first graph.
        metrics: Their functions, by name.
        pooled: For each metric ex ante, the variables that give it once all replicates are there.
        variables: Each result's name, with the sizes of the dimensions that it has in one scenario.
        labels: The coordinates of the graphs, if several were given, and of those dimensions.
        is_float64: Whether the caller computes in double precision.
        token: Tells a worker whether it has met this job before.
    """

    workloads: list[Workload]
    points: Points
    metrics: dict[str, Metric]
    pooled: dict[str, Pooled]
    variables: Variables
    labels: dict[str, list[int] | list[str]]
    is_float64: bool
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def sizes(self) -> dict[str, int]:
        """The dimensions of the result."""
        graphs = {GRAPH: len(self.workloads)} if GRAPH in self.labels else {}
        return graphs | self.points.sizes

    @property
    def averaging(self) -> Averaging | None:
        """How each scenario's mean and its derivatives are taken, if they are."""
        first = self.workloads[0]
        return first.averaging if isinstance(first, WithGradientsOfMeans) else None

    @property
    def least_bytes(self) -> int:
        """A lower bound on the memory that a chunk of the largest graph takes here."""
        return max(workload.least_bytes(devices()[0]) for workload in self.workloads)

    def parts(self, device: Device | None = None) -> list[Part]:
        """Whole chunks for this device; without one, parts that depend on the sweep alone."""
        return [
            Part(graph=graph, first=span.start, stop=span.stop)
            for graph, workload in enumerate(self.workloads)
            for span in workload.spans(device)
        ]

    def compute(self, part: Part, device: Device, advance: Callable[[int], object]) -> Columns:
        """Each variable, with the part's scenarios on the first axis."""
        # The precision is a setting of the thread, which may be a worker's.
        with jax.enable_x64(self.is_float64):
            tables = self.workloads[part.graph].run(range(part.first, part.stop), device, advance)
        columns = [np.moveaxis(row, -1, 0) for table in jax.tree.leaves(tables) for row in table]
        return dict(zip(self.variables, columns, strict=True))


def make_job(
    scenario: Scenarios,
    grid: Design,
    *,
    steps: int | None,
    metrics: Metrics,
    policy: Policy | None = None,
    rule: Rule | None = None,
    gradients: bool | str | Sequence[str] = False,
    replicates: Replicates | None = None,
    runs: int | None = None,
    noise: float | None = None,
    random_seed: RandomSeed = 0,
    chunk_size: int | None = None,
    is_for_workers: bool = False,
) -> Job:
    """Check the arguments of `sweep`, which describes them.

    Without gradients, `runs` become replicates, over which the caller then takes the mean. A job
    that `is_for_workers` holds no labels, and NumPy arrays, which keep their precision when
    pickled.
    """
    if not isinstance(replicates, Replicates | None):
        raise InputError(f"replicates is {replicates!r}. Give, say, Replicates(100, noise=0.05).")
    if chunk_size is not None:
        chunk_size = whole_number("chunk_size", chunk_size, 1)
    graph_names, scenarios = _named_scenarios(scenario)
    setups = [make_setup(graph, policy, rule) for graph in scenarios]
    steps = check_steps(steps_or_default(steps, *(setup.scenario for setup in setups)), 0)
    if runs is not None:
        setups = [setup.drawing() for setup in setups]
        runs = whole_number("runs", runs, 2)
    averaging = averaging_of(setups, gradients, replicates, runs, noise, random_seed)
    if runs is not None and averaging is None:
        if replicates is not None or not all(setup.is_random for setup in setups):
            raise InputError("runs needs a random rule, and no replicates. Leave it out.")
        replicates = Replicates(runs)
    if is_given(random_seed) and replicates is None and averaging is None:
        warn(
            "random_seed changes nothing, as the sweep has neither runs nor replicates to draw. "
            "Add one of them, or give the seed to the rule."
        )

    # Beside a random model, an exact one simply has the same figures in each replicate.
    draws_nothing = replicates is not None and not replicates.extremes(setups[0].scenario)
    if draws_nothing and not any(setup.is_random for setup in setups):
        raise InputError(
            "Replicates would all be alike. Give resistivity, noise, seeds or a random rule."
        )

    designs = []
    workloads = []
    layouts = []
    for setup in setups:
        seeded_rule = setup.rule if setup.is_random else None  # a mean uses its seed itself
        seeded = None if replicates is None else replicates.with_seeds_of(random_seed, seeded_rule)
        points = Points(setup, grid, seeded, may_be_empty=averaging is not None)
        if is_for_workers:
            points.check_table()
            points.setup = jax.device_get(setup)
        named = find_metrics(setup.scenario, metrics)
        wrt = paths_to_differentiate(points, gradients, averaging)
        measured, pooled = measured_in_each(points, named, wrt, averaging)
        workload = workload_of(points, tuple(measured.values()), steps, wrt, averaging, chunk_size)
        if not (workload.is_event_driven and RESISTIVITY in points.innermost):
            points.check_table()
        designs.append(points)
        workloads.append(workload)
        layouts.append(variables_of(workload, list(measured)))
    if pooled and len({len(setup.scenario.groups) for setup in setups}) > 1:
        raise InputError(
            f"The graphs have unlike numbers of groups, for {next(iter(pooled))} to compare. Sweep "
            "each graph by itself."
        )
    variables = _shared_variables(layouts)
    if replicates is None and averaging is None and any(setup.is_random for setup in setups):
        warn("Each result is one draw of the random rule. For means, add runs=256 or Replicates.")

    labels = _shared_labels([setup.scenario for setup in setups], variables)
    if graph_names is not None:
        labels = {GRAPH: _storable(graph_names)} | labels
    job = Job(
        workloads=workloads,
        points=designs[0],
        metrics=named,
        pooled=pooled,
        variables=variables,
        labels=labels,
        is_float64=jnp.result_type(float) == jnp.float64,
    )
    dimensions = [*map(str, job.points.axes), *job.sizes]
    if clashes := [name for name in job.metrics if name in dimensions]:
        raise InputError(f"{clashes[0]!r} names both a metric and a dimension. Rename the metric.")
    return job


def _named_scenarios(given: Scenarios) -> tuple[list[Hashable] | None, list[Any]]:
    """The graphs' names, or None for a single scenario, and the scenarios."""
    if not isinstance(given, Mapping | list | tuple):
        return None, [given]
    if not given:
        raise InputError(
            "scenario is empty. Give one scenario, or a mapping from names to several."
        )
    named = given if isinstance(given, Mapping) else dict(enumerate(given))
    return list(named), list(named.values())


def _shared_variables(layouts: list[Variables]) -> Variables:
    """The variables that all graphs must have alike, to share one dataset."""
    first = layouts[0]
    for other in layouts[1:]:
        if differing := [name for name in first | other if first.get(name) != other.get(name)]:
            raise InputError(
                f"The gradients differ in shape between the graphs, as in {listing(differing)}. "
                "Sweep each graph by itself, or take them by group."
            )
    return first


def _shared_labels(scenarios: list[Scenario], variables: Variables) -> dict[str, Any]:
    """The names along each dimension that a derivative runs over, where all graphs agree."""
    in_use = {dimension for sizes in variables.values() for dimension in sizes}
    by_dimension: dict[str, list[Any]] = {
        "group": [scenario.groups for scenario in scenarios],
        "relation": [scenario.relations for scenario in scenarios],
        "person": [scenario.labels for scenario in scenarios],
    }
    return {
        dimension: _storable(first)
        for dimension, (first, *others) in by_dimension.items()
        if dimension in in_use and first is not None and all(other == first for other in others)
    }


def _storable(labels: Sequence[Any]) -> list[Any]:
    """netCDF stores numbers or text, but not tuples or a mixture."""
    is_numbered = isinstance(labels, range) or all(
        isinstance(label, int | np.integer) for label in labels
    )
    return list(labels if is_numbered else map(str, labels))
