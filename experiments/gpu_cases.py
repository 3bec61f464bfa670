"""The sweeps that the two checks of the GPU path take. All people are synthetic."""

from typing import Any

import numpy as np

import epijax as ej
from epijax.dynamics import Awareness, Cascade, GivingUp, Hazard, Rival, Threshold

STEPS = 10
MECHANISMS = {
    "count": Threshold("count"),
    "Hazard": Hazard(-4.0, 4.0),
    "Cascade": Cascade(0.15),
    "Awareness": Awareness(0.4, 0.1, 0.3),
    "GivingUp": GivingUp(Threshold(), chance=0.05),
    "Rival": Rival(Threshold(), seeds=[1, 2, 3]),
}


def random_people(people: int, hub: bool = True) -> ej.Scenario:
    """Each hears ten others, and perhaps the first hears a tenth of all."""
    generator = np.random.default_rng(0)
    tenth = (people - 1) // 10
    # A listener's k-th speaker lies in the k-th tenth of the others, so that no tie repeats.
    speakers = generator.integers(tenth, size=(people, 10), dtype=np.int32)
    speakers += 1 + np.arange(10, dtype=np.int32) * tenth
    speakers += np.arange(people, dtype=np.int32)[:, None]
    speakers = speakers.ravel() % people
    listeners = np.repeat(np.arange(people, dtype=np.int32), 10)
    if hub:
        speakers = np.r_[1 : tenth + 1, speakers[10:]]
        listeners = np.r_[[0] * tenth, listeners[10:]]
    return ej.Scenario.from_edges(
        speakers,
        listeners,
        people=people,
        seeds=generator.random(people) < 0.05,
        resistivity=generator.uniform(0.15, 0.75, people),
        groups={"doubted": generator.random(people) < 0.3},
    )


def spread_factors(count: int) -> np.ndarray:
    """In (0.1, 1), by steps of the golden ratio."""
    return 0.1 + 0.9 * (np.arange(1, count + 1) * (5**0.5 - 1) / 2 % 1)


def sweeps(count: int, gradient_points: int) -> dict[str, dict[str, Any]]:
    """The arguments of `sweep`, by name. Smaller counts give the first scenarios of larger ones."""
    factors = {"bias.factor": spread_factors(count)}
    few_factors = {"bias.factor": spread_factors(gradient_points)}
    replicates = ej.Replicates(count)
    cases: dict[str, dict[str, Any]] = {
        "exact": {"replicates": ej.Replicates(count, resistivity=(0, 0.8), seeds=50)},
        "LQR": {"grid": factors, "policy": ej.LQR()},
        "Sampled": {"rule": ej.Sampled(spontaneous=0.01), "replicates": replicates},
        "MessagePassing": {"grid": factors, "rule": ej.MessagePassing()},
        "Sigmoid, with gradients": {
            "grid": {"bias.factor": spread_factors(min(count, 2048))},  # as each is large
            "policy": ej.LQR(),
            "rule": ej.Sigmoid(),
            "gradients": ["bias.factor", "resistivity"],
        },
        "LQR, with gradients": {
            "grid": few_factors,
            "policy": ej.LQR(),
            "gradients": ["bias.factor", "resistivity"],
        },
        "replicates, with gradients": {
            "rule": ej.Sampled(),
            "replicates": ej.Replicates(min(count, 1024)),
            "gradients": ["bias.factor", "resistivity"],
        },
    }
    for name, dynamics in MECHANISMS.items():
        rule = ej.Sampled(dynamics=dynamics)
        cases[name] = {"rule": rule, "replicates": replicates}
        cases[f"{name}, with gradients"] = {
            "grid": few_factors,
            "rule": rule,
            "gradients": ["bias.factor", "reliability"],
        }
    shared = {"grid": {}, "steps": STEPS, "metrics": ["cost", "adoption"]}
    return {name: shared | case for name, case in cases.items()}
