"""The arguments that `tune` and `pareto_front` share, checked."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from epijax.base.checks import span, whole_number
from epijax.engine.cases import Keys
from epijax.engine.draws import run_keys
from epijax.errors import InputError
from epijax.model.fitted import Fitted, steps_or_default
from epijax.model.parameters import ParameterPath, domain_of, parse_all, read
from epijax.model.policies import Policy
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup, make_setup
from epijax.model.simulate import steps_that_fit
from epijax.studies.tuning.ranges import Range

Scenarios = Scenario | Fitted | Sequence[Scenario | Fitted]
Paths = str | Sequence[str] | Mapping[str, Range | None]

_FRESH_PER_TUNED = 4  # the draws on which a result is reported, for each on which it was tuned


class Task(NamedTuple):
    """Where to search, and on what to report.

    Attributes:
        given: The model of each scenario, as the user gave it.
        judged: The real model of each, for which a smooth rule of ours only stands.
        unseen: The models on which the result is only measured. There may be none.
        keys: The draws of the search, and `fresh_keys` those of the report. None without chance.
    """

    given: list[Setup]
    judged: list[Setup]
    unseen: list[Setup]
    paths: tuple[ParameterPath, ...]
    ranges: dict[ParameterPath, Range]
    steps: int
    keys: Keys
    fresh_keys: Keys


def make_task(
    scenario: Scenarios,
    paths: Paths,
    *,
    held_out: Scenarios | None,
    policy: Policy | None,
    rule: Rule | None,
    steps: int | None,
    runs: int,
    random_seed: Any,
) -> Task:
    """Check the arguments of `tune`, which describes them."""
    given = _setups("scenario", scenario, policy, rule)
    unseen = [] if held_out is None else _setups("held_out", held_out, policy, rule)
    tunable = _tunable([*given, *unseen], list(paths) if isinstance(paths, Mapping) else paths)
    judged = [setup.unrelaxed() for setup in given]
    unseen = [setup.unrelaxed() for setup in unseen]

    steps = steps_or_default(steps, *(setup.scenario for setup in (*given, *unseen)))
    runs = whole_number("runs", runs, 2)
    random = next((setup for setup in (*judged, *unseen) if setup.is_random), judged[0])
    keys = run_keys(random, (1 + _FRESH_PER_TUNED) * runs, random_seed)
    return Task(
        given=given,
        judged=judged,
        unseen=unseen if keys is None else unseen or judged,
        paths=tunable,
        ranges=_ranges(given[0], paths) if isinstance(paths, Mapping) else {},
        steps=steps_that_fit(given[0].scenario, steps, 1),
        keys=None if keys is None else keys[:, :runs],
        fresh_keys=None if keys is None else keys[:, runs:],
    )


def _ranges(setup: Setup, given: Mapping[str, Range | None]) -> dict[ParameterPath, Range]:
    return {
        path: span(f"The range of {path}", ends, domain_of(setup, path))
        for text, ends in given.items()
        if ends is not None
        for path in parse_all(setup, text)
    }


def _setups(name: str, given: Scenarios, policy: Policy | None, rule: Rule | None) -> list[Setup]:
    scenarios = given if isinstance(given, list | tuple) else [given]
    if not scenarios:
        raise InputError(f"{name} is an empty list. Give at least one scenario.")
    return [make_setup(scenario, policy, rule) for scenario in scenarios]


def _tunable(setups: Sequence[Setup], paths: str | Sequence[str]) -> tuple[ParameterPath, ...]:
    first = setups[0]
    tunable = parse_all(first, paths)
    if not tunable:
        raise InputError(
            "paths must name numbers of the scenario or the policy. Give at least one."
        )
    for path in tunable:
        if path.is_of_rule:
            raise InputError(
                f"{path} belongs to the model, and paths must name numbers of the scenario or the "
                "policy. Sweep it instead."
            )
    for other in setups[1:]:
        if other.scenario.groups != first.scenario.groups:
            raise InputError(
                f"One scenario has the groups {first.scenario.groups}, and another "
                f"{other.scenario.groups}. Give all the same, in the same order."
            )
        for path in parse_all(other, paths):
            if not np.array_equal(read(other, path), read(first, path)):
                raise InputError(
                    f"{path} differs between the scenarios, and one tuned value would replace them "
                    f"all. Tune a multiplier, such as {path.field}[rest], or make them agree."
                )
    return tunable
