"""A larger or smaller survey, made of copies of a model's communities."""

from typing import Any, cast

import jax
import numpy as np

from epijax.errors import InputError
from epijax.model.noise import Sampled
from epijax.model.scenario import Scenario, spell_rows
from epijax.model.setup import Setup
from epijax.model.spells import SpellRows


def replicated(
    setup: Setup, community: np.ndarray, chosen: np.ndarray
) -> tuple[Setup, np.ndarray, np.ndarray]:
    """The people of these communities, their labels, and their positions in the original.

    Each round through all the communities is a copy.
    """
    scenario = setup.scenario
    rule = cast(Sampled, setup.rule)
    total = community.max() + 1
    spells = spell_rows(scenario)
    ends = np.array([scenario.speakers, scenario.listeners])[:, spells.tie]
    who, rows, pairs, labels = (list[np.ndarray]() for _ in range(4))
    for first in range(0, len(chosen), total):
        kept = np.isin(community, chosen[first : first + total])
        rows.append(np.flatnonzero(kept[ends].all(axis=0)))
        pairs.append((np.cumsum(kept) - 1)[ends[:, rows[-1]]] + sum(map(len, who)))
        who.append(np.flatnonzero(kept))
        labels.append(first + np.unique(community[kept], return_inverse=True)[1])
    people = np.concatenate(who)

    def own(value: Any) -> Any:
        if np.shape(value)[-1:] == (scenario.ties,) != (scenario.people,):
            raise InputError(
                "power copies communities, and cannot copy a dynamics' numbers for each tie. Give "
                "those to the scenario, as the ties' weights."
            )
        is_per_person = np.shape(value)[-1:] == (scenario.people,)
        return np.asarray(value)[..., people] if is_per_person else value

    copy = Scenario.from_edges(
        *np.hstack(pairs),
        people=len(people),
        seeds=own(scenario.seeds) == 1,
        groups=dict(zip(scenario.groups, own(scenario.membership), strict=True)),
        bias=scenario.bias,
        resistivity=own(scenario.resistivity),
        reliability=own(scenario.reliability),
        **_tie_columns(scenario, spells.subset(np.concatenate(rows))),
    )
    if scenario.repaired is not None:
        copy = copy.replace(repaired=own(scenario.repaired))
    if scenario.relations:
        copy = copy.replace(relation_weights=scenario.relation_weights)
    copied_rule = Sampled(
        own(rule.temperature),
        spontaneous=own(rule.spontaneous),
        shift=own(rule.shift),
        dynamics=jax.tree.map(own, rule.dynamics),
    )
    return Setup(copy, None, copied_rule), np.concatenate(labels), people


def _tie_columns(scenario: Scenario, spells: SpellRows) -> dict[str, Any]:
    columns = {"weight": np.asarray(scenario.weight)[spells.tie] * spells.strength}
    if scenario.ties_change:
        columns |= {"first_step": spells.first_step, "last_step": spells.last_step}
    relations = {name: spells.relation == at for at, name in enumerate(scenario.relations)}
    return columns | ({"relations": relations} if relations else {})
