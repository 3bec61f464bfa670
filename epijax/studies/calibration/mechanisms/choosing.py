"""From the `dynamics` of `calibrate` to the mechanisms that it fits."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from epijax.dynamics import Awareness, Cascade, Hazard, Threshold
from epijax.dynamics.arguments import check_dynamics
from epijax.errors import InputError, suggest
from epijax.model.deciders import THRESHOLD, NoisyDecider, dynamics_in, name_of
from epijax.model.scenario import Scenario, averaged
from epijax.studies.calibration.mechanisms.general import FittedDynamics
from epijax.studies.calibration.mechanisms.hazard import FittedHazard
from epijax.studies.calibration.mechanisms.protocol import Mechanism
from epijax.studies.calibration.mechanisms.threshold import FittedThreshold

# The numbers of these are only where the search begins.
USUAL: dict[str, Any] = {
    "threshold by share": Threshold(),
    "threshold by count": Threshold("count"),
    "hazard by share": Hazard(0.0, 0.0),
    "hazard by count": Hazard(0.0, 0.0, "count"),
}
_OTHERS = {"cascade": Cascade(0.1), "awareness": Awareness(0.3, 0.1, 0.3)}
NAMES = "threshold", "hazard", *USUAL, *_OTHERS


def bare(scenario: Scenario) -> Scenario:
    """The people without any numbers of an earlier fit that this one would otherwise take over."""
    weights = {"relation_weights": 1.0} if scenario.relations else {}
    return scenario.replace(rule=None, **weights)


def assumed_dynamics(scenario: Scenario) -> Any:
    """That of the rule that a scenario remembers; or None if it is the default, or a fit's."""
    rule = scenario.rule
    if rule is None or (isinstance(rule, NoisyDecider) and rule.fit_id):
        return None
    if (dynamics := dynamics_in(rule)) is None:
        raise InputError(
            "The scenario remembers a rule of your own, and calibrate fits only a Dynamics. Write "
            "it as one, or name the mechanisms to fit in dynamics."
        )
    return None if type(dynamics) is Threshold and dynamics == THRESHOLD else dynamics


def read_mechanisms(given: Any, scenario: Scenario, steps: int) -> list[Mechanism]:
    """From a dynamics or a name, or several. A name takes the scenario's dynamics of that kind."""
    is_several = isinstance(given, Sequence) and not (
        isinstance(given, str) or hasattr(given, "decisions")
    )
    if is_several and not given:
        raise InputError("dynamics is empty. Name some, or leave it out.")
    remembered, people = dynamics_in(scenario.rule), bare(scenario)
    mechanisms: dict[str, Mechanism] = {}
    for entry in given if is_several else [given]:
        for dynamics in _named(entry, remembered) if isinstance(entry, str) else [entry]:
            mechanism = _mechanism(check_dynamics(dynamics), people, steps, list(mechanisms))
            mechanisms[mechanism.name] = mechanism
    return list(mechanisms.values())


def _named(text: str, remembered: Any) -> list[Any]:
    name = " ".join(text.casefold().replace("-", " ").replace("_", " ").split())
    if usual := [USUAL[full] for full in USUAL if name in (full, full.split()[0])]:
        return usual
    if remembered is not None and name == name_of(remembered).casefold():
        return [remembered]
    if name not in _OTHERS:
        raise InputError(f"dynamics names {text!r}. {suggest(name, NAMES)}")
    return [_OTHERS[name]]


def _mechanism(dynamics: Any, scenario: Scenario, steps: int, taken: list[str]) -> Mechanism:
    if type(dynamics) not in (Threshold, Hazard):
        name = name_of(dynamics)
        twins = sum(other.partition(" #")[0] == name for other in taken)
        return FittedDynamics.of(dynamics, f"{name} #{twins + 1}" if twins else name, scenario)
    unit = 1.0 if dynamics.exposure == "share" else _usual_count(scenario, steps)
    if type(dynamics) is Threshold:
        return FittedThreshold(dynamics, unit)
    return FittedHazard(USUAL[f"hazard by {dynamics.exposure}"], unit)


def _usual_count(scenario: Scenario, steps: int) -> float:
    """The mean of all the attention that people give in a fair network, if they give any."""
    unbiased = scenario if scenario.credibility is not None else scenario.fair()
    attention = np.asarray(averaged(unbiased, 0, steps - 1).tie_attention(), float)
    totals = np.bincount(np.asarray(scenario.listeners), attention)
    return float(totals[totals > 0].mean()) if totals.any() else 1.0
