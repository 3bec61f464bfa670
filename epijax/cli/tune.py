"""`epijax tune`."""

import re
from typing import Annotated, Any

import numpy as np
import typer

from epijax.base.checks import one_number, whole_number
from epijax.base.result import sections_of
from epijax.cli import common
from epijax.cli.common import option
from epijax.engine.replicates import RESISTIVITY, Replicates
from epijax.errors import InputError
from epijax.model.parameters import get_parameter, set_parameters, split_group
from epijax.model.scenario import Scenario, occupied_groups
from epijax.model.setup import make_setup
from epijax.studies.tuning.files import front_summary_and_table, summary_and_table
from epijax.studies.tuning.front import pareto_front
from epijax.studies.tuning.tune import tune as tune_parameters

_WEIGHT = "policy.input_weight"


def tune(
    study_file: common.StudyFile,
    paths: Annotated[
        list[str] | None,
        option("--path", "PATH", "Tune this. By default each group's input weight. Repeatable."),
    ] = None,
    per_person: Annotated[
        bool, typer.Option("--per-person", help="Give each person their own policy weights.")
    ] = False,
    objective: Annotated[
        str | None,
        option("--objective", "NAME", "fair (the default), a metric to lower, or 'max METRIC'."),
    ] = None,
    front: Annotated[
        str | None,
        option("--front", "METRICS", "Find the trade-off between these, as cost,waiting_gap."),
    ] = None,
    beside_fair: Annotated[
        bool, typer.Option("--beside-fair", help="Add the front of the network without bias.")
    ] = False,
    at_most: Annotated[
        list[str] | None, option("--at-most", "METRIC=VALUE", "A constraint. Repeatable.")
    ] = None,
    at_least: Annotated[
        list[str] | None, option("--at-least", "METRIC=VALUE", "A constraint. Repeatable.")
    ] = None,
    draws: Annotated[
        int | None,
        option("--draws", "N", "Tune on N draws of the thresholds, and report on 4 N others."),
    ] = None,
    noise: Annotated[
        float | None, option("--noise", "SCALE", "Of those draws. Default 0.05.")
    ] = None,
    starts: Annotated[
        int | None, option("--starts", "N", "Searches side by side. By default up to 16.")
    ] = None,
    iterations: Annotated[
        int | None, option("--iterations", "N", "Of each search. Default 150, or 18 for a front.")
    ] = None,
    fitted: common.Fitted = None,
    data: common.Data = None,
    assignments: common.Set = None,
    out: common.Out = None,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Tune the controller, or any parameter, for fairness, another objective or a trade-off."""
    with common.plain_messages():
        if noise is not None and draws is None:
            raise InputError("--noise concerns drawn thresholds. Add --draws, such as --draws 16.")
        if front is None and beside_fair:
            raise InputError("--beside-fair concerns a front. Add --front cost,waiting_gap.")
        if front is not None and (per_person or objective or starts):
            raise InputError(
                "--front takes no --objective, --per-person or --starts. Leave it out."
            )
        stem = "tune" if front is None else "front"
        lows = common.named_numbers("--at-least", at_least, "adoption=0.9")
        highs = common.named_numbers("--at-most", at_most, "cost=30")
        common.check_out(out, common.file_names(stem), overwrite)
        overrides = common.parse_overrides(assignments)
        study, fit = common.load_fitted(study_file, data, overrides, fitted)
        scenario, policy, seed = study.scenario, study.policy, study.settings["random_seed"]
        if policy is None and not paths:
            raise InputError(
                "The study has no policy to tune. Add --set policy.kind=lqr, or --path."
            )
        if per_person:
            paths = paths or [_WEIGHT]
            policy = _per_person(scenario, policy, paths)
        options: dict[str, Any] = {
            "paths": paths or [f"{_WEIGHT}[{group}]" for group in occupied_groups(scenario)],
            "constraints": {name: (lows.get(name), highs.get(name)) for name in lows | highs},
        }
        if front is None:
            options |= {"objective": objective or "fair", "starts": starts}
        else:
            options |= {"objectives": _metrics_in(front), "fair": beside_fair}
        if iterations is not None:
            options["iterations"] = iterations
        batch: Any = fit or scenario
        held_out = None
        if draws is not None:
            make_setup(scenario).check_has_thresholds("--draws")
            noise = one_number("--noise", 0.05 if noise is None else noise)
            count = 5 * whole_number("--draws", draws, 1)
            drawn = _drawn(scenario, Replicates(count, noise=noise, random_seed=seed))
            batch, held_out = drawn[:draws], drawn[draws:]
        search: Any = tune_parameters if front is None else pareto_front
        found = search(
            batch,
            **options,
            held_out=held_out,
            policy=policy,
            rule=None if fit is None else fit.rule,
            steps=study.steps,
            random_seed=seed,
            progress=common.shows_progress(),
        )
        options |= {"per_person": per_person, "draws": draws, "noise": noise}
        texts = (summary_and_table if front is None else front_summary_and_table)(
            study, options, found
        )
        common.save_decision(out, stem, texts, found)
        common.show(study, study_file, texts[0] if as_json else sections_of(found))


def _metrics_in(text: str) -> list[str]:
    """Split at the commas, but for those in a group's name."""
    return [name.strip() for name in re.split(r",(?![^\[]*\])", text)]


def _per_person(scenario: Scenario, policy: Any, paths: list[str]) -> Any:
    own = [path for path in paths if path.startswith("policy.") and split_group(path)[1] is None]
    if not own:
        raise InputError(f"--per-person needs a path of the policy without a group, as {_WEIGHT}.")
    everyone = np.ones(scenario.people)
    values = {path: everyone * get_parameter(scenario, path, policy=policy) for path in own}
    return set_parameters(scenario, values, policy=policy)[1]


def _drawn(scenario: Scenario, replicates: Replicates) -> list[Scenario]:
    highest = make_setup(scenario).resistivity_range.high
    drawn = replicates.draw(scenario, np.arange(replicates.count), highest)
    rows = np.transpose(drawn[RESISTIVITY])
    return [scenario.replace(resistivity=row) for row in rows]
