"""Turn the ways in which users name people, or give each a value, into arrays in node order."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base import limits
from epijax.base.alignment import Alignment
from epijax.base.checks import UNIT, Domain, check_per_person, checked, numbers
from epijax.base.pytree import is_traced, map_parts
from epijax.dynamics.arguments import Named
from epijax.errors import InputError

REST = "rest"


@dataclass(frozen=True, eq=False)
class People(Alignment):
    """Reads a scenario's per-person arguments.

    Attributes:
        attribute: Given an argument and a name, the node attribute or the column of that name in
            node order, where there is a graph or a table to read it from.
    """

    attribute: Callable[[str, str], Sequence[Any]] | None = None

    def values(self, name: str, given: Any) -> jax.Array:
        """A number, attribute name, label -> value mapping or array, as (people,) floats."""
        values = numbers(name, self._ordered(name, given), locate=self.locate)
        check_per_person(name, values, self.count)
        return jnp.broadcast_to(values, (self.count,))

    def exact_values(self, name: str, given: Any, domain: Domain) -> np.ndarray:
        """Like `values`, in float64 on the host whatever JAX's precision is."""
        values = checked(name, self._ordered(name, given), domain, self.locate)
        check_per_person(name, values, self.count)
        return np.broadcast_to(values, (self.count,))

    def _ordered(self, name: str, given: Any) -> Any:
        if isinstance(given, str):
            return self._attribute(name, given)
        return self.in_order(name, given)

    def selection(self, name: str, given: Any) -> Any:
        """Labels, an attribute name, or a boolean or float mask, as (people,) floats in [0, 1]."""
        if isinstance(given, str):
            given = self._attribute(name, given)
        elif isinstance(given, Mapping) or (hasattr(given, "to_numpy") and _holds_mask(given)):
            given = self.in_order(name, given)
        elif not isinstance(given, jax.core.Tracer | Iterable):
            raise InputError(f"{name} is {given!r}. Give a list of people, such as [{given!r}].")
        elif not isinstance(given, jax.Array | np.ndarray):
            given = list(given)
            if not self._is_mask(given):
                return self._named(name, given)
        elif not self._is_mask(given):
            return self._named(name, np.ma.atleast_1d(given).tolist())
        with jax.ensure_compile_time_eval():
            mask = numbers(name, given, UNIT, self.locate)
        if mask.shape != (self.count,):
            raise InputError(
                f"{name} has shape {mask.shape}. Give a list of labels, or a mask with a value "
                f"for each of the {self.count:,} people."
            )
        return mask

    def members(self, name: str, given: Any) -> np.ndarray:
        """Like `selection`, for sets to which people belong wholly or not at all."""
        mask = self.selection(name, given)
        if is_traced(mask):
            raise InputError(f"{name} is traced. Set the groups outside jit, vmap and grad.")
        mask = np.asarray(mask)
        partial = np.flatnonzero((mask != 0) & (mask != 1))
        if partial.size:
            first = int(partial[0])
            raise InputError(f"{name} is {mask[first]:g} {self.locate(first)}. Give 0 or 1.")
        return mask == 1

    def groups(self, given: Any) -> tuple[tuple[str, ...], np.ndarray]:
        """The groups' names, and their (groups, people) membership."""
        if given is None:
            given = {}
        elif hasattr(given, "columns"):  # a DataFrame of masks
            given = dict(given.items())
        elif not isinstance(given, Mapping):
            given = {name: name for name in ([given] if isinstance(given, str) else given)}
        limits.GROUPS.check(len(given), "groups")
        for name in given:
            if not isinstance(name, str) or not name.strip():
                raise InputError(f"groups has the name {name!r}. Name each group with some text.")
            if name == REST:
                raise InputError(f"The name {REST!r} means those in no group. Rename that group.")
        rows = [self.members(f"groups[{name!r}]", members) for name, members in given.items()]
        return tuple(given), np.array(rows, dtype=bool).reshape(len(rows), self.count)

    def _is_mask(self, given: Any) -> bool:
        if is_traced(given):
            return True
        if not _is_mask(given):
            return False
        # Floats can be labels too, so they are a mask only if there is one for each person.
        return len(np.atleast_1d(given)) == self.count or np.asarray(given).dtype == bool

    def _named(self, name: str, labels: list[Any]) -> np.ndarray:
        positions = [self.position(name, label) for label in labels]
        if len(set(positions)) < len(labels) and set(labels) <= {0, 1}:
            raise InputError(
                f"{name} repeats the labels 0 or 1. If it is a 0/1 mask, give "
                "it as booleans; if it is a list of labels, name each person once."
            )
        mask = np.zeros(self.count)
        mask[positions] = 1
        return mask

    def _attribute(self, name: str, attribute: str) -> Sequence[Any]:
        if self.attribute is None:
            raise InputError(
                f"{name} is the text {attribute!r}, but there is no graph or table of nodes to "
                "read it from. Give the values, or a list of labels."
            )
        return self.attribute(name, attribute)


def with_people_found(tree: Any, people: People) -> Any:
    """A rule or a dynamics, with a mask in place of any people whom it names."""
    return map_parts(lambda named: people.members(named.argument, named.given), tree, Named)


def _holds_mask(column: Any) -> bool:
    """pandas also keeps booleans as objects, or as categories."""
    return _is_mask(column) or _is_mask(np.asarray(column).ravel().tolist())


def _is_mask(given: Any) -> bool:
    """Whether these are booleans or floats, which integer and text labels are not."""
    if hasattr(given, "dtype"):
        return given.dtype.kind in "bf"
    kinds = (bool, float, np.bool_, np.floating)
    return any(isinstance(item, kinds) for item in given) and all(
        isinstance(item, (*kinds, int)) for item in given
    )
