import numpy as np
import pytest

import epijax as ej
from tests.reference import adoption_steps, members
from tests.studies_on_disk import EDGES, NODES, STUDY, write_study

BARE = '[network]\nedges="edges.csv"\ndirection="undirected"\n[people]\nresistivity=0.5\nseeds=[]\n'


@pytest.fixture
def load(tmp_path):
    def loaded(overrides=None, **files):
        return ej.load_study(write_study(tmp_path, **files), overrides=overrides).scenario

    return loaded


def test_values_follow_ids_and_not_row_order(load):
    scenario = load(
        {"network.nodes": "nodes.csv", "resistivity": "rho", "seeds": [1]},
        study=BARE,
        nodes="id,rho\n10,1.0\n1,0.7\n2,0.5\n",
        edges="source,target\n1,2\n2,10\n",
    )
    steps = dict(zip(scenario.labels, adoption_steps(ej.simulate(scenario)), strict=True))
    assert steps == {"1": 0, "2": 1, "10": 2}


def test_people_without_ties_count(load):
    overrides = {"network.nodes": "nodes.csv", "seeds": ["p"]}
    scenario = load(overrides, study=BARE, nodes="id\np\nq\nr\n", edges="source,target\np,q\n")
    assert scenario.people == 3
    assert ej.metrics.adoption(scenario, ej.simulate(scenario)) == pytest.approx(2 / 3)


def test_a_hash_is_no_comment(load):
    scenario = load({"seeds": ["a"]}, study=BARE, edges="source,target\na,b\nb,c#1\nb,c#2\n")
    assert (scenario.labels, scenario.ties) == (("a", "b", "c#1", "c#2"), 6)


@pytest.mark.parametrize(
    "ids", [("9007199254740992", "9007199254740993"), ("01", "1"), ("NA", "na")]
)
def test_ids_stay_text(load, ids):
    overrides = {"seeds": [ids[0]], "network.weight": "weight", "network.confirmed.people": [*ids]}
    scenario = load(overrides, study=BARE, edges=f"source,target,weight\n{ids[0]},{ids[1]},0.5\n")
    assert (scenario.labels, scenario.weight.tolist()) == (ids, [0.5, 0.5])


@pytest.mark.parametrize(
    ("direction", "speakers"),
    [("speaker-listener", [0, 0, 1, 2]), ("listener-speaker", [1, 2, 2, 3])],
)
def test_direction(load, direction, speakers):
    assert load({"network.direction": direction}).speakers.tolist() == speakers


def test_windows_files_spaces_and_empty_rows_read_alike(load):
    saved = "\ufeff" + NODES.replace(",", " , ").replace("\n", "\r\n\r\n") + ",,,,\r\n"
    np.testing.assert_array_equal(load(nodes=saved).resistivity, load().resistivity)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"column": "rooms", "range": [0.2, 1]}, [0.2, 0.4, 0.6, 1]),
        ({"column": "rooms", "range": [1, 0]}, [1, 0.75, 0.5, 0]),
        ({"columns": {"rooms": -1, "leader": 4}, "range": [0, 1]}, [1, 3 / 8, 2 / 8, 0]),
    ],
)
def test_rescaled_columns(load, given, expected):
    np.testing.assert_allclose(load({"reliability": given}).reliability, expected, atol=1e-7)


@pytest.mark.parametrize(
    ("given", "mean", "sd"),
    [
        ({"distribution": "uniform", "range": [0.2, 0.8]}, 0.5, 0.6 / 12**0.5),
        ({"distribution": "normal", "mean": 0.4, "sd": 0.05}, 0.4, 0.05),
        ({"distribution": "beta", "a": 2, "b": 6}, 0.25, (12 / 576) ** 0.5),
    ],
)
def test_distributions_are_seeded_and_independent(load, given, mean, sd):
    edges = "source,target\n" + "".join(f"0,{leaf}\n" for leaf in range(1, 3000))

    def drawn(seed):
        both = dict.fromkeys(["resistivity", "reliability"], given | {"random_seed": seed})
        return load(both | {"seeds": [0]}, study=BARE, edges=edges)

    first = drawn(1)
    np.testing.assert_allclose(
        [first.resistivity.mean(), first.resistivity.std()], [mean, sd], 0.04
    )
    assert abs(np.corrcoef(first.resistivity, first.reliability)[0, 1]) < 0.06
    assert first.resistivity.tolist() == drawn(1).resistivity.tolist()
    assert first.resistivity.tolist() != drawn(2).resistivity.tolist()


def test_where_keeps_the_ties_among_those_selected(load):
    selectors = [{"column": "kind", "values": ["y"]}, {"column": "rooms", "max": 4}]
    overrides = {"people.where": {"column": "rooms", "min": 2}, "network.weight": "strength"}
    scenario = load(overrides | {"seeds": selectors})
    assert (scenario.labels, members(scenario.seeds)) == (("b", "c", "d"), {1})
    assert (scenario.speakers.tolist(), scenario.weight.tolist()) == ([0, 1, 1, 2], [3, 4, 3, 4])


@pytest.mark.parametrize("blank", ["", "NA"])
def test_a_blank_group_needs_the_missing_option(load, blank):
    nodes = NODES.replace("y,5", f"{blank},5")
    with pytest.raises(ValueError, match=r"row 5, column 'kind' is blank.*missing = \"outside\""):
        load(nodes=nodes)
    for option, rest in ("outside", {2, 3}), ("unknown", {2}):
        scenario = load({"groups.minority.missing": option}, nodes=nodes)
        assert (scenario.groups, members(scenario.members("rest"))) == (("minority",), rest)


def test_overrides_reach_parameter_paths(tmp_path):
    overrides = {"bias.factor[minority]": 0.25, "policy.input_weight[rest]": 2, "steps": 3}
    study = ej.load_study(write_study(tmp_path), overrides=overrides)
    assert (study.scenario.bias.factor["minority"], study.steps) == (0.25, 3)
    assert study.policy.input_weight.tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"edges": EDGES + "b,a,1\n"}, r"1 repeated tie.*edges.csv, row 6"),
        ({"edges": EDGES + "b,b,1\n"}, r"1 self-loop.*edges.csv, row 6"),
        ({"nodes": NODES.replace("x,2", "X,2")}, "leaves out 'X'"),
        ({"study": STUDY.replace('"lqr"', '"none"\nhorizon = 3')}, "Ignored 'policy.horizon'"),
        ({"study": STUDY.replace('["x"]', '["x", "z"]')}, "lists 'z'"),
    ],
)
def test_doubtful_input_warns(load, files, message):
    with pytest.warns(UserWarning, match=message):
        assert load(**files).ties == 8


def test_the_village_study(villages):
    scenario = villages.scenario
    assert len({label[:-3] for label in scenario.labels}) == 29
    assert (scenario.people + villages.left_out, scenario.members("scheduled").sum()) == (
        9598,
        2224,
    )
