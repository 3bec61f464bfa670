"""Refuse a sweep that cannot fit, before any of it runs."""

import math
from pathlib import Path

import jax
import psutil

from epijax.errors import InputError
from epijax.studies.sweeps.job import Job

_CGROUP_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
# Arrays of people by scenarios: at least these in a step, and these kept per step for a gradient.
_LIVE_ARRAYS, _KEPT_ARRAYS = 6, 3


def check_memory(job: Job, *, computes_here: bool) -> None:
    """Both sizes are lower bounds, so that nothing is refused that would fit."""
    itemsize, limit = 8 if job.is_float64 else 4, memory_limit()
    scenarios = math.prod(job.sizes.values())
    numbers = sum(math.prod(shape) for _, shape in job.variables().values())
    if (size := scenarios * numbers * itemsize) > limit:
        raise InputError(
            f"The result would take {_in_words(size)} ({scenarios:,} scenarios of {numbers:,} "
            f"numbers), and there are {_in_words(limit)} of memory. Take fewer values, a sampled "
            "design in place of a grid, or gradients by group and not by person."
        )
    arrays = _LIVE_ARRAYS + _KEPT_ARRAYS * job.steps * bool(job.wrt)
    for graph in job.graphs if computes_here else ():
        width = min(job.width(graph, jax.local_devices()[0]), graph.points.size)
        if (size := arrays * graph.setup.scenario.people * width * itemsize) > limit:
            raise InputError(
                f"A chunk of {width:,} scenarios would take over {_in_words(size)}, and there are "
                f"{_in_words(limit)} of memory. Give a smaller chunk size, or fewer steps."
            )


def memory_limit() -> int:
    """The machine's memory in bytes, or the container's if that is less."""
    limits = [psutil.virtual_memory().total]
    for path in map(Path, _CGROUP_LIMITS):
        if path.is_file() and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)


def _in_words(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"
