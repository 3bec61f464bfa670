import io
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image, ImageSequence

import epijax as ej
from epijax.dynamics import Rival, Threshold
from epijax.report.plot import _PANELS
from tests import released

NAMES = ["<script>", "=1+1", "[red]", r"$\x$", "_first"]


@pytest.fixture
def ax():
    return Figure().subplots()


def texts(ax):
    ax.figure.savefig(io.BytesIO(), format="svg")  # mathematics that does not parse would raise
    return [text.get_text() for text in ax.figure.findobj(Text)]


@pytest.fixture(scope="module")
def path():
    groups = {name: [place] for place, name in enumerate(NAMES)}
    scenario = ej.Scenario.from_networkx(
        nx.path_graph(6), seeds=[0], resistivity=0.5, groups=groups
    )
    return scenario, ej.simulate(scenario, steps=3)


def test_adoption_by_group(path, ax):
    assert ej.plot_adoption(*path, ax=ax) is ax
    assert [line.get_ydata().tolist() for line in ax.lines[1:3]] == [[0, 1, 1, 1], [0, 0, 1, 1]]
    assert set(NAMES) < set(texts(ax))


def test_deficits(path, ax):
    ej.plot_deficits(path[0], ax=ax)
    assert [line.get_xdata()[0] for line in ax.lines if line.get_marker() == "o"] == [0.5] * 5 + [0]
    assert {f"{name} (1)" for name in NAMES} < set(texts(ax))


def test_the_network_by_step(path, ax):
    ej.plot_network(*path, positions={person: (person, 0) for person in range(6)}, ax=ax)
    adopters = ax.collections[-1]
    assert adopters.get_offsets()[:, 0].tolist() == adopters.get_array().tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="each of the 6 people"):
        ej.plot_network(*path, positions=np.zeros((5, 2)))


def test_a_large_network_says_that_it_shows_a_part(path, ax, monkeypatch):
    monkeypatch.setattr("epijax.report.network_plots._MOST_DRAWN", 4)
    assert "(4 of 6 people)" in ej.plot_network(*path, ax=ax).get_title()


def test_a_run_of_other_people_is_refused(path, cars):
    for use in ej.plot_adoption, ej.plot_network, ej.people_table:
        with pytest.raises(ValueError, match="for these 168 people"):
            use(cars, path[1])


def test_a_map_puts_each_value_at_its_place(ax):
    coordinates = {NAMES[3]: [10.0, 1, 100], "graph": NAMES[:2]}
    swept = xr.DataArray(np.arange(6.0).reshape(3, 2), coordinates, name=NAMES[3])
    mesh = ej.plot(swept.to_dataset(name="cost"), ax=ax).collections[0]
    assert mesh.get_array().tolist() == [[2, 0, 4], [3, 1, 5]]
    assert ax.get_xscale() == "log"
    assert {*NAMES[:2], NAMES[3]} < set(texts(ax))


def test_replicates_are_averaged_and_further_dimensions_refused(ax):
    swept = xr.DataArray([[0, 2.0], [1, 5]], {"a": [0.0, 1], "replicate": [0, 1]}, name="cost")
    assert ej.plot(swept, ax=ax).lines[0].get_ydata().tolist() == [1, 3]
    with pytest.raises(ValueError, match="Keep one or two"):
        ej.plot(swept.expand_dims(b=[1, 2], c=[1, 2]), ax=ax)
    assert ej.plot(xr.Dataset({"cost": swept, "adoption": swept}), ax=ax).get_ylabel() == "cost"


def test_every_kind_of_result_has_a_plot():
    kinds = [getattr(module, name) for module in (ej, ej.audits) for name in module.__all__]
    results = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, ej.Result)]
    assert [kind for kind in results if kind not in _PANELS] == [ej.Result]


@pytest.mark.parametrize("name", released.read("v2", "objects"))
def test_a_stored_result_is_drawn_or_is_no_result(name, ax):
    stored = pickle.loads(released.read("v2", "objects")[name])
    if isinstance(stored, ej.Result | ej.Run | xr.Dataset | pd.DataFrame):
        ej.plot(stored, ax=ax)
        assert ax.has_data()
    else:
        with pytest.raises(ej.InputError, match="Cannot plot"):
            ej.plot(stored, ax=ax)


def test_a_jacobian_shows_each_derivative_under_its_metric(ax):
    jacobian = pickle.loads(released.read("v2", "objects")["sensitivities"])
    cells = [text.get_text() for text in ej.plot(jacobian, ax=ax).texts]
    assert [float(cell.split()[0]) for cell in cells] == pytest.approx(
        jacobian.table["derivative"].tolist(), rel=0.01
    )
    assert [label.get_text() for label in ax.get_xticklabels()] == list(jacobian)


def test_results_that_are_not_finite_are_counted(ax):
    swept = xr.DataArray([1, np.inf, 2], dims="replicate", name="completion_time")
    assert "1 of 3 results are not finite" in ej.plot(swept, ax=ax).get_title()


def test_the_table_of_people(path):
    table = ej.people_table(*path)
    assert table["adoption_step"].fillna(-1).tolist() == [0, 1, 2, 3, -1, -1]
    assert table["group:[red]"].tolist() == [person == 2 for person in range(6)]


def test_an_animation_shows_each_step_of_both_runs_and_saves_as_a_gif(tmp_path):
    line = ej.Scenario.from_networkx(nx.path_graph(5), seeds=[0], resistivity=0.5)
    contest = ej.simulate(line, rule=ej.Exact(Rival(Threshold(), seeds=[4])), steps=2)
    animation = ej.animate(line, contest, fair=ej.simulate(line, steps=2), steps_per_second=4)
    animation.save(tmp_path / "run.gif")
    assert [path.name for path in tmp_path.iterdir()] == ["run.gif"]
    with Image.open(tmp_path / "run.gif") as gif:
        assert gif.info["duration"] == 250
        frames = [np.asarray(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(gif)]
    blue, orange = (
        [(np.abs(frame - colour).max(axis=2) < 12).sum() for frame in frames]
        for colour in ([0, 114, 178], [213, 94, 0])
    )
    assert blue[0] < blue[1] < blue[2]
    assert orange[0] < orange[1] == pytest.approx(orange[2], rel=0.1)
    with pytest.raises(ej.InputError, match="fair has 3 steps, and run 2"):
        ej.animate(line, contest, fair=ej.simulate(line, steps=3))
