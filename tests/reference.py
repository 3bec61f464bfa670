"""The model in rational arithmetic, written from its equations, and random societies for it."""

from dataclasses import dataclass
from fractions import Fraction
from itertools import permutations

import networkx as nx
import numpy as np
from hypothesis import strategies as st

import epijax as ej

PEOPLE = 7


def worked_example():
    return ej.Scenario.from_networkx(
        nx.Graph([(1, 2), (1, 3), (2, 3), (3, 4)]),
        seeds=[1],
        resistivity=[0.5, 0.9, 0.6, 0.7],
        reliability=[0.8, 0.3, 0.6, 0.5],
        groups={"gender": [1, 2], "income": [1, 2], "age": [2, 3]},
    )


def adoption_steps(run):
    """Each person's step, or None."""
    adoption = np.asarray(run.adoption)
    return [int(column.argmax()) if column.any() else None for column in adoption.T]


@dataclass
class Society:
    strength: dict  # (speaker, listener) -> weight
    seeds: set
    resistivity: list
    reliability: list
    responsiveness: list
    groups: dict
    factor: dict
    solidarity: dict
    repaired: frozenset = frozenset()

    def scenario(self, order=range(PEOPLE)):
        graph = nx.DiGraph()
        graph.add_nodes_from(order)
        graph.add_weighted_edges_from((y, x, float(w)) for (y, x), w in self.strength.items())
        return ej.Scenario.from_networkx(
            graph,
            weight="weight",
            seeds=self.seeds,
            groups=self.groups,
            bias=ej.Bias(self.factor, solidarity=self.solidarity),
            resistivity=dict(enumerate(self.resistivity)),
            reliability=dict(enumerate(self.reliability)),
            responsiveness=dict(enumerate(self.responsiveness)),
        )

    def credibility(self, speaker, listener):
        gamma = self.reliability[speaker]
        for name, members in self.groups.items():
            if speaker in members and speaker not in self.repaired:
                gamma *= self.factor[name]
                if listener in members:
                    gamma *= self.factor[name] ** -self.solidarity[name]
        return gamma

    def attention(self, listener):
        ties = self.strength.items()
        return {y: w * self.credibility(y, x) for (y, x), w in ties if x == listener}

    def share(self, listener, adopters):
        given = self.attention(listener)
        total = sum(given.values())
        return sum(w for y, w in given.items() if y in adopters) / total if total else 0

    def reachable(self):
        graph = nx.DiGraph(tie for tie, w in self.strength.items() if w * self.credibility(*tie))
        graph.add_nodes_from(range(PEOPLE))
        first = self.seeds | {x for x in range(PEOPLE) if self.resistivity[x] == 0}
        return first.union(*(nx.descendants(graph, x) for x in first))

    def run(self, steps, controlled=False, schedule=None):
        """Adopter sets, inputs, and whether some share came too close to call."""
        everyone, rho = range(PEOPLE), list(self.resistivity)
        history, inputs, too_close = [set(self.seeds)], [], False
        target = [max(self.share(x, self.seeds) - Fraction(1, 200), 0) for x in everyone]
        gain = [riccati_gain(b) * controlled for b in self.responsiveness]
        for step in range(steps):
            adopters = history[-1]
            share = [self.share(x, adopters) for x in everyone]
            too_close |= any(0 < abs(share[x] - rho[x]) <= rho[x] / 10_000 for x in everyone)
            history.append(adopters | {x for x in everyone if share[x] >= rho[x]})
            paid = [max(gain[x] * (rho[x] - target[x]), 0) * (x not in adopters) for x in everyone]
            if schedule is not None:
                paid = [schedule.get((x, step), 0) * (x not in adopters) for x in everyone]
            rho = [min(max(rho[x] + self.responsiveness[x] * paid[x], 0), 1) for x in everyone]
            inputs.append(paid)
        return history, inputs, too_close


def riccati_gain(b, q=1, w=1, horizon=10):
    p = q
    for _ in range(horizon):
        k = -b * p / (w + p * b * b)
        p = q + p - (b * p) ** 2 / (w + p * b * b)
    return k


@st.composite
def societies(draw):
    """Absent ties have weight 0 and groups are shuffles, so that all share one compilation."""

    def fractions(*numerators, over):
        return st.sampled_from([Fraction(numerator, over) for numerator in numerators])

    def each(values):
        return draw(st.lists(values, min_size=PEOPLE, max_size=PEOPLE))

    order = draw(st.permutations(range(PEOPLE)))
    groups = {"b": set(order[:3]), "a": set(order[2:5])}
    weights = fractions(1, 0, 0, 0, 0, 1, 2, 3, over=1)
    return Society(
        strength={tie: draw(weights) for tie in permutations(range(PEOPLE), 2)},
        seeds=draw(st.sets(st.integers(0, PEOPLE - 1), min_size=1, max_size=3)),
        resistivity=each(fractions(10, 0, 2, 4, 5, 6, 8, 12, 15, 16, 20, over=20)),
        reliability=each(fractions(10, 10, 10, 0, 1, 3, 5, 8, over=10)),
        responsiveness=each(fractions(-4, -2, -1, over=4)),
        groups=groups,
        factor={name: draw(fractions(5, 1, 3, 10, 20, over=10)) for name in groups},
        solidarity={name: draw(st.sampled_from([1, 0, -1])) for name in groups},
    )


def members(mask):
    return set(np.flatnonzero(mask).tolist())
