"""A study's summary, and its people as a table."""

from typing import Any

import numpy as np
import pandas as pd

from epijax.io.output import as_csv, as_json
from epijax.io.study import Study
from epijax.model.scenario import PER_PERSON, Scenario, names_of
from epijax.model.setup import scenario_of
from epijax.model.simulate import Run, check_run
from epijax.studies.effect.overview import WITH_POLICY, Overview

FORMAT_VERSION = 1


def people_table(scenario: Scenario, run: Run | None = None) -> pd.DataFrame:
    """A table of the people, and of what happened to each in a run.

    Args:
        scenario: The people, as a `Scenario`, or a fit from `calibrate`.
        run: What `simulate` returned for these people. By default the table describes only the
            scenario.

    Returns:
        A DataFrame with a row per person, by label. Its columns are `seed`, `group:NAME` for each
        group, `unknown_group`, `resistivity`, `reliability` and `responsiveness`.

        A run adds `adopted` (at the end), `spend` (in units of input) and `adoption_step`, the
        first step at which adoption is 1, which is missing if there is none. Under `Rival` it also
        adds `rival`, for those who end with the other product.

    >>> import epijax as ej
    >>> path = ej.Scenario.from_edges([0], [1], people=3, seeds=[0], resistivity=0.5)
    >>> people_table(path, ej.simulate(path))["adoption_step"].tolist()
    [0, 1, <NA>]
    """
    scenario = scenario_of(scenario)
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
    table = table.assign(
        adopted=adopted, adoption_step=adoption_steps(run), spend=np.asarray(run.spend)
    )
    return table if run.rival is None else table.assign(rival=np.asarray(run.rival[-1]))


def adoption_steps(run: Run) -> pd.arrays.IntegerArray:
    """(people,) the first step at which adoption is 1."""
    is_whole = np.asarray(run.adoption) == 1
    return pd.arrays.IntegerArray(is_whole.argmax(axis=0), ~is_whole.any(axis=0))


def summary_json(study: Study, found: Overview, tuning: dict[str, Any] | None) -> str:
    """The figures, settings and versions. What is undefined or not reached is null."""
    scenario = found.scenario
    summary = {
        "format_version": FORMAT_VERSION,
        "people": scenario.people,
        "ties": scenario.ties,
        "seeds": np.count_nonzero(scenario.seeds),
        "groups": {name: members.sum() for name, members in found.groups.items()},
        "unknown_group": np.count_nonzero(scenario.unknown),
        "left_out": study.left_out,
        "unreachable": found.unreachable.sum(),
        "blocked": None if found.blocked is None else found.blocked.sum(),
        "blocked_if_fair": None if found.blocked_if_fair is None else found.blocked_if_fair.sum(),
        **found.as_written.loc[["adoption", "cost", "completion_time"], "biased"].to_dict(),
        **{arm: table.to_dict("index") for arm, table in found.effects.items()},
        "factor_slope": found.slope and found.slope._asdict() | {"agrees": found.slope.agrees},
        "tuning": tuning,
    }
    return as_json(summary, study)


def people_csv(found: Overview) -> str:
    """A row per person. An empty adoption step means never. A random rule gives chances."""
    scenario = found.scenario
    flags = {
        "seed": np.asarray(scenario.seeds) > 0,
        **{f"group:{name}": members for name, members in found.groups.items()},
        "unknown_group": np.asarray(scenario.unknown),
        "reachable": ~found.unreachable,
    } | ({} if found.blocked is None else {"blocked": found.blocked})
    ids = [str(label) for label in names_of(scenario)]
    table = pd.DataFrame({"id": ids, **{k: v.astype(int) for k, v in flags.items()}})
    for name in "resistivity", "reliability", "responsiveness":
        table[name] = np.asarray(getattr(scenario, name))
    for arm, runs in found.runs.items():
        for network, run in zip(("biased", "fair"), runs, strict=True):
            if found.draws:
                table[f"adoption_chance_{arm}_{network}"] = np.asarray(run.final_adoption)
            else:
                table[f"adoption_step_{arm}_{network}"] = adoption_steps(run)
            if run.rival is not None:
                table[f"rival_{arm}_{network}"] = np.asarray(run.rival[-1])
            if arm == WITH_POLICY:
                table[f"spend_{network}"] = np.asarray(run.spend)
    return as_csv(table)
