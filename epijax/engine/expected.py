"""The mean of the exact model under noise, as a rule with an unbiased gradient."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from epijax import metrics
from epijax.base import limits, randomness
from epijax.base.checks import whole_number
from epijax.base.pytree import STATIC, assign, pytree
from epijax.dynamics import Dynamics
from epijax.engine.cascade_means import can_call_cascades, mean_run
from epijax.engine.chunks import fitting_chunk
from epijax.engine.ex_ante import EX_ANTE_OF
from epijax.engine.replicates import SEEDS
from epijax.engine.score import forced_runs, forced_sum, scored_runs, scored_sum, unknown_gradient
from epijax.errors import InputError
from epijax.model import laws
from epijax.model.deciders import NoisyDecider, dynamics_in, noise_scale
from epijax.model.fitted import is_fitted
from epijax.model.noise import Sampled
from epijax.model.policies import LQR
from epijax.model.rules import RuleView
from epijax.model.run import MeanState, Run
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.model.streams import hash_keys

_PART_FORCED = 1 / 4  # of the scored runs, which get a twin. Only the ends of ranges need those.


@pytree
@dataclass(frozen=True, eq=False, init=False)
class Expected(NoisyDecider):
    """The mean run over draws of `Sampled`, whose gradient is unbiased for the true mean.

    For `Threshold`, `Hazard` and `Cascade`, the gradient comes from counterfactual runs, in which
    one person decides otherwise. These run on the CPU's cores. They need a local policy: one whose
    offers to a person do not depend on who else adopts or is paid. For a threshold and an outcome
    f, the gradient is

        d E[f] / d lead(x, t) = E[hazard(lead(x, t)) * (f if x adopted at t + 1, less f otherwise)]

    where lead = share - resistivity - shift. It is taken at the steps at which the lead rose and x
    had not yet adopted. Any other dynamics or policy, and ties that change, use the score function
    estimator, which needs more runs. So does every model if JAX has no CPU back end.

    It works under `jit`, `vmap`, `grad`, `jacrev` and `jacfwd`, and has no second derivative. At
    the end of a range, such as a payment of 0, the derivative is that of a move into the range. A
    seed between 0 and 1 is the chance of being a seed. Each of `epijax.metrics` gives its mean over
    the draws.

    Args:
        noise: The scale of the noise on each threshold, by default 0.05. Or a `Sampled` rule or a
            fit, which then supplies `spontaneous`, `shift`, `law`, `dynamics` and `random_seed` if
            you leave them out.
        spontaneous: The chance per step of adopting unprompted, given as for `Sampled`. By default
            it is 0.
        shift: What is added to each person's threshold for adopting, as for `Sampled`: one number,
            or one per person. By default it is 0.
        law: The distribution of the noise: "logistic" (the default), "normal" or "uniform".
        dynamics: The mechanism of spreading, from `epijax.dynamics` or your own. By default it is
            `Threshold()`.
        runs: The number of draws to average. Four times as many halve the error.
        random_seed: Seeds the draws: an integer or a JAX key, which may be traced. By default it is
            0.
        temperature: Another name for `noise`, as for `Sampled`.

    >>> import epijax as ej
    >>> pair = ej.Scenario.from_edges([0], [1], people=2, seeds=[0], resistivity=0.9)
    >>> def adopts(resistivity):
    ...     varied = pair.replace(resistivity=resistivity)
    ...     return ej.simulate(varied, rule=ej.Expected(0.1, runs=4096), steps=1).final_adoption[1]
    >>> [round(float(number), 1) for number in jax.value_and_grad(adopts)(1.0)]
    [0.5, -2.5]
    """

    random_seed: Any = None
    runs: int = field(default=256, metadata=STATIC)
    law: str = field(default=laws.LOGISTIC, metadata=STATIC)

    is_smooth = True

    def __init__(
        self,
        noise: Any = None,
        *,
        spontaneous: Any = None,
        shift: Any = None,
        law: str | None = None,
        dynamics: Dynamics | None = None,
        runs: int = 256,
        random_seed: Any = None,
        temperature: Any = None,
    ) -> None:
        source = _source_of_defaults(noise_scale(noise, temperature))
        super().__init__(
            source.temperature,
            spontaneous=source.spontaneous if spontaneous is None else spontaneous,
            shift=source.shift if shift is None else shift,
            dynamics=source.dynamics if dynamics is None else dynamics,
        )
        law = laws.check_law(law or getattr(source, "law", laws.LOGISTIC))
        if law == laws.BETA:
            raise InputError(
                "Expected has no gradient under the Beta law, whose shape moves with the "
                "resistivity. Use law='normal', or give the rule to sensitivity."
            )
        if random_seed is None:
            random_seed = getattr(source, "random_seed", 0)
        assign(
            self,
            law=law,
            runs=whole_number("runs", runs, 1),
            random_seed=randomness.seed_words(random_seed),
            fit_id=source.fit_id,
        )

    @property
    def sampled(self) -> Sampled:
        """The random rule of which this is the mean."""
        return Sampled.like(self, law=self.law, random_seed=self.random_seed)

    def init(self, scenario: Scenario) -> Any:
        raise InputError("Expected is a mean over whole runs, and has no steps. Wrap Sampled.")

    def step(self, state: Any, view: RuleView) -> Any:
        return self.init(view.scenario)

    def run(self, setup: Setup, steps: int, until: int | None = None) -> Run:
        """The mean run, by the best estimator that the model allows."""
        limits.DRAWN.check(setup.scenario.people * self.runs, "Expected")
        setup = setup._replace(rule=self.sampled)
        estimator = mean_run if can_call_cascades(setup) else _scored_mean_run
        return estimator(setup, steps, self._keys(), until)

    def _keys(self) -> jax.Array:
        """(2, runs) the `random_seed` of each draw. The first is this rule's own."""
        index = jnp.arange(self.runs, dtype=jnp.uint32)[None]
        keys = hash_keys(self.random_seed)
        later = randomness.scramble(index, keys[:2, None], keys[2:, None])
        return jnp.where(index == 0, self.random_seed[-2:, None], later)


def _source_of_defaults(noise: Any) -> NoisyDecider:
    if is_fitted(noise):
        return noise.rule
    if not hasattr(noise, "step"):
        return Sampled(noise)
    if not isinstance(noise, NoisyDecider):
        raise InputError(
            f"Expected takes a noise or a Sampled rule, and not a {type(noise).__name__}. Write "
            "your own mechanism as a Dynamics, or give your own random rule to sensitivity."
        )
    return noise


class _Averaged(NamedTuple):
    """The parts of a run that have a mean."""

    adoption: jax.Array
    resistivity: jax.Array
    inputs: jax.Array
    final_adoption: jax.Array
    spend: jax.Array
    waiting: jax.Array
    rival: jax.Array | None
    rule_state: MeanState


def _averaged_parts(scenario: Scenario, run: Run) -> _Averaged:
    nonlinear = list(EX_ANTE_OF)
    if isinstance(run.policy, LQR):
        nonlinear.append(metrics.lqr_objective)
    state = MeanState(
        dynamics=jax.tree.map(lambda leaf: leaf.astype(float), run.dynamics_state),
        metrics={metric.__name__: metric(scenario, run) for metric in nonlinear},
    )
    return _Averaged(
        adoption=run.adoption,
        resistivity=run.resistivity,
        inputs=run.inputs,
        final_adoption=run.final_adoption,
        spend=run.spend,
        waiting=run.waiting,
        rival=run.rival,
        rule_state=state,
    )


def _scored_mean_run(setup: Setup, steps: int, keys: jax.Array, until: int | None) -> Run:
    """The mean run with the score function's gradient, a chunk of runs at a time."""
    scenario, runs = setup.scenario, keys.shape[1]
    chunks = math.ceil(runs / max(fitting_chunk(scenario) // 4, 8))
    width = math.ceil(runs / chunks)
    forced = math.ceil(width * _PART_FORCED)
    seed_chances = scenario.seeds[:, None]
    unseen = unknown_gradient(seed_chances, (seed_chances == 0) | (seed_chances == 1))

    @jax.checkpoint
    def chunk_sum(indices: jax.Array) -> _Averaged:
        own_keys = keys[:, indices % runs]
        is_seed = _seed_uniforms(own_keys, scenario.people) < seed_chances

        def first_runs(kind: Callable[..., Any], count: int) -> tuple[_Averaged, jax.Array]:
            values = {SEEDS: 1.0 * is_seed[:, :count]}
            return kind(
                setup, _averaged_parts, steps, own_keys[:, :count], values=values, until=until
            )

        samples, log_prob = first_runs(scored_runs, width)
        twins, terms = first_runs(forced_runs, forced)
        log_prob += jnp.log(jnp.where(is_seed, seed_chances, 1 - seed_chances)) + unseen
        weights = (indices < runs).astype(float)  # the last chunk is padded

        def summed(part: jax.Array, twin: jax.Array) -> jax.Array:
            # A gap over nobody is NaN, which must not reach the gradients of the other parts.
            is_undefined = jnp.isnan(part).any(axis=-1)
            part, twin = (jnp.where(jnp.isnan(runs), 0, runs) for runs in (part, twin))
            inwards = forced_sum(part[..., :forced], twin, terms * weights.sum() / forced)
            total = scored_sum(part, log_prob, weights=weights) + inwards
            return jnp.where(is_undefined, jnp.nan, total)

        return jax.tree.map(summed, samples, twins)

    sums = jax.lax.map(chunk_sum, jnp.arange(chunks * width).reshape(chunks, width))
    mean = jax.tree.map(lambda parts: parts.sum(axis=0) / runs, sums)
    return Run(
        **mean._asdict(),
        policy=setup.policy,
        spontaneous=setup.rule.spontaneous,  # type: ignore[attr-defined]
        dynamics=dynamics_in(setup.rule),
        is_permanent=setup.is_permanent,
    )


def _seed_uniforms(keys: jax.Array, people: int) -> jax.Array:
    """(people, runs) the draws that decide who is a seed, as in the counterfactual kernel."""
    words = hash_keys(keys)
    everyone = jnp.arange(people, dtype=jnp.uint32)[:, None]
    return randomness.uniform(randomness.scramble(everyone, words[:1], words[3:]))
