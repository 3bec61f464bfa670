"""The examples of the manual run, and do what its text says."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

import epijax as ej
from tests.studies_on_disk import invoke, write_study


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


def blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)


def execute(sources):
    names = {"__name__": "example"}
    exec("\n".join(sources), names)
    return names


def test_the_readme_example(root):
    names = execute(blocks(root / "README.md", "python"))
    assert names["costs"][0] > names["costs"][1] > names["costs"][2]
    assert max(names["smooth"], names["unbiased"]) < 0


@pytest.mark.slow
def test_the_python_and_sweep_pages(root):
    pages = "python", "sweeps"
    names = execute(block for page in pages for block in blocks(root / f"docs/{page}.md", "python"))
    swept = names["grid"]["d_cost_d_bias.factor"][4, 1].item()
    assert names["slope"] == pytest.approx(swept, rel=0.2)


@pytest.mark.slow
def test_the_gradients_page(root):
    names = execute(blocks(root / "docs/gradients.md", "python"))
    assert names["slopes"][1] == pytest.approx(names["checked"].gradient["bias.factor"], rel=0.1)


@pytest.mark.slow
def test_the_dynamics_page(root):
    names = execute(blocks(root / "docs/dynamics.md", "python"))
    assert (np.diff(names["swept"]["adoption"]) > 0).all()
    assert names["slope"] == pytest.approx(names["slopes"].gradient["dynamics.attention"], rel=0.3)


@pytest.mark.slow
def test_the_pages_on_mechanisms_and_networks(root):
    names = execute(blocks(root / "docs/mechanisms.md", "python"))
    assert names["effect"]["effect"].item() < 0 < names["slopes"].gradient["bias.factor"]
    lapses = names["lapses"]
    assert (np.diff(lapses["adoption"]) < 0).all()
    assert (lapses["ever_adopted"] - lapses["adoption"])[1:].min() > 0.01
    assert Path("contest.gif").stat().st_size > 10_000

    names = execute(blocks(root / "docs/networks.md", "python"))
    assert names["run"].waiting.tolist() == [0, 1, 5]
    biased, fair = names["swept"]["voice[minority]"].transpose().to_numpy()
    assert (np.diff(fair - biased) < 0).all()


@pytest.mark.slow
def test_the_page_on_describing(root):
    names = execute(blocks(root / "docs/describing.md", "python"))
    lagged, same_step = (
        names[name].groups["mean_threshold"] for name in ("by_village", "described")
    )
    assert len(lagged) > 10
    assert lagged["everyone"] < same_step["everyone"]


@pytest.mark.slow
def test_the_tuning_page(root):
    names = execute(blocks(root / "docs/tuning.md", "python"))
    assert names["front"].table["effect_of_bias"].median() > 0.2
    assert names["tuned"].improved
    drawn, general = names["drawn"], names["general"]
    before, after = (
        np.array(
            [
                ej.metrics.waiting_gap(one, ej.simulate(one, policy=policy, steps=10))
                for one in drawn[8:]
            ]
        )
        for policy in (names["policy"], general.policy)
    )
    gap = general.held_out.loc["waiting_gap"]
    assert gap["change"] == pytest.approx((after - before).mean(), abs=1e-5)
    assert gap["change"] < -3 * gap["standard_error"] < 0


@pytest.mark.slow
@pytest.mark.optimised
def test_the_planning_page(root):
    names = execute(blocks(root / "docs/planning.md", "python"))
    assert float(names["run"].final_adoption.mean()) == pytest.approx(names["found"].adoption)
    table = names["robust"].comparison
    assert table["welfare"]["plain"] >= table["welfare"]["greedy"] > table["welfare"]["plan"]
    assert table["lead"]["plain"] > 3 * table["lead_error"]["plain"] > 0
    assert names["mended"].saving > 0


@pytest.mark.slow
def test_the_sensitivity_page(root):
    names = execute(blocks(root / "docs/sensitivity.md", "python"))
    assert names["found"].trusted
    assert names["tips"].table["people"].sum() > 0


@pytest.mark.slow
@pytest.mark.optimised
def test_the_calibration_page(root):
    names = execute(blocks(root / "docs/calibration.md", "python"))
    low, high = names["again"].interval["bias.factor"]
    assert 0.3 < low < high < 0.7
    assert names["effect"]["high"]["voice[landless]"] < 0
    assert low < np.median(names["posterior"]) < high
    assert 0.01 < np.std(names["posterior"]) < (high - low) / 3


@pytest.mark.slow
def test_the_tutorial_and_the_page_on_reports(root):
    text = (root / "docs/tutorial.md").read_text(encoding="utf-8")
    for language, source in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "sh":
            invoke(*shlex.split(source)[1:])
        else:
            execute(["import epijax as ej", source])
    assert "The group “landless”" in Path("report.html").read_text(encoding="utf-8")
    assert Path("adoption.pdf").stat().st_size > 5000
    assert execute(blocks(root / "docs/reports.md", "python"))["right"].patches


@pytest.mark.slow
@pytest.mark.optimised
def test_the_feedback_page(root):
    names = execute(blocks(root / "docs/feedback.md", "python"))
    assert names["first"].spend + names["second"].spend + names["second"].left == pytest.approx(1e4)
    assert names["found"].table["gain"]["mpc"] > names["found"].table["gain"]["lqr"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Do not trust the derivative")  # only its sign is asked for
def test_the_recipes(root):
    names = execute(blocks(root / "docs/recipes.md", "python"))
    cars, fading = names["scenario"], names["fading"]
    plain = ej.sweep(cars, {}, rule=ej.Sampled(0.1), runs=64, steps=10)["adoption"].item()
    healing = names["healing"]["adoption"].values
    assert healing[0] == pytest.approx(plain)
    assert names["slope"].gradient["rule.rate"] > 0 < np.diff(healing).min()

    class Watching:
        def init(self, scenario):
            return scenario.seeds

        def step(self, state, view):
            return 0.0, view.next_share

    run = ej.simulate(cars, policy=Watching(), rule=fading, steps=3)
    heard = fading.heard_share(run.rule_state, run.final_adoption, cars)
    np.testing.assert_allclose(run.policy_state, heard, atol=1e-6)
    assert np.abs(heard - cars.share(run.final_adoption)).max() > 0.05


@pytest.mark.slow
@pytest.mark.optimised
def test_the_site_builds_strictly_and_needs_no_network(root, tmp_path):
    """It executes the notebooks, whose hidden last cells assert what their text says."""
    command = sys.executable, "-m", "sphinx", "-q", "-W", root / "docs", tmp_path / "site"
    subprocess.run(
        command, check=True, env=os.environ | {"PYTHONPATH": str(root), "MPLBACKEND": ""}
    )
    pages = {page.name: page.read_text(encoding="utf-8") for page in tmp_path.rglob("*.html")}
    assert not re.search(
        r'<(script|img|link)[^>]*(src|href)="(https?:)?//', "".join(pages.values())
    )
    assert "<mfrac>" in (tmp_path / "site/model.html").read_text(encoding="utf-8")
    assert "<img" in pages["survey.html"]


def test_the_reference_holds_every_public_name(root):
    text = "".join(page.read_text() for page in root.glob("docs/reference/*.rst"))
    modules = ej, ej.audits, ej.datasets, ej.dynamics, ej.metrics, ej.theory
    public = {
        f"{one.__name__}.{name}"
        for one in modules
        for name in one.__all__
        if callable(getattr(one, name))
    }
    assert set(re.findall(r":: ([\w.]+)", text)) == public - {"epijax.dynamics.Dynamics"}


def test_every_link_leads_somewhere(root):
    for page in [root / "README.md", *root.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8")):
            name, _, anchor = target.partition("#")
            linked = page.parent / (name or page.name)
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", one).replace(" ", "-").lower() for one in headings]
                assert anchor in slugs, f"{page.name}: {target}"


def test_the_study_file_example(root, tmp_path):
    study, *_ = blocks(root / "docs/study-file.md", "toml")
    nodes = "id,leader,rooms,caste\na,1,1,scheduled_caste\nb,0,2,obc\nc,0,3,\nd,0,1,obc\n"
    scenario = ej.load_study(write_study(tmp_path, study, nodes)).scenario
    assert scenario.members("rest").tolist() == [False, True, False, True]
