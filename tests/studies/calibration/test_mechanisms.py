"""Fits of other mechanisms than the threshold, of relations, of changing ties and of offers."""

import os
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import epijax as ej
from epijax.dynamics import Awareness, Cascade, Chance, GivingUp, Hazard, Margin, Threshold
from epijax.model.setup import make_setup
from epijax.studies.calibration.cautions import ASKED_AFTERWARDS
from epijax.studies.calibration.copies import replicated
from experiments.surveys import brazil

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::epijax.errors.InputWarning")]
STEPS, VILLAGE = 9, np.arange(1600) // 40
QUICK = {"steps": STEPS, "communities": VILLAGE, "placebos": 0, "starts": 2}


@pytest.fixture(scope="module")
def people():
    return ej.datasets.village_survey()[0].replace(resistivity=0.55)


def times_under(scenario, rule):
    run = ej.simulate(scenario, rule=rule, steps=STEPS)
    return np.where(run.final_adoption, run.waiting, np.nan)


def assert_recovered(fitted, planted):
    """Within three standard errors, which are small."""
    for name, value in planted.items():
        width = np.ptp(fitted.interval[name])
        assert abs(fitted.estimate[name] - value) < 0.75 * width, name
        assert width < 1.2 * value, name


def rewired(people, **ties):
    groups = {"landless": np.asarray(people.members("landless"))}
    ends = people.speakers, people.listeners
    return ej.Scenario.from_edges(
        *ends, people=1600, seeds=people.seeds, resistivity=0.4, groups=groups, **ties
    )


def reopened(fitted, scenario, folder, **options):
    ej.save_calibration(fitted, folder / "fit.json", overwrite=True)
    again = ej.load_calibration(folder / "fit.json", scenario, **options)
    pd.testing.assert_frame_equal(again.mechanisms, fitted.mechanisms)
    for ours, theirs in zip(*map(jax.tree.leaves, (fitted.scenario, again.scenario)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    return again


@pytest.mark.optimised
def test_the_weights_of_relations_are_recovered_and_carried_on(people, tmp_path):
    kinds = np.random.default_rng(0).choice(["talk", "kin", "street"], people.ties)
    scenario = rewired(people, relations=kinds)
    planted = scenario.replace(relation_weights={"talk": 2.0, "kin": 1.0, "street": 0.0})
    times = times_under(planted, ej.Sampled(dynamics=Hazard(-3.5, 0.8, "count")))
    fitted = ej.calibrate(scenario, times, **QUICK, resamples=8)
    assert fitted.mechanism == "hazard by count"
    assert_recovered(fitted, {"weight[talk]": 2, "weight[kin]": 1, "slope[rest]": 0.8})
    assert_recovered(fitted, {"bias.factor": 0.5})
    assert fitted.interval["weight[street]"][0] == 0 < fitted.interval["weight[street]"][1] < 0.4
    assert float(fitted.scenario.relation_weights.mean()) == pytest.approx(1, abs=1e-3)
    assert ASKED_AFTERWARDS in fitted.cautions
    drawn = {str(path): values for path, values in ej.Uncertainty(fitted).refits.values.items()}
    assert (np.ptp(drawn["relation_weights"], axis=1)[scenario.relations.index("talk")]) > 0
    reopened(fitted, fitted.scenario, tmp_path)
    with pytest.raises(ej.InputError, match="other ties"):
        ej.load_calibration(tmp_path / "fit.json", rewired(people, relations=kinds[::-1]))

    anchored = ej.calibrate(scenario, times, **QUICK, fixed={"weight[kin]": 0.5})
    ratio = fitted.estimate["weight[talk]"] / fitted.estimate["weight[kin]"]
    assert anchored.estimate["weight[talk]"] == pytest.approx(0.5 * ratio, rel=0.02)


def test_ties_count_only_while_they_hold(people):
    first = np.random.default_rng(1).integers(-3, 7, people.ties)
    scenario = rewired(people, first_step=first.clip(0), last_step=first + 4)
    times = times_under(scenario, ej.Sampled(0.1, spontaneous=0.03, shift=0.2))
    options = QUICK | {"dynamics": Threshold()}
    fitted = ej.calibrate(scenario, times, **options)
    assert_recovered(fitted, {"bias.factor": 0.5, "threshold[rest]": 0.6, "noise": 0.1})
    assert fitted.checks["passed"].all()
    as_if_lasting = ej.calibrate(rewired(people), times, **options)
    assert as_if_lasting.models["aic"]["fitted"] > fitted.models["aic"]["fitted"] + 100


class Fading(NamedTuple):
    """A threshold on what people remember having heard."""

    memory: float = 0.3
    needed: float = 1.0

    def init(self, scenario):
        return 0 * scenario.seeds

    def decisions(self, heard, view):
        value = self.memory * heard + view.share
        return {"adopt": Margin(value, self.needed, faces=view.hears_adopter, done=view.adoption)}

    def update(self, heard, taken, view):
        return view.adoption + taken["adopt"], self.memory * heard + view.share


@pytest.mark.optimised
def test_a_dynamics_of_ones_own_is_fitted_beside_ours(people, tmp_path):
    times = times_under(people, ej.Sampled(0.15, spontaneous=0.03, dynamics=Fading(0.6, 1.2)))
    fitted = ej.calibrate(people, times, **QUICK | {"placebos": 20}, dynamics=["hazard", Fading()])
    assert list(fitted.mechanisms.index) == ["hazard by share", "hazard by count", "Fading"]
    assert fitted.mechanism == "Fading"
    planted = {"dynamics.memory": 0.6, "dynamics.needed": 1.2, "noise": 0.15, "bias.factor": 0.5}
    assert_recovered(fitted, planted)
    assert fitted.checks["passed"].all()
    deviance = -2 * float(fitted.log_likelihood({}))
    assert deviance == pytest.approx(fitted.nested["deviance"].iloc[-1], rel=1e-5)

    reopened(fitted, people, tmp_path, dynamics=Fading())
    reopened(fitted, fitted.scenario, tmp_path)
    for scenario, dynamics in (people, None), (people.replace(resistivity=0.1), Fading()):
        with pytest.raises(ej.InputError, match="a fit of Fading"):
            ej.load_calibration(tmp_path / "fit.json", scenario, dynamics=dynamics)


def test_the_dynamics_that_a_scenario_remembers_is_the_one_fitted(people):
    rule = ej.Sampled(spontaneous=0.03, dynamics=Cascade(0.25))
    remembering = people.replace(rule=ej.Sampled(dynamics=Cascade(0.6)))
    fitted = ej.calibrate(remembering, times_under(people, rule), **QUICK)
    assert (list(fitted.mechanisms.index), fitted.method) == (["Cascade"], "likelihood")
    assert_recovered(fitted, {"dynamics.chance": 0.25, "spontaneous[rest]": 0.03})
    with pytest.raises(ej.InputError, match="people give up"):
        ej.calibrate(people, times_under(people, rule), dynamics=GivingUp(Threshold(), 0.1))


@pytest.mark.optimised
def test_a_hidden_stage_is_fitted_by_moments_even_from_times(people):
    people = replicated(make_setup(people, rule=ej.Sampled()), VILLAGE, np.arange(12))[0].scenario
    times = times_under(people, ej.Sampled(dynamics=Awareness(0.3, 0.05, 0.5)))
    options = QUICK | {"communities": VILLAGE[:480], "by_group": False, "starts": 1}
    fixed = {"spontaneous": 0, "dynamics.by_others": 0.05}
    fitted = ej.calibrate(people, times, [], **options, fixed=fixed, dynamics="awareness")
    assert (fitted.method, fitted.converged) == ("moments", True)
    assert_recovered(fitted, {"dynamics.by_adopters": 0.3, "dynamics.join": 0.5})
    assert np.isnan(fitted.models["p_value"]["no influence"])  # which nobody could adopt under


@pytest.mark.optimised
@pytest.mark.parametrize("mechanism", ["hazard by share", "threshold by share"])
def test_the_response_to_offers_is_fitted_and_plans_use_it(people, mechanism, tmp_path):
    arm = np.random.default_rng(2).choice(["none", "small", "large"], 1600)
    amounts = {"none": 0, "small": 10, "large": 40}
    offers = pd.Series(arm).map(amounts).to_numpy(float)

    def truth(offered):
        if mechanism == "hazard by share":
            return ej.Sampled(dynamics=Hazard(logit(0.03) + 0.02 * offered, 2.5))
        return ej.Sampled(0.1, spontaneous=0.03, shift=0.1 - 0.006 * offered)

    fitted = ej.calibrate(
        people, times_under(people, truth(offers)), **QUICK, offers=arm, arms=amounts, resamples=4
    )
    assert fitted.mechanism == mechanism
    assert_recovered(fitted, {"response": 0.02 if "hazard" in mechanism else 0.006})
    assert fitted.checks["passed"].all()
    assert reopened(fitted, people, tmp_path).has_fitted_response

    # A payment acts a step later than an offer that stands from the start.
    options = {"steps": STEPS, "runs": 64, "metrics": "adoption"}
    paying = ej.Schedule(np.full((1, 1600), 30.0))
    unpaid, paid = (
        ej.sweep(fitted.scenario, {}, policy=policy, **options)["adoption"].item()
        for policy in (None, paying)
    )
    without, offered = (
        ej.sweep(people, {}, rule=truth(amount), **options)["adoption"].item() for amount in (0, 30)
    )
    assert unpaid == pytest.approx(without, abs=0.1)  # three standard errors of one survey
    assert paid - unpaid == pytest.approx(0.9 * (offered - without), rel=0.3)


@pytest.fixture(scope="module")
def few(people):
    """Eight of the villages, and the options for them."""
    scenario = replicated(make_setup(people, rule=ej.Sampled()), VILLAGE, np.arange(8))[0].scenario
    return scenario, QUICK | {"communities": VILLAGE[:320], "resamples": 2}


@pytest.mark.parametrize("mechanism", ["hazard by share", "threshold by count"])
def test_the_unit_of_the_offers_changes_nothing_else(few, mechanism):
    scenario, options = few
    is_offered = np.arange(320) % 2 == 0
    rule = ej.Sampled(
        0.4, spontaneous=0.04, shift=3 - 2.5 * is_offered, dynamics=Threshold("count")
    )
    times = times_under(scenario, rule)

    def fit(amount):
        return ej.calibrate(
            scenario, times, **options, dynamics=mechanism, offers=amount * is_offered
        )

    large = fit(100)
    if mechanism == "threshold by count":
        with pytest.raises(ej.InputError, match="in a smaller unit"):
            fit(1)
    small = fit(10 if mechanism == "threshold by count" else 0.01)
    assert small.models["deviance"].tolist() == pytest.approx(
        large.models["deviance"].tolist(), abs=0.02
    )
    again = ej.calibrate(large, times, **options, dynamics=mechanism)
    assert (again.scenario.responsiveness == scenario.responsiveness).all()


def test_counts_above_1_are_fitted_saved_and_designed_for(few, tmp_path):
    scenario, options = few
    rule = ej.Sampled(0.3, spontaneous=0.05, dynamics=Threshold("count"))
    counting = scenario.replace(resistivity=2, rule=rule)
    fitted = ej.calibrate(counting, times_under(counting, rule), **options)
    assert_recovered(fitted, {"threshold[rest]": 2})
    reopened(fitted, fitted.scenario, tmp_path)
    assert ej.power(fitted, sizes=4, trials=1).table["people"].item() == 160


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Power:
    """With a number that starts far off, one without a derivative at 0, and one infinite."""

    chance: float = 0.001
    power: float = 1.0
    cap: float = np.inf
    exposure: str = field(default="share", metadata={"static": True})

    ranges: ClassVar = {"chance": (0, np.inf), "power": (0.1, 9)}

    def init(self, scenario):
        return None

    def decisions(self, state, view):
        hazard = self.chance * getattr(view, self.exposure) ** self.power
        return {"adopt": Chance(-jnp.expm1(-jnp.minimum(hazard, self.cap)), done=view.adoption)}

    def update(self, state, taken, view):
        return view.adoption + taken["adopt"], state


def test_awkward_numbers_are_fitted_and_a_namesake_opens_no_fit(few, tmp_path):
    scenario, options = few
    times = times_under(scenario, ej.Sampled(spontaneous=0.03, dynamics=Power(0.8, 1.5)))
    fitted = ej.calibrate(scenario, times, **options, dynamics=Power())
    assert_recovered(fitted, {"dynamics.chance": 0.8, "dynamics.power": 1.5})
    reopened(fitted, scenario, tmp_path, dynamics=Power())
    with pytest.raises(ej.InputError, match="gives other chances"):
        ej.load_calibration(tmp_path / "fit.json", scenario, dynamics=Power(exposure="exposure"))


def test_a_design_copies_relations_changing_ties_and_a_hazards_numbers():
    scenario = ej.Scenario.from_edges(
        [0, 2, 3],
        [1, 3, 2],
        people=4,
        seeds=[0],
        resistivity=0.5,
        relations=["kin", "kin;work", "work"],
        last_step=[9, 1, 9],
    ).replace(relation_weights={"work": 3})
    setup = make_setup(scenario, rule=ej.Sampled(dynamics=Hazard(-np.arange(4.0), 1.0)))
    copy, _, origins = replicated(setup, np.array([0, 0, 1, 1]), np.array([1, 0, 1]))
    assert copy.rule.dynamics.level.tolist() == (-origins).tolist()
    for step in 0, 2:
        counts = [
            one.at_step(step).weighted_count(np.ones(one.people))
            for one in (scenario, copy.scenario)
        ]
        np.testing.assert_allclose(counts[0][origins], counts[1])


@pytest.fixture(scope="module")
def fitted():
    if not os.environ.get("EPIJAX_DATA"):
        pytest.skip("set EPIJAX_DATA to the folder of real networks")
    scenario, village, times = brazil()
    return ej.calibrate(scenario, times, communities=village, resamples=10)


@pytest.mark.optimised
class TestTheBrazilianFarmers:
    def test_they_influence_each_other(self, fitted):
        assert fitted.mechanism.startswith("hazard")
        assert fitted.models["p_value"]["no influence"] < 0.05
        assert fitted.checks["passed"].all()

    def test_a_plans_gain_is_continuous_and_scales_with_the_response(self, fitted):
        plan = ej.plan(fitted, budget=20, steps=18, effort=0.3)
        assert not plan.approximate
        assert (plan.comparison["lead"].drop(["plan", "greedy"]) > 0.01).all()
        gains = plan.by_response["gain"]
        np.testing.assert_allclose(gains / gains[1], gains.index, rtol=0.2)
        grid = {"responsiveness": [-0.999, -1]}
        options = {"policy": plan.policy, "steps": 18, "runs": 64, "metrics": "worst_adoption"}
        assert np.ptp(ej.sweep(fitted.scenario, grid, **options)["worst_adoption"].data) < 3e-4

    def test_offers_and_policies_give_their_gain_by_response(self, fitted):
        offers = ej.flat_offers(fitted, budget=100, steps=6, categories={"all": np.ones(692, bool)})
        compared = ej.compare(fitted, ["lqr"], budget=100, steps=6)
        assert compared.by_response.loc["lqr", 1.0]["gain"] == compared.table["gain"]["lqr"]
        for table in offers.by_response, compared.by_response.loc["lqr"]:
            assert (np.diff(table["gain"], prepend=0) > 0).all()
        with pytest.raises(ej.InputError, match="dynamics='threshold by share'"):
            ej.next_round(fitted, ej.MPC(5), step=0, steps=6)
