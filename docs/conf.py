"""Sphinx configuration. `make docs` builds the site."""

project = "bayesguard"
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
html_theme = "furo"
html_title = project
html_show_copyright = False

default_role = "code"  # single backticks mean the same in docstrings as in Markdown
myst_heading_anchors = 4  # the same anchors as on a Git host

autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the Parameters sections state the types
# Methods from the project's base classes are listed; those from scikit-learn's are not.
autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseEstimator, ClassifierMixin, _MetadataRequester, object",
    "exclude-members": ",".join(f"set_{method}_request" for method in ("fit", "predict", "score")),
}
numpydoc_show_class_members = False
