"""How much prejudice each group meets."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.checks import DOMAINS, numbers, unlabelled
from epijax.base.pytree import assign, pytree
from epijax.errors import InputError, listing, suggest

PerGroup = jax.Array | dict[str, jax.Array]


@pytree
@dataclass(frozen=True, eq=False, init=False)
class Bias:
    """Prejudice against speakers, by the groups that they belong to.

    A listener x believes a speaker y of reliability r by

        gamma(y->x) = r(y) * prod(factor[g] for y's groups)
                           * prod(factor[g] ** -solidarity[g] for the groups of both)

    Args:
        factor: What membership of a group multiplies a speaker's credibility by. It must be above
            0. Below 1 is a credibility deficit, 1 is fair and above 1 is an excess. Give one
            number, a mapping that names every group, or an array in the order of the scenario's
            groups.
        solidarity: How members of a group treat each other. 1 removes the prejudice inside the
            group, 0 leaves it and -1 applies it twice. It is given like `factor`.

    >>> float(Bias(factor={"women": 0.5, "old": 1.0}).factor["women"])
    0.5
    """

    factor: PerGroup
    solidarity: PerGroup

    def __init__(self, factor: Any = 0.5, *, solidarity: Any = 1.0) -> None:
        assign(
            self,
            factor=_per_group("bias.factor", factor),
            solidarity=_per_group("bias.solidarity", solidarity),
        )


def _per_group(name: str, value: Any) -> PerGroup:
    def one(place: str, number: Any, most_axes: int) -> jax.Array:
        checked = numbers(place, unlabelled(place, number), DOMAINS[name])
        if checked.ndim > most_axes:
            raise InputError(
                f"{place} has shape {checked.shape}. Give one number, or one for each group."
            )
        return checked

    if hasattr(value, "items"):
        return {group: one(f"{name}[{group}]", number, 0) for group, number in value.items()}
    return one(name, value, 1)


def check_bias(bias: Any, groups: Sequence[str]) -> Bias:
    """The bias with any array by name. Refuses one that is not for exactly these groups."""
    if not isinstance(bias, Bias):
        raise InputError(f"bias is {bias!r}. Give an epijax.Bias, such as Bias(factor=0.5).")
    for field, value in vars(bias).items():
        name = f"bias.{field}"
        if not isinstance(value, dict):
            if np.shape(value) not in ((), (len(groups),)):
                raise InputError(
                    f"{name} has shape {value.shape}. Give one number, or one for each group: "
                    f"{listing(groups)}."
                )
            if np.ndim(value):
                bias = assign(copy.copy(bias), **{field: dict(zip(groups, value, strict=True))})
            continue
        for group in value:
            if group not in groups:
                raise InputError(f"{name} names {group!r}, not a group. {suggest(group, groups)}")
        if missing := [group for group in groups if group not in value]:
            raise InputError(
                f"{name} leaves out {listing(missing)}. Name every group; a factor of 1 means "
                "no prejudice."
            )
    return bias


def in_group_order(value: PerGroup, groups: Sequence[str]) -> list[jax.Array]:
    """One number for each group."""
    return [jnp.asarray(value[group] if isinstance(value, dict) else value) for group in groups]


def moving_factors(factors: np.ndarray) -> np.ndarray:
    """Groups with a factor of 1 are only reported on, so they stay put, unless all have it."""
    return (factors != 1) | (factors == 1).all()
