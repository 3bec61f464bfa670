"""`epijax sensitivity`."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from epijax.base.pytree import parts_of
from epijax.base.result import sections_of
from epijax.cli import common
from epijax.cli.common import Fitted, load_fitted, option
from epijax.cli.sweep import parse_span
from epijax.dynamics import Threshold
from epijax.errors import InputError
from epijax.model.noise import DEFAULT_NOISE
from epijax.model.parameters import dynamics_paths
from epijax.model.scenario import has_prejudice_model
from epijax.model.setup import Setup, make_setup
from epijax.report.plot import figure_of, png
from epijax.studies.sensitivity import attribution, derivatives, global_indices, tipping
from epijax.studies.sensitivity.files import summary_json, table_csv
from epijax.studies.sensitivity.methods import METHODS

_SPAN = "PATH=LOW:HIGH"
_SUMMARY = "sensitivity.json"


def sensitivity(
    study_file: common.StudyFile,
    metric: Annotated[
        str | None, option("--metric", "NAME", "By default cost, or adoption without a policy.")
    ] = None,
    wrt: Annotated[
        list[str] | None,
        option("--wrt", "PATH", "Differentiate in this. By default the model's main numbers."),
    ] = None,
    noise: Annotated[
        float | None, option("--noise", "SCALE", "On the thresholds. By default 0.05.")
    ] = None,
    method: Annotated[str, option("--method", "NAME", ", ".join(METHODS))] = "auto",
    runs: Annotated[int | None, option("--runs", "N", "The most runs per estimate.")] = None,
    by: Annotated[
        str | None,
        option("--attribute", "BY", "Split the effect of bias by group, intersection or speaker."),
    ] = None,
    spans: Annotated[
        list[str] | None, option("--range", _SPAN, "Vary this for global indices. Repeatable.")
    ] = None,
    morris: Annotated[bool, typer.Option("--morris", help="Use Morris, and not Sobol.")] = False,
    samples: Annotated[int | None, option("--samples", "N", "For global indices.")] = None,
    line: Annotated[str | None, option("--tipping", _SPAN, "Find tipping points here.")] = None,
    fitted: Fitted = None,
    data: common.Data = None,
    assignments: common.Set = None,
    out: common.Out = None,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Report how a result moves with the parameters, and whether that can be trusted.

    With --attribute, --range or --tipping, it takes derivatives only if you give --wrt.
    """
    with common.plain_messages():
        others = {"attribution": bool(by), "global": bool(spans), "tipping": bool(line)}
        asked = {"derivatives": bool(wrt) or not any(others.values())} | others
        kinds = [kind for kind, given in asked.items() if given]
        if "derivatives" not in kinds and (noise, method, runs) != (None, "auto", None):
            raise InputError("--noise, --method and --runs concern derivatives. Add --wrt.")
        if "global" not in kinds and (morris or samples is not None):
            raise InputError("--morris and --samples concern global indices. Add --range.")
        bounds, between = (
            _spans("--range", spans or []),
            _spans("--tipping", [line] if line else []),
        )
        names = [f"{kind}.{suffix}" for kind in kinds for suffix in ("csv", "png")]
        common.check_out(out, [_SUMMARY, *names], overwrite)

        study, fit = load_fitted(study_file, data, common.parse_overrides(assignments), fitted)
        rule = fit and fit.rule
        model = make_setup(study.scenario, rule=rule)
        noise = DEFAULT_NOISE if noise is None and model.is_exact else noise
        scenario, seed = study.scenario, study.settings["random_seed"]
        metric = metric or ("adoption" if study.policy is None else "cost")
        wrt = wrt or _default_paths(model)
        every_option: dict[str, dict[str, Any]] = {
            "derivatives": {"wrt": wrt, "noise": noise, "method": method, "runs": runs},
            "attribution": {"by": by},
            "global": {
                "ranges": bounds,
                "method": "morris" if morris else "sobol",
                "samples": samples,
            },
            "tipping": {
                "path": next(iter(between), ""),
                "between": next(iter(between.values()), ()),
            },
        }
        options = {
            kind: {"metric": metric, **every_option[kind]}
            | ({} if kind == "tipping" else {"random_seed": seed})
            for kind in kinds
        }
        shared: dict[str, Any] = {
            "policy": study.policy,
            "rule": rule,
            "steps": study.steps,
            "progress": common.shows_progress(),
        }
        found = {kind: _STUDIES[kind](scenario, **options[kind], **shared) for kind in kinds}

        summary = summary_json(study, options, found)
        if out is not None:
            files = {_SUMMARY: summary.encode()}
            for kind, result in found.items():
                files[f"{kind}.csv"] = table_csv(result).encode()
                files[f"{kind}.png"] = png(figure_of(result))
            common.save(out, files)
        sections = [section for result in found.values() for section in sections_of(result)]
        common.show(study, study_file, summary if as_json else sections)


_STUDIES: dict[str, Any] = {
    "derivatives": derivatives.sensitivity,
    "attribution": attribution.attribute,
    "global": global_indices.global_sensitivity,
    "tipping": tipping.tipping_points,
}


def _default_paths(model: Setup) -> list[str]:
    """The bias factor, each relation's weight, the numbers of the dynamics, and any thresholds."""
    paths = ["bias.factor"] if has_prejudice_model(model.scenario) else []
    paths += [f"weight[{relation}]" for relation in model.scenario.relations]
    paths += [str(path) for path in dynamics_paths(model)]
    return [*paths, "resistivity"] if parts_of(model.rule, Threshold) else paths


def _spans(flag: str, texts: Sequence[str]) -> dict[str, tuple[float, float]]:
    spans = {}
    for text in texts:
        path, _, ends = text.rpartition("=")
        if not path:
            raise InputError(f"{flag} {text} is not {_SPAN}. Write it as bias.factor=0.2:1.")
        if path in spans:
            raise InputError(f"{flag} names {path} twice. Give it one range.")
        spans[path] = parse_span(flag, ends)
    return spans
