"""Relations, and ties that change."""

import jax
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import epijax as ej

PEOPLE = {"seeds": ["a"], "resistivity": 0.5}
LABELS = ["a", "b", "c"]
TIES = pd.DataFrame(
    [
        ("a", "b", "advice", 1, 2.0),
        ("a", "b", "kin", 1, 1.0),
        ("a", "b", "advice", 3, 2.0),
        ("c", "b", "kin", 2, 4.0),
        ("c", "b", "kin", 3, 4.0),
    ],
    columns=["source", "target", "kind", "wave", "strength"],
)
# What b hears from a and from c at steps 0 to 3, if kin has the weight 0.5.
HEARD = [[2.5, 0], [0, 2], [2, 2], [2, 2]]


def heard(scenario):
    scenario = scenario.replace(relation_weights={"kin": 0.5})
    speakers = np.eye(3)[[scenario.labels.index(name) for name in "ac"]]
    listener = scenario.labels.index("b")
    return [
        [scenario.at_step(step).weighted_count(speaker)[listener] for speaker in speakers]
        for step in range(4)
    ]


def matrix(kind, wave):
    rows = TIES[(TIES["kind"] == kind) & (TIES["wave"] == wave)]
    graph = nx.from_pandas_edgelist(rows, edge_attr=True, create_using=nx.DiGraph)
    graph.add_nodes_from(LABELS)
    return nx.to_pandas_adjacency(graph, weight="strength")  # each in another order of people


def from_edges(**changes):
    ends = (TIES[end].map(LABELS.index) for end in ("source", "target"))
    options = {"weight": TIES["strength"], "relations": TIES["kind"], "wave": TIES["wave"]}
    return ej.Scenario.from_edges(*ends, people=3, labels=LABELS, **PEOPLE, **options | changes)


BY_NAME = {"relations": "kind", "weight": "strength", **PEOPLE}
STEPS = {"first_step": [None, 0, 2, 1, 2], "last_step": [0, 0, np.inf, 1, None]}
BUILDERS = {
    "kinds": from_edges,
    "masks": lambda: from_edges(relations={k: TIES["kind"] == k for k in ("advice", "kin")}),
    "steps": lambda: from_edges(wave=None, **STEPS),
    "named waves": lambda: from_edges(
        wave=TIES["wave"].map({1: "z", 2: "y", 3: "x"}), wave_starts={"x": 2, "y": 1, "z": 0}
    ),
    "table": lambda: ej.Scenario.from_pandas(
        TIES.assign(wave=1990.0 + TIES["wave"]), direction="undirected", wave="wave", **BY_NAME
    ),
    "table of flags": lambda: ej.Scenario.from_pandas(
        TIES.join(pd.get_dummies(TIES["kind"])).assign(**STEPS),
        direction="speaker-listener",
        first_step="first_step",
        last_step="last_step",
        **BY_NAME | {"relations": ["advice", "kin"]},
    ),
    "multigraph": lambda: ej.Scenario.from_networkx(
        nx.from_pandas_edgelist(TIES, edge_attr=True, create_using=nx.MultiDiGraph),
        wave="wave",
        **BY_NAME,
    ),
    "matrices": lambda: ej.Scenario.from_adjacency(
        {kind: [matrix(kind, wave) for wave in (1, 2, 3)] for kind in ("advice", "kin")},
        direction="speaker-listener",
        weighted=True,
        **PEOPLE,
    ),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_every_constructor_gives_the_same_ties(name):
    scenario = BUILDERS[name]()
    assert scenario.relations == ("advice", "kin")
    np.testing.assert_allclose(heard(scenario), HEARD)


ROWS = st.tuples(*(st.integers(0, most) for most in (1, 1, 4, 3)))


@settings(max_examples=25)
@given(st.lists(ROWS, min_size=1, max_size=8))
@pytest.mark.filterwarnings("ignore:Counted .* repeated tie")
def test_a_tie_counts_once_in_each_relation_at_each_step(rows):
    speakers, relations, first, lengths = np.transpose(rows)
    scenario = ej.Scenario.from_edges(
        speakers,
        np.full(len(rows), 2),
        people=3,
        seeds=[],
        resistivity=0.5,
        relations={"x": relations == 0, "y": relations == 1},
        first_step=first,
        last_step=first + lengths,
    )
    spells = scenario.spells.rows()
    listed = [
        (int(scenario.speakers[tie]), relation, step)
        for tie, relation, _, first_step, last_step in zip(*spells, strict=True)
        for step in range(first_step, last_step + 1)
    ]
    wanted = {(y, kind, start + later) for y, kind, start, n in rows for later in range(n + 1)}
    assert sorted(listed) == sorted(wanted)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"relations": ["advice", "", "kin", "kin", "kin"]}, "in no relation.*'a' -> 'b'"),
        ({"relations": ["advice", "Kin", "kin", "kin", "kin"]}, "'Kin' and 'kin' differ only"),
        ({"relations": ["advice, kin"] * 5}, "may be one relation or several"),
        ({"relations": {"kin": [1, 1]}}, r"relations\['kin'\] must be a plain mask"),
        ({"relations": None}, "'a' -> 'b' repeats 'a' -> 'b' with another weight"),
        ({"credibility": [1, 0.5, 1, 1, 1]}, "with another credibility"),
        ({"wave": [1, 1, 5, 2, 5]}, "waves are '1', '2', '5'.*wave_starts"),
        ({"wave": [1, 1, None, 2, 3]}, "'a' -> 'b' has no wave"),
        ({"wave_starts": {1: 0, 2: 3}}, "lacks the wave '3'"),
        ({"wave_starts": {1: 0, 2: 3, 3: 3}}, "two waves the same step"),
        ({"first_step": 1}, "Leave out first_step"),
        (
            {"wave": None, "first_step": [0, 0, 2, 5, 2], "last_step": [0, 0, 3, 1, 3]},
            "'c' -> 'b' ends before it starts: its first_step is 5, and its last_step 1",
        ),
        ({"wave": None, "first_step": 0.5}, "first_step is 0.5 for 'a' -> 'b'"),
        ({"wave": None, "last_step": -1}, "last_step is -1"),
    ],
)
def test_a_mistake_is_named(changes, words):
    with pytest.raises(ej.InputError, match=words):
        from_edges(**changes)


@pytest.mark.parametrize("name", ["first_step", "last_step"])
def test_years_in_place_of_steps_are_refused_even_beside_blanks(name):
    years = (1990.0 + TIES["wave"]).where(TIES.index > 0)
    with pytest.raises(ej.InputError, match=f"{name} holds years, such as 199"):
        from_edges(wave=None, **{name: years})


def test_steps_that_no_usual_run_reaches_get_a_warning():
    with pytest.warns(ej.InputWarning, match="start at step 45,001 or later"):
        from_edges(wave=None, first_step=45_000 + TIES["wave"], last_step=45_000 + TIES["wave"])


def test_a_relations_weight_is_a_parameter():
    scenario = from_edges()
    changed = ej.set_parameters(scenario, {"weight[kin]": 0.25})[0]
    assert ej.get_parameter(changed, "weight[kin]") == 0.25
    assert ej.get_parameter(changed, "relation_weights").tolist() == [1, 0.25]
    for path, value, words in [
        ("weight[kinn]", 1, "no relation 'kinn'.*Did you mean 'kin'"),
        ("weight[kin]", -1, r"weight\[kin\] is -1"),
    ]:
        with pytest.raises(ej.InputError, match=words):
            ej.set_parameters(scenario, {path: value})
    with pytest.raises(ej.InputError, match=r"ties change.*at_step"):
        scenario.share(scenario.seeds)


def waves_of(cars):
    """The ties of the first wave, and then those of the second, and both together."""
    is_early = np.arange(cars.ties) % 3 > 0
    is_late = np.arange(cars.ties) % 3 < 2
    together = ej.Scenario.from_edges(
        cars.speakers,
        cars.listeners,
        people=cars.people,
        groups=dict(zip(cars.groups, cars.membership, strict=True)),
        first_step=np.where(is_early, 0, 2),
        last_step=np.where(is_late, np.inf, 1),
        **{name: getattr(cars, name) for name in ("seeds", "resistivity", "reliability")},
    )
    return cars.replace(weight=is_early), cars.replace(weight=is_late), together


@pytest.mark.parametrize(
    "rule",
    [
        ej.Exact(),
        pytest.param(ej.MessagePassing(), marks=pytest.mark.slow),
        pytest.param(ej.Sampled(dynamics=ej.dynamics.Cascade(0.6)), marks=pytest.mark.slow),
    ],
)
def test_ties_that_change_are_a_run_that_is_resumed_on_other_ties(cars, rule):
    early, late, together = waves_of(cars)
    options = {"rule": rule, "policy": None if isinstance(rule, ej.Sampled) else ej.LQR()}
    parts = ej.simulate(late, steps=4, resume=ej.simulate(early, steps=2, **options), **options)
    whole = ej.simulate(together, steps=6, **options)
    begun = ej.simulate(together, steps=1, **options)
    for other in parts, ej.simulate(together, steps=5, resume=begun, **options):
        np.testing.assert_allclose(whole.adoption, other.adoption, atol=1e-5)
        np.testing.assert_allclose(whole.inputs, other.inputs, atol=1e-5)
    assert (whole.adoption != ej.simulate(early, steps=6, **options).adoption).any()


def test_a_sweep_waits_for_a_tie_that_starts_late():
    chain = ej.Scenario.from_edges(
        [0, 1], [1, 2], people=4, seeds=[0], resistivity=0.5, groups={"g": [0]}, first_step=[3, 0]
    )
    metrics = "adoption", "completion_time", "voice[g]"
    swept = ej.sweep(chain, {"bias.factor": [0.5]}, steps=6, metrics=metrics)
    # Person 2 listens at all six steps, and person 1, who hears g alone, at three.
    assert [swept[name].item() for name in metrics] == pytest.approx([0.75, 5, 3 / 9])
    assert ej.persuaders(chain, ej.simulate(chain)).table["step"].tolist() == [4, 5]


def test_the_gradient_of_a_sweep_in_the_relations_weights(float64):
    scenario, rule = from_edges(), ej.Sigmoid(0.2)

    def adoption(weights):
        run = ej.simulate(scenario.replace(relation_weights=weights), rule=rule, steps=1)
        return run.final_adoption.mean()

    scenario = scenario.at_step(2)
    wanted = jax.grad(adoption)(np.array([1, 0.5]))
    options = {"rule": rule, "steps": 1, "metrics": "adoption"}
    swept = ej.sweep(scenario, {"weight[kin]": [0.5]}, gradients="relation_weights", **options)
    derivative = swept["d_adoption_d_relation_weights"].sel(relation="advice")
    assert derivative.item() == pytest.approx(wanted[0])
    swept = ej.sweep(scenario, {"weight[kin]": [0.5]}, gradients=True, **options)
    assert swept["d_adoption_d_weight[kin]"].item() == pytest.approx(wanted[1])
    assert wanted[1] < 0 < wanted[0]
