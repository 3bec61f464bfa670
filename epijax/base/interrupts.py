"""Ctrl-C for work that runs outside the main thread.

Python raises KeyboardInterrupt only in the main thread, and only between two of its instructions.
While that thread waits for a compiled program, whose callback searches on other threads, it would
be raised when the search is over. So a listening thread hears the signal at once, and every call
of a kernel asks whether to stop. A callback that stops ends the program, and with it the wait.
"""

import logging
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType

_POLL = 0.05  # seconds
_reasons_to_stop: list[Callable[[], bool]] = []  # each says whether it still holds


class Interrupted(Exception):
    """Ends the work of another thread, while the main one raises KeyboardInterrupt."""


def stop_if_interrupted() -> None:
    """Call it between pieces of work that take well under a second."""
    if _reasons_to_stop and any(holds() for holds in _reasons_to_stop.copy()):
        raise Interrupted


@contextmanager
def stopping(holds: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Around the main thread's wait for the others, once it has been interrupted."""
    _reasons_to_stop.append(holds)
    try:
        yield
    finally:
        _reasons_to_stop.remove(holds)


def listen_for_interrupts() -> None:
    """Call it as a callback is traced. Only the main thread may have signals reported."""
    if threading.current_thread() is threading.main_thread():
        _start_listener()


@cache
def _start_listener() -> None:
    heard, reported = socket.socketpair()
    reported.setblocking(False)
    earlier = signal.set_wakeup_fd(reported.fileno(), warn_on_full_buffer=False)
    if earlier != -1:  # an event loop hears the signals, and only one listener can
        signal.set_wakeup_fd(earlier)
        heard.close()
        reported.close()
        return
    logging.getLogger("jax._src.callback").addFilter(_is_no_interrupt)
    threading.Thread(target=_listen, args=(heard, reported), name="epijax", daemon=True).start()


def _listen(heard: socket.socket, reported: socket.socket) -> None:
    with heard, reported:
        while signals := heard.recv(64):
            # A program with a handler of its own may mean to go on.
            is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
            if signal.SIGINT in signals and is_default:
                _stop_until_main_thread_moves()


def _stop_until_main_thread_moves() -> None:
    """Once it has left the instruction that it is in, it has seen the signal."""

    def place() -> tuple[FrameType | None, int]:
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        return frame, -1 if frame is None else frame.f_lasti

    first = place()
    with stopping(lambda: place() == first):
        while place() == first:
            time.sleep(_POLL)


def _is_no_interrupt(record: logging.LogRecord) -> bool:
    """JAX logs a traceback for every callback that raises."""
    return not (record.exc_info and isinstance(record.exc_info[1], Interrupted | KeyboardInterrupt))
