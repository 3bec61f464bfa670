"""Draws of a planner's model, and the engine's runs in them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from epijax.base import randomness
from epijax.engine.cases import Grid, Keys, Values
from epijax.engine.chunks import cache_chunk
from epijax.engine.evaluate import run_cases
from epijax.engine.named_metrics import Adopters
from epijax.engine.runner import RunSummary
from epijax.errors import InputError
from epijax.model.bias import moving_factors
from epijax.model.parameters import FACTOR, ParameterPath, read, write
from epijax.model.policies import Policy
from epijax.model.rules import Rule
from epijax.model.run import Run
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.model.simulate import run_of
from epijax.planning.goal import Goal
from epijax.planning.models import Model
from epijax.planning.uncertainty import TEMPERATURE

# Searches take their runs from here on, and judges from 0, so no judge has a search's draws.
_FIRST_SEARCH_RUN = 2**31
_SEARCH_RUNS = 2**30
# Smaller batches are padded to a power of two, so that few shapes are compiled.
_LEAST_UNPADDED = 4096
_PLANNED_VARIANTS = 2**20  # a search that tries variants goes on to try many


@dataclass(frozen=True, eq=False)
class Sample:
    """Some draws of a model. Arrays have the draws on their last axis.

    Attributes:
        rule: The rule of every run.
        size: The number of draws.
        keys: (2, size) the key of each run, or None if the rule draws nothing.
        factors: (groups, size) the bias factors, or None if they are known.
        refits: A fit's draws of its numbers. Run i has number `refit_of[i]`.
    """

    rule: Rule
    size: int = 1
    keys: Keys = None
    factors: np.ndarray | None = None
    refits: Values = field(default_factory=dict)
    refit_of: np.ndarray | None = None

    def cases(self, draws: np.ndarray) -> tuple[Values, Keys]:
        """The values and keys of some of the draws, as the engine takes them."""
        values = {}
        if self.refit_of is not None:
            values = {path: table[..., self.refit_of[draws]] for path, table in self.refits.items()}
        if self.factors is not None:
            values[FACTOR] = self.factors[:, draws]
        return values, None if self.keys is None else self.keys[:, draws]

    @property
    def values(self) -> Values:
        """The parameters that differ between the draws."""
        return self.cases(np.arange(self.size))[0]

    def run(
        self, scenario: Scenario, policy: Policy | None, summary: RunSummary, steps: int
    ) -> Any:
        """The summary of the run in each draw, with the draws last."""
        setup = Setup(scenario, policy, self.rule)
        if self.keys is None and self.factors is None:
            only_run = _summary_of_one_run(setup, summary, steps)
            return jax.tree.map(lambda part: np.asarray(part)[..., None], only_run)
        has_only_keys = self.refit_of is None and self.factors is None
        cases = Grid(setup, {}, {}, self.keys) if has_only_keys else self.cases
        return run_cases(setup, summary, steps, cases, self.size)

    def rates(self, scenario: Scenario, policy: Policy | None, goal: Goal, steps: int) -> Any:
        """(draws, rows) the final adoption rates of the goal's rows."""
        return rates_of(self.run(scenario, policy, Adopters(goal.groups), steps), goal)

    def rates_of_variants(
        self,
        scenario: Scenario,
        policy: Policy | None,
        goal: Goal,
        steps: int,
        *,
        count: int,
        vary: Callable[[np.ndarray, np.ndarray], Values],
    ) -> np.ndarray:
        """(count, draws, rows) the rates of many variants of a scenario or policy, in one batch.

        `vary(variants, draws)` gives the values of the cases with these indices. If it gives the
        credibility of each tie, that takes the place of the drawn bias.
        """
        total = count * self.size

        def cases(indices: np.ndarray) -> tuple[Values, Keys]:
            variants, draws = np.divmod(indices % total, self.size)
            values, keys = self.cases(draws)
            if scenario.credibility is not None:
                values = {path: value for path, value in values.items() if not _is_of_bias(path)}
            return values | vary(variants, draws), keys

        padded = total
        if total < _LEAST_UNPADDED:
            padded = max(1 << (total - 1).bit_length(), cache_chunk(scenario) // 2)
        setup = Setup(scenario, policy, self.rule)
        summary = Adopters(goal.groups)
        adopters = run_cases(setup, summary, steps, cases, padded, planned=_PLANNED_VARIANTS)
        return rates_of(adopters[:, :total], goal).reshape(count, self.size, -1)

    def tie_credibility(self, scenario: Scenario) -> np.ndarray:
        """(draws, ties) under each draw of the bias, or (1, ties) if that is known."""
        bias = {path: values for path, values in self.values.items() if _is_of_bias(path)}
        if not bias:
            return np.asarray(scenario.tie_credibility())[None]
        return np.asarray(_credibility_at(Setup(scenario, None, self.rule), bias))


def _is_of_bias(path: ParameterPath) -> bool:
    return path.field.startswith("bias.")


def fresh_sample(model: Model, count: int) -> Sample:
    """Draws that nothing has used yet; or the one run of a model that is not robust."""
    if not model.is_robust:
        return Sample(model.setup.rule)
    return sample_at(model, model.draws.take(count))


def search_sample(model: Model, count: int, generator: np.random.Generator) -> Sample:
    """Like `fresh_sample`, for a search whose threads ask in any order."""
    if not model.is_robust:
        return Sample(model.setup.rule)
    first = _FIRST_SEARCH_RUN + generator.integers(_SEARCH_RUNS)
    return sample_at(model, model.draws.keys(first + np.arange(count)))


def sample_at(model: Model, keys: np.ndarray) -> Sample:
    """The draws that (2, draws) keys stand for."""
    setup, uncertainty = model.drawn_setup, model.uncertainty
    if not setup.is_random and uncertainty.factor is None:
        return Sample(setup.rule)
    size = keys.shape[1]
    refits: Values = {}
    refit_of = None
    if uncertainty.refits is not None:
        refits = jax.device_get(uncertainty.refits.values)
        refits[TEMPERATURE] = refits[TEMPERATURE] * _noise_column(model)
        # In turn, so that each counts about equally often.
        refit_of = (int(keys[0, 0]) + np.arange(size)) % uncertainty.refits.size
    return Sample(
        rule=setup.rule,
        size=size,
        keys=keys if setup.is_random else None,
        factors=_drawn_factors(model, keys),
        refits=refits,
        refit_of=refit_of,
    )


def _noise_column(model: Model) -> np.ndarray:
    """A fit's own scale of noise, shaped to multiply values that have the draws last."""
    return np.asarray(read(model.setup, TEMPERATURE))[..., None]


def _drawn_factors(model: Model, keys: np.ndarray) -> np.ndarray | None:
    """(groups, draws), each a hash of its group and its run's key."""
    if model.uncertainty.factor is None:
        return None
    low, high = model.uncertainty.factor
    groups = np.arange(len(model.scenario.groups), dtype=np.uint32)
    uniforms = randomness.uniform(randomness.scramble(groups[:, None], keys[:1], keys[1:]))
    present = np.broadcast_to(read(model.setup, FACTOR), len(groups))
    return np.where(moving_factors(present)[:, None], low + (high - low) * uniforms, 1.0)


@jax.jit
def _credibility_at(setup: Setup, bias: Values) -> jax.Array:
    return jax.vmap(lambda drawn: write(setup, drawn).scenario.tie_credibility(), in_axes=-1)(bias)


def rates_of(adopters: np.ndarray, goal: Goal) -> np.ndarray:
    """(runs, rows) rates from (rows, runs) adopters."""
    check_numbers(adopters)
    return adopters.T / goal.sizes


def check_numbers(totals: np.ndarray) -> None:
    """Refuse the totals of runs that went wrong, which no ranking would notice."""
    if not np.isfinite(totals).all():
        raise InputError(
            "The rule gave an adoption that is not a number. Check it with simulate, and keep its "
            "chances within [0, 1]."
        )


class History(NamedTuple):
    """The arrays of a `Run` that have a row for each step."""

    adoption: Any
    inputs: Any


@dataclass(frozen=True)
class KeepHistory:
    """A summary of a run: its `History`."""

    reads_history = True

    def __call__(self, scenario: Scenario, run: Run) -> History:
        return History(adoption=run.adoption, inputs=run.inputs)


def one_run(setup: Setup, steps: int) -> History:
    """The run of an exact rule, or that of a random rule's own seed."""
    history = _summary_of_one_run(setup, KeepHistory(), steps)
    return jax.tree.map(lambda part: np.asarray(part, float), history)


# `simulate` alone would compile anew at each call for a rule that is a plain object.
@partial(jax.jit, static_argnums=(1, 2))
def _summary_of_one_run(setup: Setup, summary: RunSummary, steps: int) -> Any:
    run = run_of(setup, steps)
    return summary(setup.scenario, run)
