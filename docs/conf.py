"""The site: `python -m sphinx -W docs build/site`.

It needs no network, to build or to read.
"""

import logging
import sys
from pathlib import Path

import epijax

sys.path.insert(0, str(Path(__file__).parent))
# The theme's code styles turn on every library's INFO messages.
logging.getLogger("jax").setLevel(logging.WARNING)

project, release = "epijax", epijax.__version__
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "site_hooks",
]
default_role = "code"
napoleon_use_ivar, napoleon_use_rtype = True, False
autodoc_typehints, autodoc_member_order = "none", "bysource"
myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 3
myst_fence_as_directive = ["math"]
# The notebooks are saved with their outputs, and the tests run them.
nb_execution_mode = "off"
html_theme, html_title, html_math_renderer = "furo", "epijax", "mathml"
html_static_path, html_css_files = ["static"], ["site.css"]
html_show_copyright = html_copy_source = False
