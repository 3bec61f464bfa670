"""The four ways to build a scenario: from a graph, arrays of ties, tables or a matrix."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from epijax.base import limits
from epijax.base.alignment import TableIndex, in_row_order
from epijax.base.checks import whole_number
from epijax.errors import InputError
from epijax.model import frames, graphs
from epijax.model.bias import Bias
from epijax.model.matrices import matrix_ties
from epijax.model.people import People


class Constructors:
    """The class methods of `Scenario`. Each turns its kind of data into people and clean ties."""

    @classmethod
    def _build(cls, people: People, ties: graphs.Ties, **given: Any) -> Self:
        raise NotImplementedError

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
    ) -> Self:
        """Build a scenario from a Graph, or a DiGraph in which y -> x means that x hears y.

        Args:
            graph: A NetworkX graph. Self-loops are dropped and repeated ties count once, each with
                a warning. A multigraph may hold a pair once for each relation or wave. Ties whose
                attribute `sign` is negative are left out, with a warning.
            seeds: The first adopters: a list of node labels, the name of a 0/1 node attribute, or a
                (people,) boolean or float mask.
            resistivity: Each person's threshold: the share of their attention that must go to
                adopters before they adopt. It lies in [0, 1], unless the model takes it for a
                count. Give one number, the name of a node attribute, a mapping or Series by label,
                or an array in node order.
            reliability: How much each person deserves to be believed, in [0, 1]. It is given like
                `resistivity`.
            responsiveness: The change in a person's resistivity per unit of input, in [-1, 0). It
                is given like `resistivity`.
            groups: A mapping from each group's name to its members, who are given like `seeds`. Or
                a list of the names of 0/1 node attributes. Groups may overlap. By default there are
                none.
            unknown: The people whose group is not known, given like `seeds`. They are left out of
                the figures for "rest", the people in no group.
            bias: The prejudice against the groups. By default it is
                `Bias(factor=0.5, solidarity=1.0)`.
            weight: The edge attribute that holds tie strengths. By default all ties count alike,
                even if the graph has an attribute called "weight".
            credibility: The edge attribute that holds how much each listener believes their
                speaker. It takes the place of `bias`.
            relations: The edge attribute that names each tie's kind, such as "advice", or several
                kinds separated by ";". Or a list of 0/1 edge attributes, one for each kind. A tie's
                weight is multiplied by the sum of its relations' weights. Those start at 1, and
                have parameter paths such as "weight[advice]".
            first_step: The edge attribute that holds the first step at which a tie is heard. A tie
                without one is heard from the start.
            last_step: The edge attribute that holds the last step at which a tie is heard. A tie
                without one is heard to the end.
            wave: The edge attribute that holds each tie's survey wave, in place of `first_step` and
                `last_step`. A wave holds until the next starts, and the last holds from then on.
            wave_starts: The first step of each wave, as in {2010: 0, 2012: 4}. By default, waves
                that are numbered in a row take one step each from step 0, and any others are
                refused.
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
        return cls._build(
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
    ) -> Self:
        """Build a scenario from index arrays: `listeners[i]` hears `speakers[i]`.

        Args:
            speakers: (ties,) the index of the person who speaks in each tie, from 0 to
                `people - 1`.
            listeners: (ties,) the index of the person who listens in each tie.
            people: The number of people, those without ties included.
            seeds: The first adopters: a list of labels, or a (people,) boolean or float mask.
            resistivity: Each person's threshold: the share of their attention that must go to
                adopters before they adopt. It lies in [0, 1], unless the model takes it for a
                count. Give one number, a mapping or Series by label, or a (people,) array.
            reliability: How much each person deserves to be believed, in [0, 1]. It is given like
                `resistivity`.
            responsiveness: The change in a person's resistivity per unit of input, in [-1, 0). It
                is given like `resistivity`.
            groups: A mapping from each group's name to its members, who are given like `seeds`.
                Groups may overlap. By default there are none.
            unknown: The people whose group is not known, given like `seeds`. They are left out of
                the figures for "rest", the people in no group.
            bias: The prejudice against the groups. By default it is
                `Bias(factor=0.5, solidarity=1.0)`.
            weight: The ties' strengths: one number, or a (ties,) array. By default each is 1.
            credibility: How much each listener believes their speaker: one number, or a (ties,)
                array. It takes the place of `bias`.
            relations: The kinds of tie: a mapping from each kind's name to a (ties,) mask, or for
                each tie its kind or a list of its kinds. A pair of people may be listed once for
                each relation or period.
            first_step: The first step at which each tie is heard: one number, or a (ties,) array.
                By default ties are heard from the start.
            last_step: The last step at which each tie is heard, given like `first_step`. By default
                ties are heard to the end.
            wave: (ties,) each tie's survey wave, in place of `first_step` and `last_step`.
            wave_starts: The first step of each wave, as in {2010: 0, 2012: 4}. By default, waves
                that are numbered in a row take one step each from step 0, and any others are
                refused.
            directed: If False, each tie also runs the other way.
            labels: A name for each person, by which `seeds`, `groups` and the results refer to
                them. By default the labels are the indices.

        >>> from epijax import Scenario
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
        return cls._build(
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
    ) -> Self:
        """Build a scenario from a DataFrame of ties, and perhaps one of people.

        Args:
            edges: A DataFrame with a row per tie.
            direction: "undirected"; "speaker-listener" if the target hears the source; or
                "listener-speaker" if the source named the target as an adviser.
            seeds: The first adopters: a list of ids, the name of a 0/1 column of `nodes`, or a
                (people,) boolean or float mask.
            resistivity: Each person's threshold: the share of their attention that must go to
                adopters before they adopt. It lies in [0, 1], unless the model takes it for a
                count. Give one number, the name of a column of `nodes`, a mapping or Series by id,
                or a (people,) array.
            nodes: A DataFrame with a row per person. Without it, the people are those named in a
                tie.
            source: The column of `edges` that holds the id at one end of each tie.
            target: The column of `edges` that holds the id at the other end.
            id: The column of `nodes` that holds the ids, or None for its index.
            within: A column of both tables, if ids start anew in each community. A person's label
                is then the text COMMUNITY/ID.
            reliability: How much each person deserves to be believed, in [0, 1]. It is given like
                `resistivity`.
            responsiveness: The change in a person's resistivity per unit of input, in [-1, 0). It
                is given like `resistivity`.
            groups: A mapping from each group's name to its members, who are given like `seeds`. Or
                a list of 0/1 columns of `nodes`. Groups may overlap. By default there are none.
            unknown: The people whose group is not known, given like `seeds`. They are left out of
                the figures for "rest", the people in no group.
            bias: The prejudice against the groups. By default it is
                `Bias(factor=0.5, solidarity=1.0)`.
            weight: The column of `edges` that holds tie strengths. By default all ties count alike.
            credibility: The column of `edges` that holds how much each listener believes their
                speaker. It takes the place of `bias`.
            relations: The column of `edges` that names each tie's kinds, such as "advice". Or a
                list of 0/1 columns, one for each kind.
            first_step: The column of `edges` that holds the first step at which each tie is heard.
            last_step: The column of `edges` that holds the last step at which each tie is heard.
            wave: The column of `edges` that holds each tie's survey wave, in place of `first_step`
                and `last_step`.
            wave_starts: The first step of each wave, as in {2010: 0, 2012: 4}. By default, waves
                that are numbered in a row take one step each from step 0, and any others are
                refused.

        >>> import pandas as pd
        >>> from epijax import Scenario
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
        return cls._build(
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
    ) -> Self:
        """Build a scenario from a square matrix, in which each entry above 0 is a tie.

        Args:
            matrix: A (people, people) NumPy array or SciPy sparse array, or a DataFrame labelled on
                both axes. For ties that change, give a list with a matrix for each survey wave. For
                several kinds of tie, give a mapping from each kind's name to its matrix or list.
            direction: "undirected"; "speaker-listener" if the column hears the row; or
                "listener-speaker" if the row named the column as an adviser.
            seeds: The first adopters: a list of labels, or a (people,) boolean or float mask.
            resistivity: Each person's threshold: the share of their attention that must go to
                adopters before they adopt. It lies in [0, 1], unless the model takes it for a
                count. Give one number, a mapping or Series by label, or a (people,) array.
            reliability: How much each person deserves to be believed, in [0, 1]. It is given like
                `resistivity`.
            responsiveness: The change in a person's resistivity per unit of input, in [-1, 0). It
                is given like `resistivity`.
            groups: A mapping from each group's name to its members, who are given like `seeds`.
                Groups may overlap. By default there are none.
            unknown: The people whose group is not known, given like `seeds`. They are left out of
                the figures for "rest", the people in no group.
            bias: The prejudice against the groups. By default it is
                `Bias(factor=0.5, solidarity=1.0)`.
            weighted: Whether the entries are tie strengths. Otherwise all ties count alike.
            wave_starts: The first step of each wave, if `matrix` is a list. By default the waves
                take one step each.
            labels: A name for each person, in the order of the rows. By default the labels are the
                indices. Leave it out with a DataFrame, which has its own.

        >>> from epijax import Scenario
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
