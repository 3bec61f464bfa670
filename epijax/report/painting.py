"""One call that draws any result."""

from typing import TYPE_CHECKING, Any

from epijax.errors import InputError
from epijax.report import (
    calibration_plots,
    disparities_plots,
    effort_plots,
    planning_plots,
    sensitivity_plots,
)
from epijax.report.style import caption

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PAINTERS = (
    sensitivity_plots.PAINTERS
    | planning_plots.PAINTERS
    | calibration_plots.PAINTERS
    | effort_plots.PAINTERS
    | disparities_plots.PAINTERS
)


def plot(result: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the result of a sensitivity study, a plan, flat offers, a trade-off or tuning.

    Returns the matplotlib axes, which are new unless `ax` is given. Whiskers are 95% intervals,
    and grey hatched bars cannot be trusted.

    >>> import epijax as ej
    >>> ej.plot(ej.attribute(ej.datasets.electric_cars(), "adoption")).get_xlabel()
    'part of the effect of bias on adoption'
    """
    if type(result) not in _PAINTERS:
        raise InputError(
            f"Cannot plot a {type(result).__name__}. Give a result of sensitivity, attribute, "
            "global_sensitivity, tipping_points, plan, flat_offers, trade_off or tune."
        )
    if ax is None:
        from matplotlib import pyplot  # slow to import, and it picks a backend

        ax = pyplot.subplots(layout="constrained")[1]
    caption(ax, *_PAINTERS[type(result)](ax, result))
    return ax
