"""One call that draws any result, and the figures that the commands save."""

import io
import math
from typing import TYPE_CHECKING, Any

from epijax.audits.effort_aware import plots as effort
from epijax.audits.representational import plots as disparities
from epijax.base.plotting import Panels, caption, new_axes
from epijax.errors import InputError
from epijax.planning import plots as planning
from epijax.studies.calibration import description_plots
from epijax.studies.calibration import plots as calibration
from epijax.studies.effect import plots as effect
from epijax.studies.sensitivity import plots as sensitivity
from epijax.studies.sweeps import plots as sweeps
from epijax.studies.tuning import plots as tuning

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PANELS: Panels = {
    **calibration.PANELS,
    **description_plots.PANELS,
    **effect.PANELS,
    **planning.PANELS,
    **sensitivity.PANELS,
    **sweeps.PANELS,
    **tuning.PANELS,
    **effort.PANELS,
    **disparities.PANELS,
}


def plot(result: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the result of a study or an audit, or a run. Of a sweep it draws the first variable.

    Whiskers are 95% intervals, and grey hatched bars cannot be trusted.

    Args:
        result: What a study, an audit or `simulate` returned.
        ax: The Matplotlib axes to draw on. By default it makes new ones.

    Returns:
        The Matplotlib axes that it drew on.

    >>> import epijax as ej
    >>> ej.plot(ej.attribute(ej.datasets.electric_cars(), "adoption")).get_xlabel()
    'part of the effect of bias on adoption'
    """
    if type(result) not in _PANELS:
        raise InputError(
            f"Cannot plot a {type(result).__name__}. Give a result that docs/reports.md lists, or "
            "use plot_network or plot_deficits for a scenario."
        )
    ax = new_axes(ax)
    caption(ax, *_PANELS[type(result)](result)[0](ax, result))
    return ax


def figure_of(result: Any) -> "Figure":
    """All of a result's panels, of which `plot` draws the first. It needs no display."""
    from matplotlib.figure import Figure  # slow to import

    painters = _PANELS[type(result)](result)
    rows = 1 if len(painters) < 4 else 2
    columns = math.ceil(len(painters) / rows)
    size = (5 + 2.5 * columns, 4.5) if rows == 1 else (6 * columns, 8)
    figure = Figure(figsize=size, layout="constrained")
    for place, paint in enumerate(painters, start=1):
        axes = figure.add_subplot(rows, columns, place)
        caption(axes, *paint(axes, result))
    return figure


def png(figure: "Figure") -> bytes:
    """The figure as a PNG file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()
