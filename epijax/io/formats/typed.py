"""Parquet, Stata, SPSS and SAS files, whose columns have types."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from epijax.base import limits
from epijax.base.internals import stata_layout
from epijax.io.formats.cells import as_cell, clean, is_missing
from epijax.io.formats.files import parsing, reader_of
from epijax.io.formats.grid import Grid, positions


class _Coded(NamedTuple):
    """A column as its distinct values, each of which becomes text once."""

    positions: np.ndarray  # of each row's value, or -1 where it is missing
    values: Any


def read_parquet(content: bytes, path: Path, ids: Sequence[str]) -> Grid:
    """A Parquet file, with any index that pandas saved in it."""
    import pyarrow as arrow  # slow to import
    from pyarrow import parquet

    with parsing(path, "Parquet"):
        about = parquet.read_metadata(arrow.BufferReader(content))
        groups = [about.row_group(at) for at in range(about.num_row_groups)]
        chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
        limits.CELLS.check(sum(chunk.num_values for chunk in chunks), path)
        limits.FILE_BYTES.check(sum(chunk.total_uncompressed_size for chunk in chunks), path)
        # As dictionaries, or one long text would be unpacked again for every row.
        leaves = [about.schema.column(at).path for at in range(about.num_columns)]
        table = parquet.ParquetFile(arrow.BufferReader(content), read_dictionary=leaves).read()
        names = [re.sub(r"^__index_level_\d+__$", "", name) for name in table.column_names]
        columns = [_arrow_coded(column, arrow) for column in table.columns]
        saved = table.schema.pandas_metadata or {}
        for described in saved.get("columns", ()):
            if described["numpy_type"].startswith("period["):
                at = table.column_names.index(described["field_name"])
                columns[at] = _periods(columns[at], described["numpy_type"])
        for index in saved.get("index_columns", ()):
            if isinstance(index, dict) and index["name"] is not None:  # a range is not stored
                counted = range(index["start"], index["stop"], index["step"])
                names.insert(0, str(index["name"]))
                columns.insert(0, _Coded(np.arange(about.num_rows), counted[: about.num_rows]))
        return _grid(path, names, columns, ids, {})


def _arrow_coded(column: Any, arrow: Any) -> _Coded:
    types = arrow.types
    is_special = isinstance(column.type, arrow.BaseExtensionType) or types.is_nested(column.type)
    if is_special or types.is_null(column.type) or not column.num_chunks:
        return _Coded(np.arange(len(column)), column.to_pylist())
    coded = column if types.is_dictionary(column.type) else column.dictionary_encode()
    coded = coded.unify_dictionaries().combine_chunks()
    return _Coded(coded.indices.fill_null(-1).to_numpy(), coded.dictionary)


def _periods(column: _Coded, dtype: str) -> _Coded:
    """pandas stores a period as its count from 1970."""
    frequency, counts = pd.PeriodDtype(dtype).freq, _texts(column.values)
    return column._replace(values=[n and pd.Period(ordinal=int(n), freq=frequency) for n in counts])


def read_stata(content: bytes, path: Path, ids: Sequence[str]) -> Grid:
    """A Stata file. Cells show their value labels, whose numbers are kept beside them."""
    with (
        parsing(path, "a Stata file"),
        pd.read_stata(io.BytesIO(content), convert_categoricals=False, iterator=True) as reader,
    ):
        names = list(reader.variable_labels())
        # pandas has no public way to the number of rows, or to a variable's labels and format.
        count, label_sets, formats = stata_layout(reader)
        limits.CELLS.check(count * len(names), path)
        frame, labels = reader.read(), reader.value_labels()
        for name, style in zip(names, formats, strict=True):
            frame[name] = frame[name].dt.year if style.startswith("%ty") else frame[name]
        by_column = {name: labels.get(one, {}) for name, one in zip(names, label_sets, strict=True)}
        return grid_of_frame(path, frame, ids, by_column)


def read_statistical(content: bytes, path: Path, ids: Sequence[str], form: str) -> Grid:
    """An SPSS or SAS file, in one of pyreadstat's forms. Value labels are as in Stata."""
    kind = "an SPSS file" if form in ("sav", "por") else "a SAS file"
    read = getattr(reader_of(path, kind, "pyreadstat"), f"read_{form}")
    with parsing(path, kind):
        about = read(io.BytesIO(content), metadataonly=True)[1]
        limits.CELLS.check((about.number_rows or 0) * about.number_columns, path)
        frame, about = read(io.BytesIO(content))
        return grid_of_frame(path, frame, ids, about.variable_value_labels)


def grid_of_frame(
    path: Path, frame: pd.DataFrame, ids: Sequence[str], labels: dict[str, Any]
) -> Grid:
    """A DataFrame as text. `labels` gives any column's label for each of its codes."""
    columns, codes = [], {}
    for name, values in frame.items():
        values = values.to_numpy() if values.dtype.kind == "f" else values  # keeps float32
        column = _Coded(*pd.factorize(values))
        if given := {as_cell(code): text for code, text in labels.get(name, {}).items()}:
            numbers = _texts(column.values)
            shown = _texts(given.get(number, number) for number in numbers)
            if len(set(shown) - {""}) == len(shown):  # or two numbers would merge
                numbers[is_missing(shown)] = ""
                codes[name] = dict(zip(shown, numbers, strict=True)) | {"": ""}
                column = column._replace(values=shown)
        columns.append(column)
    return _grid(path, list(frame.columns), columns, ids, codes)


def _texts(values: Any) -> np.ndarray:
    if hasattr(values, "to_pylist"):  # floats go through NumPy, where a float32 0.1 prints as 0.1
        is_float = str(values.type) in ("float", "double")
        values = values.to_numpy(zero_copy_only=False) if is_float else values.to_pylist()
    return np.array([clean(as_cell(value)) for value in values], object)


def _grid(
    path: Path,
    names: list[str],
    columns: list[_Coded],
    ids: Sequence[str],
    codes: dict[str, dict[str, str]],
) -> Grid:
    for at in positions(names, ids) or ():
        limits.PEOPLE.check(len(columns[at].values), path)
    body = [np.append(_texts(column.values), "")[column.positions] for column in columns]
    cells = np.vstack([_texts(names), np.column_stack(body)])
    grid = Grid(str(path), cells, np.arange(len(cells)), named=True, codes=codes)
    return grid.subset((cells != "").any(axis=1))
