"""Time a closed-loop sweep against a plain `jit(vmap(...))` over `segment_sum`.

Both run 256 bias factors for 10 steps on 10,000 synthetic people with about 100,000 directed
ties. Timings vary between processes, so each repeat is a fresh one.
"""

import argparse
import multiprocessing
import os
import platform
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np

import epijax as ej

STEPS = 10


def population(people: int) -> ej.Scenario:
    generator = np.random.default_rng(0)
    return ej.Scenario.from_networkx(
        nx.barabasi_albert_graph(people, 5, seed=0),
        seeds=generator.random(people) < 0.05,
        resistivity=generator.uniform(0.15, 0.75, people),
        reliability=generator.uniform(0.3, 1, people),
        groups={"doubted": generator.random(people) < 0.3},
    )


def plain_run(scenario: ej.Scenario, factor: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The same model as one would first write it, with a weight per tie."""
    speakers, listeners, member = scenario.speakers, scenario.listeners, scenario.members("doubted")
    doubted = member[speakers] & ~member[listeners]
    weight = scenario.reliability[speakers] * jnp.where(doubted, factor, 1)
    total = jax.ops.segment_sum(weight, listeners, scenario.people)

    def share(adoption: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(weight * adoption[speakers], listeners, scenario.people) / total

    gain = ej.LQR().gain(-1.0)
    target = jnp.maximum(share(scenario.seeds) - 0.005, 0)

    def step(state: tuple[jax.Array, jax.Array], _: None) -> tuple[tuple, jax.Array]:
        adoption, resistivity = state
        paid = (1 - adoption) * jnp.maximum(gain * (resistivity - target), 0)
        adoption = jnp.where(share(adoption) >= resistivity * (1 - 2e-5), 1, adoption)
        return (adoption, resistivity - paid), paid.sum()

    (adoption, _), paid = jax.lax.scan(step, (scenario.seeds, scenario.resistivity), length=STEPS)
    return paid.sum(), adoption.mean()


def measure(people: int, scenarios: int) -> dict[str, float]:
    """Seconds for the first and for a warm call of each, once their answers agree."""
    scenario, factors = population(people), np.linspace(0.1, 1, scenarios)
    vmapped = jax.jit(jax.vmap(plain_run, (None, 0)))

    def ours() -> np.ndarray:
        grid = {"bias.factor": factors}
        found = ej.sweep(scenario, grid, policy=ej.LQR(), steps=STEPS, progress=False)
        return np.stack([found["cost"], found["adoption"]])

    def plain() -> np.ndarray:
        return np.stack(vmapped(scenario, factors))

    times: dict[str, list[float]] = {"sweep": [], "plain vmap": []}
    for _ in range(6):
        answers = []
        for name, run in zip(times, (ours, plain), strict=True):
            start = time.perf_counter()
            answers.append(run())
            times[name].append(time.perf_counter() - start)
        np.testing.assert_allclose(*answers, rtol=1e-4)
    warm = {f"{name}, warm (s)": statistics.median(taken[1:]) for name, taken in times.items()}
    return {
        **warm,
        **{f"{name}, first call (s)": taken[0] for name, taken in times.items()},
        "speed-up, warm": warm["plain vmap, warm (s)"] / warm["sweep, warm (s)"],
        "largest relative difference": float(np.abs(answers[0] / answers[1] - 1).max()),
    }


def in_fresh_processes(task: Callable[[], dict], count: int) -> list[dict]:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        return [pool.submit(task).result() for _ in range(count)]


def print_spread(repeats: list[dict[str, float]]) -> None:
    print(f"{'':30}{'median':>10}{'least':>10}{'most':>10}")
    for name in repeats[0]:
        values = [repeat[name] for repeat in repeats]
        print(f"{name:30}{statistics.median(values):10.3g}{min(values):10.3g}{max(values):10.3g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=10_000)
    parser.add_argument("--scenarios", type=int, default=256)
    parser.add_argument("--processes", type=int, default=5)
    options = parser.parse_args()

    repeats = in_fresh_processes(
        partial(measure, options.people, options.scenarios), options.processes
    )
    print(
        f"{options.people:,} people, {population(options.people).ties:,} ties, "
        f"{options.scenarios} scenarios; {jax.devices()[0].device_kind}, {platform.machine()}, "
        f"{os.cpu_count()} cores; jax {jax.__version__}"
    )
    print_spread(repeats)


if __name__ == "__main__":
    main()
