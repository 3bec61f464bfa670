"""What the plots have in common."""

from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import TYPE_CHECKING, Any

from epijax.display import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Colours of Okabe and Ito, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, PINK, SKY, GREY = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#999999",
)


def looks() -> Iterator[tuple[str, str]]:
    """Colours with markers, which also tell lines apart in grey print."""
    return zip(cycle([BLUE, ORANGE, GREEN, PINK, SKY, GREY]), cycle("osD^vPX"))


def new_axes(ax: "Axes | None") -> "Axes":
    """The axes given, or new ones that a notebook shows."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # slow to import, and it picks a backend

    return pyplot.subplots(layout="constrained")[1]


def caption(ax: "Axes", title: str, label: str) -> None:
    """Set the title and the x label as plain text, and open the frame."""
    ax.set_title(printable(title), parse_math=False, fontsize=10)
    ax.set_xlabel(printable(label), parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)


def name_rows(ax: "Axes", names: list[str], *, rule: float = 0) -> None:
    """Label horizontal bars from the top down, with a vertical line at `rule`."""
    ax.set_yticks(range(len(names)), [printable(name) for name in names], parse_math=False)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.axvline(rule, color="black", linewidth=0.8)
    ax.locator_params(axis="x", nbins=6)


def legend(ax: "Axes", handles: Mapping[Any, Any]) -> None:
    """A legend of users' names, which matplotlib would hide or read as mathematics."""
    names = [printable(str(name)) for name in handles]
    box = ax.legend(handles.values(), [" "] * len(names), frameon=False, fontsize=9)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)
