"""The examples in the last release's manual still run."""

import ast
import json
import re
import shlex

import pytest
from matplotlib import pyplot

from tests import manual, surface
from tests.studies_on_disk import invoke

RELEASED = json.loads(manual.STORED.read_text(encoding="utf-8"))
# Only the tutorial writes the files that its commands read. Other pages name the reader's own.
TUTORIAL = "docs/tutorial.md"
MERGED = {}
NEEDS_SPEED = {"docs/calibration.md", "docs/feedback.md", "docs/planning.md"}
COMMANDS = [
    example["source"]
    for examples in RELEASED.values()
    for example in examples
    if example["kind"] != "python"
]


def program_of(page, examples_of):
    """The examples that can be run."""
    kinds = ["python", "command"] if page == TUTORIAL else ["python"]
    return [example for example in examples_of(page) if example["kind"] in kinds]


def is_subsequence(part, whole):
    remaining = iter(whole)
    return all(item in remaining for item in part)


def statements_of(program):
    """What each statement calls, whatever its layout, its numbers and its variables' names."""
    for example in program:
        if example["kind"] != "python":
            yield example["source"]
            continue
        for statement in ast.parse(example["source"]).body:
            if not isinstance(statement, ast.Import | ast.ImportFrom):
                yield re.sub(r"(?<=Name\()id='\w+'|(?<=value=)[\d.]+", "", ast.dump(statement))


def is_kept(page, root):
    """Whether today's page, or the one that it was merged into, has all its statements in order."""
    today = program_of(MERGED.get(page, page), lambda name: manual.examples_in(root / name))
    return is_subsequence(statements_of(program_of(page, RELEASED.get)), statements_of(today))


def run(program):
    names = {"__name__": "example"}
    for example in program:
        if example["kind"] == "python":
            exec(example["source"], names)
        else:
            invoke(*shlex.split(example["source"])[1:])


def page_case(page):
    needs_speed = page in NEEDS_SPEED or page.endswith(".ipynb")
    return pytest.param(page, marks=pytest.mark.optimised if needs_speed else ())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::epijax.InputWarning")
@pytest.mark.parametrize(
    "page", [page_case(page) for page in RELEASED if program_of(page, RELEASED.get)]
)
def test_a_released_page_still_runs(page, root, tmp_path, monkeypatch):
    released = program_of(page, RELEASED.get)
    if is_kept(page, root):
        pytest.skip("today's page still has all these examples in order, and its own test runs it")
    monkeypatch.chdir(tmp_path)
    try:
        run(released)
    finally:
        pyplot.close("all")


def parse(line):
    """The values that a command line gives to its command, which is not run."""
    words = shlex.split(line)
    for name, command in surface.commands():
        called = name.split()
        if words[: len(called)] == called:
            return command.make_context(name, words[len(called) :]).params
    raise LookupError(f"There is no such command: {line}")


@pytest.mark.parametrize("line", COMMANDS)
def test_a_released_command_is_still_understood(line):
    assert parse(line)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("epijax run study.toml --gone", "No such option"),
        ("epijax run", "(?i)missing"),
        ("epijax gone study.toml", "no such command"),
    ],
)
def test_a_command_that_broke_would_be_noticed(line, fault):
    with pytest.raises(Exception, match=fault):
        parse(line)


@pytest.mark.parametrize(
    ("today", "is_whole"), [("abc", True), ("xaxbcx", True), ("ac", False), ("bac", False)]
)
def test_a_page_is_skipped_only_if_all_its_examples_are_kept_in_order(today, is_whole):
    assert is_subsequence("abc", today) == is_whole


def test_the_page_of_commands_is_up_to_date():
    page = surface.PAGE.read_text(encoding="utf-8")
    assert page == surface.commands_page(), "run python -m tests.surface"
