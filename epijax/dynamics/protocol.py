"""What a mechanism of spreading consists of."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import jax

if TYPE_CHECKING:
    from epijax.model.scenario import Scenario

# Every dynamics has a decision of this name. A rule's `spontaneous` and `shift` act on it.
ADOPT = "adopt"

# One number for everyone, or a (people,) array.
PerPerson = jax.Array | float


class DynamicsView(NamedTuple):
    """What a dynamics sees at step t. All but `step` and `scenario` have shape (people,).

    Attributes:
        step: t.
        adoption: 1 for those who have adopted by t, and 0 for others. Under `Sigmoid` it is the
            chance of that.
        resistivity: Each person's threshold, after the payments so far.
        share: The part of each person's attention that goes to adopters.
        exposure: The number of adopters among the speakers who get any weight.
        hears_adopter: 1 for those who hear an adopter. Under `Sigmoid` it is the chance of that.
        scenario: The people. `scenario.share(anything)` is the share of any other 0/1 state.
    """

    step: jax.Array
    adoption: jax.Array
    resistivity: jax.Array
    share: jax.Array
    exposure: jax.Array
    hears_adopter: jax.Array
    scenario: "Scenario"


class Margin(NamedTuple):
    """A decision that is taken when a value reaches a threshold.

        Exact:    value >= threshold
        Sampled:  value >= threshold + offset,  which each person draws once for this decision
        Sigmoid:  with the chance sigmoid((value - threshold) / temperature)

    Each field is one number, or has shape (people,).

    Attributes:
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

    Attributes:
        chance: That of taking the decision at this step, in [0, 1].
        faces: 1 for those who consider the decision at this step, and 0 for others.
        done: 1 for those who can no longer take it, such as `view.adoption` for adopting.
    """

    chance: PerPerson
    faces: PerPerson = 1.0
    done: PerPerson = 0.0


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
        """

    def decisions(self, state: Any, view: DynamicsView, /) -> Decisions:
        """This step's decisions by name: the same at every step, and one of them "adopt"."""

    def update(
        self, state: Any, taken: Mapping[str, jax.Array], view: DynamicsView, /
    ) -> tuple[jax.Array, Any]:
        """The (people,) adoption at the next step, and the next state.

        `taken[name]` is 1 for those who take that decision now, and 0 for others. It is never more
        than 1 - `done`.
        """
