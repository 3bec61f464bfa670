"""How many threads a study may use."""

import os


def usable_cores() -> int:
    """The cores that this process may run on; fewer if NPROC says so, as for XLA."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("NPROC", "")
    return max(min(cores or 1, int(limit) if limit.isdigit() else cores or 1), 1)
