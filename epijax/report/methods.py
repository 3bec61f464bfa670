"""How a fit was made, in a paragraph that a paper can take."""

from collections.abc import Iterator
from importlib.metadata import version

import pandas as pd

from epijax._version import __version__
from epijax.report.wording import name_in_words
from epijax.studies.calibration.parameters import COMMUNITIES, STEPS
from epijax.studies.calibration.result import Calibration, interval_source


def methods(fit: Calibration, effect: pd.DataFrame | None) -> str:
    """With the settings and the versions."""
    return " ".join(_sentences(fit, effect))


def _sentences(fit: Calibration, effect: pd.DataFrame | None) -> Iterator[str]:
    unknowns = fit._unknowns
    yield (
        "We fitted the credibility-weighted threshold model of Villa et al. (2025), in which each "
        "person's threshold is drawn once from a logistic law, and people may also adopt "
        "spontaneously."
    )
    if fit.scenario.groups and unknowns.by_group:
        yield "Each group had its own mean threshold and spontaneous chance."
    if covariates := unknowns.survey.covariates:
        yield f"The covariates were {', '.join(covariates)}."
    if unknowns.fixed:
        held = [f"the {name_in_words(name)} at {one:g}" for name, one in unknowns.fixed.items()]
        yield f"We fixed {', '.join(held)}."
    if fit.levels is not None:
        spreads = fit.levels.set_index("kind")["spread"].to_dict()
        words = {STEPS: "step", COMMUNITIES: "community"}
        each = " and ".join(
            f"each {words[kind]} (standard deviation {one:.2g})" for kind, one in spreads.items()
        )
        yield (
            f"The log odds of that chance had a level for {each}, shrunk by a normal penalty whose "
            "scale was estimated."
        )
    elif STEPS in unknowns.levels:
        yield (
            "The log odds of that chance were linear in the logarithm of the step, with no levels "
            "for communities."
        )
    else:
        yield "That chance had no levels for steps or communities."
    if fit.method == "likelihood":
        yield f"We maximised the exact likelihood of the adoption times over {fit.steps} steps."
    else:
        yield f"We matched simulated moments of the take-up over {fit.steps} steps."
    yield "Intervals hold the values at which the profiled deviance rises by under 3.84."
    if fit.method != "likelihood":
        yield "A deviance above its degrees of freedom was first divided by the ratio of the two."
    if fit.placebos is None:
        yield "Influence was tested by the chi-squared approximation."
    else:
        counts = fit.placebos["survey"].value_counts()
        yield (
            f"Influence was tested against {counts['simulated']} surveys simulated without it and "
            f"{counts['placebo']} in which times were permuted within communities and groups, "
            "drawn sequentially (Besag and Clifford, 1991); the larger p-value is given. Where "
            "none reached the survey's gain, the chi-squared approximation was used if smaller."
        )
    if pd.notna(fit.p_value):
        yield (
            "Fairness was tested by the rise in deviance under a fair network, and is rejected "
            "only together with no influence."
        )
    if effect is not None and (source := interval_source(effect)):
        yield (
            "The effect of bias is the mean of exact simulations less that with all factors at 1, "
            f"on common draws. Its interval comes from {fit.resamples} {source}."
        )
        if fit.allowed_biases():
            yield (
                "It was widened to hold the same interval at each point of a grid of allowed "
                "biases, where an open end of a factor was taken as 0.01 or 100."
            )
    yield f"This report was made with epijax {__version__} and JAX {version('jax')}."
