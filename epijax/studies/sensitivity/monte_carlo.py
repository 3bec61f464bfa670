"""Derivatives of a metric's mean under a random rule, from exact runs, with standard errors."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.progress import progress_bar
from epijax.base.pytree import assign
from epijax.engine.backends.dense import measure_batch
from epijax.engine.chunks import fitting_chunk
from epijax.engine.expected import mean_metrics
from epijax.engine.measure import batch_metrics, fresh_draws
from epijax.engine.named_metrics import Metric, evaluate
from epijax.errors import InputError
from epijax.model.network import components
from epijax.model.noise import Sampled, in_world, inner_noise
from epijax.model.parameters import ParameterPath, in_writing_order, read, write
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.model.simulate import Run, simulate

_TOTALS = ("final_adoption", "spend", "waiting")
# Standard errors come from the spread between chunks, which needs enough of them.
_LEAST_CHUNKS = 32
LEAST_RUNS, _CASCADE_RUNS = 256, 32
RUNS_FOR_ZERO = 2048  # with fewer, a derivative of 0 may only be a rare event
_GOOD_ENOUGH = 0.08


class Estimate(NamedTuple):
    """A mean over chunks of runs."""

    mean: np.ndarray
    error: np.ndarray

    @property
    def relative_error(self) -> float:
        """The length of the standard errors over that of the mean; 0 if nothing varied."""
        error = float(np.linalg.norm(self.error))
        return error and error / max(float(np.linalg.norm(self.mean)), 1e-300)


class Sampler:
    """Draws exact runs under the setup's random rule, and counts them in `used`."""

    def __init__(
        self,
        setup: Setup,
        metric: Metric,
        steps: int,
        runs: int,
        generator: np.random.Generator,
        progress: bool,
        *,
        has_timing: bool,
    ) -> None:
        """Without `has_timing`, nobody adopts spontaneously, which halves the draws."""
        self.setup, self.metric, self.steps, self.runs = setup, metric, steps, runs
        self.noise = float(np.mean((inner_noise(setup.rule) or Sampled()).temperature))
        self._has_timing = has_timing
        self.generator, self.progress = generator, progress
        self.size = max(min(fitting_chunk(setup.scenario), 256, runs // (5 * _LEAST_CHUNKS)), 2)
        if fitting_chunk(setup.scenario) < 256:
            # On a large network, a width that is no power of two can double the time.
            self.size = 2 ** (self.size - 1).bit_length()
        self.used = 0

    @property
    def has_scores(self) -> bool:
        """Whether the rule's worlds give the probability of a history."""
        scenario, key = self.setup.scenario, np.zeros(2, np.uint32)
        return hasattr(jax.eval_shape(in_world, self.setup.rule, scenario, key), "log_prob")

    def mean(self) -> Estimate:
        """The metric's own mean."""
        return self._average(lambda draws: [self._at({}, draws)], self.size, lambda _: True)[0]

    def differences(
        self, path: ParameterPath, points: list[np.ndarray], stencils: np.ndarray, target: float
    ) -> list[Estimate]:
        """Weighted sums of the metric at some values, all on common draws.

        Each row of `stencils` adds up to 0. Stops once the first has a relative error of `target`.
        """

        def chunk(draws: jax.Array) -> list[jax.Array]:
            metrics = jnp.stack([self._at({path: point}, draws) for point in points])
            changes = (metrics - metrics[0])[None]
            return list((jnp.asarray(stencils) * changes).sum(axis=1))

        return self._average(
            chunk, self.size * len(points), lambda found: found[0].relative_error <= target
        )

    def scores(self, paths: list[ParameterPath], target: float) -> list[Estimate]:
        """Unbiased gradients in whole arrays, until all have a relative error of `target`."""
        values = {path: read(self.setup, path) for path in paths}
        shares = _person_shares(self.setup, self.metric, self.steps)
        ends = np.asarray(self.setup.scenario.speakers), np.asarray(self.setup.scenario.listeners)
        community = components(*ends, self.setup.scenario.people, "weak")
        if not self.setup.is_local:
            community[:] = 0
        problem = self.setup, self.metric, self.steps, shares, jnp.asarray(community)

        def chunk(draws: jax.Array) -> list[jax.Array]:
            gradient = _score_gradient(*problem, values, draws)
            return [gradient[path] for path in paths]

        return self._average(
            chunk, self.size, lambda found: all(e.relative_error <= target for e in found)
        )

    def cascades(
        self, paths: Sequence[ParameterPath], targets: Sequence[float]
    ) -> tuple[Estimate, list[Estimate]]:
        """The mean, and its gradients by counterfactuals, until each has its relative error.

        After an eighth of the runs, a shared number need only be well within what is trusted.
        """
        before, zeros = self.used, {path: 0 * read(self.setup, path) for path in paths}

        def chunk(key: jax.Array) -> list[jax.Array]:
            mean, slopes = _cascades(zeros, self.setup, self.metric, self.steps, key)
            return [mean, *(slopes[path] for path in paths)]

        def is_enough(found: list[Estimate]) -> bool:
            used = self.used - before
            least = _GOOD_ENOUGH if used >= self.runs // 8 else 0
            return all(
                one.relative_error <= max(target, least)
                and (one.mean.any() or used >= RUNS_FOR_ZERO)
                for one, target in zip(found[1:], targets, strict=True)
            )

        def key() -> jax.Array:
            return jnp.asarray(self.generator.integers(2**32, size=2, dtype=np.uint32))

        mean, *slopes = self._average(chunk, _CASCADE_RUNS, is_enough, key, _LEAST_CHUNKS // 2)
        return mean, slopes

    def kinks(self, changes: dict[ParameterPath, np.ndarray], found: list[Estimate]) -> list[bool]:
        """After `cascades`: whether each gradient jumps between two changes, on common draws."""
        problem = self.setup, self.metric, self.steps, jnp.zeros(2, jnp.uint32)
        low, high = (
            _cascades({path: jnp.asarray(two[side]) for path, two in changes.items()}, *problem)[1]
            for side in (0, 1)
        )
        spread = 3 * (self.used / _CASCADE_RUNS) ** 0.5  # three times one chunk's, in errors
        return [
            bool((abs(high[path] - low[path]) > 0.2 * abs(one.mean) + spread * one.error).any())
            for path, one in zip(changes, found, strict=True)
        ]

    def _at(self, values: dict[ParameterPath, np.ndarray], draws: jax.Array) -> jax.Array:
        return _mean(self.setup, self.metric, self.steps, values, draws)

    def _average(
        self,
        chunk: Callable[[jax.Array], list[jax.Array]],
        cost: int,
        is_enough: Callable[[list[Estimate]], bool],
        draw: Callable[[], jax.Array] | None = None,
        least: int = _LEAST_CHUNKS,
    ) -> list[Estimate]:
        draw = draw or self._draws
        most = max(self.runs // cost, 2)
        means: list[np.ndarray] = []
        pending = chunk(draw())
        with progress_bar(most * cost, "runs", self.progress) as bar:
            for count in range(1, most + 1):
                draws = draw()  # while the chunk runs
                latest = [np.asarray(part, float) for part in pending]
                if not all(np.isfinite(part).all() for part in latest):
                    raise InputError(
                        "The metric or its gradient is not finite in some runs. Choose a metric "
                        "that always has a value, such as waiting_time in place of completion_time."
                    )
                if not means:
                    means, squares = latest, [np.zeros_like(part) for part in latest]
                for index, part in enumerate(latest):  # Welford's update
                    change = part - means[index]
                    means[index] = means[index] + change / count
                    squares[index] += change * (part - means[index])
                self.used += cost
                bar.update(cost)
                errors = (np.sqrt(square / max(count * (count - 1), 1)) for square in squares)
                found = list(map(Estimate, means, errors))
                if count == most or (count >= least and is_enough(found)):
                    break
                pending = chunk(draws)
        return found

    def _draws(self) -> jax.Array:
        rows = 1 + self._has_timing
        return jnp.asarray(fresh_draws(self.setup, rows, self.size, self.generator))


@partial(jax.jit, static_argnums=(1, 2))
def _mean(setup: Setup, metric: Metric, steps: int, values: dict, draws: jax.Array) -> jax.Array:
    return batch_metrics(write(setup, values), (metric,), steps, {}, draws).mean()


def moved(setup: Setup, changes: dict[ParameterPath, jax.Array]) -> Setup:
    """With a change added at each path in turn, or a group's factor would hide that of all."""
    for path in in_writing_order(changes):
        setup = write(setup, {path: read(setup, path) + changes[path]})
    return setup


@partial(jax.jit, static_argnums=(2, 3))
@jax.value_and_grad
def _cascades(changes: dict, setup: Setup, metric: Metric, steps: int, key: jax.Array) -> jax.Array:
    return mean_metrics(moved(setup, changes), (metric,), steps, _CASCADE_RUNS, key)[0]


@partial(jax.jit, static_argnums=(1, 2))
def _person_shares(setup: Setup, metric: Metric, steps: int) -> list[jax.Array]:
    """The metric's slope in each person's totals, which splits it into a part per person."""
    run = simulate(setup.scenario, policy=setup.policy, steps=steps)

    def of_totals(totals: list[jax.Array]) -> jax.Array:
        changed = assign(copy.copy(run), **dict(zip(_TOTALS, totals, strict=True)))
        return evaluate((metric,), setup.scenario, changed)[0]

    return jax.grad(of_totals)([getattr(run, name) for name in _TOTALS])


@partial(jax.jit, static_argnums=(1, 2))
def _score_gradient(
    setup: Setup,
    metric: Metric,
    steps: int,
    shares: list[jax.Array],
    community: jax.Array,
    values: dict[ParameterPath, jax.Array],
    draws: jax.Array,
) -> dict[ParameterPath, jax.Array]:
    """The mean of df + f * d log P(history) over a chunk.

    From f we take two things that a person's draw cannot affect: the other communities' part, and
    the mean of the other runs.
    """

    def measure(scenario: Scenario, run: Run) -> tuple[jax.Array, ...]:
        own = sum(share * getattr(run, name) for share, name in zip(shares, _TOTALS, strict=True))
        return evaluate((metric,), scenario, run)[0], jnp.asarray(own)

    def surrogate(values: dict[ParameterPath, jax.Array]) -> jax.Array:
        (outcome, own), history = measure_batch(
            write(setup, values), {}, steps, measure, draws=draws, of_rule=_log_prob
        )
        local = jax.ops.segment_sum(own, community, len(community))[community]
        reward = local + (outcome - own.sum(axis=0))[None]
        size = draws.shape[-1]
        advantage = (reward - reward.mean(axis=1, keepdims=True)) * size / (size - 1)
        return outcome.mean() + (jax.lax.stop_gradient(advantage) * history).sum() / size

    return jax.grad(surrogate)(values)


def _log_prob(world: Any, state: Any, run: Run) -> jax.Array:
    terms = world.log_prob(state, run)
    if jnp.shape(terms) != run.spend.shape:
        raise InputError(f"log_prob returned shape {jnp.shape(terms)}. Return a term per person.")
    return terms
