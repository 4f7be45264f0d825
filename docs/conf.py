"""Sphinx's settings. docs/architecture.md says how to build the site."""

import inspect
import sys
from pathlib import Path

from sphinx.application import Sphinx

import mvdask

sys.path.insert(0, str(Path(__file__).parent / "_ext"))

project = "mvdask"
release = mvdask.__version__
extensions = [
    "command_line",
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]

myst_heading_anchors = 3
# Quotes stay straight, since the docstrings put Python values in them.
smartquotes_action = "D"

nb_custom_formats = {".md": "pages.read"}
nb_execution_in_temp = True
nb_execution_timeout = 600
nb_execution_show_tb = True
nb_merge_streams = True
nb_render_image_options = {"alt": "The figure that the code above draws"}

default_role = "code"
autosummary_ignore_module_all = False
autosummary_imported_members = True
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"
napoleon_attr_annotations = False
napoleon_google_docstring = False
napoleon_use_param = False
napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]

html_theme = "furo"
html_title = f"mvdask {release}"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_show_copyright = False
html_copy_source = False


def is_internal(app: Sphinx, what: str, name: str, member: object, skip: bool, options: object) -> bool:
    """A class's page shows the methods that are for users: those of mvdask whose docstrings have sections."""
    if what != "class" or inspect.isclass(member):
        return skip
    is_own = inspect.isfunction(member) and member.__module__.startswith("mvdask")
    return skip or not is_own or "\n----" not in (inspect.getdoc(member) or "")


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", is_internal)
