"""Names and numbers in words."""


def element_name(element: object) -> str:
    """A person or group by name, and a tie as speaker -> listener."""
    return " -> ".join(map(str, element)) if isinstance(element, tuple) else str(element)


def figure(number: float) -> str:
    """Four significant digits, but sums of money in full."""
    return f"{number:,.0f}" if 1e3 <= abs(number) < 1e15 else f"{number:.4g}"


def headcount(people: int) -> str:
    """As in "1 person" and "1,200 people"."""
    return "1 person" if people == 1 else f"{people:,} people"
