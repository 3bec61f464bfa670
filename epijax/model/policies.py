"""Policies that offer people inputs, which lower their resistivity."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.checks import check_per_person, numbers, unlabelled, whole_number
from epijax.base.pytree import STATIC, assign, is_traced, pytree
from epijax.errors import InputError, warn
from epijax.model.scenario import Scenario

# The part of a resistivity that rounding can leave when it is paid off in full. It is the same in
# float64, where the payments may have been rounded to float32 first.
RESIDUE = 64 * float(np.finfo(np.float32).eps)
# The part of a resistivity that planners pay beyond the lack, so that no plan leans on a tie.
OVERPAYMENT = 1e-4


def paid_down(resistivity: Any, change: Any, highest: Any = 1, lowest: float = 0) -> jax.Array:
    """A resistivity after a change, at most `highest`.

    If it is paid off but for rounding, it is `lowest`, or stays where it is if that is lower.
    """
    moved = resistivity + change
    is_paid_off = moved < RESIDUE * resistivity
    left = jnp.minimum(resistivity, lowest) if lowest else 0
    # `where`, as `clip` halves the gradient at a bound.
    return jnp.where(is_paid_off, left, jnp.where(moved > highest, highest, moved))


class PolicyView(NamedTuple):
    """What a policy sees at step t, after the rule has decided who adopts next.

    All arrays but `step` have shape (people,).

    Attributes:
        step: The present step, t.
        adoption: Who has adopted by t.
        resistivity: Each person's threshold, before this step's inputs.
        share: The part of each person's attention that goes to adopters at t.
        next_adoption: Who has adopted by t + 1.
        next_share: The part of each person's attention that goes to adopters at t + 1.
        spend: The inputs paid before this step.
        steps: The step at which the run ends.
        scenario: The people, with the ties of this step.
        rival: Who has a rival product by t, or None if there is none.
    """

    step: jax.Array
    adoption: jax.Array
    resistivity: jax.Array
    share: jax.Array
    next_adoption: jax.Array
    next_share: jax.Array
    spend: Any = None
    steps: Any = None
    scenario: Any = None
    rival: Any = None

    @property
    def payable(self) -> jax.Array:
        """(people,) 1 for those whom an offer reaches, as they have no product yet."""
        if self.rival is None:
            return 1 - self.adoption
        return jnp.where(self.adoption + self.rival < 1, 1 - self.adoption - self.rival, 0)


class Policy(Protocol):
    """What a policy of your own must have: it offers people inputs in one scenario.

    Its state may be any pytree. It may also declare two things about itself. `is_local = True` says
    that its offers to a non-adopter do not depend on who else adopts or is paid, though `init` may
    read the seeds. `plans_ahead = True` says that its offers depend on `view.steps`, so a run that
    is resumed with another end gets a warning.
    """

    def init(self, scenario: Scenario, /) -> Any:
        """The state at step 0.

        Args:
            scenario: The people, with the ties of step 0.
        """

    def step(self, state: Any, view: PolicyView, /) -> tuple[jax.Array, Any]:
        """Make this step's offers.

        Args:
            state: What `init` or the previous `step` returned as the state.
            view: What the policy sees at this step, as a `PolicyView`.

        Returns:
            A pair of the (people,) inputs on offer, and the next state. Adopters get none of what
            is offered to them.
        """


class Feedback(NamedTuple):
    """The state of `LQR`, fixed at step 0."""

    gain: jax.Array
    target: jax.Array
    first_share: jax.Array | None = None  # None in the second release's pickles


@pytree
@dataclass(frozen=True, eq=False, init=False)
class LQR:
    """The receding-horizon controller of Villa et al. (2025), a linear-quadratic regulator.

    It pays each person x an input u in proportion to how far their resistivity lies above a target,
    which is just below the share of adopters that they hear at step 0:

        u(x, t) = max(gain(x) * (resistivity(x, t) - target(x)), 0)
        target(x) = max(share(x, 0) - margin, 0)

    Args:
        tracking_weight: The penalty q > 0 on resistivity above the target: one number, or a
            (people,) array. A higher weight pays faster.
        input_weight: The penalty w > 0 on inputs: one number, or a (people,) array. A lower weight
            pays faster.
        horizon: The number of steps over which the gain is optimal.
        margin: How far below the share to aim: one number, or a (people,) array. At 0, resistivity
            nears the share and never reaches it.
        allow_negative: Whether to allow inputs below 0, which tax those who are about to adopt.

    >>> round(float(LQR().gain(-1.0)), 6)
    0.618034
    """

    tracking_weight: jax.Array
    input_weight: jax.Array
    margin: jax.Array
    horizon: int = field(metadata=STATIC)
    allow_negative: bool = field(metadata=STATIC)

    _role, is_local = "policy", True

    def __init__(
        self,
        *,
        tracking_weight: Any = 1.0,
        input_weight: Any = 1.0,
        horizon: int = 10,
        margin: Any = 0.005,
        allow_negative: bool = False,
    ) -> None:
        assign(
            self,
            tracking_weight=numbers(
                "policy.tracking_weight", unlabelled("policy.tracking_weight", tracking_weight)
            ),
            input_weight=numbers(
                "policy.input_weight", unlabelled("policy.input_weight", input_weight)
            ),
            margin=numbers("policy.margin", unlabelled("policy.margin", margin)),
            horizon=whole_number("policy.horizon", horizon, 1),
            allow_negative=bool(allow_negative),
        )
        if not is_traced(margin) and not np.all(margin):
            warn(
                "With margin=0, resistivity nears the share and never reaches it, so rounding "
                "decides when people adopt. Give a small margin, such as 0.005."
            )

    def gain(self, responsiveness: Any) -> jax.Array:
        """The input that is paid per unit of resistivity above the target.

        It is the first gain k of the Riccati recursion. From p = q, repeat `horizon` times:
        k = -b p / (w + p b^2), p = q + p w / (w + p b^2).

        Args:
            responsiveness: b, the change in resistivity per unit of input, in [-1, 0): one number,
                or a (people,) array.
        """
        b, q, w = jnp.asarray(responsiveness), self.tracking_weight, self.input_weight

        def earlier(_: int, cost_to_go: jax.Array) -> jax.Array:
            return q + cost_to_go * (w / (w + cost_to_go * b * b))

        final = q + jnp.zeros_like(b * w)
        cost_to_go = jax.lax.fori_loop(0, self.horizon - 1, earlier, final)
        return -b * cost_to_go / (w + cost_to_go * b * b)

    def init(self, scenario: Scenario) -> Feedback:
        for name in "tracking_weight", "input_weight", "margin":
            check_per_person(f"policy.{name}", getattr(self, name), scenario.people)
        gain = self.gain(scenario.responsiveness)
        # The true gain never closes the whole distance; rounding must not either.
        largest = (1 - 2 * RESIDUE) / -scenario.responsiveness
        first_share = scenario.share(scenario.seeds)
        return Feedback(
            gain=jnp.where(gain < largest, gain, largest),
            target=self._target(first_share),
            first_share=first_share,
        )

    def _target(self, first_share: jax.Array) -> jax.Array:
        aim = first_share - self.margin
        return jnp.where(aim >= 0, aim, 0)

    def resume(self, state: Feedback, scenario: Scenario) -> Feedback:
        """New weights and a new margin act. The share that it aims below stays that of step 0."""
        first_share = state.target + self.margin if state.first_share is None else state.first_share
        target = self._target(first_share)
        return self.init(scenario)._replace(target=target, first_share=first_share)

    def step(self, state: Feedback, view: PolicyView) -> tuple[jax.Array, Feedback]:
        excess = view.resistivity - state.target
        # Stop short of underflow, which would take the unreachable to 0 and make them adopt.
        least = jnp.finfo(excess.dtype).tiny ** 0.5
        distance = jnp.abs(excess) if self.allow_negative else excess
        return jnp.where(distance > least, state.gain * excess, 0), state


@pytree
@dataclass(frozen=True, eq=False, init=False)
class Schedule:
    """Offers fixed in advance: `inputs[t, x]`, of shape (steps, people), goes to x at step t.

    Nothing is offered after the last row. An input at step t shows in adoption at step t + 2.

    Args:
        inputs: (steps, people) the offers in units of input, each at least 0.

    >>> import epijax as ej
    >>> alone = ej.Scenario.from_edges([], [], people=1, seeds=[], resistivity=0.5)
    >>> ej.simulate(alone, policy=ej.Schedule([[0.5]]), steps=2).adoption.tolist()
    [[0.0], [0.0], [1.0]]
    """

    inputs: jax.Array

    _role, is_local = "policy", True

    def __init__(self, inputs: Any) -> None:
        def locate(position: int) -> str:
            step, person = divmod(position, np.shape(inputs)[-1])
            return f"at step {step} for the person at position {person}"

        assign(
            self,
            inputs=numbers("policy.inputs", unlabelled("policy.inputs", inputs), locate=locate),
        )
        if self.inputs.ndim != 2 or self.inputs.size == 0:
            raise InputError(
                f"policy.inputs has shape {self.inputs.shape}. Give a (steps, people) array."
            )

    def init(self, scenario: Scenario) -> None:
        if self.inputs.shape[1] != scenario.people:
            raise InputError(
                f"policy.inputs has shape {self.inputs.shape}. Give a column for each of the "
                f"{scenario.people:,} people."
            )

    def step(self, state: None, view: PolicyView) -> tuple[jax.Array, None]:
        return self.inputs.at[view.step].get(mode="fill", fill_value=0), state
