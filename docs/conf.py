"""Sphinx settings. Build with: sphinx-build -W docs docs/_build"""

project = "ltt_sklearn"
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
exclude_patterns = ["_*"]
html_theme = "furo"
myst_heading_anchors = 3
autodoc_default_options = {"members": True}
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
numpydoc_show_class_members = False
