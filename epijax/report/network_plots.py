"""A run on its network, as one picture."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, csgraph

from epijax.base.plotting import GREY, ORANGE, caption, new_axes
from epijax.errors import InputError
from epijax.model.network import components
from epijax.model.scenario import Scenario, named_people
from epijax.model.setup import scenario_of
from epijax.model.simulate import Run, check_run

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection

# Beyond this, a drawing shows nothing, and its layout takes minutes.
_MOST_DRAWN = 450


class Drawing(NamedTuple):
    """Where the people of a scenario go in a picture."""

    scenario: Scenario
    places: np.ndarray  # (people, 2), or NaN for those who are left out

    @classmethod
    def of(cls, scenario: Scenario, positions: Any) -> "Drawing":
        return cls(
            scenario, _layout(scenario) if positions is None else _given(scenario, positions)
        )

    @property
    def is_drawn(self) -> np.ndarray:
        return np.isfinite(self.places[:, 0])

    @property
    def by_marker(self) -> dict[str, np.ndarray]:
        """Who is drawn as a circle, and who, being in a group, as a triangle."""
        in_group = np.asarray(self.scenario.membership).any(axis=0)
        return {"o": self.is_drawn & ~in_group, "^": self.is_drawn & in_group}

    @property
    def part_shown(self) -> str:
        """What a title adds if some people are left out."""
        if self.is_drawn.all():
            return ""
        return f" ({self.is_drawn.sum():,} of {self.scenario.people:,} people)"

    def lines(self, is_shown: np.ndarray | bool = True) -> list[np.ndarray]:
        """A pair of places for each pair of people among these (ties,)."""
        ends = np.column_stack([self.scenario.speakers, self.scenario.listeners])
        ends = ends[self.is_drawn[ends].all(axis=1) & is_shown]
        return list(self.places[np.unique(np.sort(ends), axis=0)])

    def draw_people(self, ax: "Axes", who: np.ndarray, marker: str, **look: Any) -> Any:
        """Draw some of the people, at a size that suits the number of all."""
        size = float(np.clip(5000 / self.is_drawn.sum(), 8, 90))
        return ax.scatter(self.places[who, 0], self.places[who, 1], size, marker=marker, **look)

    def draw_ties(self, ax: "Axes") -> "LineCollection":
        """Draw every tie, on axes that show nothing else."""
        from matplotlib.collections import LineCollection  # slow to import

        ties = LineCollection(self.lines(), colors="#bbbbbb", lw=0.3, zorder=0)
        ax.add_collection(ties)
        ax.set(xticks=[], yticks=[], aspect="equal", adjustable="datalim", frame_on=False)
        return ties


def plot_network(
    scenario: Scenario, run: Run, *, positions: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """The people, coloured by the step at which they first adopt. Members of a group are triangles.

    Whoever has given up by the end is grey, and whoever has a rival product is orange.

    Args:
        scenario: The people, as a `Scenario`, or a fit from `calibrate`.
        run: One run of `simulate`. Under a smooth rule, a chance of one half counts as adoption.
        positions: An (x, y) for everyone, by label or in node order. Without them, a large network
            shows only its largest components, or the people nearest a seed, and says so.
        ax: The Matplotlib axes to draw on. By default it makes new ones.

    Returns:
        The Matplotlib axes that it drew on.

    >>> import epijax as ej
    >>> cars = ej.datasets.electric_cars()
    >>> ej.plot_network(cars, ej.simulate(cars)).get_title()
    'Who adopts when'
    """
    scenario = scenario_of(scenario)
    adoption = np.asarray(check_run(scenario, run).adoption) >= 0.5
    drawing = Drawing.of(scenario, positions)
    step = adoption.argmax(axis=0)
    has_rival = np.zeros(scenario.people, bool)
    if run.rival is not None:
        has_rival = np.asarray(run.rival[-1]) >= 0.5
    gave_up = adoption.any(axis=0) & ~adoption[-1] & ~has_rival
    never = ~(adoption.any(axis=0) | has_rival)

    ax = new_axes(ax)
    drawing.draw_ties(ax)
    shades: dict[str, Any] = {"cmap": "viridis", "vmin": 0, "vmax": max(step.max(), 1)}
    for marker, kind in drawing.by_marker.items():
        drawing.draw_people(ax, kind & never, marker, c="white", edgecolors=GREY, lw=0.6)
        for who, colour in (gave_up, GREY), (has_rival, ORANGE):
            if who.any():
                drawing.draw_people(ax, kind & who, marker, c=colour)
        adopters = kind & adoption[-1]
        dots = drawing.draw_people(ax, adopters, marker, c=step[adopters], **shades)
    bar = ax.figure.colorbar(dots, ax=ax, label="step of adoption", shrink=0.7)
    bar.ax.locator_params(axis="y", integer=True)
    is_shown = {
        "hollow: never": True,
        "grey: gave up": gave_up.any(),
        "orange: has the rival": has_rival.any(),
        "triangles: in a group": np.any(scenario.membership),
    }
    key = [words for words, shown in is_shown.items() if shown]
    caption(ax, f"Who adopts when{drawing.part_shown}", "")
    ax.set_xlabel("\n".join(filter(None, ["; ".join(key[:2]), "; ".join(key[2:])])))
    return ax


def _given(scenario: Scenario, positions: Any) -> np.ndarray:
    if hasattr(positions, "items"):
        positions = named_people(scenario).in_order("positions", positions)
    try:
        places = np.asarray(positions, float)
    except (TypeError, ValueError):
        places = np.zeros(0)
    if places.shape != (scenario.people, 2) or not np.isfinite(places).all():
        raise InputError(
            f"positions must hold an (x, y) for each of the {scenario.people:,} people."
        )
    return places


def _layout(scenario: Scenario) -> np.ndarray:
    """(people, 2), or NaN for those left out: each component in a square as large as it is."""
    import networkx as nx  # slow to import, and nothing else in the package needs it

    ends = np.asarray(scenario.speakers), np.asarray(scenario.listeners)
    ties = coo_array((np.ones(scenario.ties), ends), (scenario.people,) * 2).tocsr()
    component = components(*ends, scenario.people, "weak")
    sizes = np.bincount(component)
    ranked = np.argsort(-sizes, kind="stable")
    ranked = ranked[: max(np.searchsorted(np.cumsum(sizes[ranked]), _MOST_DRAWN, "right"), 1)]
    width = 1.25 * math.sqrt(min(sizes[ranked].sum(), _MOST_DRAWN))
    places = np.full((scenario.people, 2), np.nan)
    left = top = height = 0.0
    for index in ranked:
        first = np.where(component == index, 1 + np.asarray(scenario.seeds), 0).argmax()
        who = csgraph.breadth_first_order(ties, first, directed=False)[0][:_MOST_DRAWN]
        side = math.sqrt(len(who))
        if left and left + side > width:  # start a new row
            top -= height
            left = height = 0.0
        spread = nx.spring_layout(nx.Graph(ties[who][:, who]), seed=0, scale=0.45 * side)
        places[who] = np.array(list(spread.values())) + np.array([left + side / 2, top - side / 2])
        left, height = left + side, max(height, side)
    return places
