"""Mechanisms of spreading, and the protocol for writing your own.

A dynamics says who faces which decision, and what follows from it. It knows no noise and no
relaxation: `Exact`, `Sampled` and `Sigmoid` make the decisions, and each takes `dynamics=`.
"""

from epijax.dynamics.awareness import Awareness
from epijax.dynamics.cascade import Cascade
from epijax.dynamics.giving_up import GivingUp
from epijax.dynamics.hazard import Hazard
from epijax.dynamics.protocol import Chance, CumulativeChance, Dynamics, DynamicsView, Margin
from epijax.dynamics.rival import Rival
from epijax.dynamics.threshold import Threshold

__all__ = [
    "Awareness",
    "Cascade",
    "Chance",
    "CumulativeChance",
    "Dynamics",
    "DynamicsView",
    "GivingUp",
    "Hazard",
    "Margin",
    "Rival",
    "Threshold",
]
