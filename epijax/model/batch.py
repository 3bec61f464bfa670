"""Many variations of one setup on the same loop, with scenarios on the last axis.

`vmap(simulate)` would put them first, and transpose around every sparse product.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

from epijax.model.credibility import attention
from epijax.model.paths import Path, write
from epijax.model.pytree import in_current_precision
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.model.simulate import Record, Run, State, advance, finish, loop, start

T = TypeVar("T")


def measure_batch(
    setup: Setup,
    values: dict[Path, jax.Array],
    steps: int,
    measure: Callable[[Scenario, Run], T],
) -> T:
    """`measure` of a run for each position on the last axis of `values`, which it keeps last."""
    setup = in_current_precision(setup)
    paths, columns = list(values), list(values.values())

    def varied(column: list[jax.Array]) -> Setup:
        return write(setup, dict(zip(paths, column, strict=True)))

    def over_scenarios(function: Callable[..., Any], *axes: Any, out_axes: Any = -1) -> Any:
        mapped = jax.vmap(
            lambda column, *others: function(varied(column), *others), (-1, *axes), out_axes
        )
        return lambda *others: mapped(columns, *others)

    # What no scenario changes, above all the matrix, must not be copied for each.
    axes = _last_axis_where_batched(lambda column: attention(varied(column).scenario), columns)
    network = over_scenarios(lambda one: attention(one.scenario), out_axes=axes)()

    def step(state: State, index: jax.Array) -> tuple[State, Record]:
        return over_scenarios(advance, axes, -1, None)(network, state, index)

    def measured(one: Setup, last: State, records: Record) -> T:
        return measure(one.scenario, finish(one, last, records))

    state, records = loop(step, over_scenarios(start, axes)(network), steps)
    return over_scenarios(measured, -1, -1)(state, records)


def _last_axis_where_batched(function: Callable[[Any], Any], columns: list[jax.Array]) -> Any:
    """For each output of `function`, -1 if it depends on `columns` and None if it does not."""
    found = []

    @jax.custom_batching.custom_vmap
    def probe(outputs: Any) -> Any:
        return outputs

    @probe.def_vmap
    def note(_: int, batched: list[Any], outputs: Any) -> tuple[Any, Any]:
        found.append(batched[0])
        return outputs, batched[0]

    # The column rides along, as JAX skips the rule if nothing is batched.
    jax.eval_shape(jax.vmap(lambda column: probe((function(column), column)), -1), columns)
    return jax.tree.map(lambda batched: -1 if batched else None, found[0][0])
