"""The real surveys, and synthetic adoption on their networks."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import epijax as ej

FOLDERS = {
    "korea": "korean_family_planning",
    "medical": "medical_innovation",
    "villages": "microfinance_villages",
    "villages_awareness": "microfinance_villages",
}
STEPS = 12
_TIME = np.linspace(-1, 1, STEPS)
# In log odds: rising, falling and bursty.
TRENDS = 1.5 * _TIME, -1.5 * _TIME, np.where(np.isin(np.arange(STEPS), (3, 4, 8)), 1.5, -0.5)


def survey(name: str, **overrides: Any) -> tuple[ej.Scenario, pd.DataFrame]:
    """A study's scenario, and its people's rows by their labels."""
    folder = Path(os.environ["EPIJAX_DATA"], FOLDERS[name])
    study = Path(__file__).with_name(f"{name}.toml")
    scenario = ej.load_study(study, data=folder, overrides=overrides).scenario
    people = pd.read_csv(folder / "nodes.csv", dtype={"id": str}).set_index("id")
    return scenario, people.loc[list(scenario.labels)]


@cache
def brazil() -> tuple[ej.Scenario, np.ndarray, np.ndarray]:
    """The farmers, each one's village, and their steps of adoption, which are NaN for never."""
    folder = Path(os.environ["EPIJAX_DATA"], "brazilian_farmers")
    scenario = ej.load_study(Path(__file__).with_name("brazil.toml"), data=folder).scenario
    farmers = pd.read_csv(folder / "survey.csv")
    times = (farmers["toa"] - 1).where(farmers["toa"] < 20)
    return scenario, farmers["village"].factorize()[0], times.to_numpy()


def village_curves(people: pd.DataFrame) -> pd.DataFrame:
    path = Path(os.environ["EPIJAX_DATA"], FOLDERS["villages"], "takeup_over_time.csv")
    curves = pd.read_csv(path).pivot(index="trimester", columns="community", values="takeup_rate")
    return curves[people["community"].unique()].dropna(how="all")


def chances(
    scenario: ej.Scenario, community: np.ndarray, trial: int, confounders: str
) -> np.ndarray:
    """(steps, people) around 0.03, with whichever of trend, communities and homophily are named."""
    generator, odds = np.random.default_rng(trial), np.full((STEPS, scenario.people), logit(0.03))
    levels, trait = (
        generator.normal(0, 0.8, community.max() + 1),
        generator.normal(size=scenario.people),
    )
    if "trend" in confounders:
        odds += TRENDS[trial % len(TRENDS)][:, None]
    if "communities" in confounders:
        odds += levels[community]
    if "homophily" in confounders:
        for _ in range(2):  # each takes after those whom they hear
            trait = (trait + 2 * np.asarray(scenario.fair().share(trait))) / 3
        odds += 0.8 * trait / trait.std()
    return expit(odds)


def adoption_times(
    scenario: ej.Scenario, spontaneous: Any, trial: int, *, has_influence: bool = True
) -> np.ndarray:
    rule = ej.Sampled(
        0.15, spontaneous=spontaneous, shift=100 * (not has_influence), random_seed=trial
    )
    return times_under(scenario, rule, STEPS)


def times_under(scenario: ej.Scenario, rule: ej.Sampled, steps: int) -> np.ndarray:
    run = ej.simulate(scenario, rule=rule, steps=steps)
    return np.where(run.final_adoption, run.waiting, np.nan)
