"""A scenario with the policy and rule that act on it, and what kind of model they make.

Studies ask a `Setup` about its model, and never look at the rule's class or attributes.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from epijax.base.checks import NON_NEGATIVE, Domain, checked
from epijax.base.pytree import is_traced, map_parts, parts_of
from epijax.dynamics import Threshold
from epijax.errors import InputError
from epijax.model import laws
from epijax.model.deciders import Decider, NoisyDecider, dynamics_in, is_threshold_model, name_of
from epijax.model.fitted import check_not_parted, check_rule_suits_fit, is_fitted, least_resistivity
from epijax.model.noise import Sampled
from epijax.model.people import with_people_found
from epijax.model.policies import Policy, Schedule
from epijax.model.random_rules import UncertainThresholds, drawn_rule, is_mean, is_random
from epijax.model.rules import Exact, Rule
from epijax.model.scenario import Scenario, people_of

_SHARE = Domain(0, 1, reason=', or for a number of adopters use Threshold(exposure="count")')


class Setup(NamedTuple):
    """Everything that a run depends on, but its length.

    Its rule is of exactly one of three kinds: it `is_random`, it `is_smooth`, or it `is_exact`.
    """

    scenario: Scenario
    policy: Policy | None
    rule: Rule

    @property
    def is_random(self) -> bool:
        """Whether each run is one draw."""
        if is_random(self.rule):
            return True
        if any(is_random(attributes) for attributes in hidden_in(self.rule)):
            raise InputError(
                "rule is a plain object that holds a key or a Sampled rule, which studies cannot "
                "draw afresh there. Make it a NamedTuple."
            )
        return False

    @property
    def is_smooth(self) -> bool:
        """Whether the rule draws nothing, and declares that JAX can differentiate it."""
        return getattr(self.rule, "is_smooth", False) and not is_random(self.rule)

    @property
    def is_exact(self) -> bool:
        """Whether the rule neither draws nor is smooth, and so is taken to move in jumps."""
        return not (self.is_random or self.is_smooth)

    @property
    def is_threshold_model(self) -> bool:
        """Whether this is a rule of ours on the threshold by share, over ties that stay."""
        return is_threshold_model(self.rule) and not self.scenario.ties_change

    @property
    def has_monotone_thresholds(self) -> bool:
        """The same for a threshold by share or by count, of which the paper's theorems hold."""
        is_threshold = isinstance(self.rule, Decider) and type(self.rule.dynamics) is Threshold
        return is_threshold and not self.scenario.ties_change

    @property
    def has_thresholds(self) -> bool:
        """Whether threshold noise can act. It is taken to act under a user's own rule."""
        if is_threshold_model(self.rule) or not isinstance(self.rule, NoisyDecider):
            return True
        return Sampled(dynamics=self.rule.dynamics).has_thresholds(self.scenario)

    def check_has_thresholds(self, argument: str) -> None:
        """Refuse an argument that concerns thresholds, unless the model `has_thresholds`."""
        if not self.has_thresholds:
            raise InputError(
                f"{argument} acts on thresholds, and {name_of(dynamics_in(self.rule))} has none. "
                "Leave it out."
            )

    @property
    def name(self) -> str:
        """What a message calls the model, such as "Hazard" or "Threshold on ties that change"."""
        rule = self.rule
        name = name_of(rule.dynamics) if isinstance(rule, Decider) else kind_of(rule).__name__
        return f"{name} on ties that change" if self.scenario.ties_change else name

    @property
    def is_permanent(self) -> bool:
        """Whether the rule is one of ours, on a dynamics in which nobody gives up."""
        return isinstance(self.rule, Decider) and getattr(self.rule.dynamics, "is_permanent", False)

    @property
    def resistivity_range(self) -> Domain:
        """That of a share, unless the dynamics takes resistivity for a count."""
        return resistivity_range(dynamics_in(self.rule))

    @property
    def least_resistivity(self) -> float:
        """What is left of one that is paid off. If that is 0, paying it off converts anyone."""
        return least_resistivity(self.scenario, self.rule)

    def check_resistivity(self) -> None:
        """Refuse a resistivity above 1, if the model takes it for a share."""
        scenario, allowed = self.scenario, self.resistivity_range
        if not scenario.holds_counts or allowed.high > 1:
            return
        if is_traced(scenario.resistivity):
            raise InputError(f"This scenario has a resistivity above 1. {allowed.remedy}")
        locate = people_of(scenario).locate
        checked("resistivity", scenario.resistivity, allowed, locate)

    @property
    def takes_payments(self) -> bool:
        """Whether payments could change anything."""
        return getattr(dynamics_in(self.rule), "takes_payments", True)

    def check_payments_act(self, payer: str = "budget") -> None:
        """Refuse a policy or a budget, unless the model `takes_payments`."""
        if not self.takes_payments:
            raise InputError(
                f"{name_of(dynamics_in(self.rule))} has no resistivity for payments to lower, so "
                f"it takes no {payer}: choose seeds, repairs or ties, or use Hazard or Threshold."
            )

    @property
    def is_local(self) -> bool:
        """Whether people act on each other through ties alone."""
        parts = (part for part in (self.policy, self.rule) if part is not None)
        return all(getattr(part, "is_local", False) for part in parts)

    @property
    def is_default(self) -> bool:
        """Whether the rule is the one that runs when none is given or remembered."""
        return isinstance(self.rule, Exact) and is_threshold_model(self.rule)

    @property
    def needs_whole_adoption(self) -> bool:
        """Whether the policy plans from who has adopted, and so rules out any smooth run."""
        return getattr(self.policy, "needs_whole_adoption", False)

    @property
    def makes_whole_runs(self) -> bool:
        """Whether the rule has a loop of its own."""
        return hasattr(self.rule, "run")

    @property
    def settles(self) -> bool:
        """Whether a step in which nobody adopts is the last that changes anything."""
        is_left_alone = self.policy is None and not self.scenario.ties_change
        return is_left_alone and getattr(self.rule, "settles", False)

    @property
    def has_log_prob(self) -> bool:
        """Whether the rule is random, and gives the probability of each history."""
        if isinstance(self.rule, Sampled):
            return self.rule.law != laws.BETA
        if not self.is_random:
            return False
        drawn = jax.eval_shape(drawn_rule, self.rule, self.scenario, np.zeros(2, np.uint32))
        return hasattr(drawn, "log_prob")

    @property
    def has_smooth_form(self) -> bool:
        """Whether `relaxed` works."""
        return self.is_smooth or hasattr(self.rule, "smooth")

    def drawing(self) -> "Setup":
        """With the random rule in place of one that is its mean."""
        return self._replace(rule=self.rule.sampled) if is_mean(self.rule) else self  # type: ignore[attr-defined]

    def relaxed(self) -> "Setup":
        """With the smooth form that the rule itself names, if it `has_smooth_form`."""
        if self.is_smooth:
            return self
        rule: Any = self.rule
        return self._replace(rule=pluggable("rule.smooth()", rule.smooth(), "Sigmoid()"))

    def relaxed_from(self) -> "Setup | None":
        """With the random rule whose mean a smooth rule of ours approximates; for others None."""
        rule = self.rule
        if not (isinstance(rule, NoisyDecider) and self.drawing().is_smooth):
            return None
        law = rule.relaxed_law or laws.LOGISTIC
        noise = rule.temperature / laws.WIDTHS[law]
        return self._replace(rule=Sampled.like(rule, temperature=noise, law=law))

    def unrelaxed(self) -> "Setup":
        """With the model that a smooth rule of ours stands for. Any other rule is its own.

        That is the rule from which it was made, or else `Exact` if that has all its numbers.
        """
        random = self.relaxed_from()
        if random is None:
            return self.drawing()
        if self.rule.relaxed_law is not None:  # type: ignore[attr-defined]
            return random
        return self.without_noise() or random

    def with_noise(self, noise: float) -> "Setup":
        """An exact model, with a logistic error of this scale on each threshold."""
        if isinstance(self.rule, Exact):
            return self._replace(rule=Sampled(noise, dynamics=self.rule.dynamics))
        if self.makes_whole_runs:
            raise InputError(
                f"{kind_of(self.rule).__name__} makes whole runs, so its thresholds cannot be "
                "given noise: sweep it, or declare `is_smooth = True` if it is smooth."
            )
        return self._replace(rule=UncertainThresholds.around(self.rule, noise))

    def without_noise(self) -> "Setup | None":
        """The exact form of this model, or None if `Exact` would lose more than the noise."""
        rule = self.rule
        if self.is_exact:
            return self
        if not isinstance(rule, NoisyDecider) or np.any(rule.spontaneous) or np.any(rule.shift):
            return None
        if rule.fit_id or Sampled.like(rule).leaves_to_chance(self.scenario):
            return None
        return self._replace(rule=Exact(rule.dynamics))


def make_setup(scenario: Any, policy: Any = None, rule: Any = None) -> Setup:
    """Check the three arguments of a study.

    Args:
        scenario: A `Scenario`, or a fit.
        policy: A policy, or None.
        rule: A rule or a fit. By default the one that the scenario remembers, or else `Exact`.
    """
    scenario = scenario_of(scenario)
    if is_fitted(rule):
        rule = rule.rule
    if rule is None:
        rule = Exact() if scenario.rule is None else scenario.rule
    for name, part in ("policy", policy), ("rule", rule):
        # Both have `init` and `step`, so a swap would run and give nonsense.
        if (role := getattr(part, "_role", name)) != name:
            raise InputError(f"{name} is a {role}. Pass it as {role}=.")
        check_not_parted(scenario, part, name)
    rule = with_people_found(rule, people_of(scenario))
    setup = Setup(
        scenario=scenario,
        policy=None if policy is None else pluggable("policy", policy, "LQR()"),
        rule=pluggable("rule", rule, "Exact()"),
    )
    check_rule_suits_fit(scenario, setup.rule)
    setup.check_resistivity()
    if not setup.takes_payments and _may_pay(policy):
        setup.check_payments_act(f"policy such as {type(policy).__name__}")
    if setup.needs_whole_adoption and setup.drawing().is_smooth:
        raise InputError(
            f"{type(policy).__name__} plans from who has adopted, so it has no smooth run and no "
            "gradient. Run it under Exact or Sampled, or train a NeuralPolicy."
        )
    return setup


def _may_pay(policy: Any) -> bool:
    """A plan of seeds or repairs has a schedule that pays nothing."""
    if isinstance(policy, Schedule) and not is_traced(policy):
        return bool(np.any(policy.inputs))
    return policy is not None


def resistivity_range(dynamics: Any) -> Domain:
    """The resistivities that a dynamics takes, or that a rule without one does."""
    return NON_NEGATIVE if getattr(dynamics, "resistivity_is_count", False) else _SHARE


def scenario_of(given: Any) -> Scenario:
    """A scenario, or that of a fit, which remembers the fitted rule."""
    if is_fitted(given):
        return given.scenario
    if not isinstance(given, Scenario):
        raise InputError(
            f"scenario is a {type(given).__name__}. Build one with Scenario.from_networkx, or give "
            "a fit."
        )
    return given


def pluggable(name: str, part: Any, example: str) -> Any:
    """A rule or policy as a pytree."""
    if hasattr(part, "decisions") and not hasattr(part, "step"):
        raise InputError(
            f"{name} is a dynamics, which needs a rule to make its decisions. Give "
            "rule=Exact(dynamics=...), or Sampled or Sigmoid likewise."
        )
    if isinstance(part, type) or not (hasattr(part, "init") and hasattr(part, "step")):
        raise InputError(
            f"{name} is {part!r}. Give an object with `init` and `step` methods, such as "
            f"epijax.{example}."
        )
    if jax.tree_util.all_leaves([part]):
        return _Opaque(part)
    for keys, leaf in jax.tree.leaves_with_path(part):
        if isinstance(leaf, str) or callable(leaf):
            raise InputError(
                f"{name}{jax.tree_util.keystr(keys)} is {leaf!r}, but the leaves of a pytree must "
                "be numbers. Mark it static with jax.tree_util.register_dataclass."
            )
    # A plain object inside it may have changed too.
    return map_parts(lambda inner: _Opaque(inner._part), part, _Opaque)


def kind_of(part: Any) -> type:
    """The type of a rule or policy as the user gave it."""
    return type(part._part if isinstance(part, _Opaque) else part)


def hidden_in(part: Any) -> list[Any]:
    """The attributes of the plain objects in a rule or policy, which JAX does not see."""
    return [getattr(opaque._part, "__dict__", {}) for opaque in parts_of(part, _Opaque)]


@jax.tree_util.register_static
class _Opaque:
    """Carries a plain object through jit. It may have changed, so each call compiles anew."""

    def __init__(self, part: Any) -> None:
        self._part = part

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_part"), name)
