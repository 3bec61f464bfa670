"""A population: its ties, thresholds, first adopters, groups and prejudice."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base import limits
from epijax.base.alignment import TableIndex, in_row_order
from epijax.base.checks import Domain, numbers, whole_number
from epijax.base.pytree import HOST_ONLY, STATIC, assign, in_current_precision, is_traced, pytree
from epijax.errors import InputError, suggest
from epijax.model import frames, graphs, sparse
from epijax.model.bias import Bias, check_bias
from epijax.model.credibility import attention, check_range, tie_attention, tie_credibility
from epijax.model.graphs import PER_TIE
from epijax.model.matrices import matrix_ties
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
class Scenario:
    """An immutable pytree of people and ties. Build one with a `from_...` method.

    Attributes:
        seeds: (people,) adoption at step 0, in [0, 1].
        resistivity: (people,) the share of adopters that persuades each person, or under a
            threshold by count their number.
        reliability: (people,) how much each person deserves to be believed.
        responsiveness: (people,) the change in resistivity per unit of input.
        weight: (ties,) tie strengths, in the order of `speakers` and `listeners`.
        relation_weights: (relations,) the weight of each of `relations`, or None without any.
        credibility: (ties,) credibility given per tie, or None if `bias` determines it.
        bias: The prejudice.
        repaired: (people,) who is believed as much as they are reliable, despite it; or None.
        rule: The rule that runs unless another is given, or None for `Exact`. The scenario of a
            fit remembers the fitted rule here.
        groups: The groups' names.
        relations: The relations' names.
        labels: The people's labels in node order. JAX never sees them, so they cause no
            compilation, and are None in a scenario that has passed through a transformation.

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
    def from_networkx(
        cls,
        graph: Any,
        *,
        seeds: Any,
        resistivity: Any,
        reliability: Any = 1.0,
        responsiveness: Any = -1.0,
        groups: Any = None,
        unknown: Any = (),
        bias: Bias | None = None,
        weight: str | None = None,
        credibility: str | None = None,
        relations: Any = None,
        first_step: str | None = None,
        last_step: str | None = None,
        wave: str | None = None,
        wave_starts: Mapping[Any, int] | None = None,
    ) -> "Scenario":
        """Build a scenario from a Graph, or a DiGraph in which y -> x means that x hears y.

        Args:
            graph: Self-loops are dropped and repeated ties count once, each with a warning. A
                multigraph may hold a pair once for each relation or wave. Ties whose attribute
                `sign` is negative are left out, with a warning.
            seeds: Node labels, the name of a 0/1 attribute, or a boolean or float mask.
            resistivity: A number, an attribute name, a label -> value mapping (or pandas Series),
                or an array in node order. It lies in [0, 1], unless the model takes it for a count.
            reliability: In [0, 1], given likewise.
            responsiveness: In [-1, 0), given likewise.
            groups: A mapping from names to members (given like `seeds`), or a list of 0/1
                attribute names. Groups may overlap.
            unknown: People whose group is not known, given like `seeds`. They are left out of
                the figures for `rest`, the people in no group.
            bias: By default `Bias(factor=0.5, solidarity=1.0)`.
            weight: The edge attribute that holds tie strengths. Unused unless named.
            credibility: The edge attribute that holds credibility, in place of `bias`.
            relations: The edge attribute that names each tie's relation, or several parted by ";".
                Or a list of 0/1 attributes, one for each relation. A tie's weight is multiplied by
                the sum of its relations' weights, which are 1 and have paths like "weight[advice]".
            first_step: The edge attribute that holds the first step at which a tie is heard.
            last_step: Likewise the last. Either is open where it is missing.
            wave: In place of those, the edge attribute that holds each tie's wave. A wave holds
                until the next starts, and the last holds from then on.
            wave_starts: Each wave's first step, as in {2010: 0, 2012: 4}. By default, waves that
                are numbered in a row take a step each from 0, and any others are refused.
        """
        if not hasattr(graph, "is_directed"):
            raise InputError(
                f"graph is a {type(graph).__name__}. Give a NetworkX graph, or use from_pandas, "
                "from_adjacency or from_edges."
            )
        limits.PEOPLE.check(len(graph), "graph")
        limits.TIES.check(graph.number_of_edges(), "graph")
        labels = tuple(graph)
        if not labels:
            raise InputError("graph has no nodes. Give a graph with at least one person.")
        position = {label: index for index, label in enumerate(labels)}
        ends = np.array([(position[y], position[x]) for y, x in graph.edges()], np.int32)
        ends = ends.reshape(-1, 2)
        given = graphs.tie_columns(
            partial(graphs.edge_attribute, graph),
            weight=weight,
            credibility=credibility,
            relations=relations,
            first_step=first_step,
            last_step=last_step,
            wave=wave,
        )
        attributes = partial(graphs.optional_attribute, graph)
        ends, given = graphs.friendly_ties(ends, given, attributes, labels)
        given["wave_starts"] = wave_starts
        return build_scenario(
            People(len(labels), labels, attribute=partial(graphs.node_attribute, graph)),
            graphs.clean_ties(
                ends[:, 0], ends[:, 1], given, labels=labels, directed=graph.is_directed()
            ),
            seeds=seeds,
            groups=groups,
            unknown=unknown,
            bias=bias,
            resistivity=resistivity,
            reliability=reliability,
            responsiveness=responsiveness,
        )

    @classmethod
    def from_edges(
        cls,
        speakers: Any,
        listeners: Any,
        *,
        people: int,
        seeds: Any,
        resistivity: Any,
        reliability: Any = 1.0,
        responsiveness: Any = -1.0,
        groups: Any = None,
        unknown: Any = (),
        bias: Bias | None = None,
        weight: Any = None,
        credibility: Any = None,
        relations: Any = None,
        first_step: Any = None,
        last_step: Any = None,
        wave: Any = None,
        wave_starts: Mapping[Any, int] | None = None,
        directed: bool = True,
        labels: Sequence[Hashable] | None = None,
    ) -> "Scenario":
        """Build a scenario from index arrays: `listeners[i]` hears `speakers[i]`.

        Args:
            speakers: (ties,) integers from 0 to `people - 1`; so are `listeners`.
            people: The number of people, those without ties included.
            weight: A number or a (ties,) array; so are `credibility`, `first_step` and `last_step`.
            relations: A (ties,) mask for each relation by name, or each tie's relation or list of
                them. A pair of people may be listed once for each relation or period.
            wave: (ties,) each tie's wave.
            wave_starts: A mapping from each wave to its first step.
            directed: If False, each tie also runs the other way.
            labels: Names by which the other arguments refer to people; by default their indices.

        The other arguments are those of `from_networkx`, without attribute names.

        >>> Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[0], resistivity=0.5)
        Scenario(3 people, 2 directed ties, groups=())
        >>> kinds = {"advice": [True, True], "kin": [False, True]}
        >>> Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[0], resistivity=1, relations=kinds)
        Scenario(3 people, 2 directed ties, groups=(), relations=('advice', 'kin'))
        """
        people = whole_number("people", people, 1)
        limits.PEOPLE_IN_ARRAYS.check(people, "people")
        if labels is None:
            labels = range(people)
        elif not len(labels := tuple(in_row_order("labels", labels))) == len(set(labels)) == people:
            raise InputError(f"labels must name each of the {people:,} people exactly once.")
        given = graphs.aligned_columns(
            {
                "speakers": speakers,
                "listeners": listeners,
                "weight": weight,
                "credibility": credibility,
                "relations": relations,
                "first_step": first_step,
                "last_step": last_step,
                "wave": wave,
            }
        )
        return build_scenario(
            People(people, labels),
            graphs.clean_ties(
                graphs.indices("speakers", given["speakers"], people),
                graphs.indices("listeners", given["listeners"], people),
                given | {"wave_starts": wave_starts},
                labels=labels,
                directed=directed,
            ),
            seeds=seeds,
            groups=groups,
            unknown=unknown,
            bias=bias,
            resistivity=resistivity,
            reliability=reliability,
            responsiveness=responsiveness,
        )

    @classmethod
    def from_pandas(
        cls,
        edges: Any,
        *,
        direction: graphs.Direction,
        seeds: Any,
        resistivity: Any,
        nodes: Any = None,
        source: str = "source",
        target: str = "target",
        id: str | None = "id",
        within: str | None = None,
        reliability: Any = 1.0,
        responsiveness: Any = -1.0,
        groups: Any = None,
        unknown: Any = (),
        bias: Bias | None = None,
        weight: str | None = None,
        credibility: str | None = None,
        relations: Any = None,
        first_step: str | None = None,
        last_step: str | None = None,
        wave: str | None = None,
        wave_starts: Mapping[Any, int] | None = None,
    ) -> "Scenario":
        """Build a scenario from a DataFrame of ties, and perhaps one of people.

        Args:
            edges: A row per tie, with the columns `source` and `target`.
            direction: "undirected"; "speaker-listener" if the target hears the source; or
                "listener-speaker" if the source named the target as an adviser.
            nodes: A row per person. Without it, the people are those named in a tie.
            id: The column of `nodes` that holds the ids, or None for its index.
            within: A column of both tables, if ids start anew in each community. A person's label
                is then the text COMMUNITY/ID.
            relations: The column of each tie's kinds, or a list of 0/1 columns.
            first_step: The column of the first step at which each tie is heard.
            last_step: The column of the last such step.
            wave: In place of those two, the column of each tie's wave.
            wave_starts: A mapping from each wave to its first step.

        The other arguments are those of `from_networkx`, with columns for attributes.

        >>> import pandas as pd
        >>> edges = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"]})
        >>> Scenario.from_pandas(edges, direction="undirected", seeds=["a"], resistivity=0.5)
        Scenario(3 people, 4 directed ties, groups=())
        """
        labels, ends = frames.frame_ends(
            frames.frame_ids(edges, "source", source, within),
            frames.frame_ids(edges, "target", target, within),
            None if nodes is None else frames.frame_ids(nodes, "id", id, within),
        )
        given = graphs.tie_columns(
            partial(frames.frame_column, edges),
            weight=weight,
            credibility=credibility,
            relations=relations,
            first_step=first_step,
            last_step=last_step,
            wave=wave,
        )
        attributes = partial(frames.optional_column, edges)
        ends, given = graphs.friendly_ties(ends, given, attributes, labels)
        given["wave_starts"] = wave_starts
        people = People(len(labels), labels)
        if nodes is not None:
            people = People(
                len(labels),
                labels,
                table_index=TableIndex.of(nodes),
                table=nodes,
                attribute=partial(frames.frame_column, nodes),
            )
        speakers, listeners = graphs.oriented(ends[:, 0], ends[:, 1], direction)
        directed = direction != "undirected"
        return build_scenario(
            people,
            graphs.clean_ties(speakers, listeners, given, labels=labels, directed=directed),
            seeds=seeds,
            groups=groups,
            unknown=unknown,
            bias=bias,
            resistivity=resistivity,
            reliability=reliability,
            responsiveness=responsiveness,
        )

    @classmethod
    def from_adjacency(
        cls,
        matrix: Any,
        *,
        direction: graphs.Direction,
        seeds: Any,
        resistivity: Any,
        reliability: Any = 1.0,
        responsiveness: Any = -1.0,
        groups: Any = None,
        unknown: Any = (),
        bias: Bias | None = None,
        weighted: bool = False,
        wave_starts: Sequence[int] | None = None,
        labels: Sequence[Hashable] | None = None,
    ) -> "Scenario":
        """Build a scenario from a square matrix, in which each entry above 0 is a tie.

        Args:
            matrix: A SciPy sparse or NumPy array, or a DataFrame labelled on both axes. Or a list
                of those, with one for each wave. Or either for each relation, by its name.
            direction: "undirected"; "speaker-listener" if the column hears the row; or
                "listener-speaker" if the row named the column as an adviser.
            weighted: Whether the entries are tie strengths. Otherwise all ties count alike.
            wave_starts: The first step of each wave in a list. By default they take a step each.

        The other arguments are those of `from_edges`.

        >>> matrix = [[0, 1, 1], [0, 0, 1], [0, 0, 0]]
        >>> Scenario.from_adjacency(matrix, direction="listener-speaker", seeds=[2], resistivity=1)
        Scenario(3 people, 3 directed ties, groups=())
        """
        ties = matrix_ties(
            matrix, direction=direction, weighted=weighted, labels=labels, wave_starts=wave_starts
        )
        return cls.from_edges(
            **ties,
            seeds=seeds,
            resistivity=resistivity,
            reliability=reliability,
            responsiveness=responsiveness,
            groups=groups,
            unknown=unknown,
            bias=bias,
        )

    def replace(self, **changes: Any) -> "Scenario":
        """A copy with other values, given as to `from_edges`.

        It takes `seeds`, `resistivity`, `reliability`, `responsiveness`, `bias`, `weight`,
        `credibility`, `relation_weights` (some by name, or an array of all), `rule`, `groups`,
        `unknown` and `repaired`, which is given like `unknown`. All but the last three may be
        tracers.

        Args:
            changes: The new values, by those names.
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
        """The same people with the ties of one step, for good. The others have no weight.

        Args:
            step: A whole number, which may be traced.
        """
        return averaged(self, step, step)

    def members(self, group: str) -> jax.Array:
        """(people,) whether each person is in a named group, or in "rest"."""
        if group == REST:
            return ~(self.membership.any(axis=0) | self.unknown)
        if group not in self.groups:
            raise InputError(f"There is no group {group!r}. {suggest(group, [*self.groups, REST])}")
        return self.membership[self.groups.index(group)]

    def share(self, adoption: Any) -> jax.Array:
        """(people,) the share of each listener's attention that goes to these adopters.

        share(x) = sum(weight * gamma(y->x) * adoption(y)) / sum(weight * gamma(y->x)), over the
        speakers y whom x hears, and 0 if there are none. `adoption` has shape (people,).
        """
        return _share(self, self._per_person(adoption))

    def weighted_count(self, adoption: Any) -> jax.Array:
        """(people,) each listener's sum of weight * gamma(y->x) * adoption(y) over their speakers.

        Args:
            adoption: (people,) 1 for the adopters.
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
