import json

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import epijax as ej
from epijax.errors import InputWarning

pytestmark = pytest.mark.optimised

RANGES = {"bias.factor": (0.2, 1), "resistivity[women]": (0.5, 1)}


def test_a_paired_design_is_the_diagonal_of_the_grid(cars):
    rows = {"bias.factor": [0.2, 0.5, 1.0], "resistivity": [0.3, 0.2, 0.1]}
    grid, paired = ej.sweep(cars, rows), ej.sweep(cars, ej.Paired(rows))
    np.testing.assert_array_equal(paired["adoption"], np.diag(grid["adoption"]))
    assert len(set(paired["adoption"].values)) > 1
    assert paired["resistivity"].dims == ("sample",)
    assert paired["resistivity"].values.tolist() == rows["resistivity"]


@pytest.mark.parametrize("method", ["sobol", "latin_hypercube"])
def test_a_sampled_design_has_one_value_in_each_interval(method):
    first, again, other = (
        ej.Paired.sample(RANGES, 16, method=method, random_seed=seed).values for seed in (5, 5, 6)
    )
    for path, (low, high) in RANGES.items():
        assert sorted((16 * (first[path] - low) / (high - low)).astype(int)) == list(range(16))
        assert (first[path] == again[path]).all()
        assert (first[path] != other[path]).all()


DRAWS = {
    "first": lambda scenario, _: scenario.resistivity[0],
    "last": lambda scenario, _: scenario.resistivity[-1],
    "seeds": lambda scenario, _: scenario.seeds.sum(),
    "first_seeded": lambda scenario, _: scenario.seeds[0],
}


def test_replicates_follow_their_laws_and_are_common_to_all_points(cars):
    drawn = ej.Replicates(500, resistivity=(0.2, 0.6), seeds=42)
    found = ej.sweep(cars, {"bias.factor": [0.5, 1]}, replicates=drawn, metrics=DRAWS, steps=0)
    one = found.isel({"bias.factor": 0}, drop=True)
    xr.testing.assert_equal(one, found.isel({"bias.factor": 1}, drop=True))
    assert stats.kstest(one["first"], stats.uniform(0.2, 0.4).cdf).pvalue > 0.01
    assert abs(np.corrcoef(one["first"], one["last"])[0, 1]) < 0.15
    assert (one["seeds"] == 42).all()
    assert stats.binomtest(int(one["first_seeded"].sum()), 500, 42 / 168).pvalue > 0.01

    level = cars.replace(resistivity=[0.5] * 167 + [0])
    noisy = ej.sweep(level, {}, replicates=ej.Replicates(500, noise=0.02), metrics=DRAWS, steps=0)
    assert stats.kstest(noisy["first"], stats.logistic(0.5, 0.02).cdf).pvalue > 0.01
    assert not noisy["last"].any()


def test_replicates_depend_on_their_seed_and_number_alone(cars):
    def adoption(count, chunk_size, random_seed=0):
        drawn = ej.Replicates(count, resistivity=(0, 1), random_seed=random_seed)
        return ej.sweep(cars, {}, replicates=drawn, chunk_size=chunk_size)["adoption"].values

    np.testing.assert_array_equal(adoption(40, 8)[:20], adoption(20, 3))
    assert (adoption(40, 8) != adoption(40, 8, random_seed=1)).any()


def test_several_graphs_equal_their_own_sweeps(cars, path_of_3):
    graphs, grid = {"cars": cars, "path": path_of_3}, {"resistivity": [0.1, 0.6]}
    found = ej.sweep(graphs, grid)
    for name, scenario in graphs.items():
        xr.testing.assert_equal(found.sel(graph=name, drop=True), ej.sweep(scenario, grid))
    with pytest.raises(ValueError, match="differ in shape between the graphs"):
        ej.sweep(graphs, grid, gradients="reliability")


def test_results_that_are_not_finite_are_counted(path_of_3):
    with pytest.warns(InputWarning, match="Of 3 scenarios.*completion_time in 2"):
        found = ej.sweep(path_of_3, {"resistivity": [0.1, 0.6, 0.7]}, metrics="completion_time")
    assert json.loads(found.attrs["non_finite"]) == {"completion_time": 2}


def test_a_sweep_too_large_for_memory_is_refused_with_its_size(cars):
    row = np.linspace(0.1, 1, 10_000)
    with pytest.raises(
        ValueError, match=r"1,000,000,000,000 scenarios.*8,000.0 GB.*sampled design"
    ):
        ej.sweep(cars, {"bias.factor": row, "resistivity": row, "reliability": row})
    with pytest.raises(ValueError, match="smaller chunk size"):
        ej.sweep(
            cars,
            {"bias.factor": row},
            rule=ej.Sigmoid(),
            gradients="reliability",
            steps=10**4,
            chunk_size=10**4,
        )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda _: ej.Paired({"seeds": [0], "weight": [1, 2]}), "same length"),
        (lambda _: ej.Paired.sample(RANGES, 100), "Give 128"),
        (lambda _: ej.Paired.sample({"weight": (2, 1)}, 4), r"Give \(low, high\)"),
        (lambda cars: ej.sweep(cars, {}, replicates=ej.Replicates(5)), "all be alike"),
        (lambda _: ej.Replicates(5, resistivity=(0, 1), noise=0.1), "Give one"),
        (lambda cars: ej.sweep(cars, {}, replicates=5), "Replicates"),
        (lambda cars: ej.sweep(cars, {}, replicates=ej.Replicates(2, seeds=169)), "at most 168"),
        (
            lambda cars: ej.sweep(cars, {"seeds": [0]}, replicates=ej.Replicates(2, seeds=1)),
            "both swept and drawn",
        ),
        (
            lambda cars: ej.sweep(
                cars, {"resistivity[women]": [2]}, replicates=ej.Replicates(2, resistivity=(0, 0.6))
            ),
            "resistivity is 1.2",
        ),
    ],
)
def test_bad_arguments_are_named(cars, build, message):
    with pytest.raises(ValueError, match=message):
        build(cars)


WRITTEN = [0.1, 0.3, 0.7]
NARROW_ROWS = {
    "numpy": lambda: np.array(WRITTEN, np.float32),
    "jax": lambda: jnp.array(WRITTEN),
    "scalars": lambda: list(np.array(WRITTEN, np.float32)),
    "pandas": lambda: pd.Series(WRITTEN, dtype="float32"),
    "float16": lambda: np.array(WRITTEN, np.float16),
    "jax float16": lambda: jnp.array(WRITTEN, jnp.float16),
    "bfloat16": lambda: jnp.array(WRITTEN, jnp.bfloat16),
}


@pytest.mark.parametrize("kind", NARROW_ROWS)
def test_a_value_in_low_precision_is_selected_as_it_was_written(cars, kind):
    def adoption(design):
        return ej.sweep(cars, design, steps=3)["adoption"]

    expected = adoption({"resistivity": WRITTEN}).to_numpy()
    assert len(set(expected)) == 3
    grid = adoption({"resistivity": NARROW_ROWS[kind]()})
    paired = adoption(ej.Paired({"resistivity": NARROW_ROWS[kind]()}))
    stored = xr.load_dataarray(grid.to_netcdf(engine="h5netcdf"), engine="h5netcdf")
    for result in grid, stored, paired.swap_dims(sample="resistivity"):
        assert result.sel(resistivity=0.3) == expected[1]
        np.testing.assert_array_equal(result.sel(resistivity=WRITTEN), expected)


def test_a_float32_row_is_selected_by_its_own_values_too(cars):
    row = jnp.linspace(0.1, 0.7, 3)
    grid = ej.sweep(cars, {"resistivity": row}, steps=3)["adoption"]
    for value, expected in zip(row, grid, strict=True):
        assert grid.sel(resistivity=value) == grid.sel(resistivity=float(value)) == expected
