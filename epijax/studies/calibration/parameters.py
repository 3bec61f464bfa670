"""The numbers that are fitted, as one vector: the named ones, and then the levels."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from scipy.special import expit, logit  # noqa: F401  (released pickles name expit here)

from epijax.base.checks import one_number
from epijax.dynamics import Threshold
from epijax.errors import InputError, suggest
from epijax.model.bias import Bias, in_group_order, moving_factors
from epijax.model.noise import Sampled
from epijax.model.parameters import ParameterPath, parse_all
from epijax.model.people import REST
from epijax.model.scenario import Scenario, has_prejudice_model
from epijax.model.setup import Setup
from epijax.studies.calibration import kinds
from epijax.studies.calibration.covariates import Term, terms
from epijax.studies.calibration.kinds import (
    FACTOR,
    ODDS,
    SOLIDARITY,
    SPONTANEOUS,
    Kind,
    Unknown,
    _log_odds,  # noqa: F401  (released pickles name these two here)
    _same,  # noqa: F401
)
from epijax.studies.calibration.mechanisms.hazard import NoInfluence
from epijax.studies.calibration.mechanisms.protocol import Mechanism, Offers, Traits
from epijax.studies.calibration.mechanisms.threshold import FittedThreshold
from epijax.studies.calibration.process import (
    Affine,
    Column,
    Hypothesis,
    Levels,
    Process,
    influence_at,
    process_at,
)
from epijax.studies.calibration.survey import Survey

# Members then favour members by as much as the others favour non-members.
_IN_GROUP_SOLIDARITY = 2.0
FITTED, FAIR, IN_GROUP = "fitted", "fair", "in-group preference"
LEVELS = STEPS, COMMUNITIES, COVARIATES, DEGREE = "steps", "communities", "covariates", "degree"
_FURTHEST_LEVEL = 12
_SHARED_PARTS = "log_factor", "solidarity", "weight", "log_odds", "trend"
_ALWAYS_FITTED = {
    "resistivity": "threshold",
    "rule.temperature": "noise",
    "rule.spontaneous": "spontaneous",
    "relation_weights": "weight",
}


class Unknowns:
    """The numbers of one mechanism on one survey.

    The vector holds the bias, the weights of the relations, the mechanism's own numbers, those of
    the spontaneous chance, the levels of the steps, and those of the communities, in that order.
    Any names in `fixed` that this mechanism lacks are passed over.
    """

    def __init__(
        self,
        survey: Survey,
        mechanism: Mechanism,
        *,
        paths: Any,
        fixed: Mapping[str, Any],
        by_group: bool,
        levels: Sequence[str],
    ) -> None:
        self.survey = survey
        self.mechanism = mechanism
        self.by_group = bool(by_group)
        self.paths = _bias_paths(survey.scenario, paths)
        self.levels = tuple(levels)
        self.traits = Traits(
            groups=_groups(survey.scenario, self.by_group),
            covariates=[term for term in self._terms() if term.values.ndim == 1],
        )
        influence = [*self._network_columns(), *mechanism.columns(self.traits, self.offers)]
        columns = [*influence, *self._spontaneous_columns()]
        self.all = [column.unknown for column in columns]
        self.of_influence = slice(0, len(influence))
        self.fixed = self._fixed(fixed)
        design = self._design(columns)
        self.barred = np.array(
            [one.kind == SPONTANEOUS and self.fixed.get(one.name) == 0 for one in self.all]
        )
        if (design.log_odds.matrix @ self.barred < 0).any():
            raise InputError(
                "Some people are in several groups, whose chances are relative to the one that is "
                "fixed at 0. Fix spontaneous for all groups, or for none."
            )
        trend = design.trend
        has_level = [] if trend is None else np.r_[trend.steps, trend.communities] > 0
        free = np.r_[[unknown.name not in self.fixed for unknown in self.all], has_level] > 0
        self.fitted = Hypothesis(design, free)
        ends = [(-_FURTHEST_LEVEL, _FURTHEST_LEVEL)] * len(has_level)
        self.limits = np.array([unknown.kind.limits for unknown in self.all] + ends, float).T
        self.spreads = self.padded([unknown.kind.spread for unknown in self.all])
        is_weight = self.padded(design.weight.matrix.any(axis=0))
        # Only ratios of weights act, so those that are fitted have a mean of 1.
        scale = max((self.fixed.get(one.name, 0) for one in self.meant_by("weight")), default=0)
        self.averaging_one = is_weight & free & (not scale)
        if scale:
            self.limits[:, is_weight] = scale * np.exp(FACTOR.limits)[:, None]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "mechanism" in state:
            vars(self).update(state)
            return
        Unknowns.__init__(  # the first two releases knew one mechanism
            self,
            state["survey"],
            FittedThreshold(Threshold()),
            paths=[*map(str, state["paths"])],
            fixed=state["fixed"],
            by_group=state["by_group"],
            levels=state.get("levels", ()),
        )

    def without_influence(self) -> "Unknowns":
        """The same spontaneous chance, with nothing besides."""
        fixed = {name: value for name, value in self.fixed.items() if name.startswith("spont")}
        return Unknowns(
            self.survey,
            NoInfluence(),
            paths=(),
            fixed=fixed,
            by_group=self.by_group,
            levels=self.levels,
        )

    @property
    def offers(self) -> Offers | None:
        if self.survey.offers is None:
            return None
        full = float(self.survey.offers.max())
        return Offers(parts=self.survey.offers / full, full=full)

    def _terms(self) -> list[Term]:
        return list(terms(self.survey.covariates, self.survey.counted))

    def _network_columns(self) -> Iterator[Column]:
        scenario = self.survey.scenario
        for path in self.paths:
            groups = _groups_of(path, self.paths, scenario)
            if path.field == "bias.factor":
                yield Column(Unknown(str(path), FACTOR), "log_factor", groups)
            else:
                yield Column(Unknown(str(path), SOLIDARITY, guess=1.0), "solidarity", groups)
        relations = scenario.relations
        if len(relations) > 1 and not isinstance(self.mechanism, NoInfluence):
            kind = kinds.relation_weight(len(relations))
            for name, alone in zip(relations, np.eye(len(relations)), strict=True):
                yield Column(Unknown(f"weight[{name}]", kind, guess=1.0), "weight", alone)

    def _spontaneous_columns(self) -> Iterator[Column]:
        survey = self.survey
        ever = np.clip(survey.adopted[survey.counted].mean(), 1e-4, 0.99)
        guess = float(logit((1 - (1 - ever) ** (1 / survey.steps)) / 2))
        for group, weights in self.traits.groups.items():
            chance = Unknown(f"spontaneous{group}", SPONTANEOUS, guess=guess)
            yield Column(chance, "log_odds", weights)
        others = {}
        if DEGREE in self.levels:
            others["log_degree"] = np.log1p(survey.degrees)
        if STEPS in self.levels and survey.times is None:  # curves cannot carry a level a step
            others["log_step"] = np.log1p(np.arange(survey.steps))[:, None]
        for name in others.keys() & survey.covariates.keys():
            raise InputError(f"covariates has {name!r}, which the fit has itself. Rename it.")
        own = [one for one in self._terms() if one.values.ndim == 2 or COVARIATES in self.levels]
        for term in *own, *terms(others, survey.counted):
            slope = Unknown(f"spontaneous.{term.name}", ODDS, term.scale)
            yield Column(slope, "trend" if term.values.ndim == 2 else "log_odds", term.values)

    def _design(self, columns: list[Column]) -> Process:
        scenario = self.survey.scenario

        def affine(part: str, otherwise: np.ndarray) -> Affine:
            """Whatever no column moves keeps its value in `otherwise`."""
            matrix = np.zeros((*otherwise.shape, len(columns)), order="F")
            for place, column in enumerate(columns):
                if column.part == part:
                    matrix[..., place] = column.values
            return Affine(np.where(matrix.any(axis=-1), 0, otherwise), matrix)

        factor = np.array(in_group_order(scenario.bias.factor, scenario.groups), float)
        solidarity = np.array(in_group_order(scenario.bias.solidarity, scenario.groups), float)
        own = {one.part: np.shape(one.values) for one in columns if one.part not in _SHARED_PARTS}
        varying = {at: one.values for at, one in enumerate(columns) if one.part == "trend"}
        return Process(
            log_factor=affine("log_factor", np.log(factor)),
            solidarity=affine("solidarity", solidarity),
            weight=affine("weight", np.ones(len(scenario.relations))),
            own={part: affine(part, np.zeros(shape)) for part, shape in own.items()},
            log_odds=affine("log_odds", np.zeros(scenario.people)),
            trend=self._trend(varying),
        )

    def _trend(self, varying: dict[int, np.ndarray]) -> Levels | None:
        survey = self.survey
        steps = np.ones(survey.steps * (STEPS in self.levels and survey.times is not None))
        communities = np.bincount(survey.community, survey.counted) > 0
        communities = communities[: None if COMMUNITIES in self.levels else 0]
        if not (len(steps) or len(communities) or varying):
            return None
        columns = np.broadcast_arrays(np.zeros((survey.steps, 1)), *varying.values())
        return Levels(
            steps=steps / max(steps.sum(), 1),
            communities=communities / max(communities.sum(), 1),
            community=survey.community,
            varying=np.stack(columns, axis=-1)[..., 1:],
            slopes=np.array([*varying], int),
        )

    def padded(self, named: Any) -> np.ndarray:
        """Values for the named numbers, followed by zeros for the levels."""
        return np.pad(named, (0, len(self.fitted.free) - len(self.all)))

    def among(self, *wanted: Kind) -> np.ndarray:
        """Which places of the vector hold numbers of these kinds."""
        return self.padded([unknown.kind in wanted for unknown in self.all])

    def room(self, vector: np.ndarray) -> np.ndarray:
        """(2, places) how far each may move down and up."""
        low, high = self.limits - vector
        return np.array([np.minimum(low, 0), np.maximum(high, 0)])

    def count(self, free: np.ndarray) -> int:
        """How many named numbers can move apart from each other, if these places are free."""
        return int(free[: len(self.all)].sum()) - bool(self.averaging_one.any())

    @property
    def blocks(self) -> dict[str, slice]:
        """The places of the levels of the steps and of the communities, if they have any."""
        if (levels := self.fitted.design.trend) is None:
            return {}
        middle = len(self.all) + len(levels.steps)
        both = {
            STEPS: slice(len(self.all), middle),
            COMMUNITIES: slice(middle, len(self.fitted.free)),
        }
        return {name: block for name, block in both.items() if block.start < block.stop}

    @property
    def assumed(self) -> dict[str, float]:
        """The factors that are neither fitted nor 1, by group."""
        pairs = zip(self.survey.scenario.groups, self.fitted.design.log_factor.offset, strict=True)
        return {group: math.exp(offset) for group, offset in pairs if offset}

    def rivals(self) -> dict[str, Hypothesis]:
        """A fair network and in-group preference, if the fit includes the former."""
        design, free = self.fitted
        factor, solidarity = design.log_factor, design.solidarity
        if self.assumed or not factor.matrix.any():
            return {}
        free = free & ~self.among(SOLIDARITY)
        fair = design._replace(log_factor=factor._replace(matrix=0 * factor.matrix))
        favoured = Affine(0 * solidarity.offset + _IN_GROUP_SOLIDARITY, 0 * solidarity.matrix)
        return {
            FAIR: Hypothesis(fair, free & ~self.among(FACTOR)),
            IN_GROUP: Hypothesis(design._replace(solidarity=favoured), free),
        }

    def guess(self) -> np.ndarray:
        """A plain vector, without bias or levels."""
        return self.padded(
            [
                one.linked(self.fixed[one.name]) if one.name in self.fixed else one.guess
                for one in self.all
            ]
        )

    def starts(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """(count, places) the plain guess, and others around it."""
        plain = self.guess()
        moves = np.array([*map(self.padded, generator.normal(size=(count, len(self.all))))])
        moves[0] = 0
        moved = np.clip(plain + moves * self.spreads, *self.limits)
        return np.where(self.fitted.free & ~self.averaging_one, moved, plain)

    def vector(self, values: Mapping[str, float]) -> np.ndarray:
        """From each named number's value, with levels of 0."""
        return self.padded([unknown.linked(values[unknown.name]) for unknown in self.all])

    def bias(self, vector: np.ndarray) -> Bias:
        """In the scenario's own form, so that a shared factor stays one number."""
        scenario, process = self.survey.scenario, influence_at(self.fitted.design, vector)
        fields: dict[str, Any] = {
            "factor": np.exp(process.log_factor),
            "solidarity": process.solidarity,
        }
        for name, values in fields.items():
            is_shared = np.ptp(values) == 0 and not isinstance(getattr(scenario.bias, name), dict)
            by_group = dict(zip(scenario.groups, values.tolist(), strict=True))
            fields[name] = by_group[scenario.groups[0]] if is_shared else by_group
        return Bias(**fields)

    def setup(self, vector: np.ndarray) -> Setup:
        """What users get: the model without any offer."""
        scenario = self.survey.scenario
        fitted, _, rule = self.unlabelled_setup(vector)
        changes: dict[str, Any] = {
            "resistivity": fitted.resistivity,
            "responsiveness": fitted.responsiveness,
        }
        if scenario.relations:
            changes["relation_weights"] = fitted.relation_weights
        if has_prejudice_model(scenario):
            changes["bias"] = self.bias(vector)
        return Setup(scenario.replace(**changes), None, rule)

    def unlabelled_setup(self, vector: np.ndarray) -> Setup:
        """The same far sooner, but with no labels for the people, and a factor for each group."""
        process = process_at(self.fitted.design, vector)
        return _without_offers(self.mechanism, self.survey.scenario, process, self.offers)

    def as_surveyed(self, vector: Any, design: Process | None = None) -> Setup:
        """The model with the survey's offers standing. The vector may be traced."""
        process = process_at(design or self.fitted.design, vector)
        return _as_surveyed(self.mechanism, self.survey.scenario, process, self.offers)

    def meant_by(self, name: Any) -> list[Unknown]:
        """The numbers that a name in `fixed` stands for."""
        own = self.all[len(self.paths) :]
        return [one for one in own if one.name == name or one.name.startswith(f"{name}[")]

    def _fixed(self, given: Mapping[str, Any]) -> dict[str, float]:
        # A group's own value comes after that of all groups.
        fixed = {
            one.name: one_number(f"fixed[{name!r}]", given[name], one.kind.domain)
            for name in sorted(given, key=lambda name: "[" in str(name))
            for one in self.meant_by(name)
        }
        acting = [one.name for one in self.meant_by("weight") if fixed.get(one.name) != 0]
        return dict.fromkeys(acting, 1.0) | fixed if len(acting) == 1 else fixed


@jax.jit
def _without_offers(
    mechanism: Mechanism, scenario: Scenario, process: Process, offers: Offers | None
) -> Setup:
    return mechanism.setup(scenario, process, offers)


@jax.jit
def _as_surveyed(
    mechanism: Mechanism, scenario: Scenario, process: Process, offers: Offers | None
) -> Setup:
    setup = mechanism.setup(scenario, process, offers)
    return setup if offers is None else mechanism.as_offered(setup, process, offers)


def possible_levels(survey: Survey, given: Any, fixed: Mapping[str, Any]) -> tuple[str, ...]:
    """Of the levels that are asked for, those that this survey can have."""
    asked = [given] if isinstance(given, str) else list(given) if np.iterable(given) else [given]
    for name in asked:
        if name not in LEVELS:
            raise InputError(f"levels names {name!r}. {suggest(name, LEVELS)}")
    if np.all(fixed.get("spontaneous") == 0):
        return ()
    if survey.curves is not None:
        points = np.isfinite(survey.curves[~survey.held_out, 1:]).sum(axis=1).max()
        return (STEPS,) if STEPS in asked and points > 2 else ()
    possible = {
        STEPS: survey.steps > 1,
        COMMUNITIES: len(set(survey.community[survey.counted])) > 1,
        COVARIATES: any(values.ndim == 1 for values in survey.covariates.values()),
        DEGREE: np.ptp(survey.degrees[survey.counted]) > 0,
    }
    return tuple(name for name in LEVELS if name in asked and possible[name])


def _bias_paths(scenario: Scenario, given: str | Sequence[str]) -> tuple[ParameterPath, ...]:
    setup = Setup(scenario, None, Sampled())
    paths = parse_all(setup, given)
    for path in paths:
        if path.field not in ("bias.factor", "bias.solidarity"):
            known = _ALWAYS_FITTED.get(path.field)
            reason = f"It is always fitted, as {known!r}" if known else "Only the bias is fitted"
            raise InputError(f"Cannot fit {path}. {reason}: leave it out.")
        if not scenario.groups:
            raise InputError(f"{path} acts on groups, and there is none. Name one, or fit no bias.")
        if not _groups_of(path, paths, scenario).any():
            raise InputError(f"{path} is left with no group to act on. Leave this one out.")
    return paths


def _groups_of(
    path: ParameterPath, paths: Sequence[ParameterPath], scenario: Scenario
) -> np.ndarray:
    """(groups,) on which a path acts. The shared one spares groups that are only reported on."""
    if path.group is not None:
        return np.array([group == path.group for group in scenario.groups])
    factors = np.array(in_group_order(scenario.bias.factor, scenario.groups))
    is_open = moving_factors(factors) | (path.field != "bias.factor")
    return is_open & [ParameterPath(path.field, group) not in paths for group in scenario.groups]


def _groups(scenario: Scenario, by_group: bool) -> dict[str, np.ndarray]:
    """(people,) weights on each group's own level. In several groups, the differences add up."""
    if not (by_group and scenario.groups):
        return {"": np.ones(scenario.people)}
    membership = np.asarray(scenario.membership, float)
    levels, base = dict(zip(scenario.groups, membership, strict=True)), REST
    rank = np.linalg.matrix_rank
    for place, name in enumerate(scenario.groups if membership.any(axis=0).all() else ()):
        # With nobody in `rest`, a group that the others imply takes its place as the baseline.
        others = np.vstack([np.delete(membership, place, axis=0), np.ones(scenario.people)])
        if membership[place].any() and rank(others) == rank(np.vstack([others, membership])):
            base, levels[name] = name, 0 * membership[place]
            break
    levels[base] = 1 - np.sum(list(levels.values()), axis=0)
    return {f"[{name}]": weights for name, weights in levels.items() if weights.any()}
