"""The figures that are reported for a choice, all from runs of the user's model."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from epijax.engine.estimate import Estimate
from epijax.model.policies import Schedule
from epijax.model.scenario import names_of
from epijax.planning import responses
from epijax.planning.choices import Choice
from epijax.planning.evaluation import enough_draws, outcome, rates_in
from epijax.planning.goal import Goal
from epijax.planning.models import Model
from epijax.planning.problem import Problem
from epijax.planning.result import Plan
from epijax.planning.samples import Sample, sample_at
from epijax.planning.uncertainty import Uncertainty

_USUAL_NOISES = (0.01, 0.02, 0.05)
_WORST_TENTH = Uncertainty(tail=0.1)


def describe(
    problem: Problem, model: Model, choice: Choice, method: str, rivals: Mapping[str, Choice]
) -> Plan:
    """Run a choice and its rivals, with the thresholds as given and on common fresh draws."""
    goal = problem.goal
    keys = model.draws.take(enough_draws(problem.scenario))
    sample = sample_at(model, keys)
    choices = {"plan": choice, **rivals}
    drawn = {name: rates_in(sample, problem, rival) for name, rival in choices.items()}

    rates = {}
    rows = {}
    plan_welfare = model.uncertainty.in_tail(goal.welfare(drawn["plan"]))
    for name, rival in choices.items():
        if model.setup.is_random:  # which has no thresholds as given
            rates[name] = drawn[name]
            paid = rival.inputs
        else:
            as_given = outcome(problem, model, rival)
            rates[name] = as_given.rates[None]
            paid = as_given.paid
        row = {"spend": float((paid * problem.money.price[None]).sum())}
        row |= adoption_figures(goal, rates[name])
        if problem.has_target:
            row["meets_target"] = bool(goal.is_met(rates[name].mean(axis=0)))
        welfare = model.uncertainty.in_tail(goal.welfare(drawn[name]))
        rows[name] = row | {"noisy_welfare": float(welfare.mean())} | lead(plan_welfare, welfare)

    labels = names_of(problem.scenario)
    marked = [labels[person] for person in np.flatnonzero(choice.marks).tolist()]
    mean_rates = rates["plan"].mean(axis=0)
    by_response = None
    if responses.is_in_doubt(model.setup, choice.inputs):
        by_response = _by_response(problem, sample, choice, drawn["plan"])
    return Plan(
        table=_payments(problem, choice),
        policy=Schedule(choice.inputs),
        scenario=problem.marked(choice.marks),
        steps=problem.steps,
        seeds=marked if problem.lever == "seeds" else [],
        repaired=marked if problem.lever == "repairs" else [],
        spend=rows["plan"]["spend"],
        adoption=float(mean_rates[-1]),
        group_adoption=goal.by_group(mean_rates),
        welfare=rows["plan"]["welfare"],
        noisy_welfare=rows["plan"]["noisy_welfare"],
        method=method,
        proven=False,
        saving=None,
        comparison=by_method(rows),
        under_error=_under_error(problem, model, choice, keys, drawn["plan"]),
        by_response=by_response,
        uncertainty=model.uncertainty,
        price=np.array(problem.money.price),
        model_name=model.name,
    )


def adoption_figures(goal: Goal, rates: np.ndarray) -> dict[str, float]:
    """Means over (draws, rows) rates."""
    groups = rates[:, :-1] if goal.groups else rates
    return {
        "welfare": float(goal.welfare(rates).mean()),
        "adoption": float(rates[:, -1].mean()),
        "worst_adoption": float(groups.min(axis=1).mean()),
        "adoption_gap": float(np.ptp(groups, axis=1).mean()),
    }


def lead(welfare: np.ndarray, rival_welfare: np.ndarray) -> dict[str, float]:
    """How far one choice is ahead of another on the same (draws,), with the paired error."""
    estimate = Estimate.of(welfare - rival_welfare)
    return {"lead": float(estimate.mean), "lead_error": float(estimate.standard_error)}


def by_method(rows: Mapping[str, Mapping[str, float]]) -> pd.DataFrame:
    """The table that compares a choice with its rivals."""
    return pd.DataFrame.from_dict(dict(rows), orient="index").rename_axis("method")


def _payments(problem: Problem, choice: Choice) -> pd.DataFrame:
    labels = names_of(problem.scenario)
    steps, people = np.nonzero(choice.inputs)
    return pd.DataFrame(
        {
            "person": pd.Series([labels[person] for person in people.tolist()], dtype=object),
            "step": steps,
            "amount": choice.inputs[steps, people] * problem.money.price[people],
        }
    )


def _by_response(
    problem: Problem, sample: Sample, choice: Choice, usual_rates: np.ndarray
) -> pd.DataFrame:
    """The gain over no payments if people respond so many times as strongly as the fit says."""
    welfare = problem.goal.welfare

    def gains_at(response: float) -> np.ndarray:
        scaled, inputs = responses.at_response(sample, choice.inputs, response)
        scaled_choice = choice._replace(inputs=inputs)
        rates = usual_rates if response == 1 else rates_in(scaled, problem, scaled_choice)
        return welfare(rates) - welfare(unpaid)

    unpaid = rates_in(sample, problem, choice._replace(inputs=0 * choice.inputs))
    return responses.gain_table(gains_at)


def _under_error(
    problem: Problem, model: Model, choice: Choice, keys: np.ndarray, usual_rates: np.ndarray
) -> pd.DataFrame:
    """A row for each of several scales of noise, on the draws that gave `usual_rates`."""
    usual = model.uncertainty.noise
    others = (usual / 2, 2 * usual) if model.setup.is_random else _USUAL_NOISES
    rates = {usual if model.can_have_noise(usual) else np.nan: usual_rates}
    for noise in others:
        if noise != usual and model.can_have_noise(noise):
            rates[noise] = rates_in(sample_at(model.at_noise(noise), keys), problem, choice)
    rows = [_figures_under_error(problem.goal, drawn) for drawn in rates.values()]
    return pd.DataFrame(rows, pd.Index(list(rates), name="noise")).sort_index()


def _figures_under_error(goal: Goal, rates: np.ndarray) -> dict[str, float]:
    welfare = goal.welfare(rates)
    estimate = Estimate.of(welfare)
    row = {
        "welfare": float(estimate.mean),
        "welfare_error": float(estimate.standard_error),
        "worst_tenth": float(_WORST_TENTH.in_tail(welfare).mean()),
    }
    row |= adoption_figures(goal, rates)
    if goal.target is not None:
        row["chance_of_target"] = float(goal.is_met(rates).mean())
    return row
