import numpy as np
import pandas as pd
import pytest

import epijax as ej

QUICK = {"steps": 4, "effort": 0.02}
HEADER = "person,step,amount,price,action,format_version\n"


def labelled(labels):
    return ej.Scenario.from_edges(
        [], [], people=6, labels=labels, seeds=[], resistivity=0.25, groups={"g": labels[:2]}
    )


@pytest.fixture
def people():
    return labelled(["=1+1", "01", 1, (2, "x"), "NA", 'a,"b"'])


def test_a_saved_plan_loads_as_it_was(people, tmp_path):
    found = ej.plan(people, target=1, price=[1, 2, 3, 1e6, 0.1, 7], step_cap=1e5, **QUICK)
    ej.save_plan(found, tmp_path / "plan.csv")
    assert "'=1+1" in (tmp_path / "plan.csv").read_text()
    loaded = ej.load_plan(tmp_path / "plan.csv", people, steps=4)
    np.testing.assert_array_equal(loaded.policy.inputs, found.policy.inputs)
    pd.testing.assert_frame_equal(loaded.table, found.table)
    assert (loaded.spend, loaded.adoption) == (found.spend, 1)


def test_seeds_and_the_empty_plan_load_too(people, tmp_path):
    for found in ej.choose_seeds(people, 2, **QUICK), ej.plan(people, budget=0, **QUICK):
        ej.save_plan(found, tmp_path / "plan.csv", overwrite=True)
        loaded = ej.load_plan(tmp_path / "plan.csv", people, steps=4)
        assert (loaded.seeds, loaded.adoption) == (found.seeds, found.adoption)
    with pytest.raises(ValueError, match="overwrite=True"):
        ej.save_plan(found, tmp_path / "plan.csv")


def test_a_table_of_ones_own_needs_three_columns(people, tmp_path):
    (tmp_path / "own.csv").write_text("amount,person,step\n26,=1+1,0\n24,01,0\n")
    loaded = ej.load_plan(tmp_path / "own.csv", people, steps=4, price=100)
    assert loaded.group_adoption == {"g": 0.5, "rest": 0}
    assert loaded.spend == pytest.approx(50)


def test_a_header_in_capitals_and_another_form_of_an_accent_read_alike(tmp_path):
    people = labelled(["Zoe\u0308", *"abcde"])
    (tmp_path / "own.csv").write_text(
        HEADER.upper() + "Zo\u00eb,0,30,100,pay,1\na,0,0,1,seed,1\n", encoding="utf-8"
    )
    loaded = ej.load_plan(tmp_path / "own.csv", people, steps=4)
    assert (loaded.price[0], loaded.seeds) == (100, ["a"])


def test_labels_that_read_alike_are_refused(tmp_path):
    found = ej.plan(labelled([1, "1", 2, 3, 4, 5]), budget=0, **QUICK)
    with pytest.raises(ValueError, match="same as another"):
        ej.save_plan(found, tmp_path / "plan.csv")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("zed,0,1,1,pay,1", "row 2, column 'person' holds 'zed', which names nobody"),
        ("01,4,1,1,pay,1", "from 0 to 3"),
        ("01,0.5,1,1,pay,1", "not a whole number"),
        ("01,0,-1,1,pay,1", "amount is -1 in .*row 2"),
        ("01,0,,1,pay,1", "amount is nan"),
        ("01,0,1,1,pai,1", "Choose from: 'pay'"),
        ("01,0,1,1,pay,2", "Upgrade"),
        ("01,0,1,1,pay,1\n01,0,1,1,pay,1", "row 3.*repeats"),
        ("01,0,1,1,pay,1\n01,1,1,2,pay,1", "column 'price'"),
        ("01,0,1,1,seed,1", "Give 0"),
        ("01,2,0,1,seed,1", "Give 0"),
        ("01,0,0,1,seed,1\n1,0,0,1,repair,1", "separate plans"),
    ],
)
def test_a_faulty_row_is_named(people, tmp_path, rows, message):
    (tmp_path / "plan.csv").write_text(HEADER + rows)
    with pytest.raises(ValueError, match=message):
        ej.load_plan(tmp_path / "plan.csv", people, steps=4)
