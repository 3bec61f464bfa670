"""The text of a first study file: what was found, what is assumed, and what could be added."""

import re
from collections import Counter
from typing import Any

import numpy as np

from epijax.io.formats.cells import as_numbers, folded, is_missing
from epijax.io.networks.layers import Network
from epijax.io.networks.listed import ENDS, Listed
from epijax.io.settings import FORMAT_VERSION
from epijax.io.starter.columns import columns_of
from epijax.io.starter.network import Found
from epijax.io.toml_text import as_document, as_pair

ASSUMED = "ASSUMED"

_SEEDS = re.compile(r"(is)?(seed(s|ed)?|leaders?|(first|early|initial)adopters?)")
_UNIT = "(time|year|month|week|term|step|wave|period)"
_TIMES = re.compile(f"toa|{_UNIT}(of)?(first)?adopt(ion|ed)|adopt(ion|ed)?(in|at)?{_UNIT}?")
_THRESHOLDS = ("resistivity", "threshold")
_NOT_GROUPS = re.compile("|".join([*_THRESHOLDS, "reliability"]))
_FLAGS = {"true", "false", "yes", "no"}
_MOST_SEEDS, _MOST_VALUES, _MOST_IDEAS = 30, 8, 12

_HEADING = (
    f"Written by epijax init. Lines marked {ASSUMED} are not in your data, and the results",
    "follow from them. To use a key that is commented out, delete the # before it.",
)
_NOTES = {
    "steps": "the length of a run",
    "network.unknown_ids": "ties to those who are not among the people; each run counts them",
    "network.relation": "or a list of them",
    "policy.kind": 'pays people to adopt; or "none"',
}
DIRECTIONS = {
    "undirected": "{source} and {target} hear each other",
    "speaker-listener": "{target} hears {source}",
    "listener-speaker": "{source} hears {target}, as when naming an adviser",
}


def propose(given: dict[str, Any], found: Found) -> tuple[dict[str, Any], dict[str, str]]:
    """A whole study that keeps all that is `given`, and a note for some of its dotted keys."""
    study: dict[str, Any] = {"version": FORMAT_VERSION, "steps": 20}
    study |= {name: {} for name in ("network", "people", "groups", "bias", "policy")} | given
    meaning = DIRECTIONS[study["network"]["direction"]]
    notes = {key: f"{ASSUMED}: {condition}" for key, condition in found.assumed.items()} | _NOTES
    notes["network.direction"] = meaning.format(source="the source", target="the target")
    columns = _attributes(found.network)
    proposed = {
        ("people", "seeds"): _seeds(found.network, columns),
        ("people", "resistivity"): _resistivity(columns),
        ("bias", "factor"): (0.5, f"{ASSUMED}: how much a group is believed; 1 is no prejudice"),
        ("policy", "kind"): ("lqr", notes["policy.kind"]),
    }
    for (table, key), (value, note) in proposed.items():
        if isinstance(study[table], dict) and key not in study[table]:
            study[table] = study[table] | {key: value}
            notes[f"{table}.{key}"] = note
    if study["network"].get("credibility") is not None and "bias" not in given:
        del study["bias"], notes["bias.factor"]
    return study, notes


def as_toml(study: dict[str, Any], notes: dict[str, str], found: Found) -> str:
    """A valid study with its notes, and with comments that offer further keys."""
    columns = _attributes(found.network)
    ideas = {
        "network": _weight_ideas(found.network.layers[0].listed, study["network"]),
        "people": _people_ideas(study["people"], columns),
        "groups": _group_ideas(columns, study["groups"]),
    }
    return as_document(study, _HEADING, notes, ideas)


def _attributes(network: Network) -> dict[str, np.ndarray]:
    """The columns of the people studied that are not ids, as they show."""
    people = network.everyone.subset(network.kept).table
    if people is None:
        return {}
    ids: list[Any] = [""]
    for keys, _ in network.layers:
        ids += [keys.id, keys.source, *keys.target] if isinstance(keys.target, list) else [keys.id]
    skipped = {folded(str(name)) for name in ids}
    names = (name for name in columns_of(people) if folded(name) not in skipped)
    return {name: people.column(name, "init") for name in names}


def _is_flag(cells: np.ndarray) -> bool:
    """Whether a column holds both 0 and 1, and nothing else but missing cells."""
    values = np.array(sorted({cell.lower() for cell in cells[~is_missing(cells)]}), object)
    return len(values) == 2 and (set(values) <= _FLAGS or set(as_numbers(values)) == {0, 1})


def _selector(name: str, cells: np.ndarray, missing: str, **keys: Any) -> Any:
    if is_missing(cells).any():
        keys["missing"] = missing
    return {"column": name, **keys} if keys else name


def _seeds(network: Network, columns: dict[str, np.ndarray]) -> tuple[Any, str]:
    for name, cells in columns.items():
        if _SEEDS.fullmatch(folded(name)) and _is_flag(cells):
            return _selector(name, cells, "outside"), "the first adopters: those with 1 there"
    for name, cells in columns.items():
        if _TIMES.fullmatch(folded(name)) and (first := _first_time(cells)) is not None:
            selector = _selector(name, cells, "outside", min=first, max=first)
            return selector, f"{ASSUMED}: the first adopters are those with the earliest time there"
    ids = network.everyone.ids[network.kept]
    ties = np.bincount(np.r_[network.ties.speakers, network.ties.listeners], minlength=len(ids))
    count = min(max(len(ties) // 20, 1), _MOST_SEEDS)
    chosen = ids[np.argsort(-ties, kind="stable")[:count]].tolist()
    return (
        chosen,
        f"{ASSUMED}: the first adopters are those with the most ties; or name a 0/1 column",
    )


def _first_time(cells: np.ndarray) -> int | None:
    """The earliest of several whole times. A 0 that is common or far from the rest means never."""
    times = as_numbers(cells[~is_missing(cells)])
    if not np.isfinite(times).all() or (times % 1).any():
        return None
    is_zero_a_time = 1 in times and 4 * np.sum(times == 0) <= len(cells)
    seen = np.unique(times[times >= 1 - is_zero_a_time])
    return int(seen[0]) if len(seen) > 2 else None


def _resistivity(columns: dict[str, np.ndarray]) -> tuple[Any, str]:
    meaning = "the share of adopters that persuades each person"
    for name, cells in columns.items():
        if folded(name) in _THRESHOLDS and _are_shares(cells):
            return name, meaning
    draw = {"distribution": "uniform", "range": [0.15, 0.75], "random_seed": 0}
    return draw, f"{ASSUMED}: {meaning}; or a number, or a column"


def _are_shares(cells: np.ndarray) -> bool:
    values = as_numbers(cells)
    return bool(((values >= 0) & (values <= 1)).all())


def _weight_ideas(listed: Listed, network: dict[str, Any]) -> list[str]:
    ends = {folded(name) for name in ("", "id", *ENDS, *listed.columns[:1].ravel())}
    numeric = [
        name
        for name, cells in columns_of(listed.ties).items()
        if folded(name) not in ends and (as_numbers(cells) >= 0).all() and len(set(cells)) > 1
    ]
    if "weight" in network or not numeric:
        return []
    lines = [as_pair("weight", name) for name in numeric[:_MOST_IDEAS]]
    return ["All ties count alike, unless one such line gives their strength:", *lines]


def _people_ideas(people: dict[str, Any], columns: dict[str, np.ndarray]) -> list[str]:
    if "reliability" in people:
        return []
    named = [name for name in columns if folded(name) == "reliability"]
    return [
        "How much each person deserves to be believed, as a number or a column:",
        as_pair("reliability", named[0] if named and _are_shares(columns[named[0]]) else 1.0),
    ]


def _group_ideas(columns: dict[str, np.ndarray], given: dict[str, Any]) -> list[str]:
    ideas = []
    for name, cells in columns.items():
        counts = Counter(cells[~is_missing(cells)]).most_common()
        if not 2 <= len(counts) <= _MOST_VALUES or len(counts) == len(cells):
            continue
        if any(kind.fullmatch(folded(name)) for kind in (_SEEDS, _TIMES, _NOT_GROUPS)):
            continue
        # Whom to doubt is the user's question, so the value shown is only an example.
        keys = {} if _is_flag(cells) else {"values": [counts[1][0]]}
        group = f"{name}_{counts[1][0]}" if keys else f"{name} group" if name == "rest" else name
        if group in given:
            continue
        line = as_pair(group, _selector(name, cells, "unknown", **keys))
        ideas.append(f"{line}  # {', '.join(f'{value[:30]} ({n:,})' for value, n in counts)}")
    example = as_pair("elders", {"column": "age", "min": 65})
    return [
        "Those who are believed less than they deserve. Without a group there is no prejudice.",
        *(ideas[:_MOST_IDEAS] or [f"With such a column among the people: {example}"]),
    ]
