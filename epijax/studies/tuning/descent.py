"""An augmented Lagrangian, whose gradients come from a smooth model and levels from the real one.

Descending on smooth values alone would close a gap that the real model does not have. So the real
model says where each metric stands, which sets that metric's weight, and the smooth one says how it
moves. Several starts descend side by side, on the last axis of every array.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.engine.batch_gradients import differentiable_batch
from epijax.engine.estimators import Relaxed
from epijax.engine.evaluate import evaluate
from epijax.engine.named_metrics import Metric
from epijax.engine.optimise import Descent, minimise
from epijax.errors import warn
from epijax.model.deciders import NoisyDecider
from epijax.model.parameters import ParameterPath, write
from epijax.model.random_rules import rekeyed
from epijax.model.setup import Setup
from epijax.studies.tuning.coordinates import Values, projected, to_values
from epijax.studies.tuning.objectives import Objective

_TEMPERATURE = ParameterPath("rule.temperature", None)
_COOLING = 0.2  # the last temperature over the first
# How stiff a limit is, and how fast its multiplier learns.
_STIFFNESS, _LEARNING = 20.0, 2.0


class Iterate(NamedTuple):
    """Where the starts stand."""

    values: Values
    means: np.ndarray  # (starts, metrics) under the real model, over all the scenarios


class _Surrogate(NamedTuple):
    """What one iteration descends on: a weighted sum of the smooth metrics."""

    setups: list[Setup]
    cooling: float  # the part of its first temperature that a relaxation now has
    weights: np.ndarray  # (scenarios, metrics, starts)
    value: np.ndarray  # (starts,) at the present position


class Tuning:
    """One descent of several starts.

    Args:
        judged: The real model of each scenario.
        followed: The smooth model of each.
        goal: The objective and its limits.
        steps: The length of a run.
        optimizer: One of optax, or None for Adam.
        iterations: The steps of the optimiser.
    """

    def __init__(
        self,
        judged: Sequence[Setup],
        followed: Sequence[Setup],
        goal: Objective,
        steps: int,
        optimizer: Any,
        iterations: int,
    ) -> None:
        import optax  # slow to import

        optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(0.1, iterations, 0.05))
        self._optimizer = optax.with_extra_args_support(optimizer)
        self._judged = judged
        self._followed = followed
        self._goal = goal
        self._functions = tuple(goal.metrics.values())
        self._steps = steps
        # A random model's noise is its own, and no stand-in's.
        self._coolings = np.geomspace(1, _COOLING if goal.keys is None else 1, iterations).tolist()
        self._multipliers: Any = 0.0  # (2, starts, metrics), of the high limits and the low ones
        self._has_warned = False
        each_start = _Surrogate(setups=None, cooling=None, weights=-1, value=-1)  # type: ignore[arg-type]
        self._update_each = jax.jit(
            jax.vmap(self._update_one, in_axes=(-1, -1, -1, each_start), out_axes=-1)
        )

    def iterates(self, start: Values) -> Iterator[Iterate]:
        """Descend from these positions."""
        descent = Descent(gradient=self._gradient, optimizer=self, project=self._land)
        for _ in minimise(descent, self._land(start), len(self._coolings)):
            yield Iterate(self._values, self._levels.mean(axis=1))

    def init(self, position: Values) -> Any:
        """Each start has an optimiser's state of its own."""
        return jax.vmap(self._optimizer.init, in_axes=-1, out_axes=-1)(position)

    def update(self, gradient: Values, state: Any, position: Values) -> tuple[Values, Any]:
        return self._update_each(gradient, state, position, self._surrogate)

    def _update_one(
        self, gradient: Values, state: Any, position: Values, surrogate: _Surrogate
    ) -> tuple[Values, Any]:
        def value_at(other: Values) -> jax.Array:
            """For a line search."""
            models = [write(setup, to_values(other)) for setup in surrogate.setups]
            metrics = [
                Relaxed().metrics(_cooled(model, surrogate.cooling), self._functions, self._steps)
                for model in models
            ]
            return _weighted(surrogate.weights, jnp.stack(metrics)).sum()

        return self._optimizer.update(
            gradient, state, position, value=surrogate.value, grad=gradient, value_fn=value_at
        )

    def _land(self, position: Values) -> Values:
        """Move within the bounds, and measure the (starts, scenarios, metrics) levels there."""
        for setup in self._judged:
            position, self._values = projected(setup, position)
        means = [
            evaluate(
                setup, self._functions, self._steps, vary=self._values, keys=self._goal.keys
            ).mean
            for setup in self._judged
        ]
        self._levels = np.transpose(means, (2, 0, 1))
        return position

    def _gradient(self, position: Values, iteration: int) -> Values:
        key = np.array([1, iteration], np.uint32)
        setups = [setup._replace(rule=rekeyed(setup.rule, key)) for setup in self._followed]
        cooling, weights = self._coolings[iteration], self._weights()
        by_scenario = [
            _weighted_gradient(setup, self._functions, self._steps, position, cooling, weight)
            for setup, weight in zip(setups, weights, strict=True)
        ]
        value, gradient = jax.tree.map(lambda *parts: np.sum(parts, axis=0), *by_scenario)
        self._surrogate = _Surrogate(setups=setups, cooling=cooling, weights=weights, value=value)
        if not self._has_warned and not all(np.isfinite(part).all() for part in gradient.values()):
            self._has_warned = True
            warn("A gradient in tuning is not finite, and counts as 0. Check the objective.")
        return {path: np.nan_to_num(part, posinf=0, neginf=0) for path, part in gradient.items()}

    def _weights(self) -> np.ndarray:
        """(scenarios, metrics, starts) the Lagrangian's derivative in each metric.

        It also takes this iteration's step in the multipliers.
        """
        limits = self._goal.limits
        excess = np.nan_to_num(limits.excess(self._levels.mean(axis=1)), posinf=1, neginf=-1)
        from_above, from_below = np.maximum(self._multipliers + _STIFFNESS * excess, 0)
        self._multipliers = np.maximum(self._multipliers + _LEARNING * excess, 0)
        of_limits = (from_above - from_below) / limits.scale / len(self._judged)
        of_loss = np.asarray(_loss_gradients(self._goal.loss, self._levels, self._goal.before))
        return (of_loss + of_limits[:, None]).astype(of_loss.dtype).transpose(1, 2, 0)


@partial(jax.jit, static_argnums=0)
def _loss_gradients(loss: Callable[..., jax.Array], levels: Any, before: Any) -> jax.Array:
    return jax.vmap(jax.grad(loss), in_axes=(0, None))(levels, before)


@partial(jax.jit, static_argnums=(1, 2))
def _weighted_gradient(
    setup: Setup,
    functions: tuple[Metric, ...],
    steps: int,
    position: Values,
    cooling: float,
    weights: jax.Array,
) -> tuple[jax.Array, Values]:
    """Each start's weighted sum of the smooth metrics, and its gradient."""

    def metrics_at(position: Values) -> jax.Array:
        model = _cooled(setup, cooling)
        return differentiable_batch(model, functions, steps, to_values(position), None)

    metrics, pull_back = jax.vjp(metrics_at, position)
    return _weighted(weights, metrics).sum(axis=0), pull_back(weights)[0]


def _weighted(weights: Any, metrics: jax.Array) -> jax.Array:
    return jnp.where(weights == 0, 0, weights * metrics)  # one that does not count may be NaN


def _cooled(setup: Setup, cooling: float) -> Setup:
    rule = setup.rule
    if not isinstance(rule, NoisyDecider):
        return setup
    return write(setup, {_TEMPERATURE: cooling * rule.temperature})
