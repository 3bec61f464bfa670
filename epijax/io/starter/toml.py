"""Write TOML with comments. No text in a value, key or comment can end its line or its quotes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

_WIDTH = 100


def document(
    given: Mapping[str, Any],
    heading: Sequence[str],
    notes: Mapping[str, str],
    ideas: Mapping[str, Sequence[str]],
) -> str:
    """`notes` go with their dotted keys, and `ideas` as comments at the end of their tables."""
    tables = {name: keys for name, keys in given.items() if isinstance(keys, dict)}
    lines = [*map(_comment, heading), ""]
    lines += [_noted(key, one, notes.get(key)) for key, one in given.items() if key not in tables]
    for name, keys in tables.items():
        lines += ["", f"[{_key(name)}]"]
        lines += [_noted(key, value, notes.get(f"{name}.{key}")) for key, value in keys.items()]
        lines += map(_comment, ideas.get(name, ()))
    return "\n".join(lines) + "\n"


def pair(key: str, value: Any) -> str:
    """`key = value`, on one line."""
    return f"{_key(key)} = {_value(value)}"


def _noted(key: str, value: Any, note: str | None) -> str:
    line = pair(key, value)
    fits = note is None or len(line) + len(note) + 4 <= _WIDTH
    if isinstance(value, list) and len(line) > _WIDTH:
        rows = ["   "]
        for item in map(_value, value):
            if len(rows[-1]) + len(item) + 2 > _WIDTH and rows[-1].strip():
                rows.append("   ")
            rows[-1] += f" {item},"
        line = "\n".join([f"{_key(key)} = [", *rows, "]"])
    if note is None:
        return line
    return f"{line}  {_comment(note)}" if fits else f"{_comment(note)}\n{line}"


def _value(value: Any) -> str:
    if isinstance(value, str):
        return '"' + _visible(value.replace("\\", "\\\\").replace('"', '\\"')) + '"'
    if isinstance(value, dict):
        return "{ " + ", ".join(pair(*item) for item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    return str(value).lower()


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _comment(text: str) -> str:
    return f"# {_visible(text)}"


def _visible(text: str) -> str:
    return "".join(char if char.isprintable() else _escaped(ord(char)) for char in text)


def _escaped(code: int) -> str:
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
