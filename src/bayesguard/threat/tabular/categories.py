"""Detection of the categorical columns, and assignment of their codes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesguard.data.schema import Schema
from bayesguard.threat.norms import NORMS
from bayesguard.threat.spec import Change, Threat
from bayesguard.threat.tabular.relations import Relation
from bayesguard.threat.text.words import is_free_text
from bayesguard.utils.typing import Array, Rows

KnownCategories = Mapping[Any, list[Hashable]]  # by column name or index

NUMERIC_INFERRED_DTYPES = ("integer", "floating", "mixed-integer-float", "boolean", "empty")
NUMERIC_SETTINGS = ("kind", "bounds", "direction", "scale")  # of both `Threat` and `Change`
DEFAULT_CHANGE = Change()


@dataclass
class CategoryResolver:
    """Adds the categorical columns to a schema.

    Parameters
    ----------
    schema : Schema
        Schema of `X`, with its one-hot groups. `assign_codes` modifies it.
    threat : Threat
        The threat as the user stated it.
    changes : dict of int to Change
        The mutable columns.
    X : table
        The rows under attack. Their categories get codes, but the attacker cannot choose those.
    reference : table or None
        Clean rows, aligned with `schema`.
    """

    schema: Schema
    threat: Threat
    changes: dict[int, Change]
    X: Rows
    reference: Rows | None

    def assign_codes(self, known_categories: KnownCategories) -> dict[int, int]:
        """Give each category a code, the attacker's choices first.

        Parameters
        ----------
        known_categories : mapping
            The categories that the model knows, by column name or index.

        Returns
        -------
        dict of int to int
            The number of choices of each categorical column and one-hot group, by encoded column index.
        """
        schema = self.schema
        choice_counts = {members[0]: len(members) for members in schema.one_hot_groups.values()}
        is_grouped = np.isin(schema.encoded_indices, list(choice_counts))
        is_numeric = schema.map_dtypes(pd.api.types.is_numeric_dtype)
        model_categories = schema.key_by_column_index(known_categories)

        # An image has thousands of columns, so only those that might be categorical are examined.
        is_candidate = ~is_numeric | is_grouped | (self.threat.kind == "categorical")
        stated = [index for index, change in self.changes.items() if change.kind or change.values is not None]
        is_candidate[stated] = True
        is_candidate[list(model_categories)] = True
        is_candidate[list(schema.categories)] = False  # the text columns
        for index in np.flatnonzero(is_candidate).tolist():
            if is_grouped[index]:
                if self.changes.get(index, DEFAULT_CHANGE).values is not None:
                    raise ValueError(
                        f"The one-hot group {schema.display_names[index]!r} takes no values: "
                        "the attacker may choose any of its columns."
                    )
            elif self._is_categorical(index, is_numeric[index], model_categories.get(index)):
                choice_counts[index] = self._assign_column_codes(index, model_categories.get(index, []))
        return choice_counts

    def _is_categorical(self, index: int, is_numeric: bool, model_categories: list[Hashable] | None) -> bool:
        """Return whether a column is categorical, given whether its dtype is numeric."""
        change = self.changes.get(index, DEFAULT_CHANGE)
        has_model_codes = is_numeric and model_categories is not None and not self._is_stated_numeric(index)
        if has_model_codes or (change.kind or self.threat.kind) == "categorical" or change.values is not None:
            return True
        if is_numeric:
            return False
        has_model_strings = any(isinstance(value, str) for value in model_categories or [])
        if self.schema.dtypes[index] != "object" or has_model_strings:
            return True
        values = self.schema.get_column(self.X if self.reference is None else self.reference, index)
        return pd.api.types.infer_dtype(values) not in NUMERIC_INFERRED_DTYPES

    def _is_stated_numeric(self, index: int) -> bool:
        """Return whether the threat states anything about a column that applies only to numbers."""
        threat = self.threat
        change = self.changes.get(index, DEFAULT_CHANGE)
        has_setting = any(getattr(spec, name) for spec in (threat, change) for name in NUMERIC_SETTINGS)
        related_names = [name for text in threat.relations for name in Relation(text).column_names]
        is_related = index in [self.schema.get_column_index(name) for name in related_names]
        has_distance = not NORMS[threat.norm].counts_edits or bool(change.step or change.unit_cost)
        return has_setting or is_related or has_distance

    def _assign_column_codes(self, index: int, model_categories: list[Hashable]) -> int:
        """Record a column's categories in the schema, and return how many the attacker may choose from."""
        schema = self.schema
        name = schema.column_names[index]
        stated = self.changes.get(index, DEFAULT_CHANGE).values
        in_reference = (
            [] if self.reference is None else _list_distinct(schema.get_column(self.reference, index))
        )
        in_model = [value for value in model_categories if value is not None]
        choices = list(
            dict.fromkeys(stated or in_reference or in_model or schema.dtype_categories.get(index, []))
        )
        if index in self.changes and not choices:
            raise ValueError(
                f"The categories of column {name!r} are unknown: pass reference data, "
                "give Change(values=...) or Change(kind='text'), or freeze it."
            )
        if index in self.changes and not stated and is_free_text(choices):
            raise ValueError(
                f"Column {name!r} holds free text: freeze it, or give it Change(kind='text') "
                "under norm='edits' so that the attacker edits its words."
            )
        in_rows = _list_distinct(schema.get_column(self.X, index))
        if stated and len({isinstance(value, str) for value in [*choices, *in_rows[:1]]}) > 1:
            raise ValueError(f"The values {choices} are not of the same type as column {name!r}.")

        categories = list(dict.fromkeys([*choices, *in_reference, *in_rows]))
        schema.categories[index] = categories
        if index in schema.dtype_categories:
            schema.dtype_categories[index] = list(dict.fromkeys(schema.dtype_categories[index] + categories))
        elif schema.dtypes[index] == "object" and self._uses_none_for_missing(index, model_categories):
            schema.none_column_indices += (index,)
        return len(choices)

    def _uses_none_for_missing(self, index: int, model_categories: list[Hashable]) -> bool:
        """Return whether the first missing value, in the reference, then `X`, then the model, is None."""
        for table in (self.reference, self.X):
            if table is None:
                continue
            values = self.schema.get_column(table, index)
            missing_values = values[pd.isna(values)]
            if len(missing_values):
                return missing_values[0] is None
        return None in model_categories


def _list_distinct(values: Array) -> list[Hashable]:
    """Return the distinct values that are not missing, sorted as strings."""
    return sorted(pd.Series(values).dropna().drop_duplicates().tolist(), key=str)
