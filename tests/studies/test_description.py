"""`describe`, beside a count by hand and the figures of netdiffuseR."""

import json
import os
from fractions import Fraction

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import epijax as ej
from epijax.report.plot import figure_of
from tests.studies_on_disk import NODES, invoke, write_study

PATH = ej.Scenario.from_networkx(
    nx.path_graph("abcde"), seeds=["a"], resistivity=0.5, groups={"ends": ["a", "e"]}
)
YEARS = {"a": 2000, "b": 2001, "c": 2001, "d": 2003, "e": None}


def test_a_survey_that_can_be_counted_by_hand():
    described = ej.describe(PATH, YEARS)
    everyone = described.table[described.table["group"] == "everyone"]
    assert everyone["time"].tolist() == [2000, 2001, 2002, 2003]
    assert everyone["at_risk"].tolist() == [5, 4, 2, 2]
    assert everyone["hazard"].tolist() == [0.2, 0.5, 0, 0.5]
    assert everyone["adoption"].tolist() == [0.2, 0.6, 0.6, 0.8]
    assert described.people["threshold"].tolist()[:4] == [0, 1, 0.5, 0.5]
    assert described.groups["mean_time"].to_dict() == pytest.approx(
        {"everyone": 2001.25, "ends": 2000, "rest": 2001 + 2 / 3}
    )
    assert described.people.loc["e"].isna().sum() == 4

    lagged = ej.describe(PATH, YEARS, lag=1)
    np.testing.assert_array_equal(lagged.people["threshold"], [np.nan, 0.5, 0, 0.5, np.nan])
    assert lagged.classes.iloc[:4, 2:].sum(axis=None) == pytest.approx(0.8)
    assert len(figure_of(lagged).axes[3].get_legend().get_texts()) == 5


def test_assumptions_play_no_part():
    assuming = PATH.replace(reliability=[0, 1, 0.3, 1, 1], bias=ej.Bias(0.1), resistivity=0.9)
    pd.testing.assert_frame_equal(
        ej.describe(assuming, YEARS).table, ej.describe(PATH, YEARS).table
    )


@settings(max_examples=10)
@given(st.integers(0, 10_000), st.integers(0, 2))
def test_exposure_on_ties_that_change_is_a_count_of_fractions(seed, lag):
    generator = np.random.default_rng(seed)
    ties = [(y, x) for y in range(6) for x in range(6) if (x + 2 * y) % 3 and x != y]
    first = generator.integers(1, 3, len(ties)) * (np.arange(len(ties)) % 2)
    times = np.r_[0, generator.choice([1, 2, 3, np.nan], 5)]
    scenario = ej.Scenario.from_edges(
        *zip(*ties, strict=True), people=6, seeds=[0], resistivity=0.5, first_step=first
    )
    exposure = ej.describe(scenario, times, steps=3, lag=lag).exposure
    for listener in range(6):
        for step in range(lag, 4):
            heard = [
                y for (y, x), at in zip(ties, first, strict=True) if x == listener and at <= step
            ]
            adopters = sum(times[speaker] <= step - lag for speaker in heard)
            wanted = Fraction(int(adopters), len(heard) or 1)
            assert exposure.loc[listener, step] == float(wanted)


def test_those_who_all_adopt_at_once_are_no_laggards():
    described = ej.describe(PATH, [0, 0, 0, None, None])
    assert described.people["adopter_class"].isna().all()
    assert len(figure_of(described).axes) == 4


@pytest.mark.parametrize(
    ("times", "options", "words"),
    [
        ([None] * 5, {}, "Nobody adopts"),
        ([0, 1, 2, 3, 99], {}, "99 for person 'e'.*If it is a code"),
        (ej.TakeUp(["a"]), {}, "needs the time of each adoption"),
        (YEARS, {"by": ["x", None, "x", "y", "y"]}, "by has no label for person 'b'"),
        (YEARS, {"by": ["everyone"] * 5}, "Rename it"),
        (YEARS, {"lag": -1}, "lag"),
    ],
)
def test_a_mistake_is_named(times, options, words):
    with pytest.raises(ej.InputError, match=words):
        ej.describe(PATH, times, **options)


@pytest.mark.slow
def test_the_command_keeps_rows_about_people_in_one_private_file(tmp_path):
    years = "year", "1990", "1991", "99", "1993"
    nodes = "\n".join(map(",".join, zip(NODES.replace("a,", "=ann,").split(), years, strict=True)))
    path = write_study(tmp_path, nodes=nodes, edges="source,target\n=ann,b\nb,c\nc,d\n")
    assert "--never" in invoke("describe", path, "--time", "year", exit_code=1).stderr

    out = tmp_path / "out"
    printed = invoke(
        "describe", path, "--time", "year", "--never", 99, "--by", "kind", "--out", out
    )
    assert "1,993" not in printed.stdout
    summary = json.loads((out / "description.json").read_text())
    assert [row["adopters"] for row in summary["groups"]] == [3, 2, 1]
    named = [file.name for file in out.iterdir() if b"=ann" in file.read_bytes()]
    assert named == ["people.private.csv"]
    assert pd.read_csv(out / named[0])["person"][0] == "'=ann"
    assert os.name != "posix" or (out / named[0]).stat().st_mode & 0o077 == 0


def test_the_thresholds_of_the_medical_innovation(root, data):
    folder = data / "medical_innovation"
    scenario = ej.load_study(root / "experiments/medical.toml", data=folder).scenario
    nodes = pd.read_csv(folder / "nodes.csv")
    with pytest.warns(ej.InputWarning, match="Everyone adopts"):
        described = ej.describe(
            scenario, nodes["adoption_time"].fillna(18).to_numpy(), by=nodes["community"].to_numpy()
        )
    published = [0.5660, 0.6304, 0.4931, 0.4365, 0.5926]
    assert described.groups["mean_threshold"].tolist() == pytest.approx(published, abs=5e-5)


@pytest.mark.filterwarnings("ignore::epijax.InputWarning")  # of repeated and unknown nominations
def test_the_classes_of_the_brazilian_farmers(root, data):
    folder = data / "brazilian_farmers"
    scenario = ej.load_study(root / "experiments/brazil.toml", data=folder).scenario
    times = pd.read_csv(folder / "survey.csv")["toa"].to_numpy()
    classes = ej.describe(scenario, times, never=20).classes
    published = [
        [6.21, 2.89, 0.58, 0.87],
        [6.94, 8.24, 3.61, 3.61],
        [4.91, 7.95, 6.79, 12.72],
        [1.16, 0.87, 1.73, 8.96],
    ]
    np.testing.assert_allclose(100 * classes.iloc[:4, 2:], published, atol=0.005)
