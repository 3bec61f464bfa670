"""Read the ties of an adjacency matrix, or of one for each relation and wave."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, issparse

from epijax.base import limits
from epijax.base.alignment import is_pandas
from epijax.base.checks import NON_NEGATIVE, checked
from epijax.errors import InputError
from epijax.model.graphs import Direction, oriented, unmirrored
from epijax.model.relations import wave_spans
from epijax.model.spells import NEVER


class _Layer(NamedTuple):
    """One of the matrices."""

    name: str  # for messages
    matrix: Any
    relation: Any
    first_step: int
    last_step: int


def matrix_ties(
    given: Any, *, direction: Direction, weighted: bool, labels: Any, wave_starts: Any
) -> dict[str, Any]:
    """The arguments of `Scenario.from_edges` for those of `Scenario.from_adjacency`."""
    layers = list(_layers(given, wave_starts))
    if not layers:
        raise InputError("matrix is empty. Give a matrix for at least one relation.")
    read = [_entries(layer.name, layer.matrix, labels) for layer in layers]
    people, labels = read[0][0].shape[0], read[0][1]
    listed = []
    for layer, (entries, own_labels) in zip(layers, read, strict=True):
        if entries.shape[0] != people or _as_set(own_labels) != _as_set(labels):
            raise InputError(f"{layer.name} is of other people than {layers[0].name}. Match them.")
        rows, columns, values = entries.row, entries.col, entries.data
        if own_labels is not labels:
            position = {label: index for index, label in enumerate(labels)}
            moved = np.array([position[label] for label in own_labels])
            rows, columns = moved[rows], moved[columns]
        if direction == "undirected":
            kept = unmirrored(rows, columns, values if weighted else values > 0)
            rows, columns, values = rows[kept], columns[kept], values[kept]
        listed.append((rows, columns, values))

    rows, columns, values = map(np.concatenate, zip(*listed, strict=True))
    speakers, listeners = oriented(rows, columns, direction)
    arguments = {
        "speakers": speakers,
        "listeners": listeners,
        "people": people,
        "labels": labels,
        "weight": values if weighted else None,
        "directed": direction != "undirected",
    }
    sizes = [len(own_rows) for own_rows, _, _ in listed]
    if isinstance(given, Mapping):
        arguments["relations"] = {
            name: np.repeat([layer.relation == name for layer in layers], sizes) for name in given
        }
    if any(layer.first_step > 0 for layer in layers):
        arguments["first_step"] = np.repeat([layer.first_step for layer in layers], sizes)
        arguments["last_step"] = np.repeat([layer.last_step for layer in layers], sizes)
    return arguments


def _as_set(labels: Any) -> set[Any] | None:
    return None if labels is None else set(labels)


def _layers(given: Any, wave_starts: Any) -> Iterator[_Layer]:
    by_relation = given if isinstance(given, Mapping) else {None: given}
    if wave_starts is not None and not any(map(_is_list_of_waves, by_relation.values())):
        raise InputError("wave_starts needs a list of matrices, with one for each wave.")
    for relation, waves in by_relation.items():
        name = "matrix" if relation is None else f"matrix[{relation!r}]"
        if not _is_list_of_waves(waves):
            yield _Layer(name=name, matrix=waves, relation=relation, first_step=0, last_step=NEVER)
            continue
        starts = range(len(waves)) if wave_starts is None else wave_starts
        if np.shape(starts) != (len(waves),):
            raise InputError(f"wave_starts must list a step for each of the waves of {name}.")
        spans = wave_spans(starts)
        for wave, matrix in enumerate(waves):
            yield _Layer(
                name=f"{name}[{wave}]",
                matrix=matrix,
                relation=relation,
                first_step=spans.first[wave],
                last_step=spans.last[wave],
            )


def _is_list_of_waves(given: Any) -> bool:
    return isinstance(given, list | tuple) and bool(given) and len(_shape(given[0])) == 2


def _shape(matrix: Any) -> tuple[int, ...]:
    try:
        return np.shape(matrix)
    except ValueError:  # its rows differ in length
        return ()


def _columns_of(name: str, rows: list[Any], columns: list[Any]) -> list[int]:
    """The column of each row's person. pandas reads the row label 7 as a column's label "7"."""
    if set(rows) != set(columns):
        rows, columns = [str(label) for label in rows], [str(label) for label in columns]
    if len(set(rows)) < len(rows) or set(rows) != set(columns):
        raise InputError(f"{name} has other labels on its rows than its columns. Match them.")
    position = {label: index for index, label in enumerate(columns)}
    return [position[label] for label in rows]


def _entries(name: str, matrix: Any, labels: Any) -> tuple[Any, Any]:
    """The non-zero entries of an adjacency matrix, as a COO array, and the labels of its rows."""
    shape = _shape(matrix)
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise InputError(f"{name} has shape {shape}. Give a row and a column for each person.")
    limits.PEOPLE.check(shape[0], name)
    if is_pandas(matrix):
        if labels is not None:
            raise InputError(f"{name} has labels of its own. Leave out labels, or give an array.")
        labels = matrix.index.tolist()
        matrix = matrix.iloc[:, _columns_of(name, labels, matrix.columns.tolist())]
    if not issparse(matrix):
        matrix = checked(name, matrix, NON_NEGATIVE, lambda at: f"at {divmod(at, shape[0])}")
    limits.TIES.check(matrix.nnz if issparse(matrix) else int(np.count_nonzero(matrix)), name)
    entries = coo_array(matrix, dtype=float, copy=True)
    entries.sum_duplicates()  # which is what they mean to SciPy
    entries.eliminate_zeros()
    rows, columns = entries.coords
    checked(name, entries.data, NON_NEGATIVE, lambda at: f"at ({rows[at]}, {columns[at]})")
    return entries, labels
