"""Whether `calibrate` recovers what was planted, and what it finds in three real surveys.

Run it from the project's folder as `python -m experiments.calibration [PART ...]`, with
EPIJAX_DATA set. The trials use real networks, and synthetic adoption.
"""

import argparse
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import epijax as ej

FOLDERS = {
    "korea": "korean_family_planning",
    "medical": "medical_innovation",
    "villages": "microfinance_villages",
}


def survey(name: str, **overrides: Any) -> tuple[ej.Scenario, pd.DataFrame]:
    """A study's scenario, and its people's rows by their labels."""
    folder = Path(os.environ["EPIJAX_DATA"], FOLDERS[name])
    study = Path(__file__).with_name(f"{name}.toml")
    scenario = ej.load_study(study, data=folder, overrides=overrides).scenario
    people = pd.read_csv(folder / "nodes.csv", dtype={"id": str}).set_index("id")
    return scenario, people.loc[list(scenario.labels)]


def village_curves(people: pd.DataFrame) -> pd.DataFrame:
    path = Path(os.environ["EPIJAX_DATA"], FOLDERS["villages"], "takeup_over_time.csv")
    curves = pd.read_csv(path).pivot(index="trimester", columns="community", values="takeup_rate")
    return curves[people["community"].unique()].dropna(how="all")


def synthetic_times(scenario: ej.Scenario, trial: int) -> np.ndarray:
    run = ej.simulate(scenario, rule=ej.Sampled(0.15, spontaneous=0.04, random_seed=trial), steps=9)
    return np.where(run.final_adoption, run.waiting, np.nan)


def summarise(fits: list[Any], planted: dict[str, float]) -> pd.DataFrame:
    """For each number, how its estimates and intervals stand to the planted value."""
    rows = pd.concat([fit.table for fit in fits]).reset_index()
    truth = rows["parameter"].str.partition("[")[0].map(planted)
    rows = rows.assign(planted=truth, width=rows["high"] - rows["low"])
    rows["covered"] = (rows["low"] <= truth) & (truth <= rows["high"])
    return rows.groupby("parameter", sort=False).agg(
        planted=("planted", "first"),
        median=("estimate", "median"),
        covered=("covered", "sum"),
        median_width=("width", "median"),
        widest=("width", "max"),
        identified=("status", lambda status: (status == "identified").sum()),
    )


def recovery(trials: int = 100) -> pd.DataFrame:
    """From adoption times on the Korean network, with a factor of 0.5."""
    scenario = survey("korea")[0].replace(resistivity=0.5)
    fits = [
        ej.calibrate(scenario, synthetic_times(scenario, trial), steps=9, progress=False)
        for trial in range(trials)
    ]
    print("Fairness rejected:", sum(fit.p_value < 0.05 for fit in fits), "of", trials)
    print(
        "In-group preference not ruled out:", sum("in-group" in str(fit.cautions) for fit in fits)
    )
    planted = {"bias.factor": 0.5, "threshold": 0.5, "noise": 0.15, "spontaneous": 0.04}
    return summarise(fits, planted)


def headline(trials: int = 40) -> str:
    """How often the bootstrap's interval covers the true effect on the group's adoption."""
    scenario, people = survey("korea")
    scenario, metric = scenario.replace(resistivity=0.5), "adoption[unschooled]"
    options = {"replicates": ej.Replicates(8192), "steps": 9, "metrics": metric, "progress": False}
    swept = ej.sweep(
        scenario, {"bias.factor": [1, 0.5]}, rule=ej.Sampled(0.15, spontaneous=0.04), **options
    )
    truth, covered = float(swept[metric].mean("replicate").diff("bias.factor")[0]), 0
    for trial in range(trials):
        times, labels = synthetic_times(scenario, trial), people["community"]
        fitted = ej.calibrate(scenario, times, steps=9, communities=labels, progress=False)
        row = fitted.effect_of_bias(metric, resamples=100, random_seed=trial, progress=False).iloc[
            0
        ]
        covered += row["low"] <= truth <= row["high"]
    return f"The effect is {truth:.4f}, and {covered} of {trials} intervals cover it."


def null(trials: int = 100) -> pd.Series:
    """Rejections of fairness when there is no bias, but one group is reluctant."""
    scenario = survey("korea")[0].fair()
    scenario = scenario.replace(resistivity=np.where(scenario.members("unschooled"), 0.7, 0.45))
    surveys = [synthetic_times(scenario, 1000 + trial) for trial in range(trials)]
    return pd.Series(
        {
            f"by_group={by_group}": sum(
                ej.calibrate(scenario, times, steps=9, by_group=by_group, progress=False).p_value
                < 0.05
                for times in surveys
            )
            for by_group in (True, False)
        },
        name=f"rejections in {trials}",
    )


def moments(trials: int = 20) -> pd.DataFrame:
    """From final status and curves on all 43 villages, each observed as long as it really was."""
    scenario, people = survey("villages", **{"people.where.min": 0})
    scenario, seen, fits = scenario.replace(resistivity=0.5), village_curves(people).notna(), []
    last = (seen.sum() - 1)[people["community"]].to_numpy()
    for trial in range(trials):
        rule = ej.Sampled(0.1, spontaneous=0.02, random_seed=trial)
        history = np.asarray(ej.simulate(scenario, rule=rule, steps=len(seen) - 1).adoption)
        curves = pd.DataFrame(history.T).groupby(people["community"].to_numpy()).mean().T
        observed = ej.TakeUp(history[last, np.arange(len(last))] == 1, curves=curves.where(seen))
        options = {"communities": people["community"], "random_seed": trial, "progress": False}
        fits.append(ej.calibrate(scenario, observed, **options))
    print("Converged:", sum(fit.converged for fit in fits), "of", trials)
    planted = {"bias.factor": 0.5, "threshold": 0.5, "noise": 0.1, "spontaneous": 0.02}
    return summarise(fits, planted)


def real() -> str:
    """Each survey in full, and then with every fifth community held out."""
    for name in FOLDERS:
        scenario, people = survey(name)
        options = {"communities": people["community"], "progress": False}
        if name == "villages":
            observed = ej.TakeUp(people["adopted"] == 1, curves=village_curves(people))
        else:
            observed, options["start"] = people["adoption_time"], 1
        fitted = ej.calibrate(scenario, observed, **options)
        effect = fitted.effect_of_bias(progress=False)
        held_out = people["community"].unique()[3::5]
        apart = ej.calibrate(scenario, observed, held_out=held_out, **options)
        print(f"\n{name}", fitted, effect, sep="\n")
        for table in fitted.take_up, apart.take_up.query("held_out"):
            print(table[(table["kind"] != "community") & (table["step"] == fitted.steps)])
    return ""


def main() -> None:
    parts = {part.__name__: part for part in (recovery, headline, null, moments, real)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    asked = parser.parse_args().parts
    if unknown := set(asked) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(parts)}")
    if not os.environ.get("EPIJAX_DATA"):
        parser.error("set EPIJAX_DATA to the folder of real networks")
    warnings.simplefilter("ignore")  # each fit holds its own cautions
    with pd.option_context("display.width", 140, "display.max_columns", None):
        for name in asked or parts:
            print(f"\n{name}: {parts[name].__doc__}")
            print(parts[name](), flush=True)


if __name__ == "__main__":
    main()
