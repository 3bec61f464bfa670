"""What a controller assumes of the thresholds, and what it learns from those who hold out."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from epijax.model import laws
from epijax.model.deciders import THRESHOLD, NoisyDecider, is_threshold_model
from epijax.model.noise import FAR, Sampled
from epijax.model.random_rules import inner_noise, is_mean
from epijax.model.scenario import Scenario
from epijax.planning.replanning import OFFER_COLUMNS


class Belief(NamedTuple):
    """The state of `MPC`. Every array but `has_plan` is (people,), so that people can be reordered.

    Attributes:
        highest_lead: The highest lead at which each has held out, and which their offset exceeds.
        offers: The last plan, as an array for each of `OFFER_COLUMNS`.
        has_plan: () 1 if that plan was searched for the present model, and else 0.
        spread: The width of the offsets' distribution in that model, or 0 if it is not known.
        resistivity: The scenario's in that model.
    """

    highest_lead: jax.Array
    offers: tuple[jax.Array, ...]
    has_plan: jax.Array
    spread: jax.Array
    resistivity: jax.Array

    @classmethod
    def prior(cls, rule: Sampled, scenario: Scenario) -> "Belief":
        """Before anything has been seen."""
        zeros = jnp.zeros_like(scenario.seeds)
        return cls(
            highest_lead=zeros - FAR,
            offers=(zeros,) * len(OFFER_COLUMNS),
            has_plan=jnp.zeros(()),
            spread=zeros + rule.temperature * laws.WIDTHS[rule.law],
            resistivity=scenario.resistivity,
        )

    def carried_to(self, rule: Sampled, scenario: Scenario) -> "Belief":
        """For a resumed run, whose numbers may have changed.

        People keep their draws, and an offset is the noise times a draw. So what is known of the
        offsets stretches with the noise, and holds as it is under a new resistivity or shift. That
        is approximate under the Beta law, or from one law to another. The plan is searched anew.
        """
        prior = Belief.prior(rule, scenario)
        has_new_spread = (self.spread > 0) & ~jnp.isclose(self.spread, prior.spread, atol=0)
        has_new_resistivity = ~jnp.isclose(self.resistivity, prior.resistivity, atol=0)
        is_bound = jnp.abs(self.highest_lead) < FAR
        stretch = jnp.where(has_new_spread & is_bound, prior.spread / self.spread, 1)
        return prior._replace(
            highest_lead=self.highest_lead * stretch,
            offers=self.offers,
            has_plan=jnp.where((has_new_spread | has_new_resistivity).any(), 0, self.has_plan),
        )


class StoredBelief:
    """Opens the second release's pickles, in which a `Belief` had three fields."""

    def __new__(cls, highest_lead: Any, offers: Any, has_plan: Any) -> Any:
        unknown = 0 * highest_lead
        columns = tuple(offers[..., column] for column in range(len(OFFER_COLUMNS)))
        return Belief(highest_lead, columns, has_plan, spread=unknown, resistivity=unknown)


def as_assumable(rule: Any) -> Sampled | None:
    """The rule, if it is the threshold model with noise; the rule of such a mean; or else None."""
    if isinstance(rule, NoisyDecider) and is_mean(rule):
        rule = rule.sampled  # type: ignore[attr-defined]
    return rule if type(rule) is Sampled and is_threshold_model(rule) else None


def nearest_assumable(rule: Any, noise: float | None = None) -> Sampled:
    """The threshold model with the numbers of a rule's own noise, if it has any.

    `noise` replaces the scale.
    """
    noisy = inner_noise(rule) or Sampled()
    scale = noisy.temperature if noise is None else noise
    return Sampled.like(noisy, temperature=scale, dynamics=THRESHOLD, law=noisy.law)


def highest_lead_after(
    highest_lead: Any, rule: Sampled, *, share: Any, resistivity: Any, next_adoption: Any
) -> jax.Array:
    """(people,) the highest leads, once a decision at this share and resistivity has been seen."""
    # Whoever hears no adopter faces no decision, and whoever refuses at 0 will refuse anything.
    lead = jnp.where(share > 0, share - resistivity - rule.shift, -FAR)
    lead = jnp.where(resistivity > 0, lead, FAR)
    return jnp.where(next_adoption < 1, jnp.maximum(highest_lead, lead), highest_lead)
