"""Metrics, and their gradients, over many scenarios."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import xarray as xr

from epijax.base.checks import whole_number
from epijax.base.cores import devices
from epijax.base.progress import progress_bar
from epijax.engine.named_metrics import Metrics
from epijax.engine.replicates import Replicates
from epijax.errors import InputError
from epijax.model.fitted import Fitted, is_fitted
from epijax.model.noise import is_random
from epijax.model.policies import Policy
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario
from epijax.studies.sweeps.designs import REPLICATE, Paired
from epijax.studies.sweeps.execution import check_memory, computed
from epijax.studies.sweeps.job import make_job, named_scenarios
from epijax.studies.sweeps.result import assemble, frame

_RUNS_OF_A_FIT = 64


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
    random_seed: Any = 0,
    executor: Any = None,
    chunk_size: int | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Run every combination of the values in `grid`.

    Args:
        scenario: One, or several by name, along the dimension `graph`. Or a `Calibration`, whose
            rule then applies, with 64 `runs` by default. The sweep is repeated over its `draws`,
            as `draws_<name>`, whose middle 95% lies between `low_<name>` and `high_<name>`.
        grid: Parameter paths (see `set_parameters`), each with a row of numbers. A per-person path
            also takes a (scenarios, people) array. Or a `Paired` design, whose paths vary together.
        metrics: Names, functions of (scenario, run), or a mapping from names to either.
        gradients: True for derivatives in the swept paths, or the paths to take them in.
        replicates: `Replicates`, to repeat each scenario with drawn thresholds or seeds.
        runs: For a random rule: give the means over so many draws from `random_seed`, which are
            the same at every point, each with its `standard_error_<name>`.
        executor: A Dask `Client`, or any `concurrent.futures.Executor` that does not fork.
        chunk_size: Scenarios per compiled call. Lower it if memory runs short.
        progress: Whether a long sweep shows a bar.

    `policy`, `rule` and `steps` are those of `simulate`.

    Returns:
        One dimension per path and one variable per metric. Derivatives are named
        `d_<metric>_d_<path>`. Under the exact rule they come from `Sigmoid()`, whose values stand
        beside the exact ones as `smooth_<metric>`: where the two differ, distrust the derivative.
        Under `Sampled` they are those of `Expected`, and unbiased for the mean.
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
        options: dict[str, Any] = {
            "policy": policy,
            "steps": steps,
            "metrics": metrics,
            "gradients": gradients,
        }
        options |= {"runs": _RUNS_OF_A_FIT if runs is None else runs, "random_seed": random_seed}
        options |= {"executor": executor, "chunk_size": chunk_size, "progress": False}
        return _over_draws(scenario, partial(sweep, grid=grid, **options), progress)
    if runs is not None:
        if replicates is not None or not is_random(rule):
            raise InputError("runs needs a random rule, and no replicates. Leave it out.")
        replicates = Replicates(whole_number("runs", runs, 2), random_seed=random_seed)
    job = make_job(
        scenario,
        grid,
        policy=policy,
        rule=rule,
        steps=steps,
        metrics=metrics,
        gradients=gradients,
        replicates=replicates,
        chunk_size=chunk_size,
    )
    check_memory(job, computes_here=executor is None)
    parts = computed(job, job.parts(devices()[0]), executor, progress)
    found = assemble(frame(job, named_scenarios(scenario)[1]), parts)
    if runs is None:
        return found
    errors = found.std(REPLICATE, ddof=1, skipna=False) / runs**0.5
    means = found.mean(REPLICATE, skipna=False, keep_attrs=True)
    return means.assign({f"standard_error_{name}": error for name, error in errors.items()})


def _over_draws(fitted: Fitted, run: Callable[..., xr.Dataset], progress: bool) -> xr.Dataset:
    """A path that is swept keeps its value, and all else varies with the draw."""
    found, parts = run(fitted.scenario, rule=fitted.rule), []
    names = [name for name in found if f"standard_error_{name}" in found]
    with progress_bar(None, "draws", progress) as bar:
        for scenario, rule in fitted.drawn_models():
            parts.append(run(scenario, rule=rule)[names])
            bar.update()
    for name, draws in xr.concat(parts, "draw").items():
        low, high = (
            draws.quantile(at, "draw", skipna=False).drop_vars("quantile") for at in (0.025, 0.975)
        )
        found = found.assign({f"low_{name}": low, f"high_{name}": high, f"draws_{name}": draws})
    return found
