"""Many variations of one setup on the same loop, with scenarios on the last axis."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import chex
import jax
import jax.numpy as jnp

from epijax.base.pytree import in_current_precision
from epijax.engine.backends.vmap_last import Batched, arrays, batch_all, is_batched, vmap_last
from epijax.model.credibility import WholeAttention, attention
from epijax.model.noise import in_world
from epijax.model.parameters import ParameterPath, write
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.model.simulate import Record, Run, State, advance, finish, loop, start

T = TypeVar("T")


class Batch:
    """A setup with other values, and another world, at each place on a last axis."""

    def __init__(
        self, setup: Setup, values: dict[ParameterPath, jax.Array], draws: jax.Array | None
    ) -> None:
        inputs = [*values.values(), *([] if draws is None else [draws])]
        chex.assert_equal_shape_suffix(inputs, 1)
        self._setup, self._values = in_current_precision(setup), values
        self.size, self.world = inputs[0].shape[-1], None
        if draws is not None:
            self.world = self.each(
                lambda one, own: in_world(one.rule, one.scenario, own), Batched(draws)
            )

    def each(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(setup, *arguments)` at each place. Only what varies comes back `Batched`."""

        def on_one(column: list[jax.Array], world: Any, *others: Any) -> Any:
            one = write(self._setup, dict(zip(self._values, column, strict=True)))
            return function(one if world is None else one._replace(rule=world), *others)

        return vmap_last(on_one, [*map(Batched, self._values.values())], self.world, *arguments)


def measure_batch(
    setup: Setup,
    values: dict[ParameterPath, jax.Array],
    steps: int,
    measure: Callable[[Scenario, Run], T],
    *,
    draws: jax.Array | None = None,
    until_still: bool = False,
    in_bits: bool = False,
    of_rule: Callable[[Any, Any, Run], Any] = lambda rule, state, run: state,
) -> tuple[T, Any]:
    """`measure` of a run, and the rule's last state, at each place on the last axis of `values`.

    That axis stays last in the results. `draws` holds a world of a random rule for each place, as
    `in_world` takes them. `until_still` keeps no histories, and needs a setup that `settles`.
    `in_bits` needs adoption of 0 or 1, and takes no derivative.
    """
    batch = Batch(setup, values, draws)
    each, size, world = batch.each, batch.size, batch.world
    if hasattr(setup.rule if world is None else world, "run"):
        whole = each(lambda one: measure(one.scenario, one.rule.run(one, steps)))
        return arrays(batch_all(whole, size)), None
    # Only the parts that some scenario changes are batched, so the matrix is rarely copied.
    network = each(lambda one: attention(one.scenario))
    if in_bits and not any(map(is_batched, jax.tree.leaves(network, is_leaf=is_batched))):
        network = WholeAttention.of(network)

    def step(state: State, index: jax.Array) -> tuple[State, Record]:
        return batch_all(each(partial(advance, steps), network, state, index), size)

    def measured(one: Setup, last: State, records: Record) -> tuple[T, Any]:
        run = finish(one, last, records)
        return measure(one.scenario, run), of_rule(one.rule, last.rule, run)

    first = batch_all(each(start, network), size)
    state, records = (_loop_until_still if until_still else loop)(step, first, steps)
    return arrays(batch_all(each(measured, state, records), size))


def _loop_until_still(step: Callable[..., Any], first: Any, steps: int) -> tuple[Any, Any]:
    def advanced(carry: tuple[Any, jax.Array, jax.Array]) -> tuple[Any, jax.Array, jax.Array]:
        before, index, _ = carry
        after = step(before, index)[0]
        return after, index + 1, (after.adoption.array != before.adoption.array).any()

    start = first, jnp.array(0), jnp.array(True)
    last, taken, _ = jax.lax.while_loop(lambda now: now[2] & (now[1] < steps), advanced, start)
    waiting = last.waiting.array + (steps - taken) * (1 - last.adoption.array)
    return last._replace(waiting=Batched(waiting)), loop(step, first, 0)[1]
