"""The summary and tables of `epijax sensitivity`."""

import json
from collections.abc import Mapping
from typing import Any

from epijax.base.result import Result, fields_of
from epijax.io.output import as_csv, as_json, with_index
from epijax.io.study import Study

FORMAT_VERSION = 1

_KEYS = {
    "derivatives": (
        "metric value value_error exact_value noise table checks runs method agreement remedy"
    ),
    "attribution": (
        "metric by method table effect standard_error exact_effect noise temperature remedy"
    ),
    "global": "metric method table constant runs",
    "tipping": "metric path table",
}


def summary_json(study: Study, options: Mapping[str, Any], found: Mapping[str, Result]) -> str:
    """Each result's figures and verdict, with the settings and versions to repeat them."""
    results = {kind: fields_of(result, _KEYS[kind]) for kind, result in found.items()}
    return as_json({"format_version": FORMAT_VERSION, **results, "options": dict(options)}, study)


def table_csv(result: Result) -> str:
    """A result's whole table. Ties and lists of people are JSON arrays."""

    def flat(cell: Any) -> Any:
        return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | tuple) else cell

    return as_csv(with_index(result.table).map(flat))
