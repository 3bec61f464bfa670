"""`epijax run` and `epijax demo`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from epijax.base.result import fields_of
from epijax.base.text import printable
from epijax.base.threads import in_threads
from epijax.cli import common
from epijax.datasets import electric_cars
from epijax.io.settings import RunSettings, validate
from epijax.io.study import Study
from epijax.model.parameters import set_parameters, split_group
from epijax.model.people import REST
from epijax.model.policies import LQR
from epijax.report.plot import png
from epijax.studies.effect import files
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
_NOTE = "The seeds are drawn from people in two or more groups, which makes bias costly."
FILES = ("people.csv", "summary.json", "adoption.png")


def run(
    study_file: common.StudyFile,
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
        notes = [study.settings.get("title", study_file.name)]
        if study.left_out:
            notes.append(f"people.where leaves out {study.left_out:,} people and their ties.")
        found = overview_of(study)
        if fit is not None and fit.allowed_biases() != []:
            effects = {arm: table.assign(effect=np.nan) for arm, table in found.effects.items()}
            found = replace(found, effects=effects)
            notes.append(
                "The fit does not identify the bias, so no effect is stated, and the fair figures "
                "hold for its estimate alone. The report gives any range that the data allow."
            )
        show_overview(study, found, notes, out=out, as_json=as_json)


def demo(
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
        show_overview(
            study, found, [str(settings.title), _NOTE], out=out, as_json=as_json, tuned=tuned
        )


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


def show_overview(
    study: Study,
    found: Overview,
    notes: Sequence[str],
    *,
    out: Path | None,
    as_json: bool,
    tuned: Tuned | None = None,
) -> None:
    """Save the results if asked, and only then print."""
    tuning = None if tuned is None else fields_of(tuned, "parameters before after")
    summary = files.summary_json(study, found, tuning)
    if out is not None:
        picture = png(adoption_by_group(found, notes[0]))
        contents = files.people_csv(found).encode(), summary.encode(), picture
        common.save(out, dict(zip(FILES, contents, strict=True)))
    if as_json:
        typer.echo(summary, nl=False)
    else:
        print_overview(common.console(), found, notes, tuned)


def print_overview(
    console: Console, found: Overview, notes: Sequence[str], tuned: Tuned | None
) -> None:
    """Print the results below `notes`, the first of which is the title."""

    def say(line: str, style: str = "") -> None:
        console.print(Text(printable(line), style=style))

    say(notes[0], "bold")
    for line in (*notes[1:], *population(found)):
        say(line)
    arms = list(found.effects)
    together = _table(found, arms)
    fits = console.measure(together, options=console.options.update(width=10_000)).maximum
    for table in [together] if fits <= console.width else [_table(found, [arm]) for arm in arms]:
        console.print()
        console.print(table)
    console.print()
    say(key(found), "dim")
    if found.slope is not None:
        say(slope_in_words(found.slope))
    if tuned is not None:
        say(_tuning(tuned))


def _table(found: Overview, arms: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    table.add_column(overflow="fold", max_width=16)
    table.add_column(no_wrap=True)
    for arm in arms:
        table.add_column(f"{ARMS[arm]}\nbiased", justify="right", no_wrap=True)
        for heading in "fair", "effect ", *(["shuffled"] if found.shuffles else []):
            table.add_column(heading, justify="right", no_wrap=True)
    for group, label, cells in rows(found, arms):
        table.add_row(Text(printable(group), "bold"), label, *cells)
    return table


def _tuning(tuned: Tuned) -> str:
    if not tuned.improved:
        return "Tuning for fairness found nothing better within its limits."
    before, after = tuned.before, tuned.after
    weights = ", ".join(
        f"{split_group(path)[1]} x{value:.2g}" for path, value in tuned.parameters.items()
    )
    return (
        f"Tuned for fairness (exact model): waiting gap {before['waiting_gap']:.2f} to "
        f"{after['waiting_gap']:.2f} steps, cost {before['cost']:,.2f} to {after['cost']:,.2f}, "
        f"and no group waits longer. Input weights: {weights}."
    )
