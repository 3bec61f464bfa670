"""The summary and the per-person table of a study."""

import numpy as np
import pandas as pd

from epijax.io.output import as_csv, as_json
from epijax.io.study import Study
from epijax.model.scenario import names_of
from epijax.studies.overview import WITH_POLICY, Overview
from epijax.studies.people_table import adoption_steps
from epijax.studies.tuning.tune import Tuned

FORMAT_VERSION = 1


def summary_json(study: Study, found: Overview, tuned: Tuned | None) -> str:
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
        "blocked": found.blocked.sum(),
        "blocked_if_fair": found.blocked_if_fair.sum(),
        **found.as_written.loc[["adoption", "cost", "completion_time"], "biased"].to_dict(),
        **{arm: table.to_dict("index") for arm, table in found.effects.items()},
        "factor_slope": found.slope and found.slope._asdict() | {"agrees": found.slope.agrees},
        "tuning": tuned and {key: getattr(tuned, key) for key in ("parameters", "before", "after")},
    }
    return as_json(summary, study)


def people_csv(found: Overview) -> str:
    """A row per person. An empty adoption step means that they did not adopt."""
    scenario = found.scenario
    flags = {
        "seed": np.asarray(scenario.seeds) > 0,
        **{f"group:{name}": members for name, members in found.groups.items()},
        "unknown_group": np.asarray(scenario.unknown),
        "reachable": ~found.unreachable,
        "blocked": found.blocked,
    }
    ids = [str(label) for label in names_of(scenario)]
    table = pd.DataFrame({"id": ids, **{k: v.astype(int) for k, v in flags.items()}})
    for name in "resistivity", "reliability", "responsiveness":
        table[name] = np.asarray(getattr(scenario, name))
    for arm, runs in found.runs.items():
        for network, run in zip(("biased", "fair"), runs, strict=True):
            table[f"adoption_step_{arm}_{network}"] = adoption_steps(run)
            if arm == WITH_POLICY:
                table[f"spend_{network}"] = np.asarray(run.spend)
    return as_csv(table)
