"""The reference table of ABC: simulated attacks, indexed by their summary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesguard.defences.abacra.summaries import Summary
from bayesguard.utils.settings import get_field_values
from bayesguard.utils.typing import FloatArray, IndexArray

NO_COMPONENT = -1  # for a benign or observed row, to which no component weight applies
NO_ORIGIN = -1  # for an observed row


class AcceptedDraws(NamedTuple):
    """The draws of a `ReferenceTable` that ABC accepts for one summary.

    Parameters
    ----------
    draw_indices : ndarray of shape (accepted_count,)
        Indices into the table.
    probabilities : ndarray of shape (accepted_count,)
        Their normalised weights.
    tolerance : int
        The distance that was accepted, which may exceed the requested one.
    acceptance_rate : float
        Their fraction of the table's total weight.
    """

    draw_indices: IndexArray
    probabilities: FloatArray
    tolerance: int
    acceptance_rate: float

    def sample_indices(self, sample_count: int, rng: np.random.Generator) -> IndexArray:
        """Resample `draw_indices` by weight, with replacement."""
        return rng.choice(self.draw_indices, int(sample_count), p=self.probabilities)


@dataclass
class ReferenceTable:
    """Weighted draws of (x, y, x'), in which equal draws are merged. Each array has one element per draw.

    Parameters
    ----------
    origin_indices : ndarray
        The clean row x, or `NO_ORIGIN`.
    class_indices : ndarray
        The class y.
    component_indices : ndarray
        The component of the attacker that produced x', or `NO_COMPONENT`.
    summary_indices : ndarray
        The summary s(x').
    weights : ndarray
        The draw's weight, before that of its component.
    edit_probabilities : ndarray
        The probability that x' differs from x: 0 or 1, except for an observed row.
    """

    origin_indices: IndexArray
    class_indices: IndexArray
    component_indices: IndexArray
    summary_indices: IndexArray
    weights: FloatArray
    edit_probabilities: FloatArray

    __getstate__ = get_field_values

    @classmethod
    def concatenate_tables(cls, tables: Sequence[ReferenceTable]) -> ReferenceTable:
        return cls(
            *(np.concatenate([getattr(table, field.name) for table in tables]) for field in fields(cls))
        )

    def compute_draw_weights(self, component_weights: FloatArray) -> FloatArray:
        """Return each draw's weight times that of its component."""
        return self.weights * np.append(component_weights, 1)[self.component_indices]

    def find_accepted_draws(
        self, summary: Summary, summary_index: int, component_weights: FloatArray, tolerance: int
    ) -> AcceptedDraws:
        """Return the draws within `tolerance` of `summary_index`. The tolerance grows until there are some."""
        weights = self.compute_draw_weights(component_weights)
        unique_indices, inverse_indices = self._unique_summary_indices
        distances = summary.compute_distances(unique_indices, summary_index)[inverse_indices]
        tolerance = max(tolerance, int(distances[weights > 0].min()))
        draw_indices = np.flatnonzero(distances <= tolerance)
        accepted_weight = weights[draw_indices].sum()
        probabilities = weights[draw_indices] / accepted_weight
        return AcceptedDraws(draw_indices, probabilities, tolerance, accepted_weight / weights.sum())

    @cached_property
    def _unique_summary_indices(self) -> tuple[IndexArray, IndexArray]:
        return np.unique(self.summary_indices, return_inverse=True)
