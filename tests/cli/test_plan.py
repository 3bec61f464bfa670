import json

import pandas as pd
import pytest

import epijax as ej
from tests.studies_on_disk import EDGES, NODES, STUDY, invoke, shape, write_study

QUICK = "--effort=0.02"
JOBS = {
    "plan": ["plan", "--budget=45", "--price=100", "--person-cap=40", QUICK],
    "offers": ["plan", "--offers", "--budget=90", "--price=100"],
    "trade_off": ["plan", "--trade-off", "--budget=0.2", "--budget=0.8", "--objective=2", QUICK],
    "tune": ["tune", "--draws=2", "--iterations=5", "--at-most=cost=1.5"],
}


@pytest.mark.slow
@pytest.mark.parametrize("stem", JOBS)
def test_version_1_of_the_results_still_holds(root, tmp_path, stem):
    sample, (command, *flags) = root / "tests/samples/v1", JOBS[stem]
    screen = invoke(command, sample / "study.toml", *flags, "--out", tmp_path).stdout
    assert "exact model" in screen.lower()
    summary, stored = (json.loads((one / f"{stem}.json").read_text()) for one in (tmp_path, sample))
    assert shape(summary) == shape(stored)
    table, stored = (pd.read_csv(folder / f"{stem}.csv") for folder in (tmp_path, sample))
    assert (list(table), len(table)) == (list(stored), len(stored))
    assert (tmp_path / f"{stem}.png").stat().st_size > 5000


@pytest.mark.slow
def test_version_1_of_a_front_still_holds(root, tmp_path):
    study, sample = root / "tests/samples/v1/study.toml", root / "tests/samples/v3"
    flags = "--front", "cost, waiting_gap", "--beside-fair", "--draws=2", "--iterations=2"
    assert "effect of bias" in invoke("tune", study, *flags, "--out", tmp_path).stdout
    summary, stored = (json.loads((one / "front.json").read_text()) for one in (tmp_path, sample))
    assert shape(summary) == shape(stored)
    assert list(pd.read_csv(tmp_path / "front.csv")) == list(pd.read_csv(sample / "front.csv"))
    assert (tmp_path / "front.png").stat().st_size > 5000


def test_version_1_of_a_plan_replays(root):
    sample = root / "tests/samples/v1"
    flags = "--replay", sample / "plan.csv", "--json"
    summary = json.loads(invoke("plan", sample / "study.toml", *flags).stdout)
    stored = json.loads((sample / "plan.json").read_text())
    assert summary["table"] == stored["table"]
    assert (summary["adoption"], summary["spend"]) == (1, pytest.approx(stored["spend"]))


@pytest.mark.slow
def test_money_and_categories_come_from_the_study_file(tmp_path):
    section = '[plan]\nprice = "rooms"\nstep_cap = [0.5, 0.5, 0.5, 0.5, 0]\ncategories = "kind"\n'
    path = write_study(tmp_path, STUDY + section)
    assert ej.load_study(path).categories["y"].tolist() == [False, False, True, True]
    summary = json.loads(invoke("plan", path, "--target=rest=1", QUICK, "--json").stdout)
    # c hears a and b, at half their worth, and d; so c lacks 0.6 - 1/4, at a price of 3.
    assert {row["person"] for row in summary["table"]} == {"c"}
    assert summary["spend"] == pytest.approx(1.05, rel=1e-3)
    assert max(row["amount"] for row in summary["table"]) <= 0.5
    offers = invoke("plan", path, "--offers", "--budget=1", "--json")
    assert list(json.loads(offers.stdout)["amounts"]) == ["x", "y"]
    assert "may pay more than plan.step_cap" in offers.stderr


def test_users_text_stays_text_and_a_fragile_plan_says_so(tmp_path):
    odd = r"=[red]$\bad{$"
    files = {
        "nodes": NODES.replace("\nc,", f"\n{odd},"),
        "edges": EDGES.replace("\nc,", f"\n{odd},").replace(",c,", f",{odd},"),
    }
    path = write_study(tmp_path, **files)
    screen = invoke("plan", path, "--target=1", QUICK, "--out", tmp_path / "out").stdout
    assert odd in screen
    assert "FRAGILE" in screen
    assert f"'{odd}" in pd.read_csv(tmp_path / "out/plan.csv")["person"].tolist()
    assert f"Seed {odd!r}" in invoke("plan", path, "--seeds=1", QUICK).stdout


def test_a_budget_of_0_gives_the_empty_plan(tmp_path):
    screen = invoke("plan", write_study(tmp_path), "--budget=0", "--out", tmp_path / "out").stdout
    assert "Pay nobody" in screen
    assert pd.read_csv(tmp_path / "out/plan.csv").empty


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("plan", "Give either --budget"),
        ("plan --budget=-1", "budget is -1"),
        ("plan --budget=1 --budget=2", "add --trade-off"),
        ("plan --target=1 --person-cap=0.01", "out of reach"),
        ("plan --target=most", "target must hold numbers"),
        ("plan --target=rest=1 --target=0.5", "is not NAME=NUMBER"),
        ("plan --budget=1 --factor=0.5", "Give (low, high)"),
        ("plan --budget=1 --risk=0.1", "takes no --risk"),
        ("plan --seeds=1 --budget=1", "takes no --budget"),
        ("plan --seeds=1 --price=2", "takes no --price"),
        ("plan --seeds=1 --offers", "separate jobs"),
        ("plan --offers", "needs --budget"),
        ("plan --replay=absent.csv", "Cannot read absent.csv"),
        ("tune --noise=0.1", "Add --draws"),
        ("tune --beside-fair", "Add --front"),
        ("tune --front=cost", "Give two or three"),
        ("tune --front=cost,adoption --per-person", "takes no --objective"),
        ("tune --at-most=cost", "is not NAME=NUMBER"),
        ("tune --at-most=cots=1", "Did you mean 'cost'"),
        ("tune --per-person --path=bias.factor", "needs a path of the policy"),
        ("tune --draws=2 --path=resistivity", "differs between the scenarios"),
    ],
)
def test_bad_flags_give_one_message(tmp_path, flags, message):
    command, *flags = flags.split()
    result = invoke(command, write_study(tmp_path), *flags, "--out", tmp_path / "out", exit_code=1)
    assert message in result.stderr
    assert (result.stdout, (tmp_path / "out").exists()) == ("", False)
