import html
import json

import numpy as np
import pandas as pd
import pytest

import epijax as ej
from tests.studies_on_disk import invoke, shape, write_study

NODES = (
    "id,leader,threshold,kind,year,joined,age,village\n"
    "a,1,0.5,x,1990,1,30,north\nb,0,0.9,x,1991,1,,north\n"
    "c,0,0.6,y,1993,1,50,north\nd,0,0.7,y,,0,20,north\n"
)


@pytest.fixture
def sample(root):
    return root / "tests/samples/v1/calibration"


def test_version_1_of_a_fit_opens_whole(sample):
    found = ej.load_calibration(
        sample / "calibration.json", ej.load_study(sample / "study.toml").scenario
    )
    stored = pd.read_csv(sample / "calibration.csv", index_col="parameter")
    pd.testing.assert_frame_equal(found.table, stored)
    assert np.isinf(stored["high"]).any()
    assert float(found.rule.temperature) == pytest.approx(0.15)
    assert found.take_up.query("held_out and kind == 'community'")["name"].unique() == ["=1+1"]


@pytest.mark.slow
def test_the_command_fits_saves_and_feeds_the_others(sample, tmp_path):
    study, saved = sample / "study.toml", tmp_path / "calibration.json"
    flags = (
        "--time=year --community=village --hold-out==1+1 --fix=noise=0.15 --resamples=5 "
        "--levels=none"
    )
    result = invoke("calibrate", study, *flags.split(), "--out", tmp_path)
    summary, stored = (json.loads((at / saved.name).read_text()) for at in (tmp_path, sample))
    private = json.loads((tmp_path / "calibration.private.json").read_text())
    assert shape(private | summary).keys() >= shape(stored).keys()
    assert summary["models"][0]["deviance"] == pytest.approx(stored["models"][0]["deviance"])
    assert "'=1+1" in (tmp_path / "take_up.csv").read_text()
    assert "not identified" in result.stderr
    assert "threshold[[red]]" in result.stdout

    command = "epijax calibrate study.toml " + " ".join(sorted(flags.split()))
    assert sorted(private["inputs"]["command"].split()) == sorted(command.split())
    other = invoke("run", study, "--fitted", saved, "--set=people.reliability=0.4", exit_code=1)
    assert "other reliabilities." in other.stderr
    assert "made by: epijax calibrate" in other.stderr
    longer = invoke("run", study, "--fitted", saved, "--set=steps=40")
    assert f"the fit covers {summary['steps']}. Leave out --set steps" in longer.stderr

    store = tmp_path / "sweep"
    invoke("sweep", study, "--fitted", saved, "--replicates=512", "--out", store)
    simulated = summary["effect"][0]["biased"]
    assert float(ej.load_sweep(store)["adoption"].mean()) == pytest.approx(simulated, abs=0.03)
    begun = "sweep", study, "--fitted", saved, "--replicates=2", "--out", tmp_path / "begun"
    invoke(*begun, "--set=steps=4")
    assert json.loads(invoke(*begun, "--json").stdout)["settings"]["steps"] == 4
    flags = "--fitted", saved, "--json"
    slopes = invoke("sensitivity", study, *flags, "--wrt=rule.spontaneous[rest]", "--runs=2048")
    assert json.loads(slopes.stdout)["derivatives"]["value"] == pytest.approx(simulated, abs=0.03)
    plan = json.loads(invoke("plan", study, *flags, "--budget=0", "--effort=0.01").stdout)
    assert plan["adoption"] == pytest.approx(simulated, abs=0.08)  # over five refits
    assert plan["uncertainty"]["over_draws"]
    run = json.loads(invoke("run", study, *flags).stdout)
    assert run["no_policy"]["adoption"]["biased"] == pytest.approx(simulated, abs=0.03)
    assert run["no_policy"]["adoption"]["effect"] is None  # its factor is not identified


def test_version_3_of_a_hazard_with_offers_opens_whole(sample):
    path = sample.parents[1] / "v3/hazard.json"
    found = ej.load_calibration(path, ej.load_study(sample / "study.toml").scenario)
    saved = json.loads(path.read_text())
    assert (found.mechanism, found.has_fitted_response) == (saved["mechanism"], True)
    assert found.mechanisms["aic"].tolist() == [row["aic"] for row in saved["mechanisms"]]
    deviance = -2 * float(found.log_likelihood({}))
    assert deviance == pytest.approx(saved["nested"][-1]["deviance"], rel=1e-5)


def test_version_2_of_a_fit_opens_whole(sample):
    folder = sample.parents[1] / "v2"
    found = ej.load_calibration(
        folder / "calibration.json", ej.load_study(sample / "study.toml").scenario
    )
    saved = json.loads((folder / "calibration.json").read_text())
    pd.testing.assert_frame_equal(found.draws, pd.DataFrame(saved["draws"]).rename_axis("draw"))
    assert found.levels.to_dict("records") == saved["levels"]
    assert -2 * float(found.log_likelihood({})) == pytest.approx(
        saved["nested"][-1]["deviance"], rel=1e-5
    )


@pytest.mark.slow
def test_a_report_says_if_it_covers_other_steps_than_the_survey(sample, tmp_path):
    saved = sample.parents[1] / "v2/calibration.json"
    invoke("report", sample / "study.toml", "--fitted", saved, "--set=steps=2", "--out", tmp_path)
    assert "covers 2 steps, and not the 6" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("version", ["v1/calibration", "v2"])
def test_a_report_of_a_fit_is_a_results_section(sample, tmp_path, version):
    saved = sample.parents[1] / version / "calibration.json"
    command = "report", sample / "study.toml", "--fitted", saved, "--out", tmp_path
    invoke(*command)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for heading in "Data", "Models", "Checks", "The bias", "Its effect", "Cautions", "Methods":
        assert f"<h2>{heading}</h2>" in page
    assert str(tmp_path) not in page
    assert (sample / "study.toml").read_text().strip() in html.unescape(page)
    assert "epijax report study.toml --fitted=calibration.json --out=repeated<" in page
    table = pd.read_csv(tmp_path / "report_parameters.csv")
    np.testing.assert_allclose(
        table["estimate"], [row["estimate"] for row in json.loads(saved.read_text())["table"]]
    )
    assert r"\\" + "\n{[red]}" in (tmp_path / "report_data.tex").read_text()
    assert (tmp_path / "report_bias.pdf").read_bytes().startswith(b"%PDF")
    assert "exists" in invoke(*command, exit_code=1).stderr


@pytest.mark.slow
def test_the_power_command(sample, tmp_path):
    flags = "--community=village --sizes=2 --steps=5 --trials=3 --factor=0.3"
    assert (
        "The power to detect a factor of 0.3"
        in invoke("power", sample / "study.toml", *flags.split(), "--out", tmp_path).stdout
    )
    summary, stored = (
        json.loads((at / "power.json").read_text()) for at in (tmp_path, sample.parent)
    )
    assert shape(summary) == shape(stored)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "either --time"),
        ("--time=yaer", "Did you mean 'year'"),
        ("--time=kind", "row 2, column 'kind' holds 'x'"),
        ("--time=year --steps=2", "column 'year' is 1993 for person 'c', which is past"),
        ("--time=year --never=99", "never holds '99'"),
        ("--time=year --steps=1 --never=1991", "1993 for person 'c', which is past"),
        ("--time=year --covariate=threshold,joined", "shape (2, 4)"),
        ("--time=year --start=1989", "give --start 1990"),
        (
            "--time=age",
            """--set 'people.seeds={ column = "age", max = 20, missing = "outside" }'""",
        ),
        ("--time=year --covariate=age", "row 3, column 'age' is blank"),
        ("--time=year --hold-out=north", "Add --community"),
        ("--time=year --metric=costs", "Did you mean 'cost'"),
        ("--time=year --offers=kind", "as in --arm x=5"),
        ("--time=year --offers=kind --arm=x=0", "row 4, column 'kind' holds 'y'. Add --arm y="),
        ("--time=year --arm=x=0", "Name the column of arms"),
        ("--time=year --dynamics=hazzard", "--dynamics names 'hazzard'. Did you mean 'hazard'"),
        ("--adopted=joined", "give --steps"),
        ("--adopted=joined --community=village --curves=CURVES", "row 3, column 'step' repeats"),
    ],
)
def test_bad_input(tmp_path, flags, message):
    (curves := tmp_path / "curves.csv").write_text(
        "community,step,rate\nnorth,1,0.5\nnorth,1,0.7\n"
    )
    flags = flags.replace("CURVES", str(curves)).split()
    assert (
        message
        in invoke("calibrate", write_study(tmp_path, nodes=NODES), *flags, exit_code=1).stderr
    )
