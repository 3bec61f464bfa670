import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import epijax as ej
from epijax.base.text import figure
from epijax.errors import InputWarning
from epijax.model.parameters import parse_all, write
from epijax.model.setup import make_setup
from epijax.studies.tuning.space import Space
from experiments import tuning
from tests.reference import worked_example
from tests.released import club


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
def test_fair_tuning_halves_the_gap_of_the_villages(villages):
    scenario, options = villages.scenario, {"steps": villages.steps, "starts": 1, "iterations": 30}
    paths = [f"policy.input_weight[{group}]" for group in (*scenario.groups, "rest")]
    tuned = ej.tune(scenario, paths, policy=villages.policy, objective="fair", **options)
    assert_fairer_within_limits(scenario, tuned, villages.steps)


@pytest.mark.slow
def test_it_beats_blind_search_and_a_weight_per_person_beats_that():
    problem = tuning.named("cars")
    blind, _ = tuning.best_of(problem, tuning.sobol(problem, "modest", 1024))
    by_group, by_person = (tuning.tuned("cars", per_person=choice) for choice in (False, True))
    assert by_person["tune"] < 0.9 * by_group["tune"] < 0.9 * tuning.if_feasible(blind) < np.inf


def test_a_users_objective_finds_a_planted_value():
    def miss(_, run):
        # With horizon 1, the gain is 1 / (w + 1), so w = 3 pays person 4 a quarter of 0.7.
        return jnp.square(run.inputs[0, 3] - 0.175)

    tuned = ej.tune(
        worked_example(), "policy.input_weight", policy=ej.LQR(horizon=1), objective=miss
    )
    assert tuned.parameters["policy.input_weight"] == pytest.approx(3, rel=0.01)
    assert tuned.after["objective"] == pytest.approx(tuned.history.min())


@pytest.mark.slow
def test_values_stay_within_bounds():
    paths = ["policy.input_weight", "responsiveness[age]", "resistivity"]
    options = {"policy": ej.LQR(), "steps": 1, "optimizer": optax.adam(1.0), "iterations": 21}
    tuned = ej.tune(worked_example(), paths, objective=lambda _, run: -run.spend.sum(), **options)
    assert tuned.policy.input_weight == pytest.approx(0.01)
    assert tuned.scenario.resistivity.max() == 1
    assert tuned.scenario.responsiveness.min() >= -1


@pytest.mark.slow
def test_seeds_can_be_tuned():
    tuned = ej.tune(club(), "seeds", objective="max adoption", steps=2, starts=1, iterations=3)
    assert tuned.after["adoption"] > tuned.before["adoption"]


def test_the_start_is_kept_if_nothing_beats_it(path_of_3):
    tuned = ej.tune(path_of_3, "reliability[rest]", objective="cost", iterations=3)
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

    options = {"policy": ej.LQR(), "steps": 1, "iterations": 20}
    tuned = ej.tune(
        worked_example(), [f"{field}[gender]", f"{field}[age]"], objective=thrift, **options
    )
    assert min(tuned.parameters.values()) >= 0.01
    scenario, policy, _ = ej.set_parameters(worked_example(), tuned.parameters, policy=ej.LQR())
    assert thrift(scenario, ej.simulate(scenario, policy=policy, steps=1)) == pytest.approx(
        tuned.after["objective"]
    )
    assert tuned.improved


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
    assert "raises cost from" in repr(tuned)
    assert [text.get_text() for text in ej.plot(tuned).texts] == [f"{tuned.after['cost']:.4g}"]


def test_it_leaves_the_valley_of_the_present_values():
    def two_valleys(scenario, run):
        paid = first_payment(scenario, run)
        return jnp.minimum(0.1 + 10 * (paid - 0.35) ** 2, 30 * (paid - 0.22) ** 2)

    options = {"policy": ej.LQR(horizon=1), "steps": 1, "iterations": 40}
    tuned = ej.tune(worked_example(), "policy.input_weight", objective=two_valleys, **options)
    assert tuned.before["objective"] == pytest.approx(0.1)
    assert tuned.after["objective"] < 1e-3


def test_a_metric_is_raised_on_request_within_the_ranges_given():
    options = {"policy": ej.LQR(horizon=1), "steps": 1, "iterations": 10}
    ranges = {"policy.input_weight": (2, 5)}  # without the present 1, which pays more
    tuned = ej.tune(worked_example(), ranges, objective="max cost", **options)
    assert (tuned.parameters["policy.input_weight"], tuned.maximises) == (2, True)
    assert tuned.history[-1].max() == pytest.approx(tuned.after["cost"])
    with pytest.warns(
        InputWarning, match='tune minimises adoption. To raise it give "max adoption"'
    ):
        ej.tune(worked_example(), ranges, objective="adoption", **options)


@given(st.integers(0, 10**6))
def test_any_position_gives_values_that_the_model_takes(random_seed):
    setup = make_setup(worked_example(), ej.LQR())
    groups = ["gender", "age", "income"]
    texts = [f"{field}[{group}]" for field in ("resistivity", "responsiveness") for group in groups]
    paths = parse_all(setup, [*texts, "resistivity", "policy.margin"])
    space = Space([setup], paths, ranges={paths[3]: (0.2, 0.5)})
    position = space.present + np.random.default_rng(random_seed).normal(0, 3, (1, space.size))
    values = {path: value[..., 0] for path, value in space.values(space.clipped(position)).items()}
    printed = {
        path: np.vectorize(lambda x: float(figure(x)))(value) for path, value in values.items()
    }
    assert all(
        np.allclose(printed[path], value, rtol=1e-12, atol=0) for path, value in values.items()
    )
    assert 0.2 <= values[paths[3]] <= 0.5
    scenario = write(setup, values).scenario
    assert scenario.resistivity.max() <= 1
    assert -1 <= scenario.responsiveness.min() <= scenario.responsiveness.max() < 0
