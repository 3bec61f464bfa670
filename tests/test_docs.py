"""The README's example, the site and the links. tests/docs has the guides and the notebooks."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from matplotlib import pyplot

import epijax as ej


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


def blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)


def execute(sources):
    names = {"__name__": "example"}
    exec("\n".join(sources), names)
    return names


def test_the_readme_example(root, capsys):
    names = execute(blocks(root / "README.md", "python"))
    printed, shown = (
        np.array(re.findall(r"-?\d+\.\d+", text), float)
        for text in (capsys.readouterr().out, *blocks(root / "README.md", "text"))
    )
    np.testing.assert_allclose(printed, shown, rtol=0.02)
    assert names["costs"][0] > names["costs"][1] > names["costs"][2]
    assert max(names["smooth"], names["unbiased"]) < 0


@pytest.mark.slow
def test_the_site_builds_strictly_and_needs_no_network(root, tmp_path):
    command = sys.executable, "-m", "sphinx", "-q", "-W", root / "docs", tmp_path / "site"
    environment = os.environ | {"PYTHONPATH": str(root), "MPLBACKEND": ""}
    subprocess.run(command, check=True, env=environment)
    # Sphinx writes pages of these names, over any of ours.
    assert not {"search", "genindex"} & {page.stem for page in root.glob("docs/*.md")}
    pages = {page.name: page.read_text(encoding="utf-8") for page in tmp_path.rglob("*.html")}
    assert not re.search(
        r'<(script|img|link)[^>]*(src|href)="(https?:)?//', "".join(pages.values())
    )
    assert "<mfrac>" in (tmp_path / "site/model.html").read_text(encoding="utf-8")
    notebooks = list(root.glob("notebooks/*.ipynb"))
    assert all(
        "<img" in (tmp_path / f"site/notebooks/{path.stem}.html").read_text("utf-8")
        for path in notebooks
    )
    assert pages["gallery.html"].count("data:image/png") == len(notebooks) >= 10
    assert sum(path.stat().st_size for path in notebooks) < 5e6


def test_the_reference_holds_every_public_name(root):
    text = "".join(page.read_text() for page in root.glob("docs/reference/*.rst"))
    modules = ej, ej.audits, ej.datasets, ej.dynamics, ej.metrics, ej.theory
    public = {
        f"{one.__name__}.{name}"
        for one in modules
        for name in one.__all__
        if callable(getattr(one, name))
    }
    assert set(re.findall(r":: ([\w.]+)", text)) == public - {"epijax.dynamics.Dynamics"}


def test_every_link_leads_somewhere(root):
    for page in [root / "README.md", *root.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8")):
            name, _, anchor = target.partition("#")
            linked = page.parent / (name or page.name)
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", one).replace(" ", "-").lower() for one in headings]
                assert anchor in slugs, f"{page.name}: {target}"
