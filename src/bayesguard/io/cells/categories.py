"""Unification of the spellings of a category."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Hashable, Iterable

import pandas as pd

from bayesguard.io.cells.number_formats import BOOLEAN_DIGITS

INVISIBLE_CHARACTERS = "\0\ufeff\u200b"


def unify_category_spellings(column: pd.Series, known_categories: Iterable[Hashable] = ()) -> pd.Series:
    """Return `column`, of object dtype, with one spelling for each category.

    Spellings of one category may differ in letter case, in a final period, or as 1, 1.0 and "1" do.

    Parameters
    ----------
    column : Series
        Categorical values.
    known_categories : iterable, default=()
        The preferred spellings. Any other category gets its most frequent spelling in `column`.
    """
    known_categories = [category for category in known_categories if not pd.isna(category)]
    known_strings = {category for category in known_categories if isinstance(category, str)}
    observed_values = column.value_counts().index.tolist()
    spellings = {}
    for category in known_categories:
        key = _normalise_category(category)
        # Spreadsheets drop the leading zeros of codes, and some formats store booleans as integers.
        key_without_zeros = re.sub(r"^0+(?=\d+$)", "", key)
        spellings[BOOLEAN_DIGITS.get(key, key_without_zeros)] = category
    spellings |= {_normalise_category(category): category for category in reversed(known_categories)}
    for value in observed_values:
        spellings.setdefault(_normalise_category(value), value)
    replacements = [
        value if value in known_strings else spellings[_normalise_category(value)]
        for value in observed_values
    ]
    # A Series preserves the type of each value, whereas a dict would convert integers beside NaN to floats.
    mapping = pd.Series(replacements, pd.Index(observed_values, dtype=object), dtype=object)
    return column.astype(object).map(mapping).astype(object)


def _normalise_category(category: Hashable) -> str:
    """Return the key that all spellings of `category` share."""
    text = unicodedata.normalize("NFKC", str(category)).strip().strip(INVISIBLE_CHARACTERS)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text.casefold().removesuffix("."))
