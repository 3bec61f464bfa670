"""What `Exact`, `Sampled` and `Sigmoid` share: how they consult a dynamics, and their numbers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from epijax.base.checks import check_per_person, check_per_step, numbers, unlabelled
from epijax.base.pytree import STATIC, assign, parts_of
from epijax.dynamics import Chance, Dynamics, DynamicsView, Margin, Threshold
from epijax.dynamics.arguments import check_dynamics
from epijax.dynamics.protocol import ADOPT, Decisions
from epijax.dynamics.wrapper import Wrapper
from epijax.errors import InputError, listing
from epijax.model.scenario import Scenario

if TYPE_CHECKING:
    from epijax.model.rules import RuleView

THRESHOLD = Threshold()
_ROUNDING = 1e-4  # by which a chance that is a sum of shares may leave [0, 1]


class Decider:
    """A rule that makes the decisions of a dynamics."""

    dynamics: Dynamics

    _role = "rule"

    @property
    def is_local(self) -> bool:
        """Whether a person's adoption depends only on those whom they hear."""
        return getattr(self.dynamics, "is_local", False)

    def _decisions(self, state: Any, view: DynamicsView) -> dict[str, Margin | Chance]:
        """The dynamics' decisions, with every field as (people,) floats."""
        decisions = self.dynamics.decisions(state, view)
        self._check_decisions(decisions)
        checked = {}
        for name, decision in decisions.items():
            fields = {
                field: self._per_person(f"{field} of the decision {name!r}", value, view)
                for field, value in decision._asdict().items()
            }
            checked[name] = type(decision)(**fields)
        return checked

    def _update(
        self, state: Any, decisions: Decisions, taken: Mapping[str, jax.Array], view: DynamicsView
    ) -> tuple[jax.Array, Any]:
        """The next adoption and state of the dynamics.

        A traced run cannot be refused. So adoption is NaN from the step at which someone's decision
        or adoption is not valid.
        """
        answer = self.dynamics.update(state, taken, view)
        if type(answer) is not tuple or len(answer) != 2:
            raise InputError(f"{self._name}.update must return a pair: (adoption, state).")
        adoption, next_state = answer
        if _layout(next_state) != _layout(state):
            raise InputError(
                f"{self._name}.update returned the state {_layout(next_state)}, but init began "
                f"with {_layout(state)}. Give both the same shapes and types, as with "
                "jnp.zeros(scenario.people)."
            )
        adoption = self._per_person("adoption", adoption, view)
        if is_threshold_model(self):  # which needs no check
            return adoption, next_state
        is_valid = _is_fraction(adoption) & _is_fraction(view.adoption)
        for decision in decisions.values():
            is_valid &= _is_valid(decision)
        return jnp.where(is_valid, adoption, jnp.nan), next_state

    def _check_decisions(self, decisions: Decisions) -> None:
        example = 'such as {"adopt": Margin(view.share, view.resistivity, done=view.adoption)}'
        is_valid = isinstance(decisions, Mapping) and all(
            isinstance(name, str) and isinstance(decision, Margin | Chance)
            for name, decision in decisions.items()
        )
        if not is_valid:
            raise InputError(
                f"{self._name}.decisions must return a Margin or a Chance by name, {example}."
            )
        if ADOPT not in decisions:
            raise InputError(
                f"{self._name} has the decisions {listing(decisions)}. Call the one to adopt "
                f"{ADOPT!r}, so that the rule's spontaneous chance and shift can act on it."
            )

    def _per_person(self, name: str, value: Any, view: DynamicsView) -> jax.Array:
        array = jnp.asarray(value).astype(view.share.dtype)
        check_per_person(f"In {self._name}, {name}", array, view.share.size)
        return jnp.broadcast_to(array, view.share.shape)

    @property
    def _name(self) -> str:
        return name_of(self.dynamics)


def _layout(state: Any) -> Any:
    """The state, with each array as its type and shape, such as "float32[34]"."""
    return jax.tree.map(lambda leaf: f"{jnp.result_type(leaf)}{list(jnp.shape(leaf))}", state)


def _is_valid(decision: Margin | Chance) -> jax.Array:
    if isinstance(decision, Chance):
        has_valid_numbers = _is_fraction(decision.chance)
    else:
        has_valid_numbers = ~jnp.isnan(decision.value - decision.threshold)
    is_exempt = (decision.faces <= 0) | (decision.done >= 1)
    has_valid_parts = _is_fraction(decision.faces) & _is_fraction(decision.done)
    return has_valid_parts & (has_valid_numbers | is_exempt)


def _is_fraction(value: Any) -> jax.Array:
    return jnp.abs(value - 0.5) <= 0.5 + _ROUNDING


def dynamics_view(view: "RuleView", *, is_relaxed: bool) -> DynamicsView:
    """What a rule sees, for its dynamics."""
    if is_relaxed:
        hears_adopter = jnp.where(view.exposure < 1, view.exposure, 1)
    else:
        hears_adopter = (view.share > 0).astype(view.share.dtype)
    return DynamicsView(**view._asdict(), hears_adopter=hears_adopter, is_relaxed=is_relaxed)


class FitId(NamedTuple):
    """What a rule remembers of the fit that it comes from."""

    checksum: str  # of the fitted numbers
    steps: int  # that the data cover


@dataclass(frozen=True, eq=False, init=False)
class NoisyDecider(Decider):
    """The numbers of a model with noise, which `Sampled`, its mean and its relaxations share."""

    # The defaults also fill in what older pickles lack.
    temperature: jax.Array
    spontaneous: Any = 0.0
    shift: Any = 0.0
    dynamics: Dynamics = THRESHOLD
    # Names the fit that these numbers come from, whose scenario they need.
    fit_id: FitId | None = field(default=None, init=False, repr=False, metadata=STATIC)
    # In the smooth form of a `Sampled` rule, that rule's law.
    relaxed_law: str | None = field(default=None, init=False, repr=False, metadata=STATIC)

    def __init__(
        self,
        temperature: Any = 0.02,
        *,
        spontaneous: Any = 0.0,
        shift: Any = 0.0,
        dynamics: Dynamics = THRESHOLD,
    ) -> None:
        given = {"temperature": temperature, "spontaneous": spontaneous, "shift": shift}
        for name, value in given.items():
            path = f"rule.{name}"
            assign(self, **{name: numbers(path, unlabelled(path, value))})
        assign(self, dynamics=check_dynamics(dynamics))

    @classmethod
    def like(cls, other: "NoisyDecider", **changes: Any) -> Self:
        """A rule of this kind with another's numbers and dynamics, but for the `changes`."""
        arguments = {
            "temperature": other.temperature,
            "spontaneous": other.spontaneous,
            "shift": other.shift,
            "dynamics": other.dynamics,
        }
        return assign(cls(**arguments | changes), fit_id=other.fit_id)

    def check(self, scenario: Scenario) -> None:
        """Refuse arrays that are for other people."""
        for name in "temperature", "shift":
            check_per_person(f"rule.{name}", jnp.asarray(getattr(self, name)), scenario.people)
        self.check_chances(scenario.people)

    def check_chances(self, people: int) -> None:
        """Refuse spontaneous chances that are not for so many people."""
        check_per_step("rule.spontaneous", self.spontaneous, people)

    def _lead(self, name: str, margin: Margin) -> jax.Array:
        """How far the value is past the mean threshold."""
        lead = jnp.asarray(margin.value - margin.threshold)
        return lead - self.shift if name == ADOPT else lead

    def chance_at(self, step: Any) -> Any:
        """The spontaneous chance from this step to the next. The last row holds from then on."""
        if jnp.ndim(self.spontaneous) < 2:
            return self.spontaneous
        applies_now = self._times_applied(step + 1) - self._times_applied(step)
        return (applies_now * self.spontaneous).sum(axis=0)

    def log_wait(self, steps: Any) -> jax.Array:
        """The log chance of no spontaneous adoption in so many steps, shared or per person."""
        if jnp.ndim(self.spontaneous) < 2:
            return steps * jnp.log1p(-self.spontaneous)
        return (self._times_applied(steps) * jnp.log1p(-self.spontaneous)).sum(axis=0)

    def _times_applied(self, steps: Any) -> jax.Array:
        """(rows, people or 1) how often each row of chances has applied in so many steps."""
        rows = jnp.arange(len(self.spontaneous))[:, None]
        since = jnp.maximum(jnp.reshape(steps, (1, -1)) - rows, 0)
        return jnp.where(rows + 1 < len(rows), jnp.minimum(since, 1), since)


def noise_scale(noise: Any, temperature: Any) -> Any:
    """The scale that was given under either of its names, or None."""
    if noise is not None and temperature is not None:
        raise InputError("noise and temperature are two names for one scale. Give only noise.")
    return temperature if noise is None else noise


def is_threshold_model(rule: Any) -> bool:
    """Whether this is a rule of ours on the threshold by share, which every kernel has."""
    dynamics = rule.dynamics if isinstance(rule, Decider) else None
    return type(dynamics) is Threshold and dynamics.exposure == "share"


def dynamics_in(rule: Any) -> Dynamics | None:
    """That of the first rule of ours that a rule is or holds."""
    return next((decider.dynamics for decider in parts_of(rule, Decider)), None)


def name_of(dynamics: Any) -> str:
    """What a message calls a dynamics, such as "GivingUp(Hazard)" or "Threshold by count"."""
    name = type(dynamics).__name__
    if isinstance(dynamics, Wrapper):
        return f"{name}({name_of(dynamics.inner)})"
    return f"{name} by count" if getattr(dynamics, "exposure", None) == "count" else name
