import json

import jax
import numpy as np
import pytest
import xarray as xr

import epijax as ej
from tests.reference import worked_example

pytestmark = pytest.mark.optimised


@pytest.mark.parametrize("chunk_size", [1, 3, 7, 100])
def test_chunks_change_nothing(path_of_3, chunk_size):
    grid = {"resistivity": [0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8]}
    found = ej.sweep(path_of_3, grid, metrics="adoption", chunk_size=chunk_size)
    np.testing.assert_allclose(3 * found["adoption"], [3, 3, 3, 3, 1, 1, 1], rtol=1e-6)


@pytest.mark.slow
def test_every_metric_equals_single_runs(cars, precision):
    thresholds = np.random.default_rng(0).uniform(0.1, 0.9, (2, cars.people))
    grid = {
        "policy.input_weight[women]": [0.5, 2],
        "bias.factor": [0.2, 0.5, 1.5],
        "resistivity": thresholds,
    }
    functions = {name: getattr(ej.metrics, name) for name in ej.metrics.__all__}
    del functions["informed"], functions["rival_adoption"]  # which need other dynamics
    functions["voice"] = lambda scenario, run: ej.metrics.voice(scenario, run, group="older")
    functions["own"] = lambda _, run: run.adoption[2].mean()
    found = ej.sweep(cars, grid, policy=ej.LQR(), steps=8, metrics=functions)
    assert (found["cost"].dims, found["cost"].dtype) == (tuple(grid), precision)

    @jax.jit
    def single(values):
        scenario, policy, _ = ej.set_parameters(cars, values, policy=ej.LQR())
        run = ej.simulate(scenario, policy=policy, steps=8)
        return {name: function(scenario, run) for name, function in functions.items()}

    for index in np.ndindex(2, 3, 2):
        values = {path: 1.0 * grid[path][at] for path, at in zip(grid, index, strict=True)}
        for name, value in single(values).items():
            np.testing.assert_allclose(found[name][index], value, rtol=1e-5, atol=1e-6)


@pytest.mark.filterwarnings("ignore:The exact model disagrees")
def test_gradients_match_finite_differences(float64):
    scenario, parts = worked_example(), {"policy": ej.LQR(), "rule": ej.Sigmoid(0.05)}
    wrt = ["bias.factor", "bias.factor[age]", "policy.input_weight[rest]", "reliability", "weight"]
    found = ej.sweep(scenario, {"bias.factor": [0.3, 0.8]}, steps=5, gradients=wrt, **parts)
    assert found["d_cost_d_reliability"].dims == ("bias.factor", "person")
    assert found["person"].values.tolist() == [1, 2, 3, 4]

    def measured(name, base, path, value):
        varied, policy, rule = ej.set_parameters(base, {path: value}, **parts)
        return getattr(ej.metrics, name)(
            varied, ej.simulate(varied, policy=policy, rule=rule, steps=5)
        )

    for index, factor in enumerate([0.3, 0.8]):
        base = scenario.replace(bias=ej.Bias(factor))
        for path in wrt:
            value = np.asarray(ej.get_parameter(base, path, **parts))
            along = np.random.default_rng(0).uniform(0.5, 1, value.shape)
            for name in "cost", "adoption":
                high, low = (measured(name, base, path, value + d * along) for d in (1e-6, -1e-6))
                slope = (found[f"d_{name}_d_{path}"].values[index] * along).sum()
                assert slope == pytest.approx(float(high - low) / 2e-6, abs=1e-7)


def test_exact_values_stand_beside_the_mean_and_its_gradient(tmp_path):
    options = {"policy": ej.LQR(), "steps": 10}
    found = ej.sweep(worked_example(), {"bias.factor": [0.5]}, gradients=True, **options)
    around = {"bias.factor": [0.49, 0.5, 0.51]}
    means = ej.sweep(worked_example(), around, rule=ej.Sampled(0.02), runs=2**14, **options)["cost"]
    assert found["cost"].item() == pytest.approx(1.377563, abs=2e-6)
    for name, wanted in (
        ("smooth_cost", means[1]),
        ("d_cost_d_bias.factor", 50 * (means[2] - means[0])),
    ):
        assert abs(found[name] - wanted.item()) < 4 * found[f"standard_error_{name}"] + 0.002 < 0.05
    assert (found.attrs["noise"], found.attrs["runs"]) == (0.02, 256)
    found.to_netcdf(tmp_path / "sweep.nc", engine="h5netcdf")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "sweep.nc"), found)
    assert json.loads(found.attrs["settings"])["steps"] == 10


def test_tie_strengths_and_seeds_can_be_swept(path_of_3):
    grid = {"weight": [[1, 1, 1, 1], [1, 1, 1, 9]], "seeds": np.eye(3)[[0, 2]]}
    np.testing.assert_allclose(
        3 * ej.sweep(path_of_3, grid)["adoption"], [[3, 3], [1, 3]], rtol=1e-6
    )


def test_a_second_sweep_compiles_nothing(cars, compilations):
    for factors in [0.1, 0.2], [1, 2]:
        compilations.clear()
        ej.sweep(cars, {"bias.factor": factors}, metrics=["adoption[women]"])
    assert not compilations


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({}, {}, "grid must map"),
        ({"bias.factor": []}, {}, "row of numbers"),
        ({"bias.factor": 0.5}, {}, "row of numbers"),
        ({"bias.factor": [0.5, 0]}, {}, "bias.factor is 0 at position 1"),
        ({"resistivity": np.zeros((2, 5))}, {}, r"\(scenarios, 168\)"),
        ({"resistivity": [0.1, 0.6], "resistivity[women]": [1, 2]}, {}, "resistivity is 1.2"),
        ({"policy.margin": [0.1]}, {}, "Give a policy"),
        ({"seeds": [0]}, {"metrics": ["costs"]}, "Did you mean 'cost'"),
        ({"seeds": [0]}, {"metrics": ["voice"]}, "needs a group"),
        ({"seeds": [0]}, {"metrics": [lambda *_: 0, lambda *_: 1]}, "Two metrics"),
        ({"seeds": [0]}, {"metrics": [lambda _, run: run.spend]}, "Return one number"),
        ({"seeds": [0]}, {"chunk_size": 0}, "chunk_size is 0"),
    ],
)
def test_bad_arguments_are_named(cars, grid, options, message):
    with pytest.raises(ValueError, match=message):
        ej.sweep(cars, grid, **options)


@pytest.mark.parametrize("rule", [ej.Exact(), ej.Sigmoid()])
def test_a_groups_factor_does_not_hide_the_shared_one(rule):
    paths = [f"bias.factor[{group}]" for group in worked_example().groups]
    options = {"policy": ej.LQR(), "steps": 10, "metrics": "cost", "rule": rule}
    found = ej.sweep(
        worked_example(), {"bias.factor": [0.5]}, gradients=["bias.factor", *paths], **options
    )
    shared = found["d_cost_d_bias.factor"].item()
    assert shared == pytest.approx(-0.678474, rel=0.1)
    assert sum(found[f"d_cost_d_{path}"].item() for path in paths) == pytest.approx(
        shared, rel=1e-4
    )


def test_a_users_metric_sees_the_variables_of_each_call(path_of_3):
    def scaled(scenario, run):
        return scale * ej.metrics.adoption(scenario, run)

    for scale in 1, 2:
        assert ej.sweep(path_of_3, {"resistivity": [0.5]}, metrics=scaled)["scaled"] == scale
