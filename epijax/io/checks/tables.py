"""Signs that a table does not have a header and then one row for each person."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from epijax.errors import listing
from epijax.io.columns import rows_matching
from epijax.io.formats.cells import folded, is_number
from epijax.io.networks import conventions
from epijax.io.networks.listed import Listed
from epijax.io.networks.questions import Answer, Question, confirming, selecting, typed, within_too
from epijax.io.settings import NetworkSection, selectors_in
from epijax.io.tables import Table, columns_named


def check_header_of_people(network: NetworkSection, nodes: Table, named: Collection[str]) -> None:
    """A first person who was taken for the header would be lost. `named` are the ids in ties."""
    if isinstance(network.id, int):
        _check_first_person(network, nodes, named)
        return
    if not (places := columns_named(network.id, nodes.header)):
        return
    heading = nodes.header[places[0]]
    if not heading or conventions.is_respondent(heading) or _is_confirmed(network, [heading]):
        return
    others = [at for at in range(len(nodes.header)) if at != places[0]]
    do_others_recur = bool(others) and all(nodes.header[at] in nodes.cells[:, at] for at in others)
    if is_number(heading) or heading in named or do_others_recur:
        raise Question(
            f"The header of {nodes.name} looks like data: {listing(nodes.header, 4)}.",
            [
                Answer("it is a person, and there is no header", {"network.id": places[0] + 1}),
                Answer("it is the header", confirming(network, "headings", [heading])),
            ],
        )


def _check_first_person(network: NetworkSection, nodes: Table, named: Collection[str]) -> None:
    """Where the study says that there is no header, a header would be one more person."""
    ids = nodes.column(str(network.id), "network.id")
    if len(ids) < 2 or ids[0] in named or ids[0] in map(str, network.confirmations.people):
        return
    is_word_among_numbers = not is_number(ids[0]) and all(map(is_number, ids[1:]))
    if ids[0] and (conventions.is_respondent(ids[0]) or is_word_among_numbers):
        raise Question(
            f"The first row of {nodes.name} looks like a header: {listing(nodes.cells[0], 4)}.",
            [
                Answer("it is the header", {"network.id": ids[0]}),
                Answer("it is a person", confirming(network, "people", [ids[0]])),
            ],
        )


def check_header_of_ties(network: NetworkSection, listed: Listed, ids: np.ndarray) -> None:
    """Likewise a first tie, which names two of these people."""
    if not (
        listed.is_table and isinstance(network.source, str) and isinstance(network.target, str)
    ):
        return
    headings = [network.source, network.target]
    places = [columns_named(heading, listed.ties.header) for heading in headings]
    if all(places) and np.isin(headings, ids).all() and not _is_confirmed(network, headings):
        by_number = {"network.source": places[0][0] + 1, "network.target": places[1][0] + 1}
        raise Question(
            f"The header of {listed.ties.name} looks like data, as {listing(headings)} are ids.",
            [
                Answer("it is a tie, and there is no header", by_number),
                Answer("it is the header", confirming(network, "headings", headings)),
            ],
        )


def _is_confirmed(network: NetworkSection, headings: list[str]) -> bool:
    return set(headings) <= set(network.confirmations.headings)


def check_repeats(
    network: NetworkSection, table: Table, column: str, ties: Table | None, where: Any
) -> None:
    """Ids recur in waves and in communities, and only the user knows which these are.

    Args:
        network: The study's keys.
        table: Of people, or a survey.
        column: That of its ids.
        ties: The list of ties that goes with a table of people, or None for a survey.
        where: The `people.where` that has been applied to a table of people, or None.
    """
    ids = table.ids(column, "network.id")
    is_repeat = pd.Index(ids, dtype=object).duplicated()
    if not is_repeat.any():
        return
    parting = _parting_columns(table, ids)
    if not parting or set(map(folded, parting[0])) <= set(
        map(folded, network.confirmations.merged)
    ):
        return
    names = parting[0]
    is_usual = conventions.is_community(names[0]) or conventions.is_kind(names[0])
    if not is_usual and 4 * is_repeat.sum() < len(ids):
        return  # a few slips, which any column may happen to tell apart
    first = [{"column": name, "values": [typed(table.column(name, name)[0])]} for name in names]
    earlier = [selector.model_dump(exclude_none=True) for selector in selectors_in(where)]
    if where and not earlier:  # a list of ids, which cannot stand beside a selector
        earlier = [{"column": column, "values": where}]
    keys = selecting(network, first[0]) if ties is None else {"people.where": [*earlier, *first]}
    answers = [Answer(f"only the rows of {table.column(names[0], '')[0]!r} count", keys)]
    can_nest = ties is None or all(map(ties.has, names))
    are_communities = can_nest and all(map(conventions.is_community, names))
    if can_nest:
        anew = Answer("ids start anew in each", within_too(network, names))
        answers.insert(0 if are_communities else 1, anew)
    if ties is None and network.nodes is not None:
        answers.append(Answer("they all make one network", confirming(network, "merged", names)))
    repeat = int(is_repeat.argmax())
    raise Question(
        f"{table.place(repeat, column)} repeats the id {ids[repeat]!r}. There is a row for each "
        f"person and {listing(names)}.",
        answers,
        is_plain=are_communities,
    )


def check_other_communities(network: NetworkSection, listed: Listed) -> None:
    """Without a table of people, the ids of a village that is left out would stay as people."""
    if network.nodes is not None:
        return
    settled = set(map(folded, [*network.communities, *network.confirmations.merged]))
    for selector in network.selectors:
        name = selector.column
        if folded(name) in settled or not conventions.is_community(name):
            continue
        is_kept = rows_matching(listed.ties, "network.where", selector)
        if others := set(listed.ends[~is_kept].ravel()) - set(listed.ends[is_kept].ravel()):
            raise Question(
                f"In {listed.ties.name}, {len(others):,} id(s) occur only in rows of {name!r} that "
                "network.where leaves out.",
                [
                    Answer("they belong to other communities", within_too(network, [name])),
                    Answer(
                        "all rows are of one set of people", confirming(network, "merged", [name])
                    ),
                ],
            )


def _parting_columns(table: Table, ids: np.ndarray) -> list[list[str]]:
    """The sets of columns under whose values no id repeats, with conventional ones first."""
    columns = pd.DataFrame(table.cells, columns=table.header)
    columns = columns.loc[:, ~columns.columns.duplicated(keep=False)]
    names = [name for name in columns if 1 < columns[name].nunique() <= max(len(ids) / 2, 2)]
    names.sort(key=lambda name: not (conventions.is_community(name) or conventions.is_kind(name)))
    communities = [name for name in names if conventions.is_community(name)]
    sets = [[name] for name in communities] + [communities]
    sets += [[name] for name in names if name not in communities]

    def tell_rows_apart(chosen: list[str]) -> bool:
        return pd.MultiIndex.from_arrays([ids, *(columns[name] for name in chosen)]).is_unique

    return [chosen for chosen in sets if chosen and tell_rows_apart(chosen)]
