"""What a plan is for: a welfare of the groups' adoption rates, or a target for each."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp

from epijax.base.checks import NON_NEGATIVE, UNIT, one_number
from epijax.errors import InputError, suggest
from epijax.model.scenario import Scenario, occupied_groups

ADOPTION_WEIGHT = 0.01  # in a search's gain, so that overall adoption breaks ties in a goal's value
_AVERSIONS = {"utilitarian": 0.0, "isoelastic": 1.0, "maximin": math.inf}
# Maximin is the limit of isoelastic welfare, which at this aversion is within a few percent of it.
_MOST_AVERSION = 50.0
_LEAST_POWER = 0.01  # stands in for the power 0 of a geometric mean
_LEAST_RATE = 1e-3  # is added to each relaxed rate, to keep its logarithm finite
ROUNDING = 1e-12  # by which a rate may fall short of its target


class Goal(NamedTuple):
    """Its rows are the groups that are not empty, and then everyone."""

    groups: tuple[str, ...]
    members: np.ndarray  # (rows, people) of bool
    weights: np.ndarray  # (rows,): each row's part in the welfare
    aversion: float
    target: np.ndarray | None  # (rows,) rates

    @property
    def sizes(self) -> np.ndarray:
        return self.members.sum(axis=1)

    def rates(self, adoption: Any) -> np.ndarray:
        """(rows,) from (people,) final adoption, or (draws, rows) from (people, draws)."""
        adoption = np.asarray(adoption)
        adopters = [adoption[members].sum(axis=0, dtype=float) for members in self.members]
        return np.stack(adopters, axis=-1) / self.sizes

    def welfare(self, rates: np.ndarray) -> np.ndarray:
        """The one rate that is as good as these (..., rows): their power mean of 1 - aversion."""
        counts = self.weights > 0
        rates = rates[..., counts]
        weights = self.weights[counts]
        if math.isinf(self.aversion):
            return rates.min(axis=-1)
        if self.aversion == 0:
            return rates @ weights
        power = 1 - self.aversion
        with np.errstate(divide="ignore"):
            logs = np.log(rates)
        if power == 0:
            return np.exp(logs @ weights)
        return np.exp(logsumexp(power * logs, axis=-1, b=weights) / power)

    def value(self, rates: np.ndarray) -> np.ndarray:
        """The welfare, or the smallest lead over the target."""
        return self.welfare(rates if self.target is None else rates - self.target)

    def by_group(self, rates: np.ndarray) -> dict[str, float]:
        """Each group's entry of (rows,) rates."""
        return dict(zip(self.groups, rates[:-1].tolist(), strict=True))

    def is_met(self, rates: np.ndarray) -> np.ndarray:
        """Whether (..., rows) rates reach the target, but for rounding."""
        return self.value(rates) >= -ROUNDING


def find_goal(scenario: Scenario, objective: Any, target: Any = None) -> Goal:
    """The goal that the arguments of `plan` describe."""
    if target is None:
        return _welfare_goal(scenario, objective)
    if objective != "maximin":
        raise InputError(
            "A target is met at the least spend, whatever the objective. Leave it out."
        )
    return _target_goal(scenario, target)


def aversion_of(objective: Any) -> float:
    """From "utilitarian", "isoelastic", "maximin" or an aversion to inequality."""
    if not isinstance(objective, str):
        return one_number("objective", objective, NON_NEGATIVE)
    if objective not in _AVERSIONS:
        raise InputError(f"There is no objective {objective!r}. {suggest(objective, _AVERSIONS)}")
    return _AVERSIONS[objective]


def goal_among(groups: np.ndarray, aversion: float) -> Goal:
    """The welfare of (groups, people) members, without their names."""
    members = np.vstack([groups, np.ones(groups.shape[1], bool)])
    weights = members.sum(axis=1).astype(float)
    if aversion == 0 or not len(groups):
        weights[:-1] = 0
    else:
        weights[-1] = 0
    return Goal(
        groups=(), members=members, weights=weights / weights.sum(), aversion=aversion, target=None
    )


def _welfare_goal(scenario: Scenario, objective: Any) -> Goal:
    masks = occupied_groups(scenario)
    groups = np.array([*masks.values()], bool).reshape(-1, scenario.people)
    return goal_among(groups, aversion_of(objective))._replace(groups=tuple(masks))


def _target_goal(scenario: Scenario, target: Any) -> Goal:
    """From one rate for all groups, or a mapping from some groups to theirs."""
    goal = _welfare_goal(scenario, "maximin")
    if not isinstance(target, Mapping):
        rate = one_number("target", target, UNIT)
        return goal._replace(target=np.where(goal.weights > 0, rate, 0))
    if not target:
        raise InputError("target is empty. Give a rate such as 0.8, or name a group with its rate.")
    rates = np.zeros(len(goal.weights))
    named_sizes = np.zeros(len(goal.weights))
    for name, rate in target.items():
        if not scenario.members(name).any():
            raise InputError(f"target names {name!r}, which has no members. Leave it out.")
        row = goal.groups.index(name)
        rates[row] = one_number(f"target[{name!r}]", rate, UNIT)
        named_sizes[row] = goal.sizes[row]
    return goal._replace(weights=named_sizes / named_sizes.sum(), target=rates)


class RelaxedGoal(NamedTuple):
    """A goal as a differentiable power mean. It has only the rows that count."""

    portions: jax.Array  # (rows, people): 1 / size for the members
    log_weights: jax.Array
    target: jax.Array
    power: jax.Array

    def of(self, adoption: jax.Array) -> jax.Array:
        """The value of (people,) chances of adoption."""
        # Shifted, so that a group on its target stands at 1.
        shift = jnp.where(self.target.any(), 1, 0)
        rates = (self.portions * adoption[None]).sum(axis=1) - self.target + shift
        log_terms = self.power * jnp.log(rates + _LEAST_RATE) + self.log_weights
        return jnp.exp(jax.nn.logsumexp(log_terms) / self.power) - shift - _LEAST_RATE


def relax(goal: Goal) -> RelaxedGoal:
    """The smooth form of a goal."""
    counted = goal.weights > 0
    target = 0 * goal.weights if goal.target is None else goal.target
    return RelaxedGoal(
        portions=jnp.asarray(goal.members[counted] / goal.sizes[counted, None]),
        log_weights=jnp.log(goal.weights[counted]),
        target=jnp.asarray(target[counted]),
        power=jnp.asarray(1 - min(goal.aversion, _MOST_AVERSION) or _LEAST_POWER),
    )
