"""Fit the model to adoption data."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from epijax.base.checks import whole_number
from epijax.base.progress import progress_bar
from epijax.base.randomness import numpy_generator
from epijax.base.threads import meanwhile
from epijax.errors import InputError, warn
from epijax.model.scenario import Scenario
from epijax.model.setup import scenario_of
from epijax.studies.calibration import cautions, tables
from epijax.studies.calibration.candidates import unknowns_of_each
from epijax.studies.calibration.checks import PLACEBO, check_fit, check_table
from epijax.studies.calibration.covariates import refuse_codes
from epijax.studies.calibration.inference import Evidence
from epijax.studies.calibration.information import on_one_blas_thread
from epijax.studies.calibration.mechanisms.choosing import bare
from epijax.studies.calibration.mechanisms.protocol import RESPONSE
from epijax.studies.calibration.mechanisms.threshold import FittedThreshold
from epijax.studies.calibration.parameters import FAIR, LEVELS, Unknowns
from epijax.studies.calibration.result import Calibration
from epijax.studies.calibration.survey import check_survey
from epijax.studies.calibration.take_up import keys_from, simulated_times, take_up_table

_RUNS, _FEWEST_PLACEBOS = 256, 20


def calibrate(
    scenario: Scenario | Calibration,
    adoption_step: Any,
    paths: str | Sequence[str] = "bias.factor",
    *,
    dynamics: Any = None,
    steps: int | None = None,
    start: float | None = None,
    never: Any = None,
    covariates: Any = None,
    communities: Any = None,
    offers: Any = None,
    arms: Mapping[Any, float] | None = None,
    held_out: Any = (),
    fixed: Any = None,
    by_group: bool = True,
    levels: str | Sequence[str] = LEVELS,
    placebos: int = 200,
    resamples: int = 200,
    starts: int = 8,
    random_seed: Any = 0,
    progress: bool = True,
) -> Calibration:
    """Fit several mechanisms to a survey, go on with the best, and test its bias against none.

    Besides the bias, a threshold model fits each group's mean `threshold` and the `noise` around
    it. A hazard model fits each group's `slope`. Any relations get a `weight` each. The function
    warns of each caution that the result has.

    Under every mechanism, people may also adopt unprompted. That `spontaneous` chance e may differ
    among groups, steps and communities, so that neither a trend nor differences among communities
    are mistaken for influence:

        logit e(x, t) = level(groups of x) + level(t) + level(community of x) + slopes . covariates

    Args:
        scenario: The people, whose seeds are the first adopters. Their resistivities are not used,
            unless a dynamics of your own reads them.
        adoption_step: The step at which each person adopted, by label or in node order: 0 for a
            seed, and NaN for never. Such times are fitted by their likelihood. If the survey has no
            times, give a `TakeUp`, which is fitted by simulated moments.
        paths: Which parts of the bias to fit: paths to `bias.factor` and `bias.solidarity`, shared
            or by group. Those left out keep the scenario's values. The shared factor does not apply
            to a group whose factor is 1 while that of others is not.
        dynamics: The mechanism to fit, or a list of them: any dynamics, your own included, or a
            name such as "hazard" or "threshold by share". By default it is the one that the
            scenario remembers, or else thresholds and hazards, each by share and by count. One with
            a stage that a survey cannot see, such as `Awareness`, is fitted by simulated moments.
        steps: The number of steps that were observed. By default they run up to the last adoption,
            or the last point of a curve.
        start: The time of step 0, as the survey counts it. By default it is 0, or the earliest time
            if all are calendar years.
        never: The code in `adoption_step` that stands for never, besides NaN.
        covariates: A DataFrame, or a mapping from names to a number or a category per person. Each
            is centred on its mean, and adds the slopes `threshold.<name>` and `spontaneous.<name>`.
            For one that changes over time, give a (steps, people) or (steps, 1) array, or a
            DataFrame with a column per step. It adds only `spontaneous.<name>`.
        communities: A label for each person, such as their village. By default the communities are
            the connected components, numbered from 0.
        offers: In an experiment, what each person was offered for adopting, from the start and in
            units of input. The `response` to one unit is then fitted, and not assumed.
        arms: If `offers` holds the labels of arms, a mapping from each to its amount.
        held_out: The labels of communities that are left out of the fit, and only simulated to
            check it.
        fixed: Values for numbers that are not to be fitted, such as `{"spontaneous": 0}`. By
            default, fixing a threshold, a noise or a slope leaves only that mechanism, by share.
        by_group: Whether each group has its own threshold or slope, and its own spontaneous chance.
            With False they share them, and a group's reluctance can then be mistaken for prejudice.
        levels: What the spontaneous chance varies with, among "steps", "communities", "covariates"
            and "degree". With `()` it is constant. A fit by moments gets only a trend in the steps.
        placebos: For the test of influence, the most surveys without influence to compare with the
            real one. So many are simulated, and so many made by permutation. Give 20 or more, or 0
            to use the chi-squared approximation in their place.
        resamples: The number of refits to resampled surveys in `draws`. They are made when first
            needed.
        starts: The number of starting points for each mechanism.
        random_seed: Seeds the starts, the placebos, the checks and the refits: an integer or a JAX
            key.
        progress: Whether to show a progress bar during long work.

    Returns:
        A `Calibration`, with the estimates, their intervals and the checks of the fit. Other
        studies take it in place of a scenario.

    >>> import epijax as ej
    >>> people, survey = ej.datasets.village_survey()  # synthetic, with a factor of 0.5
    >>> fitted = ej.calibrate(people, survey["adoption_step"], steps=9, placebos=0)
    >>> low, high = fitted.interval["bias.factor"]
    >>> low < 0.5 < high < 1
    True
    >>> fitted.mechanism
    'threshold by share'
    """
    if isinstance(scenario, Calibration):  # none of whose fitted numbers has a part in this fit
        scenario = scenario._unknowns.survey.scenario
    scenario, generator = scenario_of(scenario), numpy_generator(random_seed)
    starts = whole_number("starts", starts, 1)
    resamples = whole_number("resamples", resamples, 0)
    placebos = whole_number("placebos", placebos, 0)
    if 0 < placebos < _FEWEST_PLACEBOS:
        raise InputError(
            f"placebos is {placebos}, too few for a test at 5%. Give 0, or 20 or more."
        )
    survey = check_survey(
        bare(scenario),
        adoption_step,
        steps=steps,
        start=start,
        covariates=covariates,
        communities=communities,
        held_out=held_out,
        never=never,
        offers=offers,
        arms=arms,
    )
    refuse_codes(survey.covariates, survey.community, survey.communities)
    each = unknowns_of_each(
        survey, scenario, dynamics, paths=paths, fixed=fixed, by_group=by_group, levels=levels
    )
    for_checks, for_refits = generator.spawn(2)
    keys, seed = keys_from(for_checks, _RUNS), int(for_refits.integers(2**32))

    def compile_runs(unknowns: Unknowns) -> None:
        simulated_times(unknowns.as_surveyed(unknowns.guess()), survey.steps, keys)

    with progress_bar(None, "fits", progress) as bar, on_one_blas_thread():
        with meanwhile(compile_runs, each):
            evidence = Evidence.gather(
                each, starts=starts, placebos=placebos, generator=generator, advance=bar.update
            )
            estimates = _estimates(evidence)
        fitted = _checked(evidence, estimates, keys, resamples=resamples, seed=seed)
    for caution in fitted.cautions:
        warn(caution)
    return fitted


def _check_response(unknowns: Unknowns, table: pd.DataFrame) -> None:
    """A scenario's threshold falls by at most 1 for each unit of input."""
    response = table["estimate"].get(RESPONSE, 0)
    if isinstance(unknowns.mechanism, FittedThreshold) and response > 1:
        raise InputError(
            f"One unit of the offers lowers a threshold by {response:.3g}, and a scenario can hold "
            "at most 1. Give the offers in a smaller unit, such as a hundredth."
        )


class _Estimates(NamedTuple):
    """Those tables of a `Calibration` that need no runs of the fit."""

    table: pd.DataFrame
    mechanisms: pd.DataFrame
    models: pd.DataFrame
    nested: pd.DataFrame


def _estimates(evidence: Evidence) -> _Estimates:
    """The intervals and the rivals may meet better fits, so they come before all that uses one."""
    contest = evidence.contest
    for candidate in contest.candidates:
        evidence.intervals(candidate, [0] if candidate.unknowns.paths else [])
    fit_before = None
    while contest.best.fit is not fit_before:
        table = tables.parameter_table(evidence)
        fit_before = contest.best.fit
        models = evidence.model_table()
    _check_response(contest.best.unknowns, table)
    return _Estimates(
        table=table,
        mechanisms=tables.mechanism_table(evidence),
        models=models,
        nested=tables.nested_table(evidence),
    )


def _checked(
    evidence: Evidence, estimates: _Estimates, keys: np.ndarray, *, resamples: int, seed: int
) -> Calibration:
    """The result, once each mechanism's runs under these keys have been set beside the survey."""
    contest = evidence.contest
    influence = evidence.influence
    best = evidence.contest.best
    table, mechanisms, models, nested = estimates
    checked = {one.name: check_fit(one, keys) for one in contest.candidates}
    own = checked[best.name]
    mechanisms.insert(4, "fails", [checked[name].failures for name in mechanisms.index])
    take_up = take_up_table(best.unknowns.survey, own.times)
    # A network in which nobody listens is a fair one too.
    p_value = np.nan
    if FAIR in models.index:
        p_value = float(np.fmax(models["p_value"][FAIR], evidence.p_influence))
    doubts = (
        *cautions.of_search(evidence),
        *cautions.of_assumptions(best.unknowns),
        *cautions.of_numbers(table, evidence.shows_influence),
        *cautions.of_placebos(influence),
        *cautions.of_finding(models, p_value, best.unknowns),
        *cautions.of_choice(evidence, mechanisms),
        *cautions.of_model(best.unknowns, own.p_values, take_up, contest),
    )
    return Calibration(
        method="moments" if best.unknowns.survey.times is None else "likelihood",
        table=table,
        models=models,
        p_value=p_value,
        take_up=take_up,
        converged=best.fit.converged,
        cautions=doubts,
        nested=nested,
        levels=tables.level_table(best),
        checks=check_table(own.p_values | {PLACEBO: influence.p_placebo if influence else np.nan}),
        exposure=own.exposure,
        placebos=tables.placebo_table(influence),
        mechanisms=mechanisms,
        resamples=resamples,
        _unknowns=best.unknowns,
        _seed=seed,
    )
