"""Word edits that a model's gradient proposes, and its real predictions confirm."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

from bayesguard.attacks.text.evaluator import Script, ScriptEvaluator, Stage
from bayesguard.models.adapters.base import TextGradient
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.text.operators.base import TextEdit
from bayesguard.threat.text.operators.misspelling import Misspelling
from bayesguard.threat.text.operators.rewrite import RewriteOperator
from bayesguard.utils.typing import BoolArray

STEP_SIZES = (3, 4, 2, 8, 1, 2, 4, 1)  # words that each step rewrites
MAX_PROPOSED_WORDS = 12  # in one step: those to which the margin is most sensitive
MAX_ENUMERATED_WORD_LENGTH = 20
REPLACEMENT_CACHE_SIZE = 256


class _Proposal(NamedTuple):
    """An edit, and its estimated gain per cost."""

    gain: float
    edit: TextEdit


class GradientQueue:
    """Collects the gradient requests of concurrent searches, so that they share passes through the model.

    Parameters
    ----------
    target_model : TargetModel
    """

    def __init__(self, target_model: TargetModel) -> None:
        self._target_model = target_model
        self._is_supported = not target_model.steps
        self._requests: dict[int, tuple[str, BoolArray]] = {}
        self._gradients: dict[int, TextGradient] = {}

    def request_gradient(
        self, row_index: int, success_mask: BoolArray, text: str
    ) -> Stage[TextGradient | None]:
        """Return the gradient at a text of one row, or None if the model has none."""
        if not self._is_supported:
            return None
        self._requests[row_index] = (text, success_mask)
        yield np.zeros(0, dtype=object)  # lets the other searches add their requests
        if row_index in self._requests:
            texts, success_masks = zip(*self._requests.values(), strict=True)
            model = self._target_model
            gradients = model.adapter.compute_text_gradients(model.core, list(texts), np.array(success_masks))
            self._is_supported = gradients is not None
            self._gradients.update(zip(self._requests, gradients or (), strict=False))
            self._requests.clear()
        return self._gradients.pop(row_index, None)


def follow_gradient(
    evaluator: ScriptEvaluator, operators: Sequence[RewriteOperator], base: Script, budget: float
) -> Stage[Script]:
    """Return the best edits to add to `base`, at most one for each word; none if the model has no gradient.

    Parameters
    ----------
    evaluator : ScriptEvaluator
    operators : sequence of RewriteOperator
        Operators of positive cost.
    base : tuple of TextEdit
    budget : float
        For the returned edits.
    """
    costs = evaluator.space.costs
    edits: dict[str, TextEdit] = {}
    tried_edits: set[TextEdit] = set()
    gradient = None
    for step_size in STEP_SIZES:
        if evaluator.is_finished or not operators:
            break
        script = (*base, *edits.values())
        gradient = gradient or (yield from evaluator.compute_gradient(script))
        if gradient is None:
            break
        new_edits = edits.copy()
        for _, edit in _propose_edits(evaluator, operators, gradient, edits, tried_edits):
            extended = new_edits | {edit.word: edit}
            if step_size and sum(costs[edit.operator_name] for edit in extended.values()) <= budget:
                new_edits = extended
                tried_edits.add(edit)
                step_size -= 1
        if (yield from evaluator.select_best_script([(*base, *new_edits.values())], script)) != script:
            edits = new_edits
            gradient = None
    return tuple(edits.values())


def _propose_edits(
    evaluator: ScriptEvaluator,
    operators: Sequence[RewriteOperator],
    gradient: TextGradient,
    edits: dict[str, TextEdit],
    tried_edits: set[TextEdit],
) -> list[_Proposal]:
    """Return the best untried edit of each sensitive word, the largest gain first."""
    space = evaluator.space
    source = evaluator.source
    edited = space.parse_text(gradient.text)
    spans = {}
    for word in source.occurrences:
        indices = edited.find_occurrences(edits[word].replacement if word in edits else word)
        if indices and any(space.is_allowed(operator, word) for operator in operators):
            spans[word] = (edited.starts[indices[0]], edited.starts[indices[0] + 1])

    proposals = []
    for word in sorted(spans, key=lambda word: -gradient.compute_sensitivity(*spans[word]))[
        :MAX_PROPOSED_WORDS
    ]:
        spelling = source.pieces[source.occurrences[word][0]]
        word_proposals: list[_Proposal] = []
        for operator in operators:
            if space.is_allowed(operator, word) and (replacements := _list_replacements(operator, spelling)):
                gains = gradient.estimate_gains(*spans[word], replacements) / space.costs[operator.name]
                ranked = (
                    _Proposal(gains[index], operator.create_edit(word, replacements[index]))
                    for index in np.argsort(-gains, kind="stable")
                )
                word_proposals += islice((entry for entry in ranked if entry.edit not in tried_edits), 1)
        proposals += sorted(word_proposals)[-1:]
    return sorted(proposals, reverse=True)


@lru_cache(REPLACEMENT_CACHE_SIZE)
def _list_replacements(operator: RewriteOperator, spelling: str) -> tuple[str, ...]:
    """Return the operator's variants, and for a misspelling also those with any other ASCII letter."""
    replacements = operator.generate_variants(spelling)
    if replacements and isinstance(operator, Misspelling) and len(spelling) <= MAX_ENUMERATED_WORD_LENGTH:
        letters = ascii_lowercase.upper() if spelling.isupper() else ascii_lowercase
        replacements += [
            spelling[:index] + letter + spelling[index + replaced_count :]
            for index in range(len(spelling))
            for replaced_count in (0, 1)
            for letter in letters
        ]
    return tuple(replacement for replacement in dict.fromkeys(replacements) if replacement != spelling)
