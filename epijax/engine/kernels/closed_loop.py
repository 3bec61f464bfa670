"""`simulate.advance` for blocks of 32 scenarios side by side, in which only new adopters speak.

It takes the exact and the sampled rule, under no policy, `LQR` or `Schedule`. Each scenario of a
block has a *lane*: a person's number is a row of 32 floats, and a yes or no is a mask of 32 bits
(see `vectors`). A step has two halves:

1. Whoever has just adopted, in any lane, adds their voice to what their listeners have heard.
2. Whoever still waits, in any lane, decides, and is then paid what the policy offers.

This is the one kernel that does not read `TiesBySpeaker`. In a sweep of the bias, a tie's share
differs from lane to lane, so that layout would need 32 weights for each tie, rebuilt for each
block. In JAX's channel matrix all lanes share a tie's weight, and only a channel's belief differs.
"""

from typing import NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner, kernel
from epijax.engine.kernels.lane_layout import LANES, Array, ChannelMatrix, Operands
from epijax.engine.kernels.vectors import ALL_LANES, Mask, Row, aligned, load, repeat, store, where
from epijax.model.policies import RESIDUE
from epijax.model.rules import TIE_TOLERANCE

_LEAST_EXCESS = np.float32(np.finfo(np.float32).tiny ** 0.5)  # as in `LQR.step`
_LAST_BIT = 63  # of `_Block.due`, which stands for that step and all later ones


class Totals(NamedTuple):
    """Each is (blocks, people, LANES), at the end of the runs."""

    adoption_step: np.ndarray  # 0 for a seed, and steps + 1 for never
    spend: np.ndarray


class _Block(NamedTuple):
    """The state of the block that is running, besides its part of the totals."""

    heard: np.ndarray  # (pieces, LANES) the weight of the adopters so far
    has_news: np.ndarray  # (pieces,) whether `heard` has changed since `_take_news`
    resistivity: np.ndarray  # (people, LANES)
    total: np.ndarray  # (people, LANES), if it is not among the operands
    target: np.ndarray  # (people, LANES) of `LQR`
    waits: np.ndarray  # (people,) masks of the lanes in which they have not adopted
    speaks: np.ndarray  # (people,) masks of the lanes in which they have just adopted
    due: np.ndarray  # (people,) a bit for each step at which they adopt spontaneously in some lane


def run(
    matrix: ChannelMatrix,
    operands: Operands,
    blocks: int,
    steps: int,
    allow_negative: bool,
    least_resistivity: float,
) -> Totals:
    """Run `blocks` times `LANES` scenarios.

    `allow_negative` is the option of `LQR`, and `least_resistivity` that of the `Setup`.
    """
    people = len(matrix.first_piece) - 1
    pieces = int(matrix.first_piece[-1])

    def per_person() -> np.ndarray:
        return aligned(blocks * people, np.float32).reshape(blocks, people, LANES)

    totals = Totals(adoption_step=per_person(), spend=per_person())
    state = _Block(
        heard=aligned(pieces, np.float32),
        has_news=np.empty(pieces, bool),
        resistivity=aligned(people, np.float32),
        total=aligned(people, np.float32),
        target=aligned(people, np.float32),
        waits=np.empty(people, np.uint32),
        speaks=np.empty(people, np.uint32),
        due=np.empty(people, np.uint64),
    )
    _run_blocks(
        matrix, operands, totals, state, steps, allow_negative, np.float32(least_resistivity)
    )
    return totals


@kernel
def _run_blocks(
    matrix: ChannelMatrix,
    operands: Operands,
    totals: Totals,
    state: _Block,
    steps: int,
    allow_negative: bool,
    least_resistivity: np.float32,
) -> None:
    people = len(state.waits)
    resistivity = state.resistivity
    has_policy = _has(operands.gain) or _has(operands.inputs)
    for block in range(len(totals.spend)):
        spend = totals.spend[block]
        adoption_step = totals.adoption_step[block]
        if not _has(operands.total):
            _add_up_totals(matrix, operands.weight, operands.belief, block, state)
        _start(operands, block, steps, totals, state)

        for step in range(steps):
            _speak(matrix, operands.weight, operands.belief, block, state)
            may_change = has_policy or _has(operands.spontaneous_step)
            anyone_waits = False
            for who in range(people):
                state.speaks[who] = 0
                if state.waits[who] == 0:
                    continue

                # Without a policy, only news can change someone's mind.
                adopts = Mask(0)
                if has_policy or _take_news(matrix.first_piece, state.has_news, who):
                    share = _share(matrix.first_piece, operands.total, block, state, who)
                    adopts = _is_persuaded(operands, block, who, share, load(resistivity, who))
                    if step == 0 and _has(operands.gain):  # `LQR.init`
                        aim = share - _row(operands.margin, block, who)
                        store(state.target, who, where(aim > repeat(0), aim, repeat(0)))
                if state.due[who] & _bit_of_step(step + 1):
                    adopts |= repeat(step + 1) >= _row(operands.spontaneous_step, block, who)

                if has_policy:
                    before = load(resistivity, who)
                    if _has(operands.gain):
                        excess = before - load(state.target, who)
                        offer = _lqr_offer(_row(operands.gain, block, who), excess, allow_negative)
                    else:
                        offer = _scheduled_offer(operands.inputs, block, step * people + who)
                    paid = where(state.waits[who], offer, repeat(0))
                    change = _row(operands.responsiveness, block, who) * paid
                    store(resistivity, who, _paid_down(before, change, least_resistivity))
                    store(spend, who, load(spend, who) + paid)

                adopts_now = adopts & state.waits[who]
                if adopts_now:
                    may_change = True
                    state.speaks[who] = adopts_now
                    state.waits[who] ^= adopts_now
                    so_far = load(adoption_step, who)
                    store(adoption_step, who, where(adopts_now, repeat(step + 1), so_far))
                anyone_waits |= state.waits[who] != 0
            if not (may_change and anyone_waits):
                break


@inner
def _start(operands: Operands, block: int, steps: int, totals: Totals, state: _Block) -> None:
    """The state at step 0."""
    _silence(state.heard, state.has_news)
    spontaneous_step = operands.spontaneous_step
    for who in range(len(state.waits)):
        is_seed = _row(operands.seeds, block, who) >= repeat(1)
        state.speaks[who] = is_seed
        state.waits[who] = ~is_seed
        store(state.resistivity, who, _row(operands.resistivity, block, who))
        store(totals.spend[block], who, repeat(0))
        store(totals.adoption_step[block], who, where(is_seed, repeat(0), repeat(steps + 1)))

        # These bits spare most steps the load of a person's row of spontaneous steps.
        state.due[who] = 0
        if _has(spontaneous_step):
            own_block = min(block, len(spontaneous_step) - 1)
            for lane in range(spontaneous_step.shape[2]):
                state.due[who] |= _bit_of_step(float(spontaneous_step[own_block, who, lane]))


@inner
def _add_up_totals(
    matrix: ChannelMatrix, weight: Array, belief: Array, block: int, state: _Block
) -> None:
    """What each person would hear if everyone adopted. Infinity for nothing gives a share of 0."""
    for who in range(len(state.speaks)):
        state.speaks[who] = ALL_LANES
    _silence(state.heard, state.has_news)
    _speak(matrix, weight, belief, block, state)
    for who in range(len(state.speaks)):
        total = _heard(matrix.first_piece, state.heard, who)
        store(state.total, who, where(total > repeat(0), total, repeat(np.inf)))


@inner
def _silence(heard: np.ndarray, has_news: np.ndarray) -> None:
    """Nobody has been heard, and everyone is yet to decide."""
    for piece in range(len(heard)):
        store(heard, piece, repeat(0))
        has_news[piece] = True


@inner
def _speak(matrix: ChannelMatrix, weight: Array, belief: Array, block: int, state: _Block) -> None:
    """Add the voices in `state.speaks` to what their listeners have heard."""
    for channel in range(len(matrix.speaker)):
        lanes = state.speaks[matrix.speaker[channel]]
        if lanes:
            voice = where(lanes, _row(belief, block, channel), repeat(0))
            for tie in range(matrix.first_tie[channel], matrix.first_tie[channel + 1]):
                piece = matrix.piece[tie]
                said = _row(weight, block, tie) * voice
                store(state.heard, piece, load(state.heard, piece) + said)
                state.has_news[piece] = True


@inner
def _take_news(first_piece: np.ndarray, has_news: np.ndarray, who: int) -> bool:
    """Whether someone may have heard more since this was last asked. A hub always may."""
    piece = first_piece[who]
    is_hub = first_piece[who + 1] > piece + 1
    if has_news[piece] or is_hub:
        has_news[piece] = False
        return True
    return False


@inner
def _share(first_piece: np.ndarray, total: Array, block: int, state: _Block, who: int) -> Row:
    own_total = _row(total, block, who) if _has(total) else load(state.total, who)
    return _heard(first_piece, state.heard, who) / own_total


@inner
def _heard(first_piece: np.ndarray, heard: np.ndarray, who: int) -> Row:
    """The sum over a person's pieces."""
    total = load(heard, first_piece[who])
    for piece in range(first_piece[who] + 1, first_piece[who + 1]):
        total = total + load(heard, piece)
    return total


@inner
def _is_persuaded(operands: Operands, block: int, who: int, share: Row, resistivity: Row) -> Mask:
    """The comparison of `Exact`; or if there are offsets, that of `Sampled`."""
    if not _has(operands.offsets):
        return share >= resistivity * repeat(1 - TIE_TOLERANCE)
    lead = share - resistivity - _row(operands.shift, block, who)
    is_persuaded = (share > repeat(0)) & (lead >= _row(operands.offsets, block, who))
    is_certain = repeat(0) >= resistivity
    return Mask(is_persuaded | is_certain)


@inner
def _lqr_offer(gain: Row, excess: Row, allow_negative: bool) -> Row:
    """`LQR.step`, for the excess of a resistivity over its target."""
    acts = excess > repeat(_LEAST_EXCESS)
    if allow_negative:
        acts |= repeat(-_LEAST_EXCESS) > excess
    return where(acts, gain * excess, repeat(0))


@inner
def _scheduled_offer(inputs: Array, block: int, index: int) -> Row:
    """A schedule offers nothing after its last step."""
    return _row(inputs, block, index) if index < inputs.shape[1] else repeat(0)


@inner
def _paid_down(resistivity: Row, change: Row, lowest: np.float32) -> Row:
    """`policies.paid_down`."""
    moved = resistivity + change
    left = where(resistivity > repeat(lowest), repeat(lowest), resistivity)
    moved = where(repeat(RESIDUE) * resistivity > moved, left, moved)
    return where(moved > repeat(1), repeat(1), moved)


@inner
def _has(operand: Array) -> bool:
    return operand.shape[1] > 0


@inner
def _row(operand: Array, block: int, index: int) -> Row:
    """One row of an operand, in the lanes of this block."""
    is_shared = operand.shape[2] == 1
    if is_shared:
        return repeat(operand[0, np.uint64(index), 0])
    return load(operand, block * operand.shape[1] + index)


@inner
def _bit_of_step(step: float) -> np.uint64:
    return np.uint64(1) << np.uint64(min(np.float32(step), np.float32(_LAST_BIT)))
