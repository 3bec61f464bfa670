"""Ctrl-C, a full disk, small code pages, permissions and sizes that cannot fit."""

import os
import stat
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from numba.core.caching import Cache

import epijax as ej
from epijax.base import cores, interrupts
from epijax.base.result import as_latex
from epijax.base.threads import in_threads
from epijax.engine.kernels.compile import kernel
from epijax.io import output
from tests.studies_on_disk import STUDY, write_study

# At full size each job would take many minutes. The signal comes soon after its first kernel.
INTERRUPTED = """
import os, signal, threading, time
import jax, epijax as ej
from epijax.base.interrupts import interruptible
from epijax.engine.kernels import compile

signal.signal(signal.SIGINT, signal.default_int_handler)
cars, check = ej.datasets.electric_cars(), compile.stop_if_interrupted


def mean(size):
    def adoption(resistivity):
        scenario, rule = cars.replace(resistivity=resistivity), ej.Expected(runs=1024 * size)
        return ej.simulate(scenario, rule=rule, steps=size).adoption.sum()

    jax.jit(adoption)(0.5).item()


def feedback(size):
    ej.simulate(cars, policy=ej.MPC(2.0, effort=size), steps=3).adoption.sum().item()


def search(size):
    ej.plan(cars, budget=2, steps=3, effort=size, method="search")


def on_main_thread(value):  # where XLA runs a program this small, and others at times
    return jax.pure_callback(interruptible(lambda _: signal.raise_signal(signal.SIGINT)), value, 0)


def interrupt_soon():
    compile.stop_if_interrupted = check
    if is_first.acquire(blocking=False):
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()


try:
    jax.jit(on_main_thread)(0.5).item()
except KeyboardInterrupt:
    print("stopped")

for work in mean, feedback, search:
    work(2)  # compiles the kernels, during which Numba's finalisers may swallow an interrupt
    is_first, compile.stop_if_interrupted = threading.Lock(), interrupt_soon
    try:
        work(4096)
    except KeyboardInterrupt:
        print("stopped")

try:  # an interrupt that has been dealt with stops nothing later
    ej.simulate(cars, rule=ej.Expected(), steps=2).adoption.sum().item()
    time.sleep(0.1)
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    ej.simulate(cars, rule=ej.Expected(), steps=2).adoption.sum().item()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_ctrl_c_stops_callbacks_and_searches():
    done = subprocess.run([sys.executable, "-c", INTERRUPTED], capture_output=True, timeout=240)
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, [b"stopped"] * 4, b"")


def test_an_interrupt_reaches_the_other_threads_and_then_ends():
    has_begun, stopped = threading.Event(), []

    def work(is_first):
        if is_first:
            return has_begun.wait(60)
        has_begun.set()
        try:
            while True:
                interrupts.stop_if_interrupted()
        except interrupts.Interrupted:
            stopped.append(True)

    def items():
        yield from (False, True)
        has_begun.wait(60)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(in_threads(work, items(), threads=2))
    assert stopped == [True]
    interrupts.stop_if_interrupted()


def doubled(number):
    return 2 * number


@pytest.mark.parametrize("method", ["save_overload", "load_overload"])
def test_a_cache_that_fails_costs_only_time(monkeypatch, method):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Cache, "load_overload", lambda *_: None)
    monkeypatch.setattr(Cache, method, fail)
    assert kernel(doubled)(4) == 8


@pytest.mark.slow
def test_any_name_survives_a_small_code_page(tmp_path):
    study = write_study(tmp_path, STUDY.replace("minority", '"mniejszość"').replace("lqr", "none"))
    command = sys.executable, "-m", "epijax", "run", study, "--set", "shuffles=0"
    variables = os.environ | {"PYTHONIOENCODING": "cp1252", "XDG_CACHE_HOME": str(tmp_path)}
    done = subprocess.run(command, env=variables, capture_output=True, check=True)
    assert rb"mniejszo\u015b\u0107" in done.stdout


@pytest.mark.skipif(sys.platform == "win32", reason="it reads POSIX permissions")
def test_files_are_staged_in_no_private_folder(tmp_path, monkeypatch):
    """Windows gives a file the permissions of the folder in which it was made, for good."""
    modes, write = [], type(tmp_path).write_bytes

    def note_folders(path, content):
        modes.extend(stat.S_IMODE(up.stat().st_mode) for up in path.parents if usual in up.parents)
        return write(path, content)

    (usual := tmp_path / "usual").mkdir()
    monkeypatch.setattr(type(tmp_path), "write_bytes", note_folders)
    output.save(usual, {"a.csv": b"1"})
    assert modes == [stat.S_IMODE(usual.stat().st_mode)]
    assert [path.name for path in usual.iterdir()] == ["a.csv"]


def test_latex_prints_signs_as_they_are():
    text = as_latex(pd.DataFrame({"age > 65": ["p < 0.001", "a|b"]}))
    assert r"age \textgreater{} 65" in text
    assert r"p \textless{} 0.001" in text
    assert not set("<>|") & set(text)


@pytest.mark.parametrize(
    "call",
    [
        lambda crowd: ej.simulate(crowd, steps=10_000),
        lambda crowd: ej.simulate(crowd, policy=ej.MPC(1.0), steps=1000),
        lambda crowd: ej.simulate(crowd, rule=ej.Expected(runs=2**26)),
        lambda crowd: ej.compare(crowd, budget=1, runs=10**7),
        lambda crowd: ej.compare(crowd, budget=1, runs=10**4),
        lambda crowd: ej.plan(crowd, budget=1, steps=10_000),
        lambda crowd: ej.choose_ties(crowd, 1, steps=10_000),
        lambda crowd: ej.effect_of_bias(crowd, steps=10_000),
        lambda crowd: ej.effect_of_bias(crowd, rule=ej.Sampled(), runs=2**26),
        lambda crowd: ej.sensitivity(crowd, "adoption", "resistivity", steps=10_000),
        lambda crowd: ej.tune(crowd, "resistivity", objective="adoption", steps=10_000),
    ],
)
def test_a_product_of_sizes_that_cannot_fit_is_refused(monkeypatch, call):
    crowd = ej.Scenario.from_edges([0], [1], people=50_000, seeds=np.array([0]), resistivity=0.5)
    monkeypatch.setattr(cores, "memory_limit", lambda: 4 * 10**9)
    monkeypatch.setattr(cores, "device_memory", lambda _: None)
    with pytest.raises(ej.InputError, match=r"past the limit|GB of memory"):
        call(crowd)
