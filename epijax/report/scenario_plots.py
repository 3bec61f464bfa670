"""Plots of people and of one run."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import coo_array, csgraph

from epijax.base.plotting import BLUE, GREY, caption, legend, looks, name_rows, new_axes, short
from epijax.errors import InputError
from epijax.model.network import components
from epijax.model.people import People
from epijax.model.scenario import Scenario, names_of, occupied_groups
from epijax.model.setup import scenario_of
from epijax.model.simulate import Run, check_run

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Beyond this, a drawing shows nothing, and its layout takes minutes.
_MOST_DRAWN = 450


def plot_adoption(
    scenario: Scenario, run: Run, *, fair: Run | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Each group's adoption over the steps. `fair`, a run of `scenario.fair()`, is dashed.

    >>> import epijax as ej
    >>> cars = ej.datasets.electric_cars()
    >>> len(ej.plot_adoption(cars, ej.simulate(cars), fair=ej.simulate(cars.fair())).lines)
    8
    """
    scenario = scenario_of(scenario)
    runs = [check_run(scenario, one) for one in (run, fair) if one is not None]
    ax, handles = new_axes(ax), {}
    for (name, members), (colour, marker) in zip(_groups(scenario).items(), looks(), strict=False):
        biased, *others = (np.asarray(one.adoption)[:, members].mean(axis=1) for one in runs)
        every = max(len(biased) // 10, 1)
        (handles[name],) = ax.plot(biased, color=colour, marker=marker, ms=4, markevery=every)
        for curve in others:
            ax.plot(curve, "--", color=colour, linewidth=1)
    ax.set(ylabel="adoption", ylim=(0, 1.03))
    ax.yaxis.set_major_formatter("{x:.0%}")
    ax.locator_params(axis="x", integer=True)
    legend(ax, handles.items())
    caption(ax, "Adoption by group" + " (dashed: without bias)" * (fair is not None), "step")
    return ax


def plot_deficits(scenario: Scenario, *, ax: "Axes | None" = None) -> "Axes":
    """By group, each speaker's reliability less their mean credibility with their listeners.

    A box holds the middle half of the speakers, and its whiskers all. A negative is an excess.

    >>> import epijax as ej
    >>> ej.plot_deficits(ej.datasets.electric_cars()).get_title()
    'Credibility deficits of the speakers'
    """
    scenario = scenario_of(scenario)
    speakers, people = np.asarray(scenario.speakers), scenario.people
    audience = np.bincount(speakers, minlength=people)
    believed = np.bincount(speakers, scenario.tie_credibility(), people) / np.maximum(audience, 1)
    deficits = np.asarray(scenario.reliability) - believed
    groups = {name: who & (audience > 0) for name, who in _groups(scenario).items()}
    ax, groups = new_axes(ax), {name: who for name, who in groups.items() if who.any()}
    for row, who in enumerate(groups.values()):
        least, low, median, high, most = np.quantile(deficits[who], np.linspace(0, 1, 5))
        ax.plot([least, most], [row, row], color=GREY, marker="|", zorder=1)
        ax.barh(row, high - low, 0.5, low, color=BLUE)
        ax.plot(median, row, "o", color="white", markeredgecolor="black", zorder=3)
    ax.use_sticky_edges = False
    name_rows(ax, [f"{short(name, 20)} ({who.sum():,})" for name, who in groups.items()])
    caption(ax, "Credibility deficits of the speakers", "reliability less credibility")
    return ax


def plot_network(
    scenario: Scenario, run: Run, *, positions: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """The people, coloured by the step at which they adopt. Members of a group are triangles.

    Args:
        positions: An (x, y) for everyone, by label or in node order. Without them, a large
            network shows only its largest components, or the people nearest a seed, and says so.

    >>> import epijax as ej
    >>> cars = ej.datasets.electric_cars()
    >>> ej.plot_network(cars, ej.simulate(cars)).get_title()
    'Who adopts when'
    """
    from matplotlib.collections import LineCollection  # slow to import

    scenario = scenario_of(scenario)
    adoption = np.asarray(check_run(scenario, run).adoption) >= 0.5
    places = _layout(scenario) if positions is None else _given(scenario, positions)
    is_drawn, step, ax = np.isfinite(places[:, 0]), adoption.argmax(axis=0), new_axes(ax)
    ends = np.column_stack([scenario.speakers, scenario.listeners])
    ends = np.unique(np.sort(ends[is_drawn[ends].all(axis=1)]), axis=0)
    ax.add_collection(LineCollection(list(places[ends]), colors="#bbbbbb", lw=0.3, zorder=0))
    size = float(np.clip(5000 / is_drawn.sum(), 8, 90))
    shades: dict[str, Any] = {"cmap": "viridis", "vmin": 0, "vmax": max(step.max(), 1)}
    in_group = np.asarray(scenario.membership).any(axis=0)
    for marker, kind in ("o", ~in_group), ("^", in_group):
        never, joined = (is_drawn & kind & some for some in (~adoption[-1], adoption[-1]))
        (x, y), (across, up) = places[never].T, places[joined].T
        ax.scatter(x, y, s=size, c="white", marker=marker, edgecolors=GREY, lw=0.6)
        dots = ax.scatter(across, up, s=size, c=step[joined], marker=marker, **shades)
    bar = ax.figure.colorbar(dots, ax=ax, label="step of adoption", shrink=0.7)
    bar.ax.locator_params(axis="y", integer=True)
    part = "" if is_drawn.all() else f" ({is_drawn.sum():,} of {scenario.people:,} people)"
    triangles = "; triangles: in a group" * bool(in_group.any())
    caption(ax, f"Who adopts when{part}", f"hollow: never{triangles}")
    ax.set(xticks=[], yticks=[], aspect="equal", adjustable="datalim", frame_on=False)
    return ax


def _groups(scenario: Scenario) -> dict[str, np.ndarray]:
    everyone = {"everyone": np.ones(scenario.people, bool)}
    return occupied_groups(scenario) if scenario.groups else everyone


def _given(scenario: Scenario, positions: Any) -> np.ndarray:
    if hasattr(positions, "items"):
        positions = People(scenario.people, names_of(scenario)).in_node_order(
            "positions", positions
        )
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
    places, left, top, height = np.full((scenario.people, 2), np.nan), 0.0, 0.0, 0.0
    for index in ranked:
        first = np.where(component == index, 1 + np.asarray(scenario.seeds), 0).argmax()
        who = csgraph.breadth_first_order(ties, first, directed=False)[0][:_MOST_DRAWN]
        side = math.sqrt(len(who))
        if left and left + side > width:
            left, top, height = 0.0, top - height, 0.0
        spread = nx.spring_layout(nx.Graph(ties[who][:, who]), seed=0, scale=0.45 * side)
        places[who] = np.array(list(spread.values())) + np.array([left + side / 2, top - side / 2])
        left, height = left + side, max(height, side)
    return places
