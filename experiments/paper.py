"""Tables 1 and 2 and Figures 1 to 3 of Villa et al. (2025), arXiv:2504.02856.

The paper publishes neither the graph of Table 1 nor the network of Figure 3. The first is drawn
from a family chosen to fit the table, and the second is synthetic. If EPIJAX_DATA is set,
Figure 3 is also drawn for the Korean survey.
"""

import argparse
import os
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

import jax
import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import epijax as ej

PEOPLE, SEEDS, STEPS = 20, 2, 15
# The credibility of (seeds, others), and the paper's cost and completion step.
SCENARIOS = {
    "1 equal": ((1.0, 1.0), 12.5166, 7),
    "2 seeds doubted": ((0.1, 1.0), 14.2320, 8),
    "3 seeds trusted": ((1.0, 0.1), 6.2072, 6),
}
COLOURS = ("#0072B2", "#D55E00", "#009E73")


def random_graphs() -> Iterator[nx.Graph]:
    """Connected G(20, 0.5) graphs. Their nodes are exchangeable, so 0 and 1 are random seeds."""
    return filter(nx.is_connected, (nx.gnp_random_graph(PEOPLE, 0.5, seed) for seed in count()))


def comparative_example(graph: nx.Graph, name: str) -> ej.Scenario:
    """Absent ties have weight 0, so that all graphs share one compilation."""
    of_seeds, of_others = SCENARIOS[name][0]
    speakers, listeners = np.nonzero(~np.eye(PEOPLE, dtype=bool))
    return ej.Scenario.from_edges(
        speakers,
        listeners,
        people=PEOPLE,
        seeds=range(SEEDS),
        resistivity=0.8,
        weight=nx.to_numpy_array(graph)[speakers, listeners],
        credibility=np.where(speakers < SEEDS, of_seeds, of_others),
    )


@jax.jit
def indicators(scenario: ej.Scenario) -> list[jax.Array]:
    run = ej.simulate(scenario, policy=ej.LQR(), steps=STEPS)
    metrics = ej.metrics.cost, ej.metrics.mean_cost, ej.metrics.completion_time
    return [metric(scenario, run) for metric in metrics]


def table_1(graphs: int) -> pd.DataFrame:
    drawn, rows = list(islice(random_graphs(), graphs)), {}
    for name, (_, paper_cost, paper_steps) in SCENARIOS.items():
        found = [indicators(comparative_example(graph, name)) for graph in drawn]
        cost, mean_cost, steps = np.array(found, float).T
        rows[name] = {
            "paper cost": paper_cost,
            **{f"cost {level}%": np.percentile(cost, level) for level in (5, 50, 95)},
            "mean cost 50%": np.median(mean_cost),
            "paper steps": paper_steps,
            "steps, commonest first": pd.Series(steps.astype(int)).value_counts().index.tolist(),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def table_2() -> pd.DataFrame:
    scenario = ej.Scenario.from_networkx(
        nx.complete_graph([1, 2, 3]),
        seeds=[1],
        resistivity=0.5,
        reliability={1: 0.8, 2: 0.3, 3: 0.6},
        groups={"gender": [1, 2], "income": [1, 2], "age": [2, 3]},
    )
    labels = np.array(scenario.labels)
    table = {
        "speaker": labels[scenario.speakers],
        "listener": labels[scenario.listeners],
        "reliability": scenario.reliability[scenario.speakers],
        "credibility": scenario.tie_credibility(),
    }
    return pd.DataFrame(table).sort_values(["speaker", "listener"], ignore_index=True)


def figure_1(graph: nx.Graph) -> Figure:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    layout, is_seed = nx.spring_layout(graph, seed=0), np.arange(PEOPLE) < SEEDS
    for axes, (name, (credibility, *_)) in zip(
        figure.subplots(1, 3), SCENARIOS.items(), strict=True
    ):
        nx.draw_networkx_edges(graph, layout, ax=axes, edge_color="0.8")
        size, colour = (
            30 + 200 * np.where(is_seed, *credibility),
            np.where(is_seed, *COLOURS[1::-1]),
        )
        nx.draw_networkx_nodes(graph, layout, ax=axes, node_size=size, node_color=colour)
        axes.set_title(f"Scenario {name}")
        axes.set_axis_off()
    figure.supxlabel("A synthetic graph. Seeds are orange, and size shows credibility.", size=10)
    return figure


def first_step(scenario: ej.Scenario) -> tuple[np.ndarray, ...]:
    """For the non-seeds: share(0), resistivity(0), u(0) and resistivity(1)."""
    run = ej.simulate(scenario, policy=ej.LQR(), steps=1)
    columns = scenario.share(scenario.seeds), run.resistivity[0], run.inputs[0], run.resistivity[1]
    return tuple(np.asarray(column)[np.asarray(scenario.seeds) == 0] for column in columns)


def figure_2(graph: nx.Graph) -> Figure:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    for name, colour, marker in zip(SCENARIOS, COLOURS, "osD", strict=True):
        share, _, paid, resistivity = first_step(comparative_example(graph, name))
        style = {"edgecolors": colour, "facecolors": "none", "marker": marker}
        left.scatter(1 - share, paid, label=f"Scenario {name}", **style)
        right.scatter(share, resistivity, **style)
    left.set(xlabel="1 - share at step 0", ylabel="input at step 0")
    right.set(xlabel="share at step 0", ylabel="resistivity at step 1")
    left.legend(frameon=False)
    figure.suptitle("The first input and its effect, on a synthetic graph")
    return figure


def figure_3(populations: dict[str, ej.Scenario]) -> Figure:
    figure = Figure(figsize=(4.6 * len(populations) + 1, 4), layout="constrained")
    panels = figure.subplots(1, len(populations), squeeze=False)[0]
    for axes, (title, scenario) in zip(panels, populations.items(), strict=True):
        share, resistivity, paid, _ = first_step(scenario)
        points = axes.scatter(resistivity, share, c=paid, s=16, vmin=0, vmax=0.6)
        axes.set(title=title, xlabel="resistivity", ylabel="share at step 0")
    figure.colorbar(points, ax=panels, label="input at step 0")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/paper"))
    parser.add_argument("--graphs", type=int, default=1000)
    options = parser.parse_args()

    populations = {"Electric cars (synthetic)": ej.datasets.electric_cars()}
    if data := os.environ.get("EPIJAX_DATA"):
        path, folder = Path(__file__).with_name("korea.toml"), Path(data, "korean_family_planning")
        populations["Korean survey (assumed thresholds)"] = ej.load_study(
            path, data=folder
        ).scenario
    graph = next(random_graphs())

    options.out.mkdir(parents=True, exist_ok=True)
    for number, table in enumerate([table_1(options.graphs), table_2()], start=1):
        print(f"Table {number}\n{table.to_string(float_format='{:.6g}'.format)}\n")
        table.to_csv(options.out / f"table_{number}.csv")
    for number, figure in enumerate([figure_1(graph), figure_2(graph), figure_3(populations)], 1):
        figure.savefig(options.out / f"figure_{number}.png", dpi=110)
    print(f"Saved the tables and figures in {options.out}")


if __name__ == "__main__":
    main()
