"""The observed and outcome models, whether fitted here or supplied by the caller."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from epijax.audits.representational.encoding import Encoding
from epijax.audits.representational.inputs import Groups, alignment_of, shares
from epijax.audits.representational.networks import Network, fit_network
from epijax.base.alignment import Alignment, is_pandas
from epijax.errors import InputError

# The columns of a design matrix: the constant 1, the group, and then the features' terms.
CONSTANT, GROUP, FIRST_TERM = 0, 1, 2
_CERTAIN = 1e-9

Rule = Callable[[Any, Any], Any]


@dataclass(frozen=True, eq=False)
class Rows:
    """People as the caller gave them, and as the design matrix."""

    features: Any
    groups: Groups
    design: np.ndarray

    def __len__(self) -> int:
        return len(self.design)

    @property
    def in_one(self) -> np.ndarray:
        return self.design[:, GROUP] == 1

    def as_group_zero(self) -> "Rows":
        design = self.design.copy()
        design[:, GROUP] = 0
        return replace(self, design=design)

    def ask(self, name: str, function: Callable[..., Any], *more: np.ndarray) -> np.ndarray:
        """The probabilities that a caller's function gives these rows."""
        if not callable(function):
            arguments = "features, group, decision" if more else "features, group"
            raise InputError(
                f"{name} is a {type(function).__name__}. Give a function of ({arguments}) that "
                "returns a probability for each row."
            )
        answer = function(self.features, self.groups.label(self.in_one), *more)
        people = alignment_of(self.features)
        if people.is_fixed and is_pandas(answer):  # of plain arrays, so it is in their order
            answer = answer.to_numpy()
        return shares(people, f"The result of {name}", answer)


@dataclass(frozen=True, eq=False)
class Reader:
    """Turns a caller's features and group into `Rows`."""

    encoding: Encoding
    groups: Groups

    def __call__(self, features: Any, group: Any, people: Alignment | None = None) -> Rows:
        """`people` is the order of the rows, where other arguments have a say in it."""
        terms = self.encoding(features)
        in_one = self.groups.code(group, people or alignment_of(features, group=group))
        return Rows(features, self.groups, np.column_stack([np.ones(len(terms)), in_one, terms]))


def log_odds(probability: np.ndarray) -> np.ndarray:
    """The logit, kept finite."""
    return logit(probability.clip(_CERTAIN, 1 - _CERTAIN))


def fit_observed(
    rows: Rows, decision: np.ndarray, hidden: int, generator: np.random.Generator
) -> Network:
    """z(x, s)."""
    is_feature = np.arange(rows.design.shape[1]) >= FIRST_TERM
    return fit_network(rows.design, decision, is_feature, hidden, generator)


def fit_outcome(
    rows: Rows,
    decision: np.ndarray,
    outcome: np.ndarray,
    hidden: int,
    generator: np.random.Generator,
) -> Network:
    """Y(x, s, h), with the decision as the last input."""
    is_feature = np.append(np.arange(rows.design.shape[1]) >= FIRST_TERM, False)
    inputs = np.column_stack([rows.design, decision])
    return fit_network(inputs, outcome, is_feature, hidden, generator)


def observed_logits(model: Network | Rule, rows: Rows) -> np.ndarray:
    """z for each row."""
    if isinstance(model, Network):
        return log_odds(expit(model.logits(rows.design)))
    return log_odds(rows.ask("observed_model", model))


def potential_outcomes(model: Any, rows: Rows) -> np.ndarray:
    """Y for each row after decisions 0 and 1, of shape (2, rows)."""
    decisions = np.zeros(len(rows), int), np.ones(len(rows), int)
    if isinstance(model, Network):
        return expit([model.logits(np.column_stack([rows.design, h])) for h in decisions])
    return np.array([rows.ask("outcome_model", model, h) for h in decisions])
