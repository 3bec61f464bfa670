"""From a model at one point to the plain arrays that `kernels.events` reads."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.pytree import remembered
from epijax.base.randomness import LEAST_RESISTIVITY
from epijax.engine.cases import Values
from epijax.engine.kernels.ties import (
    SPARE_TIES,
    WEIGHT_SCALE,
    TiesBySpeaker,
    first_ties,
    rounded_up,
    whole_weights,
)
from epijax.engine.monotone import Form, form_of, noise_of
from epijax.engine.replicates import RESISTIVITY, Replicates
from epijax.model.credibility import attention, tie_shares
from epijax.model.parameters import write
from epijax.model.rules import TIE_TOLERANCE
from epijax.model.scenario import Scenario, group_table
from epijax.model.setup import Setup

if TYPE_CHECKING:
    from epijax.engine.kernels.events.thresholds import Population, Thresholds

_LARGEST = float(np.finfo(np.float32).max)


class Start(NamedTuple):
    """What the cases at one point share."""

    population: "Population"
    seeds: np.ndarray  # a list of people


class _ExactPoint(NamedTuple):
    """An exact model. The arrays have shape (people,)."""

    ties: TiesBySpeaker
    resistivity: np.ndarray  # before any draw
    multiplier: np.ndarray  # applied after it
    seeds: np.ndarray


class Layout:
    """A scenario's people and ties. Get it from `layout_of`.

    People who are in the same groups are of one *kind*. The kernels count adopters by kind.

    Attributes:
        kind: (people,) each one's.
        kinds_in_group: (groups + 1, kinds) which of them each group and the rest hold.
    """

    def __init__(self, scenario: Scenario) -> None:
        self._by_speaker = np.asarray(scenario.channels.pattern.backward.order)
        self._first_tie = first_ties(scenario.speakers, scenario.people)
        self._listener = _with_spares(np.asarray(scenario.listeners)[self._by_speaker], np.uint32)
        self._everyone = np.arange(scenario.people, dtype=np.uint32)
        self._as_given: dict[bool, _ExactPoint] = {}
        self.kind, self.kinds_in_group = _kinds(scenario)

    @cached_property
    def group_sizes(self) -> np.ndarray:
        """(groups + 1,) with the rest last."""
        return self.kinds_in_group @ np.bincount(self.kind)

    def exact_start(
        self,
        setup: Setup,
        values: Values,
        steps: int,
        replicates: Replicates | None = None,
        table: np.ndarray | None = None,
    ) -> Start:
        """Under an exact rule, whose resistivities may be drawn, or be a (cases, people) table."""
        from epijax.engine.kernels import noise  # Numba is slow to import
        from epijax.engine.kernels.events.thresholds import Table, Thresholds

        point = self._exact_point(setup, values)
        thresholds = Thresholds(
            unit=point.multiplier * np.float32(WEIGHT_SCALE * (1 - TIE_TOLERANCE)),  # a tie adopts
            base=point.resistivity[None],
            highest=np.float32(min(setup.resistivity_range.high, _LARGEST)),
        )
        is_unprompted = point.multiplier == 0
        if table is not None:
            thresholds = thresholds._replace(base=0 * thresholds.base, table=Table.of(table))
        elif replicates is not None and replicates.resistivity:
            low, high = replicates.resistivity
            thresholds = thresholds._replace(
                base=np.full_like(thresholds.base, (low + high) / 2),
                spread=np.float32((high - low) / 2),
            )
        else:
            is_unprompted |= point.resistivity == 0
        if replicates is not None and replicates.noise:
            thresholds = thresholds._replace(
                least=np.float32(LEAST_RESISTIVITY),
                spread=np.float32(replicates.noise),
                distribution=noise.LOGISTIC,
            )
        return self._start(point.ties, thresholds, is_unprompted, point.seeds, steps)

    def random_start(self, setup: Setup, values: Values, steps: int) -> Start:
        """Under a `Sampled` rule whose setup `has_form`."""
        from epijax.engine.kernels.events.thresholds import Thresholds

        form, seeds = jax.device_get(_form_at(setup, values, steps))
        noise = noise_of(setup.rule)
        in_scales = np.where(form.is_certain, -np.inf, form.threshold / form.scale[None])
        thresholds = Thresholds(
            unit=np.array(form.scale * WEIGHT_SCALE, np.float32),
            base=np.array(in_scales, np.float32, order="C"),
            highest=np.float32(np.inf),
            spread=np.float32(1),
            distribution=noise.distribution,
            is_redrawn=noise.is_redrawn,
        )
        ties = self._ties(rounded_up(form.weight[self._by_speaker]))
        return self._start(ties, thresholds, form.is_certain[0], seeds, steps)

    def _exact_point(self, setup: Setup, values: Values) -> _ExactPoint:
        is_by_share = setup.is_threshold_model
        if not values and is_by_share in self._as_given:
            return self._as_given[is_by_share]
        share, resistivity, multiplier, seeds = jax.device_get(_exact_numbers(setup, values))
        point = _ExactPoint(
            ties=self._ties(whole_weights(share[self._by_speaker], self._listener[:-SPARE_TIES])),
            resistivity=np.array(resistivity, np.float32),
            multiplier=np.array(multiplier, np.float32),
            seeds=seeds,
        )
        if not values:
            self._as_given[is_by_share] = point
        return point

    def _ties(self, weight: np.ndarray) -> TiesBySpeaker:
        padded = _with_spares(weight, np.int32)
        return TiesBySpeaker(first_tie=self._first_tie, listener=self._listener, weight=padded)

    def _start(
        self,
        ties: TiesBySpeaker,
        thresholds: "Thresholds",
        is_unprompted: np.ndarray,
        is_seed: np.ndarray,
        steps: int,
    ) -> Start:
        from epijax.engine.kernels.events.thresholds import Population

        population = Population(
            ties=ties,
            thresholds=thresholds,
            everyone=self._everyone,
            kind=self.kind,
            unprompted=self._everyone[is_unprompted],
            steps=steps,
        )
        return Start(population=population, seeds=self._everyone[is_seed > 0])


@remembered
def layout_of(scenario: Scenario) -> Layout:
    """Laying out a network takes longer than hundreds of small cascades on it."""
    return Layout(scenario)


def _with_spares(per_tie: np.ndarray, dtype: type) -> np.ndarray:
    return np.pad(per_tie.astype(dtype, copy=False), (0, SPARE_TIES))


def _kinds(scenario: Scenario) -> tuple[np.ndarray, np.ndarray]:
    groups = np.asarray(group_table(scenario))
    kind = np.zeros(scenario.people, int)
    for members in groups:
        split = 2 * kind + members
        renumbered = np.cumsum(np.bincount(split) > 0) - 1  # without the kinds that nobody has
        kind = renumbered[split]
    kinds_in_group = np.zeros((len(groups), kind.max() + 1), bool)
    kinds_in_group[:, kind] = groups
    return kind.astype(np.uint32), kinds_in_group


@jax.jit
def _exact_numbers(setup: Setup, values: Values) -> tuple[jax.Array, ...]:
    """Each tie's share; and each person's resistivity, its multiplier, and whether a seed."""
    scaling = {
        path: value for path, value in values.items() if path.field == "resistivity" and path.group
    }
    others = {path: value for path, value in values.items() if path not in scaling}
    scenario: Scenario = write(setup, others).scenario
    ones = {RESISTIVITY: jnp.ones(scenario.people)}
    multiplier = write(setup, ones | scaling).scenario.resistivity
    if not setup.is_threshold_model:  # a count, as a share of all that the person hears
        total = attention(scenario).total
        multiplier /= jnp.where(total > 0, total, 1)
    return tie_shares(scenario), scenario.resistivity, multiplier, scenario.seeds


@jax.jit(static_argnums=2)
def _form_at(setup: Setup, values: Values, steps: int) -> tuple[Form, jax.Array]:
    """A random rule's form, and who is a seed."""
    setup = write(setup, dict(values))
    return form_of(setup, setup.scenario.resistivity[None], steps), setup.scenario.seeds
