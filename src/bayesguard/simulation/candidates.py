"""The adversarial rows that a simulated attacker chooses from, stored as sparse edits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesguard.attacks.problem import Goal, build_problem
from bayesguard.attacks.solvers.registry import run_solvers
from bayesguard.data.schema import compute_changed_mask
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.tabular.moves import count_neighbours, enumerate_neighbour_edits, write_edits
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.indices import split_into_batches
from bayesguard.utils.typing import Array, FloatArray, IndexArray

MAX_ENUMERATED_NEIGHBOURS = 500  # per row
MAX_BATCH_CELLS = 400_000
ATTACK_TIME_LIMIT = 0.005  # seconds per row


class _EditBlock(NamedTuple):
    """Candidates with the same number of changes. The fields are those of `CandidateSet`."""

    row_indices: IndexArray
    column_indices: IndexArray
    values: FloatArray
    costs: FloatArray


@dataclass
class CandidateSet:
    """Candidates sorted by their clean row. The first candidate of each row is the unedited row.

    Parameters
    ----------
    X : ndarray of shape (row_count, column_count)
        Encoded clean rows.
    row_indices : ndarray of shape (candidate_count,)
        The row of `X` that each candidate edits.
    column_indices, values : ndarray of shape (candidate_count, change_count)
        The cells to write. As padding, a change may repeat another or write a cell's own value.
    costs : ndarray of shape (candidate_count,)
        The cost of each candidate under the threat.
    """

    X: FloatArray
    row_indices: IndexArray
    column_indices: IndexArray
    values: FloatArray
    costs: FloatArray

    @classmethod
    def generate(
        cls,
        space: TabularSpace,
        X: FloatArray,
        class_indices: IndexArray,
        target_models: Sequence[TargetModel],
        seed: int,
    ) -> CandidateSet:
        """Return all feasible edits if they are few, else the cheapest and the worst-case edit for each model.

        The first of several `target_models` is the undefended model, which gets only the cheapest edit.
        """
        max_change_count = get_enumerable_change_count(space, X)
        if max_change_count is not None:
            change_counts = range(1, max_change_count + 1)
            return cls._from_blocks(
                X, [_EditBlock(*enumerate_neighbour_edits(space, X, count)) for count in change_counts]
            )
        blocks = []
        for target_model in target_models:
            is_undefended = target_model is target_models[0] and len(target_models) > 1
            goals: list[Goal] = ["cheapest"] if is_undefended else ["worst", "cheapest"]
            for goal in goals:
                problem = build_problem(target_model, space, None, goal, seed, time_limit=ATTACK_TIME_LIMIT)
                for row_indices in split_into_batches(len(X), space.column_count):
                    X_adv = run_solvers(problem, X[row_indices], class_indices[row_indices]).X_adv
                    blocks.append(_extract_edits(space, row_indices, X[row_indices], X_adv))
        return cls._from_blocks(X, blocks)

    @classmethod
    def from_adversarial_rows(
        cls, space: TabularSpace, X: FloatArray, adversarial_matrices: Sequence[FloatArray]
    ) -> CandidateSet:
        """Return, for each row, the unedited row followed by its counterpart in each of `adversarial_matrices`."""
        row_indices = np.arange(len(X))
        return cls._from_blocks(
            X, [_extract_edits(space, row_indices, X, X_adv) for X_adv in adversarial_matrices]
        )

    @classmethod
    def _from_blocks(cls, X: FloatArray, blocks: Sequence[_EditBlock]) -> CandidateSet:
        """Prepend the unedited rows, pad all blocks to the same number of changes, and sort by row."""
        unedited = _EditBlock(np.arange(len(X)), np.zeros((len(X), 1), int), X[:, :1], np.zeros(len(X)))
        blocks = [unedited, *blocks]
        change_count = max(block.column_indices.shape[1] for block in blocks)
        padded_blocks = [_pad_block(block, change_count) for block in blocks]
        merged = _EditBlock(*(np.concatenate(arrays) for arrays in zip(*padded_blocks, strict=True)))
        order = np.argsort(merged.row_indices, kind="stable")
        return cls(
            X,
            merged.row_indices[order],
            merged.column_indices[order],
            merged.values[order],
            merged.costs[order],
        )

    @cached_property
    def row_offsets(self) -> IndexArray:
        """The index of each row's first candidate."""
        return np.searchsorted(self.row_indices, np.arange(len(self.X)))

    def build_rows(self, candidate_indices: IndexArray) -> FloatArray:
        """Return these candidates as dense encoded rows."""
        return write_edits(
            self.X[self.row_indices[candidate_indices]],
            self.column_indices[candidate_indices],
            self.values[candidate_indices],
        )

    def map_rows(self, function: Callable[[FloatArray], Array], copy_count: int = 1) -> Array:
        """Apply `function` to all candidates in batches, and concatenate the results.

        Parameters
        ----------
        function : callable
            Maps dense encoded rows to an array with one element per row.
        copy_count : int, default=1
            Number of copies of each row that `function` holds in memory. The batches shrink accordingly.
        """
        batches = split_into_batches(len(self.row_indices), self.X.shape[1] * copy_count, MAX_BATCH_CELLS)
        return np.concatenate([function(self.build_rows(batch)) for batch in batches])


def get_enumerable_change_count(space: TabularSpace, X: FloatArray) -> int | None:
    """Return the maximum number of changes to one row, or None if a row has too many neighbours to enumerate."""
    neighbour_counts, max_change_count = count_neighbours(space, X)
    return max_change_count if neighbour_counts.max(initial=0) <= MAX_ENUMERATED_NEIGHBOURS else None


def _extract_edits(
    space: TabularSpace, row_indices: IndexArray, X: FloatArray, X_adv: FloatArray
) -> _EditBlock:
    changed_mask = compute_changed_mask(X, X_adv)
    change_count = changed_mask.sum(axis=1).max(initial=1)
    column_indices = np.argsort(~changed_mask, axis=1, kind="stable")[:, :change_count]
    values = np.take_along_axis(X_adv, column_indices, axis=1)
    return _EditBlock(row_indices, column_indices, values, space.compute_cost(X, X_adv))


def _pad_block(block: _EditBlock, change_count: int) -> _EditBlock:
    """Repeat each candidate's changes cyclically until there are `change_count`."""
    positions = np.arange(change_count) % block.column_indices.shape[1]
    return block._replace(
        column_indices=block.column_indices[:, positions], values=block.values[:, positions]
    )
