"""Writes the rows that evade a `MonotoneTextModel`, given the targets that its monotone margin depends on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from bayesguard.attacks.solvers.target_search import select_targets
from bayesguard.attacks.solvers.token_cover import ALL_OCCURRENCES, TokenCover
from bayesguard.models.monotone_text import MonotoneTextModel, NormalisedLinearModel
from bayesguard.models.representations.character_table import LETTER_VIEW
from bayesguard.models.representations.token_features import RowParts, SpaceWithTexts, get_text_spaces
from bayesguard.threat.base import EncodedRows
from bayesguard.threat.text.draft import ParsedText
from bayesguard.threat.text.operators import DELETION, INSERTION, PADDING
from bayesguard.threat.text.operators.base import TextEdit
from bayesguard.threat.text.operators.rewrite import RewriteOperator
from bayesguard.threat.text.space import TextSpace
from bayesguard.threat.utility import compute_flagged_margins
from bayesguard.utils.typing import FloatArray

PADDING_WORD_COUNTS = (10, 100, 2_000)
WORST_CASE_WORD_COUNT = 300  # every proof is checked with this padding, so it must be cheap
MAX_VARIANT_COUNT = 16  # of each operator, for one word
MAX_VARIANT_CHARACTERS = 100_000  # in all variants of a text that are scored for one word and operator
MAX_FILLER_COUNT = 20_000
COMPOUND_SEPARATOR = "qq"  # rare, so that few tokens span two parts of a compound word

Scripts = list[list[TextEdit]]  # one for each text column


class _Column(NamedTuple):
    """One text column of the attacked row. `space` is None if the column is frozen."""

    space: TextSpace | None
    text: str
    source: ParsedText | None

    def edit_text(self, edits: Sequence[TextEdit]) -> str:
        if self.space is None or self.source is None or not edits:
            return self.text
        return self.space.edit_text(self.source, edits)


class EvasionWriter:
    """Generates candidates for the rows of `space`.

    Parameters
    ----------
    model : MonotoneTextModel
    space : TextSpace or MixedSpace
        The feasible edits. It has the text columns of `model`.
    """

    def __init__(self, model: MonotoneTextModel, space: SpaceWithTexts) -> None:
        self.model = model
        self.space = space
        self.text_spaces = get_text_spaces(space)

    def generate_candidates(
        self,
        row: EncodedRows,
        cover: TokenCover,
        weights: FloatArray,
        targets: Sequence[int],
        column_values: FloatArray,
        *,
        is_worst_case: bool,
    ) -> Iterator[EncodedRows]:
        """Yield edits of `row`, the cheapest and shortest first.

        Parameters
        ----------
        row : ndarray
            One encoded row, with a leading axis.
        cover : TokenCover
            Its cover.
        weights : ndarray of shape (feature_count,)
            What destroying each feature of `cover` gains. It is copied before the first candidate.
        targets : sequence of int
            The paid targets of `cover` to destroy.
        column_values : ndarray of shape (column_count,)
            The new value of each column of a table, if it is a target.
        is_worst_case : bool
            Whether to yield only the strongest candidates.
        """
        features = np.unique(cover.features[weights[cover.features] > 0])
        cover = cover.select_occurrences(np.flatnonzero(np.isin(cover.features, features)))
        row_weights = weights[features]
        cover.features = np.searchsorted(features, cover.features)
        attack = _RowAttack(self, row, cover, row_weights, column_values)
        return attack.generate_worst_cases(targets) if is_worst_case else attack.generate_evasions(targets)

    def compute_token_weights(self, column_index: int, texts: Sequence[str]) -> FloatArray:
        """Return the total monotone weight of each text in one text column."""
        features = self.model.features_
        start, end = features.feature_offsets[column_index : column_index + 2]
        return features.matchers[column_index].find_features(texts) @ self.model.weights_[start:end]

    @property
    def can_pad_freely(self) -> bool:
        """Whether every text column can be padded at no cost, with words that lower the ordinary margin."""
        return all(
            space and space.costs.get(PADDING.name) == 0 and words
            for space, words in zip(self.text_spaces, self.benign_words, strict=True)
        )

    @cached_property
    def benign_words(self) -> list[list[str]]:
        """For each text column, the words without monotone weight that most lower the ordinary margin."""
        return [self._rank_benign_words(index, space) for index, space in enumerate(self.text_spaces)]

    def _rank_benign_words(self, column_index: int, space: TextSpace | None) -> list[str]:
        if space is None:
            return []
        model = self.model
        vocabulary = model.features_.vocabularies[column_index][LETTER_VIEW]
        words = [word for word in vocabulary if word.isalnum()]
        features = model.features_.matchers[column_index].find_features(words)
        start, end = model.features_.feature_offsets[column_index : column_index + 2]
        margins: FloatArray = np.zeros(
            len(words)
        )  # for the user's pipeline: the vocabulary is sorted by frequency
        if isinstance(model.ordinary_model_, NormalisedLinearModel):
            scores = features @ model.ordinary_model_.coefficients[start:end]
            margins = compute_flagged_margins(scores, model.flagged_mask_)
        is_useful = (features @ model.weights_[start:end] == 0) & (margins <= 0)
        ranked_words = (words[index] for index in np.argsort(margins, kind="stable") if is_useful[index])
        allowed_words = (word for word in ranked_words if space.can_pad(word) or space.can_insert(word))
        return list(islice(allowed_words, PADDING_WORD_COUNTS[-1]))


class _RowAttack:
    """The candidates of one row. The parameters are those of `EvasionWriter.generate_candidates`."""

    def __init__(
        self,
        writer: EvasionWriter,
        row: EncodedRows,
        cover: TokenCover,
        weights: FloatArray,
        column_values: FloatArray,
    ) -> None:
        self.writer = writer
        self.space = writer.space
        self.row = row
        self.cover = cover
        self.weights = weights
        self.column_values = column_values
        parts = RowParts.from_encoded(self.space, row)
        self.matrix = parts.matrix
        self.columns = [
            _Column(space, text, space.parse_text(text) if space else None)
            for space, (text,) in zip(writer.text_spaces, parts.text_columns, strict=True)
        ]
        self.target_offsets = np.cumsum([0, *(len(targets.words) for targets in cover.word_targets)])
        operator_costs = [
            space.costs.get(operator.name, np.inf)
            for space in writer.text_spaces
            for operator in (PADDING, INSERTION)
            if space
        ]
        self.addition_cost = min(operator_costs, default=np.inf)

    def generate_worst_cases(self, targets: Sequence[int]) -> Iterator[EncodedRows]:
        """Yield the row with `targets` destroyed and, if that costs an edit, one with a target fewer."""
        for selected in self._propose_targets(targets)[:2]:
            scripts = self._destroy_words(selected)
            if self._can_add_text(selected):
                scripts = self._add_benign_text(scripts, WORST_CASE_WORD_COUNT)
            yield self._build_row(selected, scripts)

    def generate_evasions(self, targets: Sequence[int]) -> Iterator[EncodedRows]:
        """Yield candidates with `targets` destroyed, and then with the whole budget spent."""
        yield from self._generate_variants(targets)
        strongest = self._select_greedily(self.space.cost_limit)
        for selected in self._propose_targets(strongest):
            if selected != targets:
                yield from self._generate_variants(selected)

    def _propose_targets(self, targets: Sequence[int]) -> list[Sequence[int]]:
        """Return `targets` and, if they leave no budget for added text, a set that does."""
        if self._can_add_text(targets) or self.addition_cost > self.space.cost_limit:
            return [targets]
        return [targets, self._select_greedily(self.space.cost_limit - self.addition_cost)]

    def _select_greedily(self, budget: float) -> Sequence[int]:
        return select_targets(self.cover, self.weights, budget, max_node_count=0).targets or ()

    def _can_add_text(self, targets: Sequence[int]) -> bool:
        return self.cover.costs[list(targets)].sum() + self.addition_cost <= self.space.cost_limit

    def _generate_variants(self, targets: Sequence[int]) -> Iterator[EncodedRows]:
        scripts = self._destroy_words(targets)
        yield self._build_row(targets, scripts)
        if self._can_add_text(targets):
            for word_count in PADDING_WORD_COUNTS:
                yield self._build_row(targets, self._add_benign_text(scripts, word_count))
            scripts = self._add_benign_text(scripts, PADDING_WORD_COUNTS[-1])
        # What remains are the tokens that span whitespace, or have a character with a different substitute.
        scripts = [
            self._apply_free_edits(index, column.space, script) if column.space else script
            for index, (column, script) in enumerate(zip(self.columns, scripts, strict=True))
        ]
        yield self._build_row(targets, scripts)

    def _destroy_words(self, targets: Sequence[int]) -> Scripts:
        """Return the edits of `targets` and of the free targets, each the best given the earlier ones."""
        is_relevant = np.zeros(len(self.cover.costs), bool)
        if (self.cover.costs == 0).any():
            is_relevant[self.cover.character_targets[self.cover.spans]] = True
        free_targets = np.flatnonzero(is_relevant & (self.cover.costs == 0)).tolist()
        scripts: Scripts = [[] for _ in self.columns]
        for target in [*free_targets, *targets]:
            column_index = int(np.searchsorted(self.target_offsets, target, side="right")) - 1
            if column_index < len(self.columns):
                options = self._list_word_edits(column_index, target)
                scripts[column_index] = self._extend_script(column_index, scripts[column_index], options)
        return scripts

    def _list_word_edits(self, column_index: int, target: int) -> list[list[TextEdit]]:
        """Return the alternative edits of a target that have its cost, or the cheapest that destroy it."""
        space, text, source = self.columns[column_index]
        assert space is not None
        assert source is not None
        word_targets = self.cover.word_targets[column_index]
        word = word_targets.words[target - self.target_offsets[column_index]]
        offset = int(word_targets.offsets[target - self.target_offsets[column_index]])
        if offset != ALL_OCCURRENCES:
            return [[DELETION.create_edit(word, offset=offset)]]
        options: dict[float, list[list[TextEdit]]] = {}
        if space.can_delete(word):
            count = len(source.occurrences[word])
            options[count * space.costs[DELETION.name]] = [[DELETION.create_edit(word)] * count]
        if self.cover.costs[target] in options:  # no other edit of the same cost removes more
            return options[self.cover.costs[target]]
        variant_count = int(np.clip(MAX_VARIANT_CHARACTERS // len(text), 2, MAX_VARIANT_COUNT))
        for operator in space.operators:
            if isinstance(operator, RewriteOperator) and operator.replaces_word:
                edits = operator.generate_word_edits(source, word, variant_count)
                if edits and space.is_allowed(operator, word):
                    options.setdefault(space.costs[operator.name], []).extend([edit] for edit in edits)
        return options[min(options)] if options else [[]]

    def _extend_script(
        self, column_index: int, script: list[TextEdit], options: Sequence[Sequence[TextEdit]]
    ) -> list[TextEdit]:
        """Return `script` followed by the option that leaves the least monotone weight."""
        scripts = [[*script, *option] for option in options]
        if len(scripts) == 1:
            return scripts[0]
        texts = list(map(self.columns[column_index].edit_text, scripts))
        return scripts[self.writer.compute_token_weights(column_index, texts).argmin()]

    def _add_benign_text(self, scripts: Scripts, word_count: int) -> Scripts:
        """Pad every column if that is free. Otherwise add to the column with the most benign words."""
        scripts = [script.copy() for script in scripts]
        benign_words = self.writer.benign_words
        for index in sorted(range(len(scripts)), key=lambda index: -len(self.columns[index].text)):
            space = self.columns[index].space
            words = benign_words[index][:word_count]
            if space is None or not words:
                continue
            if space.costs.get(PADDING.name) == self.addition_cost:
                scripts[index].append(PADDING.create_edit(" ".join(words)))
            elif compound := self._join_words(index, space, words):
                scripts[index].append(INSERTION.create_edit(compound))
            if self.addition_cost > 0:
                break
        return scripts

    def _join_words(self, column_index: int, space: TextSpace, words: list[str]) -> str:
        """Return one word that contains many of `words`, or the first of them if the threat forbids that."""
        parts = [word for word in words if space.word_pattern.fullmatch(word + COMPOUND_SEPARATOR)]
        framed_parts = [COMPOUND_SEPARATOR + part + COMPOUND_SEPARATOR for part in parts]
        is_neutral = self.writer.compute_token_weights(column_index, framed_parts) == 0
        compound = COMPOUND_SEPARATOR.join(np.array(parts, object)[is_neutral])
        return compound if compound and space.can_insert(compound) else words[0]

    def _apply_free_edits(
        self, column_index: int, space: TextSpace, script: list[TextEdit]
    ) -> list[TextEdit]:
        """Add a neutral word at each whitespace if that is free, and then the best free respelling."""
        text = self.columns[column_index].text
        words = self.writer.benign_words[column_index]
        if words and space.costs.get(PADDING.name) == 0:
            offsets = islice(
                (index for index, character in enumerate(text) if character == " "), MAX_FILLER_COUNT
            )
            fillers = [PADDING.create_edit(words[0], offset=offset) for offset in offsets]
            script = self._extend_script(column_index, script, [[], fillers])
        return self._extend_script(column_index, script, [[], *space.generate_free_scripts()])

    def _build_row(self, targets: Sequence[int], scripts: Scripts) -> EncodedRows:
        texts = [
            np.array([column.edit_text(script)], dtype=object)
            for column, script in zip(self.columns, scripts, strict=True)
        ]
        if isinstance(self.space, TextSpace):
            return texts[0]
        assert self.matrix is not None
        is_changed = np.isin(np.arange(self.target_offsets[-1], len(self.cover.costs)), targets)
        matrix = self.space.table.project_rows(
            self.matrix, np.where(is_changed, self.column_values, self.matrix)
        )
        return self.space.combine_rows(
            self.row, matrix, dict(zip(self.space.text_indices, texts, strict=True))
        )
