"""What the effort audit accepts and refuses, and how it shows its result."""

import re

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.stats import binomtest

import epijax as ej
from epijax.errors import InputError, InputWarning
from tests.effort_cases import WORKED, audit, dense_effort

IDS = list("uvwxyz")
FRAME = pd.DataFrame(WORKED["history"], IDS, [2020, 2021, 2022, 2023])
SCORES = pd.Series(WORKED["scores"], IDS)


def test_pandas_arguments_are_matched_by_label():
    groups, inertia = (pd.Series(WORKED[name], IDS) for name in ("groups", "inertia"))
    found = audit(
        WORKED,
        history=FRAME,
        scores=SCORES.sort_values().to_frame("mine"),
        groups=groups[::-1].astype("category"),
        inertia=inertia.sample(frac=1, random_state=0),
    )
    assert found.individual_fairness.to_dict() == {"mine": audit(WORKED).individual_fairness}
    assert found.people["group"].to_dict() == groups.to_dict()
    assert found.table.loc["mine", "worst_pair"] == ("v", "x")


@pytest.mark.parametrize(
    ("given", "scale"),
    [
        ({"inertia": None, "rates": {"b": 17, "a": 34}}, 1),
        ({"inertia": None, "rates": pd.Series({"a": 0.2, "b": 0.1, "absent": 0.4})}, 0.5),
        ({"inertia": {"a": 0.8, "b": 0.4}}, 0.8),
        ({"inertia": pd.Series({"b": 0.4, "a": 0.8})}, 0.8),
    ],
)
def test_rates_are_scaled_and_inertia_is_not(given, scale):
    assert_allclose(audit(WORKED, **given, checks=False).effort, scale * dense_effort(WORKED))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"history": FRAME.iloc[:, :2]}, "at least 2 people and 3 periods"),
        ({"history": FRAME.mask(FRAME == 45)}, "nan for person 'x' in period 2021"),
        ({"history": FRAME.astype("Int64").mask(FRAME == 45)}, "person 'x' in period 2021"),
        ({"history": np.ma.masked_equal(WORKED["history"], 45)}, "person 3 in period 1"),
        ({"history": FRAME.drop(columns=2021)}, "equally spaced"),
        ({"history": FRAME.iloc[:, ::-1]}, "oldest first"),
        ({"history": [[1, 2, 3], [1, 2]]}, "not a table of numbers"),
        ({"scores": [0, 0, 0, 0, 30, 0]}, "scores is 30 for person 4"),
        ({"scores": {"a": SCORES, "b": -SCORES}}, "scores['b'] is -0.3 for person 'u'"),
        ({"scores": np.ones((6, 2))}, "predict_proba"),
        ({"scores": [0.5] * 5}, "each of the 6 rows"),
        ({"scores": {}}, "at least one model"),
        ({"scores": pd.concat([SCORES, SCORES], axis=1, keys=["a", "a"])}, "only once"),
        ({"history": FRAME, "scores": SCORES[1:]}, "scores leaves out 'u'"),
        ({"history": FRAME, "scores": SCORES.set_axis(list("uuwxyz"))}, "label is repeated"),
        ({"scores": SCORES, "inertia": SCORES[::-1]}, "another index"),
        ({"groups": ["a", "a", None, "b", "b", "b"]}, "no label for person 2"),
        ({"groups": ["a", "a", "a", np.nan, "b", "b"]}, "no label for person 3"),
        ({"groups": ["a", "a", "a", "b", " ", "b"]}, "no label for person 4"),
        ({"inertia": None}, "There is no default"),
        ({"rates": {"a": 1, "b": 2}}, "Give either"),
        ({"inertia": {"a": 34, "b": 10}}, "table of rates"),
        ({"inertia": {"a": 1, "B": 1}}, "no value for 'b'"),
        ({"inertia": None, "rates": {"a": 0, "b": 0}}, "all 0"),
        ({"inertia": None, "rates": [1, 2]}, "must map each group"),
        ({"individual_inertia": [1] * 6, "checks": False}, "serves only the checks"),
        ({"unit": 0}, "unit is 0"),
        ({"aggregate_unit": -1}, "aggregate_unit is -1"),
        ({"alpha": 1.5}, "alpha is 1.5"),
        ({"bins": 2.5}, "bins is 2.5"),
        ({"bins": 10**9}, "at most 1,000"),
        ({"undesirable": -1}, "True or False"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(InputError, match=re.escape(message)):
        audit(WORKED, **changes)


def test_differentiating_the_audit_points_to_the_loss():
    with pytest.raises(InputError, match=r"loss\(scores\)"):
        jax.grad(lambda scores: audit(WORKED, scores=scores).individual_fairness)(np.zeros(6))


def test_one_group_leaves_only_individual_fairness():
    with pytest.warns(InputWarning, match="Everyone is in the group 'a'"):
        single = audit(WORKED, groups=["a"] * 6)
    for found in single, audit(WORKED, groups=None):
        assert found.individual_fairness == pytest.approx(0.924585, abs=1e-6)
        assert np.isnan([found.parity, found.unconditional_parity]).all()


def test_names_stay_text():
    names = ["<script>", "_$x^$\x1b"]
    found = audit(WORKED, scores=dict(zip(names, [SCORES, 1 - SCORES], strict=True)))
    assert "&lt;script&gt;" in found._repr_html_()
    assert "<script>" not in found._repr_html_()
    assert "\x1b" not in repr(found)
    ax = ej.plot(found, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().texts][:2] == ["<script>", r"_$x^$\x1b"]
    drawn = [line.get_xydata().tolist() for line in ax.lines]
    assert all(
        [row] in drawn for row in found.table[["individual_fairness", "parity"]].values.tolist()
    )


def test_several_columns_of_groups_are_intersected():
    groups = pd.DataFrame({"race": WORKED["groups"], "age": [1, 2, 1, 2, 1, 2]}, IDS)
    names = groups["race"] + " & " + groups["age"].astype(str)
    rates = {("a", 1): 1, ("a", 2): 2, ("b", 1): 3, ("b", 2): 4}
    found = audit(WORKED, history=FRAME, groups=groups[::-1], inertia=None, rates=rates)
    inertia = [rates[one] / 4 for one in groups.itertuples(index=False)]
    assert found.people.equals(audit(WORKED, history=FRAME, groups=names, inertia=inertia).people)
    with pytest.raises(InputError, match="no label for person 'v'"):
        audit(WORKED, history=FRAME, groups=groups.replace(2, None))


def test_error_rates_and_their_intervals_by_group():
    generator = np.random.default_rng(0)
    groups, scores = generator.choice(["a", "b", "c"], 300), generator.random(300)
    labels = (generator.random(300) < scores) & (groups != "c")
    options = {"inertia": 1, "unit": 1, "aggregate_unit": 3, "checks": False, "threshold": 0.4}
    found = ej.audits.effort(generator.random((300, 3)), scores, groups, y_true=labels, **options)
    for group in "ab":
        (true_no, false_yes), (false_no, true_yes) = pd.crosstab(
            labels[groups == group], scores[groups == group] >= 0.4
        ).to_numpy()
        row = found.accuracy.loc["score", group]
        interval = binomtest(false_yes, false_yes + true_no).proportion_ci(method="wilson")
        assert row["false_negative_rate"] == pytest.approx(false_no / (false_no + true_yes))
        assert_allclose(row[["false_positive_rate_low", "false_positive_rate_high"]], interval)
        assert row["mean_effort"] == pytest.approx(found.effort[groups == group].mean())
    assert np.isnan(found.accuracy.loc[("score", "c"), "false_negative_rate"])
    assert found.table.loc["score", "accuracy"] == pytest.approx(np.mean((scores >= 0.4) == labels))
    assert "rests on 0 people" in repr(found)
