"""Plain facts about a table's columns, and the questions of a survey that they belong to."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from epijax.base.text import printable
from epijax.errors import InputError
from epijax.io.formats.cells import clean, folded, for_each, spelling, whole
from epijax.io.networks import conventions
from epijax.io.tables import Table

_ORDINALS = "first|second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth"
# What tells the slots of one question apart: a number that is no wave's, an ordinal, or a letter.
_SLOT = re.compile(
    rf"(?i)(?<!\d)(?<!\b[wt])(?<!wave)(?<!wave )(?<!round)(?<!round )\d{{1,3}}(?!\d)"
    rf"|\b({_ORDINALS})|(?<=[ \d])[a-j]$"
)
_BETWEEN_IDS = r"[;|,/&+\n\[\]]| and "


class Facts(NamedTuple):
    """What a column holds, apart from cells that name nobody."""

    values: int
    ids: int  # how many of those are ids
    distinct: int  # among the ids

    @property
    def are_mostly_ids(self) -> bool:
        return 2 * self.ids > self.values


def columns_of(table: Table) -> dict[str, np.ndarray]:
    """The columns that a name singles out, with 7.0 as 7 and codes in place of value labels."""
    columns = {}
    for name in table.header:
        with suppress(InputError):  # two columns of one name that differ
            columns[name] = for_each(table.coded(name, "init"), whole, object)
    return columns


def facts_of(cells: np.ndarray, spellings: set[str], is_elsewhere: Any = False) -> Facts:
    """A list of ids counts once. `is_elsewhere` marks cells that name another community's."""
    is_id = for_each(cells, lambda cell: _names_any(cell, spellings), bool)
    is_id &= ~np.asarray(is_elsewhere, bool)
    is_code = conventions.says_nobody(cells) | conventions.is_numeric_code(cells)
    return Facts(
        values=int((is_id | ~is_code).sum()),
        ids=int(is_id.sum()),
        distinct=len(set(cells[is_id])),
    )


def _names_any(cell: str, spellings: set[str]) -> bool:
    parts = [cell, *re.split(_BETWEEN_IDS, cell), *re.split(_BETWEEN_IDS + "| ", cell)]
    return any(spelling(clean(part)) in spellings for part in parts)


def shown(facts: dict[str, Facts], questions: dict[str, list[str]]) -> list[str]:
    """The lines of a table with a row for each column of these questions."""
    rows = [
        (printable(title if name == names[0] else ""), printable(name or '""'), *facts[name])
        for title, names in questions.items()
        for name in names
    ]
    table = pd.DataFrame(rows, columns=["question", "column", "values", "are ids", "distinct ids"])
    has_slots = len(rows) > len(questions)
    return table.iloc[:, 0 if has_slots else 1 :].to_string(index=False).splitlines()


def identities(columns: dict[str, np.ndarray]) -> dict[str, list[str]]:
    """The columns that tell the rows apart, each with any columns of communities that it needs."""
    homes = [name for name in columns if conventions.is_community(name)]
    found = {}
    for name, cells in columns.items():
        if name in homes or not all(cells):
            continue
        for within in [[], *([home] for home in homes), homes]:
            if len(set(zip(cells, *(columns[home] for home in within), strict=True))) == len(cells):
                found[name] = within
                break
    return found


def questions_among(names: list[str]) -> dict[str, list[str]]:
    """The names by question, such as friend1 to friend5 under "friend". Any other stands alone.

    >>> questions_among(["age", "net11", "net12", "net21"])
    {'age': ['age'], 'net1': ['net11', 'net12'], 'net2': ['net21']}
    """
    slots: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        words = re.sub(r"[\W_]+", " ", name).strip()
        marks = list(_SLOT.finditer(words))
        stem = words[: marks[-1].start()] + words[marks[-1].end() :] if marks else words
        slots[folded(stem) or name][name] = marks[-1][0] if marks else ""
    questions = {}
    for stem, slot_of in slots.items():
        for prefix, members in _by_prefix(slot_of).items():
            is_alone = len(slot_of) == 1
            questions[members[0] if is_alone else stem + prefix] = members
    return questions


def _by_prefix(slot_of: dict[str, str]) -> dict[str, list[str]]:
    """In net11 and net21, or friend110, the first digits number a question and the rest a slot."""
    if not all(slot.isdecimal() for slot in slot_of.values()):
        return {"": list(slot_of)}
    for cut in 0, 1, -1, -2:
        runs: dict[str, dict[int, str]] = defaultdict(dict)
        for name, slot in slot_of.items():
            runs[slot[:cut]][int(slot[cut:] or 0)] = name
        is_whole = sum(map(len, runs.values())) == len(slot_of)
        if is_whole and all(sorted(run) == list(range(1, len(run) + 1)) for run in runs.values()):
            return {prefix: [run[slot] for slot in sorted(run)] for prefix, run in runs.items()}
    names = sorted(slot_of, key=lambda name: int(slot_of[name]))
    begins_as_slots_do = int(slot_of[names[0]]) <= 2
    return {"": names} if begins_as_slots_do else {slot_of[name]: [name] for name in names}
