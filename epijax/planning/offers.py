"""One flat offer for each visible category, paid to everyone eligible who adopts."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from epijax.base.checks import NON_NEGATIVE, Domain, check_steps, one_number
from epijax.base.progress import progress_bar
from epijax.base.result import Result, Section
from epijax.base.text import figure
from epijax.engine.draws import RandomSeed
from epijax.errors import InputError
from epijax.model.fitted import Fitted, steps_or_default
from epijax.model.money import Money
from epijax.model.people import REST
from epijax.model.policies import Schedule
from epijax.model.rules import Rule
from epijax.model.run import Run
from epijax.model.scenario import Scenario, named_people
from epijax.planning import responses
from epijax.planning.baselines import least_sufficient
from epijax.planning.evaluation import enough_draws
from epijax.planning.figures import adoption_figures, by_method, lead
from epijax.planning.goal import ROUNDING, find_goal
from epijax.planning.models import EXACT_MODEL, Model, read_model
from epijax.planning.problem import Problem
from epijax.planning.result import LEAD, in_words, shown
from epijax.planning.samples import check_numbers, fresh_sample
from epijax.planning.uncertainty import Robust, Uncertainty

_RISKS = Domain(0.01, 0.5)
_CLEAR_LEAD = 2  # standard errors, by which a mix must beat the single offer
_LEAST_OVERSPENT_DRAWS = 20  # that the risk allows, among those that check the offers
_SAFETY_FACTOR = 1.001  # so that the offers lean on no tie

# The search for a mix.
_PART_OF_DRAWS = 1 / 8
_LEAST_DRAWS = 64
_RATIOS = (3.0, 1.7, 1.3, 1.1)  # by which one category's offer is changed
_PASSES = 2  # over the categories, at each ratio
_FIRST_PROPORTION = 0.1  # of a category that was left out

_SEARCH_BISECTIONS = 11
_SAVING_BISECTIONS = 12
_FINAL_BISECTIONS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Offers(Result):
    """The result of `flat_offers`.

    Amounts of money are in the units of your budget and prices.

    Attributes:
        amounts: The offer to each category. If no mix is clearly better, all are `single`.
        single: The best offer that is the same for everyone eligible.
        adoption: The final rate of adoption with the thresholds as given, or its mean under a
            random rule.
        spend: The money that is paid with the thresholds as given, or its mean under a random rule.
        comparison: Rows for the offers, the single offer and none, as means over fresh draws of
            `uncertainty`. `deadweight` is the spend on people who would have adopted anyway, and
            `overspend_chance` the part of the draws that exceed the budget. `lead` is the offers'
            welfare less the row's, with a paired `lead_error`.
        policy: The offers as inputs at step 0, to give to `simulate`. That gives the right
            adoption. Its `cost` is too high, because it also counts those who never adopt and so
            are never paid.
        uncertainty: The `Uncertainty` that robust offers were made for, or else the default one.
        model_name: The name of the model from which every figure comes, as the printed result gives
            it.
        by_response: Under a fit, the `gain` in welfare over no offers if people respond less or
            more, as for a `Plan`. The spend then differs too. Otherwise it is None.
    """

    amounts: dict[str, float]
    single: float
    adoption: float
    spend: float
    comparison: pd.DataFrame
    policy: Schedule
    uncertainty: Uncertainty
    model_name: str = EXACT_MODEL
    by_response: pd.DataFrame | None = None

    def to_pandas(self) -> pd.DataFrame:
        """A row per category, with its offer."""
        return pd.DataFrame(self.amounts.items(), columns=["category", "offer"])

    @property
    def cautions(self) -> tuple[str, ...]:
        """There is one if the offers exceed the budget more often than any `risk` allows."""
        chance = self.comparison["overspend_chance"]["offers"]
        if chance <= _RISKS.high:
            return ()
        return (f"FRAGILE: under noise, {chance:.0%} of the draws overspend. Make robust offers.",)

    def _sections(self) -> list[Section]:
        amounts = self.to_pandas()
        notes = []
        if len(amounts) > 1 and (amounts["offer"] == self.single).all():
            notes.append("No mix of offers was clearly better than a single one.")
        if self.uncertainty.rule is None:
            given = f"adoption {self.adoption:.1%}, spend {figure(self.spend)}"
            notes.append(f"With the thresholds as given: {given}.")
        key = (
            f"On {self.model_name}, {in_words(self.uncertainty)}. Deadweight: paid to people who "
            f"would have adopted anyway. {LEAD}"
        )
        beside = f"Beside the best single offer, of {figure(self.single)}"
        return [
            Section("Flat offers, paid to each eligible adopter", amounts, notes),
            Section(beside, shown(self.comparison, "worst_adoption"), [key]),
            *responses.response_sections(self.by_response),
        ]


def flat_offers(
    scenario: Scenario | Fitted,
    *,
    budget: float,
    categories: Mapping[str, Any] | None = None,
    objective: str | float = "maximin",
    steps: int | None = None,
    price: Any = 1.0,
    rule: Rule | Fitted | None = None,
    robust: Robust = True,
    risk: float = 0.05,
    random_seed: RandomSeed = 0,
    progress: bool = True,
) -> Offers:
    """The offers that buy the most welfare, for an agency that sees only categories.

    An offer is announced at step 0, and lowers resistivity as an input of amount / price would. It
    is paid once to each eligible person who adopts by the last step, even if they give up later.
    Seeds are not paid. A pattern search finds the proportions between the offers, and bisection
    finds their size. Both use runs of the model itself.

    Args:
        scenario: The people, as a `Scenario`, or a fit from `calibrate`.
        budget: The most money to spend. Money is input times `price`.
        categories: A mapping from each category's name to its members, as a list of labels or a
            (people,) mask. By default they are the groups and "rest". Someone in several gets the
            largest offer, and someone in none is not eligible.
        objective: The welfare to raise. "maximin" is the final adoption of the group that adopts
            least, and "utilitarian" is that of all people. "isoelastic" or a number lies between
            the two, as `plan` explains.
        steps: The number of steps to run, after which adoption is counted. By default it is 20, or
            for a fit as many as its data cover.
        price: The money that one unit of input costs: one number, a (people,) array, or a mapping
            by label.
        rule: The exact or random rule under which the offers are judged, as for `plan`. By default
            it is the rule that the scenario or the fit remembers, or else `Exact()`.
        robust: True or an `Uncertainty` makes the offers for thresholds, and perhaps bias factors,
            that are drawn at random. False takes those of an exact rule as known.
        risk: The chance of exceeding the budget that is allowed, from 0.01 to 0.5. With known
            thresholds it plays no part, and the budget holds for those thresholds only.
        random_seed: Seeds the draws: an integer or a JAX key.
        progress: Whether to show a progress bar during long work.

    Returns:
        The `Offers`, beside the best single offer.

    >>> import epijax as ej
    >>> pair = ej.Scenario.from_edges([], [], people=2, seeds=[], resistivity=[0.2, 0.9])
    >>> offers = ej.flat_offers(pair, budget=50, price=100, steps=2, robust=False)
    >>> round(offers.amounts["rest"]), offers.adoption
    (20, 0.5)
    """
    model = read_model(scenario, rule, robust, random_seed)
    scenario = model.scenario
    steps = check_steps(steps_or_default(steps, scenario), 2)
    risk = one_number("risk", risk, _RISKS)
    budget = one_number("budget", budget, NON_NEGATIVE)
    money = Money.for_planning(scenario, steps, budget=budget, price=price)
    goal = find_goal(scenario, objective)
    model.setup.check_payments_act()
    problem = Problem(scenario=scenario, steps=steps, goal=goal, money=money)
    names, members = _categories(scenario, categories)

    draws = enough_draws(scenario)
    search_draws = max(round(draws * _PART_OF_DRAWS), _LEAST_DRAWS)
    mix = _best_mix(_Trial(problem, model, members, risk, search_draws), progress)

    check_draws = max(draws, round(_LEAST_OVERSPENT_DRAWS / risk))
    check = _Trial(problem, model, members, risk, check_draws)
    best = check.least_as_good(check.affordable(mix, _FINAL_BISECTIONS))
    single = check.least_as_good(check.affordable(np.ones_like(mix), _FINAL_BISECTIONS))
    advantage = lead(check.welfare(check.run(best)), check.welfare(check.run(single)))
    if advantage["lead"] <= _CLEAR_LEAD * advantage["lead_error"] + ROUNDING:
        best = single

    report = _Trial(problem, model.on_draws(), members, risk, draws)
    headline = report
    if not model.setup.is_random:
        headline = _Trial(problem, model.as_given(), members, risk, draws=1)
    result = headline.run(best)
    return Offers(
        amounts=dict(zip(names, (best * money.unit).tolist(), strict=True)),
        single=float(single[0] * money.unit),
        adoption=float(result.adoption.mean(dtype=float)),
        spend=float(money.unit * result.spend.mean()),
        comparison=report.compare({"offers": best, "single": single, "none": 0 * single}),
        policy=Schedule(report.inputs(best)),
        uncertainty=model.uncertainty,
        model_name=model.name,
        by_response=report.by_response(best) if responses.is_in_doubt(model.setup, best) else None,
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
        people = named_people(scenario)
        masks = {name: people.members(f"categories[{name!r}]", who) for name, who in given.items()}
    is_no_seed = np.asarray(scenario.seeds) == 0
    return list(masks), np.array(list(masks.values())) & is_no_seed[None]


class _Uptake(NamedTuple):
    """What some offers bring about."""

    adoption: np.ndarray  # (people, draws) in the end
    is_paid: np.ndarray  # (people, draws) whether they adopted at any step
    spend: np.ndarray  # (draws,) in neutral money


def _adopters(_: Scenario, run: Run) -> tuple[jax.Array, jax.Array]:
    """(people,) those in the end, and those at any step."""
    return run.final_adoption, run.final_adoption if run.is_permanent else run.adoption.max(axis=0)


class _Trial:
    """Tries (categories,) offers, in neutral money, on one set of fresh draws."""

    def __init__(
        self, problem: Problem, model: Model, members: np.ndarray, risk: float, draws: int
    ) -> None:
        self.problem = problem
        self.members = members
        self._uncertainty = model.uncertainty
        self._sample = fresh_sample(model, draws)
        # Two standard errors inside the risk, so that it also holds on other draws.
        expected = risk * self._sample.size
        self._most_overspent = int(max(expected - 2 * np.sqrt(expected), 0))

    def amounts(self, offers: np.ndarray) -> np.ndarray:
        """(people,) the largest offer that each is eligible for."""
        return (self.members * offers[:, None]).max(axis=0)

    def inputs(self, offers: np.ndarray) -> np.ndarray:
        inputs = np.zeros((self.problem.steps, self.problem.scenario.people))
        inputs[0] = self.amounts(offers) / self.problem.neutral_money.price
        return inputs

    def run(self, offers: np.ndarray) -> _Uptake:
        problem = self.problem
        policy = Schedule(problem.less_half_the_overpayment(self.inputs(offers)))
        adoption, is_paid = self._sample.run(problem.scenario, policy, _adopters, problem.steps)
        spend = np.einsum("p,pd->d", self.amounts(offers), is_paid)
        check_numbers(spend)
        return _Uptake(adoption=adoption, is_paid=is_paid, spend=spend)

    def welfare(self, uptake: _Uptake) -> np.ndarray:
        """(draws,) terms whose mean is the welfare that counts."""
        goal = self.problem.goal
        return self._uncertainty.in_tail(goal.welfare(goal.rates(uptake.adoption)))

    def affordable(self, mix: np.ndarray, bisections: int) -> np.ndarray:
        """The largest offers in these proportions whose risk is allowed."""
        problem = self.problem
        useful = (self.members * (problem.deepest_cut * problem.rate)[None]).max(axis=1)
        largest_scale = (useful[mix > 0] / mix[mix > 0]).max()

        def is_allowed(reduction: float) -> bool:
            spend = self.run(mix * (largest_scale - reduction)).spend
            return bool((spend > problem.neutral_money.budget).sum() <= self._most_overspent)

        return mix * (largest_scale - least_sufficient(is_allowed, largest_scale, bisections))

    def least_as_good(self, offers: np.ndarray) -> np.ndarray:
        """Scaled down, as far as that changes nobody's adoption in any draw."""
        adoption = self.run(offers).adoption

        def does_as_well(scale: float) -> bool:
            return np.array_equal(self.run(scale * offers).adoption, adoption)

        scale = least_sufficient(does_as_well, 1, _SAVING_BISECTIONS)
        return offers * min(scale * _SAFETY_FACTOR, 1)

    def by_response(self, offers: np.ndarray) -> pd.DataFrame:
        """The table of `Offers.by_response`."""
        problem = self.problem

        def welfare_at(response: float) -> np.ndarray:
            sample, inputs = responses.at_response(self._sample, self.inputs(offers), response)
            rates = sample.rates(problem.scenario, Schedule(inputs), problem.goal, problem.steps)
            return problem.goal.welfare(rates)

        unpaid = welfare_at(0)
        return responses.gain_table(lambda response: welfare_at(response) - unpaid)

    def compare(self, rivals: Mapping[str, np.ndarray]) -> pd.DataFrame:
        """The table of `Offers.comparison`."""
        goal, money = self.problem.goal, self.problem.money
        uptakes = {name: self.run(offers) for name, offers in rivals.items()}
        chance_anyway = uptakes["none"].is_paid.mean(axis=1, dtype=float)
        rows = {}
        for name, uptake in uptakes.items():
            welfare = self.welfare(uptake)
            spend = money.unit * uptake.spend
            rows[name] = {
                **adoption_figures(goal, goal.rates(uptake.adoption)),
                "welfare": float(welfare.mean()),
                "spend": spend.mean(),
                "deadweight": money.unit * self.amounts(rivals[name]) @ chance_anyway,
                "overspend_chance": (spend > money.budget).mean(),
                **lead(self.welfare(uptakes["offers"]), welfare),
            }
        return by_method(rows)


def _best_mix(trial: _Trial, progress: bool) -> np.ndarray:
    """A pattern search over the proportions between the offers, each as large as is affordable."""
    categories = len(trial.members)
    alike = np.ones(categories)
    if categories == 1:
        return alike

    def mean_welfare(mix: np.ndarray) -> float:
        if not mix.any():
            return -np.inf
        offers = trial.affordable(mix, _SEARCH_BISECTIONS)
        return float(trial.welfare(trial.run(offers)).mean())

    # Leaving a category out, or paying it alone, lies too far for small steps to find.
    starts = [alike, *np.eye(categories), *(1 - np.eye(categories))]
    moves = list(product(_RATIOS, range(_PASSES), range(categories), (1, -1)))
    best, highest = alike, -np.inf
    with progress_bar(len(starts) + len(moves), "mixes", progress) as bar:
        for mix in starts:
            if (welfare := mean_welfare(mix)) > highest:
                best, highest = mix, welfare
            bar.update()
        for ratio, _, category, direction in moves:
            mix = best.copy()
            if mix[category] == 0 and direction > 0:
                mix[category] = _FIRST_PROPORTION
            mix[category] *= ratio**direction
            if (mix != best).any() and (welfare := mean_welfare(mix)) > highest:
                best, highest = mix / mix.max(), welfare
            bar.update()
    return best
