"""The classic problem of choosing seeds, on which `choose_seeds` and PyNetIM's IMM are compared."""

import os
from collections.abc import Iterator
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

import epijax as ej
from epijax.dynamics import Cascade
from experiments import peers
from experiments.timing import clustered_graph

SEEDS = 50
STEPS = 50  # by which nearly every cascade has ended, as the peer runs to the end


def graphs() -> Iterator[tuple[str, nx.DiGraph]]:
    """A synthetic one, and two real ones if EPIJAX_DATA is set."""
    yield "clustered", peers.influence_graph(clustered_graph(10_000))
    if data := os.environ.get("EPIJAX_DATA"):
        edges = pd.read_csv(Path(data, "microfinance_villages", "edges.csv"))
        yield "villages", peers.influence_graph(nx.from_pandas_edgelist(edges))
        ties = pd.read_csv(Path(data, "nethept", "ties.csv"))
        authors = nx.empty_graph(15_233, nx.DiGraph)
        authors.add_edges_from(ties.to_numpy().tolist())
        yield "NetHEPT", peers.influence_graph(authors)


def models(graph: nx.DiGraph) -> Iterator[tuple[str, ej.Scenario, ej.Sampled]]:
    """The linear threshold model and the weighted cascade, by PyNetIM's names for them."""
    scenario = ej.Scenario.from_networkx(graph, seeds=[], resistivity=0.5)
    yield "LT", scenario, ej.Sampled(0.5, law="uniform")
    heard = np.bincount(scenario.listeners, minlength=scenario.people)
    yield "IC", scenario, ej.Sampled(dynamics=Cascade(1 / np.maximum(heard, 1)))
