"""Every table and Series, shuffled: each value reaches its own person, or the call is refused."""

from contextlib import suppress

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import epijax as ej
from epijax.base.checks import POSITIVE
from epijax.model.parameters import set_parameters
from epijax.model.scenario import named_people
from epijax.model.setup import make_setup
from epijax.planning.quotas import seed_quotas
from epijax.studies.calibration.survey import check_survey
from epijax.studies.sweeps.designs import RESISTIVITY, _axis_of

PEOPLE = 6
IDS = {"from 0": range(PEOPLE), "from 1": range(1, PEOPLE + 1), "text": list("abcdef")}
orders = st.permutations(range(PEOPLE))
# Once a table's rows are sorted, its index is kept, made afresh or set to the ids.
INDEXES = {
    "kept": lambda table: table,
    "afresh": lambda table: table.reset_index(drop=True),
    "from 1": lambda table: table.set_axis(range(1, len(table) + 1)),
    "ids": lambda table: table.set_index("id", drop=False),
    "unnamed ids": lambda table: table.set_axis(table["id"].tolist()),
}


def people_table(ids, first_order, order, index):
    rank = np.arange(PEOPLE)
    table = pd.DataFrame({"id": list(ids), "x": (rank + 1) / 8, "flag": rank < 2, "rank": rank})
    table = table.assign(home=list("uuvvww"), step=[0, 0, 1, 2, 3, np.nan])
    table = table.iloc[first_order].reset_index(drop=True)
    return INDEXES[index](table.iloc[order])


def ring(ids):
    return pd.DataFrame({"source": list(ids), "target": [*ids[1:], ids[0]]})


def as_objects(column):
    return column.astype(object) if isinstance(column, pd.Series) else column


def of_scenario(scenario, column):
    """What each argument with a value per person comes to, in node order."""
    options = {"steps": None, "start": None, "held_out": None}
    people = named_people(scenario)

    def survey():
        found = check_survey(
            scenario,
            column("step"),
            covariates={"x": column("x")},
            communities=column("home"),
            **options,
        )
        return np.c_[
            found.times, found.covariates["x"], np.array(found.communities)[found.community]
        ]

    def quotas():
        counts = {"u": 0, "v": 1, "w": 2}
        found = seed_quotas(people, np.asarray(scenario.seeds) == 1, counts, column("home"))
        return found.marks[found.community]

    return {
        "replace": lambda: scenario.replace(reliability=column("x")).reliability,
        "groups": lambda: scenario.replace(groups={"g": column("flag")}).members("g"),
        "objects": lambda: scenario.replace(seeds=as_objects(column("flag"))).seeds,
        "a sweep": lambda: _axis_of(make_setup(scenario, None, None), RESISTIVITY, [column("x")]),
        "paths": lambda: set_parameters(scenario, {"resistivity": column("x")})[0].resistivity,
        "prices": lambda: people.exact_values("price", column("x"), POSITIVE),
        "a fit": survey,
        "quotas": quotas,
    }


@settings(max_examples=60)
@given(st.sampled_from(list(IDS)), orders, orders, st.sampled_from(list(INDEXES)), orders)
def test_the_columns_of_a_table_of_people(kind, first_order, order, index, later_order):
    nodes = people_table(IDS[kind], first_order, order, index)
    edges = ring(IDS[kind]).iloc[later_order]
    options = {"nodes": nodes, "direction": "undirected", "seeds": "flag", "resistivity": "x"}
    scenario = ej.Scenario.from_pandas(edges, **options)
    wanted = of_scenario(scenario, lambda name: nodes[name].to_numpy())
    for column in nodes.get, lambda name: nodes[name].iloc[later_order]:
        with suppress(ej.InputError):
            built = ej.Scenario.from_pandas(
                edges, **options | {"resistivity": column("x"), "seeds": column("flag")}
            )
            assert built.resistivity.tolist() == nodes["x"].tolist()
            assert built.seeds.tolist() == nodes["flag"].tolist()
        for name, call in of_scenario(scenario, column).items():
            with suppress(ej.InputError):
                np.testing.assert_array_equal(call(), wanted[name](), name)


@given(orders, orders)
def test_a_named_index_is_never_refused(order, later_order):
    nodes = people_table(IDS["from 0"], order, order, "afresh")
    values = nodes.set_index("id")["x"].iloc[later_order]
    graph = nx.empty_graph(nodes["id"])
    for given_values in values, values.to_dict(), xr.DataArray(values):
        scenario = ej.Scenario.from_networkx(graph, seeds=[], resistivity=given_values)
        assert scenario.resistivity.tolist() == nodes["x"].tolist()


def test_two_readings_are_both_named():
    nodes = people_table(IDS["from 0"], [3, 1, 2, 0, 4, 5], [*range(PEOPLE)], "kept")
    options = {"nodes": nodes, "direction": "undirected", "seeds": [], "resistivity": nodes["x"]}
    with pytest.raises(ej.InputError, match=r"labels, which gives 0.125 for person 3.*gives 0.5\."):
        ej.Scenario.from_pandas(ring(IDS["from 0"]), **options)
    named = nodes.assign(id=IDS["text"])
    options |= {"nodes": named, "resistivity": named["x"] / 2}
    scenario = ej.Scenario.from_pandas(ring(IDS["text"]), **options)
    assert scenario.resistivity.tolist() == (nodes["x"] / 2).tolist()
    other = named.sort_values("x", ignore_index=True)
    with pytest.raises(ej.InputError, match="names 0, who is not in the network"):
        ej.Scenario.from_pandas(ring(IDS["text"]), **options | {"resistivity": other["x"]})


@given(orders, orders, st.booleans())
def test_the_columns_of_a_table_of_ties(order, later_order, is_afresh):
    table = ring(IDS["from 0"]).assign(weight=np.arange(1.0, 7), kin=[1, 0] * 3).iloc[order]
    table = table.reset_index(drop=is_afresh)
    other = table.iloc[later_order]
    options = {"people": PEOPLE, "seeds": [], "resistivity": 0.5}
    for more in (
        {"weight": other["weight"]},
        {"relations": {"kin": other["kin"], "work": 1 - other["kin"]}},
    ):
        with suppress(ej.InputError):
            scenario = ej.Scenario.from_edges(table["source"], table["target"], **more, **options)
            assert list(later_order) == list(range(PEOPLE)), "a shuffled column was taken in order"
            assert scenario.speakers.tolist() == table["source"].tolist()


@given(orders, orders)
def test_both_axes_of_a_matrix(rows, columns):
    matrix = pd.DataFrame(np.arange(36.0).reshape(6, 6) * (1 - np.eye(6)))
    shuffled = matrix.iloc[rows, columns].rename(columns=str)
    options = {"direction": "speaker-listener", "seeds": [], "resistivity": 0.5, "weighted": True}
    scenario = ej.Scenario.from_adjacency(shuffled, **options)
    labels = np.array(scenario.labels)
    wanted = matrix.to_numpy()[labels[scenario.speakers], labels[scenario.listeners]]
    assert scenario.weight.tolist() == wanted.tolist()


def audited(history, scores, groups, labels):
    options = {"inertia": 1, "unit": 1, "aggregate_unit": 9, "checks": False, "min_count": 1}
    found = ej.audits.effort(history, scores, groups, y_true=labels, **options)
    return found.individual_fairness, *found.accuracy.sort_index()["accuracy"]


def gap_of(features, group, decision):
    """The observed gap, from a search of one step."""
    models = {
        "observed_model": lambda x, s: expit(np.ravel(x) + (s == "u")),
        "outcome_model": lambda x, s, h: 0.5 * h,
    }
    fit = ej.audits.disparities(
        features, group, decision, decision, group_one="u", starts=1, iterations=1, **models
    )
    return fit.observed_gap, fit.checked_gap - fit.residual_gap, fit.standard_error


@settings(max_examples=25)
@given(st.sampled_from(list(IDS)), orders, st.sampled_from(list(INDEXES)), orders, st.booleans())
def test_both_audits(kind, order, index, later_order, is_array):
    table = people_table(IDS[kind], order, order, index)
    history = pd.concat(
        [table["x"], table["x"] * 2, table["rank"] ** 2 / 9], axis=1, keys=[1, 2, 3]
    )
    other = table.iloc[later_order]
    for audit, first, names in (
        (audited, history, ["x", "home", "flag"]),
        (gap_of, table[["x"]], ["home", "flag"]),
    ):
        wanted = audit(first.to_numpy(), *(table[name].to_numpy() for name in names))
        with suppress(ej.InputError):
            shuffled = table[names[0]], *(other[name] for name in names[1:])
            assert audit(first.to_numpy() if is_array else first, *shuffled) == pytest.approx(
                wanted
            )


PATH = {"people": 3, "seeds": [0], "resistivity": 0.5}
MASKED = np.ma.masked_equal([0.5, 0.25, 1], 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda s: s.replace(resistivity=MASKED),
        lambda s: s.replace(seeds=np.ma.array([True, False, True], mask=[0, 0, 1])),
        lambda s: s.replace(seeds=np.ma.masked_equal([0, 2], 2)),
        lambda s: s.replace(weight=MASKED[1:]),
        lambda s: ej.Scenario.from_edges(np.ma.masked_equal([0, 1], 1), [1, 2], **PATH),
        lambda s: ej.Scenario.from_edges(
            [0, 1], [1, 2], wave=np.ma.masked_equal([1, 2], 2), **PATH
        ),
        lambda s: ej.Scenario.from_adjacency(
            [MASKED] * 3, direction="undirected", seeds=[], resistivity=1
        ),
        lambda s: ej.sweep(s, {"resistivity": np.ma.stack([MASKED, MASKED])}),
        lambda s: ej.audits.disparities(MASKED, [0, 1, 0], [0, 1, 0], [0, 1, 0]),
        lambda s: ej.audits.disparities([1, 2, 3], np.ma.masked_equal([0, 1, 2], 2), [0, 1, 0]),
    ],
)
def test_a_masked_entry_is_never_used(call):
    with pytest.raises(ej.InputError, match=r"masked|missing|no wave|None"):
        call(ej.Scenario.from_edges([0, 1], [1, 2], **PATH))


def test_a_negative_sign_is_no_tie_in_python_either():
    edges = pd.DataFrame(
        {"source": [0, 1, 2], "target": [1, 2, 0], "sign": [1, -1, 1], "w": [2, 3, 4]}
    )
    graph = nx.from_pandas_edgelist(edges, edge_attr=True, create_using=nx.DiGraph)
    options = {"seeds": [], "resistivity": 0.5, "weight": "w"}
    with pytest.warns(ej.InputWarning, match=r"Left out 1 tie.*\(1, 2\)"):
        scenarios = (
            ej.Scenario.from_pandas(edges, direction="speaker-listener", **options),
            ej.Scenario.from_networkx(graph, **options),
        )
    assert [scenario.weight.tolist() for scenario in scenarios] == [[2, 4]] * 2
    with pytest.raises(ej.InputError, match=r"weight of \(1, 2\) is -1"):
        ej.Scenario.from_pandas(
            edges.rename(columns={"sign": "weight"}),
            direction="undirected",
            seeds=[],
            resistivity=1,
        )


def test_a_mapping_of_groups_follows_the_index_of_the_decisions():
    generator = np.random.default_rng(0)
    index, features = generator.permutation(40), generator.normal(size=(40, 1))
    decision = pd.Series(np.arange(40) % 2, index)
    group = decision.map({0: "u", 1: "v"})
    by_label = gap_of(features, group.to_dict(), decision)
    np.testing.assert_allclose(by_label, gap_of(features, group, decision))
