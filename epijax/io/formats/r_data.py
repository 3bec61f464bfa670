"""Data frames, matrices and tables in R's .rds and .RData files.

rdata turns each vector into an array, but loses the shape of a character matrix and the names of
value labels. So the attributes are read here, from the tree that it parses.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from epijax.base import limits
from epijax.errors import InputError, listing
from epijax.io.formats.cells import as_cell
from epijax.io.formats.files import choose_part, parsing, reader_of
from epijax.io.formats.grid import Grid, positions
from epijax.io.formats.typed import grid_of_frame

Node = Any  # an object in the parsed tree


def read_r(content: bytes, path: Path, part: str | None, ids: Sequence[str]) -> Grid:
    """One data frame or matrix. Row names are the column "", and value labels are as in Stata."""
    rdata = reader_of(path, "R data", "rdata")
    with parsing(path, "R data"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of classes that it leaves as lists, such as tibble
        file = _File(rdata, content)
        objects = file.objects()
        tables = [name for name, node in objects.items() if file.is_table(node)]
        if not tables:
            raise InputError(
                f"{path} holds no data frame or matrix, but {listing(objects)}. Export a network "
                "object as GraphML, or its ties as CSV."
            )
        with_ids = [name for name in tables if positions(file.names(objects[name]), ids)]
        table = objects[choose_part(path, part, tables, with_ids or tables)]
        if "data.frame" not in file.classes(table):
            limits.CELLS.check(len(table.value), path)
            return grid_of_frame(path, _with_row_names(file.matrix(table)), ids, {})
        frame = file.frame(table)
        limits.CELLS.check(frame.size, path)
        labels = dict(zip(file.names(table), map(file.value_labels, table.value), strict=True))
        return grid_of_frame(path, _with_row_names(frame), ids, labels)


class _File:
    """A parsed file."""

    def __init__(self, rdata: Any, content: bytes) -> None:
        self._conversion = rdata.conversion
        self._parsed = rdata.parser.parse_data(content)
        self._classes = {**rdata.conversion.DEFAULT_CLASS_MAP, "Date": _dates, "integer64": _longs}

    def convert(self, node: Node) -> Any:
        whole = replace(self._parsed, object=node)
        return self._conversion.convert(whole, self._classes, default_encoding="utf-8")

    def objects(self) -> dict[str, Node]:
        """Those of a workspace or of a named list, or else the only one."""
        top = self._parsed.object
        if top.info.type.name == "LIST":
            return dict(self._pairs(top))
        if top.info.type.name == "VEC" and not self.is_table(top) and self.names(top):
            return dict(zip(self.names(top), top.value, strict=True))
        return {"": top}

    def is_table(self, node: Node) -> bool:
        is_matrix = len(self._attribute(node, "dim")) == 2 and node.info.type.name != "VEC"
        return is_matrix or "data.frame" in self.classes(node)

    def classes(self, node: Node) -> list[str]:
        return self._attribute(node, "class")

    def names(self, node: Node) -> list[str]:
        return [str(name) for name in self._attribute(node, "names")]

    def value_labels(self, column: Node) -> dict[Any, str]:
        """The label of each code, as the packages haven and foreign keep them."""
        attributes = dict(self._pairs(column.attributes))
        labels = attributes.get("labels") or attributes.get("value.labels")
        if labels is None or not self.names(labels):
            return {}
        return dict(zip(self._cells(labels).tolist(), self.names(labels), strict=True))

    def frame(self, node: Node) -> pd.DataFrame:
        """With every column, even if two have one name, or one is a matrix."""
        columns = [
            part
            for name, column in zip(self.names(node), node.value, strict=True)
            for part in self._columns(name, column)
        ]
        frame = pd.concat(columns, axis=1)
        row_names = self._attribute(node, "row.names")
        is_counted = len(row_names) != len(frame) or row_names[0] is None  # R's short form
        return frame if is_counted else frame.set_axis(row_names)

    def _columns(self, name: str, node: Node) -> Iterator[pd.Series]:
        if self.is_table(node):  # as scale() makes it
            inner = self.frame(node) if node.info.type.name == "VEC" else self.matrix(node)
            for part, cells in inner.reset_index(drop=True).items():
                yield cells.rename(name if inner.shape[1] == 1 else f"{name}.{part}")
            return
        values = self.convert(node)
        values = values.values if hasattr(values, "coords") else values  # which had names
        cells = pd.Series(values.tolist() if np.ma.isMaskedArray(values) else values, name=name)
        is_declared_missing = cells.isin(self._attribute(node, "na_values"))
        if codes := self._attribute(node, "na_range"):
            is_declared_missing |= cells.between(*codes)
        yield cells.mask(is_declared_missing) if is_declared_missing.any() else cells

    def matrix(self, node: Node) -> pd.DataFrame:
        """With any names of its rows and columns."""
        cells = self._cells(node)
        if "integer64" in self.classes(node):
            cells = np.asarray(_longs(cells, None), object)
        if levels := self._attribute(node, "levels"):
            cells = np.array([code and levels[code - 1] for code in cells.tolist()], object)
        frame = pd.DataFrame(cells.reshape(self._attribute(node, "dim"), order="F"))
        frame = frame.rename(index=lambda row: row + 1, columns=lambda column: f"V{column + 1}")
        names = dict(self._pairs(node.attributes)).get("dimnames")
        for axis, labels in enumerate(names.value if names else ()):
            if labels.value is not None:
                frame = frame.set_axis(list(map(as_cell, self._cells(labels))), axis=axis)
        return _squared(frame) if "table" in self.classes(node) else frame

    def _cells(self, node: Node) -> np.ndarray:
        """A vector's values, whatever its attributes make of them."""
        return self.convert(replace(node, attributes=None, info=replace(node.info, object=False)))

    def _attribute(self, node: Node, name: str) -> list[Any]:
        attribute = dict(self._pairs(node.attributes)).get(name)
        return [] if attribute is None else self._cells(attribute).tolist()

    def _pairs(self, chain: Node) -> Iterator[tuple[str, Node]]:
        """The names and values in one of R's linked lists."""
        while chain is not None and chain.info.type.name == "LIST":
            yield str(self.convert(chain.tag)), chain.value[0]
            chain = chain.value[1]


def _with_row_names(frame: pd.DataFrame) -> pd.DataFrame:
    counts = [list(range(start, start + len(frame))) for start in (0, 1)]
    only_count = frame.index.tolist() in counts
    return frame if only_count else frame.reset_index(names="")


def _squared(counts: pd.DataFrame) -> pd.DataFrame:
    """table(from, to) has no row for those who name nobody, nor a column for those never named."""
    if 2 * counts.index.isin(counts.columns).sum() < min(counts.shape):
        return counts  # whose rows and columns are other things
    people = counts.index.union(counts.columns, sort=False)
    limits.CELLS.check(len(people) ** 2, "The table")
    return counts.reindex(index=people, columns=people, fill_value=0)


def _dates(days: Any, _: Any) -> Any:
    return pd.to_datetime(np.ma.filled(np.ma.array(days, float), np.nan), unit="D")


def _longs(doubles: Any, _: Any) -> Any:
    """The package bit64 keeps each integer's 64 bits in a double, and NA as the least."""
    integers = np.array(doubles, np.float64).view(np.int64)
    is_missing = integers == np.iinfo(np.int64).min
    return pd.arrays.IntegerArray(integers.ravel(), is_missing.ravel())
