"""Fit the model to adoption data."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from epijax.base.checks import whole_number
from epijax.base.progress import progress_bar
from epijax.base.randomness import numpy_generator
from epijax.errors import InputError, warn
from epijax.model.scenario import Scenario
from epijax.model.setup import make_setup, scenario_of
from epijax.studies.calibration import cautions, inference
from epijax.studies.calibration.checks import PLACEBO, check_fit, check_table
from epijax.studies.calibration.covariates import refuse_codes
from epijax.studies.calibration.influence import Influence, weigh_influence
from epijax.studies.calibration.maximum import Likelihood
from epijax.studies.calibration.parameters import FAIR, FITTED, LEVELS, NO_INFLUENCE, Unknowns
from epijax.studies.calibration.result import Calibration, level_table
from epijax.studies.calibration.simulated_moments import Matching
from epijax.studies.calibration.survey import check_survey
from epijax.studies.calibration.take_up import keys_from, simulated_times, take_up_table

_RUNS, _FEWEST_PLACEBOS = 256, 20


def calibrate(
    scenario: Scenario | Calibration,
    adoption_step: Any,
    paths: str | Sequence[str] = "bias.factor",
    *,
    steps: int | None = None,
    start: float | None = None,
    never: Any = None,
    covariates: Any = None,
    communities: Any = None,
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
    """Estimate the bias under the `Sampled` rule, without a policy, and test it against none.

    Beside the bias it fits each group's mean `threshold` and chance of `spontaneous` adoption, and
    the thresholds' `noise`. That chance has levels, so that neither a trend nor unlike communities
    pass for influence. The scenario's resistivities are not used. It warns of each caution.

        logit e(x, t) = level(groups of x) + level(t) + level(community of x) + slopes . covariates

    Args:
        adoption_step: For each person, by label or in node order: 0 for a seed, and NaN for never.
            These are fitted by their likelihood. Or a `TakeUp`, fitted by simulated moments.
        paths: Paths to `bias.factor` and `bias.solidarity`, shared or by group. Those left
            out keep the scenario's values. The shared factor spares a group that alone is set to 1.
        steps: How many steps were observed. By default, up to the last adoption or curve point.
        start: The time of step 0. By default 0, or the earliest if all are calendar years.
        never: The code in `adoption_step` that stands for never, besides NaN.
        covariates: A DataFrame, or a mapping from names to a number or a category per person. Each
            adds the slopes `threshold.<name>` and `spontaneous.<name>`, about its mean. One that
            changes over time adds only the latter: give (steps, people) or (steps, 1), or a
            DataFrame with a column per step.
        communities: A label per person. By default the connected components, numbered from 0.
        held_out: Communities that are left out of the fit, and only simulated.
        fixed: Values for numbers that are not to be fitted, such as `{"spontaneous": 0}`.
        by_group: False gives all groups one threshold and one spontaneous chance. A group's
            reluctance can then pass for prejudice.
        levels: What the spontaneous chance varies with, among "steps", "communities" and
            "covariates". With `()` it is constant. A fit by moments gets only a trend in the steps.
        placebos: The most surveys without influence, simulated and permuted each, with which the
            real one is compared. With 0, that test takes the chi-squared approximation.
        resamples: The refits in `draws`, which are made when first needed.
        starts: The number of starting points.

    >>> import epijax as ej
    >>> people, survey = ej.datasets.village_survey()  # synthetic, with a factor of 0.5
    >>> fitted = ej.calibrate(people, survey["adoption_step"], steps=9, placebos=0)
    >>> low, high = fitted.interval["bias.factor"]
    >>> low < 0.5 < high < 1
    True
    """
    if not (setup := make_setup(scenario)).is_threshold_model:
        raise InputError(
            f"calibrate fits Threshold by share on ties that stay, and not {setup.name}. To fit "
            "that all the same, give scenario.replace(rule=None).at_step(0)."
        )
    scenario = scenario_of(scenario).replace(rule=None)  # an earlier fit's rule has no part in this
    starts, generator = whole_number("starts", starts, 1), numpy_generator(random_seed)
    resamples, placebos = (
        whole_number("resamples", resamples, 0),
        whole_number("placebos", placebos, 0),
    )
    if 0 < placebos < _FEWEST_PLACEBOS:
        raise InputError(
            f"placebos is {placebos}, too few for a test at 5%. Give 0, or 20 or more."
        )
    survey = check_survey(
        scenario,
        adoption_step,
        steps=steps,
        start=start,
        covariates=covariates,
        communities=communities,
        held_out=held_out,
        never=never,
    )
    refuse_codes(survey.covariates, survey.community, survey.communities)
    unknowns, has_times = Unknowns(survey, paths, fixed, by_group, levels), survey.times is not None
    for_tests, for_refits = generator.spawn(2)
    with progress_bar(None, "batches of runs", progress and not has_times) as bar:
        fitter = Likelihood(unknowns) if has_times else Matching(unknowns, generator, bar.update)
        fits = fitter.search(unknowns.starts(starts, generator))
        best = min(fits, key=lambda fit: fit.deviance)
        others = unknowns.starts(starts if has_times else 1, generator)[: starts * has_times]
        best, rivals = inference.fit_rivals(fitter, unknowns, best, others, unknowns.rivals())
        dispersion, misfit = inference.dispersion_of(fitter, unknowns, best)
        models = inference.model_table(fitter, unknowns, {FITTED: best} | rivals, dispersion)
        p_influence, null, influence = models["p_value"][NO_INFLUENCE], rivals[NO_INFLUENCE], None
        can_simulate = placebos and p_influence >= 0 and not unknowns.barred.any()
        if isinstance(fitter, Likelihood) and can_simulate:
            influence = weigh_influence(
                fitter, unknowns, null.vector, p_influence, placebos, for_tests
            )
            p_influence = influence.p_value
        # The intervals may meet a better fit. If that one shows influence, they are made again.
        for shows_influence in [False, True] if p_influence >= 0.05 else [True]:
            options = {"shows_influence": shows_influence, "progress": progress and has_times}
            first = best
            best, ends = inference.intervals(fitter, unknowns, best, dispersion, **options)
            if best.deviance < first.deviance:
                rivals = inference.refit_rivals(fitter, unknowns, best, rivals)
            models = inference.model_table(fitter, unknowns, {FITTED: best} | rivals, dispersion)
            if influence is not None:
                models.loc[NO_INFLUENCE, "p_value"] = p_influence
            if models["p_value"][NO_INFLUENCE] >= 0.05:
                break
        nested = inference.nested_table(fitter, unknowns, best, null, dispersion)

    table, setup = inference.parameter_table(unknowns, best, ends), unknowns.setup(best.vector)
    # A network in which nobody listens is a fair one too.
    p_value = float(models["p_value"][[FAIR, NO_INFLUENCE]].max()) if FAIR in rivals else math.nan
    runs = simulated_times(setup, survey.steps, keys_from(generator, _RUNS))
    take_up, (checks, exposure) = take_up_table(survey, runs), check_fit(survey, setup, runs)
    agreeing = sum(fit.deviance < best.deviance + fitter.tolerance for fit in fits)
    doubts = (
        *cautions.of_search(
            best.converged, agreeing, starts if has_times and shows_influence else 1
        ),
        *cautions.of_assumptions(unknowns),
        *cautions.of_numbers(table, shows_influence),
        *cautions.of_placebos(influence),
        *cautions.of_finding(models, p_value, unknowns.by_group),
        *cautions.of_model(unknowns, checks, take_up, dispersion, misfit),
    )
    for doubt in doubts:
        warn(doubt)
    return Calibration(
        "likelihood" if has_times else "moments",
        *(table, models, p_value, take_up, best.converged, doubts),
        nested=nested,
        levels=level_table(unknowns, best.vector, getattr(fitter, "spreads", {})),
        checks=check_table(checks | {PLACEBO: influence.p_placebo if influence else math.nan}),
        exposure=exposure,
        placebos=_placebo_table(influence),
        resamples=resamples,
        _unknowns=unknowns,
        _seed=int(for_refits.integers(2**32)),
    )


def _placebo_table(influence: Influence | None) -> pd.DataFrame | None:
    if influence is None:
        return None
    gains: dict[str, Any] = {
        "observed": [influence.gain],
        "placebo": influence.placebos,
        "simulated": influence.simulated,
    }
    rows = [(kind, float(gain)) for kind, some in gains.items() for gain in some]
    return pd.DataFrame(rows, columns=["survey", "gain"])
