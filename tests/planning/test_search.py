"""The search's kernels, against the simulator and against plain Python."""

import jax
import numpy as np
import pytest

import epijax as ej
from epijax.dynamics.protocol import ADOPT
from epijax.planning.goal import goal_among
from epijax.planning.mpc import first_situation, settings_of
from epijax.planning.quotas import Quotas
from epijax.planning.replanning import Replanner
from epijax.planning.search import sampling
from epijax.planning.search.inputs import (
    DrawnThresholds,
    Marks,
    OfferKind,
    Population,
    SpendGap,
    SpendLimits,
    weigh_ties,
)
from epijax.planning.search.state import SearchState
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
    seen = jax.device_get(first_situation(policy, town, STEPS))
    seen = seen._replace(offers=offers, step=np.array(0 if has_lag else -1))
    return Replanner(seen, settings_of(policy, town), has_lag=has_lag)


def random_offers(generator):
    offers = generator.uniform([0, -0.1, 0.02, 0], [1.2, 0.1, 0.2, 5], (PEOPLE, 4))
    offers[::2, 0] = 0
    return offers


@pytest.mark.parametrize("has_lag", [False, True])
def test_the_cascade_and_the_rollouts_follow_the_simulator(town, has_lag):
    rule = ej.Sampled(0.1, spontaneous=0.02)
    planner = replanner(town, ej.MPC(1e3), random_offers(np.random.default_rng(0)), has_lag)
    drawn = jax.device_get(rule.draws_for(town))
    thresholds = np.asarray(town.resistivity) + drawn.offsets[ADOPT]
    draws = DrawnThresholds(thresholds[:, None], drawn.spontaneous_step[:, None])
    state = planner.search_state(draws)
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


def listener_state(threshold, has_lag):
    """Person 1 hears a seed with a share of 0.25, and has a mean threshold of 0.5."""
    return SearchState(
        kind=OfferKind.RISING,
        goal=goal_among(np.zeros((0, 3), bool), 0.0),
        ties=weigh_ties(np.array([0, 2]), np.array([1, 1]), np.array([1.0, 3.0]), 3),
        population=Population(
            resistivity=np.full(3, 0.5),
            has_adopted=np.array([True, False, False]),
            rate=np.full(3, 2.0),
            deepest_cut=np.full(3, 0.5),
            highest_lead=-np.inf,
        ),
        draws=DrawnThresholds(np.array([[0.5], [threshold], [0.5]])),
        limits=SpendLimits(budget=np.inf, step_cap=np.full(6, np.inf)),
        has_lag=has_lag,
    )


@pytest.mark.parametrize(
    ("threshold", "has_lag", "instalments", "adoption_step"),
    [
        (0.40, False, [0, 0.2, 0, 0, 0, 0], 2),
        (0.52, False, [0, 0.2, 0.1, 0, 0, 0], 3),
        (0.60, False, [0, 0.2, 0.1, 0.08, 0, 0], 4),  # the last is held to the cut on offer
        (0.70, False, [0, 0.2, 0.1, 0.08, 0, 0], 7),
        (0.40, True, [0, 0.2, 0.1, 0, 0, 0], 3),  # the second is paid before the first has acted
    ],
)
def test_an_offer_rises_after_each_refusal(threshold, has_lag, instalments, adoption_step):
    state = listener_state(threshold, has_lag)
    plan = state.empty_plan()
    plan[["cut", "start", "first_lead", "rise"]][1] = 0.38, 1, -0.05, 0.1
    rolled = state.roll_out(plan)
    np.testing.assert_allclose(rolled.instalments[:, 1], instalments, atol=1e-8)
    assert state.load(plan).spend == pytest.approx(2 * sum(instalments))
    assert state.adoption_steps[1, 0] == rolled.adoption_steps[1] == adoption_step


@pytest.mark.parametrize("are_repairs", [False, True])
@pytest.mark.parametrize("kind", OfferKind)
def test_edits_that_are_kept_or_undone_end_where_a_fresh_start_does(town, kind, are_repairs):
    generator = np.random.default_rng(kind)
    draws = 1 if kind == OfferKind.SHORTFALL else 5
    noise = 0 if kind == OfferKind.SHORTFALL else 0.1
    resistivity = np.asarray(town.resistivity, float)
    attention = generator.uniform(0.1, 1, (draws + 1, len(town.speakers)))
    groups = np.array([np.arange(PEOPLE) < 40, np.arange(PEOPLE) >= 40])
    state = SearchState(
        kind=kind,
        goal=goal_among(groups, 2.0),
        ties=weigh_ties(town.speakers, town.listeners, attention[1:], PEOPLE, attention[0]),
        population=Population(
            resistivity=resistivity,
            has_adopted=np.asarray(town.seeds) == 1,
            rate=generator.uniform(0.5, 2, PEOPLE),
            deepest_cut=np.ones(PEOPLE),
        ),
        draws=DrawnThresholds(
            thresholds=generator.normal(resistivity[:, None], noise, (PEOPLE, draws)),
            spontaneous_steps=generator.integers(1, 100, (PEOPLE, draws)),
        ),
        limits=SpendLimits(
            budget=5,
            step_cap=np.r_[0, np.ones(STEPS - 1)],
            gap=SpendGap(width=0.01, heads=groups.sum(axis=1), spent=np.zeros(2)),
        ),
        marks=Marks(
            Quotas.among_all(PEOPLE, PEOPLE),
            is_eligible=np.ones(PEOPLE, bool),
            are_repairs=are_repairs,
        ),
    )
    edits = state.empty_plan()[generator.integers(PEOPLE, size=400)]
    edits["cut"] = generator.random(400) * (generator.random(400) < 0.3)
    edits["start"] = generator.integers(1, STEPS, 400)
    edits["rise"] = 0.05
    edits["marked"] = generator.random(400) < (0.4 if are_repairs else 0.05)
    state.load(state.empty_plan())
    for kept, undone in edits.reshape(-1, 2, 4):
        state.try_each(undone)
        score = state.apply(kept)

    steps = state.adoption_steps
    assert 0.1 < score.adoption < 1
    assert score.spend > 0
    assert state.load(state.current_plan()) == pytest.approx(score)
    np.testing.assert_array_equal(state.adoption_steps, steps)


@pytest.mark.parametrize("people", [20, PEOPLE])  # among few, it also searches by rollouts
def test_a_decision_does_not_depend_on_the_cores(monkeypatch, people):
    monkeypatch.setattr("epijax.planning.search.chains._LEAST_WORK_PER_THREAD", 0)
    scenario = populate(generated(people, 0)["small world"], (0.4, 0.9), 0)

    def offers(cores, random_seed):
        monkeypatch.setenv("NPROC", str(cores))
        policy = ej.MPC(1.5, effort=0.02, random_seed=random_seed)
        seen = jax.device_get(first_situation(policy, scenario, STEPS))
        return Replanner(seen, settings_of(policy, scenario)).decide(afresh=True)[1]

    np.testing.assert_array_equal(offers(cores=1, random_seed=0), offers(cores=4, random_seed=0))
    assert (offers(cores=1, random_seed=0) != offers(cores=1, random_seed=1)).any()


def test_the_random_numbers_are_those_of_splitmix64():
    published = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]  # from a state of 0
    stream = np.zeros(1, np.uint64)
    with np.errstate(over="ignore"):
        drawn = [sampling.uniform.py_func(stream) for _ in published]
    assert drawn == [(bits >> 11) / 2**53 for bits in published]


def test_a_set_of_people_follows_pythons_set():
    generator = np.random.default_rng(0)
    expected = {1, 4}
    people = sampling.person_set(np.isin(np.arange(6), list(expected)))
    for person, is_member in generator.integers([6, 2], size=(200, 2)).tolist():
        sampling.set_membership.py_func(people, person, bool(is_member))
        expected = expected | {person} if is_member else expected - {person}
        assert sorted(people.order[: people.size[0]]) == sorted(expected)
