"""A population: its ties, thresholds, first adopters, groups and prejudice."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.alignment import TableIndex
from epijax.base.checks import Domain, numbers
from epijax.base.pytree import HOST_ONLY, STATIC, assign, in_current_precision, is_traced, pytree
from epijax.errors import InputError, suggest
from epijax.model import graphs, sparse
from epijax.model.bias import Bias, check_bias
from epijax.model.constructors import Constructors
from epijax.model.credibility import attention, check_range, tie_attention, tie_credibility
from epijax.model.graphs import PER_TIE
from epijax.model.network import Channels, Network, build_channels, build_network
from epijax.model.people import REST, People, with_people_found
from epijax.model.roster import Roster, roster_of
from epijax.model.spells import SpellRows, Spells

PER_PERSON = ("resistivity", "reliability", "responsiveness")
_OF_PEOPLE = ("seeds", *PER_PERSON, "groups", "unknown", "repaired")
_OF_ATTENTION = {*PER_TIE, "relation_weights", "bias", "reliability"}
_REPLACEABLE = (*_OF_PEOPLE, *PER_TIE, "relation_weights", "bias", "rule")


@pytree
@dataclass(frozen=True, eq=False, init=False, repr=False)
class Scenario(Constructors):
    """The people, their ties, their groups and the prejudice that they meet.

    Build one with `from_networkx`, `from_pandas`, `from_adjacency` or `from_edges`. It cannot be
    changed, but `replace` makes a copy with other values. It is a JAX pytree.

    Attributes:
        seeds: (people,) adoption at step 0, in [0, 1].
        resistivity: (people,) the share of attention to adopters that persuades each person. Under
            a threshold by count, it is a number of adopters.
        reliability: (people,) how much each person deserves to be believed.
        responsiveness: (people,) the change in resistivity per unit of input.
        weight: (ties,) tie strengths, in the order of `speakers` and `listeners`.
        credibility: (ties,) how much each listener believes their speaker, if that was given per
            tie. It is None if `bias` determines it.
        bias: The prejudice, as a `Bias`.
        repaired: (people,) who is believed as much as they are reliable, despite the bias. It is
            None if no repairs were given.
        membership: (groups, people) whether each person is in each of `groups`.
        unknown: (people,) whether each person's group is not known.
        network: An internal index of the ties. Read `speakers` and `listeners` instead.
        channels: An internal layout of the ties by group, for computing shares.
        roster: An internal record of who the people are, by which a resumed run finds them again.
        rule: The rule that runs unless another is given, or None for `Exact`. The scenario of a fit
            remembers the fitted rule here.
        groups: The groups' names.
        labels: The people's labels in node order. JAX never sees them, so new labels cause no
            compilation. They are None in a scenario that has passed through `jit` or another
            transformation.
        relation_weights: (relations,) the weight of each kind of tie in `relations`, or None if
            there are none.
        spells: An internal record of the steps and relations in which each tie holds, or None.
        table_index: An internal record of the index of the table of people, or None.
        relations: The names of the kinds of tie, such as advice and kin.
        holds_counts: Whether some resistivity is above 1, so that only a model by count can run.

    >>> import networkx as nx
    >>> scenario = Scenario.from_networkx(
    ...     nx.karate_club_graph(), seeds=[0, 33], resistivity=0.6, groups={"officer": [9, 14]}
    ... )
    >>> scenario
    Scenario(34 people, 156 directed ties, groups=('officer',))
    """

    seeds: jax.Array
    resistivity: jax.Array
    reliability: jax.Array
    responsiveness: jax.Array
    weight: jax.Array
    credibility: jax.Array | None
    bias: Bias
    repaired: jax.Array | None
    membership: jax.Array
    unknown: jax.Array
    network: Network
    channels: Channels
    roster: Roster
    rule: Any
    groups: tuple[str, ...] = field(metadata=STATIC)
    labels: Sequence[Hashable] | None = field(metadata=HOST_ONLY)
    # The defaults also fill in what older pickles lack.
    relation_weights: jax.Array | None = None
    spells: Spells | None = None
    # Kept so that a later Series from the same table of people is not misread.
    table_index: TableIndex | None = field(default=None, metadata=HOST_ONLY)
    relations: tuple[str, ...] = field(default=(), metadata=STATIC)
    # Whether a resistivity was given above 1. A model of shares refuses that, under `jit` too.
    holds_counts: bool = field(default=False, metadata=STATIC)

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("Use Scenario.from_networkx, Scenario.from_edges or scenario.replace.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        assign(self, **state)
        if "roster" not in state:  # pickled before scenarios had one
            assign(self, roster=roster_of(names_of(self)), rule=None)

    @classmethod
    def _build(cls, people: People, ties: graphs.Ties, **given: Any) -> "Scenario":
        return build_scenario(people, ties, **given)

    def replace(self, **changes: Any) -> "Scenario":
        """A copy with other values, which are given as to `from_edges`.

        Args:
            changes: New values for any of `seeds`, `resistivity`, `reliability`, `responsiveness`,
                `bias`, `weight`, `credibility`, `relation_weights`, `rule`, `groups`, `unknown` and
                `repaired`. Give `relation_weights` as a mapping of some relations or an array of
                all, and `repaired` like `unknown`. Inside `jit` or `grad`, all but the last three
                may be traced values.
        """
        for name in changes:
            if name not in _REPLACEABLE:
                raise InputError(f"Cannot replace {name!r}. {suggest(name, _REPLACEABLE)}")
        return _update(copy.copy(self), people_of(self), changes)

    def fair(self) -> "Scenario":
        """The same people without bias: everyone is believed as much as they are reliable."""
        bias = assign(copy.copy(self.bias), factor=jax.tree.map(jnp.ones_like, self.bias.factor))
        return assign(copy.copy(self), bias=bias, credibility=None)

    @property
    def people(self) -> int:
        """The number of people."""
        return self.unknown.shape[-1]

    @property
    def ties(self) -> int:
        """The number of directed ties; an undirected tie counts twice."""
        return self.speakers.shape[-1]

    @property
    def speakers(self) -> jax.Array:
        """(ties,) the index of the person who speaks in each tie."""
        return self.network.speakers

    @property
    def listeners(self) -> jax.Array:
        """(ties,) the index of the person who listens in each tie."""
        return self.network.listeners

    @property
    def ties_change(self) -> bool:
        """Whether any tie has a first or a last step."""
        return self.spells is not None and self.spells.first_step is not None

    def at_step(self, step: Any) -> "Scenario":
        """The same people, with the ties of one step holding at every step.

        All other ties have no weight.

        Args:
            step: The step whose ties to keep: a whole number, which may be traced.
        """
        return averaged(self, step, step)

    def members(self, group: str) -> jax.Array:
        """A (people,) boolean mask of the members of a group.

        Args:
            group: The name of a group, or "rest" for those who are known to be in no group.
        """
        if group == REST:
            return ~(self.membership.any(axis=0) | self.unknown)
        if group not in self.groups:
            raise InputError(f"There is no group {group!r}. {suggest(group, [*self.groups, REST])}")
        return self.membership[self.groups.index(group)]

    def share(self, adoption: Any) -> jax.Array:
        """The share of each listener's attention that goes to these adopters.

        For a listener x it is sum(weight * gamma(y->x) * adoption(y)) / sum(weight * gamma(y->x)),
        where gamma is credibility and the sums run over the speakers y whom x hears.

        Args:
            adoption: (people,) 1 for the adopters and 0 for others, or each person's chance of
                being one.

        Returns:
            A (people,) array, which is 0 for anyone who hears nobody.
        """
        return _share(self, self._per_person(adoption))

    def weighted_count(self, adoption: Any) -> jax.Array:
        """(people,) each listener's sum of weight * gamma(y->x) * adoption(y) over their speakers.

        Args:
            adoption: (people,) 1 for the adopters, and 0 for others.
        """
        return _weighted_count(self, self._per_person(adoption))

    def sum_over_speakers(self, per_tie: Any, adoption: Any) -> jax.Array:
        """(people,) each listener's sum of per_tie(y->x) * adoption(y) over their speakers.

        Args:
            per_tie: (ties,) any values. For a tie that does not hold now, give 0.
            adoption: (people,) 1 for the speakers who count.
        """
        values = graphs.per_tie("per_tie", per_tie, self.ties, "tie {}".format, Domain())
        speaking = self._per_person(adoption)[self.channels.speaker]
        return sparse.through(self.channels.matrices(values), speaking)

    def _per_person(self, adoption: Any) -> jax.Array:
        adoption = jnp.asarray(adoption).astype(jnp.result_type(float))
        if adoption.shape != (self.people,):
            raise InputError(
                f"adoption has shape {adoption.shape}. Give a value for each of the "
                f"{self.people:,} people."
            )
        return adoption

    def tie_attention(self) -> jax.Array:
        """(ties,) w: each tie's weight, times that of its relations, times its credibility."""
        return _tie_attention(self)

    def tie_credibility(self) -> jax.Array:
        """(ties,) gamma: how much each listener believes their speaker, before tie strength."""
        return _tie_credibility(self)

    def __repr__(self) -> str:
        if not hasattr(self.unknown, "shape"):
            return f"Scenario(groups={self.groups})"
        ties = f"{self.ties:,} directed ties{' that change' if self.ties_change else ''}"
        relations = f", relations={self.relations}" if self.relations else ""
        return f"Scenario({self.people:,} people, {ties}, groups={self.groups}{relations})"


def averaged(scenario: Scenario, first_step: Any, last_step: Any) -> Scenario:
    """With ties that do not change, each at its mean weight over these steps."""
    if scenario.spells is None or not scenario.ties_change:
        return scenario
    return assign(copy.copy(scenario), spells=scenario.spells.during(first_step, last_step))


def with_all_ties(scenario: Scenario) -> Scenario:
    """With every tie that ever holds holding always."""
    if scenario.spells is None:
        return scenario
    return assign(copy.copy(scenario), spells=scenario.spells.ever())


def with_spells_of(scenario: Scenario, extended: Scenario) -> Scenario:
    """A scenario whose first ties are another's, with their spells. Its other ties always hold."""
    if scenario.spells is None:
        return extended
    relations = len(scenario.relations)
    added = SpellRows.lasting(np.arange(scenario.ties, extended.ties), relations)
    return assign(
        copy.copy(extended),
        spells=Spells.of(scenario.spells.rows().followed_by(added), extended.ties, relations),
        relations=scenario.relations,
        relation_weights=scenario.relation_weights,
    )


def spell_rows(scenario: Scenario) -> SpellRows:
    """When and in which relation each tie holds. Without spells, each has one that never ends."""
    if scenario.spells is None:
        return SpellRows.lasting(np.arange(scenario.ties), len(scenario.relations))
    return scenario.spells.rows()


def relation_index(scenario: Scenario, name: Any) -> int:
    """The position of a relation, which must be one of the scenario's."""
    if name not in scenario.relations:
        remedy = suggest(name, scenario.relations) if scenario.relations else "This has none."
        raise InputError(f"There is no relation {name!r} in the scenario. {remedy}")
    return scenario.relations.index(name)


def group_table(scenario: Scenario, groups: Sequence[str] | None = None) -> jax.Array:
    """(groups, people) the members of these groups; by default, of all and then of `rest`.

    Unlike a loop over `members`, it takes no longer to compile for a hundred groups than for two.
    """
    table = jnp.vstack([scenario.membership, scenario.members(REST)[None]])
    if groups is None:
        return table
    names = *scenario.groups, REST
    return table[np.array([names.index(group) for group in groups], int)]


def occupied_groups(scenario: Scenario) -> dict[str, np.ndarray]:
    """The (people,) members of each named group and of `rest`, leaving out any that is empty."""
    members = zip((*scenario.groups, REST), np.asarray(group_table(scenario)), strict=True)
    return {name: who for name, who in members if who.any()}


def has_prejudice_model(scenario: Scenario) -> bool:
    """Whether group labels and the bias factor act on credibility at all."""
    return bool(scenario.groups) and scenario.credibility is None


def names_of(scenario: Scenario) -> Sequence[Hashable]:
    """The people's labels, or their positions if the labels were lost."""
    return scenario.labels or range(scenario.people)


def people_of(scenario: Scenario) -> People:
    """The reader of arguments with a value for each of these people."""
    return People(scenario.people, scenario.labels, table_index=scenario.table_index)


def named_people(scenario: Scenario) -> People:
    """Likewise, but people go by their positions if the labels were lost."""
    return People(scenario.people, names_of(scenario), table_index=scenario.table_index)


@jax.jit
def _share(scenario: Scenario, adoption: jax.Array) -> jax.Array:
    return attention(in_current_precision(scenario)).share(adoption)


@jax.jit
def _weighted_count(scenario: Scenario, adoption: jax.Array) -> jax.Array:
    return attention(in_current_precision(scenario)).heard(adoption)


@jax.jit
def _tie_attention(scenario: Scenario) -> jax.Array:
    return tie_attention(in_current_precision(scenario))


@jax.jit
def _tie_credibility(scenario: Scenario) -> jax.Array:
    return tie_credibility(in_current_precision(scenario))


def build_scenario(people: People, ties: graphs.Ties, **given: Any) -> Scenario:
    """From clean ties, and every argument of `from_edges` that concerns the people or the bias."""
    credibility = ties.values.get("credibility")
    # Concrete even inside jit, as the channels are found on the host.
    with jax.ensure_compile_time_eval():
        network = build_network(ties.speakers, ties.listeners, people.count)
        spells = ties.spells and Spells.of(ties.spells, len(ties.speakers), len(ties.relations))
        relation_weights = jnp.ones(len(ties.relations)) if ties.relations else None
    scenario = assign(
        object.__new__(Scenario),
        network=network,
        labels=people.labels,
        table_index=people.table_index,
        roster=roster_of(people.labels or range(people.count)),
        rule=None,
        weight=ties.values["weight"],
        relations=ties.relations,
        relation_weights=relation_weights,
        spells=spells,
        credibility=credibility,
        repaired=None,
        bias=Bias() if credibility is None else Bias(factor=1.0),
    )
    if given["bias"] is None:
        del given["bias"]
    return _update(scenario, people, given)


def _update(scenario: Scenario, people: People, changes: dict[str, Any]) -> Scenario:
    """Check `changes` and write them into a scenario that nobody else holds yet."""
    fields: dict[str, Any] = {}
    for name, given in changes.items():
        if name in PER_PERSON:
            fields[name] = people.values(name, given)
        elif name == "seeds":
            fields[name] = people.values(name, people.selection(name, given))
        elif name == "unknown" or (name == "repaired" and given is not None):
            fields[name] = jnp.asarray(people.members(name, given))
        elif name == "groups":
            fields |= _regrouped(scenario.network, people, given)
        elif name == "rule" and given is not None:
            fields[name] = with_people_found(_remembered_rule(given), people)
        elif name == "relation_weights":
            fields[name] = _relation_weights(scenario, given)
        elif name == "bias" or (name in ("credibility", "repaired", "rule") and given is None):
            fields[name] = given
        else:
            fields[name] = graphs.per_tie(name, given, scenario.ties, "tie {}".format)
    if "resistivity" in fields and not is_traced(fields["resistivity"]):
        fields["holds_counts"] = bool(np.asarray(fields["resistivity"]).max() > 1)
    assign(scenario, **fields)
    if "bias" in changes and scenario.credibility is not None:
        raise InputError(
            "This scenario's credibility is given per tie, so its bias cannot be set or varied. "
            "Vary credibility instead, or leave it out."
        )
    assign(scenario, bias=check_bias(scenario.bias, scenario.groups))
    if changes.keys() & _OF_ATTENTION and not is_traced(scenario):
        check_range(with_all_ties(scenario))
    return scenario


def _relation_weights(scenario: Scenario, given: Any) -> jax.Array:
    if scenario.relation_weights is None:
        raise InputError("This scenario has no relations. Give them as you build it.")
    if hasattr(given, "items"):
        weights = list(scenario.relation_weights)
        for name, weight in given.items():
            weights[relation_index(scenario, name)] = weight
        given = weights
    count = len(scenario.relations)
    names = dict(enumerate(scenario.relations))
    values = numbers("relation_weights", given, locate=lambda at: f"for {names.get(at, at)!r}")
    if values.shape not in ((), (count,)):
        raise InputError(
            f"relation_weights has shape {values.shape}. Give one for each of {scenario.relations}."
        )
    return jnp.broadcast_to(values, (count,))


def _remembered_rule(rule: Any) -> Any:
    is_rule = hasattr(rule, "step") and getattr(rule, "_role", "rule") == "rule"
    if not is_rule or jax.tree_util.all_leaves([rule]):
        raise InputError(
            f"rule is {rule!r}. A scenario remembers only a rule that is a pytree, such as "
            "Sampled()."
        )
    return rule


def _regrouped(network: Network, people: People, given: Any) -> dict[str, Any]:
    if is_traced(network):
        raise InputError("The ties are traced. Set the groups outside jit, vmap and grad.")
    names, membership = people.groups(given)
    speakers, listeners = np.asarray(network.speakers), np.asarray(network.listeners)
    channels = build_channels(speakers, listeners, membership)
    return {"groups": names, "membership": jnp.asarray(membership), "channels": channels}
