"""The summary and tables of `epijax audit disparities`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from epijax.audits.representational.reading import Decisions
from epijax.audits.representational.result import Disparities
from epijax.base.result import fields_of
from epijax.io.output import as_csv, as_json

FORMAT_VERSION = 1
_KEYS = (
    "observed_gap residual_gap checked_gap standard_error equal_treatment_gap floor "
    "one_group_floor groups nodes weights size loss start_losses agreeing_starts searched_rows "
    "no_change infeasible one_group_suffices description e_value e_value_low"
)


def kinds_of(features: pd.DataFrame) -> dict[str, list[str]]:
    """The features that were read as numbers, and those read as categories."""
    return {
        "numbers": list(features.select_dtypes("number")),
        "categories": list(features.select_dtypes(exclude="number")),
    }


def summary_json(
    fit: Disparities,
    scores: pd.DataFrame,
    decisions: Decisions,
    held_out: np.ndarray,
    settings: Mapping[str, Any],
) -> str:
    """The figures, with the settings and versions to repeat them. What is not finite is null."""
    summary = {
        "format_version": FORMAT_VERSION,
        "fitted_rows": (~held_out).sum(),
        "held_out_rows": held_out.sum(),
        "dropped_rows": decisions.dropped,
        "features": kinds_of(decisions.features),
        **fields_of(fit, _KEYS),
        "scores": scores,
        "settings": dict(settings),
    }
    return as_json(summary)


def correction_csv(fit: Disparities) -> str:
    """A row per node and term, with the sign of the node's shift."""
    signs = np.sign(fit.nodes["weight"]).astype(int).rename("sign")
    return as_csv(fit.weights.join(signs, on="node")[["node", "sign", *fit.weights.columns[1:]]])


def desired_csv(fit: Disparities, decisions: Decisions, held_out: np.ndarray) -> str:
    """A row per decision, with its probability before and after the correction."""
    people = decisions.features, decisions.group
    columns = {
        **({} if decisions.ids is None else {"id": decisions.ids}),
        "group": decisions.group,
        "decision": decisions.decision.astype(int),
        "held_out": held_out.astype(int),
        "observed": fit.observed(*people),
        "desired": fit.desired(*people),
        "shift": fit.shift(*people),
    }
    return as_csv(pd.DataFrame(columns).reset_index())
