"""Policies side by side, on common draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import jax
import numpy as np
import pandas as pd

from epijax import metrics
from epijax.base import limits
from epijax.base.checks import check_steps, whole_number
from epijax.base.cores import check_fits
from epijax.base.progress import progress_bar
from epijax.base.pytree import parts_of
from epijax.base.randomness import numpy_generator
from epijax.engine.cases import Keys, Values
from epijax.engine.draws import run_keys
from epijax.engine.evaluate import run_cases
from epijax.errors import InputError, listing
from epijax.model.deciders import NoisyDecider
from epijax.model.fitted import Fitted, steps_or_default
from epijax.model.money import Money
from epijax.model.noise import Sampled
from epijax.model.parameters import ParameterPath
from epijax.model.policies import Schedule
from epijax.model.rules import Rule
from epijax.model.run import Run
from epijax.model.scenario import Scenario, names_of
from epijax.model.setup import Setup, kind_of, make_setup, scenario_of
from epijax.planning import contenders, responses
from epijax.planning.belief import as_assumable
from epijax.planning.comparison import KNOWING, Comparison, PolicyRuns, comparison_of
from epijax.planning.contenders import Assuming, BuiltIns, Contender
from epijax.planning.goal import Goal, find_goal
from epijax.planning.knowledge import informed_inputs
from epijax.planning.problem import check_whole_seeds
from epijax.planning.result import Plan
from epijax.planning.samples import Sample

_INPUTS = ParameterPath("policy.inputs", None)
_RESISTIVITY = ParameterPath("resistivity", None)


def compare(
    scenario: Scenario | Fitted,
    policies: Sequence[str] | Mapping[str, Any] = ("none", "lqr", "plan", "mpc"),
    *,
    budget: float | None = None,
    rule: Rule | Fitted | None = None,
    assumed: Scenario | Fitted | None = None,
    objective: str | float = "maximin",
    steps: int | None = None,
    price: Any = None,
    person_cap: Any = None,
    step_cap: Any = None,
    spend_gap: float | None = None,
    runs: int = 64,
    effort: float = 1.0,
    random_seed: Any = 0,
    progress: bool = True,
) -> Comparison:
    """Run policies on the same draws of a model, with each group's outcome and spend.

    Args:
        scenario: The people as they really are: a `Scenario`, or a fit from `calibrate`.
        policies: A list of names among "none", "lqr" (cut off at the budget), "plan" (made for the
            rule) and "mpc". Or a mapping from your own names to such a name, a policy or a `Plan`.
            A row without any policy is always added. Your own policies are not cut off at the
            budget, unless you wrap them in `Budgeted`. A `Plan` runs with its seeds and repairs,
            and must have been made at this `price`. "mpc" assumes thresholds with noise, and gets a
            caution under any other model.
        budget: The most money to spend in a run. The policies "lqr", "plan" and "mpc" need it.
        rule: The model under which every policy is judged: a random rule, or an exact one, which is
            run once. By default that of a fit or of the scenario, or else `Sampled(0.05)`.
        assumed: The same people as the policies believe them to be, such as `scenario.fair()`. By
            default the policies know `scenario`. Either way they see who really adopts. "plan" and
            "mpc" assume the rule that `assumed` remembers, or else `rule`. If `rule` comes from a
            fit, it holds only for the fit's own scenario, and they assume `Sampled(0.05)` in its
            place.
        objective: The welfare by which the policies are ranked, and which "plan" and "mpc" raise.
            "maximin" is the final adoption of the group that adopts least, and "utilitarian" is
            that of all people. "isoelastic" or a number lies between the two, as `plan` explains.
        steps: The number of steps to run, after which adoption is counted. By default it is 20, or
            for a fit as many as its data cover.
        price: The money that one unit of input costs: one number, a (people,) array, or a mapping
            by label. By default it is the price of your own policies that have a budget, or else 1.
            All these prices must agree.
        person_cap: The most money that one person may get over all steps, given like `price`. By
            default there is no limit.
        step_cap: The most money that may be spent in one step: one number, or a (steps,) array. By
            default there is no limit.
        spend_gap: The largest difference allowed between two groups' spend per head, in money.
            Seeds do not count as heads. By default there is no limit.
        runs: The number of draws of a random rule. Every policy meets the same ones.
        effort: Multiplies the work of the searches of "plan", "mpc" and perfect knowledge.
        random_seed: Seeds the draws, together with any seed in `rule`. It also seeds the searches
            of the named policies and of perfect knowledge. Your own policies keep their own seeds.
        progress: Whether to show a progress bar during long work.

    Returns:
        A `Comparison`, with a row per policy.

    >>> import epijax as ej
    >>> chain = ej.Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[], resistivity=0.5)
    >>> ej.compare(chain, ["mpc"], budget=0.6, steps=4, runs=4).table["gain"]["mpc"].item()
    1.0
    """
    real = _checked_model(scenario_of(scenario), rule)
    believed = real if assumed is None else _believed_model(real, scenario_of(assumed))
    scenario = real.scenario
    steps = check_steps(steps_or_default(steps, scenario), 2)
    limits.COMPARED_RUNS.check(whole_number("runs", runs, 2), "runs")
    if budget is not None and real.is_random:  # each run then has inputs of its own
        subject = f"{runs:,} runs of {scenario.people:,} people for {steps:,} steps"
        check_fits(subject, 8 * runs * scenario.people * steps, "Give fewer runs, or fewer steps.")
    goal = find_goal(scenario, objective)
    named = contenders.by_name(policies)

    own_prices = contenders.own_prices(named, scenario.people)
    if price is None:
        price = own_prices[0][1] if own_prices else 1.0
    money = Money.for_planning(
        scenario,
        steps,
        budget=budget,
        price=price,
        person_cap=person_cap,
        step_cap=step_cap,
        spend_gap=spend_gap,
    )
    contenders.check_prices(own_prices, scenario, money)
    plans = {name: given for name, given in named.items() if isinstance(given, Plan)}
    for name, given in plans.items():
        contenders.check_plan(name, given, scenario, steps, money)

    built_ins = BuiltIns(
        believed=believed,
        money=money,
        steps=steps,
        objective=objective,
        effort=effort,
        random_seed=int(numpy_generator(random_seed).integers(2**31)),
        progress=progress,
    )
    keys = run_keys(real, runs, random_seed)
    setups = {name: _setup_of(given, real, built_ins) for name, given in named.items()}
    is_fit = real.least_resistivity > 0
    reads_history = is_fit or step_cap is not None or spend_gap is not None
    totals = _Totals(goal.groups, reads_history=reads_history)
    runs_by_policy = {}
    thresholds = as_assumable(real.rule) if real.is_threshold_model else None
    has_knowing = budget is not None and thresholds is not None and keys is not None
    with progress_bar(len(setups) + has_knowing, "policies", progress) as bar:
        for name, setup in setups.items():
            runs_by_policy[name] = _run(setup, totals, steps, keys)
            bar.update()
        if has_knowing:
            controller = built_ins.controller(cast(Sampled, thresholds))
            inputs = informed_inputs(scenario, controller, steps, cast(np.ndarray, keys))
            informed = real._replace(policy=Schedule(inputs[..., 0]))
            runs_by_policy[KNOWING] = _run(informed, totals, steps, keys, {_INPUTS: inputs})

    helped = [name for name, given in plans.items() if given.seeds or given.repaired]
    cautions = _cautions(named, helped, believed, money)
    comparison = comparison_of(runs_by_policy, goal, money, helped=helped, cautions=cautions)
    by_response = {
        name: _by_response(setup, runs_by_policy[name].inputs, goal, keys)
        for name, setup in setups.items()
        if responses.is_in_doubt(real, np.nan_to_num(runs_by_policy[name].inputs))
    }
    if not by_response:
        return comparison
    return replace(comparison, by_response=pd.concat(by_response, names=["policy"]))


def _by_response(setup: Setup, inputs: np.ndarray, goal: Goal, keys: Keys) -> pd.DataFrame:
    """The (steps, people, draws) inputs are replayed, so a controller does not adapt."""

    def welfare_at(response: float) -> np.ndarray:
        sample, scaled = responses.at_response(Sample(setup.rule), inputs, response)
        replayed = Setup(setup.scenario, Schedule(scaled[..., 0]), sample.rule)
        totals = _Totals(goal.groups, reads_history=True)
        runs = _run(replayed, totals, len(inputs), keys, {_INPUTS: scaled})
        return goal.welfare(goal.rates(runs.adoption))

    unpaid = welfare_at(0)
    return responses.gain_table(lambda response: welfare_at(response) - unpaid)


def _checked_model(scenario: Scenario, rule: Any) -> Setup:
    """A model with whole adopters, and without a policy."""
    if rule is None and scenario.rule is None:
        rule = Sampled()
    setup = make_setup(scenario, rule=rule).drawing()
    if setup.is_smooth:
        raise InputError(
            f"compare counts adopters, and {kind_of(setup.rule).__name__} gives chances of "
            "adoption: use Sampled, Exact or another rule that is not smooth."
        )
    check_whole_seeds(scenario)
    return setup


def _believed_model(real: Setup, assumed: Scenario) -> Setup:
    if list(names_of(assumed)) != list(names_of(real.scenario)):
        raise InputError("assumed has other people than the scenario. Give the same, in one order.")
    needs_its_scenario = any(rule.fit_id is not None for rule in parts_of(real.rule, NoisyDecider))
    takes_real_rule = assumed.rule is None and not needs_its_scenario
    return _checked_model(assumed, real.rule if takes_real_rule else None)


def _setup_of(given: Contender, real: Setup, built_ins: BuiltIns) -> Setup:
    """The real model under one policy, which acts on what it believes."""
    if isinstance(given, Plan):
        scenario = contenders.with_seeds_and_repairs(real.scenario, given)
        return make_setup(scenario, given.policy, real.rule)
    believed = built_ins.believed
    policy = built_ins.policy(given) if isinstance(given, str) else given
    policy = make_setup(believed.scenario, policy, believed.rule).policy
    if policy is not None and believed is not real:
        policy = Assuming(policy, believed.scenario)
    return real._replace(policy=policy)


@dataclass(frozen=True)
class _Totals:
    """What is kept of a run. It is equal from call to call, so nothing is compiled twice."""

    groups: tuple[str, ...]
    reads_history: bool

    def __call__(self, scenario: Scenario, run: Run) -> dict[str, jax.Array]:
        return {
            "adoption": run.final_adoption,
            "inputs": run.inputs if self.reads_history else run.spend[None],
            "waiting": metrics.waiting_by_group(scenario, run, self.groups),
        }


def _run(
    setup: Setup, totals: _Totals, steps: int, keys: Keys, per_run: Values | None = None
) -> PolicyRuns:
    """A run for each of (2, runs) keys, with any values `per_run`; or one run without keys."""

    def cases(indices: np.ndarray) -> tuple[Values, Keys]:
        if keys is None:  # a batch needs something with an axis of cases
            return {_RESISTIVITY: np.asarray(setup.scenario.resistivity)[:, None][:, indices]}, None
        values = {path: array[..., indices] for path, array in (per_run or {}).items()}
        return values, keys[:, indices]

    kept = run_cases(setup, totals, steps, cases, 1 if keys is None else keys.shape[1])
    runs = PolicyRuns(**kept, seeds=np.asarray(setup.scenario.seeds))
    offers_nan = np.isnan(runs.inputs).any() and setup.policy is not None  # which gets a caution
    if not offers_nan and not np.isin(runs.adoption, (0, 1)).all():
        raise InputError(
            f"compare counts adopters, but {kind_of(setup.rule).__name__} gave an adoption that is "
            "neither 0 nor 1. Give a rule that makes whole decisions, or use sweep."
        )
    return runs


def _cautions(
    named: Mapping[str, Contender], helped: list[str], believed: Setup, money: Money
) -> list[str]:
    """What makes the comparison uneven, as far as that is known before any run."""

    def names_of_built_in(kind: str) -> list[str]:
        return [name for name, given in named.items() if isinstance(given, str) and given == kind]

    cautions = []
    if helped:
        cautions.append(
            f"The seeds or repairs of {listing(helped)} cost nothing here, so the comparison is "
            "not even. Allow for what they would cost."
        )
    if np.isfinite(money.spend_gap) and (cut := names_of_built_in("plan")):
        cautions.append(
            f"The planner knows no spend_gap, so {listing(cut)} was made without it and then cut "
            "to fit. A plan made within the gap may do better."
        )
    is_assumable = believed.is_threshold_model and as_assumable(believed.rule) is not None
    if not is_assumable and (controllers := names_of_built_in("mpc")):
        cautions.append(
            f"The controller of {listing(controllers)} assumes thresholds with noise on ties that "
            "stay, which is not your model. Its figures are those of your model, but a policy that "
            "knows it may do better."
        )
    return cautions
