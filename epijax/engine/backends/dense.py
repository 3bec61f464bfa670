"""Many variations of one setup on the same loop, with scenarios on the last axis."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import chex
import jax
import jax.numpy as jnp

from epijax.base.pytree import in_current_precision
from epijax.engine.backends.vmap_last import Batched, arrays, batch_all, is_batched, vmap_last
from epijax.model.credibility import WholeAttention, lasting_attention
from epijax.model.parameters import ParameterPath, write
from epijax.model.random_rules import drawn_rule, with_draws_made
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.model.simulate import Record, Run, State, advance, finish, loop, start, whole_run

T = TypeVar("T")


class Batch:
    """A setup with other values, and another draw of its rule, at each place on a last axis."""

    def __init__(
        self, setup: Setup, values: dict[ParameterPath, jax.Array], keys: jax.Array | None
    ) -> None:
        inputs = [*values.values(), *([] if keys is None else [keys])]
        chex.assert_equal_shape_suffix(inputs, 1)
        self.size = inputs[0].shape[-1]
        self._setup = in_current_precision(setup)
        self._values = values
        self._drawn_rule = None
        if keys is not None:
            self._drawn_rule = self.each(_drawn, Batched(keys))
        elif setup.is_random:  # every place then has the draw of the rule's own seed
            self._drawn_rule = self.each(lambda own: with_draws_made(own.rule, own.scenario))

    def each(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(setup, *arguments)` at each place. Only what varies comes back `Batched`."""

        def at_one_place(column: list[jax.Array], rule: Any, *others: Any) -> Any:
            own = write(self._setup, dict(zip(self._values, column, strict=True)))
            return function(own if rule is None else own._replace(rule=rule), *others)

        columns = [Batched(value) for value in self._values.values()]
        return vmap_last(at_one_place, columns, self._drawn_rule, *arguments)

    @property
    def makes_whole_runs(self) -> bool:
        rule = self._setup.rule if self._drawn_rule is None else self._drawn_rule
        return self._setup._replace(rule=rule).makes_whole_runs


def _drawn(setup: Setup, key: jax.Array) -> Any:
    return drawn_rule(setup.rule, setup.scenario, key)


def measure_batch(
    setup: Setup,
    values: dict[ParameterPath, jax.Array],
    steps: int,
    measure: Callable[[Scenario, Run], T],
    *,
    draws: jax.Array | None = None,
    until: int | None = None,
    until_still: bool = False,
    in_bits: bool = False,
    of_rule: Callable[[Any, Any, Run], Any] = lambda rule, state, run: state,
) -> tuple[T, Any]:
    """Run a batch of variations of one setup. The batch stays on the last axis of every result.

    Args:
        setup: The model.
        values: The parameters that vary, with the batch last.
        steps: The length of a run.
        measure: What to keep of each run.
        draws: (2, batch) the key of each run, for a random rule.
        until: The step at which the policy expects the run to end, if that is later.
        until_still: Stop once nobody adopts, and keep no histories. The setup must settle.
        in_bits: Pack adoption in bits. It must be 0 or 1, and has no derivative.
        of_rule: What to keep of the rule, given the drawn rule, its last state and the run.

    Returns:
        What `measure` gave, and what `of_rule` gave.
    """
    batch = Batch(setup, values, draws)
    until = until or steps
    if batch.makes_whole_runs:
        whole = batch.each(lambda own: measure(own.scenario, whole_run(own, steps, until)))
        return arrays(batch_all(whole, batch.size)), None
    # Only the parts that some scenario changes are batched, so the matrix is rarely copied.
    network = batch.each(lambda own: lasting_attention(own.scenario))
    if in_bits and not any(map(is_batched, jax.tree.leaves(network, is_leaf=is_batched))):
        network = WholeAttention.of(network)

    def step(state: State, index: jax.Array) -> tuple[State, Record]:
        return batch_all(batch.each(partial(advance, until), network, state, index), batch.size)

    def measured(own: Setup, last: State, records: Record) -> tuple[T, Any]:
        run = finish(own, last, records)
        return measure(own.scenario, run), of_rule(own.rule, last.rule, run)

    first = batch_all(batch.each(start, network), batch.size)
    last, records = (_loop_until_still if until_still else loop)(step, first, steps)
    return arrays(batch_all(batch.each(measured, last, records), batch.size))


def _loop_until_still(step: Callable[..., Any], first: Any, steps: int) -> tuple[Any, Any]:
    def advanced(carry: tuple[Any, jax.Array, jax.Array]) -> tuple[Any, jax.Array, jax.Array]:
        before, index, _ = carry
        after = step(before, index)[0]
        return after, index + 1, (after.adoption.array != before.adoption.array).any()

    start = first, jnp.array(0), jnp.array(True)
    last, taken, _ = jax.lax.while_loop(lambda now: now[2] & (now[1] < steps), advanced, start)
    waiting = last.waiting.array + (steps - taken) * (1 - last.adoption.array)
    return last._replace(waiting=Batched(waiting)), loop(step, first, 0)[1]
