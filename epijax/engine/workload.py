"""All the cases of one model, cut into spans and chunks that suit the cores and devices."""

import math
import queue
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.cores import (
    device_memory,
    devices,
    keep_scratch_memory,
    memory_limit,
    usable_cores,
)
from epijax.base.threads import in_threads
from epijax.engine.backends import event_driven
from epijax.engine.backends.lanes import LANES
from epijax.engine.cases import Cases, Grid, Keys, Values
from epijax.engine.chunks import cache_chunk, fitting_chunk, in_turn, planned_chunk
from epijax.engine.runner import Runner, RunSummary, reads_history
from epijax.model.setup import Setup

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Device = Any  # JAX's own class is opaque to type checkers
Program = jax.stages.Traced
Placed = Callable[[Any], Any]  # makes the arrays of a pytree abstract, and puts them on a device

# People times steps times cases: seconds of work, which is little to lose and enough to send.
# Stored sweeps are cut by these two numbers.
_SPAN_CELLS = 2**30
_LEAST_SPANS = 32
_EVENT_CELLS = 2**23  # people times cases, which take a few milliseconds if cascades are small
_LEAST_WIDTH = 32  # a narrower sparse product is slow
_LIVE_ARRAYS = 6  # a step holds at least so many arrays of people by cases
_MEMORY_MARGIN = 4  # the room that a chunk gets, as a multiple of its lower bound


class Workload:
    """Runs any span of a model's cases on any device, on the back end that suits them there.

    A span is the unit that one thread or worker takes, and a chunk is the part of it that one
    compiled call runs. Threads may share a workload, and it can be pickled if its arguments can.

    Args:
        setup: A concrete model.
        summary: What is kept of each run.
        steps: The length of each run.
        cases: The values and keys of the cases, by their indices.
        total: The number of cases.
        planned: The number in all the caller's work on this model, if that is more.
        chunk_size: The cases in a chunk, in place of a number that suits the device.
    """

    def __init__(
        self,
        setup: Setup,
        summary: RunSummary,
        steps: int,
        cases: Cases,
        total: int,
        *,
        planned: int | None = None,
        chunk_size: int | None = None,
    ) -> None:
        self.setup = setup
        self.summary = summary
        self.steps = steps
        self.cases = cases
        self.total = total
        self._planned = max(total, planned or 0)
        self._chunk_size = chunk_size
        self._events = self._event_driven()
        self._placed: dict[Device, Setup] = {}
        self._widths: dict[Device, int] = {}
        self._runners: dict[str, Runner] = {}

    @property
    def is_event_driven(self) -> bool:
        """Whether a CPU runs these cases on the event-driven kernels."""
        return self._events is not None

    def spans(self, device: Device | None = None) -> list[range]:
        """Spans of whole chunks for a device; without one, spans that depend on no machine."""
        scenario = self.setup.scenario
        cells_per_case = scenario.people * (1 if self.is_event_driven else self.steps + 1)
        longest = min(_SPAN_CELLS // cells_per_case, self.total // _LEAST_SPANS)
        if device is not None and self._runs_events_on(device):
            # As many for each core, and none so short that to hand it out takes much of its time.
            cores = usable_cores()
            rounds = math.ceil(self.total / cores / max(longest, _EVENT_CELLS // cells_per_case, 1))
            length = math.ceil(self.total / cores / rounds / LANES) * LANES
        else:
            unit = cache_chunk(scenario) if device is None else self.width(device)
            unit = math.lcm(unit, LANES) if self.is_event_driven else unit
            length = max(longest // unit, 1) * unit
        starts = range(0, self.total, length)
        return [range(start, min(start + length, self.total)) for start in starts]

    def run(self, span: range, device: Device, advance: Callable[[int], object]) -> Any:
        """The summaries of a span, with its cases last. `advance` is told of each chunk's size."""
        keep_scratch_memory()
        with jax.default_device(device):
            if self._events is not None and device.platform == "cpu":
                table = self._events.run(span)
                if table is not None:
                    advance(len(span))
                    return table
            setup = self._setup_on(device)
            # A stored sweep's spans may be far narrower than a device could take.
            whole_lanes = len(span) + -len(span) % LANES
            enough = max(whole_lanes, cache_chunk(setup.scenario))
            width = min(self.width(device), self.total, enough)
            return in_turn(partial(self._chunk, device, setup), span, width, advance)

    def width(self, device: Device) -> int:
        """The cases in a chunk: as asked, or to suit a CPU's cache or a device's memory."""
        if self._chunk_size is not None:
            return self._chunk_size
        if device not in self._widths:
            self._widths[device] = self._suitable_width(device)
        return self._widths[device]

    def least_bytes(self, device: Device) -> int:
        """A lower bound on the memory that one chunk takes on the device."""
        width = 1 if self._runs_events_on(device) else min(self.width(device), self.total)
        cells = self.setup.scenario.people * width
        return (_LIVE_ARRAYS + self._kept_arrays()) * cells * jnp.result_type(float).itemsize

    def programs(self, device: Device, width: int) -> list[Program]:
        """What a chunk of this width runs in JAX, traced for a device that need not be present."""
        sharding = jax.sharding.make_single_device_sharding(device)

        def abstract(leaf: Any, shape: tuple[int, ...]) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(shape, jnp.result_type(leaf), sharding=sharding)

        def placed(tree: Any) -> Any:
            return jax.tree.map(lambda leaf: abstract(leaf, jnp.shape(leaf)), tree)

        values, keys = jax.tree.map(
            lambda leaf: abstract(leaf, (*leaf.shape[:-1], width)), self.cases(np.arange(1))
        )
        return self._traced(device, placed, values, keys)

    def runner(self, device: Device) -> Runner:
        """What runs a chunk on this device, unless the event-driven kernels do."""
        if device.platform not in self._runners:
            vary: Any
            if isinstance(self.cases, Grid):
                vary = self.cases.axes
            else:
                vary = dict.fromkeys(self.cases(np.arange(1))[0])
            self._runners[device.platform] = Runner.of(
                self.setup, self.summary, self.steps, self._planned, vary, platform=device.platform
            )
        return self._runners[device.platform]

    # A workload that takes gradients as well may override the next five methods.

    def _chunk(self, device: Device, setup: Setup, indices: np.ndarray) -> Any:
        return self.runner(device)(setup, *self.cases(indices))

    def _traced(self, device: Device, placed: Placed, values: Values, keys: Keys) -> list[Program]:
        return [self.runner(device).traced(placed(self.setup), values, keys)]

    def _event_driven(self) -> event_driven.EventDriven | None:
        return event_driven.if_suited(self.setup, self.summary, self.steps, self.cases)

    def _kept_arrays(self) -> int:
        """The arrays of people by cases that a chunk keeps from step to step, at the least."""
        return 0

    def _is_plain(self) -> bool:
        """Whether a chunk is one pass through the steps that keeps only totals."""
        return not reads_history(self.summary)

    def _runs_events_on(self, device: Device) -> bool:
        return self.is_event_driven and device.platform == "cpu"

    def _setup_on(self, device: Device) -> Setup:
        """It is copied there once, unless it is there already."""
        seeds = self.setup.scenario.seeds
        if isinstance(seeds, jax.Array) and seeds.devices() == {device}:
            return self.setup
        if device not in self._placed:
            self._placed[device] = jax.device_put(self.setup, device)
        return self._placed[device]

    def _suitable_width(self, device: Device) -> int:
        scenario = self.setup.scenario
        in_cache = cache_chunk(scenario)
        memory = device_memory(device)
        if memory is None:
            # Each core has a chunk of its own in the cache.
            if self._is_plain() and self.runner(device).on_lanes:
                # The kernel takes a block at a time, so a wider chunk only saves calls.
                has_enough = self.total >= in_cache * usable_cores()
                return max(in_cache if has_enough else in_cache // 2, LANES)
            return max(in_cache // 2, min(in_cache, _LEAST_WIDTH))
        # Asking the compiler takes a compilation, so do it only if the cases may not all fit.
        sure_to_fit = max(in_cache, fitting_chunk(scenario)) if self._is_plain() else in_cache
        if self.total <= sure_to_fit:
            return sure_to_fit
        return planned_chunk(lambda width: self.programs(device, width), memory)

    def __getstate__(self) -> dict[str, Any]:
        """Another process has devices of its own."""
        return vars(self) | {"_placed": {}, "_widths": {}, "_runners": {}}


def on_devices(
    function: Callable[[Item, Device], Outcome], items: Sequence[Item], least_bytes: int
) -> Iterator[Outcome]:
    """Call `function(item, device)` on a thread for each core or device, with results in order.

    Args:
        function: It has the device to itself, or on a CPU one core.
        items: Such as the spans of a workload.
        least_bytes: A lower bound on the memory of one call, which limits the threads on a CPU.
    """
    usable = devices()
    threads = len(usable)
    if usable[0].platform == "cpu":
        fit_in_memory = memory_limit() // (_MEMORY_MARGIN * least_bytes)
        threads = max(threads, min(usable_cores(), fit_in_memory))
    idle = queue.SimpleQueue[Device]()
    for thread in range(threads):
        idle.put(usable[thread % len(usable)])

    def on_idle_device(item: Item) -> Outcome:
        device = idle.get()
        try:
            return function(item, device)
        finally:
            idle.put(device)

    return in_threads(on_idle_device, items, min(threads, len(items)))
