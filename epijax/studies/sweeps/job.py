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
from epijax.engine.estimators import Counterfactual
from epijax.engine.named_metrics import Metric, Metrics, Summary, find_metrics
from epijax.engine.replicates import Replicates
from epijax.engine.workload import Device, Workload
from epijax.errors import InputError, listing, warn
from epijax.model.fitted import Fitted
from epijax.model.parameters import parse_all
from epijax.model.policies import Policy
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup, make_setup
from epijax.studies.sweeps.designs import Design, Points
from epijax.studies.sweeps.gradients import own_dimensions
from epijax.studies.sweeps.with_gradients import WithGradients, differentiated

GRAPH = "graph"

Scenarios = Scenario | Mapping[Any, Scenario] | Sequence[Scenario] | Fitted
Columns = dict[str, np.ndarray]
Variables = dict[str, dict[str, int]]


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
    """All that a worker needs. It holds NumPy arrays, which keep their precision when pickled.

    Attributes:
        workloads: One for each graph.
        points: The design, as checked against the first graph.
        metrics: Their names.
        variables: Each result's name, with the sizes of the dimensions that it has in one scenario.
        labels: The coordinates of the graphs, if several were given, and of those dimensions.
        is_float64: Whether the caller computes in double precision.
        token: Tells a worker whether it has met this job before.
    """

    workloads: list[Workload]
    points: Points
    metrics: tuple[str, ...]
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
    steps: int,
    metrics: Metrics,
    policy: Policy | None = None,
    rule: Rule | None = None,
    gradients: bool | str | Sequence[str] = False,
    replicates: Replicates | None = None,
    runs: int | None = None,
    random_seed: RandomSeed = 0,
    chunk_size: int | None = None,
) -> Job:
    """Check the arguments of `sweep`, which describes them. `runs` become replicates."""
    if not isinstance(replicates, Replicates | None):
        raise InputError(f"replicates is {replicates!r}. Give, say, Replicates(100, noise=0.05).")
    if chunk_size is not None:
        chunk_size = whole_number("chunk_size", chunk_size, 1)
    steps = check_steps(steps, 0)
    graph_names, scenarios = _named_scenarios(scenario)
    setups = [make_setup(graph, policy, rule) for graph in scenarios]
    if runs is not None:
        setups = [setup.drawing() for setup in setups]
        if replicates is not None or not all(setup.is_random for setup in setups):
            raise InputError("runs needs a random rule, and no replicates. Leave it out.")
        replicates = Replicates(whole_number("runs", runs, 2))
    if is_given(random_seed) and replicates is None:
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
        points = Points(setup, grid, seeded)
        named = find_metrics(setup.scenario, metrics)
        workload = _workload(points, tuple(named.values()), steps, gradients, chunk_size)
        designs.append(points)
        workloads.append(workload)
        layouts.append(_variables(workload, list(named)))
    variables = _shared_variables(layouts)

    labels = _shared_labels([setup.scenario for setup in setups], variables)
    if graph_names is not None:
        labels = {GRAPH: _storable(graph_names)} | labels
    job = Job(
        workloads=workloads,
        points=designs[0],
        metrics=tuple(named),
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


def _workload(
    points: Points,
    functions: tuple[Metric, ...],
    steps: int,
    gradients: bool | str | Sequence[str],
    chunk_size: int | None,
) -> Workload:
    """The work on one graph."""
    setup = points.setup
    if not gradients:
        summary = Summary(functions)
        return Workload(setup, summary, steps, points, points.size, chunk_size=chunk_size)
    paths = [str(path) for path in points.axes] if gradients is True else gradients
    if not paths:
        raise InputError("gradients is True, but no path is swept. Name the paths.")
    wrt = parse_all(differentiated(setup), paths)
    if setup.is_random and not _has_unbiased_gradient(setup, points, functions):
        raise InputError(
            "A sweep has gradients of a random rule only for Threshold, Hazard or Cascade on "
            "ties that stay, under a local policy, with runs or replicates, and for our metrics of "
            "adoption, cost or waiting: give rule=Expected(...), or take them with sensitivity."
        )
    return WithGradients(points, functions, steps, wrt, chunk_size)


def _has_unbiased_gradient(setup: Setup, points: Points, functions: tuple[Metric, ...]) -> bool:
    has_draws = points.replicates is not None
    return has_draws and Counterfactual.suits(setup, functions)


def _variables(workload: Workload, metrics: list[str]) -> Variables:
    """A workload's results, in the order of its tables' rows."""
    variables: Variables = {name: {} for name in metrics}
    if not isinstance(workload, WithGradients):
        return variables
    if workload.setup.is_exact:
        variables |= {f"smooth_{name}": {} for name in metrics}
    for path, shape in workload.shapes.items():
        sizes = dict(zip(own_dimensions(path, len(shape)), shape, strict=True))
        variables |= {f"d_{name}_d_{path}": sizes for name in metrics}
    return variables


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
