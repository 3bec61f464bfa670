"""The guides to plans, feedback and study files: their examples run, and do what the text says."""

import pytest

import epijax as ej
from tests.studies_on_disk import write_study
from tests.test_docs import blocks, execute


@pytest.mark.slow
@pytest.mark.optimised
def test_the_planning_page(root):
    names = execute(blocks(root / "docs/planning.md", "python"))
    assert float(names["run"].final_adoption.mean()) == pytest.approx(names["plan"].adoption)
    table = names["robust"].comparison
    assert table["welfare"]["plain"] >= table["welfare"]["greedy"] > table["welfare"]["plan"]
    assert table["lead"]["plain"] > 3 * table["lead_error"]["plain"] > 0
    assert names["repairs"].saving > 0


@pytest.mark.slow
@pytest.mark.optimised
def test_the_feedback_page(root):
    names = execute(blocks(root / "docs/feedback.md", "python"))
    first_round = names["first_round"]
    second_round = names["second_round"]
    assert first_round.spend + second_round.spend + second_round.left == pytest.approx(1e4)
    gains = names["comparison"].table["gain"]
    assert gains["mpc"] > gains["lqr"]


def test_the_study_file_example(root, tmp_path):
    study, *_ = blocks(root / "docs/study-file.md", "toml")
    nodes = "id,leader,rooms,caste\na,1,1,scheduled_caste\nb,0,2,obc\nc,0,3,\nd,0,1,obc\n"
    scenario = ej.load_study(write_study(tmp_path, study, nodes)).scenario
    assert scenario.members("rest").tolist() == [False, True, False, True]
