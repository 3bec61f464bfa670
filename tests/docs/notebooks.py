"""Run a notebook's cells in this process, which is quicker than starting a kernel."""

from tests import manual
from tests.test_docs import execute

FOLDER = manual.ROOT / "notebooks"


def run_notebook(name):
    """The variables that it leaves."""
    cells = manual.examples_in(FOLDER / f"{name}.ipynb")
    assert cells, f"there is no notebook {name}"
    return execute(cell["source"] for cell in cells)
