"""Rules, which decide who adopts next: the protocol, the exact rule and the sigmoid."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from epijax.base.pytree import pytree
from epijax.dynamics import Chance, Dynamics, Margin
from epijax.dynamics.arguments import check_dynamics
from epijax.dynamics.protocol import ADOPT
from epijax.errors import InputError
from epijax.model.deciders import (
    THRESHOLD,
    Decider,
    NoisyDecider,
    dynamics_view,
    is_threshold_model,
)
from epijax.model.scenario import Scenario

# Relative, because an absolute tolerance lets a decaying threshold adopt with no adopter in sight.
TIE_TOLERANCE = 2e-5


class RuleView(NamedTuple):
    """What a rule sees at step t. All but `step` and `scenario` have shape (people,).

    Attributes:
        step: The present step, t.
        adoption: Who has adopted by t.
        resistivity: Each person's threshold, after the inputs so far.
        share: The part of each person's attention that goes to adopters.
        exposure: The number of adopters among the speakers who get any weight.
        scenario: The people, with the ties of this step.
        weighted_count: The sum of weight times credibility over the adopters whom they hear.
    """

    step: jax.Array
    adoption: jax.Array
    resistivity: jax.Array
    share: jax.Array
    exposure: jax.Array
    scenario: Any = None
    weighted_count: Any = None


class Rule(Protocol):
    """Decides adoption for one scenario. Its state is any pytree.

    For a new mechanism, write a `Dynamics`, which gets gradients and a smooth form for free. A rule
    of your own is opaque: studies run it as it is, and know of it only what it declares.

    - `is_smooth = True`: its adoption is differentiable, so studies may differentiate it.
    - `smooth()`: its relaxation, for gradients.
    - `draw(uniforms, scenario)`: the rule of one draw, from (2, people) uniforms. That makes it
      random, and so does holding a JAX key or a `Sampled` rule, which studies draw afresh.
    - `log_prob(state, run)`, on that draw: (people,) terms of the history's log probability.
    - `is_local = True`: a person's adoption depends only on those whom they hear.
    - `settles = True`: without a policy, a step in which nobody adopts is the last.
    - `heard_share(state, adoption, scenario)`: the (people,) share, if it changes credibility.
    - `resume(state, scenario)`: its state, brought up to date for a run that is resumed.
    - `run(setup, steps)`: the whole `Run`, in place of the loop.
    """

    def init(self, scenario: Scenario, /) -> Any:
        """The state at step 0.

        Args:
            scenario: The people, with the ties of step 0.
        """

    def step(self, state: Any, view: RuleView, /) -> tuple[jax.Array, Any]:
        """Decide who has adopted at the next step.

        Args:
            state: What `init` or the previous `step` returned as the state.
            view: What the rule sees at this step, as a `RuleView`.

        Returns:
            A pair of the (people,) adoption at the next step, and the next state.
        """


def persuades(value: Any, threshold: Any) -> jax.Array:
    """value >= threshold, where a tie that rounding has broken still counts."""
    return value >= threshold * jnp.where(threshold < 0, 1 + TIE_TOLERANCE, 1 - TIE_TOLERANCE)


@pytree
@dataclass(frozen=True)
class Exact(Decider):
    """The rule without noise: a decision is taken as soon as its value reaches its threshold.

    Under the default dynamics that is

        a(x, t+1) = a(x, t) or share(x, t) >= resistivity(x, t)

    Someone whose share exactly equals their resistivity adopts. This is the rule to report on. It
    moves in jumps, so its gradient sees no change in who adopts.

    Args:
        dynamics: The mechanism of spreading, from `epijax.dynamics` or your own. By default it is
            `Threshold()`. It must leave nothing to chance.

    >>> import epijax as ej
    >>> pair = ej.Scenario.from_edges([0], [1], people=2, seeds=[0], resistivity=1.0)
    >>> ej.simulate(pair, rule=ej.Exact(), steps=1).adoption.tolist()
    [[1.0, 0.0], [1.0, 1.0]]
    """

    dynamics: Dynamics = THRESHOLD

    def __post_init__(self) -> None:
        check_dynamics(self.dynamics)

    @property
    def settles(self) -> bool:
        """Whether, without a policy, a step in which nobody adopts is the last."""
        return getattr(self.dynamics, "settles", False)

    def smooth(self) -> "Sigmoid":
        """The relaxation of the same dynamics, whose gradient stands in for this rule's."""
        return Sigmoid(dynamics=self.dynamics)

    def init(self, scenario: Scenario) -> Any:
        return self.dynamics.init(scenario)

    def step(self, state: Any, view: RuleView) -> tuple[jax.Array, Any]:
        seen = dynamics_view(view, is_relaxed=False)
        decisions = self._decisions(state, seen)
        taken = {}
        for name, decision in decisions.items():
            if isinstance(decision, Chance):
                raise InputError(
                    f"{self._name} leaves {name!r} to chance, and Exact draws nothing. Give "
                    "rule=Sampled(dynamics=...)."
                )
            takes = jnp.greater(decision.faces, 0) & persuades(decision.value, decision.threshold)
            taken[name] = jnp.where(takes, 1 - decision.done, 0)
        return self._update(state, decisions, taken, seen)


def raised(
    before: Any, persuaded: jax.Array, chance: Any, log_wait: Any, rounding: Any = 0
) -> jax.Array:
    """The chance of having taken a decision after a step, by persuasion or spontaneously.

    A threshold is drawn once, so whoever took it before is among those who are persuaded now, and
    the two chances combine by their maximum. `chance` is this step's spontaneous one, and
    `log_wait` the log chance that none came up before. A relative rise under `rounding` is none:
    the compiler may round a chance in two ways in one backward pass, and a close comparison would
    then lose its gradient or count it twice.
    """
    either = persuaded - jnp.expm1(log_wait) * (1 - persuaded)
    # `where`, as `minimum` and `maximum` halve the gradient at a tie.
    so_far = jnp.where(either > before * (1 + rounding), either, before)
    return so_far + chance * (1 - so_far)


@pytree
@dataclass(frozen=True, eq=False, init=False)
class Sigmoid(NoisyDecider):
    """A smooth rule, for gradients: each state is the chance of being in it.

    Under the default dynamics that is

        a(x, t+1) = max(a(x, t), min(h, 1) * sigmoid((share - resistivity - shift) / temperature))

    where h is the number of adopters that x hears. It tends to `Exact` as the temperature falls,
    and approximates the mean of `Sampled` with the same numbers. Near a tipping point it can be far
    off, so check it against exact runs.

    Args:
        temperature: The scale of the logistic noise on each threshold, above 0: one number, or one
            per person. A lower one is closer to `Exact`.
        spontaneous: The chance per step of adopting unprompted, given as for `Sampled`.
        shift: What is added to each person's threshold for adopting, as for `Sampled`: one number,
            or one per person.
        dynamics: The mechanism of spreading, from `epijax.dynamics` or your own. By default it is
            `Threshold()`.

    >>> import epijax as ej
    >>> pair = ej.Scenario.from_edges([0], [1], people=2, seeds=[0], resistivity=1.0)
    >>> ej.simulate(pair, rule=ej.Sigmoid(0.02), steps=1).adoption.tolist()
    [[1.0, 0.0], [1.0, 0.5]]
    """

    is_smooth = True

    def init(self, scenario: Scenario) -> Any:
        self.check(scenario)
        return self.dynamics.init(scenario)

    def step(self, state: Any, view: RuleView) -> tuple[jax.Array, Any]:
        seen = dynamics_view(view, is_relaxed=True)
        decisions = self._decisions(state, seen)
        taken = {
            name: self._part_that_takes(name, decision, view.step)
            for name, decision in decisions.items()
        }
        return self._update(state, decisions, taken, seen)

    def _part_that_takes(self, name: str, decision: Margin | Chance, step: jax.Array) -> jax.Array:
        spontaneous = self.chance_at(step) if name == ADOPT else 0.0
        if isinstance(decision, Chance):
            prompted = jnp.multiply(decision.faces, decision.chance)
            either = prompted + spontaneous * (1 - prompted)
            return (1 - decision.done) * either
        persuaded = decision.faces * jax.nn.sigmoid(self._lead(name, decision) / self.temperature)
        # Only then are all who took it spontaneously before still among those done.
        keeps_adopters = name == ADOPT and getattr(self.dynamics, "is_permanent", False)
        log_wait = self.log_wait(step) if keeps_adopters else 0.0
        # The threshold model's leads hold no product, and so round in one way only.
        rounding = 0 if is_threshold_model(self) else 256 * jnp.finfo(persuaded.dtype).eps
        return raised(decision.done, persuaded, spontaneous, log_wait, rounding) - decision.done
