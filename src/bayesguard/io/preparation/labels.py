"""Parsing of a label column, and matching of user-specified labels with classes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from bayesguard.io.cells.categories import unify_category_spellings
from bayesguard.io.cells.number_formats import BOOLEAN_DIGITS
from bayesguard.utils.typing import Array

MAX_CLASS_COUNT = 100


def parse_labels(column: pd.Series, *, allow_single_class: bool = False) -> Array:
    """Return the labels in `column` as integers, or as strings with one spelling for each class.

    Parameters
    ----------
    column : Series
        A column from `read_table`.
    allow_single_class : bool, default=False
        Whether all rows may have the same label.

    Raises
    ------
    ValueError
        If a label is missing or fractional, or if there are too few or too many classes.
    """
    if column.isna().any():
        raise ValueError(f"Data row {column.isna().idxmax() + 1} has no label in column {column.name!r}.")
    y = unify_category_spellings(column).to_numpy(str) if column.dtype == object else column.to_numpy()
    if y.dtype.kind == "f" and not (y % 1).any():
        y = y.astype(int)
    classes = np.unique(y)
    if len(classes) < 2 and not allow_single_class:
        raise ValueError(
            f"Column {column.name!r} has only one class, {classes.tolist()[0]!r}; two are required."
        )
    if len(classes) > MAX_CLASS_COUNT or y.dtype.kind == "f":
        raise ValueError(
            f"Column {column.name!r} has {len(classes):,} distinct values, so it does not contain class labels."
        )
    return y


def find_class(label: Hashable, classes: Sequence[Hashable]) -> Hashable:
    """Return the class that `label` denotes. Letter case is ignored, and 1, "1", "1.0" and "true" are equal.

    Raises
    ------
    ValueError
        If `label` matches none of `classes`.
    """
    key = _normalise_label(label)
    for candidate in classes:
        if _normalise_label(candidate) == key:
            return candidate
    raise ValueError(f"The label {label!r} is not among the classes {list(classes)[:20]}.")


def match_labels(y: Array, classes: Sequence[Hashable]) -> Array:
    """Return `y` with each label replaced by the result of `find_class`."""
    distinct_labels, label_indices = np.unique(y, return_inverse=True)
    return np.array([find_class(label, classes) for label in distinct_labels.tolist()])[label_indices]


def _normalise_label(label: Hashable) -> float | str:
    text = str(label).strip().casefold()
    try:
        return float(BOOLEAN_DIGITS.get(text, text))
    except ValueError:
        return text.removesuffix(".")
