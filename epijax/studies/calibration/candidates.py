"""Which mechanisms `calibrate` fits to a survey, and by which method."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from epijax.errors import InputError, suggest
from epijax.model.scenario import Scenario
from epijax.model.simulate import run_of
from epijax.studies.calibration.mechanisms.choosing import USUAL, assumed_dynamics, read_mechanisms
from epijax.studies.calibration.mechanisms.general import FittedDynamics
from epijax.studies.calibration.mechanisms.hazard import FittedHazard
from epijax.studies.calibration.parameters import Unknowns, possible_levels
from epijax.studies.calibration.replay import replay
from epijax.studies.calibration.survey import Survey


def unknowns_of_each(
    survey: Survey, given: Scenario, dynamics: Any, *, fixed: Any, levels: Any, **options: Any
) -> list[Unknowns]:
    """The numbers of each mechanism. If any has no likelihood, all get the survey as take-up.

    Args:
        survey: Its scenario is `bare`.
        given: The scenario with any rule that it remembers.
        dynamics: As for `calibrate`, and likewise `fixed` and `levels`.
        options: The other arguments of `Unknowns`.
    """
    if not isinstance(fixed, Mapping | None):
        raise InputError("fixed must map names to numbers, as in {'spontaneous': 0}.")
    fixed = fixed or {}
    dynamics = assumed_dynamics(given) if dynamics is None else dynamics
    mechanisms = read_mechanisms(list(USUAL) if dynamics is None else dynamics, given, survey.steps)

    def on(observed: Survey) -> list[Unknowns]:
        possible = possible_levels(observed, levels, fixed)
        return [
            Unknowns(observed, mechanism, fixed=fixed, levels=possible, **options)
            for mechanism in mechanisms
        ]

    each = on(survey)
    others = [one for one in each if isinstance(one.mechanism, FittedDynamics)]
    for unknowns in others:
        _refuse_giving_up(unknowns)
    if survey.times is not None and not all(map(_has_likelihood, others)):
        each = on(survey.as_take_up())
    _check_fixed(fixed, each)
    return _suited(each, fixed) if dynamics is None else each


def _has_likelihood(unknowns: Unknowns) -> bool:
    """Whether adoption is all that happens, so that nothing is hidden from the survey."""
    survey = unknowns.survey
    setup = unknowns.as_surveyed(unknowns.guess())
    return bool(replay(setup, survey.times, survey.steps).is_explained.all())


def _refuse_giving_up(unknowns: Unknowns) -> None:
    setup = unknowns.as_surveyed(unknowns.guess())
    adoption = np.asarray(run_of(setup, unknowns.survey.steps).adoption)
    if not np.isfinite(adoption).all():
        raise InputError(
            f"{unknowns.mechanism.name} gave an adoption that is not a number. Check it with "
            "simulate, and keep its chances within [0, 1]."
        )
    if (np.diff(adoption, axis=0) < 0).any():
        raise InputError(
            f"A survey says who has adopted for good, and under {unknowns.mechanism.name} people "
            "give up. Fit a dynamics in which they do not."
        )


def _check_fixed(fixed: Mapping[str, Any], each: list[Unknowns]) -> None:
    for name in fixed:
        if any(unknowns.meant_by(name) for unknowns in each):
            continue
        known = [one.name for unknowns in each for one in unknowns.all[len(unknowns.paths) :]]
        remedy = suggest(name, list(dict.fromkeys(known)))
        if str(name).startswith("bias."):
            remedy = "Set it in the scenario, and leave it out of the paths."
        raise InputError(f"fixed names {name!r}, which it cannot hold. {remedy}")


def _suited(usual: list[Unknowns], fixed: Mapping[str, Any]) -> list[Unknowns]:
    """Of the usual mechanisms, those in which the fixed numbers mean something."""
    suited = [one for one in usual if all(map(one.meant_by, fixed))]
    if not suited:
        raise InputError("fixed names numbers of several mechanisms. Name those in dynamics.")
    # A hazard has no level without a spontaneous chance.
    suited = [
        one for one in suited if not (isinstance(one.mechanism, FittedHazard) and one.barred.any())
    ] or suited
    # A mechanism's own numbers are in the units of its exposure, of which the share is the first.
    is_common = all(str(name).startswith(("spontaneous", "weight")) for name in fixed)
    return suited if is_common else suited[:1]
