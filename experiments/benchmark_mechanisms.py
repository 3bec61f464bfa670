"""Time `Cascade` beside its peers, the gradient of `Hazard`, and eight relations beside one.

Run it from the project's folder as `python -m experiments.benchmark_mechanisms`. All are synthetic.
"""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import jax
import networkx as nx
import numpy as np

import epijax as ej
from experiments import benchmark_gradient, peers
from experiments.benchmark import TO_THE_END, sweep, timed
from experiments.timing import clustered_graph, in_fresh_processes, population, print_spread

PEOPLE = 10_000
# The chance of a try, the seeds' part of the people, and the runs that are timed.
CASCADES = {
    "full": (0.5, 0.05, 4096),
    "slow": (0.1, 0.05, 4096),
    "small": (0.04, 0.001, 65536),
    "tiny": (0.02, 0.001, 65536),
}
CYNETDIFF_SHARE = 1 / 4  # of those runs, as it has one thread


def cascade(name: str) -> dict[str, float]:
    """Milliseconds per run, to the end."""
    chance, part, runs = CASCADES[name]
    graph = clustered_graph(PEOPLE).to_directed()
    seeds = np.random.default_rng(0).permutation(PEOPLE)[: round(part * PEOPLE)].tolist()
    scenario = ej.Scenario.from_networkx(graph, seeds=seeds, resistivity=0.5)
    rule = ej.Sampled(dynamics=ej.dynamics.Cascade(chance))

    options = {"rule": rule, "runs": runs, "steps": TO_THE_END, "metrics": "adoption"}
    _, seconds, ours = timed(partial(sweep, scenario, {}, **options))
    figures = {"adoption": ours["adoption"].item(), "epijax (ms)": 1e3 * seconds / runs}
    for peer, share, model_of in ("PyNetIM", 1, pynetim), ("CyNetDiff", CYNETDIFF_SHARE, cynetdiff):
        if find_spec(peer.lower()):
            count = round(share * runs)
            _, seconds, adopters = timed(partial(model_of(graph, seeds, chance), count))
            error = ours["standard_error_adoption"].item() * np.sqrt(1 + 1 / share)
            miss = abs(adopters / PEOPLE - figures["adoption"]) / error
            assert miss < 4, f"{peer} disagrees in the mean"
            figures[f"{peer} off, in errors"] = miss
            figures[f"{peer} (ms)"] = 1e3 * seconds / count
            figures[f"{peer} over epijax"] = figures[f"{peer} (ms)"] / figures["epijax (ms)"]
    return figures


def pynetim(graph: nx.DiGraph, seeds: list[int], chance: float) -> Callable[[int], float]:
    """The mean number of adopters in so many runs, on all the cores."""
    import pynetim

    chances = [chance] * graph.number_of_edges()
    ties = pynetim.IMGraph(list(graph.edges), chances, directed=True, renumber=False)
    model = pynetim.IndependentCascadeModel(ties, set(seeds))
    return lambda runs: model.run_monte_carlo_diffusion(runs, 0, True, peers.CORES)


def cynetdiff(graph: nx.DiGraph, seeds: list[int], chance: float) -> Callable[[int], float]:
    from cynetdiff.utils import networkx_to_ic_model

    model, position = networkx_to_ic_model(graph, activation_prob=chance, rng=0)
    model.set_seeds([position[seed] for seed in seeds])

    def adopters() -> int:
        model.reset_model()
        model.advance_until_completion()
        return model.get_num_activated_nodes()

    return lambda runs: float(np.mean([adopters() for _ in range(runs)]))


@partial(jax.jit, static_argnums=(3, 4))
@jax.grad
def hazard_gradient(
    numbers: tuple, scenario: ej.Scenario, key: int, steps: int, runs: int
) -> jax.Array:
    level, slope = numbers
    rule = ej.Expected(dynamics=ej.dynamics.Hazard(level, slope), runs=runs, random_seed=key)
    return ej.metrics.adoption(scenario, ej.simulate(scenario, rule=rule, steps=steps))


def hazard(mean_level: float) -> dict[str, float]:
    """On the people and for the steps of the threshold model's benchmark, and beside it."""
    scenario = benchmark_gradient.ten_thousand(lowered=0.0)
    level = np.random.default_rng(1).normal(mean_level, 0.5, PEOPLE)
    rule = ej.Sampled(dynamics=ej.dynamics.Hazard(level, 4.0))
    adoption = sweep(scenario, {}, rule=rule, runs=16, steps=benchmark_gradient.STEPS)["adoption"]
    figures = benchmark_gradient.time_to_a_cosine(partial(hazard_gradient, (level, 4.0), scenario))
    threshold = benchmark_gradient.to_a_cosine(0.0)["time to 0.99 (s)"]
    return figures | {
        "adoption": adoption.item(),
        "the threshold model (s)": threshold,
        "over the threshold model": figures["time to 0.99 (s)"] / threshold,
    }


def with_relations(count: int) -> ej.Scenario:
    """The same ties. Each is in one relation at least, and in each other with a chance of 0.3."""
    plain, generator = population(PEOPLE), np.random.default_rng(0)
    masks = generator.random((count, plain.ties)) < 0.3
    masks[generator.integers(count, size=plain.ties), np.arange(plain.ties)] = True
    return ej.Scenario.from_edges(
        plain.speakers,
        plain.listeners,
        people=PEOPLE,
        groups={"doubted": plain.members("doubted")},
        relations={f"r{index}": mask for index, mask in enumerate(masks)},
        **{name: getattr(plain, name) for name in ("seeds", "resistivity", "reliability")},
    )


def relations() -> dict[str, float]:
    """The time with eight over that with one, for 10 steps."""
    values = np.linspace(0.1, 1, 256)
    paying = {"policy": ej.LQR(), "steps": 10}
    hazard_rule = ej.Sampled(dynamics=ej.dynamics.Hazard(-3.0, 4.0))
    tasks = {
        "one run": partial(ej.simulate, **paying),
        "sweep of the bias": lambda people: sweep(people, {"bias.factor": values}, **paying),
        "sweep of a weight": lambda people: sweep(people, {"weight[r0]": values}, **paying),
        "hazard, a weight's gradient": lambda people: sweep(
            people, {"weight[r0]": [1.0]}, rule=hazard_rule, runs=32, gradients=True, steps=10
        ),
    }
    scenarios = with_relations(1), with_relations(8)
    figures = {}
    for name, task in tasks.items():
        one, eight = (timed(partial(task, scenario), 7)[1] for scenario in scenarios)
        figures[name] = eight / one
    return figures


def main() -> None:
    tasks = {f"{name} cascades": partial(cascade, name) for name in CASCADES}
    tasks["The gradient of Hazard in all levels"] = partial(hazard, -6.3)
    tasks["The same where most adopt"] = partial(hazard, -4.7)
    tasks["Eight relations over one"] = relations
    for title, task in tasks.items():
        print(f"\n{title}")
        print_spread(in_fresh_processes(task, 3))


if __name__ == "__main__":
    main()
