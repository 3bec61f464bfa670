"""One call that draws any result."""

from typing import TYPE_CHECKING, Any

from epijax.errors import InputError
from epijax.report import (
    calibration_plots,
    disparities_plots,
    effort_plots,
    planning_plots,
    sensitivity_plots,
    sweep_plots,
)
from epijax.report.style import caption, new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PAINTERS = (
    sensitivity_plots.PAINTERS
    | planning_plots.PAINTERS
    | calibration_plots.PAINTERS
    | sweep_plots.PAINTERS
    | effort_plots.PAINTERS
    | disparities_plots.PAINTERS
)


def plot(result: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the result of a study or an audit, or one variable of a sweep.

    Returns the matplotlib axes, which are new unless `ax` is given. Whiskers are 95% intervals,
    and grey hatched bars cannot be trusted.

    >>> import epijax as ej
    >>> ej.plot(ej.attribute(ej.datasets.electric_cars(), "adoption")).get_xlabel()
    'part of the effect of bias on adoption'
    """
    if type(result) not in _PAINTERS:
        raise InputError(
            f"Cannot plot a {type(result).__name__}. Give a result that docs/reports.md lists, or "
            "use plot_adoption, plot_network or plot_deficits for a scenario or a run."
        )
    ax = new_axes(ax)
    caption(ax, *_PAINTERS[type(result)](ax, result))
    return ax
