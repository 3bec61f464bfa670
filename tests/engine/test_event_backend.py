"""The event-driven kernels, and stopping early, against the whole dense loop."""

from functools import partial

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import epijax as ej
from epijax.dynamics import Cascade, Hazard, Threshold
from epijax.engine.backends import event_driven
from epijax.engine.kernels import events
from tests.reference import PEOPLE, societies

pytestmark = pytest.mark.optimised

WAYS = "lazy", "eager", "shared"
COUNT_ADOPTERS = events.count_adopters


def on_events(monkeypatch, way, *arguments, **options):
    calls = []

    def counted(*inputs):
        calls.append(None)
        return COUNT_ADOPTERS(*inputs, way)

    with monkeypatch.context() as patch:
        patch.setattr(event_driven, "_LEAST_TIE_VISITS", 0)
        patch.setattr(events, "count_adopters", counted)
        swept = ej.sweep(*arguments, **options)
    assert calls
    return swept


@settings(max_examples=30)
@given(societies(), st.integers(0, 4))
def test_every_kernel_equals_rational_arithmetic_at_ties(monkeypatch, society, steps):
    drawn = ej.Replicates(32, noise=1e-12)  # too little to move a float32 threshold
    history, _, too_close = society.run(steps)
    for way in WAYS:
        swept = on_events(monkeypatch, way, society.scenario(), {}, replicates=drawn, steps=steps)
        assert too_close or (swept["adoption"] == np.float32(len(history[-1]) / PEOPLE)).all()


@pytest.mark.parametrize(
    "draws", [{"resistivity": (0.1, 0.9)}, {"noise": 0.1, "seeds": 9}, {"seeds": 30}], ids=str
)
def test_every_kernel_equals_jax_on_the_same_draws(cars, monkeypatch, draws):
    grid = {"bias.factor": [0.2, 1.0], "resistivity[older]": [0, 0.8]}
    metrics = [
        "adoption",
        "adoption[women]",
        "adoption[rest]",
        "adoption_gap",
        "worst_adoption",
        "cost",
    ]
    options = {
        "replicates": ej.Replicates(45, **draws),
        "steps": 6,
        "metrics": metrics,
        "chunk_size": 16,
    }
    dense = ej.sweep(cars, grid, **options)
    assert len(np.unique(dense["adoption"])) > 20
    for way in *WAYS, None:
        xr.testing.assert_allclose(
            on_events(monkeypatch, way, cars, grid, **options), dense, atol=1e-6
        )


def test_stopping_early_changes_no_metric(cars):
    names = "adoption", "waiting_time", "waiting_gap", "mean_cost"
    # A user's own function may read the histories, so it gets the whole loop.
    whole = {name: partial(getattr(ej.metrics, name)) for name in names}
    grid = {"resistivity": [0.1, 0.25, 0.9]}
    early = ej.sweep(cars, grid, metrics=names, steps=40)
    xr.testing.assert_allclose(early, ej.sweep(cars, grid, metrics=whole, steps=40))
    assert early["waiting_time"][2] > 39


RULES = {
    "count": ej.Sampled(0.2, law="normal", shift=0.9, dynamics=Threshold("count")),
    "hazard": ej.Sampled(dynamics=Hazard(np.linspace(-4, -3, 3)[:, None], 3.0)),
    "cascade": ej.Sampled(dynamics=Cascade(0.4)),
}


@pytest.mark.parametrize("name", RULES)
def test_every_kernel_makes_the_runs_of_a_random_mechanism(cars, monkeypatch, name):
    grid = {"bias.factor": [0.2, 1.0], "resistivity[older]": [0, 1]}
    options = {"rule": RULES[name], "replicates": ej.Replicates(45, seeds=9), "steps": 6}
    options["metrics"] = "adoption", "adoption_gap"
    dense = ej.sweep(cars, grid, **options)
    assert len(np.unique(dense["adoption"])) > 20
    for way in WAYS:
        swept = on_events(monkeypatch, way, cars, grid, **options)
        xr.testing.assert_allclose(swept, dense, atol=1e-6)


@pytest.mark.parametrize("draws", [{"resistivity": (0.1, 3.0)}, {"noise": 0.3}], ids=str)
def test_every_kernel_counts_adopters_as_jax_does(cars, monkeypatch, draws):
    cars = cars.replace(resistivity=2 * cars.resistivity)
    options = {"rule": ej.Exact(Threshold("count")), "replicates": ej.Replicates(45, **draws)}
    dense = ej.sweep(cars, {"bias.factor": [0.2, 1.0]}, **options)
    assert len(np.unique(dense["adoption"])) > 10
    for way in WAYS:
        swept = on_events(monkeypatch, way, cars, {"bias.factor": [0.2, 1.0]}, **options)
        xr.testing.assert_allclose(swept, dense, atol=1e-6)
