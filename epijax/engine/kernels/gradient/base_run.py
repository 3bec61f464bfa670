"""The base run: one exact run of `Sampled`, from which the counterfactuals depart.

Besides who adopts when, it keeps everyone's *slack* at every step: the weight of adopters that they
still lack. A slack of 0 or less persuades. A counterfactual then never adds up a share again. It
only compares the extra weight that someone hears with their slack.
"""

import math
from typing import NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner, kernel
from epijax.engine.kernels.gradient.groups import Tally, tally_run
from epijax.engine.kernels.gradient.model import (
    OFFSET_DRAW,
    SEED_DRAW,
    SPONTANEOUS_DRAW,
    Model,
    draw,
    row_at,
)
from epijax.engine.kernels.noise import (
    EXPONENTIAL,
    LOGISTIC,
    UNIFORM,
    exponential_quantile,
    logistic_quantile,
    quantile,
    uniform,
    words_of_step,
)
from epijax.engine.kernels.ties import WEIGHT_SCALE

INT32_MAX = 2**31 - 1
_PAST_ANY_SHARE = 1.5
_STRETCH = 64  # people among whom one look tells whether anyone speaks


class BaseRun(NamedTuple):
    """Arrays are (people,) of int32 unless noted. Each run overwrites the last."""

    offset: np.ndarray  # of float64. If offsets are redrawn, that of the current step.
    unprompted_step: np.ndarray  # they adopt by then whatever they hear
    adoption_step: np.ndarray
    needed: np.ndarray  # the weight that persuades them at the current step, unless it is redrawn
    heard: np.ndarray  # the weight of the adopters whom they hear at the current step
    slack: np.ndarray  # (steps, people), also after they have adopted
    least_slack: np.ndarray  # over the steps at which they held out


def allocate_base_run(model: Model) -> BaseRun:
    people = len(model.seeds)
    return BaseRun(
        offset=np.empty(people),
        unprompted_step=np.empty(people, np.int32),
        adoption_step=np.empty(people, np.int32),
        needed=np.empty(people, np.int32),
        heard=np.empty(people, np.int32),
        slack=np.empty((model.steps, people), np.int32),
        least_slack=np.empty(people, np.int32),
    )


@kernel
def count_adoptions(
    model: Model,
    keys: np.ndarray,
    run: BaseRun,
    tally: Tally,
    counts: np.ndarray,
    extremes: np.ndarray,
) -> None:
    """Add to (steps + 2, people) `counts` who adopts when, in the runs of these (runs, 4) keys.

    Each run's extremes of the groups go into the (runs, 2, 2) `extremes`.
    """
    for index in range(len(keys)):
        start_run(model, keys[index], run)
        for now in range(model.steps):
            take_step(model, keys[index], run, now)
        for who in range(len(run.adoption_step)):
            counts[run.adoption_step[who], who] += 1
        tally_run(model.groups, run.adoption_step, model.steps, tally)
        for figure in range(2):
            for end in range(2):
                extremes[index, figure, end] = tally.run_extremes[figure, end]


@inner
def start_run(model: Model, key: np.ndarray, run: BaseRun) -> None:
    """Draw everyone's offset, their step of spontaneous adoption, and whether they are a seed."""
    _draw_offsets(model, key, run.offset)
    for who in range(len(run.offset)):
        run.unprompted_step[who] = model.certain_step[who]
        run.heard[who] = 0
        run.least_slack[who] = INT32_MAX
    for who in model.spontaneous_people:
        step = _spontaneous_step(model.log_wait, who, draw(key, SPONTANEOUS_DRAW, who))
        run.unprompted_step[who] = min(step, model.certain_step[who])
    for who in range(len(run.offset)):
        is_seed = draw(key, SEED_DRAW, who) < model.seeds[who]
        run.adoption_step[who] = 0 if is_seed else run.unprompted_step[who]


@inner
def _draw_offsets(model: Model, key: np.ndarray, offset: np.ndarray) -> None:
    """The usual distributions have loops of their own, which become vector instructions."""
    if model.distribution == LOGISTIC:
        for who in range(len(offset)):
            offset[who] = logistic_quantile(draw(key, OFFSET_DRAW, who))
    elif model.distribution == EXPONENTIAL:
        for who in range(len(offset)):
            offset[who] = exponential_quantile(draw(key, OFFSET_DRAW, who))
    elif model.distribution == UNIFORM:
        for who in range(len(offset)):
            offset[who] = np.float32(2) * draw(key, OFFSET_DRAW, who) - np.float32(1)
    else:
        for who in range(len(offset)):
            offset[who] = quantile(model.distribution, draw(key, OFFSET_DRAW, who))
    for who in range(len(offset)):
        offset[who] = min(model.temperature[who] * offset[who], model.max_offset[who])


@inner
def take_step(model: Model, key: np.ndarray, run: BaseRun, now: int) -> bool:
    """Let those who adopted at `now` speak, and decide who adopts at `now + 1`.

    Returns whether any slack may differ from that of the step before.
    """
    ties = model.ties
    adoption_step = run.adoption_step
    people = len(adoption_step)
    slack = run.slack[now]

    has_news = model.is_redrawn or now < len(model.threshold)  # or the thresholds are new
    for first in range(0, people, _STRETCH):
        stretch = adoption_step[first : first + _STRETCH]
        if _holds(stretch, np.int32(now)):
            has_news = True
            for speaker in range(first, first + len(stretch)):
                if adoption_step[speaker] == now:
                    for tie in range(ties.first_tie[speaker], ties.first_tie[speaker + 1]):
                        run.heard[ties.listener[tie]] += ties.weight[tie]
    if not has_news:
        for who in range(people):
            slack[who] = run.slack[now - 1, who]
        return False

    # These loops select and never branch, so that each becomes vector instructions.
    threshold = model.threshold[row_at(model.threshold, now)]
    if model.is_redrawn:
        first_word, second_word = words_of_step(key, now)
        for who in range(people):
            chance = uniform(np.uint32(who), first_word, second_word)
            run.offset[who] = model.temperature[who] * logistic_quantile(chance)
        for who in range(people):
            needed = min(max(threshold[who] + run.offset[who], 0.0), _PAST_ANY_SHARE)
            slack[who] = np.int32(needed * WEIGHT_SCALE) - run.heard[who]
    else:
        if now < len(model.threshold):
            least_heard = model.least_heard
            for who in range(people):
                run.needed[who] = weight_needed(threshold[who] + run.offset[who], least_heard[who])
        for who in range(people):
            slack[who] = run.needed[who] - run.heard[who]
    for who in range(people):
        persuaded_step = np.int32(now + 1) if slack[who] <= 0 else np.int32(INT32_MAX)
        adoption_step[who] = min(adoption_step[who], persuaded_step)
        held_out_by = slack[who] if adoption_step[who] > now + 1 else np.int32(INT32_MAX)
        run.least_slack[who] = min(run.least_slack[who], held_out_by)
    return True


@inner
def _holds(steps: np.ndarray, step: np.int32) -> bool:
    """`step in steps`, in vector instructions."""
    matches = np.int32(0)
    for index in range(len(steps)):
        matches = np.int32(matches + (steps[index] == step))
    return bool(matches > 0)


@inner
def weight_needed(share: float, least_heard: np.int32) -> np.int32:
    """A share as a whole weight. However low it is, some adopter must be heard."""
    return np.int32(max(share * WEIGHT_SCALE, 1.0 * least_heard))


@inner
def _spontaneous_step(log_wait: np.ndarray, who: int, uniform: np.float32) -> float:
    """The first step at which the chance of still waiting is at most `uniform`; or infinity.

    It is the twin of `first_success` in `model.streams`.
    """
    remaining = math.log(uniform)
    last_row = len(log_wait) - 1
    for row in range(last_row):
        remaining -= log_wait[row, who]
        if remaining >= 0:
            return row + 1.0
    if log_wait[last_row, who] < 0:
        return last_row + np.ceil(remaining / log_wait[last_row, who])
    return np.inf
