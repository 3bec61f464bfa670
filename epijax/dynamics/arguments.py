"""Checks of what a dynamics is given: its numbers, the people whom it names, and other dynamics."""

import math
from dataclasses import dataclass
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.checks import Domain, check_per_person, numbers, unlabelled
from epijax.base.pytree import assign, is_traced, parts_of
from epijax.dynamics.protocol import Dynamics, DynamicsView
from epijax.errors import InputError, suggest

Exposure = Literal["share", "count"]

ANY = (-math.inf, math.inf)
AT_LEAST_0 = (0, math.inf)
CHANCE = (0, 1)


def check_dynamics(dynamics: Any, argument: str = "dynamics") -> Dynamics:
    """Refuse what is no dynamics, is no pytree of numbers, or has a number out of its range."""
    methods = "init", "decisions", "update"
    if isinstance(dynamics, type) or not all(hasattr(dynamics, name) for name in methods):
        raise InputError(
            f"{argument} is {dynamics!r}. Give an object with the methods init, decisions and "
            "update, such as epijax.dynamics.Threshold()."
        )
    if jax.tree_util.all_leaves([dynamics]):
        raise InputError(
            f"{type(dynamics).__name__} is no pytree, so JAX cannot see its numbers. Make it a "
            "typing.NamedTuple, or a dataclass under jax.tree_util.register_dataclass."
        )
    _checked_numbers(dynamics)
    return dynamics


def check_inner(wrapper: Any, argument: str) -> None:
    """Refuse a wrapper around one of its own kind, as their decisions would have the same names."""
    inner = check_dynamics(getattr(wrapper, argument), argument)
    if parts_of(inner, type(wrapper)):
        name = type(wrapper).__name__
        raise InputError(f"{argument} of {name} holds another {name}. Give only one.")


def declared_range(dynamics: Any, name: str) -> Domain | None:
    """The values that a dynamics allows for one of its numbers, if it says."""
    ends = getattr(dynamics, "ranges", {}).get(name)
    return None if ends is None else Domain(*ends)


def take_numbers(dynamics: Any) -> None:
    """Check the numbers of a dynamics that is being built, and turn all but floats into arrays."""
    for name, array in _checked_numbers(dynamics).items():
        if not isinstance(getattr(dynamics, name), float):
            assign(dynamics, **{name: array})


def _checked_numbers(dynamics: Any) -> dict[str, jax.Array]:
    arrays = {}
    for name in getattr(dynamics, "ranges", {}):
        value = getattr(dynamics, name)
        if value is not None:
            place = f"{name} of {type(dynamics).__name__}"
            with jax.ensure_compile_time_eval():
                domain = declared_range(dynamics, name)
                arrays[name] = numbers(place, unlabelled(place, value), domain)
    return arrays


def check_shapes(dynamics: Any, names: tuple[str, ...], people: int) -> None:
    """Refuse any of these numbers that is neither shared nor given for each person."""
    for name in names:
        if (value := getattr(dynamics, name)) is not None:
            check_per_person(f"{name} of {type(dynamics).__name__}", jnp.asarray(value), people)


def check_exposure(exposure: Any) -> None:
    """Refuse any but the two ways to measure how many adopters someone hears."""
    if not isinstance(exposure, str) or exposure not in get_args(Exposure):
        raise InputError(f"exposure is {exposure!r}. {suggest(exposure, get_args(Exposure))}")


def exposure_in(view: DynamicsView, exposure: Exposure) -> jax.Array:
    """(people,) the share of attention that goes to adopters, or their weighted count."""
    return view.share if exposure == "share" else view.weighted_count


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Named:
    """People by their labels, which JAX cannot hold. Beside a scenario it becomes their mask."""

    argument: str
    given: Any

    def __repr__(self) -> str:
        return repr(self.given)


def some_people(argument: str, given: Any) -> Any:
    """People who are given like a scenario's seeds: a boolean mask, or else `Named`."""
    is_mask = isinstance(given, jax.Array | np.ndarray) and given.dtype == bool
    if is_mask or is_traced(given) or isinstance(given, Named):
        return given
    return Named(argument, given)


def mask_of(people: Any, count: int, argument: str) -> jax.Array:
    """(people,) 1 for those whom `some_people` holds, and 0 for others."""
    if isinstance(people, Named):
        raise InputError(
            f"{argument} names people, and a rule of your own hides them from the scenario. Give a "
            "boolean mask in node order."
        )
    if jnp.shape(people) != (count,):
        raise InputError(
            f"{argument} has shape {jnp.shape(people)}. Give a list of labels, or a mask with a "
            f"value for each of the {count:,} people."
        )
    return jnp.asarray(people).astype(float)
