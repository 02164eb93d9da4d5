"""The exact attack on a linear model of word counts.

A *compound word* is one word, and so one edit, that the model's vectoriser splits into many tokens.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product

import numpy as np

from bayesguard.attacks.problem import Problem
from bayesguard.attacks.solvers.verification import solve_with_verification
from bayesguard.attacks.solvers.word_edits import PricedEdits, find_priced_word_edits
from bayesguard.attacks.state import AttackState
from bayesguard.models.extraction import extract_bag_of_words
from bayesguard.models.representations.bag_of_words import BagOfWordsModel
from bayesguard.threat.text.operators import DELETION, INSERTION, OPERATORS, PADDING
from bayesguard.threat.text.operators.base import TextEdit, TextEditOperator
from bayesguard.threat.text.space import TextSpace
from bayesguard.threat.text.words import MAX_TEXT_LENGTH
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

SOLVER_NAME = "dynamic programme"
COMPOUND_SOLVER_NAME = "compound word"
PADDING_SOLVER_NAME = "padding"

COMPOUND_SIZES = (1, 8, 64, 4096)  # distinct tokens in a compound word or a padding
REPEAT_COUNTS = (1, 4, 16, 64, 256, 1024, 8192)  # of each token in it
MAX_COMPOUND_TOKENS = 20_000


class ZeroBudgetTextSolver:
    """Proves every text safe, for any model, if the budget allows no edit."""

    name = SOLVER_NAME

    def supports_problem(self, problem: Problem) -> bool:
        return isinstance(problem.space, TextSpace) and not problem.space.affordable_operators

    def solve_rows(self, state: AttackState) -> None:
        state.record_lower_bound(state.get_improvable_indices(), np.inf, self.name)


class BagOfWordsSolver:
    """Decides the texts of a model with a `BagOfWordsModel` representation, under insertion and deletion.

    It also bounds padding, and ignores changes of case that the vectoriser undoes. Under any other operator it
    submits its evasions and proves nothing.
    """

    name = SOLVER_NAME

    def supports_problem(self, problem: Problem) -> bool:
        space = problem.space
        return isinstance(space, TextSpace) and bool(space.affordable_operators) and problem.is_white_box

    def solve_rows(self, state: AttackState) -> None:
        model = state.get_representation(_extract_model)
        if model is not None:
            solve_with_verification(state, partial(_solve_bag_of_words, model))


def _extract_model(state: AttackState) -> BagOfWordsModel:
    assert isinstance(state.space, TextSpace)
    return extract_bag_of_words(state.problem.target_model, state.space)


def _find_proof_obstacle(model: BagOfWordsModel, space: TextSpace) -> str | None:
    """Return why no text can be proved safe under the operators of `space`, or None."""
    modelled_operators: list[TextEditOperator] = [
        PADDING,
        *(op for op in (DELETION, INSERTION) if op not in space.free_operators),
    ]
    if model.vectoriser.lowercase:
        modelled_operators.append(OPERATORS["case"])
    names = [repr(op.name) for op in space.affordable_operators if op not in modelled_operators]
    if names:
        return f"Text edits that are not modelled exactly for this model and cost: {', '.join(names)}."
    if INSERTION in space.affordable_operators and model.get_token_map(space).has_marked_compounds:
        return "The vectoriser splits words at their marks, so one added word has no useful bound."
    return None


def _solve_bag_of_words(model: BagOfWordsModel, state: AttackState) -> None:
    assert isinstance(state.space, TextSpace)
    for class_index in np.unique(state.class_indices):
        row_indices = np.flatnonzero(state.class_indices == class_index)
        _ClassAttack(model, state, state.space, row_indices).run(state.problem.success_matrix[class_index])


class _ClassAttack:
    """The attack on the texts `row_indices` of `state`, which have the same class."""

    def __init__(
        self, model: BagOfWordsModel, state: AttackState, space: TextSpace, row_indices: IndexArray
    ) -> None:
        self.model = model
        self.state = state
        self.space = space
        self.row_indices = row_indices
        self.counts, self.is_separable = model.count_features(state.X[row_indices], space)
        self.token_map = model.get_token_map(space)
        self.padding_cost = space.costs[PADDING.name] if PADDING in space.affordable_operators else np.inf
        max_added_count = MAX_TEXT_LENGTH if np.isfinite(self.padding_cost) else space.max_edit_count
        self.tolerance = model.compute_tolerance(self.counts, max_added_count)

    def run(self, success_mask: BoolArray) -> None:
        """Submit candidates and record lower bounds, from each pair of a target class and a rival."""
        model = self.model
        target_bounds = np.zeros((len(success_mask), len(self.row_indices)))
        can_repeat = self.token_map.can_repeat & (INSERTION in self.space.affordable_operators)
        can_pad = np.full(
            len(can_repeat), np.isfinite(self.padding_cost)
        )  # a frozen token can be part of a word
        compound_attacks = []
        for target, rival in product(np.flatnonzero(success_mask), np.flatnonzero(~success_mask)):
            weights = model.coefficients[:, target] - model.coefficients[:, rival]
            bias = model.bias[target] - model.bias[rival]
            edits = find_priced_word_edits(model, self.space, self.counts, weights, bias)
            compound_gain = self._bound_added_gain(weights, bias, can_repeat)
            padding_gain = self._bound_added_gain(weights, bias, can_pad)
            min_costs = np.minimum(
                self._bound_cost(edits.bound[:, 1:] + compound_gain, edits.costs[1:]),
                self._bound_cost(edits.bound + padding_gain, edits.costs + self.padding_cost),
            )
            target_bounds[target] = np.maximum(target_bounds[target], min_costs)
            if padding_gain > 0:
                self._submit_paddings(edits, weights)
            self._submit_word_edits(edits)
            if compound_gain > 0 and self.state.goal != "worst":
                compound_attacks.append((edits, weights))

        # Compound words come last, because evasions with ordinary words are more informative to the user.
        for edits, weights in compound_attacks:
            self._submit_compound_words(edits, weights)
        if obstacle := _find_proof_obstacle(model, self.space):
            self.state.record_obstacle(obstacle)
        else:
            self._record_proofs(
                target_bounds[success_mask].min(axis=0), has_compound_words=bool(compound_attacks)
            )

    def _bound_cost(self, margin_bounds: FloatArray, costs: FloatArray) -> FloatArray:
        """Return for each text the lowest of `costs` whose column of `margin_bounds` allows an evasion."""
        may_evade = margin_bounds > -self.tolerance[:, None]
        return np.where(may_evade, costs, np.inf).min(axis=1, initial=np.inf)

    def _record_proofs(self, lower_bound: FloatArray, *, has_compound_words: bool) -> None:
        """Record `lower_bound` for the texts in which an edit changes one count by one, and explain the others."""
        state = self.state
        if state.goal != "worst":
            state.record_lower_bound(
                self.row_indices[self.is_separable], lower_bound[self.is_separable], SOLVER_NAME
            )
        elif np.isinf(self.padding_cost):
            state.record_lower_bound(self.row_indices[self.is_separable], np.inf, SOLVER_NAME)
        if np.isinf(state.cost[self.row_indices[~self.is_separable]]).any():
            state.record_obstacle(
                "In some texts, the vectoriser joins or splits words, which a proof does not cover."
            )
        elif has_compound_words:
            state.record_obstacle(
                "The vectoriser splits some words into many tokens, so one added word has no useful bound."
            )

    def _submit_word_edits(self, edits: PricedEdits) -> None:
        """Submit the candidates that may evade, in ascending order of cost."""
        is_worst_case = self.state.goal == "worst"
        level_count = len(edits.costs)
        # With one part, the last level includes every other.
        first_level = max(level_count - 1, 1) if is_worst_case and len(edits.parts) == 1 else 1
        for level in range(first_level, level_count):
            may_evade = edits.margin[:, level] > -self.tolerance
            is_cheaper = self.state.cost[self.row_indices] > edits.costs[level]
            self._submit_level(edits, level, (may_evade & is_cheaper) | is_worst_case, [], SOLVER_NAME)

    def _submit_paddings(self, edits: PricedEdits, weights: FloatArray) -> None:
        """Pad with the best tokens, the shortest padding first: alone, and then with the most edits that fit."""
        tokens = self.token_map.tokens
        can_pad = weights > 0
        for index in np.flatnonzero(can_pad):
            can_pad[index] = all(map(self.space.can_pad, self.space.split_words(tokens[index])))
        if not can_pad.any():
            return

        def create_padding(feature_indices: list[int]) -> TextEdit:
            return PADDING.create_edit(" ".join(tokens[feature_indices]))

        for level in dict.fromkeys((0, self._find_last_level(edits, self.padding_cost))):
            cost = edits.costs[level] + self.padding_cost
            additions = map(create_padding, self._iterate_token_lists(weights, can_pad))
            self._submit_additions(edits, level, additions, cost, PADDING_SOLVER_NAME)

    def _submit_compound_words(self, edits: PricedEdits, weights: FloatArray) -> None:
        """Spend the last edit on one word made of the best repeatable tokens, trying the shortest word first."""
        level = self._find_last_level(edits, self.space.costs[INSERTION.name])
        words = map(
            self.token_map.build_compound_word, self._iterate_token_lists(weights, self.token_map.can_repeat)
        )
        self._submit_additions(
            edits, level, map(INSERTION.create_edit, words), self.space.cost_limit, COMPOUND_SOLVER_NAME
        )

    def _submit_additions(
        self, edits: PricedEdits, level: int, additions: Iterable[TextEdit], min_cost: float, solver_name: str
    ) -> None:
        """Try each of `additions` after the edits of `level`, on the texts whose best evasion exceeds `min_cost`."""
        for addition in additions:
            is_unsolved = self.state.cost[self.row_indices] > min_cost
            if not is_unsolved.any():
                return
            self._submit_level(edits, level, is_unsolved, [addition], solver_name)

    def _submit_level(
        self,
        edits: PricedEdits,
        level: int,
        text_mask: BoolArray,
        additions: list[TextEdit],
        solver_name: str,
    ) -> None:
        """Submit the texts in `text_mask` after their best edits at `level`, and then `additions`."""
        texts = []
        for text_index in np.flatnonzero(text_mask).tolist():
            text = self.state.X[self.row_indices[text_index]]
            script = self.model.create_script(text, *edits.get_count_changes(text_index, level), self.space)
            texts.append(self.space.edit_text(text, script + additions))
        self.state.submit_candidates(self.row_indices[text_mask], np.array(texts, dtype=object), solver_name)

    def _find_last_level(self, edits: PricedEdits, reserved_cost: float) -> int:
        """Return the most expensive level that leaves `reserved_cost` of the budget."""
        return int(np.flatnonzero(edits.costs + reserved_cost <= self.space.cost_limit)[-1])

    def _iterate_token_lists(self, weights: FloatArray, feature_mask: BoolArray) -> Iterator[list[int]]:
        """Yield ever longer lists that repeat the best features in `feature_mask`."""
        features = np.flatnonzero(feature_mask)
        features = features[np.argsort(-weights[features], kind="stable")]
        useful_count = max(1, int((weights[features] > 0).sum()))
        shapes = {
            (min(size, useful_count), 1 if self.model.is_binary else repeat_count)
            for size in COMPOUND_SIZES
            for repeat_count in REPEAT_COUNTS
        }
        for size, repeat_count in sorted(shapes, key=lambda shape: (shape[0] * shape[1], shape)):
            if size * repeat_count <= MAX_COMPOUND_TOKENS:
                yield features[:size].tolist() * repeat_count

    def _bound_added_gain(self, weights: FloatArray, bias: float, feature_mask: BoolArray) -> float:
        """Return the most that added features of `feature_mask` raise the margin, or its numerator under a norm."""
        model = self.model
        if not feature_mask.any():
            return 0.0
        if model.is_normalised:
            # Added values u raise N + bias * sqrt(S) by at most weights @ u + max(bias, 0) * sum(u).
            weights = weights + max(bias, 0)
        gain = float(np.maximum(weights, 0)[feature_mask] @ model.term_weights[feature_mask])
        return gain if model.is_binary or gain == 0 else np.inf
