"""An adjacency matrix in a MATLAB file."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array, issparse

from epijax.base import limits
from epijax.errors import InputError
from epijax.io.formats.cells import as_cell, for_each
from epijax.io.formats.files import choose_part, parsing, split_part
from epijax.io.networks.listed import Listed, counted, numbered_matrix
from epijax.io.tables import Table


def read_matlab(content: bytes, path: Path) -> Listed:
    """The one square matrix, or `file.mat#NAME`. Tables with a row per person are attributes."""
    from scipy.io import loadmat, whosmat  # slow to import

    file, part = split_part(path)
    if content.startswith(b"MATLAB 7.3"):
        raise InputError(f"{file} is of MATLAB's version 7.3. Save it with save(..., '-v7').")
    with parsing(file, "a MATLAB file"):
        for _, shape, kind in whosmat(io.BytesIO(content)):
            limits.CELLS.check(
                max(shape) if kind == "sparse" else np.prod(shape, dtype=float), file
            )
        held = loadmat(io.BytesIO(content), spmatrix=False)
        if "Problem" in held:  # as the SuiteSparse collection wraps it
            held["A"] = held["Problem"]["A"][0, 0]
        arrays = {
            name: one
            for name, one in held.items()
            if getattr(one, "ndim", 0) == 2 and one.dtype.kind in "biuf" and one.shape[0] > 1
        }
        squares = [name for name, one in arrays.items() if one.shape[0] == one.shape[1]]
        if not squares:
            raise InputError(f"{file} holds no square matrix. Give a row and a column per person.")
        matrix = coo_array(arrays[choose_part(file, part, squares, squares)].astype(float))
    people = matrix.shape[0]
    limits.PEOPLE.check(people, file)
    listed = numbered_matrix(str(file), people, np.column_stack(matrix.coords), matrix.data)
    columns = {
        name if one.shape[1] == 1 else f"{name}{at + 1}": for_each(column, as_cell, object)
        for name, one in arrays.items()
        if name not in (*squares, "id") and one.shape[0] == people and not issparse(one)
        for at, column in enumerate(np.where(np.isnan(one), "", one.astype(object)).T)
    }
    cells = np.column_stack([counted(people), *columns.values()])
    return replace(listed, people=Table(str(file), ["id", *columns], cells, np.arange(people) + 1))
