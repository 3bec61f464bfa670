"""From a study file and its tables to a scenario and a policy."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from epijax.base.checks import DOMAINS, NON_NEGATIVE, POSITIVE, one_number
from epijax.errors import InputError, listing, warn
from epijax.io.columns import Population
from epijax.io.dynamics import read_dynamics, read_rule
from epijax.io.networks.layers import read_network
from epijax.io.settings import PlanSection, Settings, read_settings
from epijax.io.study import Study
from epijax.model.bias import Bias
from epijax.model.deciders import THRESHOLD
from epijax.model.noise import Sampled
from epijax.model.parameters import set_parameters
from epijax.model.people import People
from epijax.model.policies import LQR
from epijax.model.scenario import PER_PERSON, build_scenario
from epijax.model.setup import resistivity_range
from epijax.planning.belief import nearest_assumable
from epijax.planning.mpc import MPC

_MPC_KEYS = "budget", "objective", "noise", "spend_gap", "effort"


def load_study(
    path: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Study:
    """Read a study file as `epijax run` does.

    Args:
        path: The study file, in TOML.
        data: The folder in which to look for the files that it names. By default it is the study
            file's own folder.
        overrides: Values that replace those of the file, by dotted key or parameter path, such as
            `{"bias.factor": 0.3}`.

    Returns:
        A `Study`, with the `scenario`, the `policy` and the number of `steps`.
    """
    path = Path(path)
    settings = read_settings(path, overrides or {})
    try:
        return build_study(settings, path.parent if data is None else Path(data))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def build_study(settings: Settings, folder: Path) -> Study:
    """The study that these settings describe, with its files in `folder`."""
    network = read_network(settings.network, settings.people.where, folder)
    people = network.everyone.subset(network.kept)

    groups = {key: people.select(f"groups.{key}", given) for key, given in settings.groups.items()}
    seeds = people.select("people.seeds", settings.people.seeds).members
    dynamics = THRESHOLD if settings.dynamics is None else read_dynamics(settings.dynamics, people)
    domains = DOMAINS | {"resistivity": resistivity_range(dynamics)}
    numbers = {
        name: people.values(f"people.{name}", getattr(settings.people, name), domains[name])
        for name in PER_PERSON
    }
    scenario = build_scenario(
        People(len(people.ids), tuple(people.ids.tolist())),
        network.ties,
        seeds=seeds,
        groups={name: group.members for name, group in groups.items()},
        unknown=np.any([np.zeros_like(seeds), *(group.unknown for group in groups.values())], 0),
        bias=None if settings.bias is None else Bias(**settings.bias.model_dump()),
        **numbers,
    )
    if settings.dynamics is not None or settings.rule is not None:
        scenario = scenario.replace(rule=read_rule(settings.rule, dynamics, scenario))
    scenario, policy, rule = set_parameters(
        scenario, _applicable(settings), policy=_policy(settings, people, scenario.rule)
    )
    if not seeds.any():
        warn("people.seeds selects nobody, so there is no first adopter.")
    for name in (name for name, group in groups.items() if not group.members.any()):
        warn(f"groups.{name} selects nobody, and is left out of the figures.")
    record = settings.model_dump(exclude_none=True)
    # Each shuffle would search at every step, or repeat hundreds of runs.
    is_slow = isinstance(policy, MPC) or isinstance(rule, Sampled)
    if is_slow and "shuffles" not in settings.model_fields_set:
        record["shuffles"] = 0
    plan = settings.plan or PlanSection()
    categories = None
    if plan.categories is not None:
        categories = people.categories("plan.categories", plan.categories)
    left_out, money = int((~network.kept).sum()), _money(plan, people)
    return Study(scenario, policy, settings.steps, record, left_out, money, categories, people)


def _money(plan: PlanSection, people: Population) -> dict[str, Any]:
    money: dict[str, Any] = {
        name: people.values(f"plan.{name}", getattr(plan, name), domain)
        for name, domain in (("price", POSITIVE), ("person_cap", NON_NEGATIVE))
        if getattr(plan, name) is not None
    }
    if plan.step_cap is not None:
        money["step_cap"] = plan.step_cap
    return money


def _applicable(settings: Settings) -> dict[str, float]:
    """The parameter paths, less those of a policy that has been switched off."""
    if settings.policy.kind != "none":
        return settings.parameters
    keys = [f"policy.{key}" for key in sorted(settings.policy.model_fields_set - {"kind"})]
    if unused := keys + [path for path in settings.parameters if path.startswith("policy.")]:
        warn(f'Ignored {listing(unused)}, as policy.kind is "none".')
    return {path: value for path, value in settings.parameters.items() if path not in unused}


def _policy(settings: Settings, people: Population, rule: Any) -> LQR | MPC | None:
    given = settings.policy
    if given.kind == "none":
        return None
    of_mpc = {key: value for key in _MPC_KEYS if (value := getattr(given, key)) is not None}
    others = given.model_fields_set - {"kind", *_MPC_KEYS} if given.kind == "mpc" else of_mpc
    if unused := [f"policy.{key}" for key in sorted(others)]:
        warn(f'Ignored {listing(unused)}, as policy.kind is "{given.kind}".')
    if given.kind == "mpc":
        if given.budget is None:
            raise InputError('policy.budget is missing. "mpc" needs the most that it may spend.')
        if (noise := of_mpc.pop("noise", None)) is not None:
            noise = one_number("policy.noise", noise, POSITIVE)
        assumed = nearest_assumable(rule, noise)
        money = _money(settings.plan or PlanSection(), people)
        return MPC(rule=assumed, random_seed=settings.random_seed, **of_mpc, **money)
    weights = {
        name: people.values(f"policy.{name}", getattr(given, name), DOMAINS[f"policy.{name}"])
        for name in ("tracking_weight", "input_weight")
    }
    return LQR(
        horizon=given.horizon, margin=given.margin, allow_negative=given.allow_negative, **weights
    )
