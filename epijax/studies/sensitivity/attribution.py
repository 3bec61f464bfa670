"""Whose credibility matters: the effect of bias, split into parts that add up to it."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from epijax.base.checks import one_number, whole_number
from epijax.base.randomness import numpy_generator
from epijax.base.result import Result, Section
from epijax.engine.draws import Draws, run_keys
from epijax.engine.estimate import Estimate
from epijax.engine.named_metrics import Metric, find_one_metric
from epijax.engine.relaxation_check import (
    TOLERANCE_OF_VALUES,
    disagreement,
    disagrees,
    on_exact_model,
)
from epijax.errors import InputError, suggest, warn
from epijax.model.deciders import NoisyDecider
from epijax.model.fitted import Fitted
from epijax.model.noise import SLIGHT_NOISE
from epijax.model.policies import Policy
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup, make_setup
from epijax.model.simulate import steps_that_fit
from epijax.studies.sensitivity.game import Game, doubted_parts
from epijax.studies.sensitivity.splitting import integrated_gradients, sampled_integral, shapley

_NEGLIGIBLE = 1e-9
_MOST_RELATIVE_ERROR = 0.44  # of the parts as a whole, which leaves a cosine of 0.9 with the truth
_KINDS_OF_PART = ("group", "intersection", "speaker")
_METHODS = ("shapley", "gradients")


@dataclass(frozen=True, eq=False, repr=False)
class Attribution(Result):
    """The result of `attribute`.

    Attributes:
        metric: The metric's name.
        by: What the parts are: "group", "intersection" or "speaker".
        method: How they were found: "shapley" or "gradients".
        table: A row per group, intersection or speaker, with its `part` of the effect. The part's
            `standard_error` comes from sampling orders or draws, and is 0 if nothing was sampled.
        effect: The metric with the bias less that without. The parts add up to it.
        temperature: The temperature of the `Sigmoid` whose gradients were asked for, or None.
        remedy: What to do if the parts cannot be trusted; otherwise empty.
        standard_error: The standard error of `effect` if that is a mean over draws, and otherwise
            0.
        exact_effect: Under an exact rule, the effect without any noise; otherwise NaN.
        noise: The scale of the threshold noise that an exact rule was given, or None.
    """

    metric: str
    by: str
    method: str
    table: pd.DataFrame
    effect: float
    temperature: float | None
    remedy: str
    standard_error: float = 0.0
    exact_effect: float = np.nan
    noise: float | None = None

    @property
    def cautions(self) -> tuple[str, ...]:
        """For parts that are mostly noise, or miss `effect` by 1% and three standard errors."""
        return (self.remedy,) if self.remedy else ()

    def largest(self, count: int) -> pd.DataFrame:
        """The `count` largest parts by size, and then one row for the sum of any others.

        Args:
            count: The number of parts to list. If only one more would be left, it is listed too.
        """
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
        if self.noise is not None:
            source += (
                f" of the mean under threshold noise of scale {self.noise:.3g}. Without noise the "
                f"effect is {self.exact_effect:+.4g}"
            )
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
    steps: int | None = None,
    noise: float | None = None,
    temperature: float | None = None,
    permutations: int = 32,
    runs: int = 256,
    random_seed: Any = 0,
    progress: bool = True,
) -> Attribution:
    """Split the effect of bias on a metric into parts, one for each group or speaker.

    The effect is the metric with the bias, less the metric in the fair network.

    Args:
        scenario: The people, as a `Scenario`, or a fit from `calibrate`, which is taken at its
            estimate.
        metric: The name of a metric, such as "cost" or "voice[women]", or a function of (scenario,
            run).
        by: What the parts are. "group" switches each group's bias factor on in turn. "intersection"
            does so for the speakers who are in exactly one combination of groups, and "speaker" for
            each person.
        method: "shapley" takes Shapley values. With more than ten parts it samples orders of them,
            and each order takes a run per part. "gradients" integrates the unbiased gradient of the
            mean along factor ** t, from t = 0 to 1. The default is "gradients" for speakers if the
            model has a gradient, and otherwise "shapley".
        policy: The policy that pays people to adopt, such as `LQR()`. By default nobody is paid.
        rule: The rule by which people adopt. By default it is the rule that the scenario or the fit
            remembers, or else `Exact()`. A random one is averaged over `runs` draws. A smooth one
            is taken as it is, and its effect is checked against exact runs.
        steps: The number of steps in each run, after step 0. By default it is 20, or for a fit as
            many as its data cover.
        noise: For an exact rule, the scale of threshold noise under which to take the mean that is
            split. By default Shapley values take no noise, and gradients, which need some, take
            0.02.
        temperature: For the gradients of an exact rule, the temperature of a `Sigmoid` whose
            gradients are integrated in place of the mean's. By default no `Sigmoid` is used.
        permutations: The number of orders from which Shapley values are sampled.
        runs: The number of draws of a random rule, or of the noise.
        random_seed: Seeds the draws and the orders: an integer or a JAX key.
        progress: Whether to show a progress bar during long work.

    Returns:
        An `Attribution`, whose `table` has a row per part.

    >>> import epijax as ej
    >>> found = ej.attribute(ej.datasets.electric_cars(), "cost", policy=ej.LQR())
    >>> list(found.table.index), bool(np.isclose(found.table["part"].sum(), found.effect))
    (['women', 'low_income', 'older'], True)
    """
    given = make_setup(scenario, policy, rule).drawing()
    name, function = find_one_metric(given.scenario, metric)
    if noise is not None:
        noise = one_number("noise", noise)
    if temperature is not None:
        temperature = one_number("temperature", temperature)
    method, model = _method_and_model(given, by, method, noise, temperature)
    is_cooled = given.is_exact and model.is_smooth
    if temperature is not None and not is_cooled:
        warn("temperature changes nothing, as it concerns only the gradients of an exact rule.")
    orders = whole_number("permutations", permutations, 2)
    generator = numpy_generator(random_seed)
    names, part_of = doubted_parts(given.scenario, by)
    game = Game(
        setup=model,
        metric=function,
        steps=steps_that_fit(given.scenario, steps, 1),
        part_of=part_of,
        players=len(names),
        keys=run_keys(model, runs, random_seed),
    )

    # An effect can be a thousandth of the metric, which float32 would blur.
    with jax.enable_x64(True):
        exact_effect = replace(game, setup=given, keys=None).effect() if given.is_exact else None
        # A relaxation that stands for an exact rule must add up to that rule's effect.
        effect = game.effect() if exact_effect is None or model.is_random else exact_effect
        if method == "shapley":
            parts = shapley(game.value, game.players, orders, generator, progress)
        elif model.is_random:
            fresh = Draws(random_seed, model.rule)
            fresh.take(runs)  # those of the effect
            noisy_gradient = game.noisy_gradient(fresh)
            parts = sampled_integral(noisy_gradient, game.players, runs, generator, progress)
        else:
            integral = integrated_gradients(game.value_and_gradient, game.players, progress)
            parts = Estimate.of(integral[:, None])
        if not np.isfinite([effect.mean, *parts.mean]).all():
            raise InputError(
                f"{name} is not finite in every run. Raise steps, or choose another metric."
            )
        remedy = _if_parts_miss(parts, effect, method)
        if given.is_smooth and not remedy:
            remedy = _if_exact_runs_disagree(game, float(effect.mean), runs, random_seed)
    if remedy:
        warn(remedy)
    index = pd.Index(names, name=by, tupleize_cols=False)
    return Attribution(
        metric=name,
        by=by,
        method=method,
        table=pd.DataFrame({"part": parts.mean, "standard_error": parts.standard_error}, index),
        effect=float(effect.mean),
        temperature=temperature if is_cooled else None,
        remedy=remedy,
        standard_error=float(effect.standard_error),
        exact_effect=np.nan if exact_effect is None else float(exact_effect.mean),
        noise=(noise or SLIGHT_NOISE) if model.is_random and given.is_exact else None,
    )


def _method_and_model(
    setup: Setup, by: str, method: str | None, noise: float | None, temperature: float | None
) -> tuple[str, Setup]:
    """The method, and the model whose effect it splits."""
    if by not in _KINDS_OF_PART:
        raise InputError(f"Cannot attribute by {by!r}. {suggest(by, _KINDS_OF_PART)}")
    if method is not None and method not in _METHODS:
        raise InputError(f"There is no method {method!r}. {suggest(method, _METHODS)}")
    if noise is not None and (temperature is not None or not setup.is_exact):
        raise InputError("noise concerns an exact rule, without a temperature. Leave it out.")
    model = setup if noise is None else setup.with_noise(noise)
    if method == "shapley" or (method is None and by != "speaker"):
        return "shapley", model

    differentiable = _differentiable(model, temperature)
    if differentiable is not None:
        return "gradients", differentiable
    if method is not None:
        raise InputError('This rule has no gradient to integrate: use method="shapley".')
    return "shapley", model


def _differentiable(setup: Setup, temperature: float | None) -> Setup | None:
    """A smooth model, or a random one whose mean has a gradient in every speaker; if any."""
    if setup.is_exact and temperature is not None and setup.has_smooth_form:
        smooth = setup.relaxed()
        if isinstance(smooth.rule, NoisyDecider):
            return smooth._replace(rule=smooth.rule.like(smooth.rule, temperature=temperature))
        return smooth
    if setup.is_exact and not setup.makes_whole_runs:
        setup = setup.with_noise(SLIGHT_NOISE)
    has_gradient = setup.is_smooth or (setup.has_log_prob and not setup.needs_whole_adoption)
    return setup if has_gradient else None


def _if_parts_miss(parts: Estimate, effect: Estimate, method: str) -> str:
    total = float(parts.mean.sum())
    error = float(effect.standard_error)
    is_sampled_integral = method == "gradients" and parts.standard_error.any()
    if is_sampled_integral:
        sums = np.asarray(parts.samples).sum(axis=0)
        error = float(np.hypot(error, Estimate.of(sums).standard_error))
    if abs(total - effect.mean) > max(0.01 * abs(float(effect.mean)), 3 * error) + _NEGLIGIBLE:
        return (
            f"The parts add up to {total:.4g}, but the exact effect is {effect.mean:.4g}. "
            'Use method="shapley".'
        )
    if is_sampled_integral and parts.relative_error > _MOST_RELATIVE_ERROR:
        return "The parts are mostly noise. Raise `runs` or `noise`, or attribute by group."
    return ""


def _if_exact_runs_disagree(game: Game, effect: float, runs: int, random_seed: Any) -> str:
    """For a game under a smooth rule."""
    random = game.setup.relaxed_from()
    if random is None:
        return ""
    exact = replace(game, setup=random, keys=run_keys(random, runs, random_seed)).effect()
    if not disagrees(np.asarray(effect), exact, TOLERANCE_OF_VALUES, level=np.zeros(())):
        return ""
    return disagreement(game.setup, f"the effect is {effect:.3g}, but {on_exact_model(exact)}")
