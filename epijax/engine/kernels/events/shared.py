"""32 scenarios side by side, for large and fast cascades.

In those, most people hear news at every step until they adopt. So it is fastest for each to add up
all that they hear, in every scenario at once, and to write nothing but their decision. Each
scenario has a *lane* (see `vectors`): a slack is a row of 32 numbers, and a yes or no is a mask of
32 bits.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from epijax.engine.kernels.compile import inner, int64, kernel
from epijax.engine.kernels.events.thresholds import TILE, Population, draw_tile
from epijax.engine.kernels.lane_layout import LANES
from epijax.engine.kernels.ties import TiesBySpeaker
from epijax.engine.kernels.vectors import ALL_LANES, aligned, load, negative, subtract_where


class TiesByListener(NamedTuple):
    """The transpose of `TiesBySpeaker`."""

    first_tie: np.ndarray
    speaker: np.ndarray
    weight: np.ndarray


def by_listener(ties: TiesBySpeaker) -> TiesByListener:
    people = len(ties.first_tie) - 1
    parts = ties.weight, ties.listener.view(np.int32), ties.first_tie.view(np.int32)
    turned = csr_array(parts, shape=(people, people)).tocsc()
    return TiesByListener(
        first_tie=turned.indptr.view(np.uint32),
        speaker=turned.indices.view(np.uint32),
        weight=turned.data,
    )


class Block(NamedTuple):
    """Room for `LANES` scenarios at a time."""

    slack: np.ndarray  # (people, LANES) of int32, before they hear anyone
    adopted: np.ndarray  # (people,) masks of the lanes in which they have
    adopts: np.ndarray  # (people,) the same for the next step
    waiting: np.ndarray  # (people,) a list of those who have yet to adopt in some lane
    noise: np.ndarray  # (TILE,) of float32
    drawn: np.ndarray  # (LANES, TILE) of int32: slack, before it is transposed


def allocate_block(people: int) -> Block:
    return Block(
        slack=aligned(people, np.int32),
        adopted=np.empty(people, np.uint32),
        adopts=np.empty(people, np.uint32),
        waiting=np.empty(people, np.uint32),
        noise=np.empty(TILE, np.float32),
        drawn=np.empty((LANES, TILE), np.int32),
    )


@kernel
def side_by_side(
    population: Population,
    ties: TiesByListener,
    keys: np.ndarray,
    seeds: np.ndarray,
    block: Block,
    adopters: np.ndarray,
) -> bool:
    """Run a scenario for each column of `adopters`, and return whether their draws were valid."""
    adopted = block.adopted
    adopts = block.adopts
    is_valid = True
    for first in range(0, adopters.shape[1], LANES):
        is_valid &= _start(population, keys[:, first:], block)
        for lane in range(LANES):
            for seed in seeds[min(first + lane, len(seeds) - 1)]:
                adopted[seed] |= 1 << lane
        for who in population.unprompted:
            adopts[who] = ALL_LANES

        still_waiting = len(adopted)
        for _ in range(population.steps):
            still_waiting = _decide(ties, block, still_waiting)
            news = np.uint32(0)
            for who in range(len(adopted)):
                news = np.uint32(news | (adopts[who] ^ adopted[who]))
                adopted[who] = adopts[who]
            if not news:
                break

        for who in range(len(adopted)):
            counts = adopters[population.kind[who], first : first + LANES]
            lanes = adopted[who]
            for lane in range(LANES):
                counts[lane] += np.uint32(lanes & np.uint32(1 << lane)) != 0
    return is_valid


@inner
def _start(population: Population, keys: np.ndarray, block: Block) -> bool:
    """Let everyone wait, with their slack in each lane."""
    people = len(block.waiting)
    is_valid = True
    for first in range(0, people, TILE):
        count = min(TILE, people - first)
        for lane in range(LANES):
            key = keys[0, lane], keys[1, lane]
            is_valid &= draw_tile(
                population, key, first, block.noise[:count], block.drawn[lane, :count]
            )
        for index in range(count):
            who = np.uint64(first + index)
            block.waiting[who] = who
            block.adopted[who] = 0
            block.adopts[who] = 0
            for lane in range(LANES):
                block.slack[who, lane] = block.drawn[lane, index]
    return is_valid


@inner
def _decide(ties: TiesByListener, block: Block, waiting: int) -> int:
    """One step for so many of the list of those who wait. Returns how many stay on it."""
    still_waiting = int64(0)
    for index in range(waiting):
        who = block.waiting[index]
        slack = load(block.slack, who)
        for tie in range(ties.first_tie[who], ties.first_tie[np.uint64(who + 1)]):
            slack = subtract_where(block.adopted[ties.speaker[tie]], slack, ties.weight[tie])
        block.adopts[who] |= block.adopted[who] | negative(slack)
        block.waiting[np.uint64(still_waiting)] = who
        still_waiting += block.adopts[who] != ALL_LANES
    return still_waiting
