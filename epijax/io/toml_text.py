"""TOML as epijax writes it, in study files and in the answers to its questions."""

from collections.abc import Mapping, Sequence
from typing import Any

import tomlkit
from tomlkit.items import Array, Item

_WIDTH = 100


def _inline(value: Any) -> Item:
    """A value on one line, whose tables do not become sections."""
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _inline(part) for key, part in value.items()})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array
    return tomlkit.item(value)


def as_value(value: Any) -> str:
    """The text of a value.

    >>> as_value({"column": "wave", "values": [1, 2]})
    '{column = "wave", values = [1, 2]}'
    """
    return _visible(_inline(value).as_string())


def as_pair(key: str, value: Any) -> str:
    """The line `key = value`."""
    return f"{_visible(tomlkit.key(key).as_string())} = {as_value(value)}"


def as_document(
    study: Mapping[str, Any],
    heading: Sequence[str],
    notes: Mapping[str, str],
    ideas: Mapping[str, Sequence[str]],
) -> str:
    """`notes` go with their dotted keys, and `ideas` as comments at the end of their tables."""
    document = tomlkit.document()
    for line in heading:
        document.add(tomlkit.comment(_visible(line)))
    document.add(tomlkit.nl())
    for name, keys in sorted(study.items(), key=lambda pair: isinstance(pair[1], dict)):
        if not isinstance(keys, dict):
            _add(document, name, keys, notes.get(name))
            continue
        table = tomlkit.table()
        for key, value in keys.items():
            _add(table, key, value, notes.get(f"{name}.{key}"))
        for idea in ideas.get(name, ()):
            table.add(tomlkit.comment(_visible(idea)))
        document.add(name, table)
    return "\n".join(map(_visible, document.as_string().split("\n")))


def _add(table: Any, key: str, value: Any, note: str | None) -> None:
    """A key with its note: on one line, or else with the note above and a list's items below."""
    item = _inline(value)
    if isinstance(item, Array) and len(as_pair(key, value)) > _WIDTH:
        item.multiline(True)
    if note is not None and len(f"{as_pair(key, value)} # {note}") > _WIDTH:
        table.add(tomlkit.comment(_visible(note)))
    elif note is not None:
        item.comment(_visible(note))
    table.add(key, item)


def _visible(line: str) -> str:
    """With TOML's escapes for what an editor would hide, or take for the end of a line."""
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in line)
