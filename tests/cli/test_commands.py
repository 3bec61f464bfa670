import json
from pathlib import Path

import matplotlib.image
import pandas as pd
import pytest

import epijax as ej
from tests.studies_on_disk import EDGES, NODES, STUDY, invoke, shape, write_study


def test_version_1_of_each_format_still_holds(root, tmp_path):
    sample = root / "tests/samples/v1"
    printed = invoke("run", sample / "study.toml", "--json", "--out", tmp_path / "out").stdout
    summary, stored = json.loads(printed), json.loads((sample / "summary.json").read_text())
    assert printed == (tmp_path / "out/summary.json").read_text()
    assert shape(summary) == shape(stored)
    assert [summary[key] for key in ("people", "ties", "adoption")] == [4, 8, 1]
    assert summary["cost"] == pytest.approx(1.377563)
    assert summary["with_policy"]["cost"]["fair"] == pytest.approx(1.134508)
    assert summary["no_policy"]["completion_time"]["biased"] is None

    people = pd.read_csv(tmp_path / "out/people.csv")
    pd.testing.assert_frame_equal(people, pd.read_csv(sample / "people.csv"), rtol=1e-5)
    assert people["adoption_step_with_policy_biased"].tolist() == [0, 6, 6, 7]
    assert matplotlib.image.imread(tmp_path / "out/adoption.png").std() > 0


@pytest.mark.slow
def test_the_demo_reports_and_tunes(tmp_path):
    screen = invoke("demo", "--out", tmp_path, "--set", "shuffles=20").stdout
    summary = json.loads((tmp_path / "summary.json").read_text())
    cost, tuning = summary["with_policy"]["cost"], summary["tuning"]
    assert 1.07 < cost["biased"] / cost["fair"] < 1.14
    assert tuning["after"]["waiting_gap"] < tuning["before"]["waiting_gap"] / 2
    assert len(screen.splitlines()) <= 32
    assert max(map(len, screen.splitlines())) <= 80
    text, adoption = " ".join(screen.split()), summary["no_policy"]["adoption"]
    assert f"{adoption['biased']:.1%} of the 168 people" in text
    assert f"lowers adoption by {-100 * adoption['effect']:.1f} points" in text
    assert (
        f"would cost {cost['fair']:.4g}, so the prejudice adds {cost['effect'] / cost['fair']:.1%}"
        in text
    )
    for words in "synthetic", "Tuned", "--table":
        assert words in text


def test_the_figure_is_saved_beside_the_study_and_replaces_nothing(tmp_path):
    path, mine = write_study(tmp_path), tmp_path / "study-adoption.png"
    mine.write_text("mine")
    for _ in range(2):
        screen = invoke("run", path, "--table").stdout
    assert sorted(file.name for file in tmp_path.glob("*.png")) == [
        "study-adoption-2.png",
        mine.name,
    ]
    assert (mine.read_text(), "study-adoption-2.png" in screen) == ("mine", True)
    assert "voice %" in screen
    assert max(len(line) for line in screen.splitlines() if str(tmp_path) not in line) <= 80


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["policy.kind=none"], "Change in adoption"),
        (["groups={}"], "no groups"),
        (["network.credibility=strength"], "given per tie"),
        (["seeds=[]"], "from a seed to 4 people"),
    ],
)
@pytest.mark.slow
def test_unusual_studies_still_report(tmp_path, settings, words):
    flags = [part for setting in settings for part in ("--set", setting)]
    screen = invoke(
        "run", write_study(tmp_path), "--out", tmp_path / "out", "--table", *flags
    ).stdout
    assert words in " ".join(screen.split())
    assert "nan" not in screen


def test_users_text_stays_text(tmp_path):
    name = r"[red]$\\bad{$\u001b"
    path = write_study(
        tmp_path,
        STUDY.replace("minority", f'"{name}"'),
        NODES.replace("\na,", "\n=1+1,"),
        EDGES.replace("\na,", "\n=1+1,"),
    )
    screen = invoke("run", path, "--out", tmp_path / "out").stdout
    assert r"[red]$\bad{$\x1b" in screen
    assert "\x1b" not in screen
    assert pd.read_csv(tmp_path / "out/people.csv")["id"][0] == "'=1+1"


def test_results_are_overwritten_only_on_request(tmp_path):
    path, earlier = write_study(tmp_path), tmp_path / "summary.json"
    earlier.write_text("mine")
    assert "--overwrite" in invoke("run", path, "--out", tmp_path, exit_code=1).stderr
    assert "is a file" in invoke("run", path, "--out", earlier / "below", exit_code=1).stderr
    assert earlier.read_text() == "mine"
    invoke("run", path, "--out", tmp_path, "--overwrite")
    assert json.loads(earlier.read_text())["versions"]["epijax"] == ej.__version__


def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    path, write = write_study(tmp_path), Path.write_bytes
    before = set(tmp_path.iterdir())

    def fill_disk(file, content):
        if file.suffix == ".png":
            raise OSError(28, "No space left on device")
        return write(file, content)

    monkeypatch.setattr(Path, "write_bytes", fill_disk)
    result = invoke("run", path, "--out", tmp_path / "out", exit_code=1)
    assert (result.stdout, set(tmp_path.iterdir())) == ("", before)
    assert "No space left" in result.stderr


@pytest.mark.parametrize(
    ("study", "folder", "settings", "expected"),
    [
        ("villages", "microfinance_villages", ["--set=people.where.min=0"], [9598, 88734, 273]),
        ("korea", "korean_family_planning", [], [1047, 4999, 69]),
    ],
)
@pytest.mark.slow
def test_real_networks(root, data, study, folder, settings, expected):
    path = root / f"experiments/{study}.toml"
    result = invoke("run", path, "--data", data / folder, "--json", "--set=shuffles=3", *settings)
    summary = json.loads(result.stdout)
    assert [summary[key] for key in ("people", "ties", "seeds")] == expected
    assert summary["adoption"] == pytest.approx(1 - summary["unreachable"] / summary["people"])
