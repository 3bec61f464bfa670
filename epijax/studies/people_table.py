"""People, and what a run did to them, as a table."""

import numpy as np
import pandas as pd

from epijax.model.scenario import PER_PERSON, Scenario, names_of
from epijax.model.setup import make_setup
from epijax.model.simulate import Run, check_run


def people_table(scenario: Scenario, run: Run | None = None) -> pd.DataFrame:
    """A row per person, by label: `seed`, `group:NAME`, `unknown_group`, and their three numbers.

    With a run, also `adopted`, `adoption_step` (missing until adoption is 1) and `spend`.

    >>> import epijax as ej
    >>> path = ej.Scenario.from_edges([0], [1], people=3, seeds=[0], resistivity=0.5)
    >>> people_table(path, ej.simulate(path))["adoption_step"].tolist()
    [0, 1, <NA>]
    """
    make_setup(scenario)
    columns = {
        "seed": scenario.seeds > 0,
        **{f"group:{name}": scenario.members(name) for name in scenario.groups},
        "unknown_group": scenario.unknown,
        **{name: getattr(scenario, name) for name in PER_PERSON},
    }
    labels = pd.Index(names_of(scenario), name="person", tupleize_cols=False)
    table = pd.DataFrame({name: np.asarray(one) for name, one in columns.items()}, labels)
    if run is None:
        return table
    adopted = np.asarray(check_run(scenario, run).final_adoption)
    return table.assign(
        adopted=adopted, adoption_step=adoption_steps(run), spend=np.asarray(run.spend)
    )


def adoption_steps(run: Run) -> pd.arrays.IntegerArray:
    """(people,) the first step at which adoption is 1."""
    is_whole = np.asarray(run.adoption) == 1
    return pd.arrays.IntegerArray(is_whole.argmax(axis=0), ~is_whole[-1])
