"""Seeded runs on which published numbers and stored sweeps rest, and which no release may change.

`samples/v2/draws.npz` holds what each case gave in the second release, in both precisions.
`python -P tests/draws.py FILE` writes such a file with the epijax that is installed.
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np

import epijax as ej

PEOPLE = 34
STEPS = 5
PRECISIONS = "float32", "float64"
RISING = np.linspace(0, 1, PEOPLE)
CHANCES = {
    "shared chance": 0.05,
    "chance per person": 0.15 * RISING,
    "chance per step": np.array([[0.0], [0.2], [0.05]]),
    "chance per step and person": np.outer([0.3, 0.0, 0.1], RISING),
}
# Weak enough that the draws still decide who adopts.
GENTLE_LQR = {"input_weight": 20}


def club():
    resistivity = np.random.default_rng(1).uniform(0.25, 0.75, PEOPLE)
    groups = {"a": [0, 3, 9, 14, 20, 33], "b": [1, 3, 5, 24, 30]}
    graph = nx.karate_club_graph()
    return ej.Scenario.from_networkx(graph, seeds=[0, 33], resistivity=resistivity, groups=groups)


def with_fractional_seeds(scenario):
    return scenario.replace(seeds=np.maximum(0.8 * scenario.seeds, 0.2 * RISING))


def sampled(policy=None, random_seeds=(0, 1, 7, 2**31 - 1), **options):
    """Each person's wait and pay, in a run for each random seed."""
    scenario = club()
    rules = [ej.Sampled(0.15, **options, random_seed=seed) for seed in random_seeds]
    runs = [ej.simulate(scenario, policy=policy, rule=rule, steps=STEPS) for rule in rules]
    return np.array([[run.adoption.sum(axis=0), run.spend] for run in runs])


def smooth(kind, has_fractional_seeds=False, **options):
    """Each person's adoption at each step."""
    scenario = with_fractional_seeds(club()) if has_fractional_seeds else club()
    return ej.simulate(scenario, rule=kind(0.08, **options), steps=STEPS).adoption


def expected(policy=None, has_fractional_seeds=False, has_gradient=True, **options):
    """Each person's mean adoption; then the gradients in the resistivities and the bias factor."""
    scenario = with_fractional_seeds(club()) if has_fractional_seeds else club()
    rule = ej.Expected(0.1, **options, runs=64, random_seed=3)

    def mean_adoption(resistivity, factor):
        varied = scenario.replace(resistivity=resistivity, bias=ej.Bias(factor))
        final = ej.simulate(varied, policy=policy, rule=rule, steps=STEPS).final_adoption
        return final.mean(), final

    if not has_gradient:
        return mean_adoption(scenario.resistivity, 0.5)[1]
    gradients, final = jax.grad(mean_adoption, (0, 1), has_aux=True)(scenario.resistivity, 0.5)
    return jnp.hstack([final, *gradients])


def replicates(policy=None, rule=None, **drawn):
    """Three metrics of each replicate, at two factors."""
    metrics = ["adoption", "waiting_time", "cost"]
    result = ej.sweep(
        club(),
        {"bias.factor": [0.3, 1]},
        policy=policy,
        rule=rule,
        replicates=ej.Replicates(12, **drawn, random_seed=4),
        metrics=metrics,
        steps=STEPS,
        progress=False,
    )
    return np.array([result[name].transpose("bias.factor", "replicate") for name in metrics])


CASES = {
    **{
        f"Sampled, {law}": partial(sampled, law=law)
        for law in ("logistic", "normal", "uniform", "beta")
    },
    **{f"Sampled, {name}": partial(sampled, spontaneous=CHANCES[name]) for name in CHANCES},
    "Sampled, shift": partial(sampled, shift=0.4 * RISING - 0.2),
    "Sampled, JAX keys": lambda: sampled(random_seeds=[jax.random.key(5), jax.random.PRNGKey(6)]),
    "Sampled, LQR": lambda: sampled(ej.LQR(**GENTLE_LQR), spontaneous=0.02),
    **{
        f"{kind}, {name}": lambda kind=kind, options=options: smooth(getattr(ej, kind), **options)
        for kind in ("Sigmoid", "MessagePassing")
        for name, options in {
            "plain": {},
            "chance and shift": {"spontaneous": 0.05, "shift": 0.1},
            "chance per step": {"spontaneous": CHANCES["chance per step and person"]},
            "fractional seeds": {"has_fractional_seeds": True},
            "fractional seeds and chance": {"has_fractional_seeds": True, "spontaneous": 0.05},
        }.items()
    },
    **{f"Expected, {law}": partial(expected, law=law) for law in ("logistic", "normal", "uniform")},
    "Expected, chance and shift": partial(expected, spontaneous=0.05, shift=0.1),
    "Expected, chance per step": partial(expected, spontaneous=CHANCES["chance per step"]),
    "Expected, fractional seeds": partial(expected, has_fractional_seeds=True),
    "Expected, LQR": lambda: expected(ej.LQR(**GENTLE_LQR)),
    # Its gradient is the score function's, which is unbiased under any baseline.
    "Expected, Budgeted": lambda: expected(ej.Budgeted(ej.LQR(), 1.0), has_gradient=False),
    "Replicates, noise and seeds": partial(replicates, noise=0.1, seeds=3),
    "Replicates, resistivity": lambda: replicates(ej.LQR(**GENTLE_LQR), resistivity=(0.1, 0.6)),
    "Replicates, Sampled": lambda: replicates(rule=ej.Sampled(0.1, spontaneous=0.02)),
    "Replicates, Sampled and LQR": lambda: replicates(
        ej.LQR(**GENTLE_LQR), ej.Sampled(0.1, law="normal"), noise=0.05
    ),
}


if __name__ == "__main__":
    arrays = {}
    for precision in PRECISIONS:
        with jax.enable_x64(precision == "float64"):
            arrays |= {f"{name}, {precision}": np.asarray(case()) for name, case in CASES.items()}
    np.savez_compressed(sys.argv[1], **arrays)
