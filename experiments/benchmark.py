"""Time `sweep` beside its peers and a plain `vmap`, after checking that their answers agree.

Run it from the project's folder as `python -m experiments.benchmark [PART ...]`. Timings vary
between processes, so each repeat is a fresh one. All thresholds and seeds are synthetic.
"""

import argparse
import os
import platform
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pandas as pd
from jax.experimental.sparse import BCSR

import epijax as ej
from experiments import peers, plain_vmap
from experiments.timing import in_fresh_processes, peak_gigabytes, population, print_spread

sweep = partial(ej.sweep, progress=False)

# The highest threshold, the seeds' part of the people, and the scenarios that are timed.
CASCADES = {"full": (0.6, 0.05, 4096), "slow": (1.0, 0.05, 4096), "small": (1.0, 0.001, 32768)}
# The part of those scenarios that a peer runs, so that each takes a similar time.
PEER_SHARES = {"PyNetIM": 1 / 2, "CyNetDiff": 1 / 16, "NDlib": 0}
TO_THE_END = 1000


def timed(run: Callable[[], object], repeats: int = 3) -> tuple[float, float, object]:
    """The seconds of a first call and the median of later ones, and the answer."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        answer = jax.block_until_ready(run())
        seconds.append(time.perf_counter() - start)
    return seconds[0], float(np.median(seconds[1:] or seconds)), answer


def graph_named(name: str) -> nx.Graph:
    if name == "generated":
        return nx.barabasi_albert_graph(10_000, 5, seed=0)
    edges = pd.read_csv(Path(os.environ["EPIJAX_DATA"], name, "edges.csv"))
    return nx.from_pandas_edgelist(edges)


def open_loop(graph_name: str, cascade: str, with_ndlib: bool) -> dict[str, float]:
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

    # A metric that the event-driven kernels lack keeps the sweep in JAX, on the same draws.
    drawn, metrics = ej.Replicates(256, resistivity=(0, high)), ["adoption", "mean_cost"]
    dense = partial(sweep, scenario, {}, replicates=drawn, steps=TO_THE_END, metrics=metrics)
    _, seconds, found = timed(dense, 1)
    # Rounding may decide a near tie otherwise, and that can change a whole cascade.
    assert np.isclose(found["adoption"] * len(graph), adopters[:256]).mean() > 0.95
    figures["epijax in JAX alone (ms)"] = 1e3 * seconds / 256

    expected = ej.simulate(scenario, steps=200).final_adoption.sum()
    for kind in (kind for kind in peers.installed() if with_ndlib or kind is not peers.NDlib):
        name, peer = kind.__name__, kind(graph, seeds, high)
        assert peer.adopters(thresholds) == expected, f"{name} disagrees"
        count = max(round(runs * PEER_SHARES[name]), 1)
        _, seconds, mean = timed(partial(peer.mean_adopters, count), 3 * (count > 1))
        error = adopters.std() * np.sqrt(1 / runs + 1 / min(count, 16 if high < 1 else count))
        assert abs(mean - adopters.mean()) <= 5 * error + 1, f"{name} disagrees in the mean"
        figures[f"{name} (ms)"] = 1e3 * seconds / count
        figures[f"{name} over epijax"] = figures[f"{name} (ms)"] / figures["epijax (ms)"]
    return figures


def closed_loop(with_gradient: bool, people: int = 10_000) -> dict[str, float]:
    """A sweep of the bias factor under LQR."""
    count = 128 if with_gradient else 256  # a plain gradient is slow, and slower in wider batches
    scenario, factors = population(people), np.linspace(0.1, 1, count)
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

    first, warm, found = timed(ours)
    figures = {"epijax (ms)": 1e3 * warm / count, "first call, extra (s)": first - warm}
    figures["peak memory (GB)"] = peak_gigabytes()
    _, seconds, expected = timed(partial(plain, scenario, factors), 1 if with_gradient else 3)
    assert_close(found, expected)
    if jax.default_backend() != "cpu":
        with jax.default_device(jax.devices("cpu")[0]):
            assert_close(found[:, ::32], plain(population(people), factors[::32]))
    if with_gradient:
        _, forward, _ = timed(partial(plain_vmap.forward_sweep, scenario, factors), 1)
        figures["forward-mode vmap over epijax"] = forward / warm
    return figures | {
        "plain vmap (ms)": 1e3 * seconds / count,
        "plain vmap over epijax": seconds / warm,
        "epijax over the bare products": warm / count / plain_vmap.STEPS / bare_product(scenario),
    }


def assert_close(found: np.ndarray, expected: jax.Array) -> None:
    scale = np.abs(expected).max(axis=1, keepdims=True)
    np.testing.assert_allclose(found / scale, expected / scale, atol=1e-3)


def bare_product(scenario: ej.Scenario, width: int = 64) -> float:
    """Seconds per scenario for one sparse product, in JAX's own kernel."""
    ties = nx.to_scipy_sparse_array(nx.Graph(np.c_[scenario.speakers, scenario.listeners].tolist()))
    matrix, dense = BCSR.from_scipy_sparse(ties.astype("float32")), jnp.ones((ties.shape[1], width))
    return timed(partial(jax.jit(lambda left, right: left @ right), matrix, dense), 20)[1] / width


def many_scenarios(count: int) -> dict[str, float]:
    """The demo's people under LQR, with compilation."""
    grid = {"bias.factor": np.linspace(0.1, 1, count // 1000)}
    grid["policy.input_weight"] = np.geomspace(0.1, 10, 1000)
    run = partial(sweep, ej.datasets.electric_cars(), grid, policy=ej.LQR(), steps=10)
    first, warm, _ = timed(run, 1)
    return {"first call (s)": first, "warm (s)": warm, "peak memory (GB)": peak_gigabytes()}


def many_people(people: int) -> dict[str, float]:
    """One smooth run under LQR with ten ties per person, and its gradient in every threshold."""
    generator, start = np.random.default_rng(0), time.perf_counter()
    listeners = np.repeat(np.arange(people), 10)
    # Each listener's k-th speaker lies in the k-th tenth of the others, so that no tie repeats.
    tenth = (people - 1) // 10
    ahead = 1 + np.tile(np.arange(10), people) * tenth + generator.integers(tenth, size=10 * people)
    scenario = ej.Scenario.from_edges(
        (listeners + ahead) % people,
        listeners,
        people=people,
        seeds=generator.random(people) < 0.05,
        resistivity=generator.uniform(0.15, 0.75, people),
        groups={"doubted": generator.random(people) < 0.3},
    )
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
    for cascade in CASCADES if "open" in parts else ():
        yield f"{cascade} cascades", partial(open_loop, "generated", cascade, False), processes
    for cascade in CASCADES if "others" in parts else ():
        yield f"{cascade} cascades, with NDlib", partial(open_loop, "generated", cascade, True), 1
        if os.environ.get("EPIJAX_DATA"):
            task = partial(open_loop, "microfinance_villages", cascade, False)
            yield f"{cascade} setting on the villages", task, 1
    for with_gradient in (False, True) if "closed" in parts else ():
        title = "closed loop" + ", with the gradient" * with_gradient
        yield title, partial(closed_loop, with_gradient), processes
    for size in (100_000, 1_000_000) if "scale" in parts else ():
        yield f"{size:,} scenarios", partial(many_scenarios, size), processes
        yield f"{size:,} people", partial(many_people, size), processes


def main() -> None:
    known = ["open", "closed", "others", "scale"]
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
