import re

import pytest
from typer.testing import CliRunner

from epijax.cli import app
from tests.studies_on_disk import EDGES, NODES, STUDY, write_study


def study(old, new):
    return {"study": STUDY.replace(old, new)}


@pytest.mark.parametrize(
    ("files", "setting", "message"),
    [
        (study("edges.csv", "ties.csv"), None, "Cannot read .*ties.csv.*network.edges"),
        (study("steps = 5", "steps = "), None, "not valid TOML.*line 2"),
        (study("steps", "stepz"), None, "no key 'stepz'. Did you mean 'steps'"),
        (study("values", "value"), None, "groups.minority: There is no key 'value'"),
        (study('direction = "undirected"', ""), None, "direction is missing.*listener-speaker"),
        (study('nodes = "nodes.csv"', ""), None, "network.nodes"),
        (study("steps = 5", "version = 2"), None, "newer than epijax"),
        ({"edges": EDGES.replace("target", "to")}, None, "edges.csv has no column 'target'"),
        (study('"edges.csv"', "\u201cedges.csv\u201d"), None, "line 5.*straight quotation marks"),
        (study("edges.csv", r"C:\data\edges.csv"), None, "line 5.*forward slashes"),
        (study("steps = 5", "steps = " + "[" * 5000), None, "not valid TOML"),
        ({"study": EDGES}, None, "epijax init"),
        ({"edges": EDGES + "\nd,e,1\n"}, None, "row 7, column 'target' names 'e'"),
        ({"edges": EDGES + "d,,1\n"}, None, "row 6, column 'target' is blank"),
        ({"edges": EDGES + "d,a,1,9\n"}, None, "row 6, has 4 cell"),
        ({"edges": EDGES + '"d,a,1\n'}, None, "row 6.*quotation"),
        ({"edges": EDGES + "d,c,1\n"}, "network.weight=strength", "row 6 repeats .*row 5"),
        ({"edges": EDGES + "d,a,-1\n"}, "network.weight=strength", "-1 in .*row 6"),
        ({"edges": ""}, None, "edges.csv is empty"),
        ({"nodes": NODES + "a,0,0.5,x,1\n"}, None, "row 6.*repeats the id 'a' of row 2"),
        ({"nodes": NODES.replace("0.9", "7")}, None, "is 7 in .*row 3, column 'threshold'"),
        ({"nodes": NODES.replace("0.9", "high")}, None, "row 3, column 'threshold' holds 'high'"),
        ({"nodes": NODES.replace("0.9", "")}, None, "row 3, column 'threshold' is blank"),
        ({"nodes": NODES.replace("y,5", ",5")}, None, "row 5, column 'kind'.*missing"),
        ({"nodes": NODES.replace("rooms", "kind")}, None, "two columns 'kind'"),
        ({"nodes": b"\xd0\xcf\x11\xe0\xa1\xb1"}, None, "nodes.csv as an Excel workbook"),
        ({}, "network.encoding=rot13", "no encoding 'rot13'"),
        ({}, "network.relation=advice", "no relations.*Delete network.relation"),
        ({}, "network.source=1", "both by name, or both by number"),
        ({}, "steps=10001", "steps is past the limit of 10,000"),
        ({}, "bias.factor=0", "bias.factor is 0.*above 0"),
        ({}, "bias.factor=low", "bias.factor is 'low'"),
        ({}, "bias.factor[women]=1", "one of the named groups"),
        ({}, "bias.factor", "not KEY=VALUE"),
        ({}, "steps.x=1", "steps is not a table"),
        ({}, "steps=0", "steps is 0"),
        ({}, "resistivity=nan", "people.resistivity is nan"),
        ({}, "resistivity=true", "people.resistivity is True"),
        ({}, "resistivity={column='rooms', range=[0, 2]}", "resistivity.range is 2"),
        ({}, "resistivity={distribution='normal'}", "takes mean, sd"),
        ({}, "responsiveness=1", "must lower resistivity"),
        ({}, "seeds=['z']", "people.seeds names 'z'"),
        ({}, "seeds=kind", "row 2, column 'kind' holds 'x'.*0 or 1"),
        ({}, "groups.minority.values=['z']", "lists 'z'"),
        ({}, "people.where={column='rooms', min=9}", "nobody to study"),
        ({}, "policy.kind=pid", "policy.kind is 'pid'.*'lqr', 'mpc' or 'none'"),
    ],
)
def test_one_message_and_no_output(tmp_path, files, setting, message):
    arguments = ["run", str(write_study(tmp_path, **files)), "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(app, arguments + (["--set", setting] if setting else []))
    assert isinstance(result.exception, SystemExit)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert re.search(message, result.stderr), result.stderr
    assert not (tmp_path / "out").exists()


def test_a_missing_study_file(tmp_path):
    result = CliRunner().invoke(app, ["run", str(tmp_path / "none.toml")])
    assert result.exit_code == 1
    assert "none.toml: No such file" in result.stderr
