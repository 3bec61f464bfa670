import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import epijax as ej
from epijax.errors import InputWarning
from epijax.studies.calibration import cautions, maximum
from epijax.studies.calibration.candidates import unknowns_of_each
from epijax.studies.calibration.kinds import THRESHOLD
from epijax.studies.calibration.survey import check_survey

lenient = pytest.mark.filterwarnings("ignore::epijax.errors.InputWarning")


@pytest.fixture(scope="module")
def villages():
    return ej.datasets.village_survey()


def fit(villages, times=None, **options):
    scenario, survey = villages
    options = {"covariates": survey[["age"]], "communities": survey["village"]} | options
    return ej.calibrate(scenario, survey["adoption_step"] if times is None else times, **options)


def times_under(scenario, random_seed=0):
    run = ej.simulate(
        scenario, rule=ej.Sampled(0.1, spontaneous=0.03, random_seed=random_seed), steps=9
    )
    return np.where(run.final_adoption, run.waiting, np.nan)


@pytest.fixture(scope="module")
def fitted(villages):
    return fit(villages)


@pytest.mark.slow
def test_it_recovers_what_was_planted(fitted):
    planted = {"bias.factor": 0.5, "threshold.age": 0.004, "threshold": 0.55}
    planted |= {"noise": 0.1, "spontaneous": 0.03, "spontaneous.age": 0}
    assert len(fitted.interval) == 8
    for name, (low, high) in fitted.interval.items():
        assert abs(fitted.estimate[name] - planted[name.partition("[")[0]]) < 0.75 * (high - low)
    gain = fitted.models["deviance"]["fair"] - fitted.models["deviance"]["fitted"]
    p_fair = fitted.models["p_value"]["fair"]
    assert p_fair == pytest.approx(stats.chi2(1).sf(gain), rel=1e-9, abs=0)
    assert p_fair <= fitted.p_value < 1e-6
    assert fitted.trusted
    assert fitted.mechanisms["aic"].idxmin() == fitted.mechanism == "threshold by share"
    assert fitted.mechanisms["held_out"].idxmin() == fitted.mechanism
    assert fitted.mechanisms["fails"].tolist() == ["", "", "exposure", "exposure"]
    assert float(fitted.scenario.bias.factor) == pytest.approx(fitted.estimate["bias.factor"])


@pytest.mark.slow
def test_the_take_up_table_holds_the_data_beside_the_runs(villages, fitted):
    rows = fitted.take_up.query("kind == 'group' and name == 'landless'")
    times = villages[1]["adoption_step"][np.asarray(villages[0].members("landless"))]
    np.testing.assert_allclose(rows["observed"], [(times <= step).mean() for step in range(10)])
    np.testing.assert_allclose(rows["simulated"], rows["observed"], atol=0.05)
    assert fitted.take_up.query("kind == 'community'")["name"].nunique() == 40


@pytest.mark.slow
def test_calendar_years_and_the_order_of_labels_change_nothing(villages, fitted):
    years = (villages[1]["adoption_step"] + 1963).sample(frac=1, random_state=0).fillna(9999)
    pd.testing.assert_frame_equal(fit(villages, years, never=9999, placebos=0).table, fitted.table)


@pytest.mark.slow
def test_held_out_communities_are_simulated_and_not_fitted(villages):
    survey = villages[1]
    is_spoilt = (survey["village"] == 7) & (survey["adoption_step"] != 0)
    kept, spoilt = (
        fit(villages, times, held_out=[7], placebos=0)
        for times in (survey["adoption_step"], survey["adoption_step"].mask(is_spoilt, 1))
    )
    pd.testing.assert_frame_equal(kept.table, spoilt.table)
    rows = spoilt.take_up.query("held_out and step == 1").set_index("name")
    assert list(rows.index) == ["everyone", "landless", "rest", 7]
    assert rows["observed"][7] == 1 > 2 * rows["high"][7]


@pytest.mark.slow
@lenient
@pytest.mark.optimised
def test_a_reluctant_group_is_no_prejudice(villages):
    fair = villages[0].fair()
    reluctant = fair.replace(resistivity=np.where(fair.members("landless"), 0.7, 0.4))
    fits = [fit(villages, times_under(reluctant, seed), starts=2, placebos=0) for seed in range(8)]
    assert stats.combine_pvalues([found.p_value for found in fits]).pvalue > 0.05
    assert min(found.interval["threshold[landless]"][0] for found in fits) > 0.6


@pytest.mark.slow
def test_in_group_preference_is_not_passed_off_as_prejudice(villages):
    clannish = villages[0].replace(bias=ej.Bias(0.4, solidarity=2))
    with pytest.warns(UserWarning, match="in-group preference explains the data better"):
        assert fit(villages, times_under(clannish), placebos=0).p_value < 0.05


@pytest.mark.slow
def test_without_influence_the_factor_is_not_identified(villages):
    run = ej.simulate(villages[0], rule=ej.Sampled(spontaneous=0.1, shift=5), steps=9)
    with pytest.warns(InputWarning) as caught:
        found = fit(villages, np.where(run.final_adoption, run.waiting, np.nan))
    assert found.interval["bias.factor"] == (0, np.inf)
    assert found.p_value >= found.models["p_value"]["no influence"] > 0.05
    assert "Spontaneous adoption alone" in str(found.cautions)
    assert found.table["status"]["spontaneous[rest]"] == "identified"
    assert tuple(str(warning.message) for warning in caught) == found.cautions


@pytest.mark.slow
@lenient
def test_a_better_fit_that_the_intervals_meet_gives_the_verdict(villages, fitted, monkeypatch):
    def stuck(fitter, starts):
        is_threshold = fitter.unknowns.among(THRESHOLD)
        held = fitter.unknowns.fitted._replace(free=fitter.unknowns.fitted.free & ~is_threshold)
        return [fitter.refit(held, np.where(is_threshold, 9, starts[0]))]

    monkeypatch.setattr(maximum.Likelihood, "search", stuck)
    found = fit(villages, placebos=0, starts=1, dynamics="threshold by share")
    assert found.models["p_value"]["no influence"] < 1e-6
    assert found.interval["bias.factor"] == pytest.approx(fitted.interval["bias.factor"], rel=0.02)
    gains = [one.models["deviance"].diff()["fair"] for one in (found, fitted)]
    assert gains[0] == pytest.approx(gains[1], rel=0.1)  # as the levels' spreads differ


@pytest.mark.slow
@lenient
def test_a_search_that_stops_short_says_so(villages, monkeypatch):
    monkeypatch.setattr(maximum, "_MOST_STEPS", 1)
    found = fit(
        villages, fixed={"noise": 0.1, "threshold": 0.55, "spontaneous": 0.03}, starts=2, placebos=0
    )
    assert not found.converged
    assert "did not converge" in found.cautions[0]
    assert list(found.interval) == ["bias.factor", "threshold.age", "spontaneous.age"]


@pytest.mark.slow
@pytest.mark.optimised
def test_the_headline_is_the_sweeps_difference_with_an_interval_around_the_truth(villages, fitted):
    def difference(scenario, rule, factor):
        options = {"replicates": ej.Replicates(2048), "steps": 9, "metrics": "adoption[rest]"}
        found = ej.sweep(scenario, {"bias.factor": [1, factor]}, rule=rule, **options)
        return float(found["adoption[rest]"].mean("replicate").diff("bias.factor")[0])

    row = fitted.effect_of_bias("adoption[rest]", resamples=40).iloc[0]
    swept = difference(fitted.scenario, fitted.rule, fitted.estimate["bias.factor"])
    assert row["effect"] == pytest.approx(swept, abs=6 * row["simulation_error"])
    truth = difference(villages[0], ej.Sampled(0.1, spontaneous=0.03), 0.5)
    assert abs(row["effect"] - truth) < 0.75 * (row["high"] - row["low"]) < 0.03
    assert row["resampled"] == "communities"


@pytest.mark.slow
@pytest.mark.optimised
def test_one_community_is_resampled_by_simulation(villages):
    row = fit(villages, communities=["all"] * 1600).effect_of_bias(resamples=40).iloc[0]
    assert row["resampled"] == "simulated surveys"
    assert row["low"] < row["effect"] < row["high"]


@pytest.mark.slow
def test_a_saved_fit_opens_whole(villages, fitted, tmp_path):
    path = tmp_path / "fit.json"
    ej.save_calibration(fitted, path)
    again = ej.load_calibration(path, villages[0].fair().replace(resistivity=0.9))
    for name in (
        "mechanisms",
        "table",
        "models",
        "take_up",
        "nested",
        "levels",
        "checks",
        "exposure",
        "placebos",
    ):
        pd.testing.assert_frame_equal(getattr(again, name), getattr(fitted, name))
    np.testing.assert_array_equal(again.scenario.resistivity, fitted.scenario.resistivity)
    np.testing.assert_array_equal(again.rule.spontaneous, fitted.rule.spontaneous)
    assert (again.p_value, again.scenario.bias.factor) == (
        fitted.p_value,
        fitted.scenario.bias.factor,
    )

    with pytest.raises(ValueError, match="exists"):
        ej.save_calibration(fitted, path)
    for changes, what in (
        ({"seeds": [0]}, "seeds"),
        ({"seeds": [0], "reliability": 0.3}, "reliabilities and seeds"),
    ):
        with pytest.raises(ValueError, match=f"fitted on other {what}. Give"):
            ej.load_calibration(path, villages[0].replace(**changes))
    saved = json.loads(path.read_text())
    for text, message in (
        (json.dumps(saved | {"format_version": 4}), "version 4"),
        (json.dumps(saved | {"table": saved["table"][1:]}), "not a whole"),
        (json.dumps(saved | {"table": [saved["table"][0] | {"estimate": 5}]}), "outside its own"),
        (path.read_text()[:500], "not a whole"),
    ):
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            ej.load_calibration(path, villages[0])


@pytest.mark.slow
@lenient
@pytest.mark.optimised
def test_moments_recover_it_from_final_status_and_ragged_curves(villages, tmp_path):
    scenario, survey = villages
    times, last = survey["adoption_step"], 9 - survey["village"] % 3
    curves = {
        village: [(some <= step).mean() for step in range(10 - village % 3)]
        for village, some in times.groupby(survey["village"])
    }
    options = {"covariates": None, "by_group": False, "dynamics": "threshold by share"}
    found = fit(villages, ej.TakeUp(times <= last, curves=curves), **options)
    assert (found.method, found.steps, found.converged) == ("moments", 9, True)
    for name, planted in {"bias.factor": 0.5, "threshold": 0.55, "spontaneous": 0.03}.items():
        assert found.interval[name][0] < planted < found.interval[name][1]
    assert found.interval["spontaneous.log_step"][0] < 0 < found.interval["spontaneous.log_step"][1]
    assert np.ptp(found.interval["threshold"]) < 0.15
    ej.save_calibration(found, tmp_path / "fit.json")
    again = ej.load_calibration(tmp_path / "fit.json", scenario)
    pd.testing.assert_frame_equal(again.take_up, found.take_up)
    row = again.effect_of_bias(resamples=2).iloc[0]
    assert row["low"] < row["high"]


def unknowns_of(groups, bias=None, paths="bias.factor", fixed=None, unknown=()):
    scenario = ej.Scenario.from_networkx(
        nx.path_graph(5), seeds=[0], resistivity=0.5, groups=groups, bias=bias, unknown=unknown
    )
    nothing = dict.fromkeys(["steps", "start", "covariates", "communities", "held_out"])
    survey = check_survey(scenario, range(5), **nothing)
    options = {"paths": paths, "fixed": fixed, "by_group": True, "levels": ()}
    return unknowns_of_each(survey, scenario, "threshold by share", **options)[0]


def test_a_group_that_is_only_reported_on_stays_fair():
    unknowns = unknowns_of({"a": [1], "b": [2]}, ej.Bias({"a": 0.5, "b": 1}))
    factors = unknowns.setup(np.full(len(unknowns.all), np.log(0.25))).scenario.bias.factor
    assert (float(factors["a"]), factors["b"]) == (pytest.approx(0.25), 1)
    assert "fair" in unknowns.rivals()


def test_a_factor_that_is_left_assumed_is_a_caution():
    unknowns = unknowns_of({"a": [1], "b": [2]}, paths="bias.factor[a]")
    assert "assumed and not fitted ('b' 0.5)" in next(cautions.of_assumptions(unknowns))
    assert not unknowns.rivals()


def test_people_of_unknown_group_are_a_caution():
    unknowns = unknowns_of({"a": [1]}, unknown=[2, 3])
    assert "2 people (40%) is unknown" in next(cautions.of_assumptions(unknowns))


def test_a_partition_with_an_overlapping_group_has_no_spare_level():
    unknowns = unknowns_of({"old": [1, 4], "women": [0, 1, 2], "men": [3, 4]})
    assert [one.name for one in unknowns.all[1:4]] == [
        "threshold[old]",
        "threshold[women]",
        "threshold[men]",
    ]
    levels = unknowns.fitted.design.own["threshold"].matrix[:, 1:4]
    np.testing.assert_allclose(levels @ [0.6, 0.5, 0.3], [0.5, 0.6, 0.5, 0.3, 0.4])


def test_a_chance_of_zero_is_no_baseline_for_overlapping_groups():
    with pytest.raises(ValueError, match="for all groups, or for none"):
        unknowns_of({"a": [1, 2], "b": [2, 3]}, fixed={"spontaneous[rest]": 0})


def test_a_last_step_that_looks_like_a_code_gives_a_warning(villages):
    with pytest.raises(InputWarning, match="code for never"):
        fit(villages, villages[1]["adoption_step"].fillna(10))


NEVER = np.nan
CURVES = {"communities": [""] * 3}


@pytest.mark.parametrize(
    ("observed", "options", "message"),
    [
        ([0, -1, 2], {}, "is -1 for person 1, which is before the start"),
        ([0, 1, 12], {"steps": 9}, "is 12 for person 2, which is past the last step, 9"),
        ([1963, 1964, 1980], {"steps": 9}, "past the last step, 1972"),
        ([1, 2, 3], {}, "seeds adopt at 0.*give start=1"),
        ([NEVER, 2, 3], {}, "nan for person 0, which is a seed's"),
        ([1964, 1963, 1965], {}, "1964 for person 0, which is a seed's"),
        ([0, 0, 1], {}, "person 1, which is the start. Make them a seed"),
        ([0, 1, 99], {}, "99 for person 2, which follows a long gap"),
        ([199011, 199012, 199101], {}, "199101 for person 2, which follows a long gap"),
        (np.array([0, 1, 2], "datetime64[Y]"), {}, "holds dates"),
        (np.ma.masked_equal([0, 9, 9], 9), {}, "nothing to fit"),
        ([0, 1, 2], {"held_out": np.array([False, False, True])}, "holds booleans"),
        ([0, 1, 2], {"communities": np.zeros((3, 2))}, "one value for each"),
        ([0, 1, 2], {"communities": [pd.NaT] * 3}, "no label for person 0"),
        (
            ej.TakeUp([0, 1], curves={"": {1990: 0.3, 1992.0: 0.67}}),
            CURVES | {"steps": 1},
            "step 2,",
        ),
        (ej.TakeUp(pd.Series([0, 1, 1])), {"steps": 2}, "person 0, which is a seed's"),
        ([0, 1.5, 2], {}, "between two steps"),
        ([0, np.inf, 2], {}, "inf for person 1"),
        ([0, "soon", 2], {}, "numbers only"),
        ([0, 1], {}, "for each of the 3 people"),
        ([True, True, False], {}, "TakeUp"),
        ([0, NEVER, None], {}, "nothing to fit"),
        ([0, 1, 2], {"held_out": 0}, "nothing to fit"),
        ([0, 1, 2], {"held_out": ["north"]}, "'north', not a community"),
        ([0, 1, 2], {"communities": ["a", None, "b"]}, "no label for person 1"),
        ([0, 1, 2], {"covariates": {"age": [1, NEVER, 2]}}, r"\['age'\] is nan for person 1"),
        ([0, 1, 2], {"covariates": {"job": ["a", 2, "a"]}}, "text among numbers"),
        ([0, 1, 2], {"covariates": {"price": np.ones((3, 3))}}, r"give \(2, 3\) or \(2, 1\)"),
        ([0, 1, 2], {"covariates": {"x": [7, 3, 9]}, "communities": [7, 3, 9]}, "only names the"),
        ([0, 1, 2], {"never": 99}, "holds for nobody"),
        ([0, 1, 2], {"levels": ["step"]}, "Did you mean 'steps'"),
        ([0, 1, 2], {"dynamics": "hazzard"}, "Did you mean 'hazard'"),
        ([0, 1, 2], {"dynamics": []}, "dynamics is empty"),
        ([0, 1, 2], {"dynamics": ej.Sampled()}, "methods init, decisions and update"),
        ([0, 1, 2], {"fixed": {"slope": 1, "noise": 1}}, "numbers of several mechanisms"),
        ([0, 1, 2], {"dynamics": "hazard", "fixed": {"noise": 1}}, "'noise', which it cannot"),
        ([0, 1, 2], {"offers": [0, 1, None]}, "person 2, which is missing"),
        ([0, 1, 2], {"offers": [0, 1, -1]}, "offers is -1"),
        ([0, 1, 2], {"offers": [0, 1, 1]}, "same for everyone who is fitted"),
        ([0, 1, 2], {"offers": ["a", "a", "b"]}, "each label's amount in arms"),
        ([0, 1, 2], {"offers": ["a", "a", "b"], "arms": {"a": 0}}, "'b' for person 2"),
        ([0, 1, 2], {"offers": [0, 0, 1], "held_out": 0}, "nothing to fit"),
        ([0, 1, 2], {"arms": {"a": 0}}, "each person's arm as offers"),
        ([0, 1, 2], {"offers": [0, 0, 1], "dynamics": "cascade"}, "and not for Cascade"),
        ([0, 1, 2], {"placebos": 5}, "too few"),
        ([0, 1, 2], {"covariates": {"age": [5, 3, 3]}}, "same for everyone"),
        ([0, 1, 2], {"paths": ["resistivity"]}, "always fitted, as 'threshold'"),
        ([0, 1, 2], {"paths": ["bias.factor", "bias.factor[g]"]}, "Leave this one out"),
        ([0, 1, 2], {"fixed": {"noize": 1}}, "Did you mean 'noise'"),
        ([0, 1, 2], {"fixed": {"bias.factor": 1}}, "Set it in the scenario"),
        ([0, 1, 3], {"fixed": {"spontaneous": 0}}, "such as 2. Leave it free"),
        (ej.TakeUp([1]), {"steps": 2}, "person 0, which is a seed's"),
        (ej.TakeUp([0, 1]), {}, "give steps"),
        (ej.TakeUp([0, 1], curves={0: [0, 0.67]}), {}, "Give communities"),
        (ej.TakeUp([0, 1], curves={"": [0, 67]}), CURVES, "at step 1 is 67"),
        (ej.TakeUp([0, 1], curves={"": [0, 0.9, 0.67]}), CURVES, "falls"),
        (ej.TakeUp([0, 1], curves={"": [0, 0, 0.67]}), CURVES | {"steps": 1}, "past steps=1"),
    ],
)
def test_bad_input(path_of_3, observed, options, message):
    with pytest.raises(ValueError, match=message):
        ej.calibrate(path_of_3.replace(groups={"g": [1]}), observed, **options)
