"""CSV and its kin: find the separator, and split the text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from epijax.base import limits
from epijax.errors import InputError
from epijax.io.formats.cells import is_number
from epijax.io.formats.grid import HEAD, Grid, collect, positions

_COMMENT = re.compile(r"[#%]+(\s|$)")
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*[\r\n]+', re.IGNORECASE)  # as Excel takes it
_ATTRIBUTES = re.compile(r"\S+ \S+ \{('.*)?\}\s")  # as NetworkX writes an edge list


def split(text: str, name: str, ids: Sequence[str] = ()) -> Grid:
    """The cells of delimited text. `ids` are columns that it is expected to have."""
    count = max(text.count("\n"), text.count("\r"))
    limits.CELLS.check(count, name)
    # Unlike StringIO, this does not take four bytes a character.
    stream = io.TextIOWrapper(io.BytesIO(text.rstrip("\x1a").encode()), "utf-8", newline="")
    lines: Iterator[str] = map(_weight_only, stream) if _ATTRIBUTES.match(text) else stream
    above: list[str] = []
    head: list[str] = []
    for line in lines:
        if head or (line.strip() and not (_COMMENT.match(line) or _DECLARED.fullmatch(line))):
            head.append(line)
        else:
            above.append(line)
        if len(head) == HEAD:
            break
    declared = _DECLARED.match(text)
    separator = declared[1] if declared and declared[1] not in '"\r' else _separator(head, ids)
    limits.CELLS.check(count + text.count(separator), name)
    preamble = ["\n"] * len(above)
    if above and not _DECLARED.fullmatch(above[-1]):
        heading = above[-1].lstrip("#% \t") if separator == " " else above[-1]
        if _is_header(heading, head, separator, ids):
            preamble[-1] = heading
    grid = collect(name, _records(chain(preamble, head, lines), separator, name), ids)
    quoted = all(line.startswith('"') for line in head[-3:] if line.strip())
    return replace(grid, separator=separator, quoted=quoted)


def _weight_only(line: str) -> str:
    ends, _, attributes = line.partition(" {")
    weight = re.search(r"'weight': (?:np\.\w+\()?([^,)}\s]+)", attributes)
    return ends if not attributes else f"{ends} {weight[1] if weight else 'NA'}"


def _reader(lines: Iterable[str], separator: str, *, strict: bool) -> Iterator[list[str]]:
    if separator == " ":
        lines = ("" if _COMMENT.match(line) else line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _records(lines: Iterable[str], separator: str, name: str) -> Iterator[list[str]]:
    row = 1
    try:
        for record in _reader(lines, separator, strict=True):
            yield record
            row += 1
    except csv.Error as error:
        raise InputError(f"{name}, row {row}: {error}. Check its quotation marks.") from None


def _sample(head: list[str], separator: str) -> list[list[str]]:
    try:
        return [row for row in _reader(head, separator, strict=False) if any(map(str.strip, row))]
    except csv.Error:  # a cell too long, as is a wide row under the wrong separator
        return []


class _Fit(NamedTuple):
    """How well a separator splits the first rows, best last."""

    named: bool  # whether a row holds the expected columns
    share: float  # of the rows that have the usual width, if that is above 1
    width: int


def _fit(head: list[str], separator: str, ids: Sequence[str]) -> _Fit:
    rows = _sample(head, separator)
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda one: (widths[one], one), default=0)
    headers = [len(row) for row in rows if positions(row, ids)]
    if separator == " " and len(ids) < 3:  # or any title with the word "id" in it would pass
        headers = [length for length in headers if width - length in (0, 1)]
    named = any(length > 1 or separator == "," for length in headers)
    return _Fit(named, widths[width] / len(rows) if width > 1 else 0, width)


def _separator(head: list[str], ids: Sequence[str]) -> str:
    # Commas come last, as they also stand inside numbers and names.
    fits = {separator: _fit(head, separator, ids) for separator in "\t;|,"}
    best = max(fits, key=fits.__getitem__)
    if fits[best].named:
        return best
    spaces = _fit(head, " ", ids)
    if spaces.named or (fits[best].share < 0.5 and spaces.share > fits[best].share):
        return " "
    has_comma_header = any(len(row) == 1 and "," in row[0] for row in _sample(head[:1], " "))
    if best == "," and spaces.width > fits[best].width and not has_comma_header:  # decimal commas?
        cells = islice(chain.from_iterable(_sample(head, " ")[1:]), 1000)
        return " " if all(is_number(cell) and not cell.endswith(",") for cell in cells) else best
    return best if fits[best].share else ","


def _is_header(comment: str, head: list[str], separator: str, ids: Sequence[str]) -> bool:
    """NumPy writes the header as a comment, and a column may be called "% female"."""
    heading, rows = _sample([comment], separator), _sample(head, separator)
    if not (heading and rows) or len(heading[0]) != len(rows[0]):
        return False
    if ids:
        return bool(positions(heading[0], ids)) and not any(positions(row, ids) for row in rows)
    return any(map(is_number, rows[0]))
