"""`epijax compare`."""

from typing import Annotated, Any

import typer

from epijax.base.result import sections_of
from epijax.cli import common
from epijax.cli.common import option
from epijax.cli.plan import controller_settings
from epijax.errors import InputError
from epijax.io.study import Study
from epijax.model.noise import Sampled
from epijax.model.parameters import set_parameters
from epijax.model.setup import make_setup
from epijax.planning.compare import compare as compare_policies
from epijax.planning.files import load_plan
from epijax.planning.mpc import MPC
from epijax.planning.summaries import summary_and_table


def compare(
    context: typer.Context,
    study_file: common.StudyFile,
    budget: Annotated[
        float | None, option("--budget", "MONEY", "The most that a policy may spend.")
    ] = None,
    policies: Annotated[
        list[str] | None,
        option(
            "--policy", "NAME", "lqr, plan, mpc (all by default), study, or a saved plan's file."
        ),
    ] = None,
    objective: common.Objective = None,
    noise: Annotated[
        float | None, option("--noise", "SCALE", "The thresholds' error. Default 0.05.")
    ] = None,
    price: Annotated[float | None, option("--price", "MONEY", "Per unit of input.")] = None,
    spend_gap: common.SpendGap = None,
    assume: Annotated[
        list[str] | None,
        option("--assume", "KEY=VALUE", "What the policies wrongly assume, as in bias.factor=1."),
    ] = None,
    runs: Annotated[int, option("--runs", "N", "Common draws.")] = 64,
    effort: Annotated[float, option("--effort", "TIMES", "Scales the searches.")] = 1.0,
    fitted: common.Fitted = None,
    data: common.Data = None,
    assignments: common.Set = None,
    out: common.Out = None,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Put policies side by side within one budget, on common draws."""
    with common.plain_messages():
        common.check_out(out, common.file_names("comparison"), overwrite)
        if fitted and noise is not None:
            raise InputError("--fitted has a noise of its own. Leave out --noise.")
        overrides = common.parse_overrides(assignments)
        overrides |= {} if price is None else {"plan.price": price}
        study, _ = common.load_fitted(study_file, data, overrides, fitted)
        beliefs = common.parse_overrides(assume, "--assume")

        def policy(name: str) -> Any:
            if name == "study" and study.policy is None:
                raise InputError("The study has no policy. Add --set policy.kind=lqr.")
            if "." in name:
                return load_plan(
                    name, study.scenario, steps=study.steps, price=study.money.get("price")
                )
            return study.policy if name == "study" else name

        source = context.get_parameter_source("effort")
        flags = {
            "budget": budget,
            "objective": objective and common.number_or_text(objective),
            "spend_gap": spend_gap,
            "runs": runs,
            "effort": None if source and source.name == "DEFAULT" else effort,
        }
        options: dict[str, Any] = dict.fromkeys(flags) | {"objective": "maximin", "effort": effort}
        options |= controller_settings(study)
        options |= {name: value for name, value in flags.items() if value is not None}
        if options["budget"] is None:
            raise InputError("compare needs --budget. Give the most that a policy may spend.")
        comparison = compare_policies(
            study.scenario,
            {name: policy(name) for name in policies or ["lqr", "plan", "mpc"]},
            rule=_real_rule(study, noise),
            assumed=set_parameters(study.scenario, beliefs)[0] if beliefs else None,
            steps=study.steps,
            random_seed=study.settings["random_seed"],
            progress=common.shows_progress(),
            **study.money | options,
        )
        texts = summary_and_table(study, options | {"noise": noise, "assume": beliefs}, comparison)
        common.save_decision(out, "comparison", texts, comparison)
        common.show(study, study_file, texts[0] if as_json else sections_of(comparison))


def _real_rule(study: Study, noise: float | None) -> Sampled | None:
    """The study's model with noise on its thresholds; or None, if it is random as it stands."""
    if noise is not None:
        return common.with_noise(study, noise)
    if make_setup(study.scenario).is_random:
        return None
    assumed = study.policy.model if isinstance(study.policy, MPC) else None
    return common.with_noise(study, (assumed or Sampled()).temperature)
