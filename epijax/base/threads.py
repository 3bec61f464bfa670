"""The one thread pool, for work that releases the interpreter: Numba's kernels, XLA and BLAS."""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

import jax

from epijax.base.cores import usable_cores
from epijax.base.interrupts import stopping

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_PENDING_PER_THREAD = 3  # which bounds the results that wait in memory
_PATIENCE = 0.2  # seconds
_idle_pools: dict[tuple[int, int], list[ThreadPoolExecutor]] = defaultdict(list)


def in_threads(
    function: Callable[[Item], Outcome], items: Iterable[Item], threads: int | None = None
) -> Iterator[Outcome]:
    """Like `map`, on several threads, with the results in the order of the items.

    Each thread takes the caller's JAX precision and default device, which JAX keeps per thread.
    If the caller stops early or a call fails, the calls that have not begun are cancelled. After
    Ctrl-C, those that have begun stop at their next kernel.

    Args:
        function: Called once with each item.
        items: Read only a little ahead of the results.
        threads: With the caller's own. By default there is one for each usable core.

    >>> list(in_threads(abs, [-1, 2, -3]))
    [1, 2, 3]
    """
    threads = usable_cores() if threads is None else threads
    if threads <= 1:
        yield from map(function, items)
        return
    call = _with_callers_settings(function)
    pending: deque[tuple[Item, Future[Outcome]]] = deque()

    def first_result() -> Outcome:
        """Until it is there, the caller takes over the calls that no helper has begun."""
        for place, (item, future) in enumerate(pending):
            if pending[0][1].done():
                break
            if future.cancel():
                pending[place] = item, _finished(call, item)
        result = pending[0][1].result()
        pending.popleft()
        return result

    with _borrowed_pool(threads - 1) as helpers:
        try:
            for item in items:
                pending.append((item, helpers.submit(call, item)))
                if len(pending) > _PENDING_PER_THREAD * threads:
                    yield first_result()
            while pending:
                yield first_result()
        except KeyboardInterrupt:
            with stopping():
                wait([future for _, future in pending if not future.cancel()])
            raise
        finally:
            wait([future for _, future in pending if not future.cancel()])


def _finished(function: Callable[[Item], Outcome], item: Item) -> Future[Outcome]:
    """A call in this thread. If it fails, the error waits for its turn like any result."""
    future = Future[Outcome]()
    try:
        future.set_result(function(item))
    except Exception as error:
        future.set_exception(error)
    return future


@contextmanager
def _borrowed_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """One that nobody else uses, so calls may nest. It is kept, as threads are slow to start."""
    idle = _idle_pools[os.getpid(), threads]  # a forked process has none of its parent's threads
    try:
        pool = idle.pop()
    except IndexError:
        pool = ThreadPoolExecutor(threads, thread_name_prefix="epijax")
    try:
        yield pool
    finally:
        idle.append(pool)


@contextmanager
def meanwhile(function: Callable[[Item], object], items: Iterable[Item]) -> Iterator[None]:
    """Call a function with each item on another thread, while the caller goes on in Python.

    It is for work that only warms a cache, such as compiling. So failures are left for the real
    call to meet, and with one core nothing is done.
    """
    if usable_cores() <= 1:
        yield
        return
    pool = ThreadPoolExecutor(1)
    for item in items:
        pool.submit(_with_callers_settings(function), item)
    try:
        yield
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    pool.shutdown()


def left_behind_if_interrupted(function: Callable[[], Outcome]) -> Outcome:
    """Call another library's solver, which hears no Ctrl-C, on a thread that nobody waits for."""
    future = Future[Outcome]()

    def call() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call, name="epijax", daemon=True).start()
    while not wait([future], timeout=_PATIENCE).done:  # Windows cannot interrupt a plain wait
        pass
    return future.result()


def _with_callers_settings(function: Callable[[Item], Outcome]) -> Callable[[Item], Outcome]:
    is_float64 = jax.config.values["jax_enable_x64"]
    device = jax.config.values["jax_default_device"]

    def call(item: Item) -> Outcome:
        with jax.enable_x64(is_float64), jax.default_device(device):
            return function(item)

    return call
