"""A run on its network, a step at a time."""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from epijax.base.checks import one_number
from epijax.base.plotting import BLUE, GREY, ORANGE
from epijax.errors import InputError
from epijax.io import output
from epijax.model.scenario import Scenario
from epijax.model.setup import scenario_of
from epijax.model.simulate import Run, check_run
from epijax.report.network_plots import Drawing

_MOST_STEPS = 500
_GAVE_UP = "#cccccc"


class Animation(FuncAnimation):
    """What `animate` returns: Matplotlib's animation, which plays as a notebook cell's value."""

    def save(self, filename: str | os.PathLike[str], *arguments: Any, **options: Any) -> None:
        """Write a file such as "run.gif", whole or not at all. The arguments are Matplotlib's."""
        path = Path(filename)
        if path.suffix.lower() == ".gif" and not arguments:
            options.setdefault("writer", "pillow")  # the default one is another program
        with tempfile.TemporaryDirectory() as scratch:
            staged = Path(scratch, path.name)
            super().save(staged, *arguments, **options)
            output.save(path.parent, {path.name: staged.read_bytes()})

    def _repr_html_(self) -> str:
        return self.to_jshtml(default_mode="once")


def animate(
    scenario: Scenario,
    run: Run,
    *,
    fair: Run | None = None,
    positions: Any = None,
    steps_per_second: float = 2.0,
) -> Animation:
    """Show who has adopted at each step of a run, beside the same without bias.

    Adopters are blue, those with a rival product orange, and those who gave up grey. Members of a
    group are triangles. Ties that change come and go. A chance of adoption is a lighter shade.

    Args:
        scenario: The people, as a `Scenario`, or a fit from `calibrate`.
        run: One run of `simulate`, of up to 500 steps.
        fair: A run of `scenario.fair()` for as many steps, to show beside it.
        positions: An (x, y) for everyone, by label or in node order. By default the network is laid
            out as in `plot_network`.
        steps_per_second: How fast it plays.

    Returns:
        An animation, which plays in a notebook. `animation.save("run.gif")` writes it to a file.

    >>> import epijax as ej
    >>> cars = ej.datasets.electric_cars()
    >>> biased, fair = ej.simulate(cars, steps=2), ej.simulate(cars.fair(), steps=2)
    >>> ej.animate(cars, biased, fair=fair).to_jshtml().count("data:image/png")
    3
    """
    scenario = scenario_of(scenario)
    steps = len(check_run(scenario, run).inputs)
    if steps > _MOST_STEPS:
        raise InputError(f"run has {steps:,} steps, too many to show. Give at most {_MOST_STEPS}.")
    runs = {"Adoption": run}
    if fair is not None:
        runs = {"With bias": run, "Without bias": check_run(scenario, fair, "fair")}
        if len(fair.inputs) != steps:
            raise InputError(f"fair has {len(fair.inputs)} steps, and run {steps}. Match them.")
    milliseconds = 1000 / one_number("steps_per_second", steps_per_second)

    drawing = Drawing.of(scenario, positions)
    figure = Figure(figsize=(max(4.5 * len(runs), 6), 5), dpi=90, layout="constrained")
    FigureCanvasAgg(figure)  # and not pyplot's, which a notebook would show as a still as well
    all_axes = figure.subplots(1, len(runs), squeeze=False)[0]
    panels = [
        _Panel(ax, drawing, title, shown)
        for ax, (title, shown) in zip(all_axes, runs.items(), strict=True)
    ]
    _add_key(figure, drawing, panels)

    def show(step: int) -> list[Any]:
        figure.suptitle(f"Step {step}{drawing.part_shown}")
        for panel in panels:
            panel.show(step)
        return []

    show(0)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # or the panels would shift as their titles change
    return Animation(figure, show, frames=steps + 1, interval=milliseconds)


class _Panel:
    """One run on some axes."""

    def __init__(self, ax: Axes, drawing: Drawing, title: str, run: Run) -> None:
        self._ax = ax
        self._drawing = drawing
        self._title = title
        self.adoption = np.asarray(run.adoption)
        self.rival = 0 * self.adoption if run.rival is None else np.asarray(run.rival)
        had_adopted = np.maximum.accumulate(self.adoption)
        self.gave_up = np.maximum(had_adopted - self.adoption - self.rival, 0)
        self._ties = drawing.draw_ties(ax)
        self._dots = {
            marker: drawing.draw_people(ax, who, marker, edgecolors=GREY, lw=0.5)
            for marker, who in drawing.by_marker.items()
        }

    def show(self, step: int) -> None:
        drawing = self._drawing
        colours = np.ones((drawing.scenario.people, 3))
        for part, colour in (self.adoption, BLUE), (self.rival, ORANGE), (self.gave_up, _GAVE_UP):
            colours -= part[step, :, None] * (1 - np.array([to_rgb(colour)]))
        for marker, who in drawing.by_marker.items():
            self._dots[marker].set(facecolor=colours[who].clip(0, 1))
        if drawing.scenario.ties_change:
            holds = np.asarray(drawing.scenario.at_step(step).tie_attention()) > 0
            self._ties.set_segments(drawing.lines(holds))
        self._ax.set_title(f"{self._title}: {self.adoption[step].mean():.0%}", fontsize=11)


def _add_key(figure: Figure, drawing: Drawing, panels: list[_Panel]) -> None:
    entries = [("has adopted", "o", BLUE), ("has not", "o", "white")]
    if any(panel.gave_up.any() for panel in panels):
        entries.append(("gave up", "o", _GAVE_UP))
    if any(panel.rival.any() for panel in panels):
        entries.append(("has the rival", "o", ORANGE))
    if drawing.by_marker["^"].any():
        entries.append(("in a group", "^", "white"))
    handles = [
        Line2D([], [], ls="", label=label, marker=marker, mfc=colour, mec=GREY)
        for label, marker, colour in entries
    ]
    figure.legend(
        handles=handles, loc="outside lower center", ncols=len(handles), frameon=False, fontsize=9
    )
