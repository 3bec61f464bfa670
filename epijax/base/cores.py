"""The cores, devices and memory that a study may use."""

import math
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from epijax.errors import InputError

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The cores that this process may run on; fewer under a CPU quota, or if NPROC says so."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1, *_cpu_quotas()]
    if (asked := os.environ.get("NPROC", "")).isdigit():
        limits.append(int(asked))
    return max(min(limits), 1)


@cache
def _cpu_quotas() -> list[int]:
    """In cores. A container that is held to a quota still sees all the machine's."""
    times: list[Sequence[str]] = [text.split() for text in _cgroup_settings("cpu.max")]
    times += zip(
        _cgroup_settings("cpu.cfs_quota_us"), _cgroup_settings("cpu.cfs_period_us"), strict=True
    )
    return [math.ceil(int(quota) / int(period)) for quota, period in times if quota.isdigit()]


def _cgroup_settings(name: str) -> list[str]:
    """What a file holds in each control group of this process, and in those above them."""
    paths = []
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for folder in Path(group), *Path(group).parents:
                paths.append(Path(_CGROUP_ROOT, controllers, *folder.parts[1:], name))
        return [path.read_text().strip() for path in paths if path.is_file()]
    return []


def devices() -> list[Any]:
    """All of this process's, unless the caller has chosen a default one."""
    chosen = jax.config.values["jax_default_device"]
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def has_host_device() -> bool:
    """Whether JAX has its CPU back end, which a callback needs. JAX_PLATFORMS may leave it out."""
    try:
        return bool(jax.local_devices(backend="cpu"))
    except RuntimeError:
        return False


def device_memory(device: Any) -> int | None:
    """The bytes that JAX may take on an accelerator; None for a CPU."""
    return (device.memory_stats() or {}).get("bytes_limit")


@cache
def memory_limit() -> int:
    """The machine's memory in bytes, or less if a container or a batch job is held to less."""
    if sys.platform == "win32":
        import psutil

        return psutil.virtual_memory().total
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    settings = _cgroup_settings("memory.max") + _cgroup_settings("memory.limit_in_bytes")
    return min([installed, *(int(text) for text in settings if text.isdigit())])


def check_fits(subject: str, size: float, remedy: str, *, device: Any = None) -> None:
    """Refuse work that needs more than `size` bytes, if the machine or a device has fewer."""
    room = (device is not None and device_memory(device)) or memory_limit()
    if size > room:
        raise InputError(
            f"{subject} would take over {size / 1e9:,.1f} GB, and there are {room / 1e9:,.1f} GB "
            f"of memory. {remedy}"
        )


@cache
def keep_scratch_memory() -> None:
    """Stop glibc from handing each chunk's scratch memory back to the system.

    Faulting it in again doubled a chunk's time. glibc keeps up to twice the largest block that
    was ever freed, of at most 32 MiB (see mallopt(3)), so free an untouched one of about that size.
    """
    np.empty(31 * 2**20, np.uint8)
