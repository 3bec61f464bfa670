import gc
import itertools
import os
from contextlib import suppress
from pathlib import Path

import jax
import matplotlib
import networkx as nx
import pytest
from hypothesis import HealthCheck, settings

import epijax as ej

matplotlib.use("agg")
# Tracing makes many small objects, which the collector would scan again and again.
gc.set_threshold(100_000, 50, 100)
settings.register_profile(
    "quick",
    max_examples=60,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


def pytest_configure(config):
    # Most tests spend their time compiling. The variables also reach the processes that they start.
    if config.option.markexpr != "optimised":
        os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
        with suppress(AttributeError):
            jax.config.update("jax_disable_most_optimizations", True)
        if jax.__version_info__ < (0, 11):  # XLA aborts at a flag that it does not know
            flags = os.environ.get("XLA_FLAGS", "")
            os.environ["XLA_FLAGS"] = f"{flags} --xla_cpu_use_fusion_emitters=false"


_finished = itertools.count(1)


def pytest_runtest_teardown():
    """Each compiled program holds memory maps, and XLA crashes at Linux's limit of 65,530."""
    maps = Path("/proc/self/maps")
    if next(_finished) % 4 == 0 and maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def float64():
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture(params=["float32", "float64"])
def precision(request):
    with jax.enable_x64(request.param == "float64"):
        yield request.param


@pytest.fixture
def data():
    if not os.environ.get("EPIJAX_DATA"):
        pytest.skip("set EPIJAX_DATA to the folder of real networks")
    return Path(os.environ["EPIJAX_DATA"])


@pytest.fixture
def root(request):
    return request.config.rootpath


@pytest.fixture
def villages(root, data):
    return ej.load_study(root / "experiments/villages.toml", data=data / "microfinance_villages")


@pytest.fixture
def korea(root, data):
    return ej.load_study(root / "experiments/korea.toml", data=data / "korean_family_planning")


@pytest.fixture
def cars():
    return ej.datasets.electric_cars()


@pytest.fixture
def path_of_3():
    return ej.Scenario.from_networkx(nx.path_graph(3), seeds=[0], resistivity=0.5)


@pytest.fixture
def compilations():
    """Grows by one whenever XLA compiles."""
    events = []

    def note(event, _duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield events
    jax.monitoring.unregister_event_duration_listener(note)
