"""The examples of the manual run, and do what its text says."""

import json
import re

import numpy as np
import pytest

import epijax as ej
from tests.studies_on_disk import write_study


def blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)


def execute(sources):
    names = {"__name__": "example"}
    exec("\n".join(sources), names)
    return names


def test_the_readme_example(root):
    cost = execute(blocks(root / "README.md", "python"))["grid"]["cost"]
    assert cost[0] > cost[1] > cost[2]


@pytest.mark.slow
def test_the_python_and_sweep_pages(root):
    pages = "python", "sweeps"
    names = execute(block for page in pages for block in blocks(root / f"docs/{page}.md", "python"))
    swept = names["grid"]["d_cost_d_bias.factor"][4, 1].item()
    assert names["slope"] == pytest.approx(swept, rel=1e-3)


@pytest.mark.slow
def test_the_tuning_page(root):
    names = execute(blocks(root / "docs/tuning.md", "python"))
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
def test_the_planning_page(root):
    names = execute(blocks(root / "docs/planning.md", "python"))
    assert float(names["run"].final_adoption.mean()) == pytest.approx(names["found"].adoption)
    table = names["robust"].comparison
    assert table["welfare"]["plain"] > table["welfare"]["greedy"]
    assert table["lead"]["plain"] > 3 * table["lead_error"]["plain"] > 0
    assert names["mended"].saving > 0


@pytest.mark.slow
def test_the_sensitivity_page(root):
    names = execute(blocks(root / "docs/sensitivity.md", "python"))
    assert names["found"].trusted
    assert names["tips"].table["people"].sum() > 0


@pytest.mark.slow
def test_the_notebook(root):
    cells = json.loads((root / "notebooks/first_study.ipynb").read_text())["cells"]
    names = execute("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    assert names["tuned"].improved


def test_the_study_file_example(root, tmp_path):
    (study,) = blocks(root / "docs/study-file.md", "toml")
    nodes = "id,leader,rooms,caste\na,1,1,scheduled_caste\nb,0,2,obc\nc,0,3,\nd,0,1,obc\n"
    scenario = ej.load_study(write_study(tmp_path, study, nodes)).scenario
    assert scenario.members("rest").tolist() == [False, True, False, True]
