"""The pages on effort and on the joined audits, and their experiments."""

import json
import shlex

import pandas as pd
import pytest

import epijax as ej
from experiments import effort, joined_audits
from tests.studies_on_disk import invoke
from tests.test_docs import blocks, execute

pytestmark = pytest.mark.slow


def test_the_effort_page(root, tmp_path, monkeypatch):
    page = root / "docs/effort.md"
    names = execute(blocks(page, "python"))
    audit, after = names["audit"], names["after"].individual_fairness
    assert audit.parity["trend"] == pytest.approx(0.6, abs=0.05)
    assert audit.variants["parity"]["uniform", "trend"] > 0.9
    assert audit.stable is False
    assert after["penalised"] > after["plain"] + 0.03

    monkeypatch.chdir(tmp_path)
    wide = pd.DataFrame(names["income"], columns=["y1", "y2", "y3", "y4", "y5"])
    wide = wide.assign(id=range(1000), group=names["groups"], **names["scores"])
    wide.to_csv("wide.csv", index=False)
    pd.wide_to_long(wide, "y", "id", "year").rename(columns={"y": "income"}).to_csv("long.csv")
    for line in blocks(page, "sh")[0].replace("\\\n", "").splitlines():
        if words := shlex.split(line, comments=True):
            result = invoke(*words[1:], "--bootstrap", 0, "--permutations", 0)
    saved = pd.read_csv("results/effort_models.csv", index_col="model")
    assert saved["parity"].to_dict() == pytest.approx(audit.parity.to_dict())
    uniform = audit.variants["individual_fairness"]["uniform", "trend"]
    assert json.loads(result.stdout)["models"][0]["individual_fairness"] == pytest.approx(uniform)


def test_the_ranking_on_wagepan(data, monkeypatch):
    pytest.importorskip("sklearn")
    quick = {name: effort.models()[name] for name in ("logistic", "neighbours", "tree")}
    monkeypatch.setattr(effort, "models", lambda: quick)
    table = pd.read_csv(data / "wagepan/panel.csv")
    arguments, _ = effort.audit_arguments(table, effort.PANELS["wagepan"])
    audit = ej.audits.effort(**arguments, bootstrap=0, permutations=20)
    assert audit.table["individual_fairness_rank"].tolist() == [2, 1, 3]
    assert effort.verdict(audit, "individual_fairness") == "survives the inertia checks"
    assert effort.verdict(audit, "parity").startswith("does not survive")


def test_the_penalty_makes_payments_fairer(root):
    compared = execute(blocks(root / "docs/joined-audits.md", "python"))["compared"]
    assert compared.differences["difference_high"]["individual_fairness", "before", "after"] < 0


def test_the_corrected_choice_narrows_the_simulated_gap():
    programme = joined_audits.Programme(joined_audits.population(6000, 0), 3, 30, random_seed=0)
    check = programme.check(programme.learn(starts=4, iterations=500))
    officer, corrected, scaled = (row for _, row in check.iterrows())
    assert officer["predicted"] == pytest.approx(officer["simulated"], abs=0.01)
    assert scaled["narrowing"] > corrected["narrowing"] > 3 * corrected["standard_error"] > 0
    # Adoption spreads beyond the chosen, which the fit cannot foresee.
    assert corrected["simulated"] > corrected["predicted"] + 0.02
