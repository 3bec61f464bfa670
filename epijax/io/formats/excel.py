"""One sheet of an Excel workbook."""

import io
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from epijax.base import limits
from epijax.errors import InputError, warn
from epijax.io.formats.cells import as_cell
from epijax.io.formats.files import check_prolog, choose_part, parsing
from epijax.io.formats.grid import HEAD, Grid, collect, positions

XLS = b"\xd0\xcf\x11\xe0"
_LAST_ROW = 1 << 20


def read_sheet(content: bytes, path: Path, title: str | None, ids: Sequence[str]) -> Grid:
    """The sheet named, or else the only one that holds a table with the columns `ids`."""
    with parsing(path, "an Excel workbook"), warnings.catch_warnings(), ExitStack() as opened:
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and drop-down lists
        from openpyxl import load_workbook as load  # slow to import
        from python_calamine import load_workbook as load_any

        def sheet_of(title: str, *, with_merges: bool = False) -> Any:
            book = load_any(io.BytesIO(content))
            return book.get_sheet_by_name(title, load_merged_cells=with_merges)

        # Only openpyxl shows number formats and formulas; only calamine reads .xls and strict XML.
        is_usual, may_merge = (False, True) if content.startswith(XLS) else _survey(content, path)
        if is_usual:
            options = {"read_only": True, "keep_links": False}
            values, formulas = (
                opened.enter_context(closing(load(io.BytesIO(content), data_only=one, **options)))
                for one in (True, False)
            )
            for sheet in (*values.worksheets, *formulas.worksheets):
                sheet.reset_dimensions()  # some programs state too few, and rows would be lost
            heads = {one.title: list(islice(one.values, HEAD)) for one in values.worksheets}
        else:
            titles = load_any(io.BytesIO(content)).sheet_names
            heads = {one: sheet_of(one).to_python(nrows=HEAD) for one in titles}
        ranks = {one: _rank(head, ids) for one, head in heads.items()}
        best = [one for one in ranks if ranks[one] == max(ranks.values())]
        title = choose_part(path, title, list(ranks), best if ranks[best[0]][-1] else best[:1])
        name = f"{path}#{title}" if len(ranks) > 1 else str(path)
        if is_usual:
            grid = collect(name, _rows(formulas[title], values[title], name), ids)
        else:
            rows = sheet_of(title).to_python(skip_empty_area=False)
            grid = collect(name, ([as_cell(cell) for cell in row] for row in rows), ids)
        merged = sheet_of(title, with_merges=True).merged_cell_ranges if may_merge else None
        return _unmerged(grid, merged or [])


def _survey(content: bytes, path: Path) -> tuple[bool, bool]:
    """Check an archive. Is it Excel's usual XML, and has it merged cells?"""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{path} is not an .xlsx workbook. Unpack it, or save it as .xlsx.")
        # zipfile reads no further than the size that a member states.
        limits.FILE_BYTES.check(sum(member.file_size for member in archive.infolist()), path)
        for member in archive.infolist():
            with archive.open(member) as stream:
                check_prolog(stream, path)
        is_strict = b"purl.oclc.org/ooxml/spreadsheetml" in archive.read("xl/workbook.xml")
        return not is_strict, any(b"mergeCell " in archive.read(one) for one in archive.infolist())


def _unmerged(grid: Grid, merged: list[Any]) -> Grid:
    """A merged cell's value in each of its rows, and a note of the columns that it spans."""
    cells, spans = grid.cells.copy(), np.zeros(grid.cells.shape, bool)
    for (top, left), (bottom, right) in merged:
        first, stop = np.searchsorted(grid.rows, [top + 1, bottom + 2])
        if first < stop and grid.rows[first] == top + 1 and left < cells.shape[1]:
            cells[first:stop, left] = cells[first, left]
            spans[first:stop, left + 1 : right + 1] = bool(cells[first, left])
    used = (cells != "").any(axis=0)
    return replace(
        grid, cells=cells[:, used], lengths=None, spans=spans[:, used] if merged else None
    )


def _rank(head: list[Any], ids: Sequence[str]) -> tuple[bool, ...]:
    """Whether a sheet has the expected columns, is more than notes, and holds anything."""
    rows = [[as_cell(cell) for cell in row] for row in head]
    filled = [sum(map(bool, row)) for row in rows]
    return any(positions(row, ids) for row in rows), sum(n > 1 for n in filled) > 1, any(filled)


def _rows(formulas: Any, values: Any, name: str) -> Iterator[list[str]]:
    # Only the first view tells a blank cell from a formula that was never calculated.
    results, read, raw = iter(values.rows), 0, []
    for number, row in enumerate(formulas.rows):
        if number == _LAST_ROW:
            raise InputError(f"{name} has more rows than a sheet can hold. Save it again.")
        cells = list(row)
        if at := [column for column, cell in enumerate(cells) if cell.data_type == "f"]:
            saved, read = next(islice(results, number - read, None)), number + 1
            for column in at:
                if saved[column].value is None and saved[column].data_type == "n":
                    raw.append(cells[column].coordinate)
                else:
                    cells[column] = saved[column]
        while cells and cells[-1].value is None:
            cells.pop()
        yield ["" if cell.value is None else _text(cell) for cell in cells]
    if raw:
        warn(
            f"{name} has {len(raw):,} formula(s) without a saved result, which were read as "
            f"text; the first is in {raw[0]}. To calculate them, open and save the file in Excel."
        )


def _text(cell: Any) -> str:
    text = as_cell(cell.value)
    if cell.data_type == "n" and text.isdigit() and set(cell.number_format) == {"0"}:
        return text.zfill(len(cell.number_format))  # the id that shows as 007
    return text
