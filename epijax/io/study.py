"""The contents of a study file, once it has been read."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from epijax.io.columns import Population
from epijax.model.policies import Policy
from epijax.model.scenario import Scenario


@dataclass(frozen=True, eq=False)
class Study:
    """What a study file describes.

    Attributes:
        scenario: The people, labelled by their ids as text. It remembers the file's dynamics and
            rule, so every study runs those.
        policy: The policy that the file describes, or None.
        steps: The number of steps.
        settings: Every key of the file, with defaults and overrides filled in.
        left_out: How many people `people.where` excluded.
        money: The `price`, `person_cap` and `step_cap` that the file gives, as `plan` takes them.
        categories: The members of each category for `flat_offers`, if the file names a column of
            categories. Otherwise it is None.
        people: The people studied, with the further columns of their table.
    """

    scenario: Scenario
    policy: Policy | None
    steps: int
    settings: dict[str, Any]
    left_out: int = 0
    money: dict[str, Any] = field(default_factory=dict)
    categories: dict[str, np.ndarray] | None = None
    people: Population | None = field(default=None, repr=False)
