"""Run a page's examples, and write what they print and draw into the page.

    python docs/outputs.py docs/sweeps.md

What a Python block prints replaces the `text` block just below it. The figures
that the examples draw are saved as `docs/figures/PAGE-1.png` and so on.
"""

import contextlib
import io
import itertools
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib

matplotlib.use("agg")
from matplotlib import pyplot

FIGURES = Path(__file__).resolve().parent / "figures"
EXAMPLE = re.compile(
    r"(?P<block>```(?P<language>python|sh)\n(?P<source>.*?)```\n)"
    r"(\n```text\n.*?```\n)?",
    re.DOTALL,
)


def refresh(page: Path) -> None:
    names = {"__name__": "example"}
    numbers = itertools.count(1)

    def with_output(example: re.Match[str]) -> str:
        if example["language"] == "sh":
            # Only the tutorial writes the files that its commands read.
            if page.stem == "tutorial":
                subprocess.run(example["source"], shell=True, check=True)
            return example[0]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(example["source"], names)
        for figure in map(pyplot.figure, pyplot.get_fignums()):
            name = f"{page.stem}-{next(numbers)}.png"
            figure.savefig(FIGURES / name, dpi=110)
        pyplot.close("all")
        lines = [line.rstrip() for line in printed.getvalue().splitlines()]
        if not lines:
            return example[0]
        return "\n".join([example["block"], "```text", *lines, "```\n"])

    text = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        text = EXAMPLE.sub(with_output, text)
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        refresh(Path(argument).resolve())
