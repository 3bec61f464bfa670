"""Plots of people and of one run."""

from typing import TYPE_CHECKING

import numpy as np

from epijax.base.plotting import BLUE, GREY, caption, legend, looks, name_rows, new_axes, short
from epijax.model.scenario import Scenario, occupied_groups
from epijax.model.setup import scenario_of
from epijax.model.simulate import Run, check_run

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_adoption(
    scenario: Scenario, run: Run, *, fair: Run | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw each group's adoption over the steps.

    The adoption of a rival product is dotted.

    Args:
        scenario: The people, as a `Scenario`, or a fit from `calibrate`.
        run: What `simulate` returned for these people.
        fair: A run of `scenario.fair()`, which is drawn dashed for comparison. By default there is
            none.
        ax: The Matplotlib axes to draw on. By default it makes new ones.

    Returns:
        The Matplotlib axes that it drew on.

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
        if run.rival is not None:
            ax.plot(np.asarray(run.rival)[:, members].mean(axis=1), ":", color=colour)
    ax.set(ylabel="adoption", ylim=(0, 1.03))
    ax.yaxis.set_major_formatter("{x:.0%}")
    ax.locator_params(axis="x", integer=True)
    legend(ax, handles.items())
    title = "Adoption by group" + " (dashed: without bias)" * (fair is not None)
    caption(ax, title, "step" + " (dotted: the rival)" * (run.rival is not None))
    return ax


def plot_deficits(scenario: Scenario, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the speakers' credibility deficits, with a box for each group.

    A speaker's deficit is their reliability less their mean credibility with their listeners. A
    negative deficit is an excess. A box holds the middle half of a group's speakers, and its
    whiskers hold them all.

    Args:
        scenario: The people, as a `Scenario`, or a fit from `calibrate`.
        ax: The Matplotlib axes to draw on. By default it makes new ones.

    Returns:
        The Matplotlib axes that it drew on.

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


def _groups(scenario: Scenario) -> dict[str, np.ndarray]:
    everyone = {"everyone": np.ones(scenario.people, bool)}
    return occupied_groups(scenario) if scenario.groups else everyone
