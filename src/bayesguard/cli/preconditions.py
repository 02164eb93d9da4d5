"""Checks that `audit` cannot pass a limit merely because its inputs disable the attack."""

from __future__ import annotations

import numpy as np

from bayesguard.data.rows import count_rows, take_rows
from bayesguard.io.preparation.labels import match_labels
from bayesguard.models.categories import get_known_categories, get_text_columns
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.base import EncodedRows, ThreatSpace
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.resolve import resolve_threat
from bayesguard.threat.spec import Change, Threat
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.indices import select_spaced_indices
from bayesguard.utils.typing import Array, Rows

# Of the audited rows. The range of a representative reference of n rows excludes a fraction of about 2 / n.
MAX_OUT_OF_RANGE_FRACTION = 0.1
MIN_OUT_OF_RANGE_COUNT = 5
SAMPLE_ROW_COUNT = 5_000


def check_attack_preconditions(
    target_model: TargetModel, threat: Threat, X: Rows, reference: Rows | None, reference_labels: Array
) -> None:
    """Raise `ValueError` if the threat allows no edit, or if the reference rows are unrepresentative.

    Parameters
    ----------
    target_model : TargetModel
        The audited model.
    threat : Threat
        The threat, with its labels spelled as the model's classes.
    X : table or texts
        The audited rows.
    reference : table, texts or None
        The rows of --reference.
    reference_labels : ndarray
        Their labels, as spelled in the file. Unused if `reference` is None.
    """
    space = resolve_threat(
        threat,
        X,
        reference,
        known_categories=get_known_categories(target_model),
        text_columns=get_text_columns(target_model),
    )
    table = space.table if isinstance(space, MixedSpace) else space
    if reference is not None and isinstance(table, TabularSpace):
        classes = target_model.classes.tolist()
        if threat.malicious and set(match_labels(reference_labels, classes).tolist()) <= set(
            threat.malicious
        ):
            raise ValueError(
                "--reference has only malicious rows, so its ranges omit the benign values that the attacker "
                "would use."
            )
        _check_reference_ranges(table, X)
    _check_edit_exists(space, X)


def _check_edit_exists(space: ThreatSpace, X: Rows) -> None:
    """Raise `ValueError` if `space` allows no edit of `X`, unless the budget is 0."""
    if space.budget and not space.has_feasible_edit(_encode_sample(space, X)):
        raise ValueError(
            f"The threat allows no edit at budget {space.budget:g}, so no limit under attack would be tested: "
            "check the budget, the mutable columns and their ranges, or pass --budget 0 to audit without attack."
        )


def _check_reference_ranges(space: TabularSpace, X: Rows) -> None:
    """Raise `ValueError` if many rows of `X` are outside a range that was derived from the reference rows."""
    threat = space.threat
    matrix = _encode_sample(space, X)
    changes = {space.schema.get_column_index(column): change for column, change in threat.changes.items()}
    for j in np.flatnonzero(space.is_mutable & ~space.is_categorical).tolist():
        stated_min, stated_max = changes.get(j, Change()).bounds or threat.bounds or (None, None)
        is_below = (matrix[:, j] < space.min_value[j]) & (stated_min is None)
        is_above = (matrix[:, j] > space.max_value[j]) & (stated_max is None)
        outside_count = int((is_below | is_above).sum())
        if outside_count >= max(MIN_OUT_OF_RANGE_COUNT, MAX_OUT_OF_RANGE_FRACTION * len(matrix)):
            raise ValueError(
                f"--reference is too narrow for a limit: in column {space.schema.display_names[j]!r}, "
                f"{outside_count / len(matrix):.0%} of the audited rows are outside its range, "
                f"{space.min_value[j]:g} to {space.max_value[j]:g}. Pass the training data, or state bounds "
                "in the threat."
            )


def _encode_sample(space: ThreatSpace, X: Rows) -> EncodedRows:
    row_indices = select_spaced_indices(count_rows(X), SAMPLE_ROW_COUNT, space.column_count)
    return space.encode_rows(take_rows(X, row_indices))
