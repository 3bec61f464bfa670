"""What a fit and its page say, and what they keep to themselves."""

import html
import json
import os
import re
import shlex
import shutil
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import epijax as ej
from epijax.io.privacy import LEFT_OUT, without_ids, without_quotations
from epijax.report.wording import name_in_words, plain, span_in_words
from epijax.studies.calibration.take_up import publishable
from tests import released
from tests.studies_on_disk import NODES, invoke, write_study

pytestmark = pytest.mark.filterwarnings("ignore::epijax.errors.InputWarning")
STUDY = """
steps = 20
[network]
edges = "edges.csv"
nodes = "nodes.csv"
direction = "undirected"
unknown_ids = "drop"
[people]
seeds = ["secret0"]
resistivity = 0.5
[groups]
landless = "landless"
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A fit and its page, for a survey in which every id, and an age, can be searched for."""
    folder = tmp_path_factory.mktemp("survey")
    (tables := folder / "tables").mkdir()
    people, survey = ej.datasets.village_survey()
    ends = pd.DataFrame({"source": people.speakers, "target": people.listeners})
    ties = "secret" + ends.query("source < target < 400").astype(str)
    faulty = "secret3,secret3\nsecret4,secret_stranger\n"
    (tables / "edges.csv").write_text(ties.to_csv(index=False) + faulty)
    nodes = survey[:400].assign(
        id=[f"secret{person}" for person in range(400)],
        year=survey["adoption_step"] + 1960,
        landless=np.asarray(people.members("landless"), int)[:400],
        village=survey["village"].astype(str).mask(survey.index == 7, "secret_hermitage"),
        age=survey["age"].mask(survey.index == 7, 43.21987),
    )
    nodes.to_csv(tables / "nodes.csv", index=False)
    (folder / "study.toml").write_text(STUDY)

    flags = "--time=year --community=village --covariate=age --placebos=0 --resamples=4 --starts=2"
    flags += " --set=responsiveness=-0.25"
    seeds = '--set=people.seeds={ column = "year", max = 1960, missing = "outside" }'
    study = folder / "study.toml", "--data", tables
    invoke("calibrate", *study, *flags.split(), seeds, "--out", folder / "out")
    fitted = "--fitted", folder / "out/calibration.json"
    invoke("report", *study, *fitted, "--budget=2", "--out", folder / "out")
    return folder


def text_of(page):
    return html.unescape(re.sub(r'src="data:[^"]*"', "", page.read_text(encoding="utf-8")))


@pytest.mark.slow
@pytest.mark.optimised
class TestAFitAndItsPage:
    def test_only_private_files_say_anything_about_a_person(self, folder):
        for file in (folder / "out").iterdir():
            content = text_of(file).encode() if file.suffix == ".html" else file.read_bytes()
            is_private = ".private." in file.name
            assert (b"secret" in content or b"43.21987" in content) == is_private, file.name
            assert not is_private or os.name != "posix" or file.stat().st_mode & 0o077 == 0
        assert "Dropped 1 of" in text_of(folder / "out/report.html").partition("Appendix")[2]

    def test_the_page_is_in_words_and_years(self, folder):
        body = text_of(folder / "out/report.html").partition("To repeat")[0].partition("<h1>")[2]
        assert not re.findall(r"bias\.factor|\binf\b|\bnan\b|polished|\de-\d|welfare", body)
        assert "had adopted by 1969" in body
        assert "change in the threshold per unit of age" in body

    def test_an_interval_from_too_few_refits_is_among_the_cautions(self, folder):
        page = text_of(folder / "out/report.html")
        cautions = page.partition(">Cautions<")[2].partition(">Methods<")[0]
        assert "rests on only 4 refits" in cautions

    def test_later_commands_have_the_fits_seeds_and_steps(self, folder):
        flags = "--data", folder / "tables", "--fitted", folder / "out/calibration.json", "--json"
        planned = invoke("plan", folder / "study.toml", *flags, "--budget=1", "--method=equal")
        summary = json.loads(planned.stdout)
        assert (summary["steps"], summary["settings"]["people"]["responsiveness"]) == (9, -0.25)

    def test_the_commands_work_as_printed(self, folder, tmp_path, monkeypatch):
        monkeypatch.chdir(shutil.copytree(folder / "tables", tmp_path / "copy"))
        shutil.copy(folder / "study.toml", ".")
        first = text_of(folder / "out/report.html")
        for command in re.search("<pre>(epijax .*?)</pre>", first, re.DOTALL)[1].splitlines():
            invoke(*shlex.split(command)[1:])
        assert text_of(tmp_path / "copy/repeated/report.html") == first


def test_settings_lose_every_list_of_people_and_nothing_else(tmp_path):
    names = "name", "Ann", "Bo", "Cy", "Di"
    nodes = "\n".join(map(",".join, zip(NODES.split(), names, strict=True)))
    study = ej.load_study(write_study(tmp_path, nodes=nodes))
    selector = {"column": "kind", "values": ["x"]}
    settings = {
        "network": {"target": ["friend1", "friend2"], "where": [selector]},
        "people": {"seeds": ["a"], "where": [selector, {"column": "Name", "values": ["Bo"]}]},
        "groups": {"seeds": [1, 2], "old": "is_old", "as set by a flag": {"values": ["a"]}},
        "dynamics": {"level": [-3, -2], "inner": {"informed": ["c"]}},
    }
    assert without_ids(settings, study) == {
        "network": settings["network"],
        "people": {"seeds": LEFT_OUT, "where": [selector, {"column": "Name", "values": LEFT_OUT}]},
        "groups": {"seeds": LEFT_OUT, "old": "is_old", "as set by a flag": {"values": LEFT_OUT}},
        "dynamics": {"level": [-3, -2], "inner": {"informed": LEFT_OUT}},
    }


@pytest.mark.parametrize(
    ("groups", "communities", "published"),
    [
        ([30, 30], [10, 20, 30], "everyone g0 g1 c0 c1 c2"),
        ([1, 59], [1, 20, 39], "everyone c2"),
        ([30, 30], [4, 6, 20, 30], "everyone g0 g1 c2 c3"),
    ],
)
def test_no_published_curves_give_a_few_people_away(groups, communities, published):
    rows = [("everyone", "everyone", 60)]
    rows += [("group", f"g{place}", size) for place, size in enumerate(groups)]
    rows += [("community", f"c{place}", size) for place, size in enumerate(communities)]
    table = pd.DataFrame(rows, columns=["kind", "name", "people"]).assign(held_out=False)
    assert publishable(table)["name"].tolist() == published.split()


@pytest.mark.parametrize("label", ["ann", "O'Neil", 'the "boss"', "both ' and \"", "a\\"])
def test_a_warning_loses_any_id(label):
    message = f"The seed's tie {(label, 'bo')!r} in column 'friend' is the people's last."
    wanted = "The seed's tie (…, …) in column 'friend' is the people's last."
    assert without_quotations(message, {"friend"}) == wanted
    assert without_quotations("Ignored 'policy.margin'.", {"policy", "margin"}).count("'") == 2


def test_numbers_and_names_in_words():
    numbers = 9.342e-07, 0.0123456, 12345.6, 0.0, 100.0
    assert [*map(plain, numbers)] == ["about 0", "0.0123", "12,346", "0", "100"]
    assert span_in_words(0, np.inf, least=0) == "any value"
    assert span_in_words(0, np.inf) == "0 or more"
    assert name_in_words("bias.factor[a.b]") == "bias factor (a.b)"
    assert name_in_words("threshold.job=7") == "change in the threshold where job is 7"


def test_a_fit_needs_its_own_private_file(tmp_path):
    fit = released.fitted_with_levels()
    ej.save_calibration(fit, tmp_path / "fit.json")
    ej.save_calibration(released.fitted(), tmp_path / "other.json")
    private = tmp_path / "fit.private.json"
    with pytest.raises(ej.InputError, match="is a fit's private file"):
        ej.load_calibration(private, fit.scenario)
    (tmp_path / "other.private.json").replace(private)
    with pytest.raises(ej.InputError, match="that of another fit"):
        ej.load_calibration(tmp_path / "fit.json", fit.scenario)
    with pytest.raises(ej.InputError, match=r"other\.private\.json.*Keep it beside the fit"):
        ej.load_calibration(tmp_path / "other.json", fit.scenario)
    (tmp_path / "fit.json").unlink()
    with pytest.raises(ej.InputError, match=r"fit\.private\.json exists"):
        ej.save_calibration(fit, tmp_path / "fit.json")


@pytest.mark.slow
@pytest.mark.parametrize("resamples", [0, 3])
def test_the_range_of_an_effect_covers_every_factor_that_the_data_allow(resamples):
    fit = replace(released.fitted(), resamples=resamples)
    assert fit.interval["bias.factor"] == (0, np.inf)
    options = {"metrics": "voice[[red]]", "steps": fit.steps}
    voices = ej.sweep(fit.scenario, {"bias.factor": [0.011, 0.3, 1, 4, 99]}, runs=2, **options)
    effects = (voices["voice[[red]]"] - voices["voice[[red]]"][2]).to_numpy()
    for table in (
        fit.effect_of_bias(resamples=resamples, **options),
        ej.effect_of_bias(fit, shuffles=0, **options),
    ):
        ends = table[["low", "high"]].iloc[0]
        assert ends["low"] < effects.min() < -0.1 < 0.1 < effects.max() < ends["high"]
        np.testing.assert_allclose(ends, [effects.min(), effects.max()], atol=0.01)


@pytest.mark.slow
def test_the_range_holds_an_effect_that_is_least_between_the_ends():
    def squared_bias(scenario, run):
        return jnp.log(scenario.tie_credibility()).var()

    row = released.fitted().effect_of_bias(squared_bias, resamples=0).iloc[0]
    assert row["low"] == pytest.approx(0, abs=1e-6)
    assert row["high"] > 1


@pytest.mark.slow
def test_without_influence_no_effect_is_stated_and_the_placebos_do_not_pass(tmp_path):
    fit = released.fitted_with_levels()
    assert fit.models["p_value"]["no influence"] > 0.05
    for table in fit.effect_of_bias(resamples=0), ej.effect_of_bias(fit, "adoption", shuffles=0):
        assert table["biased"].item() > 0
        assert table[["fair", "effect", "low", "high"]].isna().all(axis=None)

    saved = json.loads((released.SAMPLES / "v2/calibration.json").read_text())
    saved["checks"][-1] |= {"p_value": 0.4, "passed": True}  # as that release could say
    (tmp_path / "fit.json").write_text(json.dumps(saved))
    assert not ej.load_calibration(tmp_path / "fit.json", fit.scenario).checks["passed"]["placebo"]
