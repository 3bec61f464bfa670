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
    flags = "--time=year --community=village --hold-out==1+1 --fix=noise=0.15 --resamples=5"
    result = invoke("calibrate", study, *flags.split(), "--out", tmp_path)
    summary, stored = (json.loads((at / saved.name).read_text()) for at in (tmp_path, sample))
    assert shape(summary) == shape(stored)
    assert summary["models"][0]["deviance"] == pytest.approx(stored["models"][0]["deviance"])
    assert "'=1+1" in (tmp_path / "take_up.csv").read_text()
    assert "not identified" in result.stderr
    assert "threshold[[red]]" in result.stdout

    store = tmp_path / "sweep"
    invoke("sweep", study, "--fitted", saved, "--replicates=512", "--out", store)
    simulated = summary["effect"][0]["biased"]
    assert float(ej.load_sweep(store)["adoption"].mean()) == pytest.approx(simulated, abs=0.03)
    flags = "--fitted", saved, "--json"
    slopes = invoke("sensitivity", study, *flags, "--wrt=rule.spontaneous[rest]", "--runs=2048")
    assert json.loads(slopes.stdout)["derivatives"]["value"] == pytest.approx(simulated, abs=0.03)
    plan = json.loads(invoke("plan", study, *flags, "--budget=0", "--effort=0.01").stdout)
    assert plan["adoption"] == pytest.approx(simulated, abs=0.03)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "either --time"),
        ("--time=yaer", "Did you mean 'year'"),
        ("--time=kind", "row 2, column 'kind' holds 'x'"),
        ("--time=year --steps=2", "column 'year' is 1993 for person 'c', which is past"),
        ("--time=year --start=1989", "give --start 1990"),
        (
            "--time=age",
            """--set 'people.seeds={ column = "age", max = 20, missing = "outside" }'""",
        ),
        ("--time=year --covariate=age", "row 3, column 'age' is blank"),
        ("--time=year --hold-out=north", "Add --community"),
        ("--time=year --metric=costs", "Did you mean 'cost'"),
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
