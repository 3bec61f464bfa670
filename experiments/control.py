"""Feedback under a budget, and introductions: `python -m experiments.control [PART ...]`."""

import itertools
import os
import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import networkx as nx
import numpy as np
import pandas as pd

import epijax as ej
from experiments import optimal_feedback
from experiments.planning_cases import SETTINGS, STEPS, generated, of_200, populate, villages

RUNS = 24


class Late(NamedTuple):
    """Two steps before the end, pay off the non-adopters of the group that is behind."""

    budget: float

    def init(self, scenario):
        return None

    def step(self, state, view):
        groups = jnp.stack([view.scenario.members(one) for one in (*view.scenario.groups, "rest")])
        behind = groups[jnp.argmin(groups @ view.next_adoption / groups.sum(axis=1))]
        cost = jnp.where(behind & (view.next_adoption < 1), view.resistivity, 1e6)
        order = jnp.argsort(cost)
        fits = jnp.zeros(len(cost), bool).at[order].set(cost[order].cumsum() <= self.budget)
        return jnp.where(fits & (view.step == view.steps - 2), cost, 0), state


def korea():
    folder = Path(os.environ["EPIJAX_DATA"], "korean_family_planning")
    return ej.load_study(Path(__file__).with_name("korea.toml"), data=folder), folder


def cases():
    for setting in SETTINGS:
        for name, scenario, budget in itertools.islice(of_200(setting), 3):
            for noise, chance in itertools.product((0.05, 0.15), (0, 0.01)):
                rule = ej.Sampled(noise, spontaneous=chance)
                yield f"{name}, {setting}", noise, bool(chance), scenario, rule, budget, STEPS
    if os.environ.get("EPIJAX_DATA"):
        study, folder = korea()
        nodes = pd.read_csv(folder / "nodes.csv", dtype={"id": str}).set_index("id")
        with warnings.catch_warnings(action="ignore"):
            fit = ej.calibrate(
                study.scenario,
                nodes["adoption_time"],
                dynamics="threshold by share",
                start=1,
                communities=nodes["community"],
                levels=("steps", "communities"),
                placebos=0,
                progress=False,
            )
        for noise, part in itertools.product((0.05, 0.15), (0, 1)):
            rule = ej.Sampled(noise, spontaneous=part * fit.rule.spontaneous, shift=fit.rule.shift)
            yield "Korea", noise, bool(part), fit.scenario, rule, 20.0, fit.steps


def against_plans():
    rows = []
    for name, noise, unprompted, scenario, rule, budget, steps in cases():
        policies = {"plan": "plan", "mpc": "mpc", "late": Late(budget)}
        runs = ej.compare(
            scenario, policies, budget=budget, rule=rule, steps=steps, runs=RUNS, progress=False
        ).runs
        row = {"case": name, "noise": noise, "spontaneous": unprompted, "none": runs["none"].mean()}
        row |= runs.drop(columns="none").sub(runs["none"], axis=0).mean().to_dict()
        for rival in "plan", "late":
            lead = runs["mpc"] - runs[rival]
            row[f"errors over {rival}"] = lead.mean() / lead.sem()
        rows.append(row | {"ratio": row["mpc"] / row["plan"]})
        print(pd.DataFrame(rows[-1:]).round(3).to_string(header=len(rows) == 1), flush=True)
    print(pd.DataFrame(rows).describe().loc[["min", "50%", "max"]].round(3).to_string())


def against_the_optimum():
    for index in range(6):
        scenario, noise, budget, steps = optimal_feedback.case(index)
        rule = ej.Sampled(noise)
        best = optimal_feedback.optimum(scenario, noise, budget, steps)
        policy = ej.MPC(budget, objective="utilitarian", model=rule)
        found = optimal_feedback.value_of(policy, scenario, noise, steps)
        print(
            f"{scenario.people} people: {found:.4f} of {best:.4f}, or {found / best:.3f}",
            flush=True,
        )


def trained():
    (thresholds, budget), rule = SETTINGS["tight"], ej.Sampled(0.05)
    graphs = [generated(200, 10)[name] for name in ("preferential", "small world", "block")]
    seen = [populate(graph, thresholds, 20 + at) for at, graph in enumerate(graphs)]
    began = time.perf_counter()
    tuned = ej.tune(
        seen,
        "policy.params",
        policy=ej.NeuralPolicy(budget),
        objective=lambda scenario, run: -ej.metrics.worst_adoption(scenario, run),
        rule=rule,
        steps=STEPS,
        starts=1,
        runs=32,
        progress=False,
    )
    print(f"Trained in {time.perf_counter() - began:.0f} s. Gains on unseen graphs:")
    policies = {"lqr": "lqr", "untrained": ej.NeuralPolicy(budget), "trained": tuned.policy}
    for name, scenario, _ in itertools.islice(of_200("tight"), 3):
        options = {"budget": budget, "steps": STEPS, "runs": RUNS, "progress": False}
        table = ej.compare(scenario, policies | {"mpc": "mpc"}, **options).table
        print(name, table[["gain", "gain_error"]].T.round(3).to_string(), sep="\n", flush=True)


def introductions():
    ratios = []
    for index in range(8):
        graph = nx.connected_watts_strogatz_graph(16, 4, 0.3, seed=index)
        scenario = populate(graph, (0.2, 0.6), index)
        found = ej.choose_ties(scenario, 3, objective="utilitarian", steps=5, progress=False)
        best = optimal_feedback.best_ties(graph, scenario, 3, 5)
        ratios.append(found.gain / best if best else np.nan)
    print("Gain over the best of all choices:", np.round(ratios, 3))
    if os.environ.get("EPIJAX_DATA"):
        began = time.perf_counter()
        found = ej.choose_ties(korea()[0].scenario, 10, steps=STEPS, robust=True, progress=False)
        print(found.comparison.round(4).to_string(), f"{time.perf_counter() - began:.0f} s")


def decisions():
    ej.simulate(
        ej.datasets.electric_cars(), policy=ej.MPC(1.0, effort=0.01), steps=3
    )  # loads Numba
    for name, scenario, budget in [next(of_200("tight")), *villages()]:
        for policy in ej.MPC(0.0), ej.MPC(budget):  # the first only compiles
            run, seconds = None, []
            for _ in range(3):
                began = time.perf_counter()
                options = {"rule": ej.Sampled(0.05), "steps": 1, "until": STEPS, "resume": run}
                run = ej.simulate(scenario, policy=policy, **options)
                run.spend.block_until_ready()
                seconds.append(time.perf_counter() - began)
        print(f"{name}, {scenario.people:,} people: the first decisions take", np.round(seconds, 2))


PARTS = {
    "plans": against_plans,
    "optimum": against_the_optimum,
    "trained": trained,
    "ties": introductions,
    "decisions": decisions,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
