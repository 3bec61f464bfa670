"""The width of a chunk of cases that suits a device, and a loop over such chunks."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from epijax.base.cores import device_memory, devices
from epijax.model.scenario import Scenario

# People times scenarios in one chunk, so that the arrays of a step stay in a CPU's cache.
_CHUNK_CELLS = 2**20
MEMORY_PART = 1 / 4  # of a device's memory, for one chunk
_BYTES_PER_CELL = 256  # per person and case, where no program is at hand to ask
WIDEST = 2**14
_PROBE_WIDTH = 256


def cache_chunk(scenario: Scenario) -> int:
    """A power of two between 8 and 4096, which depends on no machine."""
    return min(max(_power_of_two(_CHUNK_CELLS // scenario.people), 8), 4096)


def fitting_chunk(scenario: Scenario) -> int:
    """A power of two that suits a CPU's cache, or a device's memory."""
    if (memory := device_memory(devices()[0])) is None:
        return cache_chunk(scenario)
    return chunk_in(scenario, memory)


def chunk_in(scenario: Scenario, memory: int) -> int:
    """A power of two that suits so many bytes of a device."""
    return min(_power_of_two(MEMORY_PART * memory / _BYTES_PER_CELL / scenario.people), WIDEST)


def planned_chunk(programs: Callable[[int], Iterable[jax.stages.Traced]], memory: int) -> int:
    """The widest power of two that fits in `memory` bytes, by the compiler's own figures.

    `programs` gives what a chunk of some width runs.
    """
    compiled = (program.lower().compile() for program in programs(_PROBE_WIDTH))
    probed_bytes = max(map(planned_bytes, compiled))
    bytes_per_case = probed_bytes / _PROBE_WIDTH
    return min(_power_of_two(MEMORY_PART * memory / bytes_per_case), WIDEST)


def planned_bytes(compiled: Any) -> int:
    """What a call takes in all."""
    plan = compiled.memory_analysis()
    return plan.temp_size_in_bytes + plan.argument_size_in_bytes + plan.output_size_in_bytes


def _power_of_two(most: float) -> int:
    return max(2 ** int(most).bit_length() // 2, 1)


def in_turn(
    chunk: Callable[[np.ndarray], Any], span: range, width: int, advance: Callable[[int], object]
) -> Any:
    """Call `chunk` on rows of `width` indices from a span, and join its results on their last axis.

    The last chunk repeats its last index, to keep its compiled shape. Where memory runs out, the
    width is halved. `advance` is told how many cases each chunk has finished.
    """
    results = []
    start = span.start
    while start < span.stop:
        indices = np.minimum(np.arange(start, start + width), span.stop - 1)
        try:
            result = jax.device_get(chunk(indices))
        except (jax.errors.JaxRuntimeError, ValueError) as error:  # the latter after one good call
            if "RESOURCE_EXHAUSTED" not in str(error) or width == 1:
                raise
            width //= 2
            continue
        count = min(width, span.stop - start)
        results.append(first_cases(result, count))
        advance(count)
        start += count
    return joined(results)


def first_cases(tree: Any, count: int) -> Any:
    """Drop the padding from the last axis of each array."""
    return jax.tree.map(lambda leaf: np.asarray(leaf)[..., :count], tree)


def joined(trees: list[Any]) -> Any:
    """Join like pytrees on the last axis of each array."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=-1), *trees)
