"""Descend on the smooth model, and keep what is best on the exact one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from epijax.errors import InputError, warn
from epijax.model.domains import whole_number
from epijax.model.paths import Path, parse_all, read, whole_fields, write
from epijax.model.policies import Policy
from epijax.model.rules import Exact, Rule, Sigmoid
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup, make_setup
from epijax.studies.measures import Metric, measure
from epijax.studies.objectives import find_objective
from epijax.studies.progress import progress_bar

Values = dict[Path, jax.Array]

_TEMPERATURE = Path("rule.temperature", None)
_COOLING = 0.2  # the last temperature over the first
_LOG_RANGE = (0.01, 100.0)
_LINEAR_UNIT = 0.2  # so that one learning rate suits logarithms and numbers in [0, 1]


@dataclass(frozen=True, eq=False)
class Tuned:
    """The result of `tune`. Every figure comes from the exact model.

    Attributes:
        parameters: The best value for each path.
        scenario: The scenario with those values; `policy` likewise.
        before: The objective's metrics without tuning; `after` with it.
        improved: Whether any iterate beat the start. If none did, the start is returned.
        history: (iterations + 1,) each iterate's objective, infinite where it broke a limit.
    """

    parameters: dict[str, Any]
    scenario: Scenario
    policy: Any
    before: dict[str, float]
    after: dict[str, float]
    improved: bool
    history: np.ndarray


def tune(
    scenario: Scenario,
    paths: str | Sequence[str],
    *,
    objective: str | Metric,
    policy: Policy | None = None,
    rule: Rule | None = None,
    steps: int = 20,
    iterations: int = 150,
    optimizer: optax.GradientTransformation | None = None,
    progress: bool = True,
) -> Tuned:
    """Minimise an objective over parameter paths (see `set_parameters`).

    Args:
        objective: A metric's name, a function of (scenario, run), or "fair": the smallest
            `waiting_gap` at which no group waits longer than before and the cost is at most 1%
            higher. Cost alone is a poor objective, as its optimum pays nobody.
        rule: The smooth rule for gradients, by default `Sigmoid(0.05)`. Its temperature falls to
            a fifth over the iterations.
        optimizer: Any optax optimiser that needs only gradients; by default Adam.

    Weights, factors and multipliers move in log space within [0.01, 100], and other numbers
    within their valid range. The search is local, and starts from the present values.

    >>> import epijax as ej
    >>> cars = ej.datasets.electric_cars()
    >>> paths = ["policy.input_weight[women]", "policy.input_weight[rest]"]
    >>> tuned = ej.tune(cars, paths, policy=ej.LQR(), objective="fair", iterations=30)
    >>> tuned.after["waiting_gap"] < tuned.before["waiting_gap"]
    True
    """
    exact, steps = make_setup(scenario, policy), whole_number("steps", steps, 1)
    smooth = exact._replace(rule=make_setup(scenario, rule=rule or Sigmoid(0.05)).rule)
    iterations, tunable = whole_number("iterations", iterations, 1), parse_all(smooth, paths)
    if isinstance(smooth.rule, Exact):
        raise InputError("rule is Exact, which gives no useful gradient. Leave it out.")
    if not tunable or any(path.field.startswith("rule.") for path in tunable):
        raise InputError(
            "paths must name numbers of the scenario or the policy. Give at least one."
        )
    goal = find_objective(exact, objective, steps)
    functions = tuple(goal.metrics.values())
    optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(0.1, iterations, 0.05))

    best_values = values = {path: read(exact, path) for path in tunable}
    best = now = before = np.asarray(measure(exact, functions, steps))
    if not np.isfinite(before[0]):
        raise InputError(f"objective is {before[0]} before tuning. Give one that is finite here.")
    history = [goal.score(before, before)]
    position = _to_search(values)
    state = optimizer.init(position)
    with progress_bar(iterations, "iterations", progress) as bar:
        for cooling in np.geomspace(1, _COOLING, iterations).tolist():
            slope = _slope(smooth, functions, steps, goal.loss, position, cooling, now, before)
            if not all(np.isfinite(part).all() for part in slope.values()):
                warn(f"Tuning stopped at iteration {len(history)}, as its gradient is not finite.")
                break
            updates, state = optimizer.update(slope, state, position)
            position, values, now = _move(exact, functions, steps, position, updates)
            score = goal.score(now := np.asarray(now), before)
            if score < np.nanmin(history):
                best_values, best = values, now
            history.append(score)
            bar.update()

    improved = best is not before
    found = write(exact, best_values) if improved else exact
    return Tuned(
        parameters={str(path): np.asarray(best_values[path], float)[()] for path in tunable},
        scenario=found.scenario,
        policy=found.policy,
        before=dict(zip(goal.metrics, before.tolist(), strict=True)),
        after=dict(zip(goal.metrics, best.tolist(), strict=True)),
        improved=improved,
        history=np.array(history),
    )


@partial(jax.jit, static_argnums=(1, 2, 3))
def _slope(
    setup: Setup,
    functions: tuple[Metric, ...],
    steps: int,
    loss: Callable[[jax.Array, jax.Array], jax.Array],
    position: Values,
    cooling: float,
    now: jax.Array,
    before: jax.Array,
) -> Values:
    """The smooth model says how the metrics move, and the exact one says where they stand.

    Descending on smooth values alone would close a gap that the exact model does not have.
    """
    if hasattr(setup.rule, "temperature") and jax.tree.leaves(setup.rule):
        setup = write(setup, {_TEMPERATURE: cooling * read(setup, _TEMPERATURE)})
    _, pull_back = jax.vjp(
        lambda at: measure(write(setup, _from_search(at)), functions, steps), position
    )
    return pull_back(jax.grad(loss)(now, before))[0]


@partial(jax.jit, static_argnums=(1, 2))
def _move(
    setup: Setup, functions: tuple[Metric, ...], steps: int, position: Values, updates: Values
) -> tuple[Values, Values, Any]:
    """The next position within bounds, its values and their exact metrics."""
    values = _from_search(optax.apply_updates(position, updates))
    values = {path: _bounded(path, value) for path, value in values.items()}
    values |= {p: values[p] * _correction(setup, values, p) for p in values if p.is_multiplier}
    return _to_search(values), values, measure(write(setup, values), functions, steps)


def _correction(setup: Setup, values: Values, path: Path) -> jax.Array:
    """What brings a multiplier's members back within their field's bounds, despite rounding."""
    field = whole_fields(setup, values)[path.field]
    counted = setup.scenario.members(str(path.group)) & (field != 0)
    ratio = jnp.where(counted, _bounded(Path(path.field, None), field) / field, 1)
    # Overlapping groups share the correction.
    groups = [str(one.group) for one in values if one.is_multiplier and one.field == path.field]
    overlap = jnp.stack([setup.scenario.members(group) for group in groups]).sum(axis=0)
    ratio **= jnp.broadcast_to(1 / jnp.maximum(overlap, 1), ratio.shape)
    return jnp.where(ratio.min() < 1, ratio.min() * (1 - 1e-6), ratio.max())


def _is_logarithmic(path: Path) -> bool:
    return path.is_multiplier or path.domain.open_low


def _bounded(path: Path, value: jax.Array) -> jax.Array:
    domain = path.domain
    low, high = domain.low, domain.high - 1e-3 * domain.open_high
    if _is_logarithmic(path):
        low, high = _LOG_RANGE
    elif path.field == "policy.margin":
        low = 1e-4  # at 0, rounding would decide who adopts
    return jnp.where(value < low, low, jnp.where(value > high, high, value))


def _to_search(values: Values) -> Values:
    return {
        path: jnp.log(value) if _is_logarithmic(path) else value / _LINEAR_UNIT
        for path, value in values.items()
    }


def _from_search(position: Values) -> Values:
    return {
        path: jnp.exp(place) if _is_logarithmic(path) else place * _LINEAR_UNIT
        for path, place in position.items()
    }
