"""Time `sweep` beside its peers and a plain `vmap`, after checking that their answers agree.

Run it from the project's folder as `python -m experiments.benchmark [PART ...]`. Timings vary
between processes, so each repeat is a fresh one. All thresholds and seeds are synthetic.
"""

import argparse
import os
import platform
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import jax
import networkx as nx
import numpy as np
import pandas as pd

import epijax as ej
from experiments import peers, plain_vmap
from experiments.gpu_cases import random_people
from experiments.timing import (
    clustered_graph,
    in_fresh_processes,
    peak_gigabytes,
    populated,
    population,
    print_spread,
)

sweep = partial(ej.sweep, progress=False)

# The highest threshold, the seeds' part of the people, and the scenarios that are timed.
CASCADES = {"full": (0.6, 0.05, 4096), "slow": (1.0, 0.05, 4096), "small": (1.0, 0.001, 32768)}
# The part of those scenarios that a peer runs, so that each takes a similar time.
PEER_SHARES = {"PyNetIM": 1 / 2, "CyNetDiff": 1 / 16, "NDlib": 0}
TO_THE_END = 1000
SHORT_REPEATS = 15  # of a call that takes a few milliseconds


def timed(run: Callable[[], object], repeats: int = 3) -> tuple[float, float, object]:
    """The seconds of a first call and the median of later ones, and the answer."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        answer = jax.block_until_ready(run())
        seconds.append(time.perf_counter() - start)
    return seconds[0], float(np.median(seconds[1:] or seconds)), answer


def graph_named(name: str) -> nx.Graph:
    if name == "clustered":
        return clustered_graph(10_000)
    if name == "unclustered":
        return nx.barabasi_albert_graph(10_000, 5, seed=0)
    edges = pd.read_csv(Path(os.environ["EPIJAX_DATA"], name, "edges.csv"))
    return nx.from_pandas_edgelist(edges)


def open_loop(graph_name: str, cascade: str, with_all: bool) -> dict[str, float]:
    """Milliseconds per scenario, each simulator drawing its own uniform thresholds."""
    graph, (high, part, runs) = peers.influence_graph(graph_named(graph_name)), CASCADES[cascade]
    generator = np.random.default_rng(0)
    seeds = generator.permutation(len(graph))[: round(part * len(graph))].tolist()
    thresholds = generator.uniform(0, high, len(graph))
    scenario = ej.Scenario.from_networkx(graph, seeds=seeds, resistivity=thresholds)

    def ours(count: int) -> np.ndarray:
        drawn = ej.Replicates(count, resistivity=(0, high))
        found = sweep(scenario, {}, replicates=drawn, steps=TO_THE_END, metrics="adoption")
        return found["adoption"].to_numpy() * len(graph)

    first, warm, adopters = timed(partial(ours, runs))
    figures = {"adoption": adopters.mean() / len(graph), "epijax (ms)": 1e3 * warm / runs}
    figures |= {"first call, extra (s)": first - warm, "peak memory (GB)": peak_gigabytes()}

    grid = {"resistivity": generator.uniform(0, high, (256, len(graph)))}
    _, seconds, found = timed(
        partial(sweep, scenario, grid, steps=TO_THE_END, metrics="adoption"), SHORT_REPEATS
    )
    last = ej.simulate(scenario.replace(resistivity=grid["resistivity"][-1]), steps=200)
    assert np.isclose(found["adoption"][-1], last.final_adoption.mean())
    figures["own array (ms)"] = 1e3 * seconds / 256

    expected = ej.simulate(scenario, steps=200).final_adoption.sum()
    for kind in (kind for kind in peers.installed() if with_all or kind is peers.PyNetIM):
        name, peer = kind.__name__, kind(graph, seeds, high)
        assert peer.adopters(thresholds) == expected, f"{name} disagrees"
        count = max(round(runs * PEER_SHARES[name]), 1)
        _, seconds, mean = timed(partial(peer.mean_adopters, count), 3 * (count > 1))
        error = adopters.std() * np.sqrt(1 / runs + 1 / min(count, 16 if high < 1 else count))
        assert abs(mean - adopters.mean()) <= 5 * error + 1, f"{name} disagrees in the mean"
        figures[f"{name} (ms)"] = 1e3 * seconds / count
        figures[f"{name} over epijax"] = figures[f"{name} (ms)"] / figures["epijax (ms)"]
        figures[f"{name} over own array"] = figures[f"{name} (ms)"] / figures["own array (ms)"]
    return figures


def closed_loop(with_gradient: bool, graph_name: str = "clustered") -> dict[str, float]:
    """A sweep of the bias factor under LQR."""
    count = 128 if with_gradient else 256  # a plain gradient is slow, and slower in wider batches
    scenario = populated(graph_named(graph_name))
    factors = np.linspace(0.1, 1, count)
    options = {"policy": ej.LQR(), "steps": plain_vmap.STEPS}
    names, plain = ["cost", "adoption"], plain_vmap.exact_sweep
    if with_gradient:
        options |= {
            "rule": ej.Sigmoid(plain_vmap.TEMPERATURE),
            "metrics": "cost",
            "gradients": True,
        }
        names, plain = ["cost", "d_cost_d_bias.factor"], plain_vmap.gradient_sweep

    def ours() -> np.ndarray:
        return sweep(scenario, {"bias.factor": factors}, **options)[names].to_dataarray().to_numpy()

    first, warm, found = timed(ours, 3 if with_gradient else SHORT_REPEATS)
    figures = {"epijax (ms)": 1e3 * warm / count, "first call, extra (s)": first - warm}
    figures["peak memory (GB)"] = peak_gigabytes()
    _, seconds, expected = timed(partial(plain, scenario, factors), 1 if with_gradient else 3)
    assert_close(found, expected)
    if with_gradient:
        _, forward, _ = timed(partial(plain_vmap.forward_sweep, scenario, factors), 1)
        figures["forward-mode vmap over epijax"] = forward / warm
    return figures | {
        "plain vmap (ms)": 1e3 * seconds / count,
        "plain vmap over epijax": seconds / warm,
        "over the bandwidth's limit": warm / count / least_seconds(scenario),
    }


def assert_close(found: np.ndarray, expected: jax.Array) -> None:
    scale = np.abs(expected).max(axis=1, keepdims=True)
    np.testing.assert_allclose(found / scale, expected / scale, atol=1e-3)


def least_seconds(scenario: ej.Scenario) -> float:
    """For a dense scenario to read and write its adoption, resistivity and spend at each step."""
    block = np.ones(2**26, np.float32)
    with ThreadPoolExecutor(peers.CORES) as threads:
        parts = np.array_split(block, peers.CORES)
        seconds = timed(lambda: list(threads.map(np.negative, parts, parts)))[1]
    bandwidth = 2 * block.nbytes / seconds
    return plain_vmap.STEPS * 24 * scenario.people / bandwidth


def sampled(count: int = 1024) -> dict[str, float]:
    """Replicates with noise and spontaneous adoption, for 20 steps."""
    options = {"rule": ej.Sampled(0.05, spontaneous=0.01), "replicates": ej.Replicates(count)}
    first, warm, found = timed(
        partial(sweep, population(10_000), {}, metrics="adoption", **options)
    )
    return {
        "adoption": float(found["adoption"].mean()),
        "epijax (ms)": 1e3 * warm / count,
        "first call, extra (s)": first - warm,
    }


def largest() -> dict[str, float]:
    """One exact run of ten million people with 100 million ties."""
    start = time.perf_counter()
    scenario = random_people(10_000_000, hub=False)
    built = time.perf_counter()
    ej.simulate(scenario, steps=10).final_adoption.block_until_ready()
    return {
        "building (s)": built - start,
        "the run (s)": time.perf_counter() - built,
        "peak memory (GB)": peak_gigabytes(),
    }


def many_scenarios(count: int) -> dict[str, float]:
    """The demo's people under LQR, with compilation."""
    grid = {"bias.factor": np.linspace(0.1, 1, count // 1000)}
    grid["policy.input_weight"] = np.geomspace(0.1, 10, 1000)
    run = partial(sweep, ej.datasets.electric_cars(), grid, policy=ej.LQR(), steps=10)
    first, warm, _ = timed(run, 1)
    return {"first call (s)": first, "warm (s)": warm, "peak memory (GB)": peak_gigabytes()}


def many_people(people: int) -> dict[str, float]:
    """One smooth run under LQR with ten ties per person, and its gradient in every threshold."""
    start, scenario = time.perf_counter(), random_people(people, hub=False)
    built = time.perf_counter() - start
    options = {"policy": ej.LQR(), "rule": ej.Sigmoid(), "steps": 10, "metrics": "cost"}
    run = partial(sweep, scenario, {"bias.factor": [0.5]}, gradients="resistivity", **options)
    first, warm, _ = timed(run, 1)
    return {
        "built and run (s)": built + first,
        "warm (s)": warm,
        "peak memory (GB)": peak_gigabytes(),
    }


def tasks(parts: list[str], processes: int) -> Iterator[tuple[str, Callable[[], dict], int]]:
    graphs = ["clustered", *["microfinance_villages"] * bool(os.environ.get("EPIJAX_DATA"))]
    for graph, cascade in product(graphs, CASCADES) if "open" in parts else ():
        yield f"{cascade} cascades, {graph}", partial(open_loop, graph, cascade, False), processes
    for cascade in CASCADES if "others" in parts else ():
        yield (
            f"{cascade} cascades, unclustered",
            partial(open_loop, "unclustered", cascade, True),
            1,
        )
    if "closed" in parts:
        for graph in graphs:
            yield f"closed loop, {graph}", partial(closed_loop, False, graph), processes
        yield "replicates of Sampled", sampled, processes
    if "gradient" in parts:
        yield "closed loop, with the gradient", partial(closed_loop, True), processes
    if "largest" in parts:
        yield "ten million people", largest, 1
    for size in (100_000, 1_000_000) if "scale" in parts else ():
        yield f"{size:,} scenarios", partial(many_scenarios, size), processes
        yield f"{size:,} people", partial(many_people, size), processes


def main() -> None:
    known = ["open", "closed", "gradient", "others", "scale", "largest"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(known))
    parser.add_argument("--processes", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(known):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(known)}")

    # Asked in a process of its own, which then gives a GPU's memory back.
    device = in_fresh_processes(device_kind, 1)[0]
    print(f"{device}, {platform.machine()}, {peers.CORES} cores; jax {jax.__version__}")
    print("Peers installed:", *(peer.__name__ for peer in peers.installed()))
    if not os.environ.get("EPIJAX_DATA"):
        print("The real graph is left out, as EPIJAX_DATA is not set.")
    for title, task, processes in tasks(options.parts or known, options.processes):
        print(f"\n{title}")
        print_spread(in_fresh_processes(task, processes))


def device_kind() -> str:
    return jax.devices()[0].device_kind


if __name__ == "__main__":
    main()
