"""The `epijax` command."""

from typing import Annotated

import typer

from epijax._version import __version__
from epijax.cli.demo import demo
from epijax.cli.plan import plan
from epijax.cli.run import run
from epijax.cli.sensitivity import sensitivity
from epijax.cli.sweep import sweep
from epijax.cli.tune import tune

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None)
app.command()(run)
app.command()(demo)
app.command()(sensitivity)
app.command()(sweep)
app.command()(plan)
app.command()(tune)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"epijax {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """How innovations spread when some people are believed less than they deserve."""
