"""A selection of rows or people never merges networks, and never adds or loses anyone."""

import pytest

import epijax as ej
from epijax.io.networks.questions import Question
from tests.studies_on_disk import invoke

HEADER = "village,source,target\n"
ONLY_A = [{"column": "village", "values": ["A"]}]


def ring(part, people, reach):
    return "".join(f"{part},{one + 1},{(one + reach) % people + 1}\n" for one in range(people))


VILLAGES = HEADER + ring("A", 20, 1) + ring("B", 20, 3) + ring("C", 30, 2)
WAVES = "wave,source,target\n" + ring(1, 20, 1) + ring(2, 20, 2) + ring(3, 20, 3)


def test_the_ties_of_a_small_village_do_not_land_on_a_large_one(load):
    ties = HEADER + ring("A", 100, 1) + ring("B", 20, 3)
    rows = [f"{name},{one + 1}\n" for name, size in [("A", 100), ("B", 20)] for one in range(size)]
    options = {"nodes": "village,id\n" + "".join(rows), "people": {"people.where": ONLY_A}}
    with pytest.raises(ej.InputError, match="'village' parts the ties"):
        load(ties, **options)
    scenario = load(ties, **options, where=ONLY_A)
    assert (scenario.people, scenario.ties) == (100, 100)


@pytest.mark.parametrize(
    ("text", "where"),
    [
        (VILLAGES, {"column": "village", "values": ["A", "C"]}),
        (WAVES, {"column": "wave", "min": 2}),
    ],
    ids=["two villages", "a range of waves"],
)
def test_a_selection_of_several_parts_is_still_checked(load, text, where):
    with pytest.raises(ej.InputError, match="parts the ties into 2 sets"):
        load(text, where=where)


def test_waves_that_are_listed_make_one_network(load):
    assert load(WAVES, where={"column": "wave", "values": [2, 3]}).ties == 40


def test_ids_that_only_other_villages_have_are_a_question(load):
    with pytest.raises(ej.InputError, match=r"10 id\(s\) occur only in rows of 'village'"):
        load(VILLAGES, where=ONLY_A)
    assert load(VILLAGES, where=ONLY_A, confirmed={"merged": ["village"]}).people == 30


@pytest.mark.parametrize("keys", [{}, {"missing": [99]}], ids=str)
def test_other_villages_add_no_people(load, keys):
    text = VILLAGES + "A,21,99\nC,31,99\n" * ("missing" in keys)
    scenario = load(text, where=ONLY_A, within="village", **keys)
    assert (scenario.people, scenario.ties) == (20 + ("missing" in keys), 20)


def test_a_village_that_missed_a_wave_keeps_its_steps(load):
    text = "village,wave,source,target\nB,1,1,2\nA,2,1,2\n"
    scenario = load(text, where=ONLY_A, within="village", wave="wave")
    assert [scenario.at_step(step).tie_attention().item() for step in (0, 1)] == [0, 1]


@pytest.mark.parametrize(
    "where", ["woman", {"column": "woman", "values": [1]}, list(range(1, 21, 2))], ids=range(3)
)
@pytest.mark.filterwarnings("ignore::epijax.InputWarning")
def test_the_answer_about_waves_keeps_the_selection_of_people(load, where):
    rows = [f"{one},{wave},{one % 2}\n" for wave in (1, 2) for one in range(1, 21)]
    ties, nodes = "wave,source,target\n" + ring(1, 20, 2), "id,wave,woman\n" + "".join(rows)
    with pytest.raises(ej.InputError) as refusal:
        load(ties, nodes=nodes, people={"people.where": where})
    question = refusal.value.__context__
    assert isinstance(question, Question)
    answered = load(ties, nodes=nodes, people=question.answers[0].keys, unknown_ids="drop")
    assert answered.people == 10


@pytest.mark.parametrize("heading", ["id", "household"])
def test_a_header_is_no_person(load, heading):
    ties, nodes = "source,target\n1,2\n2,3\n3,1\n", f"{heading},sex\n1,f\n2,m\n3,f\n"
    with pytest.raises(ej.InputError, match=f'network.id = "{heading}"'):
        load(ties, nodes=nodes, id=1)
    assert load(ties, nodes=nodes, id=1, confirmed={"people": [heading]}).people == 4


@pytest.mark.parametrize(
    ("rows", "where", "message"),
    [
        ("1,3\n2,3;4\n3,4\n4,1\n", [1, 2], "ties.txt holds '3;4'"),
        ("1,3\n2,3;4\n3,4\n4,1\n", [1, 3, 4], "ties.txt holds '3;4'"),
        ("", [1, 2], "nobody to study"),
    ],
)
def test_a_fault_beyond_the_selection_is_named(load, rows, where, message):
    with pytest.raises(ej.InputError, match=message):
        load("source,target\n" + rows, people={"people.where": where})


@pytest.mark.parametrize("direction", ["speaker-listener", "listener-speaker"])
def test_init_lets_a_directed_pair_have_two_weights(tmp_path, direction):
    ties = tmp_path / "ties.csv"
    ties.write_text("source,target,w\na,b,1\nb,a,2\nb,c,1\nc,a,3\n")
    invoke("init", ties, "--direction", direction, "--set=network.weight=w", "--out", tmp_path)
    assert sorted(ej.load_study(tmp_path / "study.toml").scenario.weight.tolist()) == [1, 1, 2, 3]
