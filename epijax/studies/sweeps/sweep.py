"""Metrics, and their gradients, over many scenarios."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import xarray as xr

from epijax.base.cores import devices
from epijax.base.progress import progress_bar
from epijax.engine.draws import RandomSeed
from epijax.engine.named_metrics import Metrics
from epijax.engine.relaxation_check import warn_of_disagreement
from epijax.engine.replicates import Replicates
from epijax.errors import InputError
from epijax.model.fitted import Fitted, is_fitted
from epijax.model.policies import Policy
from epijax.model.random_rules import is_mean
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario
from epijax.studies.sweeps.designs import Paired
from epijax.studies.sweeps.execution import check_memory, computed
from epijax.studies.sweeps.job import Job, make_job
from epijax.studies.sweeps.result import assemble, frame, means_over_runs
from epijax.studies.sweeps.with_gradients import WithGradients

_RUNS_OF_A_FIT = 64
_INTERVAL = {"low": 0.025, "high": 0.975}  # the quantiles of a fit's draws


def sweep(
    scenario: Scenario | Mapping[Any, Scenario] | Sequence[Scenario] | Fitted,
    grid: Mapping[str, Any] | Paired,
    *,
    policy: Policy | None = None,
    rule: Rule | None = None,
    steps: int | None = None,
    metrics: Metrics = ("adoption", "cost"),
    gradients: bool | str | Sequence[str] = False,
    replicates: Replicates | None = None,
    runs: int | None = None,
    noise: float | None = None,
    random_seed: RandomSeed = 0,
    executor: Any = None,
    chunk_size: int | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Run every combination of the values in `grid`.

    Args:
        scenario: A `Scenario`. Or several, as a list or a mapping by name, which the result holds
            along the dimension `graph`. Or a fit from `calibrate`, whose rule then applies, with 64
            `runs` by default. If the fit has `draws`, the sweep is repeated for each as
            `draws_<name>`, whose middle 95% lies between `low_<name>` and `high_<name>`. A fit
            among several graphs gives only its scenario and its rule.
        grid: Parameter paths (see `set_parameters`), each with a row of numbers. A per-person path
            also takes a (scenarios, people) array. Or a `Paired` design, whose paths vary together.
        policy: The policy that pays people to adopt, such as `LQR()`. By default nobody is paid.
        rule: The rule by which people adopt. By default it is the rule that the scenario remembers,
            or else `Exact()`. Leave it out with a fit.
        steps: The number of steps in each run, after step 0. By default it is 20, or for a fit as
            many as its data cover.
        metrics: What to measure: names such as "cost", functions of (scenario, run), or a mapping
            from your own names to either.
        gradients: True adds each metric's derivative with respect to the swept paths. You may also
            name the paths to differentiate by. By default there are no derivatives.
        replicates: A `Replicates`, which repeats each scenario with drawn thresholds or seeds. By
            default nothing is repeated.
        runs: The number of draws behind each mean. The draws are the same at every point of the
            grid. If you leave it out, a random rule gives one draw and no mean, and `Expected`
            brings its own number. For gradients it is 256 by default, or 32 for each of the
            `replicates`.
        noise: For the gradients of an exact rule, the scale of the threshold noise under which its
            mean is taken. By default 0.02.
        random_seed: An integer or a JAX key, for the draws of `runs` or `replicates`. A seed that
            the rule holds enters them too. `Replicates` with a seed of their own use only that.
        executor: A Dask `Client`, or any `concurrent.futures.Executor` that does not fork, on which
            to run the parts. By default they run in this process.
        chunk_size: The number of scenarios, or of runs of one scenario, in each compiled call. By
            default it is chosen for you. Lower it if memory runs short.
        progress: Whether to show a progress bar during long work.

    Returns:
        An xarray `Dataset` with one dimension per path and one variable per metric. Derivatives are
        named `d_<metric>_d_<path>`, and are unbiased for the metric's mean. Every figure from draws
        has its `standard_error_<name>`. Under an exact rule that mean is `smooth_<metric>`, and the
        attribute `noise` records its noise. A smooth rule gives its own derivatives, with a warning
        where the exact model disagrees.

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
            noise=noise,
            random_seed=random_seed,
            executor=executor,
            chunk_size=chunk_size,
            progress=False,
        )
        return _over_draws(scenario, sweep_model, progress)
    if is_mean(rule) and runs is None and replicates is None:
        runs = max(rule.runs, 2)  # type: ignore[union-attr]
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
        noise=noise,
        random_seed=random_seed,
        chunk_size=chunk_size,
        is_for_workers=executor is not None,
    )
    check_memory(job, computes_here=executor is None)
    parts = computed(job, job.parts(devices()[0]), executor, progress)
    result = assemble(frame(job), parts)
    _check_smooth_rules(job)
    return result if runs is None or job.averaging is not None else means_over_runs(result)


def _check_smooth_rules(job: Job) -> None:
    for workload in job.workloads:
        wrt = workload.wrt if isinstance(workload, WithGradients) else ()
        warn_of_disagreement(
            workload.setup, job.metrics, workload.steps, workload.cases, workload.total, wrt
        )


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
