"""Plans for random societies, replayed in rational arithmetic."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import epijax as ej
from epijax.model.money import Money
from epijax.planning.choices import on_time
from epijax.planning.goal import find_goal
from epijax.planning.models import read_model
from epijax.planning.problem import Problem
from epijax.planning.samples import fresh_sample
from epijax.planning.searching import search_state
from tests.reference import PEOPLE, members, societies

pytestmark = pytest.mark.filterwarnings("ignore:A better plan costs exactly")

STEPS = 4
QUICK = {"steps": STEPS, "effort": 0.01}

amounts = st.sampled_from([0, 0.1, 0.25, 0.5, 1, 3])
money = st.fixed_dictionaries(
    {
        "budget": st.sampled_from([0.5, 0.05, 0.25, 1, 2, 100]),
        "price": st.just(1) | st.lists(st.sampled_from([0.5, 1, 3]), min_size=7, max_size=7),
        "person_cap": st.none() | amounts | st.lists(amounts, min_size=7, max_size=7),
        "step_cap": st.none() | amounts | st.lists(amounts, min_size=STEPS, max_size=STEPS),
    }
)
methods = st.sampled_from(["search", "greedy", "degree", "optimum", "equal", "lqr"])


def replay(society, found, price):
    """The adopters at each step, the (steps, people) money paid, and whether it was too close."""
    price = [Fraction(float(one)) for one in np.broadcast_to(price, PEOPLE)]
    schedule = {(x, t): Fraction(amount) / price[x] for x, t, amount in found.table.to_numpy()}
    history, inputs, too_close = society.run(STEPS, schedule=schedule)
    return history, np.array(inputs) * np.array(price), too_close


def assert_within(paid, budget, person_cap, step_cap, **_):
    assert paid.sum() <= budget
    assert person_cap is None or (paid.sum(axis=0) <= person_cap).all()
    assert step_cap is None or (paid.sum(axis=1) <= step_cap).all()


@settings(max_examples=40)
@given(societies(), money, methods)
def test_a_replay_has_the_same_adopters_within_the_limits(society, money, method):
    found = ej.plan(society.scenario(), **money, method=method, **QUICK)
    history, paid, _ = replay(society, found, money["price"])
    assert_within(paid, **money)
    run = ej.simulate(found.scenario, policy=found.policy, steps=STEPS)
    assert [members(row) for row in run.adoption] == history
    assert found.adoption == len(history[-1]) / PEOPLE
    assert found.spend == pytest.approx(float(paid.sum()))
    assert found.spend == pytest.approx(found.table["amount"].sum())


@pytest.mark.slow
@settings(max_examples=8)
@given(societies(), money, st.sampled_from([1, 0.2]))
def test_a_robust_plan_keeps_the_limits_even_if_all_of_it_is_paid(society, money, tail):
    found = ej.plan(society.scenario(), **money, robust=ej.Uncertainty(tail=tail), **QUICK)
    assert_within(np.asarray(found.policy.inputs, float) * money["price"], **money)
    history, _, too_close = replay(society, found, money["price"])
    assert too_close or found.adoption == len(history[-1]) / PEOPLE


@pytest.mark.slow
@settings(max_examples=12)
@given(societies(), money, st.sampled_from([100, 1 / 3, 83.17, 1e-6, 1e12]), st.booleans())
def test_a_change_of_currency_changes_no_decision(society, money, rate, robust):
    exchanged = {
        key: None if value is None else rate * np.array(value) for key, value in money.items()
    }
    first, second = (
        ej.plan(society.scenario(), **one, robust=robust, **QUICK) for one in (money, exchanged)
    )
    np.testing.assert_array_equal(first.policy.inputs, second.policy.inputs)
    assert second.spend == pytest.approx(rate * first.spend)


@settings(max_examples=15)
@given(societies(), money, st.sampled_from(["maximin", "utilitarian"]))
def test_the_search_finds_the_solvers_welfare(society, money, objective):
    found, best = (
        ej.plan(
            society.scenario(), **money, objective=objective, method=one, steps=STEPS, effort=0.1
        )
        for one in ("search", "optimum")
    )
    assert found.welfare == best.welfare


@settings(max_examples=8)
@given(societies(), st.sampled_from([0.5, 1.0]))
def test_a_target_is_met_in_every_group_for_the_least(society, target):
    found, best = (
        ej.plan(society.scenario(), target=target, method=one, steps=STEPS, effort=0.1)
        for one in ("auto", "optimum")
    )
    adopters = replay(society, found, 1)[0][-1]
    rest = set(range(PEOPLE)).difference(*society.groups.values())
    for group in *society.groups.values(), rest:
        assert len(group & adopters) >= target * len(group)
    assert found.spend == pytest.approx(best.spend, abs=2e-3)


@given(societies(), st.sampled_from(["seeds", "repairs"]), st.integers(0, 2**32))
def test_edits_and_their_undoing_track_the_reference(society, lever, seed):
    scenario, generator = society.scenario(), np.random.default_rng(seed)
    goal = find_goal(scenario, "maximin")
    unlimited = Money.for_planning(scenario, STEPS, budget=None)
    problem = Problem(scenario, STEPS, goal, unlimited, lever, PEOPLE)
    state = search_state(problem)
    state.load(state.empty_plan())
    edits = state.empty_plan()[generator.integers(PEOPLE, size=20)]
    edits["start"], edits["marked"] = generator.integers(1, STEPS, 20), generator.random(20) < 0.3
    edits["cut"] = problem.deepest_cut[edits["person"]] * (generator.random(20) < 0.5)
    for edit in edits:
        keep_or_undo = state.apply if generator.random() < 0.5 else state.try_each
        keep_or_undo(edit[None])

    steps = state.adoption_steps[:, 0]
    inputs, marks = on_time(problem, state.as_fixed_payments(state.current_plan()))
    changes = (
        {"seeds": society.seeds | members(marks)}
        if lever == "seeds"
        else {"repaired": members(marks)}
    )
    schedule = {(x, t): Fraction(amount) for (t, x), amount in np.ndenumerate(inputs)}
    history, _, too_close = replace(society, **changes).run(STEPS, schedule=schedule)
    assert too_close or [members(steps <= step) for step in range(STEPS + 1)] == history


def final_adoption(scenario, run):
    return run.final_adoption


@settings(max_examples=20)
@given(societies(), st.integers(0, 2**32), st.booleans())
def test_the_search_sees_the_drawn_worlds_as_the_loop_does(society, seed, is_fitted):
    scenario, generator = society.scenario(), np.random.default_rng(seed)
    unlimited = Money.for_planning(scenario, STEPS, budget=None)
    problem = Problem(scenario, STEPS, find_goal(scenario, 2.0), unlimited)
    rule = ej.Sampled(0.1, spontaneous=0.2, shift=generator.normal(0, 0.3, PEOPLE))
    uncertainty = ej.Uncertainty(rule if is_fitted else 0.1, factor=(0.2, 2), tail=0.25)
    sample = fresh_sample(read_model(scenario, None, uncertainty, seed), 16)
    state = search_state(problem, sample, uncertainty.counted(16))
    plan = state.empty_plan()
    plan["cut"] = problem.deepest_cut * generator.choice([0, 0.3, 1], PEOPLE)
    plan["start"] = generator.integers(1, STEPS, PEOPLE)
    value = state.load(plan).value

    policy = ej.Schedule(on_time(problem, plan).inputs)
    adopted = sample.run(scenario, policy, final_adoption, STEPS) == 1
    np.testing.assert_array_equal(state.adoption_steps <= STEPS, adopted)
    assert value == pytest.approx(
        np.sort(problem.goal.welfare(problem.goal.rates(adopted)))[:4].mean()
    )
