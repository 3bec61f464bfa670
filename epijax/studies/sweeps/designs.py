"""Which scenarios a sweep runs: a grid, or values that vary together."""

import itertools
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.checks import Domain, checked, span, unlabelled, whole_number
from epijax.base.pytree import parts_of
from epijax.base.randomness import numpy_generator
from epijax.engine.cases import Grid, Values
from epijax.engine.draws import RandomSeed
from epijax.engine.replicates import RESISTIVITY, Replicates
from epijax.errors import InputError, suggest, warn
from epijax.model.deciders import NoisyDecider
from epijax.model.parameters import (
    ParameterPath,
    check_corners,
    domain_of,
    parse,
    shape_in_full,
    write,
)
from epijax.model.scenario import PER_TIE, people_of
from epijax.model.setup import Setup

METHODS = ("sobol", "latin_hypercube")
MOST_VALUES = 2**26  # of one path; they are held in memory before a sweep can be sized
SAMPLE = "sample"


@dataclass(frozen=True, eq=False)
class Paired:
    """In place of a grid: scenario i takes the i-th value of every path.

    Args:
        values: A mapping from parameter paths to rows of equal length.

    >>> import epijax as ej
    >>> design = ej.Paired({"bias.factor": [0.3, 0.6], "resistivity[women]": [1.0, 0.5]})
    >>> dict(ej.sweep(ej.datasets.electric_cars(), design).sizes)
    {'sample': 2}
    """

    values: Mapping[str, Any]

    def __post_init__(self) -> None:
        if not isinstance(self.values, Mapping) or not self.values:
            raise InputError("Paired takes a mapping from parameter paths to rows of values.")
        lengths = {
            path: len(row)
            for path, row in self.values.items()
            if isinstance(row, Sized) and np.iterable(row)
        }
        if len(set(lengths.values())) > 1:
            raise InputError(f"Paired rows have the lengths {lengths}. Give all the same length.")

    @classmethod
    def sample(
        cls,
        ranges: Mapping[str, tuple[float, float]],
        samples: int,
        *,
        method: str = "sobol",
        random_seed: RandomSeed = 0,
    ) -> "Paired":
        """A design whose values are spread evenly over a range for each path.

        Args:
            ranges: A mapping from parameter paths to (low, high).
            samples: The number of scenarios.
            method: "sobol", a scrambled sequence that needs a power of two, or "latin_hypercube",
                which puts one value of each path in each of `samples` equal intervals.
            random_seed: An integer or a JAX key, which scrambles the design.

        >>> values = Paired.sample({"bias.factor": (0, 1)}, 4).values["bias.factor"]
        >>> sorted((4 * values).astype(int).tolist())
        [0, 1, 2, 3]
        """
        from scipy.stats import qmc  # a second to import

        samples = whole_number("samples", samples, 1)
        generator = numpy_generator(random_seed)
        if method not in METHODS:
            raise InputError(f"There is no method {method!r}. {suggest(method, METHODS)}")
        if method == "sobol" and samples.bit_count() != 1:
            raise InputError(
                f"samples is {samples}, but a Sobol design is even only at a power of two. Give "
                f"{2 ** samples.bit_length()}, or take a Latin hypercube."
            )
        if not isinstance(ranges, Mapping) or not ranges:
            raise InputError(
                "ranges must map paths to (low, high), as in {'bias.factor': (0.2, 1)}."
            )
        ends = [span(f"The range of {path}", given, Domain()) for path, given in ranges.items()]
        engine = (qmc.Sobol if method == "sobol" else qmc.LatinHypercube)(len(ends), rng=generator)
        table = qmc.scale(engine.random(samples), *np.transpose(ends))
        return cls(dict(zip(ranges, table.T, strict=True)))


Design = Mapping[str, Any] | Paired


class Points(Grid):
    """A user's design as the engine's grid, checked against one model.

    Attributes:
        shapes: The shape of one scenario's value, for each path that is swept or drawn.
    """

    def __init__(
        self, setup: Setup, design: Design, replicates: Replicates | None, may_be_empty: bool
    ) -> None:
        rows = design.values if isinstance(design, Paired) else design
        if not isinstance(rows, Mapping) or not (rows or replicates or may_be_empty):
            raise InputError(
                "grid must map parameter paths to their values, as in {'bias.factor': [0.5, 1]}."
            )
        axes = {}
        self._in_single_precision = set()
        for text, row in rows.items():
            path = parse(setup, text)
            axes[path] = _axis_of(setup, path, row)
            if axes[path].ndim == 1 and np.asarray(row).dtype == np.float32:
                self._in_single_precision.add(path)
        drawn = {} if replicates is None else replicates.extremes(setup.scenario)
        _check_draws(setup, replicates, swept=axes, drawn=drawn)

        along = {path: SAMPLE if isinstance(design, Paired) else str(path) for path in axes}
        super().__init__(setup, axes, along, replicates)
        self.shapes = {path: axis.shape[1:] for path, axis in axes.items()}
        self.shapes |= dict.fromkeys(drawn, (setup.scenario.people,))

        has_multipliers = any(path.is_multiplier for path in axes)
        has_table = RESISTIVITY in axes and axes[RESISTIVITY].ndim == 2 and not has_multipliers
        self._is_table_checked = not has_table
        checked_now = [path for path in axes if not (has_table and path == RESISTIVITY)]
        ends = {path: _checked_ends(setup, path, axes[path]) for path in checked_now}
        if has_multipliers:
            check_corners(setup, ends | drawn)

    def check_table(self) -> None:
        """Check a table of resistivities, which is put off as the event-driven kernels do it."""
        if not self._is_table_checked:
            _checked_ends(self.setup, RESISTIVITY, self.axes[RESISTIVITY])
            self._is_table_checked = True

    def swept(self, indices: np.ndarray) -> Values:
        self.check_table()
        return super().swept(indices)

    def coordinates(self) -> dict[str, Any]:
        """For xarray. Rows of per-person values go by their number."""
        coordinates: dict[str, Any] = {name: np.arange(size) for name, size in self.sizes.items()}
        for path, axis in self.axes.items():
            if axis.ndim == 1:
                # xarray finds 0.3 in float32, but not once that is widened to 0.30000001192.
                precision = np.float32 if path in self._in_single_precision else np.float64
                coordinates[str(path)] = self.along[path], axis.astype(precision, copy=False)
        return coordinates


def _check_draws(
    setup: Setup,
    replicates: Replicates | None,
    swept: Values,
    drawn: Values,
) -> None:
    """Whether the rule, the replicates and the paths go together."""
    if RESISTIVITY in drawn and setup.policy is None and not setup.has_thresholds:
        warn(
            f"{setup.name} has no thresholds, so drawing the resistivity may change nothing. "
            "To vary who is ready to adopt, sweep the numbers of the dynamics."
        )
    if RESISTIVITY in swept | drawn and any(
        np.any(rule.shift) for rule in parts_of(setup.rule, NoisyDecider)
    ):
        warn("The rule's shift is added to each resistivity. Set rule.shift to 0, or sweep it.")
    if clashes := [path for path in drawn if path in swept]:
        raise InputError(f"{clashes[0]} is both swept and drawn by the replicates. Choose one.")
    if RESISTIVITY in drawn:
        checked("The replicates' resistivity", drawn[RESISTIVITY], setup.resistivity_range)


def _axis_of(setup: Setup, path: ParameterPath, given: Any) -> np.ndarray:
    """A path's values with the scenarios first. A table of floats is neither copied nor read."""
    if hasattr(given, "columns") and list(given.columns) != list(setup.scenario.labels or ()):
        unlabelled(f"grid[{str(path)!r}]", given)
    if shape_in_full(setup, path) == (setup.scenario.people,) and path.field not in PER_TIE:
        given = people_of(setup.scenario).rows_in_order(f"grid[{str(path)!r}]", given)
    is_array = isinstance(given, np.ndarray | jax.Array) and not np.ma.isMaskedArray(given)
    if is_array and given.ndim == 2 and given.dtype in (np.float32, np.float64):
        axis = np.asarray(given)
    else:
        axis = checked(str(path), given, domain_of(setup, path))
    full = shape_in_full(setup, path)
    if axis.ndim == 0 or axis.size == 0 or axis.shape[1:] not in ((), full):
        table = f", or an array of shape (scenarios, {', '.join(map(str, full))})" if full else ""
        raise InputError(
            f"grid[{str(path)!r}] has shape {axis.shape}. Give a row of numbers{table}."
        )
    if axis.ndim == 1 and _is_half_precision(row := np.asarray(given)):
        return _as_written(row)
    return axis


def _checked_ends(setup: Setup, path: ParameterPath, axis: np.ndarray) -> np.ndarray:
    """The least and the greatest of a path's values, by which all of them are checked."""
    ends = np.array([axis.min(axis=0), axis.max(axis=0)], float)
    domain = domain_of(setup, path)
    if not domain.contains(ends).all():
        checked(str(path), axis, domain)  # which names the place
    for end in () if path.is_multiplier else ends:  # for what the model says of extremes
        write(setup, {path: end})
    return ends


def _is_half_precision(row: np.ndarray) -> bool:
    return jnp.issubdtype(row.dtype, jnp.floating) and row.dtype.itemsize < 4


def _as_written(row: np.ndarray) -> np.ndarray:
    """The shortest decimals that round to these numbers, as no coordinate can hold a float16."""

    def shortest(number: np.floating) -> float:
        decimals = (float(f"{float(number):.{digits}g}") for digits in itertools.count(1))
        return next(decimal for decimal in decimals if row.dtype.type(decimal) == number)

    distinct, places = np.unique(row, return_inverse=True)
    with np.errstate(over="ignore"):  # a decimal of few digits may lie past the largest float16
        return np.array([shortest(number) for number in distinct])[places]
