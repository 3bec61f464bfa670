"""The picture in the README: `python -m experiments.front_page`. Its people are synthetic."""

from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
from matplotlib.ticker import PercentFormatter

import epijax as ej

PICTURE = Path(__file__).parents[1] / "docs/figures/front-page.png"
PEOPLE, SEEDS, STEPS, FACTOR, NETWORKS = 300, 24, 30, 0.5, 40
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#C8C8C8"


def town(random_seed):
    """The innovation starts among members of the minority."""
    people = ej.datasets.population(PEOPLE, resistivity=(0.12, 0.64), random_seed=random_seed)
    minority = np.flatnonzero(people.members("minority"))
    return people.replace(seeds=minority[:SEEDS], bias=ej.Bias(FACTOR))


def draw_town(ax, scenario, places, title):
    has_adopted = np.asarray(ej.simulate(scenario, steps=STEPS).final_adoption) == 1
    ties = places[np.c_[scenario.speakers, scenario.listeners]]
    ax.plot(*ties.T, color="black", alpha=0.035, linewidth=0.5, zorder=0)
    colours = np.where(scenario.seeds, ORANGE, np.where(has_adopted, BLUE, GREY))
    for group, marker in ("rest", "o"), ("minority", "^"):
        members = np.asarray(scenario.members(group))
        ax.scatter(
            *places[members].T, 22, colours[members], marker=marker, edgecolors="white", lw=0.3
        )
    ax.set_title(f"{title}:\n{has_adopted.mean():.0%} adopt")
    ax.set_axis_off()


def main():
    towns = {str(seed): town(seed) for seed in range(NETWORKS)}
    factors = np.linspace(0.1, 1, 19).round(2)
    swept = ej.sweep(towns, {"bias.factor": factors}, metrics="adoption", steps=STEPS)["adoption"]
    losses = swept.sel({"bias.factor": 1}) - swept.sel({"bias.factor": FACTOR})
    typical = towns[losses.sortby(losses)["graph"].item(NETWORKS // 2)]
    graph = nx.empty_graph(PEOPLE)
    graph.add_edges_from(np.c_[typical.speakers, typical.listeners].tolist())
    places = np.array(list(nx.spring_layout(graph, seed=0).values()))

    figure, (fair, biased, curve) = plt.subplots(1, 3, figsize=(11, 3.8), layout="constrained")
    draw_town(fair, typical.fair(), places, "Everyone is believed alike")
    draw_town(biased, typical, places, "The minority is believed half as much")
    for label, colour, marker in (
        ("first adopters", ORANGE, "^"),
        ("adopt", BLUE, "o"),
        ("never adopt", GREY, "o"),
    ):
        fair.scatter([], [], 30, colour, marker=marker, label=label)
    fair.scatter([], [], 30, "white", marker="^", edgecolors="black", label="minority")
    figure.legend(loc="outside lower left", ncols=4, frameon=False)
    curve.fill_between(factors, *swept.quantile([0.25, 0.75], "graph"), color=BLUE, alpha=0.2, lw=0)
    curve.plot(factors, swept.median("graph"), color=BLUE, linewidth=2)
    curve.set(title=f"{NETWORKS} such towns:\nmedian and quartiles", ylabel="final adoption")
    curve.set(xlabel="how much the minority is believed", xlim=(0.1, 1), ylim=(0, 1.02))
    curve.yaxis.set_major_formatter(PercentFormatter(1))
    curve.spines[["top", "right"]].set_visible(False)
    figure.savefig(PICTURE, dpi=130)


if __name__ == "__main__":
    main()
