"""The mean of the exact model under threshold noise, with an unbiased gradient."""

import copy
import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax import metrics
from epijax.base import limits, randomness
from epijax.base.checks import whole_number
from epijax.base.pytree import STATIC, assign, in_current_precision, pytree
from epijax.engine.backends.counterfactual import (
    Cascades,
    adoption_chances,
    mean_spread,
    refuse_second_derivative,
)
from epijax.engine.backends.dense import measure_batch
from epijax.engine.chunks import fitting_chunk
from epijax.engine.named_metrics import Metric, evaluate, split_metric
from epijax.engine.replicates import SEEDS
from epijax.errors import InputError
from epijax.model import laws
from epijax.model.credibility import attention, tie_shares
from epijax.model.noise import Sampled, hash_keys
from epijax.model.people import REST
from epijax.model.rules import NoisyThresholds, RuleView
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.model.simulate import Run, advance, finish, loop, start
from epijax.theory import reachable

_SPREADS = metrics.adoption_gap, metrics.worst_adoption, metrics.waiting_gap
_UNAVERAGED = "policy", "spontaneous", "rule_state", "policy_state"
_LINEAR = (
    *(metrics.adoption, metrics.cost, metrics.mean_cost, metrics.wasted_cost),
    *(metrics.waiting_time, metrics.voice),
)


@pytree
@dataclass(frozen=True, eq=False, init=False)
class Expected(NoisyThresholds):
    """The mean run over draws of `Sampled`, whose gradient is unbiased for the true mean.

        d E[f] / d lead(x, t) = E[hazard(lead(x, t)) * (f if x adopted at t + 1, less f otherwise)]

    where lead = share - resistivity - shift, at the steps at which it rose and x held out. It works
    under `jit`, `vmap`, `grad`, `jacrev` and `jacfwd`, on the CPU's cores, and has no second
    derivative. A seed between 0 and 1 is the chance of being one. A policy that is not local takes
    the score function, which needs far more runs. A metric is that of the mean run, so a gap is
    one between expected rates.

    Args:
        temperature: The scale of the noise; or a `Sampled` rule, which gives the next three too.
        spontaneous: The chance per step of adopting unprompted, as for `Sampled`.
        shift: What is added to each threshold, as for `Sampled`.
        law: "logistic", "normal" or "uniform".
        runs: The number of draws. The error falls with its square root.
        random_seed: An integer or a JAX key, which may be traced.

    >>> import epijax as ej
    >>> pair = ej.Scenario.from_edges([0], [1], people=2, seeds=[0], resistivity=0.9)
    >>> def adopts(resistivity):
    ...     varied = pair.replace(resistivity=resistivity)
    ...     return ej.simulate(varied, rule=ej.Expected(0.1, runs=4096), steps=1).final_adoption[1]
    >>> [round(float(one), 1) for one in jax.value_and_grad(adopts)(1.0)]
    [0.5, -2.5]
    """

    random_seed: Any = None
    runs: int = field(default=256, metadata=STATIC)
    law: str = field(default=laws.LOGISTIC, metadata=STATIC)

    def __init__(
        self,
        temperature: Any = 0.05,
        *,
        spontaneous: Any = None,
        shift: Any = None,
        law: str | None = None,
        runs: int = 256,
        random_seed: Any = 0,
    ) -> None:
        given = temperature if hasattr(temperature, "step") else Sampled(temperature)
        if not isinstance(given, NoisyThresholds):
            raise InputError(
                f"Expected takes a noise or a Sampled rule, and not a {type(given).__name__}. For "
                "your own random rule, use sensitivity."
            )
        spontaneous = given.spontaneous if spontaneous is None else spontaneous
        shift = given.shift if shift is None else shift
        super().__init__(given.temperature, spontaneous=spontaneous, shift=shift)
        assign(self, law=laws.check_law(law or getattr(given, "law", laws.LOGISTIC)))
        if self.law == laws.BETA:
            raise InputError(
                "Expected has no gradient under the Beta law, whose shape moves with the "
                "resistivity. Use law='normal', or give the rule to sensitivity."
            )
        assign(
            self, runs=whole_number("runs", runs, 1), random_seed=randomness.seed_words(random_seed)
        )

    @property
    def sampled(self) -> Sampled:
        """The random rule of which this is the mean."""
        return assign(Sampled.like(self), law=self.law)

    def init(self, scenario: Scenario) -> Any:
        raise InputError("Expected is a mean over whole runs, and has no steps. Wrap Sampled.")

    def step(self, state: Any, view: RuleView) -> Any:
        return self.init(view.scenario)

    def run(self, setup: Setup, steps: int) -> Run:
        """The mean run. Spend and waiting are linear in the chances of adoption."""
        self.check(setup.scenario)
        if not setup.is_local:
            return _scored_run(setup, self.sampled, steps, self._keys())
        held_out = _holding_out(setup, steps)
        adoption = adoption_chances(self._cascades(setup, held_out), steps)
        left, path = 1 - adoption[:-1], held_out.resistivity
        moves = jnp.concatenate([path[:1], left * jnp.diff(path, axis=0)])
        inputs = left * held_out.inputs
        totals = adoption[-1], inputs.sum(axis=0), left.sum(axis=0)
        return Run(adoption, moves.cumsum(axis=0), inputs, *totals, setup.policy, self.spontaneous)

    def _keys(self) -> jax.Array:
        """(2, runs) the `random_seed` of each draw. The first is this rule's own."""
        counter = jnp.arange(self.runs, dtype=jnp.uint32)[None]
        own, keys = self.random_seed[-2:, None], hash_keys(self.random_seed)
        return jnp.where(
            counter == 0, own, randomness.scramble(counter, keys[:2, None], keys[2:, None])
        )

    def _cascades(self, setup: Setup, held_out: Run) -> Cascades:
        scenario, steps = setup.scenario, len(held_out.inputs)
        limits.NODES.check(scenario.people * (steps + 1), "Expected")
        path = held_out.resistivity[: 1 if setup.policy is None else max(steps, 1)]
        temperature, shift = (
            jnp.broadcast_to(one, scenario.people) for one in (self.temperature, self.shift)
        )
        chances = jnp.atleast_2d(self.spontaneous)[: max(steps, 1)]
        order = scenario.channels.pattern.backward.order  # by channel, and so by speaker
        audiences = jnp.bincount(scenario.speakers, length=scenario.people)
        return Cascades(
            share=tie_shares(scenario)[order],
            threshold=path + shift[None],
            temperature=temperature,
            spontaneous=jnp.broadcast_to(chances, (len(chances), scenario.people)),
            seeds=scenario.seeds,
            certain=jnp.where((path <= 0).any(axis=0), (path <= 0).argmax(axis=0), steps).astype(
                jnp.int32
            )
            + 1,
            first_tie=jnp.pad(audiences.cumsum(), (1, 0)).astype(jnp.int32),
            listener=scenario.listeners[order],
            keys=hash_keys(self._keys()).T,
            law=jnp.array([laws.LAWS.index(self.law)], jnp.int32),
        )


def has_cascades(setup: Setup) -> bool:
    """Whether counterfactual cascades give the gradient of this random model's mean."""
    return isinstance(setup.rule, Sampled) and setup.rule.law != laws.BETA and setup.is_local


def is_estimable(function: Metric) -> bool:
    """Whether `mean_metrics` has the mean of this metric, which `find_metric` gave."""
    return split_metric(function)[0] in _LINEAR + _SPREADS


def is_spread(function: Metric) -> bool:
    """Whether a metric compares groups, so that its mean is not that of the mean run."""
    return function in _SPREADS


def mean_metrics(
    setup: Setup, functions: tuple[Metric, ...], steps: int, runs: int, key: jax.Array
) -> jax.Array:
    """(metrics,) means over draws of a setup that `has_cascades`, with an unbiased gradient."""
    setup, rule = in_current_precision((setup, Expected(setup.rule, runs=runs, random_seed=key)))
    scenario, run = setup.scenario, rule.run(setup._replace(rule=rule), steps)

    def mean(function: Metric) -> jax.Array:
        if not is_spread(function):
            return evaluate((function,), scenario, run)[0]
        heads = jnp.stack([scenario.members(name) for name in (*scenario.groups, REST)], 1)
        heads, by_step = heads.astype(float), (jnp.arange(steps + 2) <= steps).astype(float)
        counts = heads.sum(axis=0)
        if function is metrics.waiting_gap:
            heads *= reachable(scenario, spontaneous=run.spontaneous)[:, None]
            counts, by_step = (
                (1 - scenario.seeds) @ heads,
                jnp.minimum(jnp.arange(steps + 2.0), steps),
            )
        cascades = rule._cascades(setup, _holding_out(setup, steps))
        portions = heads / jnp.where(counts > 0, counts, jnp.nan)[None]
        return mean_spread(cascades, by_step, portions, function is metrics.worst_adoption)

    return jnp.stack([mean(function) for function in functions])


class _Never(NamedTuple):
    def init(self, scenario: Scenario) -> None:
        return None

    def step(self, state: None, view: RuleView) -> tuple[jax.Array, None]:
        return view.adoption, state


def _holding_out(setup: Setup, steps: int) -> Run:
    """The resistivity and the offers of each person for as long as they have not adopted."""
    setup, network = setup._replace(rule=_Never()), attention(setup.scenario)
    first = start(setup, network)
    first = first._replace(adoption=0 * first.spend)
    return finish(setup, *loop(partial(advance, steps, setup, network), first, steps))


def _scored_run(setup: Setup, law: Sampled, steps: int, keys: jax.Array) -> Run:
    """The mean of run + (run - the other runs' mean) * d log P(history), a chunk at a time."""
    scenario, runs = setup.scenario, keys.shape[1]
    most = max(fitting_chunk(scenario) // 4, 8)
    size = math.ceil(runs / math.ceil(runs / most))
    chances = scenario.seeds[:, None]
    # No run shows what something impossible would change.
    unseen = _unknown_slope(chances, (chances == 0) | (chances == 1))
    unseen += _unknown_slope(law.spontaneous, law.spontaneous == 0)

    @jax.checkpoint
    def chunk(places: jax.Array) -> Run:
        own, counts = keys[:, places % runs], (places < runs).astype(float)
        words, everyone = hash_keys(own), jnp.arange(scenario.people, dtype=jnp.uint32)[:, None]
        seeded = randomness.uniform(randomness.scramble(everyone, words[:1], words[3:])) < chances
        found, history = measure_batch(
            setup._replace(rule=law),
            {SEEDS: seeded.astype(float)},
            steps,
            lambda _, run: assign(copy.copy(run), **dict.fromkeys(_UNAVERAGED)),
            draws=own,
            of_rule=lambda world, state, run: world.log_prob(state, run).sum(),
        )
        history += jnp.log(jnp.where(seeded, chances, 1 - chances)).sum(axis=0) + unseen
        score = _slope_only(history) * counts

        def total(values: jax.Array) -> jax.Array:
            others = (values.sum(axis=-1, keepdims=True) - values) / max(size - 1, 1)
            return values @ counts + jax.lax.stop_gradient(values - others) @ score

        return jax.tree.map(total, found)

    sums = jax.lax.map(chunk, jnp.arange(math.ceil(runs / size) * size).reshape(-1, size))
    mean = jax.tree.map(lambda parts: parts.sum(axis=0) / runs, sums)
    return assign(mean, policy=setup.policy, spontaneous=law.spontaneous)


@jax.custom_jvp
def _slope_only(value: jax.Array) -> jax.Array:
    """0, with the first derivative of `value`."""
    return jnp.zeros_like(value)


@_slope_only.defjvp
def _(primals: Any, tangents: Any) -> Any:
    zero = _final(primals[0])
    return zero, (1 + zero) * tangents[0]


@jax.custom_jvp
def _final(value: jax.Array) -> jax.Array:
    """0, which refuses to be differentiated."""
    return jnp.zeros_like(value)


_final.defjvp(lambda *_: refuse_second_derivative())


def _unknown_slope(value: jax.Array, where: jax.Array) -> jax.Array:
    """0, with a slope of NaN in some of `value`."""
    return _slope_only((value * jnp.where(where, np.nan, 0)).sum())
