"""Norms: how the costs of the changed columns combine into the cost of a row."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Literal, TypeVar, cast

import numpy as np

from bayesguard.utils.typing import FloatArray

NormName = Literal["edits", "l1", "l2", "linf"]
Costs = TypeVar("Costs", bound=float | FloatArray)


class Norm(ABC):
    """A p-norm of non-negative column costs. Its tensor operations are in `bayesguard.attacks.gradient`.

    Attributes
    ----------
    name : str
        The value of `Threat.norm`.
    counts_edits : bool
        Whether `Change.cost` is charged once per changed column, rather than per unit of distance.
    """

    name: NormName
    counts_edits = False

    @property
    @abstractmethod
    def order(self) -> float:
        """The exponent p with which column costs combine."""

    @property
    def is_additive(self) -> bool:
        """Whether the columns share one budget, so that `to_additive` is defined."""
        return self.order < math.inf

    @property
    def is_quadratic(self) -> bool:
        """Whether the squares of the column costs add up."""
        return self.order == 2

    def aggregate_costs(self, column_costs: FloatArray, axis: int = -1) -> FloatArray:
        """Return the cost of each row.

        Parameters
        ----------
        column_costs : ndarray
            Non-negative cost of each cell.
        axis : int, default=-1
            The axis that indexes the columns.
        """
        return np.linalg.norm(column_costs, ord=self.order, axis=axis)

    def accumulate_costs(self, total: FloatArray, costs: FloatArray) -> FloatArray:
        """Return the cost of each row after one more column changes.

        Parameters
        ----------
        total : ndarray of shape (row_count,)
            Aggregated cost of the columns so far.
        costs : ndarray of shape (row_count,)
            Cost of the additional column.
        """
        return self.from_additive(self.to_additive(total) + self.to_additive(costs))

    def to_additive(self, costs: Costs) -> Costs:
        """Convert costs or a budget to the scale on which columns add up. Requires `is_additive`."""
        return cast(Costs, costs**self.order)

    def from_additive(self, total: Costs) -> Costs:
        """Invert `to_additive`."""
        return cast(Costs, total ** (1 / self.order))


class L0Norm(Norm):
    """The weighted number of changed columns, plus any `Change.unit_cost`: the sum of the column costs."""

    name = "edits"
    order = 1.0
    counts_edits = True


class L1Norm(Norm):
    """The sum of the weighted distances."""

    name = "l1"
    order = 1.0


class L2Norm(Norm):
    """The Euclidean length of the weighted distances."""

    name = "l2"
    order = 2.0


class LinfNorm(Norm):
    """The largest weighted distance: every column may use the whole budget."""

    name = "linf"
    order = math.inf

    def accumulate_costs(self, total: FloatArray, costs: FloatArray) -> FloatArray:
        return np.maximum(total, costs)


NORMS: dict[NormName, Norm] = {norm.name: norm for norm in (L0Norm(), L1Norm(), L2Norm(), LinfNorm())}
