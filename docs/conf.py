"""Sphinx settings. Build with: sphinx-build -W docs docs/_build"""

project = "ltt_sklearn"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates"]
html_theme = "furo"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
numpydoc_show_class_members = False
