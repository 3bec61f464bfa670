"""Learn the small correction to a human decision that closes a gap in a later outcome."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from epijax.audits.representational import cautions, confounding, description, inputs, models
from epijax.audits.representational.encoding import as_table, learn_encoding
from epijax.audits.representational.objective import (
    Objective,
    doubly_robust,
    estimate,
    expected,
    floor,
)
from epijax.audits.representational.result import Disparities, Parts
from epijax.audits.representational.search import SEARCH_ROWS, search
from epijax.base.categories import binary
from epijax.base.checks import Domain, one_number, whole_number
from epijax.base.progress import progress_bar
from epijax.base.randomness import numpy_generator
from epijax.errors import InputError

_SPARSITY = Domain(0, 1, open_low=True, open_high=True)
_FEWEST_ROWS = 20


def disparities(
    features: Any,
    group: Any,
    decision: Any,
    outcome: Any = None,
    *,
    group_one: Any = None,
    missing: str = "refuse",
    observed_model: Callable[[Any, Any], Any] | None = None,
    outcome_model: Callable[[Any, Any, Any], Any] | None = None,
    sparsity: float = 0.01,
    nodes: int = 4,
    hidden: int = 4,
    starts: int = 32,
    iterations: int = 2000,
    random_seed: Any = 0,
    progress: bool = True,
) -> Disparities:
    """Learn a sparse correction to a decision that closes the gap between two groups' outcomes.

    After Ravishankar, Shah and Neill (arXiv 2505.17533). For features x and a group s of 0 or 1,
    the observed chance of decision 1 is sigmoid(z(x, s)). The desired chance is sigmoid(z + RD),
    where the correction is

        RD = sum over nodes k of w_k * relu(u_k * s + v_k . x + bias_k).

    RD minimises (1 - sparsity) * abs(gap in outcomes) + sparsity * (sum of absolute weights).
    To read it as an intervention, nothing unrecorded may drive both decision and outcome. The
    result's `e_value` says how strong such a confounder would have to be to undo the correction.

    Args:
        features: What was known before the decision: a DataFrame, or an array of shape
            (rows, features). Text, boolean and categorical columns are categories.
        group: A label for each row, or a DataFrame whose columns are intersected.
        decision: The decision that was taken about each row, as 0 or 1.
        outcome: The later outcome of each row: 0, 1 or a probability. You may leave it out if you
            give `outcome_model`.
        group_one: The label of the group s = 1, whose decisions the correction can change at a
            lower penalty. By default it is the label that sorts last, such as 1 or True. If there
            are more than two labels, it is compared with all the others. For an intersection, give
            a tuple.
        missing: What to do with missing features. "refuse" raises an error, and "indicate" treats
            them as a category of their own.
        observed_model: `f(features, group)`, each row's probability of decision 1, in place of a
            fitted network. It gets the features as given, and an array of labels.
        outcome_model: `f(features, group, decision)`, each row's expected outcome, in place of a
            fitted network.
        sparsity: The weight on keeping the correction small, against closing the gap. It lies
            strictly between 0 and 1.
        nodes: The most nodes that the correction may have.
        hidden: The number of hidden units in the networks that are fitted to the decision and to
            the outcome.
        starts: The number of random starting points from which the correction is searched.
        iterations: The number of steps of the optimiser Adam from each start.
        random_seed: Seeds the fits of the two networks and the starts: an integer or a JAX key.
        progress: Whether to show a progress bar during long work.

    Returns:
        A `Disparities`, with the correction in words and the gaps before and after it.

    >>> import epijax as ej
    >>> x, s = np.array([-1.0, 1, -1, 1]), np.array([0, 0, 1, 1])
    >>> fit = ej.audits.disparities(
    ...     x, s, [0, 1, 0, 1],
    ...     observed_model=lambda x, s: expit(-0.5 + 0.5 * x + s),
    ...     outcome_model=lambda x, s, h: 0.2 + 0.6 * h,
    ... )
    >>> fit.nodes["words"][1]
    'For group = 1, lower the log-odds of the decision by 1 (odds times 0.368).'
    >>> round(fit.observed_gap, 3), fit.desired(x, s).round(3).tolist()
    (0.139, [0.269, 0.5, 0.269, 0.5])
    """
    sparsity = one_number("sparsity", sparsity, _SPARSITY)
    nodes, hidden = whole_number("nodes", nodes, 1), whole_number("hidden", hidden, 1)
    starts, steps = whole_number("starts", starts, 1), whole_number("iterations", iterations, 1)
    # A stream each, so that supplying one model changes no other draw.
    for_observed, for_outcome, for_search = numpy_generator(random_seed).spawn(3)
    table = as_table(features)
    people = inputs.alignment_of(features, group=group, decision=decision, outcome=outcome)
    groups = inputs.find_groups(group, people, group_one)
    reader = models.Reader(learn_encoding(table, missing), groups)
    rows = reader(features, group, people)
    decision_name = inputs.name_of(decision, "the decision")
    decision = binary(people, "decision", decision)
    if outcome is not None:
        outcome = inputs.shares(people, "outcome", outcome)
    learned = _to_learn(decision, outcome, observed_model, outcome_model)

    with progress_bar(3, "models", progress) as bar:
        observed: Any = observed_model
        if observed_model is None:
            observed = models.fit_observed(rows, decision, hidden, for_observed)
        logits = models.observed_logits(observed, rows)
        bar.update()
        consequences: Any = outcome_model
        if outcome_model is None:
            consequences = models.fit_outcome(rows, decision, outcome, hidden, for_outcome)
        outcomes = models.potential_outcomes(consequences, rows)
        bar.update()
        objective = Objective.of(rows.design, logits, outcomes, sparsity)
        correction, start_losses, agreeing = search(objective, nodes, starts, steps, for_search)

    in_one, shift = rows.in_one, correction.shift(rows.design)
    before, after = expit(logits), expit(logits + shift)
    e_value = confounding.e_value(in_one, outcomes, before, after)
    doubts = [
        *cautions.about_the_table(table, {"group": in_one, **learned}, groups.names),
        *cautions.about_certainty(before),
        *cautions.about_decisions(in_one, before, decision, groups.names),
        *cautions.about_range(in_one, before, after, groups.names),
        *cautions.about_confounding(e_value),
        *cautions.about_search(agreeing, starts),
    ]
    checked = error = lowest_e_value = np.nan
    if outcome is not None:
        as_is, corrected = (
            doubly_robust(outcomes, before, rule, decision, outcome) for rule in (before, after)
        )
        checked, error = estimate(in_one, corrected)
        doubts += cautions.about_prediction(objective.gap(shift), checked, error)
        if shift.any():
            change, change_error = estimate(in_one, corrected - as_is)
            predicted = objective.gap(shift) - objective.gap(0)
            assured = (change * np.sign(predicted) - 1.96 * change_error) / abs(predicted)
            lowest_e_value = confounding.e_value(in_one, outcomes, before, after, min(assured, 1))
        if outcome_model is None and shift.any():
            doubts += cautions.about_noise("The table's own gap", in_one, outcome)
            doubts += cautions.about_noise("The change in the gap", in_one, corrected - as_is)
            doubts += cautions.about_overlap(before, after)
    bounds = np.sort(outcomes, axis=0)
    as_equals = models.observed_logits(observed, rows.as_group_zero())
    return Disparities(
        observed_gap=objective.gap(0),
        residual_gap=objective.gap(shift),
        checked_gap=checked,
        standard_error=error,
        equal_treatment_gap=objective.gap(as_equals - logits),
        floor=floor(in_one, *bounds),
        one_group_floor=floor(in_one, *np.where(in_one, bounds, expected(outcomes, before))),
        groups=_by_group(rows, logits, shift, outcomes),
        nodes=description.node_table(correction, reader, rows.design, decision_name),
        weights=description.weight_table(correction, reader),
        size=correction.size,
        loss=objective.loss(correction),
        start_losses=start_losses,
        agreeing_starts=agreeing,
        searched_rows=min(len(rows), SEARCH_ROWS),
        cautions=tuple(doubts),
        _parts=Parts(reader, observed, consequences, correction, rows.design, decision),
        e_value=e_value,
        e_value_low=lowest_e_value,
    )


def _to_learn(
    decision: np.ndarray, outcome: np.ndarray | None, observed_model: Any, outcome_model: Any
) -> dict[str, np.ndarray]:
    """The columns that networks must learn from, if they can."""
    columns = {"decision": decision} if observed_model is None or outcome_model is None else {}
    if outcome_model is None:
        if outcome is None:
            raise InputError("There is no outcome. Give one for each row, or an outcome_model.")
        columns["outcome"] = outcome
    for name, values in columns.items():
        if len(values) < _FEWEST_ROWS:
            raise InputError(
                f"{len(values)} rows are too few to learn from. Give at least {_FEWEST_ROWS}, and "
                "preferably thousands."
            )
        if not np.ptp(values):
            raise InputError(f"{name} is {values[0]:g} in every row. Give rows in which it varies.")
    return columns


def _by_group(
    rows: models.Rows, logits: np.ndarray, shift: np.ndarray, outcomes: np.ndarray
) -> pd.DataFrame:
    before, after = expit(logits), expit(logits + shift)
    columns = {
        "mean_shift": shift,
        "decision_before": before,
        "decision_after": after,
        "outcome_before": expected(outcomes, before),
        "outcome_after": expected(outcomes, after),
    }
    means = pd.DataFrame(columns).groupby(rows.in_one).mean()
    means.insert(0, "people", np.bincount(rows.in_one))
    return means.set_axis(pd.Index(rows.groups.names, name="group"))
