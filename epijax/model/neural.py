"""A policy whose offers come from a small neural network, the same for every person."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.checks import Domain, numbers, whole_number
from epijax.base.pytree import assign, pytree
from epijax.base.randomness import numpy_generator
from epijax.errors import InputError
from epijax.model.credibility import attention
from epijax.model.money import Money
from epijax.model.policies import PolicyView
from epijax.model.rationing import per_head_weights, rationed
from epijax.model.scenario import Scenario
from epijax.model.sparse import dense_product

_FEATURES = 11
_PICKINESS = 12.0  # how fast the gate closes on those who lack more
_MARGIN = 0.05  # of resistivity, paid beyond the lack by an untrained network


@pytree
@dataclass(frozen=True, eq=False, init=False)
class NeuralPolicy(Money):
    """A policy within a budget, to be trained by `tune(scenarios, "policy.params", ...)`.

        lack = resistivity - share,   (g, m) = network(features)
        cut = sigmoid(g - 12 lack) * clip(lack + 0.05 (1 + m), 0, resistivity)

    The features are a person's resistivity, share and lack; whether they hear an adopter; the
    attention that they get from non-adopters, and from those who lack little; what they were paid;
    whether they are in a named group, and how far theirs lags; and the steps and money left. None
    depends on the network's size, so a trained policy carries over to other networks.

    Args:
        budget: The most money to spend in a run. Money is input times `price`.
        params: The neural network's weights, such as the `params` of a trained policy. By default
            they are drawn at random.
        hidden: The number of hidden units. It is not used if `params` is given.
        price: The money that one unit of input costs: one number, or a (people,) array.
        person_cap: The most money that one person may get over all steps, given like `price`. By
            default there is no limit.
        step_cap: The most money that may be spent in one step: one number, or a (steps,) array. By
            default there is no limit.
        spend_gap: The largest difference allowed between two groups' spend per head, in money.
            Seeds do not count as heads. By default there is no limit.
        random_seed: Seeds the first weights: an integer or a JAX key.

    >>> import epijax as ej
    >>> cars = ej.datasets.electric_cars()
    >>> bool(0 < ej.simulate(cars, policy=ej.NeuralPolicy(2.0), steps=10).spend.sum() <= 2)
    True
    """

    params: dict[str, jax.Array]

    _role = "policy"
    plans_ahead = True

    def __init__(
        self,
        budget: Any,
        *,
        params: Any = None,
        hidden: int = 16,
        price: Any = 1.0,
        person_cap: Any = None,
        step_cap: Any = None,
        spend_gap: Any = None,
        random_seed: Any = 0,
    ) -> None:
        money = Money.for_policy(
            budget=budget,
            price=price,
            person_cap=person_cap,
            step_cap=step_cap,
            spend_gap=spend_gap,
        )
        params = _drawn_params(hidden, random_seed) if params is None else params
        assign(self, **vars(money), params=_checked_params(params))

    def init(self, scenario: Scenario) -> None:
        self.check_amounts(scenario.people)

    def step(self, state: None, view: PolicyView) -> tuple[jax.Array, None]:
        features = self._features(view)
        hidden = jnp.tanh(dense_product(self.params["inner"], features))
        gate, margin = dense_product(self.params["outer"], jnp.concatenate([hidden, features]))

        lack = view.resistivity - view.next_share
        # Whoever hears no adopter adopts only when paid off.
        wanted = jnp.where(view.next_share > 0, lack + _MARGIN * (1 + margin), view.resistivity)
        cut = jax.nn.sigmoid(gate - _PICKINESS * lack) * jnp.clip(wanted, 0, view.resistivity)

        can_act = (view.next_adoption < 1) & (view.step + 1 < view.steps)
        offer = jnp.where(can_act, cut / -view.scenario.responsiveness, 0)
        return rationed(self, offer, view), state

    def _features(self, view: PolicyView) -> jax.Array:
        """(features + 1, people). The constants bring each to about unit size."""
        scenario = view.scenario
        lack = view.resistivity - view.next_share
        is_waiting = 1 - view.next_adoption
        lacks_little = is_waiting * jax.nn.sigmoid(2 - 10 * lack)

        # The transpose of the share: how much of these listeners' attention each speaker has.
        _, attention_from = jax.vjp(attention(scenario).share, is_waiting)
        (attention_of_waiting,) = attention_from(is_waiting)
        (attention_of_near,) = attention_from(lacks_little)

        weights = per_head_weights(scenario)
        waiting_overall = is_waiting.sum() / (1 - scenario.seeds).sum().clip(1)
        group_leads = waiting_overall - (weights * is_waiting[None]).sum(axis=1)
        own_groups_lead = jnp.where(weights > 0, group_leads[:, None], 0).sum(axis=0)

        price_of_all = jnp.broadcast_to(self.price, lack.shape).sum()
        features = [
            2 * view.resistivity - 1,
            3 * view.next_share,
            3 * lack,
            jnp.tanh(20 * view.next_share),  # whether they hear an adopter
            jnp.log1p(2 * attention_of_waiting) - 1,
            jnp.log1p(8 * attention_of_near),
            5 * view.spend * -scenario.responsiveness,  # the cut so far
            scenario.membership.any(axis=0),
            -5 * own_groups_lead,
            1 - 2 * view.step / view.steps,
            jnp.log1p(100 * self.left(view.spend) / price_of_all),
            1.0,  # the intercept
        ]
        return jnp.stack([feature + jnp.zeros_like(lack) for feature in features])


def _drawn_params(hidden: int, random_seed: Any) -> dict[str, np.ndarray]:
    """The outer weights start near 0, so that training starts from the plain formula."""
    generator = numpy_generator(random_seed)
    hidden = whole_number("hidden", hidden, 1)
    return {
        "inner": generator.normal(0, _FEATURES**-0.5, (hidden, _FEATURES + 1)),
        "outer": generator.normal(0, 0.01, (2, hidden + _FEATURES + 1)),
    }


def _checked_params(params: Any) -> dict[str, jax.Array]:
    if not hasattr(params, "keys") or set(params) != {"inner", "outer"}:
        raise InputError("params must hold 'inner' and 'outer'. Give another policy's params.")
    params = {name: numbers(f"params[{name!r}]", params[name], Domain()) for name in params}
    inner_shape = params["inner"].shape
    outer_shape = params["outer"].shape
    if inner_shape[1:] != (_FEATURES + 1,) or outer_shape != (2, sum(inner_shape)):
        raise InputError(
            f"params has the shapes {inner_shape} and {outer_shape}. Give (hidden, "
            f"{_FEATURES + 1}) and (2, hidden + {_FEATURES + 1}), as another policy's params have."
        )
    return params
