"""From credibility to the share of attention that each listener gives to adopters."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.meshes import varying_like
from epijax.errors import InputError
from epijax.model import sparse
from epijax.model.bias import in_group_order

if TYPE_CHECKING:
    from epijax.model.scenario import Scenario

_FEW_GROUPS = 8  # whose terms fuse into one pass. Any more would take seconds to compile.


class Attention(NamedTuple):
    """What a run needs of the network: listener x gives ties[x, c] * belief[c] to channel c."""

    speaker: jax.Array  # (channels,)
    belief: jax.Array  # (channels,)
    ties: tuple[sparse.Matrix, ...]  # the factors of people by channels
    audible: tuple[sparse.Matrix, ...]  # the same, with 1 for every positive entry
    total: jax.Array  # (people,): all the attention that each listener gives

    def heard(self, adoption: jax.Array) -> jax.Array:
        """Each listener's sum of weight * credibility * adoption over their speakers."""
        return sparse.through(self.ties, self.belief * adoption[self.speaker])

    def share(self, adoption: jax.Array) -> jax.Array:
        """`heard` as a share of the total; 0 for someone who hears nobody."""
        return self.heard(adoption) / jnp.where(self.total > 0, self.total, jnp.inf)

    def exposure(self, adoption: jax.Array) -> jax.Array:
        """Each listener's plain sum of adoption over the speakers who get any weight."""
        return sparse.through(self.audible, jnp.where(self.belief > 0, adoption[self.speaker], 0))


class WholeAttention(NamedTuple):
    """The same for adoption that is 0 or 1, whose products read one bit for each speaker."""

    ties: tuple[sparse.Matrix, ...]  # by speaker, with the belief in the entries
    total: jax.Array

    @classmethod
    def of(cls, network: Attention) -> "WholeAttention":
        (rows, back), *pieces = network.ties
        values, columns = rows.values * network.belief[rows.columns], network.speaker[rows.columns]
        ties = sparse.Matrix(rows._replace(values=values, columns=columns), back), *pieces
        return cls(ties, sparse.through(ties, jnp.ones(len(network.total), bool)))

    def heard(self, adoption: jax.Array) -> jax.Array:
        return sparse.through(self.ties, adoption > 0)

    def share(self, adoption: jax.Array) -> jax.Array:
        return self.heard(adoption) / jnp.where(self.total > 0, self.total, jnp.inf)

    def exposure(self, adoption: jax.Array) -> jax.Array:
        return sparse.through((sparse.positive(self.ties[0]), *self.ties[1:]), adoption > 0)


def lasting_attention(scenario: "Scenario") -> Attention | None:
    """That of a whole run; or None if the ties change, so that each step needs its own."""
    return None if scenario.ties_change else attention(scenario)


def attention(scenario: "Scenario") -> Attention:
    """Split the scenario's credibility into a matrix and a vector."""
    ties = scenario.channels.matrices(tie_values(scenario))
    belief = channel_belief(scenario)
    return Attention(
        speaker=scenario.channels.speaker,
        belief=belief,
        ties=ties,
        audible=(sparse.positive(ties[0]), *ties[1:]),
        # The same sum in the same order as `heard`, so that all of n is exactly 1.
        total=sparse.through(ties, belief),
    )


def tie_weights(scenario: "Scenario") -> jax.Array:
    """(ties,) each tie's weight, times that of its relations."""
    if scenario.ties_change:
        raise InputError(
            "This scenario's ties change, and this needs ties that stay as they are. Give "
            "scenario.at_step(t) for those of one step."
        )
    if scenario.spells is None:
        return scenario.weight
    return scenario.weight * scenario.spells.tie_factors(scenario.relation_weights)


def tie_attention(scenario: "Scenario") -> jax.Array:
    """(ties,) w: the weight times the credibility."""
    return tie_weights(scenario) * tie_credibility(scenario)


def tie_values(scenario: "Scenario") -> jax.Array:
    """The part of the attention that is given per tie, shape (ties,)."""
    return tie_weights(scenario) if scenario.credibility is None else tie_attention(scenario)


def channel_belief(scenario: "Scenario") -> jax.Array:
    """r * phi * eta for each channel; 1 where credibility is given per tie instead."""
    channels, groups = scenario.channels, scenario.groups
    belief = scenario.reliability[channels.speaker]
    if scenario.credibility is not None:
        return jnp.ones_like(belief)
    factors = in_group_order(scenario.bias.factor, groups)
    solidarities = in_group_order(scenario.bias.solidarity, groups)

    def discounted(belief: jax.Array, group: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        members, is_shared, factor, solidarity = group
        from_outside = jnp.where(members[channels.speaker], factor, 1)
        return belief * jnp.where(is_shared, factor ** (1 - solidarity), from_outside), None

    by_group = scenario.membership, channels.shared, factors, solidarities
    if len(groups) > _FEW_GROUPS:
        belief, _ = jax.lax.scan(
            discounted, varying_like(belief, by_group), tuple(map(jnp.asarray, by_group))
        )
    else:
        for group in zip(*by_group, strict=True):
            belief, _ = discounted(belief, group)
    return _after_repair(scenario, channels.speaker, belief)


def tie_credibility(scenario: "Scenario") -> jax.Array:
    """gamma(speaker -> listener) for each tie, shape (ties,)."""
    if scenario.credibility is not None:
        return _after_repair(scenario, scenario.speakers, scenario.credibility)
    layout = scenario.channels.pattern.forward
    channel = jnp.zeros_like(layout.columns).at[layout.order].set(layout.columns)
    return channel_belief(scenario)[channel]


def tie_shares(scenario: "Scenario") -> jax.Array:
    """(ties,) the part of the listener's attention that each speaker gets."""
    given = tie_attention(scenario)
    total = sum_by_listener(scenario, given)
    return given / jnp.where(total > 0, total, 1)[scenario.listeners]


def sum_by_listener(scenario: "Scenario", per_tie: jax.Array) -> jax.Array:
    """(people,) from (ties,). Unlike a scatter, it adds in a fixed order on every device."""
    channels = scenario.channels
    return sparse.through(channels.matrices(per_tie), jnp.ones(len(channels.speaker)))


def _after_repair(scenario: "Scenario", speakers: jax.Array, credibility: jax.Array) -> jax.Array:
    if scenario.repaired is None:
        return credibility
    return jnp.where(scenario.repaired[speakers], scenario.reliability[speakers], credibility)


def check_range(scenario: "Scenario") -> None:
    """Refuse a concrete scenario in which all that someone hears rounds to 0, or overflows."""
    groups, reach = scenario.groups, 0.85 * np.log(np.finfo(jnp.result_type(float)).max)
    factors, solidarities = (
        np.array([one[name] if isinstance(one, dict) else one for name in groups], float)
        for one in (scenario.bias.factor, scenario.bias.solidarity)
    )
    given = np.asarray(
        scenario.reliability if scenario.credibility is None else scenario.credibility
    )
    with jax.ensure_compile_time_eval():
        weight, logs = np.asarray(tie_weights(scenario)), np.log(factors)
    ends = [(one.min(where=one > 0, initial=1), one.max(initial=1)) for one in (weight, given)]
    if np.abs(np.log(ends)).sum() + np.abs(logs) @ (1 + np.abs(solidarities)) < reach:
        return
    speakers, listeners = np.asarray(scenario.speakers), np.asarray(scenario.listeners)
    with np.errstate(divide="ignore"):
        belief = np.log(given[speakers] if scenario.credibility is None else given, dtype=float)
        for members, log, solidarity in zip(
            np.asarray(scenario.membership), logs, solidarities, strict=True
        ):
            belief += members[speakers] * log * (1 - solidarity * members[listeners])
        heard = belief + np.log(weight, dtype=float)
    loudest = np.full(scenario.people, -np.inf)
    np.maximum.at(loudest, listeners, heard)
    counts = np.isfinite(heard) & (heard > loudest[listeners] - 20)
    extremes = np.abs([belief[counts], heard[counts], heard[counts] - belief[counts]])
    if extremes.max(initial=0) > reach:
        tie = np.flatnonzero(counts)[extremes.max(axis=0).argmax()]
        raise InputError(
            f"The attention on tie {tie:,} is too extreme for {jnp.result_type(float)}. "
            "Only ratios act, so rescale the weights, or bring the bias factors nearer to 1."
        )
