"""Thresholds and seeds that are drawn afresh for each replicate of a sweep."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epijax.errors import InputError
from epijax.model.domains import UNIT, checked, one_number, whole_number
from epijax.model.paths import Path
from epijax.model.pytree import assign
from epijax.model.randomness import numpy_generator
from epijax.model.scenario import Scenario

RESISTIVITY, SEEDS = Path("resistivity", None), Path("seeds", None)
# At 0, someone would adopt with no adopter in sight.
_LEAST_RESISTIVITY = 1e-6


@dataclass(frozen=True, init=False)
class Replicates:
    """Repeats each scenario of a sweep with drawn thresholds or seeds, along `replicate`.

    Replicate i has the same draws at every point of the design, so differences between points are
    paired. They depend on `random_seed` and i alone, and are made one chunk at a time.

    Args:
        count: The number of replicates.
        resistivity: A (low, high), from which each person's is drawn uniformly.
        noise: Or the scale of a logistic error on the scenario's own, which the policy sees. The
            sum is kept in (0, 1], and a resistivity of 0 stays.
        seeds: The number of people who are drawn as seeds, in place of the scenario's.

    >>> import epijax as ej
    >>> found = ej.sweep(ej.datasets.electric_cars(), {}, replicates=ej.Replicates(8, seeds=17))
    >>> dict(found.sizes)
    {'replicate': 8}
    """

    count: int
    resistivity: tuple[float, float] | None
    noise: float | None
    seeds: int | None
    entropy: tuple[int, int]

    def __init__(
        self,
        count: int,
        *,
        resistivity: Any = None,
        noise: float | None = None,
        seeds: int | None = None,
        random_seed: Any = 0,
    ) -> None:
        if resistivity is None and noise is None and seeds is None:
            raise InputError("Replicates would all be alike. Give resistivity, noise or seeds.")
        if resistivity is not None:
            ends = checked("resistivity", resistivity, UNIT, lambda _: "at one end")
            if ends.shape != (2,) or ends[0] >= ends[1]:
                raise InputError(f"resistivity is {resistivity!r}. Give (low, high), as in (0, 1).")
            if noise is not None:
                raise InputError("resistivity and noise both draw the thresholds. Give one.")
            resistivity = tuple(ends.tolist())
        assign(
            self,
            count=whole_number("count", count, 1),
            resistivity=resistivity,
            noise=None if noise is None else one_number("noise", noise),
            seeds=None if seeds is None else whole_number("seeds", seeds, 1),
            entropy=tuple(numpy_generator(random_seed).integers(2**32, size=2).tolist()),
        )

    def extremes(self, scenario: Scenario) -> dict[Path, np.ndarray]:
        """The least and the greatest value that each drawn path can take."""
        if self.seeds is not None and self.seeds > scenario.people:
            raise InputError(
                f"seeds is {self.seeds:,}. Give at most {scenario.people:,}, everyone."
            )
        drawn = {
            SEEDS: self.seeds and (0, 1),
            RESISTIVITY: self.resistivity or (self.noise and (0, 1)),
        }
        return {path: np.array(ends, float) for path, ends in drawn.items() if ends}

    def draw(self, scenario: Scenario, indices: np.ndarray) -> dict[Path, jax.Array]:
        """(people, len(indices)) values for each drawn path."""
        key = jax.random.wrap_key_data(np.array(self.entropy, np.uint32), impl="threefry2x32")
        given = scenario.resistivity, self.resistivity, self.noise
        return _draw(key, indices.astype(np.uint32), *given, self.seeds)


@partial(jax.jit, static_argnums=5)
def _draw(
    key: jax.Array,
    indices: jax.Array,
    present: jax.Array,
    span: tuple[float, float] | None,
    noise: float | None,
    seeds: int | None,
) -> dict[Path, jax.Array]:
    def one(index: jax.Array) -> dict[Path, jax.Array]:
        first, second = jax.random.split(jax.random.fold_in(key, index))
        # In float32 whatever the precision, so that the draws are the same in both.
        luck = jax.random.uniform(first, present.shape, jnp.float32, _LEAST_RESISTIVITY)
        luck, drawn = luck.astype(jnp.result_type(float)), {}
        if span is not None:
            drawn[RESISTIVITY] = span[0] + (span[1] - span[0]) * luck
        if noise is not None:
            moved = jnp.clip(present + noise * jax.scipy.special.logit(luck), _LEAST_RESISTIVITY, 1)
            drawn[RESISTIVITY] = jnp.where(present > 0, moved, 0).astype(luck.dtype)
        if seeds is not None:
            chosen = jax.lax.top_k(jax.random.uniform(second, present.shape, jnp.float32), seeds)[1]
            drawn[SEEDS] = jnp.zeros_like(luck).at[chosen].set(1)
        return drawn

    return jax.vmap(one, out_axes=-1)(indices)
