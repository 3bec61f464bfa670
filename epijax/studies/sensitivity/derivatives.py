"""Derivatives of a metric at one point, each checked against exact runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from epijax.base import limits
from epijax.base.checks import one_number, whole_number
from epijax.base.result import Result, Section
from epijax.engine.differences import around, step_size
from epijax.engine.draws import Draws
from epijax.engine.estimate import Estimate
from epijax.engine.evaluate import evaluate, measure_runs
from epijax.engine.ex_ante import Pooling
from epijax.engine.gradient import RUNS_FOR_ZERO
from epijax.engine.named_metrics import Metric, Metrics, find_metrics
from epijax.engine.point import Point
from epijax.engine.sampling import Sampling, check_finite
from epijax.errors import InputError, warn
from epijax.model.fitted import Fitted
from epijax.model.noise import DEFAULT_NOISE
from epijax.model.parameters import ParameterPath, element_names, parse_all, read
from epijax.model.policies import Policy
from epijax.model.random_rules import UncertainThresholds, inner_noise, noise_in
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup, make_setup
from epijax.model.simulate import steps_that_fit
from epijax.studies.sensitivity.evidence import Finding, Inquiry
from epijax.studies.sensitivity.methods import check_method, find_derivatives
from epijax.studies.sensitivity.tipping import largest_tip

# Runs times steps times (people + ties / 8), which is about half a minute on two cores.
_EFFORT = 3e9
_LEAST_RUNS, _MOST_DEFAULT_RUNS = 256, 2**17
_CONTESTED = (
    "The groups that lead or trail are too close to tell apart, so this metric may have a kink "
    "here. Raise `runs`, or take the derivative of each group's figure."
)


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Result):
    """The result of `sensitivity`.

    Attributes:
        metric: The metric's name.
        value: The metric's mean under the rule or the noise.
        exact_value: Its value in the same model without noise, or NaN if the model has no such
            form.
        gradient: For each path, the derivative in the shape of the parameter.
        table: A row per number: `parameter`, `element` (a person, tie or group), `value`,
            `derivative`, `elasticity` (derivative * value / the metric's mean), and the `sampled`
            derivative with its `standard_error`.
        checks: A row per path: `method`, `agreement`, `trusted`, `remedy`, and `tipping`, the
            warning about a tipping point nearby.
        runs: The number of exact runs that were used in all, for the estimates and their checks.
        value_error: The standard error of `value`.
        noise: The scale of the threshold noise under which the mean is taken, or NaN if the model
            has none.
        steps: The number of steps in each run, or None if a stored result does not record it.
    """

    metric: str
    value: float
    exact_value: float
    gradient: dict[str, Any]
    table: pd.DataFrame
    checks: pd.DataFrame
    runs: int
    value_error: float = np.nan
    noise: float = np.nan
    steps: int | None = None

    @property
    def method(self) -> str:
        """The method, or the methods if the paths differ."""
        return ", ".join(self.checks["method"].unique())

    @property
    def agreement(self) -> float:
        """The lowest over the paths, from 0 to 1.

        For an array it is the estimated cosine with the true gradient, and for a shared number
        1 minus the estimated relative error.
        """
        return float(self.checks["agreement"].min())

    @property
    def cautions(self) -> tuple[str, ...]:
        """For each path that failed its checks, which include an agreement of 0.9."""
        return tuple(f"{path}: {text}" for path, text in self.checks["remedy"].items() if text)

    @property
    def remedy(self) -> str:
        """The cautions in one text."""
        return " ".join(self.cautions)

    def largest(self, count: int) -> pd.DataFrame:
        """The rows of `table` with each path's `count` largest derivatives, by size.

        Args:
            count: The most rows to keep for each parameter path.
        """
        by_path = self.table.groupby("parameter", sort=False)
        ranked = (rows.sort_values("derivative", key=abs, ascending=False) for _, rows in by_path)
        return pd.concat([rows.head(count) for rows in ranked])

    def _sections(self) -> list[Section]:
        rows = self.largest(5)
        error = f" ± {self.value_error:.2g}" if self.value_error > 0 else ""
        heading = f"Derivatives of {self.metric}, whose mean is {self.value:.5g}{error}"
        if not np.isnan(self.exact_value):
            heading += f" ({self.exact_value:.5g} on the exact model without noise)"
        notes = [
            f"{path}: {'trusted' if check.trusted else 'NOT TRUSTED'}; {check.method}, agreement "
            f"{check.agreement:.2f}. {check.tipping}".strip()
            for path, check in self.checks.iterrows()
        ]
        if len(rows) < len(self.table):
            notes.append("Of each array, the largest five are shown.")
        rows = rows.drop(columns="sampled") if rows["sampled"].equals(rows["derivative"]) else rows
        noise = "" if np.isnan(self.noise) else f", under threshold noise of scale {self.noise:.3g}"
        length = "" if self.steps is None else f" of {self.steps:,} steps"
        source = f"From {self.runs:,} exact runs{length}{noise}."
        return [Section(heading, rows, [*notes, source])]


class Sensitivities(dict[str, Sensitivity], Result):
    """The result of `sensitivity` for several metrics: a `Sensitivity` by each one's name."""

    __repr__ = Result.__repr__

    @property
    def table(self) -> pd.DataFrame:
        """Their tables, with a column `metric`."""
        tables = {name: one.table for name, one in self.items()}
        return pd.concat(tables, names=["metric"]).reset_index(0).reset_index(drop=True)

    @property
    def cautions(self) -> tuple[str, ...]:
        """Those of every metric."""
        return tuple(f"{name} in {text}" for name, one in self.items() for text in one.cautions)

    def _sections(self) -> list[Section]:
        return [section for one in self.values() for section in one._sections()]


def sensitivity(
    scenario: Scenario | Fitted,
    metric: Metrics,
    wrt: str | Sequence[str],
    *,
    policy: Policy | None = None,
    rule: Rule | None = None,
    steps: int | None = None,
    noise: float | None = None,
    method: str = "auto",
    runs: int | None = None,
    random_seed: Any = 0,
    progress: bool = True,
) -> Any:
    """How fast a metric's mean changes with each of some parameters.

    It warns if a derivative cannot be trusted, or a tipping point is near.

    Args:
        scenario: The people, as a `Scenario`, or a fit from `calibrate`, which is differentiated at
            its estimate.
        metric: The name of a metric, such as "cost" or "voice[women]", or a function of (scenario,
            run). Or several of those.
        wrt: The parameter path, or a list of them, with respect to which to differentiate.
            `set_parameters` describes the paths, which include those of the rule and its dynamics.
        policy: The policy that pays people to adopt, such as `LQR()`. By default nobody is paid.
        rule: The rule by which people adopt. By default it is the rule that the scenario or the fit
            remembers, or else `Exact()`. A random rule has its mean differentiated. A smooth one is
            differentiated as it is, and checked against exact runs. Any other moves in jumps, and
            so is given `noise`.
        steps: The number of steps in each run, after step 0. By default it is 20, or for a fit as
            many as its data cover.
        noise: For an exact rule, the scale of the logistic noise that is added to each threshold.
            By default it is 0.05. The policy does not see it. A rule of your own sees it in
            `view.resistivity`.
        method: "expected", "sampled", "message_passing" or "sigmoid". "auto" takes "expected"
            wherever that applies, and otherwise "sampled". Those two are unbiased.
        runs: The most exact runs for each estimate, at least 256. Sampling stops early once the
            estimate is precise. The default lies between 2,048 and 131,072, and is higher for
            smaller problems.
        random_seed: Seeds the draws, together with any seed that the rule holds.
        progress: Whether to show a progress bar during long work.

    Returns:
        A `Sensitivity` for one metric, or `Sensitivities` for several.

    >>> import epijax as ej
    >>> cars = ej.datasets.electric_cars()
    >>> found = ej.sensitivity(cars, "cost", ["bias.factor"], policy=ej.LQR(), steps=10)
    >>> found.trusted, bool(found.gradient["bias.factor"] < 0)
    (True, True)
    """
    given = make_setup(scenario, policy, rule).drawing()
    steps = steps_that_fit(given.scenario, steps, 1)
    metrics = find_metrics(given.scenario, metric)
    paths = list(parse_all(given, wrt))
    if not paths:
        raise InputError("wrt is empty. Name a parameter path, such as 'bias.factor'.")
    model, scale = _differentiable_model(given, noise)
    check_method(model, method)
    if runs is None:
        runs = _affordable_runs(given.scenario, steps)
    runs = whole_number("runs", runs, _LEAST_RUNS)
    limits.DRAWN.check(given.scenario.people * runs, "The study")

    tips = {path: _tipping(given, path, steps, scale) for path in paths}
    results = Sensitivities()
    for name, function in metrics.items():
        sampling = Sampling(Draws(random_seed, model.rule), runs, progress)
        inquiry = Inquiry(setup=model, metric=function, steps=steps, noise=scale, sampling=sampling)
        results[name] = _sensitivity(name, inquiry, method, tips, given.without_noise())
    for message in filter(None, tips.values()):
        warn(message)
    if not results.trusted:
        warn(f"Do not trust the derivative of {' '.join(results.cautions)}")
    return results[name] if isinstance(metric, str) or callable(metric) else results


def _differentiable_model(setup: Setup, noise: float | None) -> tuple[Setup, float]:
    """The random or smooth model, and the scale of its threshold noise."""
    if setup.is_exact:
        scale = one_number("noise", DEFAULT_NOISE if noise is None else noise)
        return setup.with_noise(scale), scale
    if noise is not None:
        raise InputError("noise concerns the exact rule, and this one has its own. Leave it out.")
    return setup, noise_in((setup.relaxed_from() or setup).rule) or DEFAULT_NOISE


def _affordable_runs(scenario: Scenario, steps: int) -> int:
    runs = _EFFORT / (steps * (scenario.people + scenario.ties / 8))
    return int(np.clip(runs, RUNS_FOR_ZERO, _MOST_DEFAULT_RUNS))


def _sensitivity(
    name: str, inquiry: Inquiry, method: str, tips: dict[ParameterPath, str], exact: Setup | None
) -> Sensitivity:
    exact_value = np.nan
    if exact is not None:
        exact_value = evaluate(exact, [inquiry.metric], inquiry.steps).mean.item()
    value, per_run, is_contested = _mean_of(inquiry)
    findings = find_derivatives(replace(inquiry, metric=per_run), list(tips), method)
    if is_contested:
        findings = {path: own._replace(remedy=_CONTESTED) for path, own in findings.items()}
    checks = [
        {
            "method": finding.method,
            "agreement": finding.agreement,
            "trusted": not finding.remedy,
            "remedy": finding.remedy,
            "tipping": tips[path],
        }
        for path, finding in findings.items()
    ]
    rows = [_rows(inquiry, path, finding, float(value.mean)) for path, finding in findings.items()]
    return Sensitivity(
        metric=name,
        value=float(value.mean),
        exact_value=exact_value,
        gradient={str(path): finding.derivative[()] for path, finding in findings.items()},
        table=pd.concat(rows, ignore_index=True),
        checks=pd.DataFrame(checks, pd.Index(map(str, findings), name="parameter")),
        runs=inquiry.sampling.used,
        steps=inquiry.steps,
        value_error=float(value.standard_error),
        noise=inquiry.noise if _has_threshold_noise(inquiry.setup) else np.nan,
    )


def _mean_of(inquiry: Inquiry) -> tuple[Estimate, Metric, bool]:
    """The metric's mean, its form for single runs, and whether that form is in doubt."""
    setup = inquiry.setup
    sampling = inquiry.sampling
    keys = None
    if setup.is_random:
        keys = sampling.draws.take(max(sampling.most_runs // 16, _LEAST_RUNS))
        sampling.used += keys.shape[1]
    pooling = Pooling.of(setup.scenario, [inquiry.metric])
    table = measure_runs(setup, pooling.figures, inquiry.steps, keys=keys)[:, 0]
    samples = pooling.samples(table)[0]
    check_finite([samples])
    return Estimate.of(samples), pooling.linearised(table)[0], pooling.is_contested(table)[0]


def _has_threshold_noise(setup: Setup) -> bool:
    rule = (setup.relaxed_from() or setup).rule
    is_ours = isinstance(rule, UncertainThresholds) or inner_noise(rule) is not None
    return is_ours and setup.has_thresholds


def _tipping(setup: Setup, path: ParameterPath, steps: int, noise: float) -> str:
    """Look along the path, with all of an array moving together, for a jump of many people."""
    if path.field == "seeds" or not setup.is_exact:
        return ""
    value = np.asarray(read(setup, path), float)
    low, high = around(Point(setup, {}), path, 2 * step_size(path, value, noise))
    tip = largest_tip(setup, path, low, high, steps)
    if tip is None:
        return ""
    at, people = tip
    place = f"{at:.4g}" if value.ndim == 0 else f"a mean change of {(at - value).mean():+.3g}"
    return (
        f"A tipping point is near: at {place} in {path}, the final adoption of {people:,} people "
        "changes at once. The derivative then depends strongly on `noise`; see tipping_points."
    )


def _rows(inquiry: Inquiry, path: ParameterPath, finding: Finding, mean: float) -> pd.DataFrame:
    value = inquiry.value_at(path)
    numbers = {
        "value": value,
        "derivative": finding.derivative,
        "elasticity": finding.derivative * value / (mean or np.nan),
        "sampled": finding.sampled.mean,
        "standard_error": finding.sampled.standard_error,
    }
    names = {
        "parameter": str(path),
        "element": pd.Series(element_names(inquiry.setup.scenario, path.field, value.shape)),
    }
    return pd.DataFrame(names | {name: np.ravel(column) for name, column in numbers.items()})
