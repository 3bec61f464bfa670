"""Cases I to V over ten splits: the learned correction against LFR.

Run it from the project's folder as `python -m experiments.disparities [sampled german_credit
adult]`. The last two need EPIJAX_DATA. Their features, groups and decisions are real; every
outcome is synthetic.
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import epijax as ej

ALPHA = 0.6
CASES = {"I": 1, "II": -0.5, "III": -1, "IV": -1.5, "V": 0}  # beta, in units of alpha * g
MEASURES = ["disparity", "accuracy", "consistency"]


class People(NamedTuple):
    features: pd.DataFrame
    group: pd.Series
    decision: pd.Series

    def take(self, rows: np.ndarray) -> "People":
        return People(*(part.iloc[rows] for part in self))


def sampled(generator: np.random.Generator, people: int = 4000) -> People:
    features = pd.DataFrame(generator.normal(size=(people, 3)), columns=["x1", "x2", "x3"])
    group = pd.Series(generator.random(people) < 0.5, name="s").astype(int)
    chance = expit(-0.5 + features["x1"] - 0.5 * features["x2"] + group)
    return People(features, group, (generator.random(people) < chance).rename("h"))


def real(name: str) -> People:
    """Men are group 1. Columns that name the sex, or describe the survey, are left out."""
    file, decision, unused = {
        "german_credit": ("german_credit.csv", "good_credit", ["personal_status_sex"]),
        "adult": ("adult.csv.gz", "income_over_50k", ["fnlwgt", "split"]),
    }[name]
    table = pd.read_csv(Path(os.environ["EPIJAX_DATA"], name, file))
    features = table.drop(columns=["sex", decision, *unused])
    # Declared categories give every split the same columns, so nothing compiles again.
    texts = dict.fromkeys(features.select_dtypes(exclude="number"), "category")
    group = (table["sex"].str.lower() == "male").astype(int).rename("male")
    return People(features.astype(texts), group, table[decision])


def true_outcome(people: People, case: str):
    """Y = 0.2 + alpha * h + beta * (s - 0.5)."""
    rates = people.decision.groupby(people.group).mean()
    beta = CASES[case] * ALPHA * (rates[1] - rates[0])
    if abs(beta) / 2 > 0.2:
        raise ValueError(f"Case {case} gives probabilities outside [0, 1].")
    return lambda _features, group, decision: 0.2 + ALPHA * decision + beta * (group - 0.5)


def one_split(people: People, generator: np.random.Generator, seed: int) -> Iterator[pd.DataFrame]:
    """The held-out scores of each case. The fit sees drawn outcomes, and never the true model."""
    order = generator.permutation(len(people.group))
    train, test = map(people.take, np.split(order, [round(0.7 * len(order))]))
    observed = lfr = None
    for case in CASES:
        truth = true_outcome(people, case)
        outcome = generator.random(len(train.group)) < truth(*train)
        options = {"missing": "indicate", "random_seed": seed, "progress": False}
        fit = ej.audits.disparities(*train, outcome, observed_model=observed, **options)
        if observed is None:  # neither depends on the outcome
            observed, lfr = fit.observed, fit.lfr(random_seed=seed)
        scores = fit.evaluate(*test, outcome_model=truth, rules={"lfr": lfr})
        true_gap = fit.evaluate(*train, outcome_model=truth)["gap"]["desired"]
        yield scores.reset_index().assign(
            case=case,
            split=seed,
            nodes=len(fit.nodes),
            trusted=fit.trusted,
            covered=abs(fit.checked_gap - true_gap) < 1.96 * fit.standard_error,
            words=" ".join(fit.nodes["words"]),
        )


def run(name: str, splits: int) -> pd.DataFrame:
    """The sampled test draws new people for each split."""
    fixed, found = None if name == "sampled" else real(name), []
    for seed in range(splits):
        generator = np.random.default_rng(seed)
        found += one_split(fixed or sampled(generator), generator, seed)
    return pd.concat(found, ignore_index=True)


def interval(values: pd.Series) -> str:
    half = stats.t.ppf(0.975, len(values) - 1) * values.sem()
    return f"{values.mean():.3f} ± {half:.3f}"


def summary(scores: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Means and 95% intervals over the splits; the difference is paired."""
    wide = scores.pivot(index=["case", "split"], columns="rule", values=measure)
    wide = wide[["observed", "desired", "lfr"]]
    wide["desired - lfr"] = wide["desired"] - wide["lfr"]
    return wide.groupby("case").agg(interval)


def diagnostics(scores: pd.DataFrame) -> pd.DataFrame:
    by_case = scores[scores["rule"] == "desired"].groupby("case")
    return by_case.agg(
        worst=("disparity", "max"),
        within_002=("disparity", lambda gaps: (gaps <= 0.02).sum()),
        no_change=("nodes", lambda nodes: (nodes == 0).sum()),
        one_node=("nodes", lambda nodes: (nodes == 1).sum()),
        trusted=("trusted", "sum"),
        covered=("covered", "sum"),
    )


def main() -> None:
    names = ["sampled", "german_credit", "adult"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(names)}; by default all")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--out", type=Path, help="save every split's scores in this folder")
    arguments = parser.parse_args()
    tables = arguments.tables or names
    if not set(tables) <= set(names):
        parser.error(f"choose the tables from {', '.join(names)}")
    if set(tables) - {"sampled"} and not os.environ.get("EPIJAX_DATA"):
        parser.error("set EPIJAX_DATA to the folder that holds german_credit and adult")
    for name in tables:
        scores = run(name, arguments.splits)
        for measure in MEASURES:
            print(f"\n{name}: held-out {measure}\n{summary(scores, measure).to_string()}")
        print(f"\n{name}: the fits\n{diagnostics(scores).round(3).to_string()}", flush=True)
        if arguments.out:
            arguments.out.mkdir(parents=True, exist_ok=True)
            scores.to_csv(arguments.out / f"disparities_{name}.csv", index=False)


if __name__ == "__main__":
    main()
