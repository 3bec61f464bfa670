"""A fitted model, with the evidence for it."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from epijax.base.checks import check_steps, whole_number
from epijax.base.randomness import numpy_generator
from epijax.base.result import Result, Section
from epijax.engine.named_metrics import Metrics, find_metrics
from epijax.errors import InputError, listing, suggest, warn
from epijax.model.bias import Bias
from epijax.model.deciders import FitId
from epijax.model.fitted import NO_EFFECT, tied_together
from epijax.model.noise import Sampled
from epijax.model.policies import Policy
from epijax.model.scenario import Scenario
from epijax.studies.calibration.bootstrap import fitted_effect, refit_resamples
from epijax.studies.calibration.inference import FIXED, NOT_IDENTIFIED
from epijax.studies.calibration.mechanisms.hazard import NO_INFLUENCE
from epijax.studies.calibration.parameters import Unknowns
from epijax.studies.calibration.replay import log_likelihoods
from epijax.studies.calibration.sample import GIVEN_SAMPLE, REFITS, Sample, vectors_of_sample
from epijax.studies.calibration.sections import sections_by_name

_FEWEST_RESAMPLES = 40
_DEFAULT_RESAMPLES = 200
_MOST_VAGUE = 3  # numbers of the bias, over whose grid an effect is simulated


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Result):
    """The result of `calibrate` or `load_calibration`.

    Attributes:
        method: "likelihood" or "moments".
        table: A row per number: `estimate`, the 95% interval from `low` to `high`, and `status`. An
            end that the data do not bound is the end of the number's range.
        models: A row each for the fitted model, the fair network, in-group preference and no
            influence: `parameters`, `deviance` and `aic`, where lower is better, and the `p_value`
            of those that the fitted model includes. The deviance includes the levels' penalty.
        p_value: The p-value of the test against no bias. It is the larger of those against the fair
            network and against no influence. It is NaN if some group's factor is neither fitted nor
            1.
        take_up: `observed` and `simulated` rates at each `step`, for everyone, each group and each
            community (`kind` and `name`), fitted or `held_out`. 95% of the runs lie between `low`
            and `high`.
        converged: Whether the search ended at a minimum.
        cautions: The reasons to doubt the fit, in words.
        nested: The fit under simpler spontaneous chances, from a constant one on: the effective
            `parameters`, `deviance`, `aic`, the bias, and `p_influence` by chi-squared.
        levels: A row per step and community (`kind` and `name`): its `level` in log odds, and the
            `spread` to which those of its kind are shrunk.
        checks: The `p_value` of the fit over time, by exposure, by group and by community, and that
            of the placebos. A check has `passed` if it supports the fit.
        exposure: The `observed` and `expected` rate of adoption among those `at_risk`, by the
            `share` that they hear and whether it just `rose`, with a 95% band.
        placebos: The `gain` in deviance from influence, in each `survey`: observed, placebo, or
            simulated without influence.
        mechanisms: A row for each that was fitted: `parameters`, `deviance`, `aic`, the deviance of
            `held_out` communities, the checks that it `fails`, and its own `estimate` of the first
            of the paths, from `low` to `high`.
        resamples: The number of `draws`.

    `nested`, `levels`, `checks`, `exposure`, `placebos` and `mechanisms` are None where a fit has
    no such table.
    """

    method: str
    table: pd.DataFrame
    models: pd.DataFrame
    p_value: float
    take_up: pd.DataFrame
    converged: bool
    cautions: tuple[str, ...]
    nested: pd.DataFrame | None = None
    levels: pd.DataFrame | None = None
    checks: pd.DataFrame | None = None
    exposure: pd.DataFrame | None = None
    placebos: pd.DataFrame | None = None
    mechanisms: pd.DataFrame | None = field(default=None, kw_only=True)
    resamples: int = _DEFAULT_RESAMPLES
    _unknowns: Unknowns = field(kw_only=True)
    _seed: int = field(default=0, kw_only=True)
    _command: str = field(default="", kw_only=True)  # if one made it
    # (draws, places) the vectors of the sample that `with_draws` was given.
    _sample: np.ndarray | None = field(default=None, kw_only=True)

    @property
    def mechanism(self) -> str:
        """The name of the best one, such as "hazard by count". All but `mechanisms` is about it."""
        return self._unknowns.mechanism.name

    @property
    def has_fitted_response(self) -> bool:
        """Whether the survey held offers. If not, the response to a payment is an assumption."""
        return self._unknowns.offers is not None

    @property
    def estimate(self) -> dict[str, float]:
        """Each number, by its name in `table`."""
        return self.table["estimate"].to_dict()

    @property
    def interval(self) -> dict[str, tuple[float, float]]:
        """The 95% (low, high) of each number that was not fixed."""
        rows = self.table[self.table["status"] != FIXED]
        return {name: (float(row.low), float(row.high)) for name, row in rows.iterrows()}

    @property
    def steps(self) -> int:
        """The number of steps that the data cover, for which studies of the fit run by default."""
        return self._unknowns.survey.steps

    @property
    def start(self) -> float:
        """The time of step 0 as the survey counts it, such as a year."""
        return self._unknowns.survey.start

    @property
    def scenario(self) -> Scenario:
        """The people, with the fitted bias, weights and resistivities. They remember `rule`."""
        return self._model[0]

    @property
    def rule(self) -> Sampled:
        """The fitted dynamics, with any noise, spontaneous adoption and shift of the thresholds."""
        return self._model[1]

    @property
    def parameters(self) -> dict[str, Any]:
        """`estimate`, with any arrays `levels.steps` and `levels.communities`, in log odds."""
        blocks = self._unknowns.blocks.items()
        return self.estimate | {f"levels.{name}": self._vector[block] for name, block in blocks}

    def log_likelihood(
        self, parameters: Mapping[str, Any], *, pointwise: bool = False
    ) -> jax.Array:
        """The log likelihood of the adoption times: a pure JAX function, with no prior or penalty.

        Args:
            parameters: A mapping from some of the names in the fit's `parameters` to values. The
                others keep their estimates. Each set of levels acts with its mean taken out.
            pointwise: Whether to return a (people,) array of terms in place of their sum. The terms
                of seeds and of people who were held out are 0.

        >>> import epijax as ej
        >>> people, survey = ej.datasets.village_survey()  # synthetic
        >>> options = {"dynamics": "threshold by share", "placebos": 0}
        >>> fitted = ej.calibrate(people, survey["adoption_step"], **options)
        >>> bool(jax.grad(fitted.log_likelihood)({"bias.factor": 1.0})["bias.factor"] < 0)
        True
        """
        unknowns, known = self._unknowns, self.parameters
        if self.method != "likelihood":
            raise InputError("A fit by moments has no likelihood. Give calibrate adoption times.")
        for name, value in parameters.items():
            if name not in known:
                raise InputError(f"There is no parameter {name!r}. {suggest(name, known)}")
            if jnp.shape(value) != np.shape(known[name]):
                raise InputError(
                    f"{name} has shape {jnp.shape(value)}. Give {np.shape(known[name])}."
                )
        values = known | dict(parameters)
        named = jnp.stack([one.traced(values[one.name]) for one in unknowns.all])
        vector = jnp.concatenate(
            [named, *(jnp.asarray(values[f"levels.{name}"]) for name in unknowns.blocks)]
        )
        survey, setup = unknowns.survey, unknowns.as_surveyed(vector)
        terms = log_likelihoods(setup, survey.times, survey.counted, survey.steps)
        return terms if pointwise else terms.sum()

    def with_draws(self, sample: Sample) -> "Calibration":
        """This fit with your own sample of its numbers, such as a posterior, in place of refits.

        The sample then gives `draws`, `drawn_models`, the intervals of `effect_of_bias` and of a
        sweep, and what a planner allows for. The estimates and their `table` stay as they are.

        Args:
            sample: A mapping from names in `parameters` to arrays with the draws first, as
                NumPyro's `get_samples()` gives; or a DataFrame like `draws`. Numbers that it leaves
                out keep their estimates in every draw.
        """
        vectors = vectors_of_sample(sample, self._unknowns, self._vector, self._level_names)
        return replace(self, resamples=len(vectors), _sample=vectors)

    @property
    def drawn_from(self) -> str:
        """Where the `draws` come from: "refits", or "given sample" after `with_draws`."""
        return REFITS if self._sample is None else GIVEN_SAMPLE

    @property
    def draws(self) -> pd.DataFrame:
        """A row of parameters for each draw.

        Unless `with_draws` gave them, they are refits to resampled surveys, made when first needed.
        """
        named = self._unknowns.all
        by_place = self._drawn_vectors(self.resamples).T
        columns = {
            unknown.name: [*map(unknown.value, linked)]
            for unknown, linked in zip(named, by_place, strict=False)
        }
        columns |= zip(self._level_names, by_place[len(named) :], strict=True)
        return pd.DataFrame(columns).rename_axis("draw")

    def drawn_models(self) -> Iterator[tuple[Scenario, Sampled]]:
        """The scenario and the rule of each of the `draws`, to repeat any study over them."""
        if not self.resamples:
            raise InputError("This fit has no draws. Fit again with resamples above 0.")
        yield from map(self._model_at, self._drawn_vectors(self.resamples))

    def allowed_biases(self) -> list[Bias] | None:
        """A grid of the biases that the data allow, which the range of an effect must cover.

        The list is empty if the bias is identified, or if `with_draws` gave a sample. It is None if
        the data bound no effect: they show no influence, or leave over three biases unidentified.
        """
        if self._sample is not None:
            return []
        unknowns = self._unknowns
        rows = self.table.iloc[: len(unknowns.paths)]
        places = np.flatnonzero(rows["status"] == NOT_IDENTIFIED)
        if not len(places):
            return []
        if self.models["p_value"][NO_INFLUENCE] >= 0.05 or len(places) > _MOST_VAGUE:
            return None

        def values_of(place: int) -> np.ndarray:
            """An effect need not be monotone in the bias. An open end is the search's limit."""
            with np.errstate(divide="ignore"):
                linked = [*map(unknowns.all[place].linked, rows[["low", "high"]].iloc[place])]
            low, high = np.clip(linked, *unknowns.limits[:, place])
            nearest_to_fair = np.clip(0, low, high)
            return np.union1d(np.linspace(low, high, 7 if len(places) == 1 else 2), nearest_to_fair)

        biases = [self.scenario.bias]
        for values in product(*map(values_of, places.tolist())):
            vector = self._vector.copy()
            vector[places] = values
            biases.append(unknowns.bias(vector))
        return biases

    def _drawn_vectors(self, count: int, progress: bool = True) -> np.ndarray:
        """(count, places) so many refits, or so many of the sample's draws."""
        if self._sample is None:
            return self._refits(count, progress)
        size = len(self._sample)
        if count > size:
            raise InputError(
                f"resamples is {count:,}, but the fit's sample has {size:,} draws. Give at most "
                "that, or leave it out to use them all."
            )
        # Evenly spaced, since a chain's neighbouring draws are alike.
        return self._sample[np.linspace(0, size, count, endpoint=False, dtype=int)]

    @property
    def _level_names(self) -> list[str]:
        if self.levels is None:
            return []
        return [f"levels.{kind}[{name}]" for kind, name in self.levels[["kind", "name"]].to_numpy()]

    def _refits(self, count: int, progress: bool = True) -> np.ndarray:
        if count not in self._refitted:
            spreads = (
                {} if self.levels is None else self.levels.set_index("kind")["spread"].to_dict()
            )
            problem = self._unknowns, self._vector, spreads, count, numpy_generator(self._seed)
            is_vague = (self.table["status"] == NOT_IDENTIFIED).to_numpy()
            self._refitted[count] = refit_resamples(*problem, is_vague=is_vague, progress=progress)
        return self._refitted[count]

    @cached_property
    def _refitted(self) -> dict[int, np.ndarray]:
        return {}

    @cached_property
    def _vector(self) -> np.ndarray:
        named = self._unknowns.vector(self.estimate)[: len(self.table)]
        return named if self.levels is None else np.r_[named, self.levels["level"]]

    @cached_property
    def _model(self) -> tuple[Scenario, Sampled]:
        with jax.ensure_compile_time_eval():  # the first call may be traced
            return self._model_at(self._vector)

    def _model_at(self, vector: np.ndarray) -> tuple[Scenario, Sampled]:
        scenario, _, rule = self._unknowns.setup(vector)
        checksum = f"{zlib.crc32(self._vector.astype(np.float32).tobytes()):08x}"
        fit_id = FitId(checksum=checksum, steps=self.steps)
        return tied_together(scenario, cast(Sampled, rule), fit_id)

    def effect_of_bias(
        self,
        metrics: Metrics = "adoption",
        *,
        policy: Policy | None = None,
        steps: int | None = None,
        resamples: int | None = None,
        random_seed: Any = 0,
        progress: bool = True,
    ) -> pd.DataFrame:
        """The mean of each metric under the fitted bias, less that in the fair network.

        The interval is the middle 95% over refits to resampled communities. With fewer than about
        eight, they are refits to surveys simulated from the fit, which takes the model as true.
        After `with_draws`, it is the middle 95% over that sample. Every draw is simulated on all
        the people, held out or not.

        Where the bias is not identified, the interval is widened to cover every bias that the data
        allow. Where they show no influence between people, no effect is stated: all but `biased`
        is NaN.

        Args:
            metrics: One metric or several, each a name such as "cost" or a function of (scenario,
                run).
            policy: The policy that pays people to adopt, such as `LQR()`. By default nobody is
                paid.
            steps: The number of steps to simulate. By default it is as many as the data cover.
            resamples: The number of draws behind the interval. By default it is 200 refits, or the
                whole of a sample from `with_draws`. If you ask for fewer than the sample has, they
                are taken at even spaces.
            random_seed: Seeds the simulated runs: an integer or a JAX key. The refits keep the seed
                that was given to `calibrate`.
            progress: Whether to show a progress bar during long work.

        Returns:
            A DataFrame with a row per metric. It has `biased`, `fair`, `effect`, `low`, `high` and
            the effect's `simulation_error`. `resampled` says what the interval comes from, which is
            "communities", "simulated surveys" or "given sample".
        """
        has_sample = self._sample is not None
        if resamples is None:
            resamples = self.resamples if has_sample else _DEFAULT_RESAMPLES
        resamples = whole_number("resamples", resamples, 0)
        if 0 < resamples < _FEWEST_RESAMPLES:
            draws = "draws" if has_sample else "refits"
            warn(
                f"The effect's interval is too narrow, because it rests on only {resamples} "
                f"{draws}. Use at least {_FEWEST_RESAMPLES}."
            )
        if assumed := list(self._unknowns.assumed):
            warn(f"The effect includes the bias against {listing(assumed)}, which is only assumed.")
        biases = self.allowed_biases()
        if biases is None:
            warn(NO_EFFECT)
        elif vague := list(self.table.index[self.table["status"] == NOT_IDENTIFIED]):
            warn(f"The effect rests on numbers that are not identified: {listing(vague)}.")
        functions = find_metrics(self.scenario, metrics)
        effect = fitted_effect(
            self.scenario,
            self._unknowns,
            self._vector,
            partial(self._drawn_vectors, resamples, progress),
            functions,
            biases=biases,
            policy=policy,
            steps=self.steps if steps is None else check_steps(steps, 0),
            generator=numpy_generator(random_seed),
            progress=progress,
        )
        return effect.assign(resampled=GIVEN_SAMPLE) if has_sample and resamples else effect

    def _sections(self) -> list[Section]:
        return list(sections_by_name(self).values())
