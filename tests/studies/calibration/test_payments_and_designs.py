"""Payments under a fit, and experiments that choose their seeds."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

import epijax as ej
from epijax.studies.calibration.arms import read_arms
from tests import released
from tests.engine.test_back_ends import on

pytestmark = pytest.mark.filterwarnings("ignore::epijax.errors.InputWarning")


@pytest.fixture(scope="module")
def reluctant():
    """A fit whose thresholds lie so far above 1 that no payment reaches them."""
    fit = released.fitted()
    far = np.where(fit.table.index.str.startswith("threshold"), 5.0, fit.table["estimate"])
    return replace(fit, table=fit.table.assign(estimate=far), resamples=0)


def paying(amount, people=48):
    return ej.Schedule(np.full((1, people), amount))


@pytest.mark.parametrize("in_lanes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_last_cent_of_a_payment_buys_no_certainty(reluctant, in_lanes, monkeypatch):
    options = {"runs": 64, "steps": 6, "metrics": "adoption"}
    with on("lanes", monkeypatch) if in_lanes else nullcontext():
        unpaid, nearly, fully, lavishly = (
            ej.sweep(reluctant, {}, policy=paying(amount), **options)["adoption"].item()
            for amount in (0, 0.999, 1, 3)
        )
    assert unpaid == nearly == fully == lavishly < 0.9


@pytest.mark.slow
def test_nor_does_it_under_any_other_form_of_the_fit(reluctant):
    people = reluctant.scenario
    for rule in reluctant.rule.smooth(), ej.Expected(reluctant):
        unpaid, paid = (
            ej.simulate(people, policy=paying(amount), rule=rule, steps=6).final_adoption
            for amount in (0, 1)
        )
        np.testing.assert_allclose(paid, unpaid, atol=1e-4)
    effect = reluctant.effect_of_bias(policy=paying(1), resamples=0)
    assert effect["biased"].item() == pytest.approx(unpaid.mean().item(), abs=0.03)


@pytest.mark.slow
@pytest.mark.optimised
def test_no_planner_pays_for_that_certainty(reluctant):
    assert ej.plan(reluctant, budget=5, steps=6, effort=0.02).spend == 0
    assert ej.next_round(reluctant, ej.MPC(5, effort=0.05), step=0, steps=6).spend == 0


@pytest.mark.slow
@pytest.mark.optimised
def test_a_plan_gives_its_gain_under_other_responses():
    fit = replace(released.fitted(), resamples=0)
    plan = ej.plan(fit, budget=3, steps=6, objective="utilitarian", effort=0.02)
    grid = {"responsiveness": [-1e-6, -0.25, -0.5, -1]}
    options = {"policy": plan.policy, "runs": 8192, "steps": 6, "metrics": "adoption"}
    unpaid, *paid = ej.sweep(fit, grid, **options)["adoption"].to_numpy()
    gains = plan.by_response.loc[:1]
    assert (np.abs(gains["gain"] - (paid - unpaid)) < 5 * gains["gain_error"]).all()
    assert gains["gain"][1] > 2 * gains["gain"][0.25] > 0
    assert ej.plan(released.club(), budget=1, method="equal").by_response is None


@pytest.mark.slow
@pytest.mark.optimised
def test_a_round_gives_its_gain_under_weaker_responses():
    planned = ej.next_round(released.fitted(), ej.MPC(3, effort=0.1), step=0, steps=6)
    gains = planned.by_response["gain"]
    assert gains[1] > gains[0.25] >= 0


def test_an_arm_seeds_as_many_of_its_group_as_each_community_had():
    people, survey = ej.datasets.village_survey()
    village, generator = survey["village"].to_numpy(), np.random.default_rng(0)
    arms = read_arms({"mixed": ["landless", "rest", [3, 5]]}, people, village, generator)["mixed"]
    quotas = np.bincount(village, people.seeds)
    for seeds, group in zip(arms, ("landless", "rest"), strict=False):
        members = np.asarray(people.members(group))
        assert members[seeds].all()
        wanted = np.minimum(quotas, np.bincount(village, members))
        np.testing.assert_array_equal(np.bincount(village, seeds), wanted)
    assert np.flatnonzero(arms[2]).tolist() == [3, 5]


@pytest.mark.parametrize(
    ("seeding", "words"),
    [
        (["landless"], "must map names to arms"),
        ({"x": []}, "must be a list of arms"),
        ({"x": ["landles"]}, "Did you mean 'landless'"),
        ({"x": [3, 5]}, r"seeding\['x'\]\[0\] is 3"),
    ],
)
def test_a_mistake_in_the_seeding_is_named(seeding, words):
    with pytest.raises(ej.InputError, match=words):
        ej.power(ej.datasets.village_survey()[0], seeding=seeding)


@pytest.mark.slow
@pytest.mark.optimised
def test_power_runs_each_way_of_seeding():
    people, survey = ej.datasets.village_survey()
    seeding = {"nobody": [[]], "two arms": ["landless", "rest"]}
    options = {"sizes": 20, "steps": 9, "communities": survey["village"], "trials": 6}
    found = ej.power(
        people, 0.2, seeding=seeding, rule=ej.Sampled(0.1, spontaneous=1e-4), **options
    )
    assert found.table["adoption"][0] < 0.01 < 0.1 < found.table["adoption"][1]
    assert found.needed == {("nobody", 9): None, ("two arms", 9): 20}
    assert "seeding two arms" in ej.plot(found).get_legend().get_texts()[1].get_text()
