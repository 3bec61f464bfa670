"""Refits to resampled surveys, and from them an interval for the effect of the fitted bias."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from epijax.base.progress import progress_bar
from epijax.base.pytree import assign
from epijax.base.threads import in_threads, meanwhile
from epijax.engine.estimate import Estimate
from epijax.engine.ex_ante import Pooling
from epijax.engine.named_metrics import Metric, Summary
from epijax.engine.runner import Runner
from epijax.errors import warn
from epijax.model.bias import Bias, in_group_order
from epijax.model.fitted import DRAWS_PER_BIAS, effect_range, tied_together
from epijax.model.noise import Sampled
from epijax.model.policies import Policy
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup, make_setup
from epijax.studies.calibration.information import on_one_blas_thread
from epijax.studies.calibration.maximum import ROUGH, Likelihood
from epijax.studies.calibration.parameters import Unknowns
from epijax.studies.calibration.simulated_moments import Matching
from epijax.studies.calibration.survey import Survey
from epijax.studies.calibration.take_up import keys_from, simulated_times

# Resampling fewer communities gives intervals that are far too narrow.
_FEWEST_COMMUNITIES = 8
# Each refit has one batch. Its error shrinks with the people as the fit's own does, so that at any
# size it widens the interval by a few per cent at most. Among few people, more runs cost nothing.
_RUNS, _RUNS_AMONG_FEW, _FEW_PEOPLE = 32, 1024, 100
_BATCHES_AT_ESTIMATE, _USUAL_BATCHES = 16, 200


def fitted_effect(
    people: Scenario,
    unknowns: Unknowns,
    vector: np.ndarray,
    make_refits: Callable[[], np.ndarray],
    metrics: dict[str, Metric],
    *,
    biases: list[Bias] | None,
    policy: Policy | None,
    steps: int,
    generator: np.random.Generator,
    progress: bool,
) -> pd.DataFrame:
    """The table of `Calibration.effect_of_bias`. `people` is the fit's scenario."""
    survey, functions = unknowns.survey, tuple(metrics.values())
    runs = _RUNS_AMONG_FEW if people.people <= _FEW_PEOPLE else _RUNS
    model = make_setup(people, policy)

    total = 2 * runs * _USUAL_BATCHES
    pooling = Pooling.of(people, functions)
    runner = Runner.of(model, Summary(pooling.figures), steps, total)

    def runs_under(at: np.ndarray, keys: np.ndarray, others: Sequence[Bias] = ()) -> np.ndarray:
        """(biases, figures, runs) on common draws: as drawn, under any others, and fair."""
        scenario, _, rule = unknowns.unlabelled_setup(at)
        scenario, rule = tied_together(scenario, cast(Sampled, rule), people.rule.fit_id)
        biased = [scenario, *(assign(copy.copy(scenario), bias=bias) for bias in others)]
        setups = (Setup(twin, model.policy, rule) for twin in (*biased, scenario.fair()))
        return np.array([runner(setup, {}, keys) for setup in setups], float)

    def in_turn(vectors: Sequence[np.ndarray], others: Sequence[Bias] = ()) -> list[np.ndarray]:
        cases = [(at, keys_from(generator, runs)) for at in vectors]
        found = []
        for outcome in in_threads(lambda case: runs_under(*case, others), cases):
            found.append(outcome)
            bar.update()
        return found

    def effects(outcomes: list[np.ndarray]) -> np.ndarray:
        """(draws, biases, metrics)."""
        each = (np.array([*map(pooling.samples, outcome)]).mean(axis=-1) for outcome in outcomes)
        return np.array([means[:-1] - means[-1] for means in each])

    with meanwhile(partial(runs_under, vector), [np.zeros((2, runs), np.uint32)]):  # to compile
        refits = make_refits()
    few_draws = [vector, *refits[: DRAWS_PER_BIAS - 1]] if biases else []
    count = _BATCHES_AT_ESTIMATE + (0 if biases is None else len(refits) + len(few_draws))
    with progress_bar(count, "effects", progress) as bar, np.errstate(invalid="ignore"):
        twins = np.concatenate(in_turn([vector] * _BATCHES_AT_ESTIMATE), axis=-1)
        biased, fair = map(pooling.samples, twins)
        if biases is not None:
            by_group = [_by_group(bias, people.groups) for bias in biases]
            of_refits = effects(in_turn(list(refits)))
            of_biases = effects(in_turn(few_draws, by_group))
    if biases is None:
        unstated = dict.fromkeys(["fair", "effect", "low", "high", "simulation_error"], np.nan)
        columns = {"biased": biased.mean(axis=1), **unstated, "resampled": ""}
        return pd.DataFrame(columns, pd.Index(metrics, name="metric"))

    samples = [of_refits[:, 0]] if len(refits) else []
    samples += list(of_biases.swapaxes(0, 1)[1:]) if biases else []
    with np.errstate(invalid="ignore"):
        low, high = effect_range(samples, len(functions))
        effect = Estimate.of(biased - fair)
        columns = {
            "biased": biased.mean(axis=1),
            "fair": fair.mean(axis=1),
            "effect": effect.mean,
            "low": low,
            "high": high,
            "simulation_error": effect.standard_error,
        }
    table = pd.DataFrame(columns, pd.Index(metrics, name="metric"))
    for name in table.index[~np.isfinite(table["effect"])]:
        warn(f"{name} has no value in some runs, and so no effect. Choose another metric.")
    resampled = "communities" if has_enough_communities(survey) else "simulated surveys"
    return table.assign(resampled=resampled if len(refits) else "")


def _by_group(bias: Bias, groups: tuple[str, ...]) -> Bias:
    """In the form that every draw's has, so that one program serves all."""
    factor, solidarity = (
        dict(zip(groups, np.array(in_group_order(numbers, groups), float), strict=True))
        for numbers in (bias.factor, bias.solidarity)
    )
    return Bias(factor, solidarity=solidarity)


def has_enough_communities(survey: Survey) -> bool:
    """By their effective number, in which one large community among many small ones is one."""
    sizes = survey.sizes[~survey.held_out]
    return bool(sizes.sum() ** 2 >= _FEWEST_COMMUNITIES * (sizes**2).sum())


def refit_resamples(
    unknowns: Unknowns,
    vector: np.ndarray,
    spreads: Mapping[str, float],
    count: int,
    generator: np.random.Generator,
    *,
    is_vague: np.ndarray,
    progress: bool,
) -> np.ndarray:
    """(count, places) the vectors that resampled surveys give.

    A named number that `is_vague` may lie on a plateau, from which no refit would move. So it
    starts from its plain guess.
    """
    if count == 0:
        return np.zeros((0, len(vector)))
    has_times, fits = unknowns.survey.times is not None, []
    fitter = (
        Likelihood(unknowns, spreads).within(ROUGH) if has_times else Matching(unknowns, generator)
    )
    fitter.settle(vector)
    is_reset = unknowns.padded(is_vague & has_times) & ~unknowns.averaging_one
    start = np.where(is_reset, unknowns.guess(), vector)
    with progress_bar(count, "refits", progress) as bar, on_one_blas_thread():
        for survey, counts in _resamples(unknowns, vector, count, generator):
            fits.append(fitter.on(survey, counts).refit(unknowns.fitted, start, is_near=False))
            bar.update()
    if (failures := sum(not fit.converged for fit in fits)) > 0.05 * count:
        warn(f"{failures} of {count} refits did not converge, so intervals from them are rough.")
    return np.array([fit.vector for fit in fits])


def _resamples(
    unknowns: Unknowns, vector: np.ndarray, count: int, generator: np.random.Generator
) -> Iterator[tuple[Survey, np.ndarray]]:
    """Surveys, with how often each community counts."""
    survey = unknowns.survey
    kept = ~survey.held_out
    if has_enough_communities(survey):
        for counts in generator.multinomial(kept.sum(), np.ones(kept.sum()) / kept.sum(), count):
            yield survey, np.bincount(np.flatnonzero(kept), counts, len(kept))
        return
    keys = keys_from(generator, count)
    for times in simulated_times(unknowns.as_surveyed(vector), survey.steps, keys).T:
        yield survey.with_times(times), np.ones(len(kept))
