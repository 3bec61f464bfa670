"""The part of a gradient that lies in outcomes which cannot happen yet.

At the end of a range, some outcome has the chance 0, but gains some as a number moves inwards:

    a chance of 0 comes up, or one of 1 does not;
    someone adopts at a step at which their lead stayed level, as under a payment of 0.

No run of `Sampled` holds such an *opening*, so the score function misses it. A second run on the
same draws therefore picks one at random, and forces it. That adds the unbiased term

    d(the opening's chance) / (the chance of picking it) * (f when forced - f in the first run)
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp

from epijax.base.pytree import STATIC, assign, pytree
from epijax.dynamics import Chance, DynamicsView, Margin
from epijax.dynamics.protocol import ADOPT
from epijax.model import laws
from epijax.model.noise import FAR, Sampled, SampledState, rounding_of
from epijax.model.scenario import Scenario

_LEAST_INTEREST = 1e-3  # of a level lead, however unlikely that is to persuade


class Forced(NamedTuple):
    """What a forcing run has seen and done so far. The arrays have shape (people,)."""

    # Each is 0. Their sum has the derivative of the picked opening's chance, over that of the pick.
    term: jax.Array
    resisted: dict[str, jax.Array]  # for each `Margin`, the latest of the highest leads that failed
    help: dict[str, jax.Array]  # for each `Margin`, what is added to its value from now on


class _Openings(NamedTuple):
    """Those of one decision at one step, as (people,) arrays."""

    interest: jax.Array  # in proportion to which one is picked; 0 where there is none
    chance: jax.Array  # of which only the derivative counts


@pytree
@dataclass(frozen=True, eq=False, init=False)
class Forcing(Sampled):
    """`Sampled`, but for one opening, which is forced at one random step of so many `steps`."""

    steps: int = field(default=1, metadata=STATIC)

    @classmethod
    def of(cls, rule: Sampled, steps: int) -> "Forcing":
        return assign(cls.like(rule, law=rule.law, random_seed=rule.random_seed), steps=steps)

    def init(self, scenario: Scenario) -> SampledState:
        state = super().init(scenario)
        zeros = jnp.zeros(scenario.people)
        forced = Forced(
            term=zeros,
            resisted=dict.fromkeys(state.brackets, zeros - FAR),
            help=dict.fromkeys(state.brackets, zeros),
        )
        return state._replace(forcing=forced)

    def _decide(
        self, decisions: dict[str, Margin | Chance], state: SampledState, view: DynamicsView
    ) -> tuple[jax.Array, SampledState]:
        before: Forced = state.forcing
        openings = [self._openings(name, decision, state) for name, decision in decisions.items()]
        openings.append(self._spontaneous_openings(decisions[ADOPT], view))
        interest, chance = map(jnp.stack, zip(*openings, strict=True))
        weight = self._pick(jax.lax.stop_gradient(interest), view)
        *picks, is_unprompted = weight > 0

        offsets = self.draws_for(view.scenario).offsets
        changed: dict[str, Margin | Chance] = {}
        resisted = {}
        helps = {}
        for (name, decision), is_picked in zip(decisions.items(), picks, strict=True):
            if isinstance(decision, Chance):
                flipped = jnp.where(is_picked, 1 - decision.chance, decision.chance)
                changed[name] = decision._replace(chance=flipped)
                continue
            # Whoever is picked goes on as if their offset lay just under this lead.
            lead = self._lead(name, decision)
            rounding = rounding_of(decision)
            lack = offsets[name] - lead + 2 * rounding
            helps[name] = jnp.where(is_picked, lack, before.help[name])
            changed[name] = decision._replace(value=decision.value + helps[name])
            fails = _decides(decision) & (lead < offsets[name])
            is_highest = fails & (lead >= before.resisted[name] - rounding)
            resisted[name] = jnp.where(is_highest, lead, before.resisted[name])
        changed[ADOPT] = _made_sure(changed[ADOPT], is_unprompted)

        term = before.term + jnp.where(weight > 0, weight * chance, 0).sum(axis=0)
        adoption, state = super()._decide(jax.lax.stop_gradient(changed), state, view)
        return adoption, state._replace(forcing=Forced(term=term, resisted=resisted, help=helps))

    def _openings(self, name: str, decision: Margin | Chance, state: SampledState) -> _Openings:
        if isinstance(decision, Chance):
            is_sure = (decision.chance == 0) | (decision.chance == 1)
            other_outcome = jnp.where(decision.chance == 0, decision.chance, 1 - decision.chance)
            return _Openings(interest=1.0 * (_decides(decision) & is_sure), chance=other_outcome)

        lead = self._lead(name, decision)
        resisted = state.forcing.resisted[name]
        high = jax.lax.stop_gradient(state.brackets[name].high)
        is_level = _decides(decision) & (jnp.abs(lead - resisted) <= rounding_of(decision))
        is_level &= high > jnp.maximum(lead, resisted)

        def log_holding_out(low: jax.Array) -> jax.Array:
            safe_low = jnp.where(is_level, low, -FAR)
            return laws.log_between(safe_low, high, self.temperature, self.law)

        interest = jnp.maximum(jax.nn.sigmoid(lead / self.temperature), _LEAST_INTEREST)
        return _Openings(
            interest=jnp.where(is_level, interest, 0),
            chance=log_holding_out(resisted) - log_holding_out(lead),
        )

    def _spontaneous_openings(self, to_adopt: Margin | Chance, view: DynamicsView) -> _Openings:
        chance = self.chance_at(view.step) + jnp.zeros_like(view.adoption)
        return _Openings(interest=1.0 * ((to_adopt.done < 1) & (chance == 0)), chance=chance)

    def _pick(self, interest: jax.Array, view: DynamicsView) -> jax.Array:
        """(kinds, people) 0, but at the one opening that is picked 1 over the chance of that."""
        scenario = view.scenario
        is_now = jnp.floor(self._uniforms("forced step", scenario)[0] * self.steps) == view.step
        # Each kind of opening has the same chance, or else the commonest would crowd out the rest.
        totals = interest.sum(axis=1, keepdims=True)
        chances = interest / jnp.where(totals > 0, totals, 1) / jnp.maximum((totals > 0).sum(), 1)
        draws = [self._uniforms(f"forced {kind}", scenario) for kind in range(len(interest))]
        race = chances / -jnp.log(jnp.stack(draws))  # of exponential clocks
        is_first = (jnp.arange(race.size) == race.argmax()).reshape(race.shape)
        is_picked = is_now & is_first & (chances > 0)
        return jnp.where(is_picked, self.steps / jnp.where(is_picked, chances, 1), 0)


def _decides(decision: Margin | Chance) -> jax.Array:
    return jnp.logical_and(decision.done < 1, decision.faces > 0)


def _made_sure(decision: Margin | Chance, who: jax.Array) -> Margin | Chance:
    faces = jnp.where(who, 1, decision.faces)
    if isinstance(decision, Chance):
        return decision._replace(faces=faces, chance=jnp.where(who, 1, decision.chance))
    return decision._replace(faces=faces, value=jnp.where(who, FAR, decision.value))
