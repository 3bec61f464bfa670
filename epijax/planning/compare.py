"""Policies side by side, on common draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from epijax import metrics
from epijax.base.checks import NON_NEGATIVE, check_steps, one_number
from epijax.base.progress import progress_bar
from epijax.base.randomness import numpy_generator
from epijax.base.result import Result, Section
from epijax.base.threads import in_threads
from epijax.engine.measure import Runner, common_draws, mean_and_error
from epijax.errors import InputError, listing, suggest
from epijax.model.budget import Budgeted
from epijax.model.fitted import is_fitted
from epijax.model.noise import Sampled, in_world, inner_noise, is_random
from epijax.model.parameters import ParameterPath
from epijax.model.policies import LQR, Policy, PolicyView, Schedule, paid_down
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario, names_of
from epijax.model.setup import Setup, make_setup
from epijax.model.simulate import Run
from epijax.planning.goal import Goal, find_goal
from epijax.planning.mpc import MPC, settings_of, situation
from epijax.planning.plan import plan
from epijax.planning.problem import Money, check_money, check_whole_seeds
from epijax.planning.replanning import informed_cuts
from epijax.planning.result import Plan

NONE, KNOWING = "none", "perfect knowledge"
_OURS = NONE, "lqr", "plan", "mpc"
_ROUNDING = 1e-5  # the part by which a limit may be passed


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """The result of `compare`. Figures are means over common draws, and money is the user's.

    Attributes:
        table: A row per policy: `welfare`; its `gain` over no policy and how far it is `behind`
            the best, each with a paired standard error; `adoption`, `spend`, and the `spend_gap`
            between the groups' spend per head. The row "perfect knowledge" is a plan made for each
            draw's true thresholds, which no agency could follow. It does not foresee who adopts
            unprompted.
        groups: A row per policy and group: `adoption`, its `gain`, `waiting`, `spend`, and
            `spend_each` per member who is no seed, each with a standard error.
        runs: Each policy's welfare in each draw, for any other paired difference.
        value_of_knowledge: What perfect knowledge adds to the welfare of the best policy that kept
            the limits and added no seeds or repairs. It comes from a search, and so is a lower
            bound. NaN without a budget and a `Sampled` rule.
        cautions: They name each policy that broke a limit or gave no number, and whatever else
            makes the comparison uneven.
    """

    table: pd.DataFrame
    groups: pd.DataFrame
    runs: pd.DataFrame
    value_of_knowledge: float
    cautions: tuple[str, ...]

    def _sections(self) -> list[Section]:
        notes = [
            "Gain: over no policy. Behind: the best policy. Errors are paired standard errors."
        ]
        if self.value_of_knowledge >= 0:
            notes.append(
                f"Knowing every threshold would add at least {self.value_of_knowledge:.3g}, up to "
                "sampling error."
            )
        groups = self.groups[[name for name in self.groups if not name.endswith("_error")]]
        heading = f"Policies on {len(self.runs):,} common draws"
        return [
            Section(heading, self.table.round(4).reset_index(), notes),
            Section("By group", groups.round(4).reset_index()),
        ]


class _Assuming(NamedTuple):
    """A policy that sees who adopts and what it paid, and takes all else from another scenario."""

    policy: Any
    scenario: Scenario

    def init(self, _: Scenario) -> Any:
        return self.policy.init(self.scenario)

    def step(self, state: Any, view: PolicyView) -> tuple[jax.Array, Any]:
        assumed = self.scenario
        seen = view._replace(
            resistivity=paid_down(assumed.resistivity, assumed.responsiveness * view.spend),
            share=assumed.share(view.adoption),
            next_share=assumed.share(view.next_adoption),
            scenario=assumed,
        )
        return self.policy.step(state, seen)


def compare(
    scenario: Scenario,
    policies: Sequence[str] | Mapping[str, Any] = ("none", "lqr", "plan", "mpc"),
    *,
    budget: float | None = None,
    rule: Rule | None = None,
    assumed: Scenario | None = None,
    objective: str | float = "maximin",
    steps: int = 20,
    price: Any = 1.0,
    person_cap: Any = None,
    step_cap: Any = None,
    spend_gap: float | None = None,
    runs: int = 64,
    effort: float = 1.0,
    random_seed: Any = 0,
    progress: bool = True,
) -> Comparison:
    """Run policies on the same draws of the exact model, with each group's outcome and spend.

    Args:
        scenario: The world in which they run.
        policies: Names among "none", "lqr" (cut off at the budget), "plan" (the robust one) and
            "mpc"; or a mapping from your own names to such a name, a policy or a `Plan`. No policy
            is always among them. Your own are not cut off: wrap them in `Budgeted`. A `Plan` runs
            with its seeds and repairs, and must have been made at this `price`.
        budget: The most to spend. The named policies need it.
        rule: The random rule of that world, or a fit. By default `Sampled(0.05)`.
        assumed: The same people as the policies take them to be, such as `scenario.fair()`. They
            still see who adopts.
        objective: The welfare, as for `plan`.
        steps: The number of steps.
        price: Money per unit of input: a number, a (people,) array or a label -> value mapping.
        person_cap: The most that one person may get in all, given likewise.
        step_cap: The most that may be spent in one step: a number, or a (steps,) array.
        spend_gap: The most by which the groups' spend per member who is no seed may differ.
        runs: The number of draws.
        effort: Scales the work of the searches.
        random_seed: Seeds the draws and the searches.
        progress: Whether to show a bar.

    Returns:
        A `Comparison`, with a row per policy.

    >>> import epijax as ej
    >>> chain = ej.Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[], resistivity=0.5)
    >>> ej.compare(chain, ["mpc"], budget=0.6, steps=4, runs=4).table["gain"]["mpc"].item()
    1.0
    """
    rule = Sampled() if rule is None else rule.rule if is_fitted(rule) else rule
    setup, steps = make_setup(scenario, rule=rule).drawing(), check_steps(steps, 2)
    if not is_random(setup.rule):
        raise InputError("compare needs a random rule, such as Sampled(0.05). Give one as rule.")
    believed = scenario if assumed is None else make_setup(assumed).scenario
    if list(names_of(believed)) != list(names_of(scenario)):
        raise InputError("assumed has other people than the scenario. Give the same, in one order.")
    for one in scenario, believed:
        check_whole_seeds(one)
    gap = np.inf if spend_gap is None else one_number("spend_gap", spend_gap, NON_NEGATIVE)
    limits = {"price": price, "person_cap": person_cap, "step_cap": step_cap}
    money = check_money(scenario, steps, budget=budget, **limits)
    limits = {name: None if limits[name] is None else getattr(money, name) for name in limits}
    goal, keys = find_goal(scenario, objective), common_draws(setup, runs, random_seed)
    search = {"objective": objective, "effort": effort}
    search["random_seed"] = int(numpy_generator(random_seed).integers(2**31))

    def controller() -> MPC:
        if (model := inner_noise(setup.rule)) is None:
            raise InputError(
                "rule holds no Sampled rule from which 'mpc' could form its belief. Give an MPC "
                "with the nearest model, in a mapping from names to policies."
            )
        return MPC(budget, model=model, spend_gap=spend_gap, **limits, **search)  # type: ignore

    def built(given: Any) -> Policy | None:
        if not isinstance(given, str):
            return given.policy if isinstance(given, Plan) else given
        if given not in _OURS:
            raise InputError(f"There is no policy {given!r}. {suggest(given, _OURS)}")
        if given == NONE:
            return None
        if budget is None:
            raise InputError(f"The policy {given!r} needs a budget. Give the most to spend.")
        if given == "mpc":
            return controller()
        inner: Any = LQR()
        if given == "plan":
            options: dict[str, Any] = limits | search | {"robust": setup.rule, "progress": progress}
            inner = plan(believed, budget=budget, steps=steps, **options).policy
        is_within = given == "plan" and spend_gap is None
        return inner if is_within else Budgeted(inner, budget, spend_gap=spend_gap, **limits)

    named = _named(policies)
    worlds = {name: _world_of(name, one, scenario, steps, money) for name, one in named.items()}
    chosen = {name: make_setup(scenario, built(given)).policy for name, given in named.items()}
    found, totals = {}, _Totals(goal.groups, step_cap is not None or spend_gap is not None)
    with progress_bar(len(chosen), "policies", progress) as bar:
        for name, policy in chosen.items():
            if policy is not None and assumed is not None:
                policy = _Assuming(policy, assumed)
            found[name] = _run(Setup(worlds[name], policy, setup.rule), totals, steps, keys)
            bar.update()
    if budget is not None and isinstance(setup.rule, Sampled):
        inputs = _knowing(setup, controller(), steps, keys)
        knowing = setup._replace(policy=Schedule(inputs[..., 0]))
        found[KNOWING] = _run(knowing, totals, steps, keys, inputs)
    cautions = []
    if helped := [name for name, world in worlds.items() if world is not scenario]:
        cautions.append(
            f"The seeds or repairs of {listing(helped)} cost nothing here, so the comparison is "
            "not even. Allow for what they would cost."
        )
    if spend_gap is not None and (cut := [name for name in named if named[name] == "plan"]):
        cautions.append(
            f"The planner knows no spend_gap, so {listing(cut)} was made without it and then cut "
            "to fit. A plan made within the gap may do better."
        )
    return _described(goal, money, gap, found, helped, cautions)


def _named(policies: Any) -> dict[str, Any]:
    if not isinstance(policies, Mapping):
        listed = policies if type(policies) in (list, tuple) else [policies]
        names = [one if isinstance(one, str) else type(one).__name__ for one in listed]
        if len(set(names)) < len(names):
            raise InputError("Two policies have one name. Give a mapping from names to policies.")
        policies = dict(zip(names, listed, strict=True))
    if KNOWING in policies or policies.get(NONE) not in (None, NONE):
        raise InputError(f"The names {NONE!r} and {KNOWING!r} are taken. Rename that policy.")
    return {NONE: None} | {str(name): one for name, one in policies.items() if name != NONE}


def _world_of(name: str, given: Any, scenario: Scenario, steps: int, money: Money) -> Scenario:
    """The scenario, with the seeds and repairs of a `Plan` that fits it."""
    if not isinstance(given, Plan):
        return scenario
    labels, inputs = list(names_of(scenario)), np.asarray(given.policy.inputs)
    if list(names_of(given.scenario)) != labels:
        raise InputError(
            f"The plan {name!r} is for other people than the scenario. Give the same, in one order."
        )
    if inputs[steps:].any():
        raise InputError(f"The plan {name!r} pays after the end. Give steps={given.steps}.")
    if (repriced := inputs.any(axis=0) & ~np.isclose(given.price, money.price, atol=0)).any():
        who = int(repriced.argmax())
        raise InputError(
            f"The plan {name!r} pays {labels[who]!r} at a price of {given.price[who]:g}, but price "
            f"is {money.price[who]:g}. Give the one that it was made for, as price or --price."
        )
    for field, added in ("seeds", {*given.seeds}), ("repaired", {*given.repaired}):
        if added:
            before, marks = getattr(scenario, field), np.array([one in added for one in labels])
            marks = marks if before is None else marks | (np.asarray(before) > 0)
            scenario = scenario.replace(**{field: marks})
    return scenario


class _Outcome(NamedTuple):
    """Of one policy, with the draws last."""

    adoption: Any  # (people, draws)
    inputs: Any  # (steps, people, draws); one step for all, unless a limit is per step
    waiting: Any  # (groups, draws)
    seeds: Any  # (people,)


@dataclass(frozen=True)
class _Totals:
    """Each person's adoption and inputs, and each group's waiting time."""

    groups: tuple[str, ...]
    reads_history: bool

    def __call__(self, scenario: Scenario, run: Run) -> tuple[jax.Array, ...]:
        waits = [metrics.waiting_time(scenario, run, group=name) for name in self.groups]
        inputs = run.inputs if self.reads_history else run.spend[None]
        return run.final_adoption, inputs, jnp.array(waits)


def _run(setup: Setup, totals: _Totals, steps: int, keys: Any, inputs: Any = None) -> _Outcome:
    def arguments(some: np.ndarray) -> tuple[Any, Any]:
        own = {} if inputs is None else {ParameterPath("policy.inputs", None): inputs[..., some]}
        return own, keys[:, some]

    found = Runner.of(setup, totals, steps, keys.shape[1]).over(setup, arguments, keys.shape[1])
    return _Outcome._make([*found, np.asarray(setup.scenario.seeds)])


def _knowing(setup: Setup, policy: MPC, steps: int, keys: Any) -> np.ndarray:
    """(steps, people, runs) the inputs of a plan for each draw's own thresholds."""
    scenario = setup.scenario
    seen = jax.device_get(situation(policy, scenario, steps))
    drawn = jax.jit(jax.vmap(lambda key: in_world(setup.rule, scenario, key)[1:], 1))(keys)

    def inputs(world: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        cuts = informed_cuts(seen, settings_of(policy), *world)
        return np.roll(cuts, -1, axis=0).astype(np.float32)  # its first row is step -1, and is 0

    found = np.stack(list(in_threads(inputs, zip(*jax.device_get(drawn), strict=True))), -1)
    return found / -np.asarray(scenario.responsiveness)[None, :, None]


def _described(
    goal: Goal,
    money: Money,
    gap: float,
    found: dict[str, _Outcome],
    helped: list[str],
    cautions: list[str],
) -> Comparison:
    rates = {name: goal.rates(one.adoption).T for name, one in found.items()}
    runs = pd.DataFrame({name: goal.welfare(one.T) for name, one in rates.items()})
    means = runs.drop(columns=KNOWING, errors="ignore").mean()
    rows, groups, best, uneven = {}, {}, means.idxmax(), {*helped}
    for name, (_, inputs, waiting, seeds) in found.items():
        paid, heads = inputs * money.price[None, :, None], goal.members[:-1] @ (1 - seeds)
        so_far = (goal.members @ paid).cumsum(axis=0)
        per_head = so_far[:, :-1] / np.where(heads > 0, heads, np.nan)[None, :, None]
        spend, each = so_far[-1], per_head[-1]
        if fault := _fault(money, gap, paid, per_head[:, heads > 0]):
            uneven.add(name)
            cautions.append(f"In some draws, the spend of {name!r} {fault}")
        rows[name] = {
            "welfare": runs[name].mean(),
            **_with_errors(gain=runs[name] - runs[NONE], behind=runs[best] - runs[name]),
            "adoption": rates[name][-1].mean(),
            "spend": spend[-1].mean(),
            "spend_gap": np.ptp(each[heads > 0], axis=0).mean() if heads.any() else 0.0,
        }
        for row, group in enumerate(goal.groups):
            own = rates[name][row]
            groups[name, group] = _with_errors(
                adoption=own,
                gain=own - rates[NONE][row],
                waiting=waiting[row],
                spend=spend[row],
                spend_each=each[row],
            )
    value, rival = np.nan, means.drop([*uneven], errors="ignore").idxmax()
    if KNOWING in runs and (value := float(runs[KNOWING].mean() - means[rival])) < -1e-9:
        cautions.append(
            f"The search with perfect knowledge fell {-value:.3g} short of {rival!r}, so all that "
            "is known of the value of knowledge is that it is at least 0. Raise effort or runs."
        )
    return Comparison(
        pd.DataFrame.from_dict(rows, "index").rename_axis("policy"),
        pd.DataFrame.from_dict(groups, "index").rename_axis(["policy", "group"]),
        runs.rename_axis("draw"),
        float(np.maximum(value, 0)),
        tuple(cautions),
    )


def _fault(money: Money, gap: float, paid: np.ndarray, per_head: np.ndarray) -> str | None:
    """What is wrong with (steps, people, draws) payments, and the groups' totals per head."""
    if np.isnan(paid).any():
        return "is not a number, so its row means nothing. Check what it offers."
    paid = paid / (1 + _ROUNDING)
    is_broken = {
        "budget": paid.sum(axis=(0, 1)) > money.budget,
        "person_cap": paid.sum(axis=0) > money.person_cap[:, None],
        "step_cap": paid.sum(axis=1) > money.step_cap[:, None],
        "spend_gap": per_head.max(axis=1, initial=0) / (1 + _ROUNDING)
        > per_head.min(axis=1, initial=np.inf) + gap,
    }
    if broken := [limit for limit, where in is_broken.items() if where.any()]:
        return f"broke {' and '.join(broken)}, so the comparison is not even. Wrap it in Budgeted."
    return None


def _with_errors(**terms: Any) -> dict[str, float]:
    pairs = {name: mean_and_error(np.asarray(values, float)) for name, values in terms.items()}
    return {
        name + suffix: float(value)
        for name, pair in pairs.items()
        for suffix, value in zip(("", "_error"), pair, strict=True)
    }
