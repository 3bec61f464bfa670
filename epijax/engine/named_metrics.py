"""Metrics as the studies take them: by name, or as functions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import Parameter, signature

import jax
import jax.numpy as jnp

from epijax import metrics
from epijax.errors import InputError, suggest
from epijax.model.parameters import split_group
from epijax.model.scenario import Scenario, group_table
from epijax.model.setup import Setup
from epijax.model.simulate import Run, run_of

Metric = Callable[[Scenario, Run], jax.Array]
Metrics = str | Metric | Sequence[str | Metric] | Mapping[str, str | Metric]

_BUILT_IN = [getattr(metrics, name) for name in metrics.__all__]


@dataclass(frozen=True)
class InGroup:
    """Unlike a `partial`, this equals its twin, so that a second study does not compile again."""

    function: Callable[..., jax.Array]
    group: str

    def __call__(self, scenario: Scenario, run: Run) -> jax.Array:
        return self.function(scenario, run, group=self.group)


@dataclass(frozen=True)
class Lead:
    """By how much one group's figure exceeds another's."""

    higher: Metric
    lower: Metric

    def __call__(self, scenario: Scenario, run: Run) -> jax.Array:
        return self.higher(scenario, run) - self.lower(scenario, run)


class _Fresh:
    """A user's function may read variables that have changed, so each study compiles it anew."""

    def __init__(self, function: Metric) -> None:
        self._function = function
        self.__name__ = _name(function)

    def __call__(self, scenario: Scenario, run: Run) -> jax.Array:
        return self._function(scenario, run)


def find_metric(scenario: Scenario, metric: str | Metric) -> Metric:
    """The function that a name such as "cost" or "voice[women]" stands for."""
    if callable(metric):
        return metric if any(metric is ours for ours in _BUILT_IN) else _Fresh(metric)
    name, group = split_group(str(metric))
    if name not in metrics.__all__:
        raise InputError(f"There is no metric {metric!r}. {suggest(name, metrics.__all__)}")
    function = getattr(metrics, name)
    takes_group = signature(function).parameters.get("group")
    if group is None:
        if takes_group is not None and takes_group.default is Parameter.empty:
            raise InputError(f"The metric {name} needs a group. Name one, as in '{name}[rest]'.")
        return function
    if takes_group is None:
        raise InputError(f"The metric {name} is not defined per group. Leave out [{group}].")
    scenario.members(group)
    return InGroup(function, group)


def split_metric(function: Metric) -> tuple[Callable[..., jax.Array], str | None]:
    """The function and the group behind what `find_metric` gave."""
    return (
        (function.function, function.group) if isinstance(function, InGroup) else (function, None)
    )


def per_run_terms(function: Metric) -> list[Callable[..., jax.Array]]:
    """The functions of which a metric is made, without their groups."""
    terms = [function.higher, function.lower] if isinstance(function, Lead) else [function]
    return [split_metric(term)[0] for term in terms]


def is_built_in(function: Metric) -> bool:
    """Whether what `find_metric` gave is one of ours."""
    return all(any(term is ours for ours in _BUILT_IN) for term in per_run_terms(function))


def find_metrics(scenario: Scenario, given: Metrics) -> dict[str, Metric]:
    """Metrics by name. A function goes by its `__name__`, unless a mapping names it."""
    if not isinstance(given, Mapping):
        listed = [given] if isinstance(given, str) or callable(given) else list(given)
        names = [_name(metric) for metric in listed]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(
                f"Two metrics are called {repeated[0]!r}. List each once, or name them in a "
                "mapping: metrics={'name': function}."
            )
        given = dict(zip(names, listed, strict=True))
    if not given:
        raise InputError("metrics is empty. Name at least one, such as 'adoption'.")
    return {name: find_metric(scenario, metric) for name, metric in given.items()}


def find_one_metric(scenario: Scenario, metric: str | Metric) -> tuple[str, Metric]:
    """A metric's name and function."""
    if not (isinstance(metric, str) or callable(metric)):
        raise InputError(f"metric is {metric!r}. Give one name, such as 'adoption', or a function.")
    return _name(metric), find_metric(scenario, metric)


def _name(metric: str | Metric) -> str:
    if isinstance(metric, partial):
        group = metric.keywords.get("group")
        return _name(metric.func) + ("" if group is None else f"[{group}]")
    return getattr(metric, "__name__", type(metric).__name__) if callable(metric) else str(metric)


def metric_values(functions: Sequence[Metric], scenario: Scenario, run: Run) -> jax.Array:
    """(metrics,) the values for one run."""
    values = [jnp.asarray(function(scenario, run)) for function in functions]
    for function, value in zip(functions, values, strict=True):
        if value.ndim:
            raise InputError(
                f"The metric {_name(function)} returned shape {value.shape}. Return one number."
            )
    return jnp.stack([value.astype(run.spend.dtype) for value in values])


@dataclass(frozen=True)
class Summary:
    """Metrics as one function of a run, which equals its twin and so compiles once."""

    functions: tuple[Metric, ...]

    def __call__(self, scenario: Scenario, run: Run) -> jax.Array:
        return metric_values(self.functions, scenario, run)

    @property
    def reads_history(self) -> bool:
        """Whether a metric may read more than a run's totals, as any of a user's may."""
        return metrics.lqr_objective in self.functions or not all(map(is_built_in, self.functions))


@dataclass(frozen=True)
class Adopters:
    """A summary of a run: (rows,) the final adopters in each of these groups, and then in all."""

    groups: tuple[str, ...]

    def __call__(self, scenario: Scenario, run: Run) -> jax.Array:
        members = group_table(scenario, self.groups)
        everyone = jnp.ones((1, scenario.people), bool)
        return jnp.where(jnp.vstack([members, everyone]), run.final_adoption[None], 0).sum(axis=1)


@partial(jax.jit, static_argnums=(1, 2))
def measure(setup: Setup, functions: tuple[Metric, ...], steps: int) -> jax.Array:
    """(metrics,) simulate and evaluate in one program, which keeps no history that none reads."""
    run = run_of(setup, steps)
    return metric_values(functions, setup.scenario, run)
