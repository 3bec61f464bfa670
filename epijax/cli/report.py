"""`epijax report`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
import xarray as xr

from epijax.base.text import headcount
from epijax.cli import common
from epijax.cli.common import option
from epijax.cli.plan import fitted_model
from epijax.cli.repeating import how_to_repeat
from epijax.cli.run import overview_of
from epijax.errors import InputWarning, warn
from epijax.io import output
from epijax.io.privacy import anonymous, texts_in, without_quotations
from epijax.io.study import Study
from epijax.model.bias import in_group_order, moving_factors
from epijax.model.scenario import has_prejudice_model, names_of, occupied_groups
from epijax.model.setup import make_setup
from epijax.planning.plan import plan
from epijax.planning.result import Plan
from epijax.report.page import render
from epijax.report.results import possible_files, render_results
from epijax.studies.calibration.files import has_draws
from epijax.studies.calibration.result import Calibration
from epijax.studies.effect.overview import DRAWS
from epijax.studies.sweeps.sweep import sweep

_FACTORS = np.linspace(0.1, 1, 19).round(2)


def report(
    context: typer.Context,
    study_file: common.StudyFile,
    out: Annotated[
        Path, option("--out", "FILE", "The page, or its folder. By default report.html.")
    ] = Path("report.html"),
    budget: Annotated[
        float | None, option("--budget", "MONEY", "Add the fairest plan within this budget.")
    ] = None,
    fitted: common.Fitted = None,
    data: common.Data = None,
    assignments: common.Set = None,
    overwrite: common.Overwrite = False,
) -> None:
    """Write one HTML page with the findings, figures, caveats and settings.

    With --fitted it is a results section, beside which go its tables and figures as files. The page
    names nobody. Whom a plan pays is in a file beside it, which only you can read.
    """
    with common.plain_messages():
        out = out if out.suffix.lower() in (".html", ".htm") else out / "report.html"
        payments_file = f"{out.stem}_payments.private.csv"
        beside_the_page = [*possible_files(out.stem)] if fitted else []
        beside_the_page += [] if budget is None else [payments_file]
        common.check_out(out.parent, [out.name, *beside_the_page], overwrite)
        folder = f"{data or study_file.parent}/"
        overrides = common.parse_overrides(assignments)
        with _noted(folder) as reading_notes:
            study, fit = common.load_fitted(study_file, data, overrides, fitted)
        # The page lists the fit's cautions itself.
        about_the_fit = f"{fitted} has".replace(folder, "")
        reading_notes = [note for note in reading_notes if not note.startswith(about_the_fit)]
        repeat = how_to_repeat(context, study, study_file, fit)
        title = (
            study.settings.get("title")
            or f"Credibility and adoption among {headcount(study.scenario.people)}"
        )
        files: dict[str, bytes] = {}
        if fit is None:
            with _noted(folder) as notes:
                overview = overview_of(study)
                by_factor = _by_factor(study)
                best_plan = _plan(study, budget, None)
            if study.left_out:
                notes.append(f"people.where leaves out {study.left_out:,} people and their ties.")
            notes = _public(reading_notes + notes, study)
            page = render(overview, by_factor, best_plan, title=title, notes=notes, repeat=repeat)
        else:
            with _noted(folder) as doubts:
                effects = _effects(study, fit)
            with _noted(folder) as notes:
                best_plan = _plan(study, budget, fit)
            page, files = render_results(
                fit,
                effects,
                best_plan,
                title=title,
                stem=out.stem,
                steps=study.steps,
                left_out=study.left_out,
                doubts=doubts,
                warnings=_public(reading_notes + notes, study),
                repeat=repeat,
            )
        if best_plan is not None:
            files[payments_file] = output.as_csv(best_plan.table).encode()
        common.save(out.parent, {out.name: page.encode()} | files)


@contextmanager
def _noted(folder: str) -> Iterator[list[str]]:
    """The warnings, which are also passed on. A page is too, so they name no folder."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InputWarning)
        yield notes
    for note in dict.fromkeys(str(warning.message) for warning in caught):
        warn(note)
        notes.append(note if folder == "./" else note.replace(folder, ""))


def _public(notes: list[str], study: Study) -> list[str]:
    """Warnings without the ids and the cells that they quote."""
    names = {*texts_in(anonymous(study).settings), *study.scenario.relations}
    names -= set(names_of(study.scenario))
    return [without_quotations(note, names) for note in notes]


def _effects(study: Study, fit: Calibration) -> dict[str, pd.DataFrame]:
    if not has_prejudice_model(fit.scenario):
        return {}
    groups = occupied_groups(fit.scenario)
    by_group = [f"{metric}[{name}]" for metric in ("adoption", "voice") for name in groups]
    effect = partial(
        fit.effect_of_bias,
        steps=study.steps,
        resamples=fit.resamples if fit.method == "likelihood" or has_draws(fit) else 0,
        random_seed=study.settings["random_seed"],
        progress=common.shows_progress(),
    )
    effects = {"effect": effect(["adoption", *by_group])}
    if study.policy is not None:
        effects["policy_effect"] = effect(["cost", "waiting_gap"], policy=study.policy)
    return effects


def _by_factor(study: Study) -> xr.Dataset | None:
    """The headline under other factors. Groups that are only reported on keep theirs."""
    scenario = study.scenario
    if not has_prejudice_model(scenario):
        return None
    moving = moving_factors(np.array(in_group_order(scenario.bias.factor, scenario.groups)))
    is_random = make_setup(scenario).is_random
    metric = "cost" if study.policy else "adoption"
    swept = sweep(
        scenario,
        {"bias.factor": np.where(moving, _FACTORS[:, None], 1)},
        policy=study.policy,
        steps=study.steps,
        metrics=metric,
        runs=DRAWS if is_random else None,
        random_seed=study.settings["random_seed"] if is_random else 0,
        progress=common.shows_progress(),
    )
    return swept[[metric]].assign_coords({"bias.factor": _FACTORS})


def _plan(study: Study, budget: float | None, fit: Calibration | None) -> Plan | None:
    if budget is None:
        return None
    return plan(
        study.scenario,
        budget=budget,
        rule=None if fit is None else fitted_model(fit),
        steps=study.steps,
        random_seed=study.settings["random_seed"],
        progress=common.shows_progress(),
        **study.money,
    )
