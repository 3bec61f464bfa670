"""A plan with its figures, all from the exact model."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from epijax.base.result import Result, Section
from epijax.base.text import figure, headcount
from epijax.engine.measure import mean_and_error
from epijax.errors import listing
from epijax.io.output import with_index
from epijax.model.noise import inner_noise
from epijax.model.policies import Schedule
from epijax.model.scenario import Scenario, names_of
from epijax.planning.evaluation import enough_draws, outcome, rates_in
from epijax.planning.goal import Goal
from epijax.planning.problem import Choice, Problem
from epijax.planning.uncertainty import Uncertainty, Worlds, changed, draw_worlds

_MOST_PAYMENTS = 8
LEAD = "Lead: how far the first row is ahead under noise, with its paired standard error."
_NOISES = (0.01, 0.02, 0.05)
_WORST_TENTH = Uncertainty(tail=0.1)


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Result):
    """The result of `plan`, `choose_seeds`, `choose_repairs` or `load_plan`. Money is the user's.

    For a random rule, the figures "as given" are means over its draws, and `spend` is all that
    is offered.

    Attributes:
        table: A row per payment: `person`, `step` and `amount`.
        policy: Those payments, for `simulate` with `scenario` and `steps`.
        scenario: The people, after any seeding or repair.
        seeds: The labels of the people chosen as seeds; `repaired` likewise.
        spend: What is paid with the thresholds as given. The table's total is the most it can be.
        adoption: The final rate among all people; `group_adoption` has that of each group.
        welfare: The objective's value; for a target, the lowest adoption of a group that has one.
        noisy_welfare: Its mean, or its tail's mean, over fresh draws of `uncertainty`.
        method: The method that found it.
        proven: Whether the integer solver proved that no plan has more welfare, or meets the
            target for less.
        saving: For `choose_repairs`, how much more the same adoption costs without the repairs.
        comparison: A row for this plan and for each baseline, with the thresholds as given but
            for `noisy_welfare`. `lead` is this plan's
            `noisy_welfare` less the row's, and `lead_error` its paired standard error.
        under_error: This plan on fresh draws at several scales of threshold noise: the mean
            `welfare` with its standard error, that of the `worst_tenth`, and mean adoption.
        uncertainty: What a robust plan was made for; otherwise the default `Uncertainty()`.
        price: (people,) the money per unit of input.
    """

    table: pd.DataFrame
    policy: Schedule
    scenario: Scenario
    steps: int
    seeds: list[Hashable]
    repaired: list[Hashable]
    spend: float
    adoption: float
    group_adoption: dict[str, float]
    welfare: float
    noisy_welfare: float
    method: str
    proven: bool
    saving: float | None
    comparison: pd.DataFrame
    under_error: pd.DataFrame
    uncertainty: Uncertainty
    price: np.ndarray

    @property
    def cautions(self) -> tuple[str, ...]:
        """For a plain plan that noise undoes, and for a missed target."""
        table, found = self.comparison, []
        nothing, noisy = table.loc["none"], self.under_error["welfare"].iloc[-1]
        gain, kept = self.welfare - nothing["welfare"], noisy - nothing["noisy_welfare"]
        if "plain" not in table.index and gain > 0 and kept < gain / 2:
            found.append(
                "FRAGILE: under the largest noise, over half of this plan's gain is lost. Unless "
                "the thresholds are known, make a robust plan."
            )
        if (
            "meets_target" in table
            and "plain" not in table.index
            and not table["meets_target"]["plan"]
        ):
            found.append("The target is NOT MET by this baseline. Leave out the method.")
        return tuple(found)

    def _sections(self) -> list[Section]:
        proof = ", proven optimal" if self.proven else ""
        paid = headcount(self.table["person"].nunique())
        notes = []
        if len(self.table) > _MOST_PAYMENTS:
            notes.append(f"The largest {_MOST_PAYMENTS} of {len(self.table):,} payments are shown.")
        for verb, people in ("Seed", self.seeds), ("Repair the credibility of", self.repaired):
            notes += [f"{verb} {listing(people)}."] if people else []
        if self.saving is not None:
            saved = f"Without the repairs, this adoption costs {figure(self.saving)} more."
            notes.append(saved if self.repaired else "No repair was found that helps.")
        model, basis = "as a mean under the rule", "Means under the rule. Noisy welfare"
        if self.uncertainty.rule is None:
            model, basis = "on the exact model", "Thresholds as given, but for noisy welfare"
        groups = ", ".join(f"{name} {rate:.1%}" for name, rate in self.group_adoption.items())
        notes.append(f"Adoption after {self.steps} steps, {model}: {self.adoption:.1%} ({groups}).")
        largest = self.table.sort_values("amount", ascending=False)[:_MOST_PAYMENTS]
        key = f"{basis}: {in_words(self.uncertainty)}. {LEAD}"
        return [
            Section(f"Spend {figure(self.spend)} on {paid} ({self.method}{proof})", largest, notes),
            Section("Beside the baselines", shown(self.comparison, "worst_adoption"), [key]),
            Section("If the thresholds are off", shown(self.under_error)),
        ]


def in_words(uncertainty: Uncertainty) -> str:
    """What a noisy figure is a mean of."""
    part = "mean" if uncertainty.tail == 1 else f"mean of the worst {uncertainty.tail:.0%}"
    drawn = "of the rule" if uncertainty.rule else f"with threshold noise {uncertainty.noise:.3g}"
    if uncertainty.refits is not None:
        drawn = "of the fitted model and of its parameters"
    if uncertainty.factor is not None:
        drawn += " and bias factors from {:g} to {:g}".format(*uncertainty.factor)
    return f"the {part} over fresh draws {drawn}"


def shown(table: pd.DataFrame, *hidden: str) -> pd.DataFrame:
    """Rates to four decimals; money has no natural scale."""
    rates = [name for name in table if name not in ("budget", "spend", "deadweight")]
    return with_index(table.round(dict.fromkeys(rates, 4)).drop(columns=list(hidden)))


def describe(
    problem: Problem,
    choice: Choice,
    method: str,
    rivals: Mapping[str, Choice],
    uncertainty: Uncertainty | None,
    generator: np.random.Generator,
) -> Plan:
    """Run a choice and its rivals, with the thresholds as given and on common fresh draws."""
    uncertainty = uncertainty or Uncertainty()
    goal, labels, price = problem.goal, names_of(problem.scenario), problem.money.price
    others = _NOISES if uncertainty.rule is None else (uncertainty.noise / 2, 2 * uncertainty.noise)
    has_scale = uncertainty.rule is None or inner_noise(uncertainty.rule)
    noises = sorted({*others, uncertainty.noise}) if has_scale else [np.nan]
    seed = generator.integers(2**63)

    def worlds(noise: float) -> Worlds:
        at_noise = changed(uncertainty, noise=noise)
        return draw_worlds(
            problem.scenario, at_noise, enough_draws(problem), np.random.default_rng(seed)
        )

    usual = worlds(uncertainty.noise)
    comparison = _compare(problem, {"plan": choice, **rivals}, usual, uncertainty)
    errors = [_under_error(goal, rates_in(worlds(noise), problem, choice)) for noise in noises]
    rates, marked = outcome(problem, choice).rates, np.flatnonzero(choice.marks).tolist()
    if uncertainty.rule is not None:
        rates = rates_in(usual, problem, choice).mean(axis=0)
    steps, people = np.nonzero(choice.inputs)
    payments = {
        "person": pd.Series([labels[person] for person in people.tolist()], dtype=object),
        "step": steps,
        "amount": choice.inputs[steps, people] * price[people],
    }
    return Plan(
        table=pd.DataFrame(payments),
        policy=Schedule(choice.inputs),
        scenario=problem.marked(choice.marks),
        steps=problem.steps,
        seeds=[labels[person] for person in marked if problem.lever == "seeds"],
        repaired=[labels[person] for person in marked if problem.lever == "repairs"],
        spend=float(comparison["spend"]["plan"]),
        adoption=float(rates[-1]),
        group_adoption=dict(zip(goal.groups, rates.tolist(), strict=False)),
        welfare=float(comparison["welfare"]["plan"]),
        noisy_welfare=float(comparison["noisy_welfare"]["plan"]),
        method=method,
        proven=False,
        saving=None,
        comparison=comparison,
        under_error=pd.DataFrame(errors, pd.Index(noises, name="noise")),
        uncertainty=uncertainty,
        price=np.array(price),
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


def _compare(
    problem: Problem, choices: Mapping[str, Choice], worlds: Worlds, uncertainty: Uncertainty
) -> pd.DataFrame:
    goal, rows, terms = problem.goal, {}, {}
    for name, choice in choices.items():
        rates, paid = outcome(problem, choice)
        drawn, rates = rates_in(worlds, problem, choice), rates[None]
        if uncertainty.rule is not None:  # a fitted model has no thresholds as given
            rates, paid = drawn, choice.inputs
        terms[name] = uncertainty.in_tail(goal.welfare(drawn))
        lead, error = mean_and_error(terms["plan"] - terms[name])
        rows[name] = {
            "spend": float((paid * problem.money.price[None]).sum()),
            **adoption_figures(goal, rates),
            **(
                {}
                if goal.target is None
                else {"meets_target": bool(goal.is_met(rates.mean(axis=0)))}
            ),
            "noisy_welfare": float(terms[name].mean()),
            "lead": lead,
            "lead_error": error,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")


def _under_error(goal: Goal, rates: np.ndarray) -> dict[str, float]:
    welfare, figures = goal.welfare(rates), adoption_figures(goal, rates)
    return {
        "welfare": figures.pop("welfare"),
        "welfare_error": mean_and_error(welfare)[1],
        "worst_tenth": float(_WORST_TENTH.in_tail(welfare).mean()),
        **figures,
        **({} if goal.target is None else {"chance_of_target": float(goal.is_met(rates).mean())}),
    }
