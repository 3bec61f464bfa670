"""The JSON summary and the CSV table that the commands write for a planner's result."""

from collections.abc import Mapping
from typing import Any

from epijax.base.result import Result, fields_of
from epijax.io import output
from epijax.io.study import Study
from epijax.planning.comparison import Comparison
from epijax.planning.files import FORMAT_VERSION, plan_csv
from epijax.planning.offers import Offers
from epijax.planning.result import Plan
from epijax.planning.rounds import Round
from epijax.planning.ties import Introductions
from epijax.planning.trade_off import TradeOff
from epijax.planning.uncertainty import Uncertainty

# The attributes of each result that its summary holds.
_KEYS: dict[type, str] = {
    Plan: "table steps seeds repaired spend adoption group_adoption welfare noisy_welfare method "
    "proven saving comparison under_error by_response uncertainty",
    Offers: "amounts single adoption spend comparison by_response uncertainty",
    TradeOff: "table",
    Introductions: "table mutual adoption group_adoption welfare gain comparison uncertainty",
    Round: "table step steps spent spend left outlook by_response",
    Comparison: "table groups value_of_knowledge by_response",
}


def summary_and_table(study: Study, options: Mapping[str, Any], result: Result) -> tuple[str, str]:
    """JSON with a result's figures and all that it takes to repeat it, and CSV of the decision."""
    summary = {
        "format_version": FORMAT_VERSION,
        **_in_plain_values(fields_of(result, _KEYS[type(result)])),
        "options": _in_plain_values(options),
    }
    return output.as_json(summary, study), _table(result)


def _in_plain_values(entries: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _described(value) if isinstance(value, Uncertainty) else value
        for name, value in entries.items()
    }


def _described(uncertainty: Uncertainty) -> dict[str, Any]:
    description = {
        "noise": uncertainty.noise,
        "factor": uncertainty.factor,
        "tail": uncertainty.tail,
        "rule": None if uncertainty.rule is None else type(uncertainty.rule).__name__,
    }
    if uncertainty.refits is not None:
        description["over_draws"] = True
    return description


def _table(result: Result) -> str:
    if isinstance(result, Plan):
        return plan_csv(result)
    if isinstance(result, Comparison):
        return output.as_csv(output.with_index(result.table))
    if isinstance(result, Round):  # so that it is read back as a plan
        return output.as_csv(result.to_pandas().assign(format_version=FORMAT_VERSION))
    return output.as_csv(result.to_pandas())
