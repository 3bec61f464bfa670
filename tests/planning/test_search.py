"""The search's kernels, against the simulator and against plain Python."""

import jax
import numpy as np
import pytest

import epijax as ej
from epijax.planning.mpc import settings_of, situation
from epijax.planning.replanning import Replanner
from epijax.planning.search.inputs import DrawnThresholds
from experiments.planning_cases import generated, populate

pytestmark = pytest.mark.slow  # Numba compiles the search

PEOPLE = 60
STEPS = 7


@pytest.fixture(scope="module")
def town():
    scenario = populate(generated(PEOPLE, 0)["small world"], (0.4, 0.9), 0)
    groups = {"doubted": np.arange(PEOPLE) >= 40, "old": np.arange(PEOPLE) % 3 == 0}
    return scenario.replace(groups=groups)


def replanner(town, policy, offers, has_lag):
    """A controller with these offers, that has seen only the seeds."""
    seen = jax.device_get(situation(policy, town, STEPS))
    seen = seen._replace(offers=offers, step=np.array(0 if has_lag else -1))
    return Replanner(seen, settings_of(policy), has_lag=has_lag)


def random_offers(generator):
    offers = generator.uniform([0, -0.1, 0.02, 0], [1.2, 0.1, 0.2, 5], (PEOPLE, 4))
    offers[::2, 0] = 0
    return offers


@pytest.mark.parametrize("has_lag", [False, True])
def test_the_cascade_and_the_rollouts_follow_the_simulator(town, has_lag):
    rule = ej.Sampled(0.1, spontaneous=0.02)
    planner = replanner(town, ej.MPC(1e3), random_offers(np.random.default_rng(0)), has_lag)
    offsets, spontaneous_steps = (np.asarray(drawn, float)[:, None] for drawn in rule.init(town))
    thresholds = np.asarray(town.resistivity)[:, None] + offsets
    state = planner.search_state(DrawnThresholds(thresholds, spontaneous_steps))
    score = state.load(planner.plan)
    rolled = state.roll_out(planner.plan)

    inputs = rolled.instalments if has_lag else np.roll(rolled.instalments, -1, axis=0)
    run = ej.simulate(town, policy=ej.Schedule(inputs), rule=rule, steps=STEPS)
    assert score.spend == pytest.approx(rolled.instalments.sum())
    assert score.spend == pytest.approx(float(run.spend.sum()), rel=1e-5)
    np.testing.assert_array_equal(state.adoption_steps[:, 0], rolled.adoption_steps)
    np.testing.assert_array_equal(np.minimum(rolled.adoption_steps, STEPS), run.waiting)
    assert rolled.adopters[0, -1] == run.final_adoption.sum() > 20
    assert score.adoption == pytest.approx(rolled.adopters[0, -1] / PEOPLE)


@pytest.mark.parametrize("gap", [0.0, 0.01])
def test_the_rollouts_keep_the_gap_as_a_budgeted_policy_does(town, gap):
    offers = np.zeros((PEOPLE, 4))
    offers[::4] = [2, 5, 0, 0]  # pay them off,
    offers[:, 3] = np.arange(PEOPLE) % 7 // 3  # each from some step
    planner = replanner(town, ej.MPC(1e3, spend_gap=gap), offers, has_lag=True)
    out_of_reach = DrawnThresholds(np.full((PEOPLE, 1), 9.0))
    cuts = planner.search_state(out_of_reach).roll_out(planner.plan).instalments

    class PayingOff:
        def init(self, scenario):
            return None

        def step(self, state, view):
            is_due = (offers[:, 0] > 0) & (offers[:, 3] <= view.step)
            owed = town.resistivity * 1.0001 - view.spend
            return is_due * owed, state

    rationed = ej.Budgeted(PayingOff(), 1e3, spend_gap=gap)
    run = ej.simulate(town, policy=rationed, rule=ej.Sampled(shift=9), steps=3)
    assert gap == 0 or 0 < run.spend.sum() < 0.9 * town.resistivity[::4].sum()
    np.testing.assert_allclose(cuts[:3], run.inputs, atol=1e-4)
