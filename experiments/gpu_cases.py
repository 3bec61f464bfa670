"""The sweeps that the two checks of the GPU path take. All people are synthetic."""

from typing import Any

import numpy as np

import epijax as ej

STEPS = 10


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


def sweeps(count: int) -> dict[str, dict[str, Any]]:
    """The arguments of `sweep` for so many scenarios, by name."""
    factors = {"bias.factor": np.linspace(0.1, 1, count)}
    cases: dict[str, dict[str, Any]] = {
        "exact": {"grid": {}, "replicates": ej.Replicates(count, resistivity=(0, 0.8), seeds=50)},
        "Sampled": {
            "grid": {},
            "rule": ej.Sampled(spontaneous=0.01),
            "replicates": ej.Replicates(count),
        },
        "LQR": {"grid": factors, "policy": ej.LQR()},
        "Sigmoid with gradients": {
            "grid": {"bias.factor": np.linspace(0.1, 1, min(count, 2048))},  # as each is large
            "policy": ej.LQR(),
            "rule": ej.Sigmoid(),
            "gradients": ["bias.factor", "resistivity"],
        },
    }
    return {
        name: {"steps": STEPS, "metrics": ["cost", "adoption"]} | case
        for name, case in cases.items()
    }
