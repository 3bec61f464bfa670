"""How close is each method of `sensitivity` to an independent reference, and does it flag misses?

It also counts the default derivatives, of every study, that have the wrong sign.

Run it from the project's folder as `python -m experiments.fidelity`. The real networks are left out
unless EPIJAX_DATA is set. All thresholds, seeds and generated graphs are synthetic.
"""

import argparse
import os
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import networkx as nx
import numpy as np
import pandas as pd

import epijax as ej
from experiments.numpy_reference import Case

# Steps, noise, whether LQR acts, and the metric.
SETTINGS = [
    (5, 0.05, False, "adoption"),
    (30, 0.05, False, "adoption"),
    (30, 0.02, False, "adoption"),
    (5, 0.05, True, "adoption"),
    (30, 0.05, True, "cost"),
]
METHODS = {
    "default": {},
    "Expected, 256 runs": {"method": "expected", "runs": 256},
    "sampled": {"method": "sampled", "runs": 4096},
    "message_passing": {"method": "message_passing", "runs": 4096},
    "sigmoid": {"method": "sigmoid", "runs": 4096},
}
DIRECTIONS = 6


def graphs() -> Iterator[tuple[str, nx.Graph]]:
    blocks = np.where(np.eye(4), 0.12, 0.01).tolist()
    yield "block", nx.stochastic_block_model([50] * 4, blocks, seed=0)
    yield "preferential", nx.barabasi_albert_graph(200, 3, seed=0)
    yield "small world", nx.watts_strogatz_graph(200, 6, 0.1, seed=0)
    yield "geometric", nx.random_geometric_graph(200, 0.12, seed=0)
    if data := os.environ.get("EPIJAX_DATA"):
        for name, kind in ("korean_family_planning", nx.DiGraph), ("rice_facebook", nx.Graph):
            graph = nx.empty_graph(pd.read_csv(Path(data, name, "nodes.csv"))["id"], kind)
            edges = pd.read_csv(Path(data, name, "edges.csv"))
            graph.add_edges_from(zip(edges["target"], edges["source"], strict=True))
            yield name, graph


def make_case(graph: nx.Graph, *setting) -> Case:
    generator, people = np.random.default_rng(0), len(graph)
    ties = np.array(nx.convert_node_labels_to_integers(graph).to_directed().edges)
    thresholds = generator.uniform(0.15, 0.75, people)
    seeds, doubted = (generator.permutation(people) < part * people for part in (0.08, 0.3))
    return Case(ties[:, 0], ties[:, 1], thresholds, seeds, doubted, *setting)


def as_scenario(case: Case) -> ej.Scenario:
    return ej.Scenario.from_edges(
        case.speakers,
        case.listeners,
        people=len(case.seeds),
        seeds=case.seeds,
        resistivity=case.thresholds,
        groups={"doubted": case.doubted},
    )


class Reference(NamedTuple):
    """Each figure is a pair: its estimate, and a standard error."""

    directions: np.ndarray  # (directions, people) in the thresholds
    slopes: np.ndarray  # along each of those
    factor: np.ndarray
    effect: np.ndarray  # biased less fair


def reference_of(case: Case, runs: int) -> Reference:
    """Under LQR there are a few random directions, and otherwise one for each person."""
    if case.controlled:
        directions = np.random.default_rng(1).choice([-1, 1], (DIRECTIONS, len(case.seeds)))
        # Adoption under LQR barely moves, so its differences need more runs than those of cost.
        each = 2 * runs if case.metric == "adoption" else runs // 4
        slopes = np.transpose([case.slope_along(one, each) for one in directions])
    else:
        directions, slopes = np.eye(len(case.seeds)), case.threshold_gradient(runs)
    effect = case.difference([(1.0, case.thresholds), (0.5, case.thresholds)], runs // 8)
    return Reference(directions, slopes, factor=case.factor_slope(runs), effect=effect)


def signs(case: Case, truth: Reference) -> Iterator[dict]:
    """How many of each study's derivatives have the wrong sign, with its default method and runs.

    A sign can be wrong where the reference is three of its errors from 0. It is wrong beyond the
    study's own error if the study is two of its errors from 0 on the other side. Without a policy,
    a higher threshold never raises adoption, so those signs need no reference.
    """
    scenario, paths = as_scenario(case), ["resistivity", "bias.factor"]
    policy = ej.LQR() if case.controlled else None
    options = {"policy": policy, "steps": case.steps, "noise": case.noise, "progress": False}
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        table = ej.sensitivity(scenario, case.metric, paths, **options).table
        grid = {"bias.factor": [0.5]}
        swept = ej.sweep(scenario, grid, metrics=case.metric, gradients=paths, **options)
        parts = ej.attribute(scenario, case.metric, by="speaker", **options).table
    names = [f"d_{case.metric}_d_{path}" for path in paths]
    gradients = {
        "sensitivity": table[["derivative", "standard_error"]].to_numpy().T,
        "sweep": np.array(
            [
                np.append(*(swept[prefix + name] for name in names))
                for prefix in ("", "standard_error_")
            ]
        ),
    }
    never_positive = np.array([-np.ones(len(case.seeds)), np.zeros(len(case.seeds))])
    of_thresholds = truth.slopes if case.controlled else never_positive
    figures = {}
    for study, (gradient, error) in gradients.items():
        along = truth.directions @ gradient[:-1], np.sqrt(truth.directions**2 @ error[:-1] ** 2)
        figures[f"{study}, thresholds"] = np.array(along), of_thresholds
        figures[f"{study}, factor"] = np.array([gradient[-1], error[-1]]), truth.factor
    total = parts["part"].sum(), np.linalg.norm(parts["standard_error"])
    figures["attribute, sum of parts"] = np.array(total), truth.effect
    for name, ((found, error), (wanted, own_error)) in figures.items():
        has_sign = np.abs(wanted) > 3 * own_error
        is_opposite = has_sign & (found * wanted < 0)
        yield {
            "figure": name,
            "with a sign": np.sum(has_sign),
            "wrong sign": np.sum(is_opposite),
            "beyond its error": np.sum(is_opposite & (np.abs(found) > 2 * error)),
        }


def compare(case: Case, truth: Reference, methods: dict[str, dict]) -> Iterator[dict]:
    """A row for each method of `sensitivity`."""
    directions, (reference, error), (factor, factor_error), _ = truth
    for method, options in methods.items():
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            found = ej.sensitivity(
                as_scenario(case),
                case.metric,
                ["resistivity", "bias.factor"],
                policy=ej.LQR() if case.controlled else None,
                steps=case.steps,
                noise=case.noise,
                progress=False,
                **options,
            )
        seconds = time.perf_counter() - start
        slopes, slope = directions @ found.gradient["resistivity"], found.gradient["bias.factor"]
        lengths = np.linalg.norm(slopes) * np.linalg.norm(reference)
        own_error = found.table["standard_error"].iloc[-1] * found.method.endswith(
            ("expected", "sampled")
        )
        allowed = max(3 * np.hypot(factor_error, own_error), 0.1 * abs(factor))
        yield {
            "method": method,
            "used": found.checks["method"].iloc[0],
            "cosine": slopes @ reference / lengths if lengths else 0.0,
            "reference error": np.linalg.norm(error) / (np.linalg.norm(reference) or np.nan),
            "claimed": found.checks["agreement"].iloc[0],
            "flagged": not found.checks["trusted"].iloc[0],
            "factor": slope,
            "factor reference": factor,
            "factor close": abs(slope - factor) <= allowed,
            "factor flagged": not found.checks["trusted"].iloc[1],
            "seconds": seconds,
        }


def summarise(rows: pd.DataFrame) -> pd.Series:
    poor, good, off = rows[rows["cosine"] < 0.8], rows[rows["cosine"] > 0.95], ~rows["factor close"]
    return pd.Series(
        {
            "median cosine": round(rows["cosine"].median(), 3),
            "worst": round(rows["cosine"].min(), 3),
            "flagged under 0.8": f"{poor['flagged'].sum()} of {len(poor)}",
            "flagged over 0.95": f"{good['flagged'].sum()} of {len(good)}",
            "factor off, flagged": f"{rows['factor flagged'][off].sum()} of {off.sum()}",
            "factor close, flagged": f"{rows['factor flagged'][~off].sum()} of {(~off).sum()}",
            "median s": round(rows["seconds"].median(), 1),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2**17, help="exact runs per reference")
    parser.add_argument("--out", type=Path, default=Path("results/fidelity.csv"))
    parser.add_argument("--graph", action="append", help="only this one; repeatable")
    options = parser.parse_args()

    rows, sign_rows = [], []
    for name, graph in graphs():
        for setting in SETTINGS if name in (options.graph or [name]) else ():
            place = dict(zip(("steps", "noise", "lqr", "metric"), setting, strict=True))
            case = make_case(graph, *setting)
            truth = reference_of(case, options.runs)
            found = list(compare(case, truth, METHODS))
            sign_rows += signs(case, truth)
            rows += [{"graph": name} | place | row for row in found]
            print(name, *setting, *(f"{row['cosine']:.3f}{'!' * row['flagged']}" for row in found))
        jax.clear_caches()
    table = pd.DataFrame(rows)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.out, index=False, float_format="%.4g")
    print(table.groupby("method", sort=False).apply(summarise).to_string())
    print(pd.DataFrame(sign_rows).groupby("figure", sort=False).sum().to_string())


if __name__ == "__main__":
    main()
