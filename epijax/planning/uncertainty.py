"""Draws of the thresholds and bias factors that nobody knows exactly."""

import copy
import itertools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.checks import NON_NEGATIVE, POSITIVE, Domain, one_number, span
from epijax.base.pytree import assign
from epijax.engine.backends.dense import measure_batch
from epijax.engine.measure import Runner, fresh_draws
from epijax.errors import InputError
from epijax.model.bias import moving_factors
from epijax.model.fitted import Fitted, is_fitted
from epijax.model.noise import (
    Sampled,
    inner_noise,
    is_random,
    takes_uniforms,
    with_temperature,
)
from epijax.model.parameters import FACTOR, ParameterPath, parse_all, read, shape_in_full
from epijax.model.policies import Schedule
from epijax.model.rules import TIE_TOLERANCE, Rule
from epijax.model.scenario import Scenario, has_prejudice_model
from epijax.model.setup import Setup, make_setup
from epijax.model.simulate import Run


@dataclass(frozen=True, init=False)
class Uncertainty:
    """How far the scenario may be from the truth, and which outcomes to guard against.

    Args:
        noise: The scale of the logistic error on each threshold, drawn once per person. Its
            standard deviation is 1.8 times that. Or a random rule. Or a `Calibration`: each world
            then takes the bias, thresholds, noise and chances of one of its `draws`.
        factor: A (low, high) from which each group's bias factor is drawn uniformly; by default
            the factors are known. A group with factor 1 keeps it, unless all have it.
        tail: The worst part of the draws whose mean counts. 1 is the plain mean.

    >>> Uncertainty(0.02, factor=(0.3, 0.8), tail=0.1)
    Uncertainty(noise=0.02, factor=(0.3, 0.8), tail=0.1)
    """

    noise: float
    factor: tuple[float, float] | None
    tail: float
    rule: Any = field(repr=False)
    refits: "Refits | None" = field(default=None, repr=False, compare=False)

    def __init__(
        self, noise: float | Rule | Fitted = 0.05, *, factor: Any = None, tail: float = 1.0
    ) -> None:
        refits = _refits_of(noise) if is_fitted(noise) else None
        rule: Any = noise.rule if is_fitted(noise) else noise if hasattr(noise, "step") else None
        if rule is not None and not is_random(rule):
            raise InputError(
                "This rule draws nothing, and plans are judged on exact runs: give True, a noise "
                "or a random rule such as Sampled."
            )
        scale = noise if rule is None else (inner_noise(rule) or Sampled()).temperature
        assign(
            self,
            noise=one_number("noise", scale, NON_NEGATIVE),
            factor=None if factor is None else span("factor", factor, POSITIVE, may_be_point=True),
            tail=one_number("tail", tail, Domain(0.01, 1)),
            rule=rule,
            refits=refits,
        )

    def counted(self, draws: int) -> int:
        """How many of the draws lie in the tail."""
        return math.ceil(self.tail * draws - 1e-9)

    def in_tail(self, values: np.ndarray) -> np.ndarray:
        """(draws,) terms whose mean is that of the lowest values, and has their standard error."""
        counted = self.counted(len(values))
        edge = np.sort(values)[counted - 1]
        return edge + np.minimum(values - edge, 0) * len(values) / counted


Robust = bool | Uncertainty | Rule | Fitted
_TEMPERATURE, _SHIFT = ParameterPath("rule.temperature", None), ParameterPath("rule.shift", None)
_MOST_CELLS = 2**25  # of the spontaneous chances of all refits


class Refits(NamedTuple):
    """A fit's draws. Payments act on one resistivity, so thresholds differ by the shift."""

    resistivity: np.ndarray
    values: dict[ParameterPath, Any]  # with the draws last; the noise is relative to the fit's


def _refits_of(fitted: Fitted) -> Refits:
    known, law, rows = np.asarray(fitted.scenario.resistivity), fitted.rule, []
    paths = [
        "rule.spontaneous",
        *["bias.factor", "bias.solidarity"] * has_prejudice_model(fitted.scenario),
    ]
    most = max(_MOST_CELLS // law.spontaneous.size, 32)
    for scenario, rule in itertools.islice(fitted.drawn_models(), most):
        setup = Setup(scenario, None, rule)
        row = {
            path: np.broadcast_to(read(setup, path), shape_in_full(setup, path))
            for path in parse_all(setup, paths)
        }
        shift = np.asarray(scenario.resistivity) + np.asarray(rule.shift) - known
        rows.append(
            row
            | {
                _SHIFT: shift,
                _TEMPERATURE: np.asarray(rule.temperature) / np.asarray(law.temperature),
            }
        )
    return Refits(known, jax.tree.map(lambda *parts: jnp.asarray(np.stack(parts, axis=-1)), *rows))


def changed(uncertainty: Uncertainty, **fields: Any) -> Uncertainty:
    """A copy with other values."""
    return assign(copy.copy(uncertainty), **fields)


def without_bias(uncertainty: Uncertainty) -> Uncertainty:
    """A copy that leaves a scenario's bias as it is."""
    if refits := uncertainty.refits:
        refits = refits._replace(values={at: one for at, one in refits.values.items() if at.is_own})
    return changed(uncertainty, factor=None, refits=refits)


def check_uncertainty(given: Any, scenario: Scenario) -> Uncertainty | None:
    """True stands for the default, and False or None for certainty."""
    if given is None or isinstance(given, bool):
        return Uncertainty() if given else None
    if hasattr(given, "step"):
        if make_setup(scenario, rule=given).is_exact:
            return None
        given = Uncertainty(given)
    given = Uncertainty(given) if is_fitted(given) else given
    if not isinstance(given, Uncertainty):
        raise InputError(f"robust is {given!r}. Give True, an epijax.Uncertainty or a fit.")
    if given.refits and not np.array_equal(given.refits.resistivity, scenario.resistivity):
        raise InputError(
            "robust holds a fit with other thresholds than these. Give fitted.scenario."
        )
    if law := inner_noise(given.rule):
        law.check(scenario)
    if given.factor is not None and not has_prejudice_model(scenario):
        raise InputError(
            "robust draws bias factors, but none acts here: the scenario has no groups, or its "
            "credibility is given per tie. Leave out factor."
        )
    return given


class Worlds(NamedTuple):
    """A random rule with its draws, which are on the last axis."""

    rule: Any
    draws: Any  # as `measure_batch` takes them
    factors: np.ndarray | None  # (groups, draws)
    which: np.ndarray | None = None  # (draws,) each one's place among the refits
    refits: dict[ParameterPath, Any] | None = None

    @property
    def values(self) -> dict[ParameterPath, Any]:
        """Of the parameters that differ between the worlds."""
        values = {path: table[..., self.which] for path, table in (self.refits or {}).items()}
        return values if self.factors is None else values | {FACTOR: self.factors}

    @property
    def size(self) -> int:
        return self.draws.shape[-1]

    def measure(self, scenario: Scenario, inputs: Any, summary: Any, **options: Any) -> Any:
        """`measure_batch` in these worlds, under (steps, people) inputs."""
        setup = Setup(scenario, Schedule(inputs), self.rule)
        return measure_batch(setup, self.values, len(inputs), summary, draws=self.draws, **options)


def threshold_noise(scenario: Scenario, uncertainty: Uncertainty) -> Sampled:
    """The uncertainty's own noise, or what stands in for a user's rule in the search."""
    law = inner_noise(uncertainty.rule) or assign(
        object.__new__(Sampled), random_seed=np.zeros(2, np.uint32)
    )
    # Ties still adopt, which matters without noise.
    shift = np.asarray(law.shift) - TIE_TOLERANCE * np.asarray(scenario.resistivity)
    return assign(copy.copy(law), temperature=uncertainty.noise, shift=shift)


def draw_worlds(
    scenario: Scenario,
    uncertainty: Uncertainty,
    count: int,
    generator: np.random.Generator,
    *,
    for_search: bool = False,
) -> Worlds:
    """Independent draws; `for_search`, always of threshold noise."""
    rule, law = uncertainty.rule, threshold_noise(scenario, uncertainty)
    if for_search or rule is None or takes_uniforms(rule):
        rows = [generator.random((scenario.people, count)).astype(jnp.result_type(float))]
        rows += [] if rule is None else [generator.random(rows[0].shape, np.float32)]
        rule, draws = law, np.stack(rows)
    else:
        rule = make_setup(scenario, rule=with_temperature(rule, uncertainty.noise)).rule
        draws = fresh_draws(Setup(scenario, None, rule), 2, count, generator)
    return Worlds(rule, draws, *draw_parameters(scenario, uncertainty, count, generator))


def draw_parameters(
    scenario: Scenario, uncertainty: Uncertainty, count: int, generator: np.random.Generator
) -> tuple[Any, Any, Any]:
    """The `factors`, `which` and `refits` of so many worlds."""
    factors = _draw_factors(scenario, uncertainty, count, generator)
    if uncertainty.refits is None:
        return factors, None, None
    noises = uncertainty.refits.values[_TEMPERATURE] * max(uncertainty.noise, 1e-9)
    which = np.resize(generator.permutation(len(noises)), count)
    return factors, which, uncertainty.refits.values | {_TEMPERATURE: noises}


def _draw_factors(
    scenario: Scenario, uncertainty: Uncertainty, count: int, generator: np.random.Generator
) -> np.ndarray | None:
    """(groups, count), or None if they are known."""
    if uncertainty.factor is None:
        return None
    present = np.broadcast_to(read(make_setup(scenario), FACTOR), len(scenario.groups))
    drawn = generator.uniform(*uncertainty.factor, (len(present), count))
    return np.where(moving_factors(present)[:, None], drawn, 1.0)


def adoption_in(worlds: Worlds, scenario: Scenario, inputs: np.ndarray) -> np.ndarray:
    """(people, draws) who has adopted in the end, on the exact model, under these inputs."""

    def arguments(some: np.ndarray) -> tuple[Any, Any]:
        draws, factors, which = jax.tree.map(lambda draws: draws[..., some], worlds[1:4])
        return Worlds(None, draws, factors, which, worlds.refits).values, draws

    setup = Setup(scenario, Schedule(inputs), worlds.rule)
    return Runner.of(setup, _adopted, len(inputs), worlds.size).over(setup, arguments, worlds.size)


def _adopted(_: Scenario, run: Run) -> jax.Array:
    return run.final_adoption == 1
