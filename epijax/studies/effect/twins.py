"""What prejudice changes: a metric minus its value in the fair network."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from epijax.base.checks import whole_number
from epijax.base.progress import progress_bar
from epijax.base.randomness import numpy_generator
from epijax.engine.differences import step_size
from epijax.engine.draws import run_keys
from epijax.engine.estimate import Estimate
from epijax.engine.evaluate import evaluate, measure_runs
from epijax.engine.named_metrics import Metric, Metrics, find_metric, find_metrics
from epijax.engine.relaxation_check import warn_of_disagreement
from epijax.errors import warn
from epijax.model.bias import Bias, moving_factors
from epijax.model.fitted import (
    DRAWS_PER_BIAS,
    NO_EFFECT,
    Fitted,
    effect_range,
    is_fitted,
    steps_or_default,
)
from epijax.model.network import components
from epijax.model.noise import SLIGHT_NOISE
from epijax.model.parameters import FACTOR, read, write
from epijax.model.policies import Policy
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario, has_prejudice_model
from epijax.model.setup import Setup, make_setup
from epijax.model.simulate import steps_that_fit

_RUNS_OF_SLOPE = 256


def effect_of_bias(
    scenario: Scenario | Fitted,
    metrics: Metrics = ("adoption", "cost"),
    *,
    policy: Policy | None = None,
    rule: Rule | None = None,
    steps: int | None = None,
    shuffles: int = 200,
    runs: int = 256,
    random_seed: Any = 0,
    progress: bool = True,
) -> pd.DataFrame:
    """Each metric with the bias and without it, and a yardstick for their difference.

    The yardstick is the middle 95% of the effects when group labels are shuffled. They are shuffled
    within each connected component, among seeds and among the others apart. Shuffling also removes
    segregation. So an effect outside that range says that, in this model, it matters who is
    doubted. It is not a test of whether prejudice exists.

    Args:
        scenario: The people, as a `Scenario`, or a fit from `calibrate`.
        metrics: One metric or several, each a name such as "cost" or a function of (scenario, run).
        policy: The policy that pays people to adopt, such as `LQR()`. By default nobody is paid.
        rule: The rule by which people adopt. By default it is the rule that the scenario or the fit
            remembers, or else `Exact()`.
        steps: The number of steps in each run, after step 0. By default it is 20, or for a fit as
            many as its data cover.
        shuffles: The number of shuffles behind the yardstick. With 0 there is none.
        runs: The number of draws of a random rule. The biased and the fair network share them.
        random_seed: Seeds the draws and the shuffles: an integer or a JAX key.
        progress: Whether to show a progress bar during long work.

    Returns:
        A DataFrame with a row per metric. Its columns are `biased`, `fair`, `effect` (their
        difference), `shuffled_low` and `shuffled_high`. The last two are NaN without shuffles,
        without groups, or if credibility is given per tie. Under a random rule all are means over
        the draws, and the effect has a `standard_error`.

        For a fit with `draws`, `low` and `high` bound the middle 95% of the effects under those
        draws. They also cover every bias that the fit's data allow. If the data put no bound on the
        effect, all columns but `biased` are NaN.

    >>> import epijax as ej
    >>> table = ej.effect_of_bias(ej.datasets.electric_cars(), "cost", policy=ej.LQR(), shuffles=0)
    >>> bool(table.loc["cost", "effect"] > 0)
    True
    """
    setup = make_setup(scenario, policy, rule).drawing()
    steps = steps_or_default(steps, setup.scenario)
    keys = run_keys(setup, runs, random_seed)
    (table,) = compare_twins([setup], metrics, steps, keys, shuffles, random_seed, progress)
    warn_of_disagreement(setup, find_metrics(setup.scenario, metrics), steps)
    if not (is_fitted(scenario) and setup.rule is scenario.rule):
        return table
    biases = scenario.allowed_biases()
    if biases is None:
        warn(NO_EFFECT)
        return table[["biased"]].reindex(columns=[*table, "low", "high"])
    if not (scenario.resamples or biases):
        return table
    functions = tuple(find_metrics(setup.scenario, metrics).values())
    draws = scenario.drawn_models if scenario.resamples else list
    few_draws = [(setup.scenario, scenario.rule), *islice(draws(), DRAWS_PER_BIAS - 1)]
    count = scenario.resamples + len(biases) * len(few_draws)

    def effects_under(bias: Bias | None) -> list[np.ndarray]:
        effects = []
        for people, drawn_rule in draws() if bias is None else few_draws:
            people = people if bias is None else people.replace(bias=bias)
            model = Setup(people, setup.policy, drawn_rule)
            biased, fair = _twins(model, functions, steps, keys, 1 + count)
            effects.append((biased - fair).mean(axis=-1))
            bar.update()
        return effects

    with progress_bar(count, "draws", progress) as bar, np.errstate(invalid="ignore"):
        low, high = effect_range([*map(effects_under, [None, *biases])], len(functions))
    return table.assign(low=low, high=high)


def _twins(
    setup: Setup, functions: tuple[Metric, ...], steps: int, keys: np.ndarray | None, pairs: int
) -> np.ndarray:
    """(2, metrics, runs) biased and fair. `pairs` is how many such calls the study makes."""
    planned = None if keys is None else 2 * pairs * keys.shape[1]
    twins = setup, setup._replace(scenario=setup.scenario.fair())
    samples = [
        evaluate(twin, functions, steps, keys=keys, planned=planned).samples for twin in twins
    ]
    return np.reshape(np.array(samples), (2, len(functions), -1))


def compare_twins(
    arms: Sequence[Setup],
    metrics: Metrics,
    steps: int,
    keys: np.ndarray | None,
    shuffles: int,
    random_seed: Any,
    progress: bool,
) -> list[pd.DataFrame]:
    """The table of `effect_of_bias` for each arm of one scenario. All see the same shuffles."""
    scenario = arms[0].scenario
    steps = steps_that_fit(scenario, steps, 0)
    named, generator = find_metrics(scenario, metrics), numpy_generator(random_seed)
    shuffles = whole_number("shuffles", shuffles, 0) if has_prejudice_model(scenario) else 0
    functions = tuple(named.values())

    def twins(people: Scenario) -> np.ndarray:
        """(arms, 2, metrics, runs) biased and fair."""
        setups = [arm._replace(scenario=people) for arm in arms]
        return np.array([_twins(setup, functions, steps, keys, 1 + shuffles) for setup in setups])

    true, shuffled = twins(scenario), np.empty((shuffles, len(arms), 2, len(functions)))
    with progress_bar(shuffles, "shuffles", progress) as bar:
        for row, people in zip(shuffled, shuffled_groups(scenario, generator), strict=False):
            row[:] = twins(people).mean(axis=-1)
            bar.update()
    return [_table(named, values, shuffled[:, arm]) for arm, values in enumerate(true)]


def _table(names: Iterable[str], true: np.ndarray, shuffled: np.ndarray) -> pd.DataFrame:
    """From (2, metrics, runs) values, and (shuffles, 2, metrics) means."""
    with np.errstate(invalid="ignore"):  # neither run completes: infinity minus infinity
        effect = Estimate.of(true[0] - true[1])
        low, high = np.transpose([_middle(row) for row in (shuffled[:, 0] - shuffled[:, 1]).T])
    columns = {"biased": true[0].mean(axis=1), "fair": true[1].mean(axis=1), "effect": effect.mean}
    if true.shape[-1] > 1:
        columns["standard_error"] = effect.standard_error
    return pd.DataFrame(
        columns | {"shuffled_low": low, "shuffled_high": high}, pd.Index(names, name="metric")
    )


def shuffled_groups(scenario: Scenario, generator: np.random.Generator) -> Iterator[Scenario]:
    """Endless copies in which people of one component and seed status swap all their labels."""
    ends = np.asarray(scenario.speakers), np.asarray(scenario.listeners)
    stratum = 2 * components(*ends, scenario.people, "weak") + (np.asarray(scenario.seeds) > 0)
    membership, unknown = np.asarray(scenario.membership), np.asarray(scenario.unknown)
    places = np.argsort(stratum, kind="stable")
    while True:
        donors = np.empty_like(places)
        donors[places] = np.lexsort((generator.random(scenario.people), stratum))
        groups = dict(zip(scenario.groups, membership[:, donors], strict=True))
        yield scenario.replace(groups=groups, unknown=unknown[donors])


def _middle(effects: np.ndarray) -> list[float]:
    defined = effects[~np.isnan(effects)]
    if defined.size == 0:
        return [np.nan, np.nan]
    return np.quantile(defined, [0.025, 0.975], method="nearest").tolist()


class Slope(NamedTuple):
    """How a metric moves with the bias factor: as a mean under threshold noise, and without."""

    metric: str
    smooth: float  # the derivative of the exact model's mean
    exact: float  # the exact model's central difference
    half_width: float
    standard_error: float  # of `smooth`
    noise: float

    @property
    def agrees(self) -> bool:
        """Whether the two lie within a quarter of the larger one, or two standard errors."""
        larger = max(abs(self.smooth), abs(self.exact))
        return abs(self.smooth - self.exact) <= max(0.25 * larger, 2 * self.standard_error, 1e-4)


def factor_slope(
    scenario: Scenario, metric: str, policy: Policy | None, steps: int, random_seed: Any = 0
) -> Slope:
    """The exact difference moves the factors by ±0.1, or by half the smallest if that is less.

    The mean's derivative is a difference over a narrower step, on common draws.
    """
    setup, functions = make_setup(scenario, policy), (find_metric(scenario, metric),)
    factor = np.asarray(read(setup, FACTOR), float)
    moving = moving_factors(factor)

    def difference(model: Setup, half_width: float, keys: np.ndarray | None) -> Estimate:
        low, high = (
            measure_runs(
                write(model, {FACTOR: factor + shift * moving}), functions, steps, keys=keys
            )
            for shift in (-half_width, half_width)
        )
        return Estimate.of((high - low)[0, 0] / (2 * half_width))

    width = round(min(0.1, factor.min() / 2), 7) or factor.min() / 2
    noisy = setup.with_noise(SLIGHT_NOISE)
    narrow_width = float(step_size(FACTOR, factor, SLIGHT_NOISE).min())
    mean = difference(noisy, narrow_width, run_keys(noisy, _RUNS_OF_SLOPE, random_seed))
    return Slope(
        metric=metric,
        smooth=float(mean.mean),
        exact=float(difference(setup, width, None).mean),
        half_width=float(width),
        standard_error=float(mean.standard_error),
        noise=SLIGHT_NOISE,
    )
