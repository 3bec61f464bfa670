"""The options, error handling and output that the commands share."""

import sys
import tomllib
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from epijax.errors import InputError, InputWarning
from epijax.io import results
from epijax.io.study import Study
from epijax.report import plots
from epijax.report.screen import print_overview
from epijax.report.text import printable
from epijax.studies.overview import overview
from epijax.studies.tune import Tuned

Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a value, as in bias.factor=0.3."),
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Save people.csv, summary.json and adoption.png here."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in --out.")]
Json = Annotated[bool, typer.Option("--json", help="Print only the summary, as JSON.")]

_FILES = ("people.csv", "summary.json", "adoption.png")
_PIPE_WIDTH = 110


@contextmanager
def plain_messages() -> Iterator[None]:
    """Turn bad input into one line on standard error, with the warnings only on success."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InputWarning)
        try:
            yield
        except InputError as error:
            typer.echo(f"Error: {printable(str(error))}", err=True)
            raise typer.Exit(1) from None
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        typer.echo(f"Warning: {printable(message)}", err=True)


def parse_overrides(assignments: Sequence[str] | None) -> dict[str, Any]:
    """KEY=VALUE pairs, where a value is TOML or else bare text."""
    overrides = {}
    for assignment in assignments or ():
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals and text):
            raise InputError(f"--set {assignment} is not KEY=VALUE. Write it as bias.factor=0.3.")
        # TOML wants a digit before the point.
        literal = text.replace(".", "0.", 1) if text.startswith((".", "-.")) else text
        try:
            overrides[key] = tomllib.loads(f"value = {literal}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[key] = text
    return overrides


def check_out(out: Path | None, overwrite: bool) -> None:
    """Refuse an unusable --out before the work starts."""
    if out is not None:
        results.check_folder(out, _FILES, overwrite)


def shows_progress() -> bool:
    """Bars would only clutter a log file."""
    return sys.stderr.isatty()


def report(
    study: Study,
    notes: Sequence[str],
    *,
    out: Path | None,
    as_json: bool,
    tuned: Tuned | None = None,
) -> None:
    """Run the study, save its results if asked, and only then print."""
    found = overview(
        study.scenario,
        study.policy,
        steps=study.steps,
        shuffles=study.settings["shuffles"],
        random_seed=study.settings["random_seed"],
        progress=shows_progress(),
    )
    summary = results.summary_json(study, found, tuned)
    if out is not None:
        picture = plots.png(plots.adoption_by_group(found, notes[0]))
        contents = results.people_csv(found).encode(), summary.encode(), picture
        results.save(out, dict(zip(_FILES, contents, strict=True)))
        typer.echo(f"Saved {', '.join(_FILES)} in {printable(str(out))}", err=True)
    if as_json:
        typer.echo(summary, nl=False)
        return
    console = Console(highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    print_overview(console, found, notes, tuned)
