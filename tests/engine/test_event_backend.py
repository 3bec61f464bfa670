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
from epijax.engine.kernels.events.counting import Counter
from tests.reference import PEOPLE, societies

pytestmark = pytest.mark.optimised

WAYS = "lazy", "eager", "shared"


def on_events(monkeypatch, way, *arguments, **options):
    calls = []
    count = Counter.__call__
    with monkeypatch.context() as patch:
        patch.setattr(event_driven, "_LEAST_TIE_VISITS", 0)
        patch.setattr(Counter, "__call__", lambda *given: calls.append(None) or count(*given))
        if way is not None:
            patch.setattr(Counter, "fastest_way", lambda *_: way)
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
    cars = cars.replace(
        unknown=np.asarray(cars.members("rest")) & (np.arange(cars.people) % 3 == 0)
    )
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
    "share": ej.Sampled(0.1),
    "classic": ej.Sampled(0.3, law="uniform"),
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


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_table_is_checked_as_the_kernels_read_it(cars, monkeypatch, way, dtype):
    table = np.random.default_rng(0).uniform(0.05, 0.8, (70, cars.people)).astype(dtype)
    table[66, :50] = 0  # who adopt unprompted
    grid = {"resistivity": table}
    swept = on_events(monkeypatch, way, cars, grid)
    xr.testing.assert_allclose(swept, ej.sweep(cars, grid), atol=1e-6)
    for wrong in np.nan, -0.1, 1.001, np.inf:
        table[66] = 0.5
        table[66, -1] = wrong
        with pytest.raises(ej.InputError, match=r"resistivity.*Give a number in \[0, 1\]"):
            on_events(monkeypatch, way, cars, grid)


def test_what_is_remembered_of_one_scenario_serves_no_other(cars, monkeypatch):
    drawn = {"replicates": ej.Replicates(32, noise=0.05)}
    count = ej.Exact(Threshold("count"))
    for scenario, rule in (cars, None), (cars, count), (cars.fair(), None), (cars, None):
        swept = on_events(monkeypatch, None, scenario, {}, rule=rule, **drawn)
        xr.testing.assert_allclose(swept, ej.sweep(scenario, {}, rule=rule, **drawn), atol=1e-6)
