"""Estimates, draws and `evaluate`, against SciPy, pinned keys and a plain loop over `simulate`."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pytest
from scipy import stats

import epijax as ej
from epijax.engine.backends import event_driven, lanes
from epijax.engine.draws import Draws, run_keys
from epijax.engine.estimate import Estimate, RunningMean
from epijax.engine.evaluate import evaluate, run_cases
from epijax.engine.replicates import RESISTIVITY, SEEDS
from epijax.model.parameters import FACTOR
from epijax.model.setup import make_setup
from tests.engine.test_back_ends import on


class Holder(NamedTuple):
    """Stands for a user's rule with seeds of its own."""

    random_seed: Any
    key: Any = None


def test_stored_and_streamed_estimates_equal_scipys():
    samples = 1e6 + np.random.default_rng(0).normal(size=(2, 3, 50))
    running = RunningMean()
    for some in np.split(samples, [1, 2, 20], axis=-1):
        running.add(some)
    mean, error = samples.mean(axis=-1), stats.sem(samples, axis=-1)
    for estimate in Estimate.of(samples), running.estimate:
        np.testing.assert_allclose(estimate.mean, mean, rtol=1e-12)
        np.testing.assert_allclose(estimate.standard_error, error, rtol=1e-7)
    assert running.estimate.samples is None


def test_one_sample_has_no_error_and_a_mean_of_zero_no_precision():
    single = Estimate.of([[0.0], [np.inf]])
    assert single.standard_error.tolist() == [0, 0]
    assert single.relative_error == 0
    assert Estimate.of([-1.0, 1.0]).relative_error == np.inf
    assert Estimate(mean=np.array([3, 4]), standard_error=np.array([0, 1])).relative_error == 0.2


@pytest.mark.parametrize(
    ("seed", "keys"),
    [
        (0, [[1456854928, 3508365260], [3244917634, 1421477291]]),
        (7, [[868088496, 2744448837], [3591151119, 3640180152]]),
        (1099511627777, [[2363750627, 1996824048], [3229240205, 1870541421]]),
    ],
)
def test_the_keys_are_those_of_the_released_replicates(seed, keys):
    assert Draws(seed).keys([0, 1000]).tolist() == keys
    assert ej.Replicates(5, random_seed=seed).keys(np.array([0, 1000]))[:2].tolist() == keys


def test_every_seed_enters_the_draws(cars):
    def first_key(random_seed, rule=None):
        return tuple(Draws(random_seed, rule).take(1).ravel())

    for rule in ej.Sampled(random_seed=5), Holder(5), Holder(0, jax.random.key(5)):
        assert first_key(0, rule) == first_key(5) == first_key(jax.random.key(5), ej.Sampled())
    mixed = [first_key(study, Holder(own)) for study in (0, 5, 6) for own in (7, 8, -1)]
    mixed += [first_key(0), first_key(5), first_key(0, Holder(7, jax.random.key(1)))]
    assert len(set(mixed)) == len(mixed)

    seeded = make_setup(cars, rule=ej.Sampled(random_seed=5))
    np.testing.assert_array_equal(run_keys(seeded, 4, 0), Draws(5).take(4))
    assert run_keys(make_setup(cars), 4, 5) is None


@pytest.mark.slow
def test_evaluate_equals_a_loop_over_simulate(cars, monkeypatch):
    monkeypatch.setattr("epijax.engine.chunks._CHUNK_CELLS", 1)  # for several chunks and threads

    def halfway(_, run):
        return run.adoption[2].mean()

    setup, factors = make_setup(cars, rule=ej.Sampled(0.1)), np.array([0.1, 0.5, 1.0])
    keys = run_keys(setup, 7, 3)
    found = evaluate(setup, [ej.metrics.adoption, halfway], 4, vary={FACTOR: factors}, keys=keys)
    assert found.samples.shape == (2, 3, 7)
    for point, run_index in np.ndindex(3, 7):
        scenario = ej.set_parameters(cars, {"bias.factor": factors[point]})[0]
        rule = ej.Sampled(0.1, random_seed=keys[:, run_index])
        run = ej.simulate(scenario, rule=rule, steps=4)
        expected = [run.final_adoption.mean(), halfway(scenario, run)]
        np.testing.assert_allclose(found.samples[:, point, run_index], expected, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("back_end", ["events", "lanes"])
def test_evaluate_reaches_each_kernel(cars, monkeypatch, back_end):
    table = np.random.default_rng(0).uniform(0.05, 0.8, (cars.people, 45)).astype(np.float32)
    with on(back_end, monkeypatch):
        found = evaluate(make_setup(cars), [ej.metrics.adoption], 5, vary={RESISTIVITY: table})
    runs = [ej.simulate(cars.replace(resistivity=column), steps=5) for column in table.T]
    np.testing.assert_allclose(found.mean[0], [run.final_adoption.mean() for run in runs], 1e-6)


def adopters(_, run):
    return {"adopted": run.final_adoption, "waiting": run.waiting.sum()}


@pytest.mark.slow
@pytest.mark.optimised
def test_small_calls_reach_a_kernel_if_enough_are_planned(cars, monkeypatch):
    calls, measure_lanes = [], lanes.measure_lanes
    monkeypatch.setattr(
        lanes, "measure_lanes", lambda *given: calls.append(None) or measure_lanes(*given)
    )
    setup = make_setup(cars, rule=ej.Sampled(0.1))

    def cases(indices):
        return {}, Draws(0).keys(indices)

    dense = run_cases(setup, adopters, 5, cases, 9)
    assert not calls
    on_lanes = run_cases(setup, adopters, 5, cases, 9, planned=10**6)
    assert calls
    assert dense["adopted"].shape == (cars.people, 9)
    jax.tree.map(np.testing.assert_array_equal, on_lanes, dense)


@pytest.mark.slow
def test_fractional_seeds_in_later_cases_reach_no_kernel(cars, monkeypatch):
    monkeypatch.setattr(event_driven, "_LEAST_TIE_VISITS", 0)
    monkeypatch.setattr(lanes, "_LEAST_TIE_VISITS", 0)
    seeds = np.outer(cars.seeds, np.linspace(1, 0.5, 32)).astype(np.float32)

    def cases(indices):
        return {SEEDS: seeds[:, indices]}, None

    np.testing.assert_array_equal(
        run_cases(make_setup(cars), adopters, 0, cases, 32)["adopted"], seeds
    )
    found = evaluate(make_setup(cars), [ej.metrics.adoption], 0, vary={SEEDS: seeds})
    np.testing.assert_allclose(found.mean[0], seeds.mean(axis=0), 1e-5)
