"""The summary and tables of `epijax sensitivity`."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import pandas as pd

from epijax.io.output import as_csv, as_json
from epijax.io.study import Study

FORMAT_VERSION = 1


def summary_json(study: Study, options: Mapping[str, Any], found: Mapping[str, Any]) -> str:
    """Each result's figures and verdict, with the settings and versions to repeat them."""
    results = {kind: _summary(result) for kind, result in found.items()}
    return as_json({"format_version": FORMAT_VERSION, **results, "options": dict(options)}, study)


def _summary(result: Any) -> dict[str, Any]:
    fields = [field.name for field in dataclasses.fields(result)]
    names = [*fields, "method", "agreement", "trusted", "remedy"]
    summary = {name: getattr(result, name) for name in names if hasattr(result, name)}
    return {
        name: _with_index(value).to_dict("records") if isinstance(value, pd.DataFrame) else value
        for name, value in summary.items()
        if name not in ("gradient", "curve")  # the table holds what matters of these
    }


def table_csv(result: Any) -> str:
    """A result's whole table. Ties and lists of people are JSON arrays."""

    def flat(cell: Any) -> Any:
        return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | tuple) else cell

    return as_csv(_with_index(result.table).map(flat))


def _with_index(table: pd.DataFrame) -> pd.DataFrame:
    return table.reset_index(drop=table.index.name is None)
