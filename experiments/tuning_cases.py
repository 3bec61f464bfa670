"""Constrained problems of tuning, for `experiments.tuning`.

The real networks need EPIJAX_DATA. On all networks the thresholds, seeds and groups are synthetic.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
import scipy.io

import epijax as ej


class Problem(NamedTuple):
    """Minimise the objective under LQR. A front trades it against `against`."""

    scenario: ej.Scenario
    paths: list[str]
    steps: int
    objective: str
    against: list[str]
    constraints: dict[str, tuple[float | None, float | None]]


def populate(graph: nx.Graph, groups: int) -> ej.Scenario:
    """Doubted groups of unlike sizes, who also resist more, and the rest."""
    graph = nx.convert_node_labels_to_integers(graph)
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    generator = np.random.default_rng(len(graph))
    sizes = np.linspace(1, 2, groups + 1)
    group_of = generator.choice(groups + 1, len(graph), p=sizes / sizes.sum())
    speakers, listeners = np.transpose(graph.to_directed().edges)[:2].astype(int)
    return ej.Scenario.from_edges(
        speakers,
        listeners,
        people=len(graph),
        seeds=generator.random(len(graph)) < 0.06,
        resistivity=generator.uniform(0.25, 0.75, len(graph)) + 0.15 * (1 - group_of / groups),
        groups={f"g{index}": group_of == index for index in range(groups)},
    )


def pose(scenario: ej.Scenario, aim: str, steps: int, extra: tuple[str, ...] = ()) -> Problem:
    """The limits are set by what the untuned controller achieves."""
    run = ej.simulate(scenario, policy=ej.LQR(), steps=steps)
    cost, adoption, gap, wait = (
        float(getattr(ej.metrics, name)(scenario, run))
        for name in ("cost", "adoption", "waiting_gap", "waiting_time")
    )
    keeps_adoption = {"adoption": (0.98 * adoption, None)}
    objective, against, constraints = {
        "thrift": ("cost", ["waiting_gap"], {"waiting_gap": (None, gap / 2)} | keeps_adoption),
        "speed": (
            "waiting_time",
            ["cost"],
            {"cost": (None, cost), "waiting_gap": (None, gap / 2)},
        ),
        "balance": (
            "cost",
            ["waiting_gap", "waiting_time"],
            {"waiting_gap": (None, gap), "waiting_time": (None, 1.2 * wait)},
        ),
    }[aim]
    weights = [f"policy.input_weight[{group}]" for group in (*scenario.groups, "rest")]
    return Problem(scenario, [*weights, *extra], steps, objective, against, constraints)


def _from_tables(folder: Path, kind: type = nx.Graph) -> nx.Graph:
    ties = pd.read_csv(folder / "edges.csv")
    return kind(list(zip(ties["target"], ties["source"], strict=True)))


def _synthetic() -> Iterator[tuple[str, Callable[[], nx.Graph], int, str, int, tuple[str, ...]]]:
    blocks = np.where(np.eye(4), 0.4, 0.05).tolist()
    margins = "policy.margin[g0]", "policy.margin[g1]", "policy.margin[rest]"
    small_world = partial(nx.watts_strogatz_graph, 1000, 8, 0.1, seed=0)
    yield "small world", small_world, 2, "thrift", 20, ()
    yield "preferential", partial(nx.barabasi_albert_graph, 2000, 3, seed=0), 5, "speed", 20, ()
    block = partial(nx.stochastic_block_model, [150] * 4, blocks, seed=0)
    yield "dense blocks", block, 3, "thrift", 20, ()
    geometric = partial(nx.random_geometric_graph, 500, 0.1, seed=0)
    yield "geometric", geometric, 2, "balance", 15, margins
    yield "dense random", partial(nx.gnm_random_graph, 800, 40_000, seed=0), 9, "thrift", 20, ()


def _real(data: Path) -> Iterator[tuple[str, Callable[[], nx.Graph], int, str, int, tuple]]:
    formats = data / "formats"

    def caltech() -> nx.Graph:
        return nx.from_scipy_sparse_array(scipy.io.mmread(formats / "socfb-Caltech36.mtx"))

    yield "Rice", partial(_from_tables, data / "rice_facebook"), 3, "thrift", 20, ()
    yield "Caltech", caltech, 7, "speed", 20, ()
    school = partial(nx.read_gexf, formats / "sp_data_school_day_1_g.gexf")
    yield "school", school, 4, "balance", 20, ()
    korea = partial(_from_tables, data / "korean_family_planning", nx.DiGraph)
    yield "Korea", korea, 3, "thrift", 10, ("policy.margin",)
    football = partial(nx.read_gml, formats / "football.gml")
    yield "football", football, 2, "speed", 20, ()
    physicists = partial(nx.read_edgelist, formats / "CA-GrQc.txt")
    yield "physicists", physicists, 8, "balance", 15, ()


def problems(names: list[str] | None = None) -> Iterator[tuple[str, Problem]]:
    """All of them, or those that are named."""
    if not names or "cars" in names:
        yield "cars", pose(ej.datasets.electric_cars(), "thrift", 20)
    data = os.environ.get("EPIJAX_DATA")
    for name, graph, groups, *task in [*_synthetic(), *(_real(Path(data)) if data else ())]:
        if not names or name in names:
            yield name, pose(populate(graph(), groups), *task)
