"""What a mechanism of spreading consists of."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

if TYPE_CHECKING:
    from epijax.model.scenario import Scenario

# Every dynamics has a decision of this name. A rule's `spontaneous` and `shift` act on it.
ADOPT = "adopt"

# One number for everyone, or a (people,) array.
PerPerson = jax.Array | float


class DynamicsView(NamedTuple):
    """What a dynamics sees at step t. The arrays but `step` have shape (people,).

    Attributes:
        step: The present step, t.
        adoption: 1 for those who have adopted by t, and 0 for others. Under `Sigmoid` it is the
            chance of that.
        resistivity: Each person's threshold, after the payments so far.
        share: The part of each person's attention that goes to adopters.
        weighted_count: The sum of weight times credibility over the adopters whom they hear.
        exposure: The number of adopters among the speakers who get any weight.
        hears_adopter: 1 for those who hear an adopter. Under `Sigmoid` it is the chance of that.
        scenario: The people, with the ties of this step. `scenario.share(anything)` is the share of
            any other 0/1 state.
        is_relaxed: Whether states are chances, as under `Sigmoid`, and not 0 or 1.
    """

    step: jax.Array
    adoption: jax.Array
    resistivity: jax.Array
    share: jax.Array
    weighted_count: jax.Array
    exposure: jax.Array
    hears_adopter: jax.Array
    scenario: "Scenario"
    is_relaxed: bool

    def of(self, adoption: jax.Array) -> "DynamicsView":
        """The same view for another product or state, with its shares and counts computed anew.

        Args:
            adoption: (people,) 1 for those who have that product or state, and 0 for others.
        """
        attention = self.scenario.tie_attention()
        exposure = self.scenario.sum_over_speakers(1.0 * (attention > 0), adoption)
        return self._replace(
            adoption=adoption,
            share=self.scenario.share(adoption),
            weighted_count=self.scenario.weighted_count(adoption),
            exposure=exposure,
            hears_adopter=jnp.where(exposure < 1, exposure, 1),
        )


class Margin(NamedTuple):
    """A decision that is taken when a value reaches a threshold.

        Exact:    value >= threshold
        Sampled:  value >= threshold + offset,  which each person draws once for this decision
        Sigmoid:  with the chance sigmoid((value - threshold) / temperature)

    Each field is one number, or has shape (people,).

    Args:
        value: What speaks for the decision, such as `view.share`. The rule's noise is in its units.
        threshold: What the value must reach.
        faces: 1 for those who consider the decision at this step, and 0 for others.
        done: 1 for those who can no longer take it, such as `view.adoption` for adopting.
    """

    value: PerPerson
    threshold: PerPerson
    faces: PerPerson = 1.0
    done: PerPerson = 0.0


class Chance(NamedTuple):
    """A decision that is drawn anew at each step. `Exact` refuses it, as it draws nothing.

    Each field is one number, or has shape (people,).

    Args:
        chance: The chance of taking the decision at this step, in [0, 1].
        faces: 1 for those who consider the decision at this step, and 0 for others.
        done: 1 for those who can no longer take it, such as `view.adoption` for adopting.
    """

    chance: PerPerson
    faces: PerPerson = 1.0
    done: PerPerson = 0.0


class CumulativeChance(Chance):
    """A `Chance` for which each person draws once how long they hold out.

    Every history is as likely as under a `Chance`. A person takes the decision once the product of
    1 - chance over the steps so far falls below their draw, and then draws again. Use it where the
    same tries may come sooner or later, as in a cascade. Two runs on the same draws then differ
    less.

    Each field is one number, or has shape (people,).

    Args:
        chance: The chance of taking the decision at this step, in [0, 1].
        faces: 1 for those who consider the decision at this step, and 0 for others.
        done: 1 for those who can no longer take it, such as `view.adoption` for adopting.
    """

    __slots__ = ()


Decisions = Mapping[str, Margin | Chance]


class Dynamics(Protocol):
    """A mechanism of spreading, written for one scenario.

    Make it a pytree, such as a `NamedTuple`. Its numbers then have parameter paths, such as
    "dynamics.slope", by which sweeps and sensitivities vary them.

    Leave every comparison and every draw to the rule, by returning it as a `Margin` or a `Chance`.
    The rule then knows each history's probability and each decision's relaxation, which gives the
    mechanism its means, an unbiased gradient and a smooth form. Under `Sigmoid`, states are
    fractions, so write `faces`, `done` and `update` in sums and products.

    A dynamics may declare any of these as true. They make its studies faster or more precise.
    Nothing checks them, and a false one gives wrong results.

    - `is_local`: a person's decisions depend only on those whom they hear.
    - `is_permanent`: whoever takes "adopt" is `done` with it from then on.
    - `settles`: without a policy, nothing changes after a step in which nobody adopts.

    It may also say what it can be given, and from whom it can start.

    - `ranges`: a (low, high) for any of its numbers by name, outside which they are refused.
    - `by_group`: the names of numbers that may have a value for each person, and that `calibrate`
      is to fit for each group apart.
    - `takes_payments = False`: it does not read the resistivity, so a policy is refused.
    - `resistivity_is_count = True`: resistivity may exceed 1.
    - `sources(scenario)`: the (people,) booleans of those besides the seeds from whom it can start.
      Metrics count as reachable whomever they lead to. By default, those at resistivity 0.

    >>> import epijax as ej
    >>> class NeedsTwo(NamedTuple):
    ...     count: float = 2.0
    ...
    ...     def init(self, scenario):
    ...         return None
    ...
    ...     def decisions(self, state, view):
    ...         return {"adopt": Margin(view.exposure, self.count, done=view.adoption)}
    ...
    ...     def update(self, state, taken, view):
    ...         return view.adoption + taken["adopt"], state
    >>> fork = ej.Scenario.from_edges([0, 1, 1], [2, 2, 3], people=4, seeds=[0, 1], resistivity=0.5)
    >>> ej.simulate(fork, rule=ej.Exact(dynamics=NeedsTwo()), steps=1).final_adoption.tolist()
    [1.0, 1.0, 1.0, 0.0]
    """

    def init(self, scenario: "Scenario", /) -> Any:
        """The state at step 0: any pytree of what the mechanism tracks besides adoption, or None.

        Adoption itself starts at `scenario.seeds`.

        Args:
            scenario: The people, with the ties of step 0.
        """

    def decisions(self, state: Any, view: DynamicsView, /) -> Decisions:
        """The decisions that people face at this step.

        Args:
            state: What `init` or the previous `update` returned as the state.
            view: What the dynamics sees at this step, as a `DynamicsView`.

        Returns:
            A mapping from names to a `Margin` or a `Chance` each. The names must be the same at
            every step, and one of them must be "adopt".
        """

    def update(
        self, state: Any, taken: Mapping[str, jax.Array], view: DynamicsView, /
    ) -> tuple[jax.Array, Any]:
        """Apply the decisions that were taken.

        Args:
            state: What `init` or the previous `update` returned as the state.
            taken: A (people,) array for each decision, by name. It is 1 for those who take that
                decision now and 0 for others, and never more than 1 - `done`.
            view: What the dynamics sees at this step, as a `DynamicsView`.

        Returns:
            A pair of the (people,) adoption at the next step, and the next state.
        """
