import subprocess
import sys
import warnings

import numpy as np
import pytest

import epijax as ej
from experiments import paper, plain_vmap, timing


@pytest.mark.slow
def test_costs_are_consistent_with_table_1():
    for _, row in paper.table_1(200).iterrows():
        assert row["cost 5%"] < row["paper cost"] < row["cost 95%"]
        assert row["paper steps"] in row["steps, commonest first"][:2]
        np.testing.assert_allclose(18 * row["mean cost 50%"], row["cost 50%"], rtol=1e-5)


@pytest.mark.slow
def test_the_check_for_a_gpu_runs_on_a_cpu(root):
    flags = "Hazard, with gradients", "--anyway", "--people", "300", "--scenarios", "32"
    command = sys.executable, "-m", "experiments.gpu", *flags
    assert (
        "vmap"
        in subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout
    )


def test_table_2_is_exact(float64):
    assert paper.table_2()["credibility"].tolist() == [0.8, 0.2, 0.15, 0.075, 0.3, 0.6]


@pytest.mark.slow
def test_the_paper_script_saves_its_tables_and_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["paper", "--out", str(tmp_path), "--graphs", "2"])
    paper.main()
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".csv"] * 2 + [".png"] * 3


@pytest.mark.slow
def test_the_benchmarks_plain_vmap_computes_what_sweep_does():
    scenario, factors = timing.population(200), np.linspace(0.1, 1, 8)
    grid, options = {"bias.factor": factors}, {"policy": ej.LQR(), "steps": plain_vmap.STEPS}
    exact = ej.sweep(scenario, grid, **options)
    with warnings.catch_warnings(action="ignore", category=ej.InputWarning):
        smooth = ej.sweep(scenario, grid, rule=ej.Sigmoid(), gradients=True, **options)
    ours = [exact["cost"], exact["adoption"], smooth["cost"], smooth["d_cost_d_bias.factor"]]
    plain = [run(scenario, factors) for run in (plain_vmap.exact_sweep, plain_vmap.gradient_sweep)]
    np.testing.assert_allclose(ours, np.vstack(plain), rtol=1e-3)
