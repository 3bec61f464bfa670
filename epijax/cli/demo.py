"""`epijax demo`."""

from epijax.cli import common
from epijax.cli.overview import FILES, show_overview
from epijax.datasets import electric_cars
from epijax.io.settings import RunSettings, validate
from epijax.io.study import Study
from epijax.model.paths import set_parameters
from epijax.model.people import REST
from epijax.model.policies import LQR
from epijax.studies.tuning.tune import tune

_TITLE = "Who buys an electric car? (synthetic people)"
_NOTE = "The seeds are drawn from people in two or more groups, which makes bias costly."


def demo(
    assignments: common.Set = None,
    out: common.Out = None,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Run a study of synthetic people, and tune its policy for fairness. Needs no file."""
    with common.plain_messages():
        common.check_out(out, FILES, overwrite)
        given = common.parse_overrides(assignments)
        keys = {key: given.pop(key) for key in list(given) if key in RunSettings.model_fields}
        settings = validate(RunSettings, {"title": _TITLE, "parameters": given} | keys, "--set")
        scenario, policy, _ = set_parameters(
            electric_cars(random_seed=settings.random_seed), settings.parameters, policy=LQR()
        )
        tuned = tune(
            scenario,
            [f"policy.input_weight[{group}]" for group in (*scenario.groups, REST)],
            policy=policy,
            objective="fair",
            steps=settings.steps,
            progress=common.shows_progress(),
        )
        study = Study(scenario, policy, settings.steps, settings.model_dump())
        show_overview(study, [str(settings.title), _NOTE], out=out, as_json=as_json, tuned=tuned)
