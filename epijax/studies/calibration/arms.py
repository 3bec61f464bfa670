"""The arms of an experiment, which differ in who is seeded."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from epijax.errors import InputError
from epijax.model.scenario import Scenario, named_people
from epijax.studies.calibration.take_up import EVERYONE


def read_arms(
    seeding: Any, scenario: Scenario, community: np.ndarray, generator: np.random.Generator
) -> dict[str, np.ndarray]:
    """The `seeding` of `power`. For each name: (arms, people), who is a seed in each arm."""
    if not isinstance(seeding, Mapping) or not seeding:
        raise InputError("seeding must map names to arms, as in {'two arms': ['women', 'rest']}.")
    people = named_people(scenario)

    def seeds_of(arm: Any, argument: str) -> np.ndarray:
        if isinstance(arm, str):
            return _drawn_from(arm, scenario, community, generator)
        return people.members(argument, arm)

    arms_by_name = {}
    for name, given in seeding.items():
        arms = [given] if isinstance(given, str) else given
        if not isinstance(arms, list | tuple) or not arms:
            raise InputError(
                f"seeding[{name!r}] must be a list of arms, such as ['women', 'rest']."
            )
        masks = [seeds_of(arm, f"seeding[{name!r}][{place}]") for place, arm in enumerate(arms)]
        arms_by_name[str(name)] = np.array(masks)
    return arms_by_name


def _drawn_from(
    group: str, scenario: Scenario, community: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """(people,) as many members as each community has seeds, or all of them if they are fewer."""
    is_everyone = group == EVERYONE and group not in scenario.groups
    members = np.ones(scenario.people, bool) if is_everyone else scenario.members(group)
    quotas = np.bincount(community, np.asarray(scenario.seeds))
    if not quotas.any():
        raise InputError(
            f"The arm {group!r} has as many seeds as the model, which has none. Give the model "
            "seeds, or give the arm as people."
        )
    shuffled = generator.permutation(np.flatnonzero(members))
    ahead = pd.Series(shuffled).groupby(community[shuffled]).cumcount().to_numpy()
    return np.isin(np.arange(scenario.people), shuffled[ahead < quotas[community[shuffled]]])
