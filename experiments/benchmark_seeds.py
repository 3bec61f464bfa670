"""Choose 50 seeds with `choose_seeds` and with PyNetIM's IMM, and judge both by PyNetIM's runs.

Run it from the project's folder as `python -m experiments.benchmark_seeds`. It needs PyNetIM. The
two real networks are left out unless EPIJAX_DATA is set.
"""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pynetim

import epijax as ej
from experiments import peers
from experiments.benchmark import graph_named
from experiments.timing import in_fresh_processes, peak_gigabytes, print_spread

SEEDS = 50
STEPS = 50  # by which nearly every cascade has ended, as the peer runs to the end
REPEATS = 3
JUDGING_RUNS = 10_000
JUDGES = {"LT": pynetim.LinearThresholdModel, "IC": pynetim.IndependentCascadeModel}


def nethept() -> nx.DiGraph:
    ties = pd.read_csv(Path(os.environ["EPIJAX_DATA"], "nethept", "ties.csv"))
    authors = nx.empty_graph(15_233, nx.DiGraph)
    authors.add_edges_from(ties.to_numpy().tolist())
    return authors


def compare(graph_name: str, model: str) -> dict[str, float]:
    """Under the classic threshold model or the weighted cascade, as means over a few choices."""
    graph = peers.influence_graph(nethept() if graph_name == "nethept" else graph_named(graph_name))
    weights = [weight for *_, weight in graph.edges(data="influence")]
    peer_graph = pynetim.IMGraph(list(graph.edges), weights, directed=True, renumber=False)
    scenario = ej.Scenario.from_networkx(graph, seeds=[], resistivity=0.5)
    rule = ej.Sampled(0.5, law="uniform")
    if model == "IC":
        speakers_heard = np.bincount(scenario.listeners, minlength=scenario.people)
        rule = ej.Sampled(dynamics=ej.dynamics.Cascade(1 / np.maximum(speakers_heard, 1)))

    def ours(random_seed: int) -> list[int]:
        options = {"rule": rule, "steps": STEPS, "random_seed": random_seed, "progress": False}
        return ej.choose_seeds(scenario, SEEDS, **options).seeds

    def imm(random_seed: int) -> list[int]:
        method = pynetim.IMMAlgorithm(peer_graph, model, epsilon=0.1, random_seed=random_seed)
        return method.run(SEEDS)

    def seconds_and_spread(choose: Callable[[int], list[int]], random_seed: int) -> list[float]:
        start = time.perf_counter()
        seeds = set(choose(random_seed))
        seconds = time.perf_counter() - start
        judge = JUDGES[model](peer_graph, seeds)
        return [seconds, judge.run_monte_carlo_diffusion(JUDGING_RUNS, 0, True, peers.CORES)]

    first, *later = (seconds_and_spread(ours, random_seed) for random_seed in range(REPEATS))
    seconds = np.mean(later, axis=0)[0]
    spreads = [spread for _, spread in (first, *later)]
    memory = peak_gigabytes()
    of_imm = [seconds_and_spread(imm, random_seed) for random_seed in range(REPEATS)]
    imm_seconds, imm_spread = np.mean(of_imm, axis=0)
    return {
        "IMM's spread": imm_spread,
        "ours, in % of that": 100 * np.mean(spreads) / imm_spread,
        "ours at worst, in %": 100 * min(spreads) / imm_spread,
        "IMM (s)": imm_seconds,
        "epijax (s)": seconds,
        "epijax over IMM": seconds / imm_seconds,
        "first call (s)": first[0],
        "peak memory (GB)": memory,
    }


def main() -> None:
    real = ["nethept", "microfinance_villages"] if os.environ.get("EPIJAX_DATA") else []
    for graph_name in *real, "clustered":
        for model in JUDGES:
            print(f"\n{graph_name}, {model}")
            print_spread(in_fresh_processes(partial(compare, graph_name, model), 1))


if __name__ == "__main__":
    main()
