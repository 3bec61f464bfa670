"""`pareto_front` against fronts that are known, and against plain runs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import epijax as ej
from epijax.studies.tuning.front_search import thinned, unbeaten
from tests.reference import worked_example
from tests.released import WEIGHTS, club, fitted_with_levels


def distance_from(point):
    def distance(scenario, _):
        return ((scenario.reliability[:2] - np.array(point)) ** 2).sum() ** 0.5

    return distance


def test_the_front_of_two_distances_is_the_line_between_their_points():
    pair = ej.Scenario.from_edges([0], [1], people=2, seeds=[0], resistivity=0.5)
    objectives = {"near": distance_from([0.2, 0.2]), "far": distance_from([0.8, 1.0])}
    limit = {distance_from([0.2, 0.2]): (0.25, None)}
    front = ej.pareto_front(pair, "reliability", objectives=objectives, constraints=limit, steps=1)
    near, far = front.table["near"], front.table["far"]
    np.testing.assert_allclose(near + far, 1, atol=0.01)
    np.testing.assert_allclose([near.min(), near.max()], [0.25, 1], atol=0.01)
    assert near.diff().max() < 0.03
    assert list(front.table)[2:4] == ["reliability[0]", "reliability[1]"]
    assert front.scenarios[3].reliability[1] == pytest.approx(front.table["reliability[1]"][3])


@pytest.mark.slow
def test_each_point_is_what_its_policy_gives_and_bias_costs_what_the_fair_front_saves():
    objectives = ["cost", "waiting_gap", "adoption"]
    options = {"objectives": objectives, "policy": ej.LQR(), "steps": 6, "points": 15}
    front = ej.pareto_front(club(), WEIGHTS, fair=True, **options)
    assert front.maximised == ("adoption",)
    for people, own in (club(), front), (club().fair(), front.fair):
        for point in own.table.index[::7]:
            run = ej.simulate(people, policy=own.policies[point], steps=6)
            wanted = [getattr(ej.metrics, name)(people, run) for name in objectives]
            np.testing.assert_allclose(own.table.loc[point, objectives], wanted, atol=1e-5)
    fair = front.fair.table
    for _, row in front.table.iterrows():
        is_as_good = (fair["waiting_gap"] <= row["waiting_gap"]) & (
            fair["adoption"] >= row["adoption"]
        )
        np.testing.assert_equal(row["effect_of_bias"], row["cost"] - fair["cost"][is_as_good].min())
    assert len(ej.plot(front).collections[0].get_offsets()) == len(front.table) == 15
    assert "lower cost, lower waiting_gap, higher adoption" in repr(front)


@pytest.mark.slow
def test_without_bias_a_front_shows_no_effect_of_it():
    objectives = ["cost", "waiting_gap", "adoption"]
    options = {"objectives": objectives, "policy": ej.LQR(), "steps": 6, "iterations": 2}
    front = ej.pareto_front(club().fair(), WEIGHTS, fair=True, **options)
    assert len(front.table) > 5
    assert not front.table["effect_of_bias"].any()


@pytest.mark.slow
def test_the_intervals_of_a_fit_hold_the_mean_and_widen_with_its_draws(monkeypatch):
    monkeypatch.setattr("epijax.studies.tuning.front._LEAST_REFITS", 5)  # all that it has
    fit, path = fitted_with_levels(), "policy.input_weight"
    objectives = ["cost", "waiting_time"]
    options = {
        "objectives": objectives,
        "policy": ej.LQR(),
        "steps": 4,
        "iterations": 2,
        "points": 5,
    }
    alone, with_draws = (ej.pareto_front(given, path, **options) for given in (fit.scenario, fit))
    means = ej.sweep(
        fit.scenario,
        {path: alone.table[path].to_numpy()},
        metrics=objectives,
        policy=ej.LQR(),
        steps=4,
        runs=4096,
        random_seed=1,
    )
    narrow, wide = (
        front.table["waiting_time_high"] - front.table["waiting_time_low"]
        for front in (alone, with_draws)
    )
    assert (abs(means["waiting_time"].to_numpy() - alone.table["waiting_time"]) < narrow).all()
    assert (wide > 1.2 * narrow).all()
    assert f"cover {with_draws.refits} draws" in repr(with_draws)


def test_limits_out_of_reach_give_the_nearest_miss():
    options = {"policy": ej.LQR(), "steps": 1, "iterations": 1, "constraints": {"cost": (9, None)}}
    with pytest.warns(ej.InputWarning, match="nearest miss"):
        front = ej.pareto_front(worked_example(), "policy.input_weight", **options)
    assert (front.feasible, front.table["policy.input_weight"].tolist()) == (False, [0.01])
    assert ej.plot(front).get_title() == "No values met the constraints"


@given(st.integers(0, 10**6), st.sampled_from([2, 3]), st.sampled_from([1, 40, 700]))
def test_the_unbeaten_are_those_that_no_other_point_beats(random_seed, count, size):
    points = np.random.default_rng(random_seed).integers(30, size=(size, count))
    distinct = np.unique(points, axis=0)
    is_beaten = (distinct[:, None] <= distinct[None]).all(axis=-1).sum(axis=0) > 1
    front = points[unbeaten(points)]
    assert front.tolist() == distinct[~is_beaten].tolist()
    assert front[thinned(front, 6)].min(axis=0).tolist() == front.min(axis=0).tolist()


@pytest.mark.parametrize(
    ("paths", "options", "message"),
    [
        ("bias.factor", {"objectives": "cost"}, "Give two or three"),
        ("bias.factor", {"objectives": ["cost", "max cost"]}, "Two metrics are called"),
        ("bias.factor", {"objectives": ["cots", "adoption"]}, "Did you mean 'cost'"),
        ("bias.factor", {"fair": True}, "The fair network has no bias.factor"),
        ({"resistivity[women]": (2, 3)}, {}, r"but above 1\.\d+ it takes resistivity out"),
        (
            "bias.factor",
            {
                "objectives": {"cost": "cost[rest]", "gap": "waiting_gap"},
                "constraints": {"cost": (0, 5)},
            },
            "names both a constraint and an objective",
        ),
        ("resistivity", {}, "168 numbers, and a front takes at most 32"),
        ({"bias.factor": (1, 0.5)}, {}, "with low < high"),
    ],
)
def test_bad_arguments_are_named(cars, paths, options, message):
    with pytest.raises(ej.InputError, match=message):
        ej.pareto_front(cars, paths, **options)
