"""The summaries and tables of `epijax tune`."""

from typing import Any

import numpy as np
import pandas as pd

from epijax.base.result import fields_of
from epijax.base.text import element_name
from epijax.io.output import as_csv, as_json
from epijax.io.study import Study
from epijax.model.parameters import element_names
from epijax.studies.tuning.front_result import ParetoFront
from epijax.studies.tuning.result import Tuned

FORMAT_VERSION = 1
FRONT_FORMAT_VERSION = 1


def summary_and_table(study: Study, options: dict[str, Any], found: Tuned) -> tuple[str, str]:
    """JSON with the figures and all that it takes to repeat them, and CSV of the values."""
    keys = "parameters before after improved feasible held_out aim maximises compared stages"
    rows = [
        (path, element_name(element), number)
        for path, value in found.parameters.items()
        for element, number in zip(
            element_names(found.scenario, path, np.shape(value)), np.ravel(value), strict=True
        )
    ]
    content = {"format_version": FORMAT_VERSION, **fields_of(found, keys), "options": options}
    table = pd.DataFrame(rows, columns=["parameter", "element", "value"])
    return as_json(content, study), as_csv(table)


def front_summary_and_table(
    study: Study, options: dict[str, Any], front: ParetoFront
) -> tuple[str, str]:
    """The same for a front, whose CSV has a row for each point."""
    figures = fields_of(front, "objectives maximised table untuned feasible compared")
    fair = None if front.fair is None else front.fair.table
    content = {"format_version": FRONT_FORMAT_VERSION, **figures, "fair": fair, "options": options}
    return as_json(content, study), as_csv(front.table)
