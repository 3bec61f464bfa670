"""Dynamics and rules as a user would write them."""

from typing import Any, NamedTuple

import jax.numpy as jnp

import epijax as ej
from epijax.dynamics import Chance, Margin


class Rumour(NamedTuple):
    """People hear of it by chance, adopt by a threshold once aware, and give up by chance."""

    notice: Any = 0.9
    scale: Any = 0.8
    lapse: Any = 0.1

    def init(self, scenario):
        return scenario.seeds

    def decisions(self, aware, view):
        return {
            "notice": Chance(self.notice * view.hears_adopter, done=aware),
            "adopt": Margin(view.share, self.scale * view.resistivity, aware, done=view.adoption),
            "give up": Chance(self.lapse, faces=view.adoption),
        }

    def update(self, aware, taken, view):
        return view.adoption + taken["adopt"] - taken["give up"], aware + taken["notice"]


class Picky(NamedTuple):
    """Two margins and no chance: people must first get curious, and are then persuaded."""

    curiosity: Any = 0.12
    scale: Any = 0.7

    def init(self, scenario):
        return jnp.zeros(scenario.people)

    def decisions(self, curious, view):
        return {
            "wonder": Margin(view.share, self.curiosity, view.hears_adopter, done=curious),
            "adopt": Margin(view.share, self.scale * view.resistivity, curious, view.adoption),
        }

    def update(self, curious, taken, view):
        return view.adoption + taken["adopt"], curious + taken["wonder"]


class NeedsTwo(NamedTuple):
    """A whole rule, which declares nothing. Two adopters must be heard."""

    count: Any = 2.0

    def init(self, scenario):
        return None

    def step(self, state, view):
        adopts = (view.share >= view.resistivity) & (view.exposure >= self.count)
        return jnp.where(adopts, 1, view.adoption), state


class NeedsTwoWithSmoothForm(NeedsTwo):
    def smooth(self):
        return ej.Sigmoid(0.05)
