"""`MixedSpace`: a threat resolved against a table that has text columns."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesguard.data.containers.base import EditArray
from bayesguard.data.containers.text import TextArray
from bayesguard.data.schema import Schema
from bayesguard.threat.base import ColumnDescription, ThreatSpace, compute_common_divisor
from bayesguard.threat.spec import Direction, Threat
from bayesguard.threat.tabular.space import EDIT_DTYPE, TabularSpace
from bayesguard.threat.text.space import TextSpace
from bayesguard.threat.text.words import MAX_TEXT_LENGTH
from bayesguard.utils.typing import FloatArray, IndexArray, Rows

MixedRows = NDArray[np.object_]  # of shape (row_count, column_count)

MIXED_EDIT_DTYPE = [("row", int), ("column", int), ("value", object)]


@dataclass
class MixedSpace(ThreatSpace):
    """The edits of text columns and the changes of the other columns, whose costs add under one budget.

    Encoded rows are an object matrix. A text cell holds a string or the user's marker of a missing value, and
    any other cell holds its float in `table`. A missing text is edited like the empty text, and the attacker
    cannot make a text missing.

    Parameters
    ----------
    threat : Threat
        The threat as the user stated it.
    table : TabularSpace
        The space of all columns, in which each text column is frozen and encoded as NaN.
    text_spaces : dict of int to TextSpace
        The space of each mutable text column, by column index. Each has the whole budget.
    text_indices : tuple of int
        The indices of all text columns, mutable or frozen.
    """

    table: TabularSpace
    text_spaces: dict[int, TextSpace]
    text_indices: tuple[int, ...]

    @property
    def schema(self) -> Schema:
        """The schema of `table`."""
        return self.table.schema

    @property
    def cost_limit(self) -> float:
        return self.table.cost_limit

    @cached_property
    def cost_quantum(self) -> float:
        quanta = [space.cost_quantum for space in self.text_spaces.values()]
        if self.table.is_mutable.any():
            quanta.append(self.table.cost_quantum)
        return compute_common_divisor(np.array(quanta)) if all(quanta) else 0.0

    @property
    def column_count(self) -> int:
        return self.table.column_count

    @property
    def is_dense_table(self) -> bool:
        return False

    @cached_property
    def other_indices(self) -> IndexArray:
        """The indices of the columns that do not hold text."""
        return np.setdiff1d(np.arange(self.column_count), self.text_indices)

    @property
    def editable_text_indices(self) -> list[int]:
        """The indices of the text columns in which the budget allows an edit."""
        return [index for index, space in self.text_spaces.items() if space.affordable_operators]

    def get_matrix(self, encoded: MixedRows) -> FloatArray:
        """Return encoded rows as rows of `table`."""
        matrix = np.full(encoded.shape, np.nan)
        matrix[:, self.other_indices] = encoded[:, self.other_indices]
        return matrix

    @staticmethod
    def get_texts(encoded: MixedRows, column_index: int) -> TextArray:
        """Return one text column of encoded rows, with the empty string for a missing text."""
        return np.where(pd.isna(encoded[:, column_index]), "", encoded[:, column_index])

    def combine_rows(
        self,
        encoded: MixedRows,
        matrix: FloatArray | None = None,
        texts: Mapping[int, TextArray] | None = None,
    ) -> MixedRows:
        """Return a copy of encoded rows with some parts replaced.

        Parameters
        ----------
        encoded : ndarray of shape (row_count, column_count)
            Encoded rows.
        matrix : ndarray of shape (row_count, column_count), default=None
            Replaces the columns that do not hold text.
        texts : mapping of int to ndarray, default=None
            Replaces text columns, by column index. The empty string leaves a missing text missing.
        """
        combined = encoded.copy()
        if matrix is not None:
            combined[:, self.other_indices] = matrix[:, self.other_indices]
        for index, column in (texts or {}).items():
            is_replaced = (column != "") | ~pd.isna(encoded[:, index])
            combined[is_replaced, index] = column[is_replaced]
        return combined

    def clear_texts(self, encoded: MixedRows) -> MixedRows:
        """Return a copy of encoded rows in which every text is empty."""
        cleared = encoded.copy()
        cleared[:, self.text_indices] = ""
        return cleared

    def freeze_texts(self, encoded: MixedRows) -> tuple[TabularSpace, FloatArray]:
        """Return a space in which the texts of `encoded` are frozen categories, and the rows in that space."""
        matrix = self.get_matrix(encoded)
        categories = dict(self.schema.categories)
        for index in self.text_indices:
            categories[index], matrix[:, index] = _assign_codes(encoded[:, index])
        return replace(self.table, schema=replace(self.schema, categories=categories)), matrix

    def align_rows(self, X: Rows) -> Rows:
        return self.table.align_rows(X)

    def encode_rows(self, X: Rows) -> MixedRows:
        X = self.align_rows(X)
        encoded = self.table.encode_rows(X).astype(object)
        for index in self.text_indices:
            encoded[:, index] = self._read_text_column(X, index)
        return encoded

    def decode_rows(self, encoded: MixedRows) -> Rows:
        table, matrix = self.freeze_texts(encoded)
        return table.decode_rows(matrix)

    def compute_cost(self, X: MixedRows, X_adv: MixedRows) -> FloatArray:
        costs = self.table.compute_cost(self.get_matrix(X), self.get_matrix(X_adv))
        for index in self.text_indices:
            rows = self._find_edited_rows(X, X_adv, index)
            space = self.text_spaces.get(index) or create_text_space(self.threat)
            costs[rows] += space.compute_cost(
                self.get_texts(X[rows], index), self.get_texts(X_adv[rows], index)
            )
        return costs

    def compute_feasible_cost(self, X: MixedRows, X_adv: MixedRows) -> FloatArray:
        costs = self.table.compute_feasible_cost(self.get_matrix(X), self.get_matrix(X_adv))
        for index in self.text_indices:
            rows = self._find_edited_rows(X, X_adv, index)
            if index not in self.text_spaces:
                costs[rows] = np.inf
                continue
            costs[rows] += self.text_spaces[index].compute_feasible_cost(
                self.get_texts(X[rows], index), self.get_texts(X_adv[rows], index)
            )
            costs[rows[pd.isna(X_adv[rows, index])]] = np.inf
        return np.where(costs <= self.cost_limit, costs, np.inf)

    def has_feasible_edit(self, X: MixedRows) -> bool:
        return self.table.has_feasible_edit(self.get_matrix(X)) or any(
            space.has_feasible_edit(self.get_texts(X, index)) for index, space in self.text_spaces.items()
        )

    def extract_edits(self, row_indices: IndexArray, X: MixedRows, X_adv: MixedRows) -> EditArray:
        table_edits = self.table.extract_edits(row_indices, self.get_matrix(X), self.get_matrix(X_adv))
        edits = [table_edits.astype(MIXED_EDIT_DTYPE)]
        for index in self.text_indices:
            rows = self._find_edited_rows(X, X_adv, index)
            fields = [row_indices[rows], np.full(len(rows), index), X_adv[rows, index]]
            edits.append(np.rec.fromarrays(fields, MIXED_EDIT_DTYPE))
        return np.concatenate(edits)

    def apply_edits(self, X: Rows, edits: list[EditArray]) -> Rows:
        cells = np.concatenate([np.zeros(0, MIXED_EDIT_DTYPE), *edits])
        categories = dict(self.schema.categories)
        for index in self.text_indices:
            is_in_column = cells["column"] == index
            categories[index], cells["value"][is_in_column] = _assign_codes(cells["value"][is_in_column])
        return replace(self.schema, categories=categories).apply_edits(X, cells.astype(EDIT_DTYPE))

    def list_changes(self, row: MixedRows, row_adv: MixedRows) -> list[str]:
        pair = np.stack([row, row_adv])
        changes = self.table.list_changes(*self.get_matrix(pair))
        for index, space in self.text_spaces.items():
            text, edited = self.get_texts(pair, index)
            if text != edited:
                name = self.schema.column_names[index]
                changes += [f"{name}: {change}" for change in space.list_changes(text, edited)]
        return changes

    def describe_columns(self) -> list[ColumnDescription]:
        return self.table.describe_columns() + [
            ColumnDescription(
                column=self.schema.column_names[index],
                kind="text",
                cost=1.0,
                direction=space.threat.direction or "both",
            )
            for index, space in self.text_spaces.items()
        ]

    def validate_clean_rows(self, X: Rows) -> None:
        self.table.validate_clean_rows(X)

    def find_lossy_rows(
        self, X: Rows, encoded: MixedRows, *, keeps_stored_zeros: bool
    ) -> dict[str, IndexArray]:
        return self.table.find_lossy_rows(X, self.get_matrix(encoded), keeps_stored_zeros=keeps_stored_zeros)

    def _read_text_column(self, X: Rows, column_index: int) -> TextArray:
        """Return the cells of a text column, or raise `ValueError` for one that is neither text nor missing."""
        cells = self.schema.get_column(X, column_index).astype(object)
        name = self.schema.column_names[column_index]
        is_missing = pd.isna(cells)
        for row_index in np.flatnonzero(~is_missing).tolist():
            cell = cells[row_index]
            if not isinstance(cell, str):
                raise ValueError(f"Row {row_index} of text column {name!r} must be a string, not {cell!r}.")
            if len(cell) > MAX_TEXT_LENGTH:
                raise ValueError(
                    f"Row {row_index} of text column {name!r} has {len(cell):,} characters, "
                    f"above the limit of {MAX_TEXT_LENGTH:,}."
                )
        if self.schema.container not in ("pandas", "array"):
            cells[is_missing] = None
        return cells

    def _find_edited_rows(self, X: MixedRows, X_adv: MixedRows, column_index: int) -> IndexArray:
        """Return the rows whose text differs. A missing text differs from the empty text."""
        is_missing_changed = pd.isna(X[:, column_index]) != pd.isna(X_adv[:, column_index])
        is_text_changed = self.get_texts(X, column_index) != self.get_texts(X_adv, column_index)
        return np.flatnonzero(is_missing_changed | is_text_changed)


def create_text_space(threat: Threat, direction: Direction | None = None) -> TextSpace:
    """Return the space of one text column: `threat` without its settings for columns."""
    return TextSpace(
        Threat(
            budget=threat.budget,
            malicious=threat.malicious,
            direction=direction,
            text_edits=threat.text_edits,
            synonyms=threat.synonyms,
        )
    )


def _assign_codes(cells: TextArray) -> tuple[list[Hashable], list[int]]:
    """Return the distinct cells, with plain strings, and the index of each cell among them.

    `pandas.factorize` would end a string at a NUL character, and merge the markers of missing values.
    """
    codes_by_cell: dict[Hashable, int] = {}
    codes = [codes_by_cell.setdefault(cell, len(codes_by_cell)) for cell in cells]
    return [str(cell) if isinstance(cell, str) else cell for cell in codes_by_cell], codes
