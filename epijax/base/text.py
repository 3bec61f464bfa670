"""Names and numbers in words, with users' text kept as text."""

from typing import NamedTuple

# Spaces and joiners that ordinary French, Japanese or Persian names hold.
_HARMLESS = "\xa0\u2009\u202f\u3000\u200c\u200d"


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would otherwise obey."""
    return "".join(
        char if char.isprintable() or char in _HARMLESS else ascii(char)[1:-1] for char in text
    )


class AtStep(NamedTuple):
    """Names one number of a (steps, people) array."""

    step: int
    person: object


def element_name(element: object) -> str:
    """A person or group by name, a tie as speaker -> listener, or a person at a step."""
    if isinstance(element, AtStep):
        return f"{element.person} at step {element.step}"
    return " -> ".join(map(str, element)) if isinstance(element, tuple) else str(element)


def figure(number: float) -> str:
    """Four significant digits, but sums of money in full."""
    return f"{number:,.0f}" if 1e3 <= abs(number) < 1e15 else f"{number:.4g}"


def headcount(people: int) -> str:
    """As in "1 person" and "1,200 people"."""
    return "1 person" if people == 1 else f"{people:,} people"


def stated_p(p_value: float) -> str:
    """As in "p = 0.012" and "p < 0.001"."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
