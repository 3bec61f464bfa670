"""The values that each number of the model may take, declared once."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base import limits
from epijax.base.pytree import is_traced
from epijax.errors import InputError


@dataclass(frozen=True)
class Domain:
    """An interval of finite numbers."""

    low: float = -math.inf
    high: float = math.inf
    open_low: bool = False
    open_high: bool = False
    reason: str = ""

    def contains(self, values: np.ndarray | np.floating) -> np.ndarray:
        above = values > self.low if self.open_low else values >= self.low
        below = values < self.high if self.open_high else values <= self.high
        return np.isfinite(values) & above & below

    @property
    def remedy(self) -> str:
        if math.isinf(self.low):
            wanted = "a finite number"
        elif math.isinf(self.high):
            wanted = f"a finite number {'above' if self.open_low else 'of at least'} {self.low:g}"
        else:
            left, right = "(" if self.open_low else "[", ")" if self.open_high else "]"
            wanted = f"a number in {left}{self.low:g}, {self.high:g}{right}"
        return f"Give {wanted}{self.reason}."


_ROWS_SEEN = 10_000  # of a list, in the search for a Series; a longer one holds plain numbers

UNIT = Domain(0, 1)
POSITIVE = Domain(0, open_low=True)
NON_NEGATIVE = Domain(0)

DOMAINS = {
    "seeds": UNIT,
    "resistivity": NON_NEGATIVE,  # a model that takes it for a share allows at most 1
    "reliability": UNIT,
    "responsiveness": Domain(
        -1, 0, open_high=True, reason=": an input must lower resistivity, so the paper's 1 is -1"
    ),
    "weight": NON_NEGATIVE,
    "relation_weights": NON_NEGATIVE,
    "credibility": NON_NEGATIVE,
    "bias.factor": POSITIVE,
    "bias.solidarity": Domain(),
    "policy.tracking_weight": POSITIVE,
    "policy.input_weight": POSITIVE,
    "policy.margin": UNIT,
    "policy.inputs": NON_NEGATIVE,
    "rule.temperature": POSITIVE,
    "rule.spontaneous": Domain(0, 1, open_high=True),
    "rule.shift": Domain(),
}


def numbers(
    name: str,
    value: Any,
    domain: Domain | None = None,
    locate: Callable[[int], str] | None = None,
) -> jax.Array:
    """`value` as a float array. Concrete values must lie in the domain; tracers pass.

    `domain` defaults to `DOMAINS[name]`. `locate` words a flat position for the error message.
    """
    precision = jnp.result_type(float)
    if not isinstance(value, list | tuple | jax.Array) or not is_traced(value):
        value = checked(name, value, domain or DOMAINS[name], locate).astype(precision)
    return jnp.asarray(value).astype(precision)


def checked(
    name: str, value: Any, domain: Domain, locate: Callable[[int], str] | None = None
) -> np.ndarray:
    """A concrete `value` as a float64 array, if it lies in the domain."""
    if isinstance(value, list | tuple) and any(hasattr(row, "iloc") for row in value[:_ROWS_SEEN]):
        unlabelled(name, next(row for row in value if hasattr(row, "iloc")))
    try:
        values = np.asarray(with_nan(value), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers only: {error}. {domain.remedy}") from None
    # Rounding to float32 can turn a valid number into 0 or infinity.
    with np.errstate(over="ignore"):
        rounded = values.astype(jnp.result_type(float))
    outside = np.flatnonzero(~(domain.contains(values) & domain.contains(rounded)))
    if outside.size == 0:
        return values
    first = int(outside[0])
    place = "" if values.ndim == 0 else f" {locate(first) if locate else f'at position {first}'}"
    if _is_masked(value) and np.ma.getmaskarray(np.ma.asarray(value)).flat[first]:
        raise InputError(f"{name} is masked{place}. Give a value there, as with filled().")
    fault = "too extreme for float32" if domain.contains(values.flat[first]) else "out of range"
    raise InputError(
        f"{name} is {values.flat[first]:.7g}{place}, which is {fault}. {domain.remedy}"
    )


def with_nan(value: Any) -> Any:
    """With NaN for whatever NumPy masks or pandas lacks, so that no check can overlook it."""
    if hasattr(value, "isna") and np.any(np.asarray(value.isna())):
        return np.where(value.isna(), np.nan, np.asarray(value.astype(object)))
    if _is_masked(value):
        masked = np.ma.asarray(value)
        cells = masked.data if masked.dtype.kind == "f" else masked.data.astype(object)
        return np.where(masked.mask, np.nan, cells)
    return value


def _is_masked(value: Any) -> bool:
    """Whether an array, or any row in a list of them, has a masked entry."""
    if isinstance(value, list | tuple):
        return np.ma.MaskedArray in map(type, value) and any(map(np.ma.is_masked, value))
    return np.ma.isMaskedArray(value) and np.ma.is_masked(value)


def unlabelled(name: str, value: Any) -> Any:
    """Refuse a mapping or pandas object where its labels could only be ignored."""
    if hasattr(value, "items"):
        raise InputError(
            f"{name} has labels, which cannot be matched here. Give a plain array in the "
            "scenario's order; set_parameters also takes a value for each person by label."
        )
    return value


def one_number(name: str, value: Any, domain: Domain = POSITIVE) -> float:
    """`value` as one Python float, by default above 0."""
    number = checked(name, value, domain)
    if number.ndim:
        raise InputError(f"{name} has shape {number.shape}. Give one number.")
    return float(number)


def span(
    name: str, value: Any, domain: Domain, *, may_be_point: bool = False
) -> tuple[float, float]:
    """`value` as a (low, high) within the domain."""
    ends = checked(name, value, domain, lambda _: "at one end")
    if ends.shape != (2,) or ends[0] > ends[1] or (ends[0] == ends[1] and not may_be_point):
        raise InputError(f"{name} is {value!r}. Give (low, high), with low < high.")
    return float(ends[0]), float(ends[1])


def whole_number(name: str, value: Any, least: int) -> int:
    """`value` as a Python integer of at least `least`, and within any limit for its name."""
    remedy = f"Give a whole number of at least {least}."
    if isinstance(value, jax.core.Tracer):
        raise InputError(f"{name} sets the shape of the computation and cannot be traced. {remedy}")
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise InputError(f"{name} is {value!r}. {remedy}")
    if operator.index(value) < least:
        raise InputError(f"{name} is {value}. {remedy}")
    if operator.index(value) > (most := limits.COUNTS.get(name, math.inf)):
        raise InputError(f"{name} is {value:,}, past the limit. Give at most {most:,}.")
    return operator.index(value)


def check_steps(value: Any, least: int) -> int:
    """The number of steps of a run."""
    steps = whole_number("steps", value, least)
    limits.STEPS.check(steps, "steps")
    return steps


def check_per_person(name: str, value: jax.Array | np.ndarray, people: int) -> None:
    """Refuse an array that is neither one number nor one number per person."""
    if value.shape not in ((), (people,)):
        raise InputError(
            f"{name} has shape {value.shape}. Give one number, or one for each of the "
            f"{people:,} people."
        )


def check_per_step(name: str, value: Any, people: int) -> None:
    """Refuse an array that is not one number, one per person, or a row of those for each step."""
    shape = jnp.shape(value)
    has_rows = shape[1:] in ((1,), (people,)) and shape[0] > 0
    if shape not in ((), (people,)) and not has_rows:
        raise InputError(
            f"{name} has shape {shape}. Give one number, one for each of the {people:,} people, "
            f"or a row for each step: (steps, {people}) or (steps, 1)."
        )
