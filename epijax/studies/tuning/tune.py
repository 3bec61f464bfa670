"""Descend on the smooth model, and keep what is best on the exact one."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from epijax.base.checks import check_steps, whole_number
from epijax.base.progress import progress_bar
from epijax.base.pytree import map_parts, parts_of
from epijax.base.randomness import numpy_generator
from epijax.engine.cascade_means import has_cascades
from epijax.engine.draws import run_keys
from epijax.engine.estimate import Estimate
from epijax.engine.evaluate import evaluate
from epijax.engine.expected import Expected
from epijax.engine.named_metrics import Metric
from epijax.errors import InputError, warn
from epijax.model.deciders import Decider, NoisyDecider
from epijax.model.fitted import Fitted
from epijax.model.noise import DEFAULT_NOISE
from epijax.model.parameters import ParameterPath, parse_all, read, write
from epijax.model.policies import Policy
from epijax.model.rules import Exact, Rule, Sigmoid
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup, kind_of, make_setup
from epijax.studies.tuning.coordinates import Values, scatter, within_bounds
from epijax.studies.tuning.descent import Tuning
from epijax.studies.tuning.objectives import Objective, find_objective
from epijax.studies.tuning.result import Tuned

if TYPE_CHECKING:
    import optax

_RUNS_PER_GRADIENT = 8
_FRESH_PER_TUNED = 4  # the draws on which the result is reported, for each on which it was tuned

Scenarios = Scenario | Fitted | Sequence[Scenario | Fitted]


def tune(
    scenario: Scenarios,
    paths: str | Sequence[str],
    *,
    objective: str | Metric,
    constraints: Mapping[Any, tuple[float | None, float | None]] | None = None,
    held_out: Scenarios | None = None,
    policy: Policy | None = None,
    rule: Rule | None = None,
    steps: int = 20,
    starts: int = 8,
    iterations: int = 150,
    optimizer: "optax.GradientTransformation | None" = None,
    runs: int = 64,
    random_seed: Any = 0,
    progress: bool = True,
) -> Tuned:
    """Minimise an objective over parameter paths (see `set_parameters`).

    Args:
        scenario: The people, or a fit, which is taken at its estimate. Or a list of those with the
            same groups, over which every metric is averaged.
        paths: The parameter paths that may move.
        objective: A metric's name, a function of (scenario, run), or "fair": the smallest
            `waiting_gap` at which no group waits longer than before and the cost is at most 1%
            higher. Cost alone is a poor objective, as its optimum pays nobody.
        constraints: Metrics, by name or as functions, each with (low, high); None is open.
        held_out: Scenarios on which the result is only measured.
        policy: The policy that pays; by default none.
        rule: The model, on which every iterate is judged. Descent follows `Expected` under
            `Sampled`, and else the rule's smooth form; that of `Exact` cools from 0.05 to 0.01.
            Given `Sigmoid`, `MessagePassing` or `Expected`, it follows that, and judges on the
            model that it stands for, which for a plain smooth rule is `Exact`. For a rule of your
            own without a smooth form it follows an approximation, and says so in a caution.
        steps: The number of steps.
        starts: The first is at the present values, and the others lie at random around it.
        iterations: The steps of the optimiser.
        optimizer: Any optax optimiser, `optax.lbfgs()` included; by default Adam.
        runs: The common draws on which a random rule is judged. The result is then reported on four
            times as many fresh ones.
        random_seed: Seeds the starts and the draws.
        progress: Whether long work shows a bar.

    Weights, factors and multipliers move in log space within [0.01, 100], and other numbers
    within their valid range. A weight that the policy holds per person is tuned per person.

    >>> import epijax as ej
    >>> cars = ej.datasets.electric_cars()
    >>> paths = ["policy.input_weight[women]", "policy.input_weight[rest]"]
    >>> tuned = ej.tune(cars, paths, policy=ej.LQR(), objective="fair", iterations=30)
    >>> tuned.after["waiting_gap"] < tuned.before["waiting_gap"]
    True
    """
    given = _setups("scenario", scenario, policy, rule)
    judged = [setup.unrelaxed() for setup in given]
    unseen = [] if held_out is None else _setups("held_out", held_out, policy, rule)
    tunable = _tunable([*given, *unseen], paths)
    unseen = [setup.unrelaxed() for setup in unseen]
    first = judged[0]
    steps = check_steps(steps, 1)
    starts = whole_number("starts", starts, 1)
    iterations = whole_number("iterations", iterations, 1)
    runs = whole_number("runs", runs, 2)

    keys = fresh_keys = None
    random = next((setup for setup in (*judged, *unseen) if setup.is_random), first)
    if (all_keys := run_keys(random, (1 + _FRESH_PER_TUNED) * runs, random_seed)) is not None:
        keys, fresh_keys = all_keys[:, :runs], all_keys[:, runs:]
        unseen = unseen or judged
    goal = find_objective(judged, objective, constraints or {}, steps, keys)

    best_values = present = {path: read(first, path) for path in tunable}
    best = before = goal.before.mean(axis=0)
    lowest = _rank(goal, before)
    history = [[_shown(lowest)] * starts]
    tuning = Tuning(judged, [*map(_followed, given)], goal, steps, optimizer, iterations)
    with progress_bar(iterations, "iterations", progress) as bar:
        for values, means in tuning.iterates(
            scatter(present, starts, numpy_generator(random_seed))
        ):
            ranks = [_rank(goal, row) for row in means]
            if min(ranks) < lowest:
                lowest = min(ranks)
                leader = ranks.index(lowest)
                best_values = {path: value[..., leader] for path, value in values.items()}
                best = means[leader]
            history.append([_shown(rank) for rank in ranks])
            bar.update()

    improved = best is not before
    feasible = lowest[0] == 0
    changes = best_values if improved else {}
    tuned = write(first, changes) if improved else first
    test = _test(unseen, goal, changes, steps, fresh_keys) if unseen else None
    if not feasible:
        warn("Tuning met the constraints nowhere, and returns the nearest miss. Loosen them.")
    return Tuned(
        parameters={str(path): np.asarray(best_values[path], float)[()] for path in tunable},
        scenario=tuned.scenario,
        policy=tuned.policy,
        before=dict(zip(goal.metrics, before.tolist(), strict=True)),
        after=dict(zip(goal.metrics, best.tolist(), strict=True)),
        improved=improved,
        feasible=feasible,
        history=np.array(history),
        held_out=test,
        unconfirmed=_unconfirmed(goal, test) if test is not None and feasible else (),
        approximated=None if given[0].has_smooth_form else kind_of(given[0].rule).__name__,
    )


def _followed(setup: Setup) -> Setup:
    """The model whose gradient is followed. It only proposes, so it may be an approximation."""
    if has_cascades(setup):
        return setup._replace(rule=Expected(setup.rule, runs=_RUNS_PER_GRADIENT))
    if isinstance(setup.rule, Exact):
        return setup._replace(rule=_sigmoid_of(setup.rule))
    if setup.has_smooth_form:
        return setup.relaxed()
    if parts_of(setup.rule, Decider):
        return setup._replace(rule=map_parts(_sigmoid_of, setup.rule, Decider))
    return setup._replace(rule=Sigmoid(DEFAULT_NOISE))


def _sigmoid_of(rule: Decider) -> Sigmoid:
    if isinstance(rule, NoisyDecider):
        return Sigmoid.like(rule)
    return Sigmoid(DEFAULT_NOISE, dynamics=rule.dynamics)


def _setups(name: str, given: Scenarios, policy: Policy | None, rule: Rule | None) -> list[Setup]:
    scenarios = given if isinstance(given, list | tuple) else [given]
    if not scenarios:
        raise InputError(f"{name} is an empty list. Give at least one scenario.")
    return [make_setup(scenario, policy, rule) for scenario in scenarios]


def _tunable(setups: Sequence[Setup], paths: str | Sequence[str]) -> tuple[ParameterPath, ...]:
    first = setups[0]
    tunable = parse_all(first, paths)
    if not tunable:
        raise InputError(
            "paths must name numbers of the scenario or the policy. Give at least one."
        )
    for path in tunable:
        if path.is_of_rule:
            raise InputError(
                f"{path} belongs to the model, and paths must name numbers of the scenario or the "
                "policy. Sweep it instead."
            )
    for other in setups[1:]:
        if other.scenario.groups != first.scenario.groups:
            raise InputError(
                f"One scenario has the groups {first.scenario.groups}, and another "
                f"{other.scenario.groups}. Give all the same, in the same order."
            )
        for path in parse_all(other, paths):
            if not np.array_equal(read(other, path), read(first, path)):
                raise InputError(
                    f"{path} differs between the scenarios, and one tuned value would replace them "
                    f"all. Tune a multiplier, such as {path.field}[rest], or make them agree."
                )
    return tunable


def _rank(goal: Objective, means: np.ndarray) -> tuple[float, float]:
    """Lower is better: how far the limits are broken, and then the objective."""
    both = goal.own_limits, goal.limits
    with np.errstate(invalid="ignore"):
        excess = np.array([limits.excess(means) for limits in both])
    is_limited = np.isfinite([(limits.high, limits.low) for limits in both])
    broken = float(np.maximum(excess[is_limited], 0).sum())
    return (np.inf, np.inf) if np.isnan([broken, means[0]]).any() else (broken, float(means[0]))


def _shown(rank: tuple[float, float]) -> float:
    return np.inf if rank[0] else rank[1]


def _test(
    setups: Sequence[Setup], goal: Objective, values: Values, steps: int, keys: np.ndarray | None
) -> pd.DataFrame:
    """Each metric before and after tuning, on scenarios or draws that tuning has not seen."""

    def samples(models: Sequence[Setup]) -> np.ndarray:
        """(metrics, samples): the scenarios if there are several, and otherwise the draws."""
        functions = tuple(goal.metrics.values())
        estimates: Any = [evaluate(model, functions, steps, keys=keys) for model in models]
        if len(models) == 1:
            return estimates[0].samples[:, 0]
        return np.hstack([estimate.mean for estimate in estimates])

    before = samples(setups)
    # A multiplier that is valid in one scenario can be out of range in another.
    after = samples([write(setup, within_bounds(setup, values)) for setup in setups])
    with np.errstate(invalid="ignore"):
        change = Estimate.of(after - before)
    columns = {
        "before": before.mean(axis=1),
        "after": after.mean(axis=1),
        "change": change.mean,
        "standard_error": change.standard_error if before.shape[1] > 1 else np.nan,
    }
    return pd.DataFrame(columns, pd.Index(goal.metrics, name="metric"))


def _unconfirmed(goal: Objective, test: pd.DataFrame) -> tuple[str, ...]:
    """The fair objective's own limits are on the change, and the user's on the level."""
    own = goal.own_limits.excess(goal.before.mean(axis=0) + test["change"].to_numpy())
    excess = np.maximum(own, goal.limits.excess(test["after"].to_numpy())).max(axis=0)
    return tuple(test.index[excess * goal.limits.scale > 2 * test["standard_error"]])
