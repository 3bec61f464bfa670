"""How the search's inner loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing, and counting references to their arrays would take most of their time.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


def inner(function: F) -> F:
    """A kernel that only other kernels call, which compiles faster."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)  # type: ignore[return-value]


def kernel(function: F) -> F:
    """A kernel that Python calls. It is kept on disk, if there is anywhere to write."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)  # type: ignore[return-value]
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)  # type: ignore[return-value]
