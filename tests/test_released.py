"""What the releases computed, pickled and left half done, as `tests/released.py` describes."""

import pickle
import shutil
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import epijax as ej
from epijax import _moved
from tests import released
from tests.released import PROGRAMS, SAMPLES, SWEEPS, club, decisions, fitted_with_levels, noisy
from tests.studies_on_disk import invoke

pytestmark = pytest.mark.filterwarnings("ignore::epijax.InputWarning")
RELEASES = list(SWEEPS)
FIRST_BY_DEFAULT = ["v1", *(pytest.param(name, marks=pytest.mark.slow) for name in RELEASES[1:])]
PICKLES = {release: released.read(release, "objects") for release in RELEASES}
NUMBERS = {release: released.read(release, "numbers") for release in RELEASES}
# That fit does not identify its factor, so the effect now has a range even without refits.
for stored in (NUMBERS["v1"], NUMBERS["v2"]):
    stored["fitted effect"] = stored["fitted effect"].drop(columns=["low", "high"])
# The factor's interval now allows for the choice among mechanisms.
del NUMBERS["v2"]["power"].attributes["table"]["factor_high"]
PUBLIC_CLASSES = {*ej.__all__, *ej.audits.__all__}
ROUNDING = {"rtol": 2e-3, "atol": 1e-5}
JUDGING_RUNS = 4096
# Two estimates of one number differ by more standard errors than this once in 16,000 times.
MOST_ERRORS = 4


def opened(release, name):
    return pickle.loads(PICKLES[release][name])


def all_opened(name):
    return [opened(release, name) for release in RELEASES if name in PICKLES[release]]


def assert_alike(now, then, skipped=(), place="the result"):
    """`now` has all the numbers of `then`, which `released.numbers_of` gave, up to rounding."""
    if isinstance(then, SimpleNamespace):
        assert type(now).__name__ == then.kind or then.kind not in PUBLIC_CLASSES, place
        for name in then.attributes.keys() - set(skipped):
            assert_alike(getattr(now, name), then.attributes[name], skipped, f"{place}.{name}")
    elif isinstance(then, pd.DataFrame):
        pd.testing.assert_frame_equal(now[list(then)], then, obj=place, **ROUNDING)
    elif isinstance(then, pd.Series):
        pd.testing.assert_series_equal(now, then, obj=place, **ROUNDING)
    elif isinstance(then, xr.Dataset):
        xr.testing.assert_allclose(now, then)
    elif isinstance(then, float | np.ndarray | np.floating):
        np.testing.assert_allclose(now, then, err_msg=place, **ROUNDING)
    elif isinstance(then, dict):
        for key, item in then.items():
            assert_alike(now[key], item, skipped, f"{place}[{key!r}]")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for index, (new, old) in enumerate(zip(now, then, strict=True)):
            assert_alike(new, old, skipped, f"{place}[{index}]")
    else:
        assert now == then, place


# Pickles


@pytest.mark.parametrize(
    ("release", "name"), [(release, name) for release in RELEASES for name in PICKLES[release]]
)
def test_a_pickle_opens_prints_and_has_its_numbers(release, name):
    stored = opened(release, name)
    assert repr(stored)
    assert str(stored)
    assert_alike(stored, NUMBERS[release][name])


def assert_run_alike(release, stored, new):
    """Both are keyword arguments of `simulate`."""
    then = ej.simulate(opened(release, "scenario"), steps=4, **stored)
    now = ej.simulate(club(), steps=4, **new)
    np.testing.assert_array_equal(then.adoption, now.adoption)
    np.testing.assert_array_equal(then.inputs, now.inputs)


@pytest.mark.parametrize("release", RELEASES)
def test_pickled_parts_still_run(release):
    roles = ["policy"] * 2 + ["rule"] * 4
    for role, stored, new in zip(roles, opened(release, "parts"), PROGRAMS["parts"](), strict=True):
        assert_run_alike(release, {role: stored}, {role: new})


@pytest.mark.slow
@pytest.mark.parametrize(("role", "program"), [("policy", "policies"), ("rule", "rules")])
def test_the_second_releases_policies_and_rules_still_run(role, program):
    stored = opened("v2", program)
    for name, new in PROGRAMS[program]().items():
        assert_run_alike("v2", {role: stored[name]}, {role: new})


@pytest.mark.slow
def test_a_pickled_run_resumes():
    start = opened("v2", "start under LQR")
    rest = released.run_under(start.policy, steps=4, until=6, resume=start)
    whole = released.run_under(start.policy)
    np.testing.assert_array_equal(rest.final_adoption, whole.final_adoption)
    np.testing.assert_allclose(rest.inputs, whole.inputs, **ROUNDING)


@pytest.mark.slow
def test_a_pickled_run_within_a_budget_resumes_or_is_refused():
    start = opened("v2", "start under Budgeted")
    try:
        rest = released.run_under(start.policy, steps=4, until=6, resume=start)
    except ej.InputError:
        return
    np.testing.assert_allclose(rest.inputs, released.run_under(start.policy).inputs, **ROUNDING)


@pytest.mark.parametrize("release", RELEASES)
def test_a_pickled_plan_still_reaches_its_adoption(release):
    plan = opened(release, "plan")
    run = ej.simulate(plan.scenario, policy=plan.policy, steps=plan.steps)
    assert float(run.final_adoption.mean()) == pytest.approx(plan.adoption)


@pytest.mark.parametrize("release", FIRST_BY_DEFAULT)
def test_a_pickled_fit_still_simulates(release):
    effect = opened(release, "calibration").effect_of_bias(resamples=0)
    assert_alike(effect, NUMBERS[release]["fitted effect"])


@pytest.mark.slow
def test_a_pickled_fit_keeps_its_refits():
    stored = opened("v2", "calibration with levels")
    pd.testing.assert_frame_equal(stored.draws, fitted_with_levels().draws)
    swept = ej.sweep(stored, {"resistivity": [0.3, 0.6]}, runs=4, **released.SHORT)
    assert_alike(swept, NUMBERS["v2"]["sweep of a fit"])


@pytest.mark.slow
def test_a_pickled_uncertainty_of_a_fit_still_serves_a_planner():
    fit = fitted_with_levels()
    stored, new = (
        ej.plan(fit.scenario, budget=2, robust=uncertainty, method="equal", **released.SHORT)
        for uncertainty in (opened("v2", "uncertainty of a fit"), ej.Uncertainty(fit))
    )
    assert stored.noisy_welfare == pytest.approx(new.noisy_welfare)


@pytest.mark.parametrize("release", RELEASES)
def test_a_pickled_correction_still_applies(release):
    fit = opened(release, "disparities audit")
    features, group, *_ = decisions()
    shift = pd.Series(np.asarray(fit.shift(features, group))).groupby(group).mean()
    assert fit.description.split("\n")[0] in repr(fit)
    np.testing.assert_allclose(shift, fit.groups["mean_shift"], atol=1e-5)


def test_every_forwarded_name_leads_somewhere():
    for old, new in _moved.CLASSES.items():
        module, _, name = old.rpartition(".")
        loaded = pickle.loads(f"cepijax.{module}\n{name}\n.".encode())
        assert f"{loaded.__module__}.{loaded.__name__}" == f"epijax.{new}"
    for new in _moved.MODULES.values():
        assert __import__(f"epijax.{new}")


# Searches, which may find something else, as long as it is no worse


def welfare_by_run(models, policy=None):
    """The worst group's adoption in fresh runs of each (scenario, rule), by `simulate` alone."""

    def welfare(scenario, rule, random_seed):
        options = {"spontaneous": rule.spontaneous, "shift": rule.shift, "random_seed": random_seed}
        drawn = ej.Sampled(rule.temperature, **options)
        run = ej.simulate(scenario, policy=policy, rule=drawn, steps=6)
        return ej.metrics.worst_adoption(scenario, run)

    seeds = 1000 + np.arange(JUDGING_RUNS)
    parts = np.array_split(seeds, len(models))
    many = jax.vmap(welfare, (None, None, 0))
    return np.hstack([many(*model, part) for model, part in zip(models, parts, strict=True)])


def exact_welfare(scenario, policy=None, metric=ej.metrics.worst_adoption):
    return float(metric(scenario, ej.simulate(scenario, policy=policy, steps=6)))


def mean_and_error(samples):
    return np.mean(samples), np.std(samples, ddof=1) / np.sqrt(len(samples))


def judge_plan(plan):
    assert plan.table["amount"].sum() <= 0.5 + 1e-6
    assert plan.welfare == pytest.approx(exact_welfare(plan.scenario, plan.policy))
    return plan.welfare, 0


def judge_plan_under(models, budget):
    def judge(plan):
        assert plan.table["amount"].sum() <= budget + 1e-6
        return mean_and_error(welfare_by_run(models(), plan.policy))

    return judge


def at_several_factors():
    factors = 0.3625, 0.4875, 0.6125, 0.7375
    return [(club().replace(bias=ej.Bias(factor)), ej.Sampled(0.05)) for factor in factors]


def judge_offers(offers):
    assert offers.comparison["overspend_chance"]["offers"] <= 0.05
    return mean_and_error(welfare_by_run([(club(), ej.Sampled(0.05))], offers.policy))


def judge_trade_off(trade_off):
    metrics = {"utilitarian": ej.metrics.adoption, "maximin": ej.metrics.worst_adoption}
    assert trade_off.table["spend"].max() <= 0.5 + 1e-6
    policies = {name: trade_off.policies[0.5, name] for name in metrics}
    return np.array([exact_welfare(club(), policies[name], metrics[name]) for name in metrics]), 0


def judge_tuned(tuned):
    assert tuned.feasible
    return -exact_welfare(tuned.scenario, tuned.policy, ej.metrics.waiting_gap), 0


def judge_front(front):
    fairest = front.policies[front.table["waiting_gap"].idxmin()]
    return -exact_welfare(club(), fairest, ej.metrics.waiting_gap), 0


def judge_comparison(comparison):
    assert comparison.table["spend"].max() <= 0.5 + 1e-6
    gains = comparison.table.loc[["lqr", "plan", "mpc", "perfect knowledge"]]
    return gains["gain"].to_numpy(), gains["gain_error"].to_numpy()


def judge_round(first_round):
    assert first_round.spend + first_round.left == pytest.approx(0.5)
    worst = first_round.outlook.sort_values("expected").iloc[0]
    return worst["expected"], worst["standard_error"]


def judge_introductions(introductions):
    assert len(introductions.table) <= 2
    assert introductions.welfare == pytest.approx(exact_welfare(introductions.scenario))
    return introductions.welfare, 0


# Each gives a result's score, of which more is better, and the score's standard error.
JUDGES = {
    "plan": judge_plan,
    "robust plan": judge_plan_under(at_several_factors, budget=0.5),
    "sampled plan": judge_plan_under(lambda: [(club(), noisy())], budget=0.5),
    "plan for a fit": judge_plan_under(lambda: [*fitted_with_levels().drawn_models()], budget=2),
    "offers": judge_offers,
    "trade-off": judge_trade_off,
    "tuned": judge_tuned,
    "front": judge_front,
    "comparison": judge_comparison,
    "round": judge_round,
    "introductions": judge_introductions,
}
# A short search has an error of its own: the second release falls this far short on other seeds.
SPREAD_OF_SEARCH = {"robust plan": 0.025, "sampled plan": 0.02}
# Every run takes several searches, so today's comparison has a quarter of the stored one's runs.
SEARCHES = PROGRAMS | {"comparison": lambda: released.comparison(runs=64)}


@pytest.mark.slow
@pytest.mark.parametrize("name", JUDGES)
def test_a_search_is_no_worse_than_it_was(name):
    score, error = JUDGES[name](SEARCHES[name]())
    for stored in all_opened(name):
        old_score, old_error = JUDGES[name](stored)
        allowance = MOST_ERRORS * np.hypot(error, old_error) + SPREAD_OF_SEARCH.get(name, 1e-6)
        np.testing.assert_array_less(old_score - allowance, score)


# Sampled derivatives, which may rest on other draws


def assert_agree(now, then):
    """Two `Sensitivity` results, within their standard errors."""
    # A rule with a shift or a spontaneous chance has no exact form any more.
    assert np.isnan(now.exact_value) or now.exact_value == pytest.approx(then.exact_value)
    # The first release gave no `value_error`.
    value_error = np.hypot(now.value_error, np.fmax(now.value_error, then.value_error))
    assert abs(now.value - then.value) <= MOST_ERRORS * value_error
    new, old = now.table, then.table
    described = ["parameter", "element", "value"]
    pd.testing.assert_frame_equal(new[described], old[described])
    errors = np.hypot(new["standard_error"], old["standard_error"])
    # A derivative that rests on rare runs may have no error, as none of them was drawn.
    floor = 0.02 * old["derivative"].abs().max()
    differences = (new["derivative"] - old["derivative"]).abs()
    np.testing.assert_array_less(differences, MOST_ERRORS * errors + floor)
    assert new["standard_error"].mean() < 2 * old["standard_error"].mean()


SAMPLED = ["sensitivity", "sampled sensitivity", "sensitivities"]


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLED)
def test_a_sampled_sensitivity_agrees_within_its_errors(name):
    result = PROGRAMS[name]()
    for stored in all_opened(name):
        if isinstance(stored, ej.Sensitivities):
            for metric in stored:
                assert_agree(result[metric], stored[metric])
        else:
            assert_agree(result, stored)


# Everything else, which must come out the same

# The audit's search amplifies rounding, and a single run says nothing of the controller's quality.
UNREPEATABLE = {"disparities audit", "run under MPC"}
REPEATABLE = [name for name in PROGRAMS if name not in {*JUDGES, *SAMPLED, *UNREPEATABLE}]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in released.FIRST_PROGRAMS else pytest.mark.slow)
        for name in REPEATABLE
    ],
)
def test_a_program_gives_what_it_gave(name):
    result = PROGRAMS[name]()
    for numbers in NUMBERS.values():
        if name in numbers:
            assert_alike(result, numbers[name], skipped=["cautions"])  # their wording may change


@pytest.mark.parametrize("release", FIRST_BY_DEFAULT)
def test_a_half_finished_sweep_resumes_on_the_same_draws(release, tmp_path, monkeypatch):
    monkeypatch.setattr("epijax.cli.common.shows_progress", lambda: True)
    store = shutil.copytree(SAMPLES / release / "half_done", tmp_path / "store")
    assert "2 of 3 parts are done" in invoke(*SWEEPS[release], "--out", store).stderr
    resumed, stored = (
        xr.load_dataset(path, engine="h5netcdf")
        for path in (store / "parts/1.nc", SAMPLES / release / "other_half.nc")
    )
    xr.testing.assert_allclose(resumed, stored)
