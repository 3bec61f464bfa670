"""One flat offer for each visible category, paid to everyone eligible who adopts."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from epijax.base.checks import Domain, check_steps, one_number
from epijax.base.progress import progress_bar
from epijax.base.randomness import numpy_generator
from epijax.base.result import Result, Section
from epijax.base.text import figure
from epijax.engine.measure import mean_and_error
from epijax.errors import InputError
from epijax.model.people import REST, People
from epijax.model.policies import Schedule
from epijax.model.scenario import Scenario, names_of
from epijax.model.setup import make_setup
from epijax.model.simulate import simulate
from epijax.planning.baselines import least_sufficient
from epijax.planning.evaluation import enough_draws
from epijax.planning.goal import find_goal
from epijax.planning.problem import Problem, check_money
from epijax.planning.result import LEAD, adoption_figures, in_words, shown
from epijax.planning.uncertainty import (
    Robust,
    Uncertainty,
    adoption_in,
    check_uncertainty,
    draw_worlds,
)

_RATIOS = (3.0, 1.7, 1.3, 1.1)


@dataclass(frozen=True, eq=False, repr=False)
class Offers(Result):
    """The result of `flat_offers`. Money is the user's.

    Attributes:
        amounts: The offer to each category. If no mix is clearly better, all are `single`.
        single: The best offer that is the same for everyone eligible.
        adoption: The final rate with the thresholds as given; `spend` likewise.
        comparison: Rows for the offers, the single offer and none, as means over fresh draws of
            `uncertainty` on the exact model. `deadweight` is the spend on people who would have
            adopted anyway, and `overspend_chance` the part of the draws that exceed the budget.
            `lead` is the offers' welfare less the row's, with a paired `lead_error`.
        policy: The promise as inputs at step 0, for `simulate`. It gives the right adoption, but
            its `cost` also counts those who never adopt and so are never paid.
    """

    amounts: dict[str, float]
    single: float
    adoption: float
    spend: float
    comparison: pd.DataFrame
    policy: Schedule
    uncertainty: Uncertainty

    def to_pandas(self) -> pd.DataFrame:
        """A row per category, with its offer."""
        return pd.DataFrame(self.amounts.items(), columns=["category", "offer"])

    @property
    def cautions(self) -> tuple[str, ...]:
        """There is one if the offers exceed the budget more often than any `risk` allows."""
        if (chance := self.comparison["overspend_chance"]["offers"]) <= 0.5:
            return ()
        return (f"FRAGILE: under noise, {chance:.0%} of the draws overspend. Make robust offers.",)

    def _sections(self) -> list[Section]:
        amounts, notes = self.to_pandas(), []
        if len(amounts) > 1 and (amounts["offer"] == self.single).all():
            notes.append("No mix of offers was clearly better than a single one.")
        if self.uncertainty.rule is None:
            given = f"adoption {self.adoption:.1%}, spend {figure(self.spend)}"
            notes.append(f"With the thresholds as given: {given}.")
        key = (
            f"Exact model; {in_words(self.uncertainty)}. Deadweight: paid to people who would have "
            f"adopted anyway. {LEAD}"
        )
        beside = f"Beside the best single offer, of {figure(self.single)}"
        return [
            Section("Flat offers, paid to each eligible adopter", amounts, notes),
            Section(beside, shown(self.comparison, "worst_adoption"), [key]),
        ]


def flat_offers(
    scenario: Scenario,
    *,
    budget: float,
    categories: Mapping[str, Any] | None = None,
    objective: str | float = "maximin",
    steps: int = 20,
    price: Any = 1.0,
    robust: Robust = True,
    risk: float = 0.05,
    random_seed: Any = 0,
    progress: bool = True,
) -> Offers:
    """The offers that buy the most welfare, for an agency that sees only categories.

    An offer is announced at step 0, and lowers resistivity as an input of amount / price would.
    It is paid to each eligible non-seed who has adopted by the last step.

    Args:
        categories: Names, each with members given like seeds; by default the groups and "rest".
            Someone in several gets the largest offer, and someone in none is not eligible.
        risk: The chance of exceeding the budget that is allowed, from 0.01 to 0.5. Without
            `robust` it plays no part, and the budget holds for the given thresholds only.

    The other arguments are those of `plan`.

    >>> import epijax as ej
    >>> pair = ej.Scenario.from_edges([], [], people=2, seeds=[], resistivity=[0.2, 0.9])
    >>> offers = ej.flat_offers(pair, budget=50, price=100, steps=2, robust=False)
    >>> round(offers.amounts["rest"]), offers.adoption
    (20, 0.5)
    """
    make_setup(scenario)
    steps, risk = check_steps(steps, 2), one_number("risk", risk, Domain(0.01, 0.5))
    money = check_money(
        scenario, steps, budget=one_number("budget", budget, Domain(0)), price=price
    )
    problem = Problem(scenario, steps, find_goal(scenario, objective), money)
    names, members = _categories(scenario, categories)
    assumed, generator = check_uncertainty(robust, scenario), numpy_generator(random_seed)

    def trial(uncertainty: Uncertainty | None, draws: int) -> _Trial:
        if uncertainty is None:
            uncertainty, draws = Uncertainty(0), 1
        return _Trial(problem, members, uncertainty, risk, draws, generator)

    draws = enough_draws(problem)
    mix = _best_mix(trial(assumed, max(draws // 8, 64)), progress)
    check = trial(assumed, max(draws, round(20 / risk)))
    best, single = (check.least_as_good(check.affordable(one, 20)) for one in (mix, mix**0))
    lead, error = mean_and_error(check.welfare(best) - check.welfare(single))
    best = best if lead > 2 * error + 1e-12 else single

    report, unit = trial(assumed or Uncertainty(), draws), money.unit
    policy = Schedule(report.inputs(best))
    adopted = np.asarray(simulate(scenario, policy=policy, steps=steps).final_adoption) == 1
    return Offers(
        amounts=dict(zip(names, (best * unit).tolist(), strict=True)),
        single=float(single[0] * unit),
        adoption=float(adopted.mean()),
        spend=float(unit * report.amounts(best) @ adopted),
        comparison=report.compare({"offers": best, "single": single, "none": 0 * single}),
        policy=policy,
        uncertainty=report.uncertainty,
    )


def _categories(scenario: Scenario, given: Any) -> tuple[list[str], np.ndarray]:
    """The names, and the (categories, people) members who can be paid."""
    if given is None:
        masks = {name: np.asarray(scenario.members(name)) for name in scenario.groups}
        # An agency cannot turn away those whose group it does not know.
        masks[REST] = np.asarray(~scenario.membership.any(axis=0))
        masks = {name: mask for name, mask in masks.items() if mask.any()}
    elif not isinstance(given, Mapping) or not given:
        raise InputError("categories must map names to their members, as in {'north': [0, 1]}.")
    else:
        people = People(scenario.people, names_of(scenario))
        masks = {name: people.members(f"categories[{name!r}]", who) for name, who in given.items()}
    return list(masks), np.array(list(masks.values())) & (np.asarray(scenario.seeds) == 0)[None]


class _Result(NamedTuple):
    adopted: np.ndarray  # (people, draws)
    spend: np.ndarray  # (draws,)


class _Trial:
    """Tries (categories,) offers, in neutral money, on one set of draws."""

    def __init__(
        self,
        problem: Problem,
        members: np.ndarray,
        uncertainty: Uncertainty,
        risk: float,
        draws: int,
        generator: np.random.Generator,
    ) -> None:
        self.problem, self.members, self.uncertainty = problem, members, uncertainty
        self._worlds = draw_worlds(problem.scenario, uncertainty, draws, generator)
        # Two standard errors inside the risk, so that it also holds on other draws.
        self._overspent = int(max(risk * draws - 2 * np.sqrt(risk * draws), 0))

    def amounts(self, offers: np.ndarray) -> np.ndarray:
        return (self.members * offers[:, None]).max(axis=0)

    def inputs(self, offers: np.ndarray) -> np.ndarray:
        inputs = np.zeros((self.problem.steps, self.problem.scenario.people))
        inputs[0] = self.amounts(offers) / self.problem.neutral_money.price
        return inputs

    def run(self, offers: np.ndarray) -> _Result:
        inputs = self.problem.less_half_the_overpayment(self.inputs(offers))
        adopted = adoption_in(self._worlds, self.problem.scenario, inputs)
        return _Result(adopted, np.einsum("p,pd->d", self.amounts(offers), adopted))

    def welfare(self, offers: np.ndarray) -> np.ndarray:
        """(draws,) terms whose mean is the welfare that counts."""
        goal = self.problem.goal
        return self.uncertainty.in_tail(goal.welfare(goal.rates(self.run(offers).adopted)))

    def affordable(self, mix: np.ndarray, bisections: int) -> np.ndarray:
        """The largest offers in these proportions whose risk is allowed."""
        problem = self.problem
        useful = (self.members * (problem.deepest_cut * problem.rate)[None]).max(axis=1)
        most = (useful[mix > 0] / mix[mix > 0]).max()

        def is_allowed(saved: float) -> bool:
            spend = self.run(mix * (most - saved)).spend
            return bool((spend > problem.neutral_money.budget).sum() <= self._overspent)

        return mix * (most - least_sufficient(is_allowed, most, bisections))

    def least_as_good(self, offers: np.ndarray) -> np.ndarray:
        """Scaled down, as far as that changes nobody's adoption in any draw."""
        adopters = self.run(offers).adopted.sum()
        scale = least_sufficient(
            lambda one: self.run(one * offers).adopted.sum() == adopters, 1, 12
        )
        # A little more, so that the offers lean on no tie.
        return offers * min(scale * 1.001, 1)

    def compare(self, rivals: Mapping[str, np.ndarray]) -> pd.DataFrame:
        problem, rows = self.problem, {}
        unit, anyway = problem.money.unit, self.run(rivals["none"]).adopted
        ours = self.welfare(rivals["offers"])
        for name, offers in rivals.items():
            (adopted, spend), terms = self.run(offers), self.welfare(offers)
            lead, error = mean_and_error(ours - terms)
            rows[name] = {
                **adoption_figures(problem.goal, problem.goal.rates(adopted)),
                "welfare": float(terms.mean()),
                "spend": unit * spend.mean(),
                "deadweight": unit * self.amounts(offers) @ anyway.mean(axis=1),
                "overspend_chance": (unit * spend > problem.money.budget).mean(),
                "lead": lead,
                "lead_error": error,
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")


def _best_mix(trial: _Trial, progress: bool) -> np.ndarray:
    """A pattern search over the proportions between the offers, each as large as is affordable."""
    count = len(trial.members)

    def merit(mix: np.ndarray) -> float:
        return float(trial.welfare(trial.affordable(mix, 11)).mean()) if mix.any() else -1.0

    best = np.ones(count)
    if count == 1:
        return best
    # Leaving a category out, or paying it alone, lies too far for small steps to find.
    starts = [best, *np.eye(count), *1 - np.eye(count)]
    with progress_bar(len(starts) + 4 * len(_RATIOS) * count, "mixes", progress) as bar:
        merits = []
        for start in starts:
            merits.append(merit(start))
            bar.update()
        best, highest = starts[int(np.argmax(merits))], max(merits)
        for ratio, _, category, sign in product(_RATIOS, range(2), range(count), (1, -1)):
            mix = best.copy()
            mix[category] = (mix[category] or 0.1 * (sign > 0)) * ratio**sign
            if (mix != best).any() and (found := merit(mix)) > highest:
                best, highest = mix / mix.max(), found
            bar.update()
    return best
