"""SciPy sparse matrices."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from bayesguard.data.containers.array import infer_unnamed_layout
from bayesguard.data.containers.base import EditArray, TableContainer
from bayesguard.data.layout import TableLayout, cast_values
from bayesguard.utils.typing import Array


class SparseContainer(TableContainer[sparse.csr_matrix]):
    """A sparse matrix or array in CSR format."""

    def matches_type(self, X: object) -> bool:
        return sparse.issparse(X)

    def infer_layout(self, X: sparse.csr_matrix) -> TableLayout:
        return infer_unnamed_layout("sparse", X)

    def get_column(self, layout: TableLayout, X: sparse.csr_matrix, column_index: int) -> Array:
        return X[:, [column_index]].toarray()[:, 0]

    def build_from_columns(self, layout: TableLayout, columns: list[Array]) -> sparse.csr_matrix:
        return self.build_from_matrix(layout, np.column_stack(columns))

    def build_from_matrix(self, layout: TableLayout, values: Array) -> sparse.csr_matrix:
        return sparse.csr_matrix(values)

    def apply_edits(self, layout: TableLayout, X: sparse.csr_matrix, edits: EditArray) -> sparse.csr_matrix:
        values = cast_values(edits["value"], str(X.dtype))
        edited = X.astype(np.result_type(X.dtype, values)).tolil()
        edited[edits["row"], edits["column"]] = values
        return edited.tocsr()
