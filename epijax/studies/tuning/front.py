"""The trade-off between objectives, over some parameters."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from epijax.base.checks import whole_number
from epijax.base.progress import progress_bar
from epijax.base.randomness import numpy_generator
from epijax.engine.named_metrics import Metric, find_metrics
from epijax.errors import InputError, warn
from epijax.model.fitted import NO_EFFECT, Fitted, is_fitted
from epijax.model.parameters import read
from epijax.model.policies import Policy
from epijax.model.rules import Rule
from epijax.model.setup import Setup
from epijax.studies.tuning.arguments import Paths, Scenarios, Task, make_task
from epijax.studies.tuning.front_result import ParetoFront, beside_fair
from epijax.studies.tuning.front_search import front_of, prepare, search_front, thinned
from epijax.studies.tuning.front_table import figures_of, table_of
from epijax.studies.tuning.goal import HIGHER, Goal, goal_of, split_direction, usual_sign
from epijax.studies.tuning.judge import Judge
from epijax.studies.tuning.search import Candidates, Search, start_search
from epijax.studies.tuning.stages import MOST_EVOLVED

_POINTS = 200
_POINTS_WITH_INTERVALS = 32
_MOST_REFITS = 40
_LEAST_REFITS = 10  # with fewer, the middle 95% means little


def pareto_front(
    scenario: Scenarios,
    paths: Paths,
    *,
    objectives: Sequence[str | Metric] | Mapping[str, str | Metric] = ("cost", "waiting_gap"),
    constraints: Mapping[Any, tuple[float | None, float | None]] | None = None,
    fair: bool = False,
    held_out: Scenarios | None = None,
    policy: Policy | None = None,
    rule: Rule | None = None,
    steps: int | None = None,
    points: int | None = None,
    iterations: int = 18,
    runs: int = 64,
    random_seed: Any = 0,
    progress: bool = True,
) -> ParetoFront:
    """Find the values at which no objective can be bettered without worsening another.

    An evolutionary search runs thousands of values on the exact model, and keeps those that no
    other beats in every objective.

    Args:
        scenario: The people, or a fit. Or a list of those with the same groups, over which every
            metric is averaged.
        paths: The parameter paths that may move, with at most 32 numbers in all. Weights, factors
            and multipliers stay within [0.01, 100], and other numbers within their valid range. For
            other ranges, map each path to its (low, high).
        objectives: Two or three metrics, by name or as functions, or a mapping that names them.
            Adoption and voice are raised, and all others are lowered. To choose for yourself, write
            "min adoption" or "max cost".
        constraints: A mapping from metrics, by name or as functions, to the (low, high) within
            which each must stay. None leaves an end open. By default there are none.
        fair: Whether to also find the front of the network without bias, and what bias costs at
            each point.
        held_out: Scenarios on which the points are measured, in place of those of the search. By
            default there are none.
        policy: The policy that pays people to adopt, such as `LQR()`. By default nobody is paid.
        rule: The rule by which people adopt. By default it is the rule that the scenario or the fit
            remembers, or else `Exact()`. Under a random one the figures come from fresh draws, with
            intervals. For a fit with `draws`, the intervals also cover the uncertainty of its
            estimates.
        steps: The number of steps in each run, after step 0. By default it is 20, or for a fit as
            many as its data cover.
        points: The most points of the front to keep. By default it is 200, or 32 where each needs
            an interval.
        iterations: The number of generations of the search.
        runs: The number of draws on which every value is judged under a random rule. The front is
            then reported on four times as many fresh ones.
        random_seed: Seeds the search and the draws: an integer or a JAX key.
        progress: Whether to show a progress bar during long work.

    Returns:
        A `ParetoFront`, whose `table` has a row for each point.

    >>> import epijax as ej
    >>> cars = ej.datasets.electric_cars()
    >>> paths = ["policy.input_weight[women]", "policy.input_weight[rest]"]
    >>> front = ej.pareto_front(cars, paths, objectives=["cost", "waiting_gap"], policy=ej.LQR())
    >>> front.table["waiting_gap"].is_monotonic_decreasing  # as the cost rises
    True
    """
    task = make_task(
        scenario,
        paths,
        held_out=held_out,
        policy=policy,
        rule=rule,
        steps=steps,
        runs=runs,
        random_seed=random_seed,
    )
    _check_few_numbers(task)
    fair_task = _fair_twin(task) if fair else None
    goal = _goal(task, objectives, constraints)
    if points is None:
        points = _POINTS_WITH_INTERVALS if task.unseen else _POINTS
    points = whole_number("points", points, 2)
    iterations = whole_number("iterations", iterations, 1)
    fit = scenario if is_fitted(scenario) and task.given[0].rule is scenario.rule else None
    if fair and fit is not None and fit.allowed_biases() is None:
        warn(NO_EFFECT)
        fair_task = None
    refits = [] if fit is None or held_out is not None else _refits(fit, task)

    generator = numpy_generator(random_seed)
    search, found = _searched(task, goal, iterations, generator, progress)
    if found.scores.breach.any():
        warn("The search met the constraints nowhere, and returns the nearest miss. Loosen them.")
    if fair_task is None:
        return _front(task, search, found, points, refits)

    fair_search, fair_found = _searched(fair_task, goal, iterations, generator, progress)
    # Each also tries the other's points, or the luck of a search would pass for an effect of bias.
    both = np.concatenate([found.positions, fair_found.positions])
    fair_refits = [*map(_without_bias, refits)]
    return beside_fair(
        biased=_front(task, search, front_of(search.scored(both)), points, refits),
        fair=_front(
            fair_task, fair_search, front_of(fair_search.scored(both)), points, fair_refits
        ),
        is_bias_vague=fit is not None and bool(fit.allowed_biases()),
    )


def _check_few_numbers(task: Task) -> None:
    count = sum(np.size(read(task.judged[0], path)) for path in task.paths)
    if count > MOST_EVOLVED:
        raise InputError(
            f"paths hold {count:,} numbers, and a front takes at most {MOST_EVOLVED}. Give a "
            "multiplier for each group, such as 'policy.input_weight[rest]', or call tune with "
            "several limits."
        )


def _goal(task: Task, objectives: Any, constraints: Any) -> Goal:
    is_named = isinstance(objectives, Mapping)
    given = list(objectives.values()) if is_named else objectives
    if not isinstance(given, list | tuple) or len(given) not in (2, 3):
        raise InputError(
            f"objectives is {objectives!r}. Give two or three, such as ['cost', 'waiting_gap']. "
            "For one, call tune."
        )
    metrics, signs = zip(*map(split_direction, given), strict=True)
    scenario = task.judged[0].scenario
    names = list(objectives) if is_named else list(find_metrics(scenario, metrics))
    chosen = [sign or usual_sign(metric) for metric, sign in zip(metrics, signs, strict=True)]
    return goal_of(scenario, dict(zip(names, metrics, strict=True)), chosen, constraints)


def _refits(fit: Fitted, task: Task) -> list[Setup]:
    """The models of some of a fit's draws, if it has enough."""
    if fit.resamples < _LEAST_REFITS:
        return []
    policy = task.judged[0].policy
    return [
        Setup(people, policy, rule) for people, rule in islice(fit.drawn_models(), _MOST_REFITS)
    ]


def _without_bias(setup: Setup) -> Setup:
    return setup._replace(scenario=setup.scenario.fair())


def _fair_twin(task: Task) -> Task:
    if moved := [path for path in task.paths if path.field.startswith(("bias.", "credibility"))]:
        raise InputError(
            f"The fair network has no {moved[0]} to move. Leave out fair, or that path."
        )
    return task._replace(
        judged=[*map(_without_bias, task.judged)], unseen=[*map(_without_bias, task.unseen)]
    )


def _searched(
    task: Task, goal: Goal, iterations: int, generator: np.random.Generator, progress: bool
) -> tuple[Search, Candidates]:
    judge = Judge(task.judged, goal.functions, task.steps, task.keys)
    prepare(judge, iterations)
    # As one more point of the search, which saves compiling a program for it.
    present = {path: np.asarray(read(task.judged[0], path))[..., None] for path in task.paths}
    search = start_search(task, goal, judge, judge.table(present)[:, 0], generator)
    with progress_bar(iterations, "generations", progress) as bar:
        return search, search_front(search, iterations, bar.update)


def _front(
    task: Task, search: Search, found: Candidates, points: int, refits: list[Setup]
) -> ParetoFront:
    goal = search.goal
    found = found.at(thinned(found.scores.objectives, points))
    compared = search.judge.compared
    values = search.space.values(found.positions)
    figures = figures_of(task, search, values, refits)
    order = np.argsort(goal.signs[0] * figures.means[0], kind="stable")
    signs = dict(zip(goal.metrics, goal.signs, strict=False))
    table = table_of(task, search, values, figures)
    return ParetoFront(
        table=table.iloc[order].set_axis(table.index),
        objectives=tuple(signs),
        maximised=tuple(name for name, sign in signs.items() if sign == HIGHER),
        parameters={str(path): np.moveaxis(value, -1, 0)[order] for path, value in values.items()},
        untuned=dict(zip(goal.metrics, figures.untuned.tolist(), strict=True)),
        feasible=bool((found.scores.breach == 0).all()),
        compared=compared,
        steps=task.steps,
        unconfirmed=figures.unconfirmed,
        is_held_out=bool(task.unseen),
        refits=len(refits),
        scenario=task.judged[0].scenario,
        policy=task.judged[0].policy,
    )
