"""The replayed likelihood against the simulator, and the fast one against the replayed."""

import itertools
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import epijax as ej
from epijax.dynamics import Cascade, Chance, Hazard, Threshold
from epijax.model.setup import make_setup
from epijax.studies.calibration.candidates import unknowns_of_each
from epijax.studies.calibration.maximum import Likelihood
from epijax.studies.calibration.parameters import LEVELS
from epijax.studies.calibration.replay import log_likelihoods
from epijax.studies.calibration.survey import check_survey

STEPS = 3
FATES = [*range(1, STEPS + 1), np.inf]
EVERY_HISTORY = np.array([(0, *fates) for fates in itertools.product(FATES, repeat=4)])
SPONTANEOUS = np.array([0.1, 0.1, 0.05, 0.2, 0.3]) * np.array([[0.3], [2.5], [1]])


def tiny():
    """With two relations, and a tie that ends so that a share can fall."""
    return ej.Scenario.from_edges(
        [0, 0, 1, 2, 1, 3, 2, 3],
        [1, 2, 2, 1, 3, 1, 3, 2],
        people=5,  # the last hears nobody
        seeds=[0],
        resistivity=[0.5, 0.4, 0.7, 1.0, 0.3],
        reliability=[0.9, 0.5, 0.7, 1.0, 0.2],
        weight=[1, 2, 1, 1, 3, 1, 1, 2],
        groups={"a": [0, 1], "b": [1, 2, 3]},
        bias=ej.Bias({"a": 0.4, "b": 2.0}, solidarity={"a": 0.3, "b": -1.0}),
        relations=["kin", "kin;work", "work", "kin", "work", "kin", "kin", "work"],
        first_step=[0, 0, 0, 0, 0, 1, 0, 0],
        last_step=[5, 0, 5, 5, 5, 5, 5, 5],
    ).replace(repaired=[2], relation_weights={"kin": 0.6})


@pytest.mark.parametrize(
    "dynamics",
    [
        Threshold(),
        pytest.param(Threshold("count"), marks=pytest.mark.slow),
        pytest.param(Hazard(-1.0, 2.0), marks=pytest.mark.slow),
        pytest.param(Cascade(0.3), marks=pytest.mark.slow),
    ],
    ids=repr,
)
def test_the_chances_of_all_histories_are_the_simulators_frequencies(dynamics):
    scenario, runs = tiny(), 200_000
    numbers = {"spontaneous": SPONTANEOUS, "shift": np.array([0, 0, 0, 0.2, 0])}

    def history(seed):
        rule = ej.Sampled(0.2, **numbers, dynamics=dynamics, random_seed=seed)
        run = ej.simulate(scenario, rule=rule, steps=STEPS)
        return (run.waiting - run.final_adoption)[1:] @ (4.0 ** np.arange(3, -1, -1))

    codes = np.asarray(jax.jit(jax.vmap(history))(np.arange(runs)), int)
    setup = make_setup(scenario, rule=ej.Sampled(0.2, **numbers, dynamics=dynamics))
    each = jax.vmap(lambda times: log_likelihoods(setup, times, np.arange(5) > 0, STEPS).sum())
    chances = np.exp(np.asarray(each(EVERY_HISTORY), float))
    assert chances.sum() == pytest.approx(1, abs=1e-5)

    counts, expected = np.bincount(codes, minlength=256), runs * chances
    is_rare = expected <= max(expected.min(), 5)
    counts, expected = (np.append(row[~is_rare], row[is_rare].sum()) for row in (counts, expected))
    assert stats.chisquare(counts, expected * runs / expected.sum()).pvalue > 0.001


def awkward_survey(*, varying):
    """Overlapping groups, relations, ties that change, offers, and a community held out."""
    generator, people = np.random.default_rng(0), 60
    pairs = np.argwhere((generator.random((people, people)) < 0.08) & ~np.eye(people, dtype=bool))
    first = generator.integers(3, size=len(pairs))
    scenario = ej.Scenario.from_edges(
        *pairs.T,
        people=people,
        seeds=range(6),
        resistivity=0.5,
        reliability=generator.uniform(0.3, 1, people),
        weight=generator.uniform(0.5, 2, len(pairs)),
        groups={name: generator.random(people) < 0.4 for name in "ab"},
        relations=generator.choice(["kin", "work", "kin;club"], len(pairs)),
        first_step=first,
        last_step=first + generator.integers(5, size=len(pairs)),
    )
    times = np.r_[np.zeros(6), generator.choice([1, 2, 3, 4, 5, np.nan], people - 6)]
    covariates = {"age": generator.normal(size=people)}
    covariates |= {"price": generator.normal(size=(5, people))} if varying else {}
    return check_survey(
        scenario,
        times,
        steps=5,
        start=0,
        covariates=covariates,
        communities=np.arange(people) % 4,
        held_out=[3],
        offers=generator.choice([0, 2, 5], people),
    )


@pytest.mark.parametrize(
    ("name", "varying"),
    [
        ("threshold by share", False),
        pytest.param("threshold by count", True, marks=pytest.mark.slow),
        pytest.param("hazard by share", True, marks=pytest.mark.slow),
        ("hazard by count", False),
    ],
)
def test_the_fast_likelihood_and_its_score_are_those_of_the_model(float64, name, varying):
    survey = awkward_survey(varying=varying)
    paths = ["bias.factor[a]", "bias.factor[b]", "bias.solidarity"]
    (unknowns,) = unknowns_of_each(
        survey, survey.scenario, name, paths=paths, fixed=None, by_group=True, levels=LEVELS
    )
    fitter, (design, free) = Likelihood(unknowns), unknowns.fitted

    @settings(max_examples=8)
    @given(st.integers(0, 2**32))
    def check(seed):
        generator = np.random.default_rng(seed)
        vector = unknowns.starts(2, generator)[1]
        for places in (unknowns.averaging_one, *unknowns.blocks.values()):
            moves = 0.3 * generator.uniform(-1, 1, len(vector))[places] * free[places]
            vector[places] += (moves - moves.sum() / free[places].sum()) * free[places]
        vector = np.clip(vector, *(unknowns.limits + [[0.005], [-0.005]]))  # noqa: RUF005

        point = fitter.at(design, vector)
        replayed = log_likelihoods(unknowns.as_surveyed(vector), survey.times, survey.counted, 5)
        assert point.deviance - fitter.penalty(vector) == pytest.approx(-2 * float(replayed.sum()))
        differences = [
            fitter.at(design, vector - move).deviance - fitter.at(design, vector + move).deviance
            for move in 1e-6 * np.eye(len(vector))
        ]
        score = fitter.curvature(point).score
        np.testing.assert_allclose(score, np.divide(differences, 4e-6), rtol=1e-4, atol=1e-4)

    with jax.numpy_rank_promotion("allow"):
        check()


def test_a_hazards_information_is_its_curvature():
    survey = awkward_survey(varying=True)
    fixed = {"weight": 1}
    (unknowns,) = unknowns_of_each(
        survey,
        survey.scenario,
        "hazard by count",
        paths=[],
        fixed=fixed,
        by_group=False,
        levels=LEVELS,
    )
    fitter, (design, free), vector = Likelihood(unknowns), unknowns.fitted, unknowns.guess()
    move = np.random.default_rng(1).normal(size=len(vector)) * free
    ahead, behind = (fitter.curvature(fitter.at(design, vector + h * move)) for h in (1e-6, -1e-6))
    curvature = fitter.curvature(fitter.at(design, vector)).information.times(move)
    np.testing.assert_allclose(
        curvature[free], (behind.score - ahead.score)[free] / 2e-6, rtol=1e-4
    )


def test_in_group_preference_is_a_solidarity_of_two():
    scenario, preference = tiny().replace(repaired=None), np.array([0.4, 0.7])
    membership = np.asarray(scenario.membership)
    differ = membership[:, scenario.speakers] != membership[:, scenario.listeners]
    credibility = scenario.reliability[scenario.speakers] * (preference[:, None] ** differ).prod(0)
    clannish = scenario.replace(
        bias=ej.Bias(dict(zip("ab", preference, strict=True)), solidarity=2)
    )
    adopters = [1, 0, 1, 0, 0]
    np.testing.assert_allclose(
        clannish.at_step(0).share(adopters),
        scenario.replace(credibility=credibility).at_step(0).share(adopters),
        rtol=1e-6,
    )


class Diffreg(NamedTuple):
    """The logit of netdiffuseR's example, whose slope in exposure may be negative."""

    age_of: Any
    town_of: Any
    level: float = -2.0
    exposure: float = 0.1
    age: float = 0.1
    time: float = 0.1
    towns: tuple[float, ...] = (0.1, 0.1, 0.1)

    def init(self, scenario):
        return None

    def decisions(self, state, view):
        towns = sum(level * (self.town_of == town) for town, level in enumerate(self.towns, 2))
        log_odds = self.level + towns + self.age * self.age_of + self.time * (view.step + 2)
        chance = jax.nn.sigmoid(log_odds + self.exposure * view.share)
        return {"adopt": Chance(chance, done=view.adoption)}

    def update(self, state, taken, view):
        return view.adoption + taken["adopt"], state


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::epijax.InputWarning")
def test_netdiffusers_regression_on_the_medical_innovation(root, data):
    folder = data / "medical_innovation"
    scenario = ej.load_study(root / "experiments/medical.toml", data=folder).scenario.fair()
    nodes = pd.read_csv(folder / "nodes.csv")
    times = nodes["adoption_time"].fillna(18) - 1  # never counts as month 18 there
    has_age = nodes["professional_age"].notna()
    fitted = ej.calibrate(
        scenario,
        times.to_numpy(),
        [],
        dynamics=Diffreg(
            nodes["professional_age"].fillna(0).to_numpy(), nodes["community"].to_numpy()
        ),
        communities=has_age.to_numpy(),
        held_out=[False] * (not has_age.all()),
        fixed={"spontaneous": 0},
    )
    assert fitted.exposure["at_risk"].sum() == 866
    assert fitted.models["deviance"]["fitted"] == pytest.approx(646.55, abs=0.005)
    estimates = [fitted.estimate[f"dynamics.{name}"] for name in ("exposure", "age", "time")]
    assert estimates == pytest.approx([-0.23786, 0.18482, 0.11016], abs=2e-5)
    assert np.ptp(fitted.interval["dynamics.exposure"]) / 3.92 == pytest.approx(0.30608, rel=0.01)


def test_without_bias_or_chance_it_is_scipys_censored_logistic_fit():
    scenario = ej.datasets.village_survey()[0].replace(resistivity=0.35)
    run = ej.simulate(scenario, rule=ej.Sampled(0.12), steps=9)
    times = np.where(run.final_adoption, run.waiting, np.nan)
    fitted = ej.calibrate(scenario, times, [], steps=9, fixed={"spontaneous": 0}, by_group=False)

    shares = np.array([scenario.share(row) for row in run.adoption], float)
    shares = np.vstack([np.where(shares > 0, shares, -np.inf), np.full(1600, -np.inf)])
    adopters = np.flatnonzero(times > 0)
    brackets = np.array([shares[times[adopters].astype(int) - lag, adopters] for lag in (2, 1)])
    above = shares[8, np.isnan(times) & (shares[8] > 0)]
    censored = stats.CensoredData(interval=brackets.T, right=above)

    def closely(function, start, args, disp):
        return optimize.fmin(function, start, args, xtol=1e-8, ftol=1e-10, disp=disp)

    threshold, noise = stats.logistic.fit(censored, optimizer=closely)
    assert fitted.estimate == pytest.approx(
        {"threshold": threshold, "noise": noise, "spontaneous": 0}, rel=1e-5
    )

    def deviance(centre, scale):
        law = stats.logistic(centre, scale)
        return -2 * (np.log(np.diff(law.cdf(brackets), axis=0)).sum() + law.logsf(above).sum())

    assert fitted.models["deviance"]["fitted"] == pytest.approx(deviance(threshold, noise))
    for end in fitted.interval["threshold"]:
        profiled = optimize.minimize_scalar(
            lambda scale, at=end: deviance(at, scale), bounds=(0.05, 1)
        )
        assert profiled.fun - deviance(threshold, noise) == pytest.approx(3.841, abs=0.02)
