"""From a study file's [dynamics] and [rule] to the rule that its scenario remembers."""

from dataclasses import MISSING, fields
from typing import Any

import numpy as np

from epijax.base.checks import Domain
from epijax.dynamics import Awareness, Cascade, Dynamics, GivingUp, Hazard, Rival, Threshold
from epijax.errors import InputError, listing, suggest, warn
from epijax.io.columns import Population
from epijax.io.settings import DynamicsSection, RuleSection
from epijax.model.noise import Sampled
from epijax.model.rules import Exact
from epijax.model.scenario import Scenario

_KINDS: dict[str, Any] = {
    "threshold": Threshold,
    "hazard": Hazard,
    "cascade": Cascade,
    "awareness": Awareness,
    "giving_up": GivingUp,
    "rival": Rival,
}
_SELECTIONS = "seeds", "informed"


def read_dynamics(given: DynamicsSection, people: Population, key: str = "dynamics") -> Dynamics:
    """The dynamics in the table of this dotted key. Its keys are the arguments of its class."""
    kind = _kind(given.kind, key)
    is_required = {field.name: field.default is MISSING for field in fields(kind)}
    values = {name: value for name, value in given if name != "kind" and value is not None}
    if "inner" in is_required:
        values.setdefault("inner", DynamicsSection(kind="threshold"))
    for name in values.keys() - is_required.keys():
        raise InputError(
            f'{key}.{name} does not belong to the kind "{given.kind}", which takes '
            f"{listing(is_required)}. Delete it."
        )
    for name in (name for name in is_required if is_required[name] and name not in values):
        raise InputError(f'{key}.{name} is missing. The kind "{given.kind}" needs it.')

    def argument(name: str, value: Any) -> Any:
        if isinstance(value, DynamicsSection):
            return read_dynamics(value, people, f"{key}.{name}")
        if name in _SELECTIONS:
            return people.select(f"{key}.{name}", value).members
        if name not in getattr(kind, "ranges", {}):
            return value
        if isinstance(value, list):  # a number for each step
            return np.array(value)[:, None]
        numbers = people.values(f"{key}.{name}", value, Domain(*kind.ranges[name]))
        return numbers if numbers.ndim else float(numbers)

    return kind(**{name: argument(name, value) for name, value in values.items()})


def _kind(name: str, key: str) -> Any:
    """By its key, or by its name in Python, in any letter case."""
    letters = "".join(filter(str.isalpha, name.casefold()))
    for kind in _KINDS.values():
        if kind.__name__.casefold() == letters:
            return kind
    raise InputError(f"{key}.kind is {name!r}. {suggest(name, _KINDS)}")


def read_rule(given: RuleSection | None, dynamics: Dynamics, scenario: Scenario) -> Exact | Sampled:
    """`Exact`, unless the file has a [rule] or the dynamics leaves something to chance."""
    numbers = {} if given is None else given.model_dump(exclude_none=True)
    sampled = Sampled(**numbers, dynamics=dynamics)
    if "noise" in numbers and not sampled.has_thresholds(scenario):
        warn("Ignored rule.noise, as this dynamics has no threshold to add it to.")
    return sampled if given is not None or sampled.leaves_to_chance(scenario) else Exact(dynamics)
