"""Adam from many starts at once, and the networks that model the decision and the outcome."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

Losses = Callable[[Any, jax.Array], jax.Array]

_STARTS = 4  # and as many folds
_PENALTIES = np.array([0.03, 0.15, 0.5, 1.5])  # over the root of the number of rows
_BATCH, _STEPS, _RATE = 256, 1500, 0.03


def magnitude(values: jax.Array) -> jax.Array:
    """The absolute value, with slope 0 at 0. That of `jnp.abs` is 1 there."""
    return values * jnp.sign(values)


class Adam(NamedTuple):
    """A descent of `steps`, in which the rate falls a thousandfold along a cosine.

    `losses(parameters, step)` gives a loss per start. Adam treats each number alone, so
    descending their sum keeps the starts independent.
    """

    steps: int
    rate: float

    def begin(self, start: Any) -> tuple[Any, Any]:
        """The parameters, and the optimiser's state."""
        return start, self._optimiser().init(start)

    def advance(self, losses: Losses, carried: tuple[Any, Any], first: Any, stop: Any) -> Any:
        """The same two after some of the steps."""
        optimiser = self._optimiser()

        def take(step: jax.Array, carried: tuple[Any, Any]) -> tuple[Any, Any]:
            parameters, state = carried
            gradient = jax.grad(lambda trial: losses(trial, step).sum())(parameters)
            updates, state = optimiser.update(gradient, state)
            return jax.tree.map(jnp.add, parameters, updates), state

        return jax.lax.fori_loop(first, stop, take, carried)

    def _optimiser(self) -> Any:
        import optax  # slow to import

        return optax.adam(optax.cosine_decay_schedule(self.rate, self.steps, alpha=1e-3))


def descend(losses: Losses, start: Any, steps: int, rate: float) -> Any:
    """The parameters after all the steps of `Adam`."""
    adam = Adam(steps, rate)
    return adam.advance(losses, adam.begin(start), 0, steps)[0]


class Network(NamedTuple):
    """logit = outer . relu(inner @ inputs) + offset. One of the inputs is the constant 1."""

    inner: Any  # (hidden, inputs)
    outer: Any  # (hidden,)
    offset: Any

    def logits(self, inputs: Any) -> Any:
        """Of NumPy or JAX inputs, of shape (rows, inputs)."""
        sums = self.inner @ inputs.T
        return self.outer @ (sums * (sums > 0)) + self.offset


def fit_network(
    inputs: np.ndarray,
    target: np.ndarray,
    is_feature: np.ndarray,
    hidden: int,
    generator: np.random.Generator,
) -> Network:
    """The best of four starts on cross-entropy, with a lasso on the features.

    Without the lasso, a few hundred rows are memorised. Its strength is cross-validated, and it
    spares the group and the decision, whose effects are what the audit measures.
    """
    rows, width = inputs.shape
    # For each penalty, a network per fold and then a network per start on all the rows.
    left_out = np.tile(np.r_[np.arange(_STARTS), np.full(_STARTS, -1)], len(_PENALTIES))
    penalties = np.repeat(_PENALTIES / np.sqrt(rows), 2 * _STARTS)
    folds = generator.permutation(rows) % _STARTS
    spread = np.where(is_feature, 0.3 / np.sqrt(max(is_feature.sum(), 1)), 0.5)
    inner = generator.normal(0, spread, (len(penalties), hidden, width))
    inner[..., 0] = 1  # so that every unit starts alive
    outer = generator.normal(0, 0.5, (len(penalties), hidden))
    start = Network(inner, outer, np.zeros(len(penalties)))
    order = generator.permutation(rows)
    arrays = inputs[order], target[order], folds, left_out, penalties[:, None] * is_feature
    trained = Network(*(np.asarray(part, float) for part in _train(start, *arrays, _STEPS)))

    networks = [Network(*parts) for parts in zip(*trained, strict=True)]
    scores = np.empty(len(networks))
    for index, network in enumerate(networks):
        logits = network.logits(arrays[0])
        errors = np.logaddexp(0, logits) - arrays[1] * logits
        lasso = np.abs(network.outer) @ np.abs(network.inner) @ arrays[-1][index]
        is_fold = left_out[index] >= 0
        scores[index] = errors[folds == left_out[index]].sum() if is_fold else errors.mean() + lasso
    by_fold, by_start = scores.reshape(len(_PENALTIES), 2, _STARTS).swapaxes(0, 1)
    chosen = by_fold.sum(axis=1).argmin()
    return networks[(2 * chosen + 1) * _STARTS + by_start[chosen].argmin()]


@partial(jax.jit, static_argnames="steps")
def _train(
    start: Network,
    inputs: jax.Array,
    target: jax.Array,
    folds: jax.Array,
    left_out: jax.Array,
    penalties: jax.Array,
    steps: int,
) -> Network:
    size = min(_BATCH, len(inputs))

    def losses(networks: Network, step: jax.Array) -> jax.Array:
        batch = (step * size + jnp.arange(size)) % len(inputs)

        def loss(network: Network, fold: jax.Array, penalty: jax.Array) -> jax.Array:
            logits = network.logits(inputs[batch])
            errors = jax.nn.softplus(logits) - target[batch] * logits
            used = folds[batch] != fold
            # A product, because a ReLU could otherwise move its scale from one layer to the other.
            lasso = magnitude(network.outer) @ magnitude(network.inner) @ penalty
            return (errors * used).sum() / used.sum() + lasso

        return jax.vmap(loss)(networks, left_out, penalties)

    return descend(losses, start, steps, _RATE)
