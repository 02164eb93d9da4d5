"""Detection of a table's text columns, and construction of a `MixedSpace`.

Whether a column holds text follows from the threat, the model and the reference data. It never depends on
the rows under attack, so that a row's result does not depend on the other rows.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesguard.data.schema import Schema
from bayesguard.threat.mixed.space import MixedSpace, create_text_space
from bayesguard.threat.norms import NORMS
from bayesguard.threat.spec import Change, Threat
from bayesguard.threat.tabular.categories import DEFAULT_CHANGE, KnownCategories
from bayesguard.threat.tabular.resolve import resolve_changes
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.threat.text.words import FREE_TEXT_SAMPLE_SIZE, UNSPACED_PATTERN, is_free_text
from bayesguard.utils.typing import Array, Rows


def is_text_column(values: Array, *, is_lenient: bool) -> bool:
    """Return whether a column holds free text rather than categories or identifiers.

    Parameters
    ----------
    values : ndarray of shape (row_count,)
        The cells, which may be missing.
    is_lenient : bool
        Whether a short column counts too, if most of its values are distinct and have several words.
    """
    present = values[~pd.isna(values)]
    if pd.api.types.infer_dtype(present) != "string":
        return False
    distinct_values = list(dict.fromkeys(present))
    if is_free_text(distinct_values):
        return True
    if not is_lenient or len(distinct_values) <= len(present) / 2:
        return False
    has_words = [
        " " in value or bool(UNSPACED_PATTERN.search(value)) for value in present[:FREE_TEXT_SAMPLE_SIZE]
    ]
    return bool(np.mean(has_words) > 0.5)


def find_text_columns(
    threat: Threat,
    schema: Schema,
    reference: Rows | None,
    known_categories: KnownCategories,
    model_columns: Collection[Hashable],
) -> tuple[int, ...]:
    """Return the indices of the text columns, or an empty tuple if the threat is one on an ordinary table.

    Parameters
    ----------
    threat : Threat
        The threat as the user stated it.
    schema : Schema
        The result of `create_schema`.
    reference : table or None
        Clean rows, aligned with `schema`.
    known_categories : mapping
        The categories that the model knows, by column name or index.
    model_columns : collection of column names or indices
        The columns that the model reads as text.
    """
    changes = resolve_changes(threat, schema)
    text_indices = {index for index, change in changes.items() if change.kind == "text"}
    has_text_edits = threat.text_edits is not None
    if not NORMS[threat.norm].counts_edits:
        if text_indices or has_text_edits:
            raise ValueError(f"Text edits need norm='edits', not norm={threat.norm!r}.")
        return ()

    is_candidate = ~schema.map_dtypes(pd.api.types.is_numeric_dtype)
    is_candidate[list(schema.key_by_column_index(known_categories))] = False
    model_indices = schema.key_by_column_index(dict.fromkeys(model_columns))
    is_candidate[list(model_indices)] = True
    for index in np.flatnonzero(is_candidate).tolist():
        change = changes.get(index, DEFAULT_CHANGE)
        if change.kind or change.values is not None:
            continue
        if index in model_indices or (
            reference is not None
            and is_text_column(schema.get_column(reference, index), is_lenient=has_text_edits)
        ):
            text_indices.add(index)
    if has_text_edits and not text_indices:
        raise ValueError(
            "The threat has text_edits, but no column is known to hold text: "
            "give the column Change(kind='text'), or pass reference data."
        )
    return tuple(sorted(text_indices)) if has_text_edits or text_indices & changes.keys() else ()


def create_mixed_space(table: TabularSpace, text_indices: tuple[int, ...]) -> MixedSpace:
    """Return the space of `table`, which `resolve_table` has resolved with these `text_indices`, and its texts."""
    threat = table.threat
    text_spaces = {}
    for index, change in sorted(resolve_changes(threat, table.schema).items()):
        if index not in text_indices:
            continue
        if replace(change, kind=None, direction=None) != Change():
            raise ValueError(
                f"Column {table.schema.column_names[index]!r} holds text, so it takes a direction only, "
                f"not {change!r}; text_edits sets the costs."
            )
        text_spaces[index] = create_text_space(threat, change.direction)
    return MixedSpace(threat, table, text_spaces, text_indices)
