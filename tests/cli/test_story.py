"""Each sentence of `epijax run` is true of the run, in awkward studies too."""

import pytest

from tests.studies_on_disk import EDGES, NODES, STUDY, invoke, write_study

# The seed is doubted, so those beside it hear too little. With it believed, they adopt.
TRIANGLE = {
    "nodes": "id,leader,threshold,kind\na,1,0.4,x\nb,0,0.4,y\nc,0,0.4,z\n",
    "edges": "source,target\na,b\nb,c\nc,a\n",
}
ISLAND = {"nodes": NODES + "e,0,0.9,y,1\nf,0,0.9,y,1\n", "edges": EDGES + "e,f,1\n"}


def told(folder, *assignments, study=STUDY, **files):
    flags = [f"--set={assignment}" for assignment in assignments]
    return " ".join(invoke("run", write_study(folder, study, **files), *flags).stdout.split())


@pytest.mark.slow
def test_the_unreachable_are_in_no_time_or_count_of_the_reachable(tmp_path):
    assert "100.0% adopt by step" in told(tmp_path, "steps=20")
    said = told(tmp_path, "steps=20", **ISLAND)
    assert "by step" not in said
    assert "3 people whom a seed can reach would never adopt" in said


@pytest.mark.slow
def test_no_group_loses_most_in_a_tie(tmp_path):
    assert "Those in no group lose most, at 100.0 points" in told(tmp_path, **TRIANGLE)
    two_groups = STUDY.replace("[policy]", 'other = ["b"]\n[policy]')
    assert "lose most" not in told(tmp_path, "bias.factor[other]=1", study=two_groups, **TRIANGLE)


@pytest.mark.slow
def test_a_few_shuffles_give_no_verdict(tmp_path):
    assert "who is in the groups" in told(tmp_path, "shuffles=40", **TRIANGLE)
    assert "who is in the groups" not in told(tmp_path, "shuffles=1", **TRIANGLE)


@pytest.mark.slow
def test_a_cost_is_not_taken_for_money(tmp_path):
    assert "units of input" in told(tmp_path, "plan.price=100")
    assert "units of input" not in told(tmp_path)


@pytest.mark.slow
def test_the_figure_leaves_a_broken_link_alone(tmp_path):
    link = tmp_path / "study-adoption.png"
    link.symlink_to(tmp_path / "elsewhere")
    assert "study-adoption-2.png" in told(tmp_path)
    assert link.is_symlink()
