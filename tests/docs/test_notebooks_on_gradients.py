"""What the notebooks on the model, gradients, tuning and sweeps say must be what they compute."""

import numpy as np
import pytest

from tests.docs.notebooks import run_notebook

pytestmark = pytest.mark.slow


def test_paper():
    names = run_notebook("paper")

    credibility = names["ties"].set_index(["speaker", "listener"])["credibility"]
    assert credibility[1, 2] == pytest.approx(0.8)
    assert credibility[1, 3] == pytest.approx(0.2)

    assert names["outcomes"] == {
        "with prejudice": {"adopters": 17 + 2, "blocked": 149},
        "fair network": {"adopters": 17 + 21, "blocked": 130},
    }
    assert names["doubted_groups"][names["is_seed"]].min() >= 2
    for run in names["paid_runs"].values():
        assert run.final_adoption.all()

    effects = names["effects"]
    assert effects["biased"].tolist() == pytest.approx([59.3, 4.6, 0.44], rel=0.015)
    assert effects["fair"].tolist() == pytest.approx([53.0, 3.0, 0.49], rel=0.015)
    cost = effects.loc["cost"]
    assert cost["shuffled_low"] < cost["effect"] < cost["shuffled_high"]

    costs = names["case_costs"]
    assert costs["all others doubted"] < costs["all believed alike"] < costs["seeds doubted"]
    under_prejudice = names["extra_cost"].isel({"bias.factor": slice(-1)})
    assert (under_prejudice.sel(graph="seeds among the most doubted") > 0).all()
    assert (under_prejudice.sel(graph="seeds among the least doubted") < 0).all()


def test_relaxation():
    names = run_notebook("relaxation")

    assert abs(names["cost_ratios"] - 1).max() < 0.003
    assert abs(names["slope_ratios"] - 1).max() < 0.06

    in_factor = {name: float(row[0]) for name, row in names["curvatures"].items()}
    assert abs(in_factor["Hessian of Sigmoid"]) < 0.3
    assert in_factor["differences of Sigmoid"] > 1
    assert in_factor["differences of Expected"] == pytest.approx(2.4, abs=0.4)

    unchanged = names["comparison"].loc[0]
    assert unchanged["adoption", "Sigmoid"] == pytest.approx(0.93, abs=0.03)
    assert unchanged["adoption", "Expected"] == pytest.approx(0.25, abs=0.03)
    assert 7 < unchanged["derivative", "Sigmoid"] / unchanged["derivative", "Expected"] < 11

    lowered = names["comparison"].loc[-0.025]
    assert lowered["adoption", "Sigmoid"] > 0.99
    assert lowered["adoption", "Expected"] == pytest.approx(0.6, abs=0.05)
    assert abs(lowered["derivative", "Sigmoid"]) < 0.1
    assert names["reference_slope"] == pytest.approx(-13.1, abs=1)
    assert lowered["derivative", "Expected"] == pytest.approx(names["reference_slope"], rel=0.2)


def test_sensitivity():
    names = run_notebook("sensitivity")

    cautions = names["first_attempt"].cautions
    assert cautions
    assert all("low_income" in caution for caution in cautions)
    assert names["jacobian"].trusted

    # The groups are women, people on a low income and older people.
    derivatives = names["report"]["derivative"]
    assert derivatives["adoption"].tolist() == pytest.approx([0.11, 0.007, 0.13], abs=0.008)
    assert np.sign(derivatives["adoption_gap"]).tolist() == [-1, 1, -1]

    first_jump = names["jumps"].iloc[0]
    assert first_jump["at"] == pytest.approx(0.795, abs=0.001)
    assert first_jump["people"] == 19
    assert first_jump["after"] == pytest.approx(2 * first_jump["before"])
    last_jump = names["jumps"].iloc[-1]
    assert last_jump["after"] < last_jump["before"]

    scan = names["scan"]["derivative"]
    assert scan[0.005].idxmax() == 0.8
    assert scan[0.005, 0.5] < 0.003
    assert scan[0.05, 0.5] == pytest.approx(0.12, abs=0.02)


def test_fair_tuning():
    names = run_notebook("fair_tuning")
    before = names["before"]
    after = names["after"]

    assert before["adoption"] == after["adoption"] == 1
    assert before["waiting_gap"] == pytest.approx(1.67, abs=0.01)
    assert after["waiting_gap"] < 0.1
    assert after["cost"] <= 1.01 * before["cost"]
    waiting_times = ["waiting_time[officers]", "waiting_time[rest]"]
    for metric in waiting_times:
        assert after[metric] < before[metric]

    least_costs = names["least_costs"]
    with_prejudice = least_costs["with prejudice"]
    assert with_prejudice[0.1] / with_prejudice[7] == pytest.approx(4 / 3, abs=0.07)
    assert (with_prejudice - least_costs["fair network"]).abs().max() < 1.5

    outcomes = names["outcomes"]
    for cheap in ["gap at most 7", "gap at most 2"]:
        assert outcomes.loc["cost", cheap] < before["cost"]
        waiting = outcomes.loc[waiting_times]
        assert waiting[cheap].sum() > waiting["untuned"].sum()

    redrawn_gap = names["robustness"].loc["waiting_gap"]
    assert after["waiting_gap"] < redrawn_gap["tuned"] < redrawn_gap["untuned"] / 2


def test_large_sweeps():
    names = run_notebook("large_sweeps")

    extra_cost = names["extra_cost"]
    assert extra_cost.size == 2500
    assert extra_cost.min() > -0.1
    assert extra_cost[0, -1] == pytest.approx(float(extra_cost.max()), rel=0.05)

    sampled = names["sampled"]
    correlations = sampled[list(names["ranges"])].corrwith(sampled["cost"]).abs()
    assert correlations.idxmax() == "bias.factor[older]"
    assert correlations.idxmin() == "policy.input_weight"

    summary = names["effect_summary"]
    assert (summary["2.5%"] > 0).all()
    effect = summary.loc[0.4, ["mean effect", "2.5%", "97.5%"]]
    assert effect.tolist() == pytest.approx([6.28, 5.13, 7.44], abs=0.1)

    assert names["shard_report"] == {"scenarios": 10_000, "parts": 3, "missing_parts": [1]}
    assert names["resume_report"]["missing_parts"] == []
    for copy in ["from_workers", "stored"]:
        np.testing.assert_allclose(names[copy]["cost"], names["repeated"]["cost"], rtol=1e-5)


def test_own_model():
    names = run_notebook("own_model")

    assert names["run"].dynamics_state.sum() == pytest.approx(107, abs=5)
    assert names["run"].final_adoption.sum() == pytest.approx(63, abs=5)

    with_prejudice = names["with_prejudice"]
    largest_discount = with_prejudice.sel({"policy.amount": 0.5})
    assert largest_discount.to_numpy() == pytest.approx([0.47, 0.90], abs=0.02)
    assert (with_prejudice < names["grid"]["adoption"].sel({"bias.factor": 1})).all()

    derivatives = names["derivatives"]
    assert derivatives.trusted
    assert derivatives.table["elasticity"].tolist() == pytest.approx([1.2, 1.2, 1.2], abs=0.15)
    by_differences = float(derivatives.gradient["dynamics.visibility"])
    assert float(names["slope"]) == pytest.approx(by_differences, abs=0.08)
