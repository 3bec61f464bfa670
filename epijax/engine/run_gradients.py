"""A derivative from each single run of `Sampled`, in plain JAX, for devices other than the CPU.

Its mean over the runs estimates the derivative of the mean, as that of a counterfactual does. A
shared number takes a difference on the run's own draws, and an array takes the score function.
"""

from collections.abc import Callable

import jax
import numpy as np

from epijax.base.randomness import mix
from epijax.engine.batch_gradients import at_each_point
from epijax.engine.cases import Values
from epijax.engine.differences import range_in_each, step_size
from epijax.engine.evaluate import batch_metrics
from epijax.engine.named_metrics import Metric, Summary
from epijax.engine.point import ByPath
from epijax.engine.score import forced_runs, gradient_only, scored_runs
from epijax.model.noise import DEFAULT_NOISE
from epijax.model.parameters import ParameterPath
from epijax.model.random_rules import noise_in
from epijax.model.setup import Setup

# Two further places, in steps from the present value, and the weights of the changes there. The
# rows are the central, the forward and the backward difference, whose errors are all of second
# order.
_PLACES = np.array([[-1, 1], [1, 2], [-1, -2]])
_WEIGHTS = np.array([[-0.5, 0.5], [2, -0.5], [-2, 0.5]])
_CENTRAL, _FORWARD, _BACKWARD = range(3)


def differences_in_each(
    run: Callable[[Values], jax.Array],
    setup: Setup,
    path: ParameterPath,
    values: Values,
    table: np.ndarray,
) -> np.ndarray:
    """(metrics, *the parameter's shape, cases) the derivatives in a shared number.

    Args:
        run: Gives the (metrics, cases) of any values, always on the same draws.
        setup: The model.
        path: It holds one number, or one for each group or relation.
        values: Those of the cases.
        table: What `run` gives for them.
    """
    cases = table.shape[1]
    value = np.asarray(at_each_point(setup, path, values, cases), float)
    whole = at_each_point(setup, path.whole, values, cases) if path.is_multiplier else value
    step = step_size(path, value, noise_in(setup.rule) or DEFAULT_NOISE)
    low, high = range_in_each(setup, path, value, np.asarray(whole))
    one_sided = np.where(value - low < high - value, _FORWARD, _BACKWARD)
    kind = np.where((low < value - step) & (value + step <= high), _CENTRAL, one_sided)

    derivatives = np.zeros((len(table), *value.shape))
    for index in np.ndindex(value.shape[:-1]):
        for places, weights in zip(_PLACES[kind[index]].T, _WEIGHTS[kind[index]].T, strict=True):
            moved = value.copy()
            moved[index] += places * step[index]
            change = np.asarray(run(values | {path: moved.astype(table.dtype)})) - table
            derivatives[:, *index] += weights / step[index] * change
    return derivatives


def scored_in_each(
    setup: Setup, functions: tuple[Metric, ...], steps: int, values: ByPath, keys: jax.Array
) -> jax.Array:
    """(metrics, cases) of one run each, whose gradient in JAX is the score function's estimate.

    The baseline is a second run of the same case, on other draws.
    """
    summary = Summary(functions)
    samples, log_prob = scored_runs(setup, summary, steps, keys, values=values)
    baseline = batch_metrics(setup, functions, steps, jax.lax.stop_gradient(values), mix(~keys))
    forced, terms = forced_runs(setup, summary, steps, keys, values=values)
    above_baseline, if_forced = jax.lax.stop_gradient((samples - baseline, forced - samples))
    score = above_baseline * log_prob.sum(axis=0)[None]
    return samples + gradient_only(score + if_forced * terms[None])
