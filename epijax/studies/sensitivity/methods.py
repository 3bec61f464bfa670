"""Which method gives which derivative."""

import numpy as np

from epijax.engine.cascade_means import is_spread
from epijax.engine.estimate import Estimate
from epijax.engine.estimators import Counterfactual, Relaxed
from epijax.errors import InputError, suggest
from epijax.model.messages import MessagePassing
from epijax.model.noise import Sampled
from epijax.model.parameters import ParameterPath
from epijax.model.rules import Sigmoid
from epijax.model.setup import Setup
from epijax.studies.sensitivity import evidence
from epijax.studies.sensitivity.evidence import EXPECTED, SAMPLED, Finding, Findings, Inquiry

AUTO = "auto"
METHODS = (AUTO, EXPECTED, SAMPLED, "message_passing", "sigmoid")
_MOST_DIFFERENCES = 32
_NOISY_BELOW = 0.95  # the agreement under which a smooth rule gets its chance


def check_method(setup: Setup, method: str) -> None:
    """Refuse a method that this random or smooth model does not have."""
    if method not in METHODS:
        raise InputError(f"There is no method {method!r}. {suggest(method, METHODS)}")
    sampling = [] if setup.is_smooth else [EXPECTED, SAMPLED]
    if method not in (AUTO, *sampling, *_relaxations(setup)):
        raise InputError(f"method {method!r} does not suit this rule. Leave it out.")


def find_derivatives(
    inquiry: Inquiry, paths: list[ParameterPath], method: str
) -> tuple[Estimate, Findings]:
    """The metric's mean, and a finding for each path."""
    if inquiry.setup.is_smooth:
        return evidence.by_autodiff(inquiry, paths)
    if method in (AUTO, EXPECTED) and _suits_counterfactuals(inquiry, paths):
        return evidence.by_counterfactuals(inquiry, paths)
    if method == EXPECTED:
        raise InputError(
            'method "expected" needs Threshold, Hazard or Cascade on ties that stay, a local '
            "policy and one of our metrics of adoption, cost or waiting. Leave it out."
        )
    value, sampled = _by_sampling(inquiry, paths)
    return value, _with_relaxations(inquiry, sampled, method)


def _suits_counterfactuals(inquiry: Inquiry, paths: list[ParameterPath]) -> bool:
    # Seeds also move the number of people over whom a group's wait is averaged.
    if is_spread(inquiry.metric) and any(path.field == "seeds" for path in paths):
        return False
    return Counterfactual.suits(inquiry.setup, (inquiry.metric,))


def _by_sampling(inquiry: Inquiry, paths: list[ParameterPath]) -> tuple[Estimate, Findings]:
    """Differences for a few numbers, and the score function for arrays."""
    seeds = [path for path in paths if path.field == "seeds"]
    arrays = [path for path in paths if path not in seeds and not inquiry.is_shared(path)]
    scored = arrays if arrays and inquiry.setup.has_log_prob else []
    for path in arrays:
        size = inquiry.value_at(path).size
        if not scored and size > _MOST_DIFFERENCES:
            raise InputError(
                f"This rule has no log_prob, so the {size:,} numbers of {path} are too many: ask "
                "for a group's multiplier, or write the mechanism as a Dynamics."
            )
    others = [path for path in paths if path not in seeds + scored]
    value, findings = evidence.by_differences(inquiry, others)
    if scored:
        findings |= evidence.by_scores(inquiry, scored)
    findings |= {path: evidence.no_derivative_in_seeds(inquiry, path) for path in seeds}
    return value, {path: findings[path] for path in paths}


def _relaxations(setup: Setup) -> dict[str, Setup]:
    """The smooth forms of this very model, which have its parameter paths, by method."""
    rule = setup.rule
    if not isinstance(rule, Sampled) or setup.needs_whole_adoption:
        return {}
    forms = {"sigmoid": setup._replace(rule=Sigmoid.like(rule))}
    if setup.is_threshold_model:
        return {"message_passing": setup._replace(rule=MessagePassing.like(rule))} | forms
    return forms


def _with_relaxations(inquiry: Inquiry, sampled: Findings, method: str) -> Findings:
    """Replace sampled findings by smooth ones, where that is asked for or better."""
    if method == AUTO:
        paths = [path for path, finding in sampled.items() if _is_poor(inquiry, path, finding)]
    else:
        paths = list(sampled)
    chosen = dict(sampled)
    for name, smooth in _relaxations(inquiry.setup).items():
        if not paths or method not in (AUTO, name):
            continue
        for path, exact in inquiry.gradient(Relaxed(), paths, smooth).derivatives.items():
            referee = sampled[path]
            rival = evidence.judged_by_samples(name, exact.mean, referee, inquiry.is_shared(path))
            if path.field == "seeds":
                rival = rival._replace(remedy=referee.remedy)
            if method == name or _merit(rival) > _merit(chosen[path]):
                chosen[path] = rival
    return chosen


def _is_poor(inquiry: Inquiry, path: ParameterPath, finding: Finding) -> bool:
    is_noisy_array = not inquiry.is_shared(path) and finding.agreement < _NOISY_BELOW
    return path.field == "seeds" or is_noisy_array


def _merit(finding: Finding) -> tuple[bool, bool, float]:
    return bool(np.isfinite(finding.derivative).all()), not finding.remedy, finding.agreement
