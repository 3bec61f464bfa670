"""Does `tune` find the optimum, and `pareto_front` the front? Both are set against blind search.

Run it from the project's folder as `python -m experiments.tuning`, with any of the parts `optimum`,
`people` and `fronts`. Every search runs in a fresh process, and its time includes compiling.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import epijax as ej
from experiments.timing import in_fresh_processes
from experiments.tuning_cases import Problem, problems

METRICS = ["cost", "adoption", "waiting_gap", "waiting_time"]
# Blind search gets two boxes, and the better one counts: a modest one, and all that `tune` may try.
BOXES = {"modest": (0.3, 2.5), "whole": (0.01, 100.0)}
MARGINS = {"modest": (0.001, 0.1), "whole": (1e-4, 1.0)}


def named(name: str) -> Problem:
    ((_, problem),) = problems([name])
    return problem


def log_box(problem: Problem, box: str) -> np.ndarray:
    """(2, paths) the logarithms of the least and the greatest values."""
    ends = [(MARGINS if path == "policy.margin" else BOXES)[box] for path in problem.paths]
    return np.log(ends).T


def measured(problem: Problem, logs: np.ndarray) -> pd.DataFrame:
    """A row of metrics for each of (points, paths) logarithms of values."""
    design = ej.Paired(dict(zip(problem.paths, np.exp(logs).T, strict=True)))
    options = {"policy": ej.LQR(), "steps": problem.steps, "progress": False}
    return ej.sweep(problem.scenario, design, metrics=METRICS, **options).to_dataframe()


def sobol(problem: Problem, box: str, count: int) -> np.ndarray:
    ranges = dict(zip(problem.paths, log_box(problem, box).T.tolist(), strict=True))
    return np.transpose([*ej.Paired.sample(ranges, count).values.values()])


def breach(table: pd.DataFrame, constraints: dict) -> np.ndarray:
    total = np.zeros(len(table))
    for name, (low, high) in constraints.items():
        if low is not None:
            total += np.maximum(1 - table[name].to_numpy() / low, 0)
        if high is not None:
            total += np.maximum(table[name].to_numpy() / high - 1, 0)
    return total


def best_of(problem: Problem, logs: np.ndarray) -> tuple[tuple[float, float], np.ndarray]:
    """The breach and the objective of the best point, and that point."""
    table = measured(problem, logs)
    breaches, objectives = breach(table, problem.constraints), table[problem.objective].to_numpy()
    best = np.lexsort((objectives, breaches))[0]
    return (breaches[best], objectives[best]), logs[best]


def if_feasible(rank: tuple[float, float]) -> float:
    return np.inf if rank[0] else float(rank[1])


def blind_optimum(name: str) -> dict[str, float]:
    """The best of few Sobol points, and of many with a local search after them."""
    problem, generator = named(name), np.random.default_rng(0)
    few, many = [], []
    for box in BOXES:
        logs = sobol(problem, box, 65_536)
        few.append(best_of(problem, logs[:1024])[0])
        rank, best = best_of(problem, logs)
        for radius in np.geomspace(0.5, 0.005, 40):
            nearby = best + radius * generator.normal(size=(256, len(best)))
            rival_rank, rival = best_of(problem, np.clip(nearby, *log_box(problem, "whole")))
            if rival_rank <= rank:
                rank, best = rival_rank, rival
        many.append(rank)
    return {"1,024": if_feasible(min(few)), "65,536 and local": if_feasible(min(many))}


def tuned(name: str, seed: int = 0, per_person: bool = False) -> dict[str, float]:
    """The objective is measured again by `simulate`, and is infinite if a limit is broken."""
    problem = named(name)
    scenario, paths, policy = problem.scenario, problem.paths, ej.LQR()
    if per_person:
        others = [path for path in paths if not path.startswith("policy.input_weight")]
        paths = ["policy.input_weight", *others]
        policy = ej.LQR(input_weight=np.ones(scenario.people))
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=ej.InputWarning):
        found = ej.tune(
            scenario,
            paths,
            objective=problem.objective,
            constraints=problem.constraints,
            policy=policy,
            steps=problem.steps,
            random_seed=seed,
        )
    seconds = time.perf_counter() - start
    run = ej.simulate(scenario, policy=found.policy, steps=problem.steps)
    table = pd.DataFrame({one: [float(getattr(ej.metrics, one)(scenario, run))] for one in METRICS})
    rank = breach(table, problem.constraints)[0], table[problem.objective][0]
    return {"untuned": found.before["objective"], "tune": if_feasible(rank), "seconds": seconds}


def afresh(function: Callable[..., dict], *arguments: object, **options: object) -> dict:
    (figures,) = in_fresh_processes(partial(function, *arguments, **options), 1)
    return figures


def optimum(name: str) -> dict[str, float]:
    """Objectives are parts of the untuned one."""
    each_seed = [afresh(tuned, name, seed) for seed in range(3)]
    objectives = blind_optimum(name)
    objectives["tune"] = each_seed[0]["tune"]
    objectives["worst of 3 seeds"] = max(figures["tune"] for figures in each_seed)
    relative = {key: value / each_seed[0]["untuned"] for key, value in objectives.items()}
    return relative | {"seconds": np.median([figures["seconds"] for figures in each_seed])}


def people(name: str) -> dict[str, float]:
    by_group, by_person = (tuned(name, per_person=choice) for choice in (False, True))
    return {
        "per group": by_group["tune"] / by_group["untuned"],
        "per person": by_person["tune"] / by_person["untuned"],
        "seconds": by_person["seconds"],
    }


def _aims(problem: Problem) -> tuple[list[str], dict]:
    """The objectives of a front, and the constraints that are not among them."""
    objectives = [problem.objective, *problem.against]
    kept = {name: ends for name, ends in problem.constraints.items() if name not in objectives}
    return objectives, kept


def our_front(name: str) -> dict:
    problem = named(name)
    objectives, constraints = _aims(problem)
    options = {"constraints": constraints, "policy": ej.LQR(), "steps": problem.steps}
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        front = ej.pareto_front(problem.scenario, problem.paths, objectives=objectives, **options)
        seconds.append(time.perf_counter() - start)
    points = front.table[objectives].to_numpy()[: None if front.feasible else 0]
    return {"points": points, "seconds": seconds}


def blind_front(name: str, box: str) -> dict:
    """The time is that of the sweep alone, without making the design or finding its front."""
    problem = named(name)
    objectives, constraints = _aims(problem)
    logs, seconds = sobol(problem, box, 16_384), []
    for _ in range(2):
        start = time.perf_counter()
        table = measured(problem, logs)
        seconds.append(time.perf_counter() - start)
    return {
        "points": table[objectives].to_numpy()[breach(table, constraints) == 0],
        "seconds": seconds,
    }


def fronts(name: str) -> dict[str, float]:
    """The hypervolume reaches to a tenth beyond the worst of all the unbeaten points."""
    import moocore

    ours = afresh(our_front, name)
    blind = [afresh(blind_front, name, box) for box in BOXES]
    together = np.concatenate([own["points"] for own in (ours, *blind)])
    together = together[moocore.is_nondominated(together)]
    corner = together.max(axis=0) + 0.1 * np.ptp(together, axis=0)

    def volume(front: dict) -> float:
        return moocore.hypervolume(front["points"], ref=corner) if len(front["points"]) else 0.0

    rival = max(blind, key=volume)
    return {
        "hypervolume over Sobol's": volume(ours) / volume(rival) if volume(rival) else np.inf,
        "seconds": ours["seconds"][0],
        "Sobol's": rival["seconds"][0],
        "again": ours["seconds"][1],
        "Sobol's again": rival["seconds"][1],
    }


PARTS = {"optimum": optimum, "people": people, "fronts": fronts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--problem", action="append", help="only this one; repeatable")
    options = parser.parse_args()
    names = [name for name, _ in problems(options.problem)]
    for part in options.parts:
        table = pd.DataFrame({name: PARTS[part](name) for name in names}).T
        print(f"\n{part}\n{table.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
