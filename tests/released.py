"""Seeded programs that use only public names, and what the releases made of them.

Each folder `samples/vN` holds, for release N:

    objects.pickle.gz   each program's result, pickled
    numbers.pickle.gz   its public attributes as that release read them, without any epijax class
    half_done           the store of the release's sweep in `SWEEPS`, after `--shard 1/2`
    other_half.nc       the missing part

At a release, `python -P tests/released.py vN` writes them with the epijax that is installed.
"""

import dataclasses
import gzip
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import jax
import networkx as nx
import numpy as np
import pandas as pd

import epijax as ej
from epijax.dynamics import Awareness, Cascade, GivingUp, Hazard, Rival, Threshold

SAMPLES = Path(__file__).parent / "samples"
SURVEY = SAMPLES / "v1/calibration"
OBJECTS = SAMPLES / "v1/objects.pickle.gz"
SWEEPS = {
    "v1": [
        *("sweep", SURVEY / "study.toml", "--vary", "bias.factor=0.2:1:33"),
        *("--fitted", SURVEY / "calibration.json", "--replicates", "256"),
        *("--noise", "0.1", "--draw-seeds", "5"),
    ],
    "v2": [
        *("sweep", SURVEY / "study.toml", "--vary", "bias.factor=0.2:1:33"),
        *("--fitted", SAMPLES / "v2/calibration.json", "--replicates", "256"),
    ],
    "v3": [
        *("sweep", SURVEY / "study.toml", "--vary", "bias.factor=0.2:1:33"),
        *("--fitted", SAMPLES / "v3/hazard.json", "--replicates", "256"),
    ],
}
WEIGHTS = ["policy.input_weight[a]", "policy.input_weight[rest]"]
SHORT = {"steps": 6, "progress": False}
QUICK = {"effort": 0.02, **SHORT}


def club():
    resistivity = np.random.default_rng(0).uniform(0.2, 0.8, 34)
    groups = {"a": [0, 3, 9, 14, 20, 33], "b": [1, 3, 5, 24, 30]}
    graph = nx.karate_club_graph()
    return ej.Scenario.from_networkx(graph, seeds=[0, 33], resistivity=resistivity, groups=groups)


def noisy():
    return ej.Sampled(0.08, spontaneous=0.02, shift=0.05, random_seed=3)


def study():
    return ej.load_study(SURVEY / "study.toml")


def fitted():
    return ej.load_calibration(SURVEY / "calibration.json", study().scenario)


def fitted_with_levels():
    """Its file holds its refits."""
    return ej.load_calibration(SAMPLES / "v2/calibration.json", study().scenario)


def effort_audit():
    generator = np.random.default_rng(0)
    history, scores = generator.normal(size=(60, 4)).cumsum(axis=1), generator.random(60)
    options = {"unit": 1, "aggregate_unit": 4, "permutations": 20, "bootstrap": 20, "bins": 2}
    return ej.audits.effort(history, scores, ["x", "y"] * 30, inertia=1, **options)


def decisions():
    generator = np.random.default_rng(0)
    group, skill = generator.random(400) < 0.5, generator.normal(size=400)
    decision = generator.logistic(size=400) < skill - group
    outcome = decision & (generator.random(400) < 0.8)
    features = pd.DataFrame({"skill": skill, "town": generator.choice(["p", "q"], 400)})
    return features, group, decision, outcome


def drawn_sweep(rule=None, **drawn):
    replicates = ej.Replicates(8, **drawn, random_seed=4)
    return ej.sweep(club(), {"bias.factor": [0.3, 1]}, rule=rule, replicates=replicates, **SHORT)


def derivatives(**options):
    wrt = ["bias.factor", "resistivity"]
    return ej.sensitivity(club(), "adoption", wrt, method="sampled", runs=2048, **options, **SHORT)


def policies():
    return {
        "Budgeted": ej.Budgeted(ej.LQR(), 1.0, price=2.0, person_cap=0.3),
        "NeuralPolicy": ej.NeuralPolicy(1.0, hidden=4, random_seed=1),
        "MPC": ej.MPC(0.5, model=noisy(), effort=0.02),
    }


def rules():
    return {
        "Expected": ej.Expected(noisy(), runs=32, random_seed=2),
        "beta law": ej.Sampled(0.1, law="beta", random_seed=5),
        "chance per step": ej.Sampled(0.05, spontaneous=[[0.0], [0.2], [0.05]], random_seed=6),
    }


def runs_of_mechanisms():
    mechanisms = {
        "count": Threshold(exposure="count"),
        "hazard": Hazard(level=-3.0, slope=4.0),
        "cascade": Cascade(0.4),
        "awareness": Awareness(by_adopters=0.35, by_others=0.05, join=0.3),
        "giving up": GivingUp(Threshold(), chance=0.1),
        "rival": Rival(Cascade(0.4), seeds=[5, 24]),
    }
    return {
        name: ej.simulate(club(), rule=ej.Sampled(dynamics=dynamics, random_seed=7), steps=6)
        for name, dynamics in mechanisms.items()
    }


def description():
    return ej.describe(study().scenario, pd.read_csv(SURVEY / "nodes.csv")["year"].to_numpy())


def comparison(runs=256):
    return ej.compare(club(), budget=0.5, rule=noisy(), runs=runs, **QUICK)


def run_under(policy, **options):
    return ej.simulate(club(), policy=policy, rule=noisy(), **{"steps": 6} | options)


FIRST_PROGRAMS = {
    "scenario": club,
    "study": study,
    "parts": lambda: [
        *(ej.LQR(input_weight=2), ej.Schedule(np.full((2, 34), 0.1))),
        *(ej.Exact(), ej.Sigmoid(0.1), ej.MessagePassing(0.1), noisy()),
    ],
    "arguments": lambda: [
        *(ej.Replicates(4, noise=0.1), ej.Paired({"bias.factor": [0.3, 0.6]})),
        *(ej.Uncertainty(noisy(), tail=0.5), ej.TakeUp([0, 33])),
    ],
    "run": lambda: ej.simulate(club(), policy=ej.LQR(), rule=noisy(), steps=6),
    "effect": lambda: ej.effect_of_bias(club(), policy=ej.LQR(), shuffles=20, **SHORT),
    "noisy sweep": lambda: drawn_sweep(noise=0.1, seeds=3),
    "uniform sweep": lambda: drawn_sweep(resistivity=(0.1, 0.6)),
    "sampled sweep": lambda: drawn_sweep(noisy()),
    "sensitivity": derivatives,
    "sampled sensitivity": lambda: derivatives(rule=noisy(), policy=ej.LQR()),
    "attribution": lambda: ej.attribute(club(), "cost", policy=ej.LQR(), **SHORT),
    "indices": lambda: ej.global_sensitivity(
        club(), "adoption", {"resistivity": (0.1, 0.6), "bias.factor": (0.2, 1)}, samples=64
    ),
    "tipping": lambda: ej.tipping_points(club(), "bias.factor", (0.1, 2), **SHORT),
    "tuned": lambda: ej.tune(
        club(), WEIGHTS, objective="fair", policy=ej.LQR(), iterations=10, **SHORT
    ),
    "plan": lambda: ej.plan(club(), budget=0.5, **QUICK),
    "robust plan": lambda: ej.plan(
        club(), budget=0.5, robust=ej.Uncertainty(factor=(0.3, 0.8)), method="search", **QUICK
    ),
    "sampled plan": lambda: ej.plan(club(), budget=0.5, robust=noisy(), method="search", **QUICK),
    "offers": lambda: ej.flat_offers(club(), budget=2, **SHORT),
    "trade-off": lambda: ej.trade_off(club(), [0.5], objectives=["maximin"], **QUICK),
    "calibration": fitted,
    "fitted effect": lambda: fitted().effect_of_bias(resamples=0, progress=False),
    "effort audit": effort_audit,
    "disparities audit": lambda: ej.audits.disparities(*decisions(), starts=4, iterations=100),
}
PROGRAMS = FIRST_PROGRAMS | {
    "policies": policies,
    "rules": rules,
    "runs under rules": lambda: {
        name: ej.simulate(club(), policy=ej.LQR(input_weight=20), rule=rule, steps=6)
        for name, rule in rules().items()
    },
    "run under Budgeted": lambda: run_under(policies()["Budgeted"]),
    "run under NeuralPolicy": lambda: run_under(policies()["NeuralPolicy"]),
    "run under MPC": lambda: run_under(policies()["MPC"]),
    "start under LQR": lambda: run_under(ej.LQR(input_weight=20), steps=2, until=6),
    "start under Budgeted": lambda: run_under(policies()["Budgeted"], steps=2, until=6),
    "comparison": comparison,
    "round": lambda: ej.next_round(club(), policies()["MPC"], step=0, steps=6),
    "introductions": lambda: ej.choose_ties(club(), 2, **QUICK),
    "persuasion": lambda: ej.persuaders(club(), ej.simulate(club(), steps=6)),
    "sensitivities": lambda: ej.sensitivity(
        club(), ["adoption", "adoption[b]"], "bias.factor", rule=noisy(), runs=1024, **SHORT
    ),
    "calibration with levels": fitted_with_levels,
    "sweep of a fit": lambda: ej.sweep(
        fitted_with_levels(), {"resistivity": [0.3, 0.6]}, runs=4, **SHORT
    ),
    "uncertainty of a fit": lambda: ej.Uncertainty(fitted_with_levels()),
    "plan for a fit": lambda: ej.plan(
        fitted_with_levels().scenario, budget=2, robust=fitted_with_levels(), **QUICK
    ),
    "power": lambda: ej.power(fitted(), 0.3, sizes=[4], trials=4, progress=False),
    "runs of mechanisms": runs_of_mechanisms,
    "description": description,
    "fit of a hazard": lambda: ej.load_calibration(SAMPLES / "v3/hazard.json", study().scenario),
    "front": lambda: ej.pareto_front(club(), WEIGHTS, policy=ej.LQR(), iterations=4, **SHORT),
}

# Reachable, as JAX or the package needs them, but promised to nobody. A fit's `draws` would refit.
NOT_PROMISED = {
    *("channels", "counted", "draws", "entropy", "in_tail", "is_local", "membership"),
    *("needs_whole_adoption", "network", "plans_ahead", "policy_state", "refits", "remedy"),
    *("rule_state", "settles"),
}


def numbers_of(value):
    """A result without epijax's classes: each becomes its name and its public attributes."""
    if isinstance(value, jax.Array):
        return np.asarray(value)
    if isinstance(value, dict):
        return {key: numbers_of(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [numbers_of(item) for item in value]
    if not type(value).__module__.startswith("epijax"):
        return value
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    names = {*(field.name for field in fields), *dir(type(value))} - NOT_PROMISED
    public = {name: getattr(value, name) for name in sorted(names) if not name.startswith("_")}
    attributes = {name: item for name, item in public.items() if not is_method(item)}
    return SimpleNamespace(kind=type(value).__name__, attributes=numbers_of(attributes))


def is_method(attribute):
    return callable(attribute) and not dataclasses.is_dataclass(attribute)


def read(release, name):
    return pickle.loads(gzip.decompress((SAMPLES / release / f"{name}.pickle.gz").read_bytes()))


def write(release, name, content):
    (SAMPLES / release).mkdir(exist_ok=True)
    packed = gzip.compress(pickle.dumps(content), mtime=0)
    (SAMPLES / release / f"{name}.pickle.gz").write_bytes(packed)


def write_results(release):
    results = {name: program() for name, program in PROGRAMS.items()}
    # The numbers come first, so that the pickles also hold whatever reading a result caches.
    write(release, "numbers", numbers_of(results))
    write(release, "objects", {name: pickle.dumps(result) for name, result in results.items()})


def write_half_of_a_sweep(release):
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch) / "store"
        command = [sys.executable, "-P", "-m", "epijax", *SWEEPS[release], "--out", store]
        subprocess.run([*command, "--shard", "1/2"], check=True)
        shutil.copytree(store, SAMPLES / release / "half_done")
        subprocess.run(command, check=True)
        shutil.copy(store / "parts/1.nc", SAMPLES / release / "other_half.nc")


if __name__ == "__main__":
    SURVEY = SURVEY.relative_to(
        Path.cwd()
    )  # or the pickled study would name this machine's folders
    write_results(sys.argv[1])
    write_half_of_a_sweep(sys.argv[1])
