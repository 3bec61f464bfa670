"""`epijax run` and `epijax demo`."""

import itertools
import os
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from epijax.base.result import fields_of
from epijax.base.text import figure, printable
from epijax.base.threads import in_threads
from epijax.cli import common
from epijax.datasets import electric_cars
from epijax.errors import InputError
from epijax.io.output import save
from epijax.io.settings import RunSettings, validate
from epijax.io.study import Study
from epijax.model.parameters import set_parameters, split_group
from epijax.model.people import REST
from epijax.model.policies import LQR
from epijax.report.plot import png
from epijax.studies.effect import files, story
from epijax.studies.effect.overview import (
    ARMS,
    Overview,
    key,
    overview,
    population,
    rows,
    slope_in_words,
)
from epijax.studies.effect.plots import adoption_by_group
from epijax.studies.tuning.result import Tuned
from epijax.studies.tuning.tune import tune

_TITLE = "Who buys an electric car? (synthetic people)"
_NOTE = "Here the seeds are all in two or more groups."
FILES = ("people.csv", "summary.json", "adoption.png")
_DEMO_FIGURE = Path("demo-adoption.png")
_WIDTH = 80

WholeTable = Annotated[
    bool, typer.Option("--table", help="Also print every measure, for each group.")
]


def run(
    study_file: common.StudyFile,
    table: WholeTable = False,
    fitted: common.Fitted = None,
    data: common.Data = None,
    assignments: common.Set = None,
    out: common.Out = None,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Report who adopts, what the policy spends, and what prejudice changes."""
    with common.plain_messages():
        common.check_out(out, FILES, overwrite)
        overrides = common.parse_overrides(assignments)
        study, fit = common.load_fitted(study_file, data, overrides, fitted)
        notes = [study.settings.get("title", study_file.name), *_notes_on(study)]
        found = overview_of(study)
        if fit is not None and fit.allowed_biases() != []:
            effects = {arm: table.assign(effect=np.nan) for arm, table in found.effects.items()}
            found = replace(found, effects=effects)
            notes.append(
                "The fit does not identify the bias, so no effect is stated, and the fair figures "
                "hold for its estimate alone. The report gives any range that the data allow."
            )
        beside = study_file.with_name(f"{study_file.stem}-adoption.png")
        output = Output(folder=out, as_json=as_json, has_table=table, figure=beside)
        show_overview(study, found, notes, output)


def demo(
    table: WholeTable = False,
    assignments: common.Set = None,
    out: common.Out = None,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Run a study of synthetic people, and tune its policy for fairness. Needs no file."""
    with common.plain_messages():
        common.check_out(out, FILES, overwrite)
        given = common.parse_overrides(assignments)
        keys = {key: given.pop(key) for key in list(given) if key in RunSettings.model_fields}
        settings = validate(RunSettings, {"title": _TITLE, "parameters": given} | keys, "--set")
        scenario, policy, _ = set_parameters(
            electric_cars(random_seed=settings.random_seed), settings.parameters, policy=LQR()
        )
        study = Study(scenario, policy, settings.steps, settings.model_dump())
        paths = [f"policy.input_weight[{group}]" for group in (*scenario.groups, REST)]
        options: dict[str, Any] = {"policy": policy, "objective": "fair", "steps": settings.steps}
        # Side by side, as both mostly wait for the compiler.
        jobs: list[Callable[[], Any]] = [
            lambda: overview_of(study),
            lambda: tune(scenario, paths, **options, progress=False),
        ]
        found, tuned = in_threads(lambda job: job(), jobs, threads=2)
        output = Output(folder=out, as_json=as_json, has_table=table, figure=_DEMO_FIGURE)
        show_overview(study, found, [str(settings.title), _NOTE], output, tuned)


def _notes_on(study: Study) -> Iterator[str]:
    """What a reader needs to know before its overview."""
    if study.left_out:
        yield f"people.where leaves out {study.left_out:,} people and their ties."
    if study.policy is not None and "price" in study.money:
        yield "What the policy spends is in units of input, and not in the money of plan.price."


def overview_of(study: Study) -> Overview:
    """Run a study as it is written."""
    return overview(
        study.scenario,
        study.policy,
        steps=study.steps,
        shuffles=study.settings["shuffles"],
        random_seed=study.settings["random_seed"],
        progress=common.shows_progress(),
    )


class Output(NamedTuple):
    """What the flags ask for."""

    folder: Path | None
    as_json: bool
    has_table: bool
    figure: Path  # where the figure goes if there is no folder


def show_overview(
    study: Study, found: Overview, notes: Sequence[str], output: Output, tuned: Tuned | None = None
) -> None:
    """Save the results, and only then print. The first of the notes is the title."""
    tuning = None if tuned is None else fields_of(tuned, "parameters before after")
    summary = files.summary_json(study, found, tuning)
    if output.folder is not None:
        picture = png(adoption_by_group(found, notes[0]))
        contents = files.people_csv(found).encode(), summary.encode(), picture
        common.save(output.folder, dict(zip(FILES, contents, strict=True)))
    if output.as_json:
        typer.echo(summary, nl=False)
        return
    if output.folder is None:
        last_words = _save_figure(png(adoption_by_group(found, notes[0])), output.figure)
    else:
        last_words = f"The figure and the tables are in {output.folder}."
    console = common.console()
    _print_findings(console, found, notes, tuned)
    if output.has_table:
        _print_table(console, found, tuned)
    else:
        last_words += " Add --table for every measure."
    _say(console, last_words)


def _save_figure(picture: bytes, wanted: Path) -> str:
    """Under the first name that no other file has. Failing that, the run goes on."""
    others = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
    try:
        for path in itertools.chain([wanted], others):
            if not os.path.lexists(path):
                save(path.parent, {path.name: picture})
            if path.is_file() and path.read_bytes() == picture:
                break
    except (InputError, OSError):
        return f"The figure could not be saved as {wanted}: give --out a folder."
    return f"The figure is in {path}."


def _say(console: Console, paragraph: str, style: str = "") -> None:
    lines = textwrap.wrap(
        printable(paragraph),
        min(console.width, _WIDTH),
        break_long_words=False,
        break_on_hyphens=False,
    )
    console.print(Text("\n".join(lines), style=style), soft_wrap=True)


def _print_findings(
    console: Console, found: Overview, notes: Sequence[str], tuned: Tuned | None
) -> None:
    _say(console, notes[0], "bold")
    for paragraph in (*story.findings(found), *([] if tuned is None else [_tuning(tuned)])):
        console.print()
        _say(console, paragraph)
    if found.scenario.groups:
        groups = story.by_group(found)
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        table.add_column("group", overflow="fold", max_width=20)
        for heading in groups.columns[1:]:
            table.add_column(heading, justify="right", no_wrap=True)
        for group, *cells in groups.itertuples(index=False):
            table.add_row(Text(printable(group)), *cells)
        console.print()
        console.print(table, width=min(console.width, _WIDTH))
    console.print()
    means = [f"The figures are means over {found.draws} runs."] if found.draws else []
    _say(console, " ".join([*population(found), *means, *notes[1:]]), "dim")
    console.print()


def _print_table(console: Console, found: Overview, tuned: Tuned | None) -> None:
    for arm in found.effects:
        console.print(_table(found, arm))
        console.print()
    _say(console, key(found), "dim")
    if found.slope is not None:
        _say(console, slope_in_words(found.slope))
    if tuned is not None and tuned.improved:
        weights = (
            f"{split_group(path)[1]} x{value:.2g}" for path, value in tuned.parameters.items()
        )
        _say(console, f"The tuned input weights: {', '.join(weights)}.")
    console.print()


def _table(found: Overview, arm: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    table.add_column(ARMS[arm], overflow="fold", max_width=16)
    table.add_column(no_wrap=True)
    for heading in "biased", "fair", "effect ", *(["shuffled"] if found.shuffles else []):
        table.add_column(heading, justify="right", no_wrap=True)
    for group, label, cells in rows(found, arm):
        table.add_row(Text(printable(group), "bold"), label, *cells)
    return table


def _tuning(tuned: Tuned) -> str:
    if not tuned.improved:
        return "Tuning the policy for fairness found nothing better within its limits."
    before, after = tuned.before, tuned.after
    return (
        "Tuned for fairness, the policy narrows the gap between the groups' waiting times from "
        f"{before['waiting_gap']:.2f} to {after['waiting_gap']:.2f} steps. It then costs "
        f"{figure(after['cost'])}, and no group waits longer."
    )
