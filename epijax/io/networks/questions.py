"""What the files leave open, and the keys of the study file that would settle it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from epijax.errors import InputError
from epijax.io.settings import NetworkSection
from epijax.io.toml_text import as_value


class Answer(NamedTuple):
    """One thing that the data may mean."""

    condition: str  # completes "If ..."
    keys: dict[str, Any]  # dotted, with their whole new values


class Question(InputError):
    """Input that can be read as more than one network. `epijax init` asks it.

    Attributes:
        subject: What was seen.
        answers: What it may mean, and the keys that would say so.
        otherwise: A remedy that is no key.
        facts: Lines of a table that help to choose.
        is_plain: Whether the first answer is beyond doubt, so that `init` may write it down.
    """

    def __init__(
        self,
        subject: str,
        answers: Sequence[Answer] = (),
        *,
        otherwise: str = "",
        facts: Sequence[str] = (),
        is_plain: bool = False,
    ) -> None:
        super().__init__(subject)
        self.subject = subject
        self.answers = list(answers)
        self.otherwise = otherwise
        self.facts = facts
        self.is_plain = is_plain

    def __str__(self) -> str:
        return " ".join([self.subject, *map(_in_words, self.answers), self.otherwise]).strip()


def _in_words(answer: Answer) -> str:
    keys = " and ".join(f"{key} = {as_value(value)}" for key, value in answer.keys.items())
    return f"If {answer.condition}, give {keys}."


def confirming(network: NetworkSection, kind: str, names: Iterable[str]) -> dict[str, Any]:
    """The key that adds these to a list in `network.confirmed`."""
    earlier = getattr(network.confirmations, kind)
    return {f"network.confirmed.{kind}": list(dict.fromkeys([*earlier, *names]))}


def as_nobody(network: NetworkSection, codes: Iterable[str]) -> dict[str, Any]:
    """The key that adds these to `network.missing`."""
    return {"network.missing": list(dict.fromkeys([*(network.missing or ()), *map(typed, codes)]))}


def selecting(network: NetworkSection, selector: dict[str, Any]) -> dict[str, Any]:
    """The key that adds a selector to `network.where`."""
    earlier = [given.model_dump(exclude_none=True) for given in network.selectors]
    return {"network.where": [*earlier, selector]}


def within_too(network: NetworkSection, columns: Sequence[str]) -> dict[str, Any]:
    """The key that adds columns to `network.within`."""
    every = [*network.communities, *columns]
    return {"network.within": every if len(every) > 1 else every[0]}


def typed(cell: str) -> Any:
    """A whole number as people write it in TOML, without quotation marks."""
    return int(cell) if re.fullmatch(r"0|-?[1-9]\d{0,17}", cell) else cell


@contextmanager
def about_layer(network: NetworkSection, number: int) -> Iterator[None]:
    """Make the answers to a question change the layer that raised it, and no other."""
    try:
        yield
    except Question as question:
        if network.layers is not None:
            question.answers = [
                _in_layer(answer, network.layers, number) for answer in question.answers
            ]
        raise


def _in_layer(answer: Answer, layers: list[dict[str, Any]], number: int) -> Answer:
    shared, own = {}, {}
    for dotted, value in answer.keys.items():
        key = dotted.removeprefix("network.")
        has_own_file = "edges" in layers[number] and key in NetworkSection.OF_A_FILE
        if has_own_file or key in layers[number]:
            own[key] = value
        else:
            shared[dotted] = value
    if own:
        shared["network.layers"] = [*layers[:number], layers[number] | own, *layers[number + 1 :]]
    return answer._replace(keys=shared)
