"""The interface of a table container."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from bayesguard.data.layout import TableLayout
from bayesguard.utils.typing import Array, IndexArray

Table = TypeVar("Table")

# A structured array. For a table its fields are "row", "column" and the encoded "value", with one-hot
# groups expanded; for texts they are "row" and "text".
EditArray = NDArray[np.void]


class TableContainer(ABC, Generic[Table]):
    """The operations that `Schema` needs from one kind of table. Implementations have no state."""

    @abstractmethod
    def matches_type(self, X: object) -> bool:
        """Return whether `X` is of this kind, given that no earlier entry of the registry matches."""

    @abstractmethod
    def infer_layout(self, X: Table) -> TableLayout:
        """Return the column names and dtypes of `X`."""

    @abstractmethod
    def get_column(self, layout: TableLayout, X: Table, column_index: int) -> Array:
        """Return one column of `X` as a one-dimensional array."""

    @abstractmethod
    def build_from_columns(self, layout: TableLayout, columns: list[Array]) -> Table:
        """Build a table from separate columns.

        Parameters
        ----------
        layout : TableLayout
            Layout of the result.
        columns : list of ndarray of shape (row_count,)
            The result of `layout.decode_column` for each column.
        """

    def build_from_matrix(self, layout: TableLayout, values: Array) -> Table | None:
        """Build a table of one dtype quickly, or return None to defer to `build_from_columns`.

        Parameters
        ----------
        layout : TableLayout
            Layout of the result.
        values : ndarray of shape (row_count, column_count)
            Decoded values, whose memory the result may share.
        """
        return None

    @abstractmethod
    def apply_edits(self, layout: TableLayout, X: Table, edits: EditArray) -> Table:
        """Return a copy of `X` with edited cells. A dtype is widened if it cannot represent a new value.

        Parameters
        ----------
        layout : TableLayout
            Layout with which the edited values were encoded.
        X : table
            The user's rows, which are not modified.
        edits : structured ndarray
            The fields "row", "column" and "value" of each cell.
        """


def decode_edits(layout: TableLayout, edits: EditArray) -> Iterator[tuple[int, IndexArray, Array]]:
    """Yield the column index, the row indices and the decoded values of each edited column."""
    for column_index in np.unique(edits["column"]).tolist():
        is_in_column = edits["column"] == column_index
        values = layout.decode_column(edits["value"][is_in_column], column_index)
        yield column_index, edits["row"][is_in_column], values
