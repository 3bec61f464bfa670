"""The results of Villa et al. (2025), sections 5 and 6, as functions of a scenario.

Sets of people go in as labels or masks, and come out as (people,) boolean masks in node order.
They concern thresholds without noise or a policy, and treat ties as the exact rule does. Each takes
`rule=`, by default that which the scenario remembers. The results hold for `Threshold` by share or
by count on ties that stay, and any other model is refused. Only `reachable` takes every model.

>>> import epijax as ej, networkx as nx
>>> path = ej.Scenario.from_networkx(nx.path_graph(4), seeds=[0], resistivity=[1, 0.5, 0.6, 0.5])
>>> final_adopters(path).tolist()
[True, True, False, False]
>>> bool(is_cohesive(path, [2, 3])), bool(is_fixed_point(path, [0]))
(True, False)
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from epijax.base.pytree import in_current_precision
from epijax.dynamics import Threshold
from epijax.errors import InputError
from epijax.model.credibility import attention
from epijax.model.deciders import dynamics_in
from epijax.model.reach import reachable_under
from epijax.model.rules import TIE_TOLERANCE, Rule, persuades
from epijax.model.scenario import Scenario, people_of
from epijax.model.setup import make_setup

__all__ = [
    "bias_balance",
    "blocked",
    "final_adopters",
    "is_cohesive",
    "is_fixed_point",
    "largest_cohesive_set",
    "reachable",
]


def is_cohesive(scenario: Scenario, people: Any, *, rule: Rule | None = None) -> jax.Array:
    """Whether a set of people would hold out even if everyone else adopted (Def. 5.1).

    The set is cohesive if each member gives outsiders a share of attention below their own
    resistivity.

    Args:
        scenario: The people, with their thresholds and ties. The ties must not change over time.
        people: The members of the set, as a list of labels or a (people,) mask.
        rule: A rule whose dynamics is `Threshold`, by share or by count. Any noise in it is
            ignored. By default it is the rule that the scenario remembers, or else `Exact()`.
    """
    heard = scenario.weighted_count if _is_by_count(scenario, rule) else scenario.share
    inside = _mask(scenario, "people", people)
    return ~jnp.any(inside & persuades(heard(~inside), scenario.resistivity))


def is_fixed_point(scenario: Scenario, adopters: Any, *, rule: Rule | None = None) -> jax.Array:
    """Whether nobody would join these adopters: whether the others are cohesive (Lemma 5.5).

    Args:
        scenario: The people, with their thresholds and ties. The ties must not change over time.
        adopters: Those who have adopted, as a list of labels or a (people,) mask.
        rule: A rule whose dynamics is `Threshold`, by share or by count. Any noise in it is
            ignored. By default it is the rule that the scenario remembers, or else `Exact()`.
    """
    return is_cohesive(scenario, ~_mask(scenario, "adopters", adopters), rule=rule)


def largest_cohesive_set(scenario: Scenario, *, rule: Rule | None = None) -> jax.Array:
    """The people who never adopt: the union of all cohesive sets that hold no seed.

    It starts from everyone but the seeds, and removes whoever outsiders would persuade, until
    nobody is left to remove.

    Args:
        scenario: The people, with their seeds, thresholds and ties. The ties must not change over
            time.
        rule: A rule whose dynamics is `Threshold`, by share or by count. Any noise in it is
            ignored. By default it is the rule that the scenario remembers, or else `Exact()`.

    Returns:
        A (people,) boolean mask in node order.
    """
    return _peeled(scenario, _is_by_count(scenario, rule))


@partial(jax.jit, static_argnums=1)
def _peeled(scenario: Scenario, is_by_count: bool) -> jax.Array:
    scenario = in_current_precision(scenario)
    network = attention(scenario)
    heard = network.heard if is_by_count else network.share

    def peel(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        inside = state[0]
        leaving = inside & persuades(heard((~inside).astype(float)), scenario.resistivity)
        return inside & ~leaving, leaving.any()

    first = scenario.seeds < 1, jnp.array(True)
    inside, _ = jax.lax.while_loop(lambda state: state[1], peel, first)
    return inside


def final_adopters(scenario: Scenario, *, rule: Rule | None = None) -> jax.Array:
    """Who adopts in the end: all outside the largest cohesive set (Theorem 5.6, Cor. 5.7).

    Args:
        scenario: The people, with their seeds, thresholds and ties. The ties must not change over
            time.
        rule: A rule whose dynamics is `Threshold`, by share or by count. Any noise in it is
            ignored. By default it is the rule that the scenario remembers, or else `Exact()`.

    Returns:
        A (people,) boolean mask in node order.
    """
    return ~largest_cohesive_set(scenario, rule=rule)


def blocked(scenario: Scenario, *, rule: Rule | None = None) -> jax.Array:
    """Who is reachable, but never adopts without a policy.

    Args:
        scenario: The people, with their seeds, thresholds and ties. The ties must not change over
            time.
        rule: A rule whose dynamics is `Threshold`, by share or by count. Any noise in it is
            ignored. By default it is the rule that the scenario remembers, or else `Exact()`.

    Returns:
        A (people,) boolean mask in node order.
    """
    return largest_cohesive_set(scenario, rule=rule) & reachable_under(scenario, None, None)


def bias_balance(
    scenario: Scenario, *, adopters: Any = None, rule: Rule | None = None
) -> jax.Array:
    """For each listener, whether bias raises or lowers the share that goes to adopters.

    The balance is r_a D_b - r_b D_a. Here r is reliability and D is the credibility deficit. Each
    is multiplied by tie strength, and summed over the speakers who have adopted (a) or over the
    others (b).

    Where the balance is positive, bias helps adoption at the next step (Prop. 5.8). If the adopters
    are the seeds, the input of `LQR` is then no higher than in the fair network (Lemma 6.1).

    Args:
        scenario: The people, with their bias and ties. The ties must not change over time.
        adopters: Those who have adopted, as a list of labels or a (people,) mask. By default they
            are the seeds.
        rule: A rule whose dynamics is `Threshold` by share. A threshold by count is refused. By
            default it is the rule that the scenario remembers, or else `Exact()`.

    Returns:
        A (people,) array whose sign is that of the biased share minus the fair share. A balance
        within rounding of 0 is given as 0.
    """
    if _is_by_count(scenario, rule):
        raise InputError(
            "bias_balance is about shares, and not Threshold by count. Compare weighted_count in "
            "the scenario and in scenario.fair()."
        )
    adopting = scenario.seeds if adopters is None else _mask(scenario, "adopters", adopters)
    return _balance(scenario, adopting)


@jax.jit
def _balance(scenario: Scenario, adopting: jax.Array) -> jax.Array:
    scenario, adopting = in_current_precision(scenario), adopting.astype(float)
    biased, fair = attention(scenario), attention(scenario.fair())
    # With D = r - gamma, the balance is r_b gamma_a - r_a gamma_b.
    helping = fair.heard(1 - adopting) * biased.heard(adopting)
    hindering = fair.heard(adopting) * biased.heard(1 - adopting)
    balance = helping - hindering
    rounding = jnp.where(jnp.abs(balance) <= TIE_TOLERANCE * helping, balance, 0)
    return balance - jax.lax.stop_gradient(rounding)


def reachable(
    scenario: Scenario, *, spontaneous: Any = None, rule: Rule | None = None
) -> jax.Array:
    """Whether a chain of ties with positive weight leads to each person from a first adopter.

    First adopters are the seeds, anyone with a `spontaneous` chance, and those from whom the
    dynamics can start. Under `Threshold` those are the people at resistivity 0, and under `Hazard`
    everyone. A tie counts if it holds at any step.

    Args:
        scenario: The people, with their seeds and ties.
        spontaneous: The chance per step of adopting unprompted, given as for `Sampled`. By default
            it is that of the rule.
        rule: Any rule. Its dynamics says from whom adoption can start. By default it is the rule
            that the scenario remembers, or else `Exact()`.

    Returns:
        A (people,) boolean mask in node order.

    >>> chain = Scenario.from_edges([0, 2], [1, 1], people=3, seeds=[0], resistivity=0.9)
    >>> reachable(chain).tolist()
    [True, True, False]
    """
    setup = make_setup(scenario, rule=rule)
    if spontaneous is None:
        spontaneous = getattr(setup.rule, "spontaneous", None)
    return reachable_under(setup.scenario, dynamics_in(setup.rule), spontaneous)


def _is_by_count(scenario: Scenario, rule: Rule | None) -> bool:
    """Which of the two threshold models this is. It refuses any other."""
    setup = make_setup(scenario, rule=rule)
    if not setup.has_monotone_thresholds:
        raise InputError(
            f"The theory is that of Threshold on ties that stay, and does not hold for "
            f"{setup.name}. Use simulate."
        )
    return setup.rule.dynamics != Threshold()  # type: ignore[attr-defined]


def _mask(scenario: Scenario, name: str, given: Any) -> jax.Array:
    return jnp.asarray(people_of(scenario).selection(name, given)) >= 1
