"""How inner loops are compiled with Numba: `kernel` for entry points, and `inner` for their parts.

Both release the interpreter, check no index, and cannot allocate: the caller passes in every array.
"""

import sys
import zlib
from collections.abc import Callable
from functools import cache, wraps
from inspect import getsource
from numbers import Number
from pickle import UnpicklingError
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np

from epijax.base.internals import NUMBA_UNCOUNTED
from epijax.base.interrupts import stop_if_interrupted

F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing, and counting references to their arrays would take most of their time.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_OPTIONS |= NUMBA_UNCOUNTED
_INNER: dict[str, Any] = {"no_cpython_wrapper": True, "forceinline": True}

# The cast to a kernel's ordinary integer, which type checkers take for `int`. It has two uses:
# - Numba's `int` leaves a uint64 unsigned, and a variable that holds both kinds becomes a float.
# - A counter that starts at a plain constant makes Numba compile each function that takes it twice.
int64 = cast(Callable[[Any], int], np.int64)


def inner(function: F) -> F:
    """A kernel that only other kernels call, and that becomes part of them."""
    return numba.njit(**_OPTIONS, **_INNER)(function)


def kernel(function: F) -> F:
    """A kernel that Python calls. It is kept on disk, if there is anywhere to write.

    Ctrl-C waits for the end of a call, so give each well under a second of work. Return no
    NamedTuple: Numba builds it by calling Python, and crashes if that raises KeyboardInterrupt.
    """
    # Numba notices a change in the kernel's own file only, so its name covers what that imports.
    function.__qualname__ += f"_{_digest(sys.modules[function.__module__]):08x}"
    try:
        compiled: Any = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # there is no folder for the cache
        compiled = numba.njit(**_OPTIONS)(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal compiled
        stop_if_interrupted()
        try:
            try:
                return compiled(*arguments)
            except (EOFError, UnpicklingError):  # a file of the cache was cut short
                compiled.recompile()
                return compiled(*arguments)
        except OSError:  # the disk is full, or the cache is someone else's
            compiled = numba.njit(**_OPTIONS)(function)
            return compiled(*arguments)

    return cast(F, call)


@cache
def _digest(module: ModuleType) -> int:
    """A checksum of a module's source, the numbers that it imports, and its functions' modules."""
    parts = [getsource(module)]
    for name, value in vars(module).items():
        home = getattr(value, "__module__", None) or ""
        if name.isupper() and isinstance(value, Number):
            parts.append(f"{name}={value!r}")
        elif callable(value) and home.startswith("epijax.") and home != module.__name__:
            parts.append(str(_digest(sys.modules[home])))
    return zlib.crc32("".join(parts).encode())
