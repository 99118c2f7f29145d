"""Sphinx's settings. build.py generates the source tree and runs Sphinx."""

import fastk

project = "fastk"
release = fastk.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]

myst_heading_anchors = 4
default_role = "py:obj"  # `name` in a docstring is code, and a link if the name is documented
smartquotes_action = "D"  # dashes only: a quoted option value keeps its straight quotes

autosummary_generate = False
autodoc_default_options = {"members": True, "inherited-members": True}
autodoc_typehints = "none"  # the docstrings give the types, with shapes
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
strip_signature_backslash = True  # or `labels_` would be a reST link, and lose its underscore

html_theme = "furo"
html_title = f"fastk {release}"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
toc_object_entries_show_parents = "hide"


def skip_external_member(app, what, name, member, skip, options):
    """Omit inherited members of other libraries: their docstrings link to those libraries' docs."""
    module_name = getattr(getattr(member, "fget", member), "__module__", None) or ""
    return skip or not module_name.startswith("fastk")


def setup(app):
    app.connect("autodoc-skip-member", skip_external_member)
