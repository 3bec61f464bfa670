"""Pajek. NetworkX reads the heading of each further relation as a tie between new people."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from epijax.base import limits
from epijax.errors import InputError, warn
from epijax.io.formats.cells import clean, folded, is_number, read_number
from epijax.io.networks.listed import ENDS, Listed, Records, by_label, counted
from epijax.io.tables import Table

_TOKEN = re.compile(r'"((?:\\"(?=.*")|[^"])*)"|(\S+)')
_RELATION = re.compile(r"\*\w+\s*:?\s*(\d+)\s*:?\s*(.*)")
_WHOLE = re.compile(r"[0-9]{1,18}")
_MISSING = re.compile(r"(9{6}|9{8})8(\.0*)?")  # in a partition or a vector
_COLUMNS = (*ENDS, "weight", "relation")
_TIES = ("*arcs", "*edges", "*arcslist", "*edgeslist", "*matrix")
_ATTRIBUTES = ("*partition", "*vector")
_OF_PROJECTS = (*_ATTRIBUTES, "*permutation", "*cluster", "*hierarchy")


def read_pajek(text: str, name: str) -> Listed:
    """The one network in a Pajek file, with each tie's relation, and its partitions and vectors."""
    reader = _Reader(name, text.count("\n"))
    for number, match in enumerate(re.finditer(r"(.*)\n?", text), start=1):
        if (line := match[1].strip()) and not line.startswith("%"):
            reader.read(number, line)
    return reader.finish()


class _Attribute(NamedTuple):
    """A partition or a vector, which has a value for each vertex."""

    name: str
    line: int
    cells: list[str]


class _Reader:
    def __init__(self, name: str, lines: int) -> None:
        self._name, self._line, self._lines = name, 0, lines
        self._section = ""
        self._people = 0
        self._vertices: dict[int, tuple[int, str, str]] = {}  # number -> line, label and mode
        self._ties = Records(name, limits.TIES, *_COLUMNS)
        self._mutual: list[bool] = []
        self._attributes: list[_Attribute] = []
        self._relation = ""
        self._relations: dict[str, str] = {}  # number -> name
        self._entries = 0  # of the matrix being read
        self._is_matrix = self._is_timed = False
        # A bare number in a heading names a relation, unless it counts the section's ties.
        self._bare, self._counted = ("", 0), list[slice]()

    def _refuse(self, fault: str) -> InputError:
        return InputError(f"{self._name}, line {self._line}, {fault}.")

    def read(self, number: int, line: str) -> None:
        """Take a line that is neither blank nor a comment."""
        self._line = number
        tokens = [plain or quoted.replace('\\"', '"') for quoted, plain in _TOKEN.findall(line)]
        if line.lower().startswith("*description"):
            return
        if line.startswith("*"):
            self._begin(line, tokens)
        elif self._section == "*vertices":
            self._add_vertex(tokens)
        elif self._section in _TIES:
            for source, target, weight, relation in self._listed(tokens):
                tie = str(source), str(target), weight, relation
                self._ties.add(number, dict(zip(_COLUMNS, tie, strict=True)))
                self._mutual.append(self._section.startswith("*edges"))
        elif self._section in _ATTRIBUTES:
            self._attributes[-1].cells.extend(tokens)
        elif self._section not in _OF_PROJECTS:
            raise self._refuse("stands before *Vertices. Begin a Pajek file with that line")
        self._is_timed |= self._section not in _OF_PROJECTS and bool(re.search(r"\s\[\d.*]$", line))

    def _begin(self, line: str, tokens: list[str]) -> None:
        self._end_section()
        section = re.split(r"[\s:]", line.lower())[0]
        if section == "*vertices":
            if self._section in _OF_PROJECTS:
                return
            if self._people:
                raise self._refuse("begins a second network. Save each in a file of its own")
            if len(tokens) > 2:
                raise self._refuse("declares a two-mode network. Project it onto the people")
            if len(tokens) < 2 or not _WHOLE.fullmatch(tokens[1]) or not int(tokens[1]):
                raise self._refuse("does not say how many vertices there are. Give their number")
            self._people = int(tokens[1])
            limits.PEOPLE.check(self._people, self._name)
            limits.CELLS.check(len(_COLUMNS) * (self._lines - self._people), self._name)
        elif section in _TIES:
            heading = _RELATION.fullmatch(line)
            if heading and ":" not in line and not heading[2]:
                self._bare = heading[1], len(self._mutual)
            self._relation = heading[1] if heading else ""
            if heading and heading[2].strip('" '):
                self._relations[heading[1]] = heading[2].strip('" ')
            if section == "*matrix":
                self._is_matrix = True
                limits.CELLS.check(self._people**2, self._name)
        elif section in _ATTRIBUTES:
            title = re.sub(r"(?i)\.(clu|vec)\b.*", "", line[len(section) :]).strip('" \t')
            name = clean(re.split(r"[\\/]", title)[-1]) or section[1:]
            self._attributes.append(_Attribute(name=name, line=self._line, cells=[]))
        elif section not in ("*network", *_OF_PROJECTS):
            raise self._refuse(f"has the unknown section {tokens[0][:40]!r}. Use *Arcs or *Edges")
        self._section = section

    def _end_section(self) -> None:
        if self._section == "*matrix" and self._entries != self._people**2:
            raise self._refuse(
                f"ends a matrix of {self._entries:,} entries, and not {self._people**2:,}. Give "
                "each vertex a full row"
            )
        if self._bare[0] == str(len(self._mutual) - self._bare[1]):
            self._counted.append(slice(self._bare[1], len(self._mutual)))
        self._entries, self._bare = 0, ("", 0)

    def _vertex(self, token: str) -> int:
        token = token.removeprefix("-")  # which Pajek ignores, as igraph has from its authors
        if not _WHOLE.fullmatch(token) or not 1 <= int(token) <= self._people:
            raise self._refuse(
                f"names the vertex {token[:40]!r}. Give a number from 1 to {self._people}, as "
                "*Vertices declares"
            )
        return int(token)

    def _add_vertex(self, tokens: list[str]) -> None:
        vertex = self._vertex(tokens[0])
        if vertex in self._vertices:
            raise self._refuse(f"repeats the vertex {vertex}. Give each one line")
        mode = dict(pairwise(tokens[2:])).get("bipartite", "")  # as NetworkX writes it
        self._vertices[vertex] = self._line, tokens[1] if len(tokens) > 1 else "", mode

    def _listed(self, tokens: list[str]) -> Iterator[tuple[int, int, str, str]]:
        relation = self._relation
        if re.fullmatch(r"\d+:", tokens[0]):  # a line may name its own relation
            relation, tokens = tokens[0][:-1], tokens[1:] or [""]
        if self._section == "*matrix":
            for token in tokens:
                if token != "0" and not is_number(token):
                    raise self._refuse(f"holds {token[:40]!r} in a matrix. Write a number")
                if token != "0" and read_number(token, ".") != 0 != read_number(token, ","):
                    row, column = divmod(self._entries, max(self._people, 1))
                    yield row + 1, column + 1, token, relation
                self._entries += 1
        elif self._section.endswith("list"):
            for token in tokens[1:]:
                yield self._vertex(tokens[0]), self._vertex(token), "1", relation
        else:
            source, target, weight = [*tokens, "", ""][:3]
            # What follows the ends may be the line's colour, and not a weight.
            is_weight = is_number(weight) or weight.lower() in ("nan", "na", "inf")
            yield self._vertex(source), self._vertex(target), weight if is_weight else "1", relation

    def finish(self) -> Listed:
        """What the lines amount to."""
        self._end_section()
        if not self._people:
            raise InputError(f"{self._name} has no *Vertices. Begin a Pajek file with that line.")
        if self._is_timed:
            warn(
                f"{self._name} has time intervals. They are ignored, so every tie is always there."
            )
        ties = self._ties.table()
        for section in self._counted:
            ties.cells[section, 3] = ""
        # A section without a number is relation 1, unless that has a name of its own.
        self._relations[""] = "unnamed" if "1" in self._relations else "1"
        ties.cells[:, 3] = [self._relations.get(one, one) for one in ties.cells[:, 3]]
        cells = np.column_stack([counted(self._people), np.full((self._people, 2), "", object)])
        lines = np.ones(self._people, int)
        for vertex, (line, label, mode) in self._vertices.items():
            lines[vertex - 1], cells[vertex - 1, 1:] = line, (clean(label), mode)
        header = ["id", "label", "bipartite"][: 3 if any(cells[:, 2]) else 2]
        listed = replace(
            Listed.of(ties),
            mutual=np.array(self._mutual, bool),
            numbered=True,
            is_matrix=self._is_matrix,
        )
        columns = self._with_attributes(dict(zip(header, cells.T, strict=False)))
        cells = np.column_stack(list(columns.values()))
        return by_label(listed, Table(self._name, list(columns), cells, lines, "line"))

    def _with_attributes(self, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        for attribute in self._attributes:
            if len(attribute.cells) != self._people:
                warn(
                    f"Left out {attribute.name!r} in {self._name}, line {attribute.line}, which "
                    f"has {len(attribute.cells):,} values for {self._people:,} vertices."
                )
                continue
            is_taken = folded(attribute.name) in map(folded, columns)
            name = f"{attribute.name}_{attribute.line}" if is_taken else attribute.name
            columns[name] = np.array(
                ["" if _MISSING.fullmatch(cell) else cell for cell in attribute.cells], object
            )
        return columns
