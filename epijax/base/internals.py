"""All that epijax takes from other libraries without their promise. Its tests fail on a change."""

import multiprocessing
import re
import sys
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import suppress
from typing import Any

# Turns off Numba's counting of references to arrays.
NUMBA_UNCOUNTED = {"_nrt": False}


def stata_layout(reader: Any) -> tuple[int, list[str], list[str]]:
    """An open `StataReader`'s number of rows, and each column's set of labels and format."""
    return reader._nobs, reader._lbllist, reader._fmtlist


def forks(executor: Executor) -> bool:
    """Whether an executor starts its workers by forking this process."""
    is_pool = isinstance(executor, ProcessPoolExecutor)
    return is_pool and vars(executor)["_mp_context"].get_start_method() == "fork"


def worker_number() -> int:
    """That of this process among those of a pool or of a local Dask cluster, or else 0."""
    name = multiprocessing.current_process().name
    if "distributed" in sys.modules:
        with suppress(ValueError):  # outside a worker
            name = str(sys.modules["distributed"].get_worker().name)
    digits = re.search(r"\d+$", name)
    return int(digits[0]) if digits else 0


def dask_client(executor: Any) -> tuple[Any, dict[str, Any]] | None:
    """The `Client` that an executor is or stands for, with its options for `submit`."""
    client = getattr(executor, "_client", executor)
    is_dask = type(client).__module__.startswith("distributed.")
    return (client, getattr(executor, "_kwargs", {})) if is_dask else None
