"""What the benchmarks share."""

import multiprocessing
import resource
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import networkx as nx
import numpy as np

import epijax as ej


def clustered_graph(people: int) -> nx.Graph:
    return nx.powerlaw_cluster_graph(people, 5, 0.5, seed=0)


def population(people: int) -> ej.Scenario:
    return populated(clustered_graph(people))


def populated(graph: nx.Graph) -> ej.Scenario:
    people = len(graph)
    generator = np.random.default_rng(0)
    return ej.Scenario.from_networkx(
        graph,
        seeds=generator.random(people) < 0.05,
        resistivity=generator.uniform(0.15, 0.75, people),
        reliability=generator.uniform(0.3, 1, people),
        groups={"doubted": generator.random(people) < 0.3},
    )


def peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def in_fresh_processes(task: Callable[[], dict], count: int) -> list[dict]:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        return [pool.submit(task).result() for _ in range(count)]


def print_spread(repeats: list[dict[str, float]]) -> None:
    print(f"{'':32}{'median':>10}{'least':>10}{'most':>10}")
    for name in repeats[0]:
        values = [repeat[name] for repeat in repeats]
        print(
            f"{name:32}{statistics.median(values):10.4g}{min(values):10.4g}{max(values):10.4g}",
            flush=True,
        )
