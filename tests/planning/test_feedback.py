"""`MPC`, `Budgeted`, `NeuralPolicy`, `compare` and `next_round`."""

import json
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import pytest

import epijax as ej
from epijax.planning.replanning import Replanner
from experiments import optimal_feedback
from experiments.planning_cases import generated, populate
from tests.studies_on_disk import STUDY, invoke, shape, write_study

RULE = ej.Sampled(0.05)
pytestmark = pytest.mark.slow  # Numba compiles the search


@pytest.fixture(scope="module")
def town():
    scenario = populate(generated(60, 0)["small world"], (0.4, 0.9), 0)
    groups = {"doubted": np.arange(60) >= 40, "old": np.arange(60) % 3 == 0}
    return scenario.replace(groups=groups)


@pytest.mark.parametrize("kind", ["mpc", "lqr", "neural"])
def test_no_run_breaks_a_limit(town, kind, precision):
    price = np.linspace(50, 150, 60)
    limits = {"price": price, "person_cap": 40, "step_cap": 70, "spend_gap": 1.5}
    policy = {
        "mpc": ej.MPC(200, effort=0.05, **limits),
        "lqr": ej.Budgeted(ej.LQR(), 200, **limits),
        "neural": ej.NeuralPolicy(200, **limits),
    }[kind]

    def inputs(seed):
        rule = ej.Sampled(0.1, spontaneous=0.01, random_seed=seed)
        return ej.simulate(town, policy=policy, rule=rule, steps=7).inputs

    paid = np.asarray(jax.vmap(inputs)(np.arange(6)), float) * price
    assert paid.min() >= 0
    assert 100 < paid.sum(axis=(1, 2)).max() <= 200
    assert paid.sum(axis=1).max() <= 40
    assert paid.sum(axis=2).max() <= 70
    heads = [town.members(name) & (town.seeds == 0) for name in ("doubted", "old", "rest")]
    each = [paid.cumsum(axis=1)[..., np.asarray(who)].mean(axis=-1) for who in heads]
    assert np.ptp(each, axis=0).max() <= 1.5001


def test_it_sees_who_adopts_and_never_the_thresholds(town):
    def run(rule):
        return ej.simulate(town, policy=ej.MPC(1.5, effort=0.05), rule=rule, steps=6)

    first, nudged = run(ej.Sampled(0.05)), run(ej.Sampled(0.05, shift=1e-5))
    np.testing.assert_array_equal(first.adoption, nudged.adoption)
    np.testing.assert_array_equal(first.inputs, nudged.inputs)
    assert (first.inputs != run(ej.Sampled(0.05, random_seed=1)).inputs).any()
    resumed = None
    for _ in range(6):
        options = {"rule": RULE, "steps": 1, "until": 6, "resume": resumed}
        resumed = ej.simulate(town, policy=ej.MPC(1.5, effort=0.05), **options)
    np.testing.assert_allclose(resumed.inputs, first.inputs, atol=1e-6)


def test_it_is_near_the_optimal_feedback():
    scenario, noise, budget, steps = optimal_feedback.case(0)
    policy = ej.MPC(budget, objective="utilitarian", model=ej.Sampled(noise))
    best = optimal_feedback.optimum(scenario, noise, budget, steps)
    assert optimal_feedback.value_of(policy, scenario, noise, steps) > 0.98 * best


def test_a_comparison_is_a_loop_over_common_draws(town):
    options = {"budget": 1.5, "steps": 7, "runs": 16, "effort": 0.1}
    policies = {"plan": "plan", "mpc": "mpc", "lqr": "lqr", "lavish": ej.LQR()}
    found = ej.compare(town, policies, **options)
    table = found.table
    assert table["gain"]["perfect knowledge"] > table["gain"]["mpc"] > table["gain"]["plan"] > 0
    assert [table["spend"][name] <= 1.5 for name in policies] == [True, True, True, False]
    assert "'lavish'" in found.cautions[0]
    metrics = ["worst_adoption", "waiting_time[old]", "cost[old]"]
    own = ej.sweep(
        town, {}, policy=ej.LQR(), rule=RULE, replicates=ej.Replicates(16), steps=7, metrics=metrics
    )
    np.testing.assert_allclose(found.runs["lavish"], own["worst_adoption"], rtol=1e-6)
    old = found.groups.loc["lavish", "old"]
    assert old["waiting"] == pytest.approx(float(own["waiting_time[old]"].mean()))
    assert old["spend"] == pytest.approx(float(own["cost[old]"].mean()), rel=1e-5)
    assert table["gain_error"]["mpc"] == pytest.approx(
        (found.runs["mpc"] - found.runs["none"]).sem()
    )


def test_ignoring_the_bias_costs():
    options = {"people": 3, "seeds": [0], "resistivity": [1, 1, 0.6], "groups": {"doubted": [0]}}
    trio = ej.Scenario.from_edges([0, 1], [2, 2], bias=ej.Bias(0.1), **options)
    options = {"budget": 0.55, "steps": 2, "objective": "utilitarian", "rule": ej.Sampled(0.005)}
    right, blind = (
        ej.compare(
            trio, {"lqr": ej.LQR(input_weight=1e-3)}, assumed=assumed, runs=8, **options
        ).table
        for assumed in (trio, trio.fair())
    )
    assert blind["spend"]["lqr"] == pytest.approx(1.105, abs=0.01)
    assert right["spend"]["lqr"] == pytest.approx(1.514, abs=0.01)
    assert right["gain"]["lqr"] > blind["gain"]["lqr"]


def test_rounds_in_the_field_keep_the_budget_and_meet_their_outlook(town):
    policy, paid, inputs = ej.MPC(150, price=100, effort=0.2), [], np.zeros((6, 60))
    for step in range(5):
        run = ej.simulate(town, policy=ej.Schedule(inputs), rule=RULE, steps=step)
        observed = {
            who: int(run.waiting[who]) for who in np.flatnonzero(run.final_adoption).tolist()
        }
        found = ej.next_round(town, policy, step=step, steps=6, observed=observed, paid=paid)
        paid.append(found.table)
        if step == 0:
            opening = found.outlook.loc["everyone"]
        inputs[step, found.table["person"].astype(int)] = found.table["amount"] / 100
        assert found.left == pytest.approx(150 - 100 * inputs.sum(), abs=1e-3)
    assert 100 < 100 * inputs.sum() <= 150
    final = ej.simulate(town, policy=ej.Schedule(inputs), rule=RULE, steps=6).final_adoption.mean()
    outlook = found.outlook.loc["everyone"]
    assert outlook["low"] - 0.02 <= final <= outlook["high"] + 0.02
    assert opening["expected"] > opening["unaided"] + 0.05
    assert final > ej.simulate(town, rule=RULE, steps=6).final_adoption.mean()


def test_the_impossible_gets_a_caution_and_still_a_plan():
    chain = ej.Scenario.from_edges([0, 1], [1, 2], people=5, seeds=[], resistivity=0.5)
    paid = pd.DataFrame({"person": [0], "step": [0], "amount": [0.6]})
    with pytest.warns(ej.InputWarning) as caught:
        found = ej.next_round(chain, ej.MPC(1.2), step=3, steps=6, observed={3: 1}, paid=paid)
    assert ["3 adopted" in str(caught[0].message), "0 held out" in str(caught[1].message)] == [
        True
    ] * 2
    assert found.table["person"].tolist() == [1]


def test_forgotten_payments_get_a_caution(path_of_3):
    with pytest.warns(ej.InputWarning, match="No earlier payments"):
        assert not ej.next_round(path_of_3, ej.MPC(1), step=1, steps=5, observed={1: 1}).trusted


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("round", "plan --step 0 --budget 0.5"),
        ("ties", "plan --ties 1"),
        ("comparison", "compare --budget 0.5 --runs 8 --effort 0.05"),
    ],
)
def test_version_1_of_the_results_still_holds(root, tmp_path, name, flags):
    sample = root / "tests/samples/v1"
    invoke(*flags.split(), sample / "study.toml", "--out", tmp_path)
    now, then = (json.loads((one / f"{name}.json").read_text()) for one in (tmp_path, sample))
    assert shape(now) == shape(then)
    assert list(pd.read_csv(tmp_path / f"{name}.csv")) == list(pd.read_csv(sample / f"{name}.csv"))


def test_bad_records_and_gradients_are_refused(path_of_3):
    for observed, words in ({1: 9}, "from 0 to 2"), ({7: 1}, "names nobody"), ({0: 1}, "seeds"):
        with pytest.raises(ej.InputError, match=words):
            ej.next_round(path_of_3, ej.MPC(1), step=1, steps=5, observed=observed)
    for policy in ej.MPC(1), ej.Budgeted(ej.MPC(1), 1):
        with pytest.raises(ej.InputError, match="no smooth run"):
            ej.simulate(path_of_3, policy=policy, rule=ej.Sigmoid())
    with pytest.raises(ej.InputError, match="params has the shapes"):
        ej.NeuralPolicy(1, params={"inner": np.zeros((4, 5)), "outer": np.zeros((2, 9))})
    with pytest.raises(ej.InputError, match="no gradient"):
        jax.grad(
            lambda most: ej.simulate(path_of_3, policy=ej.MPC(most), rule=ej.Expected()).spend[1]
        )(1.0)


def test_the_commands_and_the_study_file(tmp_path):
    study = write_study(
        tmp_path, nodes="id,leader,threshold,kind\na,1,1,x\nb,0,1,x\nc,0,1,y\nd,0,0.7,y\n"
    )
    (tmp_path / "seen.csv").write_text("Person;Step\na;0\nb;\n")
    (tmp_path / "paid.csv").write_text("person,step,amount\n")
    flags = "--observed", tmp_path / "seen.csv", "--paid", tmp_path / "paid.csv", "--budget", 0.9
    invoke("plan", study, "--step", 1, *flags, "--out", tmp_path)
    assert 0 < pd.read_csv(tmp_path / "round.csv")["amount"].sum() <= 0.9
    flags = "--budget", 0.9, "--runs", 4, "--effort", 0.05, "--assume", "bias.factor=1"
    invoke(
        "compare",
        study,
        *flags,
        "--policy",
        "mpc",
        "--policy",
        tmp_path / "round.csv",
        "--out",
        tmp_path,
    )
    saved = json.loads((tmp_path / "comparison.json").read_text())
    assert (saved["format_version"], saved["table"][1]["policy"]) == (1, "mpc")
    assert saved["table"][1]["gain"] > 0
    keys = "policy.kind=mpc", "policy.budget=0.9", "policy.effort=0.05", "shuffles=0"
    flags = [word for key in keys for word in ("--set", key)]
    invoke("run", study, *flags, "--out", tmp_path)
    invoke("sweep", study, *flags, "--vary", "policy.budget=0,0.9", "--out", tmp_path / "store")
    none, some = ej.load_sweep(tmp_path / "store")["cost"].values
    assert none == 0 < some <= 0.9


def test_the_outlook_is_that_of_the_payments_under_a_gap(town):
    policy = ej.MPC(4, spend_gap=0.001, objective="utilitarian", effort=0.1)
    found, inputs = ej.next_round(town, policy, step=0, steps=2), np.zeros((2, 60))
    inputs[0, found.table["person"].astype(int)] = found.table["amount"]
    mean = ej.simulate(town, policy=ej.Schedule(inputs), rule=ej.Expected(runs=4096), steps=2)
    outlook = found.outlook.loc["everyone"]
    assert outlook["expected"] > outlook["unaided"] + 0.02
    assert outlook["expected"] == pytest.approx(float(mean.final_adoption.mean()), abs=0.004)


def test_knowing_thresholds_is_worth_nothing_without_ties():
    apart = ej.Scenario.from_edges([], [], people=10, seeds=[], resistivity=0.5)
    options = {"rule": ej.Sampled(spontaneous=0.3), "runs": 200, "steps": 2, "effort": 0.02}
    table = ej.compare(apart, ["mpc"], budget=2.55, **options).table
    assert table["welfare"]["perfect knowledge"] == pytest.approx(table["welfare"]["mpc"], abs=0.02)


def test_a_comparison_names_each_broken_limit(town):
    inputs = np.zeros((4, 60))
    inputs[0, np.flatnonzero(town.seeds == 0)[:3]] = 0.3
    options = {"step_cap": 0.5, "spend_gap": 0.001, "steps": 4, "runs": 8, "effort": 0.05}
    policies = {"own": ej.Schedule(inputs), "plan": "plan"}
    found = ej.compare(town, policies, budget=1, rule=ej.Sampled(spontaneous=0.02), **options)
    assert "knows no spend_gap" in found.cautions[0]
    assert ["'own' broke step_cap and spend_gap" in one for one in found.cautions[1:]] == [True]
    assert found.table["spend_gap"]["perfect knowledge"] <= 0.001


def test_knowledge_that_falls_short_gets_a_caution(path_of_3, monkeypatch):
    monkeypatch.setattr(Replanner, "can_pay", False)
    found = ej.compare(path_of_3.replace(resistivity=0.9), ["lqr"], budget=2, steps=4, runs=4)
    assert (found.value_of_knowledge, "short of 'lqr'" in found.cautions[0]) == (0, True)


def test_an_offer_that_is_no_number_stays_so_within_a_budget(path_of_3):
    policy = ej.Budgeted(jax.tree.map(lambda one: one * np.nan, ej.Schedule(np.ones((2, 3)))), 1)
    assert "not a number" in ej.compare(path_of_3, [policy], steps=2, runs=2).cautions[0]


@pytest.mark.parametrize("choose", [ej.choose_seeds, ej.choose_repairs])
def test_a_plan_is_compared_with_its_seeds_and_repairs(choose):
    options = {"people": 3, "seeds": [0], "resistivity": [1, 1, 0.4], "groups": {"doubted": [0]}}
    trio = ej.Scenario.from_edges([0, 1], [2, 2], **options)
    options = {"steps": 2, "objective": "utilitarian"}
    chosen = choose(trio, 1, effort=0.01, **options)
    found = ej.compare(trio, {"own": chosen}, rule=ej.Sampled(1e-3), runs=2, **options)
    assert found.table["welfare"].tolist() == pytest.approx([1 / 3, 1 if chosen.seeds else 2 / 3])
    assert "cost nothing" in found.cautions[0]


class Keyed(NamedTuple):
    random_seed: Any = 0

    def init(self, scenario):
        return None

    def step(self, state, view):
        return view.adoption, state


def test_what_a_comparison_would_get_wrong_is_refused(path_of_3):
    hard, halves = path_of_3.replace(resistivity=0.9), path_of_3.replace(seeds=[1, 0.5, 0])
    priced = ej.plan(hard, budget=100, price=100, steps=3, effort=0.01)
    others = ej.Scenario.from_edges([0], [1], people=3, labels="abc", seeds=[], resistivity=0.5)
    for scenario, policies, rule, words in [
        (hard, [priced], None, "at a price of 100, but price is 1"),
        (others, [priced], None, "other people"),
        (halves, ["lqr"], None, "whole seeds"),
        (hard, {"none": "mpc"}, None, "are taken"),
        (hard, ["mpc"], Keyed(), "holds no Sampled"),
    ]:
        with pytest.raises(ej.InputError, match=words):
            ej.compare(scenario, policies, budget=1, rule=rule)
    with pytest.raises(ej.InputError, match="whole seeds"):
        ej.choose_ties(halves, 1)


def test_records_may_be_untidy_frames(path_of_3):
    def now(observed):
        options = {"step": 1, "steps": 4, "observed": observed, "paid": pd.DataFrame()}
        return ej.next_round(path_of_3, ej.MPC(0), **options).outlook["now"].item()

    assert now(pd.DataFrame([[1.0, 1, 1]], columns=["person", "step", "step"])) == 2 / 3
    assert now(pd.DataFrame()) == 1 / 3
    with pytest.raises(ej.InputError, match="two columns 'step'"):
        now(pd.DataFrame([[1, 1, 2]], columns=["person", "step", "step"]))


def test_the_commands_follow_the_studys_controller(tmp_path):
    settings = 'kind = "mpc"\nbudget = 0.9\nnoise = 0.2\nspend_gap = 0.1\neffort = 0.05'
    study = write_study(tmp_path, STUDY.replace('kind = "lqr"', f"{settings}\nobjective = 2"))
    loaded = ej.load_study(study)
    found = json.loads(invoke("plan", study, "--step", 0, "--json").stdout)
    own = ej.next_round(loaded.scenario, loaded.policy, step=0, steps=5)
    assert [row["expected"] for row in found["outlook"]] == pytest.approx(
        [*own.outlook["expected"]]
    )
    found = json.loads(invoke("compare", study, "--policy", "mpc", "--runs", 4, "--json").stdout)
    options = {"budget": 0.9, "spend_gap": 0.1, "objective": 2, "effort": 0.05, "runs": 4}
    own = ej.compare(loaded.scenario, ["mpc"], rule=ej.Sampled(0.2), steps=5, **options)
    assert [row["spend"] for row in found["table"]] == pytest.approx([*own.table["spend"]])
    assert "--assume x " in invoke("compare", study, "--assume", "x", exit_code=1).stderr

    (tmp_path / "plan.csv").write_text("person,step,amount,price\nb,0,300,1000\n")
    flags = "compare", study, "--policy", tmp_path / "plan.csv", "--runs", 4, "--json"
    assert "price of 1000" in invoke(*flags, exit_code=1).stderr
    found = json.loads(invoke(*flags, "--price", 1000).stdout)
    assert found["table"][1]["spend"] == pytest.approx(300)


@pytest.mark.optimised
def test_a_trained_policy_carries_over(town):
    other = populate(generated(90, 1)["small world"], (0.4, 0.9), 1)
    tuned = ej.tune(
        town,
        "policy.params",
        policy=ej.NeuralPolicy(1.5),
        objective=lambda scenario, run: -ej.metrics.adoption(scenario, run),
        rule=RULE,
        steps=8,
        starts=1,
        iterations=60,
    )
    policies = {"lqr": ej.Budgeted(ej.LQR(), 1.5), "trained": tuned.policy}
    table = ej.compare(other, policies, objective="utilitarian", steps=8).table
    assert tuned.improved
    assert table["behind"]["lqr"] > 3 * table["behind_error"]["lqr"] > 0
