import networkx as nx
import pandas as pd
import pytest

import epijax as ej
from experiments.optimal_feedback import best_ties
from experiments.planning_cases import populate
from tests.studies_on_disk import invoke, write_study

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("effort", [1, 0.05])  # the lower one screens the candidates
def test_the_ties_get_the_best_gain_of_all_choices(effort):
    graph = nx.connected_watts_strogatz_graph(16, 4, 0.3, seed=1)
    scenario = populate(graph, (0.2, 0.6), 1)
    found = ej.choose_ties(scenario, 2, objective="utilitarian", steps=5, effort=effort)
    assert found.gain >= 0.9 * best_ties(graph, scenario, 2, 5) > 0
    assert ej.simulate(found.scenario, steps=5).final_adoption.mean() == pytest.approx(
        found.adoption
    )
    assert found.scenario.ties == scenario.ties + 2 * len(found.table)


def test_a_tie_that_dilutes_is_not_made():
    chain = ej.Scenario.from_edges([0], [1], people=3, seeds=[0], resistivity=0.9)
    found = ej.choose_ties(chain, 2, candidates=[(2, 1), (1, 0)], steps=3)
    assert (len(found.table), found.gain) == (0, 0)
    assert found.comparison["welfare"]["degree"] < found.welfare
    for pairs, words in ([(0, 1)], "already tied"), ([(0, 9)], "names nobody"), ([0, 1], "pairs"):
        with pytest.raises(ej.InputError, match=words):
            ej.choose_ties(chain, 1, candidates=pairs)


def test_the_command(tmp_path):
    (tmp_path / "pairs.csv").write_text("speaker,listener\nd,a\nb,d\n")
    study = write_study(
        tmp_path, nodes="id,leader,threshold,kind\na,1,1,y\nb,0,1,x\nc,0,1,y\nd,0,0.3,y\n"
    )
    flags = "--candidates", tmp_path / "pairs.csv", "--objective", "utilitarian", "--robust"
    invoke("plan", study, "--ties", 1, *flags, "--out", tmp_path)
    assert pd.read_csv(tmp_path / "ties.csv").to_numpy().tolist() == [["a", "d"]]
