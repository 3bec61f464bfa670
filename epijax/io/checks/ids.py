"""Signs that an id is not one person's: a code, a list, or a second spelling."""

import re
from collections import defaultdict

import numpy as np

from epijax.errors import listing
from epijax.io.checks.evidence import Evidence
from epijax.io.formats.cells import (
    as_numbers,
    clean,
    for_each,
    is_number,
    plain,
    respelled,
    spelling,
)
from epijax.io.networks import conventions
from epijax.io.networks.listed import counted
from epijax.io.networks.questions import Answer, Question, as_nobody, confirming

_BETWEEN_IDS = re.compile(r"""[;|,/&+\n\[\](){}'"]| and | +""")
_FIRST_NAMES = "Nan", "Na"  # which no program writes for a missing value
_MANY = 5  # people who name one id
_FEW_WORDS = 5  # among ids that are otherwise numbers


def check_lists(evidence: Evidence) -> None:
    """A cell such as "2;9" would be one more person, or one who is dropped."""
    if not evidence.listed.is_table:
        return
    is_person = evidence.is_declared | evidence.is_source | evidence.is_confirmed
    cells = [cell for cell in evidence.written[~is_person] if _BETWEEN_IDS.search(cell)]
    if not cells:
        return
    known = {*evidence.written[is_person], *filter(str.isalnum, evidence.written)}
    marks_in_ids = set(_BETWEEN_IDS.findall("\0".join(known)))
    lists = []
    for cell in cells:
        marks = [mark for mark in _BETWEEN_IDS.findall(cell) if mark not in marks_in_ids]
        parts = re.split("|".join(map(re.escape, marks)), cell) if marks else []
        parts = [part for part in map(clean, parts) if part]
        if 2 * sum(part in known or part.isdecimal() for part in parts) > len(parts):
            lists.append(cell)
    if not lists:
        return
    marks_used = set(_BETWEEN_IDS.findall("\0".join(lists))) - marks_in_ids
    separators = {mark for mark in marks_used if mark.strip(" ")} or {" "}
    answers = [Answer("each such cell is one id", confirming(evidence.network, "people", lists))]
    can_split = len(separators) == 1 and not evidence.network.split
    if can_split:
        answers.insert(0, Answer("that lists people", {"network.split": separators.pop()}))
    ties = np.flatnonzero(evidence.written[evidence.ends[:, 1]] == lists[0])
    place = evidence.listed.place(ties[0], 1) if ties.size else evidence.file
    remedy = "If it lists people, write their ids alone, with a semicolon between them."
    raise Question(
        f"{place} holds {lists[0]!r}.",
        answers,
        otherwise="" if can_split else remedy,
    )


def check_codes(evidence: Evidence) -> None:
    """A code for nobody would be a person, and often the one who is heard most."""
    if not evidence.listed.is_table:
        return
    written, named_by = evidence.written, evidence.named_by
    is_listed = evidence.is_declared | evidence.is_source
    is_open = evidence.is_studied & evidence.is_in_file & ~evidence.is_confirmed
    is_word = conventions.says_nobody(written) & ~np.isin(written, _FIRST_NAMES)
    is_code = is_word | conventions.is_numeric_code(written)
    usual = named_by[is_listed & ~is_code].max(initial=0)
    is_popular = (named_by >= _MANY) & (named_by > usual) & ~is_listed

    if evidence.is_declared.any():
        is_nobodys = ~np.isin(written, list(set(written[is_code & is_listed])))
        is_plain = is_code & is_nobodys & is_popular
        is_odd = is_plain
    else:
        is_popular &= evidence.has_cycle
        is_odd = ~is_listed & _unlike_the_others(evidence, is_word, is_code)
        is_plain = is_odd & is_word
    suspects = {
        "plain": is_plain,
        "odd": is_odd | (is_code & is_popular) | _overnamed(evidence, is_code & is_listed, usual),
        "popular": is_popular,
    }
    for kind, is_suspect in suspects.items():
        if (found := np.flatnonzero(is_suspect & is_open)).size:
            raise _code_or_person(evidence, found, usual, is_plain=kind == "plain")


def _unlike_the_others(evidence: Evidence, is_word: np.ndarray, is_code: np.ndarray) -> np.ndarray:
    """(ids,) those that would be out of place among the people, with no list to go by."""
    written, is_source = evidence.written, evidence.is_source
    numbers = as_numbers(written)
    is_text = ~for_each(written, is_number, bool)
    is_stray_word = is_text & (not is_text[is_source].any()) & (is_text.sum() <= _FEW_WORDS)
    others = numbers[(is_source | ~is_code) & np.isfinite(numbers)]
    is_apart = np.ones(len(written), bool)
    if others.size:
        reach = np.sum(is_code & ~is_source)  # as ids may run on through 97, 98 and 99
        is_apart = (numbers < others.min() - 1) | (numbers > others.max() + reach)
        is_apart = np.where(numbers < 0, others.min() >= 0, is_apart)
    value_labels = evidence.listed.ties.value_labels(str(evidence.network.target))
    is_labelled = np.isin(written, [code for text, code in value_labels.items() if text != code])
    do_all_others_name = evidence.has_cycle and is_source.sum() >= max(
        2 * _MANY, 0.9 * (~is_code).sum()
    )
    return is_word | is_stray_word | (is_code & (is_apart | is_labelled | do_all_others_name))


def _overnamed(evidence: Evidence, is_person_too: np.ndarray, usual: int) -> np.ndarray:
    """(ids,) where a code is also somebody's id, and is named far more than anyone else."""
    is_overnamed = is_person_too & (evidence.named_by > 2 * usual + 2)
    # Person 0 is often a true hub, but only a code fills several slots of one row.
    mentions = np.bincount(evidence.ends[:, 1], minlength=len(evidence.ids))
    return is_overnamed & ((evidence.written != "0") | (mentions > evidence.named_by))


def _code_or_person(evidence: Evidence, found: np.ndarray, usual: int, is_plain: bool) -> Question:
    found = found[np.argsort(-evidence.named_by[found], kind="stable")]
    codes = list(dict.fromkeys(plain(cell) for cell in evidence.written[found]))
    where = "is in no table of people" if evidence.is_unknown[found[0]] else "names nobody itself"
    if evidence.is_declared[found[0]] or evidence.is_source[found[0]]:
        where = "is a usual code as well as an id"
    they = "it stands" if len(codes) == 1 else "they stand"
    answers = [
        Answer(f"{they} for nobody", as_nobody(evidence.network, codes)),
        Answer("that is no code", confirming(evidence.network, "people", evidence.written[found])),
    ]
    is_somebodys = np.isin(codes, evidence.written[evidence.is_declared])
    if evidence.is_unknown[found].all() and is_somebodys.any():  # in another community
        answers = answers[1:]
    count = evidence.named_by[found[0]]
    sign = "is unlike the other ids"
    if count > usual:
        sign = f"is named by {count:,}, where others are named by at most {usual:,}"
    return Question(
        f"In {evidence.file}, {listing(codes, 5)} may be a code: {codes[0]!r} {where}, and {sign}.",
        answers,
        is_plain=is_plain,
    )


def check_spellings(evidence: Evidence) -> None:
    """One person who is written in two ways would be two, or would lose ties."""
    is_numeral = for_each(evidence.written, lambda cell: cell.isdecimal() and cell[0] != "0", bool)
    if is_numeral.all():
        return
    alike = defaultdict(list)
    for place in np.flatnonzero(evidence.is_studied).tolist():
        community = evidence.ids[place].removesuffix(evidence.written[place])
        alike[respelled(community), spelling(evidence.written[place])].append(place)
    twins = [
        evidence.ids[places].tolist()
        for places in alike.values()
        if len(places) > 1 and _may_be_one(evidence, places)
    ]
    if twins:
        everyone = [label for labels in twins for label in labels]
        raise Question(
            f"Ids are text, so {twins[0][1]!r} is not {twins[0][0]!r}, though they differ only in "
            f"case, spacing, encoding or leading zeros ({len(twins):,} such id(s) for "
            f"{evidence.file}).",
            [Answer("they are different people", confirming(evidence.network, "people", everyone))],
            otherwise="If they are one, write them alike.",
        )


def _may_be_one(evidence: Evidence, places: list[int]) -> bool:
    """A table that lists both 7 and 07 means two people."""
    are_numerals = all(map(is_number, evidence.written[places]))
    is_settled = evidence.is_confirmed[places] | (evidence.is_declared[places] & are_numerals)
    return not is_settled.all()


def check_local_numbers(evidence: Evidence) -> None:
    """Nominations by the number in one's class would all go to the first class."""
    survey, network = evidence.listed.people, evidence.network
    if survey is None or not isinstance(network.target, list) or network.communities:
        return
    named = as_numbers(evidence.ids[evidence.named_by > 0])
    if len(named) < 2 * _MANY or np.isnan(named).any():
        return
    for name in filter(conventions.is_community, survey.header):
        _, sizes = np.unique(survey.column(name, name), return_counts=True)
        is_local = named.max() <= sizes.max() <= 0.75 * len(survey)
        if is_local and name not in network.confirmations.merged:
            raise Question(
                f"In {evidence.file}, no id above {named.max():g} is ever named, and one {name!r} "
                f"alone has {sizes.max():,} people.",
                [Answer("the nominations are ids", confirming(network, "merged", [name]))],
                otherwise=f"If they are numbers within each {name!r}, name the column of those "
                "numbers in network.source, and that one in network.within.",
            )


def check_numbering(evidence: Evidence) -> None:
    """Programs count from 0 and people from 1, so that nearly every tie finds the wrong two."""
    people = int((~evidence.is_unknown).sum())
    is_zero = (
        evidence.is_unknown & evidence.is_source & ~evidence.is_confirmed & (evidence.ids == "0")
    )
    if not is_zero.any() or set(evidence.ids[:people]) != set(counted(people)):
        return
    if str(people) not in evidence.ids[np.unique(evidence.ends)]:
        raise Question(
            f"{evidence.file} numbers people from 0, and the table of people from 1.",
            [
                Answer(
                    "only person 0 is absent there", confirming(evidence.network, "people", ["0"])
                )
            ],
            otherwise="Otherwise number them alike.",
        )
