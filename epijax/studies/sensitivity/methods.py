"""Which method gives which derivative."""

from dataclasses import replace

from epijax.engine.estimators import Counterfactual, Relaxed
from epijax.engine.gradient import unbiased_methods
from epijax.errors import InputError, suggest
from epijax.model.messages import MessagePassing
from epijax.model.noise import Sampled
from epijax.model.parameters import ParameterPath
from epijax.model.rules import Sigmoid
from epijax.model.setup import Setup
from epijax.studies.sensitivity.evidence import (
    EXPECTED,
    SAMPLED,
    Findings,
    Inquiry,
    by_method,
    judged_by_samples,
)

AUTO = "auto"
METHODS = (AUTO, EXPECTED, SAMPLED, "message_passing", "sigmoid")


def check_method(setup: Setup, method: str) -> None:
    """Refuse a method that this random or smooth model does not have."""
    if method not in METHODS:
        raise InputError(f"There is no method {method!r}. {suggest(method, METHODS)}")
    sampling = [] if setup.is_smooth else [EXPECTED, SAMPLED]
    if method not in (AUTO, *sampling, *_relaxations(setup)):
        raise InputError(f"method {method!r} does not suit this rule. Leave it out.")


def find_derivatives(inquiry: Inquiry, paths: list[ParameterPath], method: str) -> Findings:
    """A finding for each path. One from a smooth rule of ours is judged by exact runs."""
    setup = inquiry.setup
    if (random := setup.relaxed_from()) is not None:
        return _of_relaxation(replace(inquiry, setup=random), setup, "autodiff", paths)
    if setup.is_smooth:
        return by_method(inquiry, Relaxed(), paths)
    if method in (AUTO, EXPECTED, SAMPLED):
        return _of_the_mean(inquiry, paths, method)
    return _of_relaxation(inquiry, _relaxations(setup)[method], method, paths)


def _of_the_mean(inquiry: Inquiry, paths: list[ParameterPath], method: str) -> Findings:
    methods = unbiased_methods(
        inquiry.point,
        (inquiry.metric,),
        inquiry.steps,
        paths,
        inquiry.noise,
        follows_counterfactuals=method != SAMPLED,
    )
    if method == EXPECTED and not isinstance(methods[0][0], Counterfactual):
        raise InputError(
            'method "expected" needs Threshold, Hazard or Cascade on ties that stay, a local '
            "policy and one of our metrics of adoption, cost or waiting. Leave it out."
        )
    findings: Findings = {}
    for estimator, own_paths in methods:
        findings |= by_method(inquiry, estimator, own_paths)
    return {path: findings[path] for path in paths}


def _of_relaxation(
    inquiry: Inquiry, smooth: Setup, name: str, paths: list[ParameterPath]
) -> Findings:
    """The derivatives of a smooth model, judged by those of the inquiry's random one."""
    referees = _of_the_mean(inquiry, paths, AUTO)
    return {
        path: judged_by_samples(name, exact.mean, referees[path], inquiry.is_shared(path))
        for path, (exact, _) in inquiry.gradient(Relaxed(), paths, smooth).items()
    }


def _relaxations(setup: Setup) -> dict[str, Setup]:
    """The smooth forms of this very model, which have its parameter paths, by method."""
    rule = setup.rule
    if not isinstance(rule, Sampled) or setup.needs_whole_adoption:
        return {}
    forms = {"sigmoid": setup._replace(rule=Sigmoid.like(rule))}
    if setup.is_threshold_model:
        return {"message_passing": setup._replace(rule=MessagePassing.like(rule))} | forms
    return forms
