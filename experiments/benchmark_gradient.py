"""Time the gradient of `Expected`: to a cosine of 0.99 on 10,000 people, and on a million.

Run it from the project's folder as `python -m experiments.benchmark_gradient`. All are synthetic.
"""

import time
from collections.abc import Callable
from functools import partial

import jax
import networkx as nx
import numpy as np

import epijax as ej
from experiments.timing import in_fresh_processes, peak_gigabytes, print_spread

COSINE, CALLS, RUNS, STEPS = 0.99, 12, 64, 30


@partial(jax.jit, static_argnums=(3, 4))
@partial(jax.grad, argnums=0)
def gradient(numbers: tuple, scenario: ej.Scenario, key: int, steps: int, runs: int) -> jax.Array:
    varied = scenario.replace(resistivity=numbers[0], bias=ej.Bias(numbers[1]))
    run = ej.simulate(varied, rule=ej.Expected(runs=runs, random_seed=key), steps=steps)
    return ej.metrics.adoption(varied, run)


def traits(people: int, lowered: float) -> dict:
    generator = np.random.default_rng(0)
    return {
        "seeds": generator.random(people) < 0.08,
        "resistivity": generator.uniform(0.15, 0.75, people) - lowered,
        "groups": {"doubted": generator.random(people) < 0.3},
    }


def ten_thousand(lowered: float) -> ej.Scenario:
    graph = nx.barabasi_albert_graph(10_000, 3, seed=0)
    return ej.Scenario.from_networkx(graph, **traits(10_000, lowered))


def to_a_cosine(lowered: float) -> dict[str, float]:
    scenario = ten_thousand(lowered)
    return time_to_a_cosine(partial(gradient, (scenario.resistivity, 0.5), scenario))


def time_to_a_cosine(call: Callable[[int, int, int], tuple]) -> dict[str, float]:
    """In the first gradient of `call(key, steps, runs)`, by the spread between calls."""
    jax.block_until_ready(call(CALLS, STEPS, RUNS))
    start = time.perf_counter()
    slopes = np.array([call(key, STEPS, RUNS)[0] for key in range(CALLS)])
    each = (time.perf_counter() - start) / (CALLS * RUNS)
    noise = slopes.var(axis=0, ddof=1).sum()
    signal = (slopes.mean(axis=0) ** 2).sum() - noise / CALLS
    runs = RUNS * noise / signal / (COSINE**-2 - 1)
    return {"one run (ms)": 1000 * each, "runs": runs, "time to 0.99 (s)": runs * each}


def many_people(people: int) -> dict[str, float]:
    # Each listener's k-th speaker lies in the k-th tenth of the others, so that no tie repeats.
    listeners, tenth = np.repeat(np.arange(people), 10), (people - 1) // 10
    ahead = np.random.default_rng(1).integers(tenth, size=10 * people)
    speakers = (listeners + 1 + np.tile(np.arange(10), people) * tenth + ahead) % people
    scenario = ej.Scenario.from_edges(speakers, listeners, people=people, **traits(people, 0))
    del speakers, listeners, ahead
    for key in range(2):
        start = time.perf_counter()
        jax.block_until_ready(gradient((scenario.resistivity, 0.5), scenario, key, 10, 32))
    return {"32 runs (s)": time.perf_counter() - start, "peak memory (GB)": peak_gigabytes()}


def main() -> None:
    for title, task in [
        ("10,000 people, 30 steps, 23% adopt", partial(to_a_cosine, 0.0)),
        ("Near a tipping point: 75% adopt, and rising", partial(to_a_cosine, 0.03)),
        ("A million people, ten million ties, 10 steps", partial(many_people, 1_000_000)),
    ]:
        print(f"\n{title}")
        print_spread(in_fresh_processes(task, 1))


if __name__ == "__main__":
    main()
