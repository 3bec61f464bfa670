"""How surveys and programs usually name their columns, and write "nobody"."""

import re

import numpy as np

from epijax.io.formats.cells import folded, for_each, is_missing, plain

_NUMBERED = "(id|no|nr|num|number|code|name)?"
_COMMUNITY = re.compile(
    r"(vill(age)?|community|city|town|school|class(room)?|site|cluster|district|hamlet"
    rf"|neighbou?rhood){_NUMBERED}"
)
_WAVE = re.compile(rf"(survey|study)?(wave|round|year|period|time(point)?|visit){_NUMBERED}")
_KIND = re.compile(r"relation(ship)?|type|kind|layer|network|question|wave|round")
_STRENGTH = re.compile(r"weight|value|rating|score|strength|freq(uency)?|count")
_TIE = re.compile(
    r"(is|has)?(tie[sd]?|link(ed)?|edge|nominat(ed|ion)|friends?|advice|(know|talk|ask|like)s?|n)"
    r"|valence"
)
_END = re.compile(r"source|target|from|to|ego|alter|sender|receiver|p")  # or a p-value
_TRAIT = re.compile(
    r"weight|rating|score|count|age|years?|hours|days|size|area|income|total|degree|distance|sex"
    r"|gender|education|toa|adopt\w*|threshold|grade|race|ethnicity|religion|caste|rooms"
)
_NOMINATION = re.compile(
    r"(advis|nomin|neighbo|refer)\w*|(friend|colleague|partner|contact|mentor|alter|peer)s?|advice"
    r"|net"
)
_RESPONDENT = re.compile(r"id|name|hhid|pid|(ego|respondent|person|source|sender|nominator)(id)?")
_ENDS = (
    ("source", "target"),
    ("from", "to"),
    ("ego", "alter"),
    ("sender", "receiver"),
    ("speaker", "listener"),
    ("nominator", "nominee"),
    ("src", "dst"),
    ("src", "tgt"),
    ("i", "j"),
    ("u", "v"),
    *((f"{stem}1", f"{stem}2") for stem in ("id", "node", "vertex", "person", "v")),
)
_ITEM = re.compile(r"(q|v|x|var|item|col(umn)?|question)\d+")
_LONGEST_NAME = 4  # in words; more are the wording of a question
_NOBODY = re.compile(r"(?i)none|nobody|no one|[-?]+|\.[a-z]|dk|don.t know|refused")
_NUMERIC_CODE = re.compile(r"0|-\d+|9+9[78]?|9[78]|8+8|7+7|666")


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _has(name: str, word: re.Pattern[str]) -> bool:
    return any(map(word.fullmatch, _words(name)))


def ends_among(names: list[str]) -> tuple[str, str] | None:
    """The two columns that are called as the ends of a tie are, such as `from` and `to`."""
    by_fold = {folded(name): name for name in names}
    for suffix in "", "id", "code", "name", "no":
        for source, target in _ENDS:
            if source + suffix in by_fold and target + suffix in by_fold:
                return by_fold[source + suffix], by_fold[target + suffix]
    return None


def is_respondent(name: str) -> bool:
    """As `id` and `ego` are."""
    return bool(_RESPONDENT.fullmatch(folded(name)))


def is_nomination(name: str) -> bool:
    """As `friend1` and `adviser` are."""
    return _has(name, _NOMINATION) and not is_trait(name)


def is_item(name: str) -> bool:
    """Whether it only numbers the items of a form, as `Q3` does."""
    return bool(_ITEM.fullmatch(re.sub(r"(?<=\D)[\W_]+", "", name.casefold())))


def is_trait(name: str) -> bool:
    """As `friend1_age` and `hh_size` are."""
    return len(_words(name)) <= _LONGEST_NAME and _has(name, _TRAIT)


def is_community(name: str) -> bool:
    """As `village` and `school_id` are, and `classmate` is not."""
    return bool(_COMMUNITY.fullmatch(folded(name)))


def is_kind(name: str) -> bool:
    """Whether it would tell relations or waves apart."""
    return _has(name, _KIND) or bool(_WAVE.fullmatch(folded(name)))


def is_strength(name: str) -> bool:
    """Whether it would say how strong a tie is, or if there is one. `alter_score` would not."""
    return bool(_TIE.fullmatch(folded(name))) or (_has(name, _STRENGTH) and not _has(name, _END))


def says_nobody(cells: np.ndarray) -> np.ndarray:
    """Which cells are missing, or hold such words as "none" and "refused"."""
    return is_missing(cells) | for_each(cells, lambda cell: bool(_NOBODY.fullmatch(cell)), bool)


def is_numeric_code(cells: np.ndarray) -> np.ndarray:
    """Which cells hold a number that surveys use for no answer, such as 0, 99 and -9."""
    return for_each(cells, lambda cell: bool(_NUMERIC_CODE.fullmatch(plain(cell))), bool)
