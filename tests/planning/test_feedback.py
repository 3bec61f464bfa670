"""`MPC`, `Budgeted`, `NeuralPolicy`, `compare` and `next_round`."""

import dataclasses
import json
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import pytest

import epijax as ej
from epijax.base.randomness import numpy_generator
from epijax.engine.draws import run_keys
from epijax.model.deciders import FitId
from epijax.model.fitted import tied_together
from epijax.model.noise import FAR
from epijax.model.random_rules import drawn_rule
from epijax.model.setup import make_setup
from epijax.planning.replanning import Replanner
from experiments import optimal_feedback
from experiments.planning_cases import generated, populate
from tests.mechanisms import NeedsTwo, Picky, Rumour
from tests.released import run_under
from tests.studies_on_disk import STUDY, invoke, shape, write_study
from tests.test_released import opened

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
    policy = ej.MPC(budget, objective="utilitarian", rule=ej.Sampled(noise))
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


class Halfway(NamedTuple):
    """A rule that gives chances, and does not say so."""

    pace: Any = 0.5

    def init(self, scenario):
        return None

    def step(self, state, view):
        return view.adoption + self.pace * (1 - view.adoption), state


def test_what_a_comparison_would_get_wrong_is_refused(path_of_3):
    hard, halves = path_of_3.replace(resistivity=0.9), path_of_3.replace(seeds=[1, 0.5, 0])
    priced = ej.plan(hard, budget=100, price=100, steps=3, effort=0.01)
    others = ej.Scenario.from_edges([0], [1], people=3, labels="abc", seeds=[], resistivity=0.5)
    for scenario, policies, rule, words in [
        (hard, [priced], None, "at a price of 100, but price is 1"),
        (others, [priced], None, "other people"),
        (halves, ["lqr"], None, "whole seeds"),
        (hard, {"none": "mpc"}, None, "are taken"),
        (hard, ["lqr"], ej.Sigmoid(), "Sigmoid gives chances"),
        (hard, ["none"], Halfway(), "neither 0 nor 1"),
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
    assert [(row["policy"], row["group"]) for row in found["groups"]] == own.groups.index.tolist()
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


# What the controller assumes


class Fit:
    """The least that counts as a fit, with a shift that its scenario's resistivities lack."""

    resamples = 0

    def __init__(self, scenario):
        self.scenario, self.rule = tied_together(
            scenario, ej.Sampled(0.02, shift=0.3), FitId("a fit", steps=3)
        )

    def drawn_models(self):
        return iter(())


class Holder(NamedTuple):
    """A user's wrapper of a rule or a policy."""

    sampled: Any

    def init(self, scenario):
        return self.sampled.init(scenario)

    def step(self, state, view):
        return self.sampled.step(state, view)


class PlainHolder:
    def __init__(self, inner):
        self.inner = inner

    def init(self, scenario):
        return self.inner.init(scenario)

    def step(self, state, view):
        return self.inner.step(state, view)


def controller(budget, **options):
    return ej.MPC(budget, effort=0.02, **options)


def test_the_controller_assumes_the_rule_that_the_scenario_remembers(town):
    fit = Fit(town)

    def inputs(**assumed):
        return ej.simulate(fit, policy=controller(1.5, **assumed), steps=4).inputs

    np.testing.assert_array_equal(inputs(), inputs(rule=fit))
    assert (inputs() != inputs(rule=RULE)).any()
    outlook = ej.next_round(fit, controller(0), step=0, steps=4).outlook.loc["everyone"]
    mean = ej.simulate(fit, rule=ej.Expected(fit, runs=1024), steps=4).final_adoption.mean()
    assert outlook["unaided"] == pytest.approx(float(mean), abs=0.005)
    with pytest.raises(ej.InputError, match="holds a fitted model"):
        ej.next_round(town, controller(1, model=fit), step=0, steps=4)


@pytest.mark.parametrize("rule", [ej.Sampled(dynamics=Picky()), Holder(RULE), NeedsTwo()])
def test_the_controller_assumes_no_other_model_but_runs_under_it(town, rule):
    remembering = town.replace(rule=rule)
    with pytest.raises(ej.InputError, match="only the threshold model"):
        controller(1, rule=rule)
    with pytest.raises(ej.InputError, match="only the threshold model"):
        ej.simulate(remembering, policy=controller(1), steps=4)
    assert 0 < ej.simulate(remembering, policy=controller(1, rule=RULE), steps=4).spend.sum() <= 1
    with pytest.warns(ej.InputWarning, match="outlook assume thresholds .* Use compare to judge"):
        ej.next_round(remembering, controller(0, rule=RULE), step=0, steps=4)


def test_both_seeds_of_the_controller_act(town):
    def paid(**seeded):
        policy = controller(1.5, **seeded)
        in_run = ej.simulate(town, policy=policy, rule=RULE, steps=4).spend
        in_field = ej.next_round(town, policy, step=0, steps=4).table["amount"]
        return np.array([in_run @ np.arange(60), in_field.sum()])

    assert (paid() == paid(rule=RULE)).all()
    assert (paid() != paid(random_seed=1)).all()
    assert (paid() != paid(rule=ej.Sampled(random_seed=1))).all()


# Resuming the controller


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
@pytest.mark.parametrize("later_price", [25.0, 400.0])
def test_the_controllers_budget_holds_in_money_over_two_prices(transform, later_price):
    apart = ej.Scenario.from_edges([], [], people=12, seeds=[], resistivity=0.1)

    def money(price):
        # The first part may spend only 30, which pays off three people or nearly so.
        first = ej.simulate(apart, policy=controller(30.1, price=100), rule=RULE, steps=3, until=3)
        first = dataclasses.replace(first, until=None)
        whole = ej.simulate(
            apart,
            policy=controller(30.1 + 0.41 * price, price=price),
            rule=RULE,
            steps=3,
            resume=first,
        )
        return 100 * whole.inputs[:3].sum(), price * whole.inputs[3:].sum()

    before, after = transform(money)(later_price)
    assert before == pytest.approx(30, abs=0.11)
    assert after == pytest.approx(0.4 * later_price, rel=0.04)
    assert before + after <= 30.1 + 0.41 * later_price


def chain_of_four(labels, resistivity=0.9):
    place = {label: position for position, label in enumerate(labels)}
    speakers, listeners = ([place[label] for label in ends] for ends in ("abcbcd", "bcdabc"))
    return ej.Scenario.from_edges(
        speakers, listeners, people=4, labels=labels, seeds=["a"], resistivity=resistivity
    )


def test_the_belief_follows_people_and_changed_values():
    def resumed(scenario, noise):
        rule = ej.Sampled(noise)
        options = {"rule": rule, "steps": 0, "until": 6, "resume": first}
        return ej.simulate(scenario, policy=controller(0, rule=rule), **options).policy_state

    first = ej.simulate(chain_of_four("abcd"), policy=controller(0), rule=RULE, steps=2, until=6)
    backwards = resumed(chain_of_four("dcba"), 0.05)
    # Only b has heard an adopter, with a share of 0.5 against a resistivity of 0.9.
    assert backwards.highest_lead.tolist() == pytest.approx([-FAR, -FAR, -0.4, -FAR])
    assert backwards.has_plan == 1
    noisier = resumed(chain_of_four("abcd"), 0.1)
    assert noisier.highest_lead.tolist() == pytest.approx([-FAR, -0.8, -FAR, -FAR])
    easier = resumed(chain_of_four("abcd", resistivity=0.7), 0.05)
    assert easier.highest_lead[1] == pytest.approx(-0.4)
    assert noisier.has_plan == easier.has_plan == 0


def test_what_the_controller_has_learned_stays_true_under_another_noise(town):
    def part(noise, **options):
        rule = ej.Sampled(noise)
        return ej.simulate(town, policy=controller(1, rule=rule), rule=rule, until=6, **options)

    first = part(0.05, steps=2)
    later = part(0.5, steps=0, resume=first)
    offsets = ej.Sampled(0.5).draws_for(town).offsets["adopt"]
    holds_out = later.final_adoption == 0
    assert (later.policy_state.highest_lead < offsets)[holds_out].all()
    assert not (first.policy_state.highest_lead < offsets)[holds_out].all()


# Comparisons under every model


@pytest.mark.parametrize(
    "rule",
    [ej.Exact(), NeedsTwo(), ej.Exact(dynamics=Picky()), ej.Sampled(dynamics=Rumour()), "fit"],
    ids=["exact", "own rule", "own dynamics", "chances", "fit"],
)
def test_a_comparison_is_a_loop_over_simulate_under_every_model(town, rule):
    scenario = Fit(town).scenario if rule == "fit" else town.replace(rule=rule)
    policies = {"lqr": "lqr", "mpc": "mpc", "own": controller(1, rule=RULE)}
    options = {"budget": 1, "steps": 4, "objective": "utilitarian", "runs": 3, "effort": 0.02}
    comparison = ej.compare(scenario, policies, **options)

    keys = run_keys(make_setup(scenario), 3, 0)
    rules = [rule] if keys is None else [drawn_rule(scenario.rule, scenario, key) for key in keys.T]
    for name, policy in {"lqr": ej.Budgeted(ej.LQR(), 1), "own": policies["own"]}.items():
        runs = [ej.simulate(scenario, policy=policy, rule=drawn, steps=4) for drawn in rules]
        adoption = [run.final_adoption.mean() for run in runs]
        np.testing.assert_allclose(comparison.runs[name], adoption, rtol=1e-6)
    if keys is None:
        assert not comparison.table.filter(like="error").to_numpy().any()
        assert "one exact run" in str(comparison)
    is_thresholds = rule == "fit"
    assert ("perfect knowledge" in comparison.runs) == is_thresholds
    assert np.isnan(comparison.value_of_knowledge) != is_thresholds
    assert any("'mpc' assumes thresholds" in text for text in comparison.cautions) != is_thresholds


def test_a_comparison_takes_a_fit_whole(town):
    fit = Fit(town)
    options = {"budget": 1, "steps": 4, "runs": 3, "effort": 0.02}
    with pytest.raises(ej.InputError, match="holds a fitted model"):
        ej.compare(town, ["none"], rule=fit, **options)
    with pytest.raises(ej.InputError, match="holds a fitted model"):
        ej.compare(fit, [controller(1, rule=fit)], assumed=town, **options)
    right = ej.compare(fit, ["mpc"], **options).table
    pd.testing.assert_frame_equal(ej.compare(fit, ["mpc"], assumed=fit, **options).table, right)
    search_seed = int(numpy_generator(0).integers(2**31))
    for assumed, rule in (fit.scenario.fair(), fit.rule), (town, RULE):
        policies = {"mpc": "mpc", "own": controller(1, rule=rule, random_seed=search_seed)}
        blind = ej.compare(fit, policies, assumed=assumed, **options).table
        assert blind["welfare"]["none"] == right["welfare"]["none"]
        assert 0 < blind["spend"]["mpc"] == blind["spend"]["own"] <= 1


def test_a_policy_that_assumes_no_groups_keeps_its_gap_between_the_real_ones(town):
    policy = ej.Budgeted(ej.LQR(), 200, price=100, spend_gap=0.1)
    options = {"spend_gap": 0.1, "steps": 4, "runs": 3, "assumed": town.replace(groups={})}
    comparison = ej.compare(town, [policy], **options)
    assert not comparison.cautions
    assert comparison.table["spend"]["Budgeted"] > 0


@pytest.mark.parametrize(
    "wrap",
    [
        lambda policy: policy,
        Holder,
        lambda policy: PlainHolder(PlainHolder(policy)),
        lambda policy: ej.Budgeted(PlainHolder(policy), 1e6, price=5000),
    ],
)
def test_a_comparison_counts_money_at_the_policies_price(town, wrap):
    policies = {"own": wrap(ej.Budgeted(ej.LQR(), 10_000, price=5000))}
    comparison = ej.compare(town, policies, steps=4, runs=2)
    assert comparison.table["spend"]["own"] == pytest.approx(10_000, rel=1e-4)
    with pytest.raises(ej.InputError, match="price of 5000, but the comparison counts 1"):
        ej.compare(town, policies, price=1)
    with pytest.raises(ej.InputError, match="price of 1, but the comparison counts 5000"):
        ej.compare(town, policies | {"other": ej.NeuralPolicy(2)})


def test_a_second_comparison_compiles_nothing(town, caplog):
    options = {"budget": 1, "steps": 4, "runs": 3, "effort": 0.02}
    ej.compare(town, ["lqr", "mpc"], **options)
    with jax.log_compiles():
        ej.compare(town, ["lqr", "mpc"], **options | {"budget": 2})
    assert not [record for record in caplog.records if "Compiling" in record.getMessage()]


def test_the_plan_of_a_comparison_is_made_for_its_rule():
    # Under thresholds, paying person 2 would gain person 5 too. Only person 3 hears two adopters.
    options = {"people": 6, "seeds": [0, 1], "resistivity": [1, 1, 0.6, 0.9, 1, 0.5]}
    scenario = ej.Scenario.from_edges([0, 4, 0, 1, 4, 2], [2, 2, 3, 3, 3, 5], **options)
    options = {"budget": 0.3, "steps": 4, "objective": "utilitarian", "effort": 0.02}
    table = ej.compare(scenario, ["plan"], rule=NeedsTwo(), **options).table
    assert table["adoption"].to_dict() == {"none": 2 / 6, "plan": 3 / 6}


def test_a_run_of_the_second_releases_controller_resumes():
    stored = opened("v2", "run under MPC")
    policy = ej.MPC(1.0, rule=stored.policy.model, effort=0.02)
    with pytest.warns(ej.InputWarning, match="planned for a run that ends at step 6"):
        whole = run_under(policy, steps=3, resume=stored)
    assert stored.spend.sum() < whole.spend.sum() <= 1
    assert (whole.policy_state.highest_lead >= stored.policy_state.highest_lead).all()
