"""Ctrl-C for work that runs outside the main thread.

Python raises KeyboardInterrupt only in the main thread, and only between two of its instructions.
While that thread waits for a compiled program, whose callback searches on other threads, it would
be raised when the search is over. But Python also writes each signal to a socket at once. So while
a callback runs, every call of a kernel looks there. A callback that stops ends the program, and
with it the wait.
"""

import _thread
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from typing import Any

_LONGEST_GAP = 0.05  # seconds between two callbacks of one program


class Interrupted(Exception):
    """Ends the work of another thread, while the main one raises KeyboardInterrupt."""


class _InterruptAgain(Interrupted):
    """For a callback on the main thread, where XLA would turn KeyboardInterrupt into its own error.

    XLA drops this once the callback has ended, and that repeats the Ctrl-C. A method in Python
    would not do, since it would receive the interrupt itself.
    """

    __del__ = staticmethod(_thread.interrupt_main)


class _Signals:
    """Those that reach this process while callbacks run."""

    def __init__(self) -> None:
        self._heard, self.reported = socket.socketpair()
        self._heard.setblocking(False)
        self.reported.setblocking(False)
        self._lock = threading.Lock()
        self._is_interrupted = False
        self._last_end = -_LONGEST_GAP, (0, 0)  # its time, and where the main thread then stood

    def begin_callback(self) -> None:
        """An earlier Ctrl-C has been dealt with, unless it fell between two of a program's."""
        ended, place = self._last_end
        goes_on = time.monotonic() - ended < _LONGEST_GAP and place == _place_of_main_thread()
        if not (_callbacks or goes_on):
            self.is_interrupted()
            self._is_interrupted = False

    def end_callback(self) -> None:
        ended = -_LONGEST_GAP if self._is_interrupted else time.monotonic()
        self._last_end = ended, _place_of_main_thread()

    def is_interrupted(self) -> bool:
        with self._lock, suppress(BlockingIOError):
            while signals := self._heard.recv(64):
                # A program with a handler of its own may mean to go on.
                is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
                self._is_interrupted |= is_default and signal.SIGINT in signals
        return self._is_interrupted


_callbacks: list[object] = []  # that are running
_waits: list[object] = []  # of an interrupted thread, for its helpers


def stop_if_interrupted() -> None:
    """Call it between pieces of work that take well under a second."""
    if _waits or (_callbacks and _signals().is_interrupted()):
        raise Interrupted


@contextmanager
def stopping() -> Iterator[None]:
    """Around the main thread's wait for the others, once it has been interrupted."""
    _waits.append(None)
    try:
        yield
    finally:
        _waits.pop()


def interruptible(callback: Callable[..., Any]) -> Callable[..., Any]:
    """A function for `jax.pure_callback`, whose kernels stop at Ctrl-C."""
    signals = _signals()
    if threading.current_thread() is threading.main_thread():  # as no other may ask for signals
        earlier = signal.set_wakeup_fd(signals.reported.fileno(), warn_on_full_buffer=False)
        if earlier not in (-1, signals.reported.fileno()):  # an event loop hears them already
            signal.set_wakeup_fd(earlier)

    @wraps(callback)
    def call(*arguments: Any) -> Any:
        signals.begin_callback()
        _callbacks.append(None)
        try:
            return callback(*arguments)
        except (KeyboardInterrupt, Interrupted):
            if threading.current_thread() is not threading.main_thread():
                raise
            signals.is_interrupted()  # so that the next program does not inherit it
        finally:
            _callbacks.pop()
            signals.end_callback()
        # Only now that the stopped work is freed, as its finalisers would swallow an interrupt.
        raise _InterruptAgain

    return call


@cache
def _signals() -> _Signals:
    signals = _Signals()
    logging.getLogger("jax._src.callback").addFilter(_is_no_interrupt)

    def keep_signals_from_parent() -> None:
        earlier = signal.set_wakeup_fd(-1)
        if earlier != signals.reported.fileno():
            signal.set_wakeup_fd(earlier)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=keep_signals_from_parent)
    return signals


def _place_of_main_thread() -> tuple[int, int]:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    return id(frame), -1 if frame is None else frame.f_lasti


def _is_no_interrupt(record: logging.LogRecord) -> bool:
    """JAX logs a traceback for every callback that raises."""
    return not (record.exc_info and isinstance(record.exc_info[1], Interrupted | KeyboardInterrupt))
