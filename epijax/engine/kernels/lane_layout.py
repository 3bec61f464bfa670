"""What the `closed_loop` kernel is given. This module needs no Numba."""

from typing import NamedTuple

import jax
import numpy as np

LANES = 32  # scenarios that run side by side: one for each bit of a word

Array = jax.Array | np.ndarray


class ChannelMatrix(NamedTuple):
    """The pattern of `model.network.Channels`, by column, as uint32.

    A channel is a speaker with those of their listeners who believe them equally. A listener is one
    *piece*, or at a hub several, so that no sum of float32 gets long.
    """

    speaker: np.ndarray  # (channels,)
    first_tie: np.ndarray  # (channels + 1,) where each channel's ties begin
    piece: np.ndarray  # (ties,) which one listens
    first_piece: np.ndarray  # (people + 1,) where each person's pieces begin


class Operands(NamedTuple):
    """The float32 numbers of the scenarios, with a row for each person unless noted.

    An operand has no rows if the model lacks it. JAX builds each as (rows,) for one scenario. The
    kernel gets it as (blocks, rows, LANES), or as (1, rows, 1) if all scenarios share it.
    """

    weight: Array  # a row for each tie
    belief: Array  # a row for each channel
    total: Array  # all that they could hear. Left out if it varies: the kernel adds it up faster.
    seeds: Array  # 0 or 1
    resistivity: Array
    responsiveness: Array
    shift: Array  # of `Sampled`, like the next two
    offsets: Array
    spontaneous_step: Array
    gain: Array  # of `LQR`, like the next
    margin: Array
    inputs: Array  # of a `Schedule`: a row for each step and person, step by step
