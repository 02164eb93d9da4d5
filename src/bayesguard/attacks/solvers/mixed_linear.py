"""The exact attack on a linear model of a mixed frame.

The margin is a sum of terms. Word knapsacks give the gain of each text for each number of edits, and a
max-plus convolution divides the edits among the texts. The table must then supply the remaining gain, whose
cost the closed form of `smooth.py` bounds.
"""

from __future__ import annotations

from functools import partial
from itertools import product

import numpy as np

from bayesguard.attacks.problem import Problem
from bayesguard.attacks.solvers.options import ColumnOptions
from bayesguard.attacks.solvers.smooth import MAX_BATCH_CELLS, maximise_gain, minimise_additive_cost
from bayesguard.attacks.solvers.verification import solve_with_verification
from bayesguard.attacks.solvers.word_bounds import bound_text_values
from bayesguard.attacks.solvers.word_edits import WordEdits, find_best_word_edits
from bayesguard.attacks.state import QUANTUM_TOLERANCE, AttackState
from bayesguard.models.allowlist import UnsupportedModelError
from bayesguard.models.extraction import extract_mixed_model
from bayesguard.models.representations.mixed import MixedLinearModel
from bayesguard.threat.mixed.space import MixedRows, MixedSpace
from bayesguard.threat.text.operators import DELETION, INSERTION
from bayesguard.utils.indices import split_into_batches
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

SOLVER_NAME = "additive bound"


class MixedLinearSolver:
    """Decides the rows of a model with a `MixedLinearModel` representation, under word insertion and deletion."""

    name = SOLVER_NAME

    def supports_problem(self, problem: Problem) -> bool:
        return isinstance(problem.space, MixedSpace) and problem.is_white_box

    def solve_rows(self, state: AttackState) -> None:
        if len(state.get_improvable_indices()):
            solve_with_verification(state, _solve_mixed_model)


def _extract_model(state: AttackState) -> MixedLinearModel:
    """Return the representation; raise `UnsupportedModelError` if it does not cover the model or the threat."""
    space = state.space
    assert isinstance(space, MixedSpace)
    for text_space in space.text_spaces.values():
        for operator in text_space.affordable_operators:
            if operator not in (DELETION, INSERTION) or operator in text_space.free_operators:
                raise UnsupportedModelError(
                    f"On a frame, the text edit {operator.name!r} at cost {text_space.costs[operator.name]:g} "
                    "is not modelled exactly for this model."
                )
    model = extract_mixed_model(state.problem.target_model, space, state.X)
    for index, term in model.text_terms.items():
        if term.model.get_token_map(space.text_spaces[index]).has_marked_compounds:
            raise UnsupportedModelError(
                f"The vectoriser of column {space.schema.column_names[index]!r} splits words at their marks, "
                "so one added word has no useful bound."
            )
    return model


def _solve_mixed_model(state: AttackState) -> None:
    model = state.get_representation(_extract_model)
    if model is None:
        return
    option_count = 2 * state.X.shape[1] + sum(
        len(values) for values, _ in model.table_model.enumerated_terms.values()
    )
    for class_index in np.unique(state.class_indices):
        class_rows = np.flatnonzero(state.class_indices == class_index)
        for batch in split_into_batches(len(class_rows), option_count, MAX_BATCH_CELLS):
            _solve_class(model, state, class_rows[batch], state.problem.success_matrix[class_index])
    _explain_unresolved_rows(model, state)


def _explain_unresolved_rows(model: MixedLinearModel, state: AttackState) -> None:
    space = state.space
    assert isinstance(space, MixedSpace)
    for index, term in model.text_terms.items():
        subject = f"The vectoriser of column {space.schema.column_names[index]!r}"
        if not term.is_separable[state.get_unresolved_indices()].all():
            state.record_obstacle(
                f"{subject} joins or splits words of some texts, which a proof does not cover."
            )
        elif term.model.get_token_map(space.text_spaces[index]).can_repeat.any():
            state.record_obstacle(
                f"{subject} splits some words into many tokens, so the bound on an added word is loose."
            )


def _solve_class(
    model: MixedLinearModel, state: AttackState, row_indices: IndexArray, success_mask: BoolArray
) -> None:
    """Attack rows of one class, once for each pair of a target class and a rival."""
    one_hot = np.eye(len(success_mask))
    target_bounds = np.zeros((len(success_mask), len(row_indices)))
    for target, rival in product(np.flatnonzero(success_mask), np.flatnonzero(~success_mask)):
        attack = _MarginAttack(model, state, row_indices, one_hot[target] - one_hot[rival])
        if state.goal == "worst":
            attack.submit_worst_cases()
        else:
            attack.submit_evasions()
            target_bounds[target] = np.maximum(target_bounds[target], attack.compute_lower_bound())
    if state.goal != "worst":
        state.record_lower_bound(row_indices, target_bounds[success_mask].min(axis=0), SOLVER_NAME)


class _MarginAttack:
    """The attack on the margin `scores @ class_weights` of the rows `row_indices` of `state`.

    Attributes
    ----------
    edit_cost : float
        The cost of the cheapest text edit.
    gains, gain_bounds : ndarray of shape (row_count, max_edit_count + 1)
        The best gain found for all texts together, and an upper bound on it, for each number of edits.
    allocations : ndarray of shape (row_count, max_edit_count + 1, text_count)
        The number of edits of each text that attains `gains`.
    """

    def __init__(
        self, model: MixedLinearModel, state: AttackState, row_indices: IndexArray, class_weights: FloatArray
    ) -> None:
        assert isinstance(state.space, MixedSpace)
        self.model = model
        self.state = state
        self.space = state.space
        self.row_indices = row_indices
        self.class_weights = class_weights
        self.options = ColumnOptions(model.table_model, model.table, model.matrix[row_indices])
        self.required_gain = -model.scores[row_indices] @ class_weights
        self.tolerance = model.tolerance[row_indices]

        self.max_edit_count = max(
            (self.space.text_spaces[index].max_edit_count for index in model.text_terms), default=0
        )
        self.edit_cost = min(self.space.threat.text_edit_costs.values(), default=1.0)
        shape = (len(row_indices), self.max_edit_count + 1)
        self.gains: FloatArray = np.zeros(shape)
        self.gain_bounds: FloatArray = np.zeros(shape)
        self.allocations = np.zeros((*shape, 0), int)
        self.word_edits: dict[int, WordEdits] = {}
        for index in model.text_terms:
            self._add_text(index)

    def compute_lower_bound(self) -> FloatArray:
        """Return a cost below which the margin of each row stays negative."""
        costs = [
            edit_count * self.edit_cost
            + self._solve_table(self.required_gain - self.gain_bounds[:, edit_count])[1]
            for edit_count in range(self.max_edit_count + 1)
        ]
        return np.min(costs, axis=0)

    def submit_evasions(self) -> None:
        """For each number of text edits, submit the rows with the cheapest table changes that complete it."""
        for edit_count in range(self.max_edit_count + 1):
            matrix, table_costs = self._solve_table(self.required_gain - self.gains[:, edit_count])
            costs = edit_count * self.edit_cost + table_costs
            may_improve = (costs <= self.space.cost_limit) & (costs < self.state.cost[self.row_indices])
            self._submit_rows(np.flatnonzero(may_improve), edit_count, matrix)

    def submit_worst_cases(self) -> None:
        """For each number of text edits, submit the rows that spend the remaining budget on the table."""
        for edit_count in range(self.max_edit_count + 1):
            matrix = self.options.X
            if len(self.options.column_indices):
                table = self.model.table.replace_budget(
                    max(self.space.budget - edit_count * self.edit_cost, 0)
                )
                options = ColumnOptions(self.model.table_model, table, matrix)
                matrix = maximise_gain(options, options.compute_gains(self.class_weights))
            self._submit_rows(np.arange(len(matrix)), edit_count, matrix)

    def _add_text(self, column_index: int) -> None:
        """Update the attributes so that they include one more text column."""
        term = self.model.text_terms[column_index]
        text_space = self.space.text_spaces[column_index]
        counts = term.counts[self.row_indices]
        weights = term.model.coefficients @ self.class_weights
        edits = find_best_word_edits(term.model, text_space, counts, weights, 0.0)
        self.word_edits[column_index] = edits

        bounds = bound_text_values(term.model, text_space, counts, weights, edits)
        original_values = bounds[:, :1].copy()
        bounds[~term.is_separable[self.row_indices], 1:] = np.inf
        self.gain_bounds, _ = _convolve_gains(self.gain_bounds, bounds - original_values)
        self.gains, edit_counts = _convolve_gains(self.gains, edits.margin - original_values)
        earlier_counts = np.arange(self.max_edit_count + 1) - edit_counts
        earlier_allocations = np.take_along_axis(self.allocations, earlier_counts[..., None], axis=1)
        self.allocations = np.dstack([earlier_allocations, edit_counts])

    def _solve_table(self, required_gain: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return rows of the table that attain `required_gain`, and a lower bound on the cost of any that do."""
        options = self.options
        needs_table = required_gain > self.tolerance
        if not len(options.column_indices):
            return options.X, np.where(needs_table, np.inf, 0)
        matrix, costs = minimise_additive_cost(
            options, self.class_weights, np.maximum(required_gain, 0), self.tolerance
        )
        costs = np.minimum(costs, options.compute_open_end_cost(self.class_weights))
        if quantum := self.model.table.cost_quantum:
            costs = np.maximum(np.ceil(costs / quantum - QUANTUM_TOLERANCE), 1) * quantum
        is_sufficient = required_gain < -self.tolerance
        return np.where(is_sufficient[:, None], options.X, matrix), np.where(needs_table, costs, 0)

    def _submit_rows(self, positions: IndexArray, edit_count: int, matrix: FloatArray) -> None:
        """Submit the rows `row_indices[positions]`, with their best `edit_count` text edits and `matrix`."""
        X: MixedRows = self.state.X[self.row_indices[positions]]
        texts = {}
        for text_index, (column_index, edits) in enumerate(self.word_edits.items()):
            apply_changes = partial(
                self.model.text_terms[column_index].model.apply_count_changes,
                space=self.space.text_spaces[column_index],
            )
            counts = self.allocations[positions, edit_count, text_index]
            edited = map(
                apply_changes,
                self.space.get_texts(X, column_index),
                edits.word_indices[positions, counts],
                edits.count_changes[positions, counts],
            )
            texts[column_index] = np.array(list(edited), dtype=object)
        table_rows = self.model.table.apply_relations(
            self.options.X[positions], matrix[positions], repair=True
        )
        self.state.submit_candidates(
            self.row_indices[positions], self.space.combine_rows(X, table_rows, texts), SOLVER_NAME
        )


def _convolve_gains(first: FloatArray, second: FloatArray) -> tuple[FloatArray, IndexArray]:
    """Return the largest `first[:, k - j] + second[:, j]` for each k, and the smallest j that attains it."""
    best = first + second[:, :1]
    best_counts = np.zeros(first.shape, int)
    for count in range(1, first.shape[1]):
        totals = first[:, :-count] + second[:, [count]]
        best_counts[:, count:][totals > best[:, count:]] = count
        best[:, count:] = np.fmax(best[:, count:], totals)
    return best, best_counts
