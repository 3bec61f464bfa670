"""The overview that `epijax run`, `demo` and `report` share."""

from collections.abc import Sequence
from pathlib import Path

import typer

from epijax.cli import common
from epijax.io import results
from epijax.io.study import Study
from epijax.report import plots
from epijax.report.screen import print_overview
from epijax.studies.overview import Overview, overview
from epijax.studies.tuning.tune import Tuned

FILES = ("people.csv", "summary.json", "adoption.png")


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
    notes: Sequence[str],
    *,
    out: Path | None,
    as_json: bool,
    tuned: Tuned | None = None,
) -> None:
    """Run the study, save its results if asked, and only then print."""
    found = overview_of(study)
    summary = results.summary_json(study, found, tuned)
    if out is not None:
        picture = plots.png(plots.adoption_by_group(found, notes[0]))
        contents = results.people_csv(found).encode(), summary.encode(), picture
        common.save(out, dict(zip(FILES, contents, strict=True)))
    if as_json:
        typer.echo(summary, nl=False)
    else:
        print_overview(common.console(), found, notes, tuned)
