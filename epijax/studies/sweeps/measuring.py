"""What a sweep measures in each scenario of one graph, and which kind of workload does that."""

from collections.abc import Sequence
from typing import NamedTuple

from epijax.base.checks import one_number
from epijax.engine.cascade_means import has_cascades, is_estimable
from epijax.engine.draws import RandomSeed
from epijax.engine.ex_ante import Pooling, is_ex_ante
from epijax.engine.named_metrics import Metric, Summary
from epijax.engine.replicates import Replicates
from epijax.engine.workload import Workload
from epijax.errors import InputError
from epijax.model.noise import DEFAULT_NOISE, SLIGHT_NOISE
from epijax.model.parameters import ParameterPath, parse_all
from epijax.model.random_rules import noise_in
from epijax.model.setup import Setup
from epijax.studies.sweeps.designs import Points
from epijax.studies.sweeps.with_gradients import (
    Averaging,
    Variables,
    WithGradients,
    WithGradientsOfMeans,
)

# The runs behind each derivative of a mean. Replicates are averaged in their turn, and need fewer.
_GRADIENT_RUNS = 256
_GRADIENT_RUNS_PER_REPLICATE = 32


class Pooled(NamedTuple):
    """The variables of a metric ex ante, one for each group. They are dropped from the result."""

    groups: list[str]
    is_gap: bool


def averaging_of(
    setups: list[Setup],
    gradients: bool | str | Sequence[str],
    replicates: Replicates | None,
    runs: int | None,
    noise: float | None,
    random_seed: RandomSeed,
) -> Averaging | None:
    """How the derivatives of a mean are taken in each scenario, or None if none are wanted.

    A smooth rule has derivatives of its own, and so has each replicate of a random one.
    """
    is_exact = all(setup.is_exact for setup in setups)
    is_random = all(setup.is_random for setup in setups)
    if noise is not None and not (gradients and is_exact):
        raise InputError("noise concerns the gradients of an exact rule. Leave it out.")
    if not gradients:
        return None
    if is_exact:
        noise = SLIGHT_NOISE if noise is None else one_number("noise", noise)
    elif is_random and replicates is None:
        noise = noise_in(setups[0].rule) or DEFAULT_NOISE
    elif is_random or all(setup.is_smooth for setup in setups):
        return None
    else:
        raise InputError(
            "The graphs have unlike kinds of rule. Take each one's gradients by itself."
        )
    usual_runs = _GRADIENT_RUNS if replicates is None else _GRADIENT_RUNS_PER_REPLICATE
    return Averaging(noise=noise, runs=runs or usual_runs, random_seed=random_seed)


def paths_to_differentiate(
    points: Points, gradients: bool | str | Sequence[str], averaging: Averaging | None
) -> tuple[ParameterPath, ...]:
    """Those that the argument `gradients` names, which may be none."""
    if not gradients:
        return ()
    paths = [str(path) for path in points.axes] if gradients is True else gradients
    if not paths:
        raise InputError("gradients is True, but no path is swept. Name the paths.")
    setup = points.setup if averaging is None else averaging.noisy(points.setup)
    return parse_all(setup, paths)


def measured_in_each(
    points: Points,
    metrics: dict[str, Metric],
    wrt: tuple[ParameterPath, ...],
    averaging: Averaging | None,
) -> tuple[dict[str, Metric], dict[str, Pooled]]:
    """What to measure in each scenario, and how the metrics ex ante follow from that."""
    ex_ante = [name for name, function in metrics.items() if is_ex_ante(function)]
    is_one_draw = points.setup.is_random and points.replicates is None and averaging is None
    if ex_ante and (is_one_draw or (wrt and points.replicates is not None)):
        raise InputError(
            f"{ex_ante[0]} compares means over draws. Give runs=256, and for its gradients no "
            "replicates."
        )
    if points.replicates is None:
        return metrics, {}
    measured = {}
    pooled = {}
    for name, function in metrics.items():
        if name not in ex_ante:
            measured[name] = function
            continue
        pooling = Pooling.of(points.setup.scenario, [function])
        groups = {f"{name} {row}": figure for row, figure in enumerate(pooling.figures)}
        measured |= groups
        pooled[name] = Pooled(groups=list(groups), is_gap=pooling.sources[0].is_gap)
    return measured, pooled


def workload_of(
    points: Points,
    functions: tuple[Metric, ...],
    steps: int,
    wrt: tuple[ParameterPath, ...],
    averaging: Averaging | None,
    chunk_size: int | None,
) -> Workload:
    """The work on one graph."""
    setup = points.setup
    if not wrt:
        summary = Summary(functions)
        return Workload(setup, summary, steps, points, points.size, chunk_size=chunk_size)
    if averaging is not None:
        return WithGradientsOfMeans(points, functions, steps, wrt, averaging, chunk_size)
    if setup.is_random and not (has_cascades(setup) and all(map(is_estimable, functions))):
        raise InputError(
            "A single replicate has a gradient only for Threshold, Hazard or Cascade on ties that "
            "stay, under a local policy, and for our metrics of adoption, cost or waiting. Give "
            "runs in place of replicates."
        )
    return WithGradients(points, functions, steps, wrt, chunk_size)


def variables_of(workload: Workload, metrics: list[str]) -> Variables:
    """A workload's results, in the order of its tables' rows."""
    if isinstance(workload, WithGradients | WithGradientsOfMeans):
        return workload.variables(metrics)
    return {name: {} for name in metrics}
