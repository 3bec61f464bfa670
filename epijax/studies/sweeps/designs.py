"""Sweeps whose parameters vary together, along one dimension called `sample`."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from epijax.errors import InputError, suggest
from epijax.model.domains import Domain, span, whole_number
from epijax.model.randomness import numpy_generator

METHODS = ("sobol", "latin_hypercube")
MOST_VALUES = 2**26  # of one path; they are held in memory before a sweep can be sized


@dataclass(frozen=True, eq=False)
class Paired:
    """In place of a grid: scenario i takes the i-th value of every path.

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
        random_seed: Any = 0,
    ) -> "Paired":
        """Values that fill a (low, high) for each path evenly.

        Args:
            method: "sobol", a scrambled sequence that needs a power of two, or "latin_hypercube",
                which puts one value of each path in each of `samples` equal intervals.

        >>> values = Paired.sample({"bias.factor": (0, 1)}, 4).values["bias.factor"]
        >>> sorted((4 * values).astype(int).tolist())
        [0, 1, 2, 3]
        """
        from scipy.stats import qmc  # a second to import

        samples, generator = whole_number("samples", samples, 1), numpy_generator(random_seed)
        if samples > MOST_VALUES:
            raise InputError(f"samples is {samples:,}. Give at most {MOST_VALUES:,}.")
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
