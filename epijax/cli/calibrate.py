"""`epijax calibrate`."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, cast

import numpy as np
import typer

from epijax.base.result import sections_of
from epijax.cli import common
from epijax.cli.common import option
from epijax.engine.named_metrics import find_metrics
from epijax.errors import InputError, listing, warn
from epijax.io import output
from epijax.io.columns import Population
from epijax.io.privacy import anonymous
from epijax.io.study import Study
from epijax.io.tables import Table
from epijax.model.scenario import has_prejudice_model
from epijax.report.plot import figure_of, png
from epijax.studies.calibration import calibrate as fitting
from epijax.studies.calibration import files, survey_tables
from epijax.studies.calibration.parameters import LEVELS
from epijax.studies.calibration.sections import effect_section
from epijax.studies.calibration.survey import TakeUp
from epijax.studies.calibration.take_up import publishable
from epijax.study_file import load_study

_FILES = (
    "calibration.json",
    "calibration.private.json",
    "calibration.csv",
    "take_up.csv",
    "calibration.png",
)


def calibrate(
    context: typer.Context,
    study_file: common.StudyFile,
    time: Annotated[
        str | None, option("--time", "COLUMN", "When each person adopted; blank for never.")
    ] = None,
    start: Annotated[
        float | None, option("--start", "TIME", "The seeds' time. By default 0, or the first year.")
    ] = None,
    never: common.Never = None,
    adopted: Annotated[
        str | None, option("--adopted", "COLUMN", "Or only whether they did, as 0 or 1.")
    ] = None,
    curves: Annotated[
        Path | None, option("--curves", "FILE", "With --adopted: take-up by community and step.")
    ] = None,
    curve_columns: Annotated[
        str, option("--curve-columns", "A,B,C", "Its columns. By default community,step,rate.")
    ] = "community,step,rate",
    steps: common.ObservedSteps = None,
    paths: Annotated[
        list[str] | None, option("--fit", "PATH", "By default bias.factor. Repeatable.")
    ] = None,
    dynamics: Annotated[
        list[str] | None,
        option(
            "--dynamics",
            "NAME",
            "As hazard or threshold-by-share. By default the study's, or else the best of four. "
            "Repeatable.",
        ),
    ] = None,
    offers: Annotated[
        str | None, option("--offers", "COLUMN", "What each was offered, to fit the response.")
    ] = None,
    arms: Annotated[
        list[str] | None,
        option("--arm", "LABEL=AMOUNT", "If that column names arms, the offer in one. Repeatable."),
    ] = None,
    covariates: Annotated[
        list[str] | None,
        option("--covariate", "COLUMN", "Or A,B,C with a column per step. Repeatable."),
    ] = None,
    categories: Annotated[
        list[str] | None, option("--category", "COLUMN", "A covariate whose numbers are codes.")
    ] = None,
    community: Annotated[
        str | None, option("--community", "COLUMN", "By default the connected components.")
    ] = None,
    held_out: Annotated[
        list[str] | None, option("--hold-out", "NAME", "Only simulate this community. Repeatable.")
    ] = None,
    fixed: Annotated[
        list[str] | None, option("--fix", "NAME=VALUE", "As in spontaneous=0. Repeatable.")
    ] = None,
    levels: Annotated[
        str, option("--levels", "A,B", "Of steps, communities, covariates and degree; or none.")
    ] = ",".join(LEVELS),
    placebos: Annotated[
        int, option("--placebos", "N", "The most, to test for influence: 0, or 20 or more.")
    ] = 200,
    starts: Annotated[int, option("--starts", "N", "Starting points of the search.")] = 8,
    metrics: Annotated[
        list[str] | None,
        option("--metric", "NAME", "For the effect of bias. By default adoption. Repeatable."),
    ] = None,
    with_policy: Annotated[
        bool, typer.Option("--with-policy", help="Give that effect under the study's policy.")
    ] = False,
    resamples: Annotated[
        int, option("--resamples", "N", "The number of refits behind the effect's interval.")
    ] = 200,
    data: common.Data = None,
    assignments: common.Set = None,
    out: common.Out = None,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Fit the bias to observed adoption, and say what it changed."""
    with common.plain_messages():
        _check_flags(time, adopted, curves, community, held_out, resamples)
        if never is not None and not time:
            raise InputError("--never is a code among times. Give it with --time.")
        common.check_out(out, _FILES, overwrite)
        study = load_study(study_file, data=data, overrides=common.parse_overrides(assignments))
        scenario, population = study.scenario, cast(Population, study.people)
        people = population.nodes("--time" if time else "--adopted")
        if with_policy and study.policy is None:
            raise InputError("--with-policy needs a policy. Add --set policy.kind=lqr.")
        policy = study.policy if with_policy else None
        metrics = metrics or ["adoption", *["cost"] * with_policy]
        find_metrics(scenario, metrics)  # before the long part
        labels = None if community is None else people.ids(community, "--community")
        observed: Any = time and survey_tables.read_times(people, time, never)
        if adopted:
            rates = curves and _curves(study, curves, curve_columns, labels)
            observed = TakeUp(population.select("--adopted", adopted).members, curves=rates)
        options: dict[str, Any] = {
            "paths": paths or ["bias.factor"] * has_prejudice_model(scenario),
            "dynamics": dynamics or None,
            "steps": steps,
            "start": start,
            "held_out": held_out or [],
            "fixed": common.named_numbers("--fix", fixed, "spontaneous=0"),
            "starts": starts,
            "levels": [] if levels == "none" else [name.strip() for name in levels.split(",")],
            "placebos": placebos,
            "resamples": resamples,
        }
        shared = {"random_seed": study.settings["random_seed"], "progress": common.shows_progress()}
        known = survey_tables.read_covariates(people, covariates or [], categories or [])
        try:
            found = fitting.calibrate(
                scenario,
                observed,
                covariates=known,
                communities=labels,
                offers=_inputs_offered(study, people, offers, arms),
                **options,
                **shared,
            )
        except InputError as error:
            message = in_flags(str(error), f"{people.name}, column {time!r}")
            if time and re.search("correct the seeds|Make them a seed", message):
                message += _how_to_seed(time, np.nanmin(observed))
            raise InputError(message) from None
        found, effect = replace(found, _command=common.command_line(context)), None
        if options["paths"]:
            effect = found.effect_of_bias(metrics, policy=policy, resamples=resamples, **shared)

        options |= {"time": time, "adopted": adopted, "curves": curves and curves.name}
        options |= {"covariates": covariates, "categories": categories, "community": community}
        options |= {"with_policy": with_policy, "never": never, "offers": offers, "arms": arms}
        extras = {"effect": effect, "options": options}
        if out is not None:
            texts = (
                *files.as_texts(found, study, **extras),
                output.as_csv(output.with_index(found.table)),
                output.as_csv(publishable(found.take_up)),
            )
            contents = *(text.encode() for text in texts), png(figure_of(found))
            common.save(out, dict(zip(_FILES, contents, strict=True)))
        summary = output.as_json(files.summary_of(found) | extras, anonymous(study))
        sections = sections_of(found)
        if effect is not None:
            sections.append(effect_section(found, effect, has_policy=with_policy))
        common.show(study, study_file, summary if as_json else sections)


def _check_flags(
    time: str | None,
    adopted: str | None,
    curves: Path | None,
    community: str | None,
    held_out: list[str] | None,
    resamples: int,
) -> None:
    if bool(time) == bool(adopted):
        raise InputError("Give either --time, a column of adoption times, or --adopted, a 0/1 one.")
    if curves and time:
        raise InputError("--time already holds the curves. Leave out --curves.")
    if (curves or held_out) and not community:
        raise InputError("--curves and --hold-out name communities. Add --community.")
    if resamples < 0:
        raise InputError(f"--resamples is {resamples}. Give 0 or more.")


def _inputs_offered(
    study: Study, people: Table, column: str | None, arms: list[str] | None
) -> np.ndarray | None:
    """The table holds money, which the study's price turns into input."""
    if column is None:
        if arms:
            raise InputError("--arm gives an arm's amount. Name the column of arms in --offers.")
        return None
    amounts = common.named_numbers("--arm", arms, "voucher=5")
    money = survey_tables.read_offers(people, column, amounts)
    return money / np.asarray(study.money.get("price", 1.0))


def _curves(study: Study, path: Path, columns: str, labels: Any) -> dict[str, dict[int, float]]:
    if len(names := [name.strip() for name in columns.split(",")]) != 3:
        raise InputError(f"--curve-columns {columns} is not three names, as community,step,rate.")
    curves = survey_tables.read_curves(path, names)
    studied = set(labels)
    if study.left_out and (others := [name for name in curves if name not in studied]):
        warn(f"Left out the curves of {listing(others)}, where nobody is studied.")
        return {name: curve for name, curve in curves.items() if name in studied}
    return curves


def _how_to_seed(column: str, earliest: float) -> str:
    selector = f'{{ column = {json.dumps(column)}, max = {earliest:g}, missing = "outside" }}'
    assignment = shlex.quote(f"people.seeds={selector}")
    return f" To seed the earliest adopters, add --set {assignment} --start {earliest:g}"


def in_flags(message: str, times: str) -> str:
    """A message about the arguments of `calibrate` or `describe`, in the command's words."""
    message = message.replace("adoption_step", times).replace("give NaN", "leave it blank")
    message = re.sub(r"\b(start|steps)=", r"--\1 ", message).replace("held_out", "--hold-out")
    message = re.sub(r"^dynamics\b|(?<=in )dynamics\b", "--dynamics", message)
    message = re.sub(r"covariates\[(.*?)\]", r"--covariate \1", message).replace(
        "as communities", "as --community"
    )
    return re.sub(r"\b(Raise|give) (steps|never)", r"\1 --\2", message)
