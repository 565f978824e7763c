"""Sphinx settings. Build with: sphinx-build -W docs docs/_build"""

project = "ltt_sklearn"
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
exclude_patterns = ["_build"]
html_theme = "furo"
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "exclude-members": "set_fit_request, set_score_request"}
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
numpydoc_show_class_members = False
