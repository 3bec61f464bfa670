"""A small study, to be varied by the tests, and the command line that runs it."""

from typer.testing import CliRunner

from epijax.cli import app

STUDY = """
steps = 5
shuffles = 5
[network]
edges = "edges.csv"
nodes = "nodes.csv"
direction = "undirected"
[people]
seeds = "leader"
resistivity = "threshold"
[groups]
minority = { column = "kind", values = ["x"] }
[policy]
kind = "lqr"
"""
NODES = "id,leader,threshold,kind,rooms\na,1,0.5,x,1\nb,0,0.9,x,2\nc,0,0.6,y,3\nd,0,0.7,y,5\n"
EDGES = "source,target,strength\na,b,1\na,c,2\nb,c,3\nc,d,4\n"


def write_study(folder, study=STUDY, nodes=NODES, edges=EDGES):
    for name, content in {"study.toml": study, "nodes.csv": nodes, "edges.csv": edges}.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / "study.toml"


def invoke(*arguments, exit_code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.stderr
    return result


def shape(value):
    """The nested keys, but for those that version 1 has gained since its first release."""
    if not isinstance(value, dict):
        return None
    gained = {
        "trusted",
        "cautions",
        "value_error",
        "by_response",
        *("e_value", "e_value_low"),
        *("aim", "maximises", "compared", "stages", "exact_effect"),
        *(["standard_error"] if "by" in value or "half_width" in value else []),
        *(["noise"] if "metric" in value and "wrt" not in value else []),
    }
    return {key: shape(item) for key, item in value.items() if key not in gained}
