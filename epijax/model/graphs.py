"""Read the ties and attributes of a NetworkX graph, a data frame or index arrays."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base import limits
from epijax.base.checks import Domain, numbers
from epijax.base.pytree import is_traced
from epijax.errors import InputError, listing, suggest, warn
from epijax.model.network import check_repeats_agree, distinct_ties, first_listings, without_loops
from epijax.model.relations import Describe, Kinds, read_relations, read_steps
from epijax.model.spells import SpellRows, without_overlaps

Direction = Literal["undirected", "speaker-listener", "listener-speaker"]

PER_TIE = ("weight", "credibility")
_OPEN_IF_MISSING = ("first_step", "last_step")
_OF_SPELLS = ("relations", *_OPEN_IF_MISSING, "wave", "wave_starts")


class Ties(NamedTuple):
    """Distinct directed ties, with their "weight" and, if it was given, "credibility"."""

    speakers: np.ndarray
    listeners: np.ndarray
    values: dict[str, jax.Array]
    relations: tuple[str, ...] = ()
    spells: SpellRows | None = None  # None if there are no relations, and no tie has a time


def node_attribute(graph: Any, argument: str, attribute: str) -> list[Any]:
    """An attribute of every node."""
    records = [(f"node {label!r}", data) for label, data in graph.nodes(data=True)]
    return _attribute(records, argument, attribute)


def edge_attribute(graph: Any, argument: str, attribute: Any) -> list[Any]:
    """An attribute of every edge. Only a step may be missing from some."""
    if not isinstance(attribute, str):
        raise InputError(f"{argument} is {attribute!r}. Give the name of an edge attribute.")
    records = [(f"edge {(y, x)!r}", data) for y, x, data in graph.edges(data=True)]
    if argument in _OPEN_IF_MISSING and any(attribute in data for _, data in records):
        return [data.get(attribute) for _, data in records]
    return _attribute(records, argument, attribute)


def tie_columns(column: Callable[[str, Any], list[Any]], **names: Any) -> dict[str, Any]:
    """The values per tie of each argument that names a column. Relations may name several."""
    columns: dict[str, Any] = {}
    for argument, name in names.items():
        if argument == "relations" and isinstance(name, list | tuple):
            columns[argument] = {relation: column(argument, relation) for relation in name}
        elif name is not None:
            columns[argument] = column(argument, name)
    return columns


def _attribute(records: list[tuple[str, dict]], argument: str, attribute: str) -> list[Any]:
    for place, data in records:
        if attribute not in data:
            raise InputError(
                f"{argument} names the attribute {attribute!r}, which {place} lacks. Set it "
                f"everywhere, or name another. {suggest(attribute, data) if data else ''}".strip()
            )
    return [data[attribute] for _, data in records]


def oriented(sources: Any, targets: Any, direction: Direction) -> tuple[Any, Any]:
    """The speakers and the listeners."""
    if direction not in get_args(Direction):
        raise InputError(f"direction is {direction!r}. {suggest(direction, get_args(Direction))}")
    return (targets, sources) if direction == "listener-speaker" else (sources, targets)


def frame_column(frame: Any, argument: str, column: str | None) -> list[Any]:
    """A column of a pandas DataFrame. None names the index. Only a step may be missing."""
    if not hasattr(frame, "iloc") or frame.ndim != 2:
        raise InputError(f"{argument} reads a {type(frame).__name__}. Give a pandas DataFrame.")
    if not isinstance(column, Hashable):
        raise InputError(f"{argument} is a {type(column).__name__}. Give the name of a column.")
    if (count := list(frame.columns).count(column)) == 1:
        values = frame[column]
    elif not count and column in (None, frame.index.name):
        values = frame.index.to_series()
    else:
        remedy = "Rename one." if count else suggest(column, frame.columns)
        raise InputError(
            f"{argument} names {column!r}, but {count} columns have that name. {remedy}"
        )
    if argument not in _OPEN_IF_MISSING and (missing := values.index[values.isna()]).size:
        raise InputError(
            f"{argument} names the column {column!r}, which has no value in row(s) "
            f"{listing(missing.tolist(), 3)}. Fill them in, or drop them."
        )
    return values.tolist()


def frame_ids(frame: Any, name: str, column: str | None, within: str | None) -> list[Any]:
    """A column of ids, each as COMMUNITY/ID if there is a column of communities."""
    ids = frame_column(frame, name, column)
    if within is None:
        return ids

    def text(label: Any) -> str:
        return str(int(label) if isinstance(label, float) and label.is_integer() else label)

    homes = frame_column(frame, "within", within)
    return [f"{text(home)}/{text(one)}" for home, one in zip(homes, ids, strict=True)]


def frame_ends(
    sources: list[Any], targets: list[Any], ids: list[Any] | None
) -> tuple[tuple[Any, ...], np.ndarray]:
    """The people, by default in the order of their first tie, and the (ties, 2) positions."""
    named = [label for tie in zip(sources, targets, strict=True) for label in tie]
    labels = tuple(dict.fromkeys(named) if ids is None else ids)
    limits.PEOPLE.check(len(labels), "The network")
    position = {label: index for index, label in enumerate(labels)}
    if not labels:
        raise InputError("There is nobody in the tables. Give at least one person.")
    if twice := [label for index, label in enumerate(labels) if position[label] != index]:
        raise InputError(f"nodes repeats the id {twice[0]!r}. Give each person one row.")
    texts = {label for label in labels if isinstance(label, str)}
    if twins := [one for one in labels if not isinstance(one, str) and str(one) in texts]:
        warn(f"{twins[0]!r} and {str(twins[0])!r} are two people. Give all ids the same type.")
    if strangers := dict.fromkeys(label for label in named if label not in position):
        raise InputError(
            f"edges names {len(strangers):,} id(s) that nodes lacks: {listing(strangers, 3)}. Its "
            f"own begin {listing(labels[:3])}. Add those people, or drop their ties."
        )
    return labels, np.array([position[label] for label in named], np.int32).reshape(-1, 2)


def unmirrored(rows: np.ndarray, columns: np.ndarray, *values: np.ndarray) -> np.ndarray:
    """Which entries do not mirror an equal one above the diagonal, and so are ties of their own."""
    pair = np.minimum(rows, columns).astype(np.int64) << 32 | np.maximum(rows, columns)
    order = np.argsort(2 * pair + (rows > columns))
    first, second = order[:-1], order[1:]
    mirrors = (pair[first] == pair[second]) & (rows[first] != rows[second])
    for value in values:
        mirrors &= value[first] == value[second]
    kept = np.ones(len(rows), bool)
    kept[second[mirrors]] = False
    return kept


def indices(name: str, given: Any, people: int) -> np.ndarray:
    """Positions of people, checked, because JAX would drop or wrap a bad one."""
    if isinstance(given, jax.Array) and is_traced(given):
        raise InputError(f"{name} is traced. Build the scenario outside jit, vmap and grad.")
    values = np.asarray(given)
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
        raise InputError(
            f"{name} has shape {values.shape} and type {values.dtype}. Give a row of integers."
        )
    limits.TIES.check(values.size, name)
    outside = np.flatnonzero((values < 0) | (values >= people))
    if outside.size:
        raise InputError(
            f"{name} is {values[outside[0]]} at position {outside[0]}, but there are "
            f"{people:,} people. Give indices from 0 to {people - 1}."
        )
    return values.astype(np.int32)


def per_tie(
    name: str, given: Any, ties: int, describe: Describe, domain: Domain | None = None
) -> jax.Array:
    """One number, or one for each tie, as (ties,) floats."""
    values = numbers(
        name, given, domain, lambda at: f"for {describe(at)}" if at < ties else f"at position {at}"
    )
    if values.shape not in ((), (ties,)):
        raise InputError(
            f"{name} has shape {values.shape}. Give one number, or one for each of the "
            f"{ties:,} ties."
        )
    return jnp.broadcast_to(values, (ties,))


def clean_ties(
    speakers: np.ndarray,
    listeners: np.ndarray,
    given: dict[str, Any],
    *,
    labels: Sequence[Hashable],
    directed: bool,
    describe: Describe | None = None,
) -> Ties:
    """Check the ties and what is `given` for them. Undirected ties are followed by their reverses.

    A message words a tie by its two labels, unless `describe` knows better.
    """
    if len(speakers) != len(listeners):
        raise InputError(
            f"There are {len(speakers):,} speakers and {len(listeners):,} listeners. "
            "Give one of each per tie."
        )

    def by_labels(tie: int) -> str:
        return f"{labels[speakers[tie]]!r} {'->' if directed else '-'} {labels[listeners[tie]]!r}"

    describe = describe or by_labels
    with jax.ensure_compile_time_eval():
        values = {
            name: per_tie(name, given[name], len(speakers), describe)
            for name in PER_TIE
            if given.get(name) is not None
        }
    if all(given.get(name) is None for name in _OF_SPELLS):
        kept = distinct_ties(speakers, listeners, values, directed=directed, describe=describe)
        ties = _chosen(Ties(speakers, listeners, values), kept)
    else:
        ties = _with_spells(Ties(speakers, listeners, values), given, directed, describe)
    if not directed:
        ties = _both_ways(ties)
    ones = jnp.asarray(np.ones(len(ties.speakers), jnp.result_type(float)))
    return ties._replace(values={"weight": ones, **ties.values})


def _chosen(listed: Ties, rows: np.ndarray) -> Ties:
    values = {name: _take(value, rows) for name, value in listed.values.items()}
    return Ties(listed.speakers[rows], listed.listeners[rows], values)


def _with_spells(listed: Ties, given: dict[str, Any], directed: bool, describe: Describe) -> Ties:
    """One tie for each pair, whose rows become its spells. Its weight is their largest."""
    count = len(listed.speakers)
    kinds = Kinds(names=(), row=np.arange(count), relation=np.zeros(count, int))
    if given.get("relations") is not None:
        kinds = read_relations(given["relations"], count, describe)
    steps = read_steps(given, count, describe)

    rows = without_loops(listed.speakers, listed.listeners, describe)
    originals = first_listings(listed.speakers, listed.listeners, rows, directed)
    first_rows = rows[rows == originals]
    tie_of = np.full(count, -1)
    tie_of[rows] = np.searchsorted(first_rows, originals)
    ties = _chosen(listed, first_rows)

    strength = np.ones(count)
    is_repeat = rows != originals
    for name, value in listed.values.items() if is_repeat.any() else ():
        if name == "weight" and not is_traced(value):
            weight, largest = np.asarray(value)[rows], np.zeros(len(first_rows), value.dtype)
            np.maximum.at(largest, tie_of[rows], weight)
            whole = largest[tie_of[rows]]
            strength[rows] = np.divide(weight, whole, out=np.ones(len(rows)), where=whole > 0)
            ties.values[name] = jnp.asarray(largest)
        else:
            repeats = rows[is_repeat]
            check_repeats_agree(name, value, repeats, originals[is_repeat], directed, describe)

    spells = SpellRows(
        tie=tie_of[kinds.row],
        relation=kinds.relation,
        strength=strength[kinds.row],
        first_step=steps.first[kinds.row],
        last_step=steps.last[kinds.row],
    )
    is_tie = spells.tie >= 0
    spells = without_overlaps(spells.subset(is_tie), kinds.row[is_tie], describe)
    return ties._replace(relations=kinds.names, spells=spells)


def _both_ways(ties: Ties) -> Ties:
    count, spells = len(ties.speakers), ties.spells
    twice = np.tile(np.arange(count), 2)
    return Ties(
        speakers=np.r_[ties.speakers, ties.listeners],
        listeners=np.r_[ties.listeners, ties.speakers],
        values={name: _take(value, twice) for name, value in ties.values.items()},
        relations=ties.relations,
        spells=spells and spells.followed_by(spells._replace(tie=spells.tie + count)),
    )


def _take(values: jax.Array, positions: np.ndarray) -> jax.Array:
    # On the host where possible: JAX would compile a gather for every size of network.
    return values[positions] if is_traced(values) else jnp.asarray(np.asarray(values)[positions])
