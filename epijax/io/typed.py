"""Parquet and Stata files, whose columns have types."""

import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from epijax import limits
from epijax.io.cells import as_cell, clean, for_each, is_missing
from epijax.io.files import optional, parsing
from epijax.io.grid import Grid


def read_parquet(content: bytes, path: Path, ids: Sequence[str]) -> Grid:
    """A Parquet file, with any index that pandas saved in it."""
    arrow, parquet = optional("pyarrow", path), optional("pyarrow.parquet", path)
    with parsing(path, "Parquet"):
        about = parquet.read_metadata(arrow.BufferReader(content))
        groups = [about.row_group(at) for at in range(about.num_row_groups)]
        chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
        _check_rows(about.num_rows, path, ids)
        limits.CELLS.check(sum(chunk.num_values for chunk in chunks), path)
        limits.FILE_BYTES.check(sum(chunk.total_uncompressed_size for chunk in chunks), path)
        # As dictionaries, or one long text would be unpacked again for every row.
        leaves = [about.schema.column(at).path for at in range(about.num_columns)]
        table = parquet.ParquetFile(arrow.BufferReader(content), read_dictionary=leaves).read()
        names = [re.sub(r"^__index_level_\d+__$", "", name) for name in table.column_names]
        columns = [_arrow_cells(column, arrow.types) for column in table.columns]
        for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(index, dict) and index["name"] is not None:  # a range is not stored
                counted = range(index["start"], index["stop"], index["step"])
                names.insert(0, str(index["name"]))
                columns.insert(0, _texts(counted[: about.num_rows]))
        return _grid(path, names, columns, {})


def _arrow_cells(column: Any, types: Any) -> np.ndarray:
    parts = [np.empty(0, object)]
    for chunk in column.chunks:
        if types.is_dictionary(chunk.type):
            texts = _texts([*chunk.dictionary.to_pylist(), None])
            parts.append(texts[chunk.indices.fill_null(-1).to_numpy()])
        elif types.is_floating(chunk.type):  # through NumPy, where a float32 0.1 prints as 0.1
            parts.append(_texts(chunk.to_numpy(zero_copy_only=False)))
        else:
            parts.append(_texts(chunk.to_pylist()))
    return np.concatenate(parts)


def read_stata(content: bytes, path: Path, ids: Sequence[str]) -> Grid:
    """A Stata file. Cells show their value labels, whose numbers are kept beside them."""
    with (
        parsing(path, "a Stata file"),
        pd.read_stata(io.BytesIO(content), convert_categoricals=False, iterator=True) as reader,
    ):
        variables = list(reader.variable_labels())
        # pandas has no public way to the number of rows, or to a variable's set of labels.
        rows, sets = reader._nobs, dict(zip(variables, reader._lbllist, strict=True))
        _check_rows(rows, path, ids)
        limits.CELLS.check(rows * len(variables), path)
        frame, labels = reader.read(), reader.value_labels()
        columns, codes = [], {}
        for name in variables:
            values = frame[name]
            cells = _texts(values.to_numpy() if values.dtype.kind == "f" else values)
            given = {str(code): clean(text) for code, text in labels.get(sets[name], {}).items()}
            shown = {cell: given.get(cell, cell) for cell in set(cells)}
            if given and len(set(shown.values())) == len(shown):  # or two codes would merge
                cells = for_each(cells, shown.__getitem__, object)
                labelled = np.array(list(shown.values()), object)
                numbers = np.where(is_missing(labelled), "", np.array(list(shown), object))
                codes[name] = dict(zip(labelled, numbers, strict=True))
            columns.append(cells)
        return _grid(path, variables, columns, codes)


def _check_rows(rows: int, path: Path, ids: Sequence[str]) -> None:
    if len(ids) == 1:  # a row per person
        limits.PEOPLE.check(rows, path)


def _texts(values: Iterable[Any]) -> np.ndarray:
    return np.array([clean(as_cell(value)) for value in values], object)


def _grid(
    path: Path, names: list[str], columns: list[np.ndarray], codes: dict[str, dict[str, str]]
) -> Grid:
    cells = np.vstack([_texts(names), np.column_stack(columns)])
    grid = Grid(str(path), cells, np.arange(len(cells)), named=True, codes=codes)
    return grid.subset((cells != "").any(axis=1))
