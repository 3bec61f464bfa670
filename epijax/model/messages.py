"""A smooth rule in which nobody is persuaded by the echo of their own adoption."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from epijax.base.pytree import is_traced, pytree
from epijax.base.randomness import scramble
from epijax.errors import InputError
from epijax.model.credibility import sum_by_listener, tie_shares
from epijax.model.deciders import NoisyDecider, is_threshold_model
from epijax.model.rules import RuleView, raised
from epijax.model.scenario import Scenario


class Messages(NamedTuple):
    """The state of `MessagePassing`."""

    # (ties,): the part of the listener's attention that the speaker gets; None if it may change
    share: jax.Array | None
    message: jax.Array  # (ties,): the chance that the speaker has adopted without the listener
    digest: jax.Array  # of the ties, to notice in a resumed run that they have changed


class _Heard(NamedTuple):
    """Terms that add up over a listener's ties, so that one tie can be taken out again."""

    mean: jax.Array
    variance: jax.Array
    certain: jax.Array  # messages of 1, whose log(1 - m) is not finite
    log_silence: jax.Array


@pytree
@dataclass(frozen=True, eq=False, init=False)
class MessagePassing(NoisyDecider):
    """A smooth rule that keeps a probability m for each directed tie.

    With shares w,

        mean = sum(w m),  variance = sum(w^2 m (1 - m))
        a = min(sigmoid((mean - rho) / sqrt(temperature^2 + 3 variance / pi^2)), 1 - prod(1 - m))

    where rho is resistivity plus `shift`. The message y -> x is the same for y, with x's own
    message left out. Messages and adoption never fall, and rise by `spontaneous` as in `Sigmoid`.
    This rule is closer to the mean of `Sampled` than `Sigmoid` is. It is also slower, because it
    works on each tie. It is less accurate where friends share friends.

    Args:
        temperature: The scale of the logistic noise on each threshold, above 0: one number, or one
            per person.
        spontaneous: The chance per step of adopting unprompted, given as for `Sampled`.
        shift: What is added to each person's threshold for adopting, as for `Sampled`: one number,
            or one per person.
        dynamics: The mechanism of spreading, which must be `Threshold()` by share. For any other,
            use `Sigmoid`.

    >>> import epijax as ej
    >>> pair = ej.Scenario.from_edges([0], [1], people=2, seeds=[0], resistivity=1.0)
    >>> ej.simulate(pair, rule=ej.MessagePassing(0.02), steps=1).final_adoption.tolist()
    [1.0, 0.5]
    """

    is_smooth = True

    def init(self, scenario: Scenario) -> Messages:
        if not is_threshold_model(self):
            raise InputError(
                f"MessagePassing relaxes only Threshold, and not {self._name}. Use Sigmoid."
            )
        self.check(scenario)
        ends = (one.astype(jnp.uint32) for one in (scenario.speakers, scenario.listeners))
        words = scramble(jnp.arange(scenario.ties, dtype=jnp.uint32), *ends)
        digest = (words.sum(dtype=jnp.uint32) >> 8).astype(float)
        return Messages(
            share=tie_shares(scenario) if scenario.spells is None else None,
            message=scenario.seeds[scenario.speakers],
            digest=digest,
        )

    def resume(self, state: Messages, scenario: Scenario) -> Messages:
        """The messages go on, along the same ties."""
        fresh = self.init(scenario)
        if not is_traced((fresh.digest, state.digest)) and fresh.digest != state.digest:
            raise InputError("MessagePassing cannot resume on other ties. Change their weights.")
        message = jnp.maximum(state.message, fresh.message)  # new seeds speak too
        return fresh._replace(message=jnp.where(fresh.digest == state.digest, message, jnp.nan))

    def step(self, state: Messages, view: RuleView) -> tuple[jax.Array, Messages]:
        network, message = view.scenario.network, state.message
        share = tie_shares(view.scenario) if state.share is None else state.share
        audible = jnp.where(share > 0, message, 0)
        terms = _Heard(
            mean=share * message,
            variance=share**2 * message * (1 - message),
            certain=(audible >= 1).astype(message.dtype),
            log_silence=jnp.log1p(-jnp.where(audible < 1, audible, 0)),
        )
        speakers = network.speakers
        heard = _Heard(*(_summed(view.scenario, term) for term in terms))
        without_echo = jax.tree.map(
            lambda whole, term: (
                whole[speakers] - jnp.where(network.reverse >= 0, term[network.reverse], 0)
            ),
            heard,
            terms,
        )
        own = (
            view.resistivity,
            self.shift,
            self.temperature,
            self.chance_at(view.step),
            self.log_wait(view.step),
        )
        theirs = (value[speakers] if jnp.size(value) > 1 else value for value in own)
        spoken = _next(message, without_echo, *theirs)
        return _next(view.adoption, heard, *own), state._replace(message=spoken)


def _summed(scenario: Scenario, per_tie: jax.Array) -> jax.Array:
    """By listener. A CPU's scatter is faster, and adds in a fixed order too."""
    return jax.lax.platform_dependent(
        per_tie,
        cpu=lambda terms: jax.ops.segment_sum(terms, scenario.listeners, scenario.people),
        default=lambda terms: sum_by_listener(scenario, terms),
    )


def _next(before: jax.Array, heard: _Heard, *numbers: jax.Array) -> jax.Array:
    resistivity, shift, temperature, *spontaneous = numbers
    variance = jnp.where(heard.variance >= 0, heard.variance, 0)  # rounding, after a subtraction
    spread = jnp.sqrt(temperature**2 + 3 * variance / jnp.pi**2)
    chance = jax.nn.sigmoid((heard.mean - resistivity - shift) / spread)
    anyone = jnp.where(heard.certain > 0, 1, -jnp.expm1(heard.log_silence))
    chance = jnp.where(chance <= anyone, chance, anyone)
    return jnp.where(resistivity <= 0, 1, raised(before, chance, *spontaneous))
