import gzip
import io
import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from epijax.errors import InputError

ARCS = {("a", "b"): 0.5, ("b", "c"): 2, ("c", "b"): 0.25, ("d", "a"): 1}
GRAPH = nx.DiGraph([(*tie, {"weight": weight}) for tie, weight in ARCS.items()])
MATRIX = nx.to_pandas_adjacency(GRAPH)


def arcs(scenario):
    ends = zip(scenario.speakers.tolist(), scenario.listeners.tolist(), strict=True)
    named = [(scenario.labels[y], scenario.labels[x]) for y, x in ends]
    return dict(zip(named, scenario.weight.tolist(), strict=True))


def numbered(ties):
    return {tuple(str("abcd".index(end) + 1) for end in tie): one for tie, one in ties.items()}


WRITERS = {
    "a.graphml": nx.write_graphml,
    "a.gexf": nx.write_gexf,
    "a.gml": nx.write_gml,
    "a.net": nx.write_pajek,
    "a.graphml.gz": nx.write_graphml,
}


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=6)
@given(
    labels=st.lists(st.text("01aé<&' ", min_size=1, max_size=3).map(str.strip).filter(bool),
                    min_size=4, max_size=4, unique=True),
    order=st.permutations(range(4)),
    directed=st.booleans(),
)  # fmt: skip
def test_what_networkx_writes_comes_back(load, name, labels, order, directed):
    graph = nx.DiGraph() if directed else nx.Graph()
    graph.add_nodes_from(labels[at] for at in order)
    graph.add_weighted_edges_from([(labels[1], labels[0], 0.5), (labels[1], labels[2], 3.0)])
    direction = "speaker-listener" if directed else "undirected"
    found = load(
        lambda path: WRITERS[name](graph, path), name, weight="weight", direction=direction
    )
    assert found.labels == tuple(graph)
    assert arcs(found) == nx.get_edge_attributes(graph.to_directed(), "weight")


@pytest.mark.parametrize("name", ["a.graphml", "a.gexf", "a.gml"])
def test_attributes_are_columns_and_may_be_the_ids(load, name):
    graph = nx.DiGraph([(0, 1)])
    graph.add_nodes_from([(0, {"rho": 0.25, "name": "Ann"}), (1, {"rho": 1.0, "name": "Bo"})])
    people = {"resistivity": "rho"}
    found = load(lambda path: WRITERS[name](graph, path), name, people=people, id="name")
    assert (found.resistivity.tolist(), arcs(found)) == ([0.25, 1], {("Ann", "Bo"): 1})


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        (MATRIX.to_csv(), {}),
        (MATRIX.to_csv(index=False), {}),
        (MATRIX[list("dcab")].to_csv(sep=";", decimal=",", index_label="who"), {}),
        ("Advice\n\n" + MATRIX.replace(0, np.nan).to_csv(), {}),
        (MATRIX.to_csv(sep=" ", index_label=False), {}),
        (MATRIX.rename(columns=str.upper).assign(remark="none").to_csv(), {}),
        (MATRIX.reset_index().iloc[:, ::-1].to_csv(index=False), {}),
        (MATRIX.to_excel, {}),
        (MATRIX.to_parquet, {}),
        (lambda path: nx.write_edgelist(GRAPH, path), {"source": 1, "target": 2, "weight": 3}),
        ("# source target weight\na b .5\nb\tc  2\n# a note\nc b .25\nd a 1", {}),
    ],
    ids=lambda one: "" if isinstance(one, dict) else "table",
)
def test_matrices_and_lists(load, content, keys):
    name = "a.xlsx" if content == MATRIX.to_excel else "a.txt"
    assert arcs(load(content, name, **{"weight": "weight"} | keys)) == ARCS


def market(matrix):
    stream = io.BytesIO()
    scipy.io.mmwrite(stream, matrix)
    return stream.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        market(nx.to_scipy_sparse_array(GRAPH)),
        market(MATRIX.to_numpy()),
        gzip.compress(market(MATRIX.to_numpy())),
        MATRIX.to_csv(index=False, header=False),
        MATRIX.set_axis(range(1, 5)).set_axis(["V1", "V2", "V3", "V4"], axis=1).to_csv(),
        "*Vertices 4\n*Matrix\n" + MATRIX.to_csv(sep=" ", index=False, header=False),
    ],
    ids=["sparse", "dense", "gzip", "bare", "R", "Pajek"],
)
def test_numbered_people_count_from_1_or_follow_their_table(load, content):
    assert arcs(load(content, weight="weight")) == numbered(ARCS)
    with pytest.warns(UserWarning, match="by its rows, in order"):
        assert arcs(load(content, nodes="id\na\nb\nc\nd\n", weight="weight")) == ARCS


@pytest.mark.parametrize(
    "save",
    [market, lambda m: pd.DataFrame(m).to_csv(), lambda m: "\n".join(str(row)[1:-1] for row in m)],
)
def test_a_symmetric_matrix_has_each_pair_once(load, save):
    matrix = np.array([[0, 2, 3], [2, 0, 0], [3, 0, 0]])
    found = load(save(matrix), direction="undirected", weight="weight")
    np.testing.assert_array_equal(matrix[found.speakers, found.listeners], found.weight)
    assert found.ties == 4


SURVEY = "who,age,f1,f2\n1,30,2.0,3\n2,40,,NA\n3,50,99,1\n"


def test_nominations(load):
    keys = {"id": "who", "target": ["f1", "f2"], "direction": "listener-speaker"}
    with pytest.raises(ValueError, match=r"row 4, column 'f1' names '99'.*1 of 4 .*unknown_ids"):
        load(SURVEY, **keys)
    people = {"groups.old": {"column": "age", "min": 45}}
    with pytest.warns(UserWarning, match=r"Dropped 1 of 4 tie.* 1 unknown id.*'99'"):
        found = load(SURVEY, unknown_ids="drop", people=people, **keys)
    assert set(arcs(found)) == {("2", "1"), ("3", "1"), ("1", "3")}
    assert found.members("old").tolist() == [False, False, True]


def test_ids_saved_as_floats_find_their_people(load):
    found = load("source,target\n1e+05,7\n", nodes="id\n7.0\n100000\n")
    assert set(arcs(found)) == {("100000", "7.0")}


MONKS = """*Vertices 3
1 "Brother A" 0.1 0.2
2 "B"
3 "C"
*Arcs :1 "likes"
1 2 3
2 3 1
*Arcs :2 "blames"
3 1 2
*Edgeslist :3 "prays with"
1 2 3
"""


def test_several_relations_must_be_chosen_among(load):
    with pytest.raises(ValueError, match=r"3 people and 5 ties in 3 relations.*network\.relation"):
        load(MONKS)
    found = load(MONKS, relation="likes", weight="weight")
    assert (found.people, arcs(found)) == (3, {("Brother A", "B"): 3, ("B", "C"): 1})
    assert load(MONKS, relation=["likes", "blames"]).ties == 3
    assert load(MONKS, relation="prays with", direction="undirected").ties == 4


def test_a_snap_list_counts_each_pair_once(load):
    lines = ["# Directed graph, or so it says", "", "# FromNodeId\tToNodeId"]
    lines += ["30\t7", "7\t30", "7\t7", "7\t900", "900\t7", "12\t12"]
    with pytest.warns(UserWarning, match="2 self-loop|2 repeated") as caught:
        found = load("\r\n".join(lines), direction="undirected")
    assert (found.labels, found.ties, len(caught)) == (("30", "7", "900", "12"), 4, 2)


def graphml(body, keys=""):
    nodes = '<node id="a"/><node id="b"/><node id="c"/>'
    return f'<graphml>{keys}<graph edgedefault="directed">{nodes}{body}</graph></graphml>'


@pytest.mark.parametrize(
    "content",
    [
        graphml(
            '<edge source="a" target="b" directed="false"/>'
            '<edge source="b" target="c"><data key="w">1e-05</data></edge>',
            '<key id="w" for="edge" attr.name="weight"><default>1</default></key>',
        ),
        '<gexf><graph><nodes><node id="a"/><node id="b"/><node id="c"/></nodes><edges>'
        '<edge source="a" target="b"/><edge source="b" target="c" type="directed" weight="1e-05"/>'
        "</edges></graph></gexf>",
        "*vertices 3\n1 a\n2 b\n3 c\n% a note\n*edges\n1 2 c Blue\n*arcs\n2 3 1e-05\n",
        'graph [ directed 1 node [ id 0 label "a" graphics [ id 9 ] ] node [ id 1 label "b" ] '
        'node [ id 2 label "c" ] edge [ source 0 target 1 weight 1 ] '
        "edge [ source 1 target 0 weight 1 ] edge [ source 1 target 2 weight 1e-05 ] ]",
    ],
    ids=["GraphML", "GEXF", "Pajek", "GML"],
)
def test_mixed_directions_defaults_and_exponents(load, content):
    expected = {("a", "b"): 1, ("b", "a"): 1, ("b", "c"): 1e-5}
    assert arcs(load(content, weight="weight")) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("content", "ties", "message"),
    [
        ("*Vertices 2\n*Edges\n1 2\n", 2, "says that its ties are undirected"),
        ("*Vertices 2\n1 a\n2 a\n*Arcs\n1 2\n", 1, "go by their numbers"),
        ("1 2 3\n2 5 1\n3 6 1\n", 3, "no header"),
        ("source,target\n1,2\n# checked, twice\n", 2, "'# checked'.*as an id"),
        (",a,b,Total\na,0,1,1\nb,1,0,1\nTotal,1,1,2\n", 2, "Skipped the totals"),
        ("0,1\n5,6\n", 2, "no header.*network.source = 1"),
        ("source,target\n1,2\n1.0,3\n", 2, "Read '1.0' in .* as '1'"),
        (",a,b\na,0,NA\nb,1,0\n", 1, "1 missing entries.*row 2, column 'b'"),
    ],
)
def test_doubtful_networks_warn(load, content, ties, message):
    with pytest.warns(UserWarning, match=message):
        assert load(content).ties == ties


MARKET = "%%MatrixMarket matrix coordinate real general\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("from,to\na,b\n", "no column 'source'.*network.source"),
        ("Ann,Bo\nCy,Di\n", "1 and 2 if there is no header"),
        ("1 2\n2 3 4\n", "row 2, has 3 cell"),
        (",a,b,c\na,0,1,0\nb,1,0,1\nz,0,1,0\n", "differ in the labels 'z', 'c'"),
        (",a,b,c\na,0,1,0\nb,1,0,1\n", "differ in the labels 'c'"),
        (",a,b\na,0,x\nb,1,0\n", "row 2, column 'b', holds 'x'"),
        (graphml('<edge source="a" target="z"/>'), "line 1, column 'target' names 'z'"),
        (graphml('<node id="a"/>'), "repeats the id 'a'"),
        (graphml("<hyperedge/>"), "hyperedge"),
        (graphml('<node id="g"><graph/></node>'), "second graph"),
        (graphml("")[:-9], "not valid XML"),
        ("<?xml version='1.0'?><svg/>", "begins with <svg>"),
        ("graph [ node [ id 0 ]", "ends inside a bracket"),
        ('graph [ node [ id 0 label "a ] ]', "line 1, is not GML"),
        ("*Vertices 4 2\n", "two-mode"),
        ("*Vertices 2\n*Arcs\n1 3\n", "line 3, names the vertex '3'"),
        ("*Vertices 2\n*Matrix\n0 1\n", "2 entries, and not 4"),
        (MARKET + "2 2 2\n1 2 1\n", "declares 2 entries, but holds 1"),
        (MARKET + "2 2 1\n0 1 1\n", "entry 1, names 0.*from 1 to 2"),
        (MARKET + "2 2 1\n1 2 1,5\n", "could not convert string '1,5'"),
        (MARKET + "2 3 1\n1 2 1\n", "2 rows and 3 columns"),
    ],
)
def test_refusals_name_the_place(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_xml_entities_are_not_followed(load, tmp_path):
    (tmp_path / "other.txt").write_text("0.5")
    doctype = '<!DOCTYPE graphml [<!ENTITY e SYSTEM "other.txt">]>'
    with pytest.raises(InputError, match="DOCTYPE"):
        load(doctype + graphml('<node id="d"><data key="x">&e;</data></node>'))


SAMPLES = [MONKS, graphml('<edge source="a" target="b"/>'), "\n".join(nx.generate_gml(GRAPH))]
SAMPLES += [MATRIX.to_csv(), market(MATRIX.to_numpy()).decode(), "# x\n1 2\n2 3\n"]


@settings(max_examples=40)
@given(st.sampled_from(SAMPLES), st.data())
def test_damage_gives_a_message_and_never_a_crash(load, sample, data):
    start = data.draw(st.integers(0, len(sample)))
    end = data.draw(st.integers(start, len(sample)))
    damaged = sample[:start] + data.draw(st.text('"*[]<\n ,0-', max_size=2)) + sample[end:]
    # A group that cannot be found ends the reading before anything is compiled.
    with warnings.catch_warnings(action="ignore"), pytest.raises(InputError):
        load(damaged, people={"groups.g": "absent"})


@pytest.mark.filterwarnings("ignore::epijax.errors.InputWarning")
@pytest.mark.parametrize(
    ("name", "people", "pairs"),
    [
        ("quakers-network.graphml", 96, 162),
        ("football.gml", 115, 613),
        ("sp_data_school_day_1_g.gexf", 236, 5899),
        ("socfb-Caltech36.mtx", 769, 16656),
        ("CA-GrQc.txt", 5242, 14496 - 12),
    ],
)
def test_the_real_files(load, data, name, people, pairs):
    found = load(None, data / "formats" / name, direction="undirected")
    assert (found.people, found.ties) == (people, 2 * pairs)


def test_the_example_in_the_manual(root):
    names = {}
    exec((root / "docs/files.md").read_text("utf-8").split("```")[1].removeprefix("python"), names)
    assert set(arcs(names["from_tables"])) == {("bo", "ann"), ("cy", "bo")}
    assert set(arcs(names["from_matrix"])) == {(1, 0), (2, 1)}


def test_the_real_monks(load, data):
    with pytest.raises(ValueError, match="18 people and 510 ties in 10 relations"):
        load(None, data / "formats/SAMPSON.NET")
    assert load(None, data / "formats/SAMPSON.NET", relation="SAMPLK1").ties == 55


def test_yed_labels_with_a_layout_and_unsigned_matrices():
    from epijax.io.networks.matrix_market import read_matrix_market
    from epijax.io.networks.xml_graphs import read_xml

    label = "<y:NodeLabel>north<y:LabelModel/></y:NodeLabel>"
    graph = f'<graphml><graph><node id="n"><data key="g">{label}</data></node></graph></graphml>'
    assert read_xml(graph.encode(), "drawn").people.column("label", "test").tolist() == ["north"]
    banner = "%%MatrixMarket matrix coordinate unsigned-integer general"
    assert read_matrix_market(f"{banner}\n2 2 1\n1 2 7\n", "m").ends.tolist() == [["1", "2"]]
