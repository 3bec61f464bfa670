"""Many variations of one setup on the same loop, with scenarios on the last axis."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

from epijax.model.credibility import attention
from epijax.model.paths import Path, write
from epijax.model.pytree import in_current_precision
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.model.simulate import Record, Run, State, advance, finish, loop, start
from epijax.model.vmap_last import Batched, arrays, batch_all, vmap_last

T = TypeVar("T")


def measure_batch(
    setup: Setup,
    values: dict[Path, jax.Array],
    steps: int,
    measure: Callable[[Scenario, Run], T],
) -> tuple[T, Any]:
    """`measure` of a run, and the rule's last state, at each place on the last axis of `values`.

    That axis stays last in the results.
    """
    setup = in_current_precision(setup)
    columns = [Batched(value) for value in values.values()]
    size = columns[0].array.shape[-1]

    def each(function: Callable[..., Any], *arguments: Any) -> Any:
        def on_one(column: list[jax.Array], *others: Any) -> Any:
            return function(write(setup, dict(zip(values, column, strict=True))), *others)

        return vmap_last(on_one, columns, *arguments)

    # Only the parts that some scenario changes are batched, so the matrix is rarely copied.
    network = each(lambda one: attention(one.scenario))

    def step(state: State, index: jax.Array) -> tuple[State, Record]:
        return batch_all(each(advance, network, state, index), size)

    def measured(one: Setup, last: State, records: Record) -> T:
        return measure(one.scenario, finish(one, last, records))

    state, records = loop(step, batch_all(each(start, network), size), steps)
    return arrays((batch_all(each(measured, state, records), size), state.rule))
