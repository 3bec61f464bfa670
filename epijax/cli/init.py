"""`epijax init`."""

import os
import re
import shlex
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from epijax.base.text import headcount, printable
from epijax.cli import common
from epijax.errors import InputError, InputWarning, listing, suggest
from epijax.io import output
from epijax.io.networks.questions import Answer, Question
from epijax.io.settings import Settings, override, validate
from epijax.io.starter.draft import ASSUMED, DIRECTIONS, as_toml, propose
from epijax.io.starter.network import Found, examine
from epijax.io.toml_text import as_value
from epijax.model.scenario import names_of
from epijax.study_file import build_study

_MOST_ANSWERS = 12  # that are printed as flags; the table above them lists every column


def init(
    edges: Annotated[
        Path, typer.Argument(metavar="EDGES", help="The ties: a table, a matrix or a graph file.")
    ],
    nodes: Annotated[
        Path | None, typer.Argument(metavar="[NODES]", help="A table with a row per person.")
    ] = None,
    direction: Annotated[
        str | None,
        common.option(
            "--direction",
            "NAME",
            f"Who hears whom: {', '.join(DIRECTIONS)}. Asked for if left out.",
        ),
    ] = None,
    assignments: common.Set = None,
    out: Annotated[Path, common.option("--out", "FILE", "The file to write.")] = Path("study.toml"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file.")] = False,
) -> None:
    """Look at your files, and write a commented study file that runs."""
    with common.plain_messages():
        out = out / "study.toml" if out.is_dir() or not out.suffix else out
        _check_out(out, overwrite)
        files = {"edges": edges, "nodes": nodes}
        given: dict[str, Any] = {"network": {key: str(one) for key, one in files.items() if one}}
        for key, value in common.parse_overrides(assignments).items():
            override(given, key, value)
        if not isinstance(network := given["network"], dict):
            raise InputError("--set network is not a table. Set one key, as in network.id=hhid.")
        command = _command(edges, nodes, direction, assignments, out, overwrite)
        found = _examine(given, command)
        network["direction"] = _direction(direction or network.get("direction"), found)
        study, notes = propose(given, found)
        scenario = build_study(validate(Settings, study, "--set"), Path()).scenario
        network |= {key: _relative(network[key], out.parent) for key in files if key in network}
        output.save(out.parent, {out.name: as_toml(study, notes, found).encode()})
    lines = [f"Wrote {out}: {headcount(scenario.people)} and {scenario.ties:,} directed ties."]
    columns = [
        f"{key} = {network[key]!r}"
        for key in ("source", "target", "id", "within")
        if key in network
    ]
    if columns:
        lines.append(f"Columns of ids: {', '.join(columns)}.")
    for tie in np.unique(np.linspace(0, scenario.ties - 1, min(scenario.ties, 3)).astype(int)):
        listener, speaker = (
            names_of(scenario)[int(end[tie])] for end in (scenario.listeners, scenario.speakers)
        )
        lines.append(f"  As read, {listener!r} hears {speaker!r}.")
    if found.unread:
        lines.append(
            f"Not read as ties, though their values could be ids: {listing(found.unread, 50)}."
        )
    if assumed := [key for key, note in notes.items() if note.startswith(ASSUMED)]:
        lines.append(f"Assumed, for you to check: {', '.join(assumed)}.")
    if not scenario.groups:
        lines.append("There is no prejudice until you name a group under [groups].")
    lines.append(f"Next: epijax run {shlex.quote(str(out))}")
    typer.echo("\n".join(map(printable, lines)))


def _check_out(out: Path, overwrite: bool) -> None:
    if out.suffix.lower() != ".toml":  # or --overwrite could replace the data
        raise InputError(f"--out {out} is not a .toml file. Give one, or a folder.")
    if os.path.lexists(out) and not overwrite:
        raise InputError(f"{out} exists. Give --out another file, or add --overwrite.")
    output.check_folder(out.parent, [out.name], overwrite)


def _command(
    edges: Path,
    nodes: Path | None,
    direction: str | None,
    assignments: list[str] | None,
    out: Path,
    overwrite: bool,
) -> str:
    """The command as it was typed."""
    words = ["epijax", "init", str(edges), *([str(nodes)] if nodes else [])]
    words += ["--direction", direction] if direction else []
    words += [] if out == Path("study.toml") else ["--out", str(out)]
    words += ["--overwrite"] if overwrite else []
    for assignment in assignments or ():
        words += ["--set", assignment]
    return shlex.join(words)


def _examine(study: dict[str, Any], command: str) -> Found:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)  # the trial of the whole study repeats them
        try:
            return examine(study, _ask)
        except Question as question:
            _print([f"Error: {question.subject}", *_facts(question), *_flags(question, command)])
            raise typer.Exit(1) from None
        except InputError as error:
            message = re.sub(r"Correct network\.\w+, or .*", "Check its path.", str(error))
            if re.search(r" network\.\w", message):
                message += " With init, give keys as --set network.KEY=VALUE."
            raise InputError(message) from None


def _print(lines: list[str]) -> None:
    typer.echo("\n".join(map(printable, lines)), err=True)


def _facts(question: Question) -> list[str]:
    return ["", *(f"  {line}" for line in question.facts)] if question.facts else []


def _flags(question: Question, command: str) -> list[str]:
    """The command, and the flags that would complete it for each answer."""
    lines = ["", "Run this again, with the flags of one answer added:", f"  {command}"]
    for condition, keys in question.answers[:_MOST_ANSWERS]:
        flags = (f"--set {shlex.quote(f'{key}={as_value(value)}')}" for key, value in keys.items())
        lines += [f"If {condition}:", f"  {' '.join(flags)}"]
    if (more := len(question.answers) - _MOST_ANSWERS) > 0:
        lines.append(f"And likewise for {more:,} more.")
    return [*lines, question.otherwise] if question.otherwise else lines


def _can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def _ask(question: Question) -> Answer:
    if not _can_ask():
        raise question
    _print([question.subject, *_facts(question), ""])
    conditions = [f"{condition[0].upper()}{condition[1:]}." for condition, _ in question.answers]
    chosen = _choose([*conditions, "None of these: stop, and show the flags."])
    if chosen == len(conditions):
        raise question
    return question.answers[chosen]


def _choose(choices: list[str]) -> int:
    _print([f"  {number}. {choice}" for number, choice in enumerate(choices, 1)])
    numbers = [str(number) for number in range(1, len(choices) + 1)]
    while (reply := typer.prompt(f"Type 1 to {len(choices)}", err=True).strip()) not in numbers:
        pass
    return numbers.index(reply)


def _direction(given: Any, found: Found) -> str:
    """Given or asked for, never guessed: the wrong one runs as well as the right."""
    if given is None:
        listed = found.network.layers[0].listed
        source, target = map(repr, listed.ends[0]) if len(listed.ends) else ("A", "B")
        choices = [
            f"{name} ({meaning.format(source=source, target=target)})"
            for name, meaning in DIRECTIONS.items()
        ]
        question = f"The first tie runs from {source} to {target}. Who hears whom?"
        if len(listed.ends) and listed.mutual.all():
            question += " The file says that its ties are undirected."
        if not _can_ask():
            raise InputError(f"{question} Give --direction as one of {'; '.join(choices)}.")
        _print([question])
        return list(DIRECTIONS)[_choose(choices)]
    if not isinstance(given, str) or given not in DIRECTIONS:
        raise InputError(f"--direction is {given!r}. {suggest(given, DIRECTIONS)}")
    return given


def _relative(file: str, folder: Path) -> str:
    """The path from the study's folder, so that the two can move together; or else in full."""
    place, folder = Path(file).parent.resolve() / Path(file).name, folder.resolve()
    if place.parts[:2] != folder.parts[:2]:
        return place.as_posix()
    return Path(os.path.relpath(place, folder)).as_posix()
