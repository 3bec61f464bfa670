import jax.numpy as jnp
import optax
import pytest

import epijax as ej
from epijax.errors import InputWarning
from experiments.fair_tuning import tune_study
from tests.reference import worked_example


def assert_fairer_within_limits(scenario, tuned, steps):
    """Measured afresh, without trusting the figures that `tune` reports."""
    before, after = (ej.simulate(scenario, policy=p, steps=steps) for p in (ej.LQR(), tuned.policy))
    gap = ej.metrics.waiting_gap(scenario, after)
    assert gap <= ej.metrics.waiting_gap(scenario, before) / 2
    assert gap == pytest.approx(tuned.after["waiting_gap"], abs=1e-6)
    assert ej.metrics.cost(scenario, after) <= 1.01 * ej.metrics.cost(scenario, before)
    for group in *scenario.groups, "rest":
        waits = [ej.metrics.waiting_time(scenario, run, group=group) for run in (before, after)]
        assert waits[1] <= waits[0]


@pytest.mark.slow
def test_fair_tuning_halves_the_gap_of_the_demo(cars):
    paths = [f"policy.input_weight[{group}]" for group in (*cars.groups, "rest")]
    assert_fairer_within_limits(cars, ej.tune(cars, paths, policy=ej.LQR(), objective="fair"), 20)


@pytest.mark.slow
def test_fair_tuning_halves_the_gap_of_the_villages(villages, root, data):
    tuned = tune_study(root / "experiments/villages.toml", data / "microfinance_villages", starts=1)
    assert_fairer_within_limits(villages.scenario, tuned, villages.steps)


def test_a_users_objective_finds_a_planted_value():
    def miss(_, run):
        # With horizon 1, the gain is 1 / (w + 1), so w = 3 pays person 4 a quarter of 0.7.
        return jnp.square(run.inputs[0, 3] - 0.175)

    tuned = ej.tune(
        worked_example(), "policy.input_weight", policy=ej.LQR(horizon=1), objective=miss
    )
    assert tuned.parameters["policy.input_weight"] == pytest.approx(3, rel=0.01)
    assert tuned.after["objective"] == pytest.approx(tuned.history.min())


def test_values_stay_within_bounds():
    paths = ["policy.input_weight", "responsiveness[age]", "resistivity"]
    options = {"policy": ej.LQR(), "steps": 1, "optimizer": optax.adam(1.0), "iterations": 40}
    tuned = ej.tune(worked_example(), paths, objective=lambda _, run: -run.spend.sum(), **options)
    assert tuned.policy.input_weight == pytest.approx(0.01)
    assert tuned.scenario.resistivity.max() == 1
    assert tuned.scenario.responsiveness.min() >= -1


def test_the_start_is_kept_if_nothing_beats_it(path_of_3):
    tuned = ej.tune(path_of_3, "reliability", objective="cost", iterations=3)
    assert not tuned.improved
    assert tuned.scenario is path_of_3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "fair"}, "fewer than two"),
        ({"objective": "cost", "rule": ej.Sampled(), "runs": 1}, "runs is 1"),
        ({"objective": "completion_time", "steps": 1}, "objective is inf"),
        ({"objective": "cost", "constraints": {"cost": 3}}, r"Give \(low, high\)"),
    ],
)
def test_bad_arguments_are_named(path_of_3, options, message):
    with pytest.raises(ValueError, match=message):
        ej.tune(path_of_3, "resistivity", **options)


@pytest.mark.slow
@pytest.mark.parametrize("field", ["policy.input_weight", "resistivity"])
def test_the_parameters_repeat_the_result_at_a_bound(field):
    def thrift(_, run):
        return -run.spend.sum()

    options = {"policy": ej.LQR(), "steps": 1, "optimizer": optax.adam(1.0), "iterations": 20}
    tuned = ej.tune(
        worked_example(), [f"{field}[gender]", f"{field}[age]"], objective=thrift, **options
    )
    scenario, policy, _ = ej.set_parameters(worked_example(), tuned.parameters, policy=ej.LQR())
    assert thrift(scenario, ej.simulate(scenario, policy=policy, steps=1)) == pytest.approx(
        tuned.after["objective"]
    )
    assert tuned.improved
    assert policy.input_weight.min() > 0.00999


def first_payment(_, run):
    """With horizon 1 and input weight w, person 4 gets 0.7 / (w + 1)."""
    return run.inputs[0, 3]


@pytest.mark.slow
def test_a_constraint_binds_at_its_limit():
    options = {"policy": ej.LQR(horizon=1), "steps": 1, "objective": "cost", "iterations": 80}
    tuned = ej.tune(
        worked_example(),
        "policy.input_weight",
        constraints={first_payment: (0.14, None)},
        **options,
    )
    assert tuned.feasible
    assert tuned.after["first_payment"] >= 0.14
    assert tuned.parameters["policy.input_weight"] == pytest.approx(4, rel=0.01)

    with pytest.warns(InputWarning, match="nearest miss"):
        tuned = ej.tune(
            worked_example(), "policy.input_weight", constraints={"cost": (9, None)}, **options
        )
    assert not tuned.feasible
    assert tuned.after["cost"] > tuned.before["cost"]


def test_another_start_leaves_a_local_minimum():
    def two_valleys(scenario, run):
        paid = first_payment(scenario, run)
        return jnp.minimum(0.1 + 10 * (paid - 0.35) ** 2, 30 * (paid - 0.22) ** 2)

    options = {"policy": ej.LQR(horizon=1), "steps": 1, "iterations": 40}
    tuned = ej.tune(worked_example(), "policy.input_weight", objective=two_valleys, **options)
    assert tuned.history[:, 0].min() == pytest.approx(0.1)
    assert tuned.after["objective"] < 1e-3
