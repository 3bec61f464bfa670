"""Tables with categories and gaps, the words for them, and what is refused."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import epijax as ej
from epijax.audits.representational import cautions, description
from epijax.audits.representational.encoding import learn_encoding
from epijax.audits.representational.inputs import Groups
from epijax.audits.representational.models import Reader
from epijax.audits.representational.objective import Correction
from epijax.errors import InputError, InputWarning

TABLE = pd.DataFrame({"age": [20, 30, 40, 70], "home": ["own", "rent", "rent", "own"]})
SEX = pd.Series(["f", "m", "f", "m"], name="sex")
READER = Reader(learn_encoding(TABLE, "refuse"), Groups("sex", ("f", "m")))
DESIGN = READER(TABLE, SEX).design  # constant, sex = m, age, home = own, home = rent


def test_columns_are_matched_by_name_and_categories_by_value():
    new = pd.DataFrame({"extra": 0, "home": pd.Categorical(["rent", "boat"]), "age": [40, 75]})
    with pytest.warns(InputWarning, match=r"never saw, in 1 row\(s\): 'boat'"):
        found = READER.encoding(new)
    np.testing.assert_allclose(found, [[0, 0, 1], [35 / np.sqrt(350), 0, 0]])


def test_missing_features_can_be_indicated():
    table = pd.DataFrame({"n": pd.array([1, None, 3, 3], "Int64"), "c": ["a", "a", None, "b"]})
    encoding = learn_encoding(table.assign(fixed=0.1), "indicate")
    names = [term.name for term in encoding.terms]
    found = pd.DataFrame(encoding(table.assign(fixed=9)), columns=names)
    assert found["n"][1] == found["n"][2]
    assert found["n is missing"].tolist() == [0, 1, 0, 0]
    assert found.loc[2, ["c = a", "c = b", "c is missing"]].tolist() == [0, 0, 1]
    assert not found["fixed"].any()


@settings(max_examples=25)
@given(st.lists(st.integers(-3, 3), min_size=10, max_size=10))
def test_the_table_of_coefficients_gives_the_shift(slopes):
    correction = Correction(np.array([1.0, -1]), np.reshape(slopes, (2, 5)) / 2).pruned(DESIGN)
    own = {"constant": 1, "sex = m": SEX == "m", "age": TABLE["age"]}
    own |= {f"home = {kind}": TABLE["home"] == kind for kind in ("own", "rent")}
    shift, table = np.zeros(4), description.weight_table(correction, READER)
    for node, rows in table.groupby("node"):
        inner = sum(row.coefficient * own[row.term] for row in rows.itertuples())
        shift += correction.signs[node - 1] * np.maximum(inner, 0)
    np.testing.assert_allclose(shift, correction.shift(DESIGN), atol=1e-9)
    assert table["weight"].abs().sum() + abs(correction.outer).sum() == pytest.approx(
        correction.size
    )


@pytest.mark.parametrize(
    ("slopes", "words"),
    [
        ([1, -1, 0, 0, 0], "For sex = f, raise the log-odds of h by 1 (odds times 2.72)."),
        (
            [-1, 1, 0, 0, 1],
            "For sex = m with [home = rent], raise the log-odds of h by 1 (odds times 2.72).",
        ),
        (
            [1, 0, -np.sqrt(350) / 10, 0, 0],
            "For everyone, raise the log-odds of h by 0.1 for each unit of age below 50.0.",
        ),
        (
            [-0.5, 0, np.sqrt(350) / 10, -1, 0],
            "For everyone, raise the log-odds of h by this sum where it is positive: "
            "0.1 * (age - 40.0) - 1 * [home = own] - 0.5.",
        ),
    ],
)
def test_the_words(slopes, words):
    correction = Correction(np.ones(1), np.array([slopes], float))
    assert description.node_table(correction, READER, DESIGN, "h")["words"].tolist() == [words]


ROWS = np.arange(40)
GOOD = {"features": pd.DataFrame({"x": ROWS}), "group": ROWS % 2, "decision": ROWS > 9}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"group": np.ones(40)}, "group is 1.0 in every row"),
        ({"group": ROWS % 3}, "group has 3 values"),
        ({"group": ["a", None] * 20}, "group has no label for person 1 (20 missing"),
        ({"group": "sex"}, "as in table['sex']"),
        ({"group": pd.Series(ROWS % 2, ROWS[::-1])}, "can be read in two ways"),
        ({"group_one": "women"}, "group_one is 'women'"),
        ({"decision": ROWS % 3}, "decision is 2 for person 2 (12 more like it), which is not b"),
        ({"decision": ["yes", "no"] * 20}, "decision is 'yes' for person 0"),
        ({"decision": ROWS[:5] > 2}, "decision has shape (5,)"),
        ({"decision": np.ones(40)}, "decision is 1 in every row"),
        ({"outcome": ROWS}, "outcome is 2 for person 2"),
        ({"outcome": None}, "There is no outcome"),
        (
            {"features": np.where(ROWS == 7, np.nan, 1)},
            "'x1' is missing in 1 row(s), first at index 7",
        ),
        ({"features": np.where(ROWS == 7, np.inf, 1)}, "'x1' holds inf at index 7"),
        ({"features": np.ones((40, 2, 2))}, "features is not a table"),
        ({"features": {"name": [f"p{n}" for n in ROWS]}}, "'name' has 40 categories"),
        ({"features": {"pay": [str(n % 12) for n in ROWS]}}, "numbers written as text"),
        ({"features": {"pay": [1, "?"] * 20}}, "'pay' holds int and str values"),
        ({"features": {"day": pd.date_range("2020", periods=40)}}, "'day' holds Timestamp"),
        ({"features": pd.DataFrame(np.ones((40, 2)), columns=["a", "a"])}, "two columns 'a'"),
        ({"missing": "drop"}, "missing is 'drop'"),
        ({"sparsity": 1}, "sparsity is 1"),
        ({"starts": 0}, "starts is 0"),
        ({"observed_model": ROWS / 40}, "observed_model is a ndarray"),
        ({"observed_model": lambda x, s: ROWS - 3}, "observed_model is -3 for person 0"),
        ({"observed_model": lambda x, s: np.ones((40, 2))}, "observed_model has shape (40, 2)"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(InputError, match=re.escape(message)):
        ej.audits.disparities(**GOOD | {"outcome": ROWS > 19} | change)


@pytest.mark.parametrize(
    ("features", "group", "message"),
    [
        (TABLE[["age"]], SEX, "features lacks 'home'"),
        (np.ones((4, 3)), SEX, "features has 3 column(s), but the fit had 2"),
        (TABLE.assign(age=np.nan), SEX, "'age' is missing at index 0"),
        (TABLE.assign(age="old"), SEX, "'age' holds 'old' at index 0"),
        (TABLE, [0, 1, 0, 1], "is no group of the fit. Give one of 'f', 'm'"),
    ],
)
def test_bad_new_rows(features, group, message):
    with pytest.raises(InputError, match=re.escape(message)):
        READER(features, group)


def test_each_caution_needs_its_fault():
    rows, names = np.arange(400), ["a", "b"]
    s, h, half = rows % 2 == 1, rows % 4 // 2, np.full(400, 0.5)

    def table(x, h):
        return cautions.about_the_table(pd.DataFrame({"x": x}), {"group": s, "decision": h}, names)

    for check, sound, faulty, words in [
        (table, (rows % 3, h), (rows % 6, h), "'x' gives away the group"),
        (table, (rows, h), (rows, rows < 10), "Only 5 row(s) of a have decision 1"),
        (cautions.about_overlap, (half / 50, half / 99), (half / 50, half), "extrapolated"),
        (cautions.about_decisions, (s, half, h, names), (s, half / 2, h, names), "rate of 0.250"),
        (cautions.about_certainty, (half,), (h,), "all but certain for 100%"),
        (cautions.about_noise, ("It", s, (h + s) / 2), ("It", s, h), "fitting noise"),
        (cautions.about_prediction, (0, 0.05, 0.04), (0, 0.05, 0.01), "point to +0.050"),
        (cautions.about_search, (2, 32), (1, 32), "1 of 32"),
    ]:
        assert not list(check(*sound))
        assert words in next(check(*faulty))


def test_an_intersection_is_compared_with_all_others():
    models = {
        "observed_model": lambda x, s: np.where(s == "m & rent", 0.3, 0.6),
        "outcome_model": lambda x, s, h: 0.5 * h,
    }
    groups = pd.concat([SEX, TABLE["home"]], axis=1)
    options = {"group_one": ("m", "rent"), "starts": 2, "iterations": 20, "progress": False}
    fit = ej.audits.disparities(TABLE[["age"]], groups, [0, 1, 0, 1], **models, **options)
    assert fit.groups["people"].tolist() == [3, 1]
    assert fit.observed_gap == pytest.approx(-0.15)
