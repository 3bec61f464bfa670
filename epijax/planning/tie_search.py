"""The search for introductions: a quick screening of the candidates, and then a beam search.

The screening guesses each candidate's direct effect as the threshold model would have it. The beam
search runs the user's own model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import expit

from epijax.base.progress import progress_bar
from epijax.engine.cases import Values
from epijax.model.credibility import tie_shares
from epijax.model.laws import WIDTHS
from epijax.model.parameters import ParameterPath
from epijax.model.scenario import Scenario, averaged
from epijax.planning.candidates import NewTies
from epijax.planning.goal import ROUNDING, Goal
from epijax.planning.models import Model
from epijax.planning.samples import KeepHistory, Sample, fresh_sample

_WEIGHT = ParameterPath("weight", None)
_NO_PAIR = -1  # fills up a set of pairs

# The screening.
_POOL = 384  # the candidates that pass it, at an effort of 1
_LEAST_POOL_PER_TIE = 4
_MOST_SCREENINGS = 3
_SCREENING_DRAWS = 8
_PER_LISTENER = 3  # the most candidates that pass for one listener
_LEAST_NOISE = 0.02  # so that a near miss counts under known thresholds too
_VALUE_OF_REACH = 2  # of a unit of attention from those who have not adopted, in adopters

# The beam search.
_BEAM_DRAWS = 24
_WORK = 1e9  # of all picks at an effort of 1, in visits to a tie or a person
_MOST_SETS = 40_000  # that are tried for one pick
_ADOPTION_WEIGHT = 1e-3  # so that overall adoption breaks ties in the welfare


@dataclass(frozen=True)
class TieSearch:
    """Chooses among (candidates, 2) pairs. A choice is a row of places among them."""

    model: Model
    goal: Goal
    steps: int
    new_ties: NewTies
    effort: float

    def pool_size(self, count: int) -> int:
        """The most candidates that a beam search for so many ties takes."""
        return max(round(self.effort * _POOL), _LEAST_POOL_PER_TIE * count)

    def choose(self, pairs: np.ndarray, count: int, progress: bool) -> np.ndarray:
        """Up to `count` pairs. If they need screening, that is repeated as ties are made."""
        chosen = np.zeros(0, int)
        if count == 0:
            return chosen
        size = self.pool_size(count)
        rounds = 1 if len(pairs) <= size else min(_MOST_SCREENINGS, count)
        work_per_pick = self.effort * _WORK / count
        with progress_bar(count, "ties", progress) as bar:
            for picks in np.array_split(np.arange(count), rounds):
                scenario = self.new_ties.added_to(self.model.scenario, pairs[chosen])
                pool = np.delete(np.arange(len(pairs)), chosen)
                if len(pool) > size:
                    pool = pool[self._screened(scenario, pairs[pool], size)]
                best = self._beam(scenario, pairs[pool], len(picks), work_per_pick, bar.update)
                chosen = np.r_[chosen, pool[best]]
        return chosen

    def final_rates(
        self, pairs: np.ndarray, choices: Sequence[np.ndarray], sample: Sample
    ) -> np.ndarray:
        """(choices, draws, rows) the adoption rates to report for some choices."""
        scenario = self.model.scenario
        if not self.model.setup.is_threshold_model:
            # A user's rule may read the network, and so tell a tie of weight 0 from none.
            scenarios = [self.new_ties.added_to(scenario, pairs[choice]) for choice in choices]
            return np.array([sample.rates(own, None, self.goal, self.steps) for own in scenarios])
        used = np.unique(np.concatenate(choices))
        sets = np.full((len(choices), max(len(used), 1)), _NO_PAIR)
        for row, choice in zip(sets, choices, strict=True):
            row[: len(choice)] = np.searchsorted(used, choice)
        return self._rates(self.new_ties.added_to(scenario, pairs[used]), len(used), sets, sample)

    def _rates(self, extended: Scenario, pool: int, sets: np.ndarray, sample: Sample) -> np.ndarray:
        """(sets, draws, rows) with only these (sets, size) among a scenario's last `pool` pairs.

        The other pairs get the weight 0, so that all sets share one network and one batch.
        """
        directions = 2 if self.new_ties.mutual else 1
        old_weights = np.asarray(extended.weight)[: extended.ties - directions * pool]

        def weights(variants: np.ndarray, _: np.ndarray) -> Values:
            cases = len(variants)
            new_weights = np.zeros((pool + 1, cases), old_weights.dtype)  # the last for _NO_PAIR
            new_weights[sets[variants].T, np.arange(cases)] = self.new_ties.weight
            old = np.repeat(old_weights[:, None], cases, axis=1)
            return {_WEIGHT: np.vstack([old, *[new_weights[:-1]] * directions])}

        return sample.rates_of_variants(
            extended, None, self.goal, self.steps, count=len(sets), vary=weights
        )

    def _beam(
        self,
        scenario: Scenario,
        pairs: np.ndarray,
        count: int,
        work_per_pick: float,
        advance: Callable[[], object],
    ) -> np.ndarray:
        """The best set of up to `count` pairs that a beam search meets. Among equals, fewer win."""
        extended = self.new_ties.added_to(scenario, pairs)
        sample = fresh_sample(self.model, _BEAM_DRAWS)
        work_per_set = self.steps * (extended.ties + extended.people) * sample.size
        beam_width = max(int(min(work_per_pick / work_per_set, _MOST_SETS) // len(pairs)), 1)
        counted = self.model.uncertainty.counted(sample.size)

        def merits_of(sets: np.ndarray) -> np.ndarray:
            rates = self._rates(extended, len(pairs), sets, sample)
            in_tail = np.sort(self.goal.welfare(rates), axis=1)[:, :counted]
            return in_tail.mean(axis=1) + _ADOPTION_WEIGHT * rates[..., -1].mean(axis=1)

        beam = np.zeros((1, 0), int)
        best = beam[0]
        highest = merits_of(np.full((1, 1), _NO_PAIR))[0]
        for _ in range(min(count, len(pairs))):
            grown = _with_one_more(beam, len(pairs))
            merits = merits_of(grown)
            beam = grown[np.argsort(-merits, kind="stable")[:beam_width]]
            if merits.max() > highest + ROUNDING:
                best, highest = beam[0], merits.max()
            advance()
        return best

    def _screened(self, scenario: Scenario, pairs: np.ndarray, count: int) -> np.ndarray:
        """Up to `count` pairs with the largest direct effects.

        Each group's listeners get a part of the places, and no one listener gets many.
        """
        extended = self.new_ties.added_to(scenario, pairs)
        ties = pd.DataFrame(
            {
                "effect": self._direct_effects(scenario, extended),
                "listener": np.asarray(extended.listeners)[scenario.ties :],
            }
        )
        per_listener = max(_PER_LISTENER, -(-count // scenario.people))
        ties = ties.sort_values("effect", ascending=False, kind="stable")
        ties = ties.groupby("listener").head(per_listener)
        is_member = self.goal.members[:, ties["listener"]]
        rank_in_group = np.where(is_member, is_member.cumsum(axis=1), np.inf)
        order = ties.index[np.argsort(rank_in_group.min(axis=0), kind="stable")]
        return pd.unique(order.to_numpy() % len(pairs))[:count]

    def _direct_effects(self, scenario: Scenario, extended: Scenario) -> np.ndarray:
        """(new ties,) how far each alone would raise its listener's chance, at the best step.

        A chance counts by whom that listener could reach in turn.
        """
        sample = fresh_sample(self.model, _SCREENING_DRAWS)
        histories = sample.run(scenario, None, KeepHistory(), self.steps).adoption
        thresholds, noise = self._thresholds_and_noise(scenario)

        is_new = np.arange(extended.ties) >= scenario.ties
        speakers = np.asarray(extended.speakers)[is_new]
        listeners = np.asarray(extended.listeners)[is_new]
        attention = np.asarray(averaged(extended, 0, self.steps - 1).tie_attention(), float)
        old_ends = np.asarray(scenario.listeners), np.asarray(scenario.speakers)
        old_total = np.bincount(old_ends[0], attention[~is_new], scenario.people)
        new_total = old_total[listeners] + attention[is_new]
        new_part = (attention[is_new] / np.where(new_total > 0, new_total, 1))[:, None]

        shape = scenario.people, scenario.people
        old_shares = np.asarray(tie_shares(averaged(scenario, 0, self.steps - 1)))
        hears = csr_array((old_shares, old_ends), shape)
        never_adopts = 1 - histories[-1]
        reach = _VALUE_OF_REACH * hears.T @ never_adopts

        def chance(share: np.ndarray) -> np.ndarray:
            return np.where(share > 0, expit((share - thresholds[listeners, None]) / noise), 0)

        effects = np.zeros((len(listeners), sample.size))
        for step, adoption in enumerate(histories[:-1]):
            share = (hears @ adoption)[listeners]
            new_share = share + new_part * (adoption[speakers] - share)
            time_left = 1 - (step + 1) / len(histories)
            value = (never_adopts + time_left * reach) * (1 - histories[step + 1])
            effects = np.maximum(effects, (chance(new_share) - chance(share)) * value[listeners])
        return effects.mean(axis=1)

    def _thresholds_and_noise(self, scenario: Scenario) -> tuple[np.ndarray, float]:
        """The (people,) mean thresholds, and the scale of a logistic law around them."""
        resistivity = np.asarray(scenario.resistivity)
        drawn = self.model.threshold_noise if self.model.is_robust else None
        if drawn is None:
            return resistivity, _LEAST_NOISE
        noise = self.model.uncertainty.noise * WIDTHS[drawn.law]
        return resistivity + np.asarray(drawn.shift), max(noise, _LEAST_NOISE)


def _with_one_more(sets: np.ndarray, pool: int) -> np.ndarray:
    """Every distinct set that one of these (sets, size) makes with another of `pool` pairs."""
    grown = np.c_[np.repeat(sets, pool, axis=0), np.tile(np.arange(pool), len(sets))]
    grown = np.unique(np.sort(grown, axis=1), axis=0)
    return grown[(np.diff(grown, axis=1) > 0).all(axis=1)]
