"""The edits of single words within a budget: greedy by importance, then by local search and beam search."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from bayesguard.attacks.text.additions import Additions
from bayesguard.attacks.text.evaluator import Script, ScriptEvaluator, Stage, list_prefix_sizes
from bayesguard.attacks.text.gradient_edits import follow_gradient
from bayesguard.attacks.text.importance import MAX_PROBED_WORDS, measure_gains, rank_words
from bayesguard.attacks.text.whole_text import MAX_REFINED_WORDS, join_scripts, limit_candidates
from bayesguard.threat.text.operators import DELETION, INSERTION, PADDING
from bayesguard.threat.text.operators.base import TextEdit, TextEditOperator
from bayesguard.threat.text.operators.rewrite import RewriteOperator

# Of operators with equal costs, those that are most likely to remove a word from the model's input come first.
OPERATOR_ORDER = ("misspelling", "homoglyph", "spacing", "invisible", "digits", "deletion", "synonym", "case")
VARIANT_COUNTS = (4, 16, 128)  # of each operator, in successive passes of the local search
BEAM_WIDTH = 3
MAX_BEAM_EDITS_PER_OPERATOR = 200


class WordEditSearch:
    """Adds edits of positive cost to a script, within the evaluator's `cost_limit`.

    Parameters
    ----------
    evaluator : ScriptEvaluator
    additions : Additions
    base : tuple of TextEdit
        The edits that every candidate starts from.
    """

    def __init__(self, evaluator: ScriptEvaluator, additions: Additions, base: Script) -> None:
        self._evaluator = evaluator
        self._space = evaluator.space
        self._additions = additions
        self._base = base
        self._budget = evaluator.cost_limit - self._space.edit_text(evaluator.source, base).cost
        self._operators = [
            operator
            for operator in self._space.operators
            if 0 < self._space.costs[operator.name] <= self._budget
        ]
        self._rewrite_operators = [
            operator for operator in self._operators if isinstance(operator, RewriteOperator)
        ]
        self._words: list[str] = []  # by descending importance
        self._gains: dict[Script, float] = {}  # of the edits of one word, added to `base`
        self._best_edits: Script = ()

    def run_stages(self) -> Stage[None]:
        """Search until the evaluator is finished, or no stage is left."""
        word_operators = [operator for operator in self._operators if operator not in (INSERTION, PADDING)]
        word_operators.sort(key=lambda operator: (self._space.costs[operator.name], _get_order(operator)))
        stages = [
            self._follow_gradient(),
            *map(self._probe_words, word_operators[:1]),
            self._probe_insertions(),
            *map(self._probe_words, word_operators[1:]),
            *map(self._refine_edits, VARIANT_COUNTS),
            self._search_beam(),
        ]
        for stage in stages:
            if self._evaluator.is_finished or not self._operators:
                return
            yield from stage

    def _follow_gradient(self) -> Stage[None]:
        self._best_edits = yield from follow_gradient(
            self._evaluator, self._rewrite_operators, self._base, self._budget
        )

    def _probe_words(self, operator: TextEditOperator) -> Stage[None]:
        """Measure the gain of the operator's strongest edit of each important word."""
        source = self._evaluator.source
        words = self._words[:MAX_PROBED_WORDS] if len(self._words) > MAX_PROBED_WORDS else source.occurrences
        probes = {
            word: tuple(edits)
            for word in words
            if self._space.is_allowed(operator, word)
            and (edits := operator.generate_word_edits(source, word, 1))
        }
        ranking = yield from rank_words(self._evaluator, self._base, probes)
        self._words = list(dict.fromkeys([*self._words, *ranking.words]))
        self._gains |= {probes[word]: gain for word, gain in ranking.gains.items()}
        if operator is DELETION:  # a model of word presence responds only to the deletion of every occurrence
            repeated = [probes[word] * len(source.occurrences[word]) for word in ranking.words]
            yield from self._measure_probes([probe for probe in repeated if len(probe) > 1])
        yield from self._combine_probes([probes[word] for word in ranking.words if word not in ranking.gains])

    def _probe_insertions(self) -> Stage[None]:
        if INSERTION in self._operators:
            yield from self._measure_probes(
                [(INSERTION.create_edit(word),) for word in self._additions.words]
            )
            yield from self._combine_probes([])

    def _measure_probes(self, probes: list[Script]) -> Stage[None]:
        affordable = [probe for probe in probes if self._compute_cost(probe) <= self._budget]
        if affordable and not self._evaluator.is_finished:
            affordable = limit_candidates(self._evaluator, affordable, self._base)
            gains = yield from measure_gains(self._evaluator, self._base, affordable)
            self._gains.update(zip(affordable, gains, strict=True))

    def _combine_probes(self, unmeasured_probes: list[Script]) -> Stage[None]:
        """Evaluate the prefixes of the probes in order of gain per cost, as if the gains were additive."""
        if self._evaluator.is_finished:
            return
        probes = [probe for probe in self._sort_probes() if self._gains[probe] > 0]
        selected = self._fill_budget([*probes, *unmeasured_probes])
        scripts = [join_scripts(selected[:size]) for size in list_prefix_sizes(len(selected))]
        scripts = limit_candidates(self._evaluator, scripts[::-1], self._base)[::-1]
        for index, probe in enumerate(probes):
            if probe[0].operator_name == INSERTION.name:  # the best insertion may be worth repeating
                selected = self._fill_budget(probes[:index])
                remaining_budget = self._budget - self._compute_cost(join_scripts(selected))
                scripts.append(
                    join_scripts(selected) + probe * int(remaining_budget / self._compute_cost(probe))
                )
                break
        yield from self._update_best_edits(scripts)

    def _refine_edits(self, variant_count: int) -> Stage[None]:
        """Try other edits of each important word in turn, given the best edits of the other words."""
        source = self._evaluator.source
        for word in self._words[:MAX_REFINED_WORDS]:
            if self._evaluator.is_finished:
                return
            edits = [
                edit
                for operator in self._operators
                if self._space.is_allowed(operator, word)
                for edit in operator.generate_word_edits(source, word, variant_count)
            ]
            other_edits = tuple(edit for edit in self._best_edits if not _is_edit_of_word(edit, word))
            if variant_count > VARIANT_COUNTS[0]:
                edits += self._find_helpful_replacements(word)
            scripts = [self._add_edit(other_edits, edit) for edit in edits]
            if variant_count == VARIANT_COUNTS[-1] and other_edits != self._best_edits:
                # A second edit of the same word removes more of its character n-grams.
                scripts += [self._add_edit(self._best_edits, edit) for edit in edits]
            yield from self._update_best_edits([*scripts, other_edits])

    def _find_helpful_replacements(self, word: str) -> list[TextEdit]:
        """Return the edits that turn `word` into a word that raises the margin, such as "call" into "all"."""
        source = self._evaluator.source
        spelling = source.pieces[source.occurrences[word][0]]
        return [
            operator.create_edit(word, replacement)
            for operator in self._rewrite_operators
            if operator.replaces_word and self._space.is_allowed(operator, word)
            for helpful_word in self._additions.helpful_words
            if abs(len(helpful_word) - len(word)) <= 1 and helpful_word != word
            for replacement in (helpful_word, helpful_word.capitalize(), helpful_word.upper())
            if operator.is_variant(spelling, replacement)
        ]

    def _search_beam(self) -> Stage[None]:
        """Extend the best sets of edits by one edit per round. This finds edits that only help together."""
        evaluator = self._evaluator
        words = self._additions.words if INSERTION in self._operators else []
        repeat_limits = self._space.generate_edits(evaluator.source, words, MAX_BEAM_EDITS_PER_OPERATOR)
        repeat_limits |= {edit: 1 for edit in self._best_edits if edit not in repeat_limits}
        names = {operator.name for operator in self._operators} - {PADDING.name}
        pool = [edit for edit in repeat_limits if edit.operator_name in names]
        if not pool:
            return
        round_count = int(self._budget / min(self._space.costs[name] for name in names))
        pool_size = evaluator.count_remaining_queries(self._base) // (BEAM_WIDTH * (round_count - 1) + 1)
        if len(pool) > pool_size:
            pool = sorted(pool, key=lambda edit: -self._gains.get((edit,), 0))[:pool_size]

        beam: list[Script] = [()]
        for _ in range(round_count):
            extended = dict.fromkeys(tuple(sorted((*edits, edit))) for edits in beam for edit in pool)
            edit_sets = [
                edits
                for edits in extended
                if all(count <= repeat_limits[edit] for edit, count in Counter(edits).items())
                and self._compute_cost(edits) <= self._budget
            ]
            if not edit_sets or evaluator.is_finished:
                return
            margins = yield from evaluator.evaluate_scripts(self._base + edits for edits in edit_sets)
            beam = [edit_sets[index] for index in np.argsort(-margins, kind="stable")[:BEAM_WIDTH]]

    def _update_best_edits(self, scripts: Sequence[Script]) -> Stage[None]:
        candidates = [self._base + script for script in dict.fromkeys(scripts)]
        best_script = yield from self._evaluator.select_best_script(candidates, self._base + self._best_edits)
        self._best_edits = best_script[len(self._base) :]

    def _sort_probes(self) -> list[Script]:
        return sorted(self._gains, key=lambda probe: -self._gains[probe] / self._compute_cost(probe))

    def _fill_budget(self, probes: list[Script]) -> list[Script]:
        """Return each word's first probe, skipping those that no longer fit in the budget."""
        selected: dict[tuple[str, bool], Script] = {}
        remaining_budget = self._budget
        for probe in probes:
            key = (probe[0].word, probe[0].operator_name == INSERTION.name)
            cost = self._compute_cost(probe)
            if key not in selected and cost <= remaining_budget:
                selected[key] = probe
                remaining_budget -= cost
        return list(selected.values())

    def _add_edit(self, edits: Script, edit: TextEdit) -> Script:
        """Return `edits` and `edit`, without as many of the least helpful edits as the budget requires."""
        kept_edits = list(edits)
        while kept_edits and self._compute_cost((*kept_edits, edit)) > self._budget:
            kept_edits.remove(min(reversed(kept_edits), key=self._get_word_gain))
        return (*kept_edits, edit)

    def _get_word_gain(self, edit: TextEdit) -> float:
        """Return the measured gain of `edit`, or that of the strongest variant of its word."""
        return self._gains.get((edit._replace(variant=0, replacement=""),), 0)

    def _compute_cost(self, edits: Script) -> float:
        return sum(self._space.costs[edit.operator_name] for edit in edits)


def _get_order(operator: TextEditOperator) -> int:
    return OPERATOR_ORDER.index(operator.name) if operator.name in OPERATOR_ORDER else len(OPERATOR_ORDER)


def _is_edit_of_word(edit: TextEdit, word: str) -> bool:
    return edit.word == word and edit.operator_name != INSERTION.name
