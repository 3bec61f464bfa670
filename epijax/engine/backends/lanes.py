"""Batches whose steps run on `kernels.closed_loop`. JAX starts and measures them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epijax.dynamics.protocol import ADOPT
from epijax.engine.backends.dense import Batch
from epijax.engine.backends.vmap_last import Batched, arrays, batch_all, is_batched
from epijax.engine.chunks import first_cases
from epijax.engine.kernels.lane_layout import LANES, Array, ChannelMatrix, Operands
from epijax.model.credibility import attention
from epijax.model.noise import Sampled
from epijax.model.policies import LQR, Schedule
from epijax.model.rules import Exact
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.model.simulate import Record, Run, State, finish

_MOST_PEOPLE = 2**19  # beyond which 32 scenarios at once take gigabytes
_LEAST_TIE_VISITS = 2e8  # less work than this takes less time than loading Numba


def has_whole_adoption(setup: Setup) -> bool:
    """Whether the rule turns seeds of 0 or 1 into adoption of 0 or 1."""
    return type(setup.rule) in (Exact, Sampled) and setup.is_threshold_model


def can_run(setup: Setup) -> bool:
    """Whether the kernel has this model."""
    return (
        has_whole_adoption(setup)
        and (setup.policy is None or type(setup.policy) in (LQR, Schedule))
        and jnp.result_type(float) == jnp.float32
        and setup.scenario.people <= _MOST_PEOPLE
    )


def is_worthwhile(setup: Setup, steps: int, total: int) -> bool:
    """Whether so many cases fill half the lanes, and repay loading Numba."""
    tie_visits = total * steps * (setup.scenario.ties + setup.scenario.people)
    return 2 * total >= LANES and tie_visits >= _LEAST_TIE_VISITS


def measure_lanes(
    setup: Setup, values: Any, steps: int, summary: Callable[[Scenario, Run], Any], draws: Any
) -> Any:
    """`measure_batch` for a summary that reads no history. The last case fills any idle lanes."""
    size = jax.tree.leaves((values, draws))[0].shape[-1]
    if size % LANES == 0:
        return _measure_blocks(setup, values, steps, summary, draws)
    padded = np.minimum(np.arange(size + -size % LANES), size - 1)
    values, draws = jax.tree.map(lambda leaf: np.asarray(leaf)[..., padded], (values, draws))
    return first_cases(_measure_blocks(setup, values, steps, summary, draws), size)


def _measure_blocks(
    setup: Setup, values: Any, steps: int, summary: Callable[[Scenario, Run], Any], draws: Any
) -> Any:
    from epijax.engine.kernels import closed_loop  # Numba is slow to import

    totals = closed_loop.run(
        matrix=_channel_matrix(setup.scenario),
        operands=jax.tree.map(_read_only, _start(setup, values, draws)),
        blocks=jax.tree.leaves((values, draws))[0].shape[-1] // LANES,
        steps=steps,
        allow_negative=isinstance(setup.policy, LQR) and setup.policy.allow_negative,
        least_resistivity=setup.least_resistivity,
    )
    return _end(setup, values, draws, summary, steps, tuple(totals))


def _channel_matrix(scenario: Scenario) -> ChannelMatrix:
    """The scenario's own index arrays, without a copy."""

    def unsigned(indices: Array) -> np.ndarray:
        return _read_only(indices).view(np.uint32)

    channels = scenario.channels
    by_channel = channels.pattern.backward
    if channels.pieces is None:
        first_piece = unsigned(np.arange(scenario.people + 1, dtype=np.int32))
    else:
        first_piece = unsigned(channels.pieces.forward.row_starts)
    return ChannelMatrix(
        speaker=unsigned(channels.speaker),
        first_tie=unsigned(by_channel.row_starts),
        piece=unsigned(by_channel.columns),
        first_piece=first_piece,
    )


def _read_only(array: Array) -> np.ndarray:
    """Without a copy. Numba would compile again for arrays that can be written to."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


@jax.jit
def _start(setup: Setup, values: Any, draws: Any) -> Operands:
    def operands(own: Setup) -> Operands:
        scenario, policy, rule = own
        network = attention(scenario)
        unused = jnp.zeros(0)
        shift = offsets = spontaneous_step = gain = margin = inputs = unused
        if isinstance(rule, Sampled):
            drawn = rule.draws_for(scenario)
            shift = jnp.broadcast_to(rule.shift, scenario.people)
            offsets, spontaneous_step = drawn.offsets[ADOPT], drawn.spontaneous_step
        if isinstance(policy, LQR):
            gain = policy.init(scenario).gain
            margin = jnp.broadcast_to(policy.margin, scenario.people)
        if isinstance(policy, Schedule):
            policy.init(scenario)  # which checks its shape
            inputs = policy.inputs.ravel()
        return Operands(
            weight=network.ties[0].backward.values,
            belief=network.belief,
            total=jnp.where(network.total > 0, network.total, jnp.inf),
            seeds=scenario.seeds,
            resistivity=scenario.resistivity,
            responsiveness=scenario.responsiveness,
            shift=shift,
            offsets=offsets,
            spontaneous_step=spontaneous_step,
            gain=gain,
            margin=margin,
            inputs=inputs,
        )

    def in_blocks(operand: Any) -> jax.Array:
        if not is_batched(operand):
            return operand.reshape(1, len(operand), 1)
        return operand.array.reshape(len(operand.array), -1, LANES).swapaxes(0, 1)

    of_cases = Batch(setup, values, draws).each(operands)
    if is_batched(of_cases.total):
        of_cases = of_cases._replace(total=jnp.zeros(0))
    return Operands(*map(in_blocks, of_cases))


@partial(jax.jit, static_argnums=3)
def _end(
    setup: Setup, values: Any, draws: Any, summary: Any, steps: int, totals: tuple[jax.Array, ...]
) -> Any:
    """The summary of each case, from the kernel's `Totals`."""

    def measured(own: Setup, adoption_step: jax.Array, spend: jax.Array) -> Any:
        adoption = (adoption_step <= steps).astype(spend.dtype)
        last = State(
            adoption=adoption,
            resistivity=own.scenario.resistivity,  # which only a history shows, like the share
            share=adoption,
            spend=spend,
            waiting=jnp.minimum(adoption_step, steps),
            rule=None,
            policy=None,
        )
        no_steps = jnp.zeros((0, len(spend)))
        history = Record(adoption=no_steps, resistivity=no_steps, inputs=no_steps)
        return summary(own.scenario, finish(own, last, history))

    batch = Batch(setup, values, draws)
    columns = (Batched(part.swapaxes(0, 1).reshape(-1, batch.size)) for part in totals)
    return arrays(batch_all(batch.each(measured, *columns), batch.size))
