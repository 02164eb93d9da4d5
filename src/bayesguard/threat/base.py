"""`ThreatSpace`: the interface between a threat and the attacks, defences and reports."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

import numpy as np

from bayesguard.data.containers.base import EditArray
from bayesguard.threat.norms import NORMS, Norm
from bayesguard.threat.spec import Threat
from bayesguard.utils.settings import get_field_values
from bayesguard.utils.typing import Array, BoolArray, FloatArray, IndexArray, Rows

# A float matrix for a table, a one-dimensional object array for texts, or an object matrix for a mixed frame.
EncodedRows = Array

COST_RESOLUTION = 1000  # a cost quantum is a multiple of 1 / COST_RESOLUTION


class ColumnDescription(TypedDict):
    """The resolved settings of one mutable column or word, as reports store them."""

    column: Hashable
    cost: float
    kind: str
    values: NotRequired[list[Hashable]]
    bounds: NotRequired[list[Hashable]]
    direction: NotRequired[str]
    step: NotRequired[float | None]
    unit_cost: NotRequired[float]
    missing: NotRequired[bool]


@dataclass
class ThreatSpace(ABC):
    """A `Threat` resolved against one kind of data. `resolve_threat` creates the right subclass.

    Costs and feasibility are computed on encoded rows, which `encode_rows` returns.

    Parameters
    ----------
    threat : Threat
        The threat as the user stated it.
    """

    threat: Threat

    __getstate__ = get_field_values

    @property
    def budget(self) -> float:
        """The maximum cost of a row's changes."""
        return self.threat.budget

    @property
    def norm(self) -> Norm:
        """The norm that `threat.norm` names."""
        return NORMS[self.threat.norm]

    @property
    @abstractmethod
    def cost_limit(self) -> float:
        """The largest cost that is feasible: `budget` plus any tolerance for rounding."""

    @property
    @abstractmethod
    def cost_quantum(self) -> float:
        """A number that divides every possible cost, or 0 if none is known."""

    @property
    @abstractmethod
    def column_count(self) -> int:
        """The number of array elements in one encoded row."""

    @property
    @abstractmethod
    def is_dense_table(self) -> bool:
        """Whether the user's rows are neither sparse nor have texts."""

    @abstractmethod
    def align_rows(self, X: Rows) -> Rows:
        """Return the user's rows with the expected columns in the expected order, or raise `ValueError`."""

    @abstractmethod
    def encode_rows(self, X: Rows) -> EncodedRows:
        """Return the user's rows in encoded form. The result may share memory with `X`."""

    @abstractmethod
    def decode_rows(self, encoded: EncodedRows) -> Rows:
        """Return encoded rows in a container that the user's model takes."""

    @abstractmethod
    def compute_cost(self, X: EncodedRows, X_adv: EncodedRows) -> FloatArray:
        """Return the cost of each row's changes, whether or not the threat allows them.

        Parameters
        ----------
        X, X_adv : ndarray
            Encoded rows before and after the changes, of the same shape.
        """

    @abstractmethod
    def compute_feasible_cost(self, X: EncodedRows, X_adv: EncodedRows) -> FloatArray:
        """Return the cost of each row's changes, or inf if the threat forbids them.

        This is the one feasibility check: every reported evasion has passed it.

        Parameters
        ----------
        X, X_adv : ndarray
            Encoded rows before and after the changes, of the same shape.
        """

    def compute_feasible_mask(self, X: EncodedRows, X_adv: EncodedRows) -> BoolArray:
        """Return whether the attacker can turn each encoded row of `X` into the same row of `X_adv`."""
        return np.isfinite(self.compute_feasible_cost(X, X_adv))

    @abstractmethod
    def has_feasible_edit(self, X: EncodedRows) -> bool:
        """Return False if the budget and the mutable columns leave no change to any of these encoded rows."""

    @abstractmethod
    def extract_edits(self, row_indices: IndexArray, X: EncodedRows, X_adv: EncodedRows) -> EditArray:
        """Return the changes from `X` to `X_adv` in the form that `apply_edits` takes.

        Parameters
        ----------
        row_indices : ndarray of shape (row_count,)
            Index of each row in the container that `apply_edits` will receive.
        X, X_adv : ndarray
            Encoded rows before and after the changes.

        Returns
        -------
        structured ndarray
            Its field "row" holds the row index of each edit.
        """

    @abstractmethod
    def apply_edits(self, X: Rows, edits: list[EditArray]) -> Rows:
        """Return a copy of the user's rows, in the same type of container, with only the edits applied.

        Parameters
        ----------
        X : table or texts
            The user's rows, which are not modified.
        edits : list of structured ndarray
            Results of `extract_edits`; the list may be empty.
        """

    @abstractmethod
    def list_changes(self, row: Any, row_adv: Any) -> list[str]:
        """Return a name for each column or word that the attacker changed, for reports.

        Parameters
        ----------
        row, row_adv : ndarray of shape (column_count,) or str
            One encoded row before and after the changes.
        """

    @abstractmethod
    def describe_columns(self) -> list[ColumnDescription]:
        """Return the resolved settings of each mutable column or word, for reports."""

    @abstractmethod
    def validate_clean_rows(self, X: Rows) -> None:
        """Raise `ValueError` if one of the user's unedited rows already violates the threat's relations."""

    @abstractmethod
    def find_lossy_rows(
        self, X: Rows, encoded: EncodedRows, *, keeps_stored_zeros: bool
    ) -> dict[str, IndexArray]:
        """Find the rows for which a proof about the encoded row does not cover the user's row.

        Parameters
        ----------
        X : table or texts
            The user's rows.
        encoded : ndarray
            The result of `encode_rows(X)`.
        keeps_stored_zeros : bool
            Whether the model distinguishes a stored zero of a sparse matrix from an absent entry.

        Returns
        -------
        dict of str to ndarray
            Row indices, by a description of the cause.
        """


def compute_common_divisor(costs: FloatArray) -> float:
    """Return the largest multiple of 1 / `COST_RESOLUTION` that divides all `costs`, or 0 if there is none."""
    scaled_costs = np.unique(costs) * COST_RESOLUTION
    if not np.allclose(scaled_costs, scaled_costs.round(), rtol=1e-12, atol=0):
        return 0.0
    return math.gcd(*scaled_costs.round().astype(int).tolist()) / COST_RESOLUTION
