"""Three ways to make a metric differentiable by JAX.

Each has `metrics(setup, functions, steps, keys)`, which can be traced. Its value is the (metrics,)
mean over the runs of (2, runs) keys, and its gradient in JAX is that estimator's.
"""

import copy
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.pytree import STATIC, assign, pytree
from epijax.engine.cascade_means import can_call_cascades, is_estimable, mean_metrics
from epijax.engine.named_metrics import Metric, Summary, measure, metric_values
from epijax.engine.score import forced_runs, forced_sum, scored_runs, scored_sum
from epijax.model.network import components
from epijax.model.noise import Sampled
from epijax.model.run import Run
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.model.simulate import run_of

_TOTALS = ("final_adoption", "spend", "waiting")


@pytree
@dataclass(frozen=True)
class Relaxed:
    """Plain differentiation of a smooth rule, which takes no keys."""

    def metrics(
        self, setup: Setup, functions: tuple[Metric, ...], steps: int, keys: None = None
    ) -> jax.Array:
        return measure(setup, functions, steps)


@pytree
@dataclass(frozen=True)
class Counterfactual:
    """Smoothed perturbation analysis in exact runs. It is unbiased, and needs few runs."""

    @staticmethod
    def suits(setup: Setup, functions: tuple[Metric, ...]) -> bool:
        """Whether the kernel has this model and these metrics, and can be called."""
        return can_call_cascades(setup) and all(map(is_estimable, functions))

    def metrics(
        self, setup: Setup, functions: tuple[Metric, ...], steps: int, keys: jax.Array
    ) -> jax.Array:
        return mean_metrics(setup, functions, steps, keys)


@pytree
@dataclass(frozen=True, eq=False)
class Score:
    """The score function, for any rule that `has_log_prob`. It is unbiased, and needs many runs.

    A person's draws cannot affect other communities, so those are taken out of what the person is
    credited with. For that, each metric is split into a linear part for each person, and a rest.
    """

    community: jax.Array  # (people,) those who can affect each other have the same number
    per_total: list[jax.Array]  # (metrics, people) the derivative in each of a person's `_TOTALS`
    forces: bool = field(metadata=STATIC)  # whether it adds the runs of `engine.forcing`

    @classmethod
    def of(
        cls, setup: Setup, functions: tuple[Metric, ...], steps: int, *, forces: bool = False
    ) -> "Score":
        """For these metrics of a concrete model. At the end of a range, it needs `forces`."""
        scenario = setup.scenario
        community = np.zeros(scenario.people, int)
        if setup.is_local:
            ends = np.asarray(scenario.speakers), np.asarray(scenario.listeners)
            community = components(*ends, scenario.people, "weak")
        return cls(
            community=jnp.asarray(community),
            per_total=_derivatives_in_totals(setup, functions, steps),
            forces=forces and isinstance(setup.rule, Sampled),
        )

    def metrics(
        self, setup: Setup, functions: tuple[Metric, ...], steps: int, keys: jax.Array
    ) -> jax.Array:
        def summary(scenario: Scenario, run: Run) -> tuple[jax.Array, jax.Array]:
            parts = zip(self.per_total, _TOTALS, strict=True)
            linear = sum(weight * getattr(run, name)[None] for weight, name in parts)
            return metric_values(functions, scenario, run), jnp.asarray(linear)

        (samples, linear_parts), log_prob = scored_runs(setup, summary, steps, keys)
        sums = jnp.stack(
            [
                scored_sum(sample, log_prob, credit=self._credit(sample, linear))
                for sample, linear in zip(samples, linear_parts, strict=True)
            ]
        )
        if self.forces:
            sums += forced_sum(samples, *forced_runs(setup, Summary(functions), steps, keys))
        return sums / keys.shape[1]

    def _credit(self, sample: jax.Array, linear: jax.Array) -> jax.Array:
        """(people, runs) the sample, less the linear parts of the other communities."""
        by_community = jax.ops.segment_sum(linear, self.community, len(self.community))
        return by_community[self.community] + (sample - linear.sum(axis=0))[None]


@jax.jit(static_argnums=(1, 2))
def _derivatives_in_totals(
    setup: Setup, functions: tuple[Metric, ...], steps: int
) -> list[jax.Array]:
    """Taken at one run. Whatever they are, the estimate stays unbiased."""
    run = run_of(setup, steps)

    def of_totals(totals: list[jax.Array]) -> jax.Array:
        changed = assign(copy.copy(run), **dict(zip(_TOTALS, totals, strict=True)))
        return metric_values(functions, setup.scenario, changed)

    return jax.jacrev(of_totals)([getattr(run, name) for name in _TOTALS])


Estimator = Relaxed | Counterfactual | Score
