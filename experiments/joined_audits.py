"""Both audits joined to the diffusion model, on synthetic people.

1. Audit the LQR controller's payments by effort, given each person's income history.
2. Tune the controller with that score as a penalty.
3. Learn the correction to an officer's choice of whom to subsidise, and simulate the result.
"""

import argparse
import itertools
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, logit

import epijax as ej

STEPS = 10
SUBSIDY = 0.35
# A subsidy shows at step 2, and from step 3 on it reaches people who were not chosen.
HORIZONS = 2, 3, STEPS
SCALING_ROUNDS = 30
# Invented, like everything else here. Incomes are in thousands.
EFFORT = {"inertia": {"doubted": 1.0, "other": 0.7}, "unit": 2, "aggregate_unit": 200}


class Population(NamedTuple):
    scenario: ej.Scenario
    history: np.ndarray  # (people, 6) yearly incomes
    doubted: np.ndarray
    features: pd.DataFrame  # what the officer knows

    @property
    def groups(self) -> np.ndarray:
        return np.where(self.doubted, "doubted", "other")


def population(people: int, random_seed: int) -> Population:
    """Four in ten are doubted and earn less. Everyone befriends three, mostly of their own kind."""
    generator = np.random.default_rng(random_seed)
    doubted = generator.permutation(people) < 0.4 * people
    start = np.where(doubted, 30, 36) * generator.lognormal(0, 0.25, people)
    growth = generator.normal(0.01, 0.05, (people, 1)) + generator.normal(0, 0.03, (people, 6))
    history = start[:, None] * np.exp(growth.cumsum(axis=1))

    askers = np.repeat(np.arange(people), 3)
    wants_doubted = doubted[askers] ^ (generator.random(len(askers)) < 0.2)
    friends = np.where(
        wants_doubted,
        *(generator.choice(np.flatnonzero(kind), len(askers)) for kind in (doubted, ~doubted)),
    )
    ties = np.unique(np.sort([askers, friends], axis=0)[:, askers != friends], axis=1)
    income = history[:, -1]
    resistivity = 0.62 - 0.25 * np.log(income / 35) + generator.normal(0, 0.15, people)
    scenario = ej.Scenario.from_edges(
        *ties,
        people=people,
        directed=False,
        seeds=generator.random(people) < 0.05,
        resistivity=resistivity.clip(0.05, 0.95),
        groups={"doubted": doubted},
    )
    contacts = np.bincount(ties.ravel(), minlength=people)
    return Population(
        scenario, history, doubted, pd.DataFrame({"income": income, "contacts": contacts})
    )


def audit_payments(people: Population, runs: dict[str, ej.Run], **options):
    """A total payment is a score in [0, 1]: it never exceeds the resistivity that it removes."""
    payments = {name: run.spend for name, run in runs.items()}
    return ej.audits.effort(
        people.history, payments, people.groups, **EFFORT, progress=False, **options
    )


def tune_with_penalty(people: Population, penalty: float, iterations: int) -> ej.LQR:
    """Minimise cost + waiting + penalty * unfairness, each relative to the untuned controller."""
    scenario = people.scenario
    policy = ej.LQR(input_weight=np.ones(scenario.people))
    untuned = ej.simulate(scenario, policy=policy, steps=STEPS)
    audit = audit_payments(people, {"untuned": untuned}, checks=False)

    def terms(scenario, run):
        metrics = ej.metrics.cost(scenario, run), ej.metrics.waiting_time(scenario, run)
        return jnp.array([*metrics, audit.loss(run.spend) if penalty else 1])

    weights = jnp.array([1, 1, penalty]) / terms(scenario, untuned)
    return ej.tune(
        scenario,
        "policy.input_weight",
        policy=policy,
        objective=lambda scenario, run: weights @ terms(scenario, run),
        steps=STEPS,
        starts=1,
        iterations=iterations,
        progress=False,
    ).policy


def compare_controllers(people: Population, penalties: list[float], iterations: int, **options):
    """The audit of every controller's payments, and what each achieves, on the exact model."""
    policies = {"untuned": ej.LQR()} | {
        f"penalty {penalty:g}": tune_with_penalty(people, penalty, iterations)
        for penalty in penalties
    }
    runs = {
        name: ej.simulate(people.scenario, policy=policy, steps=STEPS)
        for name, policy in policies.items()
    }
    metrics = ej.metrics.cost, ej.metrics.waiting_time, ej.metrics.adoption
    outcomes = {
        metric.__name__: [float(metric(people.scenario, run)) for run in runs.values()]
        for metric in metrics
    }
    return audit_payments(people, runs, **options), pd.DataFrame(outcomes, list(runs))


def officer(people: Population) -> np.ndarray:
    """The chance of a subsidy. The officer favours the poor and well connected, not the doubted."""
    income, contacts = people.features["income"], people.features["contacts"]
    return expit(-0.03 * (income - 35) + 0.2 * (contacts - 6) - 1.2 * people.doubted).to_numpy()


@partial(jax.jit, static_argnames="steps")
def adopters(scenario: ej.Scenario, choices: jax.Array, steps: int) -> jax.Array:
    """(rounds, people) who adopts when the chosen get the subsidy at step 0."""

    def one_round(chosen):
        policy = ej.Schedule(SUBSIDY * chosen[None])
        return ej.simulate(scenario, policy=policy, steps=steps).final_adoption

    return jax.lax.map(one_round, choices)


class Programme:
    """An officer subsidises some of these people, and adoption is counted after `steps`."""

    def __init__(self, people: Population, steps: int, rounds: int, random_seed: int) -> None:
        self.people, self.steps, self.random_seed = people, steps, random_seed
        self.usual = officer(people)
        # Learning, scaling and checking each have their own luck.
        generator, size = np.random.default_rng([random_seed, 1]), len(self.usual)
        self.learning, self.scaling, self.checking = (
            generator.random((count, size)) for count in (1, SCALING_ROUNDS, rounds)
        )
        self.chosen = self.learning[0] < self.usual

    def learn(self, **options):
        """The correction, from one round: whom the officer chose, and who then adopted."""
        (adopted,) = np.asarray(adopters(self.people.scenario, self.chosen[None], self.steps))
        return ej.audits.disparities(
            self.people.features,
            self.people.groups,
            self.chosen,
            adopted,
            group_one="doubted",
            random_seed=self.random_seed,
            progress=False,
            **options,
        )

    def gaps(self, chance: np.ndarray, luck: np.ndarray) -> np.ndarray:
        """(rounds,) adoption among the doubted minus that among the others."""
        adopted = np.asarray(adopters(self.people.scenario, luck < chance, self.steps), float)
        doubted = self.people.doubted
        return adopted[:, doubted].mean(axis=1) - adopted[:, ~doubted].mean(axis=1)

    def dose(self, fit) -> float:
        """The part of the correction, at most all, at which the simulated gap changes sign."""

        def gap(part: float) -> float:
            chance = scaled(fit, part)(self.people.features, self.people.groups)
            return self.gaps(chance, self.scaling).mean()

        return brentq(gap, 0, 1, xtol=0.005) if gap(0) * gap(1) < 0 else 1.0

    def check(self, fit) -> pd.DataFrame:
        """Each choice's predicted gap, beside its mean over fresh rounds that all choices share."""
        known, dose = (self.people.features, self.people.groups), self.dose(fit)
        rule = scaled(fit, dose)
        predicted = fit.evaluate(*known, self.chosen, rules={"scaled": rule})["gap"]
        arms = {
            "officer": (0, self.usual, predicted["observed"]),
            "corrected": (1, fit.desired(*known), predicted["desired"]),
            "scaled": (dose, rule(*known), predicted["scaled"]),
        }
        before, rows = self.gaps(self.usual, self.checking), {}
        for name, (part, chance, prediction) in arms.items():
            after = self.gaps(chance, self.checking)
            narrowing = pd.Series(np.abs(before) - np.abs(after))
            rows[name] = {
                "dose": part,
                "subsidised": chance.mean(),
                "predicted": prediction,
                "simulated": after.mean(),
                "narrowing": narrowing.mean(),
                "standard_error": narrowing.sem(),
            }
        return pd.DataFrame(rows).T


def scaled(fit, part: float):
    """The decision with a part of the learned shift in log-odds."""
    return lambda *known: expit(logit(fit.observed(*known)) + part * fit.shift(*known))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200, help="paired rounds of each choice")
    parser.add_argument("--populations", type=int, default=5, help="how often to repeat part 3")
    options = parser.parse_args()

    def show(title: str, table: pd.DataFrame) -> None:
        print(f"\n{title}\n{table.round(5).to_string()}", flush=True)

    audit, outcomes = compare_controllers(population(1000, 0), [0, 0.25, 1], iterations=150)
    print(audit)
    show("On the exact model", outcomes.join(audit.table["score_spread"]))
    show("Paired differences", audit.differences)
    show("Under other inertia", audit.variants[["individual_fairness", "parity", "coverage"]])

    checks = {}
    for seed, steps in itertools.product(range(options.populations), HORIZONS):
        programme = Programme(population(6000, seed), steps, options.rounds, seed)
        fit = programme.learn()
        print(f"\nPopulation {seed}, {steps} steps", fit.description, *fit.cautions, sep="\n")
        checks[steps, seed] = programme.check(fit)
    table = pd.concat(checks, names=["steps", "population", "choice"])
    show("The gap in adoption, doubted minus other", table.sort_index())


if __name__ == "__main__":
    main()
