"""The moments of a survey without adoption times: counts of adopters, by whom they hear."""

from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.pytree import in_current_precision
from epijax.engine.backends.vmap_last import Batched, vmap_last
from epijax.model.credibility import Attention, attention
from epijax.model.scenario import averaged, has_prejudice_model
from epijax.studies.calibration.parameters import Unknowns
from epijax.studies.calibration.survey import Survey

# Shares are counted in overlapping bands that peak here.
_PEAKS = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0)
_MOST_CURVE_POINTS = 8
_weighted_sums = partial(jnp.matmul, precision="highest")  # a GPU would round its inputs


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
    survey = unknowns.survey
    scenario = averaged(survey.scenario, 0, survey.steps - 1)
    has_bias = has_prejudice_model(scenario)
    unbiased = scenario.fair() if has_bias else scenario
    members = np.asarray(scenario.membership, float)[: None if has_bias else 0]
    voices = np.array([unbiased.share(row) for row in members]).reshape(members.shape)
    # A curve's last point repeats the final status, and its first the seeds.
    on_curve = np.isfinite(cast(np.ndarray, survey.curves))
    on_curve[:, 0] = on_curve[np.arange(len(on_curve)), survey.horizons] = False
    points = np.flatnonzero(on_curve.any(axis=0))
    points = points[:: max(-(-len(points) // _MOST_CURVE_POINTS), 1)]
    traits = [*unknowns.traits.groups.values(), *(one.values for one in unknowns.traits.covariates)]
    traits += [] if unknowns.offers is None else [unknowns.offers.parts]
    frame = Frame(
        network=jax.jit(attention)(unbiased),
        members=members,
        voices=voices,
        traits=np.array(traits),
        horizon=survey.horizons[survey.community],
        on_curve=on_curve[survey.community][:, points].T,
        points=points,
        counts=None,
        explained=None,
    )
    exposure = [sets * value for sets, value in jax.jit(_surroundings)(frame, scenario.seeds)]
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


def _of_one_run(frame: Frame, step: jax.Array) -> jax.Array:
    """(moments,)."""
    curve = [
        _weighted_sums((seen * frame.counts)[None], jnp.where(step <= point, 1.0, 0.0))
        for point, seen in zip(frame.points, frame.on_curve, strict=True)
    ]
    adopted = jnp.where(step <= frame.horizon, 1.0, 0.0)
    return jnp.concatenate([*curve, _of_final_status(frame, adopted)])


def _of_final_status(frame: Frame, adopted: jax.Array) -> jax.Array:
    """The adopters with each trait; and the adopters, and the others, in each surrounding."""
    sums = [
        _weighted_sums(sets * frame.explained, some * value)
        for sets, value in _surroundings(frame, adopted)
        for some in (adopted, 1 - adopted)
    ]
    return jnp.concatenate([_weighted_sums(frame.traits * frame.explained, adopted), *sums])


def _surroundings(frame: Frame, adopted: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
    """The band of each person's share, and how far each factor moves that share.

    Each (people,) value comes with the (sets, people) who are counted apart.
    """
    share, found = frame.network.share(adopted), []
    edges = [-1.0, *_PEAKS, 2.0]
    by_group = jnp.vstack([jnp.ones_like(frame.horizon, float), frame.members])
    for low, peak, high in zip(edges, edges[1:], edges[2:], strict=False):
        band = jnp.minimum((share - low) / (peak - low), (high - share) / (high - peak))
        sets = by_group if 0 < peak < 1 else by_group[:1]
        found.append((sets, jnp.where((share > 0) & (band > 0), band, 0)))
    for members, voice in zip(frame.members, frame.voices, strict=True):
        # The share's slope in the log factor is at most a quarter.
        slope = 4 * (frame.network.share(adopted * members) - share * voice)
        found.append((jnp.stack([members, 1 - members]), slope))
    return found


@jax.jit
def moments_of_runs(frame: Frame, times: jax.Array) -> jax.Array:
    """(moments, runs), from (people, runs) steps of adoption."""
    return vmap_last(partial(_of_one_run, in_current_precision(frame)), Batched(times)).array
