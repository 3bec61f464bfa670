"""Search the exact model for the best values of some parameters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from epijax.base.checks import whole_number
from epijax.base.randomness import numpy_generator
from epijax.engine.cases import Values
from epijax.engine.named_metrics import Metric, find_one_metric
from epijax.errors import warn
from epijax.model.parameters import write
from epijax.model.policies import Policy
from epijax.model.rules import Rule
from epijax.model.setup import kind_of
from epijax.studies.tuning.arguments import Paths, Scenarios, Task, make_task
from epijax.studies.tuning.goal import (
    FAIR,
    HIGHER,
    LOWER,
    Goal,
    fair_goal,
    goal_of,
    split_direction,
    usual_sign,
)
from epijax.studies.tuning.held_out import held_out_test
from epijax.studies.tuning.judge import Judge
from epijax.studies.tuning.result import Tuned
from epijax.studies.tuning.search import Candidates, Search, joined, start_search
from epijax.studies.tuning.stages import Effort, run_stages

if TYPE_CHECKING:
    import optax

_MOST_CONFIRMED = 16


def tune(
    scenario: Scenarios,
    paths: Paths,
    *,
    objective: str | Metric,
    constraints: Mapping[Any, tuple[float | None, float | None]] | None = None,
    held_out: Scenarios | None = None,
    policy: Policy | None = None,
    rule: Rule | None = None,
    steps: int | None = None,
    starts: int | None = None,
    iterations: int = 150,
    optimizer: "optax.GradientTransformation | None" = None,
    runs: int = 64,
    random_seed: Any = 0,
    progress: bool = True,
) -> Tuned:
    """Find the values of some parameters that minimise an objective, within constraints.

    Up to 32 numbers are searched over their whole ranges, by an evolutionary search on the exact
    model. With more numbers it descends along a gradient, and judges every step on the exact model.
    If there is a number for each person, it starts from the best value for each group, and ends
    with a local search.

    Args:
        scenario: The people, or a fit, which is taken at its estimate. Or a list of those with the
            same groups, over which every metric is averaged.
        paths: The parameter paths that may move (see `set_parameters`). Weights, factors and
            multipliers stay within [0.01, 100], and other numbers within their valid range. For
            other ranges, map each path to its (low, high).
        objective: What to lower: a metric's name, or a function of (scenario, run). Write
            "max adoption" to raise a metric. "fair" seeks the smallest gap between the groups'
            expected waiting times, such that no group waits longer than before and the cost is at
            most 1% higher.
        constraints: A mapping from metrics, by name or as functions, to the (low, high) within
            which each must stay. None leaves an end open. By default there are none.
        held_out: Further scenarios on which the result is measured, but not tuned. By default there
            are none.
        policy: The policy that pays people to adopt, such as `LQR()`. By default nobody is paid.
        rule: The rule under which every value is judged. By default it is the rule that the
            scenario or the fit remembers, or else `Exact()`. Given `Sigmoid` or `MessagePassing`,
            it descends on that rule, and judges on the exact model that the rule stands for.
        steps: The number of steps in each run, after step 0. By default it is 20, or for a fit as
            many as its data cover.
        starts: The number of searches that run side by side. By default it is up to 16, and fewer
            for slow models.
        iterations: The number of generations of the evolutionary search, and of steps of a descent.
        optimizer: Any Optax optimiser, `optax.lbfgs()` included. If you give one, it always
            descends along a gradient. By default a descent uses Adam.
        runs: The number of draws on which every value is judged under a random rule. The result is
            then reported on four times as many fresh ones.
        random_seed: Seeds the search and the draws: an integer or a JAX key.
        progress: Whether to show a progress bar during long work.

    Returns:
        A `Tuned`, with the best `parameters`, and the `scenario` and `policy` that have them.

    >>> import epijax as ej
    >>> cars = ej.datasets.electric_cars()
    >>> paths = ["policy.input_weight[women]", "policy.input_weight[rest]"]
    >>> tuned = ej.tune(cars, paths, policy=ej.LQR(), objective="fair", iterations=30)
    >>> tuned.after["waiting_gap"] < tuned.before["waiting_gap"]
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
    effort = Effort(
        starts=None if starts is None else whole_number("starts", starts, 1),
        iterations=whole_number("iterations", iterations, 1),
        optimizer=optimizer,
    )
    aim, goal = _goal(task, objective, constraints)
    judge = Judge(task.judged, goal.functions, task.steps, task.keys)
    search = start_search(task, goal, judge, judge.table_at({}), numpy_generator(random_seed))
    found = run_stages(task, search, effort, progress)
    search = replace(search, space=found.space)
    changes, after = _confirmed(search, found.candidates)

    goal = replace(search.goal, caution=0)
    feasible = bool(goal.scores(after[:, None]).breach[0] == 0)
    if not feasible:
        warn("Tuning met the constraints nowhere, and returns the nearest miss. Loosen them.")
    test, unconfirmed = held_out_test(task, goal, changes) if task.unseen else (None, ())
    tuned = write(task.judged[0], changes) if changes else task.judged[0]
    is_approximate = found.has_descended and not task.given[0].has_smooth_form
    values = changes or search.space.present_values
    return Tuned(
        parameters={str(path): value[()] for path, value in values.items()},
        scenario=tuned.scenario,
        policy=tuned.policy,
        before=_by_name(goal, goal.before),
        after=_by_name(goal, after),
        improved=bool(changes),
        feasible=feasible,
        history=_history(search),
        held_out=test,
        unconfirmed=unconfirmed if feasible else (),
        approximated=kind_of(task.given[0].rule).__name__ if is_approximate else None,
        aim=aim,
        maximises=goal.signs[0] == HIGHER,
        compared=search.judge.compared,
        stages=tuple(found.stages),
        ranges={str(path): search.space.range_of(path) for path in task.paths},
        limits=goal.allowed(),
    )


def _goal(task: Task, objective: str | Metric, constraints: Any) -> tuple[str, Goal]:
    """What is lowered or raised, in words, and the goal."""
    scenario = task.judged[0].scenario
    if isinstance(objective, str) and objective == FAIR:
        goal = fair_goal(scenario, task.keys is not None, constraints)
        return next(iter(goal.metrics)), goal
    metric, sign = split_direction(objective)
    name, _ = find_one_metric(scenario, metric)
    if sign is None and usual_sign(metric) == HIGHER:
        warn(f'tune minimises {name}. To raise it give "max {name}", and to lower it "min {name}".')
    return name, goal_of(scenario, {"objective": metric}, [sign or LOWER], constraints)


def _confirmed(search: Search, candidates: Candidates) -> tuple[Values, np.ndarray]:
    """The values to set, which may be none, and the (metrics, samples) that they give.

    An optimum lies at the edge of its limits, where the search's kernel and `simulate` may round
    differently. So the best candidates are run as `simulate` would, until one holds.
    """
    goal = search.goal
    judge = search.judge
    best: tuple[Values, np.ndarray] = {}, goal.before
    best_scores = goal.scores(goal.before[:, None])
    must_move = not search.space.holds_present
    _, distinct = np.unique(candidates.scores.objectives[:, 0], return_index=True)
    leaders = joined(candidates.best(), candidates.at(distinct).best(_MOST_CONFIRMED))
    for place in range(len(leaders.positions)):
        claimed = leaders.at([place])
        if not must_move and best_scores.is_no_worse(claimed.scores):
            break
        values = {path: own[..., 0] for path, own in search.space.values(claimed.positions).items()}
        samples = judge.pooling.samples(judge.table_at(values))
        scores = goal.scores(samples[:, None])
        if must_move or not best_scores.is_no_worse(scores):
            best = (values, samples)
            best_scores = scores
            must_move = False
    return best


def _by_name(goal: Goal, samples: np.ndarray) -> dict[str, float]:
    return dict(zip(goal.metrics, samples.mean(axis=-1).tolist(), strict=True))


def _history(search: Search) -> np.ndarray:
    """(iterations + 1, starts) in the objective's own sign. A narrower stage repeats its starts."""
    untuned = search.goal.scores(search.goal.before[:, None]).shown()
    width = max(map(len, search.history))
    rows = [np.resize(row, width) for row in (untuned, *search.history)]
    return search.goal.signs[0] * np.array(rows)
