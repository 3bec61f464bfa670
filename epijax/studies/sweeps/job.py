"""A sweep, cut into parts that any process can compute."""

import math
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.checks import check_steps, whole_number
from epijax.base.cores import device_memory, devices
from epijax.engine.backends.event_driven import EventDriven, suits
from epijax.engine.backends.lanes import LANES
from epijax.engine.chunks import cache_chunk, in_turn, planned_chunk
from epijax.engine.expected import has_cascades, is_estimable
from epijax.engine.measure import Runner, Summary, widened
from epijax.engine.named_metrics import Metric, Metrics, find_metrics
from epijax.engine.replicates import Replicates
from epijax.errors import InputError, listing
from epijax.model.noise import is_random
from epijax.model.parameters import ParameterPath, parse_all
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup, make_setup
from epijax.studies.sweeps.designs import Points
from epijax.studies.sweeps.gradients import batch_gradients, goes_forward, own_shape

GRAPH = "graph"
# People times steps times scenarios: seconds of work, which is little to lose and enough to send.
_PART_CELLS = 2**30
_LEAST_PARTS = 32

Columns = dict[str, np.ndarray]


class Graph(NamedTuple):
    """What is swept on one scenario."""

    setup: Setup
    points: Points
    functions: tuple[Metric, ...]
    events: EventDriven | None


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
    """All that a worker needs. It holds NumPy arrays, which keep their precision when pickled."""

    graphs: list[Graph]
    graph_names: list[Any] | None
    metrics: tuple[str, ...]
    steps: int
    wrt: tuple[ParameterPath, ...]
    is_float64: bool
    chunk_size: int | None
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def sizes(self) -> dict[str, int]:
        """The dimensions of the result."""
        graphs = {} if self.graph_names is None else {GRAPH: len(self.graphs)}
        return graphs | self.graphs[0].points.sizes

    def parts(self, device: Any = None) -> list[Part]:
        """Whole chunks for this device; without one, parts that depend on the sweep alone."""
        parts = []
        for index, graph in enumerate(self.graphs):
            scenario, total = graph.setup.scenario, graph.points.size
            unit = cache_chunk(scenario) if device is None else self.width(graph, device)
            steps = self.steps + 1
            if graph.events is not None:
                steps, unit = 1, math.lcm(unit, LANES)
            most = min(_PART_CELLS // (scenario.people * steps), total // _LEAST_PARTS)
            size = max(most // unit, 1) * unit
            parts += [Part(index, at, min(at + size, total)) for at in range(0, total, size)]
        return parts

    @cached_property
    def variables(self) -> dict[str, tuple[ParameterPath | None, tuple[int, ...]]]:
        """Each result's name, with the path of a derivative and its shape for one scenario."""
        setup, points = self.graphs[0][:2]
        prefixes = ("", "smooth_") if self.wrt and setup.is_exact else ("",)
        found: dict[str, Any] = {
            prefix + name: (None, ()) for prefix in prefixes for name in self.metrics
        }
        for path in self.wrt:
            shape = own_shape(_followed(setup), path, points.shapes(setup))
            found |= {f"d_{name}_d_{path}": (path, shape) for name in self.metrics}
        return found

    def stored_steps(self) -> int:
        """The steps that a backward pass keeps."""
        shapes = [shape for path, shape in self.variables.values() if path is not None]
        return 0 if goes_forward(shapes[:: len(self.metrics)], len(self.metrics)) else self.steps

    def compute(
        self, part: Part, device: Any = None, advance: Callable[[int], Any] = lambda _: None
    ) -> Columns:
        """Each variable, with the part's scenarios on the first axis."""
        graph, device = self.graphs[part.graph], device or devices()[0]
        # The precision is a setting of the thread, which may be a worker's.
        with jax.enable_x64(self.is_float64), jax.default_device(device):
            if graph.events is not None and device.platform == "cpu":
                columns = graph.events.run(graph.functions, part.first, part.stop)
                advance(part.size)
            else:
                columns = self._in_chunks(part, device, advance)
            return dict(zip(self.variables, columns, strict=True))

    def _in_chunks(
        self, part: Part, device: Any, advance: Callable[[int], Any]
    ) -> list[np.ndarray]:
        graph = self.graphs[part.graph]
        if (part.graph, device) not in self._placed:
            self._placed[part.graph, device] = jax.device_put(graph.setup, device)
        setup, runner = self._placed[part.graph, device], self.runner(graph, device)
        # A store's parts may be far narrower than a device could take.
        enough = max(part.size + -part.size % LANES, cache_chunk(graph.setup.scenario))
        width = min(self.width(graph, device), graph.points.size, enough)

        def chunk(scenarios: np.ndarray) -> list[Any]:
            arguments = graph.points.values(setup, scenarios), graph.points.draws(scenarios)
            tables = [runner(setup, *arguments)] if setup.is_exact or not self.wrt else []
            if self.wrt:
                table, slopes = batch_gradients(
                    _followed(setup), graph.functions, self.steps, self.wrt, *arguments
                )
                tables += [table, *slopes]
            return tables

        tables = in_turn(chunk, part.first, part.stop, width, advance)
        return [np.moveaxis(row, -1, 0) for table in tables for row in table]

    def runner(self, graph: Graph, device: Any) -> Runner:
        """What gives the metrics' own values."""
        problem = Summary(graph.functions), self.steps, graph.points.size, graph.points.axes
        return Runner.of(graph.setup, *problem, platform=device.platform)

    def programs(self, graph: Graph, device: Any, width: int) -> list[Any]:
        """What a chunk of this width runs in JAX, lowered for a device."""
        first, place = np.arange(1), jax.sharding.SingleDeviceSharding(device)
        arguments = widened(
            (graph.points.values(graph.setup, first), graph.points.draws(first)), width
        )
        setup, followed, arguments = jax.tree.map(
            lambda one: jax.ShapeDtypeStruct(jnp.shape(one), jnp.result_type(one), sharding=place),
            (graph.setup, _followed(graph.setup), arguments),
        )
        lowered = (
            [self.runner(graph, device).lowered(setup, *arguments)]
            if graph.setup.is_exact or not self.wrt
            else []
        )
        if self.wrt:
            lowered.append(
                batch_gradients.lower(followed, graph.functions, self.steps, self.wrt, *arguments)
            )
        return lowered

    def width(self, graph: Graph, device: Any) -> int:
        """The scenarios in a chunk: as asked, or to suit a CPU's cache or a device's memory."""
        if self.chunk_size is not None:
            return self.chunk_size
        fitting = cache_chunk(graph.setup.scenario)
        if (memory := device_memory(device)) is None:
            # Each core has a chunk of its own in the cache, but a narrow product is slow.
            least = (
                LANES if not self.wrt and self.runner(graph, device).on_lanes else min(fitting, 32)
            )
            return max(fitting // 2, least)
        if graph.points.size <= fitting:
            return fitting
        if id(graph) not in self._planned:
            self._planned[id(graph)] = planned_chunk(partial(self.programs, graph, device), memory)
        return self._planned[id(graph)]

    @cached_property
    def _placed(self) -> dict[tuple[int, Any], Setup]:
        return {}

    @cached_property
    def _planned(self) -> dict[int, int]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: one for name, one in vars(self).items() if not name.startswith("_")}


def _followed(setup: Setup) -> Setup:
    return setup.relaxed() if setup.is_exact else setup


def named_scenarios(given: Any) -> tuple[list[Any] | None, list[Scenario]]:
    """The graphs' names, or None for a single scenario, and the scenarios."""
    if not isinstance(given, Mapping | list | tuple):
        return None, [given]
    if not given:
        raise InputError(
            "scenario is empty. Give one scenario, or a mapping from names to several."
        )
    named = given if isinstance(given, Mapping) else dict(enumerate(given))
    return list(named), list(named.values())


def make_job(
    scenario: Any,
    grid: Any,
    *,
    policy: Any,
    rule: Any,
    steps: int,
    metrics: Metrics,
    gradients: Any,
    replicates: Replicates | None,
    chunk_size: int | None,
) -> Job:
    """Check the arguments of `sweep`."""
    if not isinstance(replicates, Replicates | None):
        raise InputError(f"replicates is {replicates!r}. Give, say, Replicates(100, noise=0.05).")
    chunk = None if chunk_size is None else whole_number("chunk_size", chunk_size, 1)
    steps = check_steps(steps, 0)
    names, scenarios = named_scenarios(scenario)
    graphs, shapes = [], set()
    for one in scenarios:
        setup = make_setup(one, policy, rule)
        points, named = Points(setup, grid, replicates), find_metrics(one, metrics)
        swept = [str(path) for path in points.axes]
        wrt = parse_all(_followed(setup), swept if gradients is True else gradients or ())
        is_unbiased = replicates and has_cascades(setup) and all(map(is_estimable, named.values()))
        if wrt and is_random(setup.rule) and not is_unbiased:
            raise InputError(
                "Gradients of a random rule need Sampled, runs or replicates, a local policy, and "
                "our metrics of adoption, cost or waiting. Otherwise take them with sensitivity."
            )
        if gradients is True and not wrt:
            raise InputError("gradients is True, but no path is swept. Name the paths.")
        shapes.add(tuple(own_shape(_followed(setup), path, points.shapes(setup)) for path in wrt))
        functions = tuple(named.values())
        setup, events = jax.device_get(setup), None
        if not wrt and suits(setup, points, functions, steps):
            events = EventDriven(setup, points, steps)
        graphs.append(Graph(setup, points, functions, events))
    if len(shapes) > 1:
        raise InputError(
            f"The gradients in {listing(map(str, wrt))} differ in shape between the graphs. Sweep "
            "each graph by itself, or take them by group."
        )
    is_float64 = jnp.result_type(float) == jnp.float64
    job = Job(graphs, names, tuple(named), steps, wrt, is_float64, chunk)
    if clashes := [name for name in named if name in (*swept, *job.sizes)]:
        raise InputError(f"{clashes[0]!r} names both a metric and a dimension. Rename the metric.")
    return job
