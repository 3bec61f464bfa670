"""The one loop of gradient descent, for tuning, for training a policy and for polishing a plan."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import jax

Position = TypeVar("Position")


class Optimizer(Protocol):
    """Turns gradients into moves, as an optimiser of optax does."""

    @property
    def init(self) -> Callable[..., Any]:
        """`init(position)` gives its first state."""

    @property
    def update(self) -> Callable[..., Any]:
        """`update(gradient, state, position)` gives the move to add, and its next state."""


class Descent(NamedTuple, Generic[Position]):
    """A minimisation. A position is any pytree of arrays, and may hold several starts."""

    # The gradient at a position, in an iteration. That may change the draws, cool a relaxation, or
    # move the multiplier of a constraint.
    gradient: Callable[[Position, int], Position]
    optimizer: Optimizer
    # The nearest position that is allowed.
    project: Callable[[Position], Position] = lambda position: position


def minimise(descent: Descent[Position], start: Position, iterations: int) -> Iterator[Position]:
    """Projected gradient descent. It yields each new position, for the caller to judge.

    Gradients come from a relaxation or from a few draws, so the last position need not be the best.

    >>> import optax
    >>> parabola = Descent(
    ...     gradient=lambda x, _: 2 * (x - 3),
    ...     optimizer=optax.sgd(0.25),
    ...     project=lambda x: min(x, 2.5),
    ... )
    >>> [float(x) for x in minimise(parabola, 0.0, iterations=3)]
    [1.5, 2.25, 2.5]
    """
    position = start
    state = descent.optimizer.init(position)
    for iteration in range(iterations):
        gradient = descent.gradient(position, iteration)
        move, state = descent.optimizer.update(gradient, state, position)
        position = descent.project(jax.tree.map(operator.add, position, move))
        yield position
