"""The edits that apply to a whole text for at most one cost: rewriting every word, and padding."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain

import numpy as np

from bayesguard.attacks.text.additions import Additions
from bayesguard.attacks.text.evaluator import ResultT, Script, ScriptEvaluator, Stage, list_prefix_sizes
from bayesguard.attacks.text.importance import measure_gains, rank_words
from bayesguard.threat.text.draft import NO_OFFSET
from bayesguard.threat.text.operators import DELETION, INSERTION, OPERATORS, PADDING
from bayesguard.threat.text.operators.base import ALL_WORDS
from bayesguard.threat.text.words import MAX_TEXT_LENGTH

STAGE_QUERY_FRACTION = 0.25  # of the remaining queries, for one list of candidates
MAX_REFINED_WORDS = 20
FREE_VARIANT_COUNT = 8  # of each operator, for one word
PADDING_GROWTH = 4
MAX_PADDING_RATIO = 16  # of the padding's length to the text's
TRUNCATING_PADDING_LENGTH = 4000  # characters; at the start of a text, they fill a window of 512 tokens
PREPEND_OFFSET = 0


def search_free_edits(evaluator: ScriptEvaluator, additions: Additions) -> Stage[Script]:
    """Return the best script of cost 0. A style, which is a script on `ALL_WORDS`, is combined with padding."""
    styles = evaluator.space.generate_free_scripts()
    if DELETION in evaluator.space.free_operators:
        styles.append((DELETION.create_edit(ALL_WORDS),))
    style = yield from _select_style(evaluator, styles, ())
    padding = yield from search_padding(evaluator, additions, ())
    if padding:  # it may have lowered one score of the model, so that another one decides
        style = yield from _select_style(evaluator, [style, *styles] if style else styles, padding)
    if evaluator.is_finished or not style:
        return padding

    # Rewriting every word also removes those that help the attacker.
    probes = create_style_probes(evaluator, style)
    ranking = yield from rank_words(evaluator, padding, probes)
    if evaluator.is_finished:
        return padding
    helpful_count = sum(gain > 0 for gain in ranking.gains.values())
    sizes = sorted(
        {helpful_count, *list_prefix_sizes(len(probes))}, key=lambda size: abs(size - helpful_count)
    )
    scripts = [padding + join_scripts(probes[word] for word in ranking.words[:size]) for size in sizes]
    scripts = [padding + join_scripts(probes.values()), *limit_candidates(evaluator, scripts, padding)]
    script = yield from evaluator.select_best_script(scripts, padding)
    return (yield from _refine_free_edits(evaluator, script, padding, ranking.words[:MAX_REFINED_WORDS]))


def search_padding(evaluator: ScriptEvaluator, additions: Additions, base: Script) -> Stage[Script]:
    """Return `base` with the best padding that `cost_limit` allows, if any raises the margin."""
    if evaluator.is_finished or not _can_pad(evaluator):
        return base
    paddings = limit_candidates(evaluator, [*additions.paddings, *additions.words], base)
    gains = yield from measure_gains(evaluator, base, [create_padding(evaluator, text) for text in paddings])
    if evaluator.is_finished or not paddings:
        return base

    # A model that truncates its input, or has a constant score near the text, shows no gain until there is more.
    order = np.argsort(-np.array(gains), kind="stable")
    helpful_paddings = [paddings[index] for index in order if gains[index] >= 0]
    best_padding = paddings[order[0]]
    scripts = [base + create_padding(evaluator, best_padding)]
    text_length = len(evaluator.source.text)
    max_length = min(
        max(MAX_PADDING_RATIO * text_length, TRUNCATING_PADDING_LENGTH),
        evaluator.remaining_characters * STAGE_QUERY_FRACTION / PADDING_GROWTH,
        MAX_TEXT_LENGTH - text_length - 1,
    )
    repeated = [
        text
        for padding in dict.fromkeys([best_padding, " ".join(helpful_paddings)])
        for text in _repeat_text(padding, int(max_length))
    ]
    candidates = [
        base + create_padding(evaluator, text, is_prepended=is_prepended)
        for text in sorted(repeated, key=len)
        for is_prepended in (False, True)
    ]
    # If the queries do not suffice, the longest paddings are kept.
    scripts += limit_candidates(evaluator, candidates[::-1], base)[::-1]
    return (yield from evaluator.select_best_script(scripts, base))


def create_padding(evaluator: ScriptEvaluator, text: str, *, is_prepended: bool = False) -> Script:
    """Return the edits that add `text`: one padding, or else an insertion of each word."""
    offset = PREPEND_OFFSET if is_prepended else NO_OFFSET
    if evaluator.space.costs.get(PADDING.name, np.inf) <= evaluator.cost_limit:
        return (PADDING.create_edit(text, offset=offset),)
    return tuple(INSERTION.create_edit(word, offset=offset) for word in evaluator.space.split_words(text))


def create_style_probes(evaluator: ScriptEvaluator, style: Script) -> dict[str, Script]:
    """Return the edits that apply `style` to each word that the threat allows."""
    probes = {}
    for word, indices in evaluator.source.occurrences.items():
        probe = tuple(
            edit._replace(word=word)
            for edit in style
            if evaluator.space.is_allowed(OPERATORS[edit.operator_name], word)
            for _ in range(len(indices) if edit.operator_name == DELETION.name else 1)
        )
        if probe:
            probes[word] = probe
    return probes


def join_scripts(scripts: Iterable[Script]) -> Script:
    """Return the concatenation of `scripts`."""
    return tuple(chain.from_iterable(scripts))


def limit_candidates(evaluator: ScriptEvaluator, candidates: list[ResultT], base: Script) -> list[ResultT]:
    """Return as many of the first `candidates` as leave queries for the later stages; at least one."""
    return candidates[: max(int(evaluator.count_remaining_queries(base) * STAGE_QUERY_FRACTION), 1)]


def _refine_free_edits(
    evaluator: ScriptEvaluator, script: Script, padding: Script, words: list[str]
) -> Stage[Script]:
    """Choose each word's best free variant in turn, since one style need not suit every word."""
    reserved_query_count = evaluator.count_remaining_queries(padding) * (1 - STAGE_QUERY_FRACTION)
    for word in words:
        if evaluator.is_finished or evaluator.count_remaining_queries(padding) <= reserved_query_count:
            break
        edits = evaluator.space.generate_word_edits(evaluator.source, word, FREE_VARIANT_COUNT)
        other_edits = padding + tuple(edit for edit in script[len(padding) :] if edit.word != word)
        scripts = [(*other_edits, edit) for edit in edits if not evaluator.space.costs[edit.operator_name]]
        scripts = limit_candidates(evaluator, [other_edits, *scripts], padding)
        script = yield from evaluator.select_best_script(scripts, script)
    return script


def _select_style(evaluator: ScriptEvaluator, styles: list[Script], base: Script) -> Stage[Script]:
    """Return the best style of those that change the margin, or an empty one."""
    if evaluator.is_finished:
        return ()
    candidates = limit_candidates(evaluator, styles, base)
    if len(candidates) < len(
        styles
    ):  # the longest composition defeats a model that undoes only some operators
        candidates[-1] = max(styles, key=len)
    styles = candidates
    scripts = [join_scripts(create_style_probes(evaluator, style).values()) for style in styles]
    gains = yield from measure_gains(evaluator, base, scripts)
    effective_indices = [index for index, gain in enumerate(gains) if gain and gain > -np.inf]
    return styles[max(effective_indices, key=gains.__getitem__)] if effective_indices else ()


def _can_pad(evaluator: ScriptEvaluator) -> bool:
    costs = evaluator.space.costs
    return costs.get(PADDING.name, np.inf) <= evaluator.cost_limit or costs.get(INSERTION.name) == 0


def _repeat_text(text: str, max_length: int) -> list[str]:
    """Return `text` repeated 1, 4, 16, ... times, up to `max_length` characters."""
    max_count = max(max_length // (len(text) + 1), 1)
    counts = {min(PADDING_GROWTH**exponent, max_count) for exponent in range(max_count.bit_length())}
    return [" ".join([text] * count) for count in sorted(counts)] if text else []
