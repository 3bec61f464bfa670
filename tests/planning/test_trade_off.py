import pytest

import epijax as ej

QUICK = {"steps": 4, "effort": 0.02}


def test_the_front_and_the_price_of_fairness():
    people = ej.Scenario.from_edges(
        [], [], people=6, seeds=[], resistivity=[0.1] * 4 + [0.25] * 2, groups={"poor": [4, 5]}
    )
    found = ej.trade_off(people, [5, 0.5], objectives=["maximin"], **QUICK)
    table = found.table.set_index(["budget", "objective"])
    assert table["adoption"].tolist() == pytest.approx([4 / 6, 3 / 6, 1, 1])
    assert table["adoption_gap"].tolist() == [1, 0, 0, 0]
    assert table["price_of_fairness"].tolist() == pytest.approx([0, 0.25, 0, 0])
    assert table["on_front"].all()
    assert not table["blind_loss"].any()
    run = ej.simulate(people, policy=found.policies[0.5, "maximin"], steps=4)
    assert float(run.spend.sum()) == pytest.approx(table["spend"][0.5, "maximin"])
    assert "spend" in ej.plot(found).get_xlabel()


def test_a_plan_that_overlooks_the_bias_pays_too_little():
    # Person 2 lacks 0.1 without bias, and 0.27 with it.
    trio = ej.Scenario.from_edges(
        [0, 1], [2, 2], people=3, seeds=[0], resistivity=[0, 1, 0.6], groups={"doubted": [0]}
    )
    row = ej.trade_off(trio, [0.3], objectives=[], **QUICK).table.iloc[0]
    assert (row["welfare"], row["blind_welfare"]) == pytest.approx((2 / 3, 1 / 3))
    assert row["blind_loss"] == pytest.approx(1 / 3)


def test_budgets_must_be_a_row(path_of_3):
    with pytest.raises(ValueError, match="Give a row"):
        ej.trade_off(path_of_3, 3)
