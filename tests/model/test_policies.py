import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import epijax as ej
from tests.reference import adoption_steps


def test_known_gains():
    assert ej.LQR().gain(-1.0) == pytest.approx(0.618034, abs=1e-6)
    assert ej.LQR(horizon=1).gain(-1.0) == 0.5
    assert ej.LQR(tracking_weight=2, horizon=3).gain(-0.5) == pytest.approx(0.976744, abs=1e-6)


@given(
    st.floats(-1, -0.01), st.floats(0.01, 100), st.floats(0.01, 100), st.sampled_from([1, 3, 10])
)
def test_gain_solves_the_quadratic_program(float64, b, q, w, horizon):
    # From an error of 1, the later errors are 1 + effect @ inputs.
    effect = b * np.tril(np.ones((horizon, horizon)))
    inputs = np.linalg.solve(q * effect.T @ effect + w * np.eye(horizon), -q * effect.sum(axis=0))
    gain = jax.jit(ej.LQR.gain)(ej.LQR(tracking_weight=q, input_weight=w, horizon=horizon), b)
    assert gain == pytest.approx(inputs[0], rel=1e-9)


@pytest.mark.parametrize("input_weight", [1, 0.01, 1e-20])
def test_underflow_never_makes_the_unreachable_adopt(precision, input_weight):
    alone = ej.Scenario.from_edges(
        [], [], people=50, seeds=[], resistivity=0.8, responsiveness=np.linspace(-1, -0.1, 50)
    )
    run = ej.simulate(alone, policy=ej.LQR(input_weight=input_weight), steps=2000)
    assert run.final_adoption.sum() == 0
    assert run.resistivity[-1].max() < 1e-15


def test_the_bare_formula_taxes_those_about_to_adopt(path_of_3):
    eager = path_of_3.replace(resistivity=0.2)
    assert ej.simulate(eager, policy=ej.LQR(), steps=1).inputs[0, 1] == 0
    taxed = ej.simulate(eager, policy=ej.LQR(allow_negative=True), steps=1)
    assert taxed.inputs[0, 1] == pytest.approx(0.618034 * (0.2 - 0.495), rel=1e-5)


def test_a_margin_of_zero_warns():
    with pytest.warns(UserWarning, match="margin=0") as caught:
        ej.LQR(margin=0)
    assert caught[0].filename == __file__


def test_a_schedule_acts_two_steps_later_and_then_ends(path_of_3):
    schedule = ej.Schedule([[0.3, 0, 0], [0, 0.4, 0.05]])
    run = ej.simulate(path_of_3.replace(resistivity=0.9), policy=schedule, steps=5)
    assert adoption_steps(run) == [0, 3, 4]
    np.testing.assert_allclose(run.spend, [0, 0.4, 0.05])


@pytest.mark.parametrize("resistivity", [0.5, 1.0])
def test_a_scheduled_input_of_zero_has_its_whole_gradient(path_of_3, resistivity):
    scenario = path_of_3.replace(resistivity=resistivity)

    def later(inputs):
        return ej.simulate(scenario, policy=ej.Schedule(inputs), steps=1).resistivity[1, 2]

    assert jax.grad(later)(jnp.zeros((1, 3))).tolist() == [[0, 0, -1]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ej.LQR(input_weight=0), "input_weight is 0"),
        (lambda: ej.LQR(tracking_weight=1e-60), "too extreme for float32"),
        (lambda: ej.LQR(horizon=0), "horizon is 0"),
        (lambda: ej.LQR(margin=-1), "margin is -1"),
        (lambda: ej.Schedule([[0, 0], [0, -1]]), "at step 1 for the person at position 1"),
        (lambda: ej.Schedule([0, 1]), r"\(steps, people\)"),
        (lambda: ej.Sigmoid(0), "temperature is 0"),
    ],
)
def test_bad_values_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("payments", [1, 3, 10])
def test_paying_a_threshold_off_exactly_converts(precision, payments):
    thresholds = np.arange(1, 100) / 100
    alone = ej.Scenario.from_edges(
        [], [], people=99, seeds=[], resistivity=thresholds, responsiveness=-0.7
    )
    for part, adopters in (1, 99), (0.9999, 0):
        schedule = ej.Schedule([part * thresholds / 0.7 / payments] * payments)
        assert ej.simulate(alone, policy=schedule, steps=11).final_adoption.sum() == adopters
