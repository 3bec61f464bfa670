"""Settings, commands and warnings without the ids of people, for what may be published."""

import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from typing import Any

from epijax.io.study import Study

LEFT_OUT = "(left out)"
# The keys of a study file that may list people. So may every key under `groups`.
_SELECTIONS = "seeds", "where", "informed"
_QUOTED = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)""")


def without_ids(settings: Mapping[str, Any], study: Study) -> dict[str, Any]:
    """Any settings of a study, with `LEFT_OUT` in place of each list of people."""
    network = study.settings["network"]
    columns = "id", network.get("id"), network.get("source"), network.get("target")
    id_columns = {str(column).casefold() for column in columns}

    def is_personal(column: str) -> bool:
        people = study.people
        return column.casefold() in id_columns or bool(people and people.tells_apart(column))

    def selection(given: Any) -> Any:
        if isinstance(given, Mapping):
            picks_people = "values" in given and is_personal(str(given.get("column", "id")))
            return {**given, "values": LEFT_OUT} if picks_people else given
        if isinstance(given, list):
            is_selectors = all(isinstance(part, Mapping) for part in given)
            return [*map(selection, given)] if is_selectors else LEFT_OUT
        return given

    def entry(key: str, value: Any) -> Any:
        if key in _SELECTIONS:
            return selection(value)
        if key == "groups":
            return {name: selection(members) for name, members in value.items()}
        if isinstance(value, Mapping):
            return {name: entry(name, inner) for name, inner in value.items()}
        return [entry(key, part) for part in value] if isinstance(value, list) else value

    return {key: entry(key, value) for key, value in settings.items()}


def anonymous(study: Study) -> Study:
    """With settings that list nobody."""
    return replace(study, settings=without_ids(study.settings, study))


def texts_in(settings: Any) -> Iterator[str]:
    """Every key and every text, such as the names of columns, files and groups."""
    if isinstance(settings, Mapping):
        yield from settings
        settings = list(settings.values())
    if isinstance(settings, list):
        for part in settings:
            yield from texts_in(part)
    elif isinstance(settings, str):
        yield settings


def without_quotations(message: str, public: Container[str]) -> str:
    """Messages quote every id and cell. So whatever is not known to be `public` is left out."""

    def shown(quoted: re.Match[str]) -> str:
        text = quoted[0][1:-1]
        is_key = "." in text and all(part in public for part in text.split("."))
        return quoted[0] if text in public or is_key else "…"

    return _QUOTED.sub(shown, message)
