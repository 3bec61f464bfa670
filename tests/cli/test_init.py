import json
import re
import sys
import tomllib

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import epijax as ej
from epijax.cli import app
from epijax.io.toml_text import as_document
from tests.studies_on_disk import EDGES, NODES, invoke

UNDIRECTED = "--direction", "undirected"
RELATIONS = '*Vertices 3\n*Arcs :1 "likes"\n1 2\n*Arcs :2 "asks"\n2 3\n3 1\n'
SURVEY = "pupil,q1,q2,pal1,pal2,aid1,aid2\n11,1,2,12,99,13,\n12,2,1,13,,11,\n13,1,1,11,12,12,\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edges.csv").write_text(EDGES)
    (tmp_path / "nodes.csv").write_text(NODES)
    return tmp_path


def written(folder):
    return tomllib.loads((folder / "study.toml").read_text(encoding="utf-8"))


def test_the_study_finds_its_files_from_another_folder(folder):
    screen = invoke("init", "edges.csv", "nodes.csv", *UNDIRECTED, "--out", "work/a.toml").stdout
    study = tomllib.loads((folder / "work/a.toml").read_text())
    assert study["network"]["edges"] == "../edges.csv"
    assert study["people"] == {"seeds": "leader", "resistivity": "threshold"}
    assert "4 people and 8 directed ties" in screen
    assert ej.load_study("work/a.toml").scenario.seeds.tolist() == [1, 0, 0, 0]


@pytest.mark.slow
def test_the_study_runs():
    invoke("init", "edges.csv", *UNDIRECTED)
    summary = json.loads(invoke("run", "study.toml", "--json").stdout)
    assert (summary["people"], summary["ties"], summary["adoption"]) == (4, 8, 1)


def test_what_is_assumed_is_marked(folder):
    screen = invoke("init", "edges.csv", *UNDIRECTED).stdout
    assert "people.seeds, people.resistivity" in screen
    assert re.search(r'seeds = \["c"\] # ASSUMED', (folder / "study.toml").read_text())


@pytest.mark.parametrize(
    ("name", "times", "seeds"),
    [
        ("Adoption year", "1993,1991,,1992,1991", "be"),
        ("toa", "0,1993,1991,1992,0", "c"),
        ("adopted", "0,0,3,1,2", "d"),
        ("adoption_step", "1,2,3,2,0", "e"),
        ("year_adopted", "-9,2,3,4,99", "b"),
    ],
)
def test_the_earliest_adopters_are_proposed_as_seeds(folder, name, times, seeds):
    rows = (f"{one},{time}\n" for one, time in zip("abcde", times.split(","), strict=True))
    (folder / "nodes.csv").write_text(f"id,{name}\n{''.join(rows)}")
    assert "people.seeds" in invoke("init", "edges.csv", "nodes.csv", *UNDIRECTED).stdout
    assert ej.load_study("study.toml").scenario.seeds.tolist() == [one in seeds for one in "abcde"]


def test_the_direction_is_never_guessed(folder):
    message = invoke("init", "edges.csv", exit_code=1).stderr
    assert re.search(r"--direction.*speaker-listener \('b' hears 'a'\)", message)
    assert not (folder / "study.toml").exists()


def test_a_terminal_is_asked(folder, monkeypatch):
    monkeypatch.setattr(sys.modules["epijax.cli.init"], "_can_ask", lambda: True)
    (folder / "a.net").write_text(RELATIONS)
    assert CliRunner().invoke(app, ["init", "a.net"], input="2\n\nyes\n3\n").exit_code == 0
    network = written(folder)["network"]
    assert (network["relation"], network["direction"]) == ("asks", "listener-speaker")


@pytest.mark.parametrize(
    ("edges", "nodes", "keys"),
    [
        ("when,To,From\n1,a,b\n2,a,c\n", None, {"source": "From", "target": "To"}),
        ("u,v\na,b\nb,c\n", '"","name"\n1,a\n2,b\n3,c\n', {"source": "u", "id": "name"}),
        ("source,target\n1,2\n", '"",n,name\n1,5,1\n2,6,2\n', {"id": "name"}),
        ("pupil,pal1,pal2\n1,2,3\n2,3,4\n3,4,\n4,1,\n", None, {"target": ["pal1", "pal2"]}),
    ],
)
def test_columns_of_ids_are_found(folder, edges, nodes, keys):
    (folder / "edges.csv").write_text(edges)
    (folder / "nodes.csv").write_text(nodes or "")
    invoke("init", "edges.csv", *(["nodes.csv"] if nodes else []), *UNDIRECTED)
    assert keys.items() <= written(folder)["network"].items()


@pytest.mark.parametrize(
    ("edges", "arguments", "message"),
    [
        (RELATIONS, [], "(?s)2 relations.*--set .network.relation="),
        (SURVEY, [], "(?s)pal +pal1 +3 +3 +3.*aid +aid1 +3 +3 +3"),
        (NODES, [], "edges.csv is the file of ties"),
        ("source,target\nx,y\n", ["nodes.csv"], "1 of 1 tie"),
        (EDGES, ["--set", "stepz=3"], "no key 'stepz'"),
        (EDGES, ["--set", "people=3"], "not a table"),
        (EDGES, ["--direction", "directed"], "--direction is 'directed'"),
        (EDGES, ["--out", "edges.csv", "--overwrite"], "not a .toml file"),
    ],
)
def test_one_message_and_no_file(folder, edges, arguments, message):
    (folder / "edges.csv").write_text(edges)
    result = invoke("init", "edges.csv", *UNDIRECTED, *arguments, exit_code=1)
    assert re.search(message, result.stderr), result.stderr
    assert sorted(path.name for path in folder.iterdir()) == ["edges.csv", "nodes.csv"]


def test_an_earlier_study_is_kept(folder):
    (folder / "study.toml").write_text("mine")
    assert "--overwrite" in invoke("init", "edges.csv", *UNDIRECTED, exit_code=1).stderr
    assert (folder / "study.toml").read_text() == "mine"
    invoke("init", "edges.csv", *UNDIRECTED, "--overwrite", "--set", "bias.factor=0.3")
    assert written(folder)["bias"] == {"factor": 0.3}


def test_names_stay_text_and_each_suggestion_works(folder):
    name, value = '[red]"$x$\n[bias]', "<script>\x1b[2J\\\n=1+1"
    quoted = name.replace('"', '""')
    rows = "".join(
        f'{who},"{one}"\n' for who, one in zip("abcd", [value, "x", "x", "x"], strict=True)
    )
    (folder / "nodes.csv").write_text(f'"{quoted}id","{quoted}"\n{rows}')
    screen = invoke("init", "edges.csv", "nodes.csv", *UNDIRECTED).stdout
    assert "[red]" in screen
    assert screen.count("\n") == 8
    path = folder / "study.toml"
    path.write_text(re.sub(r'(?m)^# (?=(\w+|".*?") = )', "", path.read_text()))
    scenario = ej.load_study(path).scenario
    assert scenario.members(*scenario.groups).tolist() == [True, False, False, False]
    assert scenario.groups[0].startswith(f"{name}_<script>")
    assert scenario.weight.max() == 4


awkward = st.text("a \"'\\#=[]{}.,\n\r\t\0\x1b\x7f\u2028é\U000e0001")


@settings(max_examples=30)
@given(awkward, st.lists(awkward, max_size=20))
def test_any_text_survives_in_toml(text, texts):
    study = {"title": text, "groups": {text: texts, "all": {text: [1, 0.5, True]}}}
    document = as_document(study, [text], {"title": text}, {"groups": texts})
    assert tomllib.loads(document) == study
    assert all(line.isprintable() for line in document.split("\n"))


def test_ids_within_villages_reach_labels_seeds_and_plans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    named = [(2, 3), (3, 4), (4, "NA"), (1, "NA")] * 2
    rows = [f"{n + 1},{'ab'[n // 4]},{n % 4 + 1},{x},{y}" for n, (x, y) in enumerate(named)]
    (tmp_path / "survey.csv").write_text("\n".join(['"",village,id,advice1,advice2', *rows]))
    flags = "--direction", "listener-speaker", "--set", 'people.seeds=["b/3"]'
    said = invoke("init", "survey.csv", *flags).stdout
    assert "'a/1' hears 'a/2'" in said
    assert "network.within" in said.partition("Assumed")[2]
    scenario = ej.load_study("study.toml").scenario
    assert (scenario.ties, scenario.labels[int(scenario.seeds.argmax())]) == (12, "b/3")
    assert (scenario.speakers // 4 == scenario.listeners // 4).all()
    (tmp_path / "plan.csv").write_text("person,step,amount\na/2,0,1\n")
    assert ej.load_plan("plan.csv", scenario, steps=2).policy.inputs[0].argmax() == 1

    edges = pd.DataFrame({"source": [1, 1], "target": [2.0, 2.0], "village": ["a", "b"]})
    options = {"direction": "undirected", "seeds": ["b/1"], "resistivity": 0.5}
    people = ej.Scenario.from_pandas(edges, within="village", **options)
    assert people.labels == ("a/1", "a/2", "b/1", "b/2")


@pytest.mark.parametrize(
    ("ties", "people", "outcome"),
    [
        ("# source, target\n0,1\n1,2\n", "# index, shift\n0,day\n1,night\n2,day\n", 2),
        ("from,to\n0,1\n1,2\n", "0,day\n1,night\n2,day\n", "looks like data"),
        ("from,to\n0,1\n1,2\n", "id,position\n91,2\n93,0\n95,1\n", 2),
        ("from,to\n0,1\n1,2\n", "desk,position\n0,2\n1,0\n2,1\n", 'network.id="position"'),
        ("Source,Target,Type\na,b,Undirected\nb,c,Directed\n", None, 3),
        ("% sym unweighted\n1 2\n2 3\n", None, 4),
        ("% bip unweighted\n1 2\n2 3\n", None, "two modes"),
        ("dl\nN=6\nformat=edgelist1\ndata:\n1 2 1\n", None, 1),
        ("source,target,source\na,b,a\n", None, 1),
        ("graph [ node [ id 1 ] node [ id 2 ] edge [ source 1 target 2 directed 1 ] ]", None, 1),
    ],
)
def test_what_a_file_says_of_itself_is_heeded(tmp_path, monkeypatch, ties, people, outcome):
    monkeypatch.chdir(tmp_path)
    files = {name: text for name, text in {"ties.txt": ties, "people.csv": people}.items() if text}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    command = "init", *files, "--direction", "speaker-listener"
    if isinstance(outcome, str):
        assert outcome in invoke(*command, exit_code=1).stderr
    else:
        assert f"and {outcome} directed ties" in invoke(*command).stdout
