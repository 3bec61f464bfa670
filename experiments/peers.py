"""Other simulators, behind one interface. Each is left out if it is not installed."""

import array
import os
from collections.abc import Iterator
from importlib.util import find_spec

import networkx as nx
import numpy as np

CORES = len(os.sched_getaffinity(0))


def influence_graph(graph: nx.Graph) -> nx.DiGraph:
    """Nodes 0 to n - 1, with each listener's attention split evenly."""
    directed = nx.empty_graph(len(graph), nx.DiGraph)
    directed.add_edges_from(nx.convert_node_labels_to_integers(graph).to_directed().edges)
    for _, listener, attributes in directed.edges(data=True):
        attributes["influence"] = 1 / directed.in_degree(listener)
    return directed


class CyNetDiff:
    """It draws thresholds on (0, 1) only, so it is handed others ready made."""

    def __init__(self, graph: nx.DiGraph, seeds: list[int], high: float) -> None:
        from cynetdiff.utils import networkx_to_lt_model

        self.model, self.high = networkx_to_lt_model(graph, rng=0)[0], high
        self.model.set_seeds(seeds)
        drawn = np.random.default_rng(0).uniform(0, high, (16, len(graph)))
        self.ready = [array.array("f", row) for row in drawn]

    def adopters(self, thresholds: np.ndarray) -> int:
        return self._run(array.array("f", thresholds))

    def mean_adopters(self, runs: int) -> float:
        rows = (None if self.high == 1 else self.ready[run % 16] for run in range(runs))
        return float(np.mean([self._run(row) for row in rows]))

    def _run(self, thresholds: array.array | None) -> int:
        self.model.reset_model()
        if thresholds is not None:
            self.model._assign_thresholds(thresholds)
        self.model.advance_until_completion()
        return self.model.get_num_activated_nodes()


class PyNetIM:
    """On as many threads as there are cores."""

    def __init__(self, graph: nx.DiGraph, seeds: list[int], high: float) -> None:
        self.graph, self.seeds = graph, set(seeds)
        self.model = self._model(np.ones(len(graph)), 0, high)

    def adopters(self, thresholds: np.ndarray) -> int:
        # It has no thresholds per person, so they go into the weights.
        return round(self._model(thresholds, 1, 1).run_monte_carlo_diffusion(1))

    def mean_adopters(self, runs: int) -> float:
        return self.model.run_monte_carlo_diffusion(runs, 0, True, CORES)

    def _model(self, divisors: np.ndarray, low: float, high: float):
        import pynetim

        weights = [weight / divisors[x] for _, x, weight in self.graph.edges(data="influence")]
        graph = pynetim.IMGraph(list(self.graph.edges), weights, directed=True, renumber=False)
        return pynetim.LinearThresholdModel(graph, self.seeds, low, high)


class NDlib:
    def __init__(self, graph: nx.DiGraph, seeds: list[int], high: float) -> None:
        self.graph, self.seeds, self.high = graph, seeds, high
        self.ready = self._model(np.random.default_rng(0).uniform(0, high, len(graph)))

    def adopters(self, thresholds: np.ndarray) -> int:
        return self._run(self._model(thresholds))

    def mean_adopters(self, runs: int) -> float:
        return float(np.mean([self._run(self.ready) for _ in range(runs)]))

    def _run(self, model) -> int:
        model.reset(self.seeds)
        counts = [model.iteration(False)["node_count"][1] for _ in range(2)]
        while counts[-1] > counts[-2]:
            counts.append(model.iteration(False)["node_count"][1])
        return counts[-1]

    def _model(self, thresholds: np.ndarray):
        from ndlib.models import ModelConfig, epidemics

        model, settings = epidemics.GeneralThresholdModel(self.graph), ModelConfig.Configuration()
        settings.add_model_initial_configuration("Infected", self.seeds)
        for person in self.graph:
            settings.add_node_configuration("threshold", person, thresholds[person])
        for speaker, listener, influence in self.graph.edges(data="influence"):
            settings.add_edge_configuration("weight", (listener, speaker), influence)
        model.set_initial_status(settings)
        return model


def installed() -> Iterator[type]:
    return (peer for peer in (PyNetIM, CyNetDiff, NDlib) if find_spec(peer.__name__.lower()))
