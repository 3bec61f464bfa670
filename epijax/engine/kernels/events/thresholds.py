"""What the scenarios of a cascade have in common, and the slack with which each person starts.

Under every rule and every kind of `Replicates`, that is

    slack(x) = unit(x) * clip(base(x) + noise(x), least, highest)

where the noise is `spread` times a draw from a distribution, or a number from a user's table.
"""

from typing import NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner
from epijax.engine.kernels.noise import (
    EXPONENTIAL,
    LOGISTIC,
    UNIFORM,
    exponential_quantile,
    logistic_quantile,
    quantile,
    uniform,
)
from epijax.engine.kernels.ties import WEIGHT_SCALE, TiesBySpeaker

Key = tuple[np.uint32, np.uint32]

OUT_OF_REACH = np.float32(1.5 * WEIGHT_SCALE)  # the most slack, which is far from an adopter's
TILE = 256  # people who draw at once, and whose numbers stay in the fastest cache
_LEAST_POSITIVE = np.finfo(np.float32).tiny


class Table(NamedTuple):
    """A user's (rows, people) resistivities, which are read where they lie. One field is empty."""

    doubles: np.ndarray
    singles: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> "Table":
        """From an array of float64 or float32."""

        def if_of(dtype: type) -> np.ndarray:
            own: np.ndarray = np.ascontiguousarray(
                rows if rows.dtype == dtype else rows[:0], dtype
            ).view()
            own.flags.writeable = False  # Numba would compile again for each kind of array
            return own

        return cls(doubles=if_of(np.float64), singles=if_of(np.float32))


class Thresholds(NamedTuple):
    """The terms of the formula above, in float32."""

    unit: np.ndarray  # (people,) in whole weights
    base: np.ndarray  # (rows, people). Only redrawn ones have a row by step; the last then holds.
    highest: np.float32
    least: np.float32 = np.float32(0)
    spread: np.float32 = np.float32(0)
    distribution: int = UNIFORM
    is_redrawn: bool = False  # at each step, from the logistic distribution
    table: Table = Table.of(np.zeros((0, 0)))  # if there is one, a key's first word is its row


class Population(NamedTuple):
    """What the scenarios have in common."""

    ties: TiesBySpeaker  # with `SPARE_TIES` after the last
    thresholds: Thresholds
    everyone: np.ndarray  # (people,) of uint32: 0, 1, 2 and so on
    kind: np.ndarray  # (people,) of uint32: adopters are counted by kind
    unprompted: np.ndarray  # of uint32: a list of those with resistivity 0, who adopt at step 1
    steps: int


@inner
def draw_tile(
    population: Population, key: Key, first: int, noise: np.ndarray, slack: np.ndarray
) -> bool:
    """Fill `slack` with that of the people from `first` on. `noise` is room of the same length.

    Returns:
        False if a resistivity in the table is 0 or out of range. The slack is then not valid.
    """
    thresholds = population.thresholds
    table = thresholds.table
    is_valid = True
    if len(table.doubles):
        is_valid = _read(table.doubles[key[0], first:], thresholds.highest, noise)
    elif len(table.singles):
        is_valid = _read(table.singles[key[0], first:], thresholds.highest, noise)
    else:
        draw_noise(thresholds, key, population.everyone[first:], noise)
    for index in range(len(slack)):
        slack[index] = slack_of(thresholds, np.uint64(first + index), noise[index])
    return is_valid


@inner
def draw_noise(thresholds: Thresholds, key: Key, people: np.ndarray, noise: np.ndarray) -> None:
    """Fill `noise` with the draws of the first of these people.

    The usual distributions have loops of their own, which become vector instructions.
    """
    spread = thresholds.spread
    if thresholds.distribution == UNIFORM:
        for index in range(len(noise)):
            chance = uniform(people[index], key[0], key[1])
            noise[index] = spread * (np.float32(2) * chance - np.float32(1))
    elif thresholds.distribution == LOGISTIC:
        for index in range(len(noise)):
            noise[index] = spread * logistic_quantile(uniform(people[index], key[0], key[1]))
    elif thresholds.distribution == EXPONENTIAL:
        for index in range(len(noise)):
            noise[index] = spread * exponential_quantile(uniform(people[index], key[0], key[1]))
    else:
        for index in range(len(noise)):
            chance = uniform(people[index], key[0], key[1])
            noise[index] = spread * quantile(thresholds.distribution, chance)


@inner
def slack_of(thresholds: Thresholds, who: np.uint64, noise: np.float32) -> np.int32:
    """The formula, for someone with this noise."""
    threshold = min(max(thresholds.base[0, who] + noise, thresholds.least), thresholds.highest)
    return np.int32(min(thresholds.unit[who] * threshold, OUT_OF_REACH))


@inner
def _read(row: np.ndarray, highest: np.float32, noise: np.ndarray) -> bool:
    """The check costs nothing here, whereas a pass of its own would take as long as the cascade."""
    is_valid = True
    for index in range(len(noise)):
        is_valid &= (row[index] >= _LEAST_POSITIVE) & (row[index] <= highest)
        noise[index] = row[index]
    return is_valid
