"""`epijax audit effort`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from epijax.audits.effort_aware import audit, files
from epijax.audits.effort_aware.reading import PanelColumns, read_panel
from epijax.base.result import sections_of
from epijax.base.text import headcount
from epijax.cli import common
from epijax.cli.common import option
from epijax.errors import InputError
from epijax.report.plot import figure_of, png

_PLOT = "effort.png"


def effort(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="A long or a wide table.")],
    scores: Annotated[
        list[str], option("--score", "COLUMN", "A model's scores, in [0, 1]. Repeatable.")
    ],
    unit: Annotated[
        float, option("--unit", "X", "A large change per period, in the feature's units.")
    ],
    aggregate_unit: Annotated[
        float, option("--aggregate-unit", "X", "A large total over all periods.")
    ],
    groups: Annotated[
        list[str] | None, option("--group", "COLUMN", "The groups. Repeat it for intersections.")
    ] = None,
    inertia: Annotated[
        str | None, option("--inertia", "COLUMN", "Inertia in [0, 1]: a column, or one number.")
    ] = None,
    rates: Annotated[
        list[str] | None,
        option("--rate", "GROUP=RATE", "Or inertia as rate / largest rate. One for each group."),
    ] = None,
    y_true: Annotated[
        str | None, option("--y-true", "COLUMN", "The true labels, for accuracy and error rates.")
    ] = None,
    threshold: Annotated[float, option("--threshold", "X", "The least score that is a 1.")] = 0.5,
    id_column: Annotated[str | None, option("--id", "COLUMN", "Who each row is about.")] = None,
    period: Annotated[str | None, option("--period", "COLUMN", "Long table: the time.")] = None,
    waves: Annotated[
        list[str] | None, option("--waves", "A,B,C", "Long table: the periods to keep.")
    ] = None,
    feature: Annotated[
        str | None, option("--feature", "COLUMN", "Long table: what shows effort, such as income.")
    ] = None,
    history: Annotated[
        list[str] | None,
        option("--history", "A,B,C", "Wide table: the feature's columns, oldest first."),
    ] = None,
    people: Annotated[
        Path | None, option("--people", "TABLE", "Scores, groups or inertia by id, if kept apart.")
    ] = None,
    use_last: Annotated[
        bool,
        typer.Option(
            "--use-last", help="Long table: use the scores, groups and inertia of the last period."
        ),
    ] = False,
    drop_incomplete: Annotated[
        bool, typer.Option("--drop-incomplete", help="Leave out people with a gap, and list them.")
    ] = False,
    undesirable: Annotated[
        bool, typer.Option("--undesirable", help="Effort makes the feature fall, as with arrests.")
    ] = False,
    include_first: Annotated[
        bool, typer.Option("--include-first", help="Measure acceleration from the first period.")
    ] = False,
    alpha: Annotated[float, option("--alpha", "X", "The weight on effort.")] = audit.ALPHA,
    bins: Annotated[int, option("--bins", "N", "Equal bins of effort.")] = 10,
    min_count: Annotated[
        int, option("--min-count", "N", "The fewest with which a group counts in a bin.")
    ] = 10,
    individual_inertia: Annotated[
        str | None, option("--individual-inertia", "COLUMN", "Each person's own, as a check.")
    ] = None,
    no_checks: Annotated[
        bool, typer.Option("--no-checks", help="Vary no inertia or alpha, and give no intervals.")
    ] = False,
    permutations: Annotated[int, option("--permutations", "N", "Of inertia.")] = 200,
    bootstrap: Annotated[int, option("--bootstrap", "N", "Resamples of people.")] = 1000,
    sample_above: Annotated[
        int, option("--sample-above", "PEOPLE", "Above this, most checks sample pairs.")
    ] = 10_000,
    random_seed: Annotated[int, option("--random-seed", "N", "For all random draws.")] = 0,
    out: common.Out = None,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Ask whether people who made similar effort get similar scores, and rank the models.

    A long table has a row per person and period: give --id, --period and --feature. A wide table
    has a row per person: give --history.
    """
    with common.plain_messages():
        groups, columns = groups or [], _columns(history or [])
        _check_shape(id_column, period, feature, columns, people, use_last)
        if waves and columns:
            raise InputError("--waves is for a long table. Name only those columns in --history.")
        for flag, names in ("--score", scores), ("--group", groups), ("--history", columns):
            if len(set(names)) < len(names):
                raise InputError(f"{flag} names a column twice. Give each once.")
        source = _inertia(inertia, rates, groups)
        fractions = dict.fromkeys(scores, "--score")
        for flag, column in (
            ("--inertia", source.get("inertia")),
            ("--individual-inertia", individual_inertia),
            ("--y-true", y_true),
        ):
            if isinstance(column, str):
                fractions[column] = flag
        common.check_out(out, [*files.file_names(y_true is not None), _PLOT], overwrite)

        layout = PanelColumns(
            id_column,
            period,
            feature,
            columns,
            fractions,
            groups,
            people,
            use_last,
            drop_incomplete,
            _columns(waves or []),
        )
        panel = read_panel(table, layout)
        by_person = {**source, "individual_inertia": individual_inertia}
        if y_true is not None:
            by_person["y_true"] = y_true
        found = audit.effort(
            panel.history,
            panel.fractions[scores],
            panel.groups,
            **{
                name: panel.fractions[value] if isinstance(value, str) else value
                for name, value in by_person.items()
            },
            unit=unit,
            aggregate_unit=aggregate_unit,
            threshold=threshold,
            undesirable=undesirable,
            include_first=include_first,
            alpha=alpha,
            bins=bins,
            min_count=min_count,
            checks=not no_checks,
            permutations=permutations,
            bootstrap=bootstrap,
            sample_above=sample_above,
            random_seed=random_seed,
            progress=common.shows_progress(),
        )

        options = {"inertia": None, "rates": None, **by_person, "random_seed": random_seed}
        summary = files.summary_json(found, panel, table, layout, options)
        if out is not None:
            common.save(out, files.contents(found, panel, summary) | {_PLOT: png(figure_of(found))})
        if as_json:
            typer.echo(summary, nl=False)
        else:
            others = f" ({len(panel.left_out):,} more left out)" if panel.left_out else ""
            title = f"Effort-aware fairness of {headcount(len(found.people))} in {table.name}"
            common.show_sections(title + others, sections_of(found))


def _columns(history: Sequence[str]) -> list[str]:
    """One list is split at its commas. Given one by one, names may hold commas."""
    return [name.strip() for name in history[0].split(",")] if len(history) == 1 else [*history]


def _check_shape(
    id_column: str | None,
    period: str | None,
    feature: str | None,
    history: Sequence[str],
    people: Path | None,
    use_last: bool,
) -> None:
    is_long = id_column and period and feature and not history
    is_wide = history and not (period or feature or use_last)
    if not (is_long or is_wide):
        raise InputError(
            "Give --id, --period and --feature (and perhaps --use-last) for a table with a row per "
            "person and period, or else --history for one with a row per person."
        )
    if is_wide and len(history) < 3:
        raise InputError(
            f"--history names {len(history)} column(s). Give at least three, as in y1,y2,y3."
        )
    if people is not None and id_column is None:
        raise InputError("--people is matched by id. Add --id.")


def _inertia(inertia: str | None, rates: list[str] | None, groups: list[str]) -> dict[str, Any]:
    """The argument of `effort` that gives inertia. Text stands for a column."""
    if (inertia is None) == (not rates):
        raise InputError(
            "Give either --inertia COLUMN, or --rate GROUP=RATE for each group. There is no "
            "default; --inertia 1 treats everyone alike."
        )
    if inertia is None:
        if not groups:
            raise InputError("--rate gives inertia by group. Add --group.")
        return {"rates": common.named_numbers("--rate", rates, "Black=34")}
    try:
        return {"inertia": float(inertia)}
    except ValueError:
        return {"inertia": inertia}
