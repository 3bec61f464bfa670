"""The keys of a study's runs, each a pure function of the seeds and the run's index."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from epijax.base import limits, randomness
from epijax.base.checks import whole_number
from epijax.model.random_rules import is_key
from epijax.model.rules import Rule
from epijax.model.setup import Setup

RandomSeed = int | jax.Array | np.ndarray
Entropy = tuple[int, ...]

_KEY_WORDS = 4  # a pair for the thresholds or the rule, and a pair for the seeds of `Replicates`


class Draws:
    """An endless row of independent runs. Run i is the same on every device and in every study.

    Args:
        random_seed: The study's: an integer or a JAX key.
        rule: The seeds that it holds enter too. A seed of 0 counts as not given, so a seed gives
            the same draws from the rule as from the study. Several seeds are mixed.

    >>> draws = Draws(7)
    >>> first, fresh = draws.take(2), draws.take(3)
    >>> bool((fresh == Draws(7).keys([2, 3, 4])).all())
    True
    """

    def __init__(self, random_seed: RandomSeed, rule: Rule | None = None) -> None:
        self.entropy = entropy_of(random_seed, rule)
        self.taken = 0

    def keys(self, indices: ArrayLike) -> np.ndarray:
        """(2, len(indices)) of uint32: the key of each of these runs."""
        return key_words(self.entropy, indices)[:2]

    def take(self, count: int) -> np.ndarray:
        """(2, count) the keys of the next runs that `take` has not given yet."""
        indices = np.arange(self.taken, self.taken + count)
        self.taken += count
        return self.keys(indices)


def run_keys(setup: Setup, runs: int, random_seed: RandomSeed) -> np.ndarray | None:
    """(2, runs) the keys of the first runs, or None if the rule draws nothing."""
    runs = whole_number("runs", runs, 2)
    if not setup.is_random:
        return None
    limits.DRAWN.check(setup.scenario.people * runs, "The study")
    return Draws(random_seed, setup.rule).take(runs)


def entropy_of(random_seed: RandomSeed, rule: Rule | None = None) -> Entropy:
    """The words of 32 bits from which all keys are hashed, for the seeds that are given."""
    words = _words(random_seed) + _words_in(rule)
    generator = np.random.default_rng(words or [0, 0])
    return tuple(generator.integers(2**32, size=2 * _KEY_WORDS).tolist())


def key_words(entropy: Entropy, indices: ArrayLike) -> np.ndarray:
    """(4, len(indices)) of uint32: two independent keys for each run, by a counter-based hash."""
    first, second = np.array(entropy, np.uint32).reshape(2, _KEY_WORDS, 1)
    return randomness.scramble(np.asarray(indices).astype(np.uint32)[None], first, second)


def is_given(random_seed: RandomSeed) -> bool:
    """Whether a seed is another than the default, 0."""
    return bool(_words(random_seed))


def holds_seed(rule: Rule | None) -> bool:
    """Whether a rule holds a seed other than the default."""
    return bool(_words_in(rule))


def _words(random_seed: RandomSeed) -> list[int]:
    """Those with which `numpy_generator` would start; none for a seed of 0."""
    if isinstance(random_seed, int | np.integer):
        words = list(divmod(whole_number("random_seed", random_seed, 0), 2**32))
    else:
        words = np.asarray(randomness.seed_words(random_seed)).tolist()
    return words if any(words) else []


def _words_in(rule: Rule | None) -> list[int]:
    """The words of each seed in a rule, which may be a key, several keys or a signed integer."""
    words: list[int] = []
    for place, leaf in jax.tree.leaves_with_path(rule):
        if not is_key(place, leaf):
            continue
        is_typed = jnp.issubdtype(getattr(leaf, "dtype", int), jax.dtypes.prng_key)
        data = np.asarray(jax.random.key_data(leaf) if is_typed else leaf)
        if data.ndim == 0:
            words += _words(int(data) % 2**64)
        elif data.any():
            words += data.astype(np.uint32).ravel().tolist()
    return words
