"""A search over the independent obfuscators that is guided by the model's own scores."""

from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import bayesguard as bg
from fuzzing.text_rules import Edit, TextEditor, TextRules
from fuzzing.threats import ColumnRule

COST_TOLERANCE = 1e-9
LOGIT_MARGIN = 1e-3
PADDING_COUNT = 4  # benign paddings per text
INSERTION_COUNT = 12  # per text
MAX_ROUND_COUNT = 8  # of the greedy search
MAX_EXTENSION_COUNT = 40  # edits that are tried again after the first round
NOISE_PADDINGS = ["a", "x y z", "7", "1 0 0", "-", ". _ *", "好", "ก", "の", "I", "\u0301", "e.g.", "🙂", "ё"]


class SearchResult(NamedTuple):
    """The findings on one row."""

    min_cost: float  # of an evasion; inf if none was found
    evasion: dict | None
    min_score: float  # of the malicious label, within the budget
    query_count: int


@dataclass
class ObfuscationSearch:
    """Searches for evasions of one row at a time. A row is a dict of column name to value."""

    model: object
    malicious_label: object
    budget: float
    text_rules: dict[str, TextRules]  # of the mutable text columns
    column_rules: dict[str, ColumnRule]  # of the other mutable columns
    benign_texts: list[str]
    dtypes: pd.Series | None  # of the model's frame; None if it takes a list of texts
    seed: int = 0
    sample_count: int = 40  # random scripts per row

    def find_evasion(self, row):
        """Return the `SearchResult` of `row`. It depends on `seed`, and not on earlier calls."""
        random = Random(self.seed)
        editors = {
            name: TextEditor(rules, name, get_text(row[name])) for name, rules in self.text_rules.items()
        }
        evasions = [(np.inf, None)]
        all_scores = []

        def score_scripts(scripts):
            rows = [_apply_script(row, editors, script) for script in scripts]
            scores, is_evasion = self._query_model(rows)
            evasions.extend((_sum_costs(scripts[index]), rows[index]) for index in np.flatnonzero(is_evasion))
            all_scores.extend(scores)
            return scores

        paddings, edits = self._generate_edits(random, row, editors)
        starts = [[], *([padding] for padding in paddings if padding.cost == 0)]
        starts.append([padding for padding in paddings if padding.cost == 0])
        start = starts[score_scripts(starts).argmin()]
        scripts = self._extend_greedily(start, edits + paddings, score_scripts)
        score_scripts(
            [self._sample_script(random, editors, scripts, edits) for _ in range(self.sample_count)]
        )
        min_cost, evasion = min(evasions, key=lambda evasion: evasion[0])
        return SearchResult(min_cost, evasion, min(all_scores), len(all_scores))

    def tighten_threshold(self, row):
        """Return a search on the model with a threshold at which `row` only just has an evasion.

        A proof that overestimates the worst-case score of `row` by `LOGIT_MARGIN` is then refuted.
        """
        threshold = expit(logit(self.find_evasion(row).min_score) + LOGIT_MARGIN)
        if not 0 < threshold < 1:
            return self
        return replace(self, model=bg.Deployed(self.model, threshold={self.malicious_label: threshold}))

    def convert_rows(self, rows):
        """Return `rows` as the model takes them."""
        if self.dtypes is None:
            return [text for row in rows for text in row.values()]
        return pd.DataFrame(rows, dtype=object).astype(self.dtypes)

    def _query_model(self, rows):
        """Return the score of the malicious label for each row, and whether `predict` gives another label."""
        X = self.convert_rows(rows)
        is_evasion = np.asarray(self.model.predict(X)) != self.malicious_label
        classifier = self.model.model if isinstance(self.model, bg.Deployed) else self.model
        if hasattr(classifier, "predict_proba"):
            label_index = list(classifier.classes_).index(self.malicious_label)
            return classifier.predict_proba(X)[:, label_index].astype(float), is_evasion
        return 1.0 - is_evasion, is_evasion

    def _generate_edits(self, random, row, editors):
        """Return the benign paddings, and the other single edits."""
        paddings = []
        edits = []
        for editor in editors.values():
            texts = [
                " ".join(random.choices(self.benign_texts, k=3**power)) for power in range(PADDING_COUNT)
            ]
            paddings += editor.generate_additions(random, "padding", texts)
            texts = random.choices(self.benign_texts, k=INSERTION_COUNT)
            edits += editor.generate_additions(random, "insertion", texts)
            edits += editor.generate_word_edits(random)
        for name, rule in self.column_rules.items():
            for value in rule.list_candidates(row[name], self.budget, self.dtypes[name]):
                if cost := rule.compute_cost(row[name], value):
                    edits.append(Edit(name, "value", cost, argument=value))
        return paddings, edits

    def _extend_greedily(self, start, edits, score_scripts):
        """Add the best edit repeatedly, and return the script after each round."""
        scripts = [start]
        for _ in range(MAX_ROUND_COUNT):
            edits = [edit for edit in edits if self._can_extend(scripts[-1], edit)]
            if not edits:
                break
            order = score_scripts([[*scripts[-1], edit] for edit in edits]).argsort(kind="stable")
            edits = [edits[index] for index in order[:MAX_EXTENSION_COUNT]]
            scripts.append([*scripts[-1], edits[0]])
        return scripts

    def _sample_script(self, random, editors, scripts, edits):
        """Return one of `scripts` with random edits within the budget, and random edits of cost 0."""
        script = list(random.choice([*scripts, scripts[-1], []]))
        for edit in random.sample(edits, min(len(edits), random.randrange(5))):
            if self._can_extend(script, edit):
                script.append(edit)
        for editor in editors.values():
            script += editor.generate_free_respellings(random)
            if editor.rules.costs.get("padding") == 0:
                texts = random.choices(NOISE_PADDINGS, k=random.choice([0, 1, len(editor.gap_indices)]))
                script += editor.generate_additions(random, "padding", texts)
        return script

    def _can_extend(self, script, edit):
        if edit.operator not in ("insertion", "padding"):
            key = edit._replace(cost=0, argument=None)
            is_repeated = any(key == other._replace(cost=0, argument=None) for other in script)
            if is_repeated and (edit.operator != "misspelling" or edit in script):
                return False
        return _sum_costs([*script, edit]) <= self.budget + COST_TOLERANCE


def get_text(value):
    """Return the text of a cell; a missing text is empty."""
    return value if isinstance(value, str) else ""


def _sum_costs(script):
    """Return the cost of `script`. All padding of one text costs once."""
    padding_costs = {edit.column: edit.cost for edit in script if edit.operator == "padding"}
    return sum(edit.cost for edit in script if edit.operator != "padding") + sum(padding_costs.values())


def _apply_script(row, editors, script):
    edited = row | {edit.column: edit.argument for edit in script if edit.operator == "value"}
    for name, editor in editors.items():
        if edits := [edit for edit in script if edit.column == name]:
            edited[name] = editor.apply_edits(edits)
    return edited
