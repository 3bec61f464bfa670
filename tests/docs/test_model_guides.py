"""The tutorial and the guides to the model: their examples run, and do what the text says."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import epijax as ej
from tests.studies_on_disk import invoke
from tests.test_docs import blocks, execute


@pytest.mark.slow
def test_the_python_and_sweep_pages(root):
    pages = "python", "sweeps"
    names = execute(block for page in pages for block in blocks(root / f"docs/{page}.md", "python"))
    swept = names["grid"]["d_cost_d_bias.factor"][4, 1].item()
    assert names["slope"] == pytest.approx(swept, rel=0.2)
    assert names["run"].spend.sum() > names["fair_run"].spend.sum()
    assert (names["grid"]["cost"].diff("bias.factor") < 0).all()
    effect = names["effect"]
    assert effect["effect"].between(effect["shuffled_low"], effect["shuffled_high"]).all()


@pytest.mark.slow
def test_the_dynamics_page(root):
    names = execute(blocks(root / "docs/dynamics.md", "python"))
    assert (np.diff(names["swept"]["adoption"]) > 0).all()
    assert names["slope"] == pytest.approx(names["slopes"].gradient["dynamics.attention"], rel=0.3)


@pytest.mark.slow
def test_the_pages_on_mechanisms_and_networks(root):
    names = execute(blocks(root / "docs/mechanisms.md", "python"))
    assert names["effect"]["effect"].item() < 0 < names["slopes"].gradient["bias.factor"]
    lapses = names["lapses"]
    assert (np.diff(lapses["adoption"]) < 0).all()
    assert (lapses["ever_adopted"] - lapses["adoption"])[1:].min() > 0.01
    assert Path("contest.gif").stat().st_size > 10_000

    names = execute(blocks(root / "docs/networks.md", "python"))
    assert names["run"].waiting.tolist() == [0, 1, 5]
    biased, fair = names["swept"]["voice[minority]"].transpose().to_numpy()
    assert (np.diff(fair - biased) < 0).all()


@pytest.mark.slow
def test_the_page_on_describing(root):
    names = execute(blocks(root / "docs/describing.md", "python"))
    lagged, same_step = (
        names[name].groups["mean_threshold"] for name in ("by_village", "description")
    )
    assert len(lagged) > 10
    assert lagged["everyone"] < same_step["everyone"]


@pytest.mark.slow
def test_the_tutorial_and_the_page_on_reports(root):
    text = (root / "docs/tutorial.md").read_text(encoding="utf-8")
    names = {"__name__": "example"}
    for language, source in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "sh":
            invoke(*shlex.split(source)[1:])
        else:
            exec(source, names)
    assert names["biased"].final_adoption.mean() > names["fair"].final_adoption.mean()
    assert "The group “landless”" in Path("report.html").read_text(encoding="utf-8")
    assert Path("adoption.pdf").stat().st_size > 5000
    assert execute(blocks(root / "docs/reports.md", "python"))["right"].patches


@pytest.mark.slow
def test_the_recipes(root):
    names = execute(blocks(root / "docs/recipes.md", "python"))
    cars, fading = names["scenario"], names["fading"]
    plain = ej.sweep(cars, {}, rule=ej.Sampled(0.1), runs=64, steps=10)["adoption"].item()
    adoption_by_rate = names["by_rate"]["adoption"].values
    assert adoption_by_rate[0] == pytest.approx(plain)
    assert (np.diff(adoption_by_rate) > 0).all()

    everyone_has_adopted = names["adopters"] == 168
    assert everyone_has_adopted.idxmax().tolist() == [5, 6]

    class Watching:
        def init(self, scenario):
            return scenario.seeds

        def step(self, state, view):
            return 0.0, view.next_share

    run = ej.simulate(cars, policy=Watching(), rule=fading, steps=3)
    heard = fading.heard_share(run.rule_state, run.final_adoption, cars)
    np.testing.assert_allclose(run.policy_state, heard, atol=1e-6)
    assert np.abs(heard - cars.share(run.final_adoption)).max() > 0.05
