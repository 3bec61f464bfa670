"""The `epijax` command."""

import gc
import io
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import jax
import typer

from epijax._version import __version__
from epijax.cli.audit_disparities import disparities
from epijax.cli.audit_effort import effort
from epijax.cli.calibrate import calibrate
from epijax.cli.compare import compare
from epijax.cli.describe import describe
from epijax.cli.init import init
from epijax.cli.plan import plan
from epijax.cli.power import power
from epijax.cli.report import report
from epijax.cli.run import demo, run
from epijax.cli.sensitivity import sensitivity
from epijax.cli.sweep import sweep
from epijax.cli.tune import tune

_INTERRUPTED = 130  # the exit status after Ctrl-C

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None)
app.command()(init)
app.command()(run)
app.command()(report)
app.command()(demo)
app.command()(sensitivity)
app.command()(sweep)
app.command()(plan)
app.command()(compare)
app.command()(tune)
app.command()(describe)
app.command()(calibrate)
app.command()(power)

audit = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
audit.command()(effort)
audit.command()(disparities)
app.add_typer(audit, name="audit", help="Audit scores or decisions in a table for fairness.")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"epijax {__version__}")
        raise typer.Exit


@app.callback()
def _common_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """How innovations spread when some people are believed less than they deserve."""


def main() -> None:
    """Run the command, as the only user of this process."""
    # XLA heeds the process's affinity and NPROC, but SLURM may have set neither.
    if os.environ.get("SLURM_CPUS_PER_TASK", "").isdigit():
        os.environ.setdefault("NPROC", os.environ["SLURM_CPUS_PER_TASK"])
    # Before 0.11, XLA logs false errors about SIGILL at every hit in the cache.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and jax.__version_info__ >= (0, 11):
        with suppress(OSError, RuntimeError):  # without a home to write to, compile each time
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "epijax")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    gc.set_threshold(100_000, 50, 100)  # tracing makes many objects, which would be scanned often
    gc.freeze()  # and the modules would be scanned again at the exit
    if sys.argv[1:2] == ["demo"]:  # whose people are too few to repay the compiler's optimiser
        jax.config.update("jax_disable_most_optimizations", True)
        if jax.__version_info__ < (0, 11):  # XLA aborts at a flag that it does not know
            os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
    for stream in sys.stdout, sys.stderr:  # on Windows, redirected output has a small code page
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="epijax")
    except SystemExit as ending:
        if ending.code == _INTERRUPTED:  # or the exit would wait for compiled programs to end
            sys.stdout.flush()
            os._exit(_INTERRUPTED)
        raise
