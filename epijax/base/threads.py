"""The one thread pool, for work that releases the interpreter: Numba's kernels, XLA and BLAS."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import jax

from epijax.base.cores import usable_cores

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_PENDING_PER_THREAD = 3  # which bounds the results that wait in memory


def in_threads(
    function: Callable[[Item], Outcome], items: Iterable[Item], threads: int | None = None
) -> Iterator[Outcome]:
    """Like `map`, on several threads, with the results in the order of the items.

    Each thread takes the caller's JAX precision and default device, which JAX keeps per thread.
    If the caller stops early or a call fails, the calls that have not begun are cancelled.

    Args:
        function: Called once with each item.
        items: Read only a little ahead of the results.
        threads: By default one for each usable core. With 1, no thread is started.

    >>> list(in_threads(abs, [-1, 2, -3]))
    [1, 2, 3]
    """
    threads = usable_cores() if threads is None else threads
    if threads <= 1:
        yield from map(function, items)
        return
    pool, call = ThreadPoolExecutor(threads), _with_callers_settings(function)
    pending: deque[Future[Outcome]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(call, item))
            if len(pending) > _PENDING_PER_THREAD * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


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
        pool.shutdown(cancel_futures=True)
        raise
    pool.shutdown()


def _with_callers_settings(function: Callable[[Item], Outcome]) -> Callable[[Item], Outcome]:
    is_float64 = jax.config.values["jax_enable_x64"]
    device = jax.config.values["jax_default_device"]

    def call(item: Item) -> Outcome:
        with jax.enable_x64(is_float64), jax.default_device(device):
            return function(item)

    return call
