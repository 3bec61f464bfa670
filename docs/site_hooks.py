"""What the site adds to Sphinx: notebooks, a gallery and MathML."""

import html
import json
import re
import shutil
from pathlib import Path

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.util.docutils import SphinxDirective

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


def copy_notebooks(app, _config):
    """Sphinx reads only below its own folder, so the links change too."""
    copies = Path(app.srcdir, "notebooks")
    shutil.rmtree(copies, ignore_errors=True)
    copies.mkdir()
    for notebook in NOTEBOOKS.glob("*.ipynb"):
        text = notebook.read_text(encoding="utf-8").replace(
            "](../docs/", "](../"
        )
        (copies / notebook.name).write_text(text, encoding="utf-8")


def link_to_copies(_app, _name, source):
    source[0] = source[0].replace("](../notebooks/", "](notebooks/")


class Gallery(SphinxDirective):
    """A card for each notebook: its thumbnail, title and first sentence."""

    has_content = True

    def run(self):
        cards = "".join(map(self._card, filter(None, self.content)))
        return [
            nodes.raw("", f'<div class="gallery">{cards}</div>', format="html")
        ]

    def _card(self, name):
        path = NOTEBOOKS / f"{name}.ipynb"
        self.env.note_dependency(path)
        cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
        title, opening = "".join(cells[0]["source"]).split("\n", 1)
        question = re.match(r".*?[.?](?=\s|$)", " ".join(opening.split()))[0]
        (cell,) = (
            cell
            for cell in cells
            if "thumbnail" in cell["metadata"].get("tags", ())
        )
        shown = [
            output["data"] for output in cell["outputs"] if "data" in output
        ]
        picture = next(
            data["image/png"] for data in shown if "image/png" in data
        )
        source = f"data:image/png;base64,{''.join(picture).strip()}"
        return (
            f'<a href="notebooks/{name}.html">'
            f'<img src="{source}" alt="">'
            f"<strong>{html.escape(title.lstrip('# '))}</strong>"
            f"<span>{html.escape(question.replace('`', ''))}</span></a>"
        )


def keep_equations(_app, _what, _name, _thing, _options, lines):
    """Set a docstring's indented equations as they are typed."""
    for index in reversed(range(2, len(lines))):
        is_indented = lines[index].startswith("    ") and not lines[index - 1]
        if is_indented and not lines[index - 2].startswith((" ", ":")):
            lines[index:index] = ["::", ""]


def _typeset(translator, node):
    block = isinstance(node, nodes.math_block)
    markup = tex2mathml(node.astext(), as_block=block)
    translator.body.append(
        f'<div class="math">{markup}</div>' if block else markup
    )
    raise nodes.SkipNode


def setup(app):
    app.connect("config-inited", copy_notebooks)
    app.connect("source-read", link_to_copies)
    app.connect("autodoc-process-docstring", keep_equations, priority=600)
    app.add_directive("gallery", Gallery)
    app.add_html_math_renderer("mathml", (_typeset, None), (_typeset, None))
