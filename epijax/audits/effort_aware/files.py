"""The summary and tables of `epijax audit effort`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from epijax.audits.effort_aware.reading import Panel, PanelColumns
from epijax.audits.effort_aware.result import EffortAudit
from epijax.base.result import fields_of
from epijax.io.output import as_csv, as_json

FORMAT_VERSION = 1
_SUMMARY = "effort.json"
_IN_SUMMARY = "models", "differences", "variants", "flags", "bins", "composition", "alphas"
_TABLES = *_IN_SUMMARY, "people", "left_out"


def file_names(has_true_labels: bool) -> list[str]:
    """Those that the command saves."""
    tables = [*_TABLES, "accuracy"] if has_true_labels else _TABLES
    return [_SUMMARY, *(f"effort_{name}.csv" for name in tables)]


def summary_json(
    found: EffortAudit,
    panel: Panel,
    table: Path,
    columns: PanelColumns,
    options: Mapping[str, Any],
) -> str:
    """All but the rows per person, with what it takes to repeat them. Undefined is null."""
    tables = _tables(found, panel)
    keys = "id period feature history groups use_last drop_incomplete"
    read = {key: getattr(columns, key) for key in keys.split()}
    read["people"] = columns.people and str(columns.people)
    summary = {
        "format_version": FORMAT_VERSION,
        "people": len(found.people),
        "left_out": len(panel.left_out),
        "periods": list(panel.history.columns),
        **fields_of(found, "coverage stable ranking_stable sampled_pairs notes"),
        **{name: tables[name] for name in (*_IN_SUMMARY, "accuracy") if name in tables},
        "settings": {"table": str(table), **read, **options, **found.settings},
    }
    return as_json(summary)


def contents(found: EffortAudit, panel: Panel, summary: str) -> dict[str, bytes]:
    """The summary, and each table as CSV."""
    texts = [summary, *map(as_csv, _tables(found, panel).values())]
    names = file_names(found.accuracy is not None)
    return {name: text.encode() for name, text in zip(names, texts, strict=True)}


def _tables(found: EffortAudit, panel: Panel) -> dict[str, pd.DataFrame]:
    pairs = [pair or (None, None) for pair in found.table["worst_pair"]]
    models = found.table.drop(columns="worst_pair").assign(
        worst_person=[pair[0] for pair in pairs], worst_partner=[pair[1] for pair in pairs]
    )
    special = {
        "models": models,
        "left_out": pd.DataFrame(panel.left_out.items(), columns=["id", "reason"]),
    }
    tables = {name: special[name] if name in special else getattr(found, name) for name in _TABLES}
    if found.accuracy is not None:
        tables["accuracy"] = found.accuracy
    return {name: one.reset_index(drop=one.index.names == [None]) for name, one in tables.items()}
