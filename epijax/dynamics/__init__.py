"""Mechanisms of spreading, and the protocol for writing your own.

A dynamics says who faces which decision, and what follows from it. It knows no noise and no
relaxation: `Exact`, `Sampled` and `Sigmoid` make the decisions, and each takes `dynamics=`.
"""

from epijax.dynamics.protocol import Chance, Dynamics, DynamicsView, Margin
from epijax.dynamics.threshold import Threshold

__all__ = ["Chance", "Dynamics", "DynamicsView", "Margin", "Threshold"]
