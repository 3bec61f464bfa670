"""What payments gain if people respond to them less or more than a fit says."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from epijax.base.pytree import assign
from epijax.base.result import Section
from epijax.dynamics import Hazard
from epijax.engine.estimate import Estimate
from epijax.io.output import with_index
from epijax.model.parameters import ParameterPath
from epijax.model.setup import Setup
from epijax.planning.samples import Sample

RESPONSES = 0.25, 0.5, 1.0, 2.0
_OF_HAZARD = ParameterPath("dynamics.response", None)


def is_in_doubt(setup: Setup, inputs: Any) -> bool:
    """Whether anything is paid under a fit, whose response is assumed or at best estimated."""
    return setup.least_resistivity > 0 and bool(np.any(inputs))


def at_response(sample: Sample, inputs: Any, response: float) -> tuple[Sample, Any]:
    """The draws and the inputs that stand for so many times the response to these inputs.

    A threshold can fall no further than to 0. A hazard's odds have no such bound.
    """
    rule: Any = sample.rule
    dynamics = getattr(rule, "dynamics", None)
    if not isinstance(dynamics, Hazard) or dynamics.response is None:
        return sample, response * inputs
    rule = assign(
        copy.copy(rule), dynamics=replace(dynamics, response=response * dynamics.response)
    )
    refits = dict(sample.refits)
    if _OF_HAZARD in refits:
        refits[_OF_HAZARD] = response * refits[_OF_HAZARD]
    return replace(sample, rule=rule, refits=refits), inputs


def gain_table(
    gains_at: Callable[[float], np.ndarray], responses: Iterable[float] = RESPONSES
) -> pd.DataFrame:
    """A row per response, from the (draws,) gains in welfare over no payments."""
    gains = {response: Estimate.of(gains_at(response)) for response in responses}
    rows = {
        response: {"gain": float(gain.mean), "gain_error": float(gain.standard_error)}
        for response, gain in gains.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("response")


def response_sections(table: pd.DataFrame | None) -> list[Section]:
    """What a result prints of its `by_response`."""
    if table is None:
        return []
    note = (
        "The response to payments is assumed, unless the fit's survey held offers. Here it is so "
        "many times as strong."
    )
    return [Section("The gain over no payments", with_index(table.round(4)), [note])]
