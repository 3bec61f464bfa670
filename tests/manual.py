"""The examples in the README, the manual's pages and the notebooks.

At a release, `python -m tests.manual` stores them in `samples/manual.json`. Give it the folder of
another checkout to store that one's.
"""

import json
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests/samples/manual.json"
_BLOCK = r"```(?P<language>\w*)\n(?P<block>.*?)```"
# A whole command in running text: it names a file, and not a placeholder, and has no ellipsis.
_INLINE = r"`(?P<inline>epijax \w+ [a-z]+\.[a-z]+[^`]*)(?<!\.\.\.)`"
_EXAMPLE = re.compile(f"{_BLOCK}|{_INLINE}", re.DOTALL)


def examples_in(page):
    """Each example's `kind` and `source`, in order.

    The kind is "python", "command" for an epijax command in a block, or "mention" for one in the
    text. A page that is not there has none.
    """
    if not page.exists():
        return []
    text = page.read_text(encoding="utf-8")
    pairs = _in_notebook(text) if page.suffix == ".ipynb" else _in_markdown(text)
    return [{"kind": kind, "source": source} for kind, source in pairs]


def _in_markdown(text):
    for match in _EXAMPLE.finditer(text):
        if match["inline"]:
            yield "mention", " ".join(match["inline"].split())
        elif match["language"] == "python":
            yield "python", match["block"]
        elif match["language"] == "sh":
            lines = match["block"].replace("\\\n", " ").splitlines()
            yield from (("command", line) for line in lines if line.startswith("epijax "))


def _in_notebook(text):
    for cell in json.loads(text)["cells"]:
        is_hidden = "remove-cell" in cell["metadata"].get("tags", ())
        if cell["cell_type"] == "code" and not is_hidden:
            yield "python", "".join(cell["source"])


def examples_by_page(root):
    pages = [root / "README.md", *root.glob("docs/*.md"), *root.glob("notebooks/*.ipynb")]
    examples = {page.relative_to(root).as_posix(): examples_in(page) for page in sorted(pages)}
    return {name: listed for name, listed in examples.items() if listed}


if __name__ == "__main__":
    checkout = Path(sys.argv[1]) if sys.argv[1:] else ROOT
    STORED.write_text(json.dumps(examples_by_page(checkout), indent=1) + "\n", encoding="utf-8")
