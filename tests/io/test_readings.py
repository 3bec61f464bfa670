"""Random surveys in each layout: `init` finds the true ties, or refuses."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import epijax as ej
from epijax.io.starter.network import examine

FRIENDS = ["friend1", "friend2", "friend3"]
HEADINGS = [
    FRIENDS,
    ["friend1_id", "friend2_id", "friend3_id"],
    ["Q5_1_TEXT", "Q5_2_TEXT", "Q5_3_TEXT"],
    ["first friend", "second friend", "third friend"],
    ["friend_a", "friend_b", "friend_c"],
    ["alter", "alter2", "alter3"],
    ["Whom do you ask? [1]", "Whom do you ask? [2]", "Whom do you ask? [3]"],
]
LAYOUTS = ["nominations", "ragged", "pairs", "pairs and people", "matrix"]


def refuse(question):
    raise question


def ties_found(keys):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        network = examine({"network": keys | {"direction": "speaker-listener"}}, refuse).network
    ids = network.everyone.ids
    return set(zip(ids[network.ties.speakers], ids[network.ties.listeners], strict=True))


def survey(generator, villages, size, starts_anew, is_ragged):
    rows = []
    for village, person in np.ndindex(villages, size):
        first = 1 if starts_anew else 1 + village * size
        count = person % 4 if is_ragged else 3
        named = first + generator.choice(np.delete(np.arange(size), person), count, replace=False)
        rows.append([village + 1, first + person, *named, *[None] * (3 - count)])
    table = pd.DataFrame(rows, columns=["village", "id", *FRIENDS], dtype="Int64")
    return table.iloc[generator.permutation(len(table))].reset_index(drop=True)


def found_in(folder, layout, seed, villages, size, starts_anew, extras=(), name="id", **options):
    """The ties that `init` finds in such a survey, and the true ones."""
    generator, starts_anew = np.random.default_rng(seed), starts_anew and villages > 1
    table = survey(generator, villages, size, starts_anew, layout == "ragged")
    pairs = table.melt(["village", "id"], FRIENDS, value_name="to").dropna()
    pairs = pairs.drop(columns="variable").rename(columns={"id": "from"})
    label = "{}/{}".format if starts_anew else lambda _, person: str(person)
    ties = {(label(home, one), label(home, other)) for home, one, other in pairs.to_numpy()}
    if villages == 1:
        table, pairs = table.drop(columns="village"), pairs.drop(columns="village")
    keys, options = {"edges": str(folder / "ties.csv")}, {"index": False} | options
    if layout == "matrix":
        ids = sorted({end for tie in ties for end in tie})
        saved = pd.DataFrame([[int((a, b) in ties) for b in ids] for a in ids], ids, ids)
        if not (options["index"] or options.get("header", True)):
            ties = {(str(ids.index(a) + 1), str(ids.index(b) + 1)) for a, b in ties}
    else:
        saved = pairs if "pairs" in layout else table.rename(columns={"id": name})
        for column, top in extras:
            saved[column] = generator.integers(0, top, len(saved))
    text = saved.to_csv(**options)
    if layout == "ragged" and not extras:
        text = "\n".join(line.rstrip(",") for line in text.splitlines())
    (folder / "ties.csv").write_text(text)
    if layout == "pairs and people":
        keys["nodes"] = str(folder / "people.csv")
        table.drop(columns=FRIENDS).rename(columns={"id": name}).to_csv(keys["nodes"], **options)
    return ties_found(keys), ties


shapes = st.tuples(st.integers(0, 2**32), st.integers(1, 4), st.integers(8, 20), st.booleans())
extra = st.tuples(st.sampled_from(["age", "area1", "area2", "area3"]), st.sampled_from([4, 12, 60]))


@settings(max_examples=100)
@pytest.mark.parametrize("layout", LAYOUTS)
@given(shapes, st.lists(extra), st.sampled_from(["id", "respondent"]), st.booleans(), st.booleans())
def test_init_never_gives_another_network(
    tmp_path_factory, layout, shape, extras, name, index, header
):
    folder = tmp_path_factory.mktemp("survey")
    try:
        found, ties = found_in(folder, layout, *shape, extras, name, index=index, header=header)
    except ej.InputError:
        return
    assert found == ties


@settings(max_examples=20)
@pytest.mark.parametrize("layout", LAYOUTS)
@given(shapes)
def test_a_clean_survey_needs_no_help(tmp_path_factory, layout, shape):
    if layout == "pairs":  # in which nothing tells whether ids start anew
        shape = (*shape[:3], False)
    found, ties = found_in(tmp_path_factory.mktemp("survey"), layout, *shape)
    assert found == ties


def test_the_last_rows_of_a_survey_are_no_matrix(tmp_path):
    found, ties = found_in(tmp_path, "ragged", 4089087285, 3, 15, True)
    assert found == ties


@pytest.mark.parametrize("layout", ["ragged", "pairs", "matrix"])
def test_plain_lists_need_no_header(tmp_path, layout):
    found, ties = found_in(tmp_path, layout, 0, 1, 12, False, header=False)
    assert found == ties


def test_a_refusal_gives_the_flags_that_settle_it(tmp_path):
    with pytest.raises(ej.InputError, match=r"source = 1 and network.target = \[2, 3, 4\]"):
        found_in(tmp_path, "nominations", 0, 1, 12, False, header=False)


def found_in_form(folder, seed, size, headings, code, extras=(), name="id"):
    """The same for one village, whose unused slots hold a code."""
    generator = np.random.default_rng(seed)
    table = survey(generator, 1, size, False, True).drop(columns="village")
    ties = {(str(one), str(other)) for one, *named in table.to_numpy() for other in named}
    table = table.astype(object).fillna(code).set_axis([name, *headings], axis=1)
    for column, (low, high) in extras:
        table.insert(len(table.columns), column, generator.integers(low, high, size), True)
    table.to_csv(folder / "ties.csv", index=False)
    return ties_found({"edges": str(folder / "ties.csv")}), {
        one for one in ties if one[1] != "<NA>"
    }


attribute = st.tuples(
    st.sampled_from(["age", "age1", "age2", "friend4", "Q5_4_TEXT", "score"]),
    st.sampled_from([(1, 3), (1, 6), (18, 66), (30, 100)]),
)


@settings(max_examples=100)
@given(
    st.integers(0, 2**32),
    st.sampled_from([30, 60, 120]),
    st.sampled_from([*HEADINGS, ["best", "friend2", "friend3"], ["x", "y", "z"]]),
    st.sampled_from(["", 0, 99, -9, 999, "NA"]),
    st.lists(attribute, max_size=3),
    st.sampled_from(["id", "ego", "source"]),
)
def test_no_heading_code_or_attribute_gives_another_network(
    tmp_path_factory, seed, size, headings, code, extras, name
):
    folder = tmp_path_factory.mktemp("survey")
    try:
        found, ties = found_in_form(folder, seed, size, headings, code, extras, name)
    except ej.InputError:
        return
    assert found == ties


@pytest.mark.parametrize("code", ["", 0, -9, 999, "none"])
@pytest.mark.parametrize("headings", HEADINGS)
def test_the_usual_headings_and_codes_need_no_help(tmp_path, headings, code):
    extras = [("age1", (18, 66)), ("age2", (18, 66))]
    found, ties = found_in_form(tmp_path, 0, 120, headings, code, extras, "ego")
    assert found == ties
