"""Model predictive control under a budget."""

import hashlib
import threading
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base import limits
from epijax.base.checks import POSITIVE, one_number, whole_number
from epijax.base.cores import usable_cores
from epijax.base.pytree import STATIC, assign, is_traced, pytree
from epijax.base.threads import in_threads
from epijax.errors import InputError
from epijax.model.credibility import tie_shares
from epijax.model.fitted import is_fitted
from epijax.model.money import Money
from epijax.model.noise import FAR, Sampled
from epijax.model.policies import PolicyView
from epijax.model.rationing import memberships, rationed
from epijax.model.scenario import Scenario
from epijax.planning.goal import aversion_of
from epijax.planning.replanning import SITUATION_NDIMS, ControllerSettings, Replanner, Situation

_MOST_OPENINGS = 16
_openings: dict[bytes, np.ndarray] = {}
_lock = threading.Lock()


class Belief(NamedTuple):
    """The state of `MPC`."""

    highest_lead: jax.Array  # (people,) the highest lead at which each has held out
    offers: jax.Array  # (people, 4) the last plan
    has_plan: jax.Array


@pytree
@dataclass(frozen=True, eq=False, init=False)
class MPC(Money):
    """A controller that pays, looks and plans again at every step, within a budget.

    It sees who has adopted and what it has paid, and never the drawn thresholds. Of a non-adopter
    it knows only that their offset exceeds their highest lead so far:

        offset(x) ~ model's law, given offset(x) > max over t of (share - resistivity - shift)

    On draws from that belief it searches for offers that rise until they are taken, and pays their
    first instalments. No run breaks a limit. It runs on the CPU, and has no gradient.

    Args:
        budget: The most to spend in a run, in money: input times `price`.
        objective: "maximin", "utilitarian", "isoelastic" or an aversion, as for `plan`.
        model: The `Sampled` rule that it assumes, or a fit. By default `Sampled(0.05)`.
        price: Money per unit of input: a number, or a (people,) array.
        person_cap: The most that one person may get in all, given likewise.
        step_cap: The most that may be spent in one step: a number, or a (steps,) array.
        spend_gap: The most by which the groups' spend per member who is no seed may differ, at
            any step.
        effort: Scales the work of each decision.
        random_seed: An integer that seeds its own draws.

    >>> import epijax as ej
    >>> chain = ej.Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[], resistivity=0.5)
    >>> run = ej.simulate(chain, policy=ej.MPC(0.6), rule=ej.Sampled(0.05), steps=4)
    >>> run.final_adoption.tolist()
    [1.0, 1.0, 1.0]
    """

    model: Sampled
    objective: str | float = field(metadata=STATIC)
    effort: float = field(metadata=STATIC)
    random_seed: int = field(metadata=STATIC)

    _role = "policy"
    needs_whole_adoption = plans_ahead = True

    def __init__(
        self,
        budget: Any,
        *,
        objective: str | float = "maximin",
        model: Any = None,
        price: Any = 1.0,
        person_cap: Any = None,
        step_cap: Any = None,
        spend_gap: Any = None,
        effort: float = 1.0,
        random_seed: int = 0,
    ) -> None:
        money = Money.for_policy(
            budget=budget,
            price=price,
            person_cap=person_cap,
            step_cap=step_cap,
            spend_gap=spend_gap,
        )
        assign(self, **vars(money))
        model = Sampled() if model is None else model.rule if is_fitted(model) else model
        if not isinstance(model := getattr(model, "sampled", model), Sampled):
            raise InputError(
                f"MPC forms its belief from a Sampled rule, and not a {type(model).__name__}. Give "
                "the nearest one as model; the run's own rule may be any."
            )
        aversion_of(objective)
        limits.EFFORT.check(effort := one_number("effort", effort, POSITIVE), "effort")
        random_seed = whole_number("random_seed", random_seed, 0)
        assign(self, model=model, objective=objective, effort=effort, random_seed=random_seed)

    def init(self, scenario: Scenario) -> Belief:
        self.check_amounts(scenario.people)
        self.model.check(scenario)
        if not is_traced(scenario.seeds) and (np.asarray(scenario.seeds) % 1).any():
            raise InputError("MPC needs whole seeds. Give 0 or 1.")
        nothing = jnp.zeros_like(scenario.seeds)
        return Belief(nothing - FAR, jnp.zeros((scenario.people, 4)), jnp.zeros(()))

    def step(self, state: Belief, view: PolicyView) -> tuple[jax.Array, Belief]:
        highest_lead = held_out(
            state.highest_lead, self.model, view.share, view.resistivity, view.next_adoption
        )
        seen = situation(self, view.scenario, view.steps)._replace(
            step=view.step,
            adoption=view.next_adoption,
            resistivity=view.resistivity,
            highest_lead=highest_lead,
            paid=self.paid(view.spend),
            offers=state.offers,
        )
        cuts, offers = _decided(settings_of(self), seen, state.has_plan)
        offer = rationed(self, cuts / -view.scenario.responsiveness, view)
        # A traced run cannot be refused, so one with chances in place of adopters gives NaN.
        offer = jnp.where((view.next_adoption % 1).any(), jnp.nan, offer)
        return offer, Belief(
            highest_lead, offers.astype(highest_lead.dtype), jnp.ones_like(state.has_plan)
        )


def held_out(
    highest_lead: Any, model: Sampled, share: Any, resistivity: Any, adoption: Any
) -> jax.Array:
    """The highest leads, after a decision at this share and resistivity has led to `adoption`."""
    lead = jnp.where(share > 0, share - resistivity - model.shift, -FAR)
    return jnp.where(
        adoption < 1, jnp.maximum(highest_lead, jnp.where(resistivity > 0, lead, FAR)), highest_lead
    )


def settings_of(policy: MPC) -> ControllerSettings:
    """All of a controller that is no array."""
    return ControllerSettings(
        aversion=aversion_of(policy.objective),
        distribution=policy.model.law,
        effort=policy.effort,
        random_seed=policy.random_seed,
    )


def situation(policy: MPC, scenario: Scenario, steps: int) -> Situation:
    """The situation before any decision has been seen, and any payment made."""
    model, zeros = policy.model, jnp.zeros_like(scenario.seeds)
    person_cap, gap = (
        jnp.inf if one is None else one for one in (policy.person_cap, policy.spend_gap)
    )
    return Situation(
        speakers=scenario.speakers,
        listeners=scenario.listeners,
        tie_share=tie_shares(scenario),
        members=memberships(scenario),
        seeds=scenario.seeds,
        initial_resistivity=scenario.resistivity,
        shift=zeros + model.shift,
        noise=zeros + model.temperature,
        spontaneous_chances=jnp.atleast_2d(model.spontaneous),
        rate=policy.price / -scenario.responsiveness,
        budget=policy.budget,
        person_cap=zeros + person_cap,
        step_cap=policy.step_caps(steps),
        spend_gap=jnp.asarray(gap),
        step=jnp.array(-1),
        adoption=scenario.seeds,
        resistivity=scenario.resistivity,
        highest_lead=zeros - FAR,
        paid=zeros,
        offers=jnp.zeros((scenario.people, 4)),
    )


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _decided(settings: ControllerSettings, seen: Situation, has_plan: jax.Array) -> Any:
    def narrow(value: jax.Array) -> jax.Array:  # the callback's thread may not have 64 bits on
        return value.astype(jnp.float32 if jnp.issubdtype(value.dtype, jnp.floating) else jnp.int32)

    shapes = tuple(
        jax.ShapeDtypeStruct(one.shape, jnp.float32) for one in (seen.highest_lead, seen.offers)
    )
    given = jax.tree.map(narrow, (seen, has_plan))
    return jax.pure_callback(partial(_on_host, settings), shapes, *given, vmap_method="expand_dims")


@_decided.defjvp
def _refuse_gradient(*_: Any) -> Any:
    raise InputError(
        "MPC searches at every step, and so has no gradient. Sweep it, or train a NeuralPolicy."
    )


def _on_host(
    settings: ControllerSettings, given: Situation, has_plan: Any
) -> tuple[np.ndarray, ...]:
    """Decide for each place of a batch, once for those that are alike."""
    arrays, ranks = [np.asarray(one) for one in (*given, has_plan)], [*SITUATION_NDIMS, 0]
    batch = np.broadcast_shapes(
        *(one.shape[: one.ndim - rank] for one, rank in zip(arrays, ranks, strict=True))
    )
    arrays = [
        np.broadcast_to(one, batch + one.shape[one.ndim - rank :])
        for one, rank in zip(arrays, ranks, strict=True)
    ]
    cases = [[one[place] for one in arrays] for place in np.ndindex(batch)]
    digests = [_digest(case) for case in cases]
    distinct = dict(zip(digests, cases, strict=True))

    def decide(case: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        seen = Situation(*case[:-1])
        if not case[-1] and seen.step == 0:
            seen = seen._replace(offers=_opening(seen, settings))
        return Replanner(seen, settings).decide(afresh=not case[-1] and seen.step > 0)

    decisions = in_threads(decide, distinct.values(), min(usable_cores(), len(distinct)))
    found = dict(zip(distinct, decisions, strict=True))
    parts = (
        np.array(part, np.float32) for part in zip(*map(found.__getitem__, digests), strict=True)
    )
    return tuple(part.reshape(batch + part.shape[1:]) for part in parts)


def before_any_step(seen: Situation) -> Situation:
    """At step -1, at which nothing can be paid. The first decision is then at step 0."""
    return seen._replace(
        step=np.array(-1),
        adoption=seen.seeds,
        resistivity=seen.initial_resistivity,
        highest_lead=np.full_like(seen.highest_lead, -FAR),
    )


def _opening(seen: Situation, settings: ControllerSettings) -> np.ndarray:
    """The plan from before the first step is the same in every run, so it is searched once."""
    before = before_any_step(seen)
    key = _digest([*before, np.array(repr(settings))])
    with _lock:
        if key not in _openings:
            if len(_openings) >= _MOST_OPENINGS:
                del _openings[next(iter(_openings))]
            _openings[key] = Replanner(before, settings).opening_offers()
        return _openings[key]


def _digest(arrays: Any) -> bytes:
    return hashlib.blake2b(b"|".join(np.asarray(one).tobytes() for one in arrays)).digest()
