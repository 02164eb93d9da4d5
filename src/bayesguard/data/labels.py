"""Labels as class indices, and the predictions that count as a successful evasion."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from bayesguard.data.rows import convert_to_array, count_rows
from bayesguard.utils.typing import Array, BoolArray, IndexArray, Labels, Rows

MAX_LISTED_CLASSES = 20  # in an error message


def validate_labels(y: Labels | None, X: Rows) -> Array:
    """Return `y` as a one-dimensional array, after checking that each row of `X` has a label."""
    labels = convert_to_array(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    row_count = count_rows(X)
    if labels.shape != (row_count,):
        raise ValueError(f"y must hold one label for each of the {row_count} rows, not shape {labels.shape}.")
    missing_mask = pd.isna(labels)
    if missing_mask.any():
        raise ValueError(f"The label of row {missing_mask.argmax()} is missing.")
    return labels


def encode_labels(labels: Labels, classes: Array, description: str = "The label") -> IndexArray:
    """Return the index of each label in `classes`.

    Parameters
    ----------
    labels : array-like of shape (label_count,)
        Labels to look up. Python values keep their types, so 1 does not match "1".
    classes : ndarray of shape (class_count,)
        The model's classes, in any order.
    description : str, default="The label"
        Subject of the error message for an unknown label.
    """
    values = labels if isinstance(labels, np.ndarray) else np.asarray(labels, dtype=object)
    class_labels = classes.tolist()
    class_indices = np.full(len(values), -1)
    for class_index, label in enumerate(class_labels):
        class_indices[values == label] = class_index
    if (class_indices < 0).any():
        unknown_label = values[class_indices < 0].tolist()[0]
        raise ValueError(
            f"{description} {unknown_label!r} is not among the classes {class_labels[:MAX_LISTED_CLASSES]}."
        )
    return class_indices


def build_success_matrix(malicious: Sequence[Hashable] | None, classes: Array) -> BoolArray:
    """Return which predictions are a successful evasion.

    Parameters
    ----------
    malicious : sequence of labels or None
        `Threat.malicious`. With None, every misclassification is a success.
    classes : ndarray of shape (class_count,)
        The model's classes.

    Returns
    -------
    ndarray of shape (class_count, class_count)
        Indexed by true class, then by predicted class.
    """
    if len(classes) < 2:
        raise ValueError(f"There is only one class, {classes.tolist()}; a classifier needs at least two.")
    if malicious is None:
        return ~np.eye(len(classes), dtype=bool)
    malicious_indices = encode_labels(malicious, classes, "The malicious label")
    malicious_mask = np.isin(np.arange(len(classes)), malicious_indices)
    if malicious_mask.all():
        raise ValueError(
            f"malicious={list(malicious)!r} lists every class; omit it to let every class attack."
        )
    return malicious_mask[:, None] & ~malicious_mask


def get_malicious_mask(success_matrix: BoolArray) -> BoolArray:
    """Return, for each true class, whether any prediction is a successful evasion."""
    return np.asarray(success_matrix.any(axis=1))
