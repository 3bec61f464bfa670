"""What the gradient kernel is given: the model, the inputs to differentiate in, and a run's key.

Time is counted as in `simulate`: what someone hears at step `now` makes them adopt at `now + 1`.
Seeds adopt at step 0, and the step `steps + 1` means never. All floats are float64.
"""

from typing import NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner
from epijax.engine.kernels.gradient.groups import Groups
from epijax.engine.kernels.noise import uniform
from epijax.engine.kernels.ties import TiesBySpeaker

# A run's key has four words, and each kind of draw hashes another pair of them. The first two
# pairs are those of `Sampled`, so the kernel's runs are the same as that rule's.
OFFSET_DRAW = (0, 1)
SPONTANEOUS_DRAW = (2, 3)
SEED_DRAW = (0, 3)
ROULETTE_DRAW = (2, 1)
STRIDE_DRAW = (1, 2)


class Model(NamedTuple):
    """Arrays are (people,) unless noted. Of rows by step, the last holds for all later steps."""

    ties: TiesBySpeaker
    groups: Groups
    threshold: np.ndarray  # (steps or 1, people), for as long as they have not adopted
    max_offset: np.ndarray  # beyond the reach of any share; the cap keeps weights within int32
    least_heard: np.ndarray  # of int32: with less weight than this, they hear no adopter
    certain_step: np.ndarray  # of int32: they adopt by then in every run, at resistivity 0
    temperature: np.ndarray  # the scale of the offsets
    log_wait: np.ndarray  # (at most steps, people): log(1 - the chance of adopting spontaneously)
    spontaneous_people: np.ndarray  # a list of those who have any such chance
    seeds: np.ndarray  # the chance of being a seed
    distribution: int  # of the offsets, as an index in `laws.OF_KERNELS`
    is_redrawn: bool  # whether offsets are logistic and new at each step, as under `Hazard`
    steps: int
    roulette_factor: float  # the higher it is, the more of the unlikely records are followed
    least_chance: float  # of being followed, however unlikely a record is
    is_two_sided: bool  # whether the records of `holding_out` count too


class Derivatives(NamedTuple):
    """One array for each input: tangents in forward mode, and gradients in reverse mode.

    An array is empty if no derivative in that input is wanted.
    """

    share: np.ndarray  # (ties,)
    threshold: np.ndarray  # (steps or 1, people)
    temperature: np.ndarray  # (people,)
    spontaneous: np.ndarray  # (at most steps, people)
    seeds: np.ndarray  # (people,)


@inner
def involves_leads(wanted: Derivatives) -> bool:
    """Whether any of the wanted inputs acts through people's leads."""
    return len(wanted.share) + len(wanted.threshold) + len(wanted.temperature) > 0


@inner
def row_at(by_step: np.ndarray, now: int) -> int:
    """The row of an array that holds at this step."""
    return min(now, len(by_step) - 1)


@inner
def draw(key: np.ndarray, kind: tuple[int, int], who: int) -> np.float32:
    """A person's uniform draw of one kind, in the run of this (4,) key."""
    return uniform(np.uint32(who), key[kind[0]], key[kind[1]])
