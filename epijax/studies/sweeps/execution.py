"""Compute a job's parts here, on any executor, or on Dask."""

import concurrent.futures
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from epijax.errors import InputError
from epijax.studies.progress import progress_bar
from epijax.studies.sweeps.job import Columns, Job, Part

# Enough to keep any cluster busy, without queueing a copy of the job for every part.
_MOST_PENDING = 1024

_latest: dict[str, Job] = {}


def computed(
    job: Job, parts: Sequence[Part], executor: Any, progress: bool
) -> Iterator[tuple[Part, Columns]]:
    """Each part with its results, as it finishes."""
    if not (executor is None or hasattr(executor, "submit")):
        raise InputError(
            f"executor is {executor!r}. Give a concurrent.futures.Executor or a Dask Client."
        )
    with progress_bar(sum(part.size for part in parts), "scenarios", progress) as bar:
        if executor is None:
            yield from ((part, job.compute(part, bar.update)) for part in parts)
            return
        for part, columns in _on_executor(job, parts, executor):
            bar.update(part.size)
            yield part, columns


def _on_executor(job: Job, parts: Sequence[Part], executor: Any) -> Iterator[tuple[Part, Columns]]:
    wait: Any = concurrent.futures.wait
    shared: Any = job
    # `Client.get_executor()` would send the job with every part.
    client = getattr(executor, "_client", executor)
    if type(client).__module__.startswith("distributed."):
        from distributed import wait

        executor, shared = client, _on_each_worker(client, job)
    elif isinstance(executor, concurrent.futures.ProcessPoolExecutor):
        _refuse_fork(executor)
    waiting, pending = iter(parts), set()
    try:
        while True:
            more = islice(waiting, _MOST_PENDING - len(pending))
            pending |= {executor.submit(_compute, shared, part) for part in more}
            if not pending:
                return
            done, pending = wait(pending, return_when="FIRST_COMPLETED")
            yield from (future.result() for future in done)
    finally:
        for future in pending:
            future.cancel()


def _on_each_worker(client: Any, job: Job) -> Any:
    """A future, which each worker fetches once. Unlike scattered data, it outlives a worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_itself, job, key=f"epijax-job-{job.token}")


def _refuse_fork(executor: Any) -> None:
    if executor._mp_context.get_start_method() == "fork":
        raise InputError(
            "executor forks its workers, which can deadlock JAX. Give it "
            "mp_context=multiprocessing.get_context('spawn')."
        )


def _itself(job: Job) -> Job:
    return job


def _compute(job: Job, part: Part) -> tuple[Part, Columns]:
    # A fresh copy of the job would compile the user's own metrics and policy again.
    job = _latest.get(job.token, job)
    _latest.clear()
    _latest[job.token] = job
    return part, job.compute(part)
