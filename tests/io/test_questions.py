"""Files that can be read as another network: `init` reads them right, or asks."""

import re
import shlex
import tomllib
import warnings
from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import epijax as ej
from tests.studies_on_disk import invoke

PEOPLE = range(1, 21)
NAMED = {
    one: [int(other) for other in (one + 1 + np.random.default_rng(one).permutation(18)) % 20 + 1]
    for one in PEOPLE
}
NAMED = {
    one: [other for other in named if other != one][: 1 + one % 3] for one, named in NAMED.items()
}
TIES = [(one, other) for one in PEOPLE for other in NAMED[one]]
SCRAMBLED = np.random.default_rng(0).permutation(TIES).tolist()
PAIRS = [(one, other) for one in PEOPLE for other in PEOPLE if one != other]
SHUFFLED = np.random.default_rng(0).permutation(PEOPLE).tolist()


def lines(header, rows, separator=","):
    return "\n".join(filter(None, [header, *(separator.join(map(str, row)) for row in rows)]))


def slots(one, code=""):
    return (NAMED[one] + [code] * 2)[:3]


def row_of(one, tie=1, none=0):
    return [tie if other in NAMED[one] else none for other in PEOPLE]


def init(folder, files, *flags, exit_code=0):
    files = {"ties.csv": files} if isinstance(files, str) else files
    for name, text in files.items():
        (folder / name).write_text(text)
    command = "init", *(folder / name for name in files), "--direction=speaker-listener"
    return invoke(*command, *flags, "--out", folder, exit_code=exit_code)


def read(folder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scenario = ej.load_study(folder / "study.toml").scenario
    ends = np.array(scenario.labels)[np.array([scenario.speakers, scenario.listeners])]
    return scenario.people, sorted(map(tuple, ends.T.tolist()))


def truth(ties=TIES, people=20):
    return people, sorted((str(one), str(other)) for one, other in ties)


def flags_for(said, condition):
    """Those that `init` prints for the answer whose condition holds these words."""
    return shlex.split(re.search(rf"(?m)^If .*{re.escape(condition)}.*:\n  (--set .*)", said)[1])


def follow(folder, files, *dialogue):
    """Run `init`, and answer each expected question by the words of a condition."""
    flags = []
    for question, condition in dialogue:
        said = init(folder, files, *flags, exit_code=1).stderr
        assert question in said
        flags += flags_for(said, condition)
    init(folder, files, *flags, "--overwrite")
    return read(folder)


QUALTRICS = 'Date,id,Q1_1,Q1_2,Q1_3\nDate,Who?,A,B,C\n"{""ImportId"":""x""}",a,b,c,d'
ORDINARY = {
    "a column for each tick box": lines(
        ",".join(["record", *(f"asks___{one}" for one in PEOPLE)]),
        [(i, *row_of(i)) for i in PEOPLE],
    ),
    "Qualtrics": lines(QUALTRICS, [("today", i, *slots(i)) for i in PEOPLE]),
    "a row for each slot": lines("ego,alter", [(i, j) for i in PEOPLE for j in slots(i, "NA")]),
    "floats in one column": lines("from,to", [(i, float(j)) for i, j in TIES]),
    "the target first": lines("dst,src", [(j, i) for i, j in TIES]),
    "further targets": lines("source,target,target2,target3", [(i, *slots(i)) for i in PEOPLE]),
    "a line of counts": lines(f"20 {len(TIES)}", TIES, " "),
    "a number in the corner": lines("", [(0, *PEOPLE), *((i, *row_of(i)) for i in PEOPLE)]),
    "truth values": lines("", [("", *PEOPLE), *((i, *row_of(i, True, False)) for i in PEOPLE)]),
    "crosses": lines("", [("", *PEOPLE), *((i, *row_of(i, "x", "")) for i in PEOPLE)]),
    "Pajek's signs on vertices": lines("*Vertices 20\n*Arcs", [(i, -j) for i, j in TIES], " "),
    "Pajek's counts": lines(
        "*Vertices 20\n*Arcs 1", [TIES[0], ["*Arcs", len(TIES) - 1], *TIES[1:]], " "
    ),
    "the last slot first": lines("f3,f2,f1,id", [(*slots(i)[::-1], i) for i in PEOPLE]),
    "slots called ranks": lines("id,rank1,rank2,rank3", [(i, *slots(i)) for i in PEOPLE]),
    "a dash for nobody": lines("id,f1,f2,f3", [(i, *slots(i, "-")) for i in PEOPLE]),
    "a strong tie or a weak one": lines("from,to,strong_tie", [(i, j, i % 2) for i, j in TIES]),
    "the ages of those named": lines(
        "id,Q1_1,Q1_2,Q1_3,age_1,age_2,age_3", [(i, *slots(i), *slots(21 - i)) for i in PEOPLE]
    ),
    "an attribute of the source": lines("from,to,village", [(i, j, "ab"[i > 10]) for i, j in TIES]),
    "a classmate": lines("from,to,classmate", [(i, j, "ab"[(i + j) % 2]) for i, j in TIES]),
    "ties sorted by a rating": lines(
        "from,to,close", [(i, j, 1 + at // 9) for at, (i, j) in enumerate(SCRAMBLED)]
    ),
    "columns that are no weights": lines(
        "from,to,operating_years,p_value", [(i, j, i % 3, j % 2) for i, j in TIES]
    ),
    "the letters of a matrix": lines("w,i,j", [(0.5, i, j) for i, j in TIES]),
    "weights like ids, and no header": lines("", [(i, j, 1 + i * j % 19) for i, j in TIES]),
    "DL with labels on its rows": lines(
        "dl n=20\nrow labels embedded\ndata:", [(i, *row_of(i)) for i in PEOPLE], " "
    ),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_needs_no_help(tmp_path, name):
    init(tmp_path, ORDINARY[name])
    assert read(tmp_path) == truth()


def listing_of(separator, header="id,asks", last=""):
    cells = {i: separator.join(map(str, NAMED[i])) + last for i in PEOPLE}
    return lines(header, [(i, f'"{cells[i]}"') for i in PEOPLE])


def all_pairs(header, answer):
    return lines(f"ego,alter,{header}", [(i, j, *answer(i, j, j in NAMED[i])) for i, j in PAIRS])


def matrix(row):
    return lines("", [("", *PEOPLE), *((i, *row(i)) for i in PEOPLE)])


def two_waves(column):
    second = [(i, 2, *slots(i % 20 + 1)) for i in PEOPLE]
    return lines(f"id,{column},f1,f2,f3", [*((i, 1, *slots(i)) for i in PEOPLE), *second])


NO_TIES, NOBODY, LISTS = "such rows are no ties", "for nobody", (" holds ", "that lists people")
EVERY_PAIR, WHO_NAMES, WHOM = "nearly every pair", "person who names", "whom each"
ASKED = {
    "tick boxes in one cell": (listing_of(";"), (WHOM, "'asks'"), LISTS),
    "tick boxes with a last mark": (listing_of(";", last=";"), (WHOM, "'asks'"), LISTS),
    "tick boxes on lines": (listing_of("\n", "source,target"), LISTS),
    "tick boxes with commas": (listing_of(", ", "source,target"), LISTS),
    "tick boxes with spaces": (listing_of(" "), (WHOM, "'asks'"), LISTS),
    "items of a form": (lines("id,Q1,Q2,Q3", [(i, *slots(i)) for i in PEOPLE]), (WHOM, "'q'")),
    "a never": (
        lines("ego,alter,talks", [*((*tie, "often") for tie in TIES), (1, 1, "Never")]),
        ("holds 'Never'", NO_TIES),
    ),
    "tick boxes with slashes": (listing_of("/", "from,to"), LISTS),
    "all pairs with 0": (all_pairs("tie", lambda i, j, y: [int(y)]), ("holds 0", NO_TIES)),
    "all pairs with False": (all_pairs("tie", lambda i, j, y: [y]), ("holds 'False'", NO_TIES)),
    "all pairs with no": (
        all_pairs("said", lambda i, j, y: [["no", "yes"][y]]),
        (EVERY_PAIR, "'said'"),
    ),
    "all pairs with blanks": (all_pairs("q", lambda i, j, y: ["1" * y]), (EVERY_PAIR, "'q'")),
    "all pairs with 2": (all_pairs("talks", lambda i, j, y: [2 - y]), (EVERY_PAIR, "'talks'")),
    "all pairs with Nein": (
        all_pairs("q", lambda i, j, y: [["Nein", "Ja"][y]]),
        (EVERY_PAIR, "'q'"),
    ),
    "all pairs with many traits": (
        all_pairs(
            "y,a,b,c,d,e,f", lambda i, j, y: [int(y), *(i * j // k % 2 for k in range(1, 7))]
        ),
        (EVERY_PAIR, "'y' is 1"),
    ),
    "a hostile rating": (
        lines("", [*((i, j, 5) for i, j in TIES), (1, 1, -3)]),
        ("holds -3", NO_TIES),
    ),
    "a link of 0": (
        lines("ego,alter,link", [*((*tie, 1) for tie in TIES), (1, 1, 0)]),
        ("'link' holds 0", NO_TIES),
    ),
    "a 9 beside a scale": (
        lines("ego,alter,rating", [*((i, j, 1 + i % 5) for i, j in TIES), (1, 1, 9)]),
        ("'rating' holds 9", NO_TIES),
    ),
    "a matrix with 9": (matrix(lambda i: row_of(i, 1, 9 * (i == 4))), ("holds 9", NO_TIES)),
    "a matrix with 98 and 99": (
        matrix(lambda i: row_of(i, 1, {4: 98, 5: 99}.get(i, 0))),
        ("holds 98, 99", NO_TIES),
    ),
    "a matrix with 2 for no": (matrix(lambda i: row_of(i, 1, 2)), (EVERY_PAIR, "'weight' is 1")),
    "RSiena's matrix": (
        matrix(lambda i: row_of(i, 1 + 10 * (i == 3), 10 * (i == 4))),
        ("holds 10", NO_TIES),
    ),
    "RSiena's codes in Pajek": (
        lines("*Vertices 20\n*Arcs", [*((*tie, 1) for tie in TIES), (1, 1, 9), (2, 2, 10)], " "),
        ("holds 9, 10", NO_TIES),
    ),
    "99 for nobody": (
        lines("ego,alter", [(i, j) for i in PEOPLE for j in slots(i, 99)]),
        ("'99' may be a code", NOBODY),
    ),
    "an unusual code": (
        lines("ego,alter", [(i, j) for i in PEOPLE for j in slots(i, 21)]),
        ("'21' may be a code", NOBODY),
    ),
    "one 0": (lines("ego,alter", [*TIES, (1, 0)]), ("'0' may be a code", NOBODY)),
    "one 999": (lines("ego,alter", [*TIES, (1, 999)]), ("'999' may be a code", NOBODY)),
    "a word": (lines("ego,alter", [*TIES, (1, "gone")]), ("'gone' may be a code", NOBODY)),
    "a code beside blanks": (
        lines("ego,alter", [*TIES, (1, ""), (2, 99), (3, 99)]),
        ("is blank", "names nobody"),
        ("'99' may be a code", NOBODY),
    ),
    "a further nomination": (
        lines(
            "id,bff,friend1,friend2,friend3",
            [(i, i % 20 + 1 if i > 1 else 3, *slots(i)) for i in PEOPLE],
        ),
        (" bff ", "in 'friend'"),
    ),
    "slots called scores": (
        lines("id,score1,score2,score3", [(i, *slots(i)) for i in PEOPLE]),
        (WHOM, "'score'"),
    ),
    "a row for each slot": (
        lines("id,slot,named", [(i, at, j) for i in PEOPLE for at, j in enumerate(slots(i))]),
        (WHOM, "'named'"),
        ("is blank", "names nobody"),
    ),
    **{
        f"a survey by {column}": (two_waves(column), (f"person and '{column}'", "rows of '1'"))
        for column in ("wave", "survey_year", "event")
    },
    **{
        f"a list by {column}": (
            lines(
                f"from,to,{column}",
                [*((*tie, "a") for tie in TIES), *((*tie, "b") for tie in PAIRS[:90])],
            ),
            (f"column '{column}' parts the ties into 2", "ties of 'a'"),
        )
        for column in ("wave", "Kind", "relation", "Frage")
    },
    "pandas' header": (lines("0,1,2", [(*tie, 5) for tie in TIES]), ("pandas", "is the header")),
    "timed contacts": (
        lines("", [(1000 + 20 * (i % 7), i, j) for i, j in TIES], " "),
        (WHO_NAMES, "'2'"),
        (WHOM, "'3'"),
    ),
    "two columns of ids": (
        lines("code,id,f1,f2,f3", [(i, row, *slots(i)) for row, i in enumerate(SHUFFLED, 1)]),
        (WHO_NAMES, "'code'"),
        (WHOM, "in 'f'"),
    ),
    "from and to as years": (
        lines("a,b,from,to", [(i, j, 1990 + i % 5, 1994 + j % 5) for i, j in TIES]),
        (WHO_NAMES, "'a'"),
        (WHOM, "'b'"),
    ),
    "people without a header": (
        {
            "ties.csv": lines("from,to", TIES),
            "people.csv": lines("", [(i, f"class{i % 2}") for i in PEOPLE]),
        },
        ("looks like data", "there is no header"),
    ),
    "people by wave": (
        {
            "ties.csv": lines("from,to", TIES),
            "people.csv": lines("id,wave", product(PEOPLE, (1, 2))),
        },
        ("a row for each person and 'wave'", "rows of '1'"),
    ),
}


@pytest.mark.parametrize("name", ASKED)
def test_the_printed_answers_lead_to_the_network(tmp_path, name):
    assert follow(tmp_path, *ASKED[name]) == truth()


@pytest.mark.parametrize(
    ("text", "keys", "question"),
    [
        (ASKED["99 for nobody"][0], {"missing": []}, "'99' may be a code"),
        (ASKED["a code beside blanks"][0], {"missing": [""]}, "'99' may be a code"),
        (ASKED["a 9 beside a scale"][0], {"where": []}, "'rating' holds 9"),
        (ASKED["a 9 beside a scale"][0], {"where": {"column": "rating", "min": 1}}, "holds 9"),
        (ASKED["a 9 beside a scale"][0], {"weight": "rating"}, "holds 9"),
        (ASKED["a 9 beside a scale"][0], {"confirmed": {"merged": ["rating"]}}, "holds 9"),
        (ASKED["a list by wave"][0], {"where": [], "within": ""}, "'wave' parts the ties"),
        (lines("ego,alter", [*TIES, (1, 99), (1, 999)]), {"confirmed": {"people": [99]}}, "'999'"),
    ],
    ids=range(8),
)
def test_a_study_is_checked_as_it_loads_and_no_answer_ends_another_check(
    load, text, keys, question
):
    source, target = text.split(",", 2)[0], re.split("[,\n]", text)[1]
    with pytest.raises(ej.InputError, match=question):
        load(text, source=source, target=target, **keys)


def test_dropping_unknown_ids_hides_no_hub_and_no_spelling(load):
    people = lines("id", zip([*PEOPLE, "Ann"]))
    options = {"nodes": people, "unknown_ids": "drop"}
    with pytest.raises(ej.InputError, match="'chief' is in no table of people, and is named by 20"):
        load(lines("source,target", [*TIES, *product(PEOPLE, ["chief"])]), **options)
    with pytest.raises(ej.InputError, match="'ann' is not 'Ann'"):
        load(lines("source,target", [*TIES, (1, "ann")]), **options)


@pytest.mark.parametrize(
    ("name", "condition", "ties"),
    [
        ("one 999", "that is no code", len(TIES) + 1),
        ("a list by wave", "one network", len({*TIES, *PAIRS[:90]})),
        ("a list by wave", "waves", None),
        ("a list by Kind", "relations", len({*TIES, *PAIRS[:90]})),
        ("a matrix with 9", "they are ties", len({*TIES, *(p for p in PAIRS if p[0] == 4)})),
        ("all pairs with 2", "that is right", len(PAIRS)),
    ],
)
def test_the_other_answers_settle_it_too(tmp_path, name, condition, ties):
    text, (question, _) = ASKED[name]
    text = text.replace(",a", ",1").replace(",b", ",2") if condition == "waves" else text
    assert len(follow(tmp_path, text, (question, condition))[1]) == (
        ties or len({*TIES, *PAIRS[:90]})
    )


def test_an_answer_goes_to_the_layer_that_needs_it(tmp_path):
    (tmp_path / "kin.csv").write_text(lines("source,target", [*TIES, (1, 99)]))
    layers = f"network.layers=[{{name='a'}},{{name='b',edges='{tmp_path / 'kin.csv'}'}}]"
    text = lines("source,target", TIES)
    said = init(tmp_path, text, "--set", layers, exit_code=1).stderr
    init(tmp_path, text, *flags_for(said, NOBODY))
    assert read(tmp_path) == truth()
    network = tomllib.loads((tmp_path / "study.toml").read_text())["network"]
    assert [table.get("missing") for table in (network, *network["layers"])] == [None, None, [99]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (lines("from,to", [(f"{i:02}", j) for i, j in TIES]), "Ids are text"),
        (lines("from,to", [("Ann Lee", "Bo"), ("Bo", "AnnLee")]), "only in case, spacing"),
        (
            lines(
                "id,f1,f2,f3,adviser",
                [(f"p{i}", *(j and f"p{j}" for j in slots(i)), f"P{21 - i // 2}") for i in PEOPLE],
            ),
            " adviser ",
        ),
        (
            lines("from,to", [(f"p{i}", " ".join(f"p{j}" for j in NAMED[i])) for i in PEOPLE]),
            'split=" "',
        ),
        (lines("id,friend_round1,friend_round2", [(i, *NAMED[i][:1] * 2) for i in PEOPLE]), WHOM),
        (lines("id,friend_18,friend_19", [(i, *NAMED[i][:1] * 2) for i in PEOPLE]), WHOM),
        (
            lines(
                "id,class,f1,f2,f3", [(i + 20 * k, k, *slots(i)) for k in (0, 1) for i in PEOPLE]
            ),
            "no id above 20",
        ),
        (
            lines(
                "gp,from,to",
                sorted(
                    [(k, i, j) for k in (0, 1) for i, j in TIES[k * 33 :]], key=lambda row: row[1]
                ),
            ),
            "'gp' parts",
        ),
        (lines("id,f,f,f", [(i, *slots(i)) for i in PEOPLE]), "several columns 'f'"),
        (lines("id,best,f2,f3", [(i, *NAMED[i], i % 20 + 1, "")[:4] for i in PEOPLE]), " best "),
        (lines("id,age,sex", [(i, 18 + i * 7 % 45, i % 2) for i in range(1, 121)]), " age +120"),
        (lines("from,to", [(i, f'"{NAMED[i]}"') for i in PEOPLE]), "write their ids alone"),
        (lines("from,to", [*TIES, (1, "3;4"), (2, "3;5"), (4, "5|6")]), "write their ids alone"),
        (lines("from,to", [*TIES, (1, "3 and 4")]), "holds '3 and 4'"),
        (lines("from,to", [*((i + 1000, j + 1000) for i, j in TIES), (1001, 0)]), "'0' may be a"),
        ("ego,/class\n1,2,1,a=", "has 4 cell|file of ties"),
        ("nodedef>name VARCHAR\na\nb\nedgedef>node1,node2\na,b", "format that is not read"),
        ("*Vertices 2\n1 a 0 0 box bipartite 0\n2 b 0 0 box bipartite 1\n*Edges\n1 2", "two modes"),
        (
            {
                "ties.csv": lines("from,to", [(i - 1, j - 1) for i, j in TIES]),
                "people.csv": lines("id", zip(PEOPLE)),
            },
            "numbers people from 0",
        ),
    ],
)
def test_a_refusal_names_the_cause(tmp_path, files, message):
    assert re.search(message, init(tmp_path, files, exit_code=1).stderr)


@pytest.mark.parametrize(
    "header", ["village_name", "Dorf", "grade", "school,class", "Schule,Klasse"]
)
def test_communities_in_which_no_pair_recurs(tmp_path, header):
    homes = list(product("ab", repeat=header.count(",") + 1))
    rows = [(*home, i, (i + k) % 20 + 1) for k, home in enumerate(homes) for i in PEOPLE]
    dialogue = [(f"column '{name}'", "start anew") for name in header.split(",")]
    ties = [tuple("/".join([*home, str(end)]) for end in (i, j)) for *home, i, j in rows]
    found = follow(tmp_path, lines(f"{header},from,to", rows), *dialogue)
    assert found == truth(ties, 20 * len(homes))


TAUGHT = [(i, 1 + (i + 3 * k) % 7) for i in range(8, 61) for k in range(3)]
SORTED = [
    (i, int(j))
    for i in range(1, 201)
    for j in sorted((i + np.random.default_rng(i).permutation(199)[:8]) % 200 + 1)
]


def as_survey(ties, people):
    named = [[j for i, j in ties if i == one] for one in range(1, people + 1)]
    width = max(map(len, named))
    header = ",".join(["id", *(f"friend{at + 1}" for at in range(width))])
    return lines(header, [(i, *(row + [""] * width)[:width]) for i, row in enumerate(named, 1)])


def test_nominations_in_rising_order(tmp_path):
    assert follow(tmp_path, as_survey(SORTED, 200)) == truth(SORTED, 200)


def test_a_few_teachers_look_like_ratings_and_are_only_offered(tmp_path):
    assert follow(tmp_path, as_survey(TAUGHT, 60), (WHOM, "'friend'")) == truth(TAUGHT, 60)


def test_a_survey_that_few_answered_is_offered_and_no_attribute(tmp_path):
    rows = [(i, i * 7 % 17 + 1, i + 3, i + 25, i + 50) for i in PEOPLE]
    found = follow(tmp_path, lines("id,seat,friend1,friend2,friend3", rows), (WHOM, "'friend'"))
    assert found == truth([(i, i + 3) for i in range(1, 18)])


def test_every_slot_is_offered_with_its_wave(tmp_path):
    names = [f"friend{wave}{slot}" for wave in (1, 2) for slot in range(1, 13)]
    rows = [(i, *((i + k) % 30 + 1 for k in range(24))) for i in range(1, 31)]
    said = init(tmp_path, lines(",".join(["photo", *names]), rows), exit_code=1).stderr
    offers = [re.findall(r"friend\d+", offer) for offer in re.findall(r"target ?= ?\[.*?]", said)]
    assert offers == [names[:12], names[12:]] * 2


def test_a_column_that_is_not_read_is_named(tmp_path):
    said = init(tmp_path, ORDINARY["the ages of those named"]).stdout
    assert "could be ids: 'age_1', 'age_2', 'age_3'" in said


def test_the_brazilian_survey_by_the_first_answer(tmp_path, data):
    survey = data / "brazilian_farmers/survey.csv"
    command = "init", survey, "--direction=listener-speaker", "--out", tmp_path
    flags = flags_for(invoke(*command, exit_code=1).stderr, "")
    assert "692 people and 1,854 directed ties" in invoke(*command, *flags).stdout
    with pytest.warns(ej.InputWarning):
        relations = ej.load_study(tmp_path / "study.toml").scenario.relations
    assert sorted(relations) == ["net1", "net2", "net3", "net4"]


@pytest.mark.parametrize("id_column", ["key", "hhid"])
def test_one_villages_matrix_beside_the_table_of_all(load, id_column):
    ring = lines("", [[int(j == (i + 1) % 6) for j in range(6)] for i in range(6)])
    homes = [(v, k, 1000 * v + k) for v, size in ((1, 8), (2, 6)) for k in range(1, size + 1)]
    where = {"people.where": {"column": "village", "values": [2]}}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* by its rows, in order")
        scenario = load(ring, nodes=lines("village,key,hhid", homes), id=id_column, people=where)
    assert (scenario.people, scenario.ties) == (6, 6)
    assert scenario.labels[-1] == {"key": "6", "hhid": "2006"}[id_column]


def test_a_survey_of_two_waves_is_read_as_it_is_published(load):
    where = {"people.where": {"column": "wave", "values": [1]}}
    assert load(two_waves("wave"), target=["f1", "f2", "f3"], people=where).ties == len(TIES)


@pytest.mark.parametrize(
    "ties",
    [
        [(0, 1), *((i, 0) for i in PEOPLE)],
        [(-1, -2), (-2, -3), (-1, -4)],
        [("Bo", "Nan"), ("Al", "Na"), ("Al", "Bo")],
    ],
    ids=["hub", "negative", "names"],
)
def test_people_who_look_like_codes(tmp_path, ties):
    init(tmp_path, lines("source,target", ties))
    assert read(tmp_path) == truth(ties, len({one for tie in ties for one in tie}))


@pytest.mark.parametrize(
    "graph", [nx.karate_club_graph(), nx.barabasi_albert_graph(100, 2, seed=0)]
)
def test_a_list_that_networkx_wrote_raises_no_question(tmp_path, graph):
    assert follow(tmp_path, lines("", graph.edges, " ")) == truth(graph.edges, len(graph))


def test_full_names_in_one_cell(tmp_path):
    name = "Ann O'Neil {}".format
    text = lines("name,asks", [(name(i), "; ".join(map(name, NAMED[i]))) for i in PEOPLE])
    found = follow(tmp_path, text, (WHOM, "'asks'"), LISTS)
    assert found == truth([(name(i), name(j)) for i, j in TIES])


def test_all_pairs_within_each_class(tmp_path):
    pairs = [(i, j) for i, j in PAIRS if i % 4 == j % 4]
    text = lines("ego,alter,q7", [(i, j, int(i < j)) for i, j in pairs])
    assert follow(tmp_path, text, (EVERY_PAIR, "'q7'")) == truth(
        [(i, j) for i, j in pairs if i < j]
    )


def test_each_answer_leaves_the_next_question_open(tmp_path):
    rows = [*((*tie, 1, 2, "ask") for tie in TIES), (1, 20, 1, -1, "ask"), (2, 999, 2, 1, "ask")]
    text = lines("from,to,wave,rating,kind", [*rows, (3, 4, 1, 1, "lend")])
    dialogue = [("'wave' parts", "of '1'"), ("'kind' parts", "of 'ask'"), ("'999'", NOBODY)]
    assert follow(tmp_path, text, *dialogue, ("'rating' holds -1", NO_TIES)) == truth()


def test_a_labelled_code_is_doubted_and_goes_by_its_label(tmp_path):
    table, labels = pd.DataFrame([*TIES, (1, 0)], columns=["ego", "alter"]), {0: "Refused"}
    table.to_stata(tmp_path / "t.dta", write_index=False, value_labels={"alter": labels})
    command = "init", tmp_path / "t.dta", "--direction=speaker-listener", "--out", tmp_path
    assert "'0' may be a code" in invoke(*command, exit_code=1).stderr
    invoke(*command, "--set", 'network.missing=["Refused"]')
    assert read(tmp_path) == truth()


def test_the_labels_of_another_column_name_no_code(tmp_path):
    table = pd.DataFrame([*TIES, (1, "None")], columns=["ego", "alter"]).astype(str).assign(educ=1)
    table.to_stata(tmp_path / "t.dta", write_index=False, value_labels={"educ": {1: "None"}})
    invoke("init", tmp_path / "t.dta", "--direction=speaker-listener", "--out", tmp_path)
    assert read(tmp_path) == truth()


@pytest.mark.parametrize(
    ("text", "key", "message"),
    [
        (ORDINARY["crosses"], "missing=[9]", "is a matrix. Delete network.missing"),
        (ORDINARY["crosses"], "split=';'", "is a matrix. Delete network.split"),
        (ORDINARY["crosses"], "within=v", "is a matrix, which has no column of communities"),
        (lines("source,target", TIES), "within=source", "'source' is named twice"),
        (lines("source,target", TIES), "within=['v','V']", "'V' is named twice"),
        (lines("source,target", TIES), "missing=99", "should be a valid list"),
        (lines("source,target", TIES), "where=3", "Give a selector"),
    ],
    ids=range(7),
)
def test_a_key_that_cannot_apply_is_refused(tmp_path, text, key, message):
    assert message in init(tmp_path, text, "--set", f"network.{key}", exit_code=1).stderr


def test_a_graphs_names_are_matched_to_the_table(tmp_path):
    graph = nx.DiGraph([(f"n{SHUFFLED.index(i)}", f"n{SHUFFLED.index(j)}") for i, j in TIES])
    nx.set_node_attributes(graph, {f"n{at}": str(one) for at, one in enumerate(SHUFFLED)}, "name")
    files = {"g.graphml": "\n".join(nx.generate_graphml(graph)), "p.csv": lines("id", zip(PEOPLE))}
    init(tmp_path, files)
    assert read(tmp_path) == truth()


def test_a_column_may_declare_the_direction(load):
    with pytest.warns(UserWarning, match="says that its ties are undirected"):
        assert load("source,target,directed\na,b,FALSE\n").ties == 2


def test_a_table_of_people_in_two_modes_warns(load):
    with pytest.warns(UserWarning, match="Every tie joins the two values of 'type'"):
        load("source,target\na,x\nb,x\n", nodes="id,type\na,person\nb,person\nx,club\n")


@pytest.mark.parametrize("slip", ["ANN", "Ann.", "\uff21nn", "#REF!"])
def test_a_slip_in_an_id_is_a_question(load, slip):
    text = f"source,target\na,Ann\nAnn,b\na,{slip}\n"
    with pytest.raises(ej.InputError, match=f"'{slip}' (is not 'Ann'|may be a code)"):
        load(text)
    assert load(text, confirmed={"people": ["Ann", slip]}).people == 4


def test_ids_of_two_types_warn():
    edges = pd.DataFrame({"source": [1, 2], "target": ["2", "1"]})
    with pytest.warns(UserWarning, match="1 and '1' are two people"):
        ej.Scenario.from_pandas(edges, direction="undirected", seeds=[], resistivity=0.5)


def test_a_name_in_two_encodings_is_not_two_people(load):
    with pytest.raises(ej.InputError, match="'JosÃ©' is not 'José'"):
        load("source,target\nJosé,Ann\nAnn,JosÃ©\n")
