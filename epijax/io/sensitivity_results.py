"""The summary and tables of `epijax sensitivity`."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from epijax.io.output import as_csv, as_json, with_index
from epijax.io.study import Study

FORMAT_VERSION = 1


def summary_json(study: Study, options: Mapping[str, Any], found: Mapping[str, Any]) -> str:
    """Each result's figures and verdict, with the settings and versions to repeat them."""
    results = {kind: _summary(result) for kind, result in found.items()}
    return as_json({"format_version": FORMAT_VERSION, **results, "options": dict(options)}, study)


def _summary(result: Any) -> dict[str, Any]:
    fields = [field.name for field in dataclasses.fields(result)]
    names = [*fields, "method", "agreement", "trusted", "remedy"]
    in_table = "gradient", "curve"
    return {
        name: getattr(result, name)
        for name in names
        if hasattr(result, name) and name not in in_table
    }


def table_csv(result: Any) -> str:
    """A result's whole table. Ties and lists of people are JSON arrays."""

    def flat(cell: Any) -> Any:
        return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | tuple) else cell

    return as_csv(with_index(result.table).map(flat))
