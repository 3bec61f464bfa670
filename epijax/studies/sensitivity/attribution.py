"""Whose credibility matters: the effect of bias, split into parts that add up to it."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from epijax.base.checks import check_steps, one_number, whole_number
from epijax.base.pytree import in_current_precision
from epijax.base.randomness import numpy_generator
from epijax.base.result import Result, Section
from epijax.engine.draws import Draws, run_keys
from epijax.engine.estimate import Estimate
from epijax.engine.estimators import Counterfactual, Estimator, Relaxed
from epijax.engine.evaluate import evaluate
from epijax.engine.named_metrics import Metric, find_one_metric
from epijax.errors import InputError, suggest, warn
from epijax.model.deciders import NoisyDecider
from epijax.model.fitted import Fitted
from epijax.model.parameters import FACTOR, read, write
from epijax.model.policies import Policy
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario, names_of
from epijax.model.setup import Setup, make_setup
from epijax.studies.sensitivity.splitting import integrated_gradients, sampled_integral, shapley

_TEMPERATURES = [0.02 / 2**halvings for halvings in range(10)]
_NEGLIGIBLE = 1e-9
_RUNS_PER_GRADIENT = 8
_KINDS_OF_PART = ("group", "intersection", "speaker")
_METHODS = ("shapley", "gradients")


@dataclass(frozen=True, eq=False, repr=False)
class Attribution(Result):
    """The result of `attribute`.

    Attributes:
        metric: The metric's name; `by` and `method` are as chosen.
        table: A row per group, intersection or speaker: its `part` of the effect, and the
            `standard_error` of one from sampled orders or draws (otherwise 0).
        effect: Biased minus fair, under the rule; `standard_error` is 0 unless that is random.
        temperature: That of the integrated gradients; None for Shapley values.
        remedy: What to do if the parts do not add up; otherwise empty.
    """

    metric: str
    by: str
    method: str
    table: pd.DataFrame
    effect: float
    temperature: float | None
    remedy: str
    standard_error: float = 0.0

    @property
    def cautions(self) -> tuple[str, ...]:
        """There is one unless the parts add up to `effect` within 1%, or three standard errors."""
        return (self.remedy,) if self.remedy else ()

    def largest(self, count: int) -> pd.DataFrame:
        """The `count` largest parts by size, and then one row for the sum of any others."""
        ranked = self.table.sort_values("part", key=abs, ascending=False)
        if len(ranked) <= count + 1:
            return ranked
        name = pd.Index([f"{len(ranked) - count:,} others"], name=self.by)
        others = pd.DataFrame({"part": ranked["part"].iloc[count:].sum()}, name)
        return pd.concat([ranked.head(count), others])

    def _sections(self) -> list[Section]:
        rows = self.largest(12)
        rows = rows if rows["standard_error"].any() else rows.drop(columns="standard_error")
        error = f" ± {self.standard_error:.2g}" if self.standard_error else ""
        source = "Shapley values" if self.method == "shapley" else "Integrated gradients"
        if self.temperature is not None:
            source += f" on the smooth model, at temperature {self.temperature:.2g}"
        heading = f"The effect of bias on {self.metric}, {self.effect:+.4g}{error}, by {self.by}"
        return [Section(heading, rows.reset_index(), [f"{source}."])]


def attribute(
    scenario: Scenario | Fitted,
    metric: str | Metric,
    *,
    by: str = "group",
    method: str | None = None,
    policy: Policy | None = None,
    rule: Rule | None = None,
    steps: int = 20,
    temperature: float | None = None,
    permutations: int = 32,
    runs: int = 256,
    random_seed: Any = 0,
    progress: bool = True,
) -> Attribution:
    """Split the biased-minus-fair effect on a metric over those who are doubted.

    Args:
        scenario: The people, or a fit, which is taken at its estimate.
        metric: A name such as "cost", or a function of (scenario, run).
        by: "group" switches each group's factor on. "intersection" does so for the speakers who
            are in exactly one combination of groups, and "speaker" for each person.
        method: "shapley" takes Shapley values; over ten parts, it samples `permutations` orders
            at a run per part. "gradients" integrates along factor ** t, from t = 0 to 1: those
            of `Expected` under `Sampled`, and else those of the rule's smooth form. The latter
            method is the default for speakers only, and only if the rule has a smooth form.
        policy: The policy that pays; by default none.
        rule: The model. A random one is averaged over `runs` common draws.
        steps: The number of steps.
        temperature: Of the `Sigmoid` that stands for the exact rule. By default, it is halved
            from 0.02 until the smooth effect is the exact one.
        permutations: The orders from which Shapley values are sampled.
        runs: The draws of a random rule.
        random_seed: Seeds the draws and the orders.
        progress: Whether long work shows a bar.

    >>> import epijax as ej
    >>> found = ej.attribute(ej.datasets.electric_cars(), "cost", policy=ej.LQR())
    >>> list(found.table.index), bool(np.isclose(found.table["part"].sum(), found.effect))
    (['women', 'low_income', 'older'], True)
    """
    setup = make_setup(scenario, policy, rule).drawing()
    name, function = find_one_metric(setup.scenario, metric)
    method = _method(setup, by, method)
    if temperature is not None:
        temperature = one_number("temperature", temperature)
    orders = whole_number("permutations", permutations, 2)
    generator = numpy_generator(random_seed)
    names, part_of = _parts(setup.scenario, by)
    game = _Game(
        setup=setup,
        metric=function,
        steps=check_steps(steps, 1),
        part_of=part_of,
        players=len(names),
        keys=run_keys(setup, runs, random_seed),
    )

    # An effect can be a thousandth of the metric, which float32 would blur.
    with jax.enable_x64(True):
        effect = game.effect()
        error_of_sum, used_temperature = 0.0, None
        if method == "shapley":
            parts = shapley(game.value, game.players, orders, generator, progress)
        elif Counterfactual.suits(setup, (function,)):
            fresh = Draws(random_seed, setup.rule)
            fresh.take(runs)  # those of the effect
            parts = sampled_integral(
                lambda shares: game.noisy_gradient(shares, fresh),
                game.players,
                runs,
                generator,
                progress,
            )
            sums = np.asarray(parts.samples).sum(axis=0)
            error_of_sum = float(Estimate.of(sums).standard_error)
        else:
            smooth, used_temperature = _relaxed(game, float(effect.mean), temperature)
            integral = integrated_gradients(smooth.value_and_gradient, game.players, progress)
            parts = Estimate.of(integral[:, None])
    if not np.isfinite([effect.mean, *parts.mean]).all():
        raise InputError(
            f"{name} is not finite in every run. Raise steps, or choose another metric."
        )

    error = float(np.hypot(effect.standard_error, error_of_sum))
    remedy = _remedy(float(parts.mean.sum()), float(effect.mean), error)
    if remedy:
        warn(remedy)
    index = pd.Index(names, name=by, tupleize_cols=False)
    return Attribution(
        metric=name,
        by=by,
        method=method,
        table=pd.DataFrame({"part": parts.mean, "standard_error": parts.standard_error}, index),
        effect=float(effect.mean),
        temperature=used_temperature,
        remedy=remedy,
        standard_error=float(effect.standard_error),
    )


def _method(setup: Setup, by: str, given: str | None) -> str:
    if by not in _KINDS_OF_PART:
        raise InputError(f"Cannot attribute by {by!r}. {suggest(by, _KINDS_OF_PART)}")
    if given is None:
        return "gradients" if by == "speaker" and setup.has_smooth_form else "shapley"
    if given not in _METHODS:
        raise InputError(f"There is no method {given!r}. {suggest(given, _METHODS)}")
    if given == "gradients" and not setup.has_smooth_form:
        raise InputError('This rule has no smooth form to take gradients of: use method="shapley".')
    return given


@dataclass(frozen=True)
class _Game:
    """The metric as a function of (players,) shares, from none of a part's bias to all of it."""

    setup: Setup
    metric: Metric
    steps: int
    part_of: np.ndarray | None  # as from `_parts`
    players: int
    keys: np.ndarray | None

    def value(self, shares: np.ndarray) -> np.ndarray:
        """(runs,)"""
        model = _partly_biased(self.setup, self.part_of, shares.astype(float))
        samples: Any = evaluate(model, [self.metric], self.steps, keys=self.keys).samples
        return samples[0, 0]

    def effect(self) -> Estimate:
        return Estimate.of(self.value(np.ones(self.players)) - self.value(np.zeros(self.players)))

    def value_and_gradient(self, shares: np.ndarray) -> tuple[float, np.ndarray]:
        """Of a smooth model."""
        return self._differentiated(shares, Relaxed(), None)

    def noisy_gradient(self, shares: np.ndarray, draws: Draws) -> np.ndarray:
        """An unbiased one, on fresh draws."""
        return self._differentiated(shares, Counterfactual(), draws.take(_RUNS_PER_GRADIENT))[1]

    def _differentiated(
        self, shares: np.ndarray, estimator: Estimator, keys: np.ndarray | None
    ) -> tuple[float, np.ndarray]:
        value, gradient = _value_and_gradient(
            shares, self.setup, self.metric, self.steps, self.part_of, estimator, keys
        )
        return float(value), np.asarray(gradient)


def _relaxed(game: _Game, effect: float, temperature: float | None) -> tuple[_Game, float | None]:
    """The game under the rule's smooth form, and the temperature to which that was cooled.

    That is the warmest at which the smooth effect is exact, as colder costs more to integrate.
    """
    smooth = game.setup.relaxed()
    rule = smooth.rule
    if not (game.setup.is_exact and isinstance(rule, NoisyDecider)):
        return replace(game, setup=smooth, keys=None), None

    def at(temperature: float) -> _Game:
        return replace(game, setup=smooth._replace(rule=rule.like(rule, temperature=temperature)))

    if temperature is not None:
        return at(temperature), temperature
    misses = {}
    for tried in _TEMPERATURES:
        misses[tried] = abs(float(at(tried).effect().mean) - effect)
        if misses[tried] <= 0.007 * abs(effect) + _NEGLIGIBLE:
            break
    best = min(misses, key=misses.__getitem__)
    return at(best), best


def _remedy(total: float, exact: float, error: float) -> str:
    if abs(total - exact) <= max(0.01 * abs(exact), 3 * error) + _NEGLIGIBLE:
        return ""
    return (
        f"The parts add up to {total:.4g}, but the exact effect is {exact:.4g}. "
        'Use method="shapley".'
    )


def _parts(scenario: Scenario, by: str) -> tuple[list[Any], np.ndarray | None]:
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
    fair, biased = scenario.reliability[scenario.speakers], scenario.tie_credibility()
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
