import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from epijax.audits.representational.reading import Layout, read_decisions
from epijax.errors import InputError, InputWarning
from tests.studies_on_disk import invoke, shape

COLUMNS = ["--group", "sex", "--decision", "approved", "--outcome", "repaid"]
WIDE = "id,sex,age,home,approved,repaid\na,f,30,own,1,yes\nb,m,41,rent,0,no\nc,m,52,own,1.0,No\n"


def read(folder, text=WIDE, **layout):
    (folder / "t.csv").write_text(text)
    roles = {"group": "sex", "decision": "approved", "outcome": "repaid", "id": "id"}
    return read_decisions(folder / "t.csv", Layout(**roles | layout))


def loans(folder):
    """Synthetic people, with names that a spreadsheet, a terminal or a plot might obey."""
    generator = np.random.default_rng(0)
    s, income = generator.random(800) < 0.5, generator.normal(50, 10, 800).round(1)
    h = generator.random(800) < expit((income - 50) / 10 + 2 * s - 1)
    table = {
        "id": [f"={n // 2}+1" for n in range(800)],
        "sex": np.where(s, "[red]$\\x$", "=1+1"),
        "income": np.where(np.arange(800) % 50, income, np.nan),
        "home": generator.choice(["own", "rent"], 800),
        "approved": np.where(h, "granted", "refused"),
        "repaid": generator.random(800) < 0.1 + 0.8 * h,
    }
    pd.DataFrame(table).to_csv(folder / "loans.csv", index=False)
    options = "--id id --indicate-missing --hold-out 0.25 --starts 8 --iterations 500"
    return [folder / "loans.csv", *COLUMNS, "--decision", "approved=granted", *options.split()]


@pytest.mark.slow
def test_the_command_prints_and_saves(tmp_path, root):
    arguments = ["audit", "disparities", *loans(tmp_path), "--out", tmp_path / "out"]
    result = invoke(*arguments)
    assert "For sex = [red]$\\x$, lower the log-odds of approved = granted by" in result.stdout
    assert "400 row(s) repeat an id" in result.stderr
    saved = json.loads((tmp_path / "out/disparities.json").read_text())
    sample = json.loads((root / "tests/samples/v1/disparities.json").read_text())
    assert shape(saved) == shape(sample)
    for table in "groups", "nodes", "weights", "scores":
        assert saved[table][0].keys() == sample[table][0].keys()
    for name in "correction", "desired":
        stored = pd.read_csv(root / f"tests/samples/v1/disparities_{name}.csv")
        assert list(pd.read_csv(tmp_path / f"out/{name}.csv")) == list(stored)
    assert (tmp_path / "out/disparities.png").read_bytes().startswith(b"\x89PNG")

    rows = pd.read_csv(tmp_path / "out/desired.csv")
    assert rows["row"].tolist() == list(range(2, 802))
    assert (rows["id"][0], rows["group"].min()) == ("'=0+1", "'=1+1")
    assert (rows.groupby("id")["held_out"].nunique() == 1).all()
    assert saved["held_out_rows"] == rows["held_out"].sum() == 200
    # The true outcome depends on the decision alone, so equal rates close the gap.
    rates = rows.groupby("group")[["observed", "desired"]].mean().diff().iloc[1]
    assert abs(rates["desired"]) < 0.1 < 0.3 < rates["observed"]
    assert "--overwrite" in invoke(*arguments, exit_code=1).stderr


@pytest.mark.slow
def test_json_is_repeatable_and_can_score_lfr(tmp_path):
    arguments = ["audit", "disparities", *loans(tmp_path), "--json", "--lfr"]
    first, second = (invoke(*arguments).stdout for _ in range(2))
    assert first == second
    assert [row["rule"] for row in json.loads(first)["scores"]] == ["observed", "desired", "lfr"]


def test_a_long_table_reads_as_the_wide_one(tmp_path):
    wide = read(tmp_path)
    assert wide.features.to_dict("list") == {"age": [30, 41, 52], "home": ["own", "rent", "own"]}
    assert (wide.decision.tolist(), wide.outcome.tolist()) == ([1, 0, 1], [1, 0, 0])
    melted = pd.read_csv(tmp_path / "t.csv", dtype=str).melt(["id", "sex"])
    long = read(tmp_path, melted.to_csv(index=False), long="variable=value")
    for one, other in zip(wide.columns, long.columns, strict=True):
        assert one.equals(other)
    for faulty, message in [
        (melted.drop(1), "id 'b', variable 'age' has no value"),
        (melted.iloc[[*range(12), 0]], "row 14, column 'variable' repeats 'age' for id 'a'"),
        (melted.assign(sex=["f"] * 11 + ["m"]), "row 13, column 'sex' differs"),
        (melted.replace("41", "4l"), "row 3, column 'value' holds '4l'"),
    ]:
        with pytest.raises(InputError, match=re.escape(message)):
            read(tmp_path, faulty.to_csv(index=False), long="variable=value")


def test_stated_options_for_messy_columns(tmp_path):
    text = WIDE + "d,x,,own,1,yes\ne,F,20,own,,yes\ng,F,20,own,0,yes\n"
    options = {"group": "sex=f", "indicate_missing": True, "drop_incomplete": True}
    with pytest.warns(InputWarning) as caught:
        found = read(tmp_path, text, categorical=["age"], **options)
    assert "Left out 1 of 6 rows" in str(caught[0].message)
    assert "'f' with all of these as one: 'm', 'x'" in str(caught[1].message)
    assert found.dropped == [6]
    assert found.group.tolist() == ["f", "not f", "not f", "not f", "f"]
    assert found.features["age"].cat.codes.tolist() == [1, 2, 3, -1, 0]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (WIDE.replace("41", ""), "", "row 3, column 'age' has no value"),
        (WIDE.replace("41", "4l"), "", "row 3, column 'age' holds '4l'"),
        (WIDE.replace(",f,", ",m,"), "", "column 'sex', is 'm' in every row"),
        (WIDE.replace("c,m", "c,x"), "", "has 3 values"),
        (WIDE.replace("1.0", "2"), "", "row 4, column 'approved' holds '2'"),
        (WIDE.replace(",no", ","), "--drop-incomplete", "missing wherever 'approved' is '0'"),
        (WIDE.split("\n")[0], "", "only a header"),
        (WIDE, "--group sex=w", "has 'w' in 'sex'"),
        (WIDE, "--outcome repayed", "Did you mean 'repaid'?"),
        (WIDE, "--outcome approved", "share a column"),
        (WIDE, "--feature sex", "--feature sex is the group"),
        (WIDE, "--feature age --ignore home", "Give only one"),
        (WIDE, "--long a=b", "--long needs --id"),
        (WIDE, "--hold-out 30", "--hold-out is 30"),
        (WIDE, "--hold-out 0.01", "without both groups"),
        (WIDE, "", "3 rows are too few"),
        (WIDE, "--out . --overwrite", "would replace desired.csv"),
    ],
)
def test_bad_input(tmp_path, monkeypatch, text, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "desired.csv").write_text(text)
    result = invoke("audit", "disparities", "desired.csv", *COLUMNS, *flags.split(), exit_code=1)
    assert message in result.stderr
    assert not result.stdout
