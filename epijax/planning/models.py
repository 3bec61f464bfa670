"""The model that a planner is given, from whichever of `scenario`, `rule` and `robust` names it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import jax
import numpy as np

from epijax.engine.draws import Draws, RandomSeed
from epijax.errors import InputError
from epijax.model import laws
from epijax.model.fitted import Fitted, is_fitted
from epijax.model.noise import Sampled
from epijax.model.random_rules import inner_noise, is_mean, with_temperature
from epijax.model.rules import Exact, Rule
from epijax.model.scenario import Scenario, has_prejudice_model
from epijax.model.setup import Setup, kind_of, make_setup
from epijax.planning.belief import nearest_assumable
from epijax.planning.uncertainty import Robust, Uncertainty, changed, under_rule

EXACT_MODEL = "the exact model"
_WIDEST_BETA = 0.5


@dataclass(frozen=True, eq=False)
class Model:
    """A user's model with its uncertainty. Every figure that a planner reports comes from it.

    Attributes:
        setup: The people and the rule, which is exact or random. It has no policy.
        uncertainty: What is drawn. For a plain plan it is the default, and serves the report only.
        is_robust: Whether choices are judged on draws, and not on one run. A random rule's are.
        draws: The keys of the runs. All variants of a model share them, so none is used twice.
    """

    setup: Setup
    uncertainty: Uncertainty
    is_robust: bool
    draws: Draws

    @property
    def scenario(self) -> Scenario:
        return self.setup.scenario

    @property
    def name(self) -> str:
        """What the text of a result calls it."""
        return EXACT_MODEL if self.setup.is_threshold_model else f"the model {self.setup.name}"

    @cached_property
    def drawn_setup(self) -> Setup:
        """The model of each draw: a random rule as it is, or an exact one with threshold noise."""
        if self.setup.is_random or self.uncertainty.noise == 0:
            return self.setup
        return self.setup.with_noise(self.uncertainty.noise)

    def as_given(self) -> "Model":
        """Judged with the thresholds as given. A random rule has none, and stays as it is."""
        return self if self.setup.is_random else replace(self, is_robust=False)

    def on_draws(self) -> "Model":
        """Judged on draws, even if the plan is a plain one."""
        return replace(self, is_robust=True)

    def can_have_noise(self, noise: float) -> bool:
        """Whether `at_noise` works. A random rule may have no thresholds, or no scale to set."""
        if not self.setup.is_random:
            return True
        own_noise = inner_noise(self.setup.rule)
        if own_noise is None or not self.setup.has_thresholds:
            return False
        widest = np.max(own_noise.temperature) * noise / self.uncertainty.noise
        return own_noise.law != laws.BETA or widest < _WIDEST_BETA

    def at_noise(self, noise: float) -> "Model":
        """With another scale of threshold noise."""
        setup = self.setup
        if own_noise := inner_noise(setup.rule):
            scale: Any = own_noise.temperature * (noise / self.uncertainty.noise)
            setup = setup._replace(rule=with_temperature(setup.rule, scale))
        return replace(self, setup=setup, uncertainty=changed(self.uncertainty, noise=noise))

    def without_bias(self) -> "Model":
        """The model of someone who takes everyone to be believed as they deserve."""
        refits = self.uncertainty.refits
        return replace(
            self,
            setup=self.setup._replace(scenario=self.scenario.fair()),
            uncertainty=changed(
                self.uncertainty, factor=None, refits=refits and refits.without("bias")
            ),
        )

    @cached_property
    def approximation(self) -> "Model":
        """The nearest threshold model, which is the only kind that the compiled search knows."""
        if self.setup.is_threshold_model:
            return self
        rule: Rule = nearest_assumable(self.setup.rule) if self.setup.is_random else Exact()
        refits = self.uncertainty.refits
        return replace(
            self,
            setup=self.setup._replace(rule=rule),
            uncertainty=changed(self.uncertainty, refits=refits and refits.without("dynamics")),
        )

    def at_known_thresholds(self) -> "Model":
        """The threshold model without any noise, from whose plans the other searches start."""
        setup = self.setup._replace(rule=Exact())
        return replace(self, setup=setup, uncertainty=Uncertainty(), is_robust=False)

    @property
    def threshold_noise(self) -> Sampled | None:
        """The rule that draws the thresholds of the `approximation`; None if they are known."""
        drawn = self.approximation.drawn_setup
        return cast(Sampled, drawn.rule) if drawn.is_random else None


def read_model(
    scenario: Scenario | Fitted,
    rule: Rule | Fitted | None,
    robust: Robust | None,
    random_seed: RandomSeed,
) -> Model:
    """Check those four arguments of a planner, and refuse any that contradict each other."""
    names_a_rule = is_fitted(robust) or hasattr(robust, "step")
    if not (names_a_rule or robust is None or isinstance(robust, bool | Uncertainty)):
        raise InputError(f"robust is {robust!r}. Give True, an epijax.Uncertainty or a fit.")
    uncertainty = robust if isinstance(robust, Uncertainty) else Uncertainty()
    source = _one_source(
        scenario=scenario if is_fitted(scenario) else None,
        rule=rule,
        robust=robust if names_a_rule else uncertainty.rule,
    )
    setup = make_setup(scenario, rule=source).drawing()
    if setup.is_smooth:
        raise InputError(
            f"{kind_of(setup.rule).__name__} is smooth, and plans are judged on who really adopts: "
            "give an exact rule, or a random rule such as Sampled."
        )
    if setup.is_random:
        uncertainty = under_rule(uncertainty, setup.rule if source is None else source)
    model = Model(
        setup=setup,
        uncertainty=uncertainty,
        is_robust=setup.is_random or robust is True or isinstance(robust, Uncertainty),
        draws=Draws(random_seed, setup.rule),
    )
    _check_drawable(model)
    return model


def _one_source(**arguments: Any) -> Any:
    """The fit or the rule that the arguments agree on, or None if none names any."""
    given = {name: source for name, source in arguments.items() if source is not None}
    if not given:
        return None
    first, *others = given
    for other in others:
        if not _is_same_rule(given[first], given[other]):
            raise InputError(f"{first} and {other} hold different rules. Give only one of them.")
    fits = [source for source in given.values() if is_fitted(source)]
    return fits[0] if fits else given[first]


def _is_same_rule(first: Any, second: Any) -> bool:
    first_leaves, first_structure = jax.tree.flatten(_rule_in(first))
    second_leaves, second_structure = jax.tree.flatten(_rule_in(second))
    if first_structure != second_structure:  # type: ignore[operator]
        return False
    return all(
        ours is theirs or (np.shape(ours) == np.shape(theirs) and np.all(ours == theirs))
        for ours, theirs in zip(first_leaves, second_leaves, strict=True)
    )


def _rule_in(source: Any) -> Any:
    if is_fitted(source):
        return source.rule
    return source.sampled if is_mean(source) else source


def _check_drawable(model: Model) -> None:
    """Refuse now what would otherwise fail after the search, or be ignored."""
    scenario, uncertainty = model.scenario, model.uncertainty
    refits = uncertainty.refits
    if refits and not np.array_equal(refits.resistivity, scenario.resistivity):
        raise InputError("The fit has other thresholds than this scenario. Give fitted.scenario.")
    if uncertainty.factor is not None and not has_prejudice_model(scenario):
        raise InputError(
            "robust draws bias factors, but none acts here: the scenario has no groups, or its "
            "credibility is given per tie. Leave out factor."
        )
    if own_noise := inner_noise(model.drawn_setup.rule):
        own_noise.check(scenario)
