from itertools import product

import networkx as nx
import numpy as np
import pytest
from scipy.special import expit

import epijax as ej
from experiments import fidelity

NOISE, STEPS = 0.1, 3
SPEAKERS, LISTENERS = np.array([0, 0, 1, 2, 2, 4]), np.array([1, 2, 2, 1, 3, 5])
NUMBERS = {
    "resistivity": np.array([0.5, 0.6, 0.5, 0.9, 0.5, 0.95]),
    "reliability": np.array([0.8, 0.5, 0.6, 0.5, 0.5, 0.5]),
    "bias.factor": np.array(0.5),
    "policy.input_weight": np.full(6, 4.0),
}


def two_villages():
    return ej.Scenario.from_edges(
        SPEAKERS,
        LISTENERS,
        people=6,
        seeds=[0, 4],
        groups={"doubted": [0]},
        resistivity=NUMBERS["resistivity"],
        reliability=NUMBERS["reliability"],
    )


def expected(numbers, metric):
    """The exact mean, as a sum over every history of its probability. LQR has horizon 1."""
    weights = np.zeros((6, 6))
    weights[LISTENERS, SPEAKERS] = numbers["reliability"][SPEAKERS]
    weights[:, 0] *= numbers["bias.factor"]
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    gain = 1 / (numbers["policy.input_weight"] + 1) if metric == "cost" else 0
    total = 0
    for first, second, third, fifth in product(range(1, STEPS + 2), repeat=4):
        when = np.array([0, first, second, third, 0, fifth])
        target = np.maximum(weights @ (when == 0) - 0.005, 0)
        rho, chances, cost = numbers["resistivity"], [np.zeros(6)], 0
        for step in range(STEPS):
            share = weights @ (when <= step)
            chances.append(np.where(share > 0, expit((share - rho) / NOISE), 0))
            paid = np.maximum(gain * (rho - target), 0) * (when > step)
            rho, cost = rho - paid, cost + paid.sum()
        by_step = np.diff([*chances, np.ones(6)], axis=0)
        probability = np.prod([by_step[when[x] - 1, x] for x in np.flatnonzero(when)])
        total += probability * (cost if metric == "cost" else np.mean(when <= STEPS))
    return total


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["adoption", "cost"])
def test_sampled_derivatives_match_enumeration(metric):
    policy = ej.LQR(horizon=1, input_weight=NUMBERS["policy.input_weight"])
    paths = list(NUMBERS)[: 4 if metric == "cost" else 3]
    options = {"policy": policy if metric == "cost" else None, "steps": STEPS, "noise": NOISE}
    found = ej.sensitivity(two_villages(), metric, paths, **options)
    assert (found.trusted, found.method, found.remedy) == (True, "expected", "")
    assert found.value == pytest.approx(expected(NUMBERS, metric), rel=0.01)

    truth = []
    for path in paths:
        for nudge in 1e-6 * np.eye(NUMBERS[path].size):
            ends = (NUMBERS[path] + sign * nudge.reshape(NUMBERS[path].shape) for sign in (1, -1))
            high, low = (expected(NUMBERS | {path: end}, metric) for end in ends)
            truth.append((high - low) / 2e-6)
    table = found.table
    assert np.all(np.abs(table["derivative"] - truth) <= 4 * table["standard_error"] + 1e-5)
    assert table["standard_error"].max() < 0.03 * np.abs(truth).max()
    np.testing.assert_array_equal(found.gradient["resistivity"], table["derivative"][:6])
    assert table["elasticity"][1] == pytest.approx(table["derivative"][1] * 0.6 / found.value)


@pytest.mark.slow
@pytest.mark.optimised
def test_the_fidelity_experiment_on_one_graph():
    case = fidelity.make_case(next(fidelity.graphs())[1], 30, 0.05, False, "adoption")
    methods = {"default": {}, "sigmoid": {"method": "sigmoid"}}
    truth = fidelity.reference_of(case, 2**15)
    default, sigmoid = fidelity.compare(case, truth, methods)
    assert default["cosine"] > 0.95
    assert (default["flagged"], default["factor close"]) == (False, True)
    assert sigmoid["cosine"] < 0.8
    assert sigmoid["flagged"]
    assert sigmoid["claimed"] == pytest.approx(sigmoid["cosine"], abs=0.1)


@pytest.mark.slow
def test_few_runs_are_flagged_and_a_seed_repeats_them(cars):
    def found(seed):
        with pytest.warns(UserWarning, match="Do not trust.*Raise `runs`"):
            return ej.sensitivity(
                cars, "adoption", "resistivity", runs=256, method="sampled", random_seed=seed
            )

    first, again, other = (found(seed).gradient["resistivity"].tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.slow
def test_a_smooth_rule_is_judged_by_exact_runs(cars):
    options = {"rule": ej.Sigmoid(0.02), "runs": 2048}
    with pytest.warns(UserWarning, match="Exact runs contradict it"):
        found = ej.sensitivity(cars.fair(), "adoption", "bias.factor", **options)
    derivative, sampled = found.table.iloc[0][["derivative", "sampled"]]
    assert derivative < 0 < 2 < sampled
    assert found.noise == pytest.approx(0.02)


@pytest.mark.slow
def test_a_groups_factor_does_not_hide_the_shared_one():
    paths, options = ["bias.factor", "bias.factor[doubted]"], {"steps": STEPS, "noise": NOISE}
    found = ej.sensitivity(two_villages(), "adoption", paths, method="sigmoid", **options)
    assert found.gradient[paths[0]] == pytest.approx(found.gradient[paths[1]])
    assert found.gradient[paths[0]] > 0.1


@pytest.mark.parametrize("method", ["expected", "sampled"])
def test_at_a_payment_of_0_the_derivative_points_inwards(method):
    pair = ej.Scenario.from_edges([0], [1], people=2, seeds=[0], resistivity=1.0)
    options = {"policy": ej.Schedule(np.zeros((1, 2))), "steps": 3, "noise": 0.1, "method": method}
    found = ej.sensitivity(pair, "adoption", "policy.inputs", **options)
    assert "exact runs of 3 steps" in str(found)
    np.testing.assert_allclose(found.gradient["policy.inputs"], [[0, 2.5 / 2]], rtol=0.08)
    assert found.trusted


@pytest.mark.slow
def test_the_gain_of_each_seed_under_any_metric():
    def adopters(_, run):
        return run.final_adoption.sum()

    pair = ej.Scenario.from_edges([0], [1], people=2, seeds=[0], resistivity=1.0)
    found = ej.sensitivity(pair, adopters, "seeds", steps=1)
    np.testing.assert_allclose(found.gradient["seeds"], [1.5, 0.5], atol=0.01)


def test_a_silent_tie_is_not_trusted():
    silent = listener(0.1).replace(weight=[0, 1])
    with pytest.warns(UserWarning, match="are 0"):
        assert not ej.sensitivity(silent, "adoption", "weight", steps=1, runs=256).trusted


def listener(resistivity):
    """One person who hears a seed and a non-adopter, and so has a share of a half."""
    return ej.Scenario.from_edges(
        [0, 1], [2, 2], people=3, seeds=[0], resistivity=[1, 1, resistivity], groups={"g": [2]}
    )


def test_a_step_shrinks_past_a_nearby_kink():
    # The controller's target is 0.495, and below it nothing is paid.
    found = ej.sensitivity(listener(0.5), "cost", "resistivity[g]", policy=ej.LQR(), steps=1)
    assert found.gradient["resistivity[g]"] == pytest.approx(0.618034 * 0.5, rel=0.01)


@pytest.mark.parametrize("method", ["expected", "sampled"])
def test_a_kink_is_not_trusted(method):
    with pytest.warns(UserWarning, match="kink"):
        ej.sensitivity(
            listener(0.495), "cost", "resistivity[g]", policy=ej.LQR(), steps=1, method=method
        )


def test_a_multiplier_stays_within_its_fields_range():
    pair = ej.Scenario.from_edges([0], [1], people=2, seeds=[0], resistivity=1, groups={"g": [1]})
    found = ej.sensitivity(
        pair, "adoption", "resistivity[g]", policy=ej.Schedule([[0, 0]]), steps=3
    )
    assert found.gradient["resistivity[g]"] == pytest.approx(-0.25 / 0.05 / 2, rel=0.08)


def test_a_jump_within_the_step_is_no_slope():
    # The unheard person adopts for certain if their threshold falls by 1%.
    scenario = listener(0.5).replace(resistivity=0.5, groups={"g": [1, 2]})
    policy = ej.Schedule([[0, 0.495, 0]])
    found = ej.sensitivity(scenario, "adoption", "resistivity[g]", policy=policy, steps=2)
    assert found.gradient["resistivity[g]"] == pytest.approx(-0.5 * 0.25 / 0.05 / 3, rel=0.15)


def test_a_rare_event_gets_its_derivative_and_a_zero_from_few_runs_is_not_trusted():
    options = {"runs": 256, "steps": 1}
    found = ej.sensitivity(listener(1.0), "adoption", "resistivity[g]", **options)
    assert found.gradient["resistivity[g]"] == pytest.approx(-expit(-10) / 0.05 / 3, rel=0.01)
    with pytest.warns(UserWarning, match="No run responded"):
        ej.sensitivity(listener(1.0), "adoption", "resistivity[g]", method="sampled", **options)


def test_a_nearby_tipping_point_warns():
    ring = ej.Scenario.from_networkx(nx.cycle_graph(21), seeds=[0], resistivity=0.49)
    with pytest.warns(UserWarning, match=r"tipping point is near: at 1.02 in .* of 20 people"):
        ej.sensitivity(ring, "adoption", "resistivity[rest]", steps=10)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "sample"}, "Did you mean 'sampled'"),
        ({"noise": 0}, "noise is 0"),
        ({"noise": [0.1] * 3}, "Give one number"),
        ({"runs": 10}, "at least 256"),
        ({"wrt": []}, "wrt is empty"),
        ({"metric": []}, "metrics is empty"),
        ({"metric": "completion_time"}, "not finite in some runs"),
    ],
)
def test_bad_arguments_are_named(path_of_3, changes, message):
    with pytest.raises(ValueError, match=message):
        ej.sensitivity(path_of_3, **{"metric": "adoption", "wrt": "resistivity"} | changes)
