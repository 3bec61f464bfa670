"""Signs that some rows are no ties, or are the ties of several networks."""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from epijax.errors import listing
from epijax.io.checks.evidence import Evidence
from epijax.io.formats.cells import as_cell, as_numbers, folded, is_missing
from epijax.io.networks import conventions
from epijax.io.networks.questions import (
    Answer,
    Question,
    confirming,
    selecting,
    typed,
    within_too,
)

_MOST_KINDS = 30  # of relations or waves; more values are times or measurements
_MOST_COMMUNITIES = 200
_MOST_ANSWERS = 12  # to one question of a survey
_YES, _NO = {"yes", "y", "true", "t", "x", "1"}, {"no", "n", "false", "f", "0"}
_HOSTILE = {"never", "none", "dislike", "neg", "negative"}
_DIRECTIONS = {"directed", "undirected", "mutual", ""}
_CODE = re.compile(r"9+[78]?|8+8|7+7|10")  # RSiena writes 10 for an impossible tie
_CERTAIN_TIE = 11  # and this for a certain one


def check_merging(evidence: Evidence) -> None:
    """Waves, relations or communities that one list holds would become one network."""
    network = evidence.network
    settled = _used_columns(evidence) | set(map(folded, network.confirmations.merged))
    # To list waves or relations is to merge them, but each community may still have its own ids.
    listed = [selector.column for selector in network.selectors if selector.values is not None]
    settled |= {folded(name) for name in listed if not conventions.is_community(name)}
    columns = sorted(
        evidence.other_columns(), key=lambda pair: not conventions.is_community(pair[0])
    )
    for name, cells in columns:
        if folded(name) in settled or _is_strength(evidence, name) or folded(name) == "sign":
            continue
        parts, values = pd.factorize(cells)
        if len(values) < 2 or {value.lower() for value in values} <= _DIRECTIONS:
            continue
        is_kind = conventions.is_kind(name) and len(values) <= _MOST_KINDS
        if conventions.is_community(name):
            is_merged = _do_people_recur(evidence, parts)
        else:
            is_merged = is_kind or _parts_repeats(evidence, parts) or _are_blocks(evidence, parts)
        if is_merged:
            raise _merged(evidence, name, values.tolist(), is_kind)


def _is_strength(evidence: Evidence, name: str) -> bool:
    """In a list without a header, that is the third column."""
    return conventions.is_strength(name) or (name == "3" and evidence.listed.ties.has("1"))


def _used_columns(evidence: Evidence) -> set[str]:
    """Those to which the study gives a meaning."""
    network = evidence.network
    relations = network.relations if isinstance(network.relations, list) else [network.relations]
    times = network.wave, network.first_step, network.last_step
    names = [network.weight, network.credibility, *times, *relations]
    return {folded(str(name)) for name in [*names, network.relation and "relation"] if name}


def _do_people_recur(evidence: Evidence, parts: np.ndarray) -> bool:
    """Whether sources and targets alike occur in several parts, so that it describes neither."""
    shares = [(pd.Series(parts).groupby(side).nunique() > 1).mean() for side in evidence.ends.T]
    return min(shares) > (0.25 if evidence.are_ids_distinct else 0)


def _parts_repeats(evidence: Evidence, parts: np.ndarray) -> bool:
    """Whether several pairs are listed more than once, and a column of a few values tells why."""
    if parts.max() >= min(_MOST_COMMUNITIES, len(parts) / 2):
        return False
    repeats = len(parts) - len(pd.unique(evidence.pairs))
    if repeats <= min(len(parts) / 10, 4):
        return False
    return not pd.DataFrame({"pair": evidence.pairs, "part": parts}).duplicated().any()


def _are_blocks(evidence: Evidence, parts: np.ndarray) -> bool:
    """Whether the rows stand in blocks, each of which numbers its people from the first id."""
    if 8 * (np.count_nonzero(np.diff(parts)) + 1) > len(parts):
        return False
    if not _do_people_recur(evidence, parts):
        return False
    in_order = np.argsort(as_numbers(evidence.ids), kind="stable")
    ranks = pd.Series(np.argsort(in_order)[evidence.ends].ravel()).groupby(parts.repeat(2))
    counts_from_first = ranks.nunique() >= np.maximum(0.75 * (ranks.max() + 1), 3)
    return bool(counts_from_first.mean() > 0.5)


def _merged(evidence: Evidence, name: str, values: list[str], is_kind: bool) -> Question:
    network, first = evidence.network, next(filter(None, values))
    selector = {"column": name, "values": [typed(first)]}
    if is_missing(np.array(values, object)).any():
        selector["missing"] = "outside"
    answers = [Answer(f"only the ties of {first!r} count", selecting(network, selector))]
    if not conventions.is_community(name):
        answers.append(
            Answer("they are relations, each with a weight", {"network.relations": name})
        )
        answers.append(Answer("they are waves, one after the other", {"network.wave": name}))
    if evidence.listed.is_table and not is_kind:
        answers.insert(0, Answer("ids start anew in each", within_too(network, [name])))
    answers.append(Answer("they all make one network", confirming(network, "merged", [name])))
    return Question(
        f"In {evidence.file}, the column {name!r} parts the ties into {len(values):,} sets "
        f"({listing(values, 4)}), which would be merged.",
        answers,
    )


def check_strengths(evidence: Evidence) -> None:
    """A weight of 0, a negative rating, or a code such as 9 or 99, would be a tie."""
    network, ties = evidence.network, evidence.listed.ties
    named = {folded(str(name)) for name in (network.weight, network.credibility) if name}
    for name, cells in evidence.other_columns():
        is_used = folded(name) in named
        if not (is_used or (network.weight is None and _is_strength(evidence, name))):
            continue
        written = pd.unique(cells[~is_missing(cells)])
        numbers = as_numbers(written)
        if np.isnan(numbers).any():
            values = written.tolist()
            odd = [value for value in values if value.lower() in _NO | _HOSTILE]
        else:
            values = np.unique(numbers).tolist()
            odd = _codes_among(values) + [value for value in values if value <= 0 and not is_used]
        if ties.has("sign"):  # which has its own say in the negative ones
            odd = [value for value in odd if isinstance(value, str) or value >= 0]
        accepted = _accepted_values(evidence, name)
        if odd := [value for value in odd if as_cell(value) not in accepted]:
            raise _tie_or_not(evidence, name, values, odd, has_blanks=bool(is_missing(cells).any()))


def _codes_among(values: list[float]) -> list[float]:
    """The usual codes at the top of some sorted values, if a gap parts them from the others."""
    usual = [value for value in values if value > 0]
    codes: list[float] = []
    while usual and (usual[-1] > 1e30 or usual[-1] == _CERTAIN_TIE or _is_code(usual[-1])):
        codes.insert(0, usual.pop())
    if not usual:
        return []
    is_scale = len(usual) < _MOST_ANSWERS and not any(value % 1 for value in usual)

    def stands_apart(code: float) -> bool:
        return code > 3 * usual[-1] or (is_scale and code != 10 and code > usual[-1] + 1)

    return [code for code in codes if code != _CERTAIN_TIE and stands_apart(code)]


def _is_code(value: float) -> bool:
    return bool(_CODE.fullmatch(as_cell(value)))


def _accepted_values(evidence: Evidence, name: str) -> set[str]:
    """Those that the study confirms for a column, or lists in a selector."""
    network = evidence.network
    listed = [(selector.column, selector.values or []) for selector in network.selectors]
    return {
        as_cell(value)
        for column, values in [*network.confirmations.values.items(), *listed]
        for value in values
        if folded(column) == folded(name)
    }


def _tie_or_not(
    evidence: Evidence, name: str, values: list[Any], odd: list[Any], has_blanks: bool
) -> Question:
    network = evidence.network
    others = [_as_key(value) for value in values if value not in odd]
    odd = [_as_key(value) for value in odd]
    answers = []
    if others:
        is_range = len(others) > _MOST_ANSWERS and not isinstance(others[0], str)
        selector = {"min": others[0], "max": others[-1]} if is_range else {"values": others}
        blanks = {"missing": "outside"} if has_blanks else {}
        keys = selecting(network, {"column": name} | selector | blanks)
        answers.append(Answer("such rows are no ties", keys))
    earlier = network.confirmations.values
    confirmed = earlier | {name: [*earlier.get(name, ()), *odd]}
    answers.append(Answer("they are ties", {"network.confirmed.values": confirmed}))
    return Question(
        f"In {evidence.file}, {name!r} holds {listing(odd, 4)}, which may stand for no tie, a "
        "hostile one or no answer.",
        answers,
    )


def _as_key(value: Any) -> Any:
    return (
        int(value) if isinstance(value, float) and abs(value) < 1e15 and value % 1 == 0 else value
    )


def check_all_pairs(evidence: Evidence) -> None:
    """Where every pair has a row, some column must say which pairs are tied."""
    network = evidence.network
    if network.weight is not None or network.credibility is not None:
        return
    settled = _used_columns(evidence) | set(map(folded, network.confirmations.merged))
    columns = [pair for pair in evidence.other_columns() if folded(pair[0]) not in settled]
    if not columns or not _has_all_pairs(evidence):
        return
    answers, varying = [], []
    for name, cells in columns:
        counts = pd.Series(cells, dtype=object).value_counts()
        if len(counts) < 2:
            continue
        varying.append(name)
        if len(counts) <= _MOST_ANSWERS:
            selector = {"column": name} | _likely_ties(counts)
            shown = listing(selector["values"])
            answers.append(Answer(f"{name!r} is {shown} for a tie", selecting(network, selector)))
        elif (as_numbers(cells) >= 0).all():
            answers.append(Answer(f"{name!r} is the strength of a tie", {"network.weight": name}))
    if varying:
        raise Question(
            f"{evidence.file} lists nearly every pair of people, so everyone would hear everyone.",
            [*answers, Answer("that is right", confirming(network, "merged", varying))],
        )


def _likely_ties(counts: pd.Series) -> dict[str, Any]:
    """A selector's keys for the answers that say yes, or else for all but the commonest."""
    values = counts.index.to_numpy(object)
    given = values[~is_missing(values)].tolist()
    chosen = given if len(given) < len(values) else given[1:]
    if {value.lower() for value in given} <= _YES | _NO:
        chosen = [value for value in given if value.lower() in _YES] or chosen
    blanks = {"missing": "outside"} if len(given) < len(values) else {}
    return {"values": list(map(typed, chosen or values))} | blanks


def _has_all_pairs(evidence: Evidence) -> bool:
    """Whether each respondent has a row for nearly everyone in their part of the network."""
    graph = evidence.graph
    _, part = connected_components(graph, directed=False)
    others = np.bincount(part)[part] - 1
    if not graph.nnz or others[others > 0].mean() < 4:
        return False
    share = (graph + graph.T).nnz / others.sum()
    are_rows_full = graph.nnz >= 0.9 * others[evidence.is_source].sum()
    return bool(share >= 0.9 or (share > 0.5 and are_rows_full))
