"""Sums over people that a survey without adoption times shows, and that a run shows too."""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from epijax.model.credibility import Attention, attention
from epijax.model.scenario import Scenario
from epijax.model.simulate import Run
from epijax.studies.calibration.survey import Survey
from epijax.studies.calibration.unknowns import Unknowns
from epijax.studies.effect import has_prejudice_model

# Shares are counted in overlapping bands that peak here.
_PEAKS = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0)
_MOST_CURVE_POINTS = 8


class Frame(NamedTuple):
    """What the moments need beside an outcome."""

    network: Attention  # without bias, so that no moment depends on what is fitted
    members: Any  # (groups, people), of the groups that a factor acts on
    voices: Any  # (groups, people): the share of attention that each group gets
    traits: Any  # (traits, people): groups, covariates and exposure to the seeds
    horizon: Any  # (people,)
    on_curve: Any  # (points, people): whether their community's curve has this point
    points: Any  # (points,) steps
    counts: Any  # (people,) how often their community counts
    explained: Any  # (people,) the same, but 0 for seeds


def frame_of(unknowns: Unknowns) -> Frame:
    """With each community that is fitted counted once."""
    survey, scenario = unknowns.survey, unknowns.survey.scenario
    has_bias = has_prejudice_model(scenario)
    unbiased = scenario.fair() if has_bias else scenario
    members = np.asarray(scenario.membership, float)[: None if has_bias else 0]
    voices = np.array([unbiased.share(row) for row in members]).reshape(members.shape)
    # A curve's last point repeats the final status, and its first the seeds.
    on_curve = np.isfinite(cast(np.ndarray, survey.curves))
    on_curve[:, 0] = on_curve[np.arange(len(on_curve)), survey.horizons] = False
    points = np.flatnonzero(on_curve.any(axis=0))
    points = points[:: max(-(-len(points) // _MOST_CURVE_POINTS), 1)]
    levels = unknowns.fitted.design.threshold.matrix
    frame = Frame(
        network=jax.jit(attention)(unbiased),
        members=members,
        voices=voices,
        traits=levels[:, levels.any(axis=0)].T,
        horizon=survey.horizons[survey.community],
        on_curve=on_curve[survey.community][:, points].T,
        points=points,
        counts=None,
        explained=None,
    )
    exposure = jax.jit(_surroundings)(frame, scenario.seeds)
    frame = frame._replace(traits=np.vstack([frame.traits, *exposure]))
    return recounted(frame, survey, np.ones(len(survey.communities)))


def recounted(frame: Frame, survey: Survey, counts: np.ndarray) -> Frame:
    """With each community that is fitted counted so many times."""
    each = (1.0 * counts * ~survey.held_out)[survey.community]
    return frame._replace(counts=each, explained=each * ~survey.is_seed)


def observed_moments(frame: Frame, survey: Survey) -> np.ndarray:
    """(moments,)."""
    rates = cast(np.ndarray, survey.curves)[survey.community][:, frame.points].T
    curve = np.where(frame.on_curve, rates, 0) @ frame.counts
    return np.concatenate([curve, jax.jit(_of_final_status)(frame, 1.0 * survey.adopted)])


def simulated_moments(frame: Frame, _: Scenario, run: Run) -> jax.Array:
    """(moments,)."""
    step = jnp.where(run.final_adoption == 1, run.waiting, jnp.inf)
    curve = [
        jnp.where(step <= point, seen * frame.counts, 0).sum()[None]
        for point, seen in zip(frame.points, frame.on_curve, strict=True)
    ]
    adopted = jnp.where(step <= frame.horizon, 1.0, 0.0)
    return jnp.concatenate([*curve, _of_final_status(frame, adopted)])


def _of_final_status(frame: Frame, adopted: jax.Array) -> jax.Array:
    """The adopters with each trait; and the adopters, and the others, in each surrounding."""
    joined = frame.explained * adopted
    around = _surroundings(frame, adopted)
    sums = [(some * row).sum() for some in (joined, frame.explained - joined) for row in around]
    return jnp.concatenate([frame.traits @ joined, jnp.stack(sums)])


def _surroundings(frame: Frame, adopted: jax.Array) -> list[jax.Array]:
    """Rows by person: the band of their share, also by group, and how far each factor moves it."""
    share, rows = frame.network.share(adopted), []
    edges = [-1.0, *_PEAKS, 2.0]
    for low, peak, high in zip(edges, edges[1:], edges[2:], strict=False):
        band = jnp.minimum((share - low) / (peak - low), (high - share) / (high - peak))
        rows.append(jnp.where((share > 0) & (band > 0), band, 0))
    for members, voice in zip(frame.members, frame.voices, strict=True):
        # The share's slope in the log factor is at most a quarter.
        slope = 4 * (frame.network.share(adopted * members) - share * voice)
        rows += [slope * members, slope * (1 - members)]
        rows += [band * members for band in rows[1 : len(_PEAKS) - 1]]
    return rows
