"""The rule with chance in it, and the probability of each of its histories."""

import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.pytree import STATIC, assign, is_traced, pytree
from epijax.base.randomness import seed_words
from epijax.dynamics import Chance, CumulativeChance, Dynamics, DynamicsView, Margin
from epijax.dynamics.protocol import ADOPT
from epijax.dynamics.tries import hazard_of
from epijax.errors import InputError
from epijax.model import laws
from epijax.model.deciders import (
    THRESHOLD,
    NoisyDecider,
    dynamics_view,
    is_threshold_model,
    noise_scale,
)
from epijax.model.messages import MessagePassing
from epijax.model.rules import RuleView, Sigmoid
from epijax.model.scenario import Scenario
from epijax.model.streams import first_success, named_uniforms, personal_uniforms

DEFAULT_NOISE = 0.05
# For derivatives that stand beside exact figures, whose model should stay close to the exact one.
SLIGHT_NOISE = 0.02
# Stands for an open end. An infinite one would make the gradients NaN.
FAR = 1e4


class Drawn(NamedTuple):
    """What each person draws once in a run. The arrays have shape (people,)."""

    offsets: dict[str, jax.Array]  # of the threshold, for each decision that is a `Margin`
    spontaneous_step: jax.Array  # the first at which they would adopt unprompted, or infinity
    # For each `CumulativeChance`, the sum of -log(1 - chance) that they hold out against.
    endurance: dict[str, jax.Array]


class Bracket(NamedTuple):
    """The (people,) offsets, above `low` and up to `high`, that would have given the same run."""

    low: jax.Array
    high: jax.Array

    def narrowed(
        self, lead: jax.Array, rounding: jax.Array, passes: jax.Array, fails: jax.Array
    ) -> "Bracket":
        """After some people's lead has reached their offset, and others' has fallen short.

        A lead that is level with an end, but for `rounding`, leaves it. The compiler may round a
        lead in two ways in one backward pass, and a close comparison would then lose its gradient.
        """
        return Bracket(
            low=jnp.where(fails & (lead > self.low + rounding), lead, self.low),
            high=jnp.where(passes & (lead < self.high - rounding), lead, self.high),
        )


class SampledState(NamedTuple):
    """The state of the dynamics, and what the run so far reveals about its draws."""

    dynamics: Any
    brackets: dict[str, Bracket]  # for each decision that is a `Margin`
    log_chance: jax.Array  # (people,) of how every chance so far has come out
    endurance: dict[str, jax.Array]  # what is left of it, for each `CumulativeChance`
    forcing: Any = None  # only in the runs of `engine.forcing`


@pytree
@dataclass(frozen=True, eq=False, init=False)
class Sampled(NoisyDecider):
    """One exact run in which thresholds are drawn once, and people may also adopt by themselves.

    Under the default dynamics that is

        a(x, t+1) = a(x, t), or with chance spontaneous(x, t), or
                    share > 0 and share >= resistivity + shift(x) + noise * z(x)

    z follows `law`, by default the standard logistic. Resistivity 0 adopts for certain. The policy
    sees neither z nor the shift. For means over draws, give the rule to any study or planner.

    Args:
        noise: The scale of the noise on each threshold: one number, or one per person. By default
            it is 0.05. Under the logistic law, the standard deviation is 1.8 times that.
        spontaneous: The chance per step of adopting unprompted, in [0, 1): one number, or one per
            person. For a chance that changes, give a (steps, people) or (steps, 1) array. Row t is
            then for adopting at step t + 1, and the last row holds for all later steps.
        shift: What is added to each person's threshold: one number, or one per person. It lets a
            mean threshold lie outside [0, 1], which a resistivity cannot.
        law: The distribution of the noise. It is "logistic"; or "normal", whose standard deviation
            is `noise`; or "uniform", within that distance either way; or "beta". The last keeps
            thresholds in (0, 1) around the resistivity r at step 0, with a standard deviation of 2
            * noise * sqrt(r (1 - r)).
        dynamics: The mechanism of spreading, from `epijax.dynamics` or your own. By default it is
            `Threshold()`. If it has several thresholds, each gets a draw of noise of its own.
        random_seed: Seeds the draws: an integer or a JAX key, which may be traced.
        temperature: Another name for `noise`. The attribute and the parameter path
            "rule.temperature" have this name, as they do in the smooth rules.

    >>> import epijax as ej
    >>> apart = ej.Scenario.from_edges([], [], people=10_000, seeds=[], resistivity=0.5)
    >>> run = ej.simulate(apart, rule=ej.Sampled(spontaneous=0.5), steps=2)
    >>> [round(float(rate), 1) for rate in 4 * run.adoption.mean(axis=1)]
    [0.0, 2.0, 3.0]
    """

    random_seed: Any = None
    law: str = field(default=laws.LOGISTIC, metadata=STATIC)
    # The loop fills this in before its first step, so that no step has to draw it again.
    drawn: Drawn | None = field(default=None, init=False, repr=False)
    # Likewise, if it knows that a first spontaneous adoption is final. No later one is then drawn.
    adopts_once: bool = field(default=False, init=False, repr=False, metadata=STATIC)

    def __init__(
        self,
        noise: Any = None,
        *,
        spontaneous: Any = 0.0,
        shift: Any = 0.0,
        law: str = "logistic",
        dynamics: Dynamics = THRESHOLD,
        random_seed: Any = 0,
        temperature: Any = None,
    ) -> None:
        scale = noise_scale(noise, temperature)
        scale = DEFAULT_NOISE if scale is None else scale
        super().__init__(scale, spontaneous=spontaneous, shift=shift, dynamics=dynamics)
        assign(self, random_seed=seed_words(random_seed), law=laws.check_law(law))
        if law == laws.BETA and not is_traced(scale) and np.max(scale) >= 0.5:
            raise InputError("No Beta law is that wide. Give a noise under 0.5.")

    def smooth(self) -> MessagePassing | Sigmoid:
        """The relaxation of the same process; of another law, a logistic one as wide.

        It is `MessagePassing` for the threshold model, and `Sigmoid` for any other dynamics.
        """
        temperature = self.temperature * laws.WIDTHS[self.law]
        smooth: MessagePassing | Sigmoid = Sigmoid.like(self, temperature=temperature)
        if is_threshold_model(self):
            smooth = MessagePassing.like(smooth)
        return assign(smooth, relaxed_law=self.law)

    def draw(self, uniforms: jax.Array, scenario: Scenario) -> "Sampled":
        """This rule with its draws made.

        Args:
            uniforms: (2, people) for the thresholds of adopting, and for the spontaneous steps.
                Whatever else the dynamics draws comes from `random_seed`.
            scenario: The people.
        """
        self.check(scenario)
        if self.law == laws.BETA and getattr(self.dynamics, "resistivity_is_count", False):
            raise InputError("The Beta law is for shares, and not for counts. Use law='normal'.")

        def uniform(name: str) -> jax.Array:
            return uniforms[0] if name == ADOPT else self._uniforms(f"offset {name}", scenario)

        offsets, endurance = {}, {}
        for name, decision in self._first_decisions(scenario).items():
            if isinstance(decision, Margin):
                mean = scenario.resistivity
                offsets[name] = laws.offsets(uniform(name), self.temperature, self.law, mean)
            elif isinstance(decision, CumulativeChance):
                endurance[name] = laws.offsets(uniform(name), 1, laws.EXPONENTIAL)
        drawn = Drawn(
            offsets=offsets,
            spontaneous_step=first_success(uniforms[1], self.spontaneous),
            endurance=endurance,
        )
        return assign(copy.copy(self), drawn=drawn)

    def draws_for(self, scenario: Scenario) -> Drawn:
        """The draws that it holds, or else those of its `random_seed`."""
        if self.drawn is not None:
            return self.drawn
        uniforms = personal_uniforms(self.random_seed, scenario)
        return self.draw(uniforms, scenario).draws_for(scenario)

    def init(self, scenario: Scenario) -> SampledState:
        self.check(scenario)
        zeros = jnp.zeros(scenario.people)
        anywhere = Bracket(low=zeros - FAR, high=zeros + FAR)
        drawn = self.draws_for(scenario)
        return SampledState(
            dynamics=self.dynamics.init(scenario),
            brackets=dict.fromkeys(drawn.offsets, anywhere),
            log_chance=zeros,
            endurance=drawn.endurance,
        )

    def step(self, state: SampledState, view: RuleView) -> tuple[jax.Array, SampledState]:
        seen = dynamics_view(view, is_relaxed=False)
        return self._decide(self._decisions(state.dynamics, seen), state, seen)

    def _decide(
        self, decisions: dict[str, Margin | Chance], state: SampledState, view: DynamicsView
    ) -> tuple[jax.Array, SampledState]:
        drawn = self.draws_for(view.scenario)
        taken = {}
        brackets = {}
        endurance = {}
        log_chance = state.log_chance
        for name, decision in decisions.items():
            is_open = jnp.asarray(decision.done < 1)
            decides = is_open & (decision.faces > 0)
            if isinstance(decision, Chance):
                uniform = self._uniforms(chance_purpose(name), view.scenario, view.step)
                if isinstance(decision, CumulativeChance):
                    chance = jnp.where(decides, decision.chance, 0)
                    passes, endurance[name] = _worn_down(state.endurance[name], chance, uniform)
                else:
                    passes = uniform < decision.chance
                log_chance += _log_outcome(decision.chance, passes, among=decides)
            else:
                lead = self._lead(name, decision)
                passes = lead >= drawn.offsets[name]
                brackets[name] = state.brackets[name].narrowed(
                    lead, rounding_of(decision), passes=decides & passes, fails=decides & ~passes
                )
            takes = decides & passes
            if name == ADOPT:
                unprompted = self._adopts_unprompted(drawn, view)
                log_chance += _log_outcome(self.chance_at(view.step), unprompted, among=is_open)
                takes |= unprompted
            taken[name] = jnp.where(takes, 1 - decision.done, 0)
        adoption, dynamics_state = self._update(state.dynamics, decisions, taken, view)
        return adoption, SampledState(
            dynamics=dynamics_state,
            brackets=brackets,
            log_chance=log_chance,
            endurance=endurance,
        )

    def log_prob(self, state: SampledState, run: Any) -> jax.Array:
        """(people,) terms of the log probability of the run that ended in this state.

        A threshold counts by its bracket and not by its draw, so whoever was never close to a
        decision adds no noise to a gradient.
        """
        if self.law == laws.BETA:
            raise InputError("The Beta law has no log_prob. Use law='normal'.")
        terms = state.log_chance
        for bracket in state.brackets.values():
            terms += laws.log_between(bracket.low, bracket.high, self.temperature, self.law)
        return terms

    def _adopts_unprompted(self, drawn: Drawn, view: DynamicsView) -> jax.Array:
        """A chance at every step. Its first success is drawn at once, which the kernels rely on."""
        if self.adopts_once:
            return drawn.spontaneous_step <= view.step + 1
        again = self._uniforms("spontaneous", view.scenario, view.step) < self.chance_at(view.step)
        is_past_first = drawn.spontaneous_step <= view.step
        return jnp.where(is_past_first, again, drawn.spontaneous_step == view.step + 1)

    def _uniforms(self, purpose: str, scenario: Scenario, step: Any = 0) -> jax.Array:
        return named_uniforms(self.random_seed, scenario, purpose, step)

    def leaves_to_chance(self, scenario: Scenario) -> bool:
        """Whether any decision of the dynamics is a `Chance`."""
        decisions = self._first_decisions(scenario).values()
        return any(isinstance(decision, Chance) for decision in decisions)

    def has_thresholds(self, scenario: Scenario) -> bool:
        """Whether any is a `Margin`, on which the noise acts."""
        decisions = self._first_decisions(scenario).values()
        return any(isinstance(decision, Margin) for decision in decisions)

    def _first_decisions(self, scenario: Scenario) -> dict[str, Margin | Chance]:
        """The dynamics' decisions, from a step that is only traced."""

        def decisions() -> dict[str, Margin | Chance]:
            zeros = jnp.zeros(scenario.people)
            view = DynamicsView(
                step=jnp.zeros((), int),
                adoption=zeros,
                resistivity=zeros,
                share=zeros,
                weighted_count=zeros,
                exposure=zeros,
                hears_adopter=zeros,
                scenario=scenario.at_step(0),
                is_relaxed=False,
            )
            return self._decisions(self.dynamics.init(view.scenario), view)

        return jax.eval_shape(decisions)


def chance_purpose(decision: str) -> str:
    """The name of the stream from which a decision's chance is drawn at each step."""
    return f"chance {decision}"


def _worn_down(
    endurance: jax.Array, chance: jax.Array, uniform: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Who gives in to this step's chance, and everyone's next endurance, which those draw anew."""
    left = endurance - hazard_of(jax.lax.stop_gradient(chance))
    gives_in = left <= 0
    return gives_in, jnp.where(gives_in, laws.offsets(uniform, 1, laws.EXPONENTIAL), left)


def rounding_of(margin: Margin) -> jax.Array:
    """(people,) by how much two leads may differ and still be level."""
    size = jnp.abs(margin.value) + jnp.abs(margin.threshold)
    return 16 * jnp.finfo(size.dtype).eps * size


def _log_outcome(chance: Any, came_up: jax.Array, *, among: jax.Array) -> jax.Array:
    """log(chance) where it came up, log(1 - chance) where it did not, and 0 for everyone else."""
    # A sure outcome has no gradient here. `engine.forcing` finds what the other one would do.
    is_in_doubt = (chance > 0) & (chance < 1)
    chance = jnp.where(is_in_doubt, chance, 0.5)
    log_outcome = jnp.where(came_up, jnp.log(chance), jnp.log1p(-chance))
    return jnp.where(among & is_in_doubt, log_outcome, 0)
