"""Whom to introduce to whom."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from epijax.base.checks import whole_number
from epijax.base.randomness import numpy_generator
from epijax.base.result import Result, Section
from epijax.engine.draws import RandomSeed
from epijax.errors import InputError
from epijax.model.fitted import Fitted
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario, names_of
from epijax.model.simulate import steps_that_fit
from epijax.planning.candidates import NewTies, find_candidates
from epijax.planning.figures import adoption_figures, by_method, lead
from epijax.planning.goal import find_goal
from epijax.planning.models import read_model
from epijax.planning.problem import check_whole_seeds
from epijax.planning.result import approximate_caution, in_words, rates_in_words, shown
from epijax.planning.samples import fresh_sample
from epijax.planning.solving import check_effort
from epijax.planning.tie_search import TieSearch
from epijax.planning.uncertainty import Robust, Uncertainty

_MOST_SHOWN = 20  # ties, in the text
# Of the reported figures.
_USUAL_DRAWS = 1024
_MANY_PEOPLE = 2000
_DRAWS_AMONG_MANY = 256


@dataclass(frozen=True, eq=False, repr=False)
class Introductions(Result):
    """The result of `choose_ties`. Every figure comes from the model that was given.

    Attributes:
        table: A row per new tie: its `speaker` and its `listener`.
        mutual: Whether each new tie also runs the other way.
        scenario: The people with these ties.
        adoption: The final rate of adoption among all people.
        group_adoption: The final rate of each group, by name.
        welfare: The objective's value with the new ties.
        gain: How much higher the welfare is than without them.
        comparison: A row for this choice, a row for no new ties, and two baselines with as many
            ties: to the seeds, and to the best connected people. `noisy_welfare` is the mean over
            fresh draws of `uncertainty`. `lead` is this choice's `noisy_welfare` less the row's,
            and `lead_error` is its paired standard error.
        uncertainty: The `Uncertainty` that a robust choice was made for, or else the default one.
        cautions: There is one if noise undoes most of the gain, and one if the candidates were
            screened under the threshold model in place of the given one.

    With `robust` or a random rule, all figures are means over fresh draws.
    """

    table: pd.DataFrame
    mutual: bool
    scenario: Scenario
    adoption: float
    group_adoption: dict[str, float]
    welfare: float
    gain: float
    comparison: pd.DataFrame
    uncertainty: Uncertainty
    cautions: tuple[str, ...]

    def _sections(self) -> list[Section]:
        notes = [f"Adoption: {rates_in_words(self.adoption, self.group_adoption)}."]
        if self.table.empty:
            notes.append("No tie was found that helps.")
        key = f"Noisy welfare: {in_words(self.uncertainty)}. Lead: how far the first row is ahead."
        kind = "both ways" if self.mutual else "in which the listener hears the speaker"
        return [
            Section(f"{len(self.table):,} new ties, {kind}", self.table.head(_MOST_SHOWN), notes),
            Section("Beside the baselines", shown(self.comparison, "worst_adoption"), [key]),
        ]


def choose_ties(
    scenario: Scenario | Fitted,
    count: int,
    *,
    candidates: Any = None,
    mutual: bool | None = None,
    objective: str | float = "maximin",
    steps: int | None = None,
    rule: Rule | Fitted | None = None,
    robust: Robust = False,
    effort: float = 1.0,
    random_seed: RandomSeed = 0,
    progress: bool = True,
) -> Introductions:
    """The new ties between people that bring the most welfare, without payments.

    A new tie takes some of its listener's attention away from the adopters whom they already hear,
    so it can do harm. Candidates are screened by their direct effect, and chosen by a beam search
    on runs of the model. A new tie has the median weight, and one that adds nothing is left out.

    Args:
        scenario: The people, as a `Scenario`, or a fit from `calibrate`.
        count: The most ties to add.
        candidates: The ties to choose from: pairs of labels, or a table or file with the columns
            `speaker` and `listener`. By default they are all ties between friends of friends.
        mutual: Whether the two people of a new tie both hear each other. By default they do if all
            present ties run both ways.
        objective: The welfare to raise. "maximin" is the final adoption of the group that adopts
            least, and "utilitarian" is that of all people. "isoelastic" or a number lies between
            the two, as `plan` explains.
        steps: The number of steps to run, after which adoption is counted. By default it is 20, or
            for a fit as many as its data cover.
        rule: The exact or random rule under which the choice is judged, as for `plan`. By default
            it is the rule that the scenario or the fit remembers, or else `Exact()`.
        robust: True or an `Uncertainty` makes the choice for thresholds, and perhaps bias factors,
            that are drawn at random. False takes those of an exact rule as known.
        effort: Multiplies the number of choices that are tried.
        random_seed: Seeds the draws: an integer or a JAX key.
        progress: Whether to show a progress bar during long work.

    Returns:
        The `Introductions`, with the scenario that has them.

    >>> import epijax as ej
    >>> chain = ej.Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[0], resistivity=[1, 1, 0.4])
    >>> ej.choose_ties(chain, 1, steps=1).table
      speaker listener
    0       0        2
    """
    model = read_model(scenario, rule, robust, random_seed)
    scenario = model.scenario
    check_whole_seeds(scenario)
    count = whole_number("count", count, 0)
    if scenario.credibility is not None:
        raise InputError(
            "Credibility is given per tie, so a new tie has none. Use groups and a bias."
        )
    search = TieSearch(
        model=model,
        goal=find_goal(scenario, objective),
        steps=steps_that_fit(scenario, steps, 1),
        new_ties=NewTies.like_those_of(scenario, mutual),
        effort=check_effort(effort),
    )
    pairs = find_candidates(scenario, candidates, search.new_ties.mutual)
    if not len(pairs):
        raise InputError("There is no pair to introduce. Give candidates who are not yet tied.")
    count = min(count, len(pairs))
    rivals = {
        "plan": search.choose(pairs, count, progress),
        **_baselines(scenario, pairs, count, search.new_ties.mutual, numpy_generator(random_seed)),
        "none": np.zeros(0, int),
    }
    was_screened = count > 0 and len(pairs) > search.pool_size(count)
    return _describe(search, pairs, rivals, was_screened=was_screened)


def _baselines(
    scenario: Scenario, pairs: np.ndarray, count: int, mutual: bool, generator: np.random.Generator
) -> dict[str, np.ndarray]:
    """Ties from seeds, and from those with the most listeners, to others taken at random."""
    is_seed = np.asarray(scenario.seeds) > 0
    standings = {
        "seeds": is_seed.astype(int),
        "degree": np.bincount(scenario.speakers, minlength=scenario.people),
    }
    directions = [pairs, pairs[:, ::-1]] if mutual else [pairs]
    chosen = {}
    for name, standing in standings.items():
        merits = [standing[ends[:, 0]] * ~is_seed[ends[:, 1]] for ends in directions]
        chosen[name] = np.lexsort((generator.random(len(pairs)), -np.max(merits, axis=0)))[:count]
    return chosen


def _describe(
    search: TieSearch, pairs: np.ndarray, rivals: Mapping[str, np.ndarray], *, was_screened: bool
) -> Introductions:
    """Run each rival's places among the `pairs`, as given and on common fresh draws."""
    model, goal = search.model, search.goal
    scenario = model.scenario
    draws = _USUAL_DRAWS if scenario.people <= _MANY_PEOPLE else _DRAWS_AMONG_MANY
    choices = list(rivals.values())
    drawn = search.final_rates(pairs, choices, fresh_sample(model.on_draws(), draws))
    headline = drawn
    if not model.is_robust:
        headline = search.final_rates(pairs, choices, fresh_sample(model, 1))

    welfares = [model.uncertainty.in_tail(goal.welfare(rates)) for rates in drawn]
    rows = {
        name: {
            **adoption_figures(goal, rates),
            "noisy_welfare": float(welfare.mean()),
            **lead(welfares[0], welfare),
        }
        for name, rates, welfare in zip(rivals, headline, welfares, strict=True)
    }
    gain = rows["plan"]["welfare"] - rows["none"]["welfare"]
    cautions = []
    if not model.is_robust and gain > 0 and rows["none"]["lead"] < gain / 2:
        cautions.append(
            "FRAGILE: under noise, over half of the gain is lost. Make a robust choice."
        )
    if was_screened and not model.setup.is_threshold_model:
        cautions.append(approximate_caution(model.name))

    labels = names_of(scenario)
    chosen = pairs[rivals["plan"]]
    named = [(labels[speaker], labels[listener]) for speaker, listener in chosen.tolist()]
    mean_rates = headline[0].mean(axis=0)
    return Introductions(
        table=pd.DataFrame(named, columns=["speaker", "listener"], dtype=object),
        mutual=search.new_ties.mutual,
        scenario=search.new_ties.added_to(scenario, chosen),
        adoption=float(mean_rates[-1]),
        group_adoption=goal.by_group(mean_rates),
        welfare=rows["plan"]["welfare"],
        gain=gain,
        comparison=by_method(rows),
        uncertainty=model.uncertainty,
        cautions=tuple(cautions),
    )
