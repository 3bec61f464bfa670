"""Relations, waves and dynamics in study files."""

import json

import numpy as np
import pandas as pd
import pytest

import epijax as ej
from epijax.io.output import data_digest
from tests.model.test_relations import HEARD, heard
from tests.studies_on_disk import NODES, STUDY, invoke, write_study

HEAD = '[people]\nseeds = ["a"]\nresistivity = 0.5\n[network]\ndirection = "speaker-listener"\n'
LONG = """source,target,kind,wave,strength
a,b,advice,2001,2
a,b,kin,2001,1
a,b,advice,2003,2
c,b,kin,2002,4
c,b,kin,2003,4
"""
COLUMNS = 'edges = "ties.csv"\nrelations = "kind"\nweight = "strength"\n'


def load(folder, keys, **files):
    for name, text in files.items():
        (folder / f"{name}.csv").write_text(text)
    (folder / "study.toml").write_text(HEAD + keys)
    return ej.load_study(folder / "study.toml").scenario


@pytest.mark.parametrize(
    ("keys", "files"),
    [
        (COLUMNS + 'wave = "wave"', {"ties": LONG}),
        (
            COLUMNS + 'wave = "WAVE"\nwave_starts = { 2001 = 0, 2002 = 1, 2003 = 2 }',
            {"ties": "Ties by wave\n\n" + LONG.replace(",", ";").replace("2003", "2003.0")},
        ),
        (
            'edges = "ties.csv"\nrelations = ["advice", "kin"]\nweight = "w"\n'
            'first_step = "from"\nlast_step = "to"',
            {
                "ties": "source,target,advice,kin,from,to,w\n"
                "a,b,yes,no,,0,2\na,b,,1,0,0,1\na,b,1,0,2,NA,2\nc,b,0,1,1,,4\n"
            },
        ),
        (
            """weight = "w"
            layers = [
                { name = "advice", edges = "advice.csv", last_step = 0 },
                { name = "advice", edges = "advice.csv", first_step = 2 },
                { name = "kin", edges = "kin.csv", first_step = "from", last_step = "to" },
            ]""",
            {
                "advice": "source,target,w\na,b,2\n",
                "kin": "source,target,w,from,to\na,b,1,0,0\nc,b,4,1,\n",
            },
        ),
    ],
)
def test_every_form_gives_the_same_ties(tmp_path, keys, files):
    np.testing.assert_allclose(heard(load(tmp_path, keys, **files)), HEARD)


def test_each_question_of_a_survey_is_a_relation(tmp_path):
    keys = """edges = "survey.csv"
    layers = [
        { name = "advice", target = ["advice1", "advice2"] },
        { name = "kin", target = ["kin1"], direction = "undirected" },
    ]"""
    scenario = load(tmp_path, keys, survey="id,advice1,advice2,kin1\na,b,c,b\nb,,,\nc,a,,\n")
    scenario = scenario.replace(relation_weights={"kin": 10})
    by_speaker = [scenario.weighted_count(speaker).tolist() for speaker in np.eye(3)]
    assert by_speaker == [[0, 11, 1], [10, 0, 0], [1, 0, 0]]


@pytest.mark.parametrize(
    "choice", ['relation = "kin"', 'where = { column = "kind", values = ["kin"] }']
)
def test_leaving_rows_out_does_not_move_the_waves(tmp_path, choice):
    ties = LONG.replace("a,b,kin,2001,1\n", "")
    scenario = load(tmp_path, f'{COLUMNS}wave = "wave"\n{choice}', ties=ties)
    assert [scenario.at_step(step).tie_attention().sum() for step in range(3)] == [0, 4, 4]


def test_a_layer_without_waves_holds_throughout(tmp_path):
    keys = """layers = [
        { name = "advice", edges = "advice.csv", wave = "wave" },
        { name = "kin", edges = "kin.csv" },
    ]"""
    files = {"advice": "source,target,wave\na,b,1\nc,b,2\n", "kin": "source,target\na,b\n"}
    scenario = load(tmp_path, keys, **files)
    assert heard(scenario) == [[1.5, 0], [0.5, 1], [0.5, 1], [0.5, 1]]


def test_some_of_the_relations_in_a_cell(tmp_path):
    keys = 'edges = "ties.csv"\nrelations = "kinds"\nrelation = ["x", "z"]'
    scenario = load(tmp_path, keys, ties="source,target,kinds\na,b,x; y|z\nb,c,y\nc,a,z\n")
    assert (scenario.relations, scenario.tie_attention().tolist()) == (("x", "z"), [2, 1])


@pytest.mark.parametrize(
    ("keys", "ties", "words"),
    [
        (
            COLUMNS + 'wave = "wave"',
            LONG.replace("c,b,kin,2002", "c,b,,2002"),
            "no relation.*row 5",
        ),
        (COLUMNS + 'wave = "wave"', LONG.replace("2003", "2009"), "first step in wave_starts"),
        (COLUMNS + 'first_step = "strength"\nlast_step = 1', LONG, "row 2 ends before it starts"),
        (COLUMNS + 'first_step = "wave"', LONG, "first_step holds years"),
        (COLUMNS + "wave_starts = { 2001 = 0 }", LONG, "wave_starts needs each tie's wave"),
        (COLUMNS + 'relation = "kim"', LONG, "no ties of 'kim'"),
        (COLUMNS + 'name = "x"', LONG, "name and relations"),
        ('layers = [{ name = "x" }]', LONG, "layer 1: edges is missing"),
        ('edges = "ties.csv"\nlayers = [{ nmae = "x" }]', LONG, "layer 1.*Did you mean 'name'"),
        ('edges = "ties.csv"\nlayers = [{ name = "x" }, {}]', LONG, "Layer 2 .* has no name"),
        (
            COLUMNS + 'wave = "wave"\n[parameters]\n"weight[work]" = 2',
            LONG,
            "There is no relation 'work'",
        ),
    ],
)
def test_a_mistake_in_the_network_is_named(tmp_path, keys, ties, words):
    with pytest.raises(ej.InputError, match=words):
        load(tmp_path, f'confirmed.merged = ["wave", "kind"]\n{keys}', ties=ties)


UNPAID = STUDY.replace('[policy]\nkind = "lqr"', "").replace("shuffles = 5", "")


def study_of(folder, tables, study=UNPAID):
    return write_study(folder, f"{study}\n[dynamics]\n{tables}")


def test_a_study_names_its_dynamics(tmp_path):
    tables = """kind = "Rival"
    seeds = ["d"]
    inner = { kind = "hazard", level = [-3, -2], slope = "rooms", exposure = "count" }
    rival = { kind = "giving up", chance = 0.25 }
    [rule]
    spontaneous = 0.125"""
    study = ej.load_study(study_of(tmp_path, tables), overrides={"dynamics.rival.chance": 0.5})
    rule = study.scenario.rule
    assert (type(rule), rule.spontaneous, study.settings["shuffles"]) == (ej.Sampled, 0.125, 0)
    assert rule.dynamics.seeds.tolist() == [False, False, False, True]
    assert rule.dynamics.inner.level.tolist() == [[-3], [-2]]
    assert rule.dynamics.inner.slope.tolist() == [1, 2, 3, 5]
    assert (rule.dynamics.rival.inner, rule.dynamics.rival.chance) == (ej.dynamics.Threshold(), 0.5)

    counts = study_of(tmp_path, 'kind = "threshold"\nexposure = "count"')
    scenario = ej.load_study(counts, overrides={"resistivity": "rooms"}).scenario
    assert scenario.rule == ej.Exact(ej.dynamics.Threshold("count"))


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ('kind = "hasard"', "Did you mean 'hazard'"),
        ('kind = "hazard"\nlevel = 1', "dynamics.slope is missing"),
        ('kind = "cascade"\nchance = 0.1\nslope = 1', "dynamics.slope does not belong"),
        ('kind = "cascade"\nchance = "rooms"', "dynamics.chance is 2 in .*row 3"),
        ('kind = "cascade"\nchance = 0.1\n[policy]\nkind = "lqr"', "Cascade has no resistivity"),
    ],
)
def test_a_mistake_in_the_dynamics_is_named(tmp_path, tables, words):
    with pytest.raises(ej.InputError, match=words):
        ej.load_study(study_of(tmp_path, tables))


@pytest.mark.slow
def test_the_commands_run_the_studys_own_model(tmp_path):
    tables = 'kind = "giving_up"\nchance = 0.3\ninner = { kind = "hazard", level = -1, slope = 2 }'
    path = study_of(tmp_path, tables)
    scenario = ej.load_study(path).scenario
    metrics = "adoption", "ever_adopted"
    wanted = ej.sweep(scenario, {}, runs=256, steps=5, metrics=metrics)

    summary = json.loads(invoke("run", path, "--json").stdout)
    for name in metrics:
        assert summary["no_policy"][name]["biased"] == pytest.approx(wanted[name].item())
    invoke("report", path, "--out", tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "It spreads by GivingUp(Hazard)" in page
    assert f"{wanted['ever_adopted'].item():.1%} of the people have adopted at some time" in page

    flags = "--budget", 1, "--policy", "lqr", "--json"
    compared = json.loads(invoke("compare", path, *flags).stdout)
    assert compared["table"][0]["adoption"] == pytest.approx(wanted["adoption"].item(), abs=0.05)
    for refused in (
        ("compare", "--budget", 1, "--noise", 0.1),
        ("plan", "--budget", 1, "--noise", 0.1),
        ("tune", "--path", "bias.factor", "--draws", 4),
        ("sweep", "--vary", "bias.factor=0.5,1", "--out", tmp_path / "s"),
        ("power", "--factor", 0.5),
    ):
        invoke(refused[0], path, *refused[1:], exit_code=1)


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["", '[policy]\nkind = "mpc"\nbudget = 1'])
def test_a_round_assumes_the_studys_rule(tmp_path, policy):
    path = write_study(tmp_path, f"{UNPAID}\n[rule]\nnoise = 0.3\nspontaneous = 0.2\n{policy}")
    printed = invoke("plan", path, "--budget", 1, "--step", 0, "--json").stdout
    rule = ej.Sampled(0.3, spontaneous=0.2)
    wanted = ej.next_round(ej.load_study(path).scenario, ej.MPC(1, rule=rule), step=0, steps=5)
    unaided = [row["unaided"] for row in json.loads(printed)["outlook"]]
    assert unaided == pytest.approx(wanted.outlook["unaided"].tolist())


@pytest.mark.slow
def test_naming_the_default_dynamics_changes_no_comparison(tmp_path):
    def compared(path):
        flags = "--budget", 1, "--policy", "lqr", "--json"
        return json.loads(invoke("compare", path, *flags).stdout)["table"]

    named = compared(study_of(tmp_path, 'kind = "threshold"'))
    assert named == compared(write_study(tmp_path, UNPAID))


@pytest.mark.slow
def test_people_who_took_the_rival_are_marked(tmp_path):
    path = study_of(tmp_path, 'kind = "rival"\nseeds = ["d"]')
    invoke("run", path, "--out", tmp_path / "out")
    people = pd.read_csv(tmp_path / "out/people.csv")
    assert people["rival_no_policy_biased"].tolist() == [0, 0, 0, 1]


def test_a_stored_sweep_knows_the_columns_of_its_dynamics_and_its_relations(tmp_path):
    def digest(nodes=NODES, kinds="xyyy"):
        edges = "source,target,kind\na,b,{}\na,c,{}\nb,c,{}\nc,d,{}\n".format(*kinds)
        study = UNPAID.replace("[people]", 'relations = "kind"\n[people]')
        study += '[dynamics]\nkind = "hazard"\nlevel = -2\nslope = "rooms"'
        return data_digest(ej.load_study(write_study(tmp_path, study, nodes, edges)))

    assert digest() == digest()
    assert digest(nodes=NODES.replace("y,5", "y,4")) != digest()
    assert digest(kinds="yxxx") != digest()


@pytest.mark.slow
def test_the_korean_survey_has_a_derivative_in_each_of_its_eight_relations(root, data, tmp_path):
    folder = data / "korean_family_planning"
    study = root / "experiments/korea_relations.toml"
    invoke("sensitivity", study, "--data", folder, "--out", tmp_path, "--runs", 2048)
    table = pd.read_csv(tmp_path / "derivatives.csv").set_index("parameter")
    weights = table[table.index.str.startswith("weight[")]
    assert len(weights) == 8

    scenario = ej.load_study(study, data=folder).scenario
    assert scenario.tie_attention().sum() < scenario.fair().tie_attention().sum() == 16_419
    grid = {"weight[fp_talk]": [0.8, 1.2]}
    low, high = ej.sweep(scenario, grid, runs=2048, steps=9, metrics="adoption")["adoption"]
    difference = (high - low).item() / 0.4
    assert weights["derivative"]["weight[fp_talk]"] == pytest.approx(difference, rel=0.1)
