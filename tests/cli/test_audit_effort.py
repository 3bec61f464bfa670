"""`epijax audit effort`, on the worked example in several shapes."""

import io
import json
import shlex

import pandas as pd
import pytest

from tests.effort_cases import WORKED
from tests.studies_on_disk import invoke, shape

PEOPLE = pd.DataFrame(
    {"id": list("uvwxyz"), "race": WORKED["groups"], "m": WORKED["inertia"], "p": WORKED["scores"]}
).assign(q=[0.4, 0.6, 0.5, 0.3, 0.6, 0.1])
WIDE = PEOPLE.join(pd.DataFrame(WORKED["history"], columns=["y8", "y9", "y10", "y11"]))
LONG = pd.wide_to_long(WIDE, "y", "id", "year").reset_index()[[*PEOPLE, "year", "y"]]
AS_LONG, AS_WIDE = "--id id --period year --feature y", "--id id --history y8,y9,y10,y11"
USUAL = "--unit 10 --aggregate-unit 200 --bins 5 --min-count 1 --permutations 2 --bootstrap 250"
PLAIN = "--score p --group race --inertia m"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(table, flags, exit_code=0):
        table.to_csv("panel.csv", index=False)
        words = shlex.split(f"audit effort panel.csv {USUAL} {flags}")
        return invoke(*words, exit_code=exit_code)

    return command


def changed(table, row, column, value):
    table = table.astype(object)
    table.loc[row, column] = value
    return table


def dated(*names):
    return LONG.assign(year=LONG["year"].map(dict(zip(range(8, 12), names, strict=True))))


@pytest.mark.parametrize(
    ("table", "flags"),
    [
        (WIDE, f"{AS_WIDE} {PLAIN}"),
        (WIDE, "--history y8,y9,y10,y11 --score p --group race --rate a=34 --rate b=17"),
        (LONG.sample(frac=1, random_state=0), f"{AS_LONG} {PLAIN}"),
        (LONG.assign(p=LONG["p"].where(LONG["year"] == 9)), f"{AS_LONG} {PLAIN}"),
        (LONG.assign(p=LONG["p"] * (LONG["year"] == 11)), f"{AS_LONG} {PLAIN} --use-last"),
        (LONG[["id", "year", "y"]], f"{AS_LONG} {PLAIN} --people people.csv"),
        (dated("2019-12-31", "2020-01-31", "2020-02-29", "2020-03-31"), f"{AS_LONG} {PLAIN}"),
        (dated("2019Q3", "2019Q4", "2020Q1", "2020Q2"), f"{AS_LONG} {PLAIN}"),
    ],
)
def test_every_shape_gives_the_worked_example(run, table, flags):
    PEOPLE[::-1].to_csv("people.csv", index=False)
    (model,) = json.loads(run(table, f"{flags} --json --no-checks").stdout)["models"]
    figures = [model[name] for name in ("individual_fairness", "parity")]
    assert figures == pytest.approx([0.924585, 0.285714], abs=1e-6)


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        (LONG.drop(7), AS_LONG, "no row for id 'v' in period 9. Fill it in, or add --drop-incomp"),
        (LONG.drop(23), AS_LONG, "no row for id 'z' in period 11"),
        (LONG.query("year != 9"), AS_LONG, "periods '8', '10', '11'"),
        (changed(LONG, 7, "year", "8.0"), AS_LONG, "row 9, repeats row 3 for id 'v'"),
        (changed(LONG, 7, "year", "spring"), AS_LONG, "row 9, column 'year' holds 'spring'"),
        (changed(LONG, 7, "y", "NA"), AS_LONG, "row 9, column 'y' is missing"),
        (changed(LONG, 7, "y", "lots"), AS_LONG, "row 9, column 'y' holds 'lots'"),
        (changed(LONG, 7, "race", "b"), AS_LONG, "row 3 gives the same person 'a'"),
        (changed(WIDE, 1, "race", ""), AS_WIDE, "row 3, column 'race' is missing"),
        (changed(WIDE, 1, "p", 70), AS_WIDE, "row 3, column 'p' is 70, which --score cannot"),
        (WIDE.assign(race="a"), AS_WIDE, "Everyone is in the group 'a'"),
        (WIDE.assign(p=""), f"{AS_WIDE} --drop-incomplete", "0 complete person(s)"),
        (LONG, "--id id --history y,p,q", "row 8, repeats row 2 for id 'u'. For a long table"),
        (LONG, f"{AS_LONG} --people people.csv", "people.csv has no row for id 'u'"),
        (WIDE, f"{AS_WIDE} --score pp", "no column 'pp', which --score names"),
        (WIDE, f"{AS_WIDE} --score p", "--score names a column twice"),
        (WIDE, f"{AS_WIDE} --period year", "or else --history"),
        (WIDE, "--history y8,y9", "at least three"),
        (WIDE, f"{AS_WIDE} --rate a=1", "Give either --inertia"),
    ],
)
def test_bad_input_gets_one_line(run, table, flags, message):
    PEOPLE[1:].to_csv("people.csv", index=False)
    (line,) = run(table, f"{flags} {PLAIN}", exit_code=1).stderr.splitlines()
    assert message in line


def test_dropped_people_are_counted_and_the_rest_stay_aligned(run):
    holed = changed(LONG, 2, "y", "").drop(12)
    flags = f"{AS_LONG} {PLAIN} --json --no-checks"
    dropped, kept = (
        run(holed, f"{flags} --drop-incomplete"),
        run(LONG.query("id > 'u' and id != 'w'"), flags),
    )
    assert "Left out 2 of 6 people" in dropped.stderr
    ours, expected = json.loads(dropped.stdout), json.loads(kept.stdout)
    assert (ours["people"], ours["left_out"], ours["models"]) == (4, 2, expected["models"])


def test_likely_slips_are_pointed_out(run):
    result = run(changed(WIDE, 0, "race", "A"), f"--history y11,y10,y9 {PLAIN} --no-checks")
    assert "their names suggest otherwise" in result.stderr
    assert "'A', 'a', which count as different groups" in result.stderr


def test_intersections_and_no_groups(run):
    table = WIDE.assign(sex=list("fmffmm"))
    summary = json.loads(run(table, f"{AS_WIDE} {PLAIN} --group sex --json").stdout)
    assert {row["group"] for row in summary["composition"]} == {"a & f", "a & m", "b & f", "b & m"}
    screen = run(table, f"{AS_WIDE} --score p --inertia 1").stdout
    assert "0.9371" in screen
    assert "parity" not in screen.lower()


def test_the_saved_results_keep_their_format_and_names_stay_text(run, tmp_path, root):
    table = WIDE.rename(columns={"q": "=1+1"}).replace({"a": "[red]", "b": "$x^$", "v": "@v"})
    flags = f"{AS_WIDE} {PLAIN} --score =1+1 --individual-inertia p --out saved --drop-incomplete"
    table = pd.concat([table, pd.DataFrame({"id": ["late"]})])
    assert "[red]" in run(table, flags).stdout
    saved = {path.name: path.read_bytes() for path in (tmp_path / "saved").iterdir()}
    assert saved.pop("effort.png").startswith(b"\x89PNG")
    assert b"'=1+1" in saved["effort_models.csv"]
    assert b"'@v" in saved["effort_people.csv"]

    samples = root / "tests/samples/v1"
    assert {path.name for path in samples.glob("effort*")} == set(saved)
    now, then = (
        json.loads(saved.pop("effort.json")),
        json.loads((samples / "effort.json").read_text()),
    )
    assert shape(now) == shape(then)
    for key in "models", "differences", "variants", "flags", "bins", "composition", "alphas":
        assert now[key][0].keys() == then[key][0].keys()
    assert now["alphas"][0] == pytest.approx(then["alphas"][0])
    for name, content in saved.items():
        assert [*pd.read_csv(io.BytesIO(content))] == [*pd.read_csv(samples / name)]
    assert "--overwrite" in run(table, flags, exit_code=1).stderr


def test_waves_are_picked_from_an_uneven_panel(run):
    uneven = pd.concat([LONG, LONG.query("year == 11").assign(year=15, y=999)])
    assert "--waves" in run(uneven, f"{AS_LONG} {PLAIN}", exit_code=1).stderr
    picked = run(uneven, f"{AS_LONG} {PLAIN} --waves 8,9,10,11 --json").stdout
    assert picked == run(LONG, f"{AS_LONG} {PLAIN} --json").stdout
    assert "no period '7'" in run(uneven, f"{AS_LONG} {PLAIN} --waves 7,8,9", exit_code=1).stderr


def test_true_labels_give_error_rates_by_group(run):
    table = WIDE.assign(repaid=["yes", "no", "yes", "no", "yes", "no"], p=[1, 1, 0, 0, 1, 0])
    flags = f"{AS_WIDE} {PLAIN} --y-true repaid --no-checks"
    rows = json.loads(run(table, f"{flags} --json --out saved").stdout)["accuracy"]
    assert [(row["group"], row["false_positive_rate"]) for row in rows] == [("a", 1), ("b", 0)]
    assert pd.read_csv("saved/effort_accuracy.csv")["accuracy"].tolist() == pytest.approx(
        [1 / 3, 1]
    )
    assert "needs 0 or 1" in run(changed(table, 0, "repaid", 0.5), flags, exit_code=1).stderr
