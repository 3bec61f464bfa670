import io
import threading
import time

import pytest

from epijax.base import progress
from epijax.base.threads import in_threads


def test_calls_may_nest_and_come_back_in_order():
    def row(first):
        return list(in_threads(lambda second: 10 * first + second, range(5), 2))

    assert list(in_threads(row, range(20), 3)) == [list(range(n, n + 5)) for n in range(0, 200, 10)]


def test_a_failure_comes_in_its_turn_and_leaves_no_call_running():
    running = set()

    def work(item):
        running.add(item)
        time.sleep(0.02 if item == 0 else 0.001)
        running.remove(item)
        return 1 / (item - 3)

    results = in_threads(work, range(100), 2)
    assert [next(results) for _ in range(3)] == [-1 / 3, -1 / 2, -1]
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert not running


def test_a_bar_appears_although_nothing_updates_it(monkeypatch):
    is_drawn = threading.Event()

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            if "searches" in text:
                is_drawn.set()
            return super().write(text)

    monkeypatch.setattr("sys.stderr", Terminal())
    monkeypatch.setattr(progress, "_DELAY", 0.01)
    with progress.progress_bar(1, "searches", shown=True):
        assert is_drawn.wait(30)
