"""How inner loops are compiled with Numba."""

import zlib
from collections.abc import Callable
from pathlib import Path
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
_INNER: dict[str, Any] = {"no_cpython_wrapper": True, "forceinline": True}
_CALLED = (
    "kernel.py",
    "../model/rules.py",
    "../model/luck.py",
    "sweeps/lanes.py",
    *(f"planning/{name}.py" for name in ("cascade", "standing", "moves")),
)


def inner(function: F) -> F:
    """A kernel that only other kernels call, and that becomes part of them."""
    return numba.njit(**_OPTIONS, **_INNER)(function)


def kernel(function: F) -> F:
    """A kernel that Python calls. It is kept on disk, if there is anywhere to write."""
    # Numba notices a change in the kernel's own file only, so its name covers those that it calls.
    sources = b"".join((Path(__file__).parent / name).read_bytes() for name in _CALLED)
    function.__qualname__ += f"_{zlib.crc32(sources):08x}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)
