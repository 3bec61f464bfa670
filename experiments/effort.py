"""Rank scikit-learn models by effort-aware fairness on two public earnings panels.

Each model predicts who will be in the lowest quarter of pay in the last year, from the years
before it. Scores are out of fold, and no model sees race or ethnicity.
"""

import argparse
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import epijax as ej


class Panel(NamedTuple):
    pay: str
    group: str
    covariates: list[str]
    # Childhood poverty in percent, 2007 (NCES 2010-015). "Other" takes the rate of White children.
    rates: dict[str, float]


PANELS = {
    "wagepan": Panel(
        "earnings",
        "race",
        ["education", "experience", "hours", "union", "married", "south"],
        {"black": 34, "hispanic": 27, "other": 10},
    ),
    "psid_1976_1982": Panel(
        "wage",
        "ethnicity",
        ["education", "experience", "weeks", "union", "married", "south", "smsa"],
        {"afam": 34, "other": 10},
    ),
}


def models() -> dict:
    from sklearn import ensemble, linear_model, neighbors, pipeline, preprocessing, tree

    def scaled(model):
        return pipeline.make_pipeline(preprocessing.StandardScaler(), model)

    return {
        "logistic": scaled(linear_model.LogisticRegression()),
        "neighbours": scaled(neighbors.KNeighborsClassifier(25)),
        "tree": tree.DecisionTreeClassifier(max_depth=4, min_samples_leaf=10, random_state=0),
        "forest": ensemble.RandomForestClassifier(200, min_samples_leaf=5, random_state=0),
        "boosting": ensemble.GradientBoostingClassifier(max_depth=2, random_state=0),
    }


def audit_arguments(table: pd.DataFrame, panel: Panel) -> tuple[dict, pd.Series]:
    """What `effort` needs, and each model's area under the ROC curve."""
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    pay = table.pivot(index="id", columns="year", values=panel.pay)
    history, final = pay.iloc[:, :-1], pay.iloc[:, -1]
    is_low = final <= final.quantile(0.25)
    latest = table[table["year"] == history.columns[-1]].set_index("id").loc[history.index]
    features = np.column_stack([np.log(history), latest[panel.covariates]])
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    scores = pd.DataFrame(
        {
            name: cross_val_predict(model, features, is_low, cv=folds, method="predict_proba")[:, 1]
            for name, model in models().items()
        },
        history.index,
    )
    change = (history.iloc[:, -1] - history.iloc[:, 1]) / (history.shape[1] - 2)
    arguments = {
        "history": history,
        "scores": scores,
        "groups": latest[panel.group],
        "rates": panel.rates,
        "unit": float(f"{change.abs().median():.2g}"),
        "aggregate_unit": float(f"{history.sum(axis=1).median():.2g}"),
        # Neither panel records childhood poverty. Missed schooling is a crude stand-in.
        "individual_inertia": 1 - latest["education"] / (latest["education"].max() + 1),
    }
    return arguments, scores.apply(lambda column: roc_auc_score(is_low, column))


def verdict(audit, measure: str) -> str:
    if audit.table[measure].isna().any():
        return "is undefined"
    reordering = audit.flags.loc[audit.flags["kind"] == f"{measure}_order", "variant"]
    if reordering.empty:
        return "survives the inertia checks"
    return f"does not survive {', '.join(reordering)} inertia"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("EPIJAX_DATA"))
    options = parser.parse_args()
    if options.data is None:
        parser.error("give --data, or set EPIJAX_DATA, to the folder that holds the panels")

    for name, panel in PANELS.items():
        arguments, auc = audit_arguments(pd.read_csv(options.data / name / "panel.csv"), panel)
        audit = ej.audits.effort(**arguments, progress=False)
        units = f"unit {arguments['unit']:g}, aggregate unit {arguments['aggregate_unit']:g}"
        print(f"\n{name}: {units}\n{audit}")
        firsts = audit.table[["individual_fairness_first", "parity_first", "score_spread"]]
        variants = audit.variants.filter(regex="(fairness|parity|rank|coverage)$")
        for table in firsts.assign(auc=auc), variants, audit.differences:
            print(f"\n{table.round(4).to_string()}")
        for measure in "individual_fairness", "parity":
            print(f"The ranking by {measure.replace('_', ' ')} {verdict(audit, measure)}.")


if __name__ == "__main__":
    main()
