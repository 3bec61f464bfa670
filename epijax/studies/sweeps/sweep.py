"""Metrics, and their gradients, over many scenarios."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import xarray as xr

from epijax.base.cores import devices
from epijax.base.progress import progress_bar
from epijax.engine.draws import RandomSeed
from epijax.engine.named_metrics import Metrics
from epijax.engine.replicates import Replicates
from epijax.errors import InputError
from epijax.model.fitted import Fitted, is_fitted
from epijax.model.policies import Policy
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario
from epijax.studies.sweeps.designs import Paired
from epijax.studies.sweeps.execution import check_memory, computed
from epijax.studies.sweeps.job import make_job
from epijax.studies.sweeps.result import assemble, frame, means_over_runs

_RUNS_OF_A_FIT = 64
_INTERVAL = {"low": 0.025, "high": 0.975}  # the quantiles of a fit's draws


def sweep(
    scenario: Scenario | Mapping[Any, Scenario] | Sequence[Scenario] | Fitted,
    grid: Mapping[str, Any] | Paired,
    *,
    policy: Policy | None = None,
    rule: Rule | None = None,
    steps: int = 20,
    metrics: Metrics = ("adoption", "cost"),
    gradients: bool | str | Sequence[str] = False,
    replicates: Replicates | None = None,
    runs: int | None = None,
    random_seed: RandomSeed = 0,
    executor: Any = None,
    chunk_size: int | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Run every combination of the values in `grid`.

    Args:
        scenario: One, or several by name, along the dimension `graph`. Or a `Calibration`, whose
            rule then applies, with 64 `runs` by default. If it has `draws`, the sweep is repeated
            over them as `draws_<name>`, whose middle 95% lies between `low_<name>` and
            `high_<name>`. A fit among several graphs gives only its scenario and its rule.
        grid: Parameter paths (see `set_parameters`), each with a row of numbers. A per-person path
            also takes a (scenarios, people) array. Or a `Paired` design, whose paths vary together.
        policy: The incentives, such as `LQR()`. By default nobody is paid.
        rule: The model of adoption. By default it is that of the fit from which the scenario came,
            or else `Exact()`.
        steps: The length of each run.
        metrics: Names, functions of (scenario, run), or a mapping from names to either.
        gradients: True for derivatives in the swept paths, or the paths to take them in.
        replicates: `Replicates`, to repeat each scenario with drawn thresholds or seeds.
        runs: For a random rule or `Expected`: give the means over so many draws, which are the
            same at every point, each with its `standard_error_<name>`.
        random_seed: An integer or a JAX key, for the draws of `runs` or `replicates`. A seed that
            the rule holds enters them too. `Replicates` with a seed of their own use only that.
        executor: A Dask `Client`, or any `concurrent.futures.Executor` that does not fork.
        chunk_size: Scenarios per compiled call. Lower it if memory runs short.
        progress: Whether a long sweep shows a bar.

    Returns:
        One dimension per path and one variable per metric. Derivatives are named
        `d_<metric>_d_<path>`. Under an exact rule they come from its smooth form, whose values
        stand beside the exact ones as `smooth_<metric>`: where the two differ, distrust the
        derivative. Under `Sampled` they are those of `Expected`, and unbiased for the mean.
        Results that are not finite give a warning, and are counted in the attribute `non_finite`.

    >>> import epijax as ej
    >>> grid = ej.sweep(ej.datasets.electric_cars(), {"bias.factor": [0.5, 1]}, policy=ej.LQR())
    >>> bool(grid["cost"].sel({"bias.factor": 0.5}) > grid["cost"].sel({"bias.factor": 1}))
    True
    """
    if is_fitted(scenario):
        if rule is not None or replicates is not None:
            raise InputError(
                "A fit has a rule of its own, and takes runs. Leave out rule and replicates."
            )
        sweep_model = partial(
            sweep,
            grid=grid,
            policy=policy,
            steps=steps,
            metrics=metrics,
            gradients=gradients,
            runs=_RUNS_OF_A_FIT if runs is None else runs,
            random_seed=random_seed,
            executor=executor,
            chunk_size=chunk_size,
            progress=False,
        )
        return _over_draws(scenario, sweep_model, progress)
    job = make_job(
        scenario,
        grid,
        policy=policy,
        rule=rule,
        steps=steps,
        metrics=metrics,
        gradients=gradients,
        replicates=replicates,
        runs=runs,
        random_seed=random_seed,
        chunk_size=chunk_size,
    )
    check_memory(job, computes_here=executor is None)
    parts = computed(job, job.parts(devices()[0]), executor, progress)
    result = assemble(frame(job), parts)
    return result if runs is None else means_over_runs(result)


def _over_draws(fit: Fitted, sweep_model: Callable[..., xr.Dataset], progress: bool) -> xr.Dataset:
    """The fit's own sweep, with that of each of its draws. A path that is swept keeps its value."""
    result = sweep_model(fit.scenario, rule=fit.rule)
    if not fit.resamples:
        return result
    names = [name for name in result if f"standard_error_{name}" in result]
    each_draw = []
    with progress_bar(None, "draws", progress) as bar:
        for scenario, rule in fit.drawn_models():
            each_draw.append(sweep_model(scenario, rule=rule)[names])
            bar.update()
    for name, draws in xr.concat(each_draw, "draw").items():
        for end, level in _INTERVAL.items():
            quantile = draws.quantile(level, "draw", skipna=False)
            result[f"{end}_{name}"] = quantile.drop_vars("quantile")
        result[f"draws_{name}"] = draws
    return result
