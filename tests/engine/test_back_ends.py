"""The kernel for closed loops, and a device's products, against JAX's dense loop on the CPU."""

from contextlib import contextmanager
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import epijax as ej
from epijax.engine import chunks
from epijax.engine.backends import event_driven, lanes
from epijax.engine.named_metrics import Summary
from epijax.engine.replicates import lowest_draws
from epijax.engine.runner import Runner
from epijax.model import sparse
from epijax.model.setup import make_setup
from tests.reference import PEOPLE, societies

pytestmark = pytest.mark.optimised
METRICS = ["adoption", "cost", "waiting_time[women]", "waiting_gap", "wasted_cost"]


@contextmanager
def on(back_end, monkeypatch):
    """Small sweeps as large ones would run, or as a GPU would."""
    calls = []

    def counted(function):
        return lambda *given, **named: calls.append(None) or function(*given, **named)

    with monkeypatch.context() as patch:
        if back_end == "events":
            patch.setattr(event_driven, "_LEAST_TIE_VISITS", 0)
            patch.setattr(event_driven.EventDriven, "run", counted(event_driven.EventDriven.run))
        elif back_end == "lanes":
            patch.setattr(lanes, "_LEAST_TIE_VISITS", 0)
            patch.setattr(lanes, "measure_lanes", counted(lanes.measure_lanes))
        else:
            of = counted(Runner.of)
            patch.setattr(Runner, "of", lambda *given, **_: of(*given, platform="gpu"))
            patch.setattr(
                sparse, "product", lambda left, right: sparse.gathered_product(left.forward, right)
            )
        yield
    assert calls


def star(leaves, seeded, **options):
    ends = np.arange(1, leaves + 1), np.zeros(leaves, int)
    options = {"resistivity": 1.0} | options
    return ej.Scenario.from_edges(
        *ends, people=leaves + 1, seeds=list(seeded), groups={"hub": [0]}, **options
    )


def stars(sizes):
    """Side by side, so that one compilation serves all. Every leaf is a seed."""
    hubs = np.repeat(np.arange(len(sizes)), sizes)
    leaves, people = len(sizes) + np.arange(len(hubs)), len(sizes) + len(hubs)
    reliability = np.random.default_rng(0).uniform(0.1, 1, people)
    options = {"resistivity": 1.0, "reliability": reliability, "groups": {"hub": range(len(sizes))}}
    return ej.Scenario.from_edges(leaves, hubs, people=people, seeds=leaves, **options)


TIES = [
    (lambda: stars(range(1, 31)), 1.0, 1),
    (lambda: star(10, range(1, 9)), 0.8, 1),
    (lambda: star(10, range(1, 4), reliability=0.7), 0.3, 1),
    (lambda: star(3, [1], reliability=[1, 0.9, 0.2, 0.1]), 0.7, 1),
    (lambda: star(3, [2, 3], reliability=[1, 0.9, 0.2, 0.1]), 0.7, 0),
    (lambda: star(3, [1, 2], reliability=0.0), 0.1, 0),
    (lambda: star(5000, range(1, 2501), reliability=0.3), 0.5, 1),
    (lambda: star(5000, range(1, 2501), reliability=0.3), 0.5001, 0),
]


@pytest.mark.parametrize(
    "back_end", ["events", "lanes", pytest.param("device", marks=pytest.mark.slow)]
)
def test_ties_adopt_on_every_back_end(back_end, monkeypatch):
    for make, threshold, adopts in TIES:
        scenario = make()
        grid = {"resistivity": np.full((32, scenario.people), threshold)}
        with on(back_end, monkeypatch):
            found = ej.sweep(scenario, grid, metrics="adoption[hub]", steps=1)
        assert (found["adoption[hub]"] == adopts).all()


@pytest.mark.parametrize(
    "back_end", ["events", "lanes", pytest.param("device", marks=pytest.mark.slow)]
)
@settings(max_examples=15)
@given(societies())
def test_every_back_end_equals_rational_arithmetic(monkeypatch, back_end, society):
    (history, _, too_close), scenario = society.run(3), society.scenario()
    rows = np.tile(scenario.seeds, (32, 1))
    if rows.any():
        with on(back_end, monkeypatch):
            found = ej.sweep(scenario, {"seeds": rows}, steps=3)
        assert too_close or np.allclose(found["adoption"], len(history[-1]) / PEOPLE)


PAYMENTS = np.random.default_rng(0).choice([0, 0, 0, 0.1, 1], (3, 168))
MODELS = {
    "lqr": (
        {"policy": ej.LQR()},
        {"bias.factor": [0.2, 0.6, 1], "policy.input_weight[women]": np.linspace(0.1, 3, 15)},
    ),
    "taxing": (
        {"policy": ej.LQR(allow_negative=True)},
        {"responsiveness": np.linspace(-1, -0.2, 40)},
    ),
    "schedule": (
        {"policy": ej.Schedule(PAYMENTS)},
        {"policy.inputs[older]": np.linspace(0, 2, 33)},
    ),
    "weights": (
        {},
        {"weight": np.random.default_rng(1).random((32, ej.datasets.electric_cars().ties))},
    ),
    "sampled": (
        {
            "rule": ej.Sampled(0.1, spontaneous=[[0.05], [0], [0.02]], shift=0.1),
            "policy": ej.Schedule(PAYMENTS),
            "replicates": ej.Replicates(64, seeds=9),
        },
        {},
    ),
    "noise": (
        {"rule": ej.Sampled(), "replicates": ej.Replicates(20)},
        {"rule.temperature": [0.02, 0.2]},
    ),
}


@pytest.mark.parametrize("back_end", ["lanes", pytest.param("device", marks=pytest.mark.slow)])
@pytest.mark.parametrize("model", MODELS)
def test_closed_loops_and_noise_equal_the_dense_loop(cars, monkeypatch, back_end, model):
    options, grid = MODELS[model]
    dense = ej.sweep(cars, grid, metrics=METRICS, steps=6, **options)
    assert len(np.unique(dense["waiting_time[women]"])) > 5
    with on(back_end, monkeypatch):
        found = ej.sweep(cars, grid, metrics=METRICS, steps=6, **options)
    xr.testing.assert_allclose(found, dense, rtol=1e-5, atol=1e-5)


def test_a_users_own_arrays_run_on_the_event_kernels(cars, monkeypatch):
    generator = np.random.default_rng(0)
    arrays = {
        "resistivity": generator.uniform(0.05, 0.8, (40, 168)),
        "seeds": 1.0 * (generator.random((40, 168)) < 0.1),
    }
    for grid in ej.Paired(arrays), {"bias.factor": [0.3, 1], "resistivity": arrays["resistivity"]}:
        with on("events", monkeypatch):
            found = ej.sweep(cars, grid, metrics=["adoption", "adoption_gap"])
        xr.testing.assert_allclose(
            found, ej.sweep(cars, grid, metrics=["adoption", "adoption_gap"]), atol=1e-6
        )


def test_fractional_seeds_and_histories_stay_in_jax(cars):
    def on_lanes(scenario, metric):
        return Runner.of(make_setup(scenario, ej.LQR()), Summary((metric,)), 10, 10**6).on_lanes

    assert on_lanes(cars, ej.metrics.cost)
    assert not on_lanes(cars, ej.metrics.lqr_objective)
    assert not on_lanes(cars.replace(seeds=0.5 * cars.seeds), ej.metrics.cost)


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_the_gathered_product_equals_the_dense_one_with_hubs_and_empty_rows(seed):
    generator = np.random.default_rng(seed)
    chance = np.repeat(generator.pareto(0.4, 150) * (generator.random(150) < 0.7) + 1e-9, 700)
    rows, columns = np.divmod(
        generator.choice(len(chance), 1500, replace=False, p=chance / chance.sum()), 700
    )
    values, dense = generator.integers(1, 9, 1500).astype(np.float32), np.zeros((150, 700))
    dense[rows, columns] = values
    left = sparse.matrix(sparse.pattern(rows, columns, dense.shape), jnp.asarray(values)).forward
    for right in (
        generator.random((700, 64)) < 0.5,
        generator.integers(9, size=700).astype(np.float32),
    ):
        np.testing.assert_array_equal(jax.jit(sparse.gathered_product)(left, right), dense @ right)


def test_a_device_draws_the_same_seeds():
    drawn, indices = ej.Replicates(5, seeds=17), np.arange(5)
    found = np.nonzero(np.asarray(lowest_draws(drawn.keys(indices), 300, 17)).T)[1]
    np.testing.assert_array_equal(found.reshape(5, 17), np.sort(drawn.drawn_seeds(300, indices)))


@pytest.mark.parametrize("kind", [jax.errors.JaxRuntimeError, ValueError])
def test_a_chunk_is_halved_when_memory_runs_out(kind):
    def chunk(some, words="RESOURCE_EXHAUSTED: Out of memory"):
        if len(some) > 4:
            raise kind(words)
        return 2 * some

    finished = []
    np.testing.assert_array_equal(
        chunks.in_turn(chunk, range(30), 16, finished.append), 2 * np.arange(30)
    )
    assert finished == [4] * 7 + [2]
    with pytest.raises(kind, match="INTERNAL"):
        chunks.in_turn(lambda some: chunk(some, "INTERNAL"), range(30), 16, finished.append)


def test_every_study_takes_its_width_from_a_devices_memory(cars, monkeypatch):
    device = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 2**24})
    monkeypatch.setattr(chunks, "devices", lambda: [device])
    assert (chunks.fitting_chunk(cars), chunks.cache_chunk(cars)) == (64, 4096)
