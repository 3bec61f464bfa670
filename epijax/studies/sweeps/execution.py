"""Compute a job's parts here, on any executor, or on Dask, within the memory that there is."""

import math
import queue
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, islice
from typing import Any

from epijax.base.cores import check_fits, devices
from epijax.base.internals import dask_client, forks, worker_number
from epijax.base.progress import progress_bar
from epijax.engine.workload import Device, on_devices
from epijax.errors import InputError
from epijax.studies.sweeps.job import Columns, Job, Part

# Enough to keep any cluster busy, without queueing a copy of the job for every part.
_MOST_PENDING = 1024

# In a worker: the job of its last part, by its token.
_latest: dict[str, Job] = {}
_this_worker = threading.local()
_arrivals = count()


def computed(
    job: Job, parts: Sequence[Part], executor: Any, progress: bool
) -> Iterator[tuple[Part, Columns]]:
    """Each part with its results: in order if computed here, and otherwise as each finishes."""
    if not (executor is None or hasattr(executor, "submit")):
        raise InputError(
            f"executor is {executor!r}. Give a concurrent.futures.Executor or a Dask Client."
        )
    with progress_bar(sum(part.size for part in parts), "scenarios", progress) as bar:
        if executor is None:
            yield from _here(job, parts, bar.update)
            return
        for part, columns in _on_executor(job, parts, executor):
            bar.update(part.size)
            yield part, columns


def _here(
    job: Job, parts: Sequence[Part], advance: Callable[[int], object]
) -> Iterator[tuple[Part, Columns]]:
    def compute(part: Part, device: Device) -> tuple[Part, Columns]:
        return part, job.compute(part, device, advance)

    return on_devices(compute, parts, job.least_bytes)


def _on_executor(job: Job, parts: Sequence[Part], executor: Any) -> Iterator[tuple[Part, Columns]]:
    shared: Any = job
    submit = executor.submit
    # `Client.get_executor()` would send the job with every part.
    if dask := dask_client(executor):
        client, options = dask
        submit = partial(client.submit, **options)
        shared = _on_each_worker(client, job)
    elif forks(executor):
        raise InputError(
            "executor forks its workers, which can deadlock JAX. Give it "
            "mp_context=multiprocessing.get_context('spawn')."
        )
    return _as_finished(partial(submit, _compute, shared), parts)


def _as_finished(submit: Callable[[Part], Any], parts: Sequence[Part]) -> Iterator[Any]:
    """Works alike for Dask's futures and the standard ones. Stopping early cancels the rest."""
    waiting = iter(parts)
    pending = set[Any]()
    finished = queue.SimpleQueue[Any]()
    try:
        while True:
            for part in islice(waiting, _MOST_PENDING - len(pending)):
                future = submit(part)
                pending.add(future)
                future.add_done_callback(finished.put)
            if not pending:
                return
            future = finished.get()
            pending.remove(future)
            yield future.result()
    finally:
        for future in pending:
            with suppress(Exception):  # Dask's client may be closed, which the first error tells
                future.cancel()


def _on_each_worker(client: Any, job: Job) -> Any:
    """A future, which each worker fetches once. Unlike scattered data, it outlives a worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_itself, job, key=f"epijax-job-{job.token}")


def _itself(job: Job) -> Job:
    return job


def _compute(job: Job, part: Part) -> tuple[Part, Columns]:
    # A fresh copy of the job would compile the user's own metrics and policy again.
    job = _latest.get(job.token, job)
    _latest.clear()
    _latest[job.token] = job
    return part, job.compute(part, _own_device(), advance=lambda _: None)


def _own_device() -> Device:
    """Workers take the devices in turn: processes by their numbers, and threads as they arrive."""
    if not hasattr(_this_worker, "turn"):
        _this_worker.turn = worker_number() + next(_arrivals)
    usable = devices()
    return usable[_this_worker.turn % len(usable)]


def check_memory(job: Job, *, computes_here: bool, copies: int = 1) -> None:
    """Refuse a result or a chunk that cannot fit. The sizes are lower bounds.

    Args:
        job: The sweep.
        computes_here: Whether this process runs the chunks.
        copies: How many copies of the result it will hold at once.
    """
    scenarios = math.prod(job.sizes.values())
    numbers = sum(math.prod(sizes.values()) for sizes in job.variables.values())
    check_fits(
        f"The result ({scenarios:,} scenarios of {numbers:,} numbers)",
        copies * scenarios * numbers * (8 if job.is_float64 else 4),
        "Take fewer values, a sampled design in place of a grid, or gradients by group and not by "
        "person.",
    )
    if computes_here:
        remedy = "Give a smaller chunk size, or fewer steps."
        check_fits("One chunk", job.least_bytes, remedy, device=devices()[0])
