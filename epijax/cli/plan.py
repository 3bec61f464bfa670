"""`epijax plan`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, NamedTuple, cast

import typer

from epijax.base.result import Result, sections_of
from epijax.cli import common
from epijax.cli.common import Fitted, load_fitted, option
from epijax.errors import InputError, warn
from epijax.io.columns import Population
from epijax.io.study import Study
from epijax.model.noise import Sampled
from epijax.model.scenario import Scenario
from epijax.model.setup import make_setup
from epijax.planning import plan as planners
from epijax.planning.belief import nearest_assumable
from epijax.planning.files import load_plan
from epijax.planning.mpc import MPC
from epijax.planning.offers import flat_offers
from epijax.planning.rounds import Round, next_round
from epijax.planning.summaries import summary_and_table
from epijax.planning.ties import choose_ties
from epijax.planning.trade_off import trade_off
from epijax.planning.uncertainty import Uncertainty
from epijax.studies.calibration.files import has_draws
from epijax.studies.calibration.result import Calibration


def _round(
    scenario: Scenario,
    *,
    budget: float,
    step: int,
    steps: int,
    observed: str | None = None,
    paid: list[str] | None = None,
    objective: str | float = "maximin",
    price: Any = 1.0,
    person_cap: Any = None,
    step_cap: Any = None,
    spend_gap: float | None = None,
    robust: Uncertainty | None = None,
    effort: float = 1.0,
    random_seed: int = 0,
    progress: bool = True,
) -> Round:
    """`next_round`, with the arguments of its `MPC` as a planner takes them."""
    robust = robust or Uncertainty()
    if robust.factor is not None or robust.tail < 1:
        raise InputError(
            "--step plans for the mean under a known bias. Leave out --factor and --tail."
        )
    policy = MPC(
        budget,
        objective=objective,
        rule=robust.rule or Sampled(robust.noise),
        price=price,
        person_cap=person_cap,
        step_cap=step_cap,
        spend_gap=spend_gap,
        effort=effort,
        random_seed=random_seed,
    )
    return next_round(
        scenario, policy, step=step, steps=steps, observed=observed, paid=paid, progress=progress
    )


def controller_settings(study: Study) -> dict[str, Any]:
    """Those of the study's MPC, if it has one. They hold unless a flag says otherwise."""
    policy = study.policy
    if not isinstance(policy, MPC):
        return {}
    amounts = _given({"budget": policy.budget, "spend_gap": policy.spend_gap})
    # Through text, so that 0.9 in float32 is recorded as 0.9.
    settings = {name: float(str(amount)) for name, amount in amounts.items()}
    return settings | {"objective": policy.objective, "effort": policy.effort}


class _Job(NamedTuple):
    """One of the things that the command can do."""

    name: str  # its flag, for messages
    function: Callable[..., Result]
    file_stem: str

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        return signature(self.function).parameters


_PAYMENTS = _Job("a plan of payments", planners.plan, file_stem="plan")
_SEEDS = _Job("--seeds", planners.choose_seeds, file_stem="plan")
_REPAIRS = _Job("--repairs", planners.choose_repairs, file_stem="plan")
_REPLAY = _Job("--replay", load_plan, file_stem="plan")
_OFFERS = _Job("--offers", flat_offers, file_stem="offers")
_TRADE_OFF = _Job("--trade-off", trade_off, file_stem="trade_off")
_TIES = _Job("--ties", choose_ties, file_stem="ties")
_ROUND = _Job("--step", _round, file_stem="round")


def plan(
    study_file: common.StudyFile,
    budgets: Annotated[
        list[float] | None, option("--budget", "MONEY", "The most to spend.")
    ] = None,
    targets: Annotated[
        list[str] | None,
        option("--target", "RATE", "Or the adoption that every group must reach; or GROUP=RATE."),
    ] = None,
    objective: common.Objective = None,
    price: Annotated[float | None, option("--price", "MONEY", "Per unit of input.")] = None,
    person_cap: Annotated[float | None, option("--person-cap", "MONEY", "For one person.")] = None,
    step_cap: Annotated[float | None, option("--step-cap", "MONEY", "For one step.")] = None,
    robust: Annotated[
        bool, typer.Option("--robust", help="Plan for uncertain thresholds.")
    ] = False,
    noise: Annotated[
        float | None, option("--noise", "SCALE", "Their error; implies --robust. Default 0.05.")
    ] = None,
    factor: Annotated[
        str | None, option("--factor", "LOW:HIGH", "Draw the bias factors; implies --robust.")
    ] = None,
    tail: Annotated[
        float | None,
        option("--tail", "PART", "Guard the worst part of the draws; implies --robust."),
    ] = None,
    seeds: Annotated[int | None, option("--seeds", "K", "Choose K more seeds instead.")] = None,
    community: Annotated[
        str | None, option("--community", "COLUMN", "With --seeds: choose K in each community.")
    ] = None,
    repairs: Annotated[
        int | None, option("--repairs", "K", "Choose K speakers to be believed as they deserve.")
    ] = None,
    ties: Annotated[int | None, option("--ties", "K", "Choose K introductions instead.")] = None,
    candidates: Annotated[
        Path | None,
        option("--candidates", "CSV", "The speaker and listener of each possible introduction."),
    ] = None,
    step: Annotated[
        int | None, option("--step", "T", "Give only this round's payments, from what was seen.")
    ] = None,
    observed: Annotated[
        Path | None, option("--observed", "CSV", "The person and step of each adoption so far.")
    ] = None,
    paid: Annotated[
        list[Path] | None,
        option("--paid", "CSV", "The person, step and amount of earlier payments."),
    ] = None,
    spend_gap: common.SpendGap = None,
    flat: Annotated[bool, typer.Option("--offers", help="One flat offer per category.")] = False,
    risk: Annotated[
        float | None, option("--risk", "CHANCE", "That flat offers overspend. Default 0.05.")
    ] = None,
    fronts: Annotated[
        bool, typer.Option("--trade-off", help="Compare objectives at each --budget given.")
    ] = False,
    replay: Annotated[Path | None, option("--replay", "CSV", "Run a saved plan.")] = None,
    method: Annotated[
        str | None,
        option("--method", "NAME", "auto, search, descent, optimum, equal, degree, lqr or greedy."),
    ] = None,
    effort: Annotated[float | None, option("--effort", "TIMES", "Scales the search.")] = None,
    fitted: Fitted = None,
    data: common.Data = None,
    assignments: common.Set = None,
    out: common.Out = None,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Find whom to pay, how much and when, within a budget or for a target."""
    with common.plain_messages():
        if (observed or paid) and step is None:
            raise InputError("--observed and --paid need --step, the step of the round to plan.")
        if community and seeds is None:
            raise InputError("--community shares out seeds. Add --seeds, the number in each.")
        job = _one_job(
            {
                _SEEDS: seeds,
                _REPAIRS: repairs,
                _REPLAY: replay,
                _OFFERS: flat or None,
                _TRADE_OFF: fronts or None,
                _TIES: ties,
                _ROUND: step,
            }
        )
        common.check_out(out, common.file_names(job.file_stem), overwrite)
        if fitted and noise is not None:
            raise InputError("--fitted has a noise of its own. Leave out --noise.")

        money = _given({"price": price, "person_cap": person_cap, "step_cap": step_cap})
        flags = {
            "count": next((count for count in (seeds, repairs, ties) if count is not None), None),
            "candidates": candidates and str(candidates),
            "step": step,
            "observed": observed and str(observed),
            "paid": [*map(str, paid)] if paid else None,
            "spend_gap": spend_gap,
            "path": replay and str(replay),
            "budgets" if fronts else "budget": budgets if fronts else _one_budget(budgets),
            "target": _target(targets),
            "objectives" if fronts else "objective": objective and common.number_or_text(objective),
            "robust": _uncertainty(robust or bool(fitted), noise, factor, tail),
            "risk": risk,
            "method": method,
            "effort": effort,
        }
        options = _given(flags)

        overrides = common.parse_overrides(assignments)
        overrides |= {f"plan.{name}": value for name, value in money.items()}
        study, fit = load_fitted(study_file, data, overrides, fitted)
        if job is _ROUND:
            stated = study.policy.model if isinstance(study.policy, MPC) else study.scenario.rule
            options = controller_settings(study) | options
            if stated is not None:
                options["robust"] = _uncertainty(
                    True, nearest_assumable(stated, noise), factor, tail
                )
        elif noise is not None and make_setup(study.scenario).is_random:
            scenario = study.scenario.replace(rule=common.with_noise(study, noise))
            study = replace(study, scenario=scenario)
        _check_options(job, options | money)
        if fit is not None:
            # As `robust`, so that the summary records the fit among the options.
            model = fit.rule if job is _ROUND else fitted_model(fit)
            options["robust"] = _uncertainty(True, model, factor, tail)
        arguments = options | _study_arguments(job, study)
        if community:
            people = cast(Population, study.people).nodes("--community")
            arguments["communities"] = people.ids(community, "--community")
            options["community"] = community
        result = job.function(**arguments)

        texts = summary_and_table(study, options, result)
        common.save_decision(out, job.file_stem, texts, result)
        common.show(study, study_file, texts[0] if as_json else sections_of(result))


def fitted_model(fit: Calibration) -> Calibration | Sampled:
    """The fit; or only its rule if its file holds no draws, which would be slow to make."""
    return fit if has_draws(fit) else fit.rule


def _one_job(flags: dict[_Job, Any]) -> _Job:
    """From the value of each job's flag."""
    asked = [job for job, value in flags.items() if value is not None]
    if len(asked) > 1:
        raise InputError(
            f"{asked[0].name} and {asked[1].name} are separate jobs. Give one of them."
        )
    return asked[0] if asked else _PAYMENTS


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _check_options(job: _Job, options: dict[str, Any]) -> None:
    """Refuse what a job would ignore, and ask for what it lacks."""
    for name in options:
        if name not in job.parameters:
            flag = "--" + name.replace("_", "-")
            raise InputError(f"{job.name.capitalize()} takes no {flag}. Leave it out.")
    for name in "budget", "budgets":
        is_required = name in job.parameters and job.parameters[name].default is Parameter.empty
        if is_required and name not in options:
            raise InputError(f"{job.name} needs --budget. Give the most to spend.")
    if job is _PAYMENTS and ("budget" in options) == ("target" in options):
        raise InputError("Give either --budget, the most to spend, or --target, such as 0.8.")


def _study_arguments(job: _Job, study: Study) -> dict[str, Any]:
    """Those of a job's arguments that come from the study file."""
    unheeded = [f"plan.{name}" for name in study.money if name not in job.parameters]
    if unheeded and job in (_OFFERS, _REPAIRS):
        warn(f"{job.name} has no caps, so it may pay more than {' or '.join(unheeded)}.")
    arguments = study.money | {
        "scenario": study.scenario,
        "categories": study.categories,
        "steps": study.steps,
        "random_seed": study.settings["random_seed"],
        "progress": common.shows_progress(),
    }
    return {name: value for name, value in arguments.items() if name in job.parameters}


def _one_budget(budgets: list[float] | None) -> float | None:
    if budgets and len(budgets) > 1:
        raise InputError("--budget is given more than once. Give one, or add --trade-off.")
    return budgets[0] if budgets else None


def _target(texts: list[str] | None) -> Any:
    if texts and len(texts) == 1 and "=" not in texts[0]:
        return common.number_or_text(texts[0])
    return common.named_numbers("--target", texts, "women=0.8") or None


def _uncertainty(
    robust: bool, noise: Any, factor: str | None, tail: float | None
) -> Uncertainty | None:
    """What the flags ask for. `noise` may also be a rule or a fit."""
    ends = None if factor is None else [common.number_or_text(end) for end in factor.split(":")]
    fields = _given({"noise": noise, "factor": ends, "tail": tail})
    return Uncertainty(**fields) if robust or fields else None
