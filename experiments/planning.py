"""How good are the plans? Each part prints a table, and saves it in `results/planning`.

Run it from the project's folder as `python -m experiments.planning [PART ...]`. The published
networks are left out unless EPIJAX_DATA is set. All thresholds and seeds are synthetic.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from itertools import chain, combinations
from pathlib import Path

import numpy as np
import pandas as pd

import epijax as ej
from experiments import planning_cases as cases

OPTIONS = {"steps": cases.STEPS, "progress": False}
BASELINES = ["greedy", "degree", "lqr", "equal"]


def every_case() -> Iterator[tuple[dict, ej.Scenario, float]]:
    for source in cases.of_200, cases.real:
        for setting in cases.SETTINGS:
            for name, scenario, budget in source(setting):
                yield {"setting": setting, "graph": name}, scenario, budget


def with_villages(others: Iterator) -> Iterator[tuple[dict, ej.Scenario, float]]:
    villages = (({"setting": "loose", "graph": name}, *rest) for name, *rest in cases.villages())
    return chain(others, villages)


def optimum() -> Iterator[dict]:
    """The spend that brings every group to 80% in 6 steps, over the integer solver's."""
    for name, scenario in cases.small("tight"):
        options = {"target": 0.8, "steps": 6, "progress": False}
        with warnings.catch_warnings(action="ignore"):  # the column `proven` says it
            best = ej.plan(scenario, method="optimum", **options)
        found, descent = (ej.plan(scenario, method=one, **options) for one in ("auto", "descent"))
        yield {
            "graph": name,
            "met unpaid": found.comparison["meets_target"]["none"],
            "proven": best.proven,
            "solver's spend": best.spend,
            "plan": found.spend / best.spend,
            "descent": descent.spend / best.spend,
            "greedy": found.comparison["spend"]["greedy"] / best.spend,
        }


def budgets() -> Iterator[dict]:
    """The worst group's adoption, by each method."""
    for case, scenario, budget in with_villages(every_case()):
        found, descent = (
            ej.plan(scenario, budget=budget, method=one, **OPTIONS) for one in ("auto", "descent")
        )
        search = found
        if found.method != "search":
            search = ej.plan(scenario, budget=budget, method="search", **OPTIONS)
        worst = found.comparison["worst_adoption"]
        yield case | {
            "plan": found.welfare,
            "search": search.welfare,
            "descent": descent.welfare,
            **worst[[*BASELINES, "none"]],
            "over greedy": found.welfare / worst["greedy"],
            "over lqr": found.welfare / worst["lqr"],
        }


def robust() -> Iterator[dict]:
    """The worst group's mean adoption on fresh draws with noise 0.05."""
    generated = (case for case in every_case() if case[1].people == 200)
    for case, scenario, budget in with_villages(generated):
        start = time.perf_counter()
        found = ej.plan(scenario, budget=budget, robust=True, **OPTIONS)
        seconds, table = time.perf_counter() - start, found.comparison
        descent = ej.plan(scenario, budget=budget, robust=True, method="descent", **OPTIONS)
        yield case | {
            "robust": found.noisy_welfare,
            "found by": found.method,
            "search": table["noisy_welfare"]["search"],
            "descent": descent.noisy_welfare,
            "plain": table["noisy_welfare"]["plain"],
            "best baseline": table["noisy_welfare"][BASELINES].max(),
            "lead in errors": table["lead"]["plain"] / table["lead_error"]["plain"],
            "seconds": seconds,
        }


def offers() -> Iterator[dict]:
    """Flat offers per group, beside the best single one, on fresh draws with noise 0.05."""
    for case, scenario, budget in every_case():
        table = ej.flat_offers(scenario, budget=budget, **OPTIONS).comparison
        yield case | {
            **table["welfare"],
            "lead": table["lead"]["single"],
            "lead error": table["lead_error"]["single"],
            "deadweight": table["deadweight"]["offers"] / table["spend"]["offers"],
            "overspend": table["overspend_chance"]["offers"],
        }


def seeds() -> Iterator[dict]:
    """The worst group's adoption with five more seeds."""
    for case, scenario, _ in every_case():
        found = ej.choose_seeds(scenario, 5, method="search", effort=0.5, **OPTIONS)
        yield case | dict(found.comparison["worst_adoption"])


def repairs() -> Iterator[dict]:
    """Up to three repairs on small graphs, beside the best of every such set."""
    for name, scenario in cases.small("loose"):
        # Bias matters most where the first adopters are the ones who are doubted.
        scenario = scenario.replace(
            groups={"doubted": scenario.members("doubted") | (scenario.seeds > 0)}
        )
        found = ej.choose_repairs(scenario, 3, objective="utilitarian", **OPTIONS)
        doubted = np.flatnonzero(scenario.members("doubted")).tolist()
        sets = [list(some) for size in range(4) for some in combinations(doubted, size)]
        runs = (ej.simulate(scenario.replace(repaired=some), steps=cases.STEPS) for some in sets)
        yield {
            "graph": name,
            **found.comparison["adoption"],
            "enumeration": max(float(run.final_adoption.sum()) for run in runs) / scenario.people,
            "sets": len(sets),
            "saving": found.saving,
        }


def tuning() -> Iterator[dict]:
    """The demo's controller, tuned on 16 draws of the thresholds and measured on 64 others."""
    cars, generator = ej.datasets.electric_cars(), np.random.default_rng(0)
    drawn = np.clip(cars.resistivity + 0.05 * generator.logistic(size=(80, cars.people)), 0.001, 1)
    batch = [cars.replace(resistivity=row) for row in drawn]
    by_group = [f"policy.input_weight[{group}]" for group in (*cars.groups, "rest")]
    by_person = ej.LQR(input_weight=np.ones(cars.people))
    trials = {"group": (by_group, ej.LQR()), "person": ("policy.input_weight", by_person)}
    for weights, (paths, policy) in trials.items():
        tuned = ej.tune(
            batch[:16], paths, held_out=batch[16:], policy=policy, objective="fair", **OPTIONS
        )
        cost = tuned.held_out.loc["cost"]
        yield {
            "weights per": weights,
            "seen, before": tuned.before["waiting_gap"],
            "seen, after": tuned.after["waiting_gap"],
            **tuned.held_out.loc["waiting_gap"],
            "cost ratio": cost["after"] / cost["before"],
        }


PARTS = {part.__name__: part for part in (optimum, budgets, robust, offers, seeds, repairs, tuning)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--out", type=Path, default=Path("results/planning"))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")

    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.parts or PARTS:
        table = pd.DataFrame(PARTS[name]())
        table.to_csv(options.out / f"{name}.csv", index=False)
        print(f"\n{PARTS[name].__doc__}\n{table.round(3).to_string(index=False)}", flush=True)


if __name__ == "__main__":
    main()
