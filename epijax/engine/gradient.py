"""The one way in which studies differentiate a model at a point, and the choice of a method."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax import metrics
from epijax.engine.differences import Differences, is_at_an_end
from epijax.engine.estimate import Estimate
from epijax.engine.estimators import Counterfactual, Estimator, Relaxed, Score
from epijax.engine.named_metrics import Metric
from epijax.engine.point import ByPath, Point, model_at
from epijax.engine.sampling import LEAST_BATCHES, Sampling
from epijax.errors import InputError
from epijax.model.parameters import ParameterPath

Method = Estimator | Differences

RUNS_FOR_ZERO = 2048  # with fewer, a derivative of 0 may only be a rare event
_WIDEST_COUNTERFACTUAL_BATCH = 32
# After an eighth of their runs, counterfactuals settle for this relative error.
_GOOD_ENOUGH = 0.08
_MOST_DIFFERENCES = 32
_MOST_FLIPPED_SEEDS = 10_000


class Derivative(NamedTuple):
    """That of some metrics in one path. The arrays have the shape (metrics, *the parameter's)."""

    estimate: Estimate
    bias: np.ndarray  # what the checks of `Differences` reveal; otherwise 0


def unbiased_methods(
    point: Point,
    functions: tuple[Metric, ...],
    steps: int,
    paths: Sequence[ParameterPath],
    noise: float,
    *,
    follows_counterfactuals: bool = True,
) -> list[tuple[Method, list[ParameterPath]]]:
    """The best ways to differentiate a random model's mean, each with its paths.

    Counterfactuals need the fewest runs. Where they do not apply, a few numbers take differences,
    and arrays the score function.

    Args:
        point: A concrete model that is random.
        functions: Metrics of single runs.
        steps: The length of a run.
        paths: The parameters.
        noise: The scale of the model's threshold noise.
        follows_counterfactuals: Whether their kernel may be used. It runs on the CPU.
    """
    if not paths:
        return []
    model = model_at(point)
    has_seeds = any(path.field == "seeds" for path in paths)
    # Seeds also move the number of people over whom a group's wait is averaged.
    is_beyond_kernel = has_seeds and metrics.waiting_gap in functions
    if follows_counterfactuals and not is_beyond_kernel and Counterfactual.suits(model, functions):
        return [(Counterfactual(), list(paths))]

    arrays = [path for path in paths if not is_shared(point, path) and path.field != "seeds"]
    scored = arrays if arrays and model.has_log_prob else []
    differenced = [path for path in paths if path not in scored]
    for path in differenced:
        _check_few_enough(point, path)
    methods: list[tuple[Method, list[ParameterPath]]] = []
    if differenced:
        methods.append((Differences(noise), differenced))
    if scored:
        forces = any(is_at_an_end(point, path) for path in scored)
        methods.append((Score.of(model, functions, steps, forces=forces), scored))
    return methods


def is_shared(point: Point, path: ParameterPath) -> bool:
    """Whether a path holds one number, or one for each group or relation."""
    return np.ndim(point.value(path)) == 0 or path.is_by_name


def _check_few_enough(point: Point, path: ParameterPath) -> None:
    size = np.size(point.value(path))
    if path.field == "seeds" and size > _MOST_FLIPPED_SEEDS:
        raise InputError(
            f"Under this model each seed's derivative takes runs of its own, and {size:,} people "
            "are too many. Compare a few sets of seeds with sweep."
        )
    if path.field != "seeds" and not is_shared(point, path) and size > _MOST_DIFFERENCES:
        raise InputError(
            f"This rule has no log_prob, so the {size:,} numbers of {path} are too many: ask "
            "for a group's multiplier, or write the mechanism as a Dynamics."
        )


def gradient(
    point: Point,
    functions: tuple[Metric, ...],
    steps: int,
    precisions: Mapping[ParameterPath, float],
    *,
    method: Method,
    sampling: Sampling,
) -> dict[ParameterPath, Derivative]:
    """The derivatives of some metrics' means, with standard errors.

    Args:
        point: A concrete model that the method suits.
        functions: Metrics of single runs. `Pooling.linearised` makes them from those ex ante.
        steps: The length of each run.
        precisions: The paths, each with the relative error at which sampling may stop, or 0.
        method: `Relaxed`, `Counterfactual`, `Score` or `Differences`.
        sampling: The runs to use. `Relaxed` takes none, and its errors are 0.
    """
    if isinstance(method, Differences):
        return {
            path: Derivative(*method.derivative(point, functions, steps, path, sampling, precision))
            for path, precision in precisions.items()
        }
    unchanged = {path: jnp.zeros(np.shape(point.value(path))) for path in precisions}

    def batch_means(keys: np.ndarray | None) -> list[np.ndarray]:
        derivatives = jacobian(unchanged, point, functions, steps, method, keys)
        return [np.asarray(derivatives[path], float)[..., None] for path in precisions]

    used_before = sampling.used

    def is_enough(estimates: list[Estimate]) -> bool:
        used = sampling.used - used_before
        settles = isinstance(method, Counterfactual) and used >= sampling.most_runs // 8
        return all(
            precision > 0
            and derivative.relative_error <= max(precision, _GOOD_ENOUGH if settles else 0)
            and (derivative.mean.any() or used >= RUNS_FOR_ZERO)
            for derivative, precision in zip(estimates, precisions.values(), strict=True)
        )

    if isinstance(method, Relaxed):
        estimates = [Estimate.of(exact) for exact in batch_means(None)]
    elif isinstance(method, Counterfactual):
        size = counterfactual_batch(sampling)
        estimates = sampling.estimate(batch_means, size, is_enough, LEAST_BATCHES // 2)
    else:
        size = sampling.batch_size(point.setup.scenario, parts=LEAST_BATCHES // 2)
        estimates = sampling.estimate(batch_means, size, is_enough)
    return {
        path: Derivative(estimate, bias=np.zeros_like(estimate.mean))
        for path, estimate in zip(precisions, estimates, strict=True)
    }


def counterfactual_batch(sampling: Sampling) -> int:
    """The runs in one call of the kernel: few enough to leave batches for a standard error."""
    return min(max(sampling.most_runs // (LEAST_BATCHES // 2), 1), _WIDEST_COUNTERFACTUAL_BATCH)


@jax.jit(static_argnums=(2, 3))
def jacobian(
    changes: ByPath,
    point: Point,
    functions: tuple[Metric, ...],
    steps: int,
    method: Estimator,
    keys: jax.Array | None,
) -> ByPath:
    """The (metrics, ...) derivatives on one batch of runs, after adding changes to the values."""

    def measured(changes: ByPath) -> jax.Array:
        return method.metrics(model_at(point, changes), functions, steps, keys)  # type: ignore[arg-type]

    numbers = sum(change.size for change in changes.values())
    return (jax.jacfwd if numbers < len(functions) else jax.jacrev)(measured)(changes)
