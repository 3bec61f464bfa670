"""Before the survey: how large must it be to detect a bias?"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from epijax.base import limits
from epijax.base.checks import POSITIVE, Domain, check_steps, one_number, whole_number
from epijax.base.progress import progress_bar
from epijax.base.randomness import numpy_generator
from epijax.base.result import Result, Section
from epijax.engine.draws import Draws, holds_seed
from epijax.errors import InputError, warn
from epijax.model.bias import moving_factors
from epijax.model.deciders import name_of
from epijax.model.fitted import steps_or_default
from epijax.model.noise import Sampled
from epijax.model.parameters import FACTOR, read, write
from epijax.model.scenario import Scenario, has_prejudice_model, named_people
from epijax.model.setup import Setup, make_setup, scenario_of
from epijax.studies.calibration.arms import read_arms
from epijax.studies.calibration.candidates import unknowns_of_each
from epijax.studies.calibration.copies import replicated
from epijax.studies.calibration.inference import NOT_IDENTIFIED, Evidence
from epijax.studies.calibration.information import on_one_blas_thread
from epijax.studies.calibration.mechanisms.choosing import USUAL, bare
from epijax.studies.calibration.parameters import LEVELS
from epijax.studies.calibration.result import Calibration
from epijax.studies.calibration.survey import Survey, check_communities
from epijax.studies.calibration.take_up import keys_from, simulated_times

_STARTS, _PLACEBOS = 3, 200
NOISE, SPONTANEOUS, _STEPS = 0.1, 0.02, 10


@dataclass(frozen=True, eq=False, repr=False)
class Power(Result):
    """The result of `power`.

    Attributes:
        table: A row per design: any `seeding`, `communities`, `steps`, `people` and mean
            `adoption`; the `power`, with a 95% interval from `low` to `high`; and the median ends
            of the factor's own interval, `factor_low` and `factor_high`.
        factor: The bias factor under which the surveys were simulated.
        target: The power that is sought.
        trials: The number of surveys that were simulated for each design.
        assumed: The model, in words.
        cautions: The reasons to doubt these figures, each with a remedy.
    """

    table: pd.DataFrame
    factor: float
    target: float
    trials: int
    assumed: str
    cautions: tuple[str, ...]

    def series(self) -> dict[Any, pd.DataFrame]:
        """The rows of each number of steps; or if seedings were compared, of each (name, steps)."""
        keys = ["seeding", "steps"] if "seeding" in self.table else "steps"
        return dict(iter(self.table.groupby(keys, sort=False)))

    @property
    def needed(self) -> dict[Any, int | None]:
        """For each of the `series`, the fewest communities tried that reach the target, or None."""
        return {
            key: min(rows["communities"][rows["power"] >= self.target].tolist(), default=None)
            for key, rows in self.series().items()
        }

    def _sections(self) -> list[Section]:
        most = self.table["communities"].max()
        notes = [
            f"Over {series_in_words(key)}, "
            + (f"{count:,} communities give" if count else f"even {most:,} communities do not give")
            + f" a power of {self.target:.0%}."
            for key, count in self.needed.items()
        ]
        key = (
            f"Power: the part of {self.trials:,} simulated surveys that reject a fair network "
            f"at 5%, with its 95% interval. {self.assumed}"
        )
        return [
            Section(
                f"The power to detect a factor of {self.factor:g}",
                self.table.round(3),
                [*notes, key],
            )
        ]


def series_in_words(key: Any) -> str:
    """A key of `Power.series`."""
    return f"{key[1]} steps, seeding {key[0]}" if isinstance(key, tuple) else f"{key} steps"


def power(
    model: Scenario | Calibration,
    factor: float = 0.5,
    *,
    sizes: Any = None,
    steps: Any = None,
    communities: Any = None,
    seeding: Mapping[str, Sequence[Any]] | None = None,
    rule: Sampled | None = None,
    trials: int = 100,
    target: float = 0.8,
    random_seed: Any = 0,
    progress: bool = True,
) -> Power:
    """How many communities and steps, and which seeds, `calibrate` needs to detect a bias.

    A design is a number of communities, a number of steps and a way to choose the seeds. For each
    design, this simulates surveys in which the bias has the given factor. It fits each as
    `calibrate` does by default, with its choice among mechanisms. A design takes the model's
    communities in a random order, and copies them when they run out.

    Args:
        model: A fit from `calibrate`, or a `Scenario` whose resistivities are the assumed mean
            thresholds.
        factor: The bias factor that is to be detected.
        sizes: The numbers of communities to try. By default they are half, once and twice the
            model's number.
        steps: The number of steps that a survey covers, or several to try. By default it is that of
            a fit, or else 10.
        communities: A label for each person, such as their village. By default the communities are
            those of a fit, or else the connected components.
        seeding: A mapping from names to ways of choosing the seeds. By default the seeds are the
            model's own. Each way is a list of experimental arms, among which the communities are
            shared out at random. An arm is a list of labels or a mask of the people to seed. Or it
            is the name of a group, "rest" or "everyone". Each community then has as many seeds as
            now, drawn at random from those people.
        rule: For a scenario, the assumed `Sampled`, with any dynamics that has a likelihood. By
            default it is the one that the scenario remembers, or else
            `Sampled(0.1, spontaneous=0.02)`.
        trials: The number of surveys that are simulated for each design.
        target: The power that is sought, from 0 to 1. Power is the chance that a survey rejects the
            fair network at the 5% level.
        random_seed: Seeds the order of the communities, their arms and the surveys: an integer or a
            JAX key.
        progress: Whether to show a progress bar during long work.

    Returns:
        A `Power`, whose `table` has a row per design. Its `needed` gives the fewest communities
        that reach the target.

    >>> import epijax as ej
    >>> people, _ = ej.datasets.village_survey()  # synthetic
    >>> ej.power(people, 0.2, sizes=[20], steps=9, trials=4).needed
    {9: 20}
    """
    factor, trials = one_number("factor", factor, POSITIVE), whole_number("trials", trials, 1)
    target, generator = one_number("target", target, Domain(0, 1)), numpy_generator(random_seed)
    setup, community, usual_steps, assumed, cautions = _template(model, communities, rule)
    draws = Draws(random_seed, setup.rule)
    moving = moving_factors(np.broadcast_to(read(setup, FACTOR), len(setup.scenario.groups)))
    setup = write(setup, {FACTOR: np.where(moving, factor, 1)})
    order = generator.permutation(community.max() + 1)
    usual = [math.ceil(len(order) * part) for part in (0.5, 1, 2)]
    counts = sorted(
        {
            whole_number("sizes", one, 1)
            for one in _listed("sizes", usual if sizes is None else sizes)
        }
    )
    lengths = sorted(
        {check_steps(one, 1) for one in _listed("steps", usual_steps if steps is None else steps)}
    )
    limits.PEOPLE.check(counts[-1] / len(order) * setup.scenario.people, "The largest of sizes")

    arms_by_name: Mapping[Any, np.ndarray | None] = (
        {None: None}
        if seeding is None
        else read_arms(seeding, setup.scenario, community, generator)
    )
    designs = list(product(arms_by_name, counts, lengths))

    rows = []
    with progress_bar(len(designs) * trials, "surveys", progress) as bar, on_one_blas_thread():
        for name, count, length in designs:
            design, labels, origins = replicated(setup, community, np.resize(order, count))
            if (arms := arms_by_name[name]) is not None:
                arm_of = generator.permutation(count) % len(arms)
                seeded = design.scenario.replace(seeds=arms[arm_of[labels], origins])
                design = design._replace(scenario=seeded)
            keys = draws.take(trials) if holds_seed(setup.rule) else keys_from(generator, trials)
            times = simulated_times(design, length, keys).T
            outcomes = []
            for own_times, own_generator in zip(times, generator.spawn(trials), strict=True):
                outcomes.append(_trial(design, labels, length, own_times, own_generator))
                bar.update()
            rows.append(
                ({} if name is None else {"seeding": name})
                | {"communities": count, "steps": length, "people": len(labels)}
                | {"adoption": np.mean(times <= length)}
                | _figures(outcomes)
            )
    for caution in cautions:
        warn(caution)
    return Power(pd.DataFrame(rows), factor, target, trials, assumed, cautions)


def _listed(name: str, given: Any) -> list[Any]:
    if not (values := list(given) if np.iterable(given) else [given]):
        raise InputError(f"{name} is empty. Give a number, or several.")
    return values


def _template(
    model: Any, communities: Any, rule: Any
) -> tuple[Setup, np.ndarray, int, str, tuple[str, ...]]:
    """The model, each person's community, the usual steps, the model in words, and any cautions."""
    cautions, labels = [], None
    if isinstance(model, Calibration):
        if rule is not None:
            raise InputError("A fit has a rule of its own. Leave out rule, or give a scenario.")
        setup = make_setup(model.scenario, rule=model.rule)
        assumed = "It takes the fitted model as true."
        labels = model._unknowns.survey.community
        vague = model.table.index[model.table["status"] == NOT_IDENTIFIED]
        if vague.str.startswith(("threshold", "noise", "slope", "dynamics")).any():
            cautions.append(
                "The fit does not identify how strongly people follow each other, on which power "
                "depends. Try a scenario with an assumed rule too."
            )
    else:
        if rule is None and scenario_of(model).rule is None:
            rule = Sampled(NOISE, spontaneous=SPONTANEOUS)
        setup = make_setup(model, rule=rule).drawing()
        if not isinstance(law := setup.rule, Sampled):
            raise InputError("power simulates surveys, so it needs noise: give rule=Sampled(...).")
        if law.law != "logistic":
            raise InputError(
                f"calibrate fits logistic thresholds, not {law.law} ones. Leave out law."
            )
        law.check(setup.scenario)
        assumed = f"It assumes the model {name_of(law.dynamics)}, with the numbers that were given."
        if setup.has_monotone_thresholds:
            assumed = (
                f"It assumes the scenario's thresholds, a noise of {np.mean(law.temperature):.3g} "
                f"and a spontaneous chance of {np.mean(law.spontaneous):.3g}."
            )
    scenario = setup.scenario
    if not has_prejudice_model(scenario):
        raise InputError("A factor acts on groups, and there is none. Name one in the scenario.")
    if (np.asarray(scenario.seeds) % 1).any():
        raise InputError("Some seeds are not whole. Give 0 or 1 for each person.")
    if labels is None or communities is not None:
        labels = check_communities(scenario, named_people(scenario), communities)[0]
    if (sizes := np.bincount(labels)).sum() ** 2 < len(sizes) / 2 * (sizes**2).sum():
        cautions.append(
            f"The communities have from {sizes.min():,} to {sizes.max():,} people, so their number "
            "says little. Go by the people, or give communities."
        )
    steps = steps_or_default(None, setup.scenario, usual=_STEPS)
    return setup, labels, steps, assumed, tuple(cautions)


class _Outcome(NamedTuple):
    rejects: bool = False
    low: float = 0.0
    high: float = math.inf


def _trial(
    design: Setup,
    community: np.ndarray,
    steps: int,
    times: np.ndarray,
    generator: np.random.Generator,
) -> _Outcome:
    """What `calibrate` would say of the factor, without the work that cannot change that."""
    adopted, names = times <= steps, list(range(community.max() + 1))
    survey = Survey(
        scenario=bare(design.scenario),
        steps=steps,
        adopted=adopted,
        times=np.where(adopted, times, np.inf),
        curves=None,
        community=community,
        communities=[*names],
        held_out=np.zeros(len(names), bool),
        covariates={},
    )
    if not adopted[survey.counted].any():
        return _Outcome()
    planted = cast(Sampled, design.rule).dynamics
    is_usual = type(planted) in map(type, USUAL.values())
    each = unknowns_of_each(
        survey,
        survey.scenario,
        None if is_usual else planted,
        paths=str(FACTOR),
        fixed=None,
        by_group=True,
        levels=LEVELS,
    )
    if each[0].survey.times is None:
        raise InputError(
            f"{each[0].mechanism.name} has a hidden stage, and fitting every trial by moments "
            "would take hours. Give a rule in which adopting is the only decision, such as Hazard."
        )
    evidence = Evidence.gather(each, starts=_STARTS, placebos=_PLACEBOS, generator=generator)
    if not evidence.shows_influence:
        return _Outcome()
    p_fair = evidence.p_fair(evidence.fair_fits())
    low, high = np.exp(evidence.bias_interval(0))
    return _Outcome(rejects=p_fair < 0.05, low=low, high=high)


def _figures(outcomes: list[_Outcome]) -> dict[str, float]:
    rejects, lows, highs = np.transpose(outcomes)
    hits, misses = rejects.sum(), len(rejects) - rejects.sum()
    return {
        "power": rejects.mean(),
        # The interval of Clopper and Pearson.
        "low": betaincinv(hits, misses + 1, 0.025) if hits else 0.0,
        "high": betaincinv(hits + 1, misses, 0.975) if misses else 1.0,
        "factor_low": np.quantile(lows, 0.5, method="lower"),
        "factor_high": np.quantile(highs, 0.5, method="higher"),
    }
