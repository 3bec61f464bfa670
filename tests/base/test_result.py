"""A result is worded once, with its cautions, wherever it shows."""

import gzip
import pickle
from dataclasses import replace

import pandas as pd
import pytest

import epijax as ej
from tests.released import OBJECTS

STORED = {
    name: found
    for name, stored in pickle.loads(gzip.decompress(OBJECTS.read_bytes())).items()
    if isinstance(found := pickle.loads(stored), ej.Result)
}


@pytest.mark.parametrize("name", STORED)
def test_every_result_shows_its_cautions(name):
    found = STORED[name]
    assert found.trusted == (not found.cautions) == ("NOT TRUSTED" not in repr(found))
    assert all(caution in repr(found) for caution in found.cautions)
    assert found._repr_html_().count("<table") >= 1
    assert " --" not in repr(found).replace("---", "")


@pytest.mark.slow
def test_a_notebook_sees_a_fragile_plan():
    chain = ej.Scenario.from_edges(range(9), range(1, 10), people=10, seeds=[], resistivity=1.0)
    found = ej.plan(chain, budget=1.1, steps=12, effort=0.01, progress=False)
    assert found.adoption == 1
    assert "FRAGILE" in found._repr_html_()
    assert not found.trusted


def test_a_gain_within_its_error_is_not_confirmed():
    held_out = pd.DataFrame({"change": [-1.0], "standard_error": [0.6]})
    tuned = replace(STORED["tuned"], improved=True, held_out=held_out)
    assert "NOT CONFIRMED" in repr(tuned)
    assert replace(tuned, held_out=held_out.assign(standard_error=0.4)).trusted
    (caution,) = replace(tuned, held_out=held_out.assign(change=10.2, standard_error=0.09)).cautions
    assert "rises by 10.2 ± 0.09" in caution


def test_impossible_sobol_indices_get_a_caution():
    found = STORED["indices"]
    table = found.table.assign(first_order_low=[1.2, 0.0], first_order_high=[1.9, 0.5])
    (caution,) = replace(found, table=table).cautions
    assert "resistivity are impossible" in caution
