"""The stages of the search over text edits, which `solvers/text_search.py` runs."""
