"""Which features of a row survive every free edit, and which paid edits can remove them.

A *target* is what one paid edit can destroy: all occurrences of a word, one occurrence, or the value of a
column. A feature is lost only if each of its occurrences overlaps a destroyed target.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, filterfalse
from typing import NamedTuple

import numpy as np

from bayesguard.models.representations.character_table import BARRIER, SUBSTITUTION_OPERATORS
from bayesguard.models.representations.token_features import (
    RowParts,
    SpaceWithTexts,
    TokenFeatures,
    get_text_spaces,
)
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.text.operators import DELETION
from bayesguard.threat.text.operators.rewrite import RewriteOperator
from bayesguard.threat.text.space import TextSpace
from bayesguard.utils.compiled import compile_kernel
from bayesguard.utils.typing import FloatArray, IndexArray

HARMLESS_OPERATORS = (*SUBSTITUTION_OPERATORS, "spacing", "invisible", "padding", "insertion")
MODELLED_OPERATORS = (*HARMLESS_OPERATORS, "misspelling", "synonym", "deletion")
ALL_OCCURRENCES = -1
UNEDITABLE = 0  # the target of the characters that belong to no word


class WordTargets(NamedTuple):
    """The targets in one text, as parallel sequences.

    Parameters
    ----------
    words : list of str
        The word in lower case.
    offsets : ndarray
        The index of the occurrence in the text, or `ALL_OCCURRENCES`.
    costs : ndarray
        A lower bound on the cost of destroying the target; inf if that is impossible.
    """

    words: list[str]
    offsets: IndexArray
    costs: FloatArray


class Loads(NamedTuple):
    """A linear bound: destroying a set of targets removes at most the sum of their shares of each feature.

    Parameters
    ----------
    present_features : ndarray
        The features that are not lost yet.
    targets, features, shares : ndarray
        The coordinates and values of a sparse matrix of shape (target_count, feature_count).
    """

    present_features: IndexArray
    targets: IndexArray
    features: IndexArray
    shares: FloatArray


@dataclass
class TokenCover:
    """The occurrences in one row that no operator in `HARMLESS_OPERATORS` can remove.

    Parameters
    ----------
    features : ndarray of shape (occurrence_count,)
        The feature of each occurrence, in ascending order.
    spans : ndarray of shape (occurrence_count, 2)
        The first and the last index of each occurrence in `character_targets`.
    character_targets : ndarray
        The target of each character of all text columns. Each column of the table adds one element.
    costs : ndarray of shape (target_count,)
        The cost of each target: those of `word_targets`, and then one for each column of the table.
    word_targets : list of WordTargets
        One for each text column.
    """

    features: IndexArray
    spans: IndexArray
    character_targets: IndexArray
    costs: FloatArray
    word_targets: list[WordTargets]

    def select_occurrences(self, indices: IndexArray) -> TokenCover:
        return replace(self, features=self.features[indices], spans=self.spans[indices])

    def compute_loads(self, costs: FloatArray, budget: float) -> Loads:
        """Return the bound for `budget`, given that the targets of cost 0 are already destroyed."""
        capacity = int((self.spans[:, 1] - self.spans[:, 0] + 1).sum())
        loads = Loads(
            np.empty(len(self.features), int),
            np.empty(capacity, int),
            np.empty(capacity, int),
            np.empty(capacity),
        )
        last_occurrences = np.full(len(costs), -1)
        present_count, share_count = _distribute_shares(
            self.features, self.spans, self.character_targets, costs, budget, last_occurrences, loads
        )
        return Loads(
            loads.present_features[:present_count],
            loads.targets[:share_count],
            loads.features[:share_count],
            loads.shares[:share_count],
        )


def build_token_covers(
    features: TokenFeatures, space: SpaceWithTexts, rows: RowParts
) -> Iterator[TokenCover]:
    """Yield the cover of each row. `space` may use only `MODELLED_OPERATORS`."""
    text_spaces = get_text_spaces(space)
    column_covers = [
        _cover_texts(features, column_index, text_space, texts.tolist())
        for column_index, (text_space, texts) in enumerate(zip(text_spaces, rows.text_columns, strict=True))
    ]
    if isinstance(space, MixedSpace):
        assert rows.matrix is not None
        column_covers.append(_cover_table(features, space, rows.matrix))
    return map(_concatenate_covers, zip(*column_covers, strict=True))


def _concatenate_covers(covers: tuple[TokenCover, ...]) -> TokenCover:
    spans = []
    character_targets = []
    character_count = 0
    target_count = 0
    for cover in covers:
        spans.append(cover.spans + character_count)
        character_targets.append(cover.character_targets + target_count)
        character_count += len(cover.character_targets)
        target_count += len(cover.costs)
    return TokenCover(
        np.concatenate([cover.features for cover in covers]),
        np.concatenate(spans),
        np.concatenate(character_targets),
        np.concatenate([cover.costs for cover in covers]),
        [targets for cover in covers for targets in cover.word_targets],
    )


def _cover_table(features: TokenFeatures, space: MixedSpace, matrix: FloatArray) -> Iterator[TokenCover]:
    """Yield covers in which each column is one target, whose bin is its only feature."""
    bins = features.bins
    assert bins is not None
    bin_indices = bins.find_bin_indices(matrix)
    _, bin_costs = bins.find_cheapest_values(space.table, matrix, use_outer_bounds=True)
    np.put_along_axis(bin_costs, bin_indices, np.inf, axis=1)
    column_costs = np.minimum.reduceat(bin_costs, bins.bin_offsets[:-1], axis=1)
    targets = np.arange(len(bins.column_indices))
    spans = np.column_stack([targets, targets])
    for row_features, costs in zip(bin_indices + features.feature_offsets[-1], column_costs, strict=True):
        yield TokenCover(row_features, spans, targets, costs, [])


def _cover_texts(
    features: TokenFeatures, column_index: int, space: TextSpace | None, texts: list[str]
) -> Iterator[TokenCover]:
    character_map = features.character_table.character_map
    if space is not None:
        characters = set[str]().union(*texts)
        character_map = features.character_table.restrict_to_invariant(characters, space.costs)
        if space.threat.text_edits is None:  # this threat leaves everything between the words free
            free_characters = filterfalse(space.word_pattern.fullmatch, characters)
            character_map.symbols[:, list(map(ord, free_characters))] = BARRIER
    finder = _TargetFinder(space)
    first_feature = features.feature_offsets[column_index]
    for text in texts:
        masked_text = features.character_table.mask_joinable_chunks(text) if space else text
        occurrences = features.matchers[column_index].find_occurrences(masked_text, character_map)
        order = np.argsort(occurrences.features, kind="stable")
        spans = np.column_stack([occurrences.first_indices[order], occurrences.last_indices[order]])
        targets, character_targets = finder.find_targets(text)
        yield TokenCover(
            occurrences.features[order] + first_feature,
            spans.astype(int),
            character_targets,
            targets.costs,
            [targets],
        )


class _TargetFinder:
    """Divides texts into targets under one space, or under None, which allows no edit."""

    def __init__(self, space: TextSpace | None) -> None:
        self.space = space
        self._get_costs = cache(self._compute_costs)

    def find_targets(self, text: str) -> tuple[WordTargets, IndexArray]:
        """Return the targets, of which the first is `UNEDITABLE`, and the target of each character."""
        matches = list(self.space.word_pattern.finditer(text)) if self.space else []
        codes, distinct_words = _encode_words([match[0].lower() for match in matches])
        spans = np.fromiter(chain.from_iterable(match.span() for match in matches), int).reshape(-1, 2)
        costs = np.array(list(map(self._get_costs, distinct_words))).reshape(-1, 2)
        # The first occurrence of a word that can be rewritten stands for all of them.
        is_rewritable = np.isfinite(costs[codes, 0])
        first_positions = np.unique(codes, return_index=True)[1]
        positions, targets = np.unique(
            np.where(is_rewritable, first_positions[codes], np.arange(len(codes))), return_inverse=True
        )
        segment_targets = np.full(2 * len(codes) + 1, UNEDITABLE)
        segment_targets[1::2] = targets + 1
        word_targets = WordTargets(
            ["", *map(distinct_words.__getitem__, codes[positions].tolist())],
            np.append(ALL_OCCURRENCES, np.where(is_rewritable, ALL_OCCURRENCES, spans[:, 0])[positions]),
            np.append(np.inf, costs.min(axis=1)[codes[positions]]),
        )
        return word_targets, segment_targets.repeat(np.diff(spans.ravel(), prepend=0, append=len(text)))

    def _compute_costs(self, word: str) -> tuple[float, float]:
        """Return the cost of rewriting all occurrences of `word`, and that of deleting one."""
        space = self.space
        assert space is not None
        rewrite_cost = np.inf
        for operator in space.operators:
            if isinstance(operator, RewriteOperator) and operator.replaces_word:
                # Misspelling accepts an appended letter wherever it applies, and a synonym is always proposed.
                applies = operator.is_variant(word, f"{word}x") or operator.generate_variants(word, 1)
                if applies and space.is_allowed(operator, word):
                    rewrite_cost = min(rewrite_cost, space.costs[operator.name])
        return rewrite_cost, space.costs[DELETION.name] if space.can_delete(word) else np.inf


def _encode_words(words: list[str]) -> tuple[IndexArray, list[str]]:
    """Return the index of each word among the distinct words, and those words."""
    codes = {word: code for code, word in enumerate(dict.fromkeys(words))}
    return np.fromiter(map(codes.__getitem__, words), int), list(codes)


@compile_kernel
def _distribute_shares(
    features: IndexArray,
    spans: IndexArray,
    character_targets: IndexArray,
    costs: FloatArray,
    budget: float,
    last_occurrences: IndexArray,
    loads: Loads,
) -> tuple[int, int]:
    """Fill `loads`, and return the number of its present features and of its shares.

    For each feature, this greedily selects intact occurrences that have no destructible target in common. The
    attacker must pay for each of them. If their total cost exceeds `budget` the feature is safe, and otherwise
    each target of an occurrence gets that occurrence's fraction of the total.
    """
    present_count = 0
    share_count = 0
    end = 0
    while end < len(features):
        start = end
        while end < len(features) and features[end] == features[start]:
            end += 1
        first_share = share_count
        total_cost = 0.0
        for occurrence in range(start, end):
            cost = np.inf
            for index in range(spans[occurrence, 0], spans[occurrence, 1] + 1):
                target = character_targets[index]
                cost = 0.0 if last_occurrences[target] >= start else min(cost, costs[target])
            if cost == 0:
                continue
            total_cost += cost
            if total_cost > budget:
                break
            for index in range(spans[occurrence, 0], spans[occurrence, 1] + 1):
                target = character_targets[index]
                if costs[target] <= budget and last_occurrences[target] != occurrence:
                    last_occurrences[target] = occurrence
                    loads.targets[share_count] = target
                    loads.features[share_count] = features[start]
                    loads.shares[share_count] = cost
                    share_count += 1
        if total_cost > 0:
            loads.present_features[present_count] = features[start]
            present_count += 1
        if total_cost > budget:
            share_count = first_share
        for share in range(first_share, share_count):
            loads.shares[share] /= total_cost
    return present_count, share_count
