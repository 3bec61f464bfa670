"""The options, error handling and output that the commands share."""

import re
import shlex
import sys
import tomllib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import jax
import typer
from rich.console import Console

from epijax.base.result import PLAIN_WIDTH, Result, Section, print_sections
from epijax.base.text import printable
from epijax.errors import InputError, InputWarning, warn
from epijax.io import output
from epijax.io.study import Study
from epijax.model.deciders import dynamics_in, name_of
from epijax.model.noise import Sampled
from epijax.model.setup import make_setup
from epijax.planning.belief import nearest_assumable
from epijax.planning.mpc import MPC
from epijax.report.plot import figure_of, png
from epijax.studies.calibration.files import command_of, load_calibration
from epijax.studies.calibration.result import Calibration
from epijax.study_file import load_study

_NOT_REPEATED = "study_file", "data", "out", "overwrite", "as_json"

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study file.")]
Data = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Read the tables from here, not beside the study file."),
]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a value, as in bias.factor=0.3."),
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Save the summary, tables and plots here."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in --out.")]
Json = Annotated[bool, typer.Option("--json", help="Print only the summary, as JSON.")]
Fitted = Annotated[
    Path | None,
    typer.Option(metavar="JSON", help="Take the bias, thresholds and noise from this calibration."),
]
Objective = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="maximin (default), utilitarian, isoelastic or a number."),
]
SpendGap = Annotated[
    float | None,
    typer.Option(metavar="MONEY", help="The most by which the groups' spend per head may differ."),
]


def number_or_text(text: str) -> str | float:
    """Other text goes on to the function, whose message says what it takes."""
    try:
        return float(text)
    except ValueError:
        return text


def option(name: str, metavar: str, description: str) -> Any:
    """A flag that takes a value."""
    return typer.Option(name, metavar=metavar, help=description)


Never = Annotated[
    str | None, option("--never", "CODE", "What else stands for never in that column.")
]

ObservedSteps = Annotated[
    int | None, option("--steps", "N", "The steps observed. By default, up to the last seen.")
]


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
        if not _mend_cache(message):
            typer.echo(f"Warning: {printable(message)}", err=True)


def _mend_cache(message: str) -> bool:
    """Delete what a warning calls unreadable in our own cache, as JAX never replaces an entry."""
    found = re.match(r"Error reading persistent compilation cache entry for '(\w+)'", message)
    folder = Path(jax.config.values["jax_compilation_cache_dir"] or "")
    if found is None or folder.name != "epijax":
        return False
    for entry in folder.glob(f"{found[1]}-*"):
        entry.unlink(missing_ok=True)
    return True


def parse_overrides(assignments: Sequence[str] | None, flag: str = "--set") -> dict[str, Any]:
    """KEY=VALUE pairs, where a value is TOML or else bare text."""
    overrides = {}
    for assignment in assignments or ():
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals and text):
            raise InputError(f"{flag} {assignment} is not KEY=VALUE. Write it as bias.factor=0.3.")
        # TOML wants a digit before the point.
        literal = text.replace(".", "0.", 1) if text.startswith((".", "-.")) else text
        try:
            overrides[key] = tomllib.loads(f"value = {literal}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[key] = text
    return overrides


def command_line(context: typer.Context) -> str:
    """The command to type in the study's folder. It is passed on, so it names no other folder."""
    study_file = Path(context.params["study_file"])
    words, home = ["epijax", str(context.info_name), study_file.name], study_file.resolve().parent
    for parameter in context.command.params:
        given = context.params.get(str(parameter.name))
        if parameter.name in _NOT_REPEATED or given in (None, parameter.default):
            continue
        for value in given if isinstance(given, list | tuple) else [given]:
            if parameter.name in ("fitted", "curves"):
                file = Path(value).resolve()
                value = file.relative_to(home).as_posix() if home in file.parents else file.name
            words.append(parameter.opts[0] if value is True else f"{parameter.opts[0]}={value}")
    return shlex.join(words)


def check_out(out: Path | None, names: Sequence[str], overwrite: bool) -> None:
    """Refuse an unusable --out before the work starts."""
    if out is not None:
        output.check_folder(out, names, overwrite)


def shows_progress() -> bool:
    """Bars would only clutter a log file."""
    return sys.stderr.isatty()


def console() -> Console:
    """Standard output, as wide as the terminal."""
    return Console(highlight=False, width=None if sys.stdout.isatty() else PLAIN_WIDTH)


def show(study: Study, study_file: Path, results: str | Sequence[Section]) -> None:
    """Print a JSON summary as it is, or sections below the study's title."""
    if isinstance(results, str):
        typer.echo(results, nl=False)
    else:
        show_sections(study.settings.get("title", study_file.name), results)


def show_sections(title: str, sections: Sequence[Section]) -> None:
    """Print sections below a title."""
    typer.secho(printable(title), bold=True)
    print_sections(console(), sections)


def named_numbers(flag: str, texts: Sequence[str] | None, example: str) -> dict[str, float]:
    """NAME=NUMBER pairs, each name once."""
    found = {}
    for text in texts or ():
        name, _, number = text.rpartition("=")
        try:
            value = float(number)
        except ValueError:
            name = ""
        if not name or name in found:
            fault = "repeats a name" if name else "is not NAME=NUMBER"
            raise InputError(f"{flag} {text} {fault}. Give each name once, as in {example}.")
        found[name] = value
    return found


def save(out: Path, files: Mapping[str, bytes]) -> None:
    """Save results, and say where."""
    output.save(out, files)
    remark(f"Saved {', '.join(files)} in {out}")


def remark(text: str) -> None:
    """Tell a person what is going on. In a log, standard error is kept for what went wrong."""
    if shows_progress():
        typer.echo(printable(text), err=True)


def file_names(stem: str) -> list[str]:
    """The summary, the table and the plot of a decision."""
    return [f"{stem}.{suffix}" for suffix in ("json", "csv", "png")]


def save_decision(out: Path | None, stem: str, texts: tuple[str, str], found: Result) -> None:
    """Save a summary and a table with the result's plot, if that was asked for."""
    if out is not None:
        contents = *(text.encode() for text in texts), png(figure_of(found))
        save(out, dict(zip(file_names(stem), contents, strict=True)))


def with_noise(study: Study, noise: Any, **others: Any) -> Sampled:
    """The study's own dynamics, under the numbers that flags give to `Sampled`."""
    setup = make_setup(study.scenario)
    setup.check_has_thresholds("--noise")
    rule: Any = setup.rule
    if isinstance(rule, Sampled):
        return Sampled.like(rule, temperature=noise, **others)
    return Sampled(noise, dynamics=rule.dynamics, **others)


def load_fitted(
    study_file: Path,
    data: Path | None,
    overrides: Mapping[str, Any],
    fitted: Path | None,
) -> tuple[Study, Calibration | None]:
    """A study. With a calibration, it has the fit's scenario, steps and choice of people."""
    if fitted is None:
        return load_study(study_file, data=data, overrides=overrides), None
    study = load_study(study_file, data=data, overrides=_set_for(fitted) | dict(overrides))
    for key in overrides:
        if key.startswith(("bias.", "resistivity", "people.resistivity", "dynamics.", "rule.")):
            raise InputError(f"--fitted sets {key} too. Leave out --set {key}.")
    found = load_calibration(fitted, study.scenario)
    if found.has_fitted_response and any(key.endswith("responsiveness") for key in overrides):
        raise InputError(f"{fitted} has a fitted responsiveness. Leave out that --set.")
    stated = dynamics_in(study.scenario.rule)
    if stated is not None and name_of(stated) != name_of(found.rule.dynamics):
        warn(f"Ignored the study's {name_of(stated)}, as {fitted} is a fit of {found.mechanism}.")
    if not found.trusted:
        warn(f"{fitted} has {len(found.cautions)} caution(s). The first: {found.cautions[0]}")
    steps = study.steps if "steps" in overrides else found.steps
    if steps > found.steps:
        warn(
            f"The study runs for {steps} steps, and the fit covers {found.steps}. Leave out --set "
            "steps to stay within the data."
        )
    settings = study.settings | {"steps": steps, "fitted": found.estimate}
    if isinstance(study.policy, MPC):
        if "noise" in study.settings["policy"]:
            warn("Ignored policy.noise, as the controller assumes the fit, which has its own.")
        study = replace(study, policy=replace(study.policy, model=nearest_assumable(found.rule)))
    return replace(study, scenario=found.scenario, steps=steps, settings=settings), found


def _set_for(fitted: Path) -> dict[str, Any]:
    """What `--set` changed for the fit, such as the seeds; but not the policy or the steps."""
    words = shlex.split(command_of(fitted))
    assignments = [word.removeprefix("--set=") for word in words if word.startswith("--set=")]
    overrides = parse_overrides(assignments)
    return {
        key: value for key, value in overrides.items() if not key.startswith(("steps", "policy."))
    }
