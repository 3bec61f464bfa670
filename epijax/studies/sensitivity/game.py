"""A metric as a function of how much of each part of the bias is switched on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.pytree import in_current_precision
from epijax.engine.draws import Draws
from epijax.engine.estimate import Estimate
from epijax.engine.estimators import Counterfactual, Estimator, Relaxed, Score
from epijax.engine.evaluate import evaluate, measure_runs
from epijax.engine.ex_ante import Pooling, is_ex_ante
from epijax.engine.named_metrics import Metric
from epijax.errors import InputError
from epijax.model.parameters import FACTOR, read, write
from epijax.model.scenario import Scenario, names_of
from epijax.model.setup import Setup

_COUNTERFACTUAL_RUNS, _SCORED_RUNS = 8, 64  # for one noisy gradient
_PLACES_OF_LEADERS = 17  # along the diagonal, at which a metric ex ante finds its groups


@dataclass(frozen=True)
class Game:
    """The metric as a function of (players,) shares, from none of a part's bias to all of it."""

    setup: Setup
    metric: Metric
    steps: int
    part_of: np.ndarray | None  # as from `doubted_parts`
    players: int
    keys: np.ndarray | None

    def value(self, shares: np.ndarray) -> np.ndarray:
        """(runs,)"""
        samples: Any = evaluate(self._at(shares), [self.metric], self.steps, keys=self.keys).samples
        return samples[0, 0]

    def effect(self) -> Estimate:
        return Estimate.of(self.value(np.ones(self.players)) - self.value(np.zeros(self.players)))

    def value_and_gradient(self, shares: np.ndarray) -> tuple[float, np.ndarray]:
        """Of a smooth model."""
        value, gradient = _value_and_gradient(
            shares, self.setup, self.metric, self.steps, self.part_of, Relaxed(), None
        )
        return float(value), np.asarray(gradient)

    def noisy_gradient(self, draws: Draws) -> Callable[[np.ndarray], np.ndarray]:
        """For a random model, an unbiased gradient at equal shares, each time on fresh draws."""
        per_run_metric = self._linearised()
        estimator: Estimator = Counterfactual()
        runs = _COUNTERFACTUAL_RUNS
        if not Counterfactual.suits(self.setup, (per_run_metric(1),)):
            estimator = Score.of(self.setup, (per_run_metric(1),), self.steps)
            runs = _SCORED_RUNS

        def gradient(shares: np.ndarray) -> np.ndarray:
            function = per_run_metric(shares[0])
            _, gradient = _value_and_gradient(
                shares, self.setup, function, self.steps, self.part_of, estimator, draws.take(runs)
            )
            return np.asarray(gradient)

        return gradient

    def _linearised(self) -> Callable[[float], Metric]:
        """At each equal share, a metric of single runs with the same gradient."""
        if not is_ex_ante(self.metric):
            return lambda _: self.metric
        pooling = Pooling.of(self.setup.scenario, [self.metric])
        places = np.linspace(0, 1, _PLACES_OF_LEADERS)
        models = (self._at(np.full(self.players, place)) for place in places)
        tables = [measure_runs(own, pooling.figures, self.steps, keys=self.keys) for own in models]
        curves = np.mean(tables, axis=(2, 3)).T  # (groups, places)

        def at(share: float) -> Metric:
            means = np.array([[np.interp(share, places, curve)] for curve in curves])
            return pooling.linearised(means)[0]

        return at

    def _at(self, shares: np.ndarray) -> Setup:
        return _partly_biased(self.setup, self.part_of, shares.astype(float))


def doubted_parts(scenario: Scenario, by: str) -> tuple[list[Any], np.ndarray | None]:
    """The parts' names, and each speaker's part (-1 if nobody doubts them); None for groups."""
    if by == "group":
        if not scenario.groups or scenario.credibility is not None:
            raise InputError(
                "No group's factor acts in this scenario. Give it groups, or if credibility is "
                'given per tie, attribute by "speaker".'
            )
        return list(scenario.groups), None
    speakers = np.asarray(scenario.speakers)
    is_biased = np.asarray(scenario.tie_credibility()) != np.asarray(scenario.reliability)[speakers]
    doubted = np.unique(speakers[is_biased])
    if doubted.size == 0:
        raise InputError("Everyone is believed as they deserve. Give the scenario a bias to split.")
    part_of = np.full(scenario.people, -1)
    if by == "speaker":
        part_of[doubted] = np.arange(len(doubted))
        labels = names_of(scenario)
        return [labels[person] for person in doubted], part_of
    profiles, part_of[doubted] = np.unique(
        np.asarray(scenario.membership).T[doubted], axis=0, return_inverse=True
    )
    names = np.array(scenario.groups, object)
    return [" & ".join(names[profile]) or "no group" for profile in profiles], part_of


@jax.jit
def _partly_biased(setup: Setup, part_of: jax.Array | None, shares: jax.Array) -> Setup:
    """With each part's bias between none (share 0) and all of it (share 1)."""
    setup = in_current_precision(setup)
    scenario = setup.scenario
    if part_of is None:
        return write(setup, {FACTOR: read(setup, FACTOR) ** shares})
    share = jnp.append(shares, 0)[part_of[scenario.speakers]]
    fair = scenario.reliability[scenario.speakers]
    biased = scenario.tie_credibility()
    has_ratio = (fair > 0) & (biased > 0)
    ratio = jnp.where(has_ratio, biased / jnp.where(has_ratio, fair, 1), 1)
    between = jnp.where(has_ratio, fair * ratio**share, fair + share * (biased - fair))
    return setup._replace(scenario=scenario.replace(credibility=between))


@jax.jit(static_argnums=(2, 3))
@jax.value_and_grad
def _value_and_gradient(
    shares: jax.Array,
    setup: Setup,
    metric: Metric,
    steps: int,
    part_of: jax.Array | None,
    estimator: Estimator,
    keys: Any,
) -> jax.Array:
    return estimator.metrics(_partly_biased(setup, part_of, shares), (metric,), steps, keys)[0]
