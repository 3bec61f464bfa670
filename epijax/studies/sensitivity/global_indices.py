"""Which parameters matter over whole ranges: SALib's Sobol and Morris methods."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from epijax.base.checks import check_steps, whole_number
from epijax.base.randomness import numpy_generator
from epijax.base.result import Result, Section
from epijax.engine.draws import run_keys
from epijax.engine.evaluate import evaluate
from epijax.engine.named_metrics import Metric, find_one_metric
from epijax.engine.relaxation_check import warn_of_disagreement
from epijax.errors import InputError, suggest, warn
from epijax.model.fitted import Fitted, steps_or_default
from epijax.model.parameters import checked_ranges
from epijax.model.policies import Policy
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario
from epijax.model.setup import make_setup

# Our names for SALib's figures, and whether it gives each an interval.
_FIGURES = {
    "sobol": {"first_order": ("S1", True), "total": ("ST", True)},
    "morris": {"mean_absolute": ("mu_star", True), "mean": ("mu", False), "sd": ("sigma", False)},
}


@dataclass(frozen=True, eq=False, repr=False)
class GlobalSensitivity(Result):
    """The result of `global_sensitivity`.

    Attributes:
        metric: The metric's name.
        method: "sobol" or "morris".
        table: A row per path. Sobol gives the `first_order` and `total` shares of the variance.
            Morris gives the `mean_absolute`, `mean` and `sd` of the slope, per whole range. Columns
            that end in `_low` and `_high` hold 95% bootstrap intervals. Under a random rule, those
            that end in `_error` hold the standard error that its draws add.
        constant: Whether the metric never changed beyond rounding. The table is then all NaN.
        runs: The number of runs.
    """

    metric: str
    method: str
    table: pd.DataFrame
    constant: bool
    runs: int

    @property
    def cautions(self) -> tuple[str, ...]:
        """For a constant metric, and for a share of the variance that cannot be one."""
        if self.constant:
            return (
                f"{self.metric} is constant over these ranges, and has no indices. Widen them.",
            )
        if self.method != "sobol":
            return ()
        lows, highs = self.table.filter(like="_low"), self.table.filter(like="_high")
        impossible = (lows > 1).any(axis=1) | (highs < 0).any(axis=1)
        impossible |= lows["first_order_low"] > highs["total_high"]
        return tuple(
            f"The indices of {path} are impossible over their whole intervals, as a few runs "
            "dominate the variance. Raise samples."
            for path in self.table.index[impossible]
        )

    def _sections(self) -> list[Section]:
        heading = f"{self.method.title()} indices of {self.metric}, from {self.runs:,} runs"
        if self.constant:
            return [Section(heading)]
        return [Section(heading, self.table.reset_index(), ["Low and high bound a 95% interval."])]


def global_sensitivity(
    scenario: Scenario | Fitted,
    metric: str | Metric,
    ranges: Mapping[str, tuple[float, float]],
    *,
    policy: Policy | None = None,
    rule: Rule | None = None,
    steps: int | None = None,
    method: str = "sobol",
    samples: int | None = None,
    runs: int = 32,
    random_seed: Any = 0,
    progress: bool = True,
) -> GlobalSensitivity:
    """Which parameters matter when all vary at once, each uniformly over its range.

    It needs SALib, which the `global` extra installs.

    Args:
        scenario: The people, or a fit, whose other numbers stay at their estimates.
        metric: The name of a metric, such as "cost" or "voice[women]", or a function of (scenario,
            run).
        ranges: A mapping from each parameter path to its (low, high). A path with a value per
            person gives everyone the same value.
        policy: The policy that pays people to adopt, such as `LQR()`. By default nobody is paid.
        rule: The rule by which people adopt. By default it is the rule that the scenario or the fit
            remembers, or else `Exact()`. A random one is averaged over `runs` draws at each sample.
        steps: The number of steps in each run, after step 0. By default it is 20, or for a fit as
            many as its data cover.
        method: "sobol" gives each path's share of the variance, from samples * (paths + 2) runs.
            "morris" gives the mean and the spread of its slope, from samples * (paths + 1).
        samples: The size of the design. By default it is 1,024 for Sobol, which needs a power of
            two, and 64 for Morris.
        runs: The number of draws of a random rule. Every sample meets the same ones.
        random_seed: Seeds the design and the draws: an integer or a JAX key.
        progress: Whether to show a progress bar during long work.

    Returns:
        A `GlobalSensitivity`, whose `table` has a row per path.

    >>> import epijax as ej
    >>> ranges = {"resistivity": (0.2, 0.8), "bias.factor": (0.4, 0.6)}
    >>> found = ej.global_sensitivity(ej.datasets.electric_cars(), "cost", ranges, policy=ej.LQR())
    >>> found.table["total"].idxmax()
    'resistivity'
    """
    setup = make_setup(scenario, policy, rule).drawing()
    steps = check_steps(steps_or_default(steps, setup.scenario), 1)
    name, function = find_one_metric(setup.scenario, metric)
    if method not in _FIGURES:
        raise InputError(f"There is no method {method!r}. {suggest(method, _FIGURES)}")
    if not isinstance(ranges, Mapping) or not ranges:
        raise InputError("ranges must map paths to (low, high), as in {'bias.factor': (0.2, 1)}.")
    bounds, is_sobol = checked_ranges(setup, ranges), method == "sobol"
    samples = whole_number("samples", (1024 if is_sobol else 64) if samples is None else samples, 4)
    if is_sobol and samples.bit_count() != 1:
        raise InputError(f"samples is {samples}. Give a power of two, such as 1024.")
    try:
        from SALib.analyze import morris, sobol
        from SALib.sample import morris as morris_design
        from SALib.sample import sobol as sobol_design
    except ImportError:
        raise InputError(
            'Global sensitivity needs SALib. Install it with: pip install "SALib>=1.6"'
        ) from None

    names = [str(path) for path in bounds]
    problem = {"num_vars": len(names), "names": names, "bounds": [*map(list, bounds.values())]}
    design_seed, seed = numpy_generator(random_seed).integers(1, 2**31, 2).tolist()
    if is_sobol:
        design = sobol_design.sample(problem, samples, calc_second_order=False, seed=design_seed)
    else:
        design = morris_design.sample(problem, samples, num_levels=8, seed=design_seed)

    keys = run_keys(setup, runs, random_seed)
    vary = dict(zip(bounds, design.T, strict=True))
    estimate: Any = evaluate(setup, [function], steps, vary=vary, keys=keys, progress=progress)
    warn_of_disagreement(
        setup,
        {name: function},
        steps,
        lambda rows: ({path: values[rows] for path, values in vary.items()}, None),
        len(design),
    )
    each_run = estimate.samples[0]
    outputs = each_run.mean(axis=1)
    if faults := np.count_nonzero(~np.isfinite(each_run)):
        raise InputError(
            f"{name} is not finite in {faults:,} of {each_run.size:,} runs. Narrow the ranges, "
            "raise steps or choose another metric."
        )
    rounding = 32 * jnp.finfo(jnp.result_type(float)).eps * np.abs(outputs).max()
    constant = bool(np.ptp(outputs) <= rounding)

    def indices(means: np.ndarray) -> pd.DataFrame:
        found: Mapping[str, Any] = {}
        if is_sobol and not constant:
            found = sobol.analyze(problem, means, calc_second_order=False, seed=seed)
        elif not constant:
            found = morris.analyze(problem, design, means, num_levels=8, seed=seed)
        return _table(found, method, names)

    table = indices(outputs)
    if keys is not None:  # a jackknife over folds of the draws
        folds = np.array_split(np.arange(runs), min(runs, 8))
        others = [indices(np.delete(each_run, fold, axis=1).mean(axis=1)) for fold in folds]
        for figure in _FIGURES[method]:
            spread = np.std([other[figure] for other in others], axis=0)
            table[f"{figure}_error"] = spread * np.sqrt(len(folds) - 1)
    result = GlobalSensitivity(name, method, table, constant, each_run.size)
    for caution in result.cautions:
        warn(caution)
    return result


def _table(found: Mapping[str, Any], method: str, names: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(index=pd.Index(names, name="parameter"))
    for ours, (theirs, has_interval) in _FIGURES[method].items():
        table[ours] = np.asarray(found.get(theirs, np.nan), float)
        if has_interval:
            half = np.asarray(found.get(f"{theirs}_conf", np.nan), float)
            table[f"{ours}_low"], table[f"{ours}_high"] = table[ours] - half, table[ours] + half
    return table
