"""Which columns of a table hold its ties. What is not plain is shown, and asked."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from epijax.errors import InputError
from epijax.io.formats.cells import spelling
from epijax.io.networks import conventions
from epijax.io.networks.listed import counted
from epijax.io.networks.questions import Answer, Question
from epijax.io.networks.tabular import shared_ids
from epijax.io.starter.columns import (
    Facts,
    columns_of,
    facts_of,
    identities,
    questions_among,
    shown,
)
from epijax.io.tables import Table, columns_named

_MOST_COMPARED = 30  # columns, each with every other


@dataclass(frozen=True, eq=False)
class Ends:
    """The search for `network.source` and `network.target`.

    Attributes:
        table: The file of ties.
        given: The keys of [network] so far, which stay as they are.
        others: The ids in any table of people.
    """

    table: Table
    given: dict[str, Any]
    others: set[str]

    def keys(self) -> dict[str, Any]:
        """The dotted keys of the one plain reading. Without one, it raises a `Question`."""
        repeated = [name for name in self.table.header if name and name not in self._columns]
        if repeated and (any(map(conventions.is_nomination, repeated)) or not self._named_pair):
            fault = f"{self.table.name} has several columns {repeated[0]!r}"
            raise InputError(f"{fault}. Give each its own name.")
        pair = self._named_pair
        if pair and not self.given.keys() & {"source", "target"} and self._is_plain_pair(*pair):
            return {"network.source": pair[0], "network.target": pair[1]}
        sources = self._sources()
        if "target" in self.given and len(sources) == 1:
            return self._source_keys(sources[0])
        readings = [keys for source in sources if (keys := self._plain_nominations(source))]
        if len(readings) == 1 and "target" not in self.given:
            return readings[0]
        raise self._which_targets(sources[0]) if len(sources) == 1 else self._which_source(sources)

    def unread(self, source: str, targets: list[str]) -> list[str]:
        """The other columns in which most values are ids."""
        known = [name for name in targets if name in self._columns]
        facts = self._facts(source, *(() if source in self._identities else known))
        with_ids = [
            name for name in facts if facts[name].are_mostly_ids and facts[name].distinct > 1
        ]
        return [name for name in with_ids if name not in targets]

    @cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        return columns_of(self.table)

    @cached_property
    def _identities(self) -> dict[str, list[str]]:
        return identities(self._columns)

    @cached_property
    def _has_header(self) -> bool:
        return self.table.header != counted(len(self.table.header)).tolist()

    @cached_property
    def _slots(self) -> set[str]:
        """The columns of questions that have several."""
        questions = questions_among(list(self._columns)).values()
        return {name for names in questions if len(names) > 1 for name in names}

    @cached_property
    def _named_pair(self) -> tuple[str, str] | None:
        pair = conventions.ends_among(list(self._columns))
        is_one_slot = pair is not None and pair[1] in self._slots and pair[0] not in self._slots
        return None if is_one_slot else pair

    def _is_plain_pair(self, source: str, target: str) -> bool:
        """`from` and `to` may be years, and another column may name more people."""
        others = [name for name in self._columns if name not in ("", source, target)]
        names = [source, target, *(name for name in others if not conventions.is_trait(name))]
        places = [self.table.header.index(name) for name in names[:_MOST_COMPARED]]
        own, *shared = shared_ids(self.table, places).values()
        has_further = any(map(conventions.is_nomination, self.unread(source, [target])))
        return not has_further and max(shared, default=0) <= 2 * own + 2

    def _sources(self) -> list[str]:
        """The columns that could say whom each row is about."""
        named = self.given.get("source", None if "nodes" in self.given else self.given.get("id"))
        if named is not None:
            self.table.column(str(named), "network.source")  # which refuses any other name
            return [self.table.header[columns_named(str(named), self.table.header)[0]]]
        usual = [name for name in self._columns if conventions.is_respondent(name)]
        distinct = [name for name in self._identities if name and name not in self._slots]
        by_content = {tuple(self._columns[name]): name for name in reversed([*usual, *distinct])}
        uncopied = reversed(by_content.values())  # a form may repeat the id on each of its pages
        return [name for name in uncopied if name in usual or self.unread(name, [])]

    def _facts(self, source: str, *further: str) -> dict[str, Facts]:
        """Of each other column, where the ids are those in these columns and in the people's."""
        ids = self.others.union(*(self._columns[name] for name in (source, *further)))
        homes = [self._columns[home] for home in self._identities.get(source, ())]
        members = set(zip(*homes, self._columns[source], strict=True))

        def is_elsewhere(cells: np.ndarray) -> list[bool]:
            """Whether each cell is an id only in another community."""
            pairs = zip(*homes, cells, strict=True)
            return [bool(homes) and pair[-1] in ids and pair not in members for pair in pairs]

        spellings = set(map(spelling, ids - {""}))
        return {
            name: facts_of(cells, spellings, is_elsewhere(cells))
            for name, cells in self._columns.items()
            if name not in ("", source) and not conventions.is_community(name)
        }

    def _questions(self, source: str, facts: dict[str, Facts]) -> dict[str, list[str]]:
        """Those in which any value is an id, or else all."""
        questions = questions_among(list(facts))
        if not self._has_header and source in self._identities:
            slots = [name for name in facts if facts[name].are_mostly_ids]
            alone = {name: [name] for name in facts if name not in slots}
            questions = ({"nominations": slots} if slots else {}) | alone
        with_ids = {
            title: names
            for title, names in questions.items()
            if any(facts[name].ids for name in names)
        }
        return with_ids or questions

    def _plain_nominations(self, source: str) -> dict[str, Any]:
        """The keys of the one question that is called or numbered as nominations are, or {}."""
        facts = self._facts(source)
        possible = [
            names
            for names in self._questions(source, facts).values()
            if not conventions.is_trait(names[0])
            and any(_may_name_people(name, facts[name]) for name in names)
        ]
        if len(possible) != 1:
            return {}
        slots, people = possible[0], len(set(self._columns[source]))
        is_usual = conventions.is_nomination(slots[0]) or (
            len(slots) > 1 and not conventions.is_item(slots[0])
        )
        if not self._has_header:
            is_usual = source == "1" and _is_adjacency_list(self.table)
        # Slots fill in order, so a full column after a sparse one belongs to another question.
        counts = [facts[name].values for name in slots]
        are_in_order = all(later <= 1.5 * earlier + 4 for earlier, later in pairwise(counts))
        are_people = all(_is_spread(facts[name], people) for name in slots)
        return self._reading(source, slots) if is_usual and are_in_order and are_people else {}

    def _key(self, name: str) -> str | int:
        return name if self._has_header else int(name)

    def _source_keys(self, source: str) -> dict[str, Any]:
        keys: dict[str, Any] = {"network.source": self._key(source)}
        if (within := self._identities.get(source)) and "within" not in self.given:
            keys["network.within"] = within if len(within) > 1 else within[0]
        return keys

    def _reading(self, source: str, slots: list[str]) -> dict[str, Any]:
        """A column beside a source that repeats makes a list of ties, and any other a survey."""
        targets = list(map(self._key, slots))
        is_list = len(slots) == 1 and source not in self._identities
        return self._source_keys(source) | {"network.target": targets[0] if is_list else targets}

    def _which_source(self, likely: list[str]) -> Question:
        holders = Counter(value for cells in self._columns.values() for value in set(cells) - {""})
        ids = self.others.union(value for value, count in holders.items() if count > 1)
        spellings = set(map(spelling, ids))
        facts = {name: facts_of(cells, spellings) for name, cells in self._columns.items()}
        names = list(
            dict.fromkeys(
                [*likely, *sorted(facts, key=lambda name: (not name, not facts[name].ids))]
            )
        )
        answers = [Answer(f"it is {name!r}", self._source_keys(name)) for name in names]
        if self._has_header and len(names) == 2:
            by_number = {"network.source": 1, "network.target": 2}
            answers.append(Answer("the header is itself a tie", by_number))
        return Question(
            f"If {self.table.name} is the file of ties, which column holds the person who names "
            "others, or the source of each tie? A value counts as an id if it also "
            "occurs in another column.",
            answers,
            facts=shown(facts, {name: [name] for name in facts}),
        )

    def _which_targets(self, source: str) -> Question:
        facts = self._facts(source)
        questions = self._questions(source, facts)
        if not questions:
            raise InputError(f"{self.table.name} has no column of ids but {source!r}. Give ties.")
        called = [title for title in questions if conventions.is_nomination(questions[title][0])]
        numbered = [title for title, names in questions.items() if len(names) > 1]
        answers = [
            Answer(f"they are in {title!r}", self._reading(source, questions[title]))
            for title in dict.fromkeys([*called, *numbered, *questions])
        ]
        if len(several := called or numbered) > 1 and self._has_header:
            layers = [{"name": title, "target": questions[title]} for title in several]
            keys = self._source_keys(source) | {"network.layers": layers}
            condition = f"{', '.join(several)} are a relation each"
            answers.insert(0, Answer(condition, keys))
        return Question(
            f"If {self.table.name} is the file of ties, which columns hold the people whom each "
            f"{source!r} names? These could:",
            answers,
            otherwise="Delete from a list any column that does not belong, and add any that does.",
            facts=shown(facts, questions),
        )


def _may_name_people(name: str, facts: Facts) -> bool:
    is_varied = facts.distinct > 2 and 5 * facts.ids > facts.values
    return is_varied or (conventions.is_nomination(name) and facts.distinct > 0)


def _is_spread(facts: Facts, people: int) -> bool:
    """Whether most values are ids, and of many people, as those of a rating are not."""
    return 2 * facts.ids >= facts.values and 4 * facts.distinct >= min(facts.ids, people)


def _is_adjacency_list(table: Table) -> bool:
    """Rows of ids alone, of which some end after the first, so that no column is an attribute."""
    is_given = table.cells != ""
    has_gaps = (is_given[:, 1:] & ~is_given[:, :-1]).any()
    are_ids = set(table.cells[is_given]) == set(table.cells[:, 0])
    return bool(are_ids and not has_gaps and not is_given[:, 1].all())
