"""Which rules are random, and how any of them is drawn afresh for each run of a study."""

import copy
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.pytree import assign, map_parts, parts_of
from epijax.base.randomness import LEAST_RESISTIVITY, scramble, seed_words
from epijax.dynamics import Cascade, Hazard, Threshold
from epijax.model import laws
from epijax.model.noise import Sampled
from epijax.model.rules import Rule, RuleView
from epijax.model.scenario import Scenario
from epijax.model.streams import personal_uniforms

# Under these, whoever takes "adopt" is an adopter for good.
_ADOPT_ONCE = Threshold, Hazard, Cascade


def is_mean(rule: Any) -> bool:
    """Whether a rule is the mean over the draws of another, which it names as `sampled`."""
    return hasattr(type(rule), "sampled")


def is_random(rule: Any) -> bool:
    """Whether a rule declares `draw`, or holds a key, and is not itself a mean over draws."""
    if is_mean(rule):
        return False
    return hasattr(rule, "draw") or any(is_key(*leaf) for leaf in jax.tree.leaves_with_path(rule))


def is_key(place: tuple[Any, ...], leaf: Any) -> bool:
    """Whether the leaf at this place of a pytree seeds its draws."""
    kind = getattr(leaf, "dtype", np.dtype(int))
    is_raw = kind == np.uint32 and np.shape(leaf)[-1:] == (2,)
    is_named = jax.tree_util.keystr(place[-1:], simple=True) == "random_seed"
    return is_raw or is_named or jnp.issubdtype(kind, jax.dtypes.prng_key)


def drawn_rule(rule: Any, scenario: Scenario, key: jax.Array) -> Any:
    """A random rule in the run of a (2,) key of uint32."""
    rule = rekeyed(rule, key)
    if hasattr(rule, "draw"):
        rule = rule.draw(personal_uniforms(key, scenario), scenario)
    return with_draws_made(rule, scenario)


def with_draws_made(rule: Any, scenario: Scenario) -> Any:
    """With each `Sampled` rule in it holding the draws of its seed, so that no step makes them."""

    def made(sampled: Sampled) -> Sampled:
        if sampled.drawn is not None:
            return sampled
        return sampled.draw(personal_uniforms(sampled.random_seed, scenario), scenario)

    # A rule around it could undo an adoption, and a resumed run may have had other draws.
    if isinstance(rule, Sampled) and scenario.roster.first_position is None:
        return assign(copy.copy(made(rule)), adopts_once=type(rule.dynamics) in _ADOPT_ONCE)
    return map_parts(made, rule, Sampled)


def rekeyed(rule: Any, key: Any) -> Any:
    """With each of its keys made from this (2,) key of uint32."""
    counter = itertools.count()

    def replaced(place: tuple[Any, ...], leaf: Any) -> Any:
        if not is_key(place, leaf):
            return leaf
        words = key + np.uint32(next(counter))
        if jnp.issubdtype(getattr(leaf, "dtype", int), jax.dtypes.prng_key):
            words = _distinct_keys(words, jax.random.key_data(leaf).shape)
            return jax.random.wrap_key_data(words, impl=jax.random.key_impl(leaf))
        if jnp.ndim(leaf) > 1:
            return _distinct_keys(words, jnp.shape(leaf))
        return words if jnp.ndim(leaf) else (words[0] >> 1).astype(jnp.result_type(leaf))

    return jax.tree.map_with_path(replaced, rule)


def _distinct_keys(words: Any, shape: tuple[int, ...]) -> jax.Array:
    """The data of an array of keys, with its words last. A single key is these words."""
    if len(shape) == 1:
        return jnp.resize(words, shape)
    counters = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return scramble(counters, words[0], words[1])


def inner_noise(rule: Any) -> Sampled | None:
    """The `Sampled` rule that a rule is, or the first that it holds."""
    return next(iter(parts_of(rule, Sampled)), None)


def noise_in(rule: Any) -> float | None:
    """The mean scale of its `inner_noise`, if it has any."""
    sampled = inner_noise(rule)
    return None if sampled is None else float(np.mean(sampled.temperature))


def with_temperature(rule: Any, temperature: float) -> Any:
    """A rule with another scale in its `inner_noise`."""
    first = inner_noise(rule)

    def rescaled(sampled: Sampled) -> Sampled:
        if sampled is not first:
            return sampled
        return Sampled.like(
            sampled, temperature=temperature, law=sampled.law, random_seed=sampled.random_seed
        )

    return map_parts(rescaled, rule, Sampled)


@jax.tree_util.register_pytree_with_keys_class
class UncertainThresholds:
    """A user's own rule, which sees each resistivity with a logistic error that is drawn once.

    It is to that rule what `Sampled` is to `Exact`: the policy does not see the error, and only
    those at resistivity 0 are at 0. The rule keeps its state and its parameter paths.
    """

    def __init__(self, rule: Rule, noise: float, random_seed: Any, offsets: Any = None) -> None:
        self.rule = rule
        self.noise = noise
        self.random_seed = random_seed
        self.offsets = offsets

    @classmethod
    def around(cls, rule: Rule, noise: float) -> "UncertainThresholds":
        return cls(rule, noise, seed_words(0))

    @property
    def is_local(self) -> bool:
        return getattr(self.rule, "is_local", False)

    @property
    def heard_share(self) -> Any:
        return getattr(self.rule, "heard_share", None)

    def draw(self, uniforms: jax.Array, scenario: Scenario) -> "UncertainThresholds":
        offsets = laws.offsets(uniforms[0], self.noise)
        return UncertainThresholds(self.rule, self.noise, self.random_seed, offsets)

    def init(self, scenario: Scenario) -> Any:
        return self.rule.init(scenario)

    def step(self, state: Any, view: RuleView) -> tuple[jax.Array, Any]:
        offsets = self.offsets
        if offsets is None:
            uniforms = personal_uniforms(self.random_seed, view.scenario)
            offsets = self.draw(uniforms, view.scenario).offsets
        drawn = jnp.maximum(view.resistivity + offsets, LEAST_RESISTIVITY)
        resistivity = jnp.where(view.resistivity > 0, drawn, 0)
        return self.rule.step(state, view._replace(resistivity=resistivity))

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], float]:
        # The rule's key is empty, so that it adds nothing to the paths of its numbers.
        children = {"": self.rule, "random_seed": self.random_seed, "offsets": self.offsets}
        keyed = [(jax.tree_util.GetAttrKey(name), child) for name, child in children.items()]
        return keyed, self.noise

    @classmethod
    def tree_unflatten(cls, noise: float, children: Any) -> "UncertainThresholds":
        rule, random_seed, offsets = children
        return cls(rule, noise, random_seed, offsets)
