"""Ranks the words of a text by how much editing them raises the margin."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from bayesguard.attacks.text.evaluator import Script, ScriptEvaluator, Stage
from bayesguard.threat.text.draft import ParsedText

MAX_PROBED_WORDS = 100  # each takes one query of the whole text
PROBE_QUERY_FRACTION = 0.5  # of the remaining queries
GROUP_COUNT = 8  # in each round of group testing
LONG_WORD_LENGTH = 8


class WordRanking(NamedTuple):
    """The words by descending importance, and the measured gain in margin of those that were edited alone."""

    words: list[str]
    gains: dict[str, float]


def rank_words(evaluator: ScriptEvaluator, base: Script, probes: Mapping[str, Script]) -> Stage[WordRanking]:
    """Measure the gain of each word's probe. If there are too many, estimate first which are worth a query.

    Parameters
    ----------
    evaluator : ScriptEvaluator
    base : tuple of TextEdit
        The edits to which each probe is added.
    probes : mapping of str to tuple of TextEdit
        The edits that remove each word from the model's input.
    """
    words = sorted(probes, key=lambda word: -min(len(word), LONG_WORD_LENGTH))
    query_count = min(int(evaluator.count_remaining_queries(base) * PROBE_QUERY_FRACTION), MAX_PROBED_WORDS)
    if len(words) > query_count:
        if evaluator.limits.is_white_box:
            words = yield from _rank_isolated_words(evaluator, words)
        elif len(words) > 2 * query_count:
            query_count //= 2
            words = yield from _rank_word_groups(evaluator, base, probes, query_count)
    gains = yield from measure_gains(evaluator, base, [probes[word] for word in words[:query_count]])
    gains_by_word = {word: gain for word, gain in zip(words, gains, strict=False) if gain > -np.inf}
    # A word that was not measured ranks between the helpful and the other measured words.
    words.sort(key=lambda word: (-gains_by_word.get(word, 0), word in gains_by_word))
    return WordRanking(words, gains_by_word)


def measure_gains(evaluator: ScriptEvaluator, base: Script, probes: Sequence[Script]) -> Stage[list[float]]:
    """Return how much adding each probe to `base` raises the margin; -inf if it is not evaluated."""
    if not probes:
        return []
    base_margin = yield from evaluator.evaluate_script(base)
    margins = yield from evaluator.evaluate_scripts(base + probe for probe in probes)
    return (margins - (base_margin if np.isfinite(base_margin) else 0)).tolist()


def _rank_isolated_words(evaluator: ScriptEvaluator, words: list[str]) -> Stage[list[str]]:
    """Sort the words by their margin as texts of their own, which takes time linear in the text's length."""
    source = evaluator.source
    margins = yield from evaluator.evaluate_words(["", *(_isolate_word(source, word) for word in words)])
    importances = (margins[0] - margins[1:]) * np.sqrt([len(source.occurrences[word]) for word in words])
    return [words[index] for index in np.argsort(-importances, kind="stable")]


def _isolate_word(source: ParsedText, word: str) -> str:
    """Return the word as it is first spelled. One character keeps its neighbours, with which it forms n-grams."""
    index = source.occurrences[word][0]
    spelling = source.pieces[index]
    return spelling.join(source.get_neighbours(index)).strip() if len(spelling) == 1 else spelling


def _rank_word_groups(
    evaluator: ScriptEvaluator, base: Script, probes: Mapping[str, Script], query_count: int
) -> Stage[list[str]]:
    """Sort the words by adaptive group testing: edit many at once, then subdivide the groups with most gain."""
    if query_count < 2:
        return sorted(probes, key=len, reverse=True)
    base_margin = yield from evaluator.evaluate_script(base)
    groups = [(0.0, list(probes))]
    while query_count >= 2 and (divisible := [group for group in groups if len(group[1]) > 1]):
        group = max(divisible, key=lambda group: group[0])
        groups.remove(group)
        part_count = min(GROUP_COUNT if not groups else 2, query_count, len(group[1]))
        parts = [part.tolist() for part in np.array_split(np.array(group[1], dtype=object), part_count)]
        scripts = [base + tuple(chain.from_iterable(probes[word] for word in part)) for part in parts]
        margins = yield from evaluator.evaluate_scripts(scripts, ignores_cost=True)
        groups += zip((margins - base_margin).tolist(), parts, strict=True)
        query_count -= part_count
    groups.sort(key=lambda group: -group[0] / len(group[1]))
    return [word for _, words in groups for word in sorted(words, key=len, reverse=True)]
