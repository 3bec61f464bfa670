"""The progress bar of long studies."""

import sys
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

_DELAY = 1.0  # seconds


class _Hidden(AbstractContextManager[Any]):
    def __init__(self, work: Any) -> None:
        self._work = work

    def __iter__(self) -> Iterator[Any]:
        return iter(self._work)

    def __exit__(self, *_: object) -> None:
        return None

    def update(self, count: int = 1) -> None:
        return None


def progress_bar(work: int | Iterable[Any] | None, unit: str, shown: bool) -> Any:
    """A bar over a total or an iterable. It appears after a second, but never in a log file."""
    if not (shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        return _Hidden(work)
    from tqdm import tqdm  # which a batch job then need not have

    over = {"iterable" if isinstance(work, Iterable) else "total": work}
    bar = tqdm(**over, unit=f" {unit}", delay=_DELAY, mininterval=0.5, miniters=0, leave=False)
    threading.Thread(target=_keep_time, args=(weakref.ref(bar),), daemon=True).start()
    return bar


def _keep_time(reference: weakref.ref[Any]) -> None:
    """A bar is drawn only when it is updated, and one compilation or search may take long."""
    while (bar := reference()) is not None and not bar.disable:
        bar.update(0)
        del bar
        time.sleep(_DELAY)
