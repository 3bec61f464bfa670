"""A seed acts wherever it is given, or else a warning says where it belongs."""

import json

import numpy as np
import pytest
import xarray as xr

import epijax as ej
from epijax.errors import InputWarning

pytestmark = pytest.mark.filterwarnings("error::epijax.errors.InputWarning")


@pytest.fixture
def sweep(cars):
    def waiting_times(**options):
        grid = {"bias.factor": [0.5]}
        return ej.sweep(cars, grid, steps=4, metrics="waiting_time", **options).squeeze(drop=True)

    return waiting_times


def test_one_seed_gives_the_same_draws_from_any_place(sweep):
    noise = ej.Sampled(0.1)
    each = sweep(rule=noise, replicates=ej.Replicates(8, random_seed=5))
    xr.testing.assert_equal(sweep(rule=noise, replicates=ej.Replicates(8), random_seed=5), each)
    seeded = ej.Sampled(0.1, random_seed=5)
    xr.testing.assert_equal(sweep(rule=seeded, replicates=ej.Replicates(8)), each)
    assert not each.equals(sweep(rule=noise, replicates=ej.Replicates(8)))

    runs = each["waiting_time"].to_numpy()
    for means in (
        sweep(rule=noise, runs=8, random_seed=5),
        sweep(rule=seeded, runs=8),
        sweep(rule=ej.Expected(0.1, random_seed=5), runs=8),
        sweep(rule=ej.Expected(0.1), runs=8, random_seed=5),
    ):
        assert means["waiting_time"] == pytest.approx(runs.mean())
        assert means["standard_error_waiting_time"] == pytest.approx(runs.std(ddof=1) / np.sqrt(8))


def test_the_seeds_of_the_sweep_and_the_rule_both_act(sweep):
    means = {
        float(sweep(rule=ej.Sampled(0.1, random_seed=own), runs=8, random_seed=seed).waiting_time)
        for own in (1, 2)
        for seed in (1, 2)
    }
    assert len(means) == 4


def test_drawn_thresholds_take_the_sweeps_seed_and_record_it(sweep):
    own = ej.Replicates(8, noise=0.1, random_seed=3)
    taken = sweep(replicates=ej.Replicates(8, noise=0.1), random_seed=3)
    xr.testing.assert_identical(taken, sweep(replicates=own))
    assert json.loads(taken.attrs["settings"])["replicates"]["entropy"] == list(own.entropy)


def test_a_seed_that_cannot_act_gives_a_warning(sweep):
    replicates = ej.Replicates(8, random_seed=5)
    alone = sweep(rule=ej.Sampled(0.1), replicates=replicates)
    for owner, options in {
        "sweep": {"rule": ej.Sampled(0.1), "random_seed": 6},
        "rule": {"rule": ej.Sampled(0.1, random_seed=6)},
    }.items():
        with pytest.warns(InputWarning, match=f"The {owner}'s random_seed.*Replicates alone"):
            xr.testing.assert_equal(sweep(replicates=replicates, **options), alone)
    with pytest.warns(InputWarning, match="neither runs nor replicates"):
        sweep(random_seed=5)
    with pytest.raises(ej.InputError, match="random_seed"):
        sweep(random_seed=-1)
