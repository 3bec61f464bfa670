"""Read the ties and attributes of a NetworkX graph or of index arrays, and clean them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import compress
from numbers import Real
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base import limits
from epijax.base.alignment import check_one_index, in_row_order, is_pandas
from epijax.base.checks import Domain, numbers, with_nan
from epijax.base.pytree import is_traced
from epijax.errors import InputError, suggest, warn
from epijax.model.network import check_repeats_agree, distinct_ties, first_listings, without_loops
from epijax.model.relations import Describe, Kinds, read_relations, read_steps
from epijax.model.spells import SpellRows, without_overlaps

Direction = Literal["undirected", "speaker-listener", "listener-speaker"]

PER_TIE = ("weight", "credibility")
OPEN_IF_MISSING = ("first_step", "last_step")
_OF_SPELLS = ("relations", *OPEN_IF_MISSING, "wave", "wave_starts")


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
    if argument in OPEN_IF_MISSING and any(attribute in data for _, data in records):
        return [data.get(attribute) for _, data in records]
    return _attribute(records, argument, attribute)


def optional_attribute(graph: Any, attribute: str) -> list[Any] | None:
    """The edge attribute with this name in any letter case, with None for edges that lack it."""
    names = {name for _, _, data in graph.edges(data=True) for name in data}
    name = next((name for name in names if str(name).strip().lower() == attribute), None)
    return None if name is None else [value for _, _, value in graph.edges(data=name)]


def tie_columns(column: Callable[[str, Any], list[Any]], **names: Any) -> dict[str, Any]:
    """The values per tie of each argument that names a column. Relations may name several."""
    columns: dict[str, Any] = {}
    for argument, name in names.items():
        if argument == "relations" and isinstance(name, list | tuple):
            columns[argument] = {relation: column(argument, relation) for relation in name}
        elif name is not None:
            columns[argument] = column(argument, name)
    return columns


def aligned_columns(columns: dict[str, Any]) -> dict[str, Any]:
    """Arguments with a value per tie, as arrays in place of pandas objects with one index."""
    relations = columns["relations"]
    masks = dict(relations) if isinstance(relations, Mapping) else {}
    check_one_index(columns | {f"relations[{name!r}]": mask for name, mask in masks.items()})
    if not is_pandas(columns["speakers"]):  # nothing then says which row is which tie
        for name, given in (columns | masks).items():
            in_row_order(name, given)
    return {
        name: np.asarray(with_nan(given)) if is_pandas(given) and given.ndim == 1 else given
        for name, given in columns.items()
    }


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


def friendly_ties(
    ends: np.ndarray,
    columns: dict[str, Any],
    attributes: Callable[[str], list[Any] | None],
    labels: Sequence[Hashable],
) -> tuple[np.ndarray, dict[str, Any]]:
    """The ends and the columns without any hostile tie, just as a file's are read.

    Args:
        ends: (ties, 2) positions among the labels.
        columns: From `tie_columns`.
        attributes: Given "sign" or "weight", that attribute of each tie, or None if none has it.
        labels: The people.
    """

    def describe(tie: Any) -> str:
        return repr(tuple(labels[end] for end in ends[tie]))

    signs, weights = attributes("sign"), attributes("weight")
    hostile = np.zeros(len(ends), bool)
    if signs is not None:
        hostile = np.array([is_hostile(sign) for sign in signs], bool)
    if weights is not None and "weight" not in columns:
        is_void = np.array([isinstance(weight, Real) and weight <= 0 for weight in weights], bool)
        if (void := np.flatnonzero(is_void & ~hostile)).size:
            raise InputError(
                f"The weight of {describe(void[0])} is {weights[void[0]]} ({void.size:,} such "
                "tie(s)), yet all ties would count alike. Leave those out, or give "
                'weight="weight". If they are ties like any other, rename that attribute.'
            )
    if not hostile.any():
        return ends, columns
    warn(
        f"Left out {hostile.sum():,} tie(s) with a negative sign, as they persuade nobody; the "
        f"first is {describe(int(hostile.argmax()))}."
    )

    def friendly(column: Any) -> Any:
        if isinstance(column, dict):  # a mask for each relation
            return {name: friendly(mask) for name, mask in column.items()}
        return list(compress(column, ~hostile))

    return ends[~hostile], friendly(columns)


def is_hostile(sign: Any) -> bool:
    """Whether a tie's sign is negative. The model has no persuasion in reverse."""
    if isinstance(sign, str):
        return sign.strip().lower().startswith(("-", "\u2212", "neg"))
    return isinstance(sign, Real) and float(sign) < 0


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
    values = np.asarray(with_nan(given))
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
        raise InputError(
            f"{name} has shape {values.shape} and type {values.dtype}. Give a row of integers, "
            "with none missing."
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

    def locate(tie: int) -> str:
        return f"for {describe(tie)}" if tie < ties else f"at position {tie}"

    values = numbers(name, in_row_order(name, given), domain, locate)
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
