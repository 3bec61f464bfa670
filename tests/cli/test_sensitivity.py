import json

import pandas as pd
import pytest

from tests.studies_on_disk import EDGES, NODES, invoke, shape, write_study

EVERYTHING = [
    *("--wrt=bias.factor", "--wrt=resistivity", "--attribute=intersection"),
    *("--range=bias.factor=0.2:1", "--range=policy.input_weight=0.5:2", "--samples=64"),
    "--tipping=bias.factor=0.5:1",
]


@pytest.mark.slow
def test_version_1_of_the_results_still_holds(root, tmp_path):
    sample = root / "tests/samples/v1"
    screen = invoke("sensitivity", sample / "study.toml", *EVERYTHING, "--out", tmp_path).stdout
    summary = json.loads((tmp_path / "sensitivity.json").read_text())
    assert shape(summary) == shape(json.loads((sample / "sensitivity.json").read_text()))
    assert summary["derivatives"]["exact_value"] == pytest.approx(1.377563)
    assert summary["derivatives"]["trusted"]
    assert summary["tipping"]["table"][0]["gained"] == ["3", "4"]
    for kind in "derivatives", "attribution", "global", "tipping":
        table, stored = (pd.read_csv(folder / f"{kind}.csv") for folder in (tmp_path, sample))
        assert (list(table), len(table)) == (list(stored), len(stored))
        assert (tmp_path / f"{kind}.png").stat().st_size > 5000
    for words in "bias.factor: trusted", "+0.2431, by intersection", "Sobol", "1 tipping point":
        assert words in screen


@pytest.mark.slow
def test_defaults_and_users_text(tmp_path):
    odd = r"=[red]$\bad{$"
    files = {"nodes": NODES.replace("\nb,", f"\n{odd},"), "edges": EDGES.replace("b,", f"{odd},")}
    result = invoke("sensitivity", write_study(tmp_path, **files), "--out", tmp_path / "out")
    assert "Derivatives of cost" in result.stdout
    assert odd in result.stdout
    table = pd.read_csv(tmp_path / "out/derivatives.csv")
    assert table["parameter"].tolist() == ["bias.factor", *["resistivity"] * 4]
    assert f"'{odd}" in table["element"].tolist()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--range=bias.factor", "is not PATH=LOW:HIGH"),
        ("--tipping=bias.factor=1:2:3", "is not LOW:HIGH"),
        ("--wrt=bias.facter", "Did you mean 'bias.factor'"),
        ("--attribute=village", "Choose from: 'group'"),
        ("--morris", "Add --range"),
        ("--metric=voice", "needs a group"),
    ],
)
def test_bad_flags_give_one_message(tmp_path, flag, message):
    result = invoke(
        "sensitivity", write_study(tmp_path), flag, "--out", tmp_path / "out", exit_code=1
    )
    assert message in result.stderr
    assert (result.stdout, (tmp_path / "out").exists()) == ("", False)
