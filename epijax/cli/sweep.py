"""`epijax sweep`."""

import concurrent.futures
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

from epijax.cli import common
from epijax.cli.common import Fitted, load_fitted, option
from epijax.engine.replicates import Replicates
from epijax.errors import InputError, suggest
from epijax.io import output
from epijax.io.study import Study
from epijax.model.noise import Sampled
from epijax.model.setup import make_setup
from epijax.studies.sweeps.designs import METHODS, MOST_VALUES, Paired
from epijax.studies.sweeps.execution import check_memory, computed
from epijax.studies.sweeps.files import RESULT, Store, identity_of, summarise, sweep_sections
from epijax.studies.sweeps.job import make_job
from epijax.studies.sweeps.result import frame

DESIGNS = ("grid", "paired", *METHODS)
_CONNECT_SECONDS = 10


def sweep(
    study_files: Annotated[
        list[Path], typer.Argument(metavar="STUDY.toml...", help="One study file for each graph.")
    ],
    out: Annotated[Path, option("--out", "DIR", "The store. The same command resumes it.")],
    varied: Annotated[
        list[str] | None,
        option("--vary", "PATH=VALUES", "As 0.2,0.5 or LOW:HIGH:COUNT; if sampled, LOW:HIGH."),
    ] = None,
    design: Annotated[str, option("--design", "NAME", ", ".join(DESIGNS))] = "grid",
    samples: Annotated[int | None, option("--samples", "N", "Of a sampled design.")] = None,
    count: Annotated[int | None, option("--replicates", "N", "Repeat with fresh draws.")] = None,
    thresholds: Annotated[
        str | None, option("--draw-resistivity", "LOW:HIGH", "Uniform, in each replicate.")
    ] = None,
    noise: Annotated[
        float | None, option("--noise", "SCALE", "On the thresholds, in each replicate.")
    ] = None,
    seeds: Annotated[int | None, option("--draw-seeds", "K", "In each replicate.")] = None,
    metrics: Annotated[
        list[str] | None, option("--metric", "NAME", "By default adoption and cost. Repeatable.")
    ] = None,
    gradients: Annotated[
        list[str] | None, option("--wrt", "PATH", "Add derivatives in this. Repeatable.")
    ] = None,
    gradient_noise: Annotated[
        float | None,
        option("--wrt-noise", "SCALE", "Differentiate the mean under this noise. Default 0.02."),
    ] = None,
    runs: Annotated[
        int | None, option("--wrt-runs", "N", "The runs behind each derivative. Default 256.")
    ] = None,
    scheduler: Annotated[
        str | None, option("--scheduler", "ADDRESS", "Run on this Dask scheduler.")
    ] = None,
    shard: Annotated[
        str | None, option("--shard", "I/N", "Fill only share I of N, counted from 1.")
    ] = None,
    chunk_size: Annotated[int | None, option("--chunk-size", "N", "Scenarios at once.")] = None,
    fitted: Fitted = None,
    data: common.Data = None,
    assignments: common.Set = None,
    as_json: common.Json = False,
) -> None:
    """Run many scenarios, and save each part as it finishes."""
    with common.plain_messages():
        index, shards = _shard(shard)
        overrides = common.parse_overrides(assignments)
        # Earlier releases began such a sweep with the study file's steps, and not with the fit's.
        if fitted and (begun_with := Store.steps_in(out)):
            overrides.setdefault("steps", begun_with)
        studies, rule = _studies(study_files, data, overrides, fitted)
        first = next(iter(studies.values()))
        seed = first.settings["random_seed"]
        span = thresholds and parse_span("--draw-resistivity", thresholds)
        drawn: dict[str, Any] = {"resistivity": span, "noise": noise, "seeds": seeds}
        is_random = any(make_setup(study.scenario).is_random for study in studies.values())
        if not gradients and (runs, gradient_noise) != (None, None):
            raise InputError("--wrt-noise and --wrt-runs concern derivatives. Add --wrt.")
        # Derivatives come with means over their own runs, and so need no replicates.
        draws_rule = is_random and not (gradients and count is None)
        if (count is not None) != (
            draws_rule or any(value is not None for value in drawn.values())
        ):
            raise InputError(
                "--replicates goes with --draw-resistivity, --noise, --draw-seeds or --fitted, and "
                "with a study that leaves something to chance. Give both, or neither."
            )
        if not varied and count is None:
            raise InputError(
                "Nothing varies. Add --vary, as in bias.factor=0.2:1:9, or --replicates."
            )
        scenarios = {name: study.scenario for name, study in studies.items()}
        job = make_job(
            scenarios if len(studies) > 1 else first.scenario,
            parse_design(varied or [], design, samples, seed),
            policy=first.policy,
            rule=rule,
            steps=first.steps,
            metrics=metrics or ["adoption", "cost"],
            gradients=gradients or False,
            replicates=None if count is None else Replicates(count, **drawn, random_seed=seed),
            runs=runs,
            noise=gradient_noise,
            random_seed=seed if gradients and count is None else 0,
            chunk_size=chunk_size,
            is_for_workers=scheduler is not None,
        )
        check_memory(job, computes_here=scheduler is None, copies=2)  # one to be written
        options = {
            "vary": varied,
            "design": design,
            "samples": samples,
            "replicates": count,
            **drawn,
            "metrics": list(job.metrics),
            "wrt": gradients,
        }
        if job.averaging is not None:
            options |= {"wrt_noise": job.averaging.noise, "wrt_runs": job.averaging.runs}
        # The order of the graphs matters, and a single one's name does not.
        named = {
            f"{place} {name}" if len(studies) > 1 else "": study
            for place, (name, study) in enumerate(studies.items())
        }
        identity = identity_of(named, options, job)
        empty = frame(job)
        empty.attrs["study"] = json.dumps(identity)

        with _executor(scheduler) as executor:
            store = Store.open(out, identity, empty, job.parts())
            store.discard_damaged(store.parts[index - 1 :: shards])
            missing = store.missing()
            own = [part for part in missing if store.number(part) % shards == index - 1]
            if done := len(store.parts) - len(missing):
                common.remark(f"Resuming: {done:,} of {len(store.parts):,} parts are done.")
            for part, columns in computed(job, own, executor, common.shows_progress()):
                store.write(part, columns)

        result = None if store.missing() else store.finish()
        if result is not None:
            common.remark(f"Saved {RESULT} in {out}")
        summary = summarise(store, result)
        shown = output.as_json(summary, first) if as_json else sweep_sections(summary, result)
        common.show(first, study_files[0], shown)


def _shard(text: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", "1/1" if text is None else text)
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard {text} is not I/N with I from 1 to N. Write it as 3/8.")
    return int(match[1]), int(match[2])


def _studies(
    paths: list[Path], data: Path | None, overrides: dict[str, Any], fitted: Path | None
) -> tuple[dict[str, Study], Sampled | None]:
    """By their files' names, or by their whole paths if two have the same; and the fitted rule."""
    is_clear = len({path.stem for path in paths}) == len(paths)
    if len(set(paths)) < len(paths):
        raise InputError("A study file is given twice. Give each once.")
    if fitted and len(paths) > 1:
        raise InputError("--fitted belongs to one study's people. Give one study file.")
    studies = {}
    for path in paths:
        study, fit = load_fitted(path, data, overrides, fitted)
        studies[path.stem if is_clear else str(path)] = study
    first, *others = studies.values()
    for path, other in zip(paths[1:], others, strict=True):
        has_same_seed = other.settings["random_seed"] == first.settings["random_seed"]
        if not (other.steps == first.steps and has_same_seed and _same(other.policy, first.policy)):
            raise InputError(
                f"{path} differs from {paths[0]} in its steps, random_seed or policy, which all "
                "graphs share. Make them agree, or sweep each by itself."
            )
    return studies, None if fit is None else fit.rule


def _same(first: Any, other: Any) -> bool:
    structures = {jax.tree.structure(policy) for policy in (first, other)}
    return len(structures) == 1 and jax.tree.all(jax.tree.map(np.array_equal, first, other))


@contextmanager
def _executor(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask. Install epijax with its [dask] extra.") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach the scheduler: {error}. Check --scheduler.") from None
    with client:
        if not client.nthreads():
            typer.echo("The scheduler has no workers yet. Waiting for one.", err=True)
        try:
            yield client
        except (distributed.KilledWorker, concurrent.futures.CancelledError, ImportError) as error:
            raise InputError(
                f"The cluster failed: {error!r}. The finished parts are kept; run again to resume."
            ) from None


def parse_design(texts: Sequence[str], design: str, samples: int | None, random_seed: int) -> Any:
    """The `grid` argument of `sweep`, from each --vary."""
    if design not in DESIGNS:
        raise InputError(f"There is no design {design!r}. {suggest(design, DESIGNS)}")
    is_sampled = design in METHODS
    if is_sampled != (samples is not None):
        raise InputError(
            f"--samples goes with --design {' or '.join(METHODS)}. Give both, or neither."
        )
    rows: dict[str, Any] = {}
    for text in texts:
        path, _, values = text.rpartition("=")
        if not path or path in rows:
            raise InputError(f"--vary {text} needs a path of its own, as in bias.factor=0.2:1:9.")
        rows[path] = parse_span(f"--vary {path}", values) if is_sampled else _row(path, values)
    if samples is not None:
        return Paired.sample(rows, samples, method=design, random_seed=random_seed)
    return Paired(rows) if design == "paired" else rows


def parse_span(flag: str, text: str) -> tuple[float, float]:
    """LOW:HIGH."""
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        raise InputError(
            f"{flag} has {text!r}, which is not LOW:HIGH. Write it as 0.2:1."
        ) from None
    return low, high


def _row(path: str, text: str) -> np.ndarray:
    try:
        if ":" not in text:
            return np.array([float(number) for number in text.split(",")])
        low, high, count = text.split(":")
        if int(count) > MOST_VALUES:
            raise ValueError
        # Rounded, so that 0.3 can be selected as 0.3.
        return np.linspace(float(low), float(high), int(count)).round(12)
    except ValueError:
        raise InputError(
            f"--vary {path} has {text!r}. Give numbers, as in 0.2,0.5,1, or LOW:HIGH:COUNT "
            f"with a count of at most {MOST_VALUES:,}."
        ) from None
