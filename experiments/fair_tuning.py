"""Tune a study's controller for fairness, with an input weight for each group."""

import argparse

import pandas as pd

import epijax as ej


def tune_study(path: str, data: str | None, starts: int = 8):
    study = ej.load_study(path, data=data)
    paths = [f"policy.input_weight[{group}]" for group in (*study.scenario.groups, "rest")]
    return ej.tune(
        study.scenario,
        paths,
        policy=study.policy,
        objective="fair",
        steps=study.steps,
        starts=starts,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", help="a study file with an LQR policy")
    parser.add_argument("--data", help="the folder of its tables")
    options = parser.parse_args()

    tuned = tune_study(options.study, options.data)
    print(pd.DataFrame({"before": tuned.before, "after": tuned.after}).round(4))
    for path, value in tuned.parameters.items():
        print(f"{path} = {value:.4g}")


if __name__ == "__main__":
    main()
