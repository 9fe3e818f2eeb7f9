"""Sphinx's settings. The source directory is the repository, so its links work on the site too."""

import inspect
import re
from importlib.metadata import version as get_version
from pathlib import Path

from sphinx.ext import napoleon
from sphinx.util.inspect import stringify_signature

from mumimo_agents.neural import Network

project = "mumimo"
release = get_version("mumimo")
root_doc = "README"
include_patterns = ["*.md", "docs/*.md", "docs/guides/**", "docs/reference/**", "docs/results/*.md"]
exclude_patterns = [".*", "runs", "build"]
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.viewcode",
    "sphinxcontrib.katex",
]

myst_heading_anchors = 3
myst_fence_as_directive = ["math"]
# Browsers draw MathML themselves, so the site needs no stylesheet or font from the network.
katex_options = 'output: "mathml"'
katex_css_path = "site.css"

templates_path = [str(Path(__file__).with_name("_templates"))]
default_role = "code"
add_module_names = False
toc_object_entries_show_parents = "hide"
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # The docstrings give shapes and units, which say more than `Array`.

html_theme = "furo"
html_title = f"mumimo {release}"
html_static_path = ["_static"]
html_show_copyright = False


def append_navigation(app, page_name, source):
    """Make the sidebar from the README's table of pages, so that pages are listed once."""
    if page_name == root_doc:
        for caption, links in re.findall(r"\| (\w+) \| (\[.*)", source[0].split("## Manual")[1]):
            entries = [
                f"{title} <{path}>" for title, path in re.findall(r"\[(.*?)]\((.*?)\)", links)
            ]
            toctree = ["```{toctree}", ":hidden:", f":caption: {caption}", *entries, "```"]
            source[0] += "\n" + "\n".join(toctree) + "\n"


def convert_sections(app, kind, name, value, options, lines):
    """Format `Args:` sections. On a field's comment, napoleon would take any colon for a type."""
    if kind in ("class", "function", "method"):
        lines[:] = napoleon.GoogleDocstring(lines, napoleon.Config(napoleon_use_ivar=True)).lines()


def get_network_signature(app, kind, name, value, options, signature, return_annotation):
    """Return a network's keywords with their defaults, which its metaclass hides."""
    if kind == "class" and issubclass(value, Network):
        constructor = inspect.signature(value.__init__.__get__(value))
        return stringify_signature(constructor, show_annotation=False), None
    return None


def setup(app):
    """Sphinx calls this."""
    app.connect("source-read", append_navigation)
    app.connect("autodoc-process-docstring", convert_sections)
    app.connect("autodoc-process-signature", get_network_signature)
