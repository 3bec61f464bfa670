"""Whether `calibrate` finds what was planted and nothing else, and where it breaks.

Run it from the project's folder as `python -m experiments.calibration [PART ...]`, with
EPIJAX_DATA set. The trials use real networks, and synthetic adoption.
"""

import argparse
import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import epijax as ej
from epijax.dynamics import Hazard, Threshold
from experiments.surveys import (
    STEPS,
    adoption_times,
    brazil,
    chances,
    survey,
    times_under,
    village_curves,
)

TRIALS = 100
CONFOUNDERS = "trend", "communities", "trend and communities"
BRAZILIAN_STEPS = 18


def korean_fits(
    confounders: str,
    *,
    factor: float = 1,
    has_influence: bool = True,
    thresholds: tuple[float, float] = (0.5, 0.5),
    missing: float = 0,
    trials: int = TRIALS,
    **options: Any,
) -> Iterator[ej.Calibration]:
    """`thresholds` are the group's and the rest's, and `missing` the part of the ties unseen."""
    scenario, people = survey("korea")
    resistivity = np.where(scenario.members("unschooled"), *thresholds)
    scenario, community = (
        scenario.replace(resistivity=resistivity, bias=ej.Bias(factor)),
        people["community"].factorize()[0],
    )
    for trial in range(trials):
        spontaneous = chances(scenario, community, trial, confounders)
        times = adoption_times(scenario, spontaneous, trial, has_influence=has_influence)
        seen = scenario.replace(
            weight=1.0 * (np.random.default_rng([trial, 1]).random(scenario.ties) >= missing)
        )
        yield ej.calibrate(
            seen,
            times,
            steps=STEPS,
            communities=community,
            random_seed=trial,
            progress=False,
            **options,
        )


def counts(
    fits: Iterator[ej.Calibration], factor: float = 1, mechanism: str = "threshold by share"
) -> dict[str, float]:
    """Of the trials, in how many each thing happened; and the median factor."""
    rows = pd.DataFrame(
        {
            "influence": fit.models["p_value"]["no influence"] < 0.05,
            "if constant": fit.nested["p_influence"].iloc[0] < 0.05,
            "unfair": fit.p_value < 0.05,
            "covered": fit.interval["bias.factor"][0] <= factor <= fit.interval["bias.factor"][1],
            "failed a check": not fit.checks["passed"].all(),
            "chose the truth": fit.mechanism == mechanism,
            "factor": fit.estimate["bias.factor"],
        }
        for fit in fits
    )
    return rows.drop(columns="factor").sum().to_dict() | {
        "factor": round(rows["factor"].median(), 2)
    }


def table(rows: dict[str, dict[str, float]]) -> pd.DataFrame:
    return pd.DataFrame.from_dict(rows, orient="index")


def no_influence() -> pd.DataFrame:
    """Nobody listens to anyone."""
    return table(
        {one: counts(korean_fits(one, has_influence=False)) for one in (*CONFOUNDERS, "homophily")}
    )


def brazilian_times(planted: str, trial: int) -> np.ndarray:
    """Without bias, beside a chance that rises over the years and differs by village."""
    scenario, village, observed = brazil()
    generator = np.random.default_rng(trial)
    if planted == "placebo":  # the real times, shuffled within each village
        who = np.flatnonzero(observed != 0)
        times = observed.copy()
        shuffled = who[np.lexsort((generator.random(len(who)), village[who]))]
        times[who[np.argsort(village[who], kind="stable")]] = observed[shuffled]
        return times
    odds = np.linspace(-5, -1.5, BRAZILIAN_STEPS)[:, None]
    odds = odds + generator.normal(0, 0.6, village.max() + 1)[village]
    if planted.startswith("hazard"):
        dynamics = Hazard(odds, np.log(2), exposure=planted.split()[-1])
        rule = ej.Sampled(dynamics=dynamics, random_seed=trial)
    else:
        shift = 1.2 if planted == "thresholds" else 100
        rule = ej.Sampled(0.3, spontaneous=expit(odds), shift=shift, random_seed=trial)
    return times_under(scenario.fair().replace(resistivity=0.5), rule, BRAZILIAN_STEPS)


def influence() -> pd.DataFrame:
    """On the Brazilian network: an odds ratio of 2, thresholds that few reach, and nothing."""
    scenario, village, _ = brazil()
    options = {"steps": BRAZILIAN_STEPS, "communities": village, "progress": False}

    def fits(planted: str) -> Iterator[ej.Calibration]:
        for trial in range(TRIALS):
            times = brazilian_times(planted, trial)
            yield ej.calibrate(scenario, times, random_seed=trial, **options)

    truths = {
        "hazard by share": "hazard by share",
        "thresholds": "threshold by share",
        "trend": "",
        "placebo": "",
    }
    return table({name: counts(fits(name), mechanism=truth) for name, truth in truths.items()})


# Where influence is strong, placebos are left out. They could only widen the intervals.


def no_bias() -> pd.DataFrame:
    """There is influence and no bias, but one group is reluctant."""
    options = {"thresholds": (0.7, 0.45), "placebos": 0}
    rows = {one: counts(korean_fits(one, **options)) for one in CONFOUNDERS}
    return table(rows | {"by_group=False": counts(korean_fits("trend", by_group=False, **options))})


def recovery() -> pd.DataFrame:
    """A factor of 0.5, under a trend."""
    cases = {
        "as assumed": korean_fits("trend", factor=0.5, placebos=0),
        "a fifth of the ties missing": korean_fits("trend", factor=0.5, placebos=0, missing=0.2),
        "homophily": korean_fits("trend, homophily", factor=0.5, placebos=0),
    }
    return table({name: counts(fits, 0.5) for name, fits in cases.items()})


def mechanisms() -> pd.DataFrame:
    """A factor of 0.5 under each of the other mechanisms, beside a trend and unlike communities."""
    scenario, people = survey("korea")
    scenario, community = scenario.replace(resistivity=0.5), people["community"].factorize()[0]
    options = {"steps": STEPS, "communities": community, "placebos": 0, "progress": False}

    def fits(mechanism: str) -> Iterator[ej.Calibration]:
        for trial in range(TRIALS):
            spontaneous = chances(scenario, community, trial, "trend and communities")
            by_count = Threshold(exposure="count")
            numbers: dict[str, Any] = {
                "threshold by count": {
                    "spontaneous": spontaneous,
                    "shift": 2,
                    "dynamics": by_count,
                },
                "hazard by share": {"dynamics": Hazard(logit(spontaneous), 3.0)},
                "hazard by count": {"dynamics": Hazard(logit(spontaneous), 0.6, "count")},
            }
            rule = ej.Sampled(0.6, random_seed=trial, **numbers[mechanism])
            times = times_under(scenario, rule, STEPS)
            yield ej.calibrate(scenario, times, random_seed=trial, **options)

    planted = "threshold by count", "hazard by share", "hazard by count"
    return table({name: counts(fits(name), 0.5, name) for name in planted})


def seeding() -> pd.DataFrame:
    """Whether seeding the group in half of the villages, and the rest in the others, tells more."""
    scenario, people = survey("korea")
    arms = {"at random": ["everyone"], "in two arms": ["unschooled", "rest"]}
    return ej.power(
        scenario,
        0.5,
        sizes=25,
        steps=4,
        communities=people["community"],
        seeding=arms,
        rule=ej.Sampled(dynamics=Hazard(-4.0, 0.8, "count")),
        trials=TRIALS,
        progress=False,
    ).table


def power() -> pd.DataFrame:
    """A factor of 0.7 and a constant chance: what the levels cost, and what `power` foretells."""
    scenario, people = survey("korea")
    options = {"sizes": 25, "steps": STEPS, "communities": people["community"], "progress": False}
    rule = ej.Sampled(0.15, spontaneous=0.03)
    print(ej.power(scenario.replace(resistivity=0.5), 0.7, rule=rule, trials=200, **options).table)
    cases = {"with levels": {}, "constant": {"levels": ()}}
    return table(
        {
            name: counts(korean_fits("", factor=0.7, placebos=0, **one), 0.7)
            for name, one in cases.items()
        }
    )


def headline(trials: int = 40) -> str:
    """How often the bootstrap's interval covers the true effect on the group's adoption."""
    scenario, metric = survey("korea")[0].replace(resistivity=0.5), "adoption[unschooled]"
    options = {"rule": ej.Sampled(0.15, spontaneous=0.03), "runs": 8192, "shuffles": 0}
    truth, covered = (
        ej.effect_of_bias(scenario, metric, steps=STEPS, **options)["effect"].iloc[0],
        0,
    )
    for fitted in korean_fits("", factor=0.5, placebos=0, trials=trials):
        row = fitted.effect_of_bias(metric, resamples=100, progress=False).iloc[0]
        covered += row["low"] <= truth <= row["high"]
    return f"The effect is {truth:.4f}, and {covered} of {trials} intervals cover it."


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


def moments(trials: int = 20) -> pd.DataFrame:
    """The constant model, from final status and curves as long as the 43 villages' own."""
    scenario, people = survey("villages", **{"people.where.min": 0})
    scenario, seen, fits = scenario.replace(resistivity=0.5), village_curves(people).notna(), []
    last = (seen.sum() - 1)[people["community"]].to_numpy()
    for trial in range(trials):
        rule = ej.Sampled(0.1, spontaneous=0.02, random_seed=trial)
        history = np.asarray(ej.simulate(scenario, rule=rule, steps=len(seen) - 1).adoption)
        curves = pd.DataFrame(history.T).groupby(people["community"].to_numpy()).mean().T
        observed = ej.TakeUp(history[last, np.arange(len(last))] == 1, curves=curves.where(seen))
        options = {"communities": people["community"], "random_seed": trial, "progress": False}
        fits.append(ej.calibrate(scenario, observed, dynamics=Threshold(), levels=(), **options))
    print("Converged:", sum(fit.converged for fit in fits), "of", trials)
    planted = {"bias.factor": 0.5, "threshold": 0.5, "noise": 0.1, "spontaneous": 0.02}
    return summarise(fits, planted)


def word_of_mouth() -> pd.DataFrame:
    """The real villages under `Awareness`, from final status alone as in Banerjee et al. (2013)."""
    scenario, people = survey("villages_awareness")
    curves = village_curves(people)
    observed = ej.TakeUp(people["adopted"] == 1, curves=curves.where(curves.shift(-1).isna()))
    options = {"communities": people["community"], "fixed": {"spontaneous": 0}, "progress": False}
    fits = {
        "as the authors": ej.calibrate(scenario.fair(), observed, [], by_group=False, **options),
        "with bias": ej.calibrate(scenario, observed, **options),
    }
    for name, fit in fits.items():
        last = fit.take_up.query("kind == 'everyone'").iloc[-1]
        print(f"{name}: converged {fit.converged}, {last.simulated:.1%} for {last.observed:.1%}")
        print(*fit.cautions, sep="\n")
    return pd.concat({name: fit.table for name, fit in fits.items()}).round(3)


def main() -> None:
    of_times = influence, no_influence, no_bias, recovery, mechanisms, power, seeding, headline
    parts = {part.__name__: part for part in (*of_times, moments, word_of_mouth)}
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
