"""An augmented Lagrangian, whose gradients come from a mean or a relaxation, and levels from runs.

Descending on those gradients alone would close a gap that the real model does not have. So the real
model says where each metric stands and which groups make a gap, which sets the weight of each
figure. The model that is followed says how the figures move. Several starts descend side by side.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.pytree import map_parts, parts_of
from epijax.engine.cascade_means import can_call_cascades
from epijax.engine.cases import Values
from epijax.engine.estimators import Relaxed
from epijax.engine.evaluate import batch_metrics
from epijax.engine.ex_ante import EX_ANTE_OF
from epijax.engine.expected import Expected
from epijax.engine.optimise import Descent, minimise
from epijax.errors import warn
from epijax.model.deciders import Decider, NoisyDecider
from epijax.model.noise import DEFAULT_NOISE
from epijax.model.parameters import ParameterPath, write
from epijax.model.random_rules import rekeyed
from epijax.model.rules import Exact, Sigmoid
from epijax.model.setup import Setup
from epijax.studies.tuning.judge import Judge
from epijax.studies.tuning.search import Candidates, Search, joined

_TEMPERATURE = ParameterPath("rule.temperature", None)
_COOLING = 0.2  # the last noise over the first
_RUNS_PER_GRADIENT = 8
_LEARNING_RATE = 0.1
# How stiff a limit is, and how fast its multiplier learns.
_STIFFNESS, _LEARNING = 20.0, 2.0


def followed(setup: Setup) -> Setup:
    """The model whose gradient is followed. It only proposes, so it may be an approximation."""
    random = setup.with_noise(DEFAULT_NOISE) if isinstance(setup.rule, Exact) else setup
    if can_call_cascades(random):
        return setup._replace(rule=Expected(random.rule, runs=_RUNS_PER_GRADIENT))
    if isinstance(setup.rule, Exact):
        return setup._replace(rule=_sigmoid_of(setup.rule))
    if setup.has_smooth_form:
        return setup.relaxed()
    if parts_of(setup.rule, Decider):
        return setup._replace(rule=map_parts(_sigmoid_of, setup.rule, Decider))
    return setup._replace(rule=Sigmoid(DEFAULT_NOISE))


def _sigmoid_of(rule: Decider) -> Sigmoid:
    if isinstance(rule, NoisyDecider):
        return Sigmoid.like(rule)
    return Sigmoid(DEFAULT_NOISE, dynamics=rule.dynamics)


def descend(
    search: Search,
    models: Sequence[Setup],
    starts: np.ndarray,
    optimizer: Any,
    iterations: int,
    advance: Callable[[], object],
) -> Candidates:
    """From (starts, numbers) positions. It returns the best start of each iteration.

    Args:
        search: The goal, and the real model.
        models: For each scenario, the model to follow.
        starts: Where to begin.
        optimizer: One of optax, or None for Adam.
        iterations: Its steps.
        advance: Called after each.
    """
    lagrangian = _Lagrangian(search)
    lagrangian.judge.expect(len(starts), len(starts) * iterations)
    moving = _Moving(lagrangian, models, optimizer, iterations)
    descent = Descent(gradient=moving.gradient, optimizer=moving, project=lagrangian.land)
    leaders = []
    for _ in minimise(descent, lagrangian.land(starts), iterations):
        leaders.append(lagrangian.iterate.best())
        search.history.append(lagrangian.iterate.scores.shown())
        advance()
    search.judge.compared += lagrangian.judge.compared
    return joined(*leaders)


class _Lagrangian:
    """Where the starts stand on the real model, and so how much each figure counts."""

    iterate: Candidates

    def __init__(self, search: Search) -> None:
        judge = search.judge
        functions = search.goal.functions
        is_exact = judge.keys is None
        # The real model can tell which groups make a twin ex ante.
        twins = [EX_ANTE_OF.get(own, own) if is_exact else own for own in functions]
        self.judge = Judge(judge.setups, twins, judge.steps, judge.keys)
        self.search = search
        # A twin compares the groups within each scenario, and not over all of them.
        self._is_twin = np.array([a is not b for a, b in zip(twins, functions, strict=True)])
        self._multipliers: Any = 0.0  # (bounds, starts)

    def land(self, positions: np.ndarray) -> np.ndarray:
        """Move within the bounds, and measure there."""
        positions = self.search.space.clipped(np.asarray(positions, float))
        pooling = self.judge.pooling
        table = self.judge.table(self.search.space.values(positions))
        self._by_scenario = np.split(table, len(self.judge.setups), axis=-1)
        within_each = np.concatenate([*map(pooling.samples, self._by_scenario)], axis=-1)
        self._samples = np.where(self._is_twin[:, None, None], within_each, pooling.samples(table))
        self._table = table
        self.iterate = Candidates(positions, self.search.goal.scores(self._samples))
        return positions

    def weights(self) -> np.ndarray:
        """(scenarios, figures, starts) its derivative in each figure. The multipliers step too."""
        goal = self.search.goal
        pooling = self.judge.pooling
        of_metrics = np.zeros(self._samples.shape[:2])
        of_metrics[0] = goal.signs[0] / goal.scale(0)
        if bounds := goal.bounds():
            with np.errstate(invalid="ignore"):
                excess = np.array([bound.excess(self._samples).mean for bound in bounds])
            excess = np.nan_to_num(excess, posinf=1, neginf=-1)
            pulls = np.maximum(self._multipliers + _STIFFNESS * excess, 0)
            self._multipliers = np.maximum(self._multipliers + _LEARNING * excess, 0)
            for bound, pull in zip(bounds, pulls, strict=True):
                of_metrics[bound.row] += bound.sign * pull / bound.scale

        over_all = pooling.weights(self._table)
        is_twin = self._is_twin[:, None, None]
        each = [np.where(is_twin, pooling.weights(own), over_all) for own in self._by_scenario]
        return np.einsum("ms,cmfs->cfs", of_metrics, each) / len(each)


class _Surrogate(NamedTuple):
    """What one iteration descends on: a weighted sum of the followed models' figures."""

    setups: list[Setup]
    cooling: float  # the part of its first noise that a followed model now has
    weights: np.ndarray  # (scenarios, figures, starts)
    value: np.ndarray  # (starts,) at the present positions


class _Moving:
    """The gradient of the Lagrangian, and an optimiser with a state for each start."""

    def __init__(
        self, lagrangian: _Lagrangian, models: Sequence[Setup], optimizer: Any, iterations: int
    ) -> None:
        import optax  # slow to import

        schedule = optax.cosine_decay_schedule(_LEARNING_RATE, iterations, 0.05)
        self._optimizer = optax.with_extra_args_support(optimizer or optax.adam(schedule))
        self._lagrangian = lagrangian
        self._models = models
        self._space = lagrangian.search.space
        self._figures = lagrangian.judge.pooling.figures
        self._steps = lagrangian.judge.steps
        # A random model's noise is its own, and no stand-in's.
        last = _COOLING if lagrangian.judge.keys is None else 1
        self._coolings = np.geomspace(1, last, iterations).tolist()
        self._has_warned = False
        each_start = _Surrogate(setups=None, cooling=None, weights=-1, value=0)  # type: ignore[arg-type]
        self._update_each = jax.jit(jax.vmap(self._update_one, in_axes=(0, 0, 0, each_start)))
        self._weighted_gradient = jax.jit(self._of_one_scenario)

    def init(self, positions: np.ndarray) -> Any:
        return jax.vmap(self._optimizer.init)(jnp.asarray(positions))

    def update(self, gradient: np.ndarray, state: Any, positions: np.ndarray) -> tuple[Any, Any]:
        moves, state = self._update_each(gradient, state, positions, self._surrogate)
        return np.asarray(moves, float), state

    def gradient(self, positions: np.ndarray, iteration: int) -> np.ndarray:
        key = np.array([1, iteration], np.uint32)
        setups = [model._replace(rule=rekeyed(model.rule, key)) for model in self._models]
        cooling = self._coolings[iteration]
        weights = self._lagrangian.weights()
        judged = self._space.values(positions)
        by_scenario = [
            self._weighted_gradient(positions, judged, setup, cooling, own)
            for setup, own in zip(setups, weights, strict=True)
        ]
        value, gradient = (np.sum(parts, axis=0) for parts in zip(*by_scenario, strict=True))
        self._surrogate = _Surrogate(setups=setups, cooling=cooling, weights=weights, value=value)
        if not self._has_warned and not np.isfinite(gradient).all():
            self._has_warned = True
            warn("A gradient in tuning is not finite, and counts as 0. Check the objective.")
        return np.nan_to_num(gradient, posinf=0, neginf=0)

    def _of_one_scenario(
        self, positions: jax.Array, judged: Values, setup: Setup, cooling: float, weights: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Each start's weighted sum of the figures, and its gradient, at the judged values."""

        def figures_at(positions: jax.Array) -> jax.Array:
            smooth = self._space.smooth_values(positions, jnp)
            values = {
                path: judged[path] + (value - jax.lax.stop_gradient(value))
                for path, value in smooth.items()
            }
            model = _cooled(setup, cooling)
            return batch_metrics(model, self._figures, self._steps, values)

        figures, pull_back = jax.vjp(figures_at, positions)
        return _weighted(weights, figures).sum(axis=0), pull_back(weights)[0]

    def _update_one(
        self, gradient: jax.Array, state: Any, position: jax.Array, surrogate: _Surrogate
    ) -> tuple[jax.Array, Any]:
        def value_at(other: jax.Array) -> jax.Array:
            """For a line search."""
            values = self._space.smooth_values(other, jnp)
            models = [
                _cooled(write(setup, values), surrogate.cooling) for setup in surrogate.setups
            ]
            figures = [Relaxed().metrics(model, self._figures, self._steps) for model in models]
            return _weighted(surrogate.weights, jnp.stack(figures)).sum()

        return self._optimizer.update(
            gradient, state, position, value=surrogate.value, grad=gradient, value_fn=value_at
        )


def _weighted(weights: Any, figures: jax.Array) -> jax.Array:
    return jnp.where(weights == 0, 0, weights * figures)  # one that does not count may be NaN


def _cooled(setup: Setup, cooling: float) -> Setup:
    rule = setup.rule
    if not isinstance(rule, NoisyDecider):
        return setup
    return write(setup, {_TEMPERATURE: cooling * rule.temperature})
