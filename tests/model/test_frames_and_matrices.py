import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array, csr_matrix

import epijax as ej
from epijax.errors import InputError

BASE = {"seeds": [], "resistivity": 0.5, "direction": "speaker-listener"}
EDGES = pd.DataFrame({"source": [10, 1], "target": [1, 2], "strength": [2.0, 3.0]})
NODES = pd.DataFrame({"id": [2, 10, 1, 7], "rho": [0.25, 0.5, 0.75, 1], "old": [0, 1, 0, 1]})


def dense(scenario):
    matrix = np.zeros((scenario.people,) * 2)
    matrix[scenario.speakers, scenario.listeners] = scenario.weight
    return matrix


@pytest.mark.parametrize("nodes", [NODES, NODES.set_index("id")])
def test_columns_follow_ids(nodes):
    given = BASE | {"resistivity": "rho", "seeds": [1], "groups": ["old"], "weight": "strength"}
    scenario = ej.Scenario.from_pandas(EDGES, nodes=nodes, **given)
    assert (scenario.labels, scenario.seeds.tolist()) == ((2, 10, 1, 7), [0, 0, 1, 0])
    assert scenario.resistivity.tolist() == NODES["rho"].tolist()
    assert scenario.members("old").tolist() == [False, True, False, True]
    graph = nx.from_pandas_edgelist(EDGES, edge_attr=True, create_using=nx.DiGraph)
    graph.add_node(7)
    expected = nx.to_numpy_array(graph, scenario.labels, weight="strength")
    np.testing.assert_array_equal(dense(scenario), expected)


@pytest.mark.parametrize(
    ("edges", "changes", "message"),
    [
        (EDGES, {"direction": "directed"}, "direction is 'directed'"),
        (EDGES, {"source": "from"}, "source names 'from'"),
        (EDGES.assign(target=[1, None]), {}, "'target', which has no value in row.* 1"),
        (EDGES, {"nodes": NODES.astype({"id": str})}, "3 id.* nodes lacks: 10.*begin '2'"),
        (EDGES, {"nodes": NODES.assign(id=[1, 2, 10, 2])}, "repeats the id 2"),
        (EDGES.to_numpy(), {}, "Give a pandas DataFrame"),
    ],
)
def test_bad_frames(edges, changes, message):
    with pytest.raises(InputError, match=message):
        ej.Scenario.from_pandas(edges, **BASE | changes)


@settings(max_examples=12)
@given(st.permutations([0, 0, 0, 1, 2, 3]), st.sampled_from([np.array, coo_array, csr_matrix]))
def test_a_matrix_comes_back(entries, kind):
    matrix = np.zeros((3, 3))
    matrix[~np.eye(3, dtype=bool)] = entries

    def built(matrix, direction, weighted=True):
        options = BASE | {"direction": direction, "weighted": weighted}
        return dense(ej.Scenario.from_adjacency(kind(matrix), **options))

    np.testing.assert_array_equal(built(matrix, "speaker-listener"), matrix)
    np.testing.assert_array_equal(built(matrix, "listener-speaker"), matrix.T)
    np.testing.assert_array_equal(built(matrix + matrix.T, "undirected"), matrix + matrix.T)
    np.testing.assert_array_equal(built(matrix, "undirected", False), matrix + matrix.T > 0)


def test_a_labelled_matrix_is_matched_by_label():
    matrix = pd.DataFrame([[1, 0], [0, 0]], index=["a", "b"], columns=["b", "a"])
    scenario = ej.Scenario.from_adjacency(matrix, **BASE)
    assert (scenario.labels, dense(scenario).tolist()) == (("a", "b"), [[0, 1], [0, 0]])


def test_a_stored_zero_is_no_tie():
    matrix = coo_array(([0, 1], ([0, 1], [1, 0])))
    assert (ej.Scenario.from_adjacency(matrix, **BASE).ties, matrix.nnz) == (1, 2)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.ones((2, 3)), r"shape \(2, 3\)"),
        (coo_array([[0, -1], [0, 0]]), r"-1 at \(0, 1\)"),
        ([[0, 0], [np.nan, 0]], r"nan at \(1, 0\)"),
        (pd.DataFrame(np.eye(2), columns=["a", "b"]), "other labels"),
        ([[0, 1], [2, 0]], "another weight"),
    ],
)
def test_bad_matrices(matrix, message):
    with pytest.raises(InputError, match=message):
        ej.Scenario.from_adjacency(matrix, weighted=True, **BASE | {"direction": "undirected"})
