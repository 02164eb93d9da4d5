"""Removes the edits that an evasion does not need, which makes it cheaper and easier to read."""

from __future__ import annotations

from collections import defaultdict

from bayesguard.attacks.text.evaluator import Script, ScriptEvaluator, Stage, list_prefix_sizes
from bayesguard.attacks.text.importance import rank_words
from bayesguard.attacks.text.whole_text import join_scripts
from bayesguard.threat.text.operators import INSERTION, PADDING
from bayesguard.threat.text.operators.base import TextEdit

MAX_ELIMINATED_EDITS = 30  # a longer script is not reduced one edit at a time


def reduce_evasion(evaluator: ScriptEvaluator) -> Stage[None]:
    """Replace the evaluator's `best_text` with a smaller evasion. Only the goal `"cheapest"` removes paid edits."""
    yield from _reduce_rewritten_words(evaluator)
    yield from _shorten_padding(evaluator)
    costs = evaluator.space.costs
    edits = [
        edit
        for edit in _get_best_script(evaluator)
        if evaluator.goal == "cheapest" or not costs[edit.operator_name]
    ]
    for edit in reversed(edits if len(edits) <= MAX_ELIMINATED_EDITS else []):
        remaining_edits = list(_get_best_script(evaluator))
        if edit in remaining_edits and len(remaining_edits) > 1:
            remaining_edits.remove(edit)
            yield from evaluator.evaluate_script(tuple(remaining_edits))


def _reduce_rewritten_words(evaluator: ScriptEvaluator) -> Stage[None]:
    """Keep the free edits of only the most important words."""
    other_edits: list[TextEdit] = []
    probes: dict[str, Script] = defaultdict(tuple)
    for edit in _get_best_script(evaluator):
        if _is_addition(edit) or evaluator.space.costs[edit.operator_name]:
            other_edits.append(edit)
        else:
            probes[edit.word] += (edit,)
    base = tuple(other_edits)
    if len(probes) > 1:
        ranking = yield from rank_words(evaluator, base, probes)
        yield from evaluator.evaluate_scripts(
            base + join_scripts(probes[word] for word in ranking.words[:size])
            for size in list_prefix_sizes(len(probes))
        )


def _shorten_padding(evaluator: ScriptEvaluator) -> Stage[None]:
    """Find the shortest prefix of the added text that evades, by bisection."""
    script = _get_best_script(evaluator)
    is_padding = [
        edit.operator_name == PADDING.name
        or (_is_addition(edit) and not evaluator.space.costs[INSERTION.name])
        for edit in script
    ]
    base = tuple(edit for edit, is_added in zip(script, is_padding, strict=True) if not is_added)
    padding = [edit for edit, is_added in zip(script, is_padding, strict=True) if is_added]
    chunks = [chunk for edit in padding for chunk in edit.word.split()]
    lower_size = 0
    upper_size = len(chunks)
    while upper_size - lower_size > max(upper_size // 8, 1):
        size = (lower_size + upper_size) // 2
        prefix = padding[:size] if len(padding) > 1 else [padding[0]._replace(word=" ".join(chunks[:size]))]
        if (yield from evaluator.evaluate_script((*base, *prefix))) > 0:
            upper_size = size
        else:
            lower_size = size


def _get_best_script(evaluator: ScriptEvaluator) -> Script:
    return () if evaluator.best_text is None else evaluator.best_text.edits


def _is_addition(edit: TextEdit) -> bool:
    return edit.operator_name in (INSERTION.name, PADDING.name)
