"""Read which relations each listed tie is in, and at which steps it holds."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from epijax.base import limits
from epijax.base.checks import NON_NEGATIVE, UNIT, checked, with_nan
from epijax.base.pytree import is_traced
from epijax.errors import InputError, listing, suggest, warn
from epijax.model.spells import NEVER

Describe = Callable[[int], str]  # words the tie in a row, for a message

_SEPARATORS = re.compile(r"[;|]")
_LATE_START = 100  # few runs are this long
_FIRST_YEAR, _LAST_YEAR = 1800, 2200


class Kinds(NamedTuple):
    """Row `row[i]` is in the relation `names[relation[i]]`."""

    names: tuple[str, ...]
    row: np.ndarray
    relation: np.ndarray


def read_relations(given: Any, rows: int, describe: Describe) -> Kinds:
    """From a mapping of names to masks, or from each row's name or names."""
    if hasattr(given, "columns"):  # a DataFrame of masks
        given = {name: given[name] for name in given.columns}
    if isinstance(given, Mapping):
        kinds = _from_masks(given, rows, describe)
    elif isinstance(given, Iterable) and not isinstance(given, str):
        kinds = _from_names(list(with_nan(given)), rows, describe)
    else:
        raise InputError(
            f"relations is {given!r}. Give a mask of the ties for each name, or each tie's kind."
        )
    check_names(kinds.names)
    lacking = np.flatnonzero(np.bincount(kinds.row, minlength=rows) == 0)
    if lacking.size:
        raise InputError(
            f"{lacking.size:,} tie(s) are in no relation, and so would have no weight; the first "
            f"is {describe(lacking[0])}. Give each a relation, or leave it out."
        )
    return kinds


def check_names(names: Sequence[Any]) -> None:
    """Refuse names that no path could hold, or that may be two spellings of one."""
    limits.RELATIONS.check(len(names), "relations")
    spellings: dict[str, str] = {}
    for name in names:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"relations has the name {name!r}. Name each with some text.")
        twin = spellings.setdefault(" ".join(name.casefold().split()), name)
        if twin != name:
            raise InputError(
                f"The relations {twin!r} and {name!r} differ only in case or spacing. If they are "
                "one, write them alike, and otherwise rename one."
            )


def _from_masks(masks: Mapping[Any, Any], rows: int, describe: Describe) -> Kinds:
    members = []
    for name, given in masks.items():
        argument = f"relations[{name!r}]"
        if is_traced(given) or np.shape(given) != (rows,):
            raise InputError(f"{argument} must be a plain mask, for each of the {rows:,} ties.")
        mask = checked(argument, given, UNIT, lambda row: f"for {describe(row)}")
        if (partial := np.flatnonzero(mask % 1)).size:
            raise InputError(
                f"{argument} is {mask[partial[0]]:g} for {describe(partial[0])}. Give 0 or 1."
            )
        members.append(np.flatnonzero(mask))
    return Kinds(
        names=tuple(masks),
        row=np.concatenate([np.zeros(0, int), *members]),
        relation=np.repeat(np.arange(len(members)), [len(own) for own in members]),
    )


def _from_names(cells: list[Any], rows: int, describe: Describe) -> Kinds:
    if len(cells) != rows:
        raise InputError(f"relations has {len(cells):,} kinds. Give one for each of {rows:,} ties.")
    index: dict[str, int] = {}
    pairs = []
    for row, cell in enumerate(cells):
        for name in dict.fromkeys(names_in(cell)):
            if name not in index and "," in name:
                raise InputError(
                    f"The kind {name!r} of {describe(row)} may be one relation or several. Part "
                    'relations with ";", or rename it without the comma.'
                )
            pairs.append((row, index.setdefault(name, len(index))))
    row_of, relation = np.array(pairs, int).reshape(-1, 2).T
    return Kinds(names=tuple(index), row=row_of, relation=relation)


def names_in(cell: Any) -> list[str]:
    """The relations that a text, a code or a list of those names."""
    if isinstance(cell, str):
        return [name.strip() for name in _SEPARATORS.split(cell) if name.strip()]
    if isinstance(cell, Iterable):
        return [name for part in cell for name in names_in(part)]
    return [] if _is_missing(cell) else [_as_text(cell)]


def _is_missing(cell: Any) -> bool:
    return cell is None or str(cell) in ("nan", "<NA>", "NaT")


def _as_text(cell: Any) -> str:
    """A code is the same whether it was stored as 2 or as 2.0."""
    is_whole_float = isinstance(cell, float | np.floating) and float(cell).is_integer()
    return str(int(cell) if is_whole_float else cell)


class Steps(NamedTuple):
    """(rows,) the first and the last step at which each row holds."""

    first: np.ndarray
    last: np.ndarray


def read_steps(given: Mapping[str, Any], rows: int, describe: Describe) -> Steps:
    """From any of `first_step`, `last_step`, `wave` and `wave_starts`, which may be None."""
    first_step, last_step = given.get("first_step"), given.get("last_step")
    if given.get("wave") is not None:
        if first_step is not None or last_step is not None:
            raise InputError("wave says when each tie holds. Leave out first_step and last_step.")
        return _of_waves(given["wave"], given.get("wave_starts"), rows, describe)
    if given.get("wave_starts") is not None:
        raise InputError("wave_starts needs each tie's wave. Give wave too.")
    steps = Steps(
        first=_whole_steps("first_step", first_step, 0, rows, describe),
        last=_whole_steps("last_step", last_step, NEVER, rows, describe),
    )
    if (backwards := np.flatnonzero(steps.last < steps.first)).size:
        row = backwards[0]
        raise InputError(
            f"The tie {describe(row)} ends before it starts: its first_step is {steps.first[row]}, "
            f"and its last_step {steps.last[row]}. Correct them, or leave it out."
        )
    _warn_of_late_start(steps.first)
    return steps


def _warn_of_late_start(first_steps: np.ndarray) -> None:
    late = first_steps[first_steps > 0]
    if late.size and late.min() >= _LATE_START:
        warn(
            f"{late.size:,} tie(s) or wave(s) start at step {late.min():,} or later. Steps count "
            "from 0, so if these are dates, subtract that at which the run starts."
        )


def _whole_steps(name: str, given: Any, if_open: int, rows: int, describe: Describe) -> np.ndarray:
    """One step or one for each row, of which any that is missing or infinite is open."""
    if is_traced(given):
        raise InputError(f"{name} is traced. Build the scenario outside jit, vmap and grad.")
    if np.shape(given) not in ((), (rows,)):
        raise InputError(
            f"{name} has shape {np.shape(given)}. Give one step, or one for each of the {rows:,} "
            "ties."
        )
    cells = np.broadcast_to(np.asarray(with_nan(given)), rows)
    if cells.dtype.kind == "O":
        cells = np.array([np.nan if _is_missing(cell) else cell for cell in cells])
    if cells.dtype.kind not in "iuf":
        raise InputError(f"{name} must hold whole numbers of steps, which count from 0.")
    is_open = np.isnan(cells) | ((cells == np.inf) & (if_open == NEVER))
    steps = checked(
        name, np.where(is_open, if_open, cells), NON_NEGATIVE, lambda row: f"for {describe(row)}"
    )
    if (partial := np.flatnonzero(steps % 1)).size:
        row = partial[0]
        raise InputError(f"{name} is {steps[row]:g} for {describe(row)}. Give a whole number.")
    stated = steps[~is_open & (steps > 0)]
    if stated.size and stated.min() >= _FIRST_YEAR and stated.max() <= _LAST_YEAR:
        raise InputError(
            f"{name} holds years, such as {stated.min():.0f}. Steps count from 0, so subtract the "
            "year in which the run starts, and give 0 for any that is earlier."
        )
    return np.minimum(steps, NEVER).astype(np.int64)


def _of_waves(wave: Any, starts: Any, rows: int, describe: Describe) -> Steps:
    if np.shape(wave) != (rows,):
        raise InputError(f"wave has shape {np.shape(wave)}. Give one for each of {rows:,} ties.")
    cells = list(np.asarray(with_nan(wave)))
    if blank := [row for row, cell in enumerate(cells) if _is_missing(cell) or cell == ""]:
        raise InputError(f"The tie {describe(blank[0])} has no wave. Give it one, or leave it out.")
    waves, wave_of = np.unique([_as_text(cell) for cell in cells], return_inverse=True)
    if starts is None:
        starts = a_step_each(waves.tolist())
    if not isinstance(starts, Mapping):
        raise InputError("wave_starts must give each wave's first step, as in {2010: 0, 2012: 4}.")
    position = {_as_text(name): index for index, name in enumerate(starts)}
    for name in waves.tolist():
        if name not in position:
            raise InputError(f"wave_starts lacks the wave {name!r}. {suggest(name, position)}")
    spans = wave_spans(list(starts.values()))
    own = np.array([position[name] for name in waves.tolist()], int)[wave_of]
    return Steps(first=spans.first[own], last=spans.last[own])


def a_step_each(waves: list[str]) -> dict[str, int]:
    """Each wave's first step. Only waves that are numbered in a row leave no doubt about it."""
    numbers = sorted(int(wave) for wave in waves if wave.isdecimal())
    if len(set(numbers)) < len(waves) or np.any(np.diff(numbers) != 1):
        raise InputError(
            f"The waves are {listing(waves)}, which do not say how many steps lie between them. "
            "Give each one's first step in wave_starts."
        )
    return {wave: int(wave) - numbers[0] for wave in waves}


def wave_spans(starts: Sequence[Any]) -> Steps:
    """Each wave holds from its start until the next one's, and the last holds from then on."""
    first = _whole_steps("wave_starts", list(starts), 0, len(starts), "wave number {}".format)
    ordered = np.unique(first)
    if len(ordered) < len(first):
        raise InputError("wave_starts gives two waves the same step. Give each its own.")
    _warn_of_late_start(first)
    ends = np.append(ordered[1:] - 1, NEVER)
    return Steps(first=first, last=ends[np.searchsorted(ordered, first)])
